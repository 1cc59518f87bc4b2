"""The outcomes of a trace in caches that never evict, which bound those of any reactive policy."""

from collections.abc import Iterator

import numpy as np

from edgesim.common import columns
from edgesim.common.arrays import Array, sort_distinct
from edgesim.common.columns import Column, create_zero_codes, iterate_chunks
from edgesim.common.external_sort import partition_runs
from edgesim.kernel import replay
from edgesim.kernel.accesses import Accesses
from edgesim.kernel.policies.table import LRU
from edgesim.kernel.store_factory import CacheSpec, ItemSizes, create_store


def replay_unlimited(
    content: ItemSizes,
    times_ns: Column,
    cells: Column,
    items: Column,
    accesses: Accesses,
    warmup_count: int,
    is_hit: Array = replay.NO_HIT_LOG,
) -> replay.ReplayCounts:
    """Serve the rows from a cache for each of `cells`, which may be `replay.ONE_CACHE`.

    Return the counts after the warm-up. Each row's outcome is written to `is_hit`, if it is given.
    """
    if accesses.is_plain:  # Only the loop for accesses records each row's outcome.
        accesses = accesses._replace(codes=create_zero_codes(len(items)))
    cache_count = max((int(chunk.max()) for [chunk] in iterate_chunks(cells)), default=0) + 1
    cells = cells if cache_count > 1 else replay.ONE_CACHE
    specs = [CacheSpec(LRU, len(content.sizes), counts_items=True)] * cache_count
    store = create_store(specs, content, accesses=accesses)
    return replay.replay_with_warmup(store, times_ns, cells, items, accesses, warmup_count, is_hit)


def count_compulsory_misses(
    cells: Column, items: Column, cacheable_count: int, warmup_count: int
) -> int:
    """Count the rows after the warm-up that are uncacheable, or a cell's first for their item."""
    miss_count = 0

    def iterate_runs() -> Iterator[list[Array]]:
        """Yield sorted keys of an item, a cell and, in the lowest bit, whether it is measured."""
        nonlocal miss_count
        for rows in columns.iterate_slices(len(items), columns.MAX_RESIDENT_ROWS):
            run_items, measured = items[rows], slice(max(warmup_count - rows.start, 0), None)
            keys = run_items.astype(np.int64) << 24 | cells[rows] << 1
            keys[measured] |= 1
            is_cacheable = run_items < cacheable_count
            miss_count += int(np.count_nonzero(~is_cacheable[measured]))
            yield [sort_distinct(keys[is_cacheable])]

    previous_pair = -1
    for [keys] in partition_runs(iterate_runs()):
        if len(keys):
            keys.sort()
            is_first = np.diff(keys >> 1, prepend=previous_pair) != 0
            miss_count += int(np.count_nonzero(keys[is_first] & 1))
            previous_pair = keys[-1] >> 1
    return miss_count
