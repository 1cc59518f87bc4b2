"""For `auto`: a cell's latest day of loads, and the same hours of its other (reference) days.

A sample is one cell at one target step. Samples are on the last axis of every array.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

import edgesim
from edgesim.common.arrays import Array
from edgesim.common.units import DAY_S

LAG_COUNT = 24
LEAD_COUNT = 2  # A reference day is also read after the target hour.
_MAX_REFERENCE_DAYS = 21
_LOG_OFFSET = 0.2  # Relative to the mean load. It keeps the logarithm of a zero load finite.
_HALF_LIFE_DAYS = 14
_OTHER_DAY_TYPE_WEIGHT = 0.05  # Of a working day for a weekend, and the reverse.
_OUTLIER_FACTOR = 3  # Relative to a typical day's peak.
_IMPUTED_WEIGHT = 0.1  # Of a day whose load at the target hour was imputed.


class LogScale(NamedTuple):
    """Each sample's map from a load to log((load − offset) / unit + 0.2)."""

    minimum: Array  # Of the loads in the sample's windows.
    maximum: Array
    offset: Array
    unit: Array

    def transform(self, loads: Array) -> Array:
        ratios = ((loads - self.offset) / self.unit).astype(np.float32)
        return np.asarray(np.log(ratios + _LOG_OFFSET))

    def inverse_transform(self, log_loads: Array) -> Array:
        """Return loads, clipped to the observed range extended by its width on either side."""
        ratios = np.exp(np.minimum(log_loads, 50), dtype=float) - _LOG_OFFSET
        loads, span = ratios * self.unit + self.offset, self.maximum - self.minimum
        return np.asarray(loads.clip(self.minimum - span, self.maximum + span))


class DayWindows(NamedTuple):
    """The windows of some samples, as log loads with the newest first."""

    latest: Array  # The `LAG_COUNT` loads before the target step.
    references: Array  # Per day: `LEAD_COUNT` later loads, the target hour, `LAG_COUNT` earlier.
    weights: Array  # Per day, by its recency and day type. 0 if it is not usable.
    weekday_weights: Array  # Per day, 0 unless it is the target's day of the week.
    scale: LogScale


@cache
def _compute_offsets(steps_per_day: int) -> Array:
    """Return, per load of a reference window, the steps before the target that it averages.

    With steps under an hour, the loads cover intervals of increasing length, each sampled at three
    points.
    """
    if steps_per_day <= LAG_COUNT:
        return np.arange(-LEAD_COUNT, LAG_COUNT + 1)[:, None]
    lags = np.arange(LAG_COUNT + 1)
    edges = 1 + lags + np.rint((steps_per_day - LAG_COUNT) * (lags / LAG_COUNT) ** 4)
    steps_per_hour = steps_per_day // 24
    starts = np.r_[-steps_per_hour - 1, -(steps_per_hour // 3) - 1, 0, edges[:-1]]
    widths = np.diff(starts, append=edges[-1])
    return np.asarray(np.floor(starts[:, None] + widths[:, None] * [1 / 6, 1 / 2, 5 / 6]), int)


def _count_required_steps(past: edgesim.Loads) -> int:
    """Return the steps of history that a reference day needs before the target hour."""
    return max(past.day // 4, 1)


def _select_reference_days(past: edgesim.Loads, steps: Array) -> Array:
    """Return days × `steps`: how many days before the step each reference day is.

    A training step that lacks earlier days takes later ones, which are negative. It then has as
    many reference days as the steps that will be forecast.
    """
    days_ago = np.arange(1, min(_MAX_REFERENCE_DAYS, len(past) // past.day) + 1)[:, None]
    history_steps = steps - (len(past) - past.ages.max()) - _count_required_steps(past)
    earlier_count = history_steps // past.day
    return np.asarray(np.where(days_ago <= earlier_count, days_ago, earlier_count - days_ago - 1))


def _read_backfilled_rows(
    values: Array, rows: Array, opening_steps: Array, steps_per_day: int
) -> Array:
    """Return `values[rows]`, repeating each cell's first day for the time before it opened."""
    loads = values[np.where(rows < 0, rows % steps_per_day, rows)]
    if len(late_cells := np.flatnonzero(opening_steps > max(rows.min(), 0))):
        ages = rows[..., None] - opening_steps[late_cells]
        cell_rows = opening_steps[late_cells] + np.where(ages < 0, ages % steps_per_day, ages)
        cell_rows = cell_rows.clip(max=len(values) - 1)
        loads[..., late_cells] = np.nan_to_num(values[cell_rows, late_cells])
    return np.asarray(loads)


def _find_reference_rows(past: edgesim.Loads, steps: Array, days_ago: Array) -> Array:
    """Return the rows that are `days_ago` before `steps` by the local clock."""
    rows, end = steps - days_ago * past.day, len(past)
    elapsed = np.rint((past.times[steps] - past.times[rows.clip(0, end)]) / past.period)
    clock_changes = elapsed.astype(int) - days_ago * past.day
    return np.asarray(rows + clock_changes * ((rows >= 0) & (rows < end)))


def _compute_calendar_weights(past: edgesim.Loads, steps: Array, days_ago: Array) -> Array:
    """Return the calendar's factors of `DayWindows.weights` and `weekday_weights`."""
    weekday, is_same_weekday = past.compute_week_offsets_s(steps) // DAY_S, days_ago % 7 == 0
    is_same_type = ((weekday - days_ago) % 7 >= 5) == (weekday >= 5)
    weights = [is_same_type + _OTHER_DAY_TYPE_WEIGHT + is_same_weekday, is_same_weekday]
    return np.asarray(0.5 ** (np.abs(days_ago) / _HALF_LIFE_DAYS) * weights)


def gather_windows(past: edgesim.Loads, steps: Array, cells: slice) -> DayWindows:
    """Return the windows of `cells` for the target `steps`, of which `len(past)` is the next.

    No sample's windows contain the load of its target step.
    """
    offsets, end = _compute_offsets(past.day), len(past)
    opening_steps, days_ago = end - past.ages[cells], _select_reference_days(past, steps)
    rows = _find_reference_rows(past, steps, days_ago)
    first, last = rows - offsets.max(), rows - offsets.min()
    is_known = (last < end) & ((last < steps) | (first > steps))

    def read_loads(indices: Array) -> Array:
        loads = _read_backfilled_rows(past.values[:, cells], indices, opening_steps, past.day)
        loads = loads.mean(axis=-3) if offsets.shape[1] > 1 else loads[..., 0, :, :]
        return np.asarray(loads.reshape(*loads.shape[:-2], -1))

    latest = read_loads(steps - offsets[-LAG_COUNT:, :, None])
    has_history = rows[..., None] >= opening_steps + _count_required_steps(past)
    is_usable = is_known[..., None] & has_history
    # A day that no cell can use repeats the latest load, and gets a weight of 0.
    indices = rows[:, None, None] - offsets[..., None]
    references = read_loads(np.where(is_usable.any(axis=2)[:, None, None], indices, steps - 1))
    is_usable = is_usable.reshape(len(days_ago), -1)
    _clip_outliers(latest, references, is_usable)
    scale = _fit_scale(latest, references, is_usable)
    latest, references = scale.transform(latest), scale.transform(references)
    was_observed = past.observed[:, cells][rows.clip(0, end - 1)].reshape(is_usable.shape)
    reliability = is_usable * np.where(was_observed, 1, _IMPUTED_WEIGHT)
    # A day at a very different level, as in an outage or before the cell had users, weighs little.
    reliability /= 1 + (references.mean(axis=1) - latest.mean(axis=0)) ** 6
    calendar = _compute_calendar_weights(past, steps, days_ago).repeat(len(opening_steps), axis=2)
    weights, weekday_weights = (calendar * reliability).astype(np.float32)
    return DayWindows(latest, references, weights, weekday_weights, scale)


def _clip_outliers(latest: Array, references: Array, is_usable: Array) -> None:
    """Clip in place the loads that are far above both a typical day's peak and the newest load."""
    if len(references) < 3:
        return
    # The third highest, since the windows overlap and one outlier can be in two.
    peaks = np.sort(references.max(axis=1) * is_usable, axis=0)[-3]
    limits = np.where(peaks > 0, _OUTLIER_FACTOR * np.maximum(peaks, latest[0]), np.inf)
    np.minimum(references, limits, out=references)
    np.minimum(latest, limits, out=latest)


def _fit_scale(latest: Array, references: Array, is_usable: Array) -> LogScale:
    minimum = np.minimum(latest.min(axis=0), references.min(axis=(0, 1)))
    maximum = np.maximum(latest.max(axis=0), references.max(axis=(0, 1)))
    totals = latest.mean(axis=0) + (references.mean(axis=1) * is_usable).sum(axis=0)
    means, offset = totals / (1 + is_usable.sum(0)), np.minimum(minimum, 0)
    unit = np.maximum(means - offset, (maximum - offset) * 1e-6)
    return LogScale(minimum, maximum, offset, np.where(unit > 0, unit, 1))
