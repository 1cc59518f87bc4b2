"""SIEVE (Zhang et al., NSDI 2024).

Entries stay in one queue in order of admission, and an entry's `counter` is its visited bit.

- Hit: set the visited bit.
- Eviction: move the hand from old to new, wrapping around and clearing visited bits, and evict the
  first unvisited entry. The hand stays there for the next eviction.
"""

import numpy as np

from edgesim.common.jit import Record, inline
from edgesim.kernel.policies import fifo, queues
from edgesim.kernel.policies.algorithm import EvictionAlgorithm
from edgesim.kernel.store import Store


@inline
def on_insert(store: Store, cache: Record, entry: int) -> None:
    store.entries[entry].counter = 0
    fifo.append_entry(store, cache, entry)


@inline
def on_hit(store: Store, _cache: Record, entry: int) -> None:
    store.entries[entry].counter = 1


@inline
def pop_victim(store: Store, cache: Record, _arrival: int) -> int:
    entry: int = cache.sieve_hand or cache.anchor
    while store.entries[entry].counter or entry == cache.anchor:
        store.entries[entry].counter = 0
        entry = store.entries[entry].newer
    cache.sieve_hand = store.entries[entry].newer
    queues.unlink_entry(store, entry)
    queues.preload_successor(store, cache, entry)
    return entry


@inline
def on_delete(store: Store, cache: Record, entry: int) -> bool:
    if cache.sieve_hand == entry:
        cache.sieve_hand = store.entries[entry].newer
    return fifo.on_delete(store, cache, entry)


ALGORITHM = EvictionAlgorithm(
    on_insert=on_insert,
    on_delete=on_delete,
    pop_victim=pop_victim,
    on_hit=on_hit,
    fields={"sieve_hand": np.uint32},
)
