"""The forecaster `auto`: its training data, and its forecasts of one step or of many."""

from dataclasses import replace
from typing import override

import numpy as np
lazy from threadpoolctl import threadpool_limits

import edgesim
from edgesim.common.arrays import Array
from edgesim.predictors.forecasters.auto_horizon import forecast_horizon
from edgesim.predictors.forecasters.calibration import HorizonCalibrator, IntervalCalibrator
from edgesim.predictors.forecasters.regression import (
    TrainingSet,
    VaryingRegression,
    create_prior_regression,
    fit_regression,
)
from edgesim.predictors.forecasters.regressors import RegressionInputs, compute_inputs

# The limits of one training set, which bound the time of a fit.
_MAX_CELLS = 200
_MAX_SAMPLES = 30_000
_MAX_WEEKS = 8
_MIN_SAMPLES = 10

_MAX_STEP_CALIBRATION_RATE = 0.3


def _build_training_set(loads: edgesim.Loads, rng: np.random.Generator) -> TrainingSet | None:
    """Return a random sample of the latest weeks of `loads`, or None if there is too little."""
    first_step = max(len(loads) - _MAX_WEEKS * loads.week, 0)
    varies = np.fmax.reduce(loads.values[first_step:]) > np.fmin.reduce(loads.values[first_step:])
    cells = np.flatnonzero(varies & (loads.ages > loads.day + 1))
    if not len(cells):
        return None
    cells = np.sort(rng.permutation(cells)[:_MAX_CELLS])
    values, observed = loads.values[:, cells], loads.observed[:, cells]
    loads = replace(loads, values=values, observed=observed, ages=loads.ages[cells])
    # A cell's first day has no earlier day to compare with.
    is_target = observed & (np.arange(len(loads))[:, None] >= len(loads) - loads.ages + loads.day)
    steps = first_step + np.flatnonzero(is_target[first_step:].any(axis=1))
    if not len(steps := np.sort(rng.permutation(steps)[: _MAX_SAMPLES // len(cells)])):
        return None
    inputs = compute_inputs(loads, steps)
    scale = inputs.scale
    is_used = is_target[steps].ravel() & (inputs.baseline > 0) & (scale.maximum > scale.minimum)
    targets = np.nan_to_num(values[steps].ravel())
    log_targets = scale.transform(targets.clip(scale.offset, scale.offset + 1e6 * scale.unit))
    return TrainingSet(inputs, log_targets, is_used) if is_used.sum() >= _MIN_SAMPLES else None


class AutoForecaster(edgesim.Forecaster):
    """One ridge regression for all cells, with prediction intervals. It has no settings.

    It compares a cell's latest day with the same hours of up to 21 other days. With y the
    logarithm of the load, the forecast is:

        y(t+1) = y(t) + Σ_k Σ_j m_k·W_kj·x_j

    The regressors x include the typical next change, the latest deviations from the typical day,
    and their means over the other cells. The modifiers m describe the hour, the level, and the
    noise and persistence of the load. W is fitted. An interval is a quantile of the training
    errors, scaled by the cell's recent noise and calibrated online.

    A fit uses at most 200 cells and 30,000 loads of the last eight weeks.

    Under `--horizon`, a Gaussian process over the last six weeks' daily profiles forecasts all
    steps at once, and follows a growth trend if that is statistically significant.
    """

    def start(self) -> None:
        self._pretraining_sets: list[TrainingSet] = []
        self._model: VaryingRegression | None = None
        self._last_fit_step = -np.inf
        self._pending_pretraining: edgesim.Loads | None = None
        self._pending_fits: list[edgesim.Loads] = []
        self._calibrator = IntervalCalibrator(_MAX_STEP_CALIBRATION_RATE)
        self._horizon_calibrator = HorizonCalibrator()
        self._cached_inputs: tuple[edgesim.Loads, RegressionInputs] | None = None

    def _fit_model(self, training_sets: list[TrainingSet]) -> None:
        with threadpool_limits(1):  # Rounding would depend on the thread count.
            self._model = fit_regression(training_sets)

    def pretrain(self, others: edgesim.Loads) -> None:
        self._pending_pretraining = others

    @override
    def fit(self, past: edgesim.Loads, cells: Array) -> None:
        self._pending_fits.append(past)

    def _run_pending_fits(self) -> None:
        """Fit the regression. That is deferred, because `predict_horizon` does not use it."""
        others, self._pending_pretraining = self._pending_pretraining, None
        if others and (training_set := _build_training_set(others, self.context.rng)):
            self._pretraining_sets = [training_set]
            self._fit_model(self._pretraining_sets)
        while self._pending_fits:
            past = self._pending_fits.pop(0)
            # At most once a day, since cells that opened at different times are due separately.
            is_due = len(past) >= self._last_fit_step + past.day
            if is_due and (training_set := _build_training_set(past, self.context.rng)):
                self._fit_model([*self._pretraining_sets, training_set])
                self._last_fit_step = len(past)

    def _get_inputs(self, past: edgesim.Loads) -> RegressionInputs:
        """Return the next step's inputs, cached for `predict`, `predict_interval` and `caveats`."""
        if not self._cached_inputs or self._cached_inputs[0] is not past:
            self._cached_inputs = past, compute_inputs(past, np.array([len(past)]))
        return self._cached_inputs[1]

    def _predict_log_loads(self, inputs: RegressionInputs) -> Array:
        changes = (self._model or create_prior_regression(inputs)).predict_changes(inputs)
        is_new = inputs.baseline == 0
        changes[is_new] = 0 if is_new.all() else np.median(changes[~is_new])
        return np.asarray(inputs.latest + changes)

    def predict(self, past: edgesim.Loads) -> Array:
        self._run_pending_fits()
        if len(past) <= past.day:
            return np.asarray(past.latest(1)[0])
        inputs = self._get_inputs(past)
        return inputs.scale.inverse_transform(self._predict_log_loads(inputs))

    def predict_interval(self, past: edgesim.Loads, level: float) -> Array | None:
        if len(past) <= past.day or not self._model:
            return None
        inputs = self._get_inputs(past)
        margins = self._model.predict_margins(inputs, level) * self._calibrator.update_factor(past)
        bounds = inputs.scale.inverse_transform(self._predict_log_loads(inputs) + margins)
        bounds = np.where(inputs.baseline > 0, bounds, np.nan)
        self._calibrator.record_intervals(past, bounds[:, None], level)
        return bounds

    def predict_horizon(self, past: edgesim.Loads, times: Array, level: float) -> Array:
        forecast = forecast_horizon(past, times, level)
        return self._horizon_calibrator.calibrate_forecast(past, forecast, level)

    def caveats(self, past: edgesim.Loads) -> dict[int, str]:
        if len(past) <= past.day or not (baselines := self._get_inputs(past).baseline).any():
            return dict.fromkeys(range(past.cells), "the latest load")
        new_cells = np.flatnonzero(baselines == 0).tolist()
        return dict.fromkeys(new_cells, "the other cells' median change")
