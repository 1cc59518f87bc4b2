"""NumPy type aliases and array helpers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

type Array = np.ndarray[Any, Any]


def create_record_dtype(**fields: Any) -> np.dtype[Any]:
    """Return an aligned structured dtype with `fields` in the given order."""
    return np.dtype(list(fields.items()), align=True)


def pad_array(values: Array, shape: Sequence[int], fill: float = 0) -> Array:
    """Return `values` padded with `fill` to at least `shape`, or itself if it is that large."""
    shape = tuple(map(max, values.shape, shape, strict=True))
    if shape == values.shape:
        return values
    # The operating system allocates zeroed pages only when they are first written.
    padded = np.full(shape, fill, values.dtype) if fill else np.zeros(shape, values.dtype)
    padded[tuple(map(slice, values.shape))] = values
    return padded


def reserve_rows(values: Array, row_count: int, fill: float = 0) -> Array:
    """Return `values` with at least `row_count` rows. Doubling amortises the copies."""
    if row_count <= len(values):
        return values
    return pad_array(values, (2 * row_count, *values.shape[1:]), fill)


def list_ordinals(counts: Array) -> Array:
    """Return 0, 1, ..., count - 1 for each of `counts`."""
    return np.asarray(np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts))


def sort_distinct(values: Array) -> Array:
    """Return the distinct `values` in ascending order. `np.unique` hashes, which is slower."""
    values = np.sort(values)
    return np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]])
