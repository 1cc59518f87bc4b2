"""Greedy-Dual-Size-Frequency (Cherkasova, 1998).

- Admission and hit: priority = inflation + (requests since admission) / weight.
- Eviction: the entry of the lowest priority, which becomes the new `inflation`. Entries without
  recent requests therefore lose rank.
"""

import numpy as np

from edgesim.common.jit import Record, inline
from edgesim.kernel.policies import priority_heap
from edgesim.kernel.policies.algorithm import EvictionAlgorithm
from edgesim.kernel.store import Store


@inline
def on_hit(store: Store, cache: Record, entry: int) -> None:
    row = store.entries[entry]
    row.counter += 1
    store.priorities[entry].priority = cache.inflation + row.counter / max(row.weight, 1)
    priority_heap.record_access(store, cache, entry)


@inline
def on_insert(store: Store, cache: Record, entry: int) -> None:
    store.entries[entry].counter = 0
    on_hit(store, cache, entry)
    priority_heap.push_entry(store, cache, entry)


@inline
def pop_victim(store: Store, cache: Record, arrival: int) -> int:
    entry = priority_heap.pop_lowest(store, cache, arrival)
    cache.inflation = store.priorities[entry].key
    return entry


ALGORITHM = EvictionAlgorithm(
    on_insert=on_insert,
    pop_victim=pop_victim,
    on_hit=on_hit,
    on_delete=priority_heap.delete_entry,
    fields={"inflation": np.float64},
    uses_priority_heap=True,
)
