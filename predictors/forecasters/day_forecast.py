"""For `auto`: the forecast of the days after some complete days, with prediction intervals.

Loads are days × steps of a day × cells. They are modelled after a power transform, which makes
their noise nearly independent of their level.
"""

from typing import NamedTuple, Self

import numpy as np

from edgesim.common.arrays import Array
from edgesim.predictors.forecasters.day_process import FORECAST_DAY_COUNT, DayProcess

_POWER = 0.1
_POWER_OFFSET = 0.05  # Relative to the mean load.
# The limits are in mean absolute residuals. Bursts are more common than dips, and recur less.
_DIP_LIMIT, _BURST_LIMIT = 4, 2
_ANOMALY_THRESHOLD = 1.5
_LEVEL_LIMIT = 3
_AUTOREGRESSION_LIMIT = 5
_ANOMALY_PERSISTENCE, _ANOMALY_DECAY = 0.2, 0.7  # To the next day, and to each further one.
_MEAN_QUANTILE = 0.97  # Loads are limited to it, so that one burst does not raise every forecast.
_MAX_MEAN_RATIO = 30
_LEVEL_DECAY = 0.75  # Per day.
_AUTOREGRESSION_PENALTY = 50
_AUTOREGRESSION_HOURS = 8  # The latest residuals affect the forecast for this long.
_RESIDUAL_WINDOW_HOURS = (0, 3, 12)  # The regressors are means over these; 0 is one step.
_POOLED_PROFILE_DAYS = 7  # The weight of all cells' noise profile in that of one cell.
# The residuals come from the days that selected the variances, so they are too small.
_INTERVAL_INFLATION = 1.08
_MIN_SCALE = 1e-9


class _PowerScale(NamedTuple):
    """Each cell's map from a load to ((load − offset) / unit + 0.05)^0.1 − centre."""

    offset: Array
    unit: Array
    centre: Array

    @classmethod
    def from_loads(cls, loads: Array) -> Self:
        offset = np.minimum(loads.min(axis=(0, 1)), 0)
        unit = loads.mean(axis=(0, 1)) - offset
        scale = cls(offset, np.where(unit > 0, unit, 1), np.zeros_like(unit))
        return scale._replace(centre=scale.transform(loads).mean(axis=(0, 1)))

    def transform(self, loads: Array) -> Array:
        ratios = np.maximum(loads - self.offset, 0) / self.unit + _POWER_OFFSET
        return np.asarray(ratios**_POWER - self.centre)

    def inverse_transform(self, values: Array) -> Array:
        ratios = np.maximum(values + self.centre, 0) ** (1 / _POWER) - _POWER_OFFSET
        return np.asarray(ratios * self.unit + self.offset)


def _count_steps(hours: float, steps_per_day: int) -> int:
    return max(round(hours * steps_per_day / 24), 1)


def _smooth_hours(values: Array) -> Array:
    """Return circular moving averages over three hours. Steps are on the second last axis."""
    radius = values.shape[-2] // 16
    shifts = np.unique(np.linspace(-radius, radius, 9).round().astype(int))
    return np.asarray(sum(np.roll(values, shift, axis=-2) for shift in shifts) / len(shifts))


def _clip_outliers(scores: Array) -> Array:
    """Clip the standardised residuals `scores`, but not a burst that an adjacent day shares."""
    smoothed = np.pad(_smooth_hours(scores), [(1, 1), (0, 0), (0, 0)]).clip(0)
    return np.asarray(
        scores.clip(-_DIP_LIMIT, _BURST_LIMIT + 2 * np.maximum(smoothed[:-2], smoothed[2:]))
    )


def _extrapolate_anomaly(last_scores: Array, day_count: int) -> Array:
    """Return the part of the last day's large residuals that recurs on each of the next days."""
    smoothed = _smooth_hours(last_scores)
    excess = smoothed - smoothed.clip(-_ANOMALY_THRESHOLD, _ANOMALY_THRESHOLD)
    shares = _ANOMALY_PERSISTENCE * _ANOMALY_DECAY ** np.arange(day_count)
    return np.asarray(np.multiply.outer(shares, excess))


def _estimate_noise(residuals: Array, observed: Array) -> Array:
    """Return the mean absolute residual by step of the day and cell, smoothed over three hours."""
    day_count, _, cell_count = residuals.shape
    sizes = np.abs(residuals) + _MIN_SCALE
    cell_means = np.average(sizes, axis=(0, 1), weights=observed + _MIN_SCALE)
    profiles = np.where(observed, sizes / cell_means, 1).mean(axis=0)
    profiles = _smooth_hours(profiles)
    pooled = (profiles.sum(axis=1, keepdims=True) + 1) / (cell_count + 1)
    cell_weight = day_count / (day_count + _POOLED_PROFILE_DAYS)
    return np.asarray(cell_means * (cell_weight * profiles + (1 - cell_weight) * pooled))


def _estimate_level_shift(scores: Array, noise: Array) -> Array:
    """Return each cell's recent mean residual, given the residuals' `scores` in units of `noise`.

    The process weights all hours equally, although the least noisy reveal a new level best.
    """
    day_weights = _LEVEL_DECAY ** np.arange(len(scores))[::-1]
    residuals = np.average(scores, axis=0, weights=day_weights) * noise
    return np.asarray(np.average(residuals, axis=0, weights=noise**-2.0))


def _estimate_mean_ratios(loads: Array, fitted: Array) -> Array:
    """Return the factor by which each cell's mean load exceeds the mean of its `fitted` loads.

    The inverse of a mean of transformed loads is too low, and more so for noisy or sparse loads.
    """
    limits = np.quantile(loads, _MEAN_QUANTILE, axis=(0, 1))
    totals = np.minimum(loads, limits).sum(axis=(0, 1))
    fitted_totals = fitted.clip(0, limits).sum(axis=(0, 1))
    ratios = totals / np.where(fitted_totals > 0, fitted_totals, np.inf)
    return np.asarray(ratios.clip(1, _MAX_MEAN_RATIO))


def _extrapolate_residuals(residuals: Array, steps_per_day: int) -> tuple[Array, Array]:
    """Return the next standardised `residuals` by step and cell, and each step's relative error.

    Each lead has one ridge regression for all cells, on the means of the latest residuals.
    """
    residuals = residuals.clip(-_AUTOREGRESSION_LIMIT, _AUTOREGRESSION_LIMIT)
    windows = [_count_steps(hours, steps_per_day) for hours in _RESIDUAL_WINDOW_HOURS]
    sums, first = residuals.cumsum(axis=0), max(windows)
    means = np.stack([(sums[first:] - sums[first - size : -size]) / size for size in windows], -1)
    lead_count = _AUTOREGRESSION_HOURS * steps_per_day // 24
    regressors = means[: len(means) - lead_count].reshape(-1, len(windows))
    gram = regressors.T @ regressors + _AUTOREGRESSION_PENALTY * np.eye(len(windows))
    forecasts, errors = np.empty((lead_count, residuals.shape[1])), np.empty(lead_count)
    for lead in range(lead_count):
        targets = residuals[first + lead + 1 :].ravel()[: len(regressors)]
        weights = np.linalg.solve(gram, products := targets @ regressors)
        forecasts[lead] = means[-1] @ weights
        errors[lead] = np.sqrt(1 - products @ weights / (targets @ targets + _MIN_SCALE))
    return forecasts, errors


def forecast_days(
    loads: Array,
    observed: Array,
    latest_loads: Array,
    first_weekday: int,
    day_count: int,
    level: float,
) -> Array:
    """Return the mean, the lower bound and the upper bound, each steps × cells.

    The steps are those of the `day_count` days after `loads`. `latest_loads` are the known first
    steps of those days, which the result repeats as its mean. `observed` is False where `loads`
    is imputed, and `level` is the coverage of the bounds.
    """
    _, steps_per_day, cell_count = loads.shape
    scale = _PowerScale.from_loads(loads)
    days = scale.transform(loads)
    process = DayProcess(days, first_weekday)
    residuals = process.compute_residuals(days)
    noise = _estimate_noise(residuals, observed)
    scores = residuals / noise
    fitted = scale.inverse_transform(days - residuals)
    days -= residuals - _clip_outliers(scores) * noise
    indices = np.arange(day_count)
    indices = np.minimum(indices, FORECAST_DAY_COUNT - 7 + indices % 7)
    centres = process.predict_days(days, day_count)[indices].reshape(-1, cell_count)
    centres += _estimate_level_shift(scores.clip(-_LEVEL_LIMIT, _LEVEL_LIMIT), noise)
    centres += (_extrapolate_anomaly(scores[-1], day_count) * noise).reshape(-1, cell_count)
    spreads = (noise * process.error_ratios[indices, None]).reshape(-1, cell_count)

    known = slice(len(latest_loads))
    latest_scores = (scale.transform(latest_loads) - centres[known]) / noise[known]
    next_scores, relative_errors = _extrapolate_residuals(
        np.vstack([scores.reshape(-1, cell_count), latest_scores]), steps_per_day
    )
    steps = np.arange(known.stop, min(known.stop + len(next_scores), len(centres)))
    centres[steps] += next_scores[: len(steps)] * noise[steps % steps_per_day]
    spreads[steps] *= relative_errors[: len(steps), None]

    ratios = _estimate_mean_ratios(loads - scale.offset, fitted - scale.offset)
    means = scale.offset + (scale.inverse_transform(centres) - scale.offset) * ratios
    means[known] = latest_loads
    tails = [(1 - level) / 2, (1 + level) / 2]
    quantiles = np.quantile(scores[observed] if observed.any() else scores, tails)
    margins = np.multiply.outer(quantiles * _INTERVAL_INFLATION, spreads)
    low, high = scale.inverse_transform(centres + margins)
    return np.array([means, np.minimum(low, means), np.maximum(high, means)])
