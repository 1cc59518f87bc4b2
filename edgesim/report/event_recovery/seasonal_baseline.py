"""The expected value of a ratio without an event, estimated from the periods before the event.

A ratio is given as its numerator and its denominator in each period. Times are period indices.
"""

import math

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type PeriodIndices = NDArray[np.int64]

MIN_HISTORY_PERIODS = 3  # Only periods with requests count.
_MAX_HISTORY_DAYS = 7
_MIN_DAILY_SLOTS, _MAX_DAILY_SLOTS = 4, 24
_RECENT_FRACTION = 1 / 8  # The final part of the history, which is tested for drift.
_DRIFT_SIGMAS = 2.5


def select_history(
    undisturbed: PeriodIndices, warmup_period_count: int, periods_per_day: float
) -> PeriodIndices:
    """Return the last of the `undisturbed` periods, to which the baseline is fitted.

    Their first half may contain a cold start, so it is used only after the warm-up, or to cover a
    full day, which shows the daily cycle.
    """
    count = max(len(undisturbed) - len(undisturbed) // 2, MIN_HISTORY_PERIODS)
    if warmup_period_count:
        count = max(count, int((undisturbed >= warmup_period_count).sum()))
    if len(undisturbed) * (1 - _RECENT_FRACTION) >= periods_per_day:
        count = max(count, math.ceil(periods_per_day / (1 - _RECENT_FRACTION)))
    max_count = max(math.ceil(_MAX_HISTORY_DAYS * periods_per_day), 2 * _MAX_HISTORY_DAYS)
    return undisturbed[-min(count, max_count) :]


class SeasonalBaseline:
    """A ratio's daily profile if `history` covers a day, and otherwise a constant level.

    Attributes:
        weight: The sum of the denominators that determine the level.
        recent_count: The number of periods at the end of the history that are tested for drift.
    """

    def __init__(
        self,
        numerators: FloatArray,
        denominators: FloatArray,
        history: PeriodIndices,
        periods_per_day: float,
        *,
        is_fraction: bool,
    ) -> None:
        self._numerators, self._denominators = numerators, denominators
        self._history, self._periods_per_day = history, periods_per_day
        self.weight = float(denominators[history].sum())
        self.recent_count = max(round(len(history) * _RECENT_FRACTION), 1)
        # A short history can underestimate the variance, so a fraction's is at least binomial.
        probability = (numerators[history].sum() + 1) / (self.weight + 2)
        self._min_variance = is_fraction * probability * (1 - probability)
        self._offset = 0.0
        self._is_seasonal = self._covers_full_day(history)
        self._fit_profile(history)
        self._residuals = numerators[history] - self.predict_ratios(history) * denominators[history]
        # In-sample residuals underestimate the noise, and the fitted levels add their own error.
        level_count = len(self._levels)
        self._variance_inflation = (len(history) + level_count) / (len(history) - level_count)
        self._correct_drift()

    def _covers_full_day(self, periods: PeriodIndices) -> bool:
        spans_day = bool(periods[-1] - periods[0] + 2 >= self._periods_per_day)
        return spans_day and self._count_slots(periods) >= _MIN_DAILY_SLOTS

    def _count_slots(self, periods: PeriodIndices) -> int:
        return min(int(self._periods_per_day), len(periods) // 3, _MAX_DAILY_SLOTS)

    def _compute_phases(self, periods: PeriodIndices) -> FloatArray:
        """Return the time of day of each period's midpoint, in [0, 1)."""
        return (periods + 0.5) / self._periods_per_day % 1

    def _fit_profile(self, periods: PeriodIndices) -> None:
        phases, denominators = self._compute_phases(periods), self._denominators[periods]
        slot_count = self._count_slots(self._history) if self._is_seasonal else 1
        slots = (phases * slot_count).astype(int)
        numerator_sums, phase_sums, weights = (
            np.bincount(slots, values)
            for values in (self._numerators[periods], denominators * phases, denominators)
        )
        has_data = weights > 0
        self._phases = phase_sums[has_data] / weights[has_data]
        self._levels = numerator_sums[has_data] / weights[has_data]

    def _correct_drift(self) -> None:
        """Shift the level to the recent periods if they differ significantly from the earlier."""
        earlier, recent = self._history[: -self.recent_count], self._history[-self.recent_count :]
        if self._is_seasonal and not self._covers_full_day(earlier):
            return
        self._fit_profile(earlier)
        denominators = self._denominators[recent]
        weight = denominators.sum()
        residuals = self._numerators[recent] - self.predict_ratios(recent) * denominators
        offset = residuals.sum() / weight
        threshold = _DRIFT_SIGMAS * math.sqrt(self.estimate_variance(1) / weight)
        if self.recent_count > 1 and abs(offset) > threshold:
            self._offset, self.weight = offset, float(weight)
        else:
            self._fit_profile(self._history)

    def predict_ratios(self, periods: PeriodIndices) -> FloatArray:
        levels = np.interp(self._compute_phases(periods), self._phases, self._levels, period=1)
        return np.maximum(levels + self._offset, 0)

    def estimate_variance(self, period_count: int) -> float:
        """Return the numerator's variance per unit of denominator, in blocks of `period_count`.

        It is estimated from the differences of successive blocks, which slow drift barely affects.
        """
        starts = np.arange(0, len(self._history), max(min(period_count, self.recent_count), 1))
        sums, weights = (
            np.add.reduceat(values, starts)
            for values in (self._residuals, self._denominators[self._history])
        )
        variances = np.diff(sums / weights) ** 2 / (1 / weights[1:] + 1 / weights[:-1])
        return self._variance_inflation * max(float(variances.mean()), self._min_variance)
