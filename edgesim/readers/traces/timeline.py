"""Sorting of requests by time, removal of outliers, and selection of a time window."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from edgesim.common import columns, units
from edgesim.common.arrays import Array, list_ordinals
from edgesim.common.columns import (
    Column,
    build_columns,
    is_lazy,
    iterate_chunks,
    load_column,
    slice_column,
)
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.external_sort import partition_runs
from edgesim.readers.tables.table import InputTable
from edgesim.readers.tables.timestamps import TimestampParser
from edgesim.readers.traces.row_filter import RowTally

# Outliers are at most this fraction of the rows, and over this far from all other times.
_OUTLIER_GAP_NS = units.parse_duration("10 y")
_MAX_OUTLIER_FRACTION = 0.001


class TimeRangeTracker:
    """Tracks the earliest and latest time in nanoseconds, each with the location of its row."""

    def __init__(self) -> None:
        self._earliest, self._latest = (2**63, ""), (-(2**63), "")
        self.is_sorted = True

    @property
    def is_sorted_without_outliers(self) -> bool:
        return self.is_sorted and self._latest[0] - self._earliest[0] <= _OUTLIER_GAP_NS

    def observe_times(self, table: InputTable, times_ns: Array) -> None:
        is_batch_sorted = is_sorted(times_ns)
        self.is_sorted &= is_batch_sorted and int(times_ns[0]) >= self._latest[0]
        earliest_index, latest_index = (
            (0, len(times_ns) - 1)
            if is_batch_sorted
            else (int(times_ns.argmin()), int(times_ns.argmax()))
        )
        self._earliest = min(
            self._earliest,
            (
                int(times_ns[earliest_index]),
                f"{table.file_name} {table.format_location(earliest_index)}",
            ),
        )
        self._latest = max(
            self._latest,
            (
                int(times_ns[latest_index]),
                f"{table.file_name} {table.format_location(latest_index)}",
            ),
        )

    def drop_time_outliers(self, times_ns: Column, skipped: RowTally) -> slice:
        """Return the slice of the sorted `times_ns` without outliers, which `skipped` counts."""
        max_outlier_count = max(int(len(times_ns) * _MAX_OUTLIER_FRACTION), 1) * (len(times_ns) > 2)
        # A gap can overflow int64, so it is viewed as unsigned.
        early_gaps = np.flatnonzero(
            np.diff(times_ns[: max_outlier_count + 1]).view(np.uint64) > _OUTLIER_GAP_NS
        )
        late_gaps = np.flatnonzero(
            np.diff(times_ns[len(times_ns) - max_outlier_count - 1 :]).view(np.uint64)
            > _OUTLIER_GAP_NS
        )
        start = int(early_gaps[-1]) + 1 if len(early_gaps) else 0
        stop = (
            len(times_ns) - max_outlier_count + int(late_gaps[0])
            if len(late_gaps)
            else len(times_ns)
        )
        for count, (_, location) in ((start, self._earliest), (len(times_ns) - stop, self._latest)):
            if count:
                skipped.add_count("over 10 years from the other times", count, [location])
        if int(times_ns[stop - 1]) - int(times_ns[start]) > units.MAX_TIME_NS:
            raise InputError(
                f"The time from {self._earliest[1]} to {self._latest[1]} exceeds the limit of "
                "100 years. Correct a time, or set time_format to s, ms, us or ns.",
                ErrorCode.LIMIT_EXCEEDED,
                key="time",
            )
        return slice(start, stop)


class TimeWindow(NamedTuple):
    """The bounds of the requests to keep: trace times, or durations after the first request."""

    since: Any = None
    until: Any = None

    def select_rows(
        self, times_ns: Column, span: slice, parser: TimestampParser, diagnostics: list[Diagnostic]
    ) -> slice:
        """Return the part of the slice `span` of the sorted `times_ns` that is in this window."""

        def find_index(value: Any, key: str, default_index: int) -> int:
            if value is None:
                return default_index
            bound_ns = None
            with contextlib.suppress(InputError):
                bound_ns = int(times_ns[span.start]) + units.parse_duration(value)
            bound_ns = (
                parser.parse_timestamp(value, key, int(times_ns[span.start]))
                if bound_ns is None
                else bound_ns
            )
            return int(span.start + slice_column(times_ns, span).searchsorted(bound_ns))

        start = find_index(self.since, "from", span.start)
        stop = find_index(self.until, "until", span.stop)
        if start >= stop:
            first, last = (
                np.datetime64(int(time_ns), "ns").astype("M8[s]")
                for time_ns in (times_ns[span.start], times_ns[span.stop - 1])
            )
            duration = units.format_approximate_duration(
                times_ns[span.stop - 1] - times_ns[span.start]
            )
            raise InputError(
                "No request is between `from` and `until`. "
                f"The trace runs from {first} to {last} ({duration}).",
                ErrorCode.INSUFFICIENT_DATA,
            )
        if outside_count := span.stop - span.start - (stop - start):
            diagnostics.append(
                Diagnostic(
                    DiagnosticCode.REQUESTS_OUTSIDE_WINDOW,
                    f"{outside_count:,} requests outside `from` and `until` were skipped.",
                )
            )
        return slice(start, stop)


def is_sorted(times_ns: Array) -> bool:
    return bool((times_ns[:-1] <= times_ns[1:]).all())


def _sort_rows(rows: list[Array]) -> list[Array]:
    """Sort the columns in `rows` stably by the first one, in place to save memory."""
    if not is_sorted(rows[0]):
        order = np.argsort(rows[0], kind="stable")
        for index in range(1, len(rows)):
            rows[index] = rows[index][order]
        rows[0].sort()
    return rows


def sort_by_time(times_ns: Column, codes: dict[str, Column]) -> Column:
    """Sort the columns in `codes` stably by `times_ns`, and return the sorted times."""
    names = list(codes)
    if is_lazy(times_ns):
        runs = iterate_chunks(
            times_ns, *map(codes.pop, names), chunk_rows=columns.MAX_RESIDENT_ROWS
        )
        partitions = partition_runs(map(_sort_rows, runs))
        times_ns, *sorted_codes = build_columns(map(_sort_rows, partitions), may_spill=True)
    else:
        rows = [load_column(times_ns), *(load_column(codes.pop(name)) for name in names)]
        times_ns, *sorted_codes = list[Column](_sort_rows(rows))
    codes.update(zip(names, sorted_codes, strict=True))
    return times_ns


def compute_time_until(date: str, start_ns: int, time_format: str | None) -> int:
    """Return the nanoseconds from a trace's first request, at `start_ns`, to `date`."""
    if start_ns < units.RELATIVE_CLOCK_LIMIT_NS:
        raise InputError(
            f"{date} is a date, but the workload has no dates. Write a duration, such as 1 d.",
            ErrorCode.CONFLICTING_SETTINGS,
        )
    duration_ns = (
        TimestampParser(time_format).parse_timestamp(date, "the date", start_ns) - start_ns
    )
    if duration_ns < 0:
        first_time = np.datetime64(start_ns, "ns").astype("M8[s]")
        raise InputError(
            f"{date} is before the first request, at {first_time} UTC. Write a later date.",
            ErrorCode.CONFLICTING_SETTINGS,
        )
    return duration_ns


def spread_within_seconds(times_ns: Array) -> Array:
    """Spread each run of equal `times_ns`, which are whole seconds, evenly over its second."""
    counts = np.diff(np.flatnonzero(np.diff(times_ns, prepend=-1)), append=len(times_ns))
    return np.asarray(times_ns + list_ordinals(counts) * units.SECOND // counts.repeat(counts))


def iterate_tied_chunks(times_ns: Column) -> Iterator[Array]:
    """Yield the sorted `times_ns` in chunks, none of which divides a run of equal times."""
    start = 0
    while start < len(times_ns):
        last_time_ns = times_ns[min(start + columns.CHUNK_ROWS, len(times_ns)) - 1]
        stop = int(times_ns.searchsorted(last_time_ns, "right"))
        yield times_ns[start:stop]
        start = stop
