"""Analytical hit ratios under the independent reference model, for validation and sizing."""

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import optimize

from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError
from edgesim.kernel.knapsack import best_set


def zipf_popularity(items: int, exponent: float) -> Array:
    """Return the request probabilities of a Zipf distribution.

    Args:
        items: The number of items.
        exponent: The item of rank r has a probability proportional to r ** -exponent.

    Returns:
        An array that sums to 1, with the most popular item first.
    """
    weights = np.arange(1, items + 1, dtype=float) ** -exponent
    return np.asarray(weights / weights.sum())


def _normalize_inputs(
    popularity: ArrayLike, capacity: float, sizes: ArrayLike
) -> tuple[Array, Array]:
    """Validate the arguments, and return each item's request probability and size."""
    shares = np.asarray(popularity, float)
    if shares.ndim != 1 or not (0 < shares.sum() < np.inf and shares.min() >= 0):
        raise InputError(
            "popularity must be a 1-D sequence of non-negative weights with a finite, positive "
            "sum.",
            ErrorCode.INVALID_VALUE,
            key="popularity",
        )
    item_sizes = np.asarray(sizes, np.int64)
    if item_sizes.shape not in ((), shares.shape) or item_sizes.min() < 0:
        raise InputError(
            "sizes must be non-negative: either one size, or one for each item.",
            ErrorCode.INVALID_VALUE,
            key="sizes",
        )
    if not 0 <= capacity < 2**63:
        raise InputError(
            f"capacity is {capacity}, but must be non-negative and below 2^63.",
            ErrorCode.INVALID_VALUE,
            key="capacity",
        )
    return shares / shares.sum(), np.broadcast_to(item_sizes, shares.shape)


def che_hit_ratio(popularity: ArrayLike, capacity: float, sizes: ArrayLike = 1) -> float:
    """Return the hit ratio of LRU by Che's approximation.

    An item stays cached for a characteristic time after its last request. That time is the one at
    which the expected occupancy equals `capacity`. Items larger than the cache never hit.

    Args:
        popularity: Each item's request probability or count. It need not be normalised.
        capacity: The cache capacity, in the unit of `sizes`.
        sizes: Each item's integer size, or one size for all. The default of 1 counts items.

    Returns:
        The share of requests that hit, from 0 to 1.

    Raises:
        InputError: A value is negative, `popularity` is all zero, or the lengths differ.
    """
    shares, item_sizes = _normalize_inputs(popularity, capacity, sizes)
    is_cacheable = (shares > 0) & (item_sizes <= capacity)
    shares, item_sizes = shares[is_cacheable], item_sizes[is_cacheable]
    if item_sizes.sum(dtype=float) <= capacity:
        return float(shares.sum())

    def compute_hit_probabilities(log_time: float) -> Array:
        return np.asarray(-np.expm1(-shares * np.exp(log_time)))

    def compute_excess_occupancy(log_time: float) -> float:
        return float(item_sizes @ compute_hit_probabilities(log_time)) - capacity

    log_time = optimize.brentq(compute_excess_occupancy, -50, 700)
    return float(shares @ compute_hit_probabilities(log_time))


def static_hit_ratio(popularity: ArrayLike, capacity: float, sizes: ArrayLike = 1) -> float:
    """Return the hit ratio of the best static cache contents.

    The result is exact for equal sizes, and a greedy approximation otherwise.

    Args:
        popularity: Each item's request probability or count. It need not be normalised.
        capacity: The cache capacity, in the unit of `sizes`.
        sizes: Each item's integer size, or one size for all. The default of 1 counts items.

    Returns:
        The share of requests that hit, from 0 to 1.

    Raises:
        InputError: A value is negative, `popularity` is all zero, or the lengths differ.
    """
    shares, item_sizes = _normalize_inputs(popularity, capacity, sizes)
    return float(shares[best_set(shares, np.array(item_sizes), int(capacity))].sum())


def fit_zipf_exponent(counts: ArrayLike) -> float:
    """Return the negated slope of log count against log rank.

    Ranks are sampled evenly on the log scale, so that the tail does not dominate. Items with fewer
    than 5 requests are excluded, since most equally rare items are unobserved. The result is NaN if
    fewer than 3 items remain.
    """
    counts = np.asarray(counts)
    head = np.sort(counts[counts >= 5])[::-1]
    if len(head) < 3:
        return float("nan")
    ranks = np.unique(np.geomspace(1, len(head), 200).round().astype(int))
    return -float(np.polyfit(np.log(ranks), np.log(head[ranks - 1]), 1)[0])
