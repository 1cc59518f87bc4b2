"""The counters from which every metric is computed.

Traffic is counted at the time of the request that caused it. Block 0 is the warm-up. Each block has
one row for traffic that no user group requested, followed by one row per group.

To add a counter, add a field to `TOTALS` and increment it in the event handlers.
"""

from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.jit import Record, inline, unsigned
from edgesim.common.units import NEVER_NS
from edgesim.kernel.jit import bit_length, entry_point

# Each power of two of latency has 2**9 bins, so a bin is at most 0.2% wide.
_BIN_BITS = 9

# The field names of these three dtypes are the kernel's public output, and appear in result tables.
TOTALS = create_record_dtype(
    requests=np.int64,
    hits=np.int64,
    delayed_hits=np.int64,
    requested_bytes=np.int64,
    hit_bytes=np.int64,
    backhaul_bytes=np.int64,
    served=np.int64,
    satisfied=np.int64,
    latency_ns=np.float64,
    origin_bytes=np.int64,
    prefetch_bytes=np.int64,
    learning_bytes=np.int64,
    upload_bytes=np.int64,
    broadcast_bytes=np.int64,
    neighbour_hits=np.int64,
    neighbour_bytes=np.int64,
    core_hits=np.int64,  # Requests whose item reached the cell from a cache in the core.
)
# Lookups in one core cache after the warm-up, for requests, prefetches and lower caches alike.
CORE_TOTALS = create_record_dtype(
    requests=np.int64,
    hits=np.int64,
    requested_bytes=np.int64,
    hit_bytes=np.int64,
    upstream_bytes=np.int64,
)
PERIOD = create_record_dtype(
    requests=np.int64,
    hits=np.int64,
    backhaul_bytes=np.int64,
    prefetch_bytes=np.int64,
    failed=np.int64,
    requested_bytes=np.int64,
    latency_s=np.float64,  # Summed over the served requests.
)
# The counters that `sum_traffic` returns, in order.
TRAFFIC = ("requests", "hits", "requested_bytes", "hit_bytes", "backhaul_bytes", "prefetch_bytes")

# `excess_ns` sums each latency's distance from the bin's lower bound.
_LATENCY_BIN = create_record_dtype(count=np.int64, excess_ns=np.int64)
_CURSOR = create_record_dtype(
    period_ns=np.int64,
    next_boundary_ns=np.int64,  # The end of the current period or block, whichever is earlier.
    period_row=np.uint32,
    block_index=np.uint32,
    counter_row=np.uint32,  # The current block's first row of `totals`.
    rows_per_block=np.uint32,
)


class Counters(NamedTuple):
    cursor: Array
    block_ends_ns: Array
    totals: Array  # Counter row × cell.
    # The period of each row of `periods`. A period without a row is counted in the preceding row.
    period_indices: Array
    periods: Array  # Period row × cell.
    core_totals: Array  # A row per core node.
    latency_bins: Array

    @property
    def warmup_row_count(self) -> int:
        """The number of leading rows of `totals` that belong to the warm-up."""
        return len(self.totals) // len(self.block_ends_ns)


def create_histogram() -> Array:
    """Return empty bins for `record_duration`."""
    return np.zeros(64 << _BIN_BITS, _LATENCY_BIN)


def create_counters(
    cell_count: int,
    group_count: int,
    period_ns: int,
    *,
    period_indices: Array,
    block_starts_ns: list[int],
    core_node_count: int,
) -> Counters:
    """Create zeroed counters. The first block starts at the end of the warm-up."""
    cursor = np.zeros(1, _CURSOR)
    cursor["period_ns"] = period_ns
    cursor["rows_per_block"] = 1 + group_count
    return Counters(
        cursor=cursor,
        block_ends_ns=np.array([*block_starts_ns, NEVER_NS], np.int64),
        totals=np.zeros(((1 + len(block_starts_ns)) * (1 + group_count), cell_count), TOTALS),
        period_indices=np.array(period_indices),
        periods=np.zeros((len(period_indices), cell_count), PERIOD),
        core_totals=np.zeros(core_node_count, CORE_TOTALS),
        latency_bins=create_histogram(),
    )


def get_measured_totals(counters: Counters) -> Array:
    """Return a view of the totals after the warm-up: block × row within the block × cell."""
    return counters.totals.reshape(len(counters.block_ends_ns), -1, counters.totals.shape[1])[1:]


@entry_point
def _accumulate_traffic(totals: Array, traffic: Array) -> None:
    for counter_row in range(len(totals)):
        for cell in range(traffic.shape[1]):
            row = totals[counter_row, cell]
            traffic[0, cell] += row.requests
            traffic[1, cell] += row.hits
            traffic[2, cell] += row.requested_bytes
            traffic[3, cell] += row.hit_bytes
            traffic[4, cell] += row.backhaul_bytes
            traffic[5, cell] += row.prefetch_bytes


def sum_traffic(totals: Array) -> Array:
    """Sum the rows of `totals` into a row per name in `TRAFFIC` and a column per cell."""
    traffic = np.zeros((len(TRAFFIC), totals.shape[1]), np.int64)
    _accumulate_traffic(totals, traffic)
    return traffic


@inline
def is_measured(counters: Counters, job: Record) -> bool:
    """Return whether `job` was requested after the warm-up."""
    return bool(job.counter_row >= counters.cursor[0].rows_per_block)


@inline
def advance_cursor(counters: Counters, now_ns: int) -> None:
    """Select the period and the block that contain `now_ns`."""
    cursor = counters.cursor[0]
    if now_ns >= cursor.next_boundary_ns:
        period_index = now_ns // cursor.period_ns
        last_row = len(counters.periods) - 1
        while (
            cursor.period_row < last_row
            and counters.period_indices[cursor.period_row + 1] <= period_index
        ):
            cursor.period_row += 1
        while now_ns >= counters.block_ends_ns[cursor.block_index]:
            cursor.block_index += 1
        cursor.counter_row = cursor.block_index * cursor.rows_per_block
        period_end_ns = (period_index + 1) * cursor.period_ns
        cursor.next_boundary_ns = min(period_end_ns, counters.block_ends_ns[cursor.block_index])


@inline
def record_duration(histogram: Array, duration_ns: int) -> None:
    shift = max(bit_length(duration_ns) - _BIN_BITS - 1, 0)
    duration_bin = histogram[unsigned((shift << _BIN_BITS) + (duration_ns >> shift))]
    duration_bin.count += 1
    duration_bin.excess_ns += duration_ns & ((1 << shift) - 1)


def compute_distribution(histogram: Array) -> tuple[Array, Array]:
    """Return the mean duration in nanoseconds, and the count, of each non-empty bin."""
    bin_indices = np.flatnonzero(histogram["count"])
    bins = histogram[bin_indices]
    shifts = np.maximum((bin_indices >> _BIN_BITS) - 1, 0)
    lower_bounds_ns = (bin_indices - (shifts << _BIN_BITS)) << shifts
    return lower_bounds_ns + bins["excess_ns"] / bins["count"], bins["count"]
