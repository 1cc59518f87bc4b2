"""Creates and grows the players' state, and is its interface to Python."""

import ctypes
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.units import NEVER_NS, SECOND
from edgesim.kernel.counters import Counters, create_histogram
from edgesim.kernel.policies.algorithm import SizeCounts
from edgesim.kernel.store import Store, extend_free_list
from edgesim.kernel.video import state, timers
from edgesim.kernel.video.catalogue import RENDITION, VIDEO, VideoCatalogue
from edgesim.kernel.video.segment_index import build_index, create_segment_index
from edgesim.kernel.video.state import WAYPOINT, WAYPOINT_COUNT, VideoState

MAX_COUNTED_SEGMENTS = 2048  # The rows of `VideoState.request_counts`.
_SHARE_DECAY = 0.9  # Per estimate that has new playbacks.
_RULE_TYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)

# Maps locator keys, playbacks' starts and a time for each to a row of waypoints from that time.
type WaypointFunction = Callable[[Array, Array, Array], Array]


class PlayerSpec(NamedTuple):
    """The fields from `buffer_ns` on are those of `state.PLAYER_SETTINGS`."""

    catalogue: VideoCatalogue
    video_count: int
    segments: SizeCounts
    compute_waypoints: WaypointFunction | None  # None if no user changes cell or airtime.
    buffer_ns: int
    timeout_ns: int
    retry_ns: int
    live_segment_count: int
    prefetch_count: int
    rule: int
    fixed_quality: int

    @property
    def max_segment_size(self) -> int:
        """An upper bound on the bytes of a segment."""
        return 2 * int(self.segments.sizes.max())


NO_VIDEO = VideoState(
    settings=np.zeros(1, state.PLAYER_SETTINGS),
    pool=np.zeros(1, state.PLAYER_POOL),
    players=np.zeros(0, state.PLAYER),
    timers=np.zeros(0, timers.TIMER),
    reservations=np.zeros(0, timers.TIMER),
    waypoints=np.zeros((0, 0), WAYPOINT),
    catalogue=VideoCatalogue(
        np.ones(1, np.int64),
        np.zeros(0, VIDEO),
        np.zeros((0, 0), RENDITION),
        np.zeros((0, 0), np.int64),
    ),
    segment_index=create_segment_index(),
    totals=np.zeros((0, 0), state.PLAYBACK_TOTALS),
    periods=np.zeros((0, 0), state.PLAYBACK_TOTALS),
    startup_bins=create_histogram()[:0],
    request_counts=np.zeros((0, 0), np.int64),
    length_counts=np.zeros(0, np.int64),
)


def _create_timers(row_count: int) -> Array:
    rows = np.zeros(row_count, timers.TIMER)
    rows["due_ns"] = NEVER_NS
    return rows


class PlayerPool:
    """The players of a run. `state` is replaced when it grows, but keeps its `players` array."""

    def __init__(self, spec: PlayerSpec, counters: Counters) -> None:
        self.spec, catalogue = spec, spec.catalogue
        settings = np.zeros(1, state.PLAYER_SETTINGS)
        for name in spec._fields[spec._fields.index("buffer_ns") :]:
            settings[name] = getattr(spec, name)
        segment_s = catalogue.segment_ns[0] / SECOND
        settings["latency_gains"] = 1 - 0.5 ** (segment_s / np.array(state.HALF_LIVES_S))
        max_segment_count = catalogue.count_segments(catalogue.videos["duration_ns"].max())
        row_count = min(int(max_segment_count), MAX_COUNTED_SEGMENTS)
        has_waypoints = spec.compute_waypoints is not None
        self.state = VideoState(
            settings=settings,
            pool=np.zeros(1, state.PLAYER_POOL),
            players=np.zeros(1, state.PLAYER),
            timers=_create_timers(1),
            reservations=_create_timers(1),
            waypoints=np.zeros((int(has_waypoints), WAYPOINT_COUNT), WAYPOINT),
            catalogue=catalogue,
            segment_index=create_segment_index(),
            totals=np.zeros(counters.totals.shape, state.PLAYBACK_TOTALS),
            periods=np.zeros(counters.periods.shape, state.PLAYBACK_TOTALS),
            startup_bins=create_histogram(),
            request_counts=np.zeros((row_count, catalogue.ladders.shape[1]), np.int64),
            length_counts=np.zeros(row_count, np.int64),
        )
        self._rule_callback: object = None
        self._request_sums = np.zeros(self.state.request_counts.shape)
        self._length_sums = np.zeros(row_count)

    def estimate_shares(self) -> Array:
        """Return the recent requests per playback of a video that has the segment.

        The result is by segment index and quality. Its prior, which counts as one playback, is
        uniform over the qualities and falls with the index.
        """
        request_counts, length_counts = self.state.request_counts, self.state.length_counts
        decay = _SHARE_DECAY if length_counts.any() else 1
        self._request_sums = decay * self._request_sums + request_counts
        self._length_sums = decay * self._length_sums + length_counts
        request_counts[:], length_counts[:] = 0, 0
        row_count, quality_count = request_counts.shape
        prior = 1 / (quality_count * np.arange(1, row_count + 1))
        playback_counts = self._length_sums[::-1].cumsum()[::-1]
        shares = (self._request_sums + prior[:, None]) / (playback_counts[:, None] + 1)
        if row_count == MAX_COUNTED_SEGMENTS:  # The last row has counted all later segments.
            shares[-1] = shares[-2]
        return np.asarray(shares)

    @property
    def transient_ns(self) -> int:
        """The time within which a player requests a live or prefetched segment, if at all."""
        spec = self.spec
        return spec.buffer_ns + (spec.prefetch_count + 1) * int(spec.catalogue.segment_ns[0])

    @property
    def has_transient_segments(self) -> bool:
        return bool(self.spec.prefetch_count or self.spec.catalogue.videos["is_live"].any())

    def register_rule(self, handler: Callable[[int], int]) -> None:
        """`handler` takes a player's index, and returns 1 plus the quality, or 0 if it failed."""
        self._rule_callback = callback = _RULE_TYPE(handler)
        self.state.settings["rule_address"] = ctypes.cast(callback, ctypes.c_void_p).value

    def reserve_player(self) -> None:
        video = self.state
        if video.pool["free_count"][0]:
            return
        extend_free_list(video.players, "job", video.pool)
        heap = _create_timers(2 * len(video.players) + timers.ARITY)
        ring = _create_timers(1 << len(video.players).bit_length())
        heap[: len(video.timers)] = video.timers
        ring[: len(video.reservations)] = np.roll(
            video.reservations, -video.pool["ring_head"].item()
        )
        video.pool["ring_head"] = 0
        self.state = video._replace(timers=heap, reservations=ring)
        if len(video.waypoints):
            video.waypoints.resize((len(video.players), WAYPOINT_COUNT), refcheck=False)

    def rebuild_segment_index(self, store: Store, job_count: int, free_count: int) -> None:
        self.state = self.state._replace(segment_index=NO_VIDEO.segment_index)  # Frees its memory.
        self.state = self.state._replace(segment_index=build_index(store, job_count, free_count))

    def extend_waypoints(self, now_ns: int) -> None:
        """Give new waypoints from `now_ns` on to each player that has used half of its own."""
        assert self.spec.compute_waypoints
        players, waypoints = self.state.players, self.state.waypoints
        is_due = waypoints["stop_ns"][:, WAYPOINT_COUNT // 2] <= now_ns
        rows = np.flatnonzero(is_due & players["is_active"])
        waypoints[rows] = self.spec.compute_waypoints(
            players["locator_key"][rows], players["start_ns"][rows], np.full(len(rows), now_ns)
        )
        players["waypoint"][rows] = 0
