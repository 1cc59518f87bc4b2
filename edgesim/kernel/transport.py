"""Forwarding of jobs along their routes: upstream as requests, and downstream with their items."""

from edgesim.common.jit import inline, unsigned
from edgesim.common.units import NEVER_NS
from edgesim.kernel import heap, links
from edgesim.kernel.event_queue import schedule_link
from edgesim.kernel.eviction import get_fetch_bytes, is_fresh, mark_in_flight
from edgesim.kernel.hops import ORIGIN
from edgesim.kernel.jit import deferred
from edgesim.kernel.link_traces import compute_latency_ns
from edgesim.kernel.links import (
    DEFERRED_ON_RADIO,
    DEFERRED_ON_ROUTE,
    MESSAGE,
    NEIGHBOUR,
    NO_USER,
    NOT_DEFERRED,
    ORIGIN_SERVER,
    REQUEST,
)
from edgesim.kernel.logs import PREFETCH_START
from edgesim.kernel.network_state import (
    NetworkState,
    create_job,
    get_neighbour_link_index,
    get_radio_index,
    record_cell_bytes,
    record_link_bytes,
    start_checked_transfer,
)
from edgesim.kernel.store import IN_FLIGHT, Store, find_entry, log_cache_event


@inline
def _push_upstream_job(net: NetworkState, job: int, arrival_ns: int, is_lost: bool) -> None:
    row, link_index = net.jobs[job], net.state[0].upstream_queue
    row.key = arrival_ns
    row.order = row.sequence_number
    row.is_lost = is_lost
    queue = net.links[link_index]
    queue.heap_root = heap.push_row(net.jobs, queue.heap_root, job)
    if queue.heap_root == job:
        schedule_link(net.event_queue, link_index, arrival_ns)


@inline
def pop_upstream_job(net: NetworkState) -> int:
    """Remove and return the earliest job of the upstream queue."""
    link_index = net.state[0].upstream_queue
    queue = net.links[link_index]
    job: int = queue.heap_root
    queue.heap_root = heap.pop_root(net.jobs, job)
    due_ns = net.jobs[queue.heap_root].key if queue.heap_root else NEVER_NS
    schedule_link(net.event_queue, link_index, due_ns)
    return job


@inline
def report_loss(net: NetworkState, job: int, now_ns: int) -> None:
    """Notify the job's requester of its loss at `now_ns`, in a separate event."""
    _push_upstream_job(net, job, now_ns, True)


@deferred
def defer_transfer(net: NetworkState, link_index: int, job: int, now_ns: int) -> bool:
    """Make `job` wait for the latency of a link's trace, unless it has. Return whether it waits."""
    state, row = net.state[0], net.jobs[job]
    if row.deferral or row.kind >= MESSAGE:
        row.deferral = NOT_DEFERRED
        return False
    latency_ns = compute_latency_ns(net.traces, net.links[link_index], now_ns)
    if latency_ns:
        if len(net.downloads):
            net.downloads[job].latency_ns += latency_ns
        row.deferral = DEFERRED_ON_ROUTE
        if link_index > state.upstream_queue:
            row.deferral, row.sequence_number = DEFERRED_ON_RADIO, state.next_sequence_number
            state.next_sequence_number += 1
        _push_upstream_job(net, job, now_ns + latency_ns, False)
    return latency_ns > 0


@inline
def send_over_link(net: NetworkState, link_index: int, job: int, now_ns: int) -> None:
    link, row = net.links[link_index], net.jobs[job]
    if link.has_latency and defer_transfer(net, unsigned(link_index), unsigned(job), now_ns):
        return
    if link.is_down:
        report_loss(net, job, now_ns)
        return
    if len(net.downloads):
        net.downloads[job].latency_ns += 2 * link.delay_ns
        net.downloads[job].link_index = link_index
    record_link_bytes(net, link_index, row, row.size, now_ns)
    was_propagating = link.propagation_head != 0
    links.complete_due_transfers(link, net.jobs, now_ns)
    service_ns = links.compute_service_ns(row.size, link.ns_per_byte)
    if service_ns:
        start_checked_transfer(net, link_index, job, service_ns, now_ns)
    else:
        links.start_propagation(link, net.jobs, job, now_ns)
    if not was_propagating:  # Otherwise the next arrival is unchanged.
        schedule_link(net.event_queue, link_index, links.get_next_arrival_ns(link, net.jobs))
    if link.leaves_origin:
        net.counters.totals[row.counter_row, row.cell].origin_bytes += row.size


@inline
def forward_downstream(net: NetworkState, job: int, now_ns: int) -> None:
    """Send the job's item from its current hop to the next one towards its cell."""
    row = net.jobs[job]
    row.hop -= 1
    link_index = row.cell if row.hop == row.first_hop else net.hops[row.hop].link_index
    send_over_link(net, link_index, job, now_ns)


@inline
def forward_upstream(net: NetworkState, job: int, now_ns: int) -> None:
    """Send the job from its current hop to the next cache, or to the origin."""
    state, row = net.state[0], net.jobs[job]
    hop = net.hops[row.hop]
    if state.is_origin_fifo and net.hops[hop.upstream_hop].role == ORIGIN:
        # No later request can overtake this one, so it joins the origin's link without an event.
        row.hop = hop.upstream_hop - 1
        send_over_link(net, state.cell_count, job, now_ns + hop.upstream_delay_ns)
    else:
        row.hop = hop.upstream_hop
        _push_upstream_job(net, job, now_ns + hop.upstream_delay_ns, False)


@inline
def fetch_from_core(net: NetworkState, job: int, now_ns: int) -> None:
    row = net.jobs[job]
    row.first_hop = row.destination_hop = row.hop = net.first_hops[row.cell]
    row.source = ORIGIN_SERVER  # Until a core cache serves it.
    record_cell_bytes(net, row, row.size)
    backhaul = net.links[row.cell]
    if backhaul.is_down:
        report_loss(net, job, now_ns)
    else:
        forward_upstream(net, job, now_ns + backhaul.delay_ns)


@deferred
def _fetch_from_neighbour(net: NetworkState, store: Store, job: int, now_ns: int) -> bool:
    """Fetch the job's item from a neighbour that is up and has it. Return whether there is one."""
    row = net.jobs[job]
    for column in range(store.neighbours.shape[1]):
        cell = store.neighbours[row.cell, column]
        cache = store.caches[cell]
        has_item = is_fresh(store, cache, find_entry(store, cache, row.item))
        if has_item and not net.links[get_radio_index(net, cell)].is_down:
            row.first_hop = row.destination_hop = row.hop = 0
            row.source = NEIGHBOUR
            record_cell_bytes(net, row, row.size)
            totals = net.counters.totals[row.counter_row, row.cell]
            totals.neighbour_hits += row.kind == REQUEST and not row.parent
            delay_ns = net.links[get_neighbour_link_index(net, row.cell)].delay_ns
            _push_upstream_job(net, job, now_ns + delay_ns, False)
            return True
    return False


@inline
def fetch_item(net: NetworkState, store: Store, job: int, entry: int, now_ns: int) -> None:
    """Fetch an item that the job's cell lacks. `entry` is its in-flight entry there, or 0."""
    state, row = net.state[0], net.jobs[job]
    row.entry = entry
    row.sequence_number = state.next_sequence_number
    state.next_sequence_number += 1
    has_neighbours = store.neighbours.shape[1]
    if not (has_neighbours and _fetch_from_neighbour(net, store, unsigned(job), now_ns)):
        fetch_from_core(net, job, now_ns)


@inline
def create_prefetch(
    net: NetworkState, store: Store, kind: int, cell: int, item: int, now_ns: int
) -> tuple[int, int]:
    """Return the job and the entry for `fetch_item`; or zeros if the cell needs no `item`."""
    cache = store.caches[cell]
    entry = find_entry(store, cache, item)
    is_present = is_fresh(store, cache, entry) or store.entries[entry].flags & IN_FLIGHT
    entry = unsigned(0) if is_present else mark_in_flight(store, cache, item, entry)
    if not entry:
        return unsigned(0), unsigned(0)
    job = create_job(net, kind, cell, item, get_fetch_bytes(store, entry, item), now_ns)
    net.jobs[job].user = NO_USER
    log_cache_event(store, entry, PREFETCH_START)
    return job, entry
