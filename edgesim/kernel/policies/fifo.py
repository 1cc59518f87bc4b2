"""FIFO: one queue in order of admission. The victim is its oldest entry, and hits change nothing.

Other policies with a single queue reuse these operations, which do not maintain `queue_weights`.
"""

from edgesim.common.jit import Record, inline
from edgesim.kernel.policies import queues
from edgesim.kernel.policies.algorithm import EvictionAlgorithm
from edgesim.kernel.store import Store


@inline
def append_entry(store: Store, cache: Record, entry: int) -> None:
    queues.link_entry(store, cache.anchor, entry)


@inline
def pop_oldest(store: Store, cache: Record, _arrival: int) -> int:
    entry: int = store.entries[cache.anchor].newer
    queues.unlink_entry(store, entry)
    queues.preload_successor(store, cache, entry)
    return entry


@inline
def on_delete(store: Store, _cache: Record, entry: int) -> bool:
    queues.unlink_entry(store, entry)
    return True


ALGORITHM = EvictionAlgorithm(on_insert=append_entry, pop_victim=pop_oldest, on_delete=on_delete)
