"""The measurements of each link and each cache, against hand calculations and dense sampling."""

import numpy as np
import pytest

import edgesim
from tests.support.helpers import INSTANT_LINKS, create_requests, run_trace
from tests.support.runs import SLOW_BACKHAUL

MB = 10**6


def run_transfers(times, sizes, **config):
    """Run one miss for each time, after an empty request that starts the clock at 0."""
    trace = create_requests(range(len(times) + 1), time=[0, *times], size=[0, *sizes])
    return run_trace(trace, ["none"], **{"network": SLOW_BACKHAUL} | config)


@pytest.mark.parametrize("start_s", [0, 1800, 1043])
def test_hourly_peak_is_independent_of_window_alignment(start_s):
    run = run_transfers([start_s], [3600 * MB], duration="4 h").iloc[0]
    assert run.backhaul_peak_bps == pytest.approx(8e6, rel=1e-3)
    assert run.backhaul_peak_5min_bps == pytest.approx(8e6)


def test_short_burst_sets_five_minute_peak():
    run = run_transfers([3450], [300 * MB], duration="2 h").iloc[0]
    assert run.backhaul_peak_5min_bps == pytest.approx(8e6)
    assert run.backhaul_peak_bps == pytest.approx(8e6 / 12)


@pytest.mark.parametrize("seed", range(4))
def test_link_rates_match_dense_sampling(seed):
    rng = np.random.default_rng(seed)
    warmup_s, end_s = 1000 * seed, 100_003
    # Bursts with idle gaps of up to hours between them.
    times = np.sort(rng.integers(end_s - 500, size=25).repeat(20) + rng.integers(500, size=500))
    durations_s = rng.integers(1, 60, size=500)
    is_busy, busy_until_s = np.zeros(end_s + 3600), 0
    for time, duration_s in zip(times, durations_s, strict=True):
        start = max(time, busy_until_s)
        is_busy[start : (busy_until_s := start + duration_s)] = 1
    cumulative_bits = np.append(0, is_busy[warmup_s:].cumsum())[::10] * 8e6

    def compute_peak(window_s):
        steps = window_s // 10
        return (cumulative_bits[steps:] - cumulative_bits[:-steps]).max() / window_s

    def compute_p95(window_s):
        windows = np.diff(cumulative_bits[:: window_s // 10])[: (end_s - warmup_s) // window_s]
        return np.quantile(windows, 0.95) / window_s

    runs = run_transfers(times, durations_s * MB, warmup=f"{warmup_s} s", duration=f"{end_s} s")
    link = runs.links.set_index("link").loc["backhaul 0"]
    assert link.bytes == durations_s[times >= warmup_s].sum() * MB == runs.backhaul_bytes[0]
    assert link.utilisation == pytest.approx(is_busy[warmup_s:end_s].mean())
    assert link.peak_5min_bps == pytest.approx(compute_peak(300))
    assert link.p95_5min_bps == pytest.approx(compute_p95(300))
    assert runs.backhaul_peak_bps[0] == pytest.approx(compute_peak(3600))
    assert runs.backhaul_p95_bps[0] == pytest.approx(compute_p95(3600))


def test_utilisation_includes_the_background_traffic():
    network = {"backhaul": {"rate": "8 Mbit/s", "background": "50%"}}
    links = run_transfers([1], [900 * MB], duration="1 h", network=network).links
    assert links.set_index("kind").utilisation["backhaul"] == pytest.approx(0.5 + 0.25)


def test_core_hits_count_in_network_hit_ratio():
    # Cell 0 misses A and hits it. Cell 1 finds A in the core, and B comes from the origin.
    trace = create_requests("AAAB", cell=[0, 0, 1, 1], size=[1000, 1000, 1000, 5000])
    runs = run_trace(trace, network={"core": INSTANT_LINKS["core"] | {"cache": "2 items"}})
    assert runs[["hit_ratio", "network_hit_ratio"]].iloc[0].tolist() == [0.25, 0.5]
    assert runs[["backhaul_load", "origin_load"]].iloc[0].tolist() == [7 / 8, 6 / 8]
    assert runs.caches[["cache", "tier", "requests", "hits", "upstream_load"]].values.tolist() == [
        ["0", "cell", 2, 1, 0.5],
        ["1", "cell", 2, 0, 1],
        ["core", "core", 3, 1, 6 / 7],
    ]
    assert dict(runs.links[["link", "bytes"]].values) == {
        "backhaul 0": 1000,
        "backhaul 1": 6000,
        "origin -> core": 6000,
        "radio 0": 2000,
        "radio 1": 6000,
    }


def test_caches_only_in_the_core_match_che_approximation():
    network = {"cells": 4, "cache": 0, "core": {"cache": "1000 items"}}
    workload = {"items": 10_000, "exponent": 0.8, "rate": "20/s"}
    config = {"replications": 1, "duration": "2 h", "warmup": "10 min", "policies": ["lru"]}
    runs = edgesim.run(config | {"network": network, "workload": workload}, out="results")
    assert (runs.hit_ratio[0], runs.backhaul_load[0]) == (0, 1)
    assert runs.network_hit_ratio[0] == pytest.approx(0.4367, abs=0.005)
    assert runs.origin_load[0] == pytest.approx(1 - 0.4367, abs=0.005)
    saved = edgesim.load("results")
    assert saved.caches.hits.sum() == round(runs.network_hit_ratio[0] * runs.requests[0])
    assert saved.links.groupby("kind").bytes.sum()["origin"] == runs.origin_bytes[0]
