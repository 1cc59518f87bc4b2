"""The entries of a planned cache that a video's score does not describe.

A live segment, and one that a cell has prefetched for a player, will be requested within seconds or
never. Such an entry outranks all others until `pool.transient_ns` after its arrival, and is then
evicted. A prefetched segment of a video on demand becomes an ordinary entry at its first request.
"""

from edgesim.common.jit import Record, inline
from edgesim.kernel.logs import EVICTION
from edgesim.kernel.policies import queues
from edgesim.kernel.store import Store, evict_entry, log_cache_event

TRANSIENT = 3  # An entry's `queue`. Its `Store.priorities` row has its eviction time in `order`.


@inline
def append_entry(store: Store, cache: Record, entry: int) -> None:
    store.priorities[entry].order = store.pool[0].now_ns + store.pool[0].transient_ns
    queues.append_entry(store, cache, TRANSIENT, entry)


@inline
def evict_expired(store: Store, cache: Record) -> None:
    while cache.queue_weights[TRANSIENT]:
        if (
            store.priorities[queues.get_oldest(store, cache, TRANSIENT)].order
            > store.pool[0].now_ns
        ):
            break
        entry = queues.pop_oldest(store, cache, TRANSIENT)
        log_cache_event(store, entry, EVICTION)
        evict_entry(store, cache, entry)
