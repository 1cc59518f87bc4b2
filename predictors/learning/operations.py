"""Operations that NumPy lacks or is slow at: compiled for its arrays, and in torch for a GPU."""

from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.jit import unsigned
from edgesim.predictors.backend import DeviceArray
from edgesim.predictors.jit import compiled

# A value that only weight decay changes is flushed to 0 here, since subnormal numbers are slow.
_MIN_MAGNITUDE = np.float32(1e-15)
_AVERAGING_ORDER = 6  # A running average spans about the last sixth of a row's steps.
_MAX_BLOCK_PAIRS = 1 << 20  # The pairs whose hidden layer a GPU holds at once.


class SparseMatrix(NamedTuple):
    """A matrix in coordinate format on the host. Indices are int32, and `values` float32."""

    rows: Array
    columns: Array
    values: Array

    def transpose(self) -> SparseMatrix:
        return SparseMatrix(self.columns, self.rows, self.values)


def group_indices(indices: Array) -> tuple[Array, SparseMatrix, Array]:
    """Return the distinct `indices`, the matrix that sums each one's rows, and their counts."""
    # Writing to a table indexed by value finds a representative of each, faster than sorting.
    positions = np.arange(len(indices), dtype=np.int32)
    slots = np.empty(indices.max(initial=0) + 1, np.int32)
    slots[indices] = positions
    distinct = indices[slots.take(indices) == positions]
    slots[distinct] = positions[: len(distinct)]
    groups = slots.take(indices)
    return (
        distinct,
        SparseMatrix(groups, positions, np.ones(len(indices), np.float32)),
        np.bincount(groups),
    )


@compiled
def _list_tokens(tokens: Array, rows: Array, columns: Array) -> None:
    entry = 0
    for row in range(len(tokens)):
        for position in range(tokens.shape[1]):
            token = tokens[row, position]
            if token:
                rows[entry], columns[entry] = row, token
                entry += 1


def build_token_matrix(tokens: Array, value: float = 1.0) -> SparseMatrix:
    """Return the rows × vocabulary matrix with `value` at each of `tokens`, except the padding."""
    rows, columns = np.empty((2, np.count_nonzero(tokens)), np.int32)
    _list_tokens(np.ascontiguousarray(tokens, np.int32), rows, columns)
    return SparseMatrix(rows, columns, np.full(len(rows), value, np.float32))


@compiled
def _add_product(rows: Array, columns: Array, values: Array, dense: Array, out: Array) -> None:
    for entry in range(len(rows)):
        row, column, value = unsigned(rows[entry]), unsigned(columns[entry]), values[entry]
        for index in range(out.shape[1]):
            out[row, index] += value * dense[column, index]


def multiply_sparse(matrix: SparseMatrix, dense: DeviceArray, row_count: int) -> DeviceArray:
    """Return `matrix @ dense`, where `matrix` has `row_count` rows."""
    if isinstance(dense, np.ndarray):
        product = np.zeros((row_count, dense.shape[1]), np.float32)
        _add_product(*matrix, np.ascontiguousarray(dense), product)
        return product
    rows, columns = (dense.new_empty(0).long().new_tensor(indices) for indices in matrix[:2])
    terms = dense[columns] * dense.new_tensor(matrix.values)[:, None]
    return dense.new_zeros(row_count, dense.shape[1]).index_add_(0, rows, terms)


def apply_sigmoid(logits: DeviceArray) -> DeviceArray:
    """Return the sigmoid of `logits`, which it may overwrite."""
    if not isinstance(logits, np.ndarray):
        return logits.sigmoid()
    logits *= 0.5
    np.tanh(logits, out=logits)
    logits += 1
    logits *= 0.5
    return logits


class AdagradState(NamedTuple):
    """A matrix of parameters, with its optimiser's state."""

    values: DeviceArray
    averages: DeviceArray
    accumulators: DeviceArray  # The sums of squared gradients.
    step_counts: DeviceArray  # One column.


@compiled
def _update_rows(
    state: tuple[Array, ...], rows: Array, gradient: Array, decays: Array, learning_rate: float
) -> None:
    values, averages, accumulators, step_counts = state
    rate = np.float32(learning_rate)
    for index in range(len(rows)):
        row, decay = unsigned(rows[index]), decays[index]
        share = np.float32(_AVERAGING_ORDER / (step_counts[row, 0] + _AVERAGING_ORDER))
        step_counts[row, 0] += 1
        for column in range(values.shape[1]):
            value = values[row, column]
            grad = gradient[index, column] + decay * value
            accumulator = accumulators[row, column] + grad * grad
            value -= rate * grad / np.sqrt(accumulator)
            value = np.float32(0) if abs(value) < _MIN_MAGNITUDE else value
            values[row, column], accumulators[row, column] = value, accumulator
            averages[row, column] += share * (value - averages[row, column])


def apply_adagrad(
    state: AdagradState,
    rows: DeviceArray,
    gradient: DeviceArray,
    decays: DeviceArray,
    learning_rate: float,
) -> None:
    """Take a step for the distinct `rows`, with the weight `decays`, and update their averages."""
    if isinstance(gradient, np.ndarray):
        _update_rows(tuple(state), rows, np.ascontiguousarray(gradient), decays, learning_rate)
        return
    values, averages, accumulators, step_counts = parts = [part[rows] for part in state]
    gradient = gradient + decays[:, None] * values
    accumulators.addcmul_(gradient, gradient)
    values.addcdiv_(gradient, accumulators.sqrt(), value=-learning_rate)
    averages.lerp_(values, _AVERAGING_ORDER / (step_counts + _AVERAGING_ORDER))
    step_counts += 1
    for part, updated in zip(state, parts, strict=True):
        part[rows] = updated


@compiled
def _add_pair_outputs(left: Array, right: Array, weights: Array, out: Array) -> None:
    for row in range(len(left)):
        for unit in range(len(weights)):
            offset, weight = left[row, unit], weights[unit]
            for column in range(right.shape[1]):
                out[row, column] += weight * max(offset + right[unit, column], np.float32(0))


def add_pair_layer(
    left: DeviceArray, right: DeviceArray, weights: DeviceArray, out: DeviceArray
) -> None:
    """Add `relu(left[i] + right[j]) @ weights` to each `out[i, j]`."""
    if isinstance(out, np.ndarray):
        _add_pair_outputs(np.ascontiguousarray(left), np.ascontiguousarray(right.T), weights, out)
        return
    block_size = max(_MAX_BLOCK_PAIRS // len(right), 1)
    for start in range(0, len(left), block_size):
        block = slice(start, start + block_size)
        out[block] += (left[block, None] + right).relu() @ weights


@compiled
def _sum_active_gradients(
    left: Array, right: Array, gradient: Array, left_sums: Array, right_sums: Array
) -> None:
    for row in range(len(left)):
        for unit in range(left.shape[1]):
            threshold, total = -left[row, unit], np.float32(0)
            for column in range(right.shape[1]):
                grad = gradient[row, column] * np.float32(right[unit, column] > threshold)
                right_sums[unit, column] += grad
                total += grad
            left_sums[row, unit] = total


def backpropagate_pair_layer(
    left: DeviceArray, right: DeviceArray, weights: DeviceArray, gradient: DeviceArray
) -> tuple[DeviceArray, DeviceArray, DeviceArray]:
    """Return the gradients by the inputs of `add_pair_layer`, given the `gradient` by `out`."""
    if isinstance(gradient, np.ndarray):
        left, transposed = np.ascontiguousarray(left), np.ascontiguousarray(right.T)
        left_sums, right_sums = np.empty_like(left), np.zeros_like(transposed)
        _sum_active_gradients(left, transposed, gradient, left_sums, right_sums)
        right_sums = right_sums.T
    else:
        active = gradient[:, :, None] * (left[:, None] + right > 0)
        left_sums, right_sums = active.sum(1), active.sum(0)
    grad_weights = (left * left_sums).sum(0) + (right * right_sums).sum(0)
    return left_sums * weights, right_sums * weights, grad_weights
