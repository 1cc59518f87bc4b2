"""Analytical hit ratios under the independent reference model."""

import pytest

import edgesim
from edgesim.common.errors import ErrorCode
from tests.support.helpers import expect_input_error


@pytest.mark.parametrize(("capacity", "expected"), [(100, 0.1566), (1000, 0.4367)])
def test_che_hit_ratio_matches_known_values_at_any_scale(capacity, expected):
    shares = edgesim.zipf_popularity(10_000, 0.8)
    assert edgesim.che_hit_ratio(shares, capacity) == pytest.approx(expected, abs=5e-5)
    scaled_ratio = edgesim.che_hit_ratio(shares * 7, capacity * 50, sizes=50)
    assert scaled_ratio == pytest.approx(expected, abs=5e-5)


def test_che_hit_ratio_of_uniform_popularity_is_the_cached_fraction():
    ratios = [edgesim.che_hit_ratio([1] * 8, capacity) for capacity in (0, 2, 8, 99)]
    assert ratios == pytest.approx([0, 0.25, 1, 1])


def test_static_hit_ratio_sums_the_best_shares_that_fit():
    assert edgesim.static_hit_ratio([1, 5, 4], 2) == pytest.approx(0.9)
    assert edgesim.static_hit_ratio([1, 5, 4], 3, sizes=[1, 9, 2]) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("arguments", "key"),
    [(([1, -1], 1), "popularity"), (([1, 1], -1), "capacity"), (([1, 1], 1, [1]), "sizes")],
)
def test_invalid_argument_is_rejected(arguments, key):
    with expect_input_error(ErrorCode.INVALID_VALUE, key=key):
        edgesim.che_hit_ratio(*arguments)
