"""The report's charts of metrics against one swept key."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from edgesim.report.charts.axes import configure_metric_axis, draw_no_cache_line
from edgesim.report.charts.chart import Chart, sample_indices, truncate_label
from edgesim.report.charts.selection import SeriesSelection
from edgesim.report.charts.sweep_curves import CurvePlotter, build_sweep_axis, select_default_key
from edgesim.report.metric_selection import LOAD_METRICS, get_estimate
from edgesim.report.summary_index import NETWORK_METRICS
from edgesim.report.sweep_view import PointView, SweepView

_MAX_NUMERIC_VALUES = 60
_MAX_CATEGORIES = 20


def _plot_panel(
    plotter: CurvePlotter,
    points: list[PointView],
    scale_points: list[PointView],
    metric: str,
    axes: Axes,
) -> None:
    plotter.plot(axes, metric, points, scale_points)
    plotter.axis.configure(axes)
    if title := plotter.axis.describe_slice(points):
        axes.set_title(truncate_label(title, 48))
    configure_metric_axis(axes, metric)
    if metric in LOAD_METRICS.values():
        draw_no_cache_line(axes)


def _select_secondary_metrics(sweep: SweepView) -> dict[str, list[str]]:
    """Return the metrics of the charts that are shown for one slice only, by chart name."""
    charts = {"sweep-latency": ["latency_mean_s", "backhaul_peak_bps"]}
    if sweep.core_metrics == NETWORK_METRICS and sweep.primary_metrics != NETWORK_METRICS:
        charts["sweep-network"] = list(NETWORK_METRICS)
    if not any(sweep.objective in metrics for metrics in (sweep.primary_metrics, *charts.values())):
        load = LOAD_METRICS.get(sweep.objective)
        charts = {"sweep-objective": [sweep.objective, *filter(None, [load])]} | charts
    return charts


def build_sweep_charts(
    sweep: SweepView,
    key: str | None,
    detail_point: PointView,
    selection: SeriesSelection,
    max_slices: int,
) -> list[Chart]:
    """Plot metrics against `key`, for slices of `sweep` in which the other keys are fixed.

    The primary metrics are shown for up to `max_slices` slices, and the secondary ones for the
    slice of `detail_point`. A `key` of None is the default key.
    """
    key = key or select_default_key(sweep, sweep.keys)
    axis = build_sweep_axis(sweep, key, _MAX_NUMERIC_VALUES, _MAX_CATEGORIES)
    styles = {policy: selection.styles[policy] for policy in selection.line_policies}
    plotter, slices = CurvePlotter(axis, styles, get_estimate), axis.split_points(sweep.points)
    slice_labels = [axis.get_other_labels(points[0]) for points in slices]
    shown_indices = sample_indices(len(slices), max_slices)
    detail_index = slice_labels.index(axis.get_other_labels(detail_point))
    shown_indices[int(np.abs(np.subtract(shown_indices, detail_index)).argmin())] = detail_index
    legend = selection.build_legend(selection.line_policies, marker_only=not axis.is_numeric)

    def build_chart(
        name: str, caption: str, index: int, scale_indices: list[int], metrics: Sequence[str]
    ) -> Chart:
        scale_points = [point for other in scale_indices for point in slices[other]]
        panels = [
            partial(_plot_panel, plotter, slices[index], scale_points, metric) for metric in metrics
        ]
        return Chart(name, caption, panels, legend, shares_x=True, needs_layout=not axis.is_numeric)

    caption = "Error bars are 95% confidence intervals." * detail_point.summary.has_intervals
    caption += selection.line_omissions
    if len(axis.positions) < len(axis.display_names):
        caption += f" {len(axis.positions)} of {len(axis.display_names):,} values are shown."
    if len(shown_indices) < len(slices):
        caption += f" {len(shown_indices)} of {len(slices):,} combinations of the other keys"
        caption += " are shown."
    charts = [
        build_chart(
            "sweep" if len(slices) == 1 else f"sweep-{index + 1}",
            caption * (index == shown_indices[0]),
            index,
            shown_indices,
            sweep.primary_metrics,
        )
        for index in shown_indices
    ]
    return charts + [
        build_chart(name, "", detail_index, [detail_index], metrics)
        for name, metrics in _select_secondary_metrics(sweep).items()
    ]
