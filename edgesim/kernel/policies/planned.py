"""Caches that follow a placement's plan, and rank other items by the `priorities` of their scores.

- Without `ranks_misses`, the planned items are pinned. Another item is admitted if it fits the
  capacity that the plan leaves.
- With `ranks_misses`, an item is admitted if it would evict only entries of no higher priority. An
  LRU window of `window_capacity` pins the items that were last requested since the plan.
- Eviction: the unpinned entry of the lowest priority.

A segment is worth its video's worth times its share of the video's requests, unless it is
`transient`.
- With `ranks_misses` and a scorer, the module `scored` admits and evicts instead.

If the predictor has prospects, `Store.scores` has three parts of length `prospect_offset`: expected
requests, worth, and worth after one request. An entry's `counter` is its requests since the plan.
"""

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.jit import Record, inline, outline, unsigned
from edgesim.kernel.jit import entry_point, search_sorted
from edgesim.kernel.logs import EVICTION
from edgesim.kernel.policies import priority_heap, queues, scored, transient
from edgesim.kernel.policies.algorithm import EvictionAlgorithm
from edgesim.kernel.policies.priorities import compute_entry_priority, is_covered
from edgesim.kernel.policies.table import PLANNED
from edgesim.kernel.store import (
    CACHED,
    DUPLICATE,
    GHOST,
    Store,
    clear_flags,
    evict_entry,
    find_entry,
    get_predicted_item,
    get_request_share,
    get_weight,
    is_live_segment,
    log_cache_event,
)

UNPLANNED, IN_PLAN, IN_WINDOW = range(3)  # An entry's `queue`. Only the first is in the heap.


def compute_window_capacities(window_fractions: Array, capacities: Array) -> Array:
    return np.minimum((window_fractions * capacities).astype(np.int64), capacities)


@inline
def _find_score_index(store: Store, cache: Record, item: int) -> int:
    """Return the index of `item` in `store.scores`, or -1 if it has no score."""
    if len(store.score_items):
        return search_sorted(store.score_items, cache.score_start, cache.score_stop, item)
    return int(cache.score_start + item if item < cache.score_stop - cache.score_start else -1)


@inline
def get_score(store: Store, cache: Record, item: int) -> float:
    index = _find_score_index(store, cache, item)
    return store.scores[index] if index >= 0 else 0.0


@inline
def _compute_predicted_worth(store: Store, cache: Record, item: int, request_count: int) -> float:
    index = _find_score_index(store, cache, item)
    worth: float = store.scores[index + cache.prospect_offset] if index >= 0 else 0.0
    if not request_count:
        return worth
    if not cache.prospect_offset:
        return worth or (request_count - 1 + cache.new_item_requests) / cache.score_scale
    if index < 0:
        return float(request_count * cache.new_item_requests / cache.score_scale)
    requested_worth: float = store.scores[index + 2 * cache.prospect_offset]
    return requested_worth + max(requested_worth - worth, 0) * (request_count - 1)


@inline
def compute_worth(store: Store, cache: Record, item: int, request_count: int) -> float:
    """Return the worth of `item` after `request_count` requests since the plan."""
    worth = _compute_predicted_worth(store, cache, get_predicted_item(store, item), request_count)
    return worth * get_request_share(store, item)


@inline
def _update_priority(store: Store, cache: Record, entry: int) -> None:
    row = store.entries[entry]
    worth = 0.0 if cache.acts_as_lru else compute_worth(store, cache, row.item, row.counter)
    store.priorities[entry].priority = compute_entry_priority(store, cache, entry, worth)


@inline
def _free_window_capacity(store: Store, cache: Record, weight: int) -> None:
    """Move the window's oldest entries to the heap until `weight` fits."""
    while cache.queue_weights[IN_WINDOW] + weight > cache.window_capacity:
        entry = queues.pop_oldest(store, cache, IN_WINDOW)
        store.entries[entry].queue = UNPLANNED
        _update_priority(store, cache, entry)
        priority_heap.restore_entry(store, cache, entry)


@inline
def _insert_ranked(store: Store, cache: Record, entry: int) -> None:
    if cache.has_scorer:
        scored.enqueue_entry(store, cache, entry)
    if store.entries[entry].queue == UNPLANNED and not scored.is_scored(cache):
        priority_heap.push_entry(store, cache, entry)


@outline
def _make_ordinary(store: Store, cache: Record, entry: int) -> None:
    """Rank a transient entry like any other."""
    queues.delete_entry(store, cache, entry)
    store.entries[entry].queue = UNPLANNED
    _update_priority(store, cache, entry)
    _insert_ranked(store, cache, entry)


@inline
def on_request(store: Store, cache: Record, entry: int) -> None:
    """Count a request that changes the item's priority. The count lasts until the next plan."""
    row = store.entries[entry]
    if row.queue == transient.TRANSIENT and row.flags & CACHED:
        if is_live_segment(store, row.item):
            return
        _make_ordinary(store, cache, entry)
    if not (cache.ranks_misses and entry) or scored.is_scored(cache):
        return
    is_new_item = get_score(store, cache, get_predicted_item(store, row.item)) == 0
    if is_new_item or cache.prospect_offset or cache.window_capacity:
        row.counter += 1
        row.flags |= GHOST
        cache.new_item_count += is_new_item and row.counter == 1
        cache.repeated_new_item_count += is_new_item and row.counter == 2
        if row.flags & CACHED and row.queue == IN_WINDOW:
            queues.move_entry(store, cache, IN_WINDOW, IN_WINDOW, entry)
        elif row.flags & CACHED and cache.window_capacity and row.weight <= cache.window_capacity:
            _free_window_capacity(store, cache, row.weight)
            priority_heap.schedule_removal(store, entry)
            queues.append_entry(store, cache, IN_WINDOW, entry)
        else:
            _update_priority(store, cache, entry)


@inline
def _outranks_victims(store: Store, cache: Record, entry: int) -> bool:
    """Return whether `entry` would fit after evicting only entries of no higher priority."""
    excess_weight = cache.used_capacity + store.entries[entry].weight - cache.capacity
    popped_head = 0
    while excess_weight > 0:
        victim = priority_heap.get_lowest(store, cache)
        if not victim or store.priorities[victim].key > store.priorities[entry].priority:
            break
        excess_weight -= store.entries[victim].weight
        if excess_weight > 0:
            priority_heap.pop_lowest(store, cache, entry)
            store.priorities[victim].sibling = popped_head
            popped_head = victim
    while popped_head:
        victim, popped_head = popped_head, store.priorities[popped_head].sibling
        priority_heap.push_entry(store, cache, victim)
    return bool(excess_weight <= 0)


@inline
def should_admit(store: Store, cache: Record, entry: int) -> bool:
    row = store.entries[entry]
    row.queue = UNPLANNED
    if row.weight > cache.capacity:  # The cache has shrunk while the item was in flight.
        return False
    transient.evict_expired(store, cache)
    if store.pool[0].is_transient_arrival and not cache.acts_as_lru:
        row.queue = transient.TRANSIENT
    if scored.is_scored(cache):
        return scored.outranks_victims(store, cache, entry)
    if not cache.ranks_misses:
        if search_sorted(store.sorted_plan_items, cache.plan_start, cache.plan_stop, row.item) >= 0:
            row.queue = IN_PLAN
            return True
        if row.weight > cache.unplanned_capacity:
            return False
    elif cache.window_capacity and row.counter and row.weight <= cache.window_capacity:
        _free_window_capacity(store, cache, row.weight)
        row.queue = IN_WINDOW
        return True
    _update_priority(store, cache, entry)
    if row.queue == transient.TRANSIENT:
        store.priorities[entry].priority = np.inf
    return not cache.ranks_misses or _outranks_victims(store, cache, entry)


@inline
def on_insert(store: Store, cache: Record, entry: int) -> None:
    priority_heap.record_access(store, cache, entry)
    if is_covered(store, cache, store.entries[entry].item):
        store.entries[entry].flags |= DUPLICATE
    if store.entries[entry].queue == transient.TRANSIENT:
        transient.append_entry(store, cache, entry)
        return
    _insert_ranked(store, cache, entry)
    if store.entries[entry].queue == IN_WINDOW:
        priority_heap.mark_removed(store, entry)
        queues.append_entry(store, cache, IN_WINDOW, entry)


@inline
def pop_victim(store: Store, cache: Record, arrival: int) -> int:
    """Return the lowest ranked entry, or else the oldest transient one."""
    victim = scored.pop_victim(store, cache, arrival)
    return victim or queues.pop_oldest(store, cache, transient.TRANSIENT)


@inline
def _needs_heap(cache: Record) -> bool:
    if not scored.is_scored(cache):
        return bool(cache.policy == PLANNED)
    return bool(cache.plan_stop > cache.plan_start or cache.used_capacity > cache.capacity)


@entry_point
def rebuild_priorities(store: Store) -> None:
    """Rank all planned caches again after a change of plans, scores or capacities."""
    for entry in range(len(store.entries)):
        row = store.entries[entry]
        if row.flags and store.caches[row.cache_index].policy == PLANNED:
            if row.flags & CACHED and row.queue == transient.TRANSIENT:
                _make_ordinary(store, store.caches[row.cache_index], unsigned(entry))
            row.queue = UNPLANNED
            row.counter = 0
            if row.flags & CACHED:  # Until the third loop elects the primary copies.
                row.flags |= DUPLICATE
            clear_flags(store, store.caches[row.cache_index], entry, GHOST)
    for cache_index in range(len(store.caches)):
        cache = store.caches[cache_index]
        if cache.policy != PLANNED:
            continue
        cache.heap_root = cache.queue_weights[IN_WINDOW] = 0
        window_anchor = cache.anchor + IN_WINDOW
        store.entries[window_anchor].older = store.entries[window_anchor].newer = window_anchor
        cache.unplanned_capacity = cache.capacity
        if not cache.ranks_misses:
            for index in range(cache.plan_start, cache.plan_stop):
                item = store.sorted_plan_items[index]
                cache.unplanned_capacity -= get_weight(store, cache, item)
                store.entries[find_entry(store, cache, item)].queue = IN_PLAN
    for entry in range(len(store.entries)):
        row = store.entries[entry]
        cache = store.caches[row.cache_index]
        if row.flags & DUPLICATE and not is_covered(store, cache, row.item):
            row.flags &= ~DUPLICATE
        if row.flags & CACHED and row.queue == UNPLANNED and _needs_heap(cache):
            _update_priority(store, cache, entry)
            priority_heap.push_entry(store, cache, entry)
    for cache_index in range(len(store.caches)):
        cache = store.caches[cache_index]
        while cache.used_capacity > cache.capacity:
            victim = scored.pop_victim(store, cache, unsigned(0))
            log_cache_event(store, victim, EVICTION)
            evict_entry(store, cache, victim)
        if scored.is_scored(cache):
            scored.advance_planned_victims(store, cache)


ALGORITHM = EvictionAlgorithm(
    on_insert=on_insert,
    pop_victim=pop_victim,
    on_hit=priority_heap.record_access,
    on_request=on_request,
    should_admit=should_admit,
    fields={"byte_price": np.float64, **scored.CACHE_FIELDS},
    uses_priority_heap=True,
    keeps_counts_on_wipe=True,
)
