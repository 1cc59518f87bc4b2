"""For `auto`: the forecast of many steps at once, from whole local days and a growth trend."""

from statistics import NormalDist

import numpy as np

import edgesim
from edgesim.common.arrays import Array
from edgesim.common.growth_trend import MAX_TREND_WEEKS, fit_growth_trend
from edgesim.common.units import DAY_S, FIRST_MONDAY_S
from edgesim.predictors.forecasters.day_forecast import forecast_days

_MIN_DAYS, _MAX_DAYS = 2, 42
_BLOCK_CELL_COUNT = 256  # Cells are forecast in blocks, which bounds the memory.
_MIN_TREND_WEEKS = 5
_TREND_CONFIDENCE = 0.9  # Growth that is not significant at this level is not extrapolated.
_UNKNOWN_GROWTH_DEVIATION = 0.01  # Of the log load per week, for a cell without a trend.


def _estimate_growth(past: edgesim.Loads, weeks: Array) -> tuple[Array, Array]:
    """Return each cell's growth of the log load per step, and the log level's uncertainty.

    The latter is a standard deviation for each of `weeks` ahead and each cell. It excludes the
    first week's, which the intervals of `forecast_days` contain.
    """
    growth, weeks = np.zeros(past.cells), np.maximum(weeks, 1)
    deviations = np.outer(weeks - 1, np.full(past.cells, _UNKNOWN_GROWTH_DEVIATION))
    if (week_count := min(len(past) // past.week, MAX_TREND_WEEKS)) < _MIN_TREND_WEEKS:
        return growth, deviations
    rows, shape = slice(-week_count * past.week, None), (week_count, past.week, past.cells)
    means = past.values[rows].reshape(shape).mean(axis=1)
    is_usable = (past.observed[rows].reshape(shape).mean(axis=1) > 0.5) & (means > 0)
    trend = fit_growth_trend(np.log(np.where(is_usable, means, np.nan)), _MIN_TREND_WEEKS)
    margins = trend.compute_growth_margins(_TREND_CONFIDENCE)
    is_growing = np.abs(trend.growth) > margins
    growth[is_growing] = (
        trend.growth[is_growing] - margins[is_growing] ** 2 / trend.growth[is_growing]
    )
    variances = trend.compute_variances(weeks) - trend.compute_variances(np.ones(1))
    deviations = np.where(np.isnan(variances), deviations, np.sqrt(np.maximum(variances, 0)))
    return growth / past.week, deviations


def _forecast_cells(
    loads: Array, observed: Array, first_day: int, steps_per_day: int, step_count: int, level: float
) -> Array:
    """Return the mean and the bounds of the `step_count` steps after `loads`.

    `loads` and `observed` are steps × cells, from the midnight of `first_day` since 1970.
    """
    day_count, known_count = divmod(len(loads), steps_per_day)
    end, shape = day_count * steps_per_day, (day_count, steps_per_day, -1)
    future_day_count = 1 if known_count else -(-step_count // steps_per_day)
    forecast = forecast_days(
        loads[:end].reshape(shape),
        observed[:end].reshape(shape),
        loads[end:],
        (first_day - FIRST_MONDAY_S // DAY_S) % 7,
        future_day_count,
        level,
    )[:, known_count:]
    if (remaining_count := step_count - forecast.shape[1]) <= 0:
        return forecast[:, :step_count]
    # The forecast completes the current day, so that its known loads inform the later days.
    loads = np.vstack([loads, forecast[0]])
    observed = np.pad(observed, [(0, forecast.shape[1]), (0, 0)])
    later = _forecast_cells(loads, observed, first_day, steps_per_day, remaining_count, level)
    return np.hstack([forecast, later])


def forecast_horizon(past: edgesim.Loads, times_s: Array, level: float) -> Array:
    """Return the mean, the lower bound and the upper bound, each `times_s` × cells.

    A cell with under two whole days has NaN.
    """
    # Slots count periods of the local clock. A clock change repeats or skips some.
    past_slots = np.maximum.accumulate(past.times // past.period).astype(np.int64)
    end_slot, target_slots = past_slots[-1], (times_s // past.period).astype(np.int64)
    leads = np.maximum(target_slots - end_slot, 0)
    growth, trend_deviations = _estimate_growth(past, leads / past.week)
    first_days = -(-past_slots[len(past) - past.ages] // past.day)
    first_days = np.maximum(first_days, end_slot // past.day - _MAX_DAYS)
    forecast = np.full((3, len(times_s), past.cells), np.nan)
    for first_day in np.unique(first_days[first_days <= end_slot // past.day - _MIN_DAYS]).tolist():
        slots = np.arange(first_day * past.day, end_slot)
        rows = np.searchsorted(past_slots, slots, "right")[:, None] - 1
        cells = np.flatnonzero(first_days == first_day)
        minimum = np.fmin.reduce(past.values[rows[0, 0] :, cells])
        is_constant = minimum == np.fmax.reduce(past.values[rows[0, 0] :, cells])
        forecast[..., cells[is_constant]], cells = minimum[is_constant], cells[~is_constant]
        block_count = -(-len(cells) // _BLOCK_CELL_COUNT)
        for block in np.array_split(cells, block_count) if block_count else ():
            loads = past.values[rows, block] * np.exp(np.outer(end_slot - slots, growth[block]))
            forecast[..., block] = _forecast_cells(
                loads, past.observed[rows, block], first_day, past.day, leads.max() + 1, level
            )[:, leads] * np.exp(np.outer(leads, growth[block]))
    mean, signs = forecast[0], np.array([-1, 1])[:, None, None]
    trend_margins = mean * np.expm1(
        signs * NormalDist().inv_cdf((1 + level) / 2) * trend_deviations
    )
    forecast[1:] = mean + signs * np.hypot(forecast[1:] - mean, trend_margins)
    return forecast
