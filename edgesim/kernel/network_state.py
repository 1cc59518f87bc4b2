"""The network's state, and the allocation and accounting of the jobs that move through it.

The cells' caches have the lowest indices, followed by the core's. Links are indexed in tie-breaking
order: backhauls, core links, links from neighbours, the upstream queue, and radios. The upstream
queue is not a physical link: it is a heap of all the jobs that are travelling towards a source.
"""

from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.jit import Record, inline, unsigned
from edgesim.kernel import links
from edgesim.kernel.counters import Counters, advance_cursor, is_measured
from edgesim.kernel.link_meters import Meters, take_samples
from edgesim.kernel.link_traces import LinkTraces
from edgesim.kernel.links import BROADCAST, FETCH, MESSAGE, REQUEST, UPLOAD
from edgesim.kernel.logs import append_request

# The event loop's status. Each value but RUNNING is a reason to return to Python.
RUNNING, TIME_REACHED, NEEDS_REQUESTS, POOL_EXHAUSTED = range(4)
DELIVERED, OVERLOADED, POLICY_FAILED, LOG_FULL, NEEDS_WAYPOINTS = range(4, 9)

# An overload needs more transfers than this, so that one large item or a short burst is none.
OVERLOAD_TRANSFER_COUNT = 1000

STATE = create_record_dtype(
    end_ns=np.int64,
    max_backlog_ns=np.int64,
    chunk_index=np.int64,  # Of the next request in the current chunk.
    request_count=np.int64,  # Counted only in chunks that have users.
    log_length=np.int64,  # The used rows of `NetworkState.request_log`.
    next_sequence_number=np.int64,
    next_trace_step_ns=np.int64,  # The earliest end of a step of a bandwidth trace.
    status=np.int64,
    status_detail=np.int64,  # The serial of the delivered message, or the overloaded link's index.
    free_count=np.int64,
    min_free_count=np.int64,  # The most jobs, and the most entries, that one event allocates.
    started_video_bytes=np.int64,  # The video's size if the current request starts a playback.
    copy_probability=np.float64,
    free_head=np.uint32,
    finished_head=np.uint32,  # Of the segment requests that their players have yet to receive.
    open_request=np.uint32,  # The parent job whose next slice is the next row, or 0.
    cell_count=np.uint32,
    upstream_queue=np.uint32,  # Its link index.
    copies_one_level=np.bool_,
    collapses_requests=np.bool_,  # Whether a request waits for a fetch of its item in flight.
    has_radio_model=np.bool_,
    is_origin_fifo=np.bool_,  # Whether requests always reach the origin in the order sent.
)


class NetworkState(NamedTuple):
    state: Array
    event_queue: Array
    links: Array
    jobs: Array
    downloads: Array  # A row per job in a run with video, and otherwise none.
    hops: Array  # Every route so far, because a job keeps the route that it started on.
    first_hops: Array  # Of each cell's current route.
    deadline_ns_per_byte: Array  # From the bit rate: one value per item, or one for all.
    counters: Counters
    meters: Meters
    traces: LinkTraces
    request_log: Array  # See `logs`.


@inline
def get_radio_index(net: NetworkState, cell: int) -> int:
    return unsigned(net.state[0].upstream_queue + 1 + cell)


@inline
def get_neighbour_link_index(net: NetworkState, cell: int) -> int:
    return unsigned(net.state[0].upstream_queue - net.state[0].cell_count + cell)


@inline
def get_requesting_cache_index(net: NetworkState, row: Record) -> int:
    return unsigned(net.hops[row.destination_hop].cache_index if row.kind == FETCH else row.cell)


@inline
def create_job(net: NetworkState, kind: int, cell: int, item: int, size: int, now_ns: int) -> int:
    state = net.state[0]
    job: int = state.free_head
    row = net.jobs[job]
    state.free_head = row.sibling
    state.free_count -= 1
    row.kind = kind
    row.is_copied_upstream = False
    row.cell = cell
    row.item = item
    row.size = row.delivered_bytes = row.deadline_bytes = size
    row.parent = 0
    row.request_ns = now_ns
    advance_cursor(net.counters, now_ns)
    row.counter_row = net.counters.cursor[0].counter_row
    row.period_row = net.counters.cursor[0].period_row
    if len(net.downloads):
        download = net.downloads[job]
        download.latency_ns = download.player = download.link_index = download.fetch = 0
        download.is_finished = False
    return job


@inline
def free_job(net: NetworkState, job: int) -> None:
    state = net.state[0]
    net.jobs[job].sibling = state.free_head
    state.free_head = job
    state.free_count += 1


@inline
def log_request(net: NetworkState, row: Record, latency_ns: int) -> None:
    if len(net.request_log):
        state = net.state[0]
        is_batch_complete = append_request(state, net.request_log, row, latency_ns)
        if is_batch_complete and state.status == RUNNING:
            state.status = LOG_FULL


@inline
def deliver_message(net: NetworkState, job: int) -> None:
    """Stop the event loop, so that Python can resume the process that waits for this message."""
    net.state[0].status = DELIVERED
    net.state[0].status_detail = net.jobs[job].serial
    free_job(net, job)


@inline
def start_checked_transfer(
    net: NetworkState, link_index: int, job: int, service_ns: int, now_ns: int
) -> None:
    """Start a transfer, and stop the event loop if that overloads the link."""
    link, state = net.links[link_index], net.state[0]
    links.start_transfer(link, net.jobs, job, service_ns, now_ns)
    if (
        link.transfer_count > OVERLOAD_TRANSFER_COUNT
        and (link.busy_until_ns - now_ns) * link.backlog_scale > state.max_backlog_ns
    ):
        state.status = OVERLOADED
        state.status_detail = link_index


@inline
def record_link_bytes(
    net: NetworkState, link_index: int, row: Record, size: int, now_ns: int
) -> None:
    """Count `size` bytes of the job `row` on a link, before its transfer starts at `now_ns`."""
    link = net.links[link_index]
    if now_ns >= link.next_sample_ns:
        take_samples(net.meters, link, unsigned(link_index), now_ns)
    link.accepted_bytes += size
    if not is_measured(net.counters, row):
        link.warmup_bytes += size


@inline
def record_cell_bytes(net: NetworkState, row: Record, size: int) -> None:
    """Count `size` bytes of the job `row` for its cell. A negative size cancels lost bytes."""
    totals = net.counters.totals[row.counter_row, row.cell]
    if row.kind == UPLOAD:
        totals.upload_bytes += size
    elif row.kind == BROADCAST:
        totals.broadcast_bytes += size
    elif not row.first_hop:
        totals.neighbour_bytes += size
    else:
        period = net.counters.periods[row.period_row, row.cell]
        totals.backhaul_bytes += size
        period.backhaul_bytes += size
        if row.kind != REQUEST:
            totals.learning_bytes += size * (row.kind == MESSAGE)
            totals.prefetch_bytes += size * (row.kind != MESSAGE)
            period.prefetch_bytes += size * (row.kind != MESSAGE)
