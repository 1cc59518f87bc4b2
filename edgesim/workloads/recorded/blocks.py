"""The division of a trace into blocks of time, from which its confidence intervals are computed.

The intervals allow for correlation over a few blocks. The longer the same items stay popular, the
longer a cache's state persists, and so the longer and fewer the blocks must be.
"""

import itertools

import numpy as np

from edgesim.common.columns import Column, iterate_chunks, slice_column
from edgesim.kernel.request_counts import count_items

_MIN_REQUESTS = 100
_MIN_REQUESTS_PER_BLOCK = 10
_SEGMENT_COUNT = 10
_LOW_PERSISTENCE = 0.17
_HIGH_PERSISTENCE = 0.82


def measure_persistence(items: Column) -> float:
    """Return how constant the popularity of the requested `items`, in time order, is.

    This is the probability that two requests of the trace are for the same item, divided by that
    probability for two requests of the same segment. It is about 1 for constant popularity, and
    1 / `_SEGMENT_COUNT` if no two segments have an item in common.
    """
    item_count = max(int(chunk.max()) for [chunk] in iterate_chunks(items)) + 1
    totals, segment_pair_count = np.zeros(item_count, np.int64), 0
    length, longer_count = divmod(len(items), _SEGMENT_COUNT)
    starts = [index * length + min(index, longer_count) for index in range(_SEGMENT_COUNT + 1)]
    for start, stop in itertools.pairwise(starts):
        segment = slice_column(items, slice(start, stop))
        counts = count_items(segment, item_count)
        totals += counts
        segment_pair_count += int(counts @ counts) - len(segment)
    pair_count = int(totals @ totals) - len(items)
    return pair_count / (_SEGMENT_COUNT * max(segment_pair_count, 1))


def select_block_count(items: Column) -> int:
    """Return the number of blocks for the measured requests' `items`. One gives no interval."""
    if len(items) < _MIN_REQUESTS:
        return 1
    persistence = measure_persistence(items)
    if persistence <= _LOW_PERSISTENCE:
        return min(20, len(items) // _MIN_REQUESTS_PER_BLOCK)
    return 5 if persistence > _HIGH_PERSISTENCE else 10


def compute_block_starts(times: Column, items: Column, warmup_ns: int) -> list[int]:
    """Return the blocks' start times. Each has about as many of the measured requests."""
    block_count = select_block_count(items)
    cuts = {int(times[index * len(times) // block_count]) for index in range(1, block_count)}
    return [warmup_ns, *sorted(cuts - {int(times[0])})]
