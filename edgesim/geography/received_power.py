"""Received power: exact for the nearest sites, and a mean for the distant ones."""

from functools import cache, lru_cache

import numpy as np
lazy from scipy.spatial import KDTree
lazy from scipy.special import ndtri

from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError
from edgesim.config.geography import RadioConfig
from edgesim.geography import compiled
from edgesim.geography.channel import Channel
from edgesim.geography.geometry import sample_in_discs

_MIN_EXACT_SITES = 37  # On a grid, three rings.
_MEAN_GAIN_SITES = 219  # The next nearest, which add their mean interference individually.
_SAMPLED_SITES = 512  # A sample of this size represents the sites beyond those.
_MAX_EXACT_PAIRS = 50_000_000  # Sites × exact sites.
_CALIBRATION_POINTS = 3000
_AIRTIME_TOLERANCE = 0.005
_MAX_LOG_SQUARED_DISTANCE = 32  # The distance table extends to 8,900 km.
_FIELD_PERIOD = 128  # In correlation distances.


@cache
def _generate_field() -> Array:
    """Return a flattened periodic standard normal field with exponential autocorrelation."""
    side = 1 << compiled.FIELD_BITS
    lags = np.fft.fftfreq(side) * _FIELD_PERIOD
    amplitudes = np.sqrt(np.abs(np.fft.rfft2(np.exp(-np.hypot.outer(lags, lags)))))
    # Random phases with fixed amplitudes give even one realisation the exact autocorrelation.
    noise = np.fft.rfft2(np.random.default_rng(0).standard_normal((side, side)))
    order = np.fft.irfft2(amplitudes * noise / np.abs(noise)).argsort(axis=None)
    field = np.empty(side**2, np.float32)
    field[order] = ndtri((np.arange(side**2) + 0.5) / side**2)
    return field


class GainField:
    """The gains from all sites, for the realisation of LOS state and shadowing that `key` selects.

    A point's anchor is its nearest site. The `exact_count` sites nearest to the anchor are
    computed exactly.
    """

    def __init__(
        self,
        tree: KDTree,
        channel: Channel,
        key: int,
        exact_count: int,
        anchor_sites: Array | None = None,
    ) -> None:
        """With `anchor_sites`, anchors are indices into that array instead of into all sites."""
        self._site_positions, self.channel, self._key = np.array(tree.data), channel, key
        bin_indices = np.arange(_MAX_LOG_SQUARED_DISTANCE * compiled.BINS_PER_LOG)
        bin_distances_m = np.exp(bin_indices / compiled.BINS_PER_LOG / 2)
        log_per_db = np.log(10) / 10
        self._distance_table = np.column_stack(
            [
                -log_per_db * channel.compute_path_loss(bin_distances_m),
                ndtri(channel.compute_los_probability(bin_distances_m)),
            ]
        )
        self._shadowing_stds = log_per_db * channel.shadowing_std_db
        mean_gains = channel.compute_mean_gain(bin_distances_m)

        def get_mean_gains(distances_m: Array) -> Array:
            bins = np.rint(np.log(distances_m.clip(1)) * 2 * compiled.BINS_PER_LOG)
            return np.asarray(mean_gains.take(bins.astype(np.int32), mode="clip"))

        centres = self._site_positions[slice(None) if anchor_sites is None else anchor_sites]
        ranks = range(1, min(tree.n, exact_count + _MEAN_GAIN_SITES) + 1)
        neighbour_distances_m, neighbours = tree.query(centres, list(ranks))
        self._exact_sites = np.ascontiguousarray(neighbours[:, :exact_count], np.int32)
        self._distant_sites = neighbours[:, exact_count:].astype(np.int32)
        self._distant_gains = get_mean_gains(neighbour_distances_m[:, exact_count:])
        self._remaining_gains = np.zeros(len(centres))
        if len(ranks) < tree.n:
            # The tree's order is spatial, so evenly spaced indices are a stratified sample.
            sample = tree.indices[:: -(-tree.n // _SAMPLED_SITES)]
            cutoffs_m = neighbour_distances_m[:, -1] * (1 + 1e-9)
            for position in self._site_positions[sample]:
                distances_m = np.linalg.norm(centres - position, axis=1)
                self._remaining_gains += get_mean_gains(distances_m) * (distances_m > cutoffs_m)
            self._remaining_gains *= tree.n / len(sample)

    def compute_gains(
        self, points: Array, anchors: Array, is_transmitting: Array, is_eligible: Array
    ) -> tuple[Array, Array, Array]:
        """Return each point's strongest eligible site, its gain, and the interfering gain."""
        best_sites, serving_gains, interfering_gains = compiled.find_strongest_sites(
            self._key,
            points,
            anchors,
            self._site_positions,
            self._exact_sites,
            is_transmitting,
            is_eligible,
            self._distance_table,
            self._shadowing_stds,
            self.channel.correlation_m * _FIELD_PERIOD,
            _generate_field(),
        )
        distinct, rows = np.unique(anchors, return_inverse=True)
        is_interfering = is_transmitting[self._distant_sites[distinct]]
        distant_gains = (self._distant_gains[distinct] * is_interfering).sum(axis=1)
        distant_gains += self._remaining_gains[distinct] * is_transmitting.mean()
        return best_sites, serving_gains, interfering_gains + distant_gains[rows]


@lru_cache(8)
def choose_exact_site_count(position_bytes: bytes, radio: RadioConfig, radius_m: float) -> int:
    """Return how many sites must be computed exactly for an unbiased mean airtime.

    A distant site with a line of sight can be the strongest, and its mean gain misrepresents it.
    So the count doubles until the mean airtime at random points within `radius_m` of the sites
    agrees with a calculation over all sites, for users spread evenly over cells and over land.
    `position_bytes` holds the positions as float64, so that all runs share one cached result.
    """
    tree, channel = KDTree(np.frombuffer(position_bytes).reshape(-1, 2)), Channel(radio)
    count = _MIN_EXACT_SITES
    if tree.n <= count:
        return tree.n
    rng, is_up = np.random.default_rng(0), np.ones(tree.n, bool)
    centres = tree.data[rng.integers(tree.n, size=_CALIBRATION_POINTS)]
    points = sample_in_discs(rng, centres, radius_m)
    disc_counts = tree.query_ball_point(points, radius_m, return_length=True).clip(1)
    weights = np.array([np.ones(len(points)), 1 / disc_counts])

    def sum_airtimes(exact_count: int, anchors: Array) -> Array:
        anchor_sites, rows = np.unique(anchors, return_inverse=True)
        gain_field = GainField(tree, channel, 0, exact_count, anchor_sites)
        gains = gain_field.compute_gains(points, rows, is_up, is_up)[1:]
        return np.asarray((weights * channel.compute_airtimes(*gains)).sum(axis=1))

    expected = sum_airtimes(tree.n, np.zeros(len(points), int))
    anchors = np.asarray(tree.query(points)[1])
    while (error := np.abs(sum_airtimes(count, anchors) / expected - 1).max()) > _AIRTIME_TOLERANCE:
        if min(2 * count, tree.n) * tree.n > _MAX_EXACT_PAIRS:
            raise InputError(
                f"network.radio: with the nearest {count:,} of {tree.n:,} sites, the mean airtime "
                f"has an error of {error:.1%}, and more would exceed the limit of "
                f"{_MAX_EXACT_PAIRS:,} pairs of sites. Keep fewer sites in network.sites.",
                ErrorCode.LIMIT_EXCEEDED,
                key="network.radio",
            )
        count *= 2
    return count
