"""The segment requests of the playbacks before a run, for a warm start.

Each playback requests all of its segments at its start. `quality_shares` gives the distribution of
their qualities, as `quality_pilot` measures it.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from edgesim.common.arrays import Array, list_ordinals
from edgesim.kernel.engine import Engine
from edgesim.kernel.requests import Requests
from edgesim.kernel.segment_keys import encode_key
from edgesim.model.video.quality_pilot import INDEX_CLASS_COUNT
from edgesim.workloads.video.catalogue_builder import compute_byte_rates
from edgesim.workloads.video.demand import VideoDemand

_BATCH_LENGTH = 1 << 18  # In segments.
_SAMPLE_COUNT = 10_000
_REACH_CLASS_COUNT = 16
_QUANTILE_COUNT = 100


def _count_requests(video: VideoDemand, records: Array, watch_times_ns: Array) -> Array:
    """Return the segments that each playback requests. A live one needs none from the past."""
    catalogue = video.catalogue
    requested_ns = watch_times_ns + video.config.buffer - catalogue.segment_ns[0]
    counts = catalogue.count_segments(np.minimum(requested_ns, records["duration_ns"]))
    return np.asarray(counts.clip(1) * ~records["is_live"])


def describe_segment_demand(
    video: VideoDemand, popularity: Array, quality_shares: Array
) -> tuple[Array, Array, Array]:
    """Return classes of segments: the lookups of each per playback, its size, and their number.

    `popularity` has each video's share of the playbacks. Generated videos are all alike.
    """
    videos = np.zeros(_SAMPLE_COUNT, np.uint32)
    records = video.catalogue.select_videos(videos)
    counts = _count_requests(video, records, video.create_watch_reader("sample")(videos))
    reaches = 1 - np.bincount(counts).cumsum()[:-1] / _SAMPLE_COUNT  # By segment index.
    parts = [part for part in np.array_split(reaches, _REACH_CLASS_COUNT) if len(part)]
    sizes = compute_byte_rates(video.catalogue)[0] * video.catalogue.segment_ns[0]
    # Videos of about equal popularity form one class, so that no array has a row per segment.
    popularity = popularity[popularity > 0]
    classes = np.unique(np.rint(100 * np.log(popularity)), return_inverse=True)[1]
    video_counts = np.bincount(classes)
    lookups = np.outer(np.bincount(classes, popularity) / video_counts, [*map(np.mean, parts)])
    segment_counts = np.outer(video_counts, [*map(len, parts)])
    return (
        np.outer(lookups, quality_shares[:, -1].mean(axis=0)).ravel(),
        np.tile(sizes, lookups.size),
        segment_counts.repeat(len(sizes)),
    )


def iterate_segment_requests(
    video: VideoDemand,
    engine: Engine,
    chunks: Iterable[Requests],
    quality_shares: Array,
    rng: np.random.Generator,
) -> Iterator[Requests]:
    """Yield the segment requests of the playbacks in `chunks`, with the items of `engine`."""
    read_watch_times_ns = video.create_watch_reader("past")
    probabilities = (np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT
    # By cell, index class and quantile.
    qualities = (quality_shares.cumsum(axis=2)[..., None] < probabilities).sum(axis=2)
    for chunk in chunks:
        records = video.catalogue.select_videos(chunk.items)
        counts = _count_requests(video, records, read_watch_times_ns(chunk.items))
        levels = rng.integers(_QUANTILE_COUNT, size=len(counts))
        cuts = np.flatnonzero(np.diff(counts.cumsum() // _BATCH_LENGTH)) + 1
        for playbacks in np.split(np.arange(len(counts)), cuts):
            rows, indices = playbacks.repeat(counts[playbacks]), list_ordinals(counts[playbacks])
            row_qualities = qualities[
                chunk.cells[rows], indices.clip(0, INDEX_CLASS_COUNT - 1), levels[rows]
            ]
            keys = encode_key(chunk.items[rows].astype(np.int64), indices, row_qualities, False)
            items = engine.index_segments(keys, keeps_indices=False)
            yield Requests(chunk.times_ns[rows], chunk.cells[rows], items, chunk.users[rows])
