"""The state that placements see in a run with video, where scores are of videos."""

from typing import Any

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.errors import PluginError
from edgesim.kernel.engine import Engine, Scores
from edgesim.kernel.segment_keys import LIVE_FLAG, decode_key
from edgesim.model.prefetch.placement_state import PlacementState
from edgesim.model.video.segment_selection import SegmentRanker, list_segment_keys
from edgesim.plugins.api.outlook import PrefetchCandidates
from edgesim.plugins.api.video_outlook import SegmentFilter, Segments, VideoOutlook

# The part of a cache that a plan leaves to live and prefetched segments, if there are any.
_TRANSIENT_FRACTION = 0.1


class SegmentPlacementState(PlacementState):
    """Its items are segments. The arguments are those of `PlacementState`, with videos' sizes."""

    def __init__(self, engine: Engine, scores: Scores, **arguments: Any) -> None:
        super().__init__(engine, scores, **arguments)
        assert engine.players
        self._video_count, self.sizes = len(self.sizes), engine.item_sizes
        self._catalogue = engine.players.spec.catalogue
        shares = engine.update_segment_shares()
        self._ranker = SegmentRanker(self._catalogue, shares, counts_items=self.counts_items)
        self._best_segments: dict[Any, Array] = {}
        self._has_indexed = False
        if engine.players.has_transient_segments:
            self._capacities = [
                capacity - int(_TRANSIENT_FRACTION * capacity) for capacity in self._capacities
            ]

    def _index_segments(self, keys: Array) -> Array:
        items = self._engine.index_segments(keys, keeps_indices=self._has_indexed)
        self._has_indexed = True
        return items

    def _get_keys(self, items: Array) -> Array:
        is_known = not items.size or (items.min() >= 0 and items.max() < len(self.sizes))
        if not is_known or ((keys := self._engine.get_segment_keys(items)) < 0).any():
            raise PluginError(
                "used an item that is not a segment of this outlook. With video, take items from "
                "`best`, `cached` or `video.select_segments`"
            )
        return keys

    def _select_items(
        self, cell: int, capacity: int, selection: SegmentFilter, byte_price: float | None = None
    ) -> Array:
        """Rank by expected requests; or with a `byte_price` by worth, as a cache does."""
        start, stop = span = self._spans[cell]
        if (key := (span, capacity, selection, byte_price)) not in self._best_segments:
            scores = self._scores
            offset = 0 if byte_price is None else scores.prospect_offset
            videos = scores.items[start:stop] if len(scores.items) else np.arange(stop - start)
            values = scores.values[start + offset : stop + offset]
            keys = self._ranker.select_best(videos, values, capacity, selection, byte_price or 0)
            self._best_segments[key] = self._index_segments(keys)
            self._best_segments[key].flags.writeable = False
        return self._best_segments[key]

    def get_video_outlook(self, cell: int) -> VideoOutlook:
        return VideoOutlook(self, cell)

    def select_best(self, cell: int, capacity: int) -> Array:
        return self._select_items(cell, capacity, SegmentFilter())

    def select_best_segments(self, cell: int, selection: SegmentFilter) -> Array:
        return self._select_items(cell, self.get_capacity(cell), selection)

    def select_segments(self, videos: Array, selection: SegmentFilter) -> Array:
        if len(videos) and not (videos.min() >= 0 and videos.max() < self._video_count):
            raise PluginError(f"selected a video outside the indices 0 to {self._video_count - 1}")
        return self._index_segments(list_segment_keys(self._catalogue, videos, selection))

    def describe_segments(self, items: Array) -> Segments:
        return Segments(*decode_key(self._get_keys(items)))

    def get_expected_playbacks(self, cell: int) -> Array:
        return super().get_expected_requests(cell, np.arange(self._video_count, dtype=np.uint32))

    def get_expected_requests(self, cell: int, items: Array) -> Array:
        keys = self._get_keys(items)
        playbacks = super().get_expected_requests(cell, decode_key(keys)[0].astype(np.uint32))
        return np.asarray(playbacks * self._ranker.get_shares(keys) * (keys & LIVE_FLAG == 0))

    def select_prefetch_candidates(self, byte_price: float) -> PrefetchCandidates:
        shortlists = [
            self._select_items(cell, self.get_capacity(cell), SegmentFilter(), byte_price)
            for cell in range(len(self._spans))
        ]
        distinct = {id(items): items for items in shortlists}
        offsets = dict(zip(distinct, np.cumsum([0, *map(len, distinct.values())]), strict=False))
        starts = np.array([offsets[id(items)] for items in shortlists])
        stops = starts + np.array([*map(len, shortlists)])
        shortlist = np.concatenate(list(distinct.values()), dtype=np.intp)
        return PrefetchCandidates(
            *self._engine.find_profitable_fetches(
                byte_price, self._compute_score_multipliers(), shortlist, starts, stops
            )
        )
