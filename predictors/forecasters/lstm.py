"""The forecasters `lstm` and `pooled-lstm`."""

from abc import abstractmethod
from typing import Annotated, Literal, override

import numpy as np
from pydantic import Field, PositiveFloat

import edgesim
from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError
from edgesim.plugins.api.devices import DeviceName
from edgesim.plugins.api.settings import CaseInsensitive, validate_settings
from edgesim.predictors.backend import create_backend
from edgesim.predictors.forecasters.batched_lstm import (
    WEIGHT_COUNT,
    create_random_weights,
    zero_weekday_weights,
)
from edgesim.predictors.forecasters.lstm_trainer import (
    WINDOW_LENGTHS,
    WindowDataset,
    predict_loads,
    train_networks,
    train_pooled_network,
)
from edgesim.predictors.forecasters.per_cell import (
    MinMaxScale,
    PerCellForecaster,
    WindowLength,
    select_trainable_cells,
)

type StepCount = Annotated[int, Field(ge=0, le=10**6)]
type PositiveCount = Annotated[int, Field(ge=1, le=10**6)]
type Sampling = Annotated[Literal["spread", "latest"], CaseInsensitive]

_MAX_SEARCHED_WINDOW = int(WINDOW_LENGTHS[-1])
_MAX_FIRST_WEEK_STEPS = 200  # With more steps, the pooled network overfits a few days of loads.


def select_training_cells(loads: edgesim.Loads, min_age: int) -> Array:
    """Return the cells with at least `min_age` steps that a shared model can be trained on."""
    return select_trainable_cells(
        loads, np.flatnonzero(loads.ages >= min_age), _MAX_SEARCHED_WINDOW
    )


class LstmForecaster(PerCellForecaster):
    """Trains an LSTM per cell, from the window length and weights that a subclass provides."""

    def __init__(
        self, window: int, steps: int, rate: float, samples: int | None, sampling: str, device: str
    ) -> None:
        self.window, self.step_count, self.learning_rate = window, steps, rate
        self.max_samples, self.sampling, self.backend = samples, sampling, create_backend(device)

    def start(self) -> None:
        super().start()
        cell_count = self.context.cells
        self.seed = int(self.context.rng.integers(2**62))
        self.random_weights = create_random_weights(self.context.rng)
        self._weights = np.zeros((cell_count, WEIGHT_COUNT), np.float32)
        self._lengths = np.full(cell_count, self.window)
        self._scale = MinMaxScale(np.zeros(cell_count), np.ones(cell_count))

    @abstractmethod
    def create_initial_networks(self, past: edgesim.Loads, cells: Array) -> tuple[Array, Array]:
        """Return the window length and the initial weights of each of `cells`."""

    def repeat_network(self, weights: Array, cells: Array) -> tuple[Array, Array]:
        """Return `window` and `weights` for each of `cells`."""
        return np.full(len(cells), self.window), np.tile(weights, (len(cells), 1))

    def train_cells(self, past: edgesim.Loads, cells: Array) -> None:
        if not len(cells):
            return
        scale = MinMaxScale.from_values(past.values[:, cells])
        lengths, weights = self.create_initial_networks(past, cells)
        dataset = WindowDataset(past, cells, scale, self.backend)
        # A network that has seen only some weekdays extrapolates badly to the others.
        lacks_week = past.ages[cells] < past.week
        dataset.zero_weekdays(lacks_week)
        weights = np.where(lacks_week[:, None], zero_weekday_weights(weights), weights)
        jobs = dataset.create_jobs(np.arange(len(cells)), lengths)
        if self.max_samples:
            jobs = jobs.limit_targets(self.max_samples, spread=self.sampling == "spread")
        self._weights[cells] = train_networks(
            dataset, jobs, weights, self.step_count, self.learning_rate, self.seed
        )
        self._scale.low[cells], self._scale.span[cells] = scale
        self._lengths[cells], self.has_model[cells] = lengths, True

    def predict_cells(self, past: edgesim.Loads, cells: Array) -> Array:
        scale = MinMaxScale(self._scale.low[cells], self._scale.span[cells])
        lengths, weights = self._lengths[cells], self._weights[cells]
        return predict_loads(past, cells, scale, lengths, weights, self.backend)


class Lstm(LstmForecaster):
    """An LSTM per cell, trained from random weights.

    Three layers with 428 weights map the latest `window` steps of the min-max scaled load, the
    weekday and the hour to the next load. Training minimises the squared error.

    Args:
        window: The number of latest steps that a network reads.
        steps: The Adam steps of a cell's network per fit, each on 64 windows.
        rate: The peak learning rate of those steps.
        samples: The maximum number of windows that a cell trains on. If it is omitted, all.
        sampling: Which windows `samples` keeps: evenly `spread` over the history, or the `latest`.
        device: `cpu`, `cuda` or `cuda:N`.
    """

    @validate_settings
    def __init__(
        self,
        window: WindowLength = 12,
        steps: StepCount = 200,
        rate: PositiveFloat = 0.03,
        samples: PositiveCount | None = None,
        sampling: Sampling = "spread",
        device: DeviceName = "cpu",
    ) -> None:
        super().__init__(window, steps, rate, samples, sampling, device)

    @override
    def create_initial_networks(self, past: edgesim.Loads, cells: Array) -> tuple[Array, Array]:
        return self.repeat_network(self.random_weights, cells)

    def fit(self, past: edgesim.Loads, cells: Array) -> None:
        self.train_cells(past, select_trainable_cells(past, cells, self.window))


class PooledLstm(LstmForecaster):
    """The network of `lstm`, trained on all cells together and then fine-tuned for each.

    The pooled network trains on the `pretrain` cells if there are any, and otherwise on the
    forecast cells' histories. A cell with under a week of history uses it without fine-tuning.

    Args:
        window: The number of latest steps that a network reads.
        steps: The Adam steps of a cell's fine-tuning, each on 64 windows.
        rate: The peak learning rate of fine-tuning.
        samples: The maximum number of windows that a cell is fine-tuned on. If it is omitted, all.
        sampling: Which windows `samples` keeps: evenly `spread` over the history, or the `latest`.
        pooled_steps: The Adam steps of the pooled network.
        device: `cpu`, `cuda` or `cuda:N`.
    """

    @validate_settings
    def __init__(
        self,
        window: WindowLength = 12,
        steps: StepCount = 100,
        rate: PositiveFloat = 0.005,
        samples: PositiveCount | None = None,
        sampling: Sampling = "spread",
        pooled_steps: PositiveCount = 2000,
        device: DeviceName = "cpu",
    ) -> None:
        super().__init__(window, steps, rate, samples, sampling, device)
        self.pooled_step_count = pooled_steps
        self.pooled_weights: Array | None = None
        self.is_pretrained = False
        self._training_cell_count = 0  # The cells that had a week at the last shared training.

    def train_shared_model(self, loads: edgesim.Loads) -> None:
        if len(cells := select_training_cells(loads, 0)):
            scale = MinMaxScale.from_values(loads.values[:, cells])
            dataset = WindowDataset(loads, cells, scale, self.backend, _MAX_SEARCHED_WINDOW)
            weights, step_count = self.random_weights, self.pooled_step_count
            if loads.ages[cells].max() < loads.week:
                dataset.zero_weekdays(np.ones(len(cells), bool))
                weights = zero_weekday_weights(weights)
                step_count = min(step_count, _MAX_FIRST_WEEK_STEPS)
            self.pooled_weights = train_pooled_network(dataset, weights, step_count, self.seed)

    def pretrain(self, others: edgesim.Loads) -> None:
        if self.is_pretrained:
            return
        if not len(select_training_cells(others, others.week)):
            raise InputError(
                "pretrain has no cell with a week of non-constant loads. Give a longer series, or "
                "remove pretrain.",
                ErrorCode.INSUFFICIENT_DATA,
                key="pretrain",
            )
        self.train_shared_model(others)
        self.is_pretrained = True

    @override
    def create_initial_networks(self, past: edgesim.Loads, cells: Array) -> tuple[Array, Array]:
        assert self.pooled_weights is not None
        return self.repeat_network(self.pooled_weights, cells)

    def fit(self, past: edgesim.Loads, cells: Array) -> None:
        if not self.is_pretrained:
            # Retrain when the number of cells with a week doubles, and not for every new cell.
            cell_count = len(select_training_cells(past, past.week))
            if self.pooled_weights is None or cell_count >= max(2 * self._training_cell_count, 1):
                self.train_shared_model(past)
                self._training_cell_count = cell_count
        cells = cells[past.ages[cells] >= past.week]
        window = max(self.window, _MAX_SEARCHED_WINDOW)
        self.train_cells(past, select_trainable_cells(past, cells, window))

    def can_predict(self, past: edgesim.Loads) -> Array:
        mask = self.has_model.copy()
        if self.pooled_weights is not None and not mask.all():
            untuned = np.flatnonzero(~mask & (past.ages >= WINDOW_LENGTHS[0]))
            mask[untuned] = _compute_recent_scale(past, untuned).span > 0
        return mask

    def predict_cells(self, past: edgesim.Loads, cells: Array) -> Array:
        if len(untuned := cells[~self.has_model[cells]]) == 0:
            return super().predict_cells(past, cells)
        assert self.pooled_weights is not None
        loads, scale = np.empty(past.cells), _compute_recent_scale(past, untuned)
        lengths, weights = self.repeat_network(self.pooled_weights, untuned)
        lengths = np.minimum(lengths, past.ages[untuned])
        loads[untuned] = predict_loads(past, untuned, scale, lengths, weights, self.backend)
        if len(tuned := cells[self.has_model[cells]]):
            loads[tuned] = super().predict_cells(past, tuned)
        return loads[cells]

    def caveats(self, past: edgesim.Loads) -> dict[int, str]:
        untuned = np.flatnonzero(~self.has_model).tolist()
        return dict.fromkeys(untuned, "the pooled network") | super().caveats(past)


def _compute_recent_scale(past: edgesim.Loads, cells: Array) -> MinMaxScale:
    return MinMaxScale.from_values(past.values[-past.week :, cells])
