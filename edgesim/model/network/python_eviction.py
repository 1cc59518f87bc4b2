"""Dispatches the kernel's callbacks to eviction policies that are written in Python."""

from collections.abc import Callable
from typing import Any

from edgesim.common.errors import PluginError, quote_value
from edgesim.common.units import SECOND
from edgesim.kernel.policies import callback
from edgesim.kernel.policies.callback import (
    ON_ADMIT,
    ON_DELETE,
    ON_EVICT,
    ON_HIT,
    ON_INSERT,
)
from edgesim.kernel.store import Store
from edgesim.model.network.callback_errors import CallbackErrors
from edgesim.plugins.api.base import EvictionPolicy
from edgesim.plugins.loader import PluginSpec

_METHOD_NAMES = {
    ON_HIT: "hit",
    ON_ADMIT: "admit",
    ON_INSERT: "insert",
    ON_EVICT: "evict",
    ON_DELETE: "invalidate",
}


class _GrowingView:
    """Reads an array that is resized in place, which would invalidate a `memoryview`."""

    def __init__(self, get_value: Callable[[int], int]) -> None:
        self._get_value = get_value

    def __getitem__(self, index: int) -> int:
        return self._get_value(index)


def get_item_views(store: Store) -> tuple[Any, Any]:
    """Return sequences of the number that a plug-in sees for each item, and of its size."""
    if len(store.segment_keys):
        return _GrowingView(store.segment_keys.item), _GrowingView(store.sizes.item)
    return range(len(store.sizes)), memoryview(store.sizes)


class PythonEviction:
    """Owns the eviction callback of `store`."""

    def __init__(self, store: Store, errors: CallbackErrors) -> None:
        self._dispatcher = _CallbackDispatcher(store, errors)
        self._callback = callback.register_callback(store, self._dispatcher.handle_callback)

    def register_policy(
        self, cache_index: int, policy: EvictionPolicy, plugin_spec: PluginSpec
    ) -> None:
        self._dispatcher.policies[cache_index] = policy, {}, plugin_spec

    def get_policy(self, cache_index: int) -> EvictionPolicy:
        return self._dispatcher.policies[cache_index][0]


class _CallbackDispatcher:
    """The state behind the callback.

    It is separate from `PythonEviction` to avoid a reference cycle through the callback, which
    would delay freeing a finished run.
    """

    def __init__(self, store: Store, errors: CallbackErrors) -> None:
        self._errors = errors
        self._clock_ns = callback.get_clock(store)
        self._keys, self._sizes = get_item_views(store)
        # Each policy has the index of each of its cached items, by key.
        self.policies: dict[int, tuple[EvictionPolicy, dict[int, int], PluginSpec]] = {}

    def handle_callback(self, operation: int, cache_index: int, item: int) -> int:
        """Call the policy. Return 1 plus its result, if any; or 0 after storing its exception."""
        try:
            policy, cached_items, _ = self.policies[cache_index]
            policy.now = self._clock_ns[0] / SECOND
            key = self._keys[item]
            if operation == ON_HIT:
                policy.hit(key)
            elif operation == ON_ADMIT:
                return 1 + bool(policy.admit(key, self._sizes[item]))
            elif operation == ON_INSERT:
                cached_items[key] = item
                policy.insert(key, self._sizes[item])
            elif operation == ON_DELETE:
                if policy.invalidate(key):
                    del cached_items[key]
                    return 2
            else:
                return 1 + _remove_victim(cached_items, policy.evict())
        except BaseException as error:
            plugin_spec = self.policies[cache_index][2]
            self._errors.record_error(error, plugin_spec, _METHOD_NAMES[operation])
        else:
            return 1
        return 0


def _remove_victim(cached_items: dict[int, int], victim: int) -> int:
    if not hasattr(victim, "__index__") or victim not in cached_items:
        raise PluginError(f"returned {quote_value(victim)}, which is not a cached item")
    return cached_items.pop(victim)
