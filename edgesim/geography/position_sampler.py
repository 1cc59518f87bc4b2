"""Random user positions, within a cell or over the area that a set of sites covers."""

import numpy as np

from edgesim.common.arrays import Array
from edgesim.geography import compiled
from edgesim.geography.coverage import Coverage
from edgesim.geography.geometry import sample_in_discs

_BATCH_SIZE = 1 << 17  # Candidate points.
_CANDIDATES_PER_SITE_RANGE = (32, 8192)
_MIN_POINTS_PER_SITE = 4
_MAX_ROUNDS = 8


def sample_covered_area(rng: np.random.Generator, coverage: Coverage, sites: Array) -> Array:
    """Return uniform points whose nearest site is one of `sites`, and within the radius."""
    positions, radius_m = coverage.sites.site_positions, coverage.sites.radius_m
    centres = positions[sites]
    low, high = centres.min(axis=0) - radius_m, centres.max(axis=0) + radius_m
    batches = [centres[:1]]
    for _ in range(_MAX_ROUNDS):
        # Rejection sampling from the bounding box or from the discs, whichever has less area.
        if np.prod(high - low) < len(sites) * np.pi * radius_m**2:
            points = rng.uniform(low, high, (_BATCH_SIZE // 2, 2))
            nearest_sites = coverage.tree.query(points, distance_upper_bound=radius_m)[1]
            is_accepted = np.isin(nearest_sites, sites)
        else:
            disc_sites = rng.choice(sites, _BATCH_SIZE // 2)
            points = sample_in_discs(rng, positions[disc_sites], radius_m)
            is_accepted = coverage.tree.query(points)[1] == disc_sites
        batches.append(points[is_accepted])
        if sum(map(len, batches)) > _BATCH_SIZE // 8:
            break
    return np.concatenate(batches)


class PositionSampler:
    """Holds, for each site, a pool of points that it serves within the radius."""

    def __init__(self, rng: np.random.Generator, coverage: Coverage) -> None:
        self._cell_sites, positions = coverage.sites.cell_sites, coverage.sites.site_positions
        candidate_count = np.clip(_BATCH_SIZE // len(positions), *_CANDIDATES_PER_SITE_RANGE)
        counts, point_sites, points = np.zeros(len(positions), np.int64), [], []
        # The radius halves in each round, since a site with close neighbours serves a small area.
        for round_index in range(_MAX_ROUNDS):
            sites = np.flatnonzero(counts < _MIN_POINTS_PER_SITE).repeat(candidate_count)
            radius_m = coverage.sites.radius_m / 2**round_index
            candidates = sample_in_discs(rng, positions[sites], radius_m)
            is_served = coverage.find_serving_sites(candidates)[0] == sites
            point_sites.append(sites[is_served])
            points.append(candidates[is_served])
            counts += np.bincount(point_sites[-1], minlength=len(positions))
        point_sites.append(np.flatnonzero(counts == 0))
        points.append(positions[point_sites[-1]])
        self._points = np.concatenate(points)[np.argsort(np.concatenate(point_sites), stable=True)]
        self._counts = counts.clip(1)
        self._offsets = self._counts.cumsum() - self._counts

    def sample_positions(self, key: int, users: Array, cells: Array) -> Array:
        """Return a point in each of `cells`, as a pure function of `key`, the user and the cell."""
        sites = self._cell_sites[cells]
        uniforms = compiled.compute_uniforms(key, users)
        rows = self._offsets[sites] + (uniforms * self._counts[sites]).astype(np.int64)
        return np.asarray(self._points.take(rows, axis=0))
