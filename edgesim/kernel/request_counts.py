"""Request counts by cell and item, and their distance from the predicted shares."""

from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.columns import Column, iterate_chunks
from edgesim.kernel.jit import entry_point
from edgesim.kernel.policies.planned import get_score
from edgesim.kernel.store import Store


class PairCounts(NamedTuple):
    """A cells × items matrix in CSR format, with the items of each row unsorted."""

    starts: Array
    items: Array
    counts: Array


@entry_point
def _fill_pairs(
    cells: Array, items: Array, pairs: PairCounts, cell_stops: Array, item_counts: Array
) -> int:
    """Count the requests into `pairs`, and return the number of distinct (cell, item) pairs.

    `cell_stops` and `item_counts` are zeroed workspaces. Only the second is left zeroed.
    """
    for cell in cells:
        cell_stops[cell] += 1
    total = 0
    for cell in range(len(cell_stops)):
        cell_stops[cell], total = total, total + cell_stops[cell]
    for index in range(len(items)):  # A counting sort by cell.
        pairs.items[cell_stops[cells[index]]] = items[index]
        cell_stops[cells[index]] += 1
    start = pair_count = 0
    for cell in range(len(cell_stops)):
        for index in range(start, cell_stops[cell]):
            item = pairs.items[index]
            pairs.items[pair_count] = item
            pair_count += item_counts[item] == 0
            item_counts[item] += 1
        for index in range(pairs.starts[cell], pair_count):
            pairs.counts[index] = item_counts[pairs.items[index]]
            item_counts[pairs.items[index]] = 0
        start = cell_stops[cell]
        pairs.starts[cell + 1] = pair_count
    return pair_count


def _allocate_pairs(cell_count: int, request_count: int) -> PairCounts:
    starts = np.zeros(cell_count + 1, np.int32)
    return PairCounts(starts, np.empty(request_count, np.uint32), np.empty(request_count))


def count_pairs(cells: Array, items: Array, cell_count: int, item_count: int) -> PairCounts:
    pairs = _allocate_pairs(cell_count, len(items))
    cell_stops, item_counts = np.zeros(cell_count, np.int64), np.zeros(item_count, np.uint32)
    length = _fill_pairs(cells, items, pairs, cell_stops, item_counts)
    return PairCounts(pairs.starts, pairs.items[:length].copy(), pairs.counts[:length].copy())


@entry_point
def update_cell_shares(cells: Array, counts: Array, shares: Array) -> None:
    """Add the requests in `cells` to `counts`, and write each cell's fraction to `shares`."""
    for cell in cells:
        counts[cell] += 1
    total = 0
    for count in counts:
        total += count
    for cell in range(len(counts)):
        shares[cell] = counts[cell] / total


@entry_point
def are_valid_counts(values: Array) -> bool:
    """Return whether all `values` are finite and non-negative."""
    valid_count = 0
    for index in range(len(values)):
        valid_count += (values[index] >= 0) & (values[index] < np.inf)
    return valid_count == len(values)


@entry_point
def _sum_prediction_errors(store: Store, pairs: PairCounts) -> float:
    error = 0.0
    for cell in range(len(pairs.starts) - 1):
        cache = store.caches[cell]
        request_count = 0.0
        for index in range(pairs.starts[cell], pairs.starts[cell + 1]):
            request_count += pairs.counts[index]
        for index in range(pairs.starts[cell], pairs.starts[cell + 1]):
            score = get_score(store, cache, pairs.items[index])
            predicted_count = score / cache.score_total * request_count if score else 0.0
            error += max(pairs.counts[index] - predicted_count, 0.0)
    return error


class PredictionScorer:
    """Compares requests with the current scores. It reuses its workspaces between periods."""

    def __init__(self, cell_count: int, item_count: int) -> None:
        self._pairs = _allocate_pairs(cell_count, 0)
        self._cell_stops = np.zeros(cell_count, np.int64)
        self._item_counts = np.zeros(item_count, np.uint32)

    def compute_error(self, store: Store, cells: Array, items: Array) -> float:
        if len(items) > len(self._pairs.items):
            self._pairs = _allocate_pairs(len(self._cell_stops), len(items) + len(items) // 4)
        self._cell_stops.fill(0)
        _fill_pairs(cells, items, self._pairs, self._cell_stops, self._item_counts)
        return _sum_prediction_errors(store, self._pairs)


@entry_point
def fill_expected_requests(store: Store, cell: int, items: Array, expected: Array) -> None:
    cache = store.caches[cell]
    for index in range(len(items)):
        expected[index] = get_score(store, cache, items[index]) * cache.score_scale


@entry_point
def _accumulate_item_counts(items: Array, counts: Array) -> None:
    for item in items:
        counts[item] += 1


def count_items(items: Column, item_count: int) -> Array:
    """Return `np.bincount(items, minlength=item_count)`, without copying `items` to int64."""
    counts = np.zeros(item_count, np.int64)
    for [chunk] in iterate_chunks(items):
        _accumulate_item_counts(chunk, counts)
    return counts
