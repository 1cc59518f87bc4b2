"""The statistics of recent (cell, item) pairs, in a set-associative hash table of bounded size."""

from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.jit import inline
from edgesim.predictors.auto.jit import entry_point

LOCAL_COUNT = 6  # The number of decayed counts.
WAY_COUNT = 8
NEVER = 1e20  # The time since a request that has not happened.
_MAX_CREDITED_REQUESTS = 4

_BUCKET = create_record_dtype(
    keys=(np.int64, WAY_COUNT),  # 0 marks a free way.
    ranks=(np.int64, WAY_COUNT),  # The way with the lowest is replaced.
)
_PAIR = create_record_dtype(
    counts=(np.float32, LOCAL_COUNT),
    clock=np.int64,  # The cell's, at the latest request; or 0. The next five describe that request.
    time_s=np.float64,
    user=np.uint32,
    user_repeat_share=np.float32,
    gap_s=np.float32,
    earlier_gap_s=np.float32,
    lift=np.float32,  # The factor that users' sessions apply to its worth.
)


class PairTable(NamedTuple):
    buckets: Array  # Their number is a power of two.
    rows: Array  # One for each way, and a last one that describes any absent pair.


def create_table(bucket_count: int) -> PairTable:
    rows = np.zeros(bucket_count * WAY_COUNT + 1, _PAIR)
    rows["lift"][-1], rows["gap_s"][-1], rows["earlier_gap_s"][-1] = 1, NEVER, NEVER
    return PairTable(np.zeros(bucket_count, _BUCKET), rows)


@inline
def _locate_key(table: PairTable, key: int) -> tuple[int, int]:
    """Return the bucket index of `key`, and its way or -1."""
    bits = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)
    index, found_way = np.int64(bits >> np.uint64(32)) & (len(table.buckets) - 1), -1
    for way in range(WAY_COUNT):
        found_way = way if table.buckets[index].keys[way] == key else found_way
    return int(index), found_way


@inline
def _compute_key(cell: int, item: int) -> int:
    return (item << 16) + cell + 1


@inline
def find_pair(table: PairTable, cell: int, item: int) -> int:
    """Return the pair's index in `rows`, or that of the last row if it is absent."""
    index, way = _locate_key(table, _compute_key(cell, item))
    return int(np.uint32(index * WAY_COUNT + way if way >= 0 else len(table.rows) - 1))


@inline
def _claim_way(table: PairTable, key: int) -> tuple[int, int]:
    index, way = _locate_key(table, key)
    if way < 0:
        bucket, way = table.buckets[index], 0
        for other in range(1, WAY_COUNT):
            way = other if bucket.ranks[other] < bucket.ranks[way] else way
        bucket.keys[way] = key
        table.rows[index * WAY_COUNT + way] = table.rows[-1]
    return index, way


@inline
def insert_pair(table: PairTable, cell: int, item: int, clock: int) -> int:
    """Return the pair's index in `rows`. If it is absent, it replaces an old and rare pair."""
    index, way = _claim_way(table, _compute_key(cell, item))
    earlier_count = min(table.rows[index * WAY_COUNT + way].counts[-1], _MAX_CREDITED_REQUESTS)
    table.buckets[index].ranks[way] = clock + int(earlier_count * len(table.rows))
    return index * WAY_COUNT + way


@entry_point
def copy_pairs(source: PairTable, target: PairTable) -> None:
    """Insert all pairs of `source` into the empty and larger `target`."""
    for row in range(len(source.rows) - 1):
        bucket, source_way = source.buckets[row // WAY_COUNT], row % WAY_COUNT
        if bucket.keys[source_way]:
            index, way = _claim_way(target, bucket.keys[source_way])
            target.buckets[index].ranks[way] = bucket.ranks[source_way]
            target.rows[index * WAY_COUNT + way] = source.rows[row]
