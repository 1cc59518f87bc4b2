"""The event loop: requests go upstream through the caches, and items come back over the links."""

from edgesim.common.arrays import Array
from edgesim.common.jit import Record, inline, unsigned
from edgesim.common.units import NEVER_NS
from edgesim.kernel import link_rates, links, radio, transport
from edgesim.kernel.accesses import DELETE, READ, READ_ONLY, WRITE, get_delivered_bytes
from edgesim.kernel.admission import apply_admission
from edgesim.kernel.counters import is_measured
from edgesim.kernel.event_queue import ROOT, schedule_link
from edgesim.kernel.eviction import (
    DELAYED_HIT,
    HIT,
    MISS,
    REJECTED,
    admit_entry,
    get_fetch_bytes,
    look_up_item,
    prepare_lookup,
    update_lifetime,
)
from edgesim.kernel.hops import DEAD_END, ORIGIN
from edgesim.kernel.jit import deferred, entry_point
from edgesim.kernel.links import (
    CANCELLED,
    CORE_CACHE,
    DEFERRED_ON_RADIO,
    FETCH,
    JOINED_FETCH,
    MESSAGE,
    OWN_CACHE,
    PREFETCH,
    REQUEST,
    SEGMENT_PREFETCH,
    UPDATE,
)
from edgesim.kernel.network_state import (
    LOG_FULL,
    NEEDS_REQUESTS,
    POLICY_FAILED,
    POOL_EXHAUSTED,
    RUNNING,
    TIME_REACHED,
    NetworkState,
    create_job,
    deliver_message,
    free_job,
    get_neighbour_link_index,
    get_radio_index,
    get_requesting_cache_index,
    record_cell_bytes,
)
from edgesim.kernel.policies.random import draw_uniform
from edgesim.kernel.policies.table import PLANNED
from edgesim.kernel.scorer import observe_request
from edgesim.kernel.split_requests import attach_slice
from edgesim.kernel.store import (
    HAS_WAITERS,
    IN_FLIGHT,
    Store,
    clear_flags,
    get_predicted_item,
    is_cacheable,
    is_live_segment,
    preload_requests,
)
from edgesim.kernel.video import downloads
from edgesim.kernel.video.state import VideoState

MAX_ALLOCATIONS_PER_EVENT = 2  # Of jobs, and of entries, without the prefetches of next segments.


@inline
def _add_waiter(net: NetworkState, store: Store, entry: int, job: int) -> None:
    row, waiters = store.entries[entry], store.waiters[entry]
    net.jobs[job].sibling = 0
    if row.flags & HAS_WAITERS:
        net.jobs[waiters.last_job].sibling = job
    else:
        waiters.first_job = job
    waiters.last_job = job
    row.flags |= HAS_WAITERS


@inline
def _get_first_waiter(store: Store, entry: int) -> int:
    has_waiters = store.entries[entry].flags & HAS_WAITERS
    return unsigned(store.waiters[entry].first_job if has_waiters else 0)


@inline
def may_copy_item(net: NetworkState, store: Store, cache: Record, row: Record) -> bool:
    """Return whether the copy rule offers the item of the job `row` to `cache`."""
    state = net.state[0]
    if store.entries[row.entry].weight > cache.capacity or not cache.capacity:
        return False  # The cache has shrunk while the item was in flight.
    if row.kind == UPDATE or (cache.policy == PLANNED and not cache.acts_as_lru):
        return True  # The copy rule applies neither to writes nor to a placement's cache.
    if state.copies_one_level:
        return not row.is_copied_upstream
    return bool(state.copy_probability == 1 or draw_uniform(cache) < state.copy_probability)


@deferred
def _prefetch_next_item(net: NetworkState, store: Store, cell: int, now_ns: int) -> None:
    cache = store.caches[cell]
    cache.is_prefetching = False
    while cache.plan_index < cache.plan_stop and now_ns < net.state[0].end_ns:
        item = store.plan_items[cache.plan_index]
        cache.plan_index += 1
        if store.sizes[item] > cache.prefetch_allowance_bytes:
            continue
        job, entry = transport.create_prefetch(net, store, PREFETCH, cell, item, now_ns)
        if job:
            cache.prefetch_allowance_bytes -= net.jobs[job].size
            transport.fetch_item(net, store, job, entry, now_ns)
            cache.is_prefetching = True
            return


@deferred
def _apply_access(net: NetworkState, store: Store, job: int, access: Record) -> None:
    row = net.jobs[job]
    update_lifetime(store, row.item, access)
    row.delivered_bytes = get_delivered_bytes(access, row.size)
    if not access.is_conditional:
        row.deadline_bytes = row.delivered_bytes
    if access.is_continued or net.state[0].open_request:
        attach_slice(net, job, access.is_continued)


@inline
def _count_request(totals: Record, period: Record, outcome: int) -> None:
    totals.requests += 1
    period.requests += 1
    if outcome == HIT:
        totals.hits += 1
        period.hits += 1
    elif outcome == DELAYED_HIT:
        totals.delayed_hits += 1


@inline
def _record_request(net: NetworkState, row: Record, outcome: int) -> None:
    """Count the bytes of the job `row`, and count its request unless another slice follows."""
    totals = net.counters.totals[row.counter_row, row.cell]
    period = net.counters.periods[row.period_row, row.cell]
    delivered_bytes = row.delivered_bytes
    totals.requested_bytes += delivered_bytes
    period.requested_bytes += delivered_bytes
    if outcome == HIT:
        totals.hit_bytes += delivered_bytes
    if not row.parent:
        row.outcome = outcome
        _count_request(totals, period, outcome)
        return
    parent = net.jobs[row.parent]
    parent.outcome = max(parent.outcome, outcome)
    if not net.state[0].open_request:
        _count_request(totals, period, unsigned(parent.outcome))


@inline
def _report_request(net: NetworkState, store: Store, row: Record, is_hit: bool) -> None:
    """Report a request to the scorer; of a playback, only the first."""
    size = net.state[0].started_video_bytes if len(net.downloads) else store.sizes[row.item]
    if size or not len(net.downloads):
        item = get_predicted_item(store, row.item)
        observe_request(store.pool[0], store.scorer[0], row, item, size, is_hit)


@inline
def _handle_request(
    net: NetworkState, store: Store, job: int, operation: int, is_plain: bool, now_ns: int
) -> bool:
    """Look up the job's item in its cell. Return whether it is a write that must be admitted.

    If `is_plain`, the job reads a whole item, and no admission policy or scorer applies.
    """
    row = net.jobs[job]
    cell = unsigned(row.cell)
    cache, is_down = store.caches[cell], net.links[get_radio_index(net, cell)].is_down
    if is_down or operation >= WRITE:
        skips_lookup = is_down or operation == DELETE
        prepare_lookup(store, cache, None, row.item, operation, skips_lookup)
        if skips_lookup:
            if operation >= WRITE:
                free_job(net, job)
            else:
                _record_request(net, row, unsigned(REJECTED))
                radio.fail_request(net, job)
            return False
    outcome, entry = look_up_item(store, cache, cache.policy, row.item)
    if not is_plain:
        if cache.has_scorer and operation != WRITE and is_cacheable(store, row.item):
            _report_request(net, store, row, outcome == HIT)
        if cache.has_admission:
            entry = apply_admission(store, cache, (outcome, entry), operation, row.item, row)
        if operation == WRITE:
            if entry and outcome != DELAYED_HIT:  # A fetch in flight brings the new value.
                row.kind, row.entry = UPDATE, entry
                row.first_hop = row.destination_hop = row.hop = 0
                return True
            free_job(net, job)
            return False
        # A cache that does not store the item forwards the request as it is.
        row.size = get_fetch_bytes(store, entry, row.item) if entry else row.delivered_bytes
        if operation == READ_ONLY and outcome == MISS and entry:
            clear_flags(store, cache, entry, IN_FLIGHT)
            entry = unsigned(0)
    if outcome == HIT:
        _record_request(net, row, unsigned(HIT))
        row.source = OWN_CACHE
        radio.send_to_user(net, job, now_ns)
    elif outcome == DELAYED_HIT and net.state[0].collapses_requests:
        _record_request(net, row, unsigned(DELAYED_HIT))
        row.source = JOINED_FETCH
        _add_waiter(net, store, entry, job)
    else:
        _record_request(net, row, unsigned(MISS))
        transport.fetch_item(net, store, job, entry if outcome == MISS else unsigned(0), now_ns)
    return False


@inline
def _look_up_in_core(net: NetworkState, store: Store, job: int, now_ns: int) -> bool:
    """Return whether the cache at the job's hop has its item. Otherwise queue or forward it."""
    row = net.jobs[job]
    hop = net.hops[row.hop]
    cache = store.caches[hop.cache_index]
    outcome, entry = look_up_item(store, cache, cache.policy, row.item)
    if cache.has_admission:
        entry = apply_admission(store, cache, (outcome, entry), unsigned(READ), row.item, row)
    fetch_bytes = get_fetch_bytes(store, entry, row.item)
    if outcome == MISS:
        store.waiters[entry].routing_id = hop.routing_id
    elif outcome == DELAYED_HIT and not net.state[0].collapses_requests:
        entry = unsigned(0)
    # A job waits only for a fetch under the same routing, or two caches could deadlock.
    row.is_copied_upstream = (
        outcome != HIT and entry != 0 and store.waiters[entry].routing_id == hop.routing_id
    )
    if outcome == HIT:
        row.source = CORE_CACHE
    if is_measured(net.counters, row):
        totals = net.counters.core_totals[hop.cache_index - net.state[0].cell_count]
        totals.requests += 1
        totals.requested_bytes += row.size
        if outcome == HIT:
            totals.hits += 1
            totals.hit_bytes += row.size
        elif outcome == MISS or not row.is_copied_upstream:
            totals.upstream_bytes += fetch_bytes if row.is_copied_upstream else row.size
    if row.is_copied_upstream:
        _add_waiter(net, store, entry, job)
        if outcome == DELAYED_HIT:
            row.source = JOINED_FETCH
            return False
        requester, job = job, create_job(net, FETCH, row.cell, row.item, fetch_bytes, now_ns)
        if len(net.downloads):
            net.downloads[requester].fetch = job
        fetch = net.jobs[job]
        fetch.counter_row, fetch.sequence_number = row.counter_row, row.sequence_number
        fetch.first_hop, fetch.entry = row.first_hop, entry
        fetch.user, fetch.source = row.user, row.source
        fetch.hop = fetch.destination_hop = row.hop
    if outcome != HIT:
        transport.forward_upstream(net, job, now_ns)
    return outcome == HIT


@deferred
def _handle_loss(net: NetworkState, store: Store, job: int, now_ns: int) -> None:
    """Retry a cell's fetch if its route has changed. Otherwise fail the job and its waiters."""
    row = net.jobs[job]
    kind, cache = row.kind, store.caches[get_requesting_cache_index(net, row)]
    if len(net.downloads):
        net.downloads[job].fetch = 0
    if kind != FETCH:
        record_cell_bytes(net, row, -row.size)
    if kind == MESSAGE:
        free_job(net, job)
        return
    if kind != FETCH and row.first_hop != net.first_hops[row.cell]:
        totals = net.counters.totals[row.counter_row, row.cell]
        totals.neighbour_hits -= kind == REQUEST and not (row.first_hop or row.parent)
        row.is_copied_upstream = False
        transport.fetch_from_core(net, job, now_ns)
        return
    row.sibling = _get_first_waiter(store, row.entry)
    if row.entry:
        clear_flags(store, cache, row.entry, IN_FLIGHT | HAS_WAITERS)
    if kind != REQUEST:
        first_waiter = row.sibling
        free_job(net, job)
        job = first_waiter
    while job:
        next_job = net.jobs[job].sibling
        if kind == FETCH:
            transport.report_loss(net, job, now_ns)
        else:
            radio.fail_request(net, job)
        job = next_job
    if kind == PREFETCH:
        cache.prefetch_allowance_bytes += row.size
        _prefetch_next_item(net, store, cache.cache_index, now_ns)


@deferred
def _resume_transfer(net: NetworkState, job: int, now_ns: int) -> None:
    """Start the transfer of a job that has waited for its link's latency."""
    if net.jobs[job].deferral == DEFERRED_ON_RADIO:
        radio.send_to_user(net, job, now_ns)
    else:
        net.jobs[job].hop += 1
        transport.forward_downstream(net, job, now_ns)


@inline
def _handle_upstream_arrival(net: NetworkState, store: Store, now_ns: int) -> None:
    job = transport.pop_upstream_job(net)
    row = net.jobs[job]
    if row.deferral:
        _resume_transfer(net, job, now_ns)
        return
    role = net.hops[row.hop].role
    if row.is_lost or role == DEAD_END:
        _handle_loss(net, store, job, now_ns)
    elif not row.first_hop:
        transport.send_over_link(net, get_neighbour_link_index(net, row.cell), job, now_ns)
    elif role == ORIGIN or _look_up_in_core(net, store, job, now_ns):
        transport.forward_downstream(net, job, now_ns)


@inline
def _admit_response(net: NetworkState, store: Store, job: int) -> int:
    """Offer the job's item to the requesting cache. Return the head of the list of recipients."""
    row = net.jobs[job]
    row.sibling = _get_first_waiter(store, row.entry)
    if row.entry:
        cache = store.caches[get_requesting_cache_index(net, row)]
        if len(net.downloads) and cache.policy == PLANNED:
            is_unrequested = row.kind == SEGMENT_PREFETCH and not row.sibling
            store.pool[0].is_transient_arrival = is_unrequested or is_live_segment(store, row.item)
        may_copy = may_copy_item(net, store, cache, row)
        admit_entry(store, cache, cache.policy, row.entry, may_copy, True)
    if row.kind == REQUEST:
        if row.source == CORE_CACHE and not row.parent:
            net.counters.totals[row.counter_row, row.cell].core_hits += 1
        return job
    first_waiter: int = row.sibling
    if row.kind == FETCH:  # The first waiter caused the fetch. The others are delayed hits.
        net.jobs[first_waiter].source = row.source
        if len(net.downloads):
            net.downloads[first_waiter].latency_ns += net.downloads[job].latency_ns
            net.downloads[first_waiter].fetch = 0
    free_job(net, job)
    return first_waiter


@inline
def _handle_downstream_arrival(net: NetworkState, store: Store, job: int, now_ns: int) -> None:
    row = net.jobs[job]
    if row.hop != row.destination_hop:
        transport.forward_downstream(net, job, now_ns)
        return
    kind, cell = row.kind, unsigned(row.cell)
    if kind == MESSAGE:
        deliver_message(net, job)
        return
    job = _admit_response(net, store, job)
    while job:
        next_job = net.jobs[job].sibling
        if kind == FETCH:
            transport.forward_downstream(net, job, now_ns)
        else:
            radio.send_to_user(net, job, now_ns)
        job = next_job
    if kind == PREFETCH:
        _prefetch_next_item(net, store, cell, now_ns)


@entry_point
def run_events(
    net: NetworkState,
    store: Store,
    video: VideoState,
    times_ns: Array,
    cells: Array,
    items: Array,
    users: Array,
    groups: Array,
    airtimes_ns_per_byte: Array,
    access_codes: Array,
    access_table: Array,
    playbacks: Array,
    waypoints: Array,
    until_ns: int,
) -> int:
    """Process network events at or before `until_ns`, and requests before it. Return the status."""
    state, pool, next_event = net.state[0], store.pool[0], net.event_queue[ROOT]
    if state.chunk_index == len(times_ns):
        return NEEDS_REQUESTS
    request_ns = times_ns[state.chunk_index]
    is_plain = not (len(users) or len(groups) or len(airtimes_ns_per_byte) or len(access_codes))
    has_video = len(video.players) != 0
    state.status = RUNNING
    while state.status == RUNNING:
        if pool.needs_python:
            return POLICY_FAILED if pool.has_failed else LOG_FULL
        if min(state.free_count, pool.free_count) < state.min_free_count:
            return POOL_EXHAUSTED
        if has_video:
            if state.finished_head:
                downloads.handle_download(net, video, pool.now_ns)
                continue
            if not downloads.has_free_rows(video):
                return POOL_EXHAUSTED
            request_ns = min(
                times_ns[unsigned(state.chunk_index)], downloads.get_next_timer_ns(video)
            )
        if min(next_event.due_ns, request_ns) >= state.next_trace_step_ns and (
            link_rates.advance_traces(net, request_ns, until_ns)
        ):
            continue
        if next_event.due_ns <= request_ns:
            if next_event.due_ns > until_ns:
                return TIME_REACHED
            now_ns, link_index = next_event.due_ns, unsigned(next_event.link_index)
            pool.now_ns = now_ns
            if link_index == state.upstream_queue:
                _handle_upstream_arrival(net, store, now_ns)
                continue
            link = net.links[link_index]
            job = links.pop_next_arrival(link, net.jobs)
            schedule_link(net.event_queue, link_index, links.get_next_arrival_ns(link, net.jobs))
            if has_video and net.jobs[job].kind == CANCELLED:
                free_job(net, job)
                continue
            if link_index > state.upstream_queue:
                radio.handle_arrival(net, link_index, job, now_ns)
                continue
        else:
            if request_ns >= until_ns:
                return TIME_REACHED
            index, operation, player = unsigned(state.chunk_index), unsigned(READ), unsigned(0)
            pool.now_ns = now_ns = request_ns
            if has_video and downloads.get_next_timer_ns(video) == now_ns:
                player = unsigned(downloads.fire_timer(net, store, video, now_ns))
                if not player:
                    continue
                job = unsigned(downloads.create_request(net, store, video, player, now_ns))
                cache = store.caches[net.jobs[job].cell]
                is_plain = not (cache.has_admission or cache.has_scorer)
            else:
                state.chunk_index += 1
                if state.chunk_index == len(times_ns):
                    state.status = NEEDS_REQUESTS
                else:
                    request_ns = times_ns[unsigned(index + 1)]
                if has_video:
                    columns = cells, items, users, groups, airtimes_ns_per_byte
                    downloads.add_player(net, video, columns, playbacks, waypoints, index, now_ns)
                    continue
                preload_requests(store, cells, items, index + 0, True)
                item = items[index]
                job = create_job(net, REQUEST, cells[index], item, store.sizes[item], now_ns)
                if not is_plain:
                    row = net.jobs[job]
                    code = access_codes[index] if len(access_codes) else unsigned(0)
                    access = access_table[code]
                    operation = unsigned(access.operation)
                    if len(users):
                        row.user, row.serial = users[index], state.request_count
                        state.request_count += operation < WRITE and not access.is_continued
                    if len(groups):
                        row.counter_row += 1 + groups[index]
                    if len(airtimes_ns_per_byte):
                        row.airtime_ns_per_byte = airtimes_ns_per_byte[index]
                    if code or state.open_request:
                        _apply_access(net, store, job, access)
            if not _handle_request(net, store, job, operation, is_plain, now_ns):
                if player and video.settings[0].prefetch_count:
                    downloads.prefetch_segments(net, store, video, player, now_ns)
                continue
        # One call site, because inlining the admission of every policy dominates compile time.
        _handle_downstream_arrival(net, store, job, now_ns)
    return int(state.status)


@entry_point
def start_prefetching(net: NetworkState, store: Store, now_ns: int) -> None:
    """Start the plan of each cell that is not prefetching. Each needs a free job and entry."""
    store.pool[0].now_ns = now_ns
    for cell in range(net.state[0].cell_count):
        if not store.caches[cell].is_prefetching:
            _prefetch_next_item(net, store, unsigned(cell), now_ns)


@entry_point
def send_message(
    net: NetworkState, kind: int, cell: int, size: int, serial: int, now_ns: int
) -> None:
    """Send `size` bytes without an item over a cell's backhaul or radio. It needs a free job."""
    cell = unsigned(cell)
    link_index = cell if kind == MESSAGE else get_radio_index(net, cell)
    link = net.links[link_index]
    if link.is_down:
        return
    job = create_job(net, kind, cell, 0, size, now_ns)
    row = net.jobs[job]
    row.serial = serial
    row.first_hop = row.hop = row.destination_hop = net.first_hops[cell]
    record_cell_bytes(net, row, size)
    if kind != MESSAGE:
        radio.complete_due_transfers(net, link, now_ns)
        link.message_count += 1
    transport.send_over_link(net, link_index, job, now_ns)
    if kind != MESSAGE:
        radio.schedule_radio(net, link_index)


@entry_point
def fill_event_queue(net: NetworkState) -> None:
    """Schedule every link but the radios in a new event queue."""
    upstream_queue = net.state[0].upstream_queue
    for link_index in range(upstream_queue):
        due_ns = links.get_next_arrival_ns(net.links[link_index], net.jobs)
        schedule_link(net.event_queue, unsigned(link_index), due_ns)
    first_job = net.links[upstream_queue].heap_root
    due_ns = net.jobs[first_job].key if first_job else NEVER_NS
    schedule_link(net.event_queue, upstream_queue, due_ns)
