"""What a placement can ask about videos and their segments."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from edgesim.common.arrays import Array


class Segments(NamedTuple):
    """The identities of segments.

    Attributes:
        videos: Each segment's video, as in `Period.catalogue`.
        indices: Its position in the video, from 0.
        qualities: Its index into the video's ladder.
    """

    videos: Array
    indices: Array
    qualities: Array


class SegmentFilter(NamedTuple):
    qualities: tuple[int, ...] | None = None  # A negative one counts from a ladder's highest.
    prefix_s: float = math.inf


class VideoOutlookSource(Protocol):
    def select_best_segments(self, cell: int, selection: SegmentFilter) -> Array: ...
    def select_segments(self, videos: Array, selection: SegmentFilter) -> Array: ...
    def describe_segments(self, items: Array) -> Segments: ...
    def get_expected_playbacks(self, cell: int) -> Array: ...


def _create_filter(qualities: Sequence[int] | None, prefix_s: float | None) -> SegmentFilter:
    return SegmentFilter(
        None if qualities is None else tuple(map(int, qualities)),
        math.inf if prefix_s is None else float(prefix_s),
    )


class VideoOutlook:
    """Converts between one cell's videos and the segments that are the items of its `Outlook`.

    A segment's item index is valid only during one call of `Placement.plan`. `qualities` are
    indices into each video's ladder, where -1 is the highest, and None is all. `prefix_s` is the
    seconds from each video's start, rounded up to whole segments; None is the whole video.
    """

    def __init__(self, source: VideoOutlookSource, cell: int) -> None:
        self._source, self._cell = source, cell

    @property
    def expected_playbacks(self) -> Array:
        """The expected playbacks of each known video, at this cell in this period."""
        return self._source.get_expected_playbacks(self._cell)

    def select_segments(
        self,
        videos: ArrayLike,
        qualities: Sequence[int] | None = None,
        prefix_s: float | None = None,
    ) -> Array:
        """Return the items of the segments of `videos`, in their order. Live streams have none."""
        selection = _create_filter(qualities, prefix_s)
        return self._source.select_segments(np.array(videos, np.int64, ndmin=1), selection)

    def select_best(
        self, qualities: Sequence[int] | None = None, prefix_s: float | None = None
    ) -> Array:
        """Return `Outlook.best`, among only these qualities and prefixes."""
        return self._source.select_best_segments(self._cell, _create_filter(qualities, prefix_s))

    def describe_segments(self, items: ArrayLike) -> Segments:
        """Return the video, the index and the quality of each of `items`."""
        return self._source.describe_segments(np.array(items, np.intp))
