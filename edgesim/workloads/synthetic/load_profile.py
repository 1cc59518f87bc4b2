"""Each cell's request rate over time, from the load series in `workload.load`."""

from dataclasses import dataclass

import numpy as np

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.config import schema
from edgesim.config.network import MAX_CELLS
from edgesim.plugins import load_history
from edgesim.readers.series import load_series
from edgesim.readers.series.load_series import LoadSeries


@dataclass(frozen=True)
class LoadProfile:
    series: LoadSeries
    rates: Array  # Step × cell, in requests per nanosecond.
    opening_times_ns: list[int]  # The start of each cell's first reading.
    diagnostics: list[Diagnostic]

    @property
    def step_ns(self) -> int:
        return self.series.calendar.period_ns

    @property
    def duration_ns(self) -> int:
        return len(self.rates) * self.step_ns

    @property
    def first_week_rates(self) -> Array:
        return self.rates[: 7 * units.DAY // self.step_ns]

    def get_rates(self, time_ns: int) -> Array:
        """Return each cell's rate at `time_ns`. Before the start, the first week repeats."""
        rates = self.first_week_rates if time_ns < 0 else self.rates
        return np.asarray(rates[time_ns // self.step_ns % len(rates)])

    def estimate_request_count(self, end_ns: int) -> float:
        """Return the mean request count of all steps that start before `end_ns`."""
        return float(self.rates[: -(-end_ns // self.step_ns)].sum() * self.step_ns)


def _select_cells(
    series: LoadSeries, cell_count: int | None, diagnostics: list[Diagnostic]
) -> LoadSeries:
    available_count = len(series.cells)
    if (cell_count or available_count) > MAX_CELLS:
        raise InputError(
            f"{series.name} exceeds the limit of {MAX_CELLS:,} cells. Set network.cells to use "
            "only the first ones.",
            ErrorCode.LIMIT_EXCEEDED,
            key="workload.load",
        )
    if cell_count in (None, available_count):
        return series
    if cell_count > available_count:
        raise InputError(
            f"network.cells is {cell_count:,}, but workload.load has only {available_count:,} "
            "cells. Lower it, or omit it.",
            ErrorCode.CONFLICTING_SETTINGS,
            key="network.cells",
        )
    message = (
        f"network.cells selects the first {cell_count:,} of the {available_count:,} cells in "
        f"{series.name}."
    )
    diagnostics.append(Diagnostic(DiagnosticCode.SERIES_CELLS_TRUNCATED, message, "network.cells"))
    return load_series.select_cells(series, series.cells[:cell_count])


def read_load_profile(
    settings: schema.WorkloadSeriesConfig, rate: float, cell_count: int | None
) -> LoadProfile:
    """Return the profile whose first week averages `rate` requests per second over all cells."""
    key = "workload.load"
    series = load_series.read_configured_series(settings, key, settings.period, f"{key}.period")
    diagnostics = list(series.diagnostics)
    series = _select_cells(series, cell_count, diagnostics)
    if (has_negative := (series.values < 0).any(axis=0)).any():
        raise InputError(
            f"{key}: {series.name} has negative loads in cell "
            f"{quote_value(series.cells[has_negative.argmax()])}, and a request rate cannot be "
            "negative. If they mark gaps, leave those values empty.",
            ErrorCode.INVALID_VALUE,
            key=key,
        )
    loads = load_history.build_loads(series.values, series.local_starts_s, series.period_s)
    is_open, values = ~np.isnan(loads.values), np.nan_to_num(loads.values)
    # The first week alone sets the scale, so that later loads change no earlier request.
    if not (mean_load := values[: loads.week].sum(axis=1).mean()):
        raise InputError(
            f"{key}: {series.name} has no load in its first week, whose mean is scaled to "
            "workload.rate. Remove those rows.",
            ErrorCode.INSUFFICIENT_DATA,
            key=key,
        )
    if imputed_count := np.count_nonzero(is_open & ~series.is_measured):
        message = (
            f"{series.name}: {imputed_count:,} loads are missing or incomplete, and are imputed "
            "from earlier values."
        )
        diagnostics.append(Diagnostic(DiagnosticCode.LOADS_IMPUTED, message, series.name))
    opening_times_ns = (len(values) - loads.ages) * settings.period
    rates = values * (rate / units.SECOND / mean_load)
    return LoadProfile(series, rates, opening_times_ns.tolist(), diagnostics)
