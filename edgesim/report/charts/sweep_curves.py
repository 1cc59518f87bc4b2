"""A panel of one metric against one swept key, with confidence intervals."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from edgesim.experiment.sweep.labels import PointLabel
from edgesim.report.charts.axes import Scale, set_value_ticks
from edgesim.report.charts.chart import sample_indices, truncate_label
from edgesim.report.charts.line_styles import LineStyle
from edgesim.report.metric_selection import Estimate
from edgesim.report.quantities import parse_magnitudes
from edgesim.report.sweep_view import PointView, SweepView

_MAX_MARKERS_PER_LINE = 12
_AXIS_WIDTH_CHARS = 40
_KEY_TITLES = {
    "network.cache": "Cache per cell",
    "network.cells": "Cells",
    "network.backhaul.rate": "Backhaul rate",
    "network.radio.rate": "Radio rate",
    "network.core.cache": "Core cache",
    "workload.scale": "Demand scale factor",
    "workload.rate": "Request rate",
    "workload.rate_per_user": "Request rate per user",
    "workload.offered_rate": "Offered rate",
    "workload.busy_hour_rate": "Busy-hour rate",
    "workload.exponent": "Zipf exponent",
    "workload.items": "Items",
    "workload.users": "Users",
    "period": "Period",
}


def select_default_key(sweep: SweepView, keys: Sequence[str]) -> str:
    """Return the first of `keys` with three or more numeric values, or else the longest."""
    names = sweep.display_names
    numeric = (key for key in keys if len(names[key]) > 2 and parse_magnitudes(list(names[key])))
    return next(numeric, None) or max(keys, key=lambda key: len(names[key]))


def set_category_ticks(axes: Axes, names: Sequence[str]) -> None:
    """Label the x coordinates 0, 1, 2 and so on with `names`."""
    fits_horizontally = max(map(len, names)) * len(names) <= _AXIS_WIDTH_CHARS
    rotation: dict[str, Any] = (
        {} if fits_horizontally else {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
    )
    texts = [truncate_label(name, _AXIS_WIDTH_CHARS if fits_horizontally else 22) for name in names]
    axes.set_xticks(range(len(names)), texts, **rotation)
    axes.set_xlim(-0.5, len(names) - 0.5)
    axes.grid(visible=False, axis="x")


class SweepAxis(NamedTuple):
    key: str
    display_names: Mapping[PointLabel, str]
    positions: Mapping[PointLabel, float]  # The x coordinates of the shown values, ascending.
    is_numeric: bool

    def get_other_labels(self, point: PointView) -> dict[str, PointLabel]:
        return {key: label for key, label in point.labels.items() if key != self.key}

    def split_points(self, points: Iterable[PointView]) -> list[list[PointView]]:
        """Return the shown `points` in slices, within which all other keys are constant."""
        slices: dict[tuple[PointLabel, ...], list[PointView]] = {}
        for point in points:
            if point.labels[self.key] in self.positions:
                slices.setdefault(tuple(self.get_other_labels(point).values()), []).append(point)
        return list(slices.values())

    def describe_slice(self, points: Sequence[PointView]) -> str:
        return points[0].sweep.format_labels(self.get_other_labels(points[0]))

    def configure(self, axes: Axes, scale: Scale | None = None) -> None:
        """Set the ticks and the title of the x axis. Without `scale`, it suits the values."""
        names = {position: self.display_names[label] for label, position in self.positions.items()}
        if self.is_numeric:
            set_value_ticks(axes, {x: truncate_label(name, 14) for x, name in names.items()}, scale)
        else:
            set_category_ticks(axes, list(names.values()))
        axes.set_xlabel(_KEY_TITLES.get(self.key) or truncate_label(self.key, 50))


def build_sweep_axis(
    sweep: SweepView, key: str, max_values: int = sys.maxsize, max_categories: int = sys.maxsize
) -> SweepAxis:
    labels = list(sweep.display_names[key])
    if magnitudes := parse_magnitudes(labels):
        shown = (labels[index] for index in sample_indices(len(labels), max_values))
        positions = {label: magnitudes[label] for label in shown}
    else:
        positions = {label: float(index) for index, label in enumerate(labels[:max_categories])}
    return SweepAxis(key, sweep.display_names[key], positions, bool(magnitudes))


def plot_estimates(
    axes: Axes, x: np.ndarray, estimates: Sequence[Estimate], style: LineStyle, **options: Any
) -> None:
    """Plot the means of `estimates` at `x`, with error bars. `options` are for `Axes.plot`."""
    means, lows, highs = np.array(estimates).T
    axes.plot(x, means, zorder=3, **style.plot_options, **options)
    error_bars = np.column_stack([lows, highs, np.full(len(lows), math.nan)]).ravel()
    limits = axes.dataLim.frozen()
    axes.plot(x.repeat(3), error_bars, color=style.colour, linewidth=0.7, linestyle="-", marker="")
    axes.dataLim.set(limits)  # One wide interval must not compress the curves.
    include_estimates(axes, estimates)


def include_estimates(axes: Axes, estimates: Sequence[Estimate]) -> None:
    """Extend the y data limits to the means, and to their intervals up to half a mean away."""
    means, lows, highs = np.array(estimates).T
    extents = np.r_[means, np.fmin(highs, means + abs(means) / 2)]
    extents = np.r_[extents, np.maximum(lows, means - abs(means) / 2)]
    axes.update_datalim([(1, y) for y in extents if math.isfinite(y)], updatex=False)


@dataclass(frozen=True)
class CurvePlotter:
    """Plots a curve along `axis` for each name in `styles`."""

    axis: SweepAxis
    styles: Mapping[str, LineStyle]
    get_estimate: Callable[[PointView, str, str], Estimate]  # Of a point, a name and a metric.

    def plot(
        self, axes: Axes, metric: str, points: list[PointView], scale_points: list[PointView]
    ) -> None:
        """Plot `metric` at `points`, with y data limits that also cover `scale_points`."""
        axis = self.axis
        positions = np.array([axis.positions[point.labels[axis.key]] for point in points])
        stride = math.ceil(len(points) / _MAX_MARKERS_PER_LINE) if axis.is_numeric else 1
        for index, (name, line_style) in enumerate(self.styles.items()):
            style, x = line_style, positions
            if not axis.is_numeric:  # Lines would suggest values between the categories.
                offset = 0.6 * ((index + 0.5) / len(self.styles) - 0.5)
                style, x = style.marker_only, positions + offset
            estimates = [self.get_estimate(point, name, metric) for point in points]
            has_gaps = any(math.isnan(estimate.mean) for estimate in estimates)
            label = truncate_label(name, 200)
            plot_estimates(
                axes, x, estimates, style, label=label, markevery=1 if has_gaps else stride
            )
            include_estimates(
                axes, [self.get_estimate(each, name, metric) for each in scale_points]
            )
