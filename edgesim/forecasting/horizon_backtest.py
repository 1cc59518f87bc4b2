"""Backtests forecasts of many steps from each midnight, and forecasts the steps after the data."""

import contextlib
from collections.abc import Callable
from typing import override

import numpy as np
import pandas as pd

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError, PluginError
from edgesim.forecasting.driver import ForecastDriver
from edgesim.forecasting.error_intervals import ErrorIntervals
from edgesim.forecasting.scoring import (
    INTERVAL_COLUMNS,
    Backtest,
    FallbackCounter,
    ForecasterOutput,
    format_cells,
)
from edgesim.readers.series.load_series import LoadSeries

MAX_HORIZON_STEPS = 100_000
MAX_FUTURE_ROWS = 20_000_000  # For each model.
# If overlapping forecasts would exceed either limit, only some midnights are origins.
_MAX_OVERLAPPING_STEPS = 10_000
_MAX_OVERLAPPING_ROWS = 2_000_000
_HINDCAST_COUNT = 7
_FORECAST_COLUMNS = ["predicted", *INTERVAL_COLUMNS]


class _IntervalForecaster:
    """Requests forecasts from a driver, and adds intervals if its forecaster gives none."""

    def __init__(self, driver: ForecastDriver, level: float) -> None:
        self._driver, self._level, self._intervals = driver, level, ErrorIntervals()

    def _record_hindcasts(self, step_count: int) -> None:
        """Forecast from the same time of earlier days, since the first interval needs errors."""
        past = self._driver.past
        first_origin = max(
            len(past) - _HINDCAST_COUNT * past.day, len(past) - int(past.ages.max()) + 1
        )
        for origin in reversed(range(len(past) - past.day, first_origin - 1, -past.day)):
            # A forecaster may require a week of history, which an earlier origin can lack.
            with contextlib.suppress(PluginError), self._driver.rewind_history(origin):
                forecast = self._driver.predict_steps(
                    past.times[origin:-1][:step_count], self._level
                )
                self._intervals.record_forecast(origin, forecast[0])

    def predict_steps(self, times_s: Array) -> Array:
        """Return the loads, the lower bounds and the upper bounds, each `times_s` × cells."""
        driver = self._driver
        forecast = driver.predict_steps(times_s, self._level)
        if len(forecast) > 1:
            return forecast
        if not self._intervals:
            self._record_hindcasts(len(times_s))
        margins = self._intervals.compute_margins(driver.past, times_s, self._level)
        self._intervals.record_forecast(len(driver.past), forecast[0])
        return np.concatenate([forecast, np.maximum(forecast + margins, driver.lower_bounds)])


def _validate_horizon(series: LoadSeries, step_count: int) -> None:
    period_ns, cell_count = series.calendar.period_ns, len(series.cells)
    max_step_count = min(MAX_HORIZON_STEPS, MAX_FUTURE_ROWS // cell_count)
    max_step_count = min(max_step_count, 10 * 366 * units.DAY // period_ns)
    if step_count > max_step_count:
        raise InputError(
            f"horizon is {units.format_duration(step_count * period_ns)}, but the limit for "
            f"{cell_count:,} cells at a period of {units.format_duration(period_ns)} is "
            f"{units.format_approximate_duration(max_step_count * period_ns)}. Use a shorter "
            "horizon or a longer period. Threshold dates do not depend on the horizon.",
            ErrorCode.LIMIT_EXCEEDED,
            key="horizon",
        )


class HorizonBacktest(Backtest):
    """A backtest whose forecasts start at local midnights, called origins.

    Attributes:
        origins: The steps at which a scored forecast starts.
        scored_step_count: The length of those forecasts. It is the horizon, or less in short data.
    """

    def __init__(
        self,
        series: LoadSeries,
        history_step_count: int,
        refit_step_count: int | None,
        horizon_step_count: int,
    ) -> None:
        _validate_horizon(series, horizon_step_count)
        super().__init__(series, history_step_count, refit_step_count)
        period_ns = series.calendar.period_ns
        self._steps_per_day = units.DAY // period_ns
        self._future_starts_ns = series.starts_ns[-1] + period_ns * np.arange(horizon_step_count)
        self.origins, self.scored_step_count = self._select_origins(horizon_step_count)
        if not len(self.origins):
            self._add_diagnostic(
                DiagnosticCode.HORIZON_NOT_SCORED,
                "No midnight follows the history, so the forecasts of the future are not "
                "backtested.",
            )
        elif self.scored_step_count < horizon_step_count:
            self._add_diagnostic(
                DiagnosticCode.HORIZON_NOT_SCORED,
                "The data after the history is shorter than the horizon, so only the first "
                f"{units.format_duration(self.scored_step_count * period_ns)} are backtested.",
            )
        self._is_active = series.is_measured[-7 * self._steps_per_day :].any(axis=0)
        if names := [series.cells[index] for index in np.flatnonzero(~self._is_active)]:
            self._add_diagnostic(
                DiagnosticCode.CELLS_WITHOUT_FUTURE,
                "No forecast of the future, because the last week has no load: "
                f"{format_cells(names)}.",
            )

    def _add_diagnostic(self, code: DiagnosticCode, message: str) -> None:
        self.diagnostics.append(Diagnostic(code, message, self.series.name))

    @override
    def _has_enough_data(self) -> bool:
        return bool(((self.fit_steps >= 0) & (self.fit_steps <= len(self.is_scored))).any())

    def _select_origins(self, step_count: int) -> tuple[Array, int]:
        """Return the origins of the forecasts that end within the data, and their length."""
        end, days = len(self.is_scored), self.series.local_starts_s[:-1] // units.DAY_S
        origins = np.unique(days, return_index=True)[1]
        if not len(origins := origins[origins >= self.first_step]):
            return origins, 0
        if step_count > (available_count := int(end - origins[0])):
            # Half of the span leaves several origins, of which the later have more history.
            day_count = max(available_count // 2 // self._steps_per_day, 1)
            step_count = min(day_count * self._steps_per_day, available_count)
        origins = origins[origins + step_count <= end]
        max_total = min(_MAX_OVERLAPPING_STEPS, _MAX_OVERLAPPING_ROWS // len(self.series.cells))
        stride = min(-(-len(origins) * step_count // max_total), step_count // self._steps_per_day)
        if stride > 1:
            self._add_diagnostic(
                DiagnosticCode.ORIGINS_SAMPLED,
                f"The backtest starts a forecast every {stride} days, which limits its size.",
            )
        return origins[::-1][:: max(stride, 1)][::-1], step_count

    def _get_scored_mask(self, origin: int) -> Array:
        """Return which steps and cells of the forecast from `origin` are scored."""
        is_scored = self.is_scored[origin : origin + self.scored_step_count]
        return np.asarray(is_scored & (self.fit_steps <= origin))

    @override
    def run_forecaster(
        self, driver: ForecastDriver, level: float, report_progress: Callable[[float], None]
    ) -> ForecasterOutput:
        series, times_s = self.series, self.series.local_starts_s
        forecaster, fallbacks = _IntervalForecaster(driver, level), FallbackCounter()
        forecasts = np.empty((3, len(self.origins), self.scored_step_count, len(series.cells)))
        origin_indices = {origin: index for index, origin in enumerate(self.origins.tolist())}
        for step, loads in enumerate(series.values):
            driver.fit_cells(self._get_due_cells(step))
            if step in origin_indices:
                step_times_s = times_s[step : step + self.scored_step_count]
                forecasts[:, origin_indices[step]] = forecaster.predict_steps(step_times_s)
                fallbacks.count_fallbacks(driver, self._get_scored_mask(step).sum(axis=0))
                report_progress(step / len(series.values))
            driver.append_observation(loads, times_s[step + 1])
        driver.fit_cells(np.flatnonzero(self._is_active & (driver.past.ages > driver.past.day)))
        future = forecaster.predict_steps(series.calendar.to_local_seconds(self._future_starts_ns))
        fallbacks.count_fallbacks(driver, self._is_active * future.shape[1])
        return ForecasterOutput(
            self._build_horizon_table(forecasts), fallbacks, self._build_future_table(future)
        )

    def _build_horizon_table(self, forecasts: Array) -> pd.DataFrame:
        series = self.series
        masks = np.array([self._get_scored_mask(origin) for origin in self.origins], bool)
        cells, indices, leads = np.nonzero(masks.reshape(forecasts.shape[1:]).transpose(2, 0, 1))
        origins = self.origins[indices]
        return pd.DataFrame(
            {
                "cell": pd.array(series.cells, "str").take(cells),
                "time": series.calendar.to_timestamps(series.starts_ns[origins + leads]),
                "actual": series.values[origins + leads, cells],
                **dict(zip(_FORECAST_COLUMNS, forecasts[:, indices, leads, cells], strict=True)),
                "origin": series.calendar.to_timestamps(series.starts_ns[origins]),
                "lead": leads + 1,
            }
        )

    def _build_future_table(self, forecast: Array) -> pd.DataFrame:
        cells, steps = np.nonzero(np.broadcast_to(self._is_active, forecast.shape[1:]).T)
        return pd.DataFrame(
            {
                "cell": pd.array(self.series.cells, "str").take(cells),
                "time": self.series.calendar.to_timestamps(self._future_starts_ns[steps]),
                **dict(zip(_FORECAST_COLUMNS, forecast[:, steps, cells], strict=True)),
            }
        )
