"""The growth of each cell's busy-hour load, and the date on which it passes a threshold."""

from enum import StrEnum

import numpy as np
import pandas as pd

from edgesim.common.arrays import Array
from edgesim.common.growth_trend import MAX_TREND_WEEKS, GrowthTrend, fit_growth_trend
from edgesim.forecasting.busy_hours import BusyHours
from edgesim.readers.series.capacities import Capacities

DAYS_PER_YEAR = 365.25
MAX_PROJECTION_YEARS = 10
MIN_GROWTH_WEEKS = 3  # Two weeks would leave no residual from which to estimate the uncertainty.
DEFAULT_THRESHOLD = 0.8
DATE_COLUMNS = ["date", "earliest", "latest"]
_WEEKS_PER_YEAR = DAYS_PER_YEAR / 7
_MIN_DAYS_PER_WEEK = 4
_LAST_DAY_WEEKS = 3 / 7  # From the middle of the last week to its last day.


class ThresholdStatus(StrEnum):
    """Whether a cell's trend passes its threshold within `MAX_PROJECTION_YEARS`."""

    EXCEEDED = "exceeded"  # On the last day of the data.
    EXPECTED = "expected"  # Its whole interval passes it.
    POSSIBLE = "possible"  # A part of its interval passes it.
    UNLIKELY = "unlikely"
    UNKNOWN = "unknown"  # The cell has no trend or no capacity.


def _average_known(values: Array, axis: int | tuple[int, ...], min_count: int = 1) -> Array:
    """Return the mean without NaN, or NaN where fewer than `min_count` values are known."""
    counts = (~np.isnan(values)).sum(axis=axis)
    return np.asarray(np.nansum(values, axis) / np.where(counts >= min_count, counts, np.nan))


def _fit_busiest_weekday(daily_loads: Array, growth: float | None) -> GrowthTrend:
    """Return the trend of the load on each cell's busiest weekday. `growth` is per week."""
    week_count = min(-(-len(daily_loads) // 7), MAX_TREND_WEEKS)
    loads = daily_loads[-7 * week_count :]
    loads = np.pad(loads, [(7 * week_count - len(loads), 0), (0, 0)], constant_values=np.nan)
    log_loads = np.log(np.where(loads > 0, loads, np.nan)).reshape(week_count, 7, -1)
    effects = np.zeros(log_loads.shape[1:])
    for _ in range(3):  # Backfitting, so that a missing weekend does not raise its week's mean.
        weekly = _average_known(log_loads - effects, 1, _MIN_DAYS_PER_WEEK)
        effects = np.nan_to_num(_average_known(log_loads - weekly[:, None], 0))
        effects -= effects.mean(axis=0)
    trend = fit_growth_trend(weekly, MIN_GROWTH_WEEKS if growth is None else 1, growth)
    residual_variance = _average_known(np.square(log_loads - weekly[:, None] - effects), (0, 1))
    effect_variance = residual_variance / np.maximum((~np.isnan(weekly)).sum(axis=0) - 1, 1)
    effects -= np.outer(np.arange(-3, 4) / 7, trend.growth)
    # The largest of seven noisy effects is biased high, so they are shrunk towards 0.
    shrinkage = np.maximum(1 - effect_variance / (np.square(effects).mean(axis=0) + 1e-30), 0)
    trend.variance_coefficients[0] += shrinkage * effect_variance
    is_active = ~np.isnan(loads[-7:]).all(axis=0)
    level = trend.level + shrinkage * effects.max(axis=0)
    return trend._replace(level=np.where(is_active, level, np.nan))


def _find_crossing_days(excesses: Array, days: Array) -> Array:
    """Return the first day on which each column of `excesses` reaches 0, or NaN if none does."""
    is_reached, columns = excesses >= 0, np.arange(excesses.shape[1])
    after = is_reached.argmax(axis=0)
    before = np.maximum(after - 1, 0)
    low, high = excesses[before, columns], excesses[after, columns]
    fractions = -low / np.where(after > 0, high - low, np.inf)
    crossings = days[before] + fractions * (days[after] - days[before])
    return np.where(is_reached.any(axis=0), np.ceil(crossings.round(6)), np.nan)


class BusyHourGrowth:
    """The exponential trends of the busy-hour load on each cell's busiest weekday."""

    def __init__(
        self, busy_hours: BusyHours, cells: list[str], level: float, growth: float | None = None
    ) -> None:
        """`level` is the coverage of the intervals. A given yearly `growth` is not estimated."""
        weekly_growth = None if growth is None else float(np.log1p(growth)) / _WEEKS_PER_YEAR
        self._trend = _fit_busiest_weekday(busy_hours.loads, weekly_growth)
        self._cells, self._level = pd.array(cells, "str"), level
        self._last_date = busy_hours.first_date + np.timedelta64(len(busy_hours.loads) - 1, "D")
        self.loads: Array = np.exp(self._trend.level + self._trend.growth * _LAST_DAY_WEEKS)

    def build_growth_table(self) -> pd.DataFrame:
        margins = np.outer([0, -1, 1], self._trend.compute_growth_margins(self._level))
        margins[0] = 0  # It would be NaN for a single week.
        with np.errstate(over="ignore"):
            rates = np.expm1((self._trend.growth + margins) * _WEEKS_PER_YEAR)
        rates[:, np.isnan(self.loads)] = np.nan
        columns = dict(zip(["growth", "growth_low", "growth_high"], rates, strict=True))
        return pd.DataFrame({"cell": self._cells, "load": self.loads, **columns})

    def _find_threshold_days(self, threshold_loads: Array) -> list[Array]:
        """Return the days until the trend, its upper bound and its lower bound reach the loads."""
        trend, last_day = self._trend, MAX_PROJECTION_YEARS * DAYS_PER_YEAR
        days = np.r_[0, np.geomspace(1, last_day, 200)]
        weeks = days / 7 + _LAST_DAY_WEEKS
        excesses = trend.level + np.outer(weeks, trend.growth) - np.log(threshold_loads)
        deviations = np.sqrt(np.maximum(trend.compute_variances(weeks), 0))
        margins = trend.compute_critical_values(self._level) * deviations
        return [_find_crossing_days(excesses + margin, days) for margin in (0, margins, -margins)]

    def build_threshold_table(self, capacities: Capacities, threshold: float) -> pd.DataFrame:
        """Return the dates on which the cells reach `threshold` × capacity, the soonest first."""
        day_counts = self._find_threshold_days(threshold * capacities.loads)
        median, earliest, latest = day_counts
        utilisation = self.loads / capacities.loads
        has_interval = self._trend.degrees_of_freedom > 0
        conditions = {
            ThresholdStatus.UNKNOWN: np.isnan(utilisation),
            ThresholdStatus.EXCEEDED: median == 0,
            ThresholdStatus.EXPECTED: ~np.isnan(np.where(has_interval, latest, median)),
            ThresholdStatus.POSSIBLE: ~np.isnan(earliest),
        }
        dates = (pd.Timestamp(self._last_date) + pd.to_timedelta(days, "D") for days in day_counts)
        table = pd.DataFrame(
            {
                "cell": self._cells,
                "capacity": capacities.loads,
                "capacity_bps": capacities.rates_bps,
                "utilisation": utilisation,
                "status": np.select(
                    list(conditions.values()), list(conditions), ThresholdStatus.UNLIKELY
                ),
                **{
                    name: date.as_unit("ns") for name, date in zip(DATE_COLUMNS, dates, strict=True)
                },
            }
        )
        order = np.lexsort([-utilisation, earliest, median])
        return table.iloc[order].reset_index(drop=True)
