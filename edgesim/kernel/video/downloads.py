"""The players' events in the event loop: timers, segment requests and finished downloads."""

from edgesim.common.arrays import Array
from edgesim.common.jit import Record, inline, outline, unsigned
from edgesim.common.units import SECOND
from edgesim.kernel import transport
from edgesim.kernel.counters import advance_cursor
from edgesim.kernel.jit import call_c_function, deferred, preload, preload_record
from edgesim.kernel.links import REQUEST, SEGMENT_PREFETCH
from edgesim.kernel.logs import FAILED_LATENCY_NS
from edgesim.kernel.network_state import (
    NEEDS_WAYPOINTS,
    NetworkState,
    create_job,
    free_job,
    get_radio_index,
    log_request,
)
from edgesim.kernel.store import Store, encode_segment_key, get_bucket
from edgesim.kernel.video import cancellation, playback, rules
from edgesim.kernel.video.catalogue import compute_segment_ns, compute_segment_size, get_video
from edgesim.kernel.video.reservations import get_reservation, pop_reservation
from edgesim.kernel.video.segment_index import intern_key, preload_key
from edgesim.kernel.video.state import (
    BOLA_RULE,
    FIXED_RULE,
    PYTHON_RULE,
    WAYPOINT_COUNT,
    VideoState,
)
from edgesim.kernel.video.timers import is_earlier, pop_timer

_PRELOAD_DISTANCE = 3  # In reservations.
_MIN_PRELOAD_RESERVATIONS = 100  # The state of fewer players stays in the CPU's cache.


@inline
def get_next_timer_ns(video: VideoState) -> int:
    return int(min(video.timers[0].due_ns, video.reservations[video.pool[0].ring_head].due_ns))


@inline
def has_free_rows(video: VideoState) -> bool:
    """Return whether one more event would find a free player and enough free item indices."""
    free_item_count = video.segment_index.cursor[0].free_count
    max_new_count = video.settings[0].prefetch_count + 2  # With the request and one preload.
    return bool(video.pool[0].free_count and free_item_count >= max_new_count)


@inline
def _is_measured(net: NetworkState, player: Record) -> bool:
    return bool(player.counter_row >= net.counters.cursor[0].rows_per_block)


@deferred
def add_player(
    net: NetworkState,
    video: VideoState,
    columns: tuple[Array, ...],
    playbacks: Array,
    waypoints: Array,
    row: int,
    now_ns: int,
) -> None:
    """Start the playback of the request `row`, given the chunk's `columns`."""
    cells, items, users, groups, airtimes_ns_per_byte = columns
    index = playback.start_playback(video, items[row], playbacks[row], waypoints, row, now_ns)
    player = video.players[index]
    advance_cursor(net.counters, now_ns)
    player.counter_row = net.counters.cursor[0].counter_row
    player.cell = player.start_cell = cells[row]
    if len(users):
        player.user = users[row]
    if len(groups):
        player.counter_row += 1 + groups[row]
    if len(airtimes_ns_per_byte):
        player.airtime_ns_per_byte = airtimes_ns_per_byte[row]


@inline
def _select_quality(video: VideoState, pool: Record, player_index: int, now_ns: int) -> int:
    settings, player, catalogue = video.settings[0], video.players[player_index], video.catalogue
    record = catalogue.videos[get_video(catalogue, player.video)]
    quality_count, buffer_s = (
        record.quality_count + 0,
        max(player.buffer_end_ns - now_ns, 0) / SECOND,
    )
    if settings.rule == FIXED_RULE:
        quality = settings.fixed_quality + quality_count * (settings.fixed_quality < 0)
        return int(min(max(quality, 0), quality_count - 1))
    if settings.rule == PYTHON_RULE:
        inputs = video.pool[0]
        inputs.buffer_s = buffer_s
        inputs.throughput_bps, inputs.latency_s = rules.compute_estimates(player)
        result = call_c_function(settings.rule_address, (player_index,))
        if not 0 < result <= quality_count:
            pool.has_failed = pool.needs_python = True
            return 0
        return int(result - 1)
    if not player.ordinal:
        return 0
    ladder, segment_s = catalogue.ladders[record.ladder], catalogue.segment_ns[0] / SECOND
    if settings.rule != BOLA_RULE:
        return rules.apply_throughput_rule(player, ladder, quality_count, segment_s, buffer_s)
    max_buffer_ns, edge_distance = settings.buffer_ns, player.ordinal + 0
    if record.is_live:
        max_buffer_ns = min(max_buffer_ns, settings.live_segment_count * catalogue.segment_ns[0])
    else:
        edge_distance = min(edge_distance, player.segment_count - edge_distance)
    return rules.apply_bola(
        player, ladder, quality_count, segment_s, buffer_s, max_buffer_ns / SECOND, edge_distance
    )


@inline
def _get_key(video: VideoState, player: Record, ordinal: int) -> int:
    is_live = video.catalogue.videos[get_video(video.catalogue, player.video)].is_live
    index = player.first_index + ordinal
    return int(encode_segment_key(player.video + 0, index, player.quality + 0, is_live))


@inline
def _intern_segment(
    video: VideoState, store: Store, player: Record, ordinal: int
) -> tuple[int, int]:
    """Return the item index and the size of a segment of the playback, at `player.quality`."""
    record = video.catalogue.videos[get_video(video.catalogue, player.video)]
    index, key = player.first_index + ordinal, _get_key(video, player, ordinal)
    size = compute_segment_size(video.catalogue, record, index, player.quality + 0)
    return intern_key(video.segment_index, store.segment_keys, store.sizes, key, size), size


@inline
def _get_reserved_player(video: VideoState, stage: int) -> int:
    row = get_reservation(video.reservations, video.pool[0], stage * _PRELOAD_DISTANCE)
    return unsigned(video.reservations[row].tag)


@inline
def _preload_requests(store: Store, video: VideoState) -> None:
    """Preload for later reservations in four stages: player, hash slot, bucket, entry."""
    preload_record(video.players, _get_reserved_player(video, 4))
    player = video.players[_get_reserved_player(video, 3)]
    preload_key(video.segment_index, _get_key(video, player, player.ordinal + 0))
    player = video.players[_get_reserved_player(video, 2)]
    if player.uses_reservation:
        item, _ = _intern_segment(video, store, player, player.ordinal + 0)
        player.preloaded_bucket = get_bucket(store, store.caches[player.cell], item)
        preload(store.buckets, player.preloaded_bucket)
        preload(store.segment_keys, item)
        preload(store.sizes, item)
    player = video.players[_get_reserved_player(video, 1)]
    preload(store.entries, store.buckets[player.preloaded_bucket])


@inline
def _log_download(net: NetworkState, player: Record, row: Record, latency_ns: int) -> None:
    if len(net.request_log):
        net.request_log[net.state[0].log_length].playback = player.serial
        log_request(net, row, latency_ns)


@inline
def _handle_timeout(
    net: NetworkState, store: Store, video: VideoState, player_index: int, now_ns: int
) -> None:
    player = video.players[player_index]
    job = player.job
    cancellation.complete_radio_transfers(net, job, now_ns)
    row = net.jobs[job]
    if net.downloads[job].is_finished:  # It arrives too late, as `handle_download` will find.
        return
    net.counters.periods[row.period_row, row.cell].failed += 1
    _log_download(net, player, row, FAILED_LATENCY_NS)
    lost_bytes = cancellation.cancel_request(net, store, job, now_ns)
    playback.abandon_playback(video, player, lost_bytes, _is_measured(net, player))


@outline
def _check_deadline(
    net: NetworkState, store: Store, video: VideoState, player_index: int, now_ns: int
) -> None:
    """Handle a player's timeout timer."""
    pool, player = video.pool[0], video.players[player_index]
    if player.is_active and playback.is_segment_needed(video, player):
        remaining_ns = playback.get_deadline_ns(video, player) - now_ns
        if remaining_ns <= pool.timeout_lead_ns:
            # A transfer can be cancelled only on a link that has no job from the future.
            net.state[0].is_origin_fifo, pool.timeout_lead_ns = False, 0
        if remaining_ns:
            playback.set_timeout(video, player_index, now_ns)
            return
        _handle_timeout(net, store, video, player_index, now_ns)
    player.has_timeout = False
    playback.release_player(video, player_index)


@inline
def _follow_waypoints(video: VideoState, player_index: int, now_ns: int) -> bool:
    """Move the player to its cell at `now_ns`. Return False if its waypoints end earlier."""
    player = video.players[player_index]
    if now_ns >= video.waypoints[player_index, WAYPOINT_COUNT - 1].stop_ns:
        return False
    while now_ns >= video.waypoints[player_index, player.waypoint].stop_ns:
        player.waypoint += 1
    waypoint = video.waypoints[player_index, player.waypoint]
    player.cell, player.airtime_ns_per_byte = waypoint.cell, waypoint.airtime_ns_per_byte
    return True


@deferred
def create_request(
    net: NetworkState, store: Store, video: VideoState, player_index: int, now_ns: int
) -> int:
    """Select the quality of the player's next segment, and return the job that requests it."""
    state, player = net.state[0], video.players[player_index]
    record = video.catalogue.videos[get_video(video.catalogue, player.video)]
    quality = _select_quality(video, store.pool[0], player_index, now_ns)
    player.prefetched_ordinal *= quality == player.quality
    player.quality, ordinal = quality, player.ordinal + 0
    item, size = _intern_segment(video, store, player, ordinal)
    job = create_job(net, REQUEST, player.cell, item, size, now_ns)
    row = net.jobs[job]
    row.counter_row, row.user = player.counter_row, player.user
    row.airtime_ns_per_byte, row.serial = player.airtime_ns_per_byte, state.request_count
    state.request_count += 1
    # The deadline is the segment's duration, as `deadline_ns_per_byte` is 1.
    row.deadline_bytes = compute_segment_ns(video.catalogue, record, ordinal)
    player.job, player.period_row, net.downloads[job].player = job, row.period_row, player_index
    state.started_video_bytes, player.nominal_bytes = player.nominal_bytes, 0
    if not record.is_live:
        video.request_counts[min(ordinal, len(video.request_counts) - 1), player.quality] += 1
    playback.reserve_request(video, player_index, now_ns)
    return job


@deferred
def fire_timer(net: NetworkState, store: Store, video: VideoState, now_ns: int) -> int:
    """Handle the earliest timer. Return its player if that requests a segment now, or else 0."""
    pool, root = video.pool[0], video.timers[0]
    is_reserved = is_earlier(video.reservations[pool.ring_head], root.due_ns, root.tag)
    tag = video.reservations[pool.ring_head].tag if is_reserved else root.tag
    player_index, is_timeout = unsigned(tag), tag & playback.TIMEOUT_FLAG != 0
    player, is_request = video.players[player_index], not is_timeout
    if is_reserved:
        is_request = player.reserved_ns == now_ns and player.uses_reservation
    if is_request and len(video.waypoints) and not _follow_waypoints(video, player_index, now_ns):
        net.state[0].status = NEEDS_WAYPOINTS
        return unsigned(0)
    if is_reserved:
        pop_reservation(video.reservations, pool)
        if player.reserved_ns == now_ns:
            player.reserved_ns, player.uses_reservation = -1, False
        if pool.ring_count > _MIN_PRELOAD_RESERVATIONS:
            _preload_requests(store, video)
    else:
        pop_timer(video.timers, pool)
        preload_record(video.players, unsigned(root.tag))
    if is_timeout:
        _check_deadline(net, store, video, player_index, now_ns)
    return player_index if is_request else unsigned(0)


@deferred
def prefetch_segments(
    net: NetworkState, store: Store, video: VideoState, player_index: int, now_ns: int
) -> None:
    """Make the player's cell fetch the segments after the one that it has just requested."""
    settings, player, catalogue = video.settings[0], video.players[player_index], video.catalogue
    cell = unsigned(player.cell)
    if net.links[get_radio_index(net, cell)].is_down:
        return
    last_ordinal = min(player.ordinal + settings.prefetch_count, player.segment_count - 1)
    if catalogue.videos[get_video(catalogue, player.video)].is_live:
        newest_index = now_ns // catalogue.segment_ns[0] + settings.live_segment_count - 1
        last_ordinal = min(last_ordinal, newest_index - player.first_index)
    for ordinal in range(max(player.ordinal, player.prefetched_ordinal) + 1, last_ordinal + 1):
        player.prefetched_ordinal = ordinal
        item, _ = _intern_segment(video, store, player, ordinal)
        job, entry = transport.create_prefetch(net, store, SEGMENT_PREFETCH, cell, item, now_ns)
        if job:
            net.jobs[job].counter_row = player.counter_row
            transport.fetch_item(net, store, job, entry, now_ns)


@deferred
def handle_download(net: NetworkState, video: VideoState, now_ns: int) -> None:
    """Pass the first request of the finished list to its player, and free the job."""
    state = net.state[0]
    job = state.finished_head
    row, download = net.jobs[job], net.downloads[job]
    state.finished_head = row.sibling
    player_index, elapsed_ns = download.player, row.key
    player = video.players[player_index]
    _log_download(net, player, row, elapsed_ns)
    free_job(net, job)
    player.job, lost_bytes, is_measured = 0, 0, _is_measured(net, player)
    earliest_ns = row.request_ns + elapsed_ns
    is_late = playback.is_segment_needed(video, player) and (
        earliest_ns > playback.get_deadline_ns(video, player)
    )
    if elapsed_ns == FAILED_LATENCY_NS:
        earliest_ns = now_ns + video.settings[0].retry_ns
    elif is_late:
        lost_bytes = row.delivered_bytes
    else:
        latency_ns = download.latency_ns + 2 * net.links[get_radio_index(net, row.cell)].delay_ns
        transfer_s = max(elapsed_ns - latency_ns, 1) / SECOND
        size = row.delivered_bytes
        rules.update_estimates(player, video.settings[0], size, transfer_s, latency_ns / SECOND)
        playback.buffer_segment(video, player, size, earliest_ns, is_measured)
    if is_late or not playback.schedule_request(video, player_index, earliest_ns):
        playback.abandon_playback(video, player, lost_bytes, is_measured)
    playback.release_player(video, player_index)
