"""One simulation: its latency quantiles, its transfers for processes and its memory use."""

import gc
import weakref

import numpy as np
import pytest

import edgesim
from edgesim.cli.templates.eviction import MyEviction
from edgesim.model.run_metrics import measure_run
from tests.support.helpers import (
    SMALL_ZIPF_SCENARIO,
    RecordedLog,
    create_requests,
    create_simulation,
    create_trace_scenario,
    get_metrics,
)


def test_latency_quantiles_are_within_histogram_resolution():
    simulation = create_simulation(
        SMALL_ZIPF_SCENARIO | {"workload": {"rate": "30/s", "size_spread": 1}},
        log := RecordedLog(),
    )
    simulation.run()
    latencies_s = log.requests["latency_ns"] / 1e9
    metrics = measure_run(simulation)
    for percent in (50, 95, 99):
        expected = np.percentile(latencies_s, percent)
        assert metrics[f"latency_p{percent}_s"] == pytest.approx(expected, rel=0.002)


def test_process_resumes_when_transfer_completes():
    network = {"backhaul": {"rate": "8 Mbit/s", "delay": 0}}
    simulation = create_simulation(
        create_trace_scenario(create_requests("AB", time=[0, 10]), network=network),
        log := RecordedLog(),
    )
    resume_times_s = []

    def exchange_twice():
        for _ in range(2):
            yield simulation.network.stations[0].exchange(500_000)
            resume_times_s.append(simulation.env.now / 1e9)

    simulation.env.process(exchange_twice())
    simulation.run()
    # Both transfers share the backhaul with the 1 MB response for item A.
    assert resume_times_s == [1, 2]
    assert (log.finish_times_ns / 1e9).tolist() == [2, 11]
    assert simulation.counters.totals["learning_bytes"].sum() == 10**6
    assert simulation.counters.totals["backhaul_bytes"].sum() == 3 * 10**6


@pytest.mark.parametrize("policy", ["lru", "ewma", MyEviction])
def test_finished_simulation_is_freed_without_garbage_collection(policy):
    gc.disable()
    try:
        simulation = create_simulation(SMALL_ZIPF_SCENARIO | {"policies": [policy]})
        simulation.run()
        buckets_reference = weakref.ref(simulation.engine.store.buckets)
        del simulation
        assert buckets_reference() is None
    finally:
        gc.enable()


def test_memory_is_proportional_to_cached_items():
    network = {"cells": 1000, "cache": "100 items"}
    workload = {"items": 1_000_000, "rate": "500/s"}
    simulation = create_simulation({"duration": "10 min", "network": network, "workload": workload})
    simulation.run()
    assert len(simulation.engine.store.entries) < 150_000
    assert sum(array.nbytes for array in simulation.engine.store) < 50e6


@pytest.mark.parametrize("policy", ["lru", "lfu", {"use": "last", "placement": "thrifty"}])
def test_hash_collisions_do_not_affect_results(monkeypatch, policy):
    keys = SMALL_ZIPF_SCENARIO | {"network": {"cache": "900 items"}, "policies": [policy]}
    keys["workload"] = {"items": 3000, "rate": "20/s"}
    direct_results = edgesim.run(keys)
    monkeypatch.setattr("edgesim.kernel.store.MAX_DIRECT_BUCKETS", 16)
    assert get_metrics(edgesim.run(keys)).equals(get_metrics(direct_results))
