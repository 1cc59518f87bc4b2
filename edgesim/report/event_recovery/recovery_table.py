"""The time that each policy takes to recover from each event."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.report.event_recovery.disturbance import (
    NEVER_DROPPED,
    RECOVERED,
    Disturbance,
    ObservationWindow,
    compute_averages,
    detect_disturbance,
)
from edgesim.report.event_recovery.event_scopes import CellSet, EventScope, has_common_cells
from edgesim.report.event_recovery.seasonal_baseline import (
    MIN_HISTORY_PERIODS,
    FloatArray,
    PeriodIndices,
    select_history,
)
from edgesim.report.event_recovery.timeline import Timeline, get_ratio_counters
from edgesim.report.sweep_view import SweepView
from edgesim.results.run_data import RunData

type _RunIndex = tuple[int, ...]  # The indices of a policy and a replication.
type _Disturbances = dict[tuple[_RunIndex, str], Disturbance]  # By run and metric.

_COLUMNS = [
    *("event", "kind", "policy", "replication", "metric", "status"),
    *("recovery_s", "disturbed_s", "watched_s", "usual", "during", "window_s"),
]


class _AnalysedEvent(NamedTuple):
    event: EventScope
    window: ObservationWindow
    disturbance_stops: Array  # By policy and replication: the latest `stop` of any metric.


def compute_observation_window(event: EventScope, timeline: Timeline) -> ObservationWindow:
    """Return the periods from `event` to the next event in any of its cells, or to the end."""
    period_ns = timeline.period_ns
    start = event.start_ns // period_ns
    event_stop = max(-(-(event.end_ns or event.start_ns) // period_ns), start + 1)
    event_stop = min(event_stop, timeline.period_count)
    later_starts = (
        other.start_ns // period_ns
        for other in timeline.events
        if other.start_ns // period_ns >= event_stop
        and has_common_cells(event.measured_cells, other.measured_cells)
    )
    stop = min(next(later_starts, timeline.period_count), timeline.period_count)
    return ObservationWindow(start, stop if event.end_ns is None else event_stop, stop)


def _find_undisturbed_periods(
    earlier_events: list[_AnalysedEvent], run: _RunIndex, window: ObservationWindow
) -> PeriodIndices:
    """Return the periods before `window` that none of `earlier_events` disturbed in `run`.

    An earlier event that outlasts this one sets a new baseline instead, given enough periods.
    """
    is_undisturbed = np.ones(window.start, bool)
    for event, earlier, disturbance_stops in earlier_events:
        ends_later = event.end_ns is None or earlier.event_stop > window.event_stop
        if ends_later and earlier.start + 2 * MIN_HISTORY_PERIODS <= window.start:
            is_undisturbed[: earlier.start + 1] = False
        else:
            is_undisturbed[earlier.start : max(disturbance_stops[run], earlier.event_stop)] = False
    return np.flatnonzero(is_undisturbed)


def _detect_disturbances(
    timeline: Timeline,
    counters: Mapping[str, FloatArray],
    window: ObservationWindow,
    earlier_events: list[_AnalysedEvent],
) -> _Disturbances:
    periods_per_day = units.DAY / timeline.period_ns
    warmup_period_count = -(-timeline.warmup_ns // timeline.period_ns)
    disturbances = {}
    for run in np.ndindex(len(timeline.policies), timeline.replication_count):
        undisturbed = _find_undisturbed_periods(earlier_events, run, window)
        includes_start = len(undisturbed) > 0 and undisturbed[0] == 0
        history = select_history(undisturbed, warmup_period_count * includes_start, periods_per_day)
        for metric in timeline.metrics:
            numerators, denominators = get_ratio_counters(counters, metric)
            disturbances[run, metric] = detect_disturbance(
                metric, numerators[run], denominators[run], history, window, periods_per_day
            )
    return disturbances


def _select_averaged_periods(
    event: EventScope, window: ObservationWindow, disturbances: _Disturbances
) -> slice:
    """Return the periods over which all policies, replications and metrics are averaged.

    These are the event's periods. An instantaneous event has none, so the slice ends with the
    longest disturbance of any policy and metric, taken as the median over replications.
    """
    stop = window.event_stop
    if event.end_ns == event.start_ns:
        stops = defaultdict(list)
        for ((policy_index, _), metric), disturbance in disturbances.items():
            stops[policy_index, metric].append(disturbance.stop)
        stop = max(stop, *map(statistics.median_high, stops.values()))
    return slice(window.start, stop)


def _build_event_rows(
    timeline: Timeline,
    counters: Mapping[str, FloatArray],
    event: EventScope,
    window: ObservationWindow,
    disturbances: _Disturbances,
) -> Iterator[tuple[Any, ...]]:
    """Yield the values of `_COLUMNS` for each of `disturbances`."""
    period_ns = timeline.period_ns
    recovery_start_ns = event.start_ns if event.end_ns is None else event.end_ns
    observed_ns = max(min(window.stop * period_ns, timeline.end_ns) - recovery_start_ns, 0)
    periods = _select_averaged_periods(event, window, disturbances)
    averaged_ns = min(periods.stop * period_ns, timeline.end_ns) - periods.start * period_ns
    for (run, metric), disturbance in disturbances.items():
        durations_s = [math.nan, math.nan]
        if disturbance.status in (RECOVERED, NEVER_DROPPED):
            durations_s = [
                max(disturbance.stop * period_ns - start_ns, 0) / units.SECOND
                for start_ns in (recovery_start_ns, event.start_ns)
            ]
        numerators, denominators = get_ratio_counters(counters, metric)
        yield (
            *(event.number, event.kind, timeline.policies[run[0]], run[1], metric),
            *(disturbance.status, *durations_s, observed_ns / units.SECOND),
            *compute_averages(disturbance, numerators[run], denominators[run], periods),
            averaged_ns / units.SECOND,
        )


def build_recovery_table(timeline: Timeline, max_events: int | None = None) -> pd.DataFrame:
    """Return the rows of `recovery` for the first `max_events` events of one sweep point."""
    rows: list[tuple[Any, ...]] = []
    analysed: dict[CellSet, list[_AnalysedEvent]] = defaultdict(list)
    counters: dict[str, FloatArray] = {}
    summed_cells: CellSet = None
    for event in timeline.events[:max_events]:
        if event.start_ns >= timeline.end_ns:
            break
        if not counters or summed_cells != event.measured_cells:
            summed_cells, counters = event.measured_cells, timeline.sum_cells(event.measured_cells)
        window = compute_observation_window(event, timeline)
        earlier_events = [
            earlier
            for cells, group in analysed.items()
            if has_common_cells(cells, event.measured_cells)
            for earlier in group
        ]
        disturbances = _detect_disturbances(timeline, counters, window, earlier_events)
        rows += _build_event_rows(timeline, counters, event, window, disturbances)
        stops = np.zeros((len(timeline.policies), timeline.replication_count), int)
        for (run, _), disturbance in disturbances.items():
            stops[run] = max(stops[run], disturbance.stop)
        analysed[event.measured_cells].append(_AnalysedEvent(event, window, stops))
    return pd.DataFrame(rows, columns=_COLUMNS)


def recovery(results: RunData) -> pd.DataFrame:
    """Measure how long each policy takes to recover from each event of a scenario.

    The hit ratio, backhaul load, mean latency and failure ratio in the event's cells are compared
    with a baseline that is fitted to the periods before the event. The resolution is one period.

    Args:
        results: The results of `edgesim.run` or `edgesim.load`.

    Returns:
        One row per sweep point, event, policy, replication and metric. Besides those keys:

        - `status`: "never dropped", "recovered", "not recovered" or "too little history".
        - `recovery_s`: From the event's end, or its start if it has none, to the disturbance's
          end. 0 if the disturbance ends first, and NaN if its end is unknown.
        - `disturbed_s`: From the event's start to the disturbance's end.
        - `watched_s`: The observed time, which is the upper limit of `recovery_s`.
        - `usual`, `during`: The baseline and the actual value, averaged over `window_s`.
        - `window_s`: A duration from the event's start that is the same in all its rows.
    """
    columns = [*results.swept_keys, *_COLUMNS]
    tables = [
        table.assign(**point.labels)[columns]
        for point in SweepView(results).points
        if point.results.scenario.get("events")
        and len(table := build_recovery_table(Timeline(point)))
    ]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=columns)
