"""The time that each viewer watches, and the bytes that a playback is expected to fetch."""

from collections.abc import Callable

import numpy as np
lazy from scipy.special import ndtri

from edgesim.common.arrays import Array
from edgesim.config.video import VideoConfig, WatchTimeConfig
from edgesim.kernel.video.catalogue import VideoCatalogue
from edgesim.workloads.video.catalogue_builder import compute_byte_rates

_QUANTILE_COUNT = 4096


def _compute_factors(config: WatchTimeConfig, probabilities: Array) -> Array:
    """Return the quantiles at `probabilities` of the distribution with a mean of 1."""
    if config.distribution == "exponential":
        return np.asarray(-np.log1p(-probabilities))
    if config.distribution == "log-normal":
        return np.asarray(np.exp(config.spread * ndtri(probabilities) - config.spread**2 / 2))
    return np.ones(len(probabilities))


def _compute_means_ns(config: WatchTimeConfig, durations_ns: Array) -> Array:
    return np.asarray(config.mean.share * durations_ns + config.mean.duration_ns)


def create_watch_sampler(
    config: WatchTimeConfig | None, rng: np.random.Generator
) -> Callable[[Array, Array | None], Array]:
    """Return a function of videos' durations and any recorded watch times, which may be NaN."""

    def sample_watch_times_ns(durations_ns: Array, recorded_ns: Array | None) -> Array:
        times_ns = durations_ns
        if config:
            factors = _compute_factors(config, rng.random(len(durations_ns)))
            times_ns = np.rint(factors * _compute_means_ns(config, durations_ns))
        if recorded_ns is not None:
            times_ns = np.where(np.isnan(recorded_ns), times_ns, recorded_ns)
        return np.asarray(np.minimum(times_ns, durations_ns), np.int64)

    return sample_watch_times_ns


def select_unconstrained_qualities(config: VideoConfig, videos: Array) -> tuple[Array, Array]:
    """Return the quality of the first and of later segments of `videos`, on a fast network."""
    highest = videos["quality_count"].astype(np.int64) - 1
    if str(config.abr.use).lower() != "fixed":
        return np.zeros_like(highest), highest
    quality = int(config.abr.settings.get("quality", -1))
    qualities = np.clip(quality + (highest + 1) * (quality < 0), 0, highest)
    return qualities, qualities


def compute_buffer_limits_ns(
    config: VideoConfig, catalogue: VideoCatalogue, videos: Array
) -> Array:
    segment_ns = int(catalogue.segment_ns[0])
    live_ns = min(config.buffer, config.count_live_segments(segment_ns) * segment_ns)
    return np.where(videos["is_live"], live_ns, config.buffer)


def compute_nominal_sizes(config: VideoConfig, catalogue: VideoCatalogue) -> Array:
    """Return the mean bytes of a playback on a fast network, for each row of `catalogue.videos`.

    Recorded watch times are not used, since predictors know this size in advance.
    """
    videos, segment_ns = catalogue.videos, catalogue.segment_ns[0]
    fetched_ns = durations_ns = videos["duration_ns"].astype(float)
    if watch_time := config.watch_time:
        # The mean of min(watch time + the buffer on leaving, duration).
        buffered_ns = compute_buffer_limits_ns(config, catalogue, videos) - segment_ns / 2
        probabilities = (np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT
        factors = _compute_factors(watch_time, probabilities)
        means_ns = _compute_means_ns(watch_time, durations_ns).clip(1)
        uncut_counts = factors.searchsorted((durations_ns - buffered_ns) / means_ns)
        uncut_ns = np.append(0, factors.cumsum())[uncut_counts] * means_ns
        uncut_ns += uncut_counts * buffered_ns
        fetched_ns = (uncut_ns + (_QUANTILE_COUNT - uncut_counts) * durations_ns) / _QUANTILE_COUNT
    first_rates, later_rates = (
        compute_byte_rates(catalogue)[videos["ladder"], qualities]
        for qualities in select_unconstrained_qualities(config, videos)
    )
    first_ns = np.minimum(fetched_ns, segment_ns)
    sizes = first_ns * first_rates + (fetched_ns - first_ns) * later_rates
    return np.asarray(np.rint(sizes).clip(1), np.int64)
