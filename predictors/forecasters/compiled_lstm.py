"""DMTP's base learner on a CPU: a compiled loop with a window in each lane of a SIMD vector.

The weights have the layout of `batched_lstm`. Every workspace has a column per lane:

    operands: For each step, each layer's inputs and previous outputs, and then the last output.
    activations: For each step and unit, the four gates, the cell state and its tanh.
"""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.compilation import compile_cached
from edgesim.common.hashing import hash_file
from edgesim.common.jit import inline, outline
from edgesim.predictors import simd
from edgesim.predictors.forecasters import batched_lstm
from edgesim.predictors.forecasters.batched_lstm import FEATURE_COUNT, LAYERS, WEIGHT_COUNT
from edgesim.predictors.simd import (
    LANE_COUNT,
    Vector,
    add_to_row,
    broadcast,
    broadcast_element,
    clip,
    load_row,
    store_row,
)

type _Gates = tuple[Vector, Vector, Vector, Vector]  # Input, forget, candidate and output.
# The input and unit counts, and the first index in the weights, operands and activations.
type _Layer = tuple[int, int, int, int, int]

_OPERANDS_PER_STEP = sum(map(sum, LAYERS)) + 1
_ACTIVATIONS_PER_UNIT = 6
_OUTPUT_GATE, _CELL, _CELL_TANH = 3, 4, 5
_ACTIVATIONS_PER_STEP = _ACTIVATIONS_PER_UNIT * sum(unit_count for _, unit_count in LAYERS)
# A minimax fit of tanh(x) / x, as a ratio of polynomials in x², from the highest power down.
_TANH_NUMERATOR = (1.52093267e-08, 2.18798375e-05, 0.00357070734, 0.13443751, 1.0)
_TANH_DENOMINATOR = (8.51394733e-07, 0.000340982913, 0.0261610629, 0.467770789, 1.0)
_TANH_LIMIT = 8.360  # Where the fit reaches 1.
_SOURCE_HASH = "".join(
    hash_file(Path(str(file))) for file in (__file__, simd.__file__, batched_lstm.__file__)
)


def _locate_layers() -> Iterator[_Layer]:
    weight = operand = activation = 0
    for input_count, unit_count in LAYERS:
        yield input_count, unit_count, weight, operand, activation
        weight += 4 * unit_count * (input_count + unit_count + 1)
        operand += input_count + unit_count
        activation += _ACTIVATIONS_PER_UNIT * unit_count


_LOWER, _MIDDLE, _UPPER = _locate_layers()


@inline
def _tanh(vector: Vector) -> Vector:
    """Return tanh within 4e-7, by a rational function, which takes fewer operations than `exp`."""
    vector = clip(vector, -_TANH_LIMIT, _TANH_LIMIT)
    square = vector * vector
    numerator, denominator = broadcast(_TANH_NUMERATOR[0]), broadcast(_TANH_DENOMINATOR[0])
    for index in range(1, len(_TANH_NUMERATOR)):
        numerator = numerator * square + broadcast(_TANH_NUMERATOR[index])
        denominator = denominator * square + broadcast(_TANH_DENOMINATOR[index])
    return vector * numerator / denominator


@inline
def _sigmoid(vector: Vector) -> Vector:
    half = broadcast(0.5)
    return half * _tanh(half * vector) + half


@inline
def _load_gates(rows: Array, row: int) -> _Gates:
    return (
        load_row(rows, row),
        load_row(rows, row + 1),
        load_row(rows, row + 2),
        load_row(rows, row + 3),
    )


@inline
def _store_gates(rows: Array, row: int, gates: _Gates) -> None:
    for gate in range(4):
        store_row(rows, row + gate, gates[gate])


@inline
def _broadcast_gates(weights: Array, index: int, stride: int) -> _Gates:
    return (
        broadcast_element(weights, index),
        broadcast_element(weights, index + stride),
        broadcast_element(weights, index + 2 * stride),
        broadcast_element(weights, index + 3 * stride),
    )


@inline
def _add_products(sums: _Gates, factors: _Gates, value: Vector) -> _Gates:
    return (
        sums[0] + factors[0] * value,
        sums[1] + factors[1] * value,
        sums[2] + factors[2] * value,
        sums[3] + factors[3] * value,
    )


@inline
def _add_to_gates(rows: Array, index: int, stride: int, sums: _Gates) -> None:
    for gate in range(4):
        add_to_row(rows, index + gate * stride, sums[gate])


@inline
def _apply_layer(
    layer: _Layer, step: int, weights: Array, operands: Array, activations: Array
) -> None:
    """Compute one step of `layer`. Its sizes are constants after inlining, so the loops unroll."""
    input_count, unit_count, first_weight, first_operand, first_activation = layer
    fan_in, operand = input_count + unit_count, step * _OPERANDS_PER_STEP + first_operand
    stride = unit_count * (fan_in + 1)  # From a gate's weights to the next gate's.
    first_row = (step + 1) * _ACTIVATIONS_PER_STEP + first_activation
    for unit in range(unit_count):
        weight, row = first_weight + unit * (fan_in + 1), first_row + unit * _ACTIVATIONS_PER_UNIT
        logits = _broadcast_gates(weights, weight + fan_in, stride)
        for column in range(fan_in):
            factors = _broadcast_gates(weights, weight + column, stride)
            logits = _add_products(logits, factors, load_row(operands, operand + column))
        _store_gates(activations, row, logits)
    # A unit is a long chain of dependent operations. In short loops, the units' chains overlap.
    for unit in range(unit_count):
        row = first_row + unit * _ACTIVATIONS_PER_UNIT
        logits = _load_gates(activations, row)
        input_gate, forget_gate = _sigmoid(logits[0]), _sigmoid(logits[1])
        candidate, output_gate = _tanh(logits[2]), _sigmoid(logits[3])
        _store_gates(activations, row, (input_gate, forget_gate, candidate, output_gate))
        previous_cell = load_row(activations, row - _ACTIVATIONS_PER_STEP + _CELL)
        store_row(activations, row + _CELL, forget_gate * previous_cell + input_gate * candidate)
    for unit in range(unit_count):
        row = first_row + unit * _ACTIVATIONS_PER_UNIT
        cell_tanh = _tanh(load_row(activations, row + _CELL))
        store_row(activations, row + _CELL_TANH, cell_tanh)
        output = load_row(activations, row + _OUTPUT_GATE) * cell_tanh
        store_row(operands, operand + fan_in + unit, output)
        store_row(operands, operand + _OPERANDS_PER_STEP + input_count + unit, output)


@outline
def _run_forward(weights: Array, length: int, operands: Array, activations: Array) -> None:
    """Fill the workspaces for `length` steps. The initial states in them must be 0."""
    for step in range(length):
        _apply_layer(_LOWER, step, weights, operands, activations)
        _apply_layer(_MIDDLE, step, weights, operands, activations)
        _apply_layer(_UPPER, step, weights, operands, activations)


@inline
def _backpropagate_layer(
    layer: _Layer,
    step: int,
    weights: Array,
    activations: Array,
    grad_operands: Array,
    grad_cells: Array,
) -> None:
    input_count, unit_count, first_weight, first_operand, first_activation = layer
    fan_in, operand = input_count + unit_count, step * _OPERANDS_PER_STEP + first_operand
    stride, zero, one = unit_count * (fan_in + 1), broadcast(0), broadcast(1)
    first_row = (step + 1) * _ACTIVATIONS_PER_STEP + first_activation
    for unit in range(unit_count):
        row = first_row + unit * _ACTIVATIONS_PER_UNIT
        input_gate, forget_gate, candidate, output_gate = _load_gates(activations, row)
        cell_tanh = load_row(activations, row + _CELL_TANH)
        previous_cell = load_row(activations, row - _ACTIVATIONS_PER_STEP + _CELL)
        upper_row = operand + fan_in + unit
        later_row = operand + _OPERANDS_PER_STEP + input_count + unit
        grad_output = load_row(grad_operands, upper_row) + load_row(grad_operands, later_row)
        store_row(grad_operands, upper_row, zero)
        store_row(grad_operands, later_row, zero)
        cell_index = first_activation // _ACTIVATIONS_PER_UNIT + unit
        grad_cell = load_row(grad_cells, cell_index)
        grad_cell += grad_output * output_gate * (one - cell_tanh * cell_tanh)
        store_row(grad_cells, cell_index, grad_cell * forget_gate if step else zero)
        gradients = (
            grad_cell * candidate * input_gate * (one - input_gate),
            grad_cell * previous_cell * forget_gate * (one - forget_gate),
            grad_cell * input_gate * (one - candidate * candidate),
            grad_output * cell_tanh * output_gate * (one - output_gate),
        )
        _store_gates(activations, row, gradients)
    # The features and the initial state need no gradient.
    for column in range(0 if first_operand else input_count, fan_in if step else input_count):
        first = second = zero
        for unit in range(unit_count):
            gradients = _load_gates(activations, first_row + unit * _ACTIVATIONS_PER_UNIT)
            factors = _broadcast_gates(weights, first_weight + unit * (fan_in + 1) + column, stride)
            first = first + gradients[0] * factors[0] + gradients[1] * factors[1]
            second = second + gradients[2] * factors[2] + gradients[3] * factors[3]
        store_row(grad_operands, operand + column, first + second)


@outline
def _run_backward(
    weights: Array, length: int, activations: Array, grad_operands: Array, grad_cells: Array
) -> None:
    """Replace each gate in `activations` by the gradient by its logit.

    `grad_operands` and `grad_cells` must be 0, except for the gradient by the last output. They are
    0 afterwards.
    """
    for step in range(length - 1, -1, -1):
        _backpropagate_layer(_UPPER, step, weights, activations, grad_operands, grad_cells)
        _backpropagate_layer(_MIDDLE, step, weights, activations, grad_operands, grad_cells)
        _backpropagate_layer(_LOWER, step, weights, activations, grad_operands, grad_cells)


@inline
def _add_layer_gradients(
    layer: _Layer, length: int, operands: Array, activations: Array, grad_weights: Array
) -> None:
    """Sum over the steps in registers, for two of a unit's columns at a time."""
    input_count, unit_count, first_weight, first_operand, first_activation = layer
    fan_in = input_count + unit_count  # It is even in every layer.
    stride, zero = unit_count * (fan_in + 1), broadcast(0)
    for unit in range(unit_count):
        weight = first_weight + unit * (fan_in + 1)
        first_row = _ACTIVATIONS_PER_STEP + first_activation + unit * _ACTIVATIONS_PER_UNIT
        bias = zero, zero, zero, zero
        for step in range(length):
            gradients = _load_gates(activations, first_row + step * _ACTIVATIONS_PER_STEP)
            bias = _add_products(bias, gradients, broadcast(1))
        _add_to_gates(grad_weights, weight + fan_in, stride, bias)
        for column in range(0, fan_in, 2):
            left = right = zero, zero, zero, zero
            for step in range(length):
                operand = first_operand + step * _OPERANDS_PER_STEP + column
                gradients = _load_gates(activations, first_row + step * _ACTIVATIONS_PER_STEP)
                left = _add_products(left, gradients, load_row(operands, operand))
                right = _add_products(right, gradients, load_row(operands, operand + 1))
            _add_to_gates(grad_weights, weight + column, stride, left)
            _add_to_gates(grad_weights, weight + column + 1, stride, right)


@outline
def _add_weight_gradients(
    length: int, operands: Array, activations: Array, grad_weights: Array
) -> None:
    """Add each lane's gradient to `grad_weights`, after `_run_backward`."""
    for layer in (_LOWER, _MIDDLE, _UPPER):
        _add_layer_gradients(layer, length, operands, activations, grad_weights)


@functools.partial(
    compile_cached, source_hash=_SOURCE_HASH, nogil=True, _nrt=False, fastmath={"reassoc"}
)
def _run_networks(
    weights: Array,
    lengths: Array,
    stop_step: int,
    windows: Array,
    targets: Array,
    workspaces: tuple[Array, ...],
    outputs: Array,
    gradients: Array,
) -> None:
    """Write `outputs`, and, unless `targets` is empty, the mean squared errors' `gradients`."""
    operands, activations, grad_operands, grad_cells, grad_weights = workspaces
    window_count = windows.shape[1]
    for network in range(len(lengths)):
        length = lengths[network]
        output_row = length * _OPERANDS_PER_STEP - 1
        for first_window in range(0, window_count, LANE_COUNT):
            lane_count = min(LANE_COUNT, window_count - first_window)
            for lane in range(lane_count):
                window = windows[network, first_window + lane, stop_step - length :]
                for step in range(length):
                    for feature in range(FEATURE_COUNT):
                        row = np.uint64(step * _OPERANDS_PER_STEP + feature)
                        operands[row, lane] = window[step, feature]
            _run_forward(weights[network], length, operands, activations)
            for lane in range(lane_count):
                output = outputs[network, first_window + lane] = operands[output_row, lane]
                if len(targets):
                    error = output - targets[network, first_window + lane]
                    grad_operands[output_row, lane] = error * 2 / window_count
            if len(targets):
                _run_backward(weights[network], length, activations, grad_operands, grad_cells)
                _add_weight_gradients(length, operands, activations, grad_weights)
        for index in range(WEIGHT_COUNT if len(targets) else 0):
            total = np.float32(0)
            for lane in range(LANE_COUNT):
                total += grad_weights[index, lane]
            gradients[network, index] = total
            store_row(grad_weights, index, broadcast(0))


def _create_workspace(row_count: int) -> Array:
    """Return `row_count` rows of zeros, each aligned with a cache line."""
    buffer = np.zeros((row_count + 1) * LANE_COUNT, np.float32)
    start = -(buffer.ctypes.data // buffer.itemsize) % LANE_COUNT
    return buffer[start : start + row_count * LANE_COUNT].reshape(row_count, LANE_COUNT)


class CompiledLstm:
    """A network for each of `lengths`, with the methods of `BatchedLstm`, for float32 on a CPU."""

    def __init__(self, lengths: Array) -> None:
        self._lengths, self.max_length = lengths.astype(np.int64), int(lengths.max())
        step_count = self.max_length + 1
        row_counts = (
            step_count * _OPERANDS_PER_STEP,
            step_count * _ACTIVATIONS_PER_STEP,
            step_count * _OPERANDS_PER_STEP,
            _ACTIVATIONS_PER_STEP // _ACTIVATIONS_PER_UNIT,
            WEIGHT_COUNT,
        )
        self._workspaces = tuple(map(_create_workspace, row_counts))

    def _evaluate_networks(
        self, weights: Array, windows: Array, targets: Array
    ) -> tuple[Array, Array]:
        outputs = np.empty(windows.shape[:2], np.float32)
        gradients = np.empty((len(targets), WEIGHT_COUNT), np.float32)
        weights, windows, targets = (
            np.ascontiguousarray(values, np.float32) for values in (weights, windows, targets)
        )
        _run_networks(
            weights,
            self._lengths,
            self.max_length,
            windows,
            targets,
            self._workspaces,
            outputs,
            gradients,
        )
        return outputs, gradients

    def forward(self, weights: Array, windows: Array) -> Array:
        return self._evaluate_networks(weights, windows, np.empty((0, 0)))[0]

    def compute_gradients(self, weights: Array, windows: Array, targets: Array) -> Array:
        return self._evaluate_networks(weights, windows, targets)[1]
