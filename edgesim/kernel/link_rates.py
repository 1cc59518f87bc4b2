"""Rate changes of links that have transfers in progress, by events and by bandwidth traces."""

from edgesim.common.jit import Record, inline, outline, unsigned
from edgesim.common.units import NEVER_NS
from edgesim.kernel import link_meters, links, radio
from edgesim.kernel.event_queue import ROOT, schedule_link
from edgesim.kernel.jit import deferred, entry_point
from edgesim.kernel.link_traces import get_next_step
from edgesim.kernel.network_state import NetworkState

FOLLOWS_TRACE = -1.0  # In place of an `ns_per_byte`.


@inline
def interrupt_link(net: NetworkState, link_index: int, now_ns: int) -> int:
    """Remove the unfinished transfers from a link, and return the head of their list."""
    link = net.links[link_index]
    links.complete_due_transfers(link, net.jobs, now_ns)
    link_meters.take_samples(net.meters, link, unsigned(link_index), now_ns)
    link_meters.drain_link(net.meters, link, link_index, now_ns)
    return links.interrupt_transfers(link, net.jobs, now_ns)


@outline
def _change_rate(
    net: NetworkState, link_index: int, ns_per_byte: float, resume_ns: int, now_ns: int
) -> None:
    """Continue the transfers of a link at a new rate from `resume_ns` on."""
    link, is_radio = net.links[link_index], link_index > net.state[0].upstream_queue
    if is_radio:
        radio.complete_due_transfers(net, link, now_ns)
    job = interrupt_link(net, link_index, now_ns)
    link.paused_until_ns = resume_ns
    while job:
        next_job = net.jobs[job].sibling
        service_ns = links.compute_service_ns(net.jobs[job].key, ns_per_byte / link.ns_per_byte)
        if service_ns or is_radio:  # A request cannot be in a radio's propagation queue.
            links.start_transfer(link, net.jobs, job, max(service_ns, 1), now_ns)
        else:
            links.start_propagation(link, net.jobs, job, now_ns)
        job = next_job
    link.ns_per_byte = ns_per_byte
    if not is_radio:
        schedule_link(net.event_queue, link_index, links.get_next_arrival_ns(link, net.jobs))
    elif link.message_count:
        radio.schedule_radio(net, link_index)


@inline
def _apply_step(net: NetworkState, cursor: Record, now_ns: int) -> None:
    ns_per_byte, resume_ns = net.traces.steps[cursor.step].ns_per_byte, now_ns
    if not ns_per_byte:
        ns_per_byte, resume_ns = cursor.mean_ns_per_byte, cursor.step_end_ns
    _change_rate(net, unsigned(cursor.link_index), ns_per_byte, resume_ns, now_ns)
    net.links[cursor.link_index].backlog_scale = cursor.mean_ns_per_byte / ns_per_byte


@deferred
def advance_traces(net: NetworkState, request_ns: int, until_ns: int) -> bool:
    """Start the next steps of the traces if they are the next event, and return whether they were.

    They follow the network events of the same time, and precede the next request at `request_ns`.
    """
    state, cursors, due_ns = net.state[0], net.traces.cursors, net.event_queue[ROOT].due_ns
    now_ns = state.next_trace_step_ns
    if due_ns == now_ns or now_ns > until_ns:
        return False
    if min(due_ns, request_ns) == NEVER_NS and until_ns >= NEVER_NS - 1:
        # The run ends unless a radio, which is not in the event queue, is transmitting.
        transfer_count = 0
        for index in range(len(cursors)):
            transfer_count += net.links[cursors[index].link_index].transfer_count
        if not transfer_count:
            return False
    state.next_trace_step_ns = NEVER_NS
    for index in range(len(cursors)):
        cursor = cursors[index]
        if cursor.step_end_ns == now_ns:
            cursor.step = get_next_step(cursor, cursor.step)
            cursor.step_end_ns += net.traces.steps[cursor.step].duration_ns
            if not cursor.is_overridden:
                _apply_step(net, cursor, now_ns)
        state.next_trace_step_ns = min(state.next_trace_step_ns, cursor.step_end_ns)
    return True


@entry_point
def set_link_rate(net: NetworkState, link_index: int, ns_per_byte: float, now_ns: int) -> None:
    """Set the rate of a link, or with `FOLLOWS_TRACE` return it to its trace."""
    link, cursors = net.links[link_index], net.traces.cursors
    if len(cursors) and cursors[link.trace_cursor].link_index == link_index:
        cursors[link.trace_cursor].is_overridden = ns_per_byte != FOLLOWS_TRACE
    elif ns_per_byte == link.ns_per_byte:
        return
    if ns_per_byte == FOLLOWS_TRACE:
        _apply_step(net, cursors[link.trace_cursor], now_ns)
    else:
        _change_rate(net, unsigned(link_index), ns_per_byte, now_ns, now_ns)
        link.backlog_scale = 1
