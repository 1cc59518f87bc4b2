"""The interface of a compiled eviction policy."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from edgesim.common.arrays import Array
from edgesim.common.jit import Record
from edgesim.kernel.store import Store

type Operation[T] = Callable[[Store, Record, int], T]
type WorkspaceSizer = Callable[[int, bool, SizeCounts], int]


class SizeCounts(NamedTuple):
    """The cacheable items of a run, as classes of one size each."""

    sizes: Array  # In bytes.
    counts: Array  # The items in each class, or one value for all classes.


class EvictionAlgorithm(NamedTuple):
    """A policy's operations and state.

    Each operation is an `@inline` function of `(store, cache, entry)`. One that is None is skipped.
    Capacities and weights are in the cache's unit: bytes, or items.

    Attributes:
        on_insert: Add an admitted entry to the policy's structures. Its `counter` may be stale.
        pop_victim: Remove the next entry to evict from those structures, and return it. `entry` is
            the one being admitted, or 0 if the cache is shrinking.
        on_hit: Record a request for a cached entry, even if it has expired.
        on_request: Record any request, after `on_hit`. `entry` is 0 if the item is not cacheable.
        on_reject: Record a row that is not looked up: a delete, or one that an outage rejected.
            `entry` is 0 if the item has none.
        on_delete: Remove a cached entry from the policy's structures, and return True. By default,
            a deleted item expires, and keeps its capacity until it is evicted.
        should_admit: Return whether to admit an entry that has arrived. It runs before any
            eviction. The default admits every entry.
        on_resize: Adapt to a new capacity, after the excess was evicted. `entry` is 0.
        fields: The names and dtypes of the policy's own fields in the cache record. They are 0 in
            a new or wiped cache.
        uses_priority_heap: Whether the policy needs `Store.priorities`.
        keeps_counts_on_wipe: Whether a wipe preserves `admission_count` and `eviction_count`.
        count_slots: Return the length of the cache's span of `Store.slots`, given its capacity,
            whether that counts items, and the sizes of the cacheable items.
        count_words: The same for its span of `Store.words`, which a wipe zeroes. If a resize
            enlarges either span, the old contents are repeated to fill it.
    """

    on_insert: Operation[None]
    pop_victim: Operation[int]
    on_hit: Operation[None] | None = None
    on_request: Operation[None] | None = None
    on_reject: Operation[None] | None = None
    on_delete: Operation[bool] | None = None
    should_admit: Operation[bool] | None = None
    on_resize: Operation[None] | None = None
    fields: Mapping[str, Any] = {}
    uses_priority_heap: bool = False
    keeps_counts_on_wipe: bool = False
    count_slots: WorkspaceSizer | None = None
    count_words: WorkspaceSizer | None = None
