"""Selects the segments with the most expected requests per weight, without listing all segments.

A slot is a pair of a segment index and a quality. A segment's expected requests are its video's
score times its slot's share, so a threshold on their density selects a number of top videos for
each slot.
"""

import math

import numpy as np

from edgesim.common.arrays import Array, list_ordinals
from edgesim.common.units import SECOND
from edgesim.kernel.knapsack import best_set
from edgesim.kernel.segment_keys import decode_key, encode_key
from edgesim.kernel.video.catalogue import VideoCatalogue
from edgesim.plugins.api.video_outlook import SegmentFilter
from edgesim.workloads.video.catalogue_builder import compute_byte_rates

_CANDIDATE_FACTOR = 1.5  # The candidates' estimated weight, relative to the capacity.
_BISECTION_STEPS = 24


def _mark_valid(
    catalogue: VideoCatalogue,
    selection: SegmentFilter,
    videos: Array,
    indices: Array,
    qualities: Array,
) -> Array:
    """Return a mask of the segments that exist, and that `selection` includes."""
    records = catalogue.select_videos(videos)
    quality_counts = records["quality_count"].astype(np.int64)
    is_valid = (qualities < quality_counts) & ~records["is_live"]
    is_valid &= indices < catalogue.count_segments(records["duration_ns"])
    if selection.qualities is not None:
        is_valid &= np.isin([qualities, qualities - quality_counts], selection.qualities).any(0)
    return np.asarray(is_valid)


def _count_prefix_segments(catalogue: VideoCatalogue, selection: SegmentFilter) -> int:
    return math.ceil(min(max(selection.prefix_s, 0) * SECOND / catalogue.segment_ns[0], 2**62))


def list_segment_keys(catalogue: VideoCatalogue, videos: Array, selection: SegmentFilter) -> Array:
    """Return the keys of the selected segments of `videos`, by video, index and quality."""
    quality_count = catalogue.ladders.shape[1]
    segment_counts = catalogue.count_segments(catalogue.select_videos(videos)["duration_ns"])
    counts = segment_counts.clip(0, _count_prefix_segments(catalogue, selection)) * quality_count
    segments = videos.repeat(counts), *np.divmod(list_ordinals(counts), quality_count)
    return np.asarray(encode_key(*segments, False)[_mark_valid(catalogue, selection, *segments)])


class SegmentRanker:
    """Ranks segments under one estimate of `shares`, which are by segment index and quality."""

    def __init__(self, catalogue: VideoCatalogue, shares: Array, *, counts_items: bool) -> None:
        self._catalogue, self._shares, self._counts_items = catalogue, shares, counts_items
        if len(manifest := catalogue.manifest_sizes):
            self._slot_sizes = manifest[np.arange(len(shares)) % len(manifest)]
        else:
            byte_rates = np.ma.masked_equal(compute_byte_rates(catalogue), 0).mean(0).data
            self._slot_sizes = np.tile(byte_rates * catalogue.segment_ns[0], (len(shares), 1))

    def get_shares(self, keys: Array) -> Array:
        _, indices, qualities = decode_key(keys)
        return np.asarray(self._shares[indices.clip(0, len(self._shares) - 1), qualities])

    def _count_top_videos(
        self, scores: Array, densities: Array, weights: Array, target_weight: float
    ) -> Array:
        """Return the videos of each slot that reach `target_weight`. `scores` are descending."""
        ascending_logs, density_logs = np.log(scores[::-1]), np.log(densities)

        def count_videos(threshold: float) -> Array:
            return np.asarray(len(scores) - ascending_logs.searchsorted(threshold - density_logs))

        low = ascending_logs[0] + density_logs.min() - 1
        high = ascending_logs[-1] + density_logs.max() + 1
        for _ in range(_BISECTION_STEPS):
            middle = (low + high) / 2
            is_enough = count_videos(middle) @ weights >= target_weight
            low, high = (middle, high) if is_enough else (low, middle)
        # Equal scores could otherwise select all videos at once.
        limits = np.ceil(target_weight / weights.clip(1e-9)).clip(max=len(scores)).astype(np.int64)
        certain_counts = count_videos(high)
        extra_counts = np.minimum(count_videos(low), limits) - certain_counts
        extra_counts = extra_counts.clip(0)
        is_needed = (extra_counts * weights).cumsum() - extra_counts * weights < target_weight
        return np.asarray(certain_counts + extra_counts * is_needed)

    def select_best(
        self,
        videos: Array,
        scores: Array,
        capacity: int,
        selection: SegmentFilter,
        byte_price: float = 0.0,
    ) -> Array:
        """Return the keys of the segments that fill `capacity`, by descending value per weight."""
        catalogue = self._catalogue
        is_candidate = (scores > 0) & ~catalogue.select_videos(videos)["is_live"]
        order = np.flatnonzero(is_candidate)[np.argsort(-scores[is_candidate], stable=True)]
        videos, scores = videos[order].astype(np.int64), scores[order]
        row_count = min(len(self._shares), _count_prefix_segments(catalogue, selection))
        if not (len(videos) and row_count and capacity):
            return np.zeros(0, np.int64)
        sizes, shares = self._slot_sizes[:row_count], self._shares[:row_count]
        weights = np.ones(sizes.shape) if self._counts_items else sizes
        densities = (shares * (1 + byte_price * sizes) / weights).ravel()
        slot_indices, slot_qualities = np.divmod(np.arange(shares.size), shares.shape[1])
        target_weight = _CANDIDATE_FACTOR * capacity
        while True:  # Shorter videos and excluded qualities have less weight than their slots.
            counts = self._count_top_videos(scores, densities, weights.ravel(), target_weight)
            ranks = list_ordinals(counts)
            segments = videos[ranks], slot_indices.repeat(counts), slot_qualities.repeat(counts)
            is_valid = _mark_valid(catalogue, selection, *segments)
            keys = encode_key(*segments, False)[is_valid]
            sizes = catalogue.compute_sizes(keys)
            total_weight = len(keys) if self._counts_items else sizes.sum()
            if total_weight >= capacity or counts.min() == len(videos):
                break
            target_weight *= 2
        values = scores[ranks[is_valid]] * self.get_shares(keys) * (1 + byte_price * sizes)
        return np.asarray(keys[best_set(values, 1 if self._counts_items else sizes, capacity)])
