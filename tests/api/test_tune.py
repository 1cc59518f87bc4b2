"""`edgesim.tune`, on a trace whose most popular item changes between the two spans."""

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.common.errors import ErrorCode
from tests.support.helpers import (
    SMALL_ZIPF_SCENARIO,
    create_requests,
    create_trace_scenario,
    expect_input_error,
    find_diagnostics,
    invoke_cli,
)

# Each period has ten requests. B has most of them in the first half, and C in the second.
TRACE = create_requests("ABCBBBBBBB" * 4 + "ABCCCCCCCC" * 4)


class FixedItem(edgesim.Predictor):
    """Predicts only the item whose index is nearest to `position`."""

    def __init__(self, position=0):
        self.position = position

    def observe(self, period):
        if self.position > len(period.catalogue) - 0.5:
            raise ValueError("position is out of range")

    def predict(self):
        return np.eye(3)[round(self.position)]


def tune_trace(vary, policies=("lru", FixedItem), **options):
    scenario = create_trace_scenario(TRACE, policies, "1 item", period="10 s", warmup="20 s")
    return edgesim.tune(scenario, vary, **{"split": "40 s"} | options)


def test_best_setting_of_the_tuning_span_is_scored_on_the_test_span():
    results = tune_trace({"policies.FixedItem.position": [0, 1, 2, 3]}, out="out")
    assert results.trials.hit_ratio.tolist()[:3] == [0.1, 0.8, 0.1]
    assert results.trials.status.tolist() == ["ok", "ok", "ok", "failed"]
    assert results.best == {"policies.FixedItem.position": 1}
    # The test span would have preferred C.
    assert results[["policy", "requests", "hit_ratio"]].to_numpy().tolist() == [
        ["lru", 40, 0.7],
        ["FixedItem", 40, 0.1],
    ]
    assert pd.read_csv("out/trials.csv").is_best.tolist() == [False, True, False, False]
    assert edgesim.load("out").scenario["warmup"] == "40 s"


def test_optuna_searches_a_range_reproducibly():
    first, second = (
        tune_trace({"policies.FixedItem.position": "0..2.4"}, trials=12) for _ in range(2)
    )
    assert round(first.best["policies.FixedItem.position"]) == 1
    assert len(first.trials) == 12
    pd.testing.assert_frame_equal(first.trials, second.trials)


@pytest.mark.parametrize(("target", "is_met"), [("hit_ratio<0.5", True), ("hit_ratio<0", False)])
def test_target_excludes_trials(target, is_met):
    results = tune_trace({"policies.FixedItem.position": [1, 2]}, targets=target)
    assert results.best == {"policies.FixedItem.position": 2}
    assert bool(find_diagnostics(results, DiagnosticCode.TUNING_TARGETS_UNMET)) != is_met


def test_each_policy_of_a_sweep_is_tuned_separately_with_another_seed():
    sweep = {"policies.ewma.half_life": ["1 s", "1 h"], "policies.lru.ttl": ["1 s", "1 d"]}
    keys = SMALL_ZIPF_SCENARIO | {"policies": ["lru", "ewma"], "replications": 1}
    results = edgesim.tune(keys | {"sweep": sweep})
    assert results.best == {"policies.ewma.half_life": "1 h", "policies.lru.ttl": "1 d"}
    for seed, hit_ratios in [
        (1, results.hit_ratio),
        (2, results.trials.query("is_best").hit_ratio),
    ]:
        expected = edgesim.run(keys | {"seed": seed}, set=results.best).hit_ratio
        assert hit_ratios.tolist() == expected.tolist()


def test_command_prints_the_best_duration_of_a_range():
    TRACE.to_csv("trace.csv", index=False)
    options = ["--set", "period=10 s", "--set", "policies=[ewma]", "--trials", 2]
    result = invoke_cli(
        "tune", "trace.csv", *options, "--vary", "policies.ewma.half_life=1 s..1 h log"
    )
    assert result.exit_code == 0
    assert "policies.ewma.half_life = " in result.stdout


@pytest.mark.parametrize(
    ("vary", "options", "code"),
    [
        ({}, {}, ErrorCode.MISSING_VALUE),
        ({"network.cache": ["1%"]}, {}, ErrorCode.CONFLICTING_SETTINGS),
        ({"policies.other.position": [1]}, {}, ErrorCode.UNKNOWN_NAME),
        ({"policies.FixedItem.position": "1"}, {}, ErrorCode.SYNTAX_ERROR),
        ({"policies.FixedItem.position": "0..1 log"}, {}, ErrorCode.INVALID_VALUE),
        ({"policies.FixedItem.position": [3]}, {}, ErrorCode.UNMET_REQUIREMENT),
        ({"policies.FixedItem.position": [1]}, {"split": "10 s"}, ErrorCode.CONFLICTING_SETTINGS),
        ({"policies.FixedItem.position": "0..1"}, {"trials": 10**6}, ErrorCode.LIMIT_EXCEEDED),
    ],
)
def test_invalid_search_is_rejected(vary, options, code):
    with expect_input_error(code):
        tune_trace(vary, **options)


def test_cost_objective_is_rejected():
    keys = {"objective": "cost", "costs": {"years": 1, "transit_per_mbps_month": 1}}
    with expect_input_error(ErrorCode.CONFLICTING_SETTINGS):
        tune_trace({"policies.FixedItem.position": [1]}, set=keys)
