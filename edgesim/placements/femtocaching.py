"""Greedy joint placement (FemtoCaching; Golrezaei et al., 2012).

A request is covered fully by its own cell's cache, and with weight `neighbour_worth` by a
neighbour's. Gains only decrease, so a stored gain is an upper bound, and is recomputed only when it
is the highest. A tree of maxima finds that one, so P candidate copies take O(P log P) time.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.jit import inline, unsigned
from edgesim.kernel.jit import entry_point, search_sorted

_FAN_OUT = 8  # A node's children share a cache line.
# A candidate copy: one item in one cell.
_PAIR = create_record_dtype(
    expected_requests=np.float64,
    gain_multiplier=np.float64,
    coverage=np.float64,
    item=np.int32,  # Its row of the items.
    selection_rank=np.int32,  # From 1; 0 if it is not selected.
)
_ITEM = create_record_dtype(weight=np.int64, start=np.int64, stop=np.int64)  # Its span of pairs.


class _CoverageProblem(NamedTuple):
    items: Array
    pairs: Array
    cells: Array  # The cell of each pair, sorted within each item's span.
    served_cells: Array  # Each cell's span lists the cells that have it as a neighbour.
    served_starts: Array
    free_capacities: Array
    # The levels of the tree. The first has each pair's gain per weight, and each further one the
    # maxima of `_FAN_OUT` nodes below.
    gains: Array
    level_starts: Array


@inline
def _compute_gain(
    problem: _CoverageProblem, pair: int, neighbour_worth: float, should_cover: bool
) -> float:
    """Return the gain per weight of `pair`. With `should_cover`, also apply its coverage."""
    row, cell = problem.pairs[pair], problem.cells[pair]
    span, gain = problem.items[row.item], row.expected_requests * (1 - row.coverage)
    has_all_cells = span.stop - span.start == len(problem.free_capacities)
    for index in range(problem.served_starts[cell], problem.served_starts[cell + 1]):
        served_cell = problem.served_cells[index]
        served_pair = (
            span.start + served_cell
            if has_all_cells
            else search_sorted(problem.cells, span.start, span.stop, served_cell)
        )
        if served_pair >= 0 and problem.pairs[served_pair].coverage < neighbour_worth:
            gain += problem.pairs[served_pair].expected_requests * neighbour_worth
            if should_cover:
                problem.pairs[served_pair].coverage = neighbour_worth
    if should_cover:
        row.coverage = 1
    return float(gain * row.gain_multiplier / max(span.weight, 1))


@inline
def _set_gain(problem: _CoverageProblem, pair: int, gain: float) -> None:
    gains, starts, node = problem.gains, problem.level_starts, pair
    gains[pair] = gain
    for level in range(1, len(starts)):
        node //= _FAN_OUT
        first_child, highest = starts[level - 1] + node * _FAN_OUT, 0.0
        for child in range(_FAN_OUT):
            highest = max(highest, gains[unsigned(first_child + child)])
        if gains[starts[level] + node] == highest:
            return
        gains[starts[level] + node] = highest


@inline
def _find_best_pair(problem: _CoverageProblem) -> int:
    """Return the first pair with the highest stored gain."""
    gains, starts, node = problem.gains, problem.level_starts, 0
    highest = gains[starts[-1]]
    for level in range(len(starts) - 2, -1, -1):
        node *= _FAN_OUT
        while gains[unsigned(starts[level] + node)] != highest:
            node += 1
    return node


@entry_point
def _select_pairs(problem: _CoverageProblem, neighbour_worth: float, min_weight: int) -> None:
    pairs, free_capacities, selected_count = problem.pairs, problem.free_capacities, 0
    for pair in range(len(pairs)):
        _set_gain(problem, pair, _compute_gain(problem, pair, neighbour_worth, False))
    open_cell_count = 0  # Those in which the smallest item still fits.
    for capacity in free_capacities:
        open_cell_count += capacity >= min_weight
    while open_cell_count and problem.gains[problem.level_starts[-1]] > 0:
        pair, gain = _find_best_pair(problem), 0.0
        cell, weight = problem.cells[pair], problem.items[pairs[pair].item].weight
        if free_capacities[cell] >= weight:
            gain = _compute_gain(problem, pair, neighbour_worth, False)
        if gain == problem.gains[pair]:
            _compute_gain(problem, pair, neighbour_worth, True)
            free_capacities[cell] -= weight
            open_cell_count -= free_capacities[cell] < min_weight
            selected_count += 1
            pairs[pair].selection_rank, gain = selected_count, 0.0
        _set_gain(problem, pair, gain)


def _compute_level_starts(leaf_count: int) -> Array:
    """Return the index of the first node of each level of the tree. The last is the root's."""
    starts, node_count = [0], leaf_count
    while node_count > 1:
        node_count = -(-node_count // _FAN_OUT)
        starts.append(starts[-1] + node_count * _FAN_OUT)
    return np.array(starts)


def select_copies(
    *,
    candidates: Sequence[Array],
    expected_requests: Sequence[Array],
    gain_multipliers: Sequence[Array],
    served_cells: Sequence[Sequence[int]],
    capacities: Sequence[int],
    get_weights: Callable[[Array], Array],
    neighbour_worth: float,
) -> list[Array]:
    """Return the items that each cell should cache, in order of selection.

    Args:
        candidates: For each cell, the distinct items that it may cache.
        expected_requests: For each cell, its expected requests for each of its candidates.
        gain_multipliers: For each cell, a factor on the gain of each of its candidates.
        served_cells: For each cell, the cells that have it as a neighbour.
        capacities: Each cell's capacity. A cell with 0 caches nothing, not even an empty item.
        get_weights: Returns the capacity that each of the given items takes.
        neighbour_worth: The value of a hit in a neighbour's cache, where a local hit has 1.
    """
    items, cell_count = np.concatenate(candidates), len(candidates)
    order = items.argsort(kind="stable")  # By item, and then by cell.
    pairs = np.zeros(len(items), _PAIR)
    pairs["expected_requests"] = np.concatenate(expected_requests)[order]
    pairs["gain_multiplier"] = np.concatenate(gain_multipliers)[order]
    bounds = np.flatnonzero(np.diff(items[order], prepend=-1, append=-1))
    spans = np.zeros(max(len(bounds) - 1, 0), _ITEM)
    spans["start"], spans["stop"] = bounds[:-1], bounds[1:]
    spans["weight"] = get_weights(items[order[bounds[:-1]]])
    pairs["item"] = np.arange(len(spans)).repeat(np.diff(bounds))
    level_starts = _compute_level_starts(len(pairs))
    problem = _CoverageProblem(
        items=spans,
        pairs=pairs,
        cells=np.arange(cell_count, dtype=np.int32).repeat([*map(len, candidates)])[order],
        served_cells=np.array([cell for cells in served_cells for cell in cells], np.int64),
        served_starts=np.cumsum([0, *map(len, served_cells)]),
        free_capacities=np.array([capacity or -1 for capacity in capacities], np.int64),
        gains=np.zeros(level_starts[-1] + 1),
        level_starts=level_starts,
    )
    _select_pairs(problem, neighbour_worth, int(spans["weight"].min(initial=2**62)))
    selected = np.flatnonzero(pairs["selection_rank"])
    selected = selected[np.lexsort([pairs["selection_rank"][selected], problem.cells[selected]])]
    cell_starts = problem.cells[selected].searchsorted(np.arange(1, cell_count))
    return np.split(items[order[selected]], cell_starts)
