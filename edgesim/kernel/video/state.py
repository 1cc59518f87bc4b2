"""The state of all players, and the counters of their playbacks.

A variable named `player` is a row of `VideoState.players`. A playback's `ordinal` counts its
segments from 0, and equals the segment's index unless the video is live.
"""

from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.kernel.video.catalogue import VideoCatalogue
from edgesim.kernel.video.segment_index import SegmentIndex

THROUGHPUT_RULE, BOLA_RULE, FIXED_RULE, PYTHON_RULE = range(4)
HALF_LIVES_S = (3.0, 8.0)  # Of the two filters of each estimate.
WAYPOINT_COUNT = 16

# The columns that a chunk of requests has in addition.
PLAYBACK = create_record_dtype(
    watch_ns=np.int64,  # The content after which the viewer leaves. It is at most the duration.
    nominal_bytes=np.int64,  # The video's size as predictors know it.
    locator_key=np.int64,  # Identifies the user to the function that computes waypoints.
)
# A user's cell and airtime from the previous waypoint's `stop_ns` to its own.
WAYPOINT = create_record_dtype(stop_ns=np.int64, airtime_ns_per_byte=np.float64, cell=np.uint16)

PLAYER = create_record_dtype(
    start_ns=np.int64,
    watch_ns=np.int64,
    buffer_end_ns=np.int64,  # When the buffer will be empty. At first it is `start_ns`.
    reserved_ns=np.int64,  # The time of its timer in `VideoState.reservations`, or -1.
    serial=np.int64,  # The playback's index in the run.
    airtime_ns_per_byte=np.float64,
    throughput_sums=(np.float64, 2),  # Each filter's estimate is its sum over its weight.
    throughput_weights=(np.float64, 2),
    latency_sums=(np.float64, 2),
    latency_weights=(np.float64, 2),
    last_throughput_bps=np.float64,
    video=np.uint32,
    user=np.uint32,
    first_index=np.uint32,
    segment_count=np.uint32,
    ordinal=np.uint32,  # Of the segment that is being requested, or is next.
    prefetched_ordinal=np.uint32,  # The last that the cell prefetched at `quality`.
    job=np.uint32,  # The request in flight, or 0. It is also the next player of the free list.
    preloaded_bucket=np.uint32,
    counter_row=np.uint32,
    period_row=np.uint32,  # This and `cell` are those of the latest request.
    cell=np.uint16,
    start_cell=np.uint16,
    quality=np.uint8,  # Of the latest request.
    previous_quality=np.uint8,  # Of the latest segment that has arrived.
    waypoint=np.uint8,
    is_active=np.bool_,
    uses_reservation=np.bool_,  # Whether its next request is at `reserved_ns`.
    has_timeout=np.bool_,  # Whether the heap has its timeout timer.
    nominal_bytes=np.int64,  # From `PLAYBACK`, until the first request; then 0.
    locator_key=np.int64,
)

PLAYER_SETTINGS = create_record_dtype(
    buffer_ns=np.int64,
    timeout_ns=np.int64,
    retry_ns=np.int64,
    live_segment_count=np.int64,  # The segments that a live viewer may request on joining.
    prefetch_count=np.int64,
    rule=np.int64,
    fixed_quality=np.int64,  # If negative, it counts from the highest.
    rule_address=np.int64,
    latency_gains=(np.float64, 2),  # The weight of one latency sample in each filter.
)
PLAYER_POOL = create_record_dtype(
    timer_count=np.int64,
    ring_count=np.int64,
    # While jobs join the origin's link early, a timeout timer first fires this much earlier.
    timeout_lead_ns=np.int64,
    playback_count=np.int64,
    free_count=np.int64,
    free_head=np.uint32,
    ring_head=np.uint32,
    buffer_s=np.float64,  # These three are the inputs of a rule in Python.
    throughput_bps=np.float64,
    latency_s=np.float64,
)

# The field names appear in result tables. Each is a sum over playbacks.
PLAYBACK_TOTALS = create_record_dtype(
    playbacks=np.int64,
    abandoned=np.int64,
    stalls=np.int64,
    switches=np.int64,
    unwatched_bytes=np.int64,
    startup_s=np.float64,
    stall_s=np.float64,
    played_s=np.float64,
    unplayed_s=np.float64,  # The watch time that remained when a playback was abandoned.
    played_bits=np.float64,  # Nominal bit rate × played time.
    switched_bps=np.float64,  # The absolute changes of the nominal bit rate.
)


class VideoState(NamedTuple):
    """In a run without video, `players` is empty."""

    settings: Array
    pool: Array
    players: Array  # Row 0 is the null player.
    timers: Array
    reservations: Array
    waypoints: Array  # Player × `WAYPOINT_COUNT`; or empty, if no user changes cell or airtime.
    catalogue: VideoCatalogue
    segment_index: SegmentIndex
    totals: Array  # `PLAYBACK_TOTALS` in the shapes of `Counters.totals` and `Counters.periods`.
    periods: Array
    startup_bins: Array
    # For videos on demand: the recent requests by segment index and quality, and playbacks by last
    # index. The last row includes all later indices.
    request_counts: Array
    length_counts: Array
