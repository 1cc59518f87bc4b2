"""Poisson arrival times, and items drawn by Walker's alias method."""

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.jit import unsigned
from edgesim.kernel.jit import entry_point

# `items` holds the slot's own item and its alias.
_SLOT = create_record_dtype(threshold=np.uint32, items=(np.uint32, 2))
_FRACTION_MASK = np.uint64(2**32 - 1)
_FRACTION_BITS = np.uint64(32)


@entry_point
def _fill_slots(masses: Array, small_items: Array, large_items: Array, slots: Array) -> None:
    """Pair items of mass below 1 with the others. Both arrays of items are used as stacks."""
    small_count, large_count = len(slots) - len(large_items), len(large_items)
    while small_count and large_count:
        small_count -= 1
        small_item, large_item = small_items[small_count], large_items[large_count - 1]
        slots[small_item].threshold = int(masses[small_item] * _FRACTION_MASK)
        slots[small_item].items[1] = large_item
        masses[large_item] -= 1 - masses[small_item]
        if masses[large_item] < 1:
            large_count -= 1
            small_items[small_count] = large_item
            small_count += 1


def build_alias_table(probabilities: Array) -> Array:
    masses = probabilities * len(probabilities)
    slots = np.zeros(len(masses), _SLOT)
    slots["items"] = np.arange(len(masses))[:, None]
    _fill_slots(masses, np.flatnonzero(masses < 1), np.flatnonzero(masses >= 1), slots)
    return slots


@entry_point
def draw_items(slots: Array, uniforms: Array, items: Array) -> None:
    """Fill `items`. A scaled uniform's integer part selects a slot, and its fraction an item."""
    for index in range(len(items)):
        fixed_point = np.uint64(np.int64(uniforms[index] * (len(slots) * 2.0**32)))
        slot = unsigned(fixed_point >> _FRACTION_BITS)
        # An index replaces a branch that the CPU could not predict.
        is_alias = unsigned(unsigned(fixed_point & _FRACTION_MASK) >= slots[slot].threshold)
        items[index] = slots[slot].items[is_alias]


@entry_point
def accumulate_times(
    gaps: Array, mean_gap_ns: float, start_ns: int, end_ns: int, times_ns: Array
) -> int:
    """Fill `times_ns` from `gaps` of mean 1, and return the number of times before `end_ns`."""
    time_ns = start_ns
    for index in range(len(times_ns)):
        time_ns += int(min(gaps[index] * mean_gap_ns + 0.5, 4e18))
        if time_ns >= end_ns:
            return index
        times_ns[index] = time_ns
    return len(times_ns)
