"""Finds the neighbouring cells that can serve a cell's misses."""

import numpy as np
lazy from scipy.spatial import KDTree

from edgesim.common.arrays import Array
from edgesim.config.network import MAX_NEIGHBOURS, NeighboursConfig

_ADJACENCY_CANDIDATE_COUNT = 12
_TOLERANCE = 1e-6


def _are_adjacent(offsets: Array) -> Array:
    """Return which of each cell's candidates, at `offsets`, are adjacent in the Gabriel graph.

    Two sites are adjacent if no other lies in the circle that has them as its diameter.
    """
    dot_products = (offsets**2).sum(axis=2)[:, None, :] - offsets @ offsets.transpose(0, 2, 1)
    return np.asarray((dot_products > -_TOLERANCE).all(axis=2))


def find_neighbours(positions: Array, settings: NeighboursConfig) -> list[Array]:
    """Return each cell's neighbours, nearest first. `positions` are in metres."""
    max_count = settings.count
    if max_count is None:
        max_count = _ADJACENCY_CANDIDATE_COUNT if settings.within is None else MAX_NEIGHBOURS
    cells = np.arange(len(positions))
    ranks = list(range(1, min(max_count + 1, len(cells)) + 1))
    distances, candidates = KDTree(positions).query(positions, ranks)
    is_neighbour = candidates != cells[:, None]
    if settings.within is not None:
        is_neighbour &= distances <= settings.within + _TOLERANCE
    elif settings.count is None:
        is_neighbour &= _are_adjacent(positions[candidates] - positions[:, None])
    return [row[mask][:max_count] for row, mask in zip(candidates, is_neighbour, strict=True)]
