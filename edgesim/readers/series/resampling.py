"""Resampling of unordered readings to one load per cell and period."""

from typing import NamedTuple

import numpy as np

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.units import WEEK_S
from edgesim.readers.series.calendar import SeriesCalendar

_MAX_JITTER = 0.1  # The tolerance, as a fraction of the sampling interval.
_MIN_GAP_COUNT = 6  # Required to infer a sampling interval.
_SAMPLE_READING_COUNT = 100_000
# With this many readings per period, scaling compensates for periods that have one fewer.
_MIN_READINGS_FOR_UNEVEN_PERIODS = 6


class Readings(NamedTuple):
    """Loads, each with a cell index and a time in nanoseconds."""

    cells: Array
    times: Array
    loads: Array


class PeriodTotals(NamedTuple):
    """The load of each cell and step that has readings, sorted by cell and then by step."""

    cells: Array
    steps: Array
    loads: Array
    is_complete: Array  # False where readings were missing, and the load is an estimate.


def find_group_starts(*keys: Array) -> Array:
    """Return the index at which each run of equal `keys` starts."""
    return np.flatnonzero(np.r_[True, np.any([key[1:] != key[:-1] for key in keys], axis=0)])


def compute_group_sizes(starts: Array, row_count: int) -> Array:
    return np.diff(starts, append=row_count)


def _sum_readings(readings: Readings, calendar: SeriesCalendar) -> tuple[PeriodTotals, Array]:
    """Return the totals of sorted readings, and the number of readings in each."""
    steps = calendar.to_step_indices(readings.times)
    starts = find_group_starts(readings.cells, steps)
    sums = np.add.reduceat(readings.loads, starts)
    totals = PeriodTotals(readings.cells[starts], steps[starts], sums, np.ones(len(starts), bool))
    return totals, compute_group_sizes(starts, len(steps))


def sum_by_period(readings: Readings, calendar: SeriesCalendar) -> PeriodTotals:
    """Sum sorted activity records, in which a missing row means no activity."""
    return _sum_readings(readings, calendar)[0]


def _infer_sampling_interval(readings: Readings) -> float | None:
    """Return the sampling interval in nanoseconds, or None if the sampling is irregular."""
    gaps_ns = np.diff(readings.times[:_SAMPLE_READING_COUNT])[
        np.diff(readings.cells[:_SAMPLE_READING_COUNT]) == 0
    ]
    if len(gaps_ns) < _MIN_GAP_COUNT:
        return None
    interval_ns = float(np.median(gaps_ns))
    multiples = gaps_ns / interval_ns
    is_regular = np.abs(multiples - np.rint(multiples).clip(1)) <= 2 * _MAX_JITTER
    return interval_ns if is_regular.mean() > 0.95 else None


def align_timestamps(readings: Readings, calendar: SeriesCalendar, source: str) -> Readings:
    """Move each slightly early reading to the start of the next period.

    Otherwise, one period would also receive the next one's load. `readings` must be sorted.
    """
    if not (interval_ns := _infer_sampling_interval(readings)):
        return readings
    readings_per_period = calendar.period_ns / interval_ns
    if readings_per_period < 0.55:  # `read_series` rejects an interval longer than the period.
        return readings
    if (
        readings_per_period < _MIN_READINGS_FOR_UNEVEN_PERIODS
        and abs(readings_per_period - round(readings_per_period)) > _MAX_JITTER
    ):
        interval_text = units.format_duration(
            round(interval_ns / units.SECOND) * units.SECOND or round(interval_ns)
        )
        raise InputError(
            f"{source} has a sampling interval of {interval_text}, so periods of "
            f"{units.format_duration(calendar.period_ns)} would contain unequal numbers of "
            f"readings. Set {calendar.options.period} to a multiple of the interval.",
            ErrorCode.CONFLICTING_SETTINGS,
            key=calendar.options.period,
        )
    tolerance_ns = int(_MAX_JITTER * interval_ns)
    offsets_ns = readings.times - calendar.get_step_starts(calendar.to_step_indices(readings.times))
    is_early = offsets_ns >= calendar.period_ns - tolerance_ns
    # Readings that are all taken at the end of their period, such as at minute 59, are not early.
    if not (is_early.any() and (offsets_ns < tolerance_ns).any()):
        return readings
    return readings._replace(times=readings.times + is_early * (calendar.period_ns - offsets_ns))


def resample_readings(
    readings: Readings, calendar: SeriesCalendar
) -> tuple[PeriodTotals, dict[int, int]]:
    """Sum sorted readings by period, and scale up the periods that lack some of them.

    A period with under half of its readings is a gap. The expected count comes from the cell's
    first week, so that no later reading changes an earlier load.

    Returns:
        The totals, and the most frequent number of readings in a period of each cell's first week.
    """
    totals, counts = _sum_readings(readings, calendar)
    if counts.max() == 1:
        return totals, dict.fromkeys(np.unique(totals.cells).tolist(), 1)
    expected_counts, counts_by_cell = counts.copy(), {}
    starts = find_group_starts(totals.cells)
    for start, end in zip(starts, [*starts[1:], len(counts)], strict=True):
        elapsed_ns = (totals.steps[start:end] - totals.steps[start]) * calendar.period_ns
        first_week_counts = counts[start:end][elapsed_ns < WEEK_S * units.SECOND]
        if 2 * (histogram := np.bincount(first_week_counts)).max() > len(first_week_counts):
            expected_counts[start:end] = np.maximum(counts[start:end], histogram.argmax())
        counts_by_cell[int(totals.cells[start])] = int(histogram.argmax())
    is_kept = 2 * counts >= expected_counts
    loads = totals.loads * (expected_counts / counts)
    kept_totals = PeriodTotals(
        totals.cells[is_kept],
        totals.steps[is_kept],
        loads[is_kept],
        (counts == expected_counts)[is_kept],
    )
    return kept_totals, counts_by_cell
