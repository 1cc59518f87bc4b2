"""W-TinyLFU (Einziger, Friedman and Manes, 2017). The window's capacity is `segment_capacity`.

- Request: increment the item's 4-bit counters in a count-min sketch, which is halved periodically.
- Hit: LRU within the window, and segmented LRU within the main cache.
- Admission: append the entry to the window.
- Eviction: the window's oldest entry is a candidate for the main cache. It enters only if its
  estimated frequency exceeds that of the entries that it would evict; otherwise it is the victim.
"""

import numpy as np

from edgesim.common.jit import Record, inline, unsigned
from edgesim.kernel.jit import mix64
from edgesim.kernel.policies import queues, slru
from edgesim.kernel.policies.algorithm import EvictionAlgorithm, SizeCounts
from edgesim.kernel.policies.slru import PROBATION, PROTECTED
from edgesim.kernel.store import Store, get_item_key

WINDOW = 2
_PROTECTED_FRACTION = 0.8
_SAMPLES_PER_ITEM = 10  # The counters are halved after this many increments per cached item.
_MAX_FREQUENCY = 15
_HALVING_MASK = np.uint64(0x7777777777777777)


def count_words(capacity: int, counts_items: bool, items: SizeCounts) -> int:
    """Return a power of two that gives at least 16 counters per item of mean size in the cache."""
    total_count = np.broadcast_to(items.counts, items.sizes.shape).sum()
    mean_size = (items.sizes * items.counts).sum(dtype=float) / max(total_count, 1)
    item_count = capacity / (1 if counts_items else max(mean_size, 1))
    return 1 << max(int(min(item_count, total_count)), 32).bit_length()


@inline
def _locate_counters(store: Store, cache: Record, item: int) -> tuple[int, int]:
    """Return the index of the word with the item's four counters, and a mask of their low bits."""
    bits = int(np.int64(mix64(np.uint64(get_item_key(store, item))) >> np.uint64(1)))
    low_bits = 0
    for quarter in range(4):
        low_bits |= 1 << (16 * quarter + 4 * ((bits >> (2 * quarter)) & 3))
    return unsigned(cache.word_start + ((bits >> 8) & (cache.word_count - 1))), low_bits


@inline
def _estimate_frequency(store: Store, cache: Record, item: int) -> int:
    word_index, low_bits = _locate_counters(store, cache, item)
    counters = int(np.int64(store.words[word_index])) & (low_bits * _MAX_FREQUENCY)
    counters |= (counters >> 8) & 0x00FF00FF00FF00FF
    counters |= (counters >> 4) & 0x000F000F000F000F
    return min(
        counters & _MAX_FREQUENCY,
        (counters >> 16) & _MAX_FREQUENCY,
        (counters >> 32) & _MAX_FREQUENCY,
        (counters >> 48) & _MAX_FREQUENCY,
    )


@inline
def on_request(store: Store, cache: Record, entry: int) -> None:
    if not entry:
        return
    word_index, low_bits = _locate_counters(store, cache, store.entries[entry].item)
    word = np.int64(store.words[word_index])
    low_bits &= ~int(word & (word >> 1) & (word >> 2) & (word >> 3))  # Counters saturate.
    store.words[word_index] = word + low_bits
    cache.sample_count += low_bits != 0
    if cache.eviction_count and cache.sample_count >= (
        _SAMPLES_PER_ITEM * (cache.admission_count - cache.eviction_count) + cache.word_count // 4
    ):
        cache.sample_count //= 2
        for index in range(cache.word_start, cache.word_start + cache.word_count):
            store.words[index] = (store.words[index] >> np.uint64(1)) & _HALVING_MASK


@inline
def on_hit(store: Store, cache: Record, entry: int) -> None:
    if store.entries[entry].queue == WINDOW:
        queues.move_entry(store, cache, WINDOW, WINDOW, entry)
    else:
        main_capacity = cache.capacity - cache.segment_capacity
        slru.promote_entry(store, cache, entry, int(_PROTECTED_FRACTION * main_capacity))


@inline
def _outranks_victims(store: Store, cache: Record, entry: int, excess_weight: int) -> bool:
    """Return whether `entry` is more frequent than all victims that free `excess_weight`."""
    margin = _estimate_frequency(store, cache, store.entries[entry].item)
    min_frequency = 0  # It is 1 after the first victim, which bounds the search.
    for queue in (PROBATION, PROTECTED):
        anchor = unsigned(cache.anchor + queue)
        victim = store.entries[anchor].newer
        while victim != anchor:
            frequency = _estimate_frequency(store, cache, store.entries[victim].item)
            margin -= max(frequency, min_frequency)
            excess_weight -= store.entries[victim].weight
            if margin <= 0:
                # Requeue the victim, or one popular item would block every admission.
                queues.move_entry(store, cache, queue, queue, victim)
                return False
            if excess_weight <= 0:
                return True
            victim, min_frequency = store.entries[victim].newer, 1
    return False


@inline
def should_admit(store: Store, cache: Record, entry: int) -> bool:
    """Apply the frequency test at once to an entry above the window's and the mean weight."""
    weight = store.entries[entry].weight
    excess_weight = cache.used_capacity + weight - cache.capacity
    if weight <= cache.segment_capacity or excess_weight <= 0:
        return True
    if float(weight) * (cache.admission_count - cache.eviction_count) <= cache.used_capacity:
        return True
    excess_weight += cache.segment_capacity - cache.queue_weights[WINDOW]
    return _outranks_victims(store, cache, entry, excess_weight)


@inline
def _is_window_full(store: Store, cache: Record, arrival: int) -> bool:
    overflows = cache.queue_weights[WINDOW] + store.entries[arrival].weight > cache.segment_capacity
    return bool(overflows and queues.get_oldest(store, cache, WINDOW) != 0)


@inline
def pop_victim(store: Store, cache: Record, arrival: int) -> int:
    while _is_window_full(store, cache, arrival):
        candidate = queues.get_oldest(store, cache, WINDOW)
        main_weight = cache.queue_weights[PROBATION] + cache.queue_weights[PROTECTED]
        window_weight = max(cache.segment_capacity, store.entries[arrival].weight)
        excess_weight = (
            main_weight + store.entries[candidate].weight + window_weight - cache.capacity
        )
        if excess_weight > 0:
            if _outranks_victims(store, cache, candidate, excess_weight):
                return slru.pop_victim(store, cache, arrival)
            return queues.pop_oldest(store, cache, WINDOW)
        queues.move_entry(store, cache, WINDOW, PROBATION, candidate)
    return slru.pop_victim(store, cache, arrival) or queues.pop_oldest(store, cache, WINDOW)


@inline
def on_insert(store: Store, cache: Record, entry: int) -> None:
    while _is_window_full(store, cache, entry):
        queues.append_entry(store, cache, PROBATION, queues.pop_oldest(store, cache, WINDOW))
    queues.append_entry(store, cache, WINDOW, entry)


ALGORITHM = EvictionAlgorithm(
    on_insert=on_insert,
    pop_victim=pop_victim,
    on_hit=on_hit,
    on_delete=queues.delete_entry,
    on_request=on_request,
    should_admit=should_admit,
    fields={"sample_count": np.int64},
    count_words=count_words,
)
