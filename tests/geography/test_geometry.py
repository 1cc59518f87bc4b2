"""Geodesy against published distances on the WGS 84 ellipsoid."""

import numpy as np
import pytest
from scipy import special

from edgesim.geography.geometry import Projection, compute_geodesic_distance, find_nearest_points

SEMI_MAJOR_AXIS_M, FLATTENING = 6_378_137.0, 1 / 298.257223563
SQUARED_ECCENTRICITY = FLATTENING * (2 - FLATTENING)


def convert_dms(degrees, minutes, seconds):
    return degrees + minutes / 60 + seconds / 3600


# Geoscience Australia's worked example of Vincenty's formulae.
FLINDERS_PEAK = -convert_dms(37, 57, 3.72030), convert_dms(144, 25, 29.52440)
BUNINYONG = -convert_dms(37, 39, 10.15610), convert_dms(143, 55, 35.38390)
FLINDERS_TO_BUNINYONG_M, FLINDERS_TO_BUNINYONG_DEGREES = 54_972.271, convert_dms(306, 52, 5.37)


@pytest.mark.parametrize(
    ("start", "end", "expected_m"),
    [
        (FLINDERS_PEAK, BUNINYONG, FLINDERS_TO_BUNINYONG_M),
        ((0, 179.5), (0, -179.5), SEMI_MAJOR_AXIS_M * np.pi / 180),
        # A quarter meridian is a complete elliptic integral of the second kind.
        ((0, 10), (90, 10), SEMI_MAJOR_AXIS_M * special.ellipe(SQUARED_ECCENTRICITY)),
    ],
)
def test_geodesic_distance_matches_known_value(start, end, expected_m):
    distance_m = compute_geodesic_distance(np.array(start), np.array(end))
    assert distance_m == pytest.approx(expected_m, abs=0.002)


def test_geodesic_distance_is_nan_without_coordinates():
    assert np.isnan(compute_geodesic_distance(np.full(2, np.nan), np.zeros(2)))


def test_projection_preserves_distance_and_azimuth_near_centre():
    [[east_m, north_m]] = Projection(*FLINDERS_PEAK).project(np.array([BUNINYONG]))
    # An arc of length d projects to R sin(d / R), which is 0.68 m shorter here.
    expected_m = SEMI_MAJOR_AXIS_M * np.sin(FLINDERS_TO_BUNINYONG_M / SEMI_MAJOR_AXIS_M)
    assert np.hypot(east_m, north_m) == pytest.approx(expected_m, abs=0.005)
    azimuth = np.degrees(np.arctan2(east_m, north_m)) % 360
    assert azimuth == pytest.approx(FLINDERS_TO_BUNINYONG_DEGREES, abs=1e-5)


def test_projection_shrinks_radial_distances_by_cosine_of_arc():
    degrees = np.array([[0, 17.999], [0, 18.001]])  # About 2,000 km from the centre.
    first, second = Projection(0, 0).project(degrees)
    ratio = np.linalg.norm(first - second) / compute_geodesic_distance(*degrees)
    assert ratio == pytest.approx(np.cos(np.radians(18)))


def test_only_points_that_swapping_brings_close_are_flagged():
    projection = Projection(45, 9)
    # Near, swapped, beyond the horizon in either order, and beyond it only as given.
    degrees = np.array([[45.1, 9.1], [9.1, 45.1], [-60, -60], [-60, 60]])
    distances_m = np.hypot(*projection.project(degrees).T)
    assert np.flatnonzero(projection.find_swapped(degrees, distances_m)).tolist() == [1]


def test_projection_centre_ignores_outliers():
    degrees = np.array([[45.0, 9.0], [45.1, 9.1], [45.2, 9.2], [0, 0], [45.3, 9.3]])
    assert Projection.from_points(degrees) in [(45.1, 9.1), (45.2, 9.2)]


def test_nearest_points_match_exhaustive_geodesic_search():
    rng = np.random.default_rng(0)
    points, candidates = (rng.uniform([50, 170], [70, 190], (count, 2)) for count in (40, 15))
    candidates = np.tile(candidates, (2, 1))  # The first of two coincident candidates wins.
    expected = [np.argmin([compute_geodesic_distance(p, c) for c in candidates]) for p in points]
    assert find_nearest_points(points, candidates).tolist() == expected
