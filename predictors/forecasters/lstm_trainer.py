"""Training and inference for many LSTMs, with any cells and window lengths, in batches."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

import edgesim
from edgesim.common.arrays import Array
from edgesim.common.units import DAY_S
from edgesim.predictors.backend import Backend, DeviceArray
from edgesim.predictors.forecasters.adam import ScheduledAdam
from edgesim.predictors.forecasters.batched_lstm import (
    FEATURE_COUNT,
    WEEKDAY_FEATURE,
    BatchedLstm,
    split_batches,
)
from edgesim.predictors.forecasters.per_cell import MAX_WINDOW, MinMaxScale
lazy from edgesim.predictors.forecasters.compiled_lstm import CompiledLstm

BATCH_SIZE = 64  # Windows per network and step.
WINDOW_LENGTHS = np.arange(3, 25)  # The values of SN that DMTP selects from.
# An LSTM's output is within ±1. The history's range maps to the middle of that, which leaves a
# margin for new extremes. Inputs are centred.
OUTPUT_GAIN = 0.5
INPUT_GAIN = 3.0
_MAX_VALIDATION_WINDOWS = 256
_AUGMENTATION_DEVIATION, _POOLED_AUGMENTATION_DEVIATION = 0.1, 0.3
_POOLED_LEARNING_RATE = 0.03
_POOLED_WINDOW_LENGTHS = np.array([3, 5, 8, 11, 14, 17, 20, 24])


def _build_features(scaled_loads: Array, week_times_s: Array) -> Array:
    """Return cells × steps × (load, weekday, hour), from `scaled_loads` of steps × cells."""
    weekdays, day_times_s = np.divmod(week_times_s, DAY_S)
    features = np.empty((*scaled_loads.T.shape, FEATURE_COUNT), np.float32)
    features[..., 0] = np.nan_to_num((scaled_loads.T - 0.5) * INPUT_GAIN)
    features[..., 1], features[..., 2] = weekdays / 3 - 1, day_times_s / DAY_S * 6 - 3
    return features


class TrainingJobs(NamedTuple):
    """Networks to train, each with a window length and a range of `WindowDataset.targets`."""

    lengths: Array
    first_targets: Array
    target_counts: Array
    strides: Array  # Target i of a job is `first_target + floor(i * stride)`.

    def limit_targets(self, max_count: int, *, spread: bool) -> TrainingJobs:
        """Return the jobs with at most `max_count` targets: evenly spread, or else the latest."""
        counts = np.minimum(self.target_counts, max_count)
        if spread:
            return self._replace(target_counts=counts, strides=self.target_counts / counts)
        first_targets = self.first_targets + self.target_counts - counts
        return self._replace(first_targets=first_targets, target_counts=counts)


class WindowDataset:
    """The features of `cells`, concatenated cell by cell.

    `targets` lists the rows that were observed, and that follow at least `min_window` steps.
    """

    def __init__(
        self,
        past: edgesim.Loads,
        cells: Array,
        scale: MinMaxScale,
        backend: Backend,
        min_window: int = 1,
    ) -> None:
        scaled_loads = scale.transform(past.values[:, cells])
        features = _build_features(scaled_loads, past.compute_week_offsets_s(slice(-1)))
        # In a batch with longer windows, a short one is read from before the first row.
        padded = np.pad(features.reshape(-1, FEATURE_COUNT), [(MAX_WINDOW, 0), (0, 0)])
        self.backend, self._padded = backend, backend.to_device(padded)
        self.features = self._padded[MAX_WINDOW:]
        self._end_rows = np.arange(1, len(cells) + 1) * len(past)
        self._opening_rows = self._end_rows - past.ages[cells]
        has_window = np.arange(len(past)) >= (len(past) - past.ages[cells] + min_window)[:, None]
        self._target_rows = np.flatnonzero(past.observed[:, cells].T & has_window)
        self.targets = backend.to_device(self._target_rows)

    def zero_weekdays(self, cell_mask: Array) -> None:
        """Set the weekday to 0 where `cell_mask` is true, so that its weights get no gradient."""
        by_cell = self.features.reshape(len(cell_mask), -1, FEATURE_COUNT)
        by_cell[self.backend.to_device(np.flatnonzero(cell_mask)), :, WEEKDAY_FEATURE] = 0

    def create_jobs(self, cells: Array, lengths: Array) -> TrainingJobs:
        """Return a job on all targets of each of `cells`, which index this dataset's cells."""
        first = np.searchsorted(self._target_rows, self._opening_rows[cells] + lengths)
        end = np.searchsorted(self._target_rows, self._end_rows[cells])
        return TrainingJobs(lengths, first, end - first, np.ones(len(cells)))

    def gather_windows(self, target_indices: DeviceArray, length: int) -> DeviceArray:
        """Return, for each of `target_indices`, the `length` steps before it and then itself."""
        flat, size = self._padded[MAX_WINDOW - length :].ravel(), (length + 1) * FEATURE_COUNT
        if isinstance(flat, np.ndarray):
            all_windows = np.lib.stride_tricks.sliding_window_view(flat, size)[::FEATURE_COUNT]
        else:
            all_windows = flat.unfold(0, size, FEATURE_COUNT)
        windows = all_windows[self.targets[target_indices.ravel()]]
        return windows.reshape(*target_indices.shape, -1, FEATURE_COUNT)


def create_lstm(
    lengths: Array, window_count: int, weights: DeviceArray
) -> BatchedLstm | CompiledLstm:
    """Return networks of `lengths` steps, in the implementation for the device of `weights`."""
    return (
        CompiledLstm(lengths)
        if isinstance(weights, np.ndarray)
        else BatchedLstm(lengths, window_count, weights)
    )


def _compute_targets(windows: DeviceArray) -> DeviceArray:
    return windows[:, :, -1, 0] * (OUTPUT_GAIN / INPUT_GAIN)


def _augment_windows(windows: DeviceArray, draws: Array, backend: Backend) -> None:
    """Scale and shift each window's loads in place, since later loads can leave the known range."""
    factor = np.exp(draws[0])
    shift = draws[1] + (factor - 1) * INPUT_GAIN / 2  # Scaling is about the lowest load.
    # With the other features left as they are, the arithmetic is on contiguous memory.
    coefficients = np.zeros((2, *factor.shape[:-1], *windows.shape[2:]), np.float32)
    coefficients[0] = 1
    coefficients[..., 0] = factor, shift
    factors, shifts = backend.to_device(coefficients)
    windows *= factors
    windows += shifts


def train_networks(
    dataset: WindowDataset,
    jobs: TrainingJobs,
    initial_weights: Array,
    step_count: int,
    learning_rate: float,
    seed: int,
) -> Array:
    """Return each job's weights after `step_count` Adam steps. The jobs are independent."""
    trained, backend = np.array(initial_weights, np.float32, order="C"), dataset.backend
    xp = backend.xp

    def train_batch(batch: Array) -> None:
        rng = np.random.default_rng(seed)
        weights = backend.to_device(trained[batch])
        first_targets, target_counts, strides = (
            xp.asarray(column[batch, None], device=backend.device) for column in jobs[1:]
        )
        lstm = create_lstm(jobs.lengths[batch], BATCH_SIZE, weights)
        optimiser = ScheduledAdam(weights, learning_rate, step_count)
        for _ in range(step_count):
            # Stratified sampling: one draw from each of `BATCH_SIZE` equal parts of the history.
            draws = (np.arange(BATCH_SIZE) + rng.random(BATCH_SIZE)) / BATCH_SIZE
            positions = xp.floor(xp.asarray(draws, device=backend.device) * target_counts)
            target_indices = first_targets + xp.asarray(positions * strides, dtype=xp.int64)
            windows = dataset.gather_windows(target_indices, lstm.max_length)
            draws = rng.normal(0, _AUGMENTATION_DEVIATION, (2, BATCH_SIZE, 1))
            _augment_windows(windows, draws, backend)
            targets = _compute_targets(windows)
            optimiser.apply_gradients(lstm.compute_gradients(weights, windows, targets))
        trained[batch] = backend.to_host(weights)

    # Each batch runs on one thread, so that the results do not depend on the thread count.
    with ThreadPoolExecutor(backend.count_threads()) as pool, backend.compute_reproducibly():
        list(pool.map(train_batch, split_batches(jobs.lengths, BATCH_SIZE, backend)))
    return trained


def compute_validation_losses(dataset: WindowDataset, jobs: TrainingJobs, weights: Array) -> Array:
    """Return each job's mean squared error on its targets, or on 256 evenly spread ones."""
    window_count = min(int(jobs.target_counts.max()), _MAX_VALIDATION_WINDOWS)
    losses, backend = np.empty(len(weights)), dataset.backend
    for batch in split_batches(jobs.lengths, window_count, backend):
        batch_weights = backend.to_device(weights[batch])
        counts = jobs.target_counts[batch, None]
        offsets = np.arange(window_count) * np.maximum(counts, window_count) // window_count
        indices = backend.to_device(jobs.first_targets[batch, None] + offsets % counts)
        lstm = create_lstm(jobs.lengths[batch], window_count, batch_weights)
        with backend.compute_reproducibly():
            windows = dataset.gather_windows(indices, lstm.max_length)
            errors = lstm.forward(batch_weights, windows) - _compute_targets(windows)
        losses[batch] = np.mean(backend.to_host(errors) ** 2, axis=1, where=offsets < counts)
    return losses


def train_pooled_network(
    dataset: WindowDataset, initial_weights: Array, step_count: int, seed: int
) -> Array:
    """Return the weights of one network that is trained on all cells and eight window lengths."""
    rng, backend = np.random.default_rng(seed), dataset.backend
    weights = backend.to_device(initial_weights.copy())
    lstm = create_lstm(_POOLED_WINDOW_LENGTHS, BATCH_SIZE, weights)
    optimiser = ScheduledAdam(weights, _POOLED_LEARNING_RATE, step_count)
    shape = (len(_POOLED_WINDOW_LENGTHS), BATCH_SIZE)
    with backend.compute_reproducibly():
        for _ in range(step_count):
            indices = backend.to_device(rng.integers(len(dataset.targets), size=shape))
            windows = dataset.gather_windows(indices, lstm.max_length)
            draws = rng.normal(0, _POOLED_AUGMENTATION_DEVIATION, (2, *shape, 1))
            _augment_windows(windows, draws, backend)
            copies, targets = backend.xp.tile(weights, (shape[0], 1)), _compute_targets(windows)
            optimiser.apply_gradients(lstm.compute_gradients(copies, windows, targets).mean(0))
    return backend.to_host(weights)


def predict_loads(
    past: edgesim.Loads,
    cells: Array,
    scale: MinMaxScale,
    lengths: Array,
    weights: Array,
    backend: Backend,
) -> Array:
    """Return the next load of each of `cells`, given its `scale`, window length and `weights`."""
    max_length, outputs = int(lengths.max()), np.empty(len(cells))
    scaled_loads = scale.transform(past.values[-max_length:, cells])
    features = _build_features(
        scaled_loads, past.compute_week_offsets_s(slice(-max_length - 1, -1))
    )
    with backend.compute_reproducibly():
        for batch in split_batches(lengths, 1, backend):
            batch_weights = backend.to_device(weights[batch])
            lstm = create_lstm(lengths[batch], 1, batch_weights)
            inputs = backend.to_device(features[batch, None, -lstm.max_length :])
            outputs[batch] = backend.to_host(lstm.forward(batch_weights, inputs)[:, 0])
    return scale.inverse_transform(outputs / OUTPUT_GAIN + 0.5)
