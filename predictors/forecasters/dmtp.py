"""The forecaster `dmtp`."""

import os
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, PositiveFloat, WithJsonSchema

import edgesim
from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError
from edgesim.plugins.api.devices import DeviceName
from edgesim.plugins.api.model_files import load_model, save_model, validate_model_path
from edgesim.plugins.api.settings import validate_settings
from edgesim.plugins.api.training_span import TrainingSpan
from edgesim.predictors.forecasters.batched_lstm import WEIGHT_COUNT
from edgesim.predictors.forecasters.lstm import (
    PooledLstm,
    PositiveCount,
    Sampling,
    StepCount,
    select_training_cells,
)
from edgesim.predictors.forecasters.lstm_trainer import WindowDataset
from edgesim.predictors.forecasters.meta_learner import (
    PARAMETER_SHAPES,
    compute_meta_features,
    predict_initial_networks,
    search_window_lengths,
    train_meta_learner,
)
from edgesim.predictors.forecasters.per_cell import MinMaxScale

type ModelPath = Annotated[
    str | os.PathLike[str], BeforeValidator(str), WithJsonSchema({"description": "a path"})
]

_MODEL_KIND = "dmtp"
_WEIGHT_FORMAT = 1  # Increase it if the features or scaling change, which invalidates weights.
_MAX_WEEKS_PER_CELL = 8
_SEARCH_LEARNING_RATE = 0.003


class Dmtp(PooledLstm):
    """DMTP (Zhang et al., IEEE Wireless Communications, 2021): meta-learned LSTM initialisation.

    1. The network of `pooled-lstm` is trained on all training cells.
    2. For each training cell, every window length SN from 3 to 24 is fine-tuned
       from it on 90% of the windows. The best on the remaining 10% gives the
       cell's label (SN, weights).
    3. An MLP learns the label from the cell's meta-features: the Fourier
       coefficients of its week at periods of 168, 24, 12, 8 and 6 hours.
    4. A forecast cell takes SN and its initial weights from the MLP, and is
       fine-tuned.

    The training cells are those of `pretrain`, or else the forecast cells. A cell with under a week
    of history uses the pooled network without fine-tuning.

    Args:
        steps: The Adam steps of a cell's fine-tuning, each on 64 windows.
        rate: The peak learning rate of fine-tuning.
        samples: The maximum number of windows that a cell is fine-tuned on. If it is omitted, all.
        sampling: Which windows `samples` keeps: evenly `spread` over the history, or the `latest`.
        pooled_steps: The Adam steps of the pooled network.
        search_steps: The Adam steps for each cell and window length in step 2.
        search_cells: The maximum number of cells in step 2, drawn at random.
        save: A file to write the meta-learner and the pooled network to.
        load: A file that `save` wrote, to use in place of steps 1 to 3.
        device: `cpu`, `cuda` or `cuda:N`.
    """

    @validate_settings
    def __init__(
        self,
        steps: StepCount = 100,
        rate: PositiveFloat = 0.005,
        samples: PositiveCount | None = None,
        sampling: Sampling = "spread",
        pooled_steps: PositiveCount = 2000,
        search_steps: PositiveCount = 200,
        search_cells: PositiveCount = 100,
        save: ModelPath | None = None,
        load: ModelPath | None = None,
        device: DeviceName = "cpu",
    ) -> None:
        super().__init__(
            steps=steps,
            rate=rate,
            samples=samples,
            sampling=sampling,
            pooled_steps=pooled_steps,
            device=device,
        )
        self.search_step_count, self.max_search_cells = search_steps, search_cells
        self._meta_parameters: dict[str, Array] = {}
        self.save_path = Path(save).expanduser() if save else None
        self.load_path = Path(load).expanduser() if load else None
        self.training_span: TrainingSpan | None = None  # Of the loaded meta-learner.
        if self.save_path and self.load_path:
            raise InputError(
                "dmtp has both save and load, but does not train a loaded model. Remove one.",
                ErrorCode.CONFLICTING_SETTINGS,
                key="save",
            )
        if self.save_path:
            validate_model_path(self.save_path)
        if self.load_path:
            self._read_model(self.load_path)

    def _read_model(self, path: Path) -> None:
        arrays, description = load_model(path, _MODEL_KIND)
        shapes = {name: array.shape for name, array in arrays.items()}
        expected_shapes = PARAMETER_SHAPES | {"pooled": (WEIGHT_COUNT,)}
        if description.get("format") != _WEIGHT_FORMAT or shapes != expected_shapes:
            raise InputError(
                f"{path} has a meta-learner in an unsupported format. Train and save it again.",
                ErrorCode.UNSUPPORTED_VERSION,
                key="load",
            )
        self.pooled_weights, self._meta_parameters = arrays.pop("pooled"), arrays
        self.is_pretrained, self._saved_period_s = True, description["period_s"]
        totals = description.get("synthetic_totals", [])  # Absent in version 1 files.
        self.training_span = TrainingSpan(description["until_s"], totals)

    def _write_model(self, path: Path, loads: edgesim.Loads) -> None:
        assert self.pooled_weights is not None
        span = TrainingSpan.from_loads(loads)
        description = {
            "format": _WEIGHT_FORMAT,
            "period_s": loads.period,
            "until_s": span.until_s,
            "synthetic_totals": span.synthetic_totals,
        }
        arrays = self._meta_parameters | {"pooled": self.pooled_weights}
        save_model(path, _MODEL_KIND, arrays, description)

    def start(self) -> None:
        super().start()
        if self.load_path and self._saved_period_s != self.context.period:
            raise InputError(
                f"{self.load_path} was trained with a period of {self._saved_period_s:g} s, but "
                f"the period is {self.context.period:g} s. Use the former, or train it again.",
                ErrorCode.CONFLICTING_SETTINGS,
                key="load",
            )

    def train_shared_model(self, loads: edgesim.Loads) -> None:
        super().train_shared_model(loads)
        if not len(cells := select_training_cells(loads, loads.week)):
            return
        assert self.pooled_weights is not None
        shuffled = np.random.default_rng(self.seed).permutation(cells)
        cells = np.sort(shuffled[: self.max_search_cells])
        scale = MinMaxScale.from_values(loads.values[:, cells])
        lengths, weights = search_window_lengths(
            WindowDataset(loads, cells, scale, self.backend),
            len(cells),
            self.pooled_weights,
            self.search_step_count,
            _SEARCH_LEARNING_RATE,
            self.seed,
        )
        # Each week of a cell is one sample, with the cell's label.
        week_counts = np.minimum(loads.ages[cells] // loads.week, _MAX_WEEKS_PER_CELL)
        indices_by_week = [np.flatnonzero(week_counts > week) for week in range(week_counts.max())]
        features = [
            compute_meta_features(loads, cells[indices], weeks_ago)
            for weeks_ago, indices in enumerate(indices_by_week)
        ]
        indices = np.concatenate(indices_by_week)
        self._meta_parameters = train_meta_learner(
            np.vstack(features), lengths[indices], weights[indices], self.seed, self.backend
        )
        if self.save_path:
            self._write_model(self.save_path, loads)

    def create_initial_networks(self, past: edgesim.Loads, cells: Array) -> tuple[Array, Array]:
        return predict_initial_networks(self._meta_parameters, compute_meta_features(past, cells))

    def caveats(self, past: edgesim.Loads) -> dict[int, str]:
        if self.training_span and self.training_span.includes_future(past.values, past.times[-1]):
            cells = np.flatnonzero(self.can_predict(past)).tolist()
            leaked = dict.fromkeys(cells, "a meta-learner that was trained on later times")
            return super().caveats(past) | leaked
        return super().caveats(past)
