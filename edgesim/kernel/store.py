"""The storage of all caches: one pool of entries and one hash index, which grow with the contents.

A variable named `entry` is an index into `Store.entries`, and `cache` is a row of `Store.caches`.
"""

from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.jit import Record, inline, unsigned
from edgesim.kernel import segment_keys
from edgesim.kernel.jit import entry_point, preload
from edgesim.kernel.logs import append_cache_event

# An entry's flags. An entry with none is free. A GHOST keeps a policy's data on an absent item.
CACHED, GHOST, IN_FLIGHT, HAS_WAITERS = 1, 2, 4, 8
# On a cached entry of a planned cache: a neighbour holds the primary copy of its item.
DUPLICATE = 16
# The entry's item was deleted. It is out of the index, and only its cache's heap refers to it.
TOMBSTONE = 32

QUEUE_COUNT = 4  # Per cache.

encode_segment_key = inline(segment_keys.encode_key)
decode_segment_key = inline(segment_keys.decode_key)

# Up to this many (cache, item) pairs, each pair has its own bucket, so there are no collisions.
MAX_DIRECT_BUCKETS = 1 << 22
PRELOAD_BUCKET_THRESHOLD = 1 << 15  # A smaller index stays in the CPU's cache.
_PRELOAD_DISTANCE = 4  # In requests.

ENTRY = create_record_dtype(
    weight=np.int64,  # The capacity that it takes: its size in bytes, or 1.
    item=np.uint32,
    next_entry=np.uint32,  # In its bucket, or in the free list.
    older=np.uint32,
    newer=np.uint32,
    counter=np.uint32,  # Its meaning depends on the policy.
    cache_index=np.uint16,
    flags=np.uint8,
    queue=np.uint8,
)
PRIORITY = create_record_dtype(
    key=np.float64,  # `key` and `order` are `priority` and `last_access` at the latest heap push.
    order=np.int64,
    last_access=np.int64,
    priority=np.float64,
    child=np.uint32,
    sibling=np.uint32,
)
WAITERS = create_record_dtype(first_job=np.uint32, last_job=np.uint32, routing_id=np.uint32)
# An item's `ttl_ns` and `revalidates`, from the latest `accesses.ACCESS` that stated them.
LIFETIME = create_record_dtype(ttl_ns=np.int64, revalidates=np.bool_)

# The cache record has these fields, followed by each policy's `EvictionAlgorithm.fields`.
COMMON_CACHE_FIELDS = {
    "policy": np.int64,
    "capacity": np.int64,
    "used_capacity": np.int64,
    "hash_salt": np.int64,
    "admission_count": np.int64,
    "eviction_count": np.int64,
    "ttl_ns": np.int64,  # The limit for all its items, or 0.
    "cache_index": np.uint32,
    "anchor": np.uint32,  # The anchor entry of its first queue.
    "counts_items": np.bool_,  # Whether capacities are in items rather than bytes.
    "has_expiry": np.bool_,  # Whether its entries' `Store.expiry_times_ns` apply.
    "ranks_misses": np.bool_,
    "is_prefetching": np.bool_,
    "acts_as_lru": np.bool_,  # Whether a planned cache ignores its scores.
    "has_scorer": np.bool_,  # Whether `Store.scorer` observes its requests.
    "has_admission": np.bool_,  # This and the next are for `admission`.
    "observes_requests": np.bool_,
    "heap_root": np.uint32,
    "random_state": np.uint64,
    "queue_weights": (np.int64, QUEUE_COUNT),
    "segment_capacity": np.int64,  # The part of `capacity` that the policy's share setting gives.
    "access_count": np.int64,  # The logical clock of the priority heap.
    "tombstone_count": np.int64,
    # Its spans of the arrays in `Store`.
    "slot_start": np.int64,
    "slot_count": np.int64,
    "word_start": np.int64,
    "word_count": np.int64,
    "future_start": np.int64,
    "future_index": np.int64,  # Of its next request, relative to `future_start`.
    # Its plan and its scores.
    "unplanned_capacity": np.int64,
    "window_capacity": np.int64,
    "plan_start": np.int64,
    "plan_stop": np.int64,
    "plan_index": np.int64,  # Of the next item to prefetch.
    "prefetch_allowance_bytes": np.float64,
    "score_start": np.int64,
    "score_stop": np.int64,
    "prospect_offset": np.int64,
    "score_scale": np.float64,  # This cell's share of a prediction for all cells.
    "score_total": np.float64,
    "new_item_requests": np.float64,  # The worth of an unscored item after its first request.
    "new_item_count": np.int64,  # Unscored items that were requested,
    "repeated_new_item_count": np.int64,  # and those requested twice under one plan.
}

POOL = create_record_dtype(
    now_ns=np.int64,
    free_count=np.int64,
    callback_address=np.int64,
    admission_address=np.int64,
    log_length=np.int64,  # The used rows of `Store.cache_log`.
    cacheable_key_limit=np.int64,  # Items from this `get_item_key` on bypass every cache.
    transient_ns=np.int64,  # This and `is_transient_arrival` are for `policies.transient`.
    clock_tick_ns=np.int64,  # From `Accesses`.
    free_head=np.uint32,
    is_transient_arrival=np.bool_,
    has_failed=np.bool_,  # Whether a policy in Python has failed.
    needs_python=np.bool_,  # Whether it has, or the cache log has a complete batch.
)


class Store(NamedTuple):
    """The state of all caches. Entry 0 is the null entry, and the queues' anchors follow it."""

    pool: Array
    caches: Array
    entries: Array
    priorities: Array  # These three have a row per entry, or none if no cache needs them.
    waiters: Array
    expiry_times_ns: Array
    buckets: Array
    sizes: Array
    segment_keys: Array  # With video, the key of each item: see `video.segment_index`. Else empty.
    # With video, the requests per playback by segment index and quality. The last row repeats.
    segment_shares: Array
    lifetimes: Array  # A row per item, or none if no item has a TTL of its own.
    slots: Array  # The policies' uint32 workspace.
    words: Array  # The policies' uint64 workspace.
    future_items: Array  # These two are from `belady.FutureRequests`.
    next_indices: Array
    plan_items: Array  # Each cache's span lists its plan in prefetch order.
    sorted_plan_items: Array  # The same spans sorted by item, for membership tests.
    score_items: Array  # The item of each score; empty if the spans cover items 0, 1, 2, ...
    scores: Array
    neighbours: Array  # A row per cell, nearest first, padded with the cell's own index.
    cache_log: Array  # See `logs`.
    scorer: Array  # One `scorer.SCORER` row.


def extend_free_list(rows: Array, link_field: str, pool: Array) -> None:
    """Enlarge `rows` in place, which avoids a copy, and add the new rows to `pool`'s free list."""
    old_length = len(rows)
    new_length = old_length + old_length // 4 + 1024
    rows.resize(new_length, refcheck=False)
    rows[link_field][old_length:] = np.arange(old_length + 1, new_length + 1)
    rows[link_field][-1] = pool["free_head"][0]
    pool["free_head"] = old_length
    pool["free_count"] += new_length - old_length


def grow_store(store: Store) -> None:
    """Add free entries, and rebuild the index if it has become too small."""
    extend_free_list(store.entries, "next_entry", store.pool)
    for rows in (store.priorities, store.waiters, store.expiry_times_ns):
        if len(rows):
            rows.resize(len(store.entries), refcheck=False)
    pair_count = len(store.caches) * len(store.sizes)
    bucket_count = max(MAX_DIRECT_BUCKETS, len(store.entries))
    if len(store.segment_keys):  # The number of items grows too.
        pair_count = bucket_count = 2 * len(store.entries)
    if len(store.buckets) < min(pair_count, bucket_count):
        store.buckets.resize(1 << (bucket_count - 1).bit_length(), refcheck=False)
        store.buckets.fill(0)
        _rebuild_index(store)


@inline
def get_bucket(store: Store, cache: Record, item: int) -> int:
    return unsigned((item + cache.hash_salt) & (len(store.buckets) - 1))


@inline
def get_item_key(store: Store, item: int) -> int:
    """Return the number that identifies `item` for a whole run: its index or its segment's key."""
    return int(store.segment_keys[item] if len(store.segment_keys) else item + 0)


@inline
def is_cacheable(store: Store, item: int) -> bool:
    return bool(get_item_key(store, item) < store.pool[0].cacheable_key_limit)


@inline
def is_live_segment(store: Store, item: int) -> bool:
    return bool(get_item_key(store, item) & segment_keys.LIVE_FLAG)


@inline
def get_predicted_item(store: Store, item: int) -> int:
    """Return the index under which predictors know `item`: that of a segment's video."""
    key = get_item_key(store, item)
    return unsigned(key >> segment_keys.VIDEO_SHIFT if len(store.segment_keys) else key)


@inline
def get_request_share(store: Store, item: int) -> float:
    """Return the requests for `item` per request for its `get_predicted_item`."""
    if not len(store.segment_keys):
        return 1.0
    _, index, quality = decode_segment_key(store.segment_keys[item])
    share = store.segment_shares[min(index, len(store.segment_shares) - 1), quality]
    return 0.0 if is_live_segment(store, item) else float(share)


@inline
def get_weight(store: Store, cache: Record, item: int) -> int:
    size: int = store.sizes[item]
    return 1 if cache.counts_items else size


@inline
def find_entry(store: Store, cache: Record, item: int) -> int:
    """Return the entry of `item` in `cache`, or 0."""
    cache_index = cache.cache_index
    entry: int = store.buckets[get_bucket(store, cache, item)]
    while entry and (
        store.entries[entry].item != item or store.entries[entry].cache_index != cache_index
    ):
        entry = store.entries[entry].next_entry
    return entry


@inline
def _get_request_bucket(
    store: Store, cache_indices: Array, items: Array, index: int, is_multi_cache: bool
) -> int:
    cache_index = cache_indices[unsigned(index)] if is_multi_cache else unsigned(0)
    return get_bucket(store, store.caches[cache_index], items[unsigned(index)])


@inline
def preload_requests(
    store: Store, cache_indices: Array, items: Array, index: int, is_multi_cache: bool
) -> None:
    """Preload for the requests after `index` in three stages: bucket, entry, adjacent entries."""
    near_index = index + _PRELOAD_DISTANCE
    middle_index = index + 2 * _PRELOAD_DISTANCE
    far_index = index + 4 * _PRELOAD_DISTANCE
    if far_index < len(items) and len(store.buckets) > PRELOAD_BUCKET_THRESHOLD:
        bucket = _get_request_bucket(store, cache_indices, items, far_index, is_multi_cache)
        preload(store.buckets, bucket)
        preload(store.sizes, items[unsigned(far_index)])
        bucket = _get_request_bucket(store, cache_indices, items, middle_index, is_multi_cache)
        preload(store.entries, store.buckets[bucket])
        bucket = _get_request_bucket(store, cache_indices, items, near_index, is_multi_cache)
        row = store.entries[store.buckets[bucket]]
        preload(store.entries, row.older)
        preload(store.entries, row.newer)
        preload(store.entries, row.next_entry)


@inline
def _index_entry(store: Store, cache: Record, entry: int) -> None:
    row = store.entries[entry]
    bucket = get_bucket(store, cache, row.item)
    row.next_entry = store.buckets[bucket]
    store.buckets[bucket] = entry


@inline
def create_entry(store: Store, cache: Record, item: int, weight: int) -> int:
    pool = store.pool[0]
    entry: int = pool.free_head
    row = store.entries[entry]
    pool.free_head = row.next_entry
    pool.free_count -= 1
    row.weight = weight
    row.item = item
    row.cache_index = cache.cache_index
    row.counter = 0
    _index_entry(store, cache, entry)
    return entry


@inline
def unindex_entry(store: Store, cache: Record, entry: int) -> None:
    row = store.entries[entry]
    bucket = get_bucket(store, cache, row.item)
    predecessor = store.buckets[bucket]
    if predecessor == entry:
        store.buckets[bucket] = row.next_entry
    else:
        while store.entries[predecessor].next_entry != entry:
            predecessor = store.entries[predecessor].next_entry
        store.entries[predecessor].next_entry = row.next_entry


@inline
def free_entry(store: Store, entry: int) -> None:
    """Add an entry that is not in the index to the free list."""
    pool, row = store.pool[0], store.entries[entry]
    row.flags = 0
    row.next_entry = pool.free_head
    pool.free_head = entry
    pool.free_count += 1


@inline
def clear_flags(store: Store, cache: Record, entry: int, flags: int) -> None:
    """Clear `flags` on `entry`, and free it if no flag remains."""
    row = store.entries[entry]
    row.flags &= ~flags
    if not row.flags:
        unindex_entry(store, cache, entry)
        free_entry(store, entry)


@inline
def log_cache_event(store: Store, entry: int, kind: np.uint8) -> None:
    if len(store.cache_log):
        append_cache_event(store.pool[0], store.cache_log, store.entries[entry], kind)


@inline
def evict_entry(store: Store, cache: Record, entry: int) -> None:
    """Evict an entry that its policy has already removed from its own structures."""
    cache.used_capacity -= store.entries[entry].weight
    cache.eviction_count += 1
    clear_flags(store, cache, entry, CACHED | DUPLICATE)


@entry_point
def _rebuild_index(store: Store) -> None:
    for entry in range(len(store.entries)):
        if store.entries[entry].flags & ~TOMBSTONE:
            _index_entry(store, store.caches[store.entries[entry].cache_index], entry)


@entry_point
def mark_cached_items(store: Store, cache_index: int, items: Array, is_cached: Array) -> None:
    cache = store.caches[cache_index]
    for index in range(len(items)):
        is_cached[index] = store.entries[find_entry(store, cache, items[index])].flags & CACHED != 0


@entry_point
def collect_fresh_items(store: Store, cell_count: int, now_ns: int, pairs: Array) -> int:
    """Write a (cell, item) column to `pairs` for each unexpired item. Return the column count."""
    pair_count = 0
    for entry in range(len(store.entries)):
        row = store.entries[entry]
        if not (row.flags & CACHED and row.cache_index < cell_count):
            continue
        if not store.caches[row.cache_index].has_expiry or now_ns < store.expiry_times_ns[entry]:
            pairs[0, pair_count], pairs[1, pair_count] = row.cache_index, row.item
            pair_count += 1
    return pair_count


@entry_point
def _collect_cached_items(store: Store, cursors: Array, items: Array) -> None:
    """Write each cache's items to `items`, starting at that cache's cursor."""
    for entry in range(len(store.entries)):
        row = store.entries[entry]
        if row.flags & CACHED:
            items[cursors[row.cache_index]] = row.item
            cursors[row.cache_index] += 1


def list_contents(store: Store) -> list[Array]:
    """Return the items in each cache, in no particular order."""
    counts = store.caches["admission_count"] - store.caches["eviction_count"]
    stops = np.cumsum(counts)
    items = np.empty(stops[-1], np.uint32)
    _collect_cached_items(store, stops - counts, items)
    return [items[stop - count : stop] for stop, count in zip(stops, counts, strict=True)]
