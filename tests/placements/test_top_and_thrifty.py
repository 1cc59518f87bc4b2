"""The placements `top` and `thrifty` under the predictor `last`."""

import numpy as np

import edgesim
from tests.support.helpers import INSTANT_LINKS, create_requests, run_trace


def test_top_prefetches_sequentially_and_does_not_admit_misses():
    # From 10 s the plan is B and then C, which take 1 s each. C is requested during B's transfer.
    trace = create_requests("BBCXYCBDD", time=[0, 0.1, 2, 4, 6, 10.5, 14, 15, 18])
    network = {"backhaul": {"rate": "8 Mbit/s", "delay": 0}}
    periods = run_trace(trace, ["last"], "2 items", network=network, period="10 s").periods
    assert periods.iloc[1][["requests", "hits"]].tolist() == [4, 1]
    assert periods.iloc[1][["prefetch_bytes", "backhaul_bytes"]].tolist() == [10**6, 4 * 10**6]


def test_thrifty_admits_a_new_item_with_repeated_requests():
    trace = create_requests("ABAB" + "N" * 10, time=[0, 1, 2, 3, *np.linspace(10, 19, 10)])
    policies = [{"use": "last", "placement": placement} for placement in ("top", "thrifty")]
    runs = run_trace(trace, policies, "2 items", period="10 s", warmup="10 s")
    # At its third request, N first ranks as high as A and B, which expect 2 requests each.
    assert runs.hit_ratio.tolist() == [0, 0.7]


def test_thrifty_meets_its_budget_and_gains_hits_with_a_higher_one():
    thrifty = [
        {"use": "last", "placement": "thrifty", "budget": budget} for budget in (None, 0, 0.9, 1.2)
    ]
    config = {
        "replications": 1,
        "duration": "4 d",
        "warmup": "10 h",
        "network": INSTANT_LINKS | {"cache": "1000 items"},
        "workload": {"items": 20_000, "rate": "1/s"},
        "policies": ["lru", "last", *thrifty],
    }
    lru, top, default, zero, low, high = edgesim.run(config).itertuples()
    assert top.backhaul_load > 1.3
    assert 0.97 * lru.backhaul_load < default.backhaul_load <= lru.backhaul_load
    assert default.hit_ratio > 1.1 * lru.hit_ratio
    assert zero.prefetch_bytes == 0
    assert 0.97 * 0.9 < low.backhaul_load <= 0.9
    assert low.backhaul_load <= high.backhaul_load <= 1.2
    assert high.hit_ratio > low.hit_ratio - 0.001  # Spending the whole budget would cost 0.008.
    assert zero.hit_ratio < default.hit_ratio < low.hit_ratio
