"""DMTP's meta-learner: from a week's spectrum to an LSTM's window length and initial weights."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

import edgesim
from edgesim.common.arrays import Array
from edgesim.common.units import WEEK_S
from edgesim.predictors.backend import Backend, DeviceArray
from edgesim.predictors.forecasters.adam import ScheduledAdam
from edgesim.predictors.forecasters.batched_lstm import WEIGHT_COUNT
from edgesim.predictors.forecasters.lstm_trainer import (
    WINDOW_LENGTHS,
    WindowDataset,
    compute_validation_losses,
    train_networks,
)
from edgesim.predictors.forecasters.per_cell import MinMaxScale

_FREQUENCY_BINS = np.array([1, 7, 14, 21, 28])  # Periods of 168, 24, 12, 8 and 6 hours.
_LAYER_SIZES = (2 * len(_FREQUENCY_BINS), 300, 300, 400, 1 + WEIGHT_COUNT)
_LAYER_COUNT = len(_LAYER_SIZES) - 1
# By the key in saved models.
PARAMETER_SHAPES = {
    f"{layer}.{part}": shape
    for layer, (input_count, output_count) in enumerate(itertools.pairwise(_LAYER_SIZES))
    for part, shape in (("weight", (input_count, output_count)), ("bias", (output_count,)))
}
_VALIDATION_SHARE = 0.1
_FEATURE_GAIN = 10
_LENGTH_UNIT = 100  # The length then contributes about as much to the loss as one weight.
_MIN_STEPS, _LEARNING_RATE, _FEATURE_NOISE, _BATCH_SIZE = 150, 1e-3, 0.3, 128


def compute_meta_features(loads: edgesim.Loads, cells: Array, weeks_ago: int = 0) -> Array:
    """Return per cell five Fourier coefficients of a min-max scaled week: real, then imaginary.

    Phases count from Monday at midnight, which equals the FFT of the week rotated to start there.
    """
    end = len(loads) - weeks_ago * loads.week
    rows = slice(end - loads.week, end)
    low, span = MinMaxScale.from_values(week := loads.values[rows, cells])
    scaled = MinMaxScale(low, np.where(span > 0, span, 1)).transform(week)
    basis = np.exp(
        -2j * np.pi * np.outer(loads.compute_week_offsets_s(rows) / WEEK_S, _FREQUENCY_BINS)
    )
    spectrum = scaled.T @ basis / loads.week
    return np.hstack([spectrum.real, spectrum.imag])


def search_window_lengths(
    dataset: WindowDataset,
    cell_count: int,
    initial_weights: Array,
    step_count: int,
    learning_rate: float,
    seed: int,
) -> tuple[Array, Array]:
    """Return each cell's best window length and weights, validated on its latest tenth."""
    job_cells = np.repeat(np.arange(cell_count), len(WINDOW_LENGTHS))
    jobs = dataset.create_jobs(job_cells, np.tile(WINDOW_LENGTHS, cell_count))
    # All lengths of a cell are validated on the same targets.
    common_counts = jobs.target_counts.reshape(cell_count, -1).min(axis=1)
    validation_counts = np.ceil(common_counts * _VALIDATION_SHARE).astype(int)[job_cells]
    training = jobs._replace(target_counts=jobs.target_counts - validation_counts)
    validation = jobs._replace(
        first_targets=jobs.first_targets + training.target_counts, target_counts=validation_counts
    )
    initial_weights = np.broadcast_to(initial_weights, (len(job_cells), WEIGHT_COUNT))
    weights = train_networks(dataset, training, initial_weights, step_count, learning_rate, seed)
    losses = compute_validation_losses(dataset, validation, weights).reshape(cell_count, -1)
    best_jobs = np.arange(cell_count) * len(WINDOW_LENGTHS) + losses.argmin(axis=1)
    return jobs.lengths[best_jobs], weights[best_jobs]


def _apply_mlp(parameters: Mapping[str, DeviceArray], features: DeviceArray) -> list[DeviceArray]:
    """Return the input of each layer, and then the output."""
    activations = [features]
    for layer in range(_LAYER_COUNT):
        outputs = activations[-1] @ parameters[f"{layer}.weight"] + parameters[f"{layer}.bias"]
        activations.append(outputs.clip(0) if layer < _LAYER_COUNT - 1 else outputs)
    return activations


def compute_mlp_gradients(
    parameters: Mapping[str, DeviceArray], features: DeviceArray, labels: DeviceArray
) -> dict[str, DeviceArray]:
    """Return the gradient of the mean squared error by each of `parameters`."""
    *inputs, outputs = _apply_mlp(parameters, features)
    gradients, grad_outputs = {}, (outputs - labels) * (2 / math.prod(labels.shape))
    for layer in reversed(range(_LAYER_COUNT)):
        gradients[f"{layer}.weight"] = inputs[layer].T @ grad_outputs
        gradients[f"{layer}.bias"] = grad_outputs.sum(0)
        grad_outputs = grad_outputs @ parameters[f"{layer}.weight"].T * (inputs[layer] > 0)
    return gradients


def train_meta_learner(
    features: Array, lengths: Array, weights: Array, seed: int, backend: Backend
) -> dict[str, Array]:
    """Return the parameters of an MLP that regresses `lengths` and `weights` on `features`.

    To avoid overfitting few cells, it starts by predicting the mean, and the features get noise.
    """
    rng = np.random.default_rng(seed)
    labels = np.column_stack([lengths / _LENGTH_UNIT, weights])
    initial = {
        name: rng.uniform(-1, 1, shape) * shape[0] ** -0.5
        for name, shape in PARAMETER_SHAPES.items()
    }
    *_, last_weight, last_bias = PARAMETER_SHAPES
    initial[last_weight][:], initial[last_bias][:] = 0, labels.mean(axis=0)
    parameters = {name: backend.to_device(values) for name, values in initial.items()}
    step_count = max(_MIN_STEPS, 20 * len(labels) // _BATCH_SIZE)
    optimisers = {
        name: ScheduledAdam(values, _LEARNING_RATE, step_count)
        for name, values in parameters.items()
    }
    with backend.compute_reproducibly():
        for _ in range(step_count):
            batch = rng.integers(len(labels), size=_BATCH_SIZE)
            noise = rng.normal(0, _FEATURE_NOISE, (_BATCH_SIZE, _LAYER_SIZES[0]))
            examples = map(
                backend.to_device, (features[batch] * _FEATURE_GAIN + noise, labels[batch])
            )
            for name, gradient in compute_mlp_gradients(parameters, *examples).items():
                optimisers[name].apply_gradients(gradient)
    return {name: backend.to_host(values) for name, values in parameters.items()}


def predict_initial_networks(
    parameters: Mapping[str, Array], features: Array
) -> tuple[Array, Array]:
    """Return a window length and initial weights for each row of the meta-features `features`."""
    backend = Backend()
    with backend.compute_reproducibly():
        outputs = _apply_mlp(parameters, backend.to_device(features * _FEATURE_GAIN))[-1]
    lengths = np.rint(outputs[:, 0] * _LENGTH_UNIT).clip(WINDOW_LENGTHS[0], WINDOW_LENGTHS[-1])
    return lengths.astype(int), outputs[:, 1:]
