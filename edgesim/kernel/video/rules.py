"""The players' estimates of throughput and latency, and the built-in bitrate rules.

Both rules follow the simulator Sabre (Spiteri, Sitaraman and Sparacio, MMSys 2018). Times are
seconds, and `ladder` is a row of `VideoCatalogue.ladders`.
"""

import math

from edgesim.common.arrays import Array
from edgesim.common.jit import Record, inline, unsigned
from edgesim.kernel.video.state import HALF_LIVES_S

_DECAY_RATES = tuple(math.log(2) / half_life_s for half_life_s in HALF_LIVES_S)
_SAFETY_FACTOR = 0.9
_BUFFER_SAFETY_FACTORS = tuple(max(0.5, 0.9**ordinal) for ordinal in range(8))  # The last repeats.
_BOLA_UTILITY_OFFSET = 5.0  # γp.
_BOLA_MIN_SEGMENTS = 3.0


@inline
def update_estimates(
    player: Record, settings: Record, size: int, transfer_s: float, latency_s: float
) -> None:
    """Add a download of `size` bytes, which waited `latency_s` and then took `transfer_s`."""
    player.last_throughput_bps = throughput_bps = 8 * size / transfer_s
    for index in range(2):
        gain = -math.expm1(-transfer_s * _DECAY_RATES[index])
        player.throughput_sums[index] += gain * (throughput_bps - player.throughput_sums[index])
        player.throughput_weights[index] += gain * (1 - player.throughput_weights[index])
        gain = settings.latency_gains[index]
        player.latency_sums[index] += gain * (latency_s - player.latency_sums[index])
        player.latency_weights[index] += gain * (1 - player.latency_weights[index])


@inline
def compute_estimates(player: Record) -> tuple[float, float]:
    """Return the lower throughput in bit/s and the higher latency. At first both are NaN."""
    sums, weights = player.throughput_sums, player.throughput_weights
    throughput_bps = min(sums[0] / weights[0], sums[1] / weights[1])
    sums, weights = player.latency_sums, player.latency_weights
    return throughput_bps, max(sums[0] / weights[0], sums[1] / weights[1])


@inline
def _find_quality(ladder: Array, quality_count: int, segment_s: float, max_bits: float) -> int:
    """Return the highest quality whose nominal segment has at most `max_bits`, or else 0."""
    quality = 0
    for higher in range(1, quality_count):
        quality += segment_s * ladder[unsigned(higher)].bitrate_bps <= max_bits
    return quality


@inline
def apply_throughput_rule(
    player: Record, ladder: Array, quality_count: int, segment_s: float, buffer_s: float
) -> int:
    throughput_bps, latency_s = compute_estimates(player)
    buffer_factor = _BUFFER_SAFETY_FACTORS[min(player.ordinal, len(_BUFFER_SAFETY_FACTORS) - 1)]
    transfer_s = min(
        _SAFETY_FACTOR * (segment_s - latency_s), buffer_factor * (buffer_s - latency_s)
    )
    return _find_quality(ladder, quality_count, segment_s, transfer_s * throughput_bps)


@inline
def apply_bola(
    player: Record,
    ladder: Array,
    quality_count: int,
    segment_s: float,
    buffer_s: float,
    max_buffer_s: float,
    edge_distance: int,
) -> int:
    """`edge_distance` is the number of segments to the nearer of the playback's start and end."""
    target_s = min(max_buffer_s, segment_s * max(_BOLA_MIN_SEGMENTS, edge_distance / 2))
    max_utility = ladder[unsigned(quality_count - 1)].utility
    scale = (target_s - segment_s) / (max_utility + _BOLA_UTILITY_OFFSET)
    quality, best_score = 0, -math.inf
    for candidate in range(quality_count):
        rendition = ladder[unsigned(candidate)]
        gain = scale * (rendition.utility + _BOLA_UTILITY_OFFSET) - buffer_s
        if gain / rendition.bitrate_bps > best_score:
            quality, best_score = candidate, gain / rendition.bitrate_bps
    if quality <= player.previous_quality:
        return quality
    throughput_bps, latency_s = compute_estimates(player)
    max_bits = (segment_s - latency_s) * throughput_bps
    sustainable_quality = _find_quality(ladder, quality_count, segment_s, max_bits)
    return min(quality, max(int(player.previous_quality) + 0, sustainable_quality + 1))
