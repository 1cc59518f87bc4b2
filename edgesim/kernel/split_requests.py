"""Requests that span several slices, each of which is cached as an item.

Each slice is a job that is looked up and fetched like a request. Their common `parent` job is sent
to the user once all of them are at the cell. It has the worst outcome and the furthest source of
its slices.
"""

from edgesim.common.jit import inline, unsigned
from edgesim.kernel.eviction import HIT
from edgesim.kernel.links import CORE_CACHE, NEIGHBOUR, OWN_CACHE, REQUEST
from edgesim.kernel.network_state import NetworkState, create_job, free_job


@inline
def attach_slice(net: NetworkState, job: int, is_continued: bool) -> None:
    """Add `job` to the open request, or start one. Unless `is_continued`, close that request."""
    state, row = net.state[0], net.jobs[job]
    if not state.open_request:
        state.open_request = create_job(net, REQUEST, row.cell, row.item, 0, row.request_ns)
        parent = net.jobs[state.open_request]
        parent.counter_row, parent.airtime_ns_per_byte = row.counter_row, row.airtime_ns_per_byte
        parent.serial, parent.user = row.serial, row.user
        parent.outcome, parent.source = HIT, OWN_CACHE
        parent.pending_count, parent.is_lost = 1, False
    row.parent = state.open_request
    parent = net.jobs[row.parent]
    parent.delivered_bytes += row.delivered_bytes
    parent.deadline_bytes += row.deadline_bytes
    parent.pending_count += is_continued  # Counted early, since this slice may finish at once.
    if not is_continued:
        state.open_request = 0


@inline
def finish_slice(net: NetworkState, job: int, is_lost: bool) -> int:
    """Free the slice `job`. Return its parent if no other slice is pending, and otherwise 0."""
    row = net.jobs[job]
    parent_job: int = row.parent
    parent = net.jobs[parent_job]
    parent.source = max(parent.source, row.source)
    parent.is_lost |= is_lost
    parent.pending_count -= 1
    free_job(net, job)
    if parent.pending_count:
        return unsigned(0)
    if not parent.is_lost:
        totals = net.counters.totals[parent.counter_row, parent.cell]
        totals.neighbour_hits += parent.source == NEIGHBOUR
        totals.core_hits += parent.source == CORE_CACHE
    return parent_job
