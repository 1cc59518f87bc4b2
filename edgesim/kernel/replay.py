"""Caches without a network: a missed item arrives immediately."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.columns import Column, slice_column
from edgesim.common.jit import Record, inline, unsigned
from edgesim.kernel.accesses import DELETE, PLAIN_READS, READ, WRITE, Accesses, get_delivered_bytes
from edgesim.kernel.admission import apply_admission
from edgesim.kernel.eviction import (
    HIT,
    admit_entry,
    get_fetch_bytes,
    look_up_item,
    prepare_lookup,
    update_lifetime,
)
from edgesim.kernel.jit import entry_point
from edgesim.kernel.policies.callback import CallbackError
from edgesim.kernel.policies.table import PYTHON
from edgesim.kernel.store import (
    IN_FLIGHT,
    Store,
    clear_flags,
    grow_store,
    preload_requests,
)

NO_TIMES = np.zeros(0, np.int64)  # For `times_ns`, if no policy needs the time.
ONE_CACHE = np.zeros(0, np.uint32)  # For `cache_indices`, if all requests go to cache 0.

# Who sent a row, for an admission policy.
REQUESTER = create_record_dtype(user=np.uint32, cell=np.uint32)
NO_REQUESTERS = np.zeros(0, REQUESTER)

_COUNTS = create_record_dtype(
    hits=np.int64,
    hit_bytes=np.int64,
    fetched_bytes=np.int64,
    has_missed_slice=np.bool_,  # In the current request.
)
_BATCH_LENGTH = 1 << 18  # Requests between returns to Python, which handles Ctrl-C.
NO_HIT_LOG = np.zeros(0, bool)


class ReplayCounts(NamedTuple):
    """Arrays by cache. `fetched_bytes` is 0 for plain reads, which fetch the bytes not hit."""

    hits: Array
    hit_bytes: Array
    fetched_bytes: Array


@inline
def _record_read(counts: Record, access: Record, item_size: int, is_hit: bool) -> None:
    counts.hit_bytes += get_delivered_bytes(access, item_size) * is_hit
    counts.has_missed_slice |= not is_hit
    if not access.is_continued:
        counts.hits += not counts.has_missed_slice
        counts.has_missed_slice = False


@functools.cache
def _compile_loop(
    policy: int, is_multi_cache: bool, has_accesses: bool, has_admission: bool
) -> Callable[..., int]:
    """Return a loop that is specialised for the arguments. It returns the number of rows served."""

    @entry_point
    def serve_requests(
        store: Store,
        times_ns: Array,
        cache_indices: Array,
        items: Array,
        access_codes: Array,
        access_table: Array,
        counts: Array,
        is_hit: Array,
        requesters: Array,
    ) -> int:
        pool = store.pool[0]
        next_item = items[0]
        for index in range(len(items)):
            if not pool.free_count or ((policy == PYTHON or has_admission) and pool.has_failed):
                return index
            preload_requests(store, cache_indices, items, index, is_multi_cache)
            if len(times_ns):
                pool.now_ns = times_ns[index]
            # Loaded one iteration early, so that it is in a register after a branch misprediction.
            item, next_item = next_item, items[unsigned(min(index + 1, len(items) - 1))]
            cache_index = cache_indices[index] if is_multi_cache else unsigned(0)
            cache, cache_counts = store.caches[cache_index], counts[cache_index]
            if has_accesses:
                access = access_table[access_codes[index]]
                update_lifetime(store, item, access)
                if access.operation >= WRITE:
                    is_delete = access.operation == DELETE
                    prepare_lookup(store, cache, policy, item, access.operation, is_delete)
                    if is_delete:
                        continue
            outcome, entry = look_up_item(store, cache, policy, item)
            if has_admission:
                code = access_codes[index] if len(access_codes) else unsigned(0)
                lookup, operation = (outcome, entry), unsigned(access_table[code].operation)
                entry = apply_admission(store, cache, lookup, operation, item, requesters[index])
            if has_accesses:
                if access.operation != WRITE:
                    if len(is_hit):
                        is_hit[index] = outcome == HIT
                    _record_read(cache_counts, access, store.sizes[item], outcome == HIT)
                    if outcome == HIT:
                        continue
                    cache_counts.fetched_bytes += (
                        get_fetch_bytes(store, entry, item)
                        if entry
                        else get_delivered_bytes(access, store.sizes[item])
                    )
                    if entry and access.operation != READ:
                        clear_flags(store, cache, entry, IN_FLIGHT)
                        continue
            elif outcome == HIT:
                cache_counts.hits += 1
                cache_counts.hit_bytes += store.sizes[item]
                continue
            if entry:
                admit_entry(store, cache, policy, entry, True, False)
        return len(items)

    return serve_requests


def replay_requests(
    store: Store,
    times_ns: Column,
    cache_indices: Column,
    items: Column,
    accesses: Accesses = PLAIN_READS,
    is_hit: Array = NO_HIT_LOG,
    requesters: Array = NO_REQUESTERS,
) -> ReplayCounts:
    """Serve requests in order. All caches in `store` must have the same policy.

    Unless `accesses` is plain, each read's outcome is written to `is_hit`, if that is given.
    An admission policy requires a row of `requesters` for each request.
    """
    has_admission = bool(store.caches["has_admission"][0])
    assert not has_admission or len(requesters) == len(items)
    serve_requests = _compile_loop(
        int(store.caches["policy"][0]), len(cache_indices) > 0, not accesses.is_plain, has_admission
    )
    counts, start = np.zeros(len(store.caches), _COUNTS), 0
    while start < len(items):
        batch = slice(start, start + _BATCH_LENGTH)
        columns = (column[batch] for column in (times_ns, cache_indices, items, accesses.codes))
        start += serve_requests(
            store, *columns, accesses.table, counts, is_hit[batch], requesters[batch]
        )
        if store.pool["has_failed"][0]:
            raise CallbackError
        if not store.pool["free_count"][0]:
            grow_store(store)
    return ReplayCounts(counts["hits"], counts["hit_bytes"], counts["fetched_bytes"])


def replay_with_warmup(
    store: Store,
    times_ns: Column,
    cache_indices: Column,
    items: Column,
    accesses: Accesses,
    warmup_count: int,
    is_hit: Array = NO_HIT_LOG,
    requesters: Array = NO_REQUESTERS,
) -> ReplayCounts:
    """Like `replay_requests`, but return the counts of the rows from `warmup_count` on."""
    for rows in (slice(warmup_count), slice(warmup_count, None)):
        counts = replay_requests(
            store,
            slice_column(times_ns, rows),
            slice_column(cache_indices, rows),
            slice_column(items, rows),
            accesses.slice_rows(rows),
            is_hit[rows],
            requesters[rows],
        )
    return counts
