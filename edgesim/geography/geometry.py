"""Planar geometry, and geodesy on the WGS 84 ellipsoid.

An array named `degrees` has rows of latitude and longitude. Planar positions are rows of metres
east and north.
"""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
lazy import pyproj
lazy from scipy.spatial import KDTree

from edgesim.common.arrays import Array

_ELLIPSOID = "WGS84"
_MIN_SWAPPED_DISTANCE_M = 100_000
_MAX_SWAPPED_DISTANCE_M = 1_000_000  # After swapping.


def create_hexagonal_grid(site_count: int, spacing_m: float) -> Array:
    """Return site positions: the origin, then each ring anticlockwise from the east."""
    corners = np.exp(1j * np.pi / 3 * np.arange(7))
    rings = [np.zeros(1, complex)]
    while 3 * len(rings) * (len(rings) - 1) + 1 < site_count:
        ring = len(rings)
        sides = ring * corners[:-1, None] + np.diff(corners)[:, None] * np.arange(ring)
        rings.append(sides.ravel())
    points = np.concatenate(rings)[:site_count] * spacing_m
    # Adding 0.0 turns -0.0 into 0.0.
    return np.asarray(np.column_stack([points.real, points.imag]).round(9) + 0.0)


def sample_in_discs(rng: np.random.Generator, centres: Array, radius_m: float) -> Array:
    """Return a uniformly distributed point within `radius_m` of each of `centres`."""
    radii = radius_m * np.sqrt(rng.random(len(centres)))
    offsets = radii * np.exp(2j * np.pi * rng.random(len(centres)))
    return np.asarray(centres + np.column_stack([offsets.real, offsets.imag]))


@cache
def _get_geod() -> pyproj.Geod:
    return pyproj.Geod(ellps=_ELLIPSOID)


@lru_cache(8)
def _get_proj(latitude: float, longitude: float) -> pyproj.Proj:
    return pyproj.Proj(proj="ortho", lat_0=latitude, lon_0=longitude, ellps=_ELLIPSOID)


def _convert_to_geocentric(degrees: Array) -> Array:
    """Return Earth-centred Cartesian coordinates, in metres."""
    transformer = pyproj.Transformer.from_pipeline(f"+proj=cart +ellps={_ELLIPSOID}")
    latitudes, longitudes = degrees.T
    return np.column_stack(transformer.transform(longitudes, latitudes, np.zeros(len(degrees))))


def compute_geodesic_distance(start_degrees: Array, end_degrees: Array) -> float:
    """Return the distance in metres between two points, or NaN if a coordinate is NaN."""
    if np.isnan(start_degrees).any() or np.isnan(end_degrees).any():
        return np.nan  # Graphs without coordinates then never import pyproj.
    return float(_get_geod().inv(*start_degrees[::-1], *end_degrees[::-1])[2])


def find_nearest_points(degrees: Array, candidate_degrees: Array) -> Array:
    """Return the index of the nearest candidate for each point; the first of coincident ones.

    Candidates are ranked by chord length, which a k-d tree can search.
    """
    distinct, first_indices = np.unique(candidate_degrees, axis=0, return_index=True)
    tree = KDTree(_convert_to_geocentric(distinct))
    return np.asarray(first_indices[tree.query(_convert_to_geocentric(degrees))[1]])


class Projection(NamedTuple):
    """The orthographic projection onto the plane that is tangent to the ellipsoid at a centre."""

    latitude: float
    longitude: float

    @classmethod
    def from_points(cls, degrees: Array) -> Projection:
        """Centre a projection on the point nearest to the median, which outliers do not move."""
        points = _convert_to_geocentric(degrees)
        centre_index = np.linalg.norm(points - np.median(points, axis=0), axis=1).argmin()
        return cls(*degrees[centre_index].tolist())

    def project(self, degrees: Array) -> Array:
        """Return planar positions. They are infinite beyond the horizon or a pole."""
        return np.column_stack(_get_proj(*self)(degrees[:, 1], degrees[:, 0]))

    def find_swapped(self, degrees: Array, distances_m: Array) -> Array:
        """Return a mask of the distant points that swapping their coordinates brings close.

        `distances_m` has the points' projected distances from the centre.
        """
        is_swapped = distances_m > _MIN_SWAPPED_DISTANCE_M
        swapped_distances_m = np.hypot(*self.project(degrees[is_swapped, ::-1]).T)
        limits_m = np.minimum(distances_m[is_swapped] / 10, _MAX_SWAPPED_DISTANCE_M)
        is_swapped[is_swapped] = swapped_distances_m < limits_m
        return np.asarray(is_swapped)
