"""Cancels the request of a viewer who has abandoned a playback, as closing a connection would.

A transfer stops at once if no other request waits for it. A request that is not being transferred,
or whose fetch others need, continues without its player and is dropped at its cell.
"""

from edgesim.common.jit import inline, unsigned
from edgesim.kernel import link_meters, links, radio
from edgesim.kernel.event_queue import schedule_link
from edgesim.kernel.links import CANCELLED, FETCH
from edgesim.kernel.network_state import (
    NetworkState,
    free_job,
    get_requesting_cache_index,
    record_cell_bytes,
    record_link_bytes,
)
from edgesim.kernel.store import HAS_WAITERS, IN_FLIGHT, Store, clear_flags


@inline
def _is_shared(net: NetworkState, store: Store, job: int) -> bool:
    """Return whether a job waits for the fetch `job`, other than the one that caused it."""
    row = net.jobs[job]
    if row.kind == FETCH:
        return bool(store.waiters[row.entry].first_job != store.waiters[row.entry].last_job)
    return bool(store.entries[row.entry].flags & HAS_WAITERS)


@inline
def _stop_transfer(net: NetworkState, link_index: int, job: int, now_ns: int) -> int:
    """Stop the transfer of `job`, and return its unsent bytes."""
    link, row = net.links[link_index], net.jobs[job]
    link_meters.take_samples(net.meters, link, link_index, now_ns)
    link_meters.drain_link(net.meters, link, link_index, now_ns)
    remaining_ns = links.cancel_transfer(link, net.jobs, job, now_ns)
    has_airtime = link_index > net.state[0].upstream_queue and net.state[0].has_radio_model
    ns_per_byte = row.airtime_ns_per_byte if has_airtime else link.ns_per_byte
    unsent_bytes = int(min(int(remaining_ns / ns_per_byte + 0.5), row.size))
    record_link_bytes(net, link_index, row, -unsent_bytes, now_ns)
    if link.leaves_origin:
        net.counters.totals[row.counter_row, row.cell].origin_bytes -= unsent_bytes
    schedule_link(net.event_queue, link_index, links.get_next_arrival_ns(link, net.jobs))
    return unsent_bytes


@inline
def complete_radio_transfers(net: NetworkState, job: int, now_ns: int) -> None:
    """Finish the request `job` if its radio has sent it by `now_ns`."""
    link_index = net.downloads[job].link_index
    if link_index > net.state[0].upstream_queue:
        radio.complete_due_transfers(net, net.links[link_index], now_ns)
        radio.schedule_radio(net, link_index)


@inline
def cancel_request(net: NetworkState, store: Store, job: int, now_ns: int) -> int:
    """Cancel the unfinished request `job`. Return the bytes that its user has received."""
    row, download = net.jobs[job], net.downloads[job]
    download.player = 0
    is_on_radio = download.link_index > net.state[0].upstream_queue
    last_job = job  # Of the chain of fetches that `job` has caused in core caches.
    while net.downloads[last_job].fetch and not _is_shared(net, store, last_job):
        last_job = net.downloads[last_job].fetch
    link_index = unsigned(net.downloads[last_job].link_index)
    if net.jobs[last_job].is_transmitting and not is_on_radio:
        links.complete_due_transfers(net.links[link_index], net.jobs, now_ns)
    if not net.jobs[last_job].is_transmitting:
        return 0
    if not is_on_radio and _is_shared(net, store, last_job):
        return 0
    unsent_bytes = _stop_transfer(net, link_index, last_job, now_ns)
    if not is_on_radio:
        has_reached_cell_link = last_job == job and row.hop == row.first_hop
        record_cell_bytes(net, row, -(unsent_bytes if has_reached_cell_link else row.size))
        while job:
            fetch, entry = net.downloads[job].fetch, net.jobs[job].entry
            if entry:
                cache = store.caches[get_requesting_cache_index(net, net.jobs[job])]
                clear_flags(store, cache, entry, IN_FLIGHT | HAS_WAITERS)
            if fetch:
                free_job(net, job)
            job = fetch
    net.jobs[last_job].kind = CANCELLED
    return int(row.size - unsent_bytes) if is_on_radio else 0
