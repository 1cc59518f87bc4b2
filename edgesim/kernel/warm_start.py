"""Serves requests from before a run. They change the caches as on links without delay or limit."""

from collections.abc import Iterable

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.jit import inline, unsigned
from edgesim.kernel.accesses import READ
from edgesim.kernel.admission import apply_admission
from edgesim.kernel.event_loop import may_copy_item
from edgesim.kernel.eviction import HIT, admit_entry, is_fresh, look_up_item
from edgesim.kernel.hops import ROUTER
from edgesim.kernel.jit import entry_point
from edgesim.kernel.links import JOB
from edgesim.kernel.network_state import NetworkState
from edgesim.kernel.policies.callback import CallbackError
from edgesim.kernel.requests import Requests
from edgesim.kernel.store import Store, find_entry, grow_store, preload_requests

_MAX_ROUTE_CACHES = 257  # A cell's, and one at each node of the longest route.


@inline
def _has_neighbour_copy(store: Store, cell: int, item: int) -> bool:
    for column in range(store.neighbours.shape[1]):
        cache = store.caches[store.neighbours[cell, column]]
        if is_fresh(store, cache, find_entry(store, cache, item)):
            return True
    return False


@entry_point
def _serve_requests(
    net: NetworkState, store: Store, requests: Requests, job: Array, entries: Array
) -> int:
    """Return the number of requests served. `job` and `entries` are scratch space."""
    pool, row = store.pool[0], job[0]
    for index in range(len(requests.items)):
        if pool.free_count < len(entries) or pool.has_failed:
            return index
        preload_requests(store, requests.cells, requests.items, index, True)
        pool.now_ns, item = requests.times_ns[index], requests.items[index]
        cache_index = requests.cells[index]
        row.cell, row.user = cache_index, requests.users[index]
        hop, entry_count = net.first_hops[cache_index], 0
        while True:
            cache = store.caches[cache_index]
            outcome, entry = look_up_item(store, cache, cache.policy, item)
            if cache.has_admission:
                entry = apply_admission(store, cache, (outcome, entry), unsigned(READ), item, row)
            if outcome == HIT:
                break
            entries[entry_count] = entry
            entry_count += entry != 0
            if cache_index == row.cell and _has_neighbour_copy(store, cache_index, item):
                break
            hop = net.hops[hop].upstream_hop
            if net.hops[hop].role != ROUTER:
                break
            cache_index = net.hops[hop].cache_index
        for position in range(entry_count - 1, -1, -1):
            row.entry, row.is_copied_upstream = entries[position], position < entry_count - 1
            cache = store.caches[store.entries[row.entry].cache_index]
            may_copy = may_copy_item(net, store, cache, row)
            admit_entry(store, cache, cache.policy, row.entry, may_copy, False)
    return len(requests.items)


def serve_history(net: NetworkState, store: Store, chunks: Iterable[Requests]) -> None:
    """Serve `chunks`, whose times are negative. They appear in no counter and no log."""
    store = store._replace(cache_log=store.cache_log[:0])
    job, entries = np.zeros(1, JOB), np.zeros(_MAX_ROUTE_CACHES, np.uint32)
    for chunk in chunks:
        start = 0
        while start < len(chunk.items):
            if store.pool["free_count"][0] < len(entries):
                grow_store(store)
            start += _serve_requests(net, store, chunk.slice_rows(start), job, entries)
            if store.pool["has_failed"][0]:
                raise CallbackError
    store.pool["now_ns"] = 0
    # One eviction remains, by which some policies know that their cache has filled.
    excess_counts = (store.caches["eviction_count"] - 1).clip(0)
    store.caches["admission_count"] -= excess_counts
    store.caches["eviction_count"] -= excess_counts
