"""Caches that start in their steady state."""

import numpy as np
import pytest

import edgesim
from edgesim import DiagnosticCode, ErrorCode
from edgesim.common.units import DAY
from edgesim.kernel.requests import Requests
from edgesim.workloads.theory import zipf_popularity
from tests.support.cache_checks import assert_capacities_respected, assert_nothing_in_flight
from tests.support.helpers import (
    INSTANT_LINKS,
    collect_periods,
    create_requests,
    create_simulation,
    create_trace_scenario,
    expect_input_error,
    find_diagnostics,
)
from tests.support.reference_model import ReferenceNetwork, Request
from tests.support.workloads import prepare_workload

SCENARIO = {
    "duration": "1 min",
    "replications": 1,
    "warm_start": True,
    "network": INSTANT_LINKS | {"cells": 4, "cache": "20000 items"},
    "workload": {"items": 100_000, "rate": "500/s"},
    "policies": ["lru"],
}
SMALL_WORKLOAD = {"items": 60, "users": 40, "rate": "1/s"}


def compute_che_hit_ratio(popularity, capacity):
    request_counts = np.geomspace(capacity, 10 * capacity, 200)
    occupancies = [-np.expm1(-popularity * count).sum() for count in request_counts]
    return popularity @ -np.expm1(-popularity * np.interp(capacity, occupancies, request_counts))


@pytest.mark.parametrize("uncacheable", [0, 0.5])
def test_lru_has_steady_state_hit_ratio_without_warmup(uncacheable):
    results = edgesim.run(SCENARIO, set={"workload.uncacheable": uncacheable})
    expected = compute_che_hit_ratio(zipf_popularity(100_000, 0.8), 20_000) * (1 - uncacheable)
    assert results.hit_ratio.item() == pytest.approx(expected, abs=0.01)
    assert results.requests.item() == pytest.approx(30_000, rel=0.02)
    assert not find_diagnostics(results, DiagnosticCode.COLD_START)


@pytest.mark.parametrize(("policy", "min_requests"), [("lru", 0), ("lfu", 0), ("lru", 2)])
def test_history_leaves_same_contents_as_reference_model(policy, min_requests):
    entry = {"use": policy, "admission": {"use": "nth-request", "n": 2} if min_requests else None}
    network = {"cells": 2, "cache": "4 items", "neighbours": True}
    network["core"] = {"topology": {"generator": "line", "nodes": 2}, "cache": "9 items"}
    keys = {"network": network, "workload": SMALL_WORKLOAD, "policies": [entry]}
    simulation = create_simulation(SCENARIO | keys)
    history = Requests.concatenate(simulation.warm_start.iterate_chunks())
    simulation.start()

    link, weights = (np.inf, 0), dict.fromkeys(range(60), 1)
    caches = [(policy, 4, weights, min_requests)] * 2 + [("lru", 9, weights)] * 2
    core = {(0, 1): link, (0, 2): link}
    model = ReferenceNetwork(weights, [(link, link, 1)] * 2, core, caches, (link, [[1], [0]]))
    rows = zip(history.cells.tolist(), history.items.tolist(), strict=True)
    model.serve_requests([Request(time, cell, {item: 1}) for time, (cell, item) in enumerate(rows)])
    contents = [set(items.tolist()) for items in simulation.engine.list_contents()]
    assert contents == [set(cache.use_counts) for cache in model.caches]
    assert list(map(len, contents)) == [4, 4, 9, 9]
    assert_capacities_respected(simulation.engine)
    assert_nothing_in_flight(simulation.engine)


@pytest.mark.parametrize("kind", ["zipf", "shot-noise", "preference"])
def test_history_precedes_run_and_changes_nothing_that_predictors_see(kind):
    scenario = SCENARIO | {
        "duration": "2 h",
        "network": {"cells": 3, "cache": "10 items"},
        "workload": SMALL_WORKLOAD | {"kind": kind, "daily_profile": "evening"},
        "movement": "waypoint",
        "events": [{"kind": "flash-crowd", "at": "1 h"}],
    }
    stream = prepare_workload(scenario).create_stream(0)
    history = Requests.concatenate(stream.history.iterate_chunks(DAY // 4))
    assert -DAY // 4 <= history.times_ns[0] <= history.times_ns[-1] < 0
    assert (stream.items.known_at_ns[history.items] <= 0).all()
    [warm], [cold] = (collect_periods(scenario | {"warm_start": flag}) for flag in (True, False))
    assert warm.totals.tolist() == cold.totals.tolist()


def test_drifting_ranking_of_history_leads_to_that_of_run():
    workload = {"kind": "preference", "items": 50, "exponent": 20, "drift": 0.5, "rate": "1/min"}
    stream = prepare_workload({"workload": workload}).create_stream(0)
    generator = stream.rate_modulator.create_generator()
    top_items = [generator.compute_item_means(t, t + 1).sum(0).argmax() for t in (-30 * DAY, 0)]
    assert top_items[0] != top_items[1] == stream.compute_means(0, 1).sum(0).argmax()


def test_belady_knows_history_and_run():
    keys = {"duration": "1 h", "workload": SMALL_WORKLOAD, "policies": ["lfu", "belady"]}
    results = edgesim.run(SCENARIO | keys, set={"network.cache": "10 items"}, jobs=1)
    expected = edgesim.run(
        SCENARIO | keys | {"warm_start": False, "duration": "2 h", "warmup": "1 h"},
        set={"network.cache": "10 items"},
        jobs=1,
    )
    assert results.hit_ratio.tolist() == pytest.approx(expected.hit_ratio.tolist(), abs=0.04)


def test_video_history_has_qualities_that_network_allows():
    network = {"cells": 2, "cache": "100%", "radio": {"rate": "2 Mbit/s"}}
    video = {"segment": "2 s", "duration": "40 s", "ladder": ["1 Mbit/s", "8 Mbit/s"]}
    keys = {"duration": "1 h", "network": network, "video": video}
    results = edgesim.run(SCENARIO | keys | {"workload": {"items": 200, "rate": "1/min"}})
    assert results.bitrate_mean_bps.item() == pytest.approx(1e6)
    assert results.hit_ratio.item() > 0.95


def test_history_beyond_limit_is_reported():
    results = edgesim.run(SCENARIO, set={"workload.rate": "1/h", "duration": "1 d"})
    assert find_diagnostics(results, DiagnosticCode.COLD_START)


def test_trace_has_no_history():
    with expect_input_error(ErrorCode.CONFLICTING_SETTINGS, key="warm_start"):
        edgesim.run(create_trace_scenario(create_requests("abc"), warm_start=True))
