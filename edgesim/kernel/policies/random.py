"""Random eviction, and each cache's random number generator (SplitMix64).

The cached entries fill a prefix of the cache's span of `Store.slots`, and an entry's `counter` is
its position there. An eviction draws one slot uniformly, and moves the last entry into it.
"""

import numpy as np

from edgesim.common.jit import Record, inline
from edgesim.kernel.jit import mix64, preload
from edgesim.kernel.policies.algorithm import EvictionAlgorithm, SizeCounts
from edgesim.kernel.store import Store

_STATE_INCREMENT = np.uint64(0x9E3779B97F4A7C15)


@inline
def _peek_uniform(cache: Record) -> float:
    return float(np.int64(mix64(cache.random_state) >> np.uint64(11))) * 2.0**-53


@inline
def draw_uniform(cache: Record) -> float:
    """Return the cache's next random number in [0, 1)."""
    value = _peek_uniform(cache)
    cache.random_state += _STATE_INCREMENT
    return value


@inline
def _set_slot(store: Store, cache: Record, position: int, entry: int) -> None:
    store.slots[cache.slot_start + position] = entry
    store.entries[entry].counter = position


@inline
def on_insert(store: Store, cache: Record, entry: int) -> None:
    _set_slot(store, cache, cache.admission_count - cache.eviction_count - 1, entry)


@inline
def on_delete(store: Store, cache: Record, entry: int) -> bool:
    last_entry = store.slots[cache.slot_start + cache.admission_count - cache.eviction_count - 1]
    _set_slot(store, cache, store.entries[entry].counter, last_entry)
    return True


@inline
def pop_victim(store: Store, cache: Record, _arrival: int) -> int:
    entry_count = cache.admission_count - cache.eviction_count
    entry: int = store.slots[cache.slot_start + int(draw_uniform(cache) * entry_count)]
    on_delete(store, cache, entry)
    preload(store.entries, store.slots[cache.slot_start + int(_peek_uniform(cache) * entry_count)])
    return entry


def count_slots(capacity: int, counts_items: bool, items: SizeCounts) -> int:
    """Return an upper bound on the number of items that fit `capacity` at once."""
    counts = np.broadcast_to(items.counts, items.sizes.shape)
    if counts_items:
        return min(capacity, int(counts.sum()))
    order = np.argsort(items.sizes)
    sizes, counts = items.sizes[order], counts[order]
    class_bytes = sizes * counts.astype(float)
    free_bytes = capacity - (class_bytes.cumsum() - class_bytes)  # After all smaller items.
    fitting_counts = np.where(sizes, free_bytes // sizes.clip(1), counts).clip(0, counts)
    return int(fitting_counts.sum()) + 1


ALGORITHM = EvictionAlgorithm(
    on_insert=on_insert, pop_victim=pop_victim, on_delete=on_delete, count_slots=count_slots
)
