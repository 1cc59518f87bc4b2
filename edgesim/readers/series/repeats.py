"""Merging of the rows that have the same cell and time into one reading."""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.readers.series.calendar import SeriesCalendar
from edgesim.readers.series.columns import SeriesColumns
from edgesim.readers.series.readings import RowReadings
from edgesim.readers.series.resampling import Readings, compute_group_sizes, find_group_starts

_MESSAGES = {
    DiagnosticCode.DUPLICATE_READINGS: "readings are copies of others, and were counted once",
    DiagnosticCode.READINGS_SUMMED: "readings are split over several rows, which were summed",
    DiagnosticCode.READINGS_REVISED: "readings differ between overlapping files. The larger was "
    "kept, since an export may precede the last of an interval's counters",
    DiagnosticCode.REPEATED_HOUR_AVERAGED: "readings occur twice in the hour that repeats when "
    "daylight saving time ends, and were averaged",
}


class RepeatContext(NamedTuple):
    """What `RepeatMerger` needs to know about the series that rows belong to."""

    source: str
    cells: Sequence[str]
    file_columns: Sequence[SeriesColumns]


class RepeatMerger:
    """Merges repeated rows, and counts each treatment.

    Within a file, copies of a row count once, and other rows of one interval are summed. Across
    files, an interval counts once. Rows that differ in a part column are always summed.
    """

    def __init__(self, calendar: SeriesCalendar) -> None:
        self._calendar = calendar
        self._counts: Counter[DiagnosticCode] = Counter()

    def build_diagnostics(self, label: str) -> list[Diagnostic]:
        return [
            Diagnostic(code, f"{label}: {self._counts[code]:,} {message}.", label)
            for code, message in _MESSAGES.items()
            if self._counts[code]
        ]

    def merge_rows(self, rows: RowReadings, context: RepeatContext) -> Readings:
        """Return one reading for each cell and time of `rows`, sorted by both."""
        keys = [rows.cells, rows.times, rows.parts][: 2 + bool(rows.parts.any())]
        order = np.lexsort(keys[::-1])
        keys = [key[order] for key in keys]
        starts = find_group_starts(*keys)
        readings = Readings(keys[0][starts], keys[1][starts], rows.loads[order[starts]])
        if len(starts) < len(order):
            sizes = compute_group_sizes(starts, len(order))
            indices = order[np.repeat(sizes > 1, sizes)]
            repeated_rows = pd.DataFrame(
                {
                    "reading": np.repeat(np.flatnonzero(sizes > 1), sizes[sizes > 1]),
                    "file": rows.files[indices],
                    "detail": rows.details[indices],
                    "load": rows.loads[indices],
                }
            )
            loads = self._merge_repeated_rows(repeated_rows, readings, context)
            readings.loads[loads.index] = loads
        if len(keys) == 2:
            return readings
        starts = find_group_starts(readings.cells, readings.times)
        sums = np.add.reduceat(readings.loads, starts)
        return Readings(readings.cells[starts], readings.times[starts], sums)

    def _merge_repeated_rows(
        self, rows: pd.DataFrame, readings: Readings, context: RepeatContext
    ) -> pd.Series[float]:
        """Return the load of each index into `readings` that `rows` has."""
        count_by_cell = functools.partial(np.bincount, minlength=len(context.cells))
        reading_counts = count_by_cell(readings.cells).clip(1)
        distinct_rows = rows.drop_duplicates()
        by_file = distinct_rows.groupby(["reading", "file"])["load"].agg(["sum", "size"])
        indices = by_file.index.get_level_values("reading").to_numpy()
        cells, row_counts = readings.cells[indices], by_file["size"].to_numpy()
        is_split = row_counts > 1
        split_cells = readings.cells[np.unique(indices[is_split])]
        self._validate_split_cells(2 * count_by_cell(split_cells) > reading_counts, context)

        typical_row_counts = 1 + np.rint(count_by_cell(cells, row_counts - 1) / reading_counts)
        is_repeated_hour = row_counts == 2 * typical_row_counts[cells]
        is_repeated_hour[is_repeated_hour] = self._calendar.find_repeated_times(
            readings.times[indices[is_repeated_hour]]
        )
        loads = (by_file["sum"] / (1 + is_repeated_hour)).groupby("reading")
        maxima: pd.Series[float] = loads.max()
        revised_indices = maxima.index[~np.isclose(loads.min(), maxima, rtol=1e-9, atol=0)]
        revised_cells = readings.cells[revised_indices]
        self._validate_revised_cells(2 * count_by_cell(revised_cells) > reading_counts, context)
        copy_count = len(rows) - len(distinct_rows) + len(by_file) - len(maxima)
        counts = {
            DiagnosticCode.DUPLICATE_READINGS: copy_count - len(revised_indices),
            DiagnosticCode.READINGS_SUMMED: int((is_split & ~is_repeated_hour).sum()),
            DiagnosticCode.READINGS_REVISED: len(revised_indices),
            DiagnosticCode.REPEATED_HOUR_AVERAGED: int(is_repeated_hour.sum()),
        }
        self._counts.update(counts)
        return maxima

    def _validate_split_cells(self, is_mostly_split: Array, context: RepeatContext) -> None:
        """Reject a cell with mostly split readings, if another column could name its cells."""
        option = self._calendar.options.columns
        for columns in context.file_columns if is_mostly_split.any() else ():
            if columns.cell and not columns.unknown:
                continue
            cell = "".join(f"+{name}" for name in columns.get_names(columns.cell))
            other_names = ", ".join(map(quote_value, columns.get_names(columns.unknown)))
            raise InputError(
                f"In {context.source}, most times of "
                f"{quote_value(context.cells[int(is_mostly_split.argmax())])} have several rows. "
                f"If a column distinguishes cells, set {option} cell=NAME{cell}. If it "
                f"distinguishes parts of one load, set {option} part=NAME."
                + f" The unused columns are {other_names}."
                * bool(other_names),
                ErrorCode.DUPLICATE_VALUE,
                key="cell",
            )

    def _validate_revised_cells(self, is_mostly_revised: Array, context: RepeatContext) -> None:
        if is_mostly_revised.any():
            raise InputError(
                f"{context.source} have different loads for most times of "
                f"{quote_value(context.cells[int(is_mostly_revised.argmax())])}. If the files have "
                f"different cells, set {self._calendar.options.cell_from} to file or folder. "
                "Otherwise remove the outdated files.",
                ErrorCode.DUPLICATE_VALUE,
                key="cell",
            )
