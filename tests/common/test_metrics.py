"""The table of metrics, and the completeness of everything that is keyed by it."""

import numpy as np
import pytest

from edgesim.common.errors import ErrorCode
from edgesim.common.metrics import (
    METRICS,
    RUN_METRICS,
    Unit,
    compute_counter_metrics,
    sum_counters,
    validate_objective,
)
from edgesim.kernel.counters import TOTALS
from edgesim.model.run_metrics import measure_run
from edgesim.report.text.formatting import get_formatter
from tests.support.helpers import SMALL_ZIPF_SCENARIO, create_simulation, expect_input_error


def test_counter_metrics_match_a_hand_calculation():
    totals = np.zeros((2, 2), TOTALS)  # Block × cell. The second cell has no requests.
    totals["requests"][:, 0], totals["served"][:, 0] = [6, 4], [5, 3]
    totals["hits"][0, 0], totals["neighbour_hits"][1, 0], totals["core_hits"][1, 0] = 2, 1, 3
    totals["latency_ns"][:, 0] = [3e9, 1e9]
    metrics = compute_counter_metrics(sum_counters(totals, 0))
    expected = {"hit_ratio": 0.2, "network_hit_ratio": 0.6, "failed_ratio": 0.2}
    for name, value in (expected | {"latency_mean_s": 0.5}).items():
        np.testing.assert_array_equal(metrics[name], [value, np.nan])
    assert metrics["requests"].tolist() == [10, 0]


@pytest.mark.parametrize("policy", ["lru", "ewma"])
def test_every_metric_has_exactly_one_source(policy):
    run = create_simulation(SMALL_ZIPF_SCENARIO | {"policies": [policy]})
    run.run()
    counter_metrics = compute_counter_metrics(sum_counters(run.counters.totals, (0, 1)))
    assert sorted(measure_run(run)) == sorted(RUN_METRICS)
    assert sorted([*counter_metrics, *RUN_METRICS]) == sorted(METRICS)


@pytest.mark.parametrize("unit", Unit)
def test_every_unit_has_a_formatter(unit):
    name = next(
        name for name in [*METRICS, "mse", "function", "cost"] if METRICS[name].unit is unit
    )
    assert "1" in get_formatter(name)(1)


def test_only_metrics_with_a_direction_are_objectives():
    assert validate_objective("latency_p95_s") == "latency_p95_s"
    for name in ("requests", "requested_bytes", "latency"):
        with expect_input_error(ErrorCode.UNKNOWN_NAME, mentions=repr(name)):
            validate_objective(name)
