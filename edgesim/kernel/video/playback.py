"""A playback's progress: its start, its buffer, its stalls and its end.

A player does not know when its viewer will leave, so it also downloads segments that are never
watched. Each player has up to two timers: one for its next request, and one for its timeout. The
timeout only moves later, so its timer is set again when it fires early.
"""

from edgesim.common.arrays import Array
from edgesim.common.jit import Record, inline, outline, unsigned
from edgesim.common.units import SECOND
from edgesim.kernel.counters import record_duration
from edgesim.kernel.video.catalogue import compute_segment_ns, get_video
from edgesim.kernel.video.reservations import reserve_timer
from edgesim.kernel.video.state import VideoState
from edgesim.kernel.video.timers import push_timer

# A timer's tag holds the playback's serial, which breaks ties, this flag and the player's index.
TIMEOUT_FLAG = 1 << 32
_SERIAL_SHIFT, _SERIAL_MASK = 33, (1 << 30) - 1
# A finished player is freed when its timeout timer fires, so that is never further away than this.
_MAX_TIMER_NS = 120 * SECOND


@inline
def is_segment_needed(video: VideoState, player: Record) -> bool:
    """Return whether the viewer will wait for the player's next segment."""
    return bool(
        not player.ordinal or player.ordinal * video.catalogue.segment_ns[0] < player.watch_ns
    )


@inline
def get_deadline_ns(video: VideoState, player: Record) -> int:
    """Return when the viewer abandons the playback, unless a needed segment has arrived."""
    return int(player.buffer_end_ns + video.settings[0].timeout_ns)


@inline
def _get_tag(video: VideoState, player_index: int) -> int:
    return int((video.players[player_index].serial & _SERIAL_MASK) << _SERIAL_SHIFT | player_index)


@outline
def _set_timer(video: VideoState, player_index: int, due_ns: int, flags: int) -> None:
    push_timer(video.timers, video.pool[0], due_ns, _get_tag(video, player_index) | flags)


@inline
def set_timeout(video: VideoState, player_index: int, now_ns: int) -> None:
    due_ns = get_deadline_ns(video, video.players[player_index]) - video.pool[0].timeout_lead_ns
    _set_timer(video, player_index, min(due_ns, now_ns + _MAX_TIMER_NS), TIMEOUT_FLAG)


@inline
def start_playback(
    video: VideoState, video_index: int, playback: Record, waypoints: Array, row: int, now_ns: int
) -> int:
    """Return a new player, whose first request is due. `row` indexes the chunk's `waypoints`."""
    pool, catalogue = video.pool[0], video.catalogue
    player_index: int = pool.free_head
    player = video.players[player_index]
    pool.free_head = player.job
    pool.free_count -= 1
    record = catalogue.videos[get_video(catalogue, video_index)]
    player.serial = pool.playback_count
    pool.playback_count += 1
    player.video, player.start_ns, player.buffer_end_ns = video_index, now_ns, now_ns
    player.watch_ns, player.nominal_bytes = playback.watch_ns, playback.nominal_bytes
    player.locator_key = playback.locator_key
    player.first_index = now_ns // catalogue.segment_ns[0] if record.is_live else 0
    player.segment_count = -(-record.duration_ns // catalogue.segment_ns[0])
    player.job = player.ordinal = player.prefetched_ordinal = 0
    player.quality = player.previous_quality = player.waypoint = 0
    player.is_active = player.has_timeout = True
    player.reserved_ns, player.uses_reservation = -1, False
    for index in range(2):
        player.throughput_sums[index] = player.throughput_weights[index] = 0
        player.latency_sums[index] = player.latency_weights[index] = 0
    for column in range(waypoints.shape[1]):
        source, target = waypoints[row, column], video.waypoints[player_index, column]
        target.stop_ns, target.cell = source.stop_ns, source.cell
        target.airtime_ns_per_byte = source.airtime_ns_per_byte
    if not record.is_live:
        video.length_counts[min(player.segment_count, len(video.length_counts)) - 1] += 1
    _set_timer(video, player_index, now_ns, 0)
    set_timeout(video, player_index, now_ns)
    return player_index


@inline
def release_player(video: VideoState, player_index: int) -> None:
    """Free a player that has finished, unless its timeout timer still refers to it."""
    pool, player = video.pool[0], video.players[player_index]
    if not (player.is_active or player.has_timeout):
        player.job, pool.free_head = pool.free_head, player_index
        pool.free_count += 1


@inline
def _add_wait(totals: Record, is_startup: bool, wait_ns: int) -> None:
    if is_startup:
        totals.playbacks += 1
        totals.startup_s += wait_ns / SECOND
    else:
        totals.stalls += 1
        totals.stall_s += wait_ns / SECOND


@inline
def _record_wait(video: VideoState, player: Record, wait_ns: int, is_measured: bool) -> None:
    """Count the start-up delay, or a stall."""
    is_startup = not player.ordinal
    cell = player.start_cell if is_startup else player.cell
    _add_wait(video.totals[player.counter_row, cell], is_startup, wait_ns)
    _add_wait(video.periods[player.period_row, cell], is_startup, wait_ns)
    if is_startup and is_measured:
        record_duration(video.startup_bins, wait_ns)


@inline
def abandon_playback(video: VideoState, player: Record, lost_bytes: int, is_measured: bool) -> None:
    """End a playback at its deadline. It had received `lost_bytes` of its next segment."""
    _record_wait(video, player, video.settings[0].timeout_ns, is_measured)
    player.is_active = False
    totals = video.totals[player.counter_row, player.cell]
    period = video.periods[player.period_row, player.cell]
    unplayed_s = (player.watch_ns - player.ordinal * video.catalogue.segment_ns[0]) / SECOND
    totals.unplayed_s += unplayed_s
    period.unplayed_s += unplayed_s
    totals.unwatched_bytes += lost_bytes
    period.unwatched_bytes += lost_bytes
    video.totals[player.counter_row, player.start_cell].abandoned += 1
    video.periods[player.period_row, player.start_cell].abandoned += 1


@inline
def _add_segment(
    totals: Record, played_s: float, bitrate_bps: float, change_bps: float, unwatched_bytes: int
) -> None:
    totals.played_s += played_s
    totals.played_bits += played_s * bitrate_bps
    totals.switches += change_bps != 0
    totals.switched_bps += change_bps
    totals.unwatched_bytes += unwatched_bytes


@inline
def buffer_segment(
    video: VideoState, player: Record, size: int, arrival_ns: int, is_measured: bool
) -> None:
    """Append a segment to the buffer. Only a stall ends a playback, so its outcome is known."""
    catalogue = video.catalogue
    record = catalogue.videos[get_video(catalogue, player.video)]
    if not player.ordinal or (
        arrival_ns > player.buffer_end_ns and is_segment_needed(video, player)
    ):
        _record_wait(video, player, arrival_ns - player.buffer_end_ns, is_measured)
        player.buffer_end_ns = arrival_ns
    duration_ns = compute_segment_ns(catalogue, record, player.ordinal)
    played_ns = min(max(player.watch_ns - player.ordinal * catalogue.segment_ns[0], 0), duration_ns)
    bitrate_bps, change_bps = catalogue.ladders[record.ladder, player.quality].bitrate_bps, 0.0
    if played_ns and player.ordinal:
        previous_bps = catalogue.ladders[record.ladder, player.previous_quality].bitrate_bps
        change_bps = abs(bitrate_bps - previous_bps)
    unwatched_bytes = int(size * ((duration_ns - played_ns) / duration_ns) + 0.5)
    totals = video.totals[player.counter_row, player.cell]
    period = video.periods[player.period_row, player.cell]
    _add_segment(totals, played_ns / SECOND, bitrate_bps, change_bps, unwatched_bytes)
    _add_segment(period, played_ns / SECOND, bitrate_bps, change_bps, unwatched_bytes)
    player.buffer_end_ns += duration_ns
    player.previous_quality = player.quality
    player.ordinal += 1


@inline
def _compute_due_ns(video: VideoState, player: Record, ordinal: int, buffer_end_ns: int) -> int:
    """Return when the buffer has space for a segment, and that is known to exist."""
    settings, catalogue = video.settings[0], video.catalogue
    due_ns = buffer_end_ns - (settings.buffer_ns - catalogue.segment_ns[0])
    if catalogue.videos[get_video(catalogue, player.video)].is_live:
        # A viewer reloads the playlist once per segment, counted from joining.
        reload_count = ordinal + 1 - settings.live_segment_count
        due_ns = max(due_ns, player.start_ns + reload_count * catalogue.segment_ns[0])
    return int(due_ns)


@inline
def reserve_request(video: VideoState, player_index: int, now_ns: int) -> None:
    """Reserve the time of the next request, if the player is in a steady state at `now_ns`."""
    player, segment_ns = video.players[player_index], video.catalogue.segment_ns[0]
    due_ns = _compute_due_ns(video, player, player.ordinal + 1, player.buffer_end_ns + segment_ns)
    if due_ns != now_ns + segment_ns or player.ordinal + 1 == player.segment_count:
        return
    if reserve_timer(video.reservations, video.pool[0], due_ns, _get_tag(video, player_index)):
        player.reserved_ns = due_ns


@inline
def schedule_request(video: VideoState, player_index: int, earliest_ns: int) -> bool:
    """Set the next request's timer, or end the playback. Return False if it times out first."""
    player, segment_ns = video.players[player_index], video.catalogue.segment_ns[0]
    due_ns = _compute_due_ns(video, player, player.ordinal + 0, player.buffer_end_ns)
    due_ns = max(due_ns, earliest_ns)
    if is_segment_needed(video, player):
        if due_ns >= get_deadline_ns(video, player):
            return False
    else:
        leave_ns = player.buffer_end_ns - (player.ordinal * segment_ns - player.watch_ns)
        player.is_active = player.ordinal < player.segment_count and due_ns < leave_ns
    player.uses_reservation = player.is_active and due_ns == player.reserved_ns
    if player.is_active and not player.uses_reservation:
        _set_timer(video, unsigned(player_index), due_ns, 0)
    return True
