"""The least capacity at which LRU hits each request, from one pass (Mattson's algorithm).

Each request takes the next slot of a window. An item's distance is the weight of the slots from its
previous one on, less the weight of those among them whose item has since moved to a later slot. A
tree sums the latter. A full window is compacted, so memory is proportional to the items.
"""

from typing import Any

import numpy as np
import pandas as pd
from llvmlite import ir
from numba.core import types

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.jit import inline, typed_intrinsic, unsigned
from edgesim.kernel.jit import entry_point, preload

INFINITE = np.iinfo(np.int64).max  # A distance, or the weight of an item that bypasses the cache.

_ITEM = create_record_dtype(
    weight=np.int64,
    offset=np.int64,  # The total weight of the slots before its own.
    slot=np.int64,  # Of its latest request, or -1.
)
_WINDOW = create_record_dtype(length=np.int64, total_weight=np.int64)
_PRELOAD_DISTANCE = 8  # In requests.
_FAN_OUT_BITS = 3
_FAN_OUT = 1 << _FAN_OUT_BITS  # The siblings fill one cache line.
_VACATED = 2**32 - 1


@typed_intrinsic
def _add_to_left_siblings(_typing_context: Any, tree: Any, _node: Any, _weight: Any) -> Any:
    """Add `weight` to the earlier siblings of `tree[node]`, in one vector operation."""

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array, node, weight = arguments
        int64, vector = ir.IntType(64), ir.VectorType(ir.IntType(64), _FAN_OUT)

        def broadcast(value: Any) -> Any:
            single = builder.insert_element(vector(None), value, int64(0))
            return builder.shuffle_vector(
                single, single, ir.VectorType(ir.IntType(32), _FAN_OUT)(None)
            )

        ordinal = builder.and_(node, int64(_FAN_OUT - 1))
        data = context.make_array(tree)(context, builder, array).data
        address = builder.bitcast(
            builder.gep(data, [builder.sub(node, ordinal)]), vector.as_pointer()
        )
        is_earlier = builder.icmp_signed("<", vector(list(range(_FAN_OUT))), broadcast(ordinal))
        addends = builder.select(is_earlier, broadcast(weight), vector(None))
        builder.store(builder.add(builder.load(address, align=8), addends), address, align=8)
        return context.get_dummy_value()

    return types.void(tree, types.int64, types.int64), generate_code


@inline
def _compact_window(records: Array, slot_items: Array, tree: Array) -> tuple[int, int]:
    """Remove the vacated slots. Return the number and the total weight of the others."""
    length = total_weight = 0
    for slot in range(len(slot_items)):
        slot_items[unsigned(length)] = slot_items[slot]
        length += slot_items[slot] != _VACATED
    for slot in range(length):
        record = records[slot_items[slot]]
        record.slot, record.offset = slot, total_weight
        total_weight += record.weight
    for node in range(len(tree)):
        tree[node] = 0
    return length, total_weight


@entry_point
def _measure_distances(
    window: Array, records: Array, slot_items: Array, tree: Array, items: Array, distances: Array
) -> None:
    """A node of `tree` has the vacated weight under its later siblings. The leaves come last."""
    length, total_weight = window[0].length, window[0].total_weight
    first_leaf = len(tree) - len(slot_items)
    for index in range(len(items)):
        if index + 2 * _PRELOAD_DISTANCE < len(items):
            preload(records, items[unsigned(index + 2 * _PRELOAD_DISTANCE)])
            later_slot = records[items[unsigned(index + _PRELOAD_DISTANCE)]].slot
            preload(slot_items, later_slot)
            preload(tree, first_leaf + later_slot)
            preload(tree, (first_leaf + later_slot) >> _FAN_OUT_BITS)
        item, distance = items[unsigned(index)], INFINITE
        record = records[item]
        weight, slot = record.weight, record.slot
        if slot >= 0:
            slot_items[unsigned(slot)] = _VACATED
            distance, node = total_weight - record.offset, first_leaf + slot
            while node:
                distance -= tree[unsigned(node)]
                _add_to_left_siblings(tree, node, weight)
                node >>= _FAN_OUT_BITS
        distances[unsigned(index)] = distance
        if weight != INFINITE:
            record.slot, record.offset, slot_items[unsigned(length)] = length, total_weight, item
            length, total_weight = length + 1, total_weight + weight
            if length == len(slot_items):
                length, total_weight = _compact_window(records, slot_items, tree)
    window[0].length, window[0].total_weight = length, total_weight


class LruStack:
    """The recency order of items that have these `weights`, which are sizes or all 1."""

    def __init__(self, weights: Array) -> None:
        self._records = np.zeros(len(weights), _ITEM)
        self._records["weight"], self._records["slot"] = weights, -1
        slot_count = 1 << max((2 * len(weights)).bit_length(), _FAN_OUT_BITS)
        self._slot_items = np.zeros(slot_count, np.uint32)
        nodes = np.zeros(2 * slot_count + _FAN_OUT, np.int64)
        self._tree = nodes[-nodes.ctypes.data // nodes.itemsize % _FAN_OUT :][: 2 * slot_count]
        self._window = np.zeros(1, _WINDOW)

    def measure_distances(self, items: Array) -> Array:
        """Request the uint32 `items` in order, and return their distances."""
        distances = np.empty(len(items), np.int64)
        state = self._window, self._records, self._slot_items, self._tree
        _measure_distances(*state, items, distances)
        return distances


def compute_stack_distances(caches: Array, items: Array, sizes: Array) -> Array:
    """Return, for each request, the least capacity at which LRU hits, or infinity.

    `caches` has each request's cache, and each cache's requests must be consecutive and in time
    order. Capacities are in the unit of `sizes`, which is per item.
    """
    pair_indices, pairs = pd.factorize(caches.astype(np.int64) * len(sizes) + items)
    distances = LruStack(sizes[pairs % len(sizes)]).measure_distances(
        pair_indices.astype(np.uint32)
    )
    return np.where(distances == INFINITE, np.inf, distances)
