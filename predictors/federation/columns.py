"""The layout of a server's state, which has columns for requested items and not for all items."""

from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.jit import inline
from edgesim.predictors.jit import compiled

_NEARBY_COLUMNS = 16


@inline
def _count_not_greater(values: Array, value: float) -> int:
    """Return `values.searchsorted(value, "right")`."""
    start, stop = 0, len(values)
    while start < stop:
        middle = (start + stop) >> 1
        start, stop = (middle + 1, stop) if values[middle] <= value else (start, middle)
    return start


@inline
def _get_member(items: Array, rank: int) -> int:
    """Return the item with index `rank` among those that are not in the sorted `items`."""
    start, stop = 0, len(items)
    while start < stop:
        middle = (start + stop) >> 1
        start, stop = (middle + 1, stop) if items[middle] - middle <= rank else (start, middle)
    return rank + start


@compiled
def _find_columns(items: Array, group_bounds: Array, queries: Array, columns: Array) -> None:
    """Write each query's column. An ascending query is often close to the previous one."""
    column = 0
    for index in range(len(queries)):
        query, nearby_stop = queries[index], min(column + _NEARBY_COLUMNS, len(items) - 1)
        if index and column <= nearby_stop and queries[index - 1] <= query <= items[nearby_stop]:
            while items[column] < query:
                column += 1
        else:
            column = _count_not_greater(items, query - 1)
        if column < len(items) and items[column] == query:
            columns[index] = column
        else:
            columns[index] = len(items) + _count_not_greater(group_bounds, query) - 1


@compiled
def _count_members_before(items: Array, group_bounds: Array, counts: Array) -> None:
    for index in range(len(counts)):
        counts[index] = group_bounds[index] - _count_not_greater(items, group_bounds[index] - 1)


@compiled
def _list_members(items: Array, first_ranks: Array, groups: Array, members: Array) -> int:
    count = 0
    for group in groups:
        for rank in range(first_ranks[group], first_ranks[group + 1]):
            if count == len(members):
                return count
            members[count] = _get_member(items, rank)
            count += 1
    return count


@compiled
def _locate_draws(
    items: Array, first_ranks: Array, cumulative: Array, draws: Array, drawn_items: Array
) -> None:
    for index in range(len(draws)):
        position = draws[index] * cumulative[-1]
        column = _count_not_greater(cumulative, position)
        if column < len(items):
            drawn_items[index] = items[column]
            continue
        start, group = cumulative[column - 1] if column else 0.0, column - len(items)
        member_count = first_ranks[group + 1] - first_ranks[group]
        ordinal = int((position - start) / (cumulative[column] - start) * member_count)
        drawn_items[index] = _get_member(items, first_ranks[group] + min(ordinal, member_count - 1))


class ColumnLayout(NamedTuple):
    """A column for each of `items`, followed by a column for each group of the other items.

    Items that became known in the same round have the same state until they are requested, so
    they form a group. Group g has the items from `group_bounds[g]` to before `group_bounds[g + 1]`
    that are not in `items`.
    """

    items: Array  # Sorted, as int32.
    group_bounds: Array

    def find_columns(self, items: Array) -> Array:
        """Return the column of each of `items`."""
        columns = np.empty(len(items), np.intp)
        _find_columns(*self, items.astype(np.int32, copy=False), columns)
        return columns

    def count_group_members(self) -> Array:
        first_ranks = self._compute_first_ranks()
        return np.asarray(first_ranks[1:] - first_ranks[:-1])

    def sum_by_column(self, values: Array) -> Array:
        """Return the sum over each column's items, given `values` for one item of each column."""
        sums = values.copy()
        sums[len(self.items) :] *= self.count_group_members()
        return sums

    def list_members(self, groups: Array, max_count: int) -> Array:
        """Return the first `max_count` items of `groups`, taken in that order."""
        members = np.empty(max_count, np.int32)
        return members[: _list_members(self.items, self._compute_first_ranks(), groups, members)]

    def draw_items(self, cumulative: Array, count: int, rng: np.random.Generator) -> Array:
        """Return `count` random items, by the `cumulative` sums of the columns' probabilities."""
        items = np.empty(count, np.int32)
        _locate_draws(self.items, self._compute_first_ranks(), cumulative, rng.random(count), items)
        return items

    def _compute_first_ranks(self) -> Array:
        """Return the number of grouped items below each of `group_bounds`."""
        counts = np.empty(len(self.group_bounds), np.int64)
        _count_members_before(*self, counts)
        return counts
