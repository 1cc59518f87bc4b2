"""The decorators of the kernel's cached functions, and low-level operations that Numba lacks."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.containers import StarArgTuple
from numba.extending import intrinsic

from edgesim.common.arrays import Array
from edgesim.common.compilation import compile_cached
from edgesim.common.deferred_calls import defer_function
from edgesim.common.jit import NO_ALLOCATION_OPTIONS, inline, typed_intrinsic
from edgesim.common.tuple_references import pass_by_reference

_CACHE_LINE_BYTES = 64
_KERNEL_HASH = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
).digest()

pass_by_reference("edgesim.kernel")


@functools.cache
def _hash_sources(filename: str) -> str:
    """Return a hash of the kernel's sources and of `filename`, which may be in another package."""
    return hashlib.sha256(_KERNEL_HASH + Path(filename).read_bytes()).hexdigest()


def entry_point[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls, with a disk cache. It must not allocate."""
    if function.__closure__:  # Variants that share a cache file could overwrite each other.
        function.__qualname__ += "".join(f"_{cell.cell_contents}" for cell in function.__closure__)
    source_hash = _hash_sources(function.__code__.co_filename)
    return compile_cached(function, source_hash=source_hash, nogil=True, **NO_ALLOCATION_OPTIONS)


def _compile_deferred(function: Callable[..., Any]) -> Any:
    source_hash = _hash_sources(function.__code__.co_filename)
    return compile_cached(function, source_hash, no_cpython_wrapper=True, **NO_ALLOCATION_OPTIONS)


def deferred[F: Callable[..., Any]](function: F) -> F:
    """Like `outline`, for a feature that many runs lack: its first call compiles the function.

    `function` must be annotated to return None, bool or int, which is an int64.
    """
    return cast("F", defer_function(function, _compile_deferred))


def create_switch(
    functions: Sequence[Callable[..., Any] | None], default: np.generic
) -> Callable[..., Any]:
    """Return `switch(index, store, cache, entry)`, which calls `functions[index]` on the rest.

    The result has the type of `default`. It is `default` if the function is None or returns None.
    If `index` is a compile-time constant, only that function is compiled. Otherwise all but the
    first are `deferred`. `entry` is cast to uint32, so that each function is compiled once.
    """
    result_type = numba.typeof(default)
    callees = [
        function if function in (None, functions[0]) else deferred(cast("Any", function).py_func)
        for function in functions
    ]

    def resolve_types(typing_context: Any, index: Any, store: Any, cache: Any, _entry: Any) -> Any:
        argument_types = (store, cache, types.uint32)
        indices_by_callee: dict[Any, list[int]] = {}
        is_constant = isinstance(index, types.Literal)
        for position, function in enumerate(functions if is_constant else callees):
            if function and (not is_constant or index.literal_value == position):
                callee = typing_context.resolve_value_type(function)
                indices_by_callee.setdefault(callee, []).append(position)
        signatures = {
            callee: callee.get_call_type(typing_context, argument_types, {})
            for callee in indices_by_callee
        }

        def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            result = cgutils.alloca_once_value(builder, context.get_constant(result_type, default))
            end_block = builder.append_basic_block()
            switch = builder.switch(arguments[0], end_block)
            for callee, signature in signatures.items():
                builder.position_at_end(builder.append_basic_block())
                for position in indices_by_callee[callee]:
                    switch.add_case(position, builder.block)
                values = arguments[1:]
                if isinstance(signature.args[0], StarArgTuple):  # The callee is deferred.
                    values = [context.make_tuple(builder, signature.args[0], values)]
                value = context.get_function(callee, signature)(builder, values)
                if signature.return_type != types.none:
                    value = context.cast(builder, value, signature.return_type, result_type)
                    builder.store(value, result)
                builder.branch(end_block)
            builder.position_at_end(end_block)
            return builder.load(result)

        return result_type(index, *argument_types), generate_code

    return cast("Callable[..., Any]", intrinsic(prefer_literal=True)(resolve_types))


def _create_preload(*, is_whole_row: bool) -> Callable[..., Any]:
    """Return `preload(array, index)`, which issues CPU prefetch instructions for `array[index]`."""

    def resolve_types(_typing_context: Any, array: Any, index: Any) -> Any:
        def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            data = context.make_array(array)(context, builder, arguments[0]).data
            offset = context.cast(builder, arguments[1], index, types.int64)
            start = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
            int32, name = ir.IntType(32), "llvm.prefetch.p0"
            function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
            function = cgutils.get_or_insert_function(builder.module, function_type, name)
            last_byte = array.dtype.size - 1 if is_whole_row else 0
            for byte in (*range(0, last_byte, _CACHE_LINE_BYTES), last_byte):
                address = builder.gep(start, [int32(byte)])
                builder.call(function, [address, int32(0), int32(3), int32(1)])
            return context.get_dummy_value()

        return types.void(array, index), generate_code

    return typed_intrinsic(resolve_types)


preload = _create_preload(is_whole_row=False)
preload_record = _create_preload(is_whole_row=True)  # For a record of several cache lines.


@typed_intrinsic
def bit_length(_typing_context: Any, _value: Any) -> Any:
    """Return `int.bit_length` of a 64-bit value, read as unsigned."""

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.sub(ir.IntType(64)(64), builder.ctlz(arguments[0], cgutils.false_bit))

    return types.int64(types.int64), generate_code


@typed_intrinsic
def load_word(_typing_context: Any, data: Any, _offset: Any) -> Any:
    """Return the uint64 at any byte offset of the byte array `data`."""

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        address = builder.gep(
            context.make_array(data)(context, builder, arguments[0]).data, [arguments[1]]
        )
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(data, types.int64), generate_code


@typed_intrinsic
def call_c_function(_typing_context: Any, _address: Any, values: Any) -> Any:
    """Call a C function with a tuple of integers. Unlike `objmode`, it needs no reference counts.

    The function's parameters and its result are int64.
    """

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        int64 = ir.IntType(64)
        parameters = [
            context.cast(builder, builder.extract_value(arguments[1], index), source, types.int64)
            for index, source in enumerate(values)
        ]
        function_type = ir.FunctionType(int64, [int64] * len(parameters))
        return builder.call(builder.inttoptr(arguments[0], function_type.as_pointer()), parameters)

    return types.int64(types.int64, values), generate_code


@inline
def mix64(bits: Any) -> Any:
    """Apply SplitMix64's finaliser to a uint64: each input bit affects every output bit."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def search_sorted(values: Array, start: int, stop: int, value: int) -> int:
    """Return the index of `value` in the sorted `values[start:stop]`, or -1. It is branch-free."""
    length = stop - start
    if not length:
        return -1
    while length > 1:
        half = length >> 1
        start += half * (values[start + half] <= value)
        length -= half
    return start if values[start] == value else -1
