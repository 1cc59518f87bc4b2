"""A greedy knapsack: select items by descending value per weight, and skip those that don't fit."""

import numpy as np

from edgesim.common.arrays import Array
from edgesim.kernel.jit import entry_point


@entry_point
def _pack_greedily(weights: Array, capacity: int, is_packed: Array) -> int:
    """Mark in order each weight that still fits, and return the remaining capacity."""
    for index in range(len(weights)):
        is_packed[index] = weights[index] <= capacity
        if is_packed[index]:
            capacity -= weights[index]
    return capacity


@entry_point
def _copy_positive_values(values: Array, output: Array) -> int:
    count = 0
    for value in values:
        output[count] = value
        count += value > 0
    return count


@entry_point
def _locate_top_values(values: Array, top_values: Array, indices: Array) -> None:
    """Write the indices of `top_values`, which starts with its minimum. Low indices win ties."""
    threshold, tie_count, count = top_values[0], 0, 0
    for value in top_values:
        tie_count += value == threshold
    for index in range(len(values)):
        if values[index] > threshold or (values[index] == threshold and tie_count):
            tie_count -= values[index] == threshold
            indices[count] = index
            count += 1


def _find_top_indices(values: Array, count: int) -> Array:
    """Return the ascending indices of the largest positive `values`, at most `count`."""
    # Zeros are removed first, because partitioning is slow on many equal values.
    candidates = np.empty(len(values))
    candidates = candidates[: _copy_positive_values(values, candidates)]
    if len(candidates) <= count:
        return (values > 0).nonzero()[0]
    candidates.partition(-count)
    indices = np.empty(count, np.intp)
    _locate_top_values(values, candidates[-count:], indices)
    return indices


def _sort_descending(values: Array, indices: Array) -> Array:
    return indices.take((-values.take(indices)).argsort(kind="stable"))


def best_set(values: Array, weights: Array | int, capacity: int, *, ordered: bool = True) -> Array:
    """Select the items that fill a cache, greedily by descending value per weight.

    An item that no longer fits is skipped, and so is one whose value is 0. The lower index wins a
    tie. The selection is optimal if all weights are equal.

    Args:
        values: Each item's value, such as its expected number of requests.
        weights: The capacity that each item takes, as an integer array or one integer for all.
        capacity: The cache's capacity, in the unit of `weights`.
        ordered: If False, the result may be in any order, which saves a sort. Default: True.

    Returns:
        The indices of the selected items, with the highest value per weight first.
    """
    if not capacity or not len(values):
        return np.zeros(0, np.intp)
    values = np.ascontiguousarray(values, float)
    if not isinstance(weights, np.ndarray):
        count = capacity // weights if weights else len(values)
        indices = _find_top_indices(values, count) if count else np.zeros(0, np.intp)
        return _sort_descending(values, indices) if ordered else indices
    densities = values / np.maximum(weights, 1)
    selections = []
    count = int(capacity / max(weights.mean(), 1)) + 64
    while len(order := _sort_descending(densities, _find_top_indices(densities, count))):
        is_packed = np.empty(len(order), bool)
        capacity = _pack_greedily(weights[order], capacity, is_packed)
        selections.append(order[is_packed])
        densities[order] = 0
        densities *= weights <= capacity
        count *= 2
    return np.concatenate([order, *selections])
