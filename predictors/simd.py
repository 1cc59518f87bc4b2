"""A Numba type for a SIMD vector of float32, which stays in registers, and its operations.

A vector supports `+`, `-`, `*` and `/` with another. Arrays are of float32, and their bounds are
not checked. LLVM does not vectorise loops as short as these, and BLAS needs reference counting.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from edgesim.common.arrays import Array
from edgesim.common.jit import inline, typed_intrinsic

type Vector = Any

LANE_COUNT = 16  # One register of AVX-512, two of AVX2 or four of NEON.
_FLOATS = ir.VectorType(ir.FloatType(), LANE_COUNT)
_INTEGERS = ir.VectorType(ir.IntType(32), LANE_COUNT)
_FLAGS = ("contract",)  # Allows a fused multiply-add, but no reordering.
_EXPONENT_UNIT, _EXPONENT_BIAS = 2.0**23, 127.0  # Of a float32's bits, read as an integer.


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType("Vector")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _emit_operation(
    instruction: str, _context: Any, builder: Any, _signature: Any, operands: Any
) -> Any:
    return getattr(builder, instruction)(*operands, flags=_FLAGS)


for _function, _instruction in {
    operator.add: "fadd",
    operator.iadd: "fadd",
    operator.sub: "fsub",
    operator.isub: "fsub",
    operator.mul: "fmul",
    operator.imul: "fmul",
    operator.truediv: "fdiv",
}.items():
    _cases = {"cases": [_VECTOR(_VECTOR, _VECTOR)]}
    infer_global(_function)(type("VectorTemplate", (ConcreteTemplate,), _cases))
    lower_builtin(_function, _VECTOR, _VECTOR)(functools.partial(_emit_operation, _instruction))


def _get_pointer(context: Any, builder: Any, signature: Any, arguments: Any, element: Any) -> Any:
    """Return the address for the arguments (array, index), if the array has `element`s."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, element.as_pointer()), [arguments[1]], inbounds=True)


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    vector = builder.insert_element(_FLOATS(ir.Undefined), scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(vector, vector, _INTEGERS(None))


@typed_intrinsic
def broadcast(_typing_context: Any, _value: Any) -> Any:
    """Return a vector with `value` in every lane."""
    return _VECTOR(types.float32), lambda _, builder, __, values: _emit_broadcast(builder, *values)


@typed_intrinsic
def broadcast_element(_typing_context: Any, array: Any, _index: Any) -> Any:
    """Return a vector with `array.flat[index]` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_pointer(context, builder, signature, arguments, ir.FloatType())
        return _emit_broadcast(builder, builder.load(pointer))

    return _VECTOR(array, types.intp), generate_code


@typed_intrinsic
def load_row(_typing_context: Any, rows: Any, _index: Any) -> Any:
    """Return `rows[index]`, where `rows` has a column per lane."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_pointer(context, builder, signature, arguments, _FLOATS), align=4)

    return _VECTOR(rows, types.intp), generate_code


@typed_intrinsic
def store_row(_typing_context: Any, rows: Any, _index: Any, _vector: Any) -> Any:
    """Set `rows[index]` to `vector`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_pointer(context, builder, signature, arguments, _FLOATS)
        builder.store(arguments[2], pointer, align=4)

    return types.void(rows, types.intp, _VECTOR), generate_code


@typed_intrinsic
def add_to_row(_typing_context: Any, rows: Any, _index: Any, _vector: Any) -> Any:
    """Add `vector` to `rows[index]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_pointer(context, builder, signature, arguments, _FLOATS)
        total = builder.fadd(builder.load(pointer, align=4), arguments[2], flags=_FLAGS)
        builder.store(total, pointer, align=4)

    return types.void(rows, types.intp, _VECTOR), generate_code


def _get_matrix_pointer(context: Any, builder: Any, array_type: Any, arguments: Any) -> Any:
    array = context.make_array(array_type)(context, builder, arguments[0])
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, arguments[1:3])
    return builder.bitcast(pointer, _FLOATS.as_pointer())


def _call_llvm(builder: Any, name: str, result_type: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.v16f32")
    return builder.call(function, arguments, fastmath=["reassoc", "nnan", "nsz"])


@typed_intrinsic
def load(_typing_context: Any, matrix: Any, _row: Any, _column: Any) -> Any:
    """Return `matrix[row, column : column + 16]`. Each row must be contiguous."""

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.load(_get_matrix_pointer(context, builder, matrix, arguments), align=4)

    return _VECTOR(matrix, types.intp, types.intp), generate_code


@typed_intrinsic
def store(_typing_context: Any, matrix: Any, _row: Any, _column: Any, _vector: Any) -> Any:
    """Set `matrix[row, column : column + 16]` to `vector`."""

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        builder.store(
            arguments[3], _get_matrix_pointer(context, builder, matrix, arguments), align=4
        )
        return context.get_dummy_value()

    return types.void(matrix, types.intp, types.intp, _VECTOR), generate_code


@typed_intrinsic
def select_if_greater(_typing_context: Any, _a: Any, _b: Any, _then: Any, _otherwise: Any) -> Any:
    """Return `then` in the lanes where `a > b`, and `otherwise` in the others."""

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])

    return _VECTOR(*[_VECTOR] * 4), generate_code


def _define_unary(result_type: Any, emit: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """Return a function of one vector, whose code is `emit(builder, vector)`."""

    def apply_unary(_typing_context: Any, _vector: Any) -> Any:
        return result_type(_VECTOR), lambda _, builder, _signature, values: emit(builder, values[0])

    return typed_intrinsic(apply_unary)


sum_lanes = _define_unary(
    types.float32,
    lambda builder, vector: _call_llvm(
        builder, "vector.reduce.fadd", ir.FloatType(), ir.FloatType()(0), vector
    ),
)
sqrt = _define_unary(_VECTOR, lambda builder, vector: _call_llvm(builder, "sqrt", _FLOATS, vector))
_rint = _define_unary(_VECTOR, lambda builder, vector: _call_llvm(builder, "rint", _FLOATS, vector))
_read_bits = _define_unary(
    _VECTOR, lambda builder, vector: builder.sitofp(builder.bitcast(vector, _INTEGERS), _FLOATS)
)
_write_bits = _define_unary(
    _VECTOR, lambda builder, vector: builder.bitcast(builder.fptosi(vector, _INTEGERS), _FLOATS)
)


@inline
def clip(vector: Vector, low: float, high: float) -> Vector:
    vector = select_if_greater(vector, broadcast(low), vector, broadcast(low))
    return select_if_greater(vector, broadcast(high), broadcast(high), vector)


@inline
def exp(vector: Vector) -> Vector:
    """Return the exponential. The argument is clipped, so that no result is subnormal."""
    vector = clip(vector, -24.0, 24.0)
    power = _rint(vector * broadcast(1 / math.log(2)))
    remainder, series = vector - power * broadcast(math.log(2)), broadcast(1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = series * remainder + broadcast(coefficient)
    return series * _write_bits((power + broadcast(_EXPONENT_BIAS)) * broadcast(_EXPONENT_UNIT))


@inline
def sigmoid(vector: Vector) -> Vector:
    return broadcast(1.0) / (broadcast(1.0) + exp(broadcast(0.0) - vector))


@inline
def log(vector: Vector) -> Vector:
    """Return the logarithm within 0.06, by linear interpolation between powers of two."""
    power = _read_bits(vector) * broadcast(1 / _EXPONENT_UNIT) - broadcast(_EXPONENT_BIAS)
    return power * broadcast(math.log(2))


@inline
def multiply_matrices(left: Array, right: Array, out: Array, shape: tuple[int, int, int]) -> None:
    """Set `out[:m, :n]` to `left[:m, :k] @ right[:k, :n]`, where `shape` is (m, k, n).

    m is rounded up to a multiple of 8, and n to one of 16.
    """
    for row in range(0, shape[0], 8):
        for column in range(0, shape[2], LANE_COUNT):
            sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = sum6 = sum7 = broadcast(0.0)
            first = np.uint32(row)  # Numba checks only signed indices for wraparound.
            for inner in range(shape[1]):
                vector = load(right, inner, column)
                sum0 += broadcast(left[first, inner]) * vector
                sum1 += broadcast(left[first + 1, inner]) * vector
                sum2 += broadcast(left[first + 2, inner]) * vector
                sum3 += broadcast(left[first + 3, inner]) * vector
                sum4 += broadcast(left[first + 4, inner]) * vector
                sum5 += broadcast(left[first + 5, inner]) * vector
                sum6 += broadcast(left[first + 6, inner]) * vector
                sum7 += broadcast(left[first + 7, inner]) * vector
            sums = sum0, sum1, sum2, sum3, sum4, sum5, sum6, sum7
            for offset in range(8):
                store(out, row + offset, column, sums[offset])
