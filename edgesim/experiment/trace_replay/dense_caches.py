"""FIFO, LRU, SLRU and SIEVE for plain reads in one cache, with a list node for every item.

The kernel's caches also handle hashing, fetches in flight, expiry and writes. Without these a
request takes less than half the time, and the results are the same.
"""

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.columns import iterate_chunks
from edgesim.common.jit import Record, inline, unsigned
from edgesim.experiment.trace_replay.replay_trace import ReplayTotals, ReplayTrace
from edgesim.kernel.jit import entry_point, preload
from edgesim.kernel.policies.table import POLICY_MODULES
from edgesim.kernel.store_factory import CacheSpec

_POLICIES = _FIFO, _LRU, _SLRU, _SIEVE = tuple(
    map(POLICY_MODULES.index, ("fifo", "lru", "slru", "sieve"))
)
_MAX_ITEMS = 1 << 22
_PRELOAD_ITEM_THRESHOLD = 1 << 15  # The nodes of fewer items stay in the CPU's cache.
_PRELOAD_DISTANCE = 6  # In requests.

# A node's state. SLRU marks the protected segment, and SIEVE the visited items.
_ABSENT, _CACHED, _MARKED = range(3)
_NODE = create_record_dtype(
    weight=np.int64, older=np.uint32, newer=np.uint32, hit_count=np.uint32, state=np.uint8
)
_CACHE = create_record_dtype(
    policy=np.int64,
    capacity=np.int64,
    free_capacity=np.int64,
    free_protected_capacity=np.int64,
    hand=np.uint32,
)


@inline
def _unlink_node(nodes: Array, node: Record) -> None:
    older, newer = node.older, node.newer
    nodes[older].newer, nodes[newer].older = newer, older


@inline
def _append_node(nodes: Array, anchor: int, item: int) -> None:
    newest = nodes[anchor].older
    nodes[item].older, nodes[item].newer = newest, anchor
    nodes[newest].newer = nodes[anchor].older = item


@entry_point
def _serve_requests(cache: Record, nodes: Array, items: Array) -> None:
    """The last two `nodes` are the anchors of the circular lists: the main and the protected."""
    main, protected = unsigned(len(nodes) - 2), unsigned(len(nodes) - 1)
    policy, capacity, hand = cache.policy, cache.capacity, cache.hand
    free_capacity, free_protected_capacity = cache.free_capacity, cache.free_protected_capacity
    preload_stop = len(items) - 2 * _PRELOAD_DISTANCE if main > _PRELOAD_ITEM_THRESHOLD else 0
    for index in range(len(items)):
        if index < preload_stop:
            preload(nodes, items[unsigned(index + 2 * _PRELOAD_DISTANCE)])
            later_node = nodes[items[unsigned(index + _PRELOAD_DISTANCE)]]
            preload(nodes, later_node.older)
            preload(nodes, later_node.newer)
        item = items[unsigned(index)]
        node = nodes[item]
        if node.state != _ABSENT:
            node.hit_count += 1
            if policy == _SIEVE:
                node.state = _MARKED
            elif policy == _LRU:
                _unlink_node(nodes, node)
                _append_node(nodes, main, item)
            elif policy == _SLRU:
                free_protected_capacity -= node.weight * (node.state == _CACHED)
                node.state = _MARKED
                _unlink_node(nodes, node)
                _append_node(nodes, protected, item)
                while free_protected_capacity < 0:
                    demoted = nodes[protected].newer
                    free_protected_capacity += nodes[demoted].weight
                    nodes[demoted].state = _CACHED
                    _unlink_node(nodes, nodes[demoted])
                    _append_node(nodes, main, demoted)
        elif node.weight <= capacity:
            free_capacity -= node.weight
            while free_capacity < 0:
                victim = nodes[main].newer
                if policy == _SIEVE:
                    while nodes[hand].state == _MARKED or hand == main:
                        nodes[hand].state = _CACHED
                        hand = nodes[hand].newer
                    victim, hand = hand, nodes[hand].newer
                elif victim == main:
                    victim = nodes[protected].newer
                    free_protected_capacity += nodes[victim].weight
                evicted = nodes[victim]
                free_capacity += evicted.weight
                evicted.state = _ABSENT
                _unlink_node(nodes, evicted)
                if preload_stop:
                    preload(nodes, nodes[evicted.newer].newer)
            node.state = _CACHED
            _append_node(nodes, main, item)
    cache.free_capacity, cache.free_protected_capacity = free_capacity, free_protected_capacity
    cache.hand = hand


def is_supported(trace: ReplayTrace, spec: CacheSpec) -> bool:
    is_plain = trace.accesses.is_plain and not spec.ttl_ns
    return is_plain and spec.policy in _POLICIES and len(trace.content.sizes) <= _MAX_ITEMS


def replay_trace(trace: ReplayTrace, spec: CacheSpec) -> ReplayTotals:
    """Return the totals of a cache for which `is_supported` holds."""
    sizes = trace.content.sizes
    nodes = np.zeros(len(sizes) + 2, _NODE)
    nodes["weight"][:-2] = trace.compute_weights(spec)
    nodes["older"][-2:] = nodes["newer"][-2:] = len(sizes), len(sizes) + 1
    fields = spec.policy, spec.capacity, spec.capacity, spec.segment_capacity, len(sizes)
    cache = np.array([fields], _CACHE)
    for items in np.split(trace.items, [trace.warmup_count]):
        nodes["hit_count"] = 0
        for [chunk] in iterate_chunks(items):
            _serve_requests(cache[0], nodes, chunk)
    hit_counts = nodes["hit_count"][:-2].astype(np.int64)
    hit_bytes = int(hit_counts @ sizes)
    return ReplayTotals(int(hit_counts.sum()), hit_bytes, trace.requested_bytes - hit_bytes)
