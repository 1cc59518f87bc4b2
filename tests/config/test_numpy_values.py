"""NumPy and pandas values as settings."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.config import document
from edgesim.config.numpy_values import convert_numpy
from edgesim.predictors.last import Last
from tests.support.helpers import SMALL_ZIPF_SCENARIO, get_metrics, write_file

SCENARIO = SMALL_ZIPF_SCENARIO | {"duration": "6 min", "policies": ["ewma"]}


def test_numpy_values_become_python_values():
    converted = convert_numpy(
        {np.int64(1): [np.float32(0.1), np.True_, np.array(3), np.eye(1), pd.Series(["a"])]}
    )
    assert repr(converted) == "{1: [0.1, True, 3, [[1.0]], ['a']]}"
    assert edgesim.seconds(convert_numpy(np.timedelta64(90 * 10**9, "ns"))) == 90


@pytest.mark.parametrize(
    ("key", "value", "numpy_value"),
    [
        ("policies.0.placement", {"use": "thrifty", "budget": 1.1}, {"use": "thrifty", "budget": np.float32(1.1)}),
        ("policies.0.pooling", 1, np.int64(1)),
        ("network.neighbours", 1, np.int64(1)),
        ("period", "1 min", np.timedelta64(1, "m")),
        ("policies", ["lru", "lfu"], np.array(["lru", "lfu"])),
        ("events", [{"kind": "wipe", "at": "3 min", "cell": [0, 1]}], [{"kind": "wipe", "at": "3 min", "cell": np.arange(2)}]),
        ("sweep.seed", [1, 2], pd.Series([1, 2])),
        ("sweep.policies.0.placement", [{"use": "thrifty", "budget": 1}], [{"use": "thrifty", "budget": np.int8(1)}]),
    ],
)  # fmt: skip
def test_numpy_setting_yields_same_results_and_saved_scenario(key, value, numpy_value):
    expected = edgesim.run(SCENARIO, set={key: value})
    actual = edgesim.run(SCENARIO, set={key: numpy_value}, jobs=np.int64(1))
    pd.testing.assert_frame_equal(get_metrics(actual), get_metrics(expected))
    assert document.dump_yaml(actual.scenario) == document.dump_yaml(expected.scenario)


def test_user_plugin_receives_array_unchanged():
    received_types = []

    class Weighted(Last):
        def __init__(self, weights):
            super().__init__()
            received_types.append(type(weights))

    keys = SCENARIO | {"policies": [{"use": Weighted, "weights": np.ones(3)}]}
    edgesim.run(keys)
    edgesim.run(keys, set={"sweep.policies.0.weights": [np.ones(2)]})
    assert set(received_types) == {np.ndarray}


def test_forecast_and_plan_accept_numpy_arguments():
    rows = "".join(f"{hour * 3600},{hour % 5}\n" for hour in range(200))
    path = write_file("loads.csv", f"time,value\n{rows}")
    history = np.timedelta64(7, "D")
    edgesim.forecast(path, np.array(["last"]), history, seed=np.int64(4), out="out")
    assert "seed: 4" in Path("out/report.html").read_text()
    between = np.array(["5 items", "6 items"])
    assert edgesim.plan(SCENARIO, targets="hit_ratio>=0", between=between).least.item() == 5
