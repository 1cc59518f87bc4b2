"""The 63-bit key of a segment. These functions take integers or arrays.

From the highest bit, a key holds the video, whether it is live, the segment's index and its
quality. Segments of one video therefore have consecutive keys.
"""

from typing import Any

QUALITY_BITS, INDEX_BITS = 5, 30
LIVE_FLAG = 1 << (QUALITY_BITS + INDEX_BITS)
VIDEO_SHIFT = QUALITY_BITS + INDEX_BITS + 1
MAX_QUALITIES, MAX_SEGMENTS, MAX_VIDEOS = (
    1 << QUALITY_BITS,
    1 << INDEX_BITS,
    1 << (63 - VIDEO_SHIFT),
)


def encode_key(video: Any, index: Any, quality: Any, is_live: Any) -> Any:
    return video << VIDEO_SHIFT | is_live * LIVE_FLAG | index << QUALITY_BITS | quality


def decode_key(key: Any) -> tuple[Any, Any, Any]:
    """Return the video, the segment's index and the quality."""
    return key >> VIDEO_SHIFT, key >> QUALITY_BITS & (MAX_SEGMENTS - 1), key & (MAX_QUALITIES - 1)
