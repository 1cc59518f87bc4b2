"""A cache's queues: circular doubly linked lists of entries, each through an anchor entry.

Callers pass the queue as a constant. Reading it from the entry would make every following load
wait for the store to that field.
"""

from edgesim.common.jit import Record, inline, unsigned
from edgesim.kernel.jit import preload
from edgesim.kernel.store import GHOST, PRELOAD_BUCKET_THRESHOLD, Store, clear_flags, get_bucket


@inline
def unlink_entry(store: Store, entry: int) -> None:
    row = store.entries[entry]
    older, newer = row.older, row.newer
    store.entries[older].newer = newer
    store.entries[newer].older = older


@inline
def link_entry(store: Store, anchor: int, entry: int) -> None:
    """Link `entry` at the newest end of the queue of `anchor`."""
    newest = store.entries[anchor].older
    store.entries[entry].older = newest
    store.entries[entry].newer = anchor
    store.entries[newest].newer = entry
    store.entries[anchor].older = entry


@inline
def get_oldest(store: Store, cache: Record, queue: int) -> int:
    """Return the oldest entry of `queue`, or 0 if it is empty."""
    anchor = unsigned(cache.anchor + queue)
    entry: int = store.entries[anchor].newer
    return unsigned(0) if entry == anchor else entry


@inline
def preload_successor(store: Store, cache: Record, entry: int) -> None:
    """Preload the probable victim after `entry`, since old entries have left the CPU's cache."""
    if len(store.buckets) > PRELOAD_BUCKET_THRESHOLD:
        successor = store.entries[store.entries[entry].newer]
        preload(store.buckets, get_bucket(store, cache, successor.item))
        preload(store.entries, successor.newer)


@inline
def append_entry(store: Store, cache: Record, queue: int, entry: int) -> None:
    store.entries[entry].queue = queue
    cache.queue_weights[unsigned(queue)] += store.entries[entry].weight
    link_entry(store, unsigned(cache.anchor + queue), entry)


@inline
def move_entry(store: Store, cache: Record, source: int, target: int, entry: int) -> None:
    """Make `entry` the newest in the queue `target`. It must be in `source` or in `target`."""
    row = store.entries[entry]
    moved_weight = row.weight * (row.queue != target)
    cache.queue_weights[unsigned(source)] -= moved_weight
    cache.queue_weights[unsigned(target)] += moved_weight
    row.queue = target
    unlink_entry(store, entry)
    link_entry(store, unsigned(cache.anchor + target), entry)


@inline
def pop_oldest(store: Store, cache: Record, queue: int) -> int:
    """Remove and return the oldest entry of `queue`, which must not be empty."""
    anchor = unsigned(cache.anchor + queue)
    entry: int = store.entries[anchor].newer
    successor = store.entries[entry].newer
    store.entries[anchor].newer = successor
    store.entries[successor].older = anchor
    cache.queue_weights[unsigned(queue)] -= store.entries[entry].weight
    preload_successor(store, cache, entry)
    return entry


@inline
def delete_entry(store: Store, cache: Record, entry: int) -> bool:
    """Remove `entry` from its queue. It can serve as `on_delete`."""
    row = store.entries[entry]
    cache.queue_weights[row.queue] -= row.weight
    unlink_entry(store, entry)
    return True


@inline
def add_ghost(store: Store, cache: Record, queue: int, entry: int) -> int:
    """Append `entry` to the ghost queue `queue`, so that it outlives its eviction. Return it."""
    store.entries[entry].flags |= GHOST
    append_entry(store, cache, queue, entry)
    return entry


@inline
def remove_ghost(store: Store, cache: Record, queue: int, entry: int) -> None:
    """Remove an entry that is being admitted again from the ghost queue `queue`."""
    cache.queue_weights[unsigned(queue)] -= store.entries[entry].weight
    unlink_entry(store, entry)
    store.entries[entry].flags &= ~GHOST


@inline
def drop_oldest_ghost(store: Store, cache: Record, queue: int) -> None:
    clear_flags(store, cache, pop_oldest(store, cache, queue), GHOST)
