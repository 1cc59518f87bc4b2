"""The `thrifty` placement, against the backhaul traffic of `lru` in the same scenario."""

import random

import numpy as np
import pytest

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.plugins.api.base import LRU_PLAN
from tests.support.helpers import create_requests, find_diagnostics, run_trace
from tests.support.runs import create_burst_trace, create_placement

THRIFTY = {"use": "ewma", "placement": "thrifty"}


def draw_event(rng, cell_count):
    event = {"kind": rng.choice(["backhaul", "link", "outage", "wipe", "resize"])}
    event["at"] = f"{rng.randrange(10, 230)} min"
    if event["kind"] != "wipe":
        event["for"] = rng.choice(["15 min", "1 h"])
    if event["kind"] == "resize":
        event["cache"] = rng.choice(["0.5%", "20%"])
    if event["kind"] != "link":
        event["cell"] = rng.sample(range(cell_count), rng.randint(1, cell_count))
    return event


def fail_random_backhauls(network):
    while True:
        yield network.wait(network.rng.exponential(3000))
        failure = network.rng.choice(network.stations).backhaul.fail()
        yield network.wait("10 min")
        failure.undo()


def draw_scenario(seed):
    rng = random.Random(seed)
    cell_count = rng.choice([3, 7])
    return {
        "seed": seed,
        "replications": 1,
        "duration": "4 h",
        "warmup": rng.choice(["0 s", "1 h"]),
        "period": "10 min",
        "network": {
            "cells": cell_count,
            "cache": rng.choice(["1%", "5%"]),
            "copies": rng.choice(["everywhere", "down", 0.3]),
            "neighbours": rng.choice([None, True]),
            "core": {
                "cache": rng.choice([0, "10%"]),
                "topology": {"generator": "ring", "nodes": 3},
            },
        },
        "workload": {
            "kind": rng.choice(["zipf", "shot-noise", "preference"]),
            "items": 2000,
            "users": 200,
            "rate": "2/s",
            "size_spread": rng.choice([0, 1]),
        },
        "events": [draw_event(rng, cell_count) for _ in range(rng.randrange(4))],
        "processes": rng.choice([[], [], [fail_random_backhauls]]),
    }


@pytest.mark.parametrize("seed", range(24))
def test_thrifty_stays_within_the_backhaul_of_lru(seed):
    lru, thrifty = edgesim.run(draw_scenario(seed) | {"policies": ["lru", THRIFTY]}).itertuples()
    assert thrifty.backhaul_bytes <= 1.01 * lru.backhaul_bytes
    assert thrifty.hit_ratio > lru.hit_ratio


@pytest.mark.parametrize("seed", range(8))
def test_lru_reference_matches_lru_run(seed):
    totals = []

    class Recorder(edgesim.Placement):
        needs_shadow_lru = True

        def plan(self, outlook):
            totals.append(outlook.account)
            return edgesim.Plan(())

    policies = ["lru", {"use": "last", "placement": Recorder}]
    periods = edgesim.run(draw_scenario(seed) | {"policies": policies}).periods
    lru = periods.query("policy == 'lru' and not warmup and period < 23")
    # A transfer in progress at the last plan may still be lost.
    assert totals[-1].lru_bytes == pytest.approx(lru.backhaul_bytes.sum(), rel=1e-3)


def test_thrifty_budget_includes_lru_refills_after_wipes():
    config = {
        "replications": 1,
        "duration": "4 h",
        "period": "5 min",
        "network": {"cache": "200 items"},
        "workload": {"items": 1000, "exponent": 1.1, "rate": "2/s"},
        "events": [{"kind": "wipe", "at": f"{minute} min"} for minute in range(30, 240, 30)],
    }
    lru, thrifty = edgesim.run(config | {"policies": ["lru", THRIFTY]}).backhaul_bytes
    assert 0.97 * lru < thrifty < 1.01 * lru


def test_lru_plan_equals_lru():
    class AlwaysLru(edgesim.Placement):
        def plan(self, outlook):  # noqa: ARG002
            return LRU_PLAN

    items = random.Random(0).choices(range(60), [1 / rank for rank in range(1, 61)], k=2000)
    policies = ["lru", {"use": "ewma", "placement": AlwaysLru}]
    lru, planned = run_trace(create_requests(items), policies, "10 items", period="50 s").hit_ratio
    assert lru == planned


def test_thrifty_falls_back_to_lru_when_its_predictor_is_harmful():
    class InvertedPredictor(edgesim.Predictor):
        def observe(self, period):
            self.totals = period.totals

        def predict(self):
            return 1 / (1 + self.totals)

    config = {"replications": 1, "duration": "12 h", "warmup": "1 h", "period": "5 min"}
    config |= {"workload": {"items": 2000, "exponent": 1, "rate": "2/s"}}
    config |= {"policies": ["lru", {"use": InvertedPredictor, "placement": "thrifty"}]}
    lru, thrifty = edgesim.run(config).backhaul_bytes
    assert thrifty < 1.02 * lru


def test_more_budget_does_not_lower_the_hits_of_a_predictor_that_ignores_local_demand():
    # Each cell has 40 items of its own, so a pooled prediction's other items never hit.
    rng, request_count = np.random.default_rng(0), 20_000
    cells = rng.integers(4, size=request_count)
    trace = create_requests(40 * cells + rng.integers(40, size=request_count), cell=cells)
    policy = THRIFTY | {"pooling": "pooled", "half_life": "1 min"}
    policies = [policy | {"budget": budget} for budget in (0, 5)]
    runs = run_trace(trace, policies, "30 items", period="1 min", warmup="1 h")
    without_prefetching, unlimited = runs.hit_ratio
    assert unlimited > without_prefetching - 0.01


def test_infeasible_budget_is_reported():
    runs = run_trace(create_requests(range(100)), [THRIFTY | {"budget": 0.5}], period="10 s")
    assert runs.backhaul_load.item() == 1
    assert find_diagnostics(runs, DiagnosticCode.BUDGET_EXCEEDED)


@pytest.mark.filterwarnings("ignore::UserWarning")  # For rows that the reader skips.
def test_misses_of_a_few_large_items_do_not_cause_the_fallback(public_data):
    config = {"period": "1 min", "network": {"cells": 1, "cache": "10%"}}
    config["workload"] = {"kind": "trace", "path": public_data("traces/nasa_http.tsv")}
    lru, wtinylfu, thrifty = edgesim.run(
        config | {"policies": ["lru", "wtinylfu", THRIFTY]}
    ).itertuples()
    assert thrifty.backhaul_load <= lru.backhaul_load
    assert thrifty.hit_ratio > wtinylfu.hit_ratio


def test_thrifty_uses_lru_window_for_short_lived_items():
    ranked = create_placement(lambda _: edgesim.Plan((), ranks_misses=True))
    policies = [
        "lru",
        *({"use": "ewma", "placement": placement} for placement in ("thrifty", ranked)),
    ]
    lru, thrifty, by_rank = run_trace(
        create_burst_trace(), policies, "40 items", period="600 s"
    ).backhaul_load
    assert by_rank > 1.5 * lru
    assert thrifty < 1.01 * lru


def test_byte_price_keeps_miss_traffic_within_budget():
    ranked = create_placement(lambda _: edgesim.Plan((), ranks_misses=True))
    # Half of the requests are for 10 large items. The 500 small ones give more hits per byte.
    rng, request_count = np.random.default_rng(0), 30_000
    items = np.where(
        rng.random(request_count) < 0.5,
        *rng.integers([[0], [10]], [[10], [510]], (2, request_count)),
    )
    trace = create_requests(items, size=np.where(items < 10, 100_000, 1000))
    policies = [
        "lru",
        *({"use": "ewma", "placement": placement} for placement in ("thrifty", ranked)),
    ]
    runs = run_trace(trace, policies, "1 MB", period="10 min", warmup="2 h")
    lru, thrifty, per_byte = runs.itertuples()
    assert thrifty.backhaul_load <= lru.backhaul_load < per_byte.backhaul_load / 2
    assert lru.hit_ratio < thrifty.hit_ratio < per_byte.hit_ratio
