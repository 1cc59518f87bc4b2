"""The upper bound `pfoo`, and the offline reference of a default `replay`."""

import functools
import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgesim
from edgesim.common.errors import ErrorCode
from edgesim.kernel.policies.table import KERNEL_POLICIES
from tests.support.helpers import (
    create_requests,
    expect_input_error,
    invoke_cli,
    run_trace,
    write_file,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@st.composite
def generate_small_case(draw):
    items = draw(st.lists(st.integers(0, 4), min_size=2, max_size=14))
    sizes = draw(st.lists(st.sampled_from([0, 1, 2, 3, 7, 20]), min_size=5, max_size=5))
    sizes[items[-1]] += 1  # The byte hit ratio needs a measured byte.
    uncacheable_item = draw(st.integers(0, 9))
    trace = create_requests(
        items,
        size=[sizes[item] for item in items],
        cacheable=[item != uncacheable_item for item in items],
    )
    capacity, unit = draw(st.integers(0, 9)), draw(st.sampled_from(["B", "items"]))
    return trace, capacity, unit, draw(st.integers(0, len(items) - 1))


def get_weights(trace, unit):
    return {
        row.item: 1 if unit == "items" else row.size for row in trace.itertuples() if row.cacheable
    }


def search_optimum(trace, capacity, unit, warmup, values):
    """Try every sequence of cache contents, including those that decline admission."""
    items, weights = trace["item"].tolist(), get_weights(trace, unit)

    @functools.cache
    def search_suffix(index, cached):
        if index == len(items):
            return 0
        candidates = (cached | {items[index]}) & weights.keys()
        subsets = (
            frozenset(subset)
            for count in range(len(candidates) + 1)
            for subset in itertools.combinations(candidates, count)
            if sum(weights[item] for item in subset) <= capacity
        )
        gain = values[index] if index >= warmup and items[index] in cached else 0
        return gain + max(search_suffix(index + 1, subset) for subset in subsets)

    return search_suffix(0, frozenset()) if capacity else 0


def compute_exact_pfoo(trace, capacity, unit, warmup, values):
    """Compute PFOO-L by sorting, in exact arithmetic."""
    weights, previous_indices, intervals = get_weights(trace, unit), {}, []
    for index, item in enumerate(trace["item"]):
        is_reuse = item in previous_indices and index >= warmup
        if is_reuse and weights.get(item, math.inf) <= capacity and values[index] and capacity:
            length = index - max(previous_indices[item], warmup - 1)
            intervals.append((Fraction(weights[item] * length, values[index]), values[index]))
        previous_indices[item] = index
    budget, total = capacity * (len(trace) - warmup), 0
    for price, value in sorted(intervals):
        selected = min(value, budget / price) if price else value
        budget, total = budget - selected * price, total + selected
    return math.floor(total)


def get_totals(row, trace, warmup):
    return [row.hits, round(row.byte_hit_ratio * trace["size"][warmup:].sum())]


def assert_references_are_unbeaten(results):
    for _, rows in results.groupby("capacity"):
        (reference,) = rows[rows.bound != ""].itertuples()
        assert reference.hit_ratio == rows.hit_ratio.max()
        assert reference.byte_hit_ratio == rows.byte_hit_ratio.max()
        assert reference.backhaul_load == rows.backhaul_load.min()


def test_pfoo_matches_hand_calculation():
    # The budget of 3 B × 6 requests covers A's intervals (1 × 2 and 1 × 3) and B's (3 × 3).
    # In a cache of 1 B, only A fits.
    trace = create_requests("ABACBA", size=[1, 3, 1, 4, 3, 1])
    results = edgesim.replay(trace, "pfoo", ["3 B", "1 B", "0 B"])
    assert results.hits.tolist() == [3, 2, 0]
    assert results.backhaul_load.tolist() == [8 / 13, 11 / 13, 1]
    # One item × 6 requests covers two of three intervals of length 3: the two largest in bytes.
    results = edgesim.replay(create_requests("ABCABC", size=[1, 2, 4] * 2), "pfoo", "1 item")
    assert (results.hits.item(), results.byte_hit_ratio.item()) == (2, 6 / 14)


@settings(max_examples=40)
@given(generate_small_case())
def test_pfoo_bounds_optimum_and_optimum_bounds_every_policy(case):
    trace, capacity, unit, warmup = case
    policies = ["pfoo", *KERNEL_POLICIES]
    bound, *others = edgesim.replay(
        trace, policies, f"{capacity} {unit}", warmup=warmup
    ).itertuples()
    objectives = [1] * len(trace), trace["size"].tolist()
    totals = get_totals(bound, trace, warmup)
    assert totals == [compute_exact_pfoo(*case, values) for values in objectives]
    optima = [search_optimum(*case, values) for values in objectives]
    assert np.less_equal(optima, totals).all()
    assert np.less_equal([get_totals(row, trace, warmup) for row in others], optima).all()


@pytest.mark.parametrize(("capacity", "unit"), [(3 * 10**6, "B"), (10**8, "B"), (40, "items")])
@pytest.mark.parametrize("warmup", [0, 2000])
def test_radix_selection_agrees_with_sorting(capacity, unit, warmup):
    rng = np.random.default_rng(0)
    items = (1500 * rng.random(6000) ** 2).astype(int)
    trace = create_requests(
        items, size=rng.lognormal(12, 2, 1500).astype(int)[items], cacheable=True
    )
    (row,) = edgesim.replay(trace, "pfoo", f"{capacity} {unit}", warmup=warmup).itertuples()
    expected = [
        compute_exact_pfoo(trace, capacity, unit, warmup, values)
        for values in ([1] * len(trace), trace["size"].tolist())
    ]
    assert get_totals(row, trace, warmup) == pytest.approx(expected, abs=1)


@settings(max_examples=30)
@given(generate_small_case(), st.booleans())
def test_no_default_policy_beats_the_default_reference(case, has_equal_sizes):
    trace, capacity, unit, warmup = case
    trace = trace.assign(size=2) if has_equal_sizes else trace
    for warmup_count in {0, warmup}:
        results = edgesim.replay(trace, capacities=f"{capacity} {unit}", warmup=warmup_count)
        assert_references_are_unbeaten(results)


def test_belady_is_the_default_reference_only_where_it_is_optimal():
    # At C, belady evicts A and later hits B, whereas lfu keeps A and hits it.
    equal, mixed = create_requests("AABCBA"), create_requests("AABCBA", size=[9, 9, 1, 1, 1, 9])
    for trace, warmup, expected in [(equal, 5, [1, 0]), (mixed, 0, [18 / 30, 10 / 30])]:
        results = edgesim.replay(trace, ["lfu", "belady"], "2 items", warmup=warmup)
        assert results.byte_hit_ratio.tolist() == expected
        assert edgesim.replay(trace, warmup=warmup).policy.iloc[-1] == "pfoo"
    assert edgesim.replay(equal).policy.iloc[-1] == "belady"


@pytest.mark.parametrize(
    "name",
    ["cloudPhysicsIO.oracleGeneral.bin", "nasa_http.tsv", "apache_combined.log", "webcachesim.txt"],
)
def test_default_reference_is_unbeaten_on_public_traces(public_data, name):
    assert_references_are_unbeaten(edgesim.replay(public_data(f"traces/{name}")))


def test_pfoo_is_rejected_with_network_or_ttl():
    trace = create_requests("ABA")
    with expect_input_error(ErrorCode.UNMET_REQUIREMENT, mentions="edgesim replay"):
        run_trace(trace, ["pfoo"])
    with expect_input_error(ErrorCode.UNMET_REQUIREMENT, key="network.core.policy"):
        run_trace(trace, network={"core": {"policy": "pfoo"}})
    with expect_input_error(ErrorCode.CONFLICTING_SETTINGS, mentions="ttl"):
        edgesim.replay(trace, {"use": "pfoo", "ttl": "1 s"})
    result = invoke_cli("run", write_file("trace.csv", trace.to_csv()), "--set", "policies=[pfoo]")
    assert result.exit_code == 2
