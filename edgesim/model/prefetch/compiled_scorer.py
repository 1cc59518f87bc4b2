"""Binds a `CompiledScorer` to the kernel's `SCORER` record.

The kernel cannot know the type of a predictor's state. For each type, two adapters are compiled,
which load the state from a buffer, call the predictor's functions by address, and time them.
"""

import ctypes
import functools
import hashlib
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import types
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.errors import PluginError, quote_value
from edgesim.common.jit import Record, inline
from edgesim.kernel.jit import call_c_function, entry_point
from edgesim.kernel.scorer import OBSERVE, SCORE, SCORER, call_compiled_function
from edgesim.plugins.api.admission import Request
from edgesim.plugins.api.request_predictor import CompiledScorer

_BINDING = create_record_dtype(
    clock_ns=np.int64,  # First, because the clock function writes to the record's address.
    own_address=np.int64,
    clock_function_address=np.int64,
    function_addresses=(np.int64, 2),  # By action.
    elapsed_ns=np.int64,
)
_ARGUMENT_TYPES = {  # After the state.
    OBSERVE: (numba.typeof(Request(0, 0, 0.0, 0, 0, False, False)),),
    SCORE: (types.int64, types.int64[::1], types.float64, types.float64[::1]),
}
# By hash. The adapters' closures hold the hash, because the disk cache pickles a closure.
_BUFFER_TYPES: dict[str, Any] = {}


def _type_store(_typing_context: Any, _address: Any, value: Any) -> Any:
    """Write `value` to an address. Of an array, only the descriptor is written."""

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], arguments[1].type.as_pointer())
        builder.store(arguments[1], pointer)
        return context.get_dummy_value()

    return types.void(types.int64, value), generate_code


def _type_load(_typing_context: Any, _address: Any, type_hash: Any) -> Any:
    """Read the value that `_store_value` wrote to an address."""
    value_type = _BUFFER_TYPES[type_hash.literal_value]

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        pointer_type = context.get_value_type(value_type).as_pointer()
        return builder.load(builder.inttoptr(arguments[0], pointer_type))

    return value_type(types.int64, type_hash), generate_code


_store_value: Callable[[int, Any], None] = intrinsic(_type_store)
_load_value: Callable[[int, str], Any] = intrinsic(prefer_literal=True)(_type_load)


@entry_point
def _write_buffer(address: int, value: Any) -> None:
    _store_value(address, value)


@inline
def _call_timed(binding: Record, scorer: Record, action: int, arguments: tuple[Any, ...]) -> None:
    call_c_function(binding.clock_function_address, (binding.own_address,))
    binding.elapsed_ns -= binding.clock_ns
    scorer.is_complete = call_compiled_function(binding.function_addresses[action], arguments)
    call_c_function(binding.clock_function_address, (binding.own_address,))
    binding.elapsed_ns += binding.clock_ns


def _compile_function(function: Any, argument_types: tuple[Any, ...]) -> int:
    """Return the address of `function` for `argument_types`, or raise `PluginError`."""
    if not isinstance(function, Dispatcher):
        raise PluginError(f"returned {quote_value(function)}, which is not a numba.njit function")
    if argument_types not in function.overloads:
        function.compile(argument_types)
    result = function.overloads[argument_types]
    if result.signature.return_type != types.none:
        raise PluginError(
            f"returned the function {function.py_func.__name__}, which must return None"
        )
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


@functools.cache
def _compile_adapters(buffer_type: Any) -> list[Any]:
    """Return the adapter of each action, for a buffer that holds a binding and a state."""
    type_hash = hashlib.sha256(str(buffer_type).encode()).hexdigest()[:16]
    _BUFFER_TYPES[type_hash] = buffer_type

    @entry_point
    def adapt_observe(scorer: Record) -> None:
        bindings, state = _load_value(scorer.state_address, type_hash)
        request = Request(
            scorer.item, scorer.size, scorer.time_s, scorer.user, scorer.cell, scorer.is_hit, False
        )
        _call_timed(bindings[0], scorer, OBSERVE, (state, request))

    @entry_point
    def adapt_score(scorer: Record) -> None:
        bindings, state = _load_value(scorer.state_address, type_hash)
        items, worths = scorer.items[: scorer.item_count], scorer.worths[: scorer.item_count]
        _call_timed(bindings[0], scorer, SCORE, (state, scorer.cell, items, scorer.time_s, worths))

    return [adapt_observe, adapt_score]


def _strip_field_names(value: Any) -> Any:
    """Return `value` with plain tuples, so that the disk cache refers to no class of a plug-in."""
    if isinstance(value, tuple):
        return tuple(map(_strip_field_names, value))
    if not isinstance(value, np.ndarray | np.number | np.bool_ | int | float):
        raise PluginError(
            f"returned a state with {quote_value(value)}, which is not an array, number or tuple"
        )
    return value


class ScorerBinding:
    """Keeps `record`, a one-row `SCORER` array, pointing at the latest `CompiledScorer`."""

    def __init__(self, record: Array) -> None:
        self._record = record
        self.scorer: CompiledScorer | None = None
        self._binding = np.zeros(1, _BINDING)
        self._binding["own_address"] = self._binding.ctypes.data
        clock_function = ctypes.cast(ctypes.pythonapi.PyTime_PerfCounterRaw, ctypes.c_void_p)
        self._binding["clock_function_address"] = clock_function.value

    def pop_elapsed_ns(self) -> int:
        """Return the time spent in the compiled functions since the previous call."""
        elapsed_ns = self._binding["elapsed_ns"].item()
        self._binding["elapsed_ns"] = 0
        return int(elapsed_ns)

    def bind_scorer(self, scorer: CompiledScorer) -> None:
        """Compile `scorer` for the type of its state, or raise `PluginError`."""
        if not isinstance(scorer, CompiledScorer):
            raise PluginError(f"returned {quote_value(scorer)}, not an edgesim.CompiledScorer")
        if self.scorer and all(new is old for new, old in zip(scorer, self.scorer, strict=True)):
            return
        contents = self._binding, _strip_field_names(scorer.state)
        state_type, buffer_type = numba.typeof(scorer.state), numba.typeof(contents)
        self._binding["function_addresses"] = [
            _compile_function(scorer[action], (state_type, *argument_types))
            for action, argument_types in _ARGUMENT_TYPES.items()
        ]
        self._record["adapter_addresses"] = [
            _compile_function(adapter, (numba.from_dtype(SCORER),))
            for adapter in _compile_adapters(buffer_type)
        ]
        context = cpu_target.target_context
        self._buffer = np.zeros(context.get_abi_sizeof(context.get_value_type(buffer_type)), "u1")
        self._record["state_address"] = address = self._buffer.ctypes.data
        _write_buffer(address, contents)
        self.scorer = scorer  # It keeps the arrays and the functions' code alive.
