"""Wiping and resizing caches during a run."""

from collections.abc import Mapping, Sequence

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.jit import Record, unsigned
from edgesim.kernel.eviction import ALGORITHMS, on_resize, pop_victim
from edgesim.kernel.jit import entry_point
from edgesim.kernel.logs import EVICTION, WIPE
from edgesim.kernel.policies import planned
from edgesim.kernel.policies.algorithm import SizeCounts
from edgesim.kernel.policies.table import PLANNED
from edgesim.kernel.store import (
    CACHED,
    DUPLICATE,
    GHOST,
    QUEUE_COUNT,
    TOMBSTONE,
    Store,
    clear_flags,
    evict_entry,
    free_entry,
    log_cache_event,
)
from edgesim.kernel.store_factory import CacheSpec, compute_workspace_lengths


@entry_point
def _drop_entries(store: Store, is_wiped: Array) -> None:
    for entry in range(len(store.entries)):
        row = store.entries[entry]
        if row.flags & TOMBSTONE and is_wiped[row.cache_index]:
            store.caches[row.cache_index].tombstone_count -= 1
            free_entry(store, entry)
        elif row.flags & (CACHED | GHOST) and is_wiped[row.cache_index]:
            cache = store.caches[row.cache_index]
            if row.flags & CACHED:
                cache.eviction_count += 1
                log_cache_event(store, unsigned(entry), WIPE)
            # The entry survives if it is in flight, and Belady then still needs its counter.
            row.counter *= cache.policy != PLANNED
            clear_flags(store, cache, entry, CACHED | DUPLICATE | GHOST)


def wipe_caches(store: Store, cache_indices: Sequence[int]) -> None:
    """Remove these caches' items and reset their policies' state. Fetches in flight continue."""
    is_wiped = np.zeros(len(store.caches), bool)
    is_wiped[cache_indices] = True
    _drop_entries(store, is_wiped)
    for index in cache_indices:
        cache = store.caches[index]
        algorithm = ALGORITHMS[cache["policy"]]
        anchors = cache["anchor"] + np.arange(QUEUE_COUNT)
        store.entries["older"][anchors] = store.entries["newer"][anchors] = anchors
        store.words[cache["word_start"] :][: cache["word_count"]] = 0
        for field in ("used_capacity", "queue_weights", "heap_root", *algorithm.fields):
            cache[field] = 0
        if not algorithm.keeps_counts_on_wipe:
            cache["admission_count"] = cache["eviction_count"] = 0


@entry_point
def _evict_excess(store: Store, cache_indices: Array) -> None:
    for index in range(len(cache_indices)):
        cache = store.caches[cache_indices[index]]
        while cache.used_capacity > cache.capacity and cache.policy != PLANNED:
            victim = pop_victim(cache.policy, store, cache, 0)
            if not victim:  # A policy in Python failed, and the run will stop.
                return
            log_cache_event(store, victim, EVICTION)
            evict_entry(store, cache, victim)
        on_resize(cache.policy, store, cache, 0)


def _truncate_plans(store: Store, cache_indices: list[int]) -> Store:
    """Truncate each plan that pins its items to the longest prefix that fits the capacity."""
    plans, sorted_plans = [store.plan_items], [store.sorted_plan_items]
    start = len(store.plan_items)
    for index in cache_indices:
        cache = store.caches[index]
        if cache["ranks_misses"]:
            continue
        plan = store.plan_items[cache["plan_start"] : cache["plan_stop"]]
        weights = np.ones(len(plan)) if cache["counts_items"] else store.sizes[plan]
        plan = plan[np.cumsum(weights) <= cache["capacity"]]
        plans.append(plan)
        sorted_plans.append(np.sort(plan))
        cache["plan_index"] += start - cache["plan_start"]
        cache["plan_start"], cache["plan_stop"] = start, start + len(plan)
        start += len(plan)
    store = store._replace(
        plan_items=np.concatenate(plans), sorted_plan_items=np.concatenate(sorted_plans)
    )
    planned.rebuild_priorities(store)
    return store


def _enlarge_spans(
    workspace: Array, caches: list[Record], lengths: Array, start_field: str, count_field: str
) -> Array:
    """Return `workspace` with a new span for each cache whose span is shorter than its length."""
    parts, start = [workspace], len(workspace)
    for cache, length in zip(caches, lengths.tolist(), strict=True):
        if length > cache[count_field]:
            # Repeating a sketch keeps each item's counters at the index that its hash selects.
            parts.append(np.resize(workspace[cache[start_field] :][: cache[count_field]], length))
            cache[start_field], cache[count_field] = start, length
            start += length
    return np.concatenate(parts)


def resize_caches(store: Store, specs: Mapping[int, CacheSpec], items: SizeCounts) -> Store:
    """Apply `specs` by cache index, evict what no longer fits, and return the new store."""
    caches = [store.caches[index] for index in specs]
    slot_counts, word_counts = compute_workspace_lengths(list(specs.values()), items).T
    store = store._replace(
        slots=_enlarge_spans(store.slots, caches, slot_counts, "slot_start", "slot_count"),
        words=_enlarge_spans(store.words, caches, word_counts, "word_start", "word_count"),
    )
    for cache, spec in zip(caches, specs.values(), strict=True):
        cache["capacity"], cache["segment_capacity"] = spec.capacity, spec.segment_capacity
        cache["window_capacity"] = 0  # Until the next plan.
    _evict_excess(store, np.array(list(specs), np.uint32))
    planned_indices = [index for index, spec in specs.items() if spec.policy == PLANNED]
    return _truncate_plans(store, planned_indices) if planned_indices else store
