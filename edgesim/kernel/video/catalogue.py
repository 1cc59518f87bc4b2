"""The videos of a run. A segment's size is computed on demand, so no array has a row for each."""

from typing import NamedTuple, cast

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.jit import Record, inline, unsigned
from edgesim.common.units import SECOND
from edgesim.kernel.jit import entry_point
from edgesim.kernel.store import decode_segment_key

VIDEO = create_record_dtype(
    duration_ns=np.int64,  # Of a live stream, the longest time that a viewer watches.
    ladder=np.uint32,
    quality_count=np.uint8,
    is_live=np.bool_,
)
# The utility is the logarithm of the bit rate over that of the ladder's lowest quality.
RENDITION = create_record_dtype(bitrate_bps=np.float64, utility=np.float64)


class VideoCatalogue(NamedTuple):
    segment_ns: Array  # One value, since the kernel passes only tuples of arrays by reference.
    videos: Array  # One `VIDEO` for each item, or one for all.
    ladders: Array  # `RENDITION` records, as ladder × quality.
    manifest_sizes: Array  # Bytes, as segment × quality. They repeat. Empty without a manifest.

    def select_videos(self, videos: Array) -> Array:
        """Return the `VIDEO` record of each of the indices `videos`."""
        return self.videos.take(videos, mode="clip")

    def count_segments(self, durations_ns: Array) -> Array:
        return cast("Array", -(-durations_ns // self.segment_ns[0]))

    def compute_sizes(self, keys: Array) -> Array:
        """Return the bytes of each segment."""
        sizes = np.empty(len(keys), np.int64)
        _fill_sizes(self, np.array(keys, np.int64), sizes)
        return sizes


@inline
def get_video(catalogue: VideoCatalogue, video: int) -> int:
    """Return the row of `catalogue.videos` that describes `video`."""
    return unsigned(min(video, len(catalogue.videos) - 1))


@inline
def compute_segment_ns(catalogue: VideoCatalogue, video: Record, index: int) -> int:
    """Return a segment's duration. The last one of a video on demand may be shorter."""
    remaining_ns = video.duration_ns - index * catalogue.segment_ns[0]
    return int(
        catalogue.segment_ns[0] if video.is_live else min(catalogue.segment_ns[0], remaining_ns)
    )


@inline
def compute_segment_size(catalogue: VideoCatalogue, video: Record, index: int, quality: int) -> int:
    duration_ns, sizes = compute_segment_ns(catalogue, video, index), catalogue.manifest_sizes
    if len(sizes):
        full_size = sizes[unsigned(index) % unsigned(len(sizes)), unsigned(quality)]
        size = full_size * (duration_ns / catalogue.segment_ns[0])
    else:
        bitrate_bps = catalogue.ladders[video.ladder, unsigned(quality)].bitrate_bps
        size = bitrate_bps * duration_ns / (8 * SECOND)
    return max(int(size + 0.5), 1)


@entry_point
def _fill_sizes(catalogue: VideoCatalogue, keys: Array, sizes: Array) -> None:
    for row in range(len(keys)):
        video, index, quality = decode_segment_key(keys[row])
        record = catalogue.videos[get_video(catalogue, video)]
        sizes[row] = compute_segment_size(catalogue, record, index, quality)
