"""Drives one forecaster: appends each step's observed loads, and requests the next forecast."""

import contextlib
import copy
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from edgesim.common import seeds
from edgesim.common.arrays import Array
from edgesim.common.errors import InputError, PluginError
from edgesim.plugins.api.base import Context
from edgesim.plugins.api.forecaster import Forecaster, Loads
from edgesim.plugins.api.recording import RecordSource, RunScope
from edgesim.plugins.lifecycle import start_plugins, wrap_plugin_errors
from edgesim.plugins.load_history import LoadHistory
from edgesim.plugins.loader import PluginSpec

LATEST_LOAD = "the latest load"
_FIRST_FIT_DAYS = 2


@contextlib.contextmanager
def _unwrap_input_errors() -> Iterator[None]:
    """Re-raise a forecaster's `InputError` unwrapped, so that it is reported as invalid input."""
    try:
        yield
    except PluginError as error:
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        raise


class ForecastDriver:
    """Calls a forecaster with past loads only. Its methods raise `PluginError` if it fails."""

    def __init__(
        self,
        spec: PluginSpec,
        cell_count: int,
        start_s: float,
        period_s: float,
        *,
        pretrain: Loads | None = None,
        seed: int = 1,
        replication: int = 0,
        name: str = "",
        scope: RunScope | None = None,
    ) -> None:
        """`start_s` is the local time of the first step, in seconds since 1970.

        `scope` receives the forecaster's records, and `name` is its name in the results.
        """
        self._scope, self._period_s = scope, period_s
        self._spec, self._history = spec, LoadHistory(cell_count, start_s, period_s)
        self.lower_bounds = np.zeros(cell_count)
        self._lacks_forecast = np.zeros(cell_count, bool)
        self._uses_predict = True  # False if the latest forecast is from `predict_horizon`.
        # All forecasters use the same random stream, so that their differences are paired.
        rng = seeds.create_rng(seed, replication, "forecaster")
        with _unwrap_input_errors():
            context = Context(
                cell_count,
                period_s,
                start_s,
                capacity=0,
                counts_items=False,
                rng=rng,
                policy=name or spec.name,
                replication=replication,
                _scope=scope,
                _source=RecordSource("forecaster"),
            )
            self.forecaster: Forecaster = start_plugins(spec, [context])[0]
        if pretrain is not None:
            with self._wrap_errors("pretrain"):
                self.forecaster.pretrain(copy.deepcopy(pretrain))

    @property
    def past(self) -> Loads:
        return self._history.past

    @contextlib.contextmanager
    def _wrap_errors(self, method_name: str) -> Iterator[None]:
        with _unwrap_input_errors(), wrap_plugin_errors(self._spec, method_name, len(self.past)):
            yield

    def append_observation(self, loads: ArrayLike, next_time_s: float | None = None) -> None:
        """Append the loads of the finished step, with NaN for a gap or an unopened cell.

        `next_time_s` is needed only if the local clock changes.
        """
        self._history.append_loads(loads, next_time_s)
        if self._scope:
            self._scope.time_s = len(self.past) * self._period_s
        self.lower_bounds[np.asarray(loads) < 0] = -np.inf

    def fit_cells(self, cells: ArrayLike) -> None:
        if len(cell_indices := np.array(cells, np.int64)):
            with self._wrap_errors("fit"):
                self.forecaster.fit(self.past, cell_indices)

    def get_due_cells(self) -> Array:
        """Return the cells to fit now: those with an age of 2 days, or of 1, 2, 4, 8, ... weeks."""
        past = self.past
        week_counts, remainders = np.divmod(past.ages, past.week)
        is_doubling_week = (
            (remainders == 0) & (week_counts > 0) & (week_counts & (week_counts - 1) == 0)
        )
        return np.flatnonzero(is_doubling_week | (past.ages == _FIRST_FIT_DAYS * past.day))

    def _call_predict(self) -> Array:
        past = self.past
        if not past.ages.any():
            return np.full(past.cells, np.nan)
        with self._wrap_errors("predict"):
            prediction = np.array(self.forecaster.predict(past), float)
            if prediction.shape != (past.cells,):
                raise PluginError(f"returned shape {prediction.shape} for {past.cells} cells")
            is_invalid = np.isinf(prediction) | (np.isnan(prediction) & (past.ages >= past.week))
            if is_invalid.any():
                raise PluginError(
                    f"returned {prediction[is_invalid][0]} for cell index {is_invalid.argmax()}"
                )
        return prediction

    def _complete_forecast(self, prediction: Array) -> Array:
        """Replace missing forecasts by the latest load, and apply each cell's lower bound."""
        latest = self.past.latest(1)[0]
        prediction = np.where(np.isnan(prediction) | np.isnan(latest), latest, prediction)
        return np.asarray(np.maximum(prediction, self.lower_bounds))

    def predict_loads(self) -> Array:
        """Return each cell's forecast for the next step, or NaN for a cell without any load yet."""
        prediction = self._call_predict()
        self._lacks_forecast, self._uses_predict = np.isnan(prediction), True
        return self._complete_forecast(prediction)

    def predict_interval(self, level: float) -> Array | None:
        """Return the latest forecast's lower and upper bounds as two rows, or None.

        A cell without a prediction interval has NaN.
        """
        past = self.past
        if not past.ages.any():
            return None
        with self._wrap_errors("predict_interval"):
            if (prediction := self.forecaster.predict_interval(past, level)) is None:
                return None
            bounds = np.array(prediction, float)
            if bounds.shape != (2, past.cells):
                raise PluginError(f"returned shape {bounds.shape} instead of (2, {past.cells})")
            if (is_invalid := np.isinf(bounds).any(axis=0) | (bounds[0] > bounds[1])).any():
                low, high = bounds[:, (cell := is_invalid.argmax())]
                raise PluginError(f"returned the interval {low} to {high} for cell index {cell}")
        lacks_interval = np.isnan(bounds).any(axis=0) | self._lacks_forecast | (past.ages == 0)
        return np.where(lacks_interval, np.nan, np.maximum(bounds, self.lower_bounds))

    def predict_horizon(self, step_count: int, times_s: Array | None = None) -> Array:
        """Return a row for each of the next `step_count` steps, by recursive forecasting.

        `times_s`, the local starts of those steps, is needed only if the local clock changes.
        """
        rows = [self.predict_loads()]
        with self._history.temporary_appends():
            while len(rows) < step_count:
                next_time_s = None if times_s is None else times_s[len(rows)]
                self._history.append_loads(rows[-1], next_time_s)
                rows.append(self._complete_forecast(self._call_predict()))
        return np.array(rows)

    def _call_predict_horizon(self, times_s: Array, level: float) -> Array | None:
        """Return the forecaster's own forecast as 1 or 3 × steps × cells, if it has the method."""
        past, shape = self.past, (len(times_s), self.past.cells)
        with self._wrap_errors("predict_horizon"):
            if (result := self.forecaster.predict_horizon(past, times_s.copy(), level)) is None:
                return None
            forecast = np.array(result, float)
            if forecast.shape not in (shape, (3, *shape)):
                raise PluginError(
                    f"returned shape {forecast.shape} instead of {shape} or {(3, *shape)}"
                )
            forecast = forecast.reshape(-1, *shape)
            is_invalid = np.isinf(forecast).any(axis=0) | (forecast[1:2] > forecast[2:]).any(axis=0)
            is_invalid |= np.isnan(forecast[0]) & (past.ages >= past.week)
            if is_invalid.any():
                step, cell = np.argwhere(is_invalid)[0]
                raise PluginError(
                    f"returned {forecast[:, step, cell].tolist()} for step index {step} and cell "
                    f"index {cell}"
                )
        return forecast

    def predict_steps(self, times_s: Array, level: float) -> Array:
        """Return the loads of the next steps, which start at `times_s`, as 1 × steps × cells.

        If the forecaster gives intervals, their lower and upper bounds follow on the first axis.
        """
        if (forecast := self._call_predict_horizon(times_s, level)) is None:
            return self.predict_horizon(len(times_s), times_s)[None]
        self._lacks_forecast, self._uses_predict = np.isnan(forecast[0]).any(axis=0), False
        forecast[0] = self._complete_forecast(forecast[0])
        return np.asarray(np.maximum(forecast, self.lower_bounds))

    @contextlib.contextmanager
    def rewind_history(self, step_count: int) -> Iterator[None]:
        """Show the forecaster only the first `step_count` steps inside the block."""
        saved_state = self._history, self._lacks_forecast, self._uses_predict
        self._history = self._history.copy_prefix(step_count)
        try:
            yield
        finally:
            self._history, self._lacks_forecast, self._uses_predict = saved_state

    def get_fallbacks(self) -> dict[int, str]:
        """Return the fallback method of each open cell whose latest forecast used one."""
        past = self.past
        with self._wrap_errors("caveats"):
            caveats = self.forecaster.caveats(past) if self._uses_predict else {}
            fallbacks = {int(cell): str(text) for cell, text in caveats.items()}
            fallbacks |= dict.fromkeys(np.flatnonzero(self._lacks_forecast).tolist(), LATEST_LOAD)
            return {cell: text for cell, text in fallbacks.items() if past.ages[cell]}
