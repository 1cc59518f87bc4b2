"""Prediction intervals for a forecaster that has none, from the errors of its earlier forecasts.

The size of an error is modelled as the product of three factors: of the cell, of the time of day
and of the lead in days. The bounds are quantiles of the errors divided by that product.
"""

from collections import deque

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.units import DAY_S
from edgesim.plugins.api.forecaster import Loads

_MAX_FORECASTS = 14
_PRIOR_ERROR_COUNT = 10  # It shrinks a factor with few errors towards 1.
_MIN_SCALE = 1e-300


def _get_hours(times_s: Array) -> Array:
    return np.asarray(times_s % DAY_S // 3600, np.int64)


def _estimate_factors(sizes: Array, counts: Array, groups: Array, group_count: int) -> Array:
    """Return the mean error of each group of rows, given each row's total size and count."""
    totals, group_counts = (np.bincount(groups, part, group_count) for part in (sizes, counts))
    return np.asarray((totals + _PRIOR_ERROR_COUNT) / (group_counts + _PRIOR_ERROR_COUNT))


class ErrorIntervals:
    """Stores the latest forecasts, and derives intervals from those of their steps that passed."""

    def __init__(self) -> None:
        self._forecasts: deque[tuple[int, Array]] = deque(maxlen=_MAX_FORECASTS)

    def __len__(self) -> int:
        return len(self._forecasts)

    def record_forecast(self, origin_step: int, loads: Array) -> None:
        """Store the forecast `loads`, which are steps × cells from the step `origin_step`."""
        self._forecasts.append((origin_step, loads))

    def compute_margins(self, past: Loads, times_s: Array, level: float) -> Array:
        """Return the offsets of both bounds for the steps after `past`: 2 × `times_s` × cells.

        A cell without any earlier error has NaN.
        """
        margins = np.full((2, len(times_s), past.cells), np.nan)
        if not self._forecasts:
            return margins
        passed = [(origin, loads[: len(past) - origin]) for origin, loads in self._forecasts]
        leads = np.concatenate([np.arange(len(loads)) for _, loads in passed])
        steps = leads + np.concatenate([np.full(len(loads), origin) for origin, loads in passed])
        errors = past.values[steps] - np.vstack([loads for _, loads in passed])
        is_known = past.observed[steps] & ~np.isnan(errors)
        errors[~is_known], cell_counts = 0, is_known.sum(axis=0)
        cell_scales = np.abs(errors).sum(axis=0) / np.where(cell_counts, cell_counts, np.nan)
        is_known &= cell_scales > 0
        if not is_known.any():
            return np.asarray(np.zeros_like(margins) * cell_scales)
        errors /= np.fmax(cell_scales, _MIN_SCALE)
        hours, days, counts = _get_hours(past.times[steps]), leads // past.day, is_known.sum(axis=1)
        sizes = np.abs(errors).sum(axis=1)
        hour_factors = _estimate_factors(sizes, counts, hours, 24)
        day_factors = _estimate_factors(sizes / hour_factors[hours], counts, days, days.max() + 1)
        scores = (errors / (hour_factors[hours] * day_factors[days])[:, None])[is_known]
        low, high = np.quantile(scores, [(1 - level) / 2, (1 + level) / 2], method="weibull")
        # Beyond the longest lead that has errors, they grow like those of a random walk.
        future_days = np.arange(len(times_s)) // past.day
        factors = day_factors[np.minimum(future_days, days.max())]
        factors *= np.sqrt(np.maximum((future_days + 1) / (days.max() + 1), 1))
        scales = np.outer(factors * hour_factors[_get_hours(times_s)], cell_scales)
        return np.asarray(np.multiply.outer([min(low, 0), max(high, 0)], scales))
