"""Reads, writes and deletes under every eviction policy."""

import numpy as np
import pytest

import edgesim
from edgesim.cli.templates.eviction import MyEviction
from edgesim.common.errors import ErrorCode
from edgesim.kernel.policies.table import KERNEL_POLICIES
from tests.support.access_logs import measure_lru
from tests.support.cache_checks import assert_capacities_respected, assert_nothing_in_flight
from tests.support.helpers import (
    collect_periods,
    create_requests,
    create_simulation,
    create_trace_scenario,
    expect_input_error,
    run_trace,
)

POLICIES = [name for name in KERNEL_POLICIES if name != "none"]


class LruWithoutInvalidation(MyEviction):
    invalidate = edgesim.EvictionPolicy.invalidate


def create_operations(text, **columns):
    """Return the trace of operations such as "set A, get A", with values of 10 bytes."""
    operations, items = zip(*map(str.split, text.split(",")), strict=True)
    return create_requests(items, operation=operations, **{"size": 10} | columns)


def draw_operations(seed, row_count=3000):
    rng = np.random.default_rng(seed)
    operations = rng.choice(["get", "set", "delete"], row_count, p=[0.7, 0.15, 0.15])
    items = (60 * rng.random(row_count) ** 2).astype(int)
    return create_requests(items, operation=operations, size=1 + items % 4)


def test_only_reads_hit_and_writes_insert_without_a_fetch():
    trace = create_operations("set A, get A, SET A, delete A, get A, gets A, delete B")
    assert measure_lru(trace) == (3, 2, 30, 10)
    assert edgesim.replay(trace, "lru", "1 item", warmup=1).hit_ratio.item() == 1 / 2


def test_read_of_an_absent_value_caches_nothing():
    trace = create_operations("get A, get A, set A, get A", size=[0, 0, 10, 10], key_size=2)
    assert measure_lru(trace) == (3, 1, 36, 24)


def test_write_of_another_size_replaces_the_value():
    trace = create_operations("set B, set A, set A, get A, get B", size=[10, 10, 20, 20, 10])
    assert measure_lru(trace, cache="30 B") == (2, 2, 30, 0)


def test_write_sets_the_ttl_and_zero_removes_it():
    trace = create_operations("set A, get A, get A, set A, get A", ttl=[5, 0, 0, 0, 0])
    assert measure_lru(trace.assign(time=[0, 4, 6, 7, 1000])) == (3, 2, 30, 10)


def test_op_count_repeats_a_row():
    trace = create_operations("get A, set B, get B", op_count=[5, 3, 2])
    assert measure_lru(trace) == (7, 6, 70, 10)
    with expect_input_error(ErrorCode.LIMIT_EXCEEDED, key="op_count"):
        edgesim.replay(trace.assign(op_count=10**12))


def test_trace_without_reads_is_rejected():
    with expect_input_error(ErrorCode.INSUFFICIENT_DATA, key="operation"):
        edgesim.replay(create_operations("set A, delete A"))


def test_write_invalidates_the_copies_in_other_cells():
    trace = create_operations("get A, get A, set A, get A, get A", cell=[0, 1, 1, 0, 1])
    assert run_trace(trace).cells.hit_ratio.tolist() == [0, 1 / 2]


def test_predictor_observes_only_reads():
    trace = create_operations("set A, get B, delete B, get A, get A", time=[0, 1, 2, 3, 10])
    [period] = collect_periods(create_trace_scenario(trace, period="10 s"))
    assert period.catalogue.ids[period.requests.item].tolist() == ["B", "A"]


def test_delete_frees_capacity_unless_the_policy_cannot_remove_the_item():
    trace = create_operations("get A, get B, get B, delete B, get C, get A, get B")
    runs = run_trace(trace, [*POLICIES, MyEviction, LruWithoutInvalidation], "2 items")
    assert (runs.hit_ratio * 6).tolist() == [2] * (len(POLICIES) + 1) + [1]


def test_cache_that_never_evicts_hits_each_read_of_a_present_key():
    trace, present_items, hit_count = draw_operations(0), set(), 0
    for item, operation in zip(trace["item"], trace["operation"], strict=True):
        hit_count += operation == "get" and item in present_items
        (present_items.discard if operation == "delete" else present_items.add)(item)
    runs = run_trace(trace, [*POLICIES, LruWithoutInvalidation], "1 kB")
    assert (runs.hit_ratio == hit_count / (trace["operation"] == "get").sum()).all()


@pytest.mark.parametrize("policy", POLICIES)
def test_deletes_keep_the_cache_and_its_entry_pool_consistent(policy):
    trace = draw_operations(1, 10_000).assign(cell=np.arange(10_000) % 2)
    events = [{"kind": "wipe", "at": "5000 s"}]
    run = create_simulation(create_trace_scenario(trace, [policy], "60 B", events=events))
    run.run()
    assert_capacities_respected(run.engine)
    assert_nothing_in_flight(run.engine)
    store = run.engine.store
    assert np.count_nonzero(store.entries["flags"]) < 4 * 60  # Tombstones do not accumulate.
    weights = store.caches["queue_weights"]
    assert (weights >= 0).all()
    if policy in ("slru", "s3fifo", "arc"):
        assert (weights[:, :2].sum(1) == store.caches["used_capacity"]).all()


def test_belady_is_the_best_policy_with_writes_and_deletes():
    trace = draw_operations(2)
    hit_ratios = run_trace(trace, POLICIES, "8 items").set_index("policy").hit_ratio
    assert hit_ratios.idxmax() == "belady"
    assert edgesim.replay(trace, "belady", "8 items").hit_ratio.item() == hit_ratios["belady"]
