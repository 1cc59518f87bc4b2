"""The radio link, where a request finishes.

Radio completions are evaluated lazily. A radio is in the event queue only while it has a message,
or in a run with video, where each completion leads to the next request.
"""

from edgesim.common.jit import Record, inline, unsigned
from edgesim.common.units import NEVER_NS
from edgesim.kernel import links
from edgesim.kernel.counters import is_measured, record_duration
from edgesim.kernel.event_queue import schedule_link
from edgesim.kernel.jit import deferred, entry_point
from edgesim.kernel.links import REQUEST
from edgesim.kernel.logs import FAILED_LATENCY_NS
from edgesim.kernel.network_state import (
    NetworkState,
    deliver_message,
    free_job,
    get_radio_index,
    log_request,
    record_link_bytes,
    start_checked_transfer,
)
from edgesim.kernel.split_requests import finish_slice
from edgesim.kernel.transport import defer_transfer


@inline
def _release_request(net: NetworkState, job: int, latency_ns: int) -> None:
    """Log and free a finished request, or pass it to its player with `latency_ns` as its key."""
    row, state = net.jobs[job], net.state[0]
    if len(net.downloads):
        row.key, row.sibling, state.finished_head = latency_ns, state.finished_head, job
        net.downloads[job].is_finished = True
    else:
        log_request(net, row, latency_ns)
        free_job(net, job)


@inline
def _is_abandoned(net: NetworkState, job: int) -> bool:
    return len(net.downloads) != 0 and not net.downloads[job].player


@inline
def _finish_request(net: NetworkState, radio: Record, job: int, sent_ns: int) -> None:
    row, counters = net.jobs[job], net.counters
    latency_ns = sent_ns - row.request_ns + 2 * radio.delay_ns
    totals = counters.totals[row.counter_row, row.cell]
    period = counters.periods[row.period_row, row.cell]
    totals.served += 1
    totals.latency_ns += latency_ns
    deadlines = net.deadline_ns_per_byte
    deadline_ns_per_byte = deadlines[unsigned(min(row.item, len(deadlines) - 1))]
    totals.satisfied += latency_ns <= row.deadline_bytes * deadline_ns_per_byte + 0.5
    period.latency_s += latency_ns * 1e-9
    if is_measured(counters, row):
        record_duration(counters.latency_bins, latency_ns)
    _release_request(net, job, latency_ns)


@inline
def _record_failure(net: NetworkState, job: int) -> None:
    row = net.jobs[job]
    if _is_abandoned(net, job):  # Its failure was recorded then.
        free_job(net, job)
        return
    net.counters.periods[row.period_row, row.cell].failed += 1
    _release_request(net, job, FAILED_LATENCY_NS)


@inline
def fail_request(net: NetworkState, job: int) -> None:
    if net.jobs[job].parent:
        job = finish_slice(net, job, True)
    if job:
        _record_failure(net, job)


@inline
def complete_due_transfers(net: NetworkState, radio: Record, now_ns: int) -> None:
    while radio.next_completion_ns <= now_ns:
        sent_ns = radio.next_completion_ns
        job = links.pop_next_transfer(radio, net.jobs)
        if net.jobs[job].kind == REQUEST:
            _finish_request(net, radio, job, sent_ns)
        else:
            links.start_propagation(radio, net.jobs, job, sent_ns)


@deferred
def schedule_radio(net: NetworkState, link_index: int) -> None:
    """Schedule the radio's next arrival if it has a message, and unschedule it otherwise."""
    radio = net.links[link_index]
    due_ns = links.get_next_arrival_ns(radio, net.jobs) if radio.message_count else NEVER_NS
    schedule_link(net.event_queue, link_index, due_ns)


@deferred
def handle_arrival(net: NetworkState, link_index: int, job: int, now_ns: int) -> None:
    """Handle `job`, which has left a radio whose next arrival is already scheduled."""
    radio = net.links[link_index]
    if net.jobs[job].kind == REQUEST:
        _finish_request(net, radio, job, now_ns - radio.delay_ns)
    else:
        radio.message_count -= 1
        deliver_message(net, job)
        schedule_radio(net, link_index)


@inline
def send_to_user(net: NetworkState, job: int, now_ns: int) -> None:
    """Queue a request whose item is at its cell on the radio."""
    if net.jobs[job].parent:
        job = finish_slice(net, job, False)
        if not job:
            return
        if net.jobs[job].is_lost:
            _record_failure(net, job)
            return
    row = net.jobs[job]
    link_index = get_radio_index(net, unsigned(row.cell))
    radio = net.links[link_index]
    if radio.has_latency and defer_transfer(net, link_index, unsigned(job), now_ns):
        return
    if radio.is_down or _is_abandoned(net, job):
        _record_failure(net, job)
        return
    if len(net.downloads):
        net.downloads[job].link_index = link_index
    row.size = row.delivered_bytes
    complete_due_transfers(net, radio, now_ns)
    record_link_bytes(net, link_index, row, row.size, now_ns)
    ns_per_byte = row.airtime_ns_per_byte if net.state[0].has_radio_model else radio.ns_per_byte
    service_ns = links.compute_service_ns(row.size, ns_per_byte)
    if service_ns:
        start_checked_transfer(net, link_index, job, service_ns, now_ns)
    else:
        _finish_request(net, radio, job, now_ns)
    if radio.message_count:
        schedule_radio(net, link_index)


@entry_point
def complete_all_transfers(net: NetworkState, now_ns: int) -> None:
    """Complete the transfers that are due by `now_ns` on each radio that is evaluated lazily."""
    for link_index in range(get_radio_index(net, unsigned(0)), len(net.links)):
        if not net.links[link_index].message_count:
            complete_due_transfers(net, net.links[link_index], now_ns)
