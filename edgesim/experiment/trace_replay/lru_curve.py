"""The totals of LRU at several capacities, from one pass over a trace.

A cache holds the most recent items that fit, so a request hits at each capacity from its stack
distance on. That is exact for unequal sizes too, if the same items bypass all the caches. Expiry,
writes, deletes and reads that cache nothing make the contents depend on the capacity's history.
"""

from collections.abc import Sequence

import numpy as np

from edgesim.common.arrays import Array, sort_distinct
from edgesim.common.columns import iterate_slices
from edgesim.common.jit import unsigned
from edgesim.experiment.trace_replay.replay_trace import ReplayTotals, ReplayTrace
from edgesim.kernel.accesses import READ
from edgesim.kernel.jit import entry_point
from edgesim.kernel.policies.table import LRU
from edgesim.kernel.store_factory import CacheSpec
from edgesim.workloads.recorded.stack_distances import INFINITE, LruStack

_MIN_CAPACITY_COUNT = 4  # Separate replays of fewer take less time.
_CHUNK_ROWS = 1 << 14


@entry_point
def _add_requests(
    capacities: Array, distances: Array, delivered: Array, fetched: Array, totals: Array
) -> None:
    """Add each request to the row in `totals` of the least of the sorted `capacities` that hits."""
    for index in range(len(distances)):
        row, length = 0, len(capacities)
        while length > 1:
            half = length >> 1
            row += half & -int(capacities[unsigned(row + half - 1)] < distances[index])
            length -= half
        totals[unsigned(row), 0] += 1
        totals[unsigned(row), 1] += delivered[index]
        totals[unsigned(row), 2] += fetched[index]


def group_capacities(trace: ReplayTrace, specs: Sequence[CacheSpec]) -> list[list[int]]:
    """Return the groups of indices into `specs` that `replay_curve` can serve together."""
    table = trace.accesses.table
    if trace.accesses.has_expiry or ((table["operation"] != READ) | table["is_continued"]).any():
        return []
    indices = [
        i
        for i, spec in enumerate(specs)
        if spec.policy == LRU and spec.capacity and not spec.ttl_ns
    ]
    if len(indices) < _MIN_CAPACITY_COUNT:
        return []
    sizes = np.sort(trace.content.sizes[: trace.content.cacheable_count])
    groups: dict[int | None, list[int]] = {}  # By the number of items that fit.
    for index in indices:
        spec = specs[index]
        fitting_count = (
            None if spec.counts_items else int(sizes.searchsorted(spec.capacity, "right"))
        )
        groups.setdefault(fitting_count, []).append(index)
    return [group for group in groups.values() if len(group) >= _MIN_CAPACITY_COUNT]


def replay_curve(trace: ReplayTrace, specs: Sequence[CacheSpec]) -> list[ReplayTotals]:
    """Return the totals of each of `specs`, which are one group from `group_capacities`."""
    weights, sizes = trace.compute_weights(specs[0]), trace.content.sizes
    capacities = sort_distinct(np.array([INFINITE, *(spec.capacity for spec in specs)]))
    stack, totals = LruStack(weights), np.zeros((len(capacities), 3), np.int64)
    for part in (slice(trace.warmup_count), slice(trace.warmup_count, None)):
        totals.fill(0)
        part_items, accesses = trace.items[part], trace.accesses.slice_rows(part)
        for rows in iterate_slices(len(part_items), _CHUNK_ROWS):
            items = part_items[rows]
            delivered = fetched = sizes.take(items)
            if not accesses.is_plain:  # A cache fetches all of an item that it can store.
                delivered = accesses.select_rows(rows).compute_delivered_bytes(fetched)
                fetched = np.where(weights[items] == INFINITE, delivered, fetched)
            _add_requests(capacities, stack.measure_distances(items), delivered, fetched, totals)
    totals = totals.cumsum(axis=0)
    totals[:, 2] = totals[-1, 2] - totals[:, 2]
    rows_by_spec = totals[capacities.searchsorted([spec.capacity for spec in specs])]
    return [ReplayTotals(*row) for row in rows_by_spec.tolist()]
