"""ARC (Megiddo and Modha, FAST 2003), with queue lengths generalised to weights.

RECENT and FREQUENT are the paper's T1 and T2, their ghost queues B1 and B2, and `arc_target` is p.

- Hit: move the entry to the newest end of FREQUENT.
- Admission: a ghost moves `arc_target` in favour of the queue that evicted it, and enters FREQUENT.
  Any other entry enters RECENT.
- Eviction: the oldest entry of RECENT if that exceeds `arc_target`, or else of FREQUENT. The victim
  becomes a ghost. |T1| + |B1| is at most the capacity, and all four queues at most twice that.
"""

import numpy as np

from edgesim.common.jit import Record, inline
from edgesim.kernel.policies import queues
from edgesim.kernel.policies.algorithm import EvictionAlgorithm
from edgesim.kernel.store import GHOST, Store

RECENT, FREQUENT, RECENT_GHOSTS, FREQUENT_GHOSTS = range(4)


@inline
def on_hit(store: Store, cache: Record, entry: int) -> None:
    queues.move_entry(store, cache, RECENT, FREQUENT, entry)


@inline
def should_admit(store: Store, cache: Record, entry: int) -> bool:
    """Admit every entry. Afterwards its `queue` is the ghost queue that it left, or RECENT."""
    row = store.entries[entry]
    if not row.flags & GHOST:
        row.queue = RECENT
        return True
    recent_weight = max(cache.queue_weights[RECENT_GHOSTS], 1)
    frequent_weight = max(cache.queue_weights[FREQUENT_GHOSTS], 1)
    if row.queue == RECENT_GHOSTS:
        step = row.weight * max(frequent_weight / recent_weight, 1.0)
        cache.arc_target = min(cache.arc_target + step, cache.capacity)
        queues.remove_ghost(store, cache, RECENT_GHOSTS, entry)
    else:
        step = row.weight * max(recent_weight / frequent_weight, 1.0)
        cache.arc_target = max(cache.arc_target - step, 0.0)
        queues.remove_ghost(store, cache, FREQUENT_GHOSTS, entry)
    return True


@inline
def pop_victim(store: Store, cache: Record, arrival: int) -> int:
    oldest_recent = queues.get_oldest(store, cache, RECENT)
    oldest_frequent = queues.get_oldest(store, cache, FREQUENT)
    weight = cache.queue_weights[RECENT]
    is_at_target = weight == cache.arc_target and store.entries[arrival].queue == FREQUENT_GHOSTS
    if oldest_recent and (weight > cache.arc_target or is_at_target or not oldest_frequent):
        victim = queues.pop_oldest(store, cache, RECENT)
        return queues.add_ghost(store, cache, RECENT_GHOSTS, victim)
    victim = queues.pop_oldest(store, cache, FREQUENT)
    return queues.add_ghost(store, cache, FREQUENT_GHOSTS, victim)


@inline
def _trim_recent_ghosts(store: Store, cache: Record) -> None:
    while cache.queue_weights[RECENT] + cache.queue_weights[RECENT_GHOSTS] > cache.capacity:
        queues.drop_oldest_ghost(store, cache, RECENT_GHOSTS)


@inline
def on_insert(store: Store, cache: Record, entry: int) -> None:
    if store.entries[entry].queue == RECENT:
        queues.append_entry(store, cache, RECENT, entry)
        _trim_recent_ghosts(store, cache)
    else:
        queues.append_entry(store, cache, FREQUENT, entry)
    ghost_capacity = 2 * cache.capacity - cache.used_capacity - cache.queue_weights[RECENT_GHOSTS]
    while cache.queue_weights[FREQUENT_GHOSTS] > ghost_capacity:
        queues.drop_oldest_ghost(store, cache, FREQUENT_GHOSTS)


@inline
def on_resize(store: Store, cache: Record, _entry: int) -> None:
    cache.arc_target = min(cache.arc_target, cache.capacity)
    _trim_recent_ghosts(store, cache)


ALGORITHM = EvictionAlgorithm(
    on_insert=on_insert,
    pop_victim=pop_victim,
    on_hit=on_hit,
    on_delete=queues.delete_entry,
    should_admit=should_admit,
    on_resize=on_resize,
    fields={"arc_target": np.float64},
)
