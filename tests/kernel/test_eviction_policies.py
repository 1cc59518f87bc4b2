"""The eviction policies, TTLs and copy rules, in `replay` and in the network."""

import importlib.util
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgesim
from edgesim.cli.templates.eviction import MyEviction
from edgesim.kernel.policies.table import KERNEL_POLICIES
from tests.support.cache_checks import (
    assert_capacities_respected,
    assert_nothing_in_flight,
    create_random_trace,
)
from tests.support.helpers import (
    INSTANT_LINKS,
    SMALL_ZIPF_SCENARIO,
    create_requests,
    create_simulation,
    create_trace_scenario,
    get_metrics,
    run_trace,
)
from tests.support.reference_policies import EQUAL_SIZE_POLICIES, REFERENCE_POLICIES

REACTIVE_POLICIES = [name for name in KERNEL_POLICIES if name != "belady"]


def count_hits(trace, policy, capacity, **options):
    return edgesim.replay(trace, [policy], [capacity], **options).hits.item()


@pytest.mark.parametrize("needs_equal_sizes", [False, True])
@settings(max_examples=120)
@given(
    st.integers(0, 10**6),
    st.integers(1, 80),
    st.integers(1, 300),
    st.integers(1, 35),
    st.booleans(),
)
def test_policies_match_reference_implementations(
    needs_equal_sizes, seed, item_count, request_count, capacity, has_mixed_sizes
):
    names = [n for n in REFERENCE_POLICIES if (n in EQUAL_SIZE_POLICIES) == needs_equal_sizes]
    trace = create_random_trace(
        seed, item_count, request_count, has_mixed_sizes and not needs_equal_sizes
    )
    requests = list(zip(trace["item"], trace["size"], strict=True))
    expected = {name: sum(REFERENCE_POLICIES[name](requests, capacity)) for name in names}
    results = edgesim.replay(trace, names, [f"{capacity} B"])
    assert dict(zip(results.policy, results.hits, strict=True)) == expected


@pytest.mark.parametrize("policy", [*KERNEL_POLICIES, MyEviction, {"use": "sieve", "ttl": "90 s"}])
@pytest.mark.parametrize("has_mixed_sizes", [False, True])
def test_zero_latency_network_matches_replay(policy, has_mixed_sizes):
    trace = create_random_trace(1, 400, 5000, has_mixed_sizes)
    run = run_trace(trace, [policy], "60 B", warmup="100 s").iloc[0]
    replayed = edgesim.replay(trace, [policy], ["60 B"], warmup=100).iloc[0]
    for column in ("requests", "hit_ratio", "byte_hit_ratio", "backhaul_load"):
        assert run[column] == replayed[column]


@pytest.mark.parametrize("name", [n for n in KERNEL_POLICIES if n not in ("random", "wtinylfu")])
def test_cell_caches_are_independent(name):
    trace = create_random_trace(2, 300, 6000).assign(
        cell=np.random.default_rng(0).integers(3, size=6000)
    )
    expected = [count_hits(rows, name, "25 items") / len(rows) for _, rows in trace.groupby("cell")]
    assert run_trace(trace, [name], "25 items").cells.hit_ratio.tolist() == expected


@pytest.mark.parametrize("name", KERNEL_POLICIES)
@settings(max_examples=25)
@given(
    st.integers(0, 10**6),
    st.integers(1, 3000),
    st.sampled_from([None, "20 s"]),
    st.sampled_from(["everywhere", "down", 0.5]),
)
def test_policy_keeps_invariants_on_slow_links(name, seed, capacity, ttl, copies):
    trace = create_random_trace(seed, 900, 3000, has_mixed_sizes=True)
    trace = trace.assign(time=trace.time / 10, cell=trace.index % 2, size=trace["size"] - 1)
    core = {"rate": "8 kbit/s", "cache": f"{capacity} B", "policy": name.replace("belady", "arc")}
    network = {"backhaul": {"rate": "600 bit/s", "delay": "1 s"}, "core": core, "copies": copies}
    run = create_simulation(
        create_trace_scenario(
            trace, [{"use": name, "ttl": ttl}], f"{capacity // 3} B", network=network
        )
    )
    run.run()
    assert run.counters.totals["served"].sum() == len(trace)
    assert_capacities_respected(run.engine)
    assert_nothing_in_flight(run.engine)


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(2, 300), st.integers(1, 100))
def test_belady_bounds_every_reactive_policy(seed, item_count, capacity):
    results = edgesim.replay(
        create_random_trace(seed, item_count, 2000),
        ["belady", *REACTIVE_POLICIES],
        [f"{capacity} B"],
    )
    assert results.hits[0] == results.hits.max()
    assert results.hit_ratio[0] <= results.statistics["best_hit_ratio"]


def test_random_eviction_matches_fifo_on_the_same_requests():
    # With independent requests, random eviction and FIFO have the same hit ratio (Gelenbe, 1973).
    keys = SMALL_ZIPF_SCENARIO | {"duration": "20 h", "policies": ["fifo", "random", "lru"]}
    runs = edgesim.run(keys).groupby("policy")
    assert runs.hit_ratio.mean()["random"] == pytest.approx(
        runs.hit_ratio.mean()["fifo"], abs=0.003
    )
    assert runs.requests.sum().nunique() == 1
    trace = create_random_trace(0, 100, 3000)
    assert len({count_hits(trace, "random", "20 items", seed=seed) for seed in range(5)}) > 1


def test_wtinylfu_approaches_static_optimum_and_resists_scans():
    shares = edgesim.zipf_popularity(5000, 0.9)
    items = np.random.default_rng(0).choice(5000, 200_000, p=shares)
    actual = count_hits(create_requests(items), "wtinylfu", "200 items", warmup=50_000) / 150_000
    lru, best = edgesim.che_hit_ratio(shares, 200), edgesim.static_hit_ratio(shares, 200)
    assert (lru + 2 * best) / 3 < actual < best
    scan_trace = create_requests([*np.tile(range(50), 5), *range(100, 600), *range(50)])
    assert count_hits(scan_trace, "wtinylfu", "100 items", warmup=750) >= 49
    assert count_hits(scan_trace, "lru", "100 items", warmup=750) == 0


LIBCACHESIM_HITS = {
    "lru": (22_345, 24_089),
    "fifo": (22_291, 24_486),
    "lfu": (24_074, 27_152),
    "sieve": (24_074, 27_152),
    "belady": (42_561, 43_148),
    "arc": (26_102, 28_011),
    "s3fifo": (28_183, 32_957),
    "wtinylfu": (25_763, 29_683),
    "gdsf": (22_583, 29_122),
}
EXACT_POLICIES = list(LIBCACHESIM_HITS)[:5]

# It runs in a subprocess, because importing libcachesim breaks Matplotlib's PDF output.
LIBCACHESIM_SCRIPT = """
import sys, libcachesim
for kind in sys.argv[2:]:
    reader = libcachesim.TraceReader("trace.bin", libcachesim.TraceType.ORACLE_GENERAL_TRACE)
    miss_ratio = getattr(libcachesim, kind)(int(sys.argv[1]), hashpower=14).process_trace(reader)[0]
    print(miss_ratio, file=open("miss_ratios.txt", "a"))
"""


@pytest.mark.parametrize("name", LIBCACHESIM_HITS)
def test_policy_matches_libcachesim_on_cloudphysics(public_data, name):
    path = public_data("traces/cloudPhysicsIO.oracleGeneral.bin")
    actual = edgesim.replay(path, [name], ["5000 items", "256 MiB"])
    assert actual.requests.tolist() == [113_872] * 2
    if name in EXACT_POLICIES:
        assert tuple(actual.hits) == LIBCACHESIM_HITS[name]
    assert (actual.hits >= np.array(LIBCACHESIM_HITS[name]) - 0.01 * 113_872).all()


@pytest.mark.parametrize(
    ("dataset", "capacity", "warmup", "expected"),
    [("ml-100k", 100, "30 d", [0.236, 0.243]), ("movielens-small", 200, "1460 d", [0.202, 0.181])],
)
def test_s3fifo_and_wtinylfu_reach_known_hit_ratios_on_movielens(
    public_data, dataset, capacity, warmup, expected
):
    keys = {
        "warmup": warmup,
        "network": INSTANT_LINKS | {"cache": f"{capacity} items"},
        "workload": {"kind": "movielens", "path": public_data(dataset)},
        "policies": ["s3fifo", "wtinylfu"],
    }
    assert (edgesim.run(keys).hit_ratio >= np.array(expected) - 0.01).all()


@pytest.mark.parametrize("has_mixed_sizes", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_policies_match_libcachesim_on_random_traces(seed, has_mixed_sizes):
    if not importlib.util.find_spec("libcachesim"):
        pytest.skip("libcachesim is not installed")
    trace = create_random_trace(seed, 5000, 60_000, has_mixed_sizes)
    rows = np.zeros(len(trace), "<u4,<u8,<u4,<i8")
    rows["f1"], rows["f2"] = trace["item"] + 1, trace["size"]
    rows["f3"] = (trace.time + 1).groupby(trace["item"]).shift(-1).fillna(-1)
    rows.tofile("trace.bin")
    classes = ["LRU", "FIFO", "LFU", "Sieve", "Belady", "ARC", "S3FIFO", "WTinyLFU", "GDSF"]
    capacity = int(trace.drop_duplicates("item")["size"].sum() / 5)
    subprocess.run([sys.executable, "-c", LIBCACHESIM_SCRIPT, str(capacity), *classes], check=True)
    for name, miss_ratio in zip(LIBCACHESIM_HITS, np.loadtxt("miss_ratios.txt"), strict=True):
        libcachesim_hits, edgesim_hits = (
            round((1 - miss_ratio) * len(trace)),
            count_hits("trace.bin", name, f"{capacity} B"),
        )
        if name in EXACT_POLICIES and not (has_mixed_sizes and name == "belady"):
            assert edgesim_hits == libcachesim_hits, name
        assert edgesim_hits >= libcachesim_hits - 0.01 * len(trace), name


@pytest.mark.parametrize("use", ["lru", "s3fifo", "belady", MyEviction])
def test_item_expires_one_ttl_after_arrival(use):
    trace = create_requests("AAAAAA", time=[0, 5, 9, 10, 19, 20])
    results = run_trace(trace, [{"use": use, "ttl": "10 s"}], period="1 s")
    assert results.periods.query("hits > 0").period.tolist() == [5, 9, 19]
    assert count_hits(trace, {"use": use, "ttl": "10 s"}, "1 item") == 3


def test_request_during_refresh_is_a_delayed_hit():
    network = {"backhaul": {"rate": "8 Mbit/s", "delay": 0}}
    trace = create_requests("AAAA", time=[0, 11, 11.5, 21.9])
    run = run_trace(trace, [{"use": "lru", "ttl": "10 s"}], network=network).iloc[0]
    assert (run.hit_ratio, run.delayed_hit_ratio, run.backhaul_bytes) == (0.25, 0.25, 2 * 10**6)


def test_plan_refetches_expired_items():
    trace = create_requests("AAA", time=[0, 11, 21])
    run = run_trace(trace, [{"use": "last", "ttl": "5 s"}], period="10 s").iloc[0]
    assert (run.hit_ratio, run.prefetch_bytes) == (2 / 3, 2 * 10**6)


def run_two_tiers(copies, trace, core_cache="5 items"):
    core = INSTANT_LINKS["core"] | {"cache": core_cache}
    return run_trace(trace, [{"use": "lru", "copies": copies}], network={"core": core}).iloc[0]


def test_copy_rule_selects_the_caches_that_admit():
    for copies, miss_count, origin_fetch_count in [
        ("everywhere", 1, 1),
        (1, 1, 1),
        ("down", 2, 1),
        (0, 4, 4),
    ]:
        run = run_two_tiers(copies, create_requests("AAAA"))
        assert (run.backhaul_bytes, run.origin_bytes) == (
            miss_count * 10**6,
            origin_fetch_count * 10**6,
        )
    assert run_two_tiers("down", create_requests("AAAA"), core_cache=0).hit_ratio == 0.75


def test_probabilistic_copies_are_independent_between_caches():
    # Each item is requested twice in a row.
    run = run_two_tiers(0.3, create_requests(np.arange(20_000) // 2))
    assert 2 * run.hit_ratio == pytest.approx(0.3, abs=0.015)
    assert run.origin_bytes / 10**10 - 1 == pytest.approx(0.7 * 0.7, abs=0.015)


def test_policy_settings_round_trip_through_saved_scenario():
    policies = [
        {"use": "slru", "protected": 0.5, "ttl": "1 min", "copies": "down"},
        "slru",
        "belady",
    ]
    network = SMALL_ZIPF_SCENARIO["network"] | {
        "copies": 0.5,
        "core": {"cache": "9%", "policy": {"use": "arc", "ttl": "5 min"}},
    }
    first = edgesim.run(SMALL_ZIPF_SCENARIO | {"policies": policies, "network": network}, out="out")
    assert first.policy[0] == "slru (protected=0.5, ttl=1 min, copies=down)"
    assert (first.bound != "").tolist() == [False] * 4 + [True] * 2
    pd.testing.assert_frame_equal(get_metrics(edgesim.run("out/scenario.yaml")), get_metrics(first))
