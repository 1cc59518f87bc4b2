"""Collection of the readings of a series' files, and their sums by period."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError, quote_value, suggest_choice
from edgesim.readers.series import cell_names, resampling
from edgesim.readers.series.calendar import SeriesCalendar
from edgesim.readers.series.columns import COLUMN_KINDS
from edgesim.readers.series.options import CELL_SOURCES, SeriesFormat
from edgesim.readers.series.readings import ReadingParser, RowReadings
from edgesim.readers.series.repeats import RepeatContext, RepeatMerger
from edgesim.readers.series.resampling import PeriodTotals, Readings
from edgesim.readers.series.sources import SeriesBatch, SeriesFile, create_column_spec
from edgesim.readers.tables.containers import ContainerReader
from edgesim.readers.tables.files import InputFile
from edgesim.readers.tables.summary import InputSummary

_ACTIVITY_INTERVAL_NS = 10 * units.MINUTE
_MAX_EXAMPLES = 3


def _validate_format(series_format: SeriesFormat) -> None:
    options = series_format.options
    for kind in series_format.columns:
        if kind not in COLUMN_KINDS:
            raise InputError(
                f"Unknown series column {quote_value(kind)}. {suggest_choice(kind, COLUMN_KINDS)}",
                ErrorCode.UNKNOWN_NAME,
                key=options.columns,
            )
    if series_format.cell_from not in (None, *CELL_SOURCES):
        raise InputError(
            f"{options.cell_from} {quote_value(series_format.cell_from)} is invalid. "
            + suggest_choice(series_format.cell_from, CELL_SOURCES),
            key=options.cell_from,
        )


def _diagnose_rows(code: DiagnosticCode, locations: list[str], outcome: str) -> list[Diagnostic]:
    count, examples = len(locations), ", ".join(locations[:_MAX_EXAMPLES])
    end = ", ..." if count > _MAX_EXAMPLES else "."
    message = f"{count:,} row{'s' * (count > 1)} {outcome}: {examples}{end}"
    return [Diagnostic(code, message)] * bool(count)


class SeriesBuilder:
    """Collects the readings of a series' files, and sums them by period.

    Telecom Italia's files are summed one at a time, to bound memory. Other readings are held until
    `finish`, because a period may span files.
    """

    def __init__(self, calendar: SeriesCalendar, series_format: SeriesFormat) -> None:
        _validate_format(series_format)
        self._calendar, self._format = calendar, series_format
        self._parser = ReadingParser(calendar, series_format.cell_from)
        self._merger = RepeatMerger(calendar)
        self._pending_rows: list[RowReadings] = []
        self._activity_totals: list[PeriodTotals] = []
        self._time_ranges: dict[str, pd.DataFrame] = {}
        self._naming_diagnostics: list[Diagnostic] = []
        self._summary = InputSummary()
        self._files: list[SeriesFile] = []
        self.readings_per_step: Array = np.zeros(0)  # By cell, after `finish`.

    def add_paths(self, paths: Sequence[Path]) -> None:
        """Add each table of `paths`: a file, a member of an archive or a sheet."""
        spec, skipped_names = create_column_spec(self._format), self._summary.skipped_names
        for file in ContainerReader(spec, self._format.encoding, skipped_names).iterate_files(
            paths
        ):
            self.add_source(file, str(file))

    def add_source(self, source: InputFile | pd.DataFrame, name: str) -> None:
        options = self._format.options
        if self._format.cell_from and isinstance(source, pd.DataFrame):
            raise InputError(
                f"{options.cell_from} requires files. Add a cell column to {name} instead.",
                ErrorCode.CONFLICTING_SETTINGS,
                key=options.cell_from,
            )
        self._files.append(file := SeriesFile(source, name, len(self._files), self._format))
        batches = self._parser.parse_batches(self._read_batches(file))
        if not (file.columns and file.columns.is_activity):
            self._pending_rows += batches
            return
        batches += self._parser.parse_deferred_batches()
        if any(len(batch.loads) for batch in batches):
            context = RepeatContext(name, [key.name for key in self._parser.key_indices], [])
            readings = self._merger.merge_rows(self._concatenate_rows(batches), context)
            self._validate_no_overlap(readings, name)
            self._parser.reading_count = 0
            self._activity_totals.append(resampling.sum_by_period(readings, self._calendar))

    def _read_batches(self, file: SeriesFile) -> Iterator[SeriesBatch]:
        for batch in file.read_batches():
            self._summary.record_table(batch.table)
            yield batch

    def _concatenate_rows(self, batches: list[RowReadings]) -> RowReadings:
        """Return the rows of `batches`, and clear that list to free their memory."""
        rows = RowReadings.concatenate(batches)
        batches.clear()
        rows.times[:] -= self._calendar.time_of_day_parser.shift_ns
        return rows

    def _validate_no_overlap(self, readings: Readings, name: str) -> None:
        time_ranges = pd.Series(readings.times).groupby(readings.cells).agg(["min", "max"])
        for other_name, other_ranges in self._time_ranges.items():
            current, previous = time_ranges.align(other_ranges, "inner", axis=0)
            if ((current["min"] < previous["max"]) & (previous["min"] < current["max"])).any():
                raise InputError(
                    f"{name} and {other_name} cover the same squares and times, which would be "
                    "counted twice. Remove one of them.",
                    ErrorCode.DUPLICATE_VALUE,
                )
        self._time_ranges[name] = time_ranges

    def finish(self, name: str, label: str) -> tuple[list[str], list[PeriodTotals]]:
        """Return the cells' names and totals. `name` is for errors, and `label` for notes."""
        self._pending_rows += self._parser.parse_deferred_batches()
        keys, totals = list(self._parser.key_indices), []
        cells = [key.name for key in keys]
        counts_by_cell: dict[int, int] = {}
        if any(len(batch.loads) for batch in self._pending_rows):
            rows = self._concatenate_rows(self._pending_rows)
            cells, cell_indices, self._naming_diagnostics = cell_names.name_cells(
                keys, Readings(rows.cells, rows.times, rows.loads), label
            )
            rows.cells[:] = cell_indices[rows.cells]
            for activity in self._activity_totals:
                activity.cells[:] = cell_indices[activity.cells]
            columns = [file.columns for file in self._files if file.columns]
            readings = self._merger.merge_rows(rows, RepeatContext(name, cells, columns))
            del rows
            readings = resampling.align_timestamps(readings, self._calendar, name)
            resampled, counts_by_cell = resampling.resample_readings(readings, self._calendar)
            totals.append(resampled)
        elif not self._activity_totals:
            raise InputError(f"{name} has no loads. Add rows to it.", ErrorCode.INSUFFICIENT_DATA)
        # The cells without other readings are Telecom Italia's, or have no load.
        default_count = (
            self._calendar.period_ns / _ACTIVITY_INTERVAL_NS if self._activity_totals else 1.0
        )
        self.readings_per_step = np.full(len(cells), default_count)
        self.readings_per_step[list(counts_by_cell)] = list(counts_by_cell.values())
        return cells, self._activity_totals + totals

    def find_activity_coverage(self, starts_ns: Array, cell_count: int) -> Array | None:
        """Return a mask, steps × cells, of where a missing row means no activity, or None.

        That is so on the days that a Telecom Italia file covers, for its squares and for those of
        any file that shares a square with it. A day without a file remains a gap.
        """
        if not self._activity_totals:
            return None
        calendar = self._calendar
        days = calendar.to_local_time(starts_ns) // units.DAY
        first_step = calendar.to_step_indices(starts_ns[:1])[0]
        has_cell = np.zeros((len(self._activity_totals), cell_count), bool)
        for file_index, totals in enumerate(self._activity_totals):
            has_cell[file_index, totals.cells] = True
        is_covered = np.zeros((len(days), cell_count), bool)
        for totals, is_in_file in zip(self._activity_totals, has_cell, strict=True):
            is_related_file = has_cell[:, is_in_file].any(axis=1)
            has_day = np.isin(days, days[np.unique(totals.steps) - first_step])
            is_covered[has_day] |= has_cell[is_related_file].any(axis=0)
        return is_covered

    def build_diagnostics(self, label: str) -> list[Diagnostic]:
        annotations = [location for file in self._files for location in file.annotation_locations]
        skipped = list(self._parser.skipped_locations)
        shift_ns = self._calendar.time_of_day_parser.shift_ns
        shift_message = (
            f"{label}: the times of day include 24:00 and not 00:00, so each was read as the end "
            f"of an interval of {units.format_duration(shift_ns)}."
        )
        return [
            *[Diagnostic(DiagnosticCode.INTERVAL_ENDS_ASSUMED, shift_message, label)]
            * bool(shift_ns),
            *_diagnose_rows(
                DiagnosticCode.ANNOTATION_ROWS_IGNORED,
                annotations,
                "ignored (units, totals or a footer)",
            ),
            *_diagnose_rows(DiagnosticCode.ROWS_SKIPPED, skipped, "skipped (no valid time)"),
            *self._naming_diagnostics,
            *self._merger.build_diagnostics(label),
            *self._summary.build_diagnostics(),
        ]
