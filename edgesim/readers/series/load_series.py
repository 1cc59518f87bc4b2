"""Load series from files or a DataFrame, on a regular grid of periods."""

import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError, quote_value, suggest_choice
from edgesim.config import schema
from edgesim.config.search_paths import list_table_files, locate_files
from edgesim.readers.series.builder import SeriesBuilder
from edgesim.readers.series.calendar import STEP_TIME_FORMAT, SeriesCalendar
from edgesim.readers.series.options import MAX_STEPS, MAX_VALUES, OptionNames, SeriesFormat
from edgesim.readers.series.resampling import PeriodTotals
from edgesim.readers.tables.reader import hash_inputs

type _FilePath = str | os.PathLike[str]
type SeriesSource = _FilePath | Sequence[_FilePath] | pd.DataFrame | pd.Series


@dataclass(frozen=True)
class LoadSeries:
    """The load of each cell in each step of a regular time grid."""

    name: str
    cells: list[str]
    values: Array  # Steps × cells; NaN for a gap.
    is_measured: Array  # False for a gap, and for a load estimated from partial readings.
    starts_ns: Array  # The start of each step, followed by the end of the last.
    calendar: SeriesCalendar
    diagnostics: list[Diagnostic]
    input_hashes: dict[str, str]
    readings_per_step: Array  # For each cell, the typical number of readings in a step's sum.

    @property
    def period_s(self) -> float:
        return self.calendar.period_ns / units.SECOND

    @property
    def local_starts_s(self) -> Array:
        return self.calendar.to_local_seconds(self.starts_ns)


def resolve_paths(
    source: _FilePath | Sequence[_FilePath], search_directories: Sequence[Path]
) -> list[Path]:
    """Return the files that the names, patterns and directories in `source` refer to."""
    names = [source] if isinstance(source, str | os.PathLike) else source
    if not isinstance(names, Sequence) or not all(
        isinstance(name, str | os.PathLike) for name in names
    ):
        raise InputError(f"{quote_value(source)} is not a load series. Pass paths or a DataFrame.")
    if not names:
        raise InputError(
            "The list of load series is empty. Pass paths or a DataFrame.", ErrorCode.MISSING_VALUE
        )
    paths = (path for name in names for path in locate_files(Path(name), search_directories))
    return list(dict.fromkeys(file for path in paths for file in list_table_files(path)))


def _build_grid(
    parts: list[PeriodTotals], cell_count: int, calendar: SeriesCalendar, name: str
) -> tuple[Array, Array, Array]:
    """Return the loads and the mask of measured loads, both steps × cells, and the step starts."""
    first_step, last_step = (
        min(part.steps.min() for part in parts),
        max(part.steps.max() for part in parts),
    )
    if (step_count := int(last_step - first_step) + 1) > min(MAX_STEPS, MAX_VALUES / cell_count):
        start_time, end_time = calendar.to_timestamps(
            calendar.get_step_starts(np.array([first_step, last_step]))
        )
        raise InputError(
            f"{name} runs from {start_time} to {end_time}, which is {step_count:,} steps of "
            f"{cell_count:,} cells. The limits are {MAX_STEPS:,} steps and {MAX_VALUES:,} loads. "
            f"Correct any wrong time, or use a longer {calendar.options.period}.",
            ErrorCode.LIMIT_EXCEEDED,
        )
    values, is_measured = (
        np.full((step_count, cell_count), np.nan),
        np.zeros((step_count, cell_count), bool),
    )
    for part in parts:
        indices = part.steps - first_step, part.cells
        values[indices] = np.nan_to_num(values[indices]) + part.loads
        is_measured[indices] = part.is_complete
    return values, is_measured, calendar.get_step_starts(np.arange(first_step, last_step + 2))


def _validate_sampling_interval(series: LoadSeries) -> None:
    measured_steps = np.flatnonzero(series.is_measured.any(axis=1))
    if len(measured_steps) > 2 and (gaps := np.diff(measured_steps)).min() > 1:
        interval = units.format_duration(int(np.median(gaps)) * series.calendar.period_ns)
        raise InputError(
            f"{series.name} has a sampling interval of about {interval}, which "
            f"exceeds the period. Set {series.calendar.options.period} '{interval}'.",
            ErrorCode.CONFLICTING_SETTINGS,
            key=series.calendar.options.period,
        )


def _validate_distinct_cell_names(series: LoadSeries) -> None:
    """Reject two names that differ only in case or encoding, and never have loads at once."""
    first_indices: dict[str, int] = {}
    for index, name in enumerate(series.cells):
        first_index = first_indices.setdefault(
            unicodedata.normalize("NFKC", name).casefold(), index
        )
        if (
            first_index != index
            and np.isnan(series.values[:, [first_index, index]]).any(axis=1).all()
        ):
            raise InputError(
                f"{series.name} has the cells {quote_value(series.cells[first_index])} and "
                f"{quote_value(name)}, which appear to be the same cell. Use one spelling, or "
                "rename one of them.",
                ErrorCode.AMBIGUOUS_VALUE,
                key="cell",
            )


def read_series(
    source: SeriesSource,
    period_ns: int,
    series_format: SeriesFormat,
    search_directories: Sequence[Path],
    key: str = "series",
) -> LoadSeries:
    """Read a series and sum its loads by period. `key` identifies a DataFrame in messages."""
    options = series_format.options
    calendar = SeriesCalendar(period_ns, series_format.time_format, series_format.timezone, options)
    builder = SeriesBuilder(calendar, series_format)
    if isinstance(source, pd.DataFrame | pd.Series):
        frame, name = pd.DataFrame(source), f"the DataFrame in {key}"
        builder.add_source(frame, name)
        label, input_hashes = name, hash_inputs(frame, key)
    else:
        paths = resolve_paths(source, search_directories)
        builder.add_paths(paths)
        suffix = f" and {len(paths) - 1:,} more" * (len(paths) > 1)
        name, label, input_hashes = (
            f"{paths[0]}{suffix}",
            paths[0].name + suffix,
            hash_inputs(paths, key),
        )
    cells, parts = builder.finish(name, label)
    values, is_measured, starts_ns = _build_grid(parts, len(cells), calendar, name)
    diagnostics = builder.build_diagnostics(label)
    if calendar.has_small_numeric_times and len(values) * period_ns < 10**14:
        raise InputError(
            f"The times of {name} are small numbers, which as seconds span less than a week. If "
            f"they count periods, set {options.time_format} to {STEP_TIME_FORMAT}.",
            ErrorCode.AMBIGUOUS_VALUE,
            key=options.time_format,
        )
    if calendar.assumes_utc:
        diagnostics.append(
            Diagnostic(
                DiagnosticCode.UTC_ASSUMED,
                f"{label}: hours and weekdays are in UTC. Set {options.timezone} for local time.",
                label,
            )
        )
    if (values < 0).any():
        diagnostics.append(
            Diagnostic(
                DiagnosticCode.NEGATIVE_LOADS,
                f"{label} has negative loads. If they mark gaps, replace them with empty values.",
                label,
            )
        )
    series = LoadSeries(
        label,
        cells,
        values,
        is_measured,
        starts_ns,
        calendar,
        diagnostics,
        input_hashes,
        builder.readings_per_step,
    )
    _validate_sampling_interval(series)
    _validate_distinct_cell_names(series)
    if (is_covered := builder.find_activity_coverage(starts_ns[:-1], len(cells))) is not None:
        is_idle = is_covered & np.isnan(values)
        values[is_idle], is_measured[is_idle] = 0, True
    return series


def select_cells(series: LoadSeries, cells: list[str]) -> LoadSeries:
    """Return `series` with only the named `cells`, in that order."""
    cell_indices = {cell: index for index, cell in enumerate(series.cells)}
    for cell in cells:
        if cell not in cell_indices:
            hint = suggest_choice(cell, series.cells[:20])
            raise InputError(
                f"{series.name} has no cell {quote_value(cell)}. {hint}", ErrorCode.UNKNOWN_NAME
            )
    cells = list(dict.fromkeys(cells))
    selected_indices = [cell_indices[cell] for cell in cells]
    return replace(
        series,
        cells=cells,
        values=series.values[:, selected_indices],
        is_measured=series.is_measured[:, selected_indices],
        readings_per_step=series.readings_per_step[selected_indices],
    )


def read_configured_series(
    settings: schema.LoadSeriesConfig, key: str, period_ns: int, period_key: str
) -> LoadSeries:
    """Read the series that the scenario key `key` describes. `period_key` sets its period."""
    columns = {str(kind): name for kind, name in settings.columns.items()}
    options = OptionNames(period_key, *(f"{key}.{name}" for name in OptionNames._fields[1:]))
    series_format = SeriesFormat(
        columns,
        settings.time_format,
        settings.timezone,
        settings.cell_from,
        settings.encoding,
        options,
    )
    try:
        series = read_series(settings.path, period_ns, series_format, [Path()], key)
        return select_cells(series, settings.cells) if settings.cells else series
    except InputError as error:
        raise error.add_context(f"{key}: ", key=key) from None
