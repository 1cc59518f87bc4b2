"""Expected values from hand calculations, queueing and caching theory, and a MovieLens replay."""

import numpy as np
import pytest
from scipy import optimize

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from tests.support.helpers import INSTANT_LINKS, create_requests, find_diagnostics, run_trace

ROUND_NUMBER_LINKS = {
    "radio": {"rate": "80 Mbit/s"},
    "backhaul": {"rate": "8 Mbit/s", "delay": "5 ms"},
    "core": {"rate": "800 Mbit/s", "delay": "20 ms"},
}


@pytest.mark.parametrize(
    ("second_time_s", "latencies", "hit_ratio", "delayed_hit_ratio"),
    [(10, [1.16, 0.1], 0.5, 0), (0.5, [1.26, 0.76], 0, 0.5)],
)
def test_two_requests_match_hand_calculation(
    second_time_s, latencies, hit_ratio, delayed_hit_ratio
):
    run = run_trace(
        create_requests("AA", time=[0, second_time_s]), network=ROUND_NUMBER_LINKS
    ).iloc[0]
    assert run.latency_mean_s == pytest.approx(np.mean(latencies), abs=1e-9)
    for percent in (50, 95, 99):
        assert run[f"latency_p{percent}_s"] == pytest.approx(np.percentile(latencies, percent))
    assert (run.hit_ratio, run.delayed_hit_ratio) == (hit_ratio, delayed_hit_ratio)
    assert (run.requests, run.backhaul_bytes, run.backhaul_load) == (2, 1_000_000, 0.5)
    assert run.failed_ratio == 0


def test_core_cache_hit_skips_the_origin_link():
    network = ROUND_NUMBER_LINKS | {"core": ROUND_NUMBER_LINKS["core"] | {"cache": "1 item"}}
    run = run_trace(create_requests("AA", time=[0, 10], cell=[0, 1]), network=network).iloc[0]
    assert run.latency_mean_s == pytest.approx((1.16 + 0.005 + 1.005 + 0.1) / 2)
    assert (run.hit_ratio, run.backhaul_bytes, run.origin_bytes) == (0, 2_000_000, 1_000_000)


def test_satisfaction_compares_delivery_with_the_bit_rate():
    def measure_satisfaction(**workload):
        trace = create_requests("AA", time=[0, 10])  # Delivered at 6.9 and at exactly 80 Mbit/s.
        return run_trace(trace, network=ROUND_NUMBER_LINKS, workload=workload).satisfaction.item()

    assert [measure_satisfaction(bitrate=f"{n} Mbit/s") for n in (6, 7, 80, 81)] == [1, 0.5, 0.5, 0]
    items = create_requests("A", bitrate=["7 Mbit/s"]).drop(columns="time")
    assert measure_satisfaction(items=items) == 0.5


def test_backhaul_rates_split_transfers_across_hours():
    # Each item takes 30 minutes. Cell 0 is busy for 45, 15, 0 and 0 minutes of the four hours.
    trace = create_requests("ABC", time=[0, 2700, 7200], cell=[0, 0, 1], size=[1_800_000] * 3)
    network = {"backhaul": {"rate": "8 kbit/s", "delay": 0}}
    run = run_trace(trace, network=network, duration="4 h").iloc[0]
    assert run.backhaul_peak_bps == pytest.approx(6000)
    assert run.backhaul_p95_bps == pytest.approx(np.percentile([6000, 2000, 0, 0], 95))


def test_policy_none_has_backhaul_load_one_with_overlapping_requests():
    runs = run_trace(
        create_requests("AAA", time=[0, 0.1, 0.2]), ["none"], network=ROUND_NUMBER_LINKS
    )
    assert (runs.backhaul_load.item(), runs.delayed_hit_ratio.item()) == (1, 0)


def test_popularity_error_is_weighted_total_variation():
    # Period 1 is predicted as A in cell 0 (error 0.5), and as B in cell 1 (error 1).
    trace = create_requests("ABAABBA", time=[0, 1, 10, 11, 12, 13, 14], cell=[0, 1, 0, 0, 0, 0, 1])
    runs = run_trace(trace, [{"use": "last", "pooling": "cell"}, "oracle", "lru"], period="10 s")
    expected = [(4 * 0.5 + 1) / 5, 0, np.nan]
    assert runs.popularity_error.tolist() == pytest.approx(expected, nan_ok=True)


def compute_zipf_shares(item_count, exponent):
    weights = np.arange(1, item_count + 1) ** -exponent
    return weights / weights.sum()


def run_zipf(capacity, policy):
    return edgesim.run(
        {
            "replications": 2,
            "duration": "8 h",
            "warmup": "4 h",
            "network": INSTANT_LINKS | {"cells": 1, "cache": f"{capacity} items"},
            "workload": {"items": 10_000, "exponent": 0.8, "rate": "50/s"},
            "policies": [policy],
        }
    )


@pytest.mark.parametrize(("capacity", "expected"), [(100, 0.1566), (1000, 0.4367)])
def test_lru_matches_che_approximation(capacity, expected):
    shares = compute_zipf_shares(10_000, 0.8)
    characteristic_time = optimize.brentq(lambda t: -np.expm1(-shares * t).sum() - capacity, 1, 1e9)
    assert shares @ -np.expm1(-shares * characteristic_time) == pytest.approx(expected, abs=5e-5)
    runs = run_zipf(capacity, "lru")
    assert runs.hit_ratio.mean() == pytest.approx(expected, abs=0.002)
    assert runs.requests.mean() == pytest.approx(50 * 4 * 3600, rel=0.005)


@pytest.mark.parametrize("capacity", [100, 1000])
def test_ewma_hit_ratio_equals_share_of_most_popular_items(capacity):
    expected = compute_zipf_shares(10_000, 0.8)[:capacity].sum()
    assert run_zipf(capacity, "ewma").hit_ratio.mean() == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize("link", ["radio", "backhaul", "core"])
@pytest.mark.parametrize(("load", "spread"), [(0.5, 0), (0.8, 0), (0.7, 1)])
def test_link_latency_matches_processor_sharing_queue(link, load, spread):
    keys = {
        "replications": 1,
        "duration": "6 h",
        "network": INSTANT_LINKS | {"cells": 1, link: {"rate": "800 Mbit/s", "delay": 0}},
        "workload": {"exponent": 0, "rate": f"{load * 100}/s", "size_spread": spread},
        "policies": ["none"],
    }
    run = edgesim.run(keys).iloc[0]
    service_s = run.requested_bytes / run.requests * 8 / 800e6
    assert service_s == pytest.approx(0.01, rel=0.02)
    assert run.latency_mean_s == pytest.approx(service_s / (1 - service_s * load * 100), rel=0.03)


@pytest.mark.parametrize(
    ("dataset", "capacity", "period", "warmup", "half_life", "lru", "ewma", "load"),
    [
        ("movielens-small", 200, "7 d", "1460 d", "730 d", 0.086, 0.256, 0.89),
        ("ml-100k", 100, "1 d", "30 d", "30 d", 0.097, 0.297, 0.73),
    ],
)
def test_movielens_matches_independent_replay(
    public_data, dataset, capacity, period, warmup, half_life, lru, ewma, load
):
    fixed_ewma = {"use": "ewma", "name": "fixed", "half_life": half_life}
    keys = {
        "period": period,
        "warmup": warmup,
        "network": INSTANT_LINKS | {"cells": 7, "cache": f"{capacity} items"},
        "workload": {"kind": "movielens", "path": public_data(dataset)},
        "policies": [
            "lru",
            fixed_ewma,
            "ewma",
            {"use": "ewma", "name": "thrifty", "placement": "thrifty"},
            "oracle",
        ],
    }
    runs = edgesim.run(keys).set_index("policy")
    assert runs.hit_ratio["lru"] == pytest.approx(lru, abs=0.001)
    assert runs.hit_ratio["fixed"] == pytest.approx(ewma, abs=0.002)
    assert runs.backhaul_load["fixed"] == pytest.approx(load, abs=0.01)
    assert runs.hit_ratio[["ewma", "thrifty"]].min() > ewma - 0.005
    assert runs.backhaul_load["thrifty"] < runs.backhaul_load["lru"]
    assert runs.hit_ratio.idxmax() == "oracle"


def test_distinct_text_ids_give_no_hits_and_a_zero_bound():
    results = run_trace(create_requests([f"v{n}" for n in range(100)]), cache="1000 items")
    assert results.hit_ratio.item() == 0
    [bound] = find_diagnostics(results, DiagnosticCode.REACTIVE_HIT_RATIO_BOUND)
    assert "0.0000" in bound.message


def test_reactive_bound_equals_unbounded_cache():
    rng = np.random.default_rng(0)
    trace = create_requests(rng.integers(60, size=400), cell=rng.integers(3, size=400))
    results = run_trace(trace, cache="1000 items", warmup="50 s")
    [bound] = find_diagnostics(results, DiagnosticCode.REACTIVE_HIT_RATIO_BOUND)
    assert f"{results.hit_ratio.item():.4f}" in bound.message


@pytest.mark.parametrize("policy", ["lru", "lfu", "ewma"])
def test_oversized_item_bypasses_the_cache(policy):
    runs = run_trace(create_requests("ABA", size=[10, 500, 10]), [policy], "100 B")
    assert runs.hit_ratio.item() == pytest.approx(1 / 3)


def test_hit_ratio_and_byte_hit_ratio_differ():
    run = run_trace(create_requests("ABAA", size=[1, 1000, 1, 1]), cache="2 kB").iloc[0]
    assert (run.hit_ratio, run.byte_hit_ratio) == (0.5, 2 / 1003)


def test_warmup_is_simulated_but_not_measured():
    results = run_trace(create_requests("ABCABC"), warmup="3 s")
    assert (results.requests.item(), results.hit_ratio.item()) == (3, 1)
    assert results.backhaul_bytes.item() == 0
    assert not find_diagnostics(results, DiagnosticCode.COLD_START)


def test_unfilled_cache_after_warmup_reports_cold_start():
    results = run_trace(create_requests("ABCABC"), ["none", "lru"], warmup="1 s")
    [cold_start] = find_diagnostics(results, DiagnosticCode.COLD_START)
    assert cold_start.source == "lru"


def test_cell_hit_ratio_uses_cell_requests():
    cells = run_trace(create_requests("AAAABB", cell=["north"] * 4 + ["east"] * 2)).cells
    assert dict(zip(cells.cell, cells.hit_ratio, strict=True)) == {"east": 0.5, "north": 0.75}


def test_percentage_capacity_refers_to_catalogue_bytes():
    trace = create_requests("ABABC", size=[10, 19, 10, 19, 71])
    assert [run_trace(trace, cache=f"{n}%").hit_ratio.item() for n in (28, 29)] == [0, 0.4]


def test_lfu_counts_only_while_cached_and_breaks_ties_by_recency():
    # C evicts B (1 use) and not A (2); B evicts C; B's hit ties it with A, so C then evicts A.
    results = run_trace(create_requests("AABCBBCBA"), ["lfu"], "2 items", period="1 s")
    assert results.periods.hits.tolist() == [0, 1, 0, 0, 0, 1, 0, 1, 0]
