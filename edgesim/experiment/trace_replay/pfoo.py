"""PFOO-L (Berger and others, 2018): upper bounds on the hits and the bytes hit of one cache.

A hit requires its item to stay cached since the item's previous request. That reuse interval costs
weight × length, where the weight is the capacity that the item occupies and the length is counted
in requests. Over N measured requests, the total cost in a cache of capacity C is at most C × N.
Selecting intervals within that budget is a knapsack problem, whose linear relaxation bounds every
policy that does not prefetch.

The relaxation takes intervals in order of price (cost per hit, or per byte hit). Radix selection
finds the marginal price in two or three passes, without storing or sorting the intervals.
"""

import math
import sys
from functools import partial

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.compilation import compile_cached
from edgesim.experiment.trace_replay.replay_trace import ReplayTotals, ReplayTrace

_NO_VALUES = np.zeros(0, np.int64)
_BUCKET_BITS = 16
# A key is the bit pattern of a non-negative float64 price, so keys and prices have the same order.
_MAX_KEY = 2**63 - 1
_BUCKET_DTYPE = create_record_dtype(
    cost=np.float64, value=np.int64, min_key=np.int64, max_key=np.int64
)


@partial(compile_cached, nogil=True, error_model="numpy")
def _fill_buckets(
    items: Array,
    next_indices: Array,
    sizes: Array,
    row_values: Array,
    cacheable_count: int,
    warmup_count: int,
    capacity: int,
    counts_items: bool,
    counts_bytes_hit: bool,
    min_key: int,
    max_key: int,
    shift: int,
    buckets: Array,
) -> None:
    """Add each reuse interval whose key is in [min_key, max_key] to its bucket."""
    for index in range(len(items)):
        next_index, item = np.int64(next_indices[index]), items[index]
        if not warmup_count <= next_index < len(items) or item >= cacheable_count:
            continue
        weight = 1 if counts_items else np.int64(sizes[item])
        value = np.int64(sizes[item]) if counts_bytes_hit else 1
        value = row_values[next_index] if len(row_values) else value
        if weight > capacity or not value:
            continue
        # The warm-up is not measured, so holding an item during it is free.
        cost = float(weight) * (next_index - max(index, warmup_count - 1))
        key = np.float64(cost / value).view(np.int64)
        if min_key <= key <= max_key:
            bucket = buckets[(key - min_key) >> shift]
            bucket.min_key = min(bucket.min_key, key) if bucket.value else key
            bucket.max_key = max(bucket.max_key, key)
            bucket.cost += cost
            bucket.value += value


def _solve_relaxation(
    trace: ReplayTrace,
    capacity: int,
    row_values: Array,
    *,
    counts_items: bool,
    counts_bytes_hit: bool,
) -> int:
    """Return the optimum of the fractional knapsack, rounded down, in hits or in bytes hit.

    If `row_values` is not empty, it has the value of a hit of each row instead.
    """
    if not capacity:
        return 0
    request_count = len(trace.items)
    # The tolerance exceeds the rounding error of the float64 sums, so the result is never too low.
    tolerance = (request_count + 16) * sys.float_info.epsilon
    budget = capacity * (request_count - trace.warmup_count) * (1 + tolerance)
    total, min_key, max_key = 0, 0, _MAX_KEY
    while True:
        shift = max((max_key - min_key).bit_length() - _BUCKET_BITS, 0)
        buckets = np.zeros(((max_key - min_key) >> shift) + 1, _BUCKET_DTYPE)
        _fill_buckets(
            trace.items,
            trace.future.next_indices,
            trace.content.sizes,
            row_values,
            cacheable_count=trace.content.cacheable_count,
            warmup_count=trace.warmup_count,
            capacity=capacity,
            counts_items=counts_items,
            counts_bytes_hit=counts_bytes_hit,
            min_key=min_key,
            max_key=max_key,
            shift=shift,
            buckets=buckets,
        )
        buckets = buckets[buckets["value"] > 0]
        marginal_index = int(buckets["cost"].cumsum().searchsorted(budget, "right"))
        total += int(buckets["value"][:marginal_index].sum())
        if marginal_index == len(buckets):
            return total
        budget = max(budget - float(buckets["cost"][:marginal_index].sum()), 0)
        _, value, min_key, max_key = buckets[marginal_index].tolist()
        min_price, max_price = np.array([min_key, max_key]).view(np.float64).tolist()
        # The marginal bucket's intervals yield between these two amounts.
        min_yield = math.floor(budget / max_price)
        if math.floor(budget / min_price) == min_yield:
            return total + min(min_yield, int(value))


def compute_hit_bounds(trace: ReplayTrace, capacity: int, *, counts_items: bool) -> ReplayTotals:
    """Bound the totals of a cache of `capacity` items if `counts_items`, else bytes.

    The three bounds are independent, and none need be attainable.
    """
    solve = partial(_solve_relaxation, trace, capacity, counts_items=counts_items)
    accesses, content = trace.accesses, trace.content
    if accesses.is_plain:
        hit_bytes = solve(_NO_VALUES, counts_bytes_hit=True)
        hits = solve(_NO_VALUES, counts_bytes_hit=False)
        return ReplayTotals(hits, hit_bytes, trace.requested_bytes - hit_bytes)
    sizes = content.sizes[trace.items]
    delivered_bytes = accesses.compute_delivered_bytes(sizes)
    # A miss fetches the whole item, unless the cache cannot store it.
    is_storable = (trace.items < content.cacheable_count) & ((counts_items or sizes) <= capacity)
    miss_bytes = np.where(is_storable, sizes * accesses.mark_reads(), delivered_bytes)
    hits, hit_bytes, saved_bytes = (
        solve(values.astype(np.int64), counts_bytes_hit=False)
        for values in (accesses.mark_requests(), delivered_bytes, miss_bytes)
    )
    # The relaxation ignores expiry, which also limits a cache that never evicts.
    unlimited = trace.unlimited_totals
    fetched_bytes = int(miss_bytes[trace.warmup_count :].sum()) - saved_bytes
    if (is_storable == (trace.items < content.cacheable_count)).all():
        fetched_bytes = max(fetched_bytes, unlimited.fetched_bytes)
    return ReplayTotals(
        min(hits, unlimited.hits), min(hit_bytes, unlimited.hit_bytes), fetched_bytes
    )
