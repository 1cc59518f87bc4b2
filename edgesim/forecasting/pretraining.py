"""Selects the loads of other cells on which a forecaster may be pretrained."""

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError
from edgesim.plugins import load_history
from edgesim.plugins.api.forecaster import Loads
from edgesim.readers.series.calendar import SeriesCalendar
from edgesim.readers.series.load_series import LoadSeries


def select_pretraining_loads(
    series: LoadSeries,
    subject: str,
    calendar: SeriesCalendar,
    span_ns: Array,
    diagnostics: list[Diagnostic],
) -> Loads:
    """Return the loads of `series` that precede the first forecast, and append to `diagnostics`.

    Neighbouring cells are correlated, so their loads during the forecasts would leak the future. A
    series that starts after the last forecast is used whole, with a diagnostic. `span_ns` holds the
    start and the end of the forecasts of `subject`, on `calendar`.
    """
    starts_ns, step_count = series.starts_ns, len(series.values)
    # Times without a zone can be compared only as local times.
    if not (calendar.is_absolute and series.calendar.is_absolute):
        span_ns, starts_ns = (
            calendar.to_local_time(span_ns),
            series.calendar.to_local_time(starts_ns),
        )
    if starts_ns[0] >= span_ns[1]:
        diagnostics.append(
            Diagnostic(
                DiagnosticCode.PRETRAINING_DATA_LATER,
                f"{series.name} is later than {subject}, so it would not have been available for "
                "pretraining.",
                series.name,
            )
        )
    else:
        step_count = int(np.searchsorted(starts_ns[1:], span_ns[0], "right"))
    loads = load_history.build_loads(
        series.values[:step_count], series.local_starts_s, series.period_s
    )
    is_truncated = step_count < len(series.values)
    if loads.ages.max() < loads.week:
        qualifier = " before the first forecast" * is_truncated
        raise InputError(
            f"{series.name} has less than a week of history{qualifier}. Provide at least a week, "
            "or omit pretraining.",
            ErrorCode.INSUFFICIENT_DATA,
        )
    if is_truncated:
        diagnostics.append(
            Diagnostic(
                DiagnosticCode.PRETRAINING_DATA_TRUNCATED,
                f"Only the {step_count:,} steps of {series.name} before the first forecast are "
                "used for pretraining.",
                series.name,
            )
        )
    return loads
