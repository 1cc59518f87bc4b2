"""Compiled searches in a byte array, which compare 32 bytes at a time."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from edgesim.common.arrays import Array
from edgesim.common.compilation import compile_cached
from edgesim.common.jit import inline, unsigned
from edgesim.kernel import jit
from edgesim.kernel.jit import bit_length, preload

VECTOR_BYTES = 32
PRELOAD_DISTANCE = 16  # In rows.


def scanner[F: Callable[..., Any]](function: F) -> F:
    """Like `jit.entry_point`, for a function that calls those of this module."""
    paths = (jit.__file__, __file__, function.__code__.co_filename)
    source_hash = hashlib.sha256(b"".join(Path(path).read_bytes() for path in paths)).hexdigest()
    return compile_cached(function, source_hash, nogil=True, _nrt=False, error_model="numpy")


def to_byte_array(data: Any) -> Array:
    """Return a read-only view of the buffer `data`, so that scanners are compiled for one type."""
    array = np.frombuffer(data, np.uint8)
    array.flags.writeable = False
    return array


def _define_comparison(operator: str) -> Callable[[Array, int, Any], int]:
    """Return a function whose result has bit i set if `data[index + i] <operator> byte`.

    The bytes are compared as signed. The `VECTOR_BYTES` bytes from `index` must be within `data`.
    """

    def resolve_types(_typing_context: Any, data: Any, _index: Any, _byte: Any) -> Any:
        def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            vector_type, int32 = ir.VectorType(ir.IntType(8), VECTOR_BYTES), ir.IntType(32)
            base = context.make_array(data)(context, builder, arguments[0]).data
            address = builder.bitcast(builder.gep(base, [arguments[1]]), vector_type.as_pointer())
            first_lane = builder.insert_element(vector_type(None), arguments[2], int32(0))
            lane_indices = ir.VectorType(int32, VECTOR_BYTES)(None)
            repeated = builder.shuffle_vector(first_lane, first_lane, lane_indices)
            matches = builder.icmp_signed(operator, builder.load(address, align=1), repeated)
            return builder.zext(builder.bitcast(matches, ir.IntType(VECTOR_BYTES)), ir.IntType(64))

        return types.int64(data, types.int64, types.uint8), generate_code

    return cast("Callable[[Array, int, Any], int]", intrinsic(resolve_types))


compare_equal, compare_less = _define_comparison("=="), _define_comparison("<")


def _resolve_trailing_zeros(_typing_context: Any, _mask: Any) -> Any:
    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(types.int64), generate_code


_count_trailing_zeros = cast("Callable[[int], int]", intrinsic(_resolve_trailing_zeros))


@inline
def preload_row(data: Array, positions: Array, row: int) -> None:
    """Prefetch the text of a later row, since a batch of lines exceeds the CPU's cache."""
    preload(data, positions[unsigned(min(row + PRELOAD_DISTANCE, len(positions) - 1))])


@inline
def find_byte(data: Array, start: int, stop: int, byte: Any) -> int:
    """Return the index of the first `byte` in `data[start:stop]`, or `stop`."""
    while start < stop and start + VECTOR_BYTES <= len(data):
        mask = compare_equal(data, start, byte)
        if mask:
            return min(start + _count_trailing_zeros(mask), stop)
        start += VECTOR_BYTES
    while start < stop and data[unsigned(start)] != byte:
        start += 1
    return min(start, stop)


@inline
def find_last_byte(data: Array, start: int, stop: int, byte: Any) -> int:
    """Return the index of the last `byte` in `data[start:stop]`, or an index below `start`."""
    while stop > start and stop >= VECTOR_BYTES:
        stop -= VECTOR_BYTES
        mask = compare_equal(data, stop, byte)
        if mask:
            return int(stop + bit_length(mask) - 1)
    while stop > start and data[unsigned(stop - 1)] != byte:
        stop -= 1
    return stop - 1


@inline
def matches_at(data: Array, start: int, stop: int, literal: Array) -> bool:
    """Return whether `data[start:stop]` starts with `literal`."""
    if start + len(literal) > stop:
        return False
    index = 0
    while index < len(literal) and data[unsigned(start + index)] == literal[unsigned(index)]:
        index += 1
    return index == len(literal)


@inline
def find_literal(data: Array, start: int, stop: int, literal: Array) -> int:
    """Return the index of the first `literal`, which is not empty, or `stop`."""
    index = find_byte(data, start, stop, literal[0])
    while len(literal) > 1 and index < stop and not matches_at(data, index, stop, literal):
        index = find_byte(data, index + 1, stop, literal[0])
    return index
