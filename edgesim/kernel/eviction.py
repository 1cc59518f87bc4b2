"""Lookup and admission, which are the same for every cache, and the dispatch to its policy.

`policy` is a parameter although it equals `cache.policy`: a caller that passes a constant compiles
only that policy.
"""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from edgesim.common.jit import Record, inline, outline, unsigned
from edgesim.common.units import NEVER_NS
from edgesim.kernel.accesses import NO_TTL, WRITE
from edgesim.kernel.jit import create_switch
from edgesim.kernel.logs import ADMISSION, DELETION, EVICTION
from edgesim.kernel.policies.algorithm import EvictionAlgorithm
from edgesim.kernel.policies.table import POLICY_MODULES, PYTHON
from edgesim.kernel.store import (
    CACHED,
    HAS_WAITERS,
    IN_FLIGHT,
    Store,
    clear_flags,
    create_entry,
    evict_entry,
    find_entry,
    get_weight,
    is_cacheable,
    log_cache_event,
)

HIT, DELAYED_HIT, MISS, REJECTED = range(4)  # A request's outcome. An outage rejects requests.
_INVALIDATED_NS = -1  # The expiry time of a deleted item that its policy cannot remove.

ALGORITHMS: list[EvictionAlgorithm] = [  # By policy id.
    importlib.import_module(f"edgesim.kernel.policies.{name}").ALGORITHM for name in POLICY_MODULES
]


def _create_dispatch(operation: str, default: np.generic = np.False_) -> Callable[..., Any]:
    """Return a function of `(policy, store, cache, entry)` that runs that policy's `operation`."""
    return create_switch([getattr(algorithm, operation) for algorithm in ALGORITHMS], default)


on_insert = _create_dispatch("on_insert")
pop_victim = _create_dispatch("pop_victim", np.uint32(0))
on_hit = _create_dispatch("on_hit")
on_request = _create_dispatch("on_request")
on_reject = _create_dispatch("on_reject")
should_admit = _create_dispatch("should_admit", np.True_)
on_resize = _create_dispatch("on_resize")
on_delete = _create_dispatch("on_delete")


@inline
def is_fresh(store: Store, cache: Record, entry: int) -> bool:
    """Return whether `entry` is cached and has not expired."""
    if not store.entries[entry].flags & CACHED:
        return False
    return bool(not cache.has_expiry or store.pool[0].now_ns < store.expiry_times_ns[entry])


@inline
def update_lifetime(store: Store, item: int, access: Record) -> None:
    if access.ttl_ns != NO_TTL:
        store.lifetimes[item].ttl_ns = access.ttl_ns
    if access.revalidates:
        store.lifetimes[item].revalidates = True


@inline
def _compute_expiry_ns(store: Store, cache: Record, item: int) -> int:
    """Return when a copy of `item` that arrives now expires."""
    pool = store.pool[0]
    expiry_ns: int = pool.now_ns + cache.ttl_ns if cache.ttl_ns else NEVER_NS
    ttl_ns = store.lifetimes[item].ttl_ns if len(store.lifetimes) else NO_TTL
    if ttl_ns in (NO_TTL, NEVER_NS):
        return expiry_ns
    # An item is fresh until the end of the clock tick in which its age reaches its TTL.
    tick_count = (pool.now_ns + ttl_ns) // pool.clock_tick_ns + 1
    return int(min(expiry_ns, tick_count * pool.clock_tick_ns if ttl_ns else pool.now_ns))


@inline
def get_fetch_bytes(store: Store, entry: int, item: int) -> int:
    """Return the bytes that fill `entry`: all of `item`, or none if a revalidation suffices."""
    is_expired = len(store.lifetimes) != 0 and store.entries[entry].flags & CACHED != 0
    if is_expired and store.expiry_times_ns[entry] != _INVALIDATED_NS:
        return int(store.sizes[item] * (not store.lifetimes[item].revalidates))
    return int(store.sizes[item])


@inline
def mark_in_flight(store: Store, cache: Record, item: int, entry: int) -> int:
    """Flag `entry`, or a new entry if it is 0, and return it. Return 0 if `item` is uncacheable."""
    if not entry:
        weight = get_weight(store, cache, item)
        if weight > cache.capacity or not cache.capacity or not is_cacheable(store, item):
            return unsigned(0)
        entry = create_entry(store, cache, item, weight)
    store.entries[entry].flags |= IN_FLIGHT
    return entry


@inline
def look_up_item(store: Store, cache: Record, policy: int, item: int) -> tuple[int, int]:
    """Record a request for `item`, and return its outcome and its entry."""
    entry = find_entry(store, cache, item)
    flags = store.entries[entry].flags
    if flags & CACHED:  # An expired item stays cached while it is fetched again.
        on_hit(policy, store, cache, entry)
    if flags & CACHED and (not cache.has_expiry or is_fresh(store, cache, entry)):
        outcome = HIT
    elif flags & IN_FLIGHT:
        outcome = DELAYED_HIT
    else:
        outcome = MISS
        entry = mark_in_flight(store, cache, item, entry)
    on_request(policy, store, cache, entry)
    return outcome, entry


@inline
def admit_entry(
    store: Store, cache: Record, policy: int, entry: int, may_copy: bool, may_log: bool
) -> None:
    """Complete the fetch of `entry`, and cache it if `may_copy` is set and the policy admits it.

    A constant False for `may_log` removes the cache log from the compiled code.
    """
    row = store.entries[entry]
    if not row.flags & CACHED and may_copy and should_admit(policy, store, cache, entry):
        while cache.used_capacity + row.weight > cache.capacity:
            victim = pop_victim(policy, store, cache, entry)
            if policy == PYTHON and not victim:  # The callback failed, and the run will stop.
                return
            if may_log:
                log_cache_event(store, victim, EVICTION)
            evict_entry(store, cache, victim)
        if may_log:
            log_cache_event(store, entry, ADMISSION)
        cache.used_capacity += row.weight
        cache.admission_count += 1
        row.flags |= CACHED
        on_insert(policy, store, cache, entry)
    if cache.has_expiry:
        store.expiry_times_ns[entry] = _compute_expiry_ns(store, cache, row.item)
    clear_flags(store, cache, entry, IN_FLIGHT | HAS_WAITERS)


@inline
def _delete_item(store: Store, cache: Record, policy: int, item: int) -> None:
    """Invalidate the cached copy of `item`, if any, and free its capacity if the policy can."""
    entry = find_entry(store, cache, item)
    row = store.entries[entry]
    if row.flags & (CACHED | IN_FLIGHT) != CACHED:  # A fetch in flight brings the new value.
        return
    if on_delete(policy, store, cache, entry):
        cache.used_capacity -= row.weight
        cache.admission_count -= 1
        log_cache_event(store, entry, DELETION)
        clear_flags(store, cache, entry, CACHED)
    else:
        store.expiry_times_ns[entry] = _INVALIDATED_NS


@outline
def prepare_lookup(
    store: Store, cache: Record, policy: int | None, item: int, operation: int, is_skipped: bool
) -> None:
    """Apply a write or a delete to all caches, and tell `cache` if its lookup `is_skipped`.

    A write that is looked up leaves the copy in `cache`. A `policy` of None is each cache's own.
    """
    for cache_index in range(len(store.caches) if operation >= WRITE else 0):
        other = store.caches[cache_index]
        if is_skipped or cache_index != cache.cache_index:
            _delete_item(store, other, other.policy if policy is None else policy, item)
    if is_skipped:
        entry = find_entry(store, cache, item)
        on_reject(cache.policy if policy is None else policy, store, cache, entry)
