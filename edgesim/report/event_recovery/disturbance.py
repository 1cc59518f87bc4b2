"""CUSUM detection of the periods after an event in which a ratio is worse than its baseline."""

import math
from typing import NamedTuple

import numpy as np

from edgesim.common.metrics import METRICS, Unit
from edgesim.report.event_recovery.seasonal_baseline import (
    MIN_HISTORY_PERIODS,
    FloatArray,
    PeriodIndices,
    SeasonalBaseline,
)

# The values of the recovery table's column `status`.
NEVER_DROPPED, RECOVERED = "never dropped", "recovered"
NOT_RECOVERED, INSUFFICIENT_HISTORY = "not recovered", "too little history"

# The metrics that are analysed, with the deviation relative to the baseline that is tolerated.
TOLERANCES = {"hit_ratio": 0.05, "backhaul_load": 0.05, "latency_mean_s": 0.1, "failed_ratio": 0.1}

_DETECTION_SIGMAS = 4  # High, because many intervals are tested.
_MARGIN_SIGMAS = 2
_TAIL_SIGMAS = 1.5
_MIN_RECOVERED_FRACTION = 0.05  # Of the disturbance's length.


class ObservationWindow(NamedTuple):
    """The period indices over which an event is analysed."""

    start: int  # The period in which the event starts.
    event_stop: int  # The first period that is entirely after the event.
    stop: int  # The period in which the next event starts, or the period count.


class Disturbance(NamedTuple):
    status: str
    stop: int  # The index of the first period after the disturbance.
    # The numerator of each observed period according to the baseline. None without a baseline.
    expected: FloatArray | None = None


def _divide_sums(numerators: FloatArray, denominators: FloatArray) -> float:
    return float(numerators.sum() / denominators.sum()) if denominators.any() else math.nan


def _find_largest_rise(cusum: FloatArray, max_start: int) -> tuple[int, int]:
    """Return the indices between which `cusum` rises most, the first at most `max_start`."""
    start_values = np.where(np.arange(len(cusum)) <= max_start, cusum, np.inf)
    end = int((cusum - np.minimum.accumulate(start_values)).argmax())
    return int(start_values[: end + 1].argmin()), end


def _extend_rise(cusum: FloatArray, start: int, end: int, min_gap: int) -> int:
    """Return the first running maximum of `cusum` from `end` on that a long gap follows.

    A long gap has no new maximum for more than `min_gap` periods, and for more than the rise has
    lasted. So a later spike extends the rise only if it is near and outweighs the periods between.
    """
    peaks = start + np.flatnonzero(
        cusum[start:] > np.r_[-np.inf, np.maximum.accumulate(cusum[start:-1])]
    )
    peaks = peaks[peaks >= end]
    precedes_gap = np.r_[np.diff(peaks) > np.maximum(min_gap, peaks[:-1] - start), True]
    return int(peaks[precedes_gap.argmax()])


def detect_disturbance(
    metric: str,
    numerators: FloatArray,
    denominators: FloatArray,
    history: PeriodIndices,
    window: ObservationWindow,
    periods_per_day: float,
) -> Disturbance:
    """Compare `metric` in `window` with a baseline that is fitted to the periods `history`.

    `numerators` and `denominators` are the metric's counters in every period of the run.
    """
    history = history[denominators[history] > 0]
    if len(history) < MIN_HISTORY_PERIODS:
        return Disturbance(INSUFFICIENT_HISTORY, window.event_stop)
    is_fraction = METRICS[metric].unit is Unit.FRACTION
    baseline = SeasonalBaseline(
        numerators, denominators, history, periods_per_day, is_fraction=is_fraction
    )
    periods, event_length = np.arange(window.start, window.stop), window.event_stop - window.start
    weights = denominators[periods]
    expected = baseline.predict_ratios(periods) * weights
    degradation = -METRICS[metric].direction * (numerators[periods] - expected)
    margin = _MARGIN_SIGMAS * math.sqrt(baseline.estimate_variance(len(history)) / baseline.weight)
    excess = degradation - TOLERANCES[metric] * expected - margin * weights
    cusum, weight_sums = np.r_[0, excess.cumsum()], np.r_[0, weights.cumsum()]

    def is_significant(start: int, end: int) -> bool:
        weight = weight_sums[end] - weight_sums[start]
        threshold = _DETECTION_SIGMAS * math.sqrt(baseline.estimate_variance(end - start) * weight)
        return bool(cusum[end] > cusum[start] and degradation[start:end].sum() > threshold)

    # The rise must be significant near the event. One that accumulates much later is drift.
    start, end = _find_largest_rise(cusum[: event_length + 1 + baseline.recent_count], event_length)
    prefix_ends = [min(start + 2**power, end) for power in range((end - start).bit_length() + 1)]
    if not any(is_significant(start, prefix_end) for prefix_end in prefix_ends):
        return Disturbance(NEVER_DROPPED, window.start, expected)
    end = _extend_rise(cusum, start, end, baseline.recent_count)

    # Noise can end the rise just before the window does, so the rest must be significantly better.
    during, after, variance = slice(start, end), slice(end, None), baseline.estimate_variance(1)
    if len(periods) - end <= _MIN_RECOVERED_FRACTION * (end - start) or not weights[after].any():
        return Disturbance(NOT_RECOVERED, window.stop, expected)
    improvement = _divide_sums(degradation[during], weights[during])
    improvement -= _divide_sums(degradation[after], weights[after])
    standard_error = math.sqrt(variance * (1 / weights[during].sum() + 1 / weights[after].sum()))
    if improvement <= _MARGIN_SIGMAS * standard_error:
        return Disturbance(NOT_RECOVERED, window.stop, expected)

    # Noise can also extend the rise, so the longest tail that is not significant is removed.
    ends = np.arange(start + 1, end + 1)
    tail_sigmas = np.sqrt(variance * (weight_sums[end] - weight_sums[ends]))
    end = int(ends[(cusum[end] - cusum[ends] <= _TAIL_SIGMAS * tail_sigmas).argmax()])
    return Disturbance(RECOVERED, window.start + end, expected)


def compute_averages(
    disturbance: Disturbance, numerators: FloatArray, denominators: FloatArray, periods: slice
) -> tuple[float, float]:
    """Return the baseline and the actual ratio over `periods`, which start with the event."""
    if disturbance.expected is None:
        return math.nan, math.nan
    weights = denominators[periods]
    expected = disturbance.expected[: len(weights)]
    return _divide_sums(expected, weights), _divide_sums(numerators[periods], weights)
