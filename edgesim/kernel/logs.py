"""The buffers of the request log and the cache log, which `Engine` drains in batches.

A buffer is empty if the run is not logged. Otherwise the event loop returns to Python after the
event that completes a batch. One event can finish every job or evict every entry, so a buffer has
that many rows beyond `BATCH_LENGTH`.
"""

from typing import Any, Protocol

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.jit import Record
from edgesim.kernel.jit import deferred

BATCH_LENGTH = 8192
FAILED_LATENCY_NS: Any = np.int64(-1)

LOGGED_REQUEST = create_record_dtype(
    serial=np.int64,  # The request's index in the run. Requests finish in another order.
    time_ns=np.int64,
    latency_ns=np.int64,  # Or FAILED_LATENCY_NS.
    delivered_bytes=np.int64,
    playback=np.int64,  # Of a segment request, the index of its playback in the run.
    segment_key=np.int64,  # With video, `Engine` sets it, and replaces `item` with its video.
    item=np.uint32,  # Of a sliced request, its first slice.
    user=np.uint32,
    cell=np.uint16,
    outcome=np.uint8,  # Of its lookup: see `eviction`.
    source=np.uint8,  # See `links`. It is undefined if the request failed.
)

# The kinds of cache event. They are NumPy scalars, or Numba would compile a callee for each.
ADMISSION, EVICTION, PREFETCH_START, REJECTION, DELETION, WIPE = map(np.uint8, range(6))
CACHE_EVENT = create_record_dtype(
    time_ns=np.int64,
    size=np.int64,  # `Engine` sets it, and `segment_key` as for a request.
    segment_key=np.int64,
    item=np.uint32,
    cache_index=np.uint16,
    kind=np.uint8,
)


class LogSink(Protocol):
    """Receives batches of rows. Each array is valid only during the call."""

    def add_requests(self, rows: Array) -> None:
        """Take `LOGGED_REQUEST` rows."""

    def add_cache_events(self, rows: Array) -> None:
        """Take `CACHE_EVENT` rows, which are in time order."""


@deferred
def append_request(state: Record, log: Array, job: Record, latency_ns: int) -> bool:
    """Log the finished request `job`. Return whether a batch is complete."""
    row = log[state.log_length]
    row.serial, row.time_ns, row.latency_ns = job.serial, job.request_ns, latency_ns
    row.delivered_bytes, row.item, row.user = job.delivered_bytes, job.item, job.user
    row.cell, row.outcome, row.source = job.cell, job.outcome, job.source
    state.log_length += 1
    return bool(state.log_length >= BATCH_LENGTH)


@deferred
def append_cache_event(pool: Record, log: Array, entry_row: Record, kind: np.uint8) -> None:
    """Log an event of the item and the cache of `entry_row`."""
    row = log[pool.log_length]
    row.time_ns, row.kind = pool.now_ns, kind
    row.item, row.cache_index = entry_row.item, entry_row.cache_index
    pool.log_length += 1
    if pool.log_length >= BATCH_LENGTH:
        pool.needs_python = True
