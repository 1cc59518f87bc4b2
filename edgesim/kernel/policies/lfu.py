"""LFU, with counts that last only while an item is cached.

- Admission: append the entry to a FIFO queue, so that most evictions need no heap operation.
- Hit: increment its `counter`, which is its priority. The first hit moves it to the priority heap.
- Eviction: the oldest entry of the queue, or else the least recently used of the lowest priority.
"""

from edgesim.common.jit import Record, inline
from edgesim.kernel.policies import fifo, priority_heap, queues
from edgesim.kernel.policies.algorithm import EvictionAlgorithm
from edgesim.kernel.store import Store


@inline
def on_insert(store: Store, cache: Record, entry: int) -> None:
    store.entries[entry].counter = 0
    fifo.append_entry(store, cache, entry)


@inline
def on_hit(store: Store, cache: Record, entry: int) -> None:
    row = store.entries[entry]
    row.counter += 1
    store.priorities[entry].priority = row.counter
    priority_heap.record_access(store, cache, entry)
    if row.counter == 1:
        queues.unlink_entry(store, entry)
        priority_heap.push_entry(store, cache, entry)


@inline
def pop_victim(store: Store, cache: Record, arrival: int) -> int:
    if queues.get_oldest(store, cache, 0):
        return fifo.pop_oldest(store, cache, arrival)
    return priority_heap.pop_lowest(store, cache, arrival)


@inline
def on_delete(store: Store, cache: Record, entry: int) -> bool:
    if store.entries[entry].counter:
        return priority_heap.delete_entry(store, cache, entry)
    return fifo.on_delete(store, cache, entry)


ALGORITHM = EvictionAlgorithm(
    on_insert=on_insert,
    on_delete=on_delete,
    pop_victim=pop_victim,
    on_hit=on_hit,
    uses_priority_heap=True,
)
