"""The items that each cell may prefetch, which are a few times as many as its cache holds.

A candidate's key is its cell's index shifted left by `_KEY_SHIFT`, plus its item's index.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

import edgesim
from edgesim.common.arrays import Array, sort_distinct
from edgesim.predictors.auto.demand import SHORT_TERM_LANE, Demand
from edgesim.predictors.jit import compiled

_KEY_SHIFT = 32
_ITEM_MASK = (1 << _KEY_SHIFT) - 1
_DENSITY_BIN_SHIFT = 20  # Of a float32's bits, which leaves eight bins per power of two.
# A cell retains this multiple of its capacity, plus a number of items of the mean size.
_RETAINED_CAPACITIES, _EXTRA_ITEM_COUNT = 1.5, 64
_MIN_RELEASE_COUNT = 1024  # A cell scores at least this many of the latest releases.
# A cell is rescored after one request per this many candidates. After `_FULL_SCORING_REQUESTS`, the
# number falls with the square root of the requests so far.
_MAX_SCORES_PER_REQUEST, _MIN_SCORES_PER_REQUEST, _FULL_SCORING_REQUESTS = 64, 3, 1024


class Candidates(NamedTuple):
    """Sorted by cell and item."""

    items: Array
    shares: Array  # Of the cell's requests in the next period.
    worths: Array
    bounds: Array  # The offset of each cell's candidates, and their total number.


@compiled
def _merge_keys(old: Candidates, keys: Array) -> Candidates:
    """Return `old` with the sorted `keys`, which may repeat. All worths and new shares are 0."""
    items, shares = (
        np.empty(len(old.items) + len(keys), np.int64),
        np.zeros(len(old.items) + len(keys)),
    )
    bounds, count, key_index = np.zeros_like(old.bounds), 0, 0
    for cell in range(len(bounds) - 1):
        old_index, end_key = old.bounds[cell], (cell + 1) << _KEY_SHIFT
        while True:
            has_old = old_index < old.bounds[cell + 1]
            old_key = (cell << _KEY_SHIFT) + old.items[old_index] if has_old else end_key
            key = min(old_key, keys[key_index]) if key_index < len(keys) else old_key
            if key == end_key:
                break
            items[count] = key & _ITEM_MASK
            if key == old_key:
                shares[count] = old.shares[old_index]
                old_index += 1
            while key_index < len(keys) and keys[key_index] == key:
                key_index += 1
            count += 1
        bounds[cell + 1] = count
    return Candidates(items[:count], shares[:count], np.zeros(count), bounds)


@compiled
def _retain_best(old: Candidates, weights: Array, values: Array, max_weights: Array) -> Candidates:
    """Return each cell's candidates of about the highest value per weight, up to `max_weights`."""
    bins = (values / weights).astype(np.float32).view(np.int32) >> _DENSITY_BIN_SHIFT
    bin_weights = np.zeros(1 << (31 - _DENSITY_BIN_SHIFT))
    rows, bounds, count = np.empty(len(bins), np.int64), np.zeros_like(old.bounds), 0
    for cell in range(len(max_weights)):
        start, stop = old.bounds[cell], old.bounds[cell + 1]
        lowest_bin, highest_bin = len(bin_weights), 0
        for row in range(start, stop):
            bin_weights[bins[row]] += weights[row]
            lowest_bin, highest_bin = min(lowest_bin, bins[row]), max(highest_bin, bins[row])
        last_bin, free_weight = highest_bin, max_weights[cell]
        while last_bin > lowest_bin and bin_weights[last_bin] <= free_weight:
            free_weight -= bin_weights[last_bin]
            last_bin -= 1
        for row in range(start, stop):
            bin_weights[bins[row]] = 0
            free_weight -= weights[row] * (bins[row] == last_bin)
            rows[count] = row
            count += bins[row] > last_bin or (bins[row] == last_bin and free_weight >= 0)
        bounds[cell + 1] = count
    rows = rows[:count]
    return Candidates(old.items[rows], old.shares[rows], old.worths[rows], bounds)


class CandidateSets:
    """Maintains all cells' `candidates`, and selects the cells that are due to be rescored."""

    def __init__(self, context: edgesim.Context) -> None:
        self._counts_items = context.counts_items
        no_items, bounds = np.zeros(0, np.int64), np.zeros(context.cells + 1, np.int64)
        self.candidates = Candidates(no_items, np.zeros(0), np.zeros(0), bounds)
        self._credits = np.zeros(context.cells)  # In scores.
        # The latest items that any cell requested, and the number of all such items so far.
        self._recent_items, self._recent_count = no_items, 0
        # How many recent items, and how many items of the catalogue, each cell has considered.
        self._recent_cursors, self._release_cursors = np.zeros((2, context.cells), np.int64)

    def get_items(self, cell: int) -> Array:
        items, _, _, bounds = self.candidates
        return items[bounds.item(cell) : bounds.item(cell + 1)]

    def add_requests(self, demand: Demand, cells: Array, items: Array, item_count: int) -> Array:
        """Add the requested pairs, and return a mask of the cells that are due.

        Those cells also get the items that were requested elsewhere, and the new ones among the
        first `item_count` of the catalogue. All worths are reset to 0.
        """
        capacity_items, bounds = int(demand.totals["time_unit"].item()), self.candidates.bounds
        self._record_recent_items(demand, items, 2 * (capacity_items + _EXTRA_ITEM_COUNT))
        request_counts = np.bincount(cells, minlength=len(self._credits))
        request_counts = (request_counts + len(items) / len(request_counts)) / 2
        scale = min(_FULL_SCORING_REQUESTS / (demand.totals["clock"].item() + 1), 1) ** 0.5
        scores_per_request = max(_MAX_SCORES_PER_REQUEST * scale, _MIN_SCORES_PER_REQUEST)
        self._credits += scores_per_request * request_counts * (demand.cells["clock"] > 0)
        is_due = self._credits > bounds[1:] - bounds[:-1]
        keys = [cells << _KEY_SHIFT | items]
        first_release = item_count - 4 * capacity_items - _MIN_RELEASE_COUNT
        for cell in is_due.nonzero()[0].tolist():
            unseen_count = self._recent_count - self._recent_cursors.item(cell)
            unseen_items = self._recent_items[max(len(self._recent_items) - unseen_count, 0) :]
            releases = np.arange(max(self._release_cursors.item(cell), first_release), item_count)
            keys += [unseen_items + (cell << _KEY_SHIFT), releases + (cell << _KEY_SHIFT)]
        self._credits[is_due], self._recent_cursors[is_due] = 0, self._recent_count
        self._release_cursors[is_due] = item_count
        self.candidates = _merge_keys(self.candidates, np.sort(np.concatenate(keys)))
        return is_due

    def add_items(self, items_by_cell: Mapping[int, Array]) -> None:
        """Add sorted items to cells in ascending order. All worths are reset to 0."""
        keys = [items + (cell << _KEY_SHIFT) for cell, items in items_by_cell.items()]
        self.candidates = _merge_keys(self.candidates, np.concatenate(keys))

    def retain_best(
        self, demand: Demand, capacities: Array, is_scored: Array, extra_factor: int
    ) -> None:
        """Drop the lowest candidates of the cells in `is_scored`.

        `extra_factor` multiplies the number that a cell retains beyond its capacity's share.
        """
        items, _, values, _ = self.candidates
        weights, mean_weight = np.ones(len(items)), 1.0
        if not self._counts_items:
            # Small items give the most hits and large ones save the most bytes, so both are kept.
            weights, mean_weight = demand.items["size"][items], demand.totals["mean_size"].item()
            values = values * (1 + weights / mean_weight)
        limits = _RETAINED_CAPACITIES * capacities + extra_factor * _EXTRA_ITEM_COUNT * mean_weight
        max_weights = np.where(is_scored, limits, np.inf)
        self.candidates = _retain_best(self.candidates, weights, values, max_weights)

    def _record_recent_items(self, demand: Demand, items: Array, max_count: int) -> None:
        """Append the distinct `items`, or the `max_count` most requested ones."""
        items = sort_distinct(items)
        if len(items) > max_count:
            counts = demand.items["counts"][items, SHORT_TERM_LANE]
            items = items[np.argpartition(-counts, max_count)[:max_count]]
        self._recent_items = np.concatenate([self._recent_items, items])[-max_count:]
        self._recent_count += len(items)
