"""Selection of the prefetches whose expected gain exceeds their backhaul cost.

Let m be an item's expected requests during an exponentially distributed residence time, and d the
same for its victim. The odds that the item is requested before it is evicted are m. A prefetch
gains that one hit, since a miss would also admit the item, and wastes its bytes otherwise. It is
profitable if byte price × size < (m − d) / (1 + d). The merit is the right side divided by size.
"""

from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.jit import Record, inline
from edgesim.kernel.jit import entry_point
from edgesim.kernel.policies.planned import compute_worth
from edgesim.kernel.policies.priorities import compute_priority, is_covered
from edgesim.kernel.store import CACHED, DUPLICATE, Store, find_entry, get_weight

_VICTIM = create_record_dtype(cell=np.int64, priority=np.float64, weight=np.int64)
_CANDIDATE = create_record_dtype(
    cell=np.int64, priority=np.float64, item=np.uint32, merit=np.float64, byte_price=np.float64
)


class GainParameters(NamedTuple):
    byte_price: float
    score_multipliers: Array  # Converts each cell's scores to requests per residence time.
    shortlist: Array  # The score indices to consider if cells share their scores; else empty.
    # With video, `shortlist` has segments' item indices, and cell i those from start i to stop i.
    shortlist_starts: Array = np.zeros(0, np.intp)
    shortlist_stops: Array = np.zeros(0, np.intp)


@inline
def _compute_merit(
    store: Store, cache: Record, parameters: GainParameters, row: Record, victim_priority: float
) -> float:
    unit_priority = compute_priority(store, cache, row.item, 1.0, row.byte_price)
    scale = parameters.score_multipliers[cache.cache_index] / unit_priority
    gain = (row.priority - victim_priority) * scale / (1 + victim_priority * scale)
    return float(gain / max(store.sizes[row.item], 1))


@entry_point
def _collect_victims(store: Store, byte_price: float, min_priorities: Array, victims: Array) -> int:
    """Write the cells' cached entries to `victims`, and return their number."""
    victim_count = 0
    for entry in range(len(store.entries)):
        row = store.entries[entry]
        cell = row.cache_index
        if row.flags & CACHED and cell < len(min_priorities):
            cache, victim = store.caches[cell], victims[victim_count]
            worth = compute_worth(store, cache, row.item, 0)
            victim.cell, victim.weight = cell, row.weight
            entry_price = 0.0 if row.flags & DUPLICATE else byte_price
            victim.priority = compute_priority(store, cache, row.item, worth, entry_price)
            min_priorities[cell] = min(min_priorities[cell], victim.priority)
            victim_count += 1
    return victim_count


@entry_point
def _collect_candidates(
    store: Store, parameters: GainParameters, min_priorities: Array, candidates: Array
) -> int:
    """Write the absent items that are profitable against their cell's lowest entry.

    The returned count includes those that did not fit into `candidates`.
    """
    candidate_count = 0
    for cell in range(len(min_priorities)):
        cache = store.caches[cell]
        start, stop = 0, len(parameters.shortlist) or cache.score_stop - cache.score_start
        if len(store.segment_keys):
            start, stop = parameters.shortlist_starts[cell], parameters.shortlist_stops[cell]
        for offset in range(start, stop):
            if len(parameters.shortlist):
                index = parameters.shortlist[offset]
            else:
                index = cache.score_start + offset
            row = candidates[min(candidate_count, len(candidates) - 1)]
            if len(store.segment_keys):
                row.item = index
                worth = compute_worth(store, cache, row.item, 0)
            else:
                worth = store.scores[index + cache.prospect_offset]
                is_sparse = len(store.score_items)
                row.item = store.score_items[index] if is_sparse else index - cache.score_start
            row.byte_price = 0.0 if is_covered(store, cache, row.item) else parameters.byte_price
            row.cell = cell
            row.priority = compute_priority(store, cache, row.item, worth, row.byte_price)
            weight = get_weight(store, cache, row.item)
            must_evict = cache.used_capacity + weight > cache.capacity
            victim_priority = min_priorities[cell] if must_evict else 0.0
            if row.priority > victim_priority and weight <= cache.capacity:
                merit = _compute_merit(store, cache, parameters, row, victim_priority)
                candidate_count += (
                    merit > parameters.byte_price
                    and not store.entries[find_entry(store, cache, row.item)].flags & CACHED
                )
    return candidate_count


@entry_point
def _match_victims(
    store: Store, parameters: GainParameters, candidates: Array, victims: Array
) -> None:
    """Set each candidate's merit, with the highest candidates evicting the lowest victims."""
    cell, next_victim, free_capacity, evicted_priority = -1, 0, 0, 0.0
    for index in range(len(candidates)):
        row = candidates[index]
        cache = store.caches[row.cell]
        if row.cell != cell:
            cell, evicted_priority = row.cell, 0.0
            free_capacity = cache.capacity - cache.used_capacity
            while next_victim < len(victims) and victims[next_victim].cell < cell:
                next_victim += 1
        victim, victim_priority = next_victim, evicted_priority
        remaining_capacity = free_capacity - get_weight(store, cache, row.item)
        while remaining_capacity < 0 and victim < len(victims) and victims[victim].cell == cell:
            victim_priority = victims[victim].priority
            if victim_priority >= row.priority:
                break
            remaining_capacity += victims[victim].weight
            victim += 1
        fits = remaining_capacity >= 0
        row.merit = _compute_merit(store, cache, parameters, row, victim_priority) if fits else 0
        if row.merit > parameters.byte_price:
            next_victim, free_capacity = victim, remaining_capacity
            evicted_priority = victim_priority


def find_profitable_fetches(store: Store, parameters: GainParameters) -> Array:
    """Return rows with `cell`, `item` and `merit`, sorted by cell and descending priority."""
    min_priorities = np.full(len(parameters.score_multipliers), np.inf)
    victims = np.empty(len(store.entries), _VICTIM)
    victims = victims[: _collect_victims(store, parameters.byte_price, min_priorities, victims)]
    rows = np.empty(len(victims) + 1024, _CANDIDATE)
    while (count := _collect_candidates(store, parameters, min_priorities, rows)) >= len(rows):
        rows = np.empty(count + 1, _CANDIDATE)
    if not count:
        return rows[:0]
    rows = rows.take(np.lexsort((-rows["priority"][:count], rows["cell"][:count])))
    max_priorities = np.zeros(len(min_priorities))
    np.maximum.at(max_priorities, rows["cell"], rows["priority"])
    victims = victims.compress(victims["priority"] < max_priorities[victims["cell"]])
    victims = victims.take(np.lexsort((victims["priority"], victims["cell"])))
    _match_victims(store, parameters, rows, victims)
    return rows.compress(rows["merit"] > parameters.byte_price)
