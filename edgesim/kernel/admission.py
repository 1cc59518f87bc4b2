"""Forwards lookups to an admission policy written in Python, through a C callback.

The callback takes `(flags, cache_index, item, user, cell)`. It returns `ADMITTED` or `DECLINED`, or
0 if it failed. Without the flag `DECIDES`, the first two are equivalent.
"""

import ctypes
from collections.abc import Callable

from edgesim.common.jit import Record, inline, unsigned
from edgesim.kernel.accesses import READ_ONLY, WRITE
from edgesim.kernel.eviction import HIT, MISS
from edgesim.kernel.jit import call_c_function
from edgesim.kernel.logs import REJECTION
from edgesim.kernel.store import (
    CACHED,
    IN_FLIGHT,
    Store,
    clear_flags,
    is_cacheable,
    log_cache_event,
)

OBSERVES, DECIDES, IS_HIT, IS_WRITE = 1, 2, 4, 8  # The flags.
DECLINED, ADMITTED = 1, 2

_CALLBACK_TYPE = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)


def register_callback(store: Store, handler: Callable[[int, int, int, int, int], int]) -> object:
    """Register `handler`. The caller must keep the result alive for as long as `store` is used."""
    callback = _CALLBACK_TYPE(handler)
    store.pool["admission_address"] = ctypes.cast(callback, ctypes.c_void_p).value
    return callback


def enable_admission(store: Store, cache_index: int, *, observes_requests: bool) -> None:
    """Call the handler on a cache's misses, and on all its reads if `observes_requests`."""
    store.caches["has_admission"][cache_index] = True
    store.caches["observes_requests"][cache_index] = observes_requests


@inline
def apply_admission(
    store: Store,
    cache: Record,
    lookup: tuple[int, int],
    operation: int,
    item: int,
    requester: Record,
) -> int:
    """Report a `lookup` (outcome, entry) to the policy. Return the entry, or 0 if it is declined.

    `requester` has the fields `user` and `cell`. Renewing a stored copy needs no decision.
    """
    pool = store.pool[0]
    outcome, entry = lookup
    is_absent = outcome == MISS and entry != 0 and store.entries[entry].flags & CACHED == 0
    flags = DECIDES * (is_absent and operation != READ_ONLY)
    flags += OBSERVES * (cache.observes_requests and operation != WRITE)
    if not flags or not is_cacheable(store, item) or pool.has_failed:
        return entry
    flags += IS_HIT * (outcome == HIT) + IS_WRITE * (operation == WRITE)
    arguments = flags, cache.cache_index, item, requester.user, requester.cell
    result = call_c_function(pool.admission_address, arguments)
    if result != ADMITTED and result != DECLINED:
        pool.has_failed = pool.needs_python = True
    elif flags & DECIDES and result == DECLINED:
        log_cache_event(store, entry, REJECTION)
        clear_flags(store, cache, entry, IN_FLIGHT)
        return unsigned(0)
    return entry
