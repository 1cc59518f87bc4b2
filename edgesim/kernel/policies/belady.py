"""Belady's rule (1966): evict the item whose next request is furthest in the future.

Each cache's requests are indexed in time order, and an entry's `counter` is the index of its item's
next request. An item that is written or deleted before it is read again has no next request.

- Request and admission: set that index's bit in a hierarchical bitmap with a fan-out of 64. An
  entry with no further request joins a FIFO queue instead.
- Eviction: the oldest entry of that queue, or else the entry of the highest set bit.
"""

import itertools
from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.jit import Record, inline
from edgesim.kernel.accesses import Accesses
from edgesim.kernel.jit import bit_length, entry_point
from edgesim.kernel.policies import fifo, queues
from edgesim.kernel.policies.algorithm import EvictionAlgorithm
from edgesim.kernel.store import CACHED, Store, find_entry

NO_NEXT_REQUEST = 2**32 - 1


class FutureRequests(NamedTuple):
    """All requests of a run, grouped by cache. Cache i has those from `starts[i]` to the next."""

    starts: Array
    items: Array
    next_indices: Array  # Of the same item's next request, relative to the cache's start.


NO_FUTURE = FutureRequests(np.zeros(1, np.int64), np.zeros(0, np.uint32), np.zeros(0, np.uint32))


@entry_point
def _link_requests(items: Array, next_index_by_item: Array, next_indices: Array) -> None:
    for index in range(len(items) - 1, -1, -1):
        next_indices[index] = next_index_by_item[items[index]]
        next_index_by_item[items[index]] = index


def index_future_requests(
    items: Array, accesses: Accesses, item_count: int, starts: Array
) -> FutureRequests:
    """Index the requested `items`, which `starts` divides among the caches."""
    next_indices = np.empty_like(items)
    next_index_by_item = np.full(item_count, NO_NEXT_REQUEST, np.uint32)
    for start, stop in itertools.pairwise(starts):
        if start:
            next_index_by_item.fill(NO_NEXT_REQUEST)
        _link_requests(items[start:stop], next_index_by_item, next_indices[start:stop])
        if not (is_read := accesses.select_rows(slice(start, stop)).mark_reads()).all():
            span = next_indices[start:stop]
            span[~is_read.take(span, mode="clip")] = NO_NEXT_REQUEST
    return FutureRequests(starts, items, next_indices)


def count_bitmap_words(request_count: int) -> int:
    """Return a power of two. Word 1 is the top level, and a level of n words starts at word n."""
    return 2 << max(int(request_count) // 64, 1).bit_length()


@inline
def _get_level_start(cache: Record, level: int) -> int:
    """Return the index of the first word of `level`, where 0 is the bottom level."""
    return int(cache.word_start + max(cache.word_count >> (1 + 6 * level), 1))


@inline
def _count_levels(cache: Record) -> int:
    return int(bit_length(cache.word_count) + 9) // 6


@inline
def on_insert(store: Store, cache: Record, entry: int) -> None:
    bit = int(store.entries[entry].counter) + 0  # The addition widens it to int64.
    if bit == NO_NEXT_REQUEST:
        fifo.append_entry(store, cache, entry)
        return
    for level in range(_count_levels(cache)):
        store.words[_get_level_start(cache, level) + (bit >> 6)] |= np.uint64(1 << (bit & 63))
        bit >>= 6


@inline
def on_request(store: Store, cache: Record, entry: int) -> None:
    """Advance by one request. Bits of past requests stay set, since they are never the highest."""
    row = store.entries[entry]
    if row.flags & CACHED and row.counter == NO_NEXT_REQUEST:
        queues.unlink_entry(store, entry)
    row.counter = store.next_indices[cache.future_start + cache.future_index]
    cache.future_index += 1
    if row.flags & CACHED:
        on_insert(store, cache, entry)


@inline
def _clear_bit(store: Store, cache: Record, bit: int) -> None:
    for level in range(_count_levels(cache)):
        word_index = _get_level_start(cache, level) + (bit >> 6)
        store.words[word_index] ^= np.uint64(1 << (bit & 63))
        if store.words[word_index]:
            break
        bit >>= 6


@inline
def on_delete(store: Store, cache: Record, entry: int) -> bool:
    if store.entries[entry].counter == NO_NEXT_REQUEST:
        return fifo.on_delete(store, cache, entry)
    _clear_bit(store, cache, int(store.entries[entry].counter) + 0)
    return True


@inline
def pop_victim(store: Store, cache: Record, arrival: int) -> int:
    if queues.get_oldest(store, cache, 0):
        return fifo.pop_oldest(store, cache, arrival)
    highest_bit = 0
    for level in range(_count_levels(cache) - 1, -1, -1):
        word = np.int64(store.words[_get_level_start(cache, level) + highest_bit])
        highest_bit = (highest_bit << 6) + bit_length(word) - 1
    _clear_bit(store, cache, highest_bit)
    return find_entry(store, cache, store.future_items[cache.future_start + highest_bit])


ALGORITHM = EvictionAlgorithm(
    on_insert=on_insert,
    pop_victim=pop_victim,
    on_request=on_request,
    on_reject=on_request,  # The future includes rejected requests.
    on_delete=on_delete,
    keeps_counts_on_wipe=True,
)
