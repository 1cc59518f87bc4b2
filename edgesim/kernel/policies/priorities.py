"""The priority of an item in a planned cache: its predicted value per unit of capacity.

priority = worth × (1 + `byte_price` × size) / weight. The price does not apply to a duplicate of a
neighbour's copy.
"""

from edgesim.common.jit import Record, inline, outline, unsigned
from edgesim.kernel.store import CACHED, DUPLICATE, Store, find_entry, get_weight


@inline
def compute_priority(
    store: Store, cache: Record, item: int, worth: float, byte_price: float
) -> float:
    return float(
        worth * (1 + byte_price * store.sizes[item]) / max(get_weight(store, cache, item), 1)
    )


@outline
def _find_primary_copy(store: Store, cell: int, item: int) -> bool:
    for column in range(store.neighbours.shape[1]):
        neighbour = store.caches[store.neighbours[cell, column]]
        flags = store.entries[find_entry(store, neighbour, item)].flags
        if neighbour.cache_index != cell and flags & (CACHED | DUPLICATE) == CACHED:
            return True
    return False


@inline
def is_covered(store: Store, cache: Record, item: int) -> bool:
    """Return whether a neighbour has the primary copy, so that a local copy saves no backhaul."""
    if not store.neighbours.shape[1]:
        return False
    return _find_primary_copy(store, unsigned(cache.cache_index), unsigned(item))


@inline
def compute_entry_priority(store: Store, cache: Record, entry: int, worth: float) -> float:
    row = store.entries[entry]
    is_duplicate = row.flags & DUPLICATE != 0
    if not row.flags & CACHED:
        is_duplicate = is_covered(store, cache, row.item)
    byte_price = 0.0 if is_duplicate else cache.byte_price
    return compute_priority(store, cache, row.item, worth, byte_price)
