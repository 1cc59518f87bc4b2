"""Shares the kernel's first compilation with a helper process."""

from collections.abc import Iterator
from typing import Any

import numba
import numpy as np

from edgesim.common.compilation import is_missing_from_cache
from edgesim.kernel import event_loop, link_meters, link_rates, radio
from edgesim.kernel.eviction import ALGORITHMS
from edgesim.kernel.network_state import NetworkState
from edgesim.kernel.policies import planned
from edgesim.kernel.policies.table import LRU, PLANNED
from edgesim.kernel.store import Store
lazy from edgesim.common.background_compilation import ExpectedCall, start_helper

_REQUEST_OPERATIONS = ("on_request", "should_admit", "on_insert", "on_hit", "pop_victim")

_has_checked_cache = False


def _describe_call(function: Any, *arguments: Any, is_deferred: bool = False) -> ExpectedCall:
    argument_types = tuple(map(numba.typeof, arguments))
    return ExpectedCall(function.__module__, function.__name__, argument_types, is_deferred)


def _generate_calls(net: NetworkState, store: Store, *others: Any) -> Iterator[ExpectedCall]:
    """Yield the calls that a run makes, in the order in which it first needs them."""
    yield _describe_call(event_loop.run_events, net, store, *others)
    policies = np.unique(store.caches["policy"]).tolist()
    for policy in policies:
        for name in _REQUEST_OPERATIONS:
            if (function := getattr(ALGORITHMS[policy], name)) not in (None, *ALGORITHMS[LRU]):
                yield _describe_call(
                    function, store, store.caches[0], np.uint32(0), is_deferred=True
                )
    if PLANNED in policies:
        yield _describe_call(planned.rebuild_priorities, store)
        yield _describe_call(event_loop.start_prefetching, net, store, 0)
    yield _describe_call(link_rates.advance_traces, net, 0, 0, is_deferred=True)
    yield _describe_call(radio.complete_all_transfers, net, 0)
    yield _describe_call(link_meters.close_meters, net.meters, net.links)


def precompile_kernel(*arguments: Any) -> None:
    """Start the helper if `run_events(*arguments)` is not cached. Only the first call checks."""
    global _has_checked_cache
    if not _has_checked_cache:
        _has_checked_cache = True
        if is_missing_from_cache(event_loop.run_events, tuple(map(numba.typeof, arguments))):
            start_helper(__name__, lambda: list(_generate_calls(*arguments)))
