"""Processor-sharing links, timed in integer nanoseconds.

A link's virtual time is the service that each of its transfers has received. A transfer completes
when the virtual time reaches its `key`, so only the earliest completion needs a real time. It then
waits in the link's propagation queue for the link's delay.

A variable named `job` is an index into the array of jobs, and `row` is that job's record.
"""

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.jit import Record, inline, unsigned
from edgesim.common.units import NEVER_NS
from edgesim.kernel import heap

# The kinds of job. A PREFETCH follows a plan, and a SEGMENT_PREFETCH a player. A FETCH brings an
# item to a core cache. An UPDATE writes one to a cell's cache.
REQUEST, PREFETCH, SEGMENT_PREFETCH, FETCH, UPDATE = range(5)
# These carry no item. A MESSAGE crosses a backhaul, and the next two a radio. A CANCELLED job stays
# in its link's heap without a share of the link, and is freed when it arrives.
MESSAGE, BROADCAST, UPLOAD, CANCELLED = range(5, 9)
# The sources of an item, from the nearest. A JOINED_FETCH is one that another job had started.
OWN_CACHE, NEIGHBOUR, CORE_CACHE, JOINED_FETCH, ORIGIN_SERVER = range(5)
NO_USER = 2**32 - 1
# The link whose latency a job is waiting for, in the upstream queue.
NOT_DEFERRED, DEFERRED_ON_ROUTE, DEFERRED_ON_RADIO = range(3)

# It has 128 bytes, so that indexing needs only a shift.
JOB = create_record_dtype(
    key=np.int64,  # During a transfer, its virtual completion time. In a queue, its arrival time.
    order=np.int64,
    request_ns=np.int64,
    size=np.int64,  # The bytes that it puts on its next link.
    delivered_bytes=np.int64,  # Of a request: its size on the radio.
    deadline_bytes=np.int64,  # Of a request: the bytes that determine its deadline.
    sequence_number=np.int64,  # Counts the cells' fetches, and breaks ties in the upstream queue.
    airtime_ns_per_byte=np.float64,  # Under a radio model.
    serial=np.uint32,  # The index of its request if its chunk has users, or the id of its message.
    child=np.uint32,
    sibling=np.uint32,  # Also the next job in a queue, among waiters, or in the free list.
    item=np.uint32,
    user=np.uint32,  # If its chunk has users. A prefetch has NO_USER.
    counter_row=np.uint32,
    period_row=np.uint32,
    first_hop=np.uint32,  # Of its route; 0 if a neighbour serves it.
    hop=np.uint32,  # Its current or next hop.
    destination_hop=np.uint32,  # The hop that requested the item.
    entry=np.uint32,  # The item's in-flight entry at that hop, or 0.
    parent=np.uint32,  # Of a slice, or 0. This and the next are for `split_requests`.
    pending_count=np.uint32,
    cell=np.uint16,
    outcome=np.uint8,  # Of a request's lookup in its cell.
    source=np.uint8,
    kind=np.uint8,
    deferral=np.uint8,
    is_copied_upstream=np.bool_,  # Whether the next upstream cache had to fetch the item too.
    is_lost=np.bool_,
    is_transmitting=np.bool_,  # Whether it counts in its link's `transfer_count`.
)
# A job's further fields in a run with video.
DOWNLOAD = create_record_dtype(
    latency_ns=np.int64,  # The round trips of the wired links so far, and the traces' latencies.
    player=np.uint32,  # Of a request; 0 once its playback has been abandoned.
    link_index=np.uint32,  # Of its latest transfer.
    fetch=np.uint32,  # The FETCH that it has caused and waits for, or 0.
    is_finished=np.bool_,
)

LINK = create_record_dtype(
    ns_per_byte=np.float64,
    delay_ns=np.int64,
    virtual_time_ns=np.int64,
    shared_until_ns=np.int64,  # The virtual time includes all service up to this time.
    next_completion_ns=np.int64,
    busy_until_ns=np.int64,
    busy_time_ns=np.int64,
    paused_until_ns=np.int64,  # The end of a step of its trace in which it transmits nothing.
    accepted_bytes=np.int64,  # Of all transfers, less what a failure left unsent.
    warmup_bytes=np.int64,  # The part that was requested during the warm-up.
    next_sample_ns=np.int64,
    started_count=np.int64,
    transfer_count=np.int64,
    backlog_scale=np.float64,  # The current rate of its trace over the mean rate, or 1.
    trace_cursor=np.uint32,
    message_count=np.uint32,  # A radio is in the event queue only while this is positive.
    heap_root=np.uint32,
    propagation_head=np.uint32,
    propagation_tail=np.uint32,
    is_down=np.bool_,
    leaves_origin=np.bool_,
    has_latency=np.bool_,  # Whether its trace defers each transfer.
)


@inline
def compute_service_ns(size: int, ns_per_byte: float) -> int:
    return int(size * ns_per_byte + 0.5)


@inline
def get_remaining_work_ns(link: Record, now_ns: int) -> int:
    return int(max(link.busy_until_ns - max(now_ns, link.paused_until_ns), 0))


@inline
def _update_next_completion(link: Record, jobs: Array) -> None:
    remaining_ns = jobs[link.heap_root].key - link.virtual_time_ns
    completion_ns = link.shared_until_ns + remaining_ns * link.transfer_count
    link.next_completion_ns = completion_ns if link.heap_root else NEVER_NS


@inline
def _advance_virtual_time(link: Record, now_ns: int) -> None:
    if link.transfer_count:
        # Service is split by integer division. The remainder carries over, so none is lost.
        share_ns = (now_ns - link.shared_until_ns) // link.transfer_count
        link.virtual_time_ns += share_ns
        link.shared_until_ns += share_ns * link.transfer_count
    else:
        link.shared_until_ns = now_ns


@inline
def start_transfer(link: Record, jobs: Array, job: int, service_ns: int, now_ns: int) -> None:
    """Start transmitting `job`. Transfers that complete by `now_ns` must have been removed."""
    now_ns = max(now_ns, link.paused_until_ns)
    _advance_virtual_time(link, now_ns)
    link.transfer_count += 1
    link.started_count += 1
    link.busy_until_ns = max(link.busy_until_ns, now_ns) + service_ns
    link.busy_time_ns += service_ns
    jobs[job].key = link.virtual_time_ns + service_ns
    jobs[job].order = link.started_count
    jobs[job].is_transmitting = True
    link.heap_root = heap.push_row(jobs, link.heap_root, job)
    _update_next_completion(link, jobs)


@inline
def pop_next_transfer(link: Record, jobs: Array) -> int:
    """Remove and return the job whose transfer completes at `link.next_completion_ns`."""
    job: int = link.heap_root
    link.shared_until_ns = link.next_completion_ns
    link.virtual_time_ns = jobs[job].key
    link.transfer_count -= jobs[job].is_transmitting
    jobs[job].is_transmitting = False
    link.heap_root = heap.pop_root(jobs, job)
    _update_next_completion(link, jobs)
    return job


@inline
def cancel_transfer(link: Record, jobs: Array, job: int, now_ns: int) -> int:
    """Give the share of the transmitting `job` to the others. Return its remaining service time.

    Transfers that complete by `now_ns` must have been removed.
    """
    _advance_virtual_time(link, max(now_ns, link.paused_until_ns))
    remaining_ns: int = jobs[job].key - link.virtual_time_ns
    jobs[job].is_transmitting = False
    link.transfer_count -= 1
    link.busy_until_ns -= remaining_ns
    link.busy_time_ns -= remaining_ns
    _update_next_completion(link, jobs)
    return remaining_ns


@inline
def interrupt_transfers(link: Record, jobs: Array, now_ns: int) -> int:
    """Remove all transfers, and return the head of their list in order of completion.

    Each job's `key` becomes its remaining service time.
    """
    _advance_virtual_time(link, max(now_ns, link.paused_until_ns))
    link.busy_time_ns -= get_remaining_work_ns(link, now_ns)
    link.busy_until_ns = min(link.busy_until_ns, now_ns)
    head = tail = unsigned(0)
    while link.heap_root:
        job = link.heap_root
        link.heap_root = heap.pop_root(jobs, job)
        if not jobs[job].is_transmitting:
            start_propagation(link, jobs, job, now_ns)
            continue
        jobs[job].is_transmitting = False
        jobs[job].key -= link.virtual_time_ns
        jobs[job].sibling = 0
        if tail:
            jobs[tail].sibling = job
        else:
            head = job
        tail = job
    link.transfer_count = 0
    link.next_completion_ns = NEVER_NS
    return head


@inline
def start_propagation(link: Record, jobs: Array, job: int, sent_ns: int) -> None:
    """Queue `job` to arrive one link delay after `sent_ns`."""
    jobs[job].key = sent_ns + link.delay_ns
    jobs[job].sibling = 0
    if link.propagation_head:
        jobs[link.propagation_tail].sibling = job
    else:
        link.propagation_head = job
    link.propagation_tail = job


@inline
def complete_due_transfers(link: Record, jobs: Array, now_ns: int) -> None:
    """Move the transfers that complete by `now_ns` to the propagation queue."""
    while link.next_completion_ns <= now_ns:
        sent_ns = link.next_completion_ns
        start_propagation(link, jobs, pop_next_transfer(link, jobs), sent_ns)


@inline
def get_next_arrival_ns(link: Record, jobs: Array) -> int:
    transmitting_arrival_ns = min(link.next_completion_ns, NEVER_NS - link.delay_ns) + link.delay_ns
    propagating_arrival_ns = jobs[link.propagation_head].key
    return int(propagating_arrival_ns if link.propagation_head else transmitting_arrival_ns)


@inline
def pop_next_arrival(link: Record, jobs: Array) -> int:
    """Remove and return the job that reaches the far end at `get_next_arrival_ns`."""
    job: int = link.propagation_head
    if not job:
        return pop_next_transfer(link, jobs)
    link.propagation_head = jobs[job].sibling
    return job
