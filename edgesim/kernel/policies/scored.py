"""Eviction from a planned cache by scores that its predictor computes when an item arrives.

Such scores change with every request, so no heap can order them. The cached entries form a queue.
An arrival is scored in one batch with the entries at the front. The lowest of those are its victims
if it outranks them. The next lowest stay at the front, and the others move to the back.

After a rejection, the next few arrivals are *screened*: each is first scored alone, and is rejected
at once if it ranks below all cached entries of the latest batch.
"""

import numpy as np

from edgesim.common.jit import Record, inline, outline, unsigned
from edgesim.kernel.policies import priority_heap, queues
from edgesim.kernel.policies.priorities import compute_entry_priority
from edgesim.kernel.scorer import BATCH_SIZE, score_batch
from edgesim.kernel.store import IN_FLIGHT, Store, get_predicted_item, get_request_share

_CACHED_QUEUE, _VICTIM_QUEUE = range(2)
_SHORTLIST_LENGTH = 4  # A batch gives at most this many victims, and keeps as many at the front.
_SCREENED_ARRIVALS = 7

CACHE_FIELDS = {"screening_count": np.int64, "screening_priority": np.float64}


@inline
def is_scored(cache: Record) -> bool:
    """Return whether the cache's current plan leaves its evictions to the scorer."""
    return bool(cache.has_scorer and cache.ranks_misses and not cache.acts_as_lru)


@inline
def enqueue_entry(store: Store, cache: Record, entry: int) -> None:
    queues.link_entry(store, unsigned(cache.anchor + _CACHED_QUEUE), entry)


@inline
def _move_after(store: Store, predecessor: int, entry: int) -> None:
    queues.unlink_entry(store, entry)
    queues.link_entry(store, store.entries[predecessor].newer, entry)


@inline
def _is_worthless(store: Store, cache: Record, entry: int) -> bool:
    """Return whether `entry` has expired, and its next request fetches the whole item again."""
    row = store.entries[entry]
    if not cache.has_expiry or row.flags & IN_FLIGHT:
        return False
    is_revalidated = len(store.lifetimes) != 0 and store.lifetimes[row.item].revalidates
    return bool(store.expiry_times_ns[entry] <= store.pool[0].now_ns and not is_revalidated)


@outline
def _rank_batch(store: Store, cache: Record, arrival: int, batch_size: int) -> bool:
    """Write the priorities of `arrival` and of the front entries to `scorer.worths`."""
    scorer, anchor = store.scorer[0], unsigned(cache.anchor + _CACHED_QUEUE)
    scorer.entries[0], scorer.items[0] = (
        arrival,
        get_predicted_item(store, store.entries[arrival].item),
    )
    count, entry = 1, store.entries[anchor].newer
    while count < batch_size and entry != anchor:
        scorer.entries[count] = entry
        scorer.items[count] = get_predicted_item(store, store.entries[entry].item)
        count, entry = count + 1, store.entries[entry].newer
    scorer.item_count = count
    if not score_batch(store.pool[0], scorer, cache.cache_index):
        return False
    for index in range(count):
        entry = scorer.entries[index]
        worth = 0.0 if _is_worthless(store, cache, entry) else scorer.worths[index]
        worth *= get_request_share(store, store.entries[entry].item)
        scorer.worths[index] = compute_entry_priority(store, cache, entry, worth)
    if store.pool[0].is_transient_arrival:
        scorer.worths[0] = np.inf
    return True


@inline
def _select_victims(store: Store, cache: Record, excess_weight: int) -> tuple[int, int]:
    """Requeue the ranked batch. Return the number of victims, and the remaining excess weight."""
    scorer, victim_count, retained_count = store.scorer[0], 0, 0
    while retained_count < _SHORTLIST_LENGTH:
        lowest_index, lowest_priority = 0, np.inf
        for index in range(1, scorer.item_count):
            if scorer.worths[index] < lowest_priority:
                lowest_index, lowest_priority = index, scorer.worths[index]
        if not lowest_index:
            break
        entry = scorer.entries[lowest_index]
        scorer.entries[lowest_index], scorer.worths[lowest_index] = 0, np.inf
        needs_victim = excess_weight > 0 and victim_count < _SHORTLIST_LENGTH
        if needs_victim and lowest_priority <= scorer.worths[0]:
            queues.unlink_entry(store, entry)
            queues.link_entry(store, unsigned(cache.anchor + _VICTIM_QUEUE), entry)
            excess_weight -= store.entries[entry].weight
            victim_count += 1
        else:
            retained_count += 1
    for index in range(1, scorer.item_count):
        if scorer.entries[index]:
            queues.unlink_entry(store, scorer.entries[index])
            enqueue_entry(store, cache, scorer.entries[index])
    return victim_count, excess_weight


@outline
def outranks_victims(store: Store, cache: Record, arrival: int) -> bool:
    """Return whether `arrival` fits after evicting entries of no higher priority, and select them.

    It is rejected as soon as one batch has no such entry.
    """
    excess_weight = cache.used_capacity + store.entries[arrival].weight - cache.capacity
    scorer = store.scorer[0]
    if cache.screening_count and excess_weight > 0:
        cache.screening_count -= 1
        if (
            _rank_batch(store, cache, arrival, unsigned(1))
            and scorer.worths[0] < cache.screening_priority
        ):
            return False
    while _rank_batch(store, cache, arrival, unsigned(BATCH_SIZE)):
        cache.screening_priority = np.inf
        for index in range(1, scorer.item_count):
            cache.screening_priority = min(cache.screening_priority, scorer.worths[index])
        victim_count, excess_weight = _select_victims(store, cache, excess_weight)
        if excess_weight <= 0:
            return True
        if not victim_count:
            break
    # A cache that fits into one batch is always ranked exactly.
    is_sampled = cache.admission_count - cache.eviction_count >= BATCH_SIZE
    cache.screening_count = _SCREENED_ARRIVALS * is_sampled
    victim_anchor = unsigned(cache.anchor + _VICTIM_QUEUE)
    while store.entries[victim_anchor].older != victim_anchor:
        _move_after(
            store, unsigned(cache.anchor + _CACHED_QUEUE), store.entries[victim_anchor].older
        )
    return False


@inline
def pop_victim(store: Store, cache: Record, arrival: int) -> int:
    """Return the next selected victim, or else the lowest entry of the cache's heap."""
    victim = queues.get_oldest(store, cache, _VICTIM_QUEUE) if cache.has_scorer else unsigned(0)
    if not victim:
        victim = priority_heap.pop_lowest(store, cache, arrival)
    if cache.has_scorer:
        queues.unlink_entry(store, victim)
    return victim


@inline
def advance_planned_victims(store: Store, cache: Record) -> None:
    """Move the lowest entries of the cache's heap to the front, where its prefetches find them."""
    predecessor, cache.screening_count = unsigned(cache.anchor + _CACHED_QUEUE), 0
    for _ in range(2 * (cache.plan_stop - cache.plan_start)):
        entry = priority_heap.pop_lowest(store, cache, unsigned(0))
        if not entry:
            break
        _move_after(store, predecessor, entry)
        predecessor = entry
