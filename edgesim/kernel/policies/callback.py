"""Forwards each operation to an eviction policy written in Python, through a C callback.

The callback takes `(action, cache_index, item)`. It returns its result plus 1, or 0 if it failed.
"""

import ctypes
from collections.abc import Callable

from edgesim.common.jit import Record, inline, unsigned
from edgesim.kernel.jit import call_c_function
from edgesim.kernel.policies.algorithm import EvictionAlgorithm
from edgesim.kernel.store import Store, find_entry

ON_HIT, ON_ADMIT, ON_INSERT, ON_EVICT, ON_DELETE = range(5)  # The actions.

_CALLBACK_TYPE = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)


class CallbackError(Exception):
    """An eviction or admission policy written in Python reported a failure."""


def register_callback(store: Store, handler: Callable[[int, int, int], int]) -> object:
    """Register `handler`. The caller must keep the result alive for as long as `store` is used."""
    callback = _CALLBACK_TYPE(handler)
    store.pool["callback_address"] = ctypes.cast(callback, ctypes.c_void_p).value
    return callback


def get_clock(store: Store) -> memoryview:
    """Return a live view whose element 0 is the time in ns. It is faster to read than an array."""
    return memoryview(store.pool["now_ns"].view("q"))


@inline
def _call_handler(store: Store, cache: Record, action: int, item: int) -> int:
    """Return the handler's result, or -1 once any call has failed."""
    pool = store.pool[0]
    if pool.has_failed:
        return -1
    result: int = call_c_function(pool.callback_address, (action, cache.cache_index, item)) - 1
    if result < 0:
        pool.has_failed = pool.needs_python = True
    return result


@inline
def on_insert(store: Store, cache: Record, entry: int) -> None:
    _call_handler(store, cache, ON_INSERT, store.entries[entry].item)


@inline
def on_hit(store: Store, cache: Record, entry: int) -> None:
    _call_handler(store, cache, ON_HIT, store.entries[entry].item)


@inline
def should_admit(store: Store, cache: Record, entry: int) -> bool:
    return _call_handler(store, cache, ON_ADMIT, store.entries[entry].item) > 0


@inline
def pop_victim(store: Store, cache: Record, _arrival: int) -> int:
    """Return the handler's victim, or 0 if it failed."""
    item = _call_handler(store, cache, ON_EVICT, 0)
    return find_entry(store, cache, unsigned(item)) if item >= 0 else 0


@inline
def on_delete(store: Store, cache: Record, entry: int) -> bool:
    return _call_handler(store, cache, ON_DELETE, store.entries[entry].item) > 0


ALGORITHM = EvictionAlgorithm(
    on_insert=on_insert,
    on_delete=on_delete,
    pop_victim=pop_victim,
    on_hit=on_hit,
    should_admit=should_admit,
)
