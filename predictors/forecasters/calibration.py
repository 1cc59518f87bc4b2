"""Online calibration of prediction intervals, which keeps their coverage as loads drift."""

import numpy as np

import edgesim
from edgesim.common.arrays import Array

_RATE_PER_ROOT_LOAD = 0.05
_MAX_HORIZON_RATE = 1.0
_MIN_LOG_FACTOR, _MAX_LOG_FACTOR = -1.5, 3.0


class IntervalCalibrator:
    """One factor on all cells' margins.

    After n loads, log(factor) changes by rate·(share of loads outside − (1 − level)), where the
    rate is min(0.05·√n, `max_rate`).
    """

    def __init__(self, max_rate: float) -> None:
        self._max_rate, self._log_factor = max_rate, 0.0
        self._pending: tuple[int, Array, float] | None = None

    def record_intervals(self, past: edgesim.Loads, bounds: Array, level: float) -> None:
        """Store the 2 × steps × cells `bounds` after `past`, to score them once observed."""
        self._pending = len(past), bounds, level

    def update_factor(self, past: edgesim.Loads) -> float:
        """Score the recorded intervals of the steps that `past` includes, and return the factor."""
        if self._pending and self._pending[0] < len(past):
            (step, bounds, level), self._pending = self._pending, None
            low, high = bounds[:, : len(past) - step]
            rows = slice(step, step + len(low))
            loads, is_scored = past.values[rows], past.observed[rows] & (low < high)
            if count := np.count_nonzero(is_scored):
                miss_rate = np.count_nonzero(is_scored & ((loads < low) | (loads > high))) / count
                rate = min(_RATE_PER_ROOT_LOAD * count**0.5, self._max_rate)
                log_factor = self._log_factor + rate * (miss_rate - (1 - level))
                self._log_factor = min(max(log_factor, _MIN_LOG_FACTOR), _MAX_LOG_FACTOR)
        return float(np.exp(self._log_factor))


class HorizonCalibrator(IntervalCalibrator):
    """Calibrates the results of successive calls of `predict_horizon`."""

    def __init__(self) -> None:
        super().__init__(_MAX_HORIZON_RATE)

    def calibrate_forecast(self, past: edgesim.Loads, forecast: Array, level: float) -> Array:
        """Return `forecast` (the loads and both bounds) with calibrated bounds."""
        forecast = forecast[0] + (forecast - forecast[0]) * self.update_factor(past)
        self.record_intervals(past, forecast[1:], level)
        return np.asarray(forecast)
