"""Segmented LRU (Karedla, Love and Wherry, 1994).

- Admission: append the entry to the probation segment.
- Hit: move it to the protected segment. While that exceeds `segment_capacity`, demote its oldest
  entry to probation.
- Eviction: the oldest entry of the probation segment, or else of the protected segment.
"""

from edgesim.common.jit import Record, inline
from edgesim.kernel.policies import queues
from edgesim.kernel.policies.algorithm import EvictionAlgorithm
from edgesim.kernel.store import Store

PROBATION, PROTECTED = range(2)


@inline
def promote_entry(store: Store, cache: Record, entry: int, protected_capacity: int) -> None:
    queues.move_entry(store, cache, PROBATION, PROTECTED, entry)
    while cache.queue_weights[PROTECTED] > protected_capacity:
        queues.append_entry(store, cache, PROBATION, queues.pop_oldest(store, cache, PROTECTED))


@inline
def on_insert(store: Store, cache: Record, entry: int) -> None:
    queues.append_entry(store, cache, PROBATION, entry)


@inline
def on_hit(store: Store, cache: Record, entry: int) -> None:
    promote_entry(store, cache, entry, cache.segment_capacity)


@inline
def pop_victim(store: Store, cache: Record, _arrival: int) -> int:
    """Remove and return the victim, or return 0 if both segments are empty."""
    if queues.get_oldest(store, cache, PROBATION):
        return queues.pop_oldest(store, cache, PROBATION)
    return queues.get_oldest(store, cache, PROTECTED) and queues.pop_oldest(store, cache, PROTECTED)


ALGORITHM = EvictionAlgorithm(
    on_insert=on_insert, pop_victim=pop_victim, on_hit=on_hit, on_delete=queues.delete_entry
)
