"""Assigns an item index to each segment that is in use, so that caches need no segment logic.

`Store.segment_keys` and `Store.sizes` have a row per item index. When no index is free, garbage
collection frees those to which no entry, job or plan refers. Memory is therefore proportional to
the cached segments. An index may change while a segment is absent, but its key never does.
"""

from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.jit import inline, unsigned
from edgesim.kernel.jit import entry_point, mix64, preload
from edgesim.kernel.store import Store

_FREE = -1  # The key of an unused item index. Index 0 is never used.
_MIN_FREE_COUNT = 4096
_PRELOAD_DISTANCE = 16
_SLOT = create_record_dtype(key=np.int64, item=np.uint32)
_CURSOR = create_record_dtype(free_count=np.int64, last_item=np.int64)


class SegmentIndex(NamedTuple):
    cursor: Array
    slots: Array  # A hash table with linear probing. An empty slot has item 0.


def create_segment_index() -> SegmentIndex:
    return SegmentIndex(np.zeros(1, _CURSOR), np.zeros(1, _SLOT))


@inline
def _hash_key(slots: Array, key: int) -> int:
    return unsigned(mix64(np.uint64(key)) & np.uint64(len(slots) - 1))


@inline
def _find_slot(slots: Array, key: int) -> int:
    """Return the slot that has `key`, or the empty one that would receive it."""
    slot = _hash_key(slots, key)
    while slots[slot].item and slots[slot].key != key:
        slot = unsigned((slot + 1) & (len(slots) - 1))
    return slot


@inline
def preload_key(index: SegmentIndex, key: int) -> None:
    preload(index.slots, _hash_key(index.slots, key))


@inline
def intern_key(index: SegmentIndex, keys: Array, sizes: Array, key: int, size: int) -> int:
    """Return the item index of the segment `key`. If it has none, it needs a free one."""
    slot = index.slots[_find_slot(index.slots, key)]
    if not slot.item:
        cursor = index.cursor[0]
        item = unsigned(cursor.last_item + 1)
        while keys[item] != _FREE:
            item = unsigned(item + 1)
        cursor.last_item = item
        cursor.free_count -= 1
        slot.key, slot.item, keys[item], sizes[item] = key, item, key, size
    return unsigned(slot.item)


@entry_point
def _fill_items(
    index: SegmentIndex, keys: Array, sizes: Array, new_keys: Array, new_sizes: Array, items: Array
) -> None:
    for row in range(len(new_keys)):
        items[row] = intern_key(index, keys, sizes, new_keys[row], new_sizes[row])


@entry_point
def _fill_slots(slots: Array, keys: Array) -> None:
    for item in range(1, len(keys)):
        preload(slots, _hash_key(slots, keys[min(item + _PRELOAD_DISTANCE, len(keys) - 1)]))
        if keys[item] != _FREE:
            slot = slots[_find_slot(slots, keys[item])]
            slot.key, slot.item = keys[item], item


@entry_point
def _mark_entry_items(entries: Array, is_used: Array) -> None:
    for entry in range(len(entries)):
        is_used[entries[entry].item * (entries[entry].flags != 0)] = True


def intern_keys(index: SegmentIndex, store: Store, keys: Array, sizes: Array) -> Array:
    """Return the item index of each of `keys`. There must be a free index for each new key."""
    items = np.empty(len(keys), np.uint32)
    _fill_items(index, store.segment_keys, store.sizes, np.array(keys, np.int64), sizes, items)
    return items


def collect_garbage(store: Store, jobs: Array) -> None:
    """Free the unused item indices. `build_index` must follow."""
    keys, entries = store.segment_keys, store.entries
    is_used = np.zeros(len(keys), bool)
    _mark_entry_items(entries, is_used)
    is_used[jobs["item"]] = is_used[store.plan_items] = True
    keys[~is_used] = _FREE


def build_index(store: Store, job_count: int, free_count: int) -> SegmentIndex:
    """Add item indices until more than `free_count` are free, and hash the used ones."""
    keys = store.segment_keys
    used_count = 1 + int(np.count_nonzero(keys[1:] != _FREE))
    # Each collection frees indices in proportion to its cost.
    spare_count = max(used_count // 2, (len(store.entries) + job_count) // 4, _MIN_FREE_COUNT)
    if (old_length := len(keys)) < used_count + free_count + spare_count:
        for column in (keys, store.sizes):
            column.resize(used_count + free_count + spare_count * 5 // 4, refcheck=False)
        keys[old_length:] = _FREE
    slots = np.zeros(1 << (len(keys) * 4 // 3).bit_length(), _SLOT)
    _fill_slots(slots, keys)
    return SegmentIndex(np.array([(len(keys) - used_count, 0)], _CURSOR), slots)
