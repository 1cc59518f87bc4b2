"""Failures of links that have transfers in progress."""

from edgesim.common.jit import Record, inline
from edgesim.kernel import links, radio, transport
from edgesim.kernel.event_queue import schedule_link
from edgesim.kernel.jit import entry_point
from edgesim.kernel.link_rates import interrupt_link
from edgesim.kernel.links import REQUEST
from edgesim.kernel.network_state import (
    NetworkState,
    free_job,
    record_cell_bytes,
    record_link_bytes,
)


@inline
def _drop_unsent_bytes(
    net: NetworkState, link_index: int, row: Record, ns_per_byte: float, now_ns: int
) -> int:
    """Remove the unsent bytes of an interrupted job from its link's count, and return them."""
    unsent_bytes = int(min(int(row.key / ns_per_byte + 0.5), row.size))
    record_link_bytes(net, link_index, row, -unsent_bytes, now_ns)
    net.meters.links[link_index].drained_bytes = net.links[link_index].accepted_bytes
    return unsent_bytes


@inline
def _fail_radio(net: NetworkState, link_index: int, now_ns: int) -> None:
    link = net.links[link_index]
    radio.complete_due_transfers(net, link, now_ns)
    was_scheduled = link.message_count != 0
    job = interrupt_link(net, link_index, now_ns)
    while job:
        row = net.jobs[job]
        next_job = row.sibling
        has_airtime = row.kind == REQUEST and net.state[0].has_radio_model
        ns_per_byte = row.airtime_ns_per_byte if has_airtime else link.ns_per_byte
        unsent_bytes = _drop_unsent_bytes(net, link_index, row, ns_per_byte, now_ns)
        if row.kind == REQUEST:
            radio.fail_request(net, job)
        else:
            record_cell_bytes(net, row, -unsent_bytes)
            link.message_count -= 1
            free_job(net, job)
        job = next_job
    if was_scheduled:
        radio.schedule_radio(net, link_index)


@entry_point
def fail_link(net: NetworkState, link_index: int, now_ns: int) -> None:
    """Take a link down. Jobs in its propagation queue still arrive, and the others are lost."""
    link = net.links[link_index]
    link.is_down = True
    if link_index > net.state[0].upstream_queue:
        _fail_radio(net, link_index, now_ns)
        return
    job = interrupt_link(net, link_index, now_ns)
    while job:
        row = net.jobs[job]
        next_job = row.sibling
        unsent_bytes = _drop_unsent_bytes(net, link_index, row, link.ns_per_byte, now_ns)
        if link.leaves_origin:
            net.counters.totals[row.counter_row, row.cell].origin_bytes -= unsent_bytes
        elif row.hop == row.first_hop:
            # Handling the loss subtracts the whole item, so the sent part is added here.
            record_cell_bytes(net, row, row.size - unsent_bytes)
        transport.report_loss(net, job, now_ns)
        job = next_job
    schedule_link(net.event_queue, link_index, links.get_next_arrival_ns(link, net.jobs))
