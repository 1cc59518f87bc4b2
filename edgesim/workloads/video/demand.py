"""The videos and the playbacks of one replication."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from edgesim.common.arrays import Array
from edgesim.config.video import VideoConfig
from edgesim.kernel.engine import RequestChunk
from edgesim.kernel.policies.algorithm import SizeCounts
from edgesim.kernel.store_factory import ItemSizes
from edgesim.kernel.video.catalogue import VideoCatalogue
from edgesim.kernel.video.pool import WaypointFunction
from edgesim.kernel.video.state import PLAYBACK
from edgesim.workloads.video.watch_times import create_watch_sampler
from edgesim.workloads.video.waypoints import ViewerMobility, compute_waypoints


@dataclass(frozen=True)
class VideoDemand:
    """What a `RequestStream` of playbacks has in addition.

    Attributes:
        content: The bytes of all qualities of each video, to which a cache's percentage refers.
        nominal_sizes: The mean bytes of a playback of each video.
        segments: The sizes of the cacheable segments.
        recorded_watch_ns: Each request's watch time in the trace, or NaN.
        create_rng: Returns the random stream of a name.
    """

    config: VideoConfig
    catalogue: VideoCatalogue
    content: ItemSizes
    nominal_sizes: Array
    segments: SizeCounts
    recorded_watch_ns: Array | None
    mobility: ViewerMobility | None
    create_rng: Callable[[str], np.random.Generator]

    def create_watch_reader(self, stream_name: str = "watch") -> Callable[[Array], Array]:
        """Return a function from the videos of consecutive chunks to their watch times in ns."""
        sample, start = (
            create_watch_sampler(self.config.watch_time, self.create_rng(stream_name)),
            0,
        )

        def read_watch_times_ns(videos: Array) -> Array:
            nonlocal start
            rows, start = slice(start, start + len(videos)), start + len(videos)
            recorded_ns = None if self.recorded_watch_ns is None else self.recorded_watch_ns[rows]
            return sample(self.catalogue.select_videos(videos)["duration_ns"], recorded_ns)

        return read_watch_times_ns

    def create_waypoint_function(self) -> WaypointFunction | None:
        if not self.mobility:
            return None
        interval_ns = int(self.catalogue.segment_ns[0])
        return partial(compute_waypoints, self.mobility.create_locator(), interval_ns)

    def add_playbacks(self, chunks: Iterator[RequestChunk]) -> Iterator[RequestChunk]:
        """Yield the stream's `chunks` with their playbacks and first waypoints."""
        read_watch_times_ns = self.create_watch_reader()
        compute_first_waypoints = self.create_waypoint_function()
        key_chunks = None
        for chunk in chunks:
            playbacks = np.zeros(len(chunk.items), PLAYBACK)
            playbacks["watch_ns"] = read_watch_times_ns(chunk.items)
            playbacks["nominal_bytes"] = self.nominal_sizes[chunk.items]
            waypoints = chunk.waypoints
            if self.mobility and compute_first_waypoints:
                key_chunks = key_chunks or self.mobility.iterate_keys()
                playbacks["locator_key"] = keys = next(key_chunks)
                waypoints = compute_first_waypoints(keys, chunk.times_ns, chunk.times_ns)
            yield chunk._replace(playbacks=playbacks, waypoints=waypoints)
