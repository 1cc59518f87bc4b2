"""`workload.rate_per_user`, which makes the total demand proportional to the number of users."""

import pandas as pd
import pytest

import edgesim
from edgesim import ErrorCode, InputError

BASE = {"duration": "10 h", "replications": 1, "policies": ["lru"]}
COLUMNS = ["requests", "hit_ratio", "backhaul_load"]


@pytest.mark.parametrize("kind", ["zipf", "shot-noise", "preference"])
def test_rate_per_user_equals_that_total_rate(kind):
    workload = {"kind": kind, "items": 200, "users": 64, "scale": 2}
    per_user = edgesim.run(BASE | {"workload": workload | {"rate_per_user": "0.001/s"}}, jobs=1)
    total = edgesim.run(BASE | {"workload": workload | {"rate": "0.064/s"}}, jobs=1)
    pd.testing.assert_frame_equal(per_user[COLUMNS], total[COLUMNS])


@pytest.mark.parametrize(
    ("rate", "overrides", "expected_counts"),
    [
        (
            {"rate": "1/s"},
            {"workload.rate_per_user": "2/h", "sweep.workload.users": [100, 400]},
            [2000, 8000],
        ),
        ({"rate": "300/h"}, {"sweep.workload.rate_per_user": ["2/h", None]}, [2000, 3000]),
        ({"rate_per_user": "2/h"}, {"sweep.workload.rate": ["300/h", None]}, [3000, 2000]),
        ({"rate_per_user": "2/h"}, {"workload.rate": "300/h"}, [3000]),
    ],
)
def test_override_replaces_the_other_rate_and_reruns(rate, overrides, expected_counts):
    scenario = BASE | {"workload": {"items": 200, "users": 100} | rate}
    runs = edgesim.run(scenario, set=overrides, jobs=1)
    assert list(runs["requests"]) == pytest.approx(expected_counts, rel=0.08)
    rerun = edgesim.run(runs.scenario, jobs=1)
    pd.testing.assert_frame_equal(rerun[COLUMNS], runs[COLUMNS])


@pytest.mark.parametrize(
    ("workload", "overrides", "code"),
    [
        ({"rate": "1/s", "rate_per_user": "2/h"}, {}, ErrorCode.CONFLICTING_SETTINGS),
        (
            {},
            {"workload.rate": "1/s", "sweep.workload.rate_per_user": ["2/h"]},
            ErrorCode.CONFLICTING_SETTINGS,
        ),
        ({"rate_per_user": "1000/s"}, {}, ErrorCode.LIMIT_EXCEEDED),
    ],
)
def test_invalid_rates_are_rejected(workload, overrides, code):
    with pytest.raises(InputError) as error:
        edgesim.run(BASE | {"workload": workload}, set=overrides, jobs=1)
    assert error.value.code == code
