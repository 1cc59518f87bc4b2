"""Selects the items in each cell's observation when the catalogue exceeds the columns."""

from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array
from edgesim.kernel.knapsack import best_set
from edgesim.plugins.api.period import Period, widen

NO_ITEM = -1
_MIN_SCALE = 1e-100


class ObservationRows(NamedTuple):
    """The arrays of an observation that depend on the selection, each as cell × column."""

    items: Array
    recent: Array
    demand: Array
    cached: Array


class ColumnSelector:
    """The cost of a step depends on the columns and the requests, not on the catalogue's size."""

    def __init__(self, column_count: int, smoothing: float) -> None:
        """`smoothing` is the weight of one request in a moving average."""
        self._column_count, self._smoothing = column_count, smoothing
        # Each item's moving average of requests per cell is `_popularity * _scale`, so that one
        # multiplication decays all items.
        self._popularity, self._scale = np.zeros(0), 1.0
        self._popular_items = np.zeros(0, np.intp)
        # Each item's index among the current cell's candidates, or NO_ITEM.
        self._candidate_indices = np.zeros(0, np.int32)

    def update_columns(
        self, rows: ObservationRows, period: Period, cached_pairs: Array, decay: float
    ) -> None:
        """Update `rows` in place: select `items`, and fill in `demand` and `cached`.

        `recent` is reset to 0 in each column whose item changes.
        """
        self._update_popularity(period, decay)
        counts, column_count = period.counts, self._column_count
        candidate_indices = self._candidate_indices
        cached_cells, all_cached_items = cached_pairs[:, cached_pairs[0].argsort()]
        bounds = cached_cells.searchsorted(np.arange(period.cells + 1))
        for cell in range(period.cells):
            span = slice(*counts.indptr[cell : cell + 2])
            requested_items = counts.indices[span]
            cached_items = all_cached_items[bounds[cell] : bounds[cell + 1]]
            candidates = self._merge_candidates(
                rows.items[cell], cached_items, requested_items, self._popular_items
            )
            requests, is_cached = np.zeros(len(candidates)), np.zeros(len(candidates), bool)
            requests[candidate_indices[requested_items]] = counts.data[span]
            is_cached[candidate_indices[cached_items]] = True
            candidate_indices[candidates] = NO_ITEM

            priorities = self._popularity[candidates] * self._scale + requests * self._smoothing
            priorities[:column_count] += rows.recent[cell]
            priorities[is_cached] += priorities.max() + 1
            selected = _assign_columns(priorities, column_count)
            rows.recent[cell, selected >= column_count] = 0
            rows.items[cell] = candidates[selected]
            rows.demand[cell], rows.cached[cell] = requests[selected], is_cached[selected]

    def _update_popularity(self, period: Period, decay: float) -> None:
        if len(period.catalogue) > len(self._popularity):
            capacity = len(period.catalogue) + len(self._popularity) // 4
            self._popularity = widen(self._popularity, capacity)
            self._candidate_indices = np.full(capacity, NO_ITEM, np.int32)
        self._scale *= decay
        if self._scale < _MIN_SCALE:
            self._popularity *= self._scale
            self._scale = 1.0
        requested_items = period._requests.items
        np.add.at(self._popularity, requested_items, self._smoothing / period.cells / self._scale)
        # Decay preserves the order, so only requested items can enter the popular set.
        contenders = np.union1d(self._popular_items, requested_items)
        self._popular_items = contenders[
            best_set(self._popularity[contenders], 1, self._column_count, ordered=False)
        ]

    def _merge_candidates(self, *item_lists: Array) -> Array:
        """Return the distinct items of `item_lists` in order, and set `_candidate_indices`."""
        parts, count = [], 0
        for items in item_lists:
            parts.append(new_items := items[self._candidate_indices[items] == NO_ITEM])
            self._candidate_indices[new_items] = np.arange(count, count + len(new_items))
            count += len(new_items)
        return np.concatenate(parts)


def _assign_columns(priorities: Array, column_count: int) -> Array:
    """Return the candidate index for each column.

    The first `column_count` priorities are those of the columns' current items. An item that stays
    among the highest priorities keeps its column.
    """
    top_indices = best_set(priorities, 1, column_count, ordered=False)
    entering_indices = top_indices[top_indices >= column_count]
    is_free = np.ones(column_count, bool)
    is_free[top_indices[top_indices < column_count]] = False
    assignment = np.arange(column_count)
    assignment[np.flatnonzero(is_free)[: len(entering_indices)]] = entering_indices
    return assignment
