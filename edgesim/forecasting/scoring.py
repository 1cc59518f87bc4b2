"""Backtests a forecaster on a load series, and computes its error metrics."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.forecasting.driver import ForecastDriver
from edgesim.readers.series.load_series import LoadSeries

ERROR_COLUMNS = ["nrmse_mean", "nrmse_range", "mae"]
INTERVAL_COLUMNS = ["low", "high"]
DEFAULT_INTERVAL_LEVEL = 0.9
_MIN_OBSERVED_FRACTION = 0.25


def format_cells(names: list[str]) -> str:
    """Format a list of cell names for a message, with at most three of them shown."""
    names_text = ", ".join(map(quote_value, names[:3]))
    if len(names) == 1:
        return f"cell {names_text}"
    return f"{len(names):,} cells ({names_text}{', ...' * (len(names) > 3)})"


class FallbackCounter:
    """Counts the forecasts that did not come from a forecaster's own model."""

    def __init__(self) -> None:
        self._counts: dict[str, Counter[int]] = defaultdict(Counter)

    def count_fallbacks(self, driver: ForecastDriver, step_counts: Array) -> None:
        """Count the latest forecast of `driver`, which covers `step_counts` steps of each cell."""
        for cell, fallback in driver.get_fallbacks().items():
            if step_counts[cell]:
                self._counts[fallback][cell] += int(step_counts[cell])

    def build_diagnostics(self, forecaster_name: str, cell_names: list[str]) -> list[Diagnostic]:
        return [
            Diagnostic(
                DiagnosticCode.FORECAST_FALLBACK,
                f"{forecaster_name} used {fallback} for {counts.total():,} steps of "
                f"{format_cells([cell_names[index] for index in counts])}.",
                forecaster_name,
            )
            for fallback, counts in self._counts.items()
        ]


class ForecastLog:
    """One forecaster's forecasts by step and cell, and its prediction intervals if any."""

    def __init__(self, shape: tuple[int, ...], level: float = DEFAULT_INTERVAL_LEVEL) -> None:
        self.forecasts, self.fallbacks = np.full(shape, np.nan), FallbackCounter()
        self._level = level
        self.bounds: Array = np.zeros((0, *shape))  # The lower and the upper, once there are any.

    def record_forecast(self, driver: ForecastDriver, step_index: int, is_scored: Array) -> None:
        self.forecasts[step_index] = driver.predict_loads()
        if (bounds := driver.predict_interval(self._level)) is not None:
            if not len(self.bounds):
                self.bounds = np.full((2, *self.forecasts.shape), np.nan)
            self.bounds[:, step_index] = bounds
        self.fallbacks.count_fallbacks(driver, is_scored)

    def get_columns(self, step_indices: Array, cell_indices: Array) -> dict[str, Array]:
        return select_columns(self.forecasts, self.bounds, step_indices, cell_indices)


def select_columns(
    forecasts: Array, bounds: Array, step_indices: Array, cell_indices: Array
) -> dict[str, Array]:
    """Return the table columns for these elements of a `ForecastLog`'s arrays."""
    return {
        "predicted": forecasts[step_indices, cell_indices],
        **dict(zip(INTERVAL_COLUMNS, bounds[:, step_indices, cell_indices], strict=False)),
    }


class ForecasterOutput(NamedTuple):
    predictions: pd.DataFrame  # A row per cell and scored forecast.
    fallbacks: FallbackCounter
    future: pd.DataFrame | None = None  # A row per cell and step after the data's end.


class Backtest:
    """Fits each cell after its own training history, and scores its forecasts from then on."""

    def __init__(
        self, series: LoadSeries, history_step_count: int, refit_step_count: int | None = None
    ) -> None:
        """`refit_step_count` is the number of steps between refits, or None to fit only once."""
        self._refit_step_count = refit_step_count
        has_value = ~np.isnan(series.values)
        step_indices = np.arange(len(has_value))[:, None]
        self.series, self.fit_steps = series, has_value.argmax(axis=0) + history_step_count
        is_history = step_indices < self.fit_steps
        has_history = (has_value & is_history).sum(
            axis=0
        ) >= _MIN_OBSERVED_FRACTION * history_step_count
        self.fit_steps[~has_history] = -1
        self.is_scored = series.is_measured & ~is_history & has_history
        if not self._has_enough_data():
            raise self._create_history_error(history_step_count, has_value)
        self.first_step = int(self.fit_steps[has_history].min())
        self.diagnostics = []
        if unscored_cells := [
            series.cells[index] for index in np.flatnonzero(~self.is_scored.any(axis=0))
        ]:
            self.diagnostics.append(
                Diagnostic(
                    DiagnosticCode.CELLS_NOT_SCORED,
                    "Not scored, because the history is too short, mostly missing or followed by "
                    f"no data: {format_cells(unscored_cells)}.",
                    series.name,
                )
            )
        is_in_span = np.maximum.accumulate(has_value) & np.maximum.accumulate(has_value[::-1])[::-1]
        if imputed_count := np.count_nonzero(is_in_span & ~series.is_measured):
            self.diagnostics.append(
                Diagnostic(
                    DiagnosticCode.LOADS_IMPUTED,
                    f"{imputed_count:,} of {np.count_nonzero(is_in_span):,} loads are missing or "
                    "incomplete. They are imputed from earlier loads, and are not scored.",
                    series.name,
                )
            )

    def _has_enough_data(self) -> bool:
        return bool(self.is_scored.any())

    def _create_history_error(self, history_step_count: int, has_value: Array) -> InputError:
        period_ns = self.series.calendar.period_ns
        longest_ns, history_ns = (
            int(has_value.sum(axis=0).max()) * period_ns,
            history_step_count * period_ns,
        )
        prefix = (
            f"{self.series.name} has at most {units.format_approximate_duration(longest_ns)} of "
            "data per cell"
        )
        if longest_ns < units.parse_duration("7 d"):
            return InputError(
                f"{prefix}, which is less than a week. Provide at least a week for fitting, and "
                "further data for scoring.",
                ErrorCode.INSUFFICIENT_DATA,
            )
        return InputError(
            f"{prefix}. A history of {units.format_duration(history_ns)} is mostly missing, or "
            "leaves no data to score. Use a longer series, or a shorter --history of at least a "
            "week.",
            ErrorCode.INSUFFICIENT_DATA,
            key="history",
        )

    def _get_due_cells(self, step_index: int) -> Array:
        steps_since_fit = step_index - self.fit_steps
        is_due = (
            (steps_since_fit >= 0) & (steps_since_fit % self._refit_step_count == 0)
            if self._refit_step_count
            else steps_since_fit == 0
        )
        return np.flatnonzero(is_due & (self.fit_steps >= 0))

    def run_forecaster(
        self, driver: ForecastDriver, level: float, report_progress: Callable[[float], None]
    ) -> ForecasterOutput:
        """Return the scored forecasts of `driver`, whose intervals have the coverage `level`."""
        series, times_s = self.series, self.series.local_starts_s
        log = ForecastLog(series.values.shape, level)
        for step_index, is_scored in enumerate(self.is_scored):
            driver.fit_cells(self._get_due_cells(step_index))
            if is_scored.any():
                log.record_forecast(driver, step_index, is_scored)
                report_progress(step_index / len(self.is_scored))
            driver.append_observation(series.values[step_index], times_s[step_index + 1])
        return ForecasterOutput(self._build_prediction_table(log), log.fallbacks)

    def _build_prediction_table(self, log: ForecastLog) -> pd.DataFrame:
        series, (cell_indices, step_indices) = self.series, np.nonzero(self.is_scored.T)
        return pd.DataFrame(
            {
                "cell": pd.array(series.cells, "str").take(cell_indices),
                "time": series.calendar.to_timestamps(series.starts_ns[step_indices]),
                "actual": series.values[step_indices, cell_indices],
                **log.get_columns(step_indices, cell_indices),
            }
        )


def compute_scores(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return the errors of each cell. An NRMSE is NaN if the loads' mean or range is zero."""
    errors = predictions["predicted"] - predictions["actual"]
    by_cell = predictions.assign(squared=errors**2, absolute=errors.abs()).groupby(
        "cell", sort=False
    )
    rmse, actual = by_cell["squared"].mean() ** 0.5, by_cell["actual"]
    mean, load_range = actual.mean().abs(), actual.max() - actual.min()
    columns = [
        rmse / mean.where(mean > 0),
        rmse / load_range.where(load_range > 0),
        by_cell["absolute"].mean(),
    ]
    table = pd.DataFrame(dict(zip(ERROR_COLUMNS, columns, strict=True)))
    if "low" in predictions:
        widths = predictions["high"] - predictions["low"]
        is_covered = predictions["actual"].between(predictions["low"], predictions["high"])
        means = pd.DataFrame(
            {"coverage": is_covered.astype(float).where(widths.notna()), "width": widths}
        )
        table = table.join(means.groupby(predictions["cell"], sort=False).mean())
        table["width"] /= mean.where(mean > 0)
    return table.reset_index()


def concatenate_tables(tables: Iterable[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    """Concatenate `tables`, with `columns` first and any prediction interval columns after them."""
    parts = list(tables)
    table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=columns)
    return table[[*columns, *table.columns.difference(columns, sort=False)]]
