"""S3-FIFO (Yang et al., SOSP 2023). The small queue's capacity is `segment_capacity`.

- Hit: increment the entry's `counter`, up to 3.
- Admission: a ghost enters the main queue, and any other entry the small queue.
- Eviction, while the main queue is within its capacity: take the small queue's oldest entry. With
  at least 2 hits it moves to the main queue; otherwise it is the victim and becomes a ghost.
- Eviction otherwise: take the main queue's oldest entry. With a `counter` of 0 it is the victim;
  otherwise it is reinserted with the `counter` decremented.
"""

from edgesim.common.jit import Record, inline
from edgesim.kernel.policies import queues
from edgesim.kernel.policies.algorithm import EvictionAlgorithm
from edgesim.kernel.store import GHOST, Store

SMALL, MAIN, GHOSTS = range(3)
_MAX_HIT_COUNT = 3
_PROMOTION_HIT_COUNT = 2


@inline
def on_hit(store: Store, _cache: Record, entry: int) -> None:
    row = store.entries[entry]
    row.counter = min(row.counter + 1, _MAX_HIT_COUNT)


@inline
def should_admit(store: Store, cache: Record, entry: int) -> bool:
    """Admit every entry, and select its queue before evictions can drop its ghost."""
    row = store.entries[entry]
    is_ghost = row.flags & GHOST
    if is_ghost:
        queues.remove_ghost(store, cache, GHOSTS, entry)
    # Until the first eviction, entries that exceed the small queue's capacity fill the main queue.
    overflows = (
        not cache.eviction_count
        and cache.queue_weights[SMALL] + row.weight > cache.segment_capacity
    )
    row.queue = (
        MAIN
        if is_ghost or (overflows and cache.used_capacity + row.weight <= cache.capacity)
        else SMALL
    )
    return True


@inline
def pop_victim(store: Store, cache: Record, _arrival: int) -> int:
    main_capacity = cache.capacity - cache.segment_capacity
    while True:
        oldest_small = queues.get_oldest(store, cache, SMALL)
        oldest_main = queues.get_oldest(store, cache, MAIN)
        if oldest_small and cache.queue_weights[MAIN] <= main_capacity:
            row = store.entries[queues.pop_oldest(store, cache, SMALL)]
            if row.counter < _PROMOTION_HIT_COUNT:
                queues.add_ghost(store, cache, GHOSTS, oldest_small)
                return oldest_small
            row.counter = 0
            queues.append_entry(store, cache, MAIN, oldest_small)
        else:
            row = store.entries[queues.pop_oldest(store, cache, MAIN)]
            if not row.counter:
                return oldest_main
            row.counter -= 1
            queues.append_entry(store, cache, MAIN, oldest_main)


@inline
def on_insert(store: Store, cache: Record, entry: int) -> None:
    store.entries[entry].counter = 0
    queues.append_entry(store, cache, store.entries[entry].queue, entry)
    while cache.queue_weights[GHOSTS] > cache.capacity - cache.segment_capacity:
        queues.drop_oldest_ghost(store, cache, GHOSTS)


ALGORITHM = EvictionAlgorithm(
    on_insert=on_insert,
    pop_victim=pop_victim,
    on_hit=on_hit,
    on_delete=queues.delete_entry,
    should_admit=should_admit,
)
