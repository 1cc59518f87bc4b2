"""Creation of empty caches from their specifications."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array
from edgesim.kernel import store
from edgesim.kernel.accesses import NO_TTL, PLAIN_READS, Accesses
from edgesim.kernel.eviction import ALGORITHMS
from edgesim.kernel.logs import CACHE_EVENT
from edgesim.kernel.policies import belady
from edgesim.kernel.policies.algorithm import SizeCounts
from edgesim.kernel.policies.table import BELADY
from edgesim.kernel.scorer import SCORER
from edgesim.kernel.segment_keys import VIDEO_SHIFT
from edgesim.kernel.store import QUEUE_COUNT, Store

# Built from a list, so that NumPy rejects a field name that two policies use.
CACHE = np.dtype(
    [
        *store.COMMON_CACHE_FIELDS.items(),
        *(field for algorithm in ALGORITHMS for field in algorithm.fields.items()),
    ],
    align=True,
)

_NO_ITEMS = np.zeros(0, np.uint32)


class CacheSpec(NamedTuple):
    policy: int  # A policy id from `policies.table`.
    capacity: int
    counts_items: bool  # Whether `capacity` is in items rather than bytes.
    ttl_ns: int = 0  # 0 disables expiry.
    segment_fraction: float = 0.0  # The value of the policy's share setting.

    @property
    def segment_capacity(self) -> int:
        return int(self.segment_fraction * self.capacity)


class ItemSizes(NamedTuple):
    sizes: Array  # In bytes, by item.
    cacheable_count: int  # Items from this index on bypass every cache.

    @property
    def size_counts(self) -> SizeCounts:
        return SizeCounts(self.sizes[: self.cacheable_count], np.ones(1, np.int64))


def compute_workspace_lengths(specs: Sequence[CacheSpec], items: SizeCounts) -> Array:
    """Return a row per spec with its slot count and its word count, given the cacheable `items`."""
    lengths_by_spec = {
        spec: [
            compute_length(spec.capacity, spec.counts_items, items) if compute_length else 0
            for compute_length in (
                ALGORITHMS[spec.policy].count_slots,
                ALGORITHMS[spec.policy].count_words,
            )
        ]
        for spec in set(specs)
    }
    return np.array([lengths_by_spec[spec] for spec in specs], np.int64).reshape(-1, 2)


def create_store(
    specs: Sequence[CacheSpec],
    item_sizes: ItemSizes,
    rng: np.random.Generator | None = None,
    future: belady.FutureRequests = belady.NO_FUTURE,
    accesses: Accesses = PLAIN_READS,
    segments: SizeCounts | None = None,
) -> Store:
    """Create an empty cache for each spec, for requests with these `accesses`.

    `rng` seeds the caches, and Belady needs `future`. With `segments`, the caches hold segments of
    the videos in `item_sizes`.
    """
    cache_count, item_count = len(specs), len(item_sizes.sizes)
    caches = np.zeros(cache_count, CACHE)
    for field in ("policy", "capacity", "counts_items", "segment_capacity"):
        caches[field] = [getattr(spec, field) for spec in specs]
    caches["ttl_ns"] = [spec.ttl_ns for spec in specs]
    has_item_expiry = accesses.has_expiry
    caches["has_expiry"] = (caches["ttl_ns"] > 0) | has_item_expiry
    caches["cache_index"] = np.arange(cache_count)
    caches["anchor"] = 1 + QUEUE_COUNT * np.arange(cache_count)
    caches["unplanned_capacity"] = caches["capacity"]
    caches["score_scale"] = 1
    caches["prefetch_allowance_bytes"] = np.inf
    caches["random_state"] = rng.integers(2**63, size=cache_count) if rng else 0
    if not segments and cache_count * item_count <= store.MAX_DIRECT_BUCKETS:
        caches["hash_salt"] = np.arange(cache_count) * item_count
        bucket_count = 1 << (cache_count * item_count).bit_length()
    else:
        caches["hash_salt"] = np.random.default_rng(0).integers(1 << 32, size=cache_count)
        bucket_count = 1  # `grow_store` sizes the index.

    lengths = compute_workspace_lengths(specs, segments or item_sizes.size_counts)
    caches["slot_count"], caches["word_count"] = lengths.T
    for index in np.flatnonzero(caches["policy"] == BELADY):
        start, stop = future.starts[index : index + 2]
        caches["future_start"][index] = start
        caches["word_count"][index] = belady.count_bitmap_words(stop - start)
    caches["slot_start"] = caches["slot_count"].cumsum() - caches["slot_count"]
    caches["word_start"] = caches["word_count"].cumsum() - caches["word_count"]

    anchors = np.zeros(1 + QUEUE_COUNT * cache_count, store.ENTRY)
    anchors["older"] = anchors["newer"] = np.arange(len(anchors))
    pool = np.zeros(1, store.POOL)
    pool["cacheable_key_limit"] = item_sizes.cacheable_count << (VIDEO_SHIFT if segments else 0)
    pool["clock_tick_ns"] = accesses.clock_tick_ns
    lifetimes = np.zeros(item_count * has_item_expiry, store.LIFETIME)
    lifetimes["ttl_ns"] = NO_TTL
    needs_priorities = any(ALGORITHMS[spec.policy].uses_priority_heap for spec in specs)
    empty_store = Store(
        pool=pool,
        caches=caches,
        entries=anchors,
        priorities=np.zeros(int(needs_priorities), store.PRIORITY),
        waiters=np.zeros(1, store.WAITERS),
        expiry_times_ns=np.zeros(int(caches["has_expiry"].any()), np.int64),
        buckets=np.zeros(bucket_count, np.uint32),
        sizes=np.zeros(1, np.int64) if segments else item_sizes.sizes,
        segment_keys=np.full(int(bool(segments)), -1),
        segment_shares=np.zeros((0, 0)),
        lifetimes=lifetimes,
        slots=np.zeros(caches["slot_count"].sum(), np.uint32),
        words=np.zeros(caches["word_count"].sum(), np.uint64),
        future_items=future.items,
        next_indices=future.next_indices,
        plan_items=_NO_ITEMS,
        sorted_plan_items=_NO_ITEMS,
        score_items=_NO_ITEMS,
        scores=np.zeros(0),
        neighbours=np.zeros((0, 0), np.uint32),
        cache_log=np.zeros(0, CACHE_EVENT),
        scorer=np.zeros(1, SCORER),
    )
    store.grow_store(empty_store)
    return empty_store
