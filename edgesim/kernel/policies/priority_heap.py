"""A cache's min-heap of entries, ordered by priority and then by last access.

Updates are lazy: a hit does not touch the heap, and a stale entry is reinserted when it reaches the
root. A higher priority therefore takes effect at once, and a lower one only at that point.
"""

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.jit import Record, inline, outline
from edgesim.kernel import heap
from edgesim.kernel.store import TOMBSTONE, Store, free_entry, unindex_entry


@inline
def record_access(store: Store, cache: Record, entry: int) -> None:
    """Advance the entry's last access, which marks its heap position as stale."""
    cache.access_count += 1
    store.priorities[entry].last_access = cache.access_count


@inline
def _push_with_current_key(priorities: Array, root: int, entry: int) -> int:
    priorities[entry].key = priorities[entry].priority
    priorities[entry].order = priorities[entry].last_access
    return heap.push_row(priorities, root, entry)


@inline
def push_entry(store: Store, cache: Record, entry: int) -> None:
    cache.heap_root = _push_with_current_key(store.priorities, cache.heap_root, entry)


@inline
def schedule_removal(store: Store, entry: int) -> None:
    """Remove `entry` when it reaches the root. `record_access` must just have been called."""
    store.priorities[entry].priority = np.inf


@inline
def mark_removed(store: Store, entry: int) -> None:
    """Mark an entry that is not in the heap, so that `restore_entry` pushes it."""
    store.priorities[entry].key = np.inf


@inline
def restore_entry(store: Store, cache: Record, entry: int) -> None:
    """Undo the removal of `entry`, which must have a finite priority again."""
    if store.priorities[entry].key == np.inf:
        push_entry(store, cache, entry)


@outline
def _refresh_root(priorities: Array, root: int, should_pop: bool) -> tuple[int, int]:
    """Reinsert stale roots. Return the lowest entry, and the root after optionally popping it."""
    while priorities[root].order != priorities[root].last_access:
        if priorities[root].priority == np.inf:
            priorities[root].key = np.inf
            root = heap.pop_root(priorities, root)
        else:
            root = _push_with_current_key(priorities, heap.pop_root(priorities, root), root)
    return root, heap.pop_root(priorities, root) if should_pop else root


@inline
def get_lowest(store: Store, cache: Record) -> int:
    """Return the entry of the lowest priority, or 0 if the heap is empty."""
    entry, cache.heap_root = _refresh_root(store.priorities, cache.heap_root, False)
    return entry


@inline
def pop_lowest(store: Store, cache: Record, _arrival: int) -> int:
    """Remove and return the entry of the lowest priority, or 0. It can serve as `pop_victim`."""
    while True:
        entry, cache.heap_root = _refresh_root(store.priorities, cache.heap_root, True)
        if not (cache.tombstone_count and store.entries[entry].flags & TOMBSTONE):
            return entry
        cache.tombstone_count -= 1
        free_entry(store, entry)


@inline
def _free_tombstones(store: Store, cache: Record) -> None:
    root, cache.heap_root = cache.heap_root, 0
    while root:
        entry, root = root, heap.pop_root(store.priorities, root)
        if store.entries[entry].flags & TOMBSTONE:
            free_entry(store, entry)
        else:
            push_entry(store, cache, entry)
    cache.tombstone_count = 0


@inline
def delete_entry(store: Store, cache: Record, entry: int) -> bool:
    """Turn `entry` into a tombstone, as only the root can leave. It can serve as `on_delete`."""
    if cache.tombstone_count > cache.admission_count - cache.eviction_count:
        _free_tombstones(store, cache)
    unindex_entry(store, cache, entry)
    store.entries[entry].flags |= TOMBSTONE
    cache.tombstone_count += 1
    return True
