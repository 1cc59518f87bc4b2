"""Calls a predictor that observes every request, and scores a batch of items on demand.

The arguments and results of a call are fields of the `SCORER` record. The kernel calls compiled
functions by address. It calls a handler in Python if there are none, if an index exceeds the
compiled state's limits, or if a compiled function has raised an exception.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import types
from numba.extending import intrinsic

from edgesim.common.arrays import create_record_dtype
from edgesim.common.jit import Record, inline
from edgesim.common.units import SECOND
from edgesim.kernel.jit import call_c_function, deferred
from edgesim.kernel.store import Store

BATCH_SIZE = 16
OBSERVE, SCORE, REJECT_SCORES, EXPIRE_COUNTDOWN = range(4)  # The handler's actions.

SCORER = create_record_dtype(
    items=(np.int64, BATCH_SIZE),  # The first `item_count` of these two are the batch.
    worths=(np.float64, BATCH_SIZE),
    entries=(np.uint32, BATCH_SIZE),  # The workspace of `policies.scored`.
    item_count=np.int64,
    cell=np.int64,
    time_s=np.float64,
    item=np.int64,  # This and the next three describe the observed request.
    size=np.int64,
    user=np.int64,
    is_hit=np.bool_,
    is_complete=np.bool_,  # Set by a compiled adapter if the call has succeeded.
    handler_address=np.int64,
    adapter_addresses=(np.int64, 2),  # By action. Each adapter takes this record.
    state_address=np.int64,  # For the adapters.
    item_limit=np.int64,  # The compiled state has rows for lower indices. 0 without one.
    user_limit=np.int64,
    countdown=np.int64,  # The requests until `EXPIRE_COUNTDOWN`.
)

_HANDLER_TYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


def register_handler(store: Store, handler: Callable[[int], bool]) -> object:
    """Register `handler`, which takes an action and returns whether it has succeeded.

    The caller must keep the result alive for as long as `store` is used.
    """
    callback = _HANDLER_TYPE(handler)
    store.scorer["handler_address"] = ctypes.cast(callback, ctypes.c_void_p).value
    return callback


def _type_compiled_call(_typing_context: Any, _address: Any, arguments: Any) -> Any:
    """Call a Numba function that returns None, and return whether it raised no exception."""

    def generate_code(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        convention, argument_types = context.call_conv, tuple(arguments)
        function_type = convention.get_function_type(types.none, argument_types)
        function = builder.inttoptr(values[0], function_type.as_pointer())
        members = [builder.extract_value(values[1], index) for index in range(len(arguments))]
        status, _ = convention.call_function(builder, function, types.none, argument_types, members)
        return builder.not_(status.is_error)

    return types.boolean(types.int64, arguments), generate_code


call_compiled_function: Callable[[int, tuple[Any, ...]], bool] = intrinsic(_type_compiled_call)


@inline
def _call_handler(pool: Record, scorer: Record, action: int) -> None:
    if not (pool.has_failed or call_c_function(scorer.handler_address, (action,))):
        pool.has_failed = pool.needs_python = True


@inline
def _call_predictor(pool: Record, scorer: Record, action: int, is_within_limits: bool) -> None:
    scorer.time_s, scorer.is_complete = pool.now_ns / SECOND, False
    if is_within_limits:
        call_compiled_function(scorer.adapter_addresses[action], (scorer,))
    if not scorer.is_complete:
        _call_handler(pool, scorer, action)


@deferred
def observe_request(
    pool: Record, scorer: Record, requester: Record, item: int, size: int, is_hit: bool
) -> None:
    """Report a read of a cacheable item. `requester` has the fields `user` and `cell`."""
    scorer.cell, scorer.user = requester.cell, requester.user
    scorer.item, scorer.size, scorer.is_hit = item, size, is_hit
    is_within_limits = item < scorer.item_limit and scorer.user < scorer.user_limit
    _call_predictor(pool, scorer, OBSERVE, is_within_limits)
    scorer.countdown -= 1
    if not scorer.countdown:
        _call_handler(pool, scorer, EXPIRE_COUNTDOWN)


@inline
def score_batch(pool: Record, scorer: Record, cell: int) -> bool:
    """Fill `scorer.worths` for `scorer.items` in `cell`. Return False if the predictor failed."""
    scorer.cell, is_within_limits, is_valid = cell, True, True
    for index in range(scorer.item_count):
        is_within_limits &= scorer.items[index] < scorer.item_limit
    _call_predictor(pool, scorer, SCORE, is_within_limits)
    for index in range(scorer.item_count):
        is_valid &= (scorer.worths[index] >= 0) & (scorer.worths[index] < np.inf)
    if not is_valid:
        _call_handler(pool, scorer, REJECT_SCORES)
    return not pool.has_failed
