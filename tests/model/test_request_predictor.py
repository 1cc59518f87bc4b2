"""Predictors that observe every request, in Python and compiled."""

import collections
import math

import numba
import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from tests.support.helpers import (
    INSTANT_LINKS,
    create_requests,
    find_diagnostics,
    get_metrics,
    run_trace,
)


class PythonCounts(edgesim.RequestPredictor):
    def start(self):
        self.counts = collections.Counter()

    def observe_request(self, request):
        self.counts[request.item] += 1

    def score_items(self, cell, items, time):  # noqa: ARG002
        return [self.counts[item] for item in items.tolist()]


@numba.njit
def count_request(counts, request):
    if request.size == 13:
        raise ValueError("unexpected size")
    counts[request.item] += 1


@numba.njit
def write_counts(counts, _cell, items, _time, worths):
    for index, item in enumerate(items):
        worths[index] = counts[item]


class CompiledCounts(edgesim.RequestPredictor):
    counts = np.zeros(0)

    def get_compiled_scorer(self, item_count, user_count):  # noqa: ARG002
        self.counts = edgesim.widen(self.counts, item_count)
        return edgesim.CompiledScorer(count_request, write_counts, self.counts)


def run_failing(policy, **columns):
    """Return the message of a run that must fail."""
    with pytest.warns(UserWarning, match="failed"):
        [run] = run_trace(create_requests("ABCDE", **columns), [policy]).itertuples()
    assert run.status == "failed"
    return run.message


def test_an_arrival_replaces_the_lowest_item_only_if_it_scores_at_least_as_high():
    # C (1 request) is rejected, then ties with B (2) and replaces it. A (3) is never evicted.
    runs = run_trace(create_requests("AAABBCCCAB"), [PythonCounts], "2 items")
    assert runs.hit_ratio.item() == (2 + 1 + 1 + 1) / 10
    assert math.isnan(runs.popularity_error.item())
    assert runs.predictor_seconds.item() > 0


def test_observed_requests_are_the_cacheable_reads_with_their_outcomes():
    requests = []

    class Recorder(PythonCounts):
        def observe_request(self, request):
            requests.append(request)

    columns = {
        "operation": ["get", "set", "get", "get"],
        "user": list("xxyx"),
        "cell": [0, 0, 1, 0],
    }
    run_trace(create_requests("ABAA", time=[0, 1.5, 2.5, 3.5], size=7, **columns), [Recorder])
    assert requests == [
        (0, 7, 0.0, 0, 0, False, False),
        (0, 7, 2.5, 1, 1, False, False),
        (0, 7, 3.5, 0, 0, True, False),
    ]


def test_compiled_functions_match_python_while_the_state_grows():
    rng = np.random.default_rng(0)
    items = rng.zipf(1.1, 6000) % 5000
    trace = create_requests(items, user=rng.integers(5000, size=6000), size=100 + items % 7 * 100)
    assert trace["item"].nunique() > 2048
    python, compiled = (
        get_metrics(run_trace(trace, [{"use": policy, "name": "counts"}], "20 kB", period="1 d"))
        for policy in (PythonCounts, CompiledCounts)
    )
    pd.testing.assert_frame_equal(python, compiled, check_exact=True)


def test_an_exception_in_a_compiled_function_fails_the_run():
    message = run_failing(CompiledCounts, size=13)
    assert "observe_request" in message
    assert "ValueError: unexpected size" in message


@pytest.mark.parametrize(
    ("result", "expected"),
    [([math.nan], "nan"), ([-1], "-1"), ([math.inf], "inf"), (None, "None"), ([1, 2], "1 items")],
)
def test_invalid_scores_fail_the_run(result, expected):
    message = run_failing(type("Invalid", (PythonCounts,), {"score_items": lambda *_: result}))
    assert "Invalid.score_items" in message
    assert expected in message


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ((count_request, write_counts, np.zeros(9)), "CompiledScorer"),
        (edgesim.CompiledScorer(len, write_counts, np.zeros(9)), "numba.njit"),
        (edgesim.CompiledScorer(count_request, write_counts, {}), "state"),
    ],
)
def test_an_invalid_compiled_scorer_fails_the_run(result, expected):
    members = {"get_compiled_scorer": lambda *_: result}
    assert expected in run_failing(type("Invalid", (edgesim.RequestPredictor,), members))


def test_the_byte_price_is_updated_within_a_period():
    # Half of the requests are for 10 large items. The 500 small ones give more hits per byte.
    rng = np.random.default_rng(0)
    items = np.where(
        rng.random(30_000) < 0.5, *rng.integers([[0], [10]], [[10], [510]], (2, 30_000))
    )
    trace = create_requests(items, size=np.where(items < 10, 100_000, 1000))
    policies = [{"use": CompiledCounts, "budget": budget} for budget in (0.35, 1)]
    runs = run_trace(trace, policies, "1 MB", period="1 d")
    limited, unlimited = runs.itertuples()
    assert limited.backhaul_load <= 0.35 < 0.45 < unlimited.backhaul_load
    assert not find_diagnostics(runs, DiagnosticCode.BUDGET_EXCEEDED)


def test_the_budget_best_eviction_is_the_traffic_of_the_policy_with_the_most_hits():
    totals = []

    class Recorder(edgesim.Placement):
        def get_backhaul_limit(self):
            return "best-eviction"

        def plan(self, outlook):
            totals.append(outlook.account)
            return edgesim.Plan(())

    names = ["lru", "lfu", "fifo", "random", "slru", "arc", "sieve", "s3fifo", "wtinylfu", "gdsf"]
    config = {"replications": 1, "duration": "61 min", "warmup": "10 min", "period": "10 min"}
    config["network"] = INSTANT_LINKS | {"cells": 2, "cache": "2%"}
    config["workload"] = {"kind": "shot-noise", "items": 2000, "rate": "9/s", "size_spread": 2}
    results = edgesim.run(config | {"policies": [*names, {"use": "last", "placement": Recorder}]})
    periods = results.periods.query("policy != 'last' and 0 < period < 6").groupby("policy")
    sums = periods[["hits", "backhaul_bytes"]].sum().sort_values("hits")
    assert sums["hits"].iloc[-1] > 1.02 * sums["hits"].iloc[-2]
    assert totals[-1].budget_bytes == sums["backhaul_bytes"].iloc[-1] > sums["backhaul_bytes"].min()
