"""The chart of any selected metrics, against a swept key or by policy."""

import math
import textwrap
from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.report.charts.axes import (
    SCALES,
    Scale,
    configure_y_axis,
    draw_no_cache_line,
    get_axis_title,
)
from edgesim.report.charts.chart import Chart, truncate_label
from edgesim.report.charts.line_styles import LineStyle, assign_styles
from edgesim.report.charts.selection import SeriesSelection
from edgesim.report.charts.sweep_curves import (
    CurvePlotter,
    build_sweep_axis,
    plot_estimates,
    set_category_ticks,
)
from edgesim.report.metric_selection import LOAD_METRICS, MetricSelection
from edgesim.report.sweep_view import PointView
from edgesim.report.text.formatting import FUTURE_KNOWLEDGE, format_label, get_metric_noun

_MAX_SLICES = 24
_TITLE_WIDTH_CHARS = 44


class MetricChartBuilder:
    """Builds a panel for each metric and each combination of the keys other than `key`.

    Args:
        selection: The metrics, series and points.
        key: The swept key on the x axis. None puts the series of the only point there.
        x_scale: The scale of the x axis. None selects it from the values.
        y_scale: The same for the y axis.
    """

    def __init__(
        self,
        selection: MetricSelection,
        key: str | None,
        x_scale: Scale | None,
        y_scale: Scale | None,
    ) -> None:
        self._selection, self._x_scale, self._y_scale = selection, x_scale, y_scale
        self._axis = build_sweep_axis(selection.sweep, key) if key else None
        points = selection.points
        self.slices = self._axis.split_points(points) if self._axis else [points]
        self._policies = SeriesSelection.from_sweep(selection.sweep)
        styles = (
            assign_styles(selection.series) if selection.has_forecasters else self._policies.styles
        )
        self._styles = {name: styles[name] for name in selection.series if self._is_shown(name)}
        self._validate()

    def _collect_means(self, name: str, metric: str) -> list[float]:
        estimates = (
            self._selection.get_estimate(point, name, metric) for point in self._selection.points
        )
        return [estimate.mean for estimate in estimates if math.isfinite(estimate.mean)]

    def _describe_failures(self, name: str) -> list[str]:
        points = self._selection.points
        counts = Counter(self._selection.get_status(point, name) for point in points)
        return [
            status + f" at {count} of {len(points)} points" * (count < len(points))
            for status, count in counts.items()
            if status not in ("ok", "")
        ]

    def _is_shown(self, name: str) -> bool:
        """Return False for a series to which no metric applies, such as LRU under NDCG."""
        has_values = any(self._collect_means(name, metric) for metric in self._selection.metrics)
        return has_values or bool(self._describe_failures(name))

    def _validate_x_scale(self, scale: str | None) -> None:
        axis = self._axis
        if scale == "log" and not (axis and axis.is_numeric and min(axis.positions.values()) > 0):
            values = list(axis.display_names.values()) if axis else self._selection.series
            raise InputError(
                f"a logarithmic x axis needs positive quantities of one dimension, and the values "
                f"are {quote_value(values)}. Use a linear scale.",
                ErrorCode.CONFLICTING_SETTINGS,
                key="xscale",
            )

    def _validate(self) -> None:
        for parameter, scale in {"xscale": self._x_scale, "yscale": self._y_scale}.items():
            if scale not in (None, *SCALES):
                raise InputError(
                    f"{parameter} {quote_value(scale)} is not {' or '.join(SCALES)}.",
                    ErrorCode.INVALID_VALUE,
                    key=parameter,
                )
        self._validate_x_scale(self._x_scale)
        if len(self.slices) > _MAX_SLICES:
            raise InputError(
                f"the other swept keys have {len(self.slices):,} combinations, and a figure shows "
                f"up to {_MAX_SLICES}. Fix a key with --at KEY=VALUE, or at= in Python.",
                ErrorCode.LIMIT_EXCEEDED,
                key="at",
            )
        for metric in self._selection.metrics:
            if not any(self._collect_means(name, metric) for name in self._styles):
                raise InputError(
                    f"{metric} is undefined for {quote_value(self._selection.series)}, or their "
                    "runs did not finish. Select another metric or other policies.",
                    ErrorCode.INSUFFICIENT_DATA,
                    key="metrics",
                )

    def _describe_loads(self, name: str) -> list[str]:
        """Return the range of each load that belongs to a selected hit ratio and has no panel."""
        metrics, texts = self._selection.metrics, []
        for load in dict.fromkeys(LOAD_METRICS.get(metric) for metric in metrics):
            if load and load not in metrics and (means := self._collect_means(name, load)):
                limits = dict.fromkeys(f"{value:.3f}" for value in (min(means), max(means)))
                texts.append(f"{get_metric_noun(load)} {' to '.join(limits)}")
        return texts

    def _build_legend(self, *, with_load: bool) -> dict[str, LineStyle]:
        legend, has_lines = {}, self._axis and self._axis.is_numeric
        for name, style in self._styles.items():
            details = [*self._describe_failures(name), *self._describe_loads(name) * with_load]
            if not self._selection.has_forecasters:
                is_offline = name in self._policies.bounds
                details[:0] = [self._policies.placements[name], FUTURE_KNOWLEDGE * is_offline]
            legend[format_label(name, *details)] = style if has_lines else style.marker_only
        return legend

    def _plot_panel(self, metric: str, points: list[PointView], axes: Axes) -> None:
        selection = self._selection
        if axis := self._axis:
            self._validate_x_scale(self._x_scale or axes.get_xscale())
            plotter = CurvePlotter(axis, self._styles, selection.get_estimate)
            plotter.plot(axes, metric, points, selection.points)
            axis.configure(axes, self._x_scale)
            title = axis.describe_slice(points)
        else:
            for index, (name, style) in enumerate(self._styles.items()):
                estimates = [selection.get_estimate(points[0], name, metric)]
                plot_estimates(axes, np.array([index]), estimates, style.marker_only, label=name)
            set_category_ticks(axes, list(self._styles))
            title = points[0].description
        if title:
            axes.set_title(textwrap.fill(truncate_label(title, 200), _TITLE_WIDTH_CHARS))
        description = selection.describe_metric(metric)
        y_title = description.title if selection.has_forecasters else get_axis_title(metric)
        configure_y_axis(axes, y_title, description.unit, self._y_scale)
        if metric in LOAD_METRICS.values():
            draw_no_cache_line(axes)

    def build_chart(self, *, with_load: bool) -> Chart:
        """Return the chart. With `with_load`, the legend states the loads that have no panel."""
        metrics: Sequence[str] = self._selection.metrics
        has_slices = len(self.slices) > 1
        return Chart(
            "-".join([*metrics, *(["vs", self._axis.key] if self._axis else [])]),
            "",
            [partial(self._plot_panel, name, points) for points in self.slices for name in metrics],
            self._build_legend(with_load=with_load),
            shares_x=not has_slices,
            relative_height=1.15 if has_slices else 1,
            column_count=len(metrics) if has_slices and len(metrics) > 1 else None,
        )
