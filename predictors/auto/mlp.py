"""A multilayer perceptron with two ReLU layers and an optional skip connection, trained by AdamW.

It scores 16 rows at each miss, where torch's overhead per call would dominate.
`python -m tools.benchmarks.auto_mlp` compares the two. A network is one `NETWORK` record.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.jit import Record, inline, outline
from edgesim.predictors import simd
from edgesim.predictors.simd import LANE_COUNT, broadcast, load, store

BATCH_SIZE = 128  # The rows of a training step, and the most that `compute_outputs` takes.
LAYER_COUNT = 3
SKIP_LAYER = LAYER_COUNT  # From the inputs to the outputs.
MAX_INPUT_COUNT, _MAX_HIDDEN_SIZE = 96, 48
BIAS_ROW = MAX_INPUT_COUNT  # Of a layer's weights.
# The sets of `parameters`. Predictions use the running average of the trained ones.
TRAINED, AVERAGED, GRADIENT, _FIRST_MOMENT, _SECOND_MOMENT = range(5)
_MEAN, _VARIANCE, _SCALE = range(3)  # The rows of `input_statistics`.

_LEARNING_RATE, _MIN_AVERAGING_RATE = 0.01, 0.004
_MAX_Z_SCORE = 6.0  # Bounds the effect of an input outside the range seen so far.
_MIN_INPUT_DEVIATION = 0.3  # Bounds the scaling of an input that has been nearly constant.

_ROWS = BATCH_SIZE, MAX_INPUT_COUNT
NETWORK = create_record_dtype(
    parameters=(np.float32, (5, LAYER_COUNT + 1, BIAS_ROW + 1, _MAX_HIDDEN_SIZE)),
    input_statistics=(np.float32, (3, MAX_INPUT_COUNT)),
    inputs=(np.float32, _ROWS),
    # The standardised inputs, the hidden layers and the outputs; and the loss's gradients by them.
    activations=(np.float32, (LAYER_COUNT + 1, *_ROWS)),
    gradients=(np.float32, (LAYER_COUNT + 1, *_ROWS)),
    transposed_weights=(np.float32, (_MAX_HIDDEN_SIZE, MAX_INPUT_COUNT)),
    widths=(np.int64, LAYER_COUNT + 1),  # Multiples of 16. The inputs' may grow.
    example_indices=(np.int64, BATCH_SIZE),  # The workspace of the caller that fills `inputs`.
    step_count=np.int64,
    weight_decay=np.float64,
    has_skip=np.bool_,
)
_SAVED_FIELDS = "parameters", "input_statistics", "step_count"


def create_network(
    widths: Sequence[int], weight_decay: float, rng: np.random.Generator, *, has_skip: bool = False
) -> Array:
    """Return a one-row array with a network of these `widths`, whose outputs are all 0."""
    # Aligned, since a vector that crosses a cache line takes two loads.
    memory = np.zeros(NETWORK.itemsize + 64, np.uint8)
    networks = memory[-memory.ctypes.data % 64 :][: NETWORK.itemsize].view(NETWORK)
    networks["widths"], networks["input_statistics"] = widths, [[0], [1], [1]]
    networks["weight_decay"], networks["has_skip"] = weight_decay, has_skip
    for layer in range(LAYER_COUNT - 1):
        weights = networks["parameters"][0, : AVERAGED + 1, layer, :BIAS_ROW]
        weights[:] = rng.normal(0, widths[layer] ** -0.5, weights.shape[1:])
    return networks


def export_network(networks: Array) -> dict[str, Array]:
    return {name: networks[name].copy() for name in _SAVED_FIELDS}


def restore_network(networks: Array, arrays: Mapping[str, Array]) -> None:
    """Load what `export_network` returned. The network continues to learn from there."""
    for name in _SAVED_FIELDS:
        networks[name] = arrays[name]


@outline
def compute_outputs(network: Record, parameter_set: int, row_count: int) -> None:
    """Compute the `activations` of the first `row_count` rows of `inputs`."""
    statistics, activations = network.input_statistics, network.activations[0]
    for column in range(0, network.widths[0], LANE_COUNT):
        mean, scale = load(statistics, _MEAN, column), load(statistics, _SCALE, column)
        for row in range(row_count):
            scores = (load(network.inputs, row, column) - mean) * scale
            store(activations, row, column, simd.clip(scores, -_MAX_Z_SCORE, _MAX_Z_SCORE))
    for layer in range(LAYER_COUNT):
        weights, outputs = network.parameters[parameter_set, layer], network.activations[layer + 1]
        shape = row_count, network.widths[layer], network.widths[layer + 1]
        simd.multiply_matrices(network.activations[layer], weights, outputs, shape)
        floor = broadcast(0.0 if layer < LAYER_COUNT - 1 else -np.inf)
        for column in range(0, shape[2], LANE_COUNT):
            biases = load(weights, BIAS_ROW, column)
            for row in range(row_count):
                sums = load(outputs, row, column) + biases
                store(outputs, row, column, simd.select_if_greater(sums, floor, sums, floor))
    if network.has_skip:
        weights, outputs = network.parameters[parameter_set, SKIP_LAYER], network.activations[-1]
        skips, shape = network.gradients[0], (row_count, network.widths[0], LANE_COUNT)
        simd.multiply_matrices(activations, weights, skips, shape)
        for row in range(row_count):
            store(outputs, row, 0, load(outputs, row, 0) + load(skips, row, 0))


@inline
def update_input_statistics(network: Record) -> None:
    """Update the running mean and variance with a batch of `inputs`, if that is due."""
    if network.step_count >= 64 and network.step_count % 8:
        return
    statistics = network.input_statistics
    weight = broadcast(max(1 / (network.step_count + 1), 0.01))
    for column in range(0, network.widths[0], LANE_COUNT):
        mean, variance = load(statistics, _MEAN, column), load(statistics, _VARIANCE, column)
        total = square_total = broadcast(0.0)
        for row in range(BATCH_SIZE):
            total += load(network.inputs, row, column)
        mean += weight * (total * broadcast(1 / BATCH_SIZE) - mean)
        for row in range(BATCH_SIZE):
            deviation = load(network.inputs, row, column) - mean
            square_total += deviation * deviation
        variance += weight * (square_total * broadcast(1 / BATCH_SIZE) - variance)
        store(statistics, _MEAN, column, mean)
        store(statistics, _VARIANCE, column, variance)
        deviation = simd.sqrt(variance + broadcast(_MIN_INPUT_DEVIATION**2))
        store(statistics, _SCALE, column, broadcast(1.0) / deviation)


@outline
def backpropagate(network: Record, first_column: int, column_count: int) -> None:
    """Compute the parameters' gradient from the last layer of `gradients`, for a whole batch.

    The gradient by `column_count` standardised inputs from `first_column` on is written to the
    first columns of `gradients[0]`. It omits the skip connection.
    """
    zero = broadcast(0.0)
    if network.has_skip:
        skip_gradients = network.parameters[GRADIENT, SKIP_LAYER]
        shape = network.widths[0], BATCH_SIZE, LANE_COUNT
        simd.multiply_matrices(
            network.activations[0].T, network.gradients[-1], skip_gradients, shape
        )
    for layer in range(LAYER_COUNT - 1, -1, -1):
        inputs, output_gradients = network.activations[layer], network.gradients[layer + 1]
        weight_gradients = network.parameters[GRADIENT, layer]
        input_count, output_count = network.widths[layer], network.widths[layer + 1]
        for column in range(0, output_count, LANE_COUNT):
            total = zero
            for row in range(BATCH_SIZE):
                gradient = load(output_gradients, row, column)
                if layer < LAYER_COUNT - 1:
                    output = load(network.activations[layer + 1], row, column)
                    gradient = simd.select_if_greater(output, zero, gradient, zero)
                    store(output_gradients, row, column, gradient)
                total += gradient
            store(weight_gradients, BIAS_ROW, column, total)
        shape = input_count, BATCH_SIZE, output_count
        simd.multiply_matrices(inputs.T, output_gradients, weight_gradients, shape)
        start, count = (0, input_count) if layer else (first_column, column_count)
        for row in range(count):
            for column in range(output_count):
                weight = network.parameters[TRAINED, layer, start + row, column]
                network.transposed_weights[column, row] = weight
        shape = BATCH_SIZE, output_count, count
        simd.multiply_matrices(
            output_gradients, network.transposed_weights, network.gradients[layer], shape
        )


@outline
def apply_adam_step(network: Record) -> None:
    network.step_count += 1
    step_count = network.step_count
    learning_rate = broadcast(_LEARNING_RATE * max((1 + step_count / 1000) ** -0.5, 0.25))
    variance_rate = broadcast(max(1 / step_count, 0.002))
    averaging_rate = broadcast(max(8 / (step_count + 7), _MIN_AVERAGING_RATE))
    for layer in range(LAYER_COUNT + network.has_skip):
        sets, input_count = network.parameters[:, layer], network.widths[layer % LAYER_COUNT]
        for index in range(input_count + 1):
            row = index if index < input_count else BIAS_ROW
            for column in range(0, network.widths[min(layer + 1, LAYER_COUNT)], LANE_COUNT):
                # The offset keeps a dead unit's moments from becoming subnormal, which is slow.
                gradient = load(sets[GRADIENT], row, column) + broadcast(1e-12)
                mean = load(sets[_FIRST_MOMENT], row, column)
                square = load(sets[_SECOND_MOMENT], row, column)
                weight, average = (
                    load(sets[TRAINED], row, column),
                    load(sets[AVERAGED], row, column),
                )
                mean += broadcast(0.1) * (gradient - mean)
                square += variance_rate * (gradient * gradient - square)
                step = mean / (simd.sqrt(square) + broadcast(1e-3))
                weight -= learning_rate * (step + broadcast(network.weight_decay) * weight)
                store(sets[_FIRST_MOMENT], row, column, mean)
                store(sets[_SECOND_MOMENT], row, column, square)
                store(sets[TRAINED], row, column, weight)
                store(sets[AVERAGED], row, column, average + averaging_rate * (weight - average))
