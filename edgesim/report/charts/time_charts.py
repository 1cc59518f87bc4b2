"""Time series charts, of the whole run and around each event."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from edgesim.common import units
from edgesim.common.metrics import VIDEO_METRICS, Unit, compute_video_metrics
from edgesim.model.video.playback_counters import PLAYBACK_COUNTERS
from edgesim.report.charts.axes import (
    REFERENCE_COLOUR,
    configure_metric_axis,
    configure_y_axis,
    draw_no_cache_line,
    select_time_unit,
)
from edgesim.report.charts.chart import Chart
from edgesim.report.charts.selection import SeriesSelection
from edgesim.report.event_recovery.event_scopes import EventScope
from edgesim.report.event_recovery.seasonal_baseline import FloatArray
from edgesim.report.event_recovery.timeline import Timeline, get_ratio_counters
from edgesim.report.text.policy_table import PLAYBACK_METRICS

_MIN_BINS, _MAX_BINS = 40, 170
_MIN_REQUESTS_PER_BIN = 1000  # On average, which limits the sampling noise.
_MAX_PANELS = 4
_MAX_MARKED_EVENTS = 60
_MAX_NUMBERED_EVENTS = 12
_MARKERS_PER_LINE = 7
_MAX_WARMUP_FACTOR = 2  # Warm-up values are clipped at this multiple of the later maximum.
_EVENT_COLOUR = "#7a5c00"
_BACKHAUL_RATE = "backhaul_bps"  # A series that is not in `METRICS`.


class _BinnedSeries:
    """`counters` in the range `periods`, summed over replications and over bins of periods."""

    def __init__(
        self, timeline: Timeline, counters: Mapping[str, FloatArray], periods: range
    ) -> None:
        self.timeline = timeline
        request_count = counters["requests"][0, :, periods.start : periods.stop].sum()
        bin_count = np.clip(request_count / _MIN_REQUESTS_PER_BIN, _MIN_BINS, _MAX_BINS)
        self._periods_per_bin = math.ceil(len(periods) / bin_count)
        starts = np.arange(0, len(periods), self._periods_per_bin)
        edges_ns = np.r_[starts + periods.start, periods.stop] * timeline.period_ns
        self.edges_ns = np.minimum(edges_ns, timeline.end_ns)
        self._sums: dict[str, FloatArray] = {
            name: np.add.reduceat(values[..., periods.start : periods.stop].sum(1), starts, axis=1)
            for name, values in counters.items()
        }

    def format_bin_width(self) -> str:
        return units.format_approximate_duration(self._periods_per_bin * self.timeline.period_ns)

    @property
    def metrics(self) -> list[str]:
        """The timeline's metrics, without `failed_ratio` if no request failed."""
        return [
            metric
            for metric in self.timeline.metrics
            if metric != "failed_ratio" or self._sums["failed"].any()
        ]

    def compute_values(self, metric: str) -> FloatArray:
        """Return `metric` with the shape policy × bin. It is NaN in a bin without requests."""
        if metric == _BACKHAUL_RATE:
            widths_s: FloatArray = np.diff(self.edges_ns) / units.SECOND
            return self._sums["backhaul_bytes"] * 8.0 / (widths_s * self.timeline.replication_count)
        if metric in VIDEO_METRICS:
            return compute_video_metrics(self._sums)[metric]
        numerators, denominators = get_ratio_counters(self._sums, metric)
        return numerators / np.where(denominators > 0, denominators, np.nan)


def _mark_events(axes: Axes, timeline: Timeline, convert_time: Callable[[float], float]) -> None:
    """Draw the events on `axes`. `convert_time` maps nanoseconds to an x coordinate."""
    left, right = axes.get_xlim()
    spans = [
        (event.number, convert_time(event.start_ns), convert_time(event.end_ns or event.start_ns))
        for event in timeline.events
    ]
    spans = [(number, start, end) for number, start, end in spans if start <= right and end >= left]
    labels_by_slot: dict[int, list[tuple[int, float]]] = {}  # Nearby events share one label.
    for number, start, end in spans[:_MAX_MARKED_EVENTS]:
        if start < end:
            axes.axvspan(start, end, color="#f0c850", alpha=0.3, linewidth=0, zorder=0)
        axes.axvline(start, color=_EVENT_COLOUR, linewidth=0.7, zorder=1)
        x = max(start, left)
        labels_by_slot.setdefault(round((x - left) / (right - left) * 20), []).append((number, x))
    for labels in labels_by_slot.values() if len(spans) <= _MAX_NUMBERED_EVENTS else ():
        axes.text(
            labels[0][1],
            1.01,
            ",".join(str(number) for number, _ in labels),
            transform=axes.get_xaxis_transform(),
            ha="center",
            va="bottom",
            color=_EVENT_COLOUR,
        )


def _plot_series(
    series: _BinnedSeries,
    selection: SeriesSelection,
    event: EventScope | None,
    metric: str,
    axes: Axes,
) -> None:
    """Plot `metric` against the time since the start of `event`, or of the run if it is None."""
    timeline, policies = series.timeline, selection.line_policies
    origin_ns = event.start_ns if event else 0
    unit = select_time_unit(np.ptp(series.edges_ns) / units.SECOND)

    def convert_time(time_ns: Any) -> Any:
        return (time_ns - origin_ns) / units.SECOND / unit.size

    edges = convert_time(series.edges_ns)
    centres = (edges[:-1] + edges[1:]) / 2
    marker_stride = max(len(centres) // _MARKERS_PER_LINE, 1)
    lines = series.compute_values(metric)[list(map(timeline.policies.index, policies))]
    is_measured = series.edges_ns[1:] > timeline.warmup_ns
    y_limit = _MAX_WARMUP_FACTOR * np.nanmax(lines[:, is_measured], initial=0)
    is_clipped = 0 < y_limit < np.nanmax(lines, initial=0)
    for index, (policy, line) in enumerate(zip(policies, lines, strict=True)):
        is_marked = np.arange(len(line)) % marker_stride == index * marker_stride // len(policies)
        has_value = np.r_[False, ~np.isnan(line), False]
        is_marked |= ~has_value[:-2] & ~has_value[2:]  # An isolated point has no line segment.
        options = selection.styles[policy].plot_options
        axes.plot(centres, line, markevery=is_marked, clip_on=is_clipped, **options)
    if is_clipped:
        axes.dataLim.y1 = y_limit
    title = f"Time since the start of event {event.number}" if event else "Time"
    axes.set(xlim=edges[[0, -1]], xlabel=f"{title} ({unit.name})")
    axes.locator_params("x", nbins=8, steps=[1, 2, 5, 10])
    if metric == _BACKHAUL_RATE:
        configure_y_axis(axes, "Backhaul traffic", Unit.BIT_RATE)
    else:
        configure_metric_axis(axes, metric)
    if metric == "backhaul_load":
        draw_no_cache_line(axes)
    if timeline.warmup_ns > series.edges_ns[0]:
        warmup = convert_time(0), convert_time(timeline.warmup_ns)
        axes.axvspan(*warmup, color=REFERENCE_COLOUR, alpha=0.16, linewidth=0, zorder=0)
    _mark_events(axes, timeline, convert_time)


def _build_time_chart(
    event: EventScope | None,
    caption: str,
    series: _BinnedSeries,
    selection: SeriesSelection,
    metrics: Sequence[str],
    name: str,
) -> Chart:
    panels = [partial(_plot_series, series, selection, event, metric) for metric in metrics]
    legend = selection.build_legend(selection.line_policies)
    return Chart(name, caption + selection.line_omissions, panels, legend, shares_x=True)


def build_run_chart(
    timeline: Timeline, selection: SeriesSelection, *, has_core_caches: bool
) -> Chart:
    series = _BinnedSeries(timeline, timeline.sum_cells(), range(timeline.period_count))
    caption = f"All cells combined, in bins of {series.format_bin_width()}."
    caption += " Hit ratio and load measure only the cells' caches." * has_core_caches
    caption += " The warm-up is grey." * bool(timeline.warmup_ns)
    caption += " Numbered lines and yellow bands are the events." * bool(timeline.events)
    metrics = [*series.metrics, _BACKHAUL_RATE][: _MAX_PANELS if timeline.events else 2]
    return _build_time_chart(None, caption, series, selection, metrics, "over-time")


def build_playback_chart(timeline: Timeline, selection: SeriesSelection) -> Chart:
    counters = timeline.sum_cells(None, PLAYBACK_COUNTERS)
    series = _BinnedSeries(timeline, counters, range(timeline.period_count))
    caption = (
        f"All cells combined, in bins of {series.format_bin_width()}. After the run's end, "
        "playbacks finish and no new ones start."
    )
    return _build_time_chart(None, caption, series, selection, PLAYBACK_METRICS, "playback")


def build_event_chart(
    event: EventScope, disturbed_s: float, timeline: Timeline, selection: SeriesSelection
) -> Chart:
    """Plot the time around `event`, whose longest disturbance lasted for `disturbed_s`."""
    period_ns = timeline.period_ns
    length_ns = max((event.end_ns or 0) - event.start_ns, disturbed_s * units.SECOND, 6 * period_ns)
    period_count, start = length_ns / period_ns, event.start_ns // period_ns
    periods = range(
        max(start - math.ceil(period_count / 2), 0),
        min(start + math.ceil(period_count * 1.6), timeline.period_count),
    )
    series = _BinnedSeries(timeline, timeline.sum_cells(event.measured_cells), periods)
    caption = f"The time around the event, in bins of {series.format_bin_width()}."
    metrics = [*series.metrics, _BACKHAUL_RATE][:_MAX_PANELS]
    return _build_time_chart(event, caption, series, selection, metrics, f"event-{event.number}")
