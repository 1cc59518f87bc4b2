"""Charts that compare the policies at one sweep point: trade-off, latency and user groups."""

from functools import partial

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from edgesim.common.metrics import METRICS
from edgesim.report.charts.axes import (
    REFERENCE_COLOUR,
    AxisUnit,
    configure_metric_axis,
    label_axis,
    select_latency_unit,
    set_log_ticks,
)
from edgesim.report.charts.chart import Chart, sample_indices, truncate_label
from edgesim.report.charts.selection import SeriesSelection
from edgesim.report.charts.style import BASE_MARKER_POINTS
from edgesim.report.summary_index import NETWORK_METRICS
from edgesim.report.sweep_view import PointView

_MAX_QUANTILES = 150
_MAX_GROUPS = 12
_MARKER_POINTS, _MARKER_RIM_POINTS = 5, 3
_OVERLAP_FRACTION = 0.012  # Markers that are closer than this fraction of both axes overlap.
_MARKER_HEIGHT_RANGE = 0.15, 0.85  # Of the y axis, over which the latency markers are staggered.
# What a load of 1 means when the core has caches.
_REFERENCE_LABELS = {"backhaul_load": "cell caches off", "origin_load": "all caches off"}


def _compute_marker_sizes(positions: np.ndarray) -> np.ndarray:
    """Return a size for each (x, y), larger where later markers cover it so that its rim shows."""
    if not len(positions):
        return np.zeros(0)
    axis_lengths = np.array([np.ptp(positions[:, 0]) + 0.1, positions[:, 1].max()])
    overlaps = (np.abs(positions[:, None] - positions) <= _OVERLAP_FRACTION * axis_lengths).all(2)
    return np.asarray(_MARKER_POINTS + np.triu(overlaps, 1).sum(1).clip(max=2) * _MARKER_RIM_POINTS)


def build_trade_off_chart(point: PointView, selection: SeriesSelection) -> Chart:
    """Plot the objective against the load, or the hit ratio if the load is the objective."""
    summary, objective = point.summary, point.sweep.objective
    hit_metric, x_metric = point.sweep.primary_metrics
    if objective in NETWORK_METRICS and summary.has_core_caches:
        hit_metric, x_metric = NETWORK_METRICS
    y_metric = hit_metric if objective == x_metric else objective
    rows = {
        policy: (summary.rows[policy, x_metric], summary.rows[policy, y_metric])
        for policy in selection.marker_policies
        if np.isfinite(summary.get_mean(policy, y_metric))
    }
    sizes = _compute_marker_sizes(np.array([[x.mean, y.mean] for x, y in rows.values()]))
    reference = _REFERENCE_LABELS[x_metric] if summary.has_core_caches else "no cache"
    reference += ", no failures" * summary.can_fail

    def plot_panel(axes: Axes) -> None:
        scale = matplotlib.rcParams["lines.markersize"] / BASE_MARKER_POINTS
        for (policy, (x, y)), size in zip(rows.items(), sizes, strict=True):
            style = selection.styles[policy].marker_only
            if not np.isnan([x.high, y.high]).all():
                bar_x = [x.low, x.high, np.nan, x.mean, x.mean]
                bar_y = [y.mean, y.mean, np.nan, y.low, y.high]
                axes.plot(bar_x, bar_y, color=style.colour, linewidth=0.7, zorder=2)
            options = style.plot_options
            axes.plot(x.mean, y.mean, markersize=size * scale, clip_on=False, zorder=3, **options)
        axes.axvline(1, color=REFERENCE_COLOUR, linewidth=0.6, zorder=1)
        axes.margins(x=0.12)
        left, right = axes.get_xlim()
        axes.set_xlim(max(min(left, right - 0.1), 0), right)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.set_xlabel(METRICS[x_metric].title)
        configure_metric_axis(axes, y_metric)
        transform, alignment = axes.get_xaxis_transform(), "right" if left + right < 2 else "left"
        axes.text(1, 1.01, reference, transform=transform, ha=alignment, va="bottom", size="small")

    direction = point.sweep.get_direction(y_metric)
    caption = f"{'Up' if direction > 0 else 'Down'} and to the left is better."
    caption += " Error bars are 95% confidence intervals." * summary.has_intervals
    caption += selection.describe_omissions(selection.marker_policies)
    legend = selection.build_legend(rows, marker_only=True)
    height = 1 if selection.marker_policies == selection.line_policies else 1.4
    return Chart("trade-off", caption, [plot_panel], legend, relative_height=height)


def build_latency_charts(latencies: pd.DataFrame, selection: SeriesSelection) -> list[Chart]:
    """Plot the latency's CDF and its tail. Return no chart if all latencies are zero."""
    policies = selection.line_policies
    means = latencies.groupby(["quantile", "policy"])["latency_s"].mean().unstack()
    means = means.reindex(columns=policies).dropna(how="all")
    means = means.iloc[sample_indices(len(means), _MAX_QUANTILES)]
    if not (means > 0).any(axis=None):
        return []
    quantiles = means.index.to_numpy()

    def plot_panel(axes: Axes, *, is_tail: bool) -> None:
        is_shown = (quantiles >= 0.5) & (quantiles < 1) if is_tail else quantiles <= 0.99
        probabilities = 1 - quantiles[is_shown] if is_tail else quantiles[is_shown]
        for index, policy in enumerate(policies):
            height = np.interp(index, [0, len(policies)], _MARKER_HEIGHT_RANGE)
            marked_probability = probabilities.min() ** height if is_tail else height
            marked = [int(np.abs(probabilities - marked_probability).argmin())]
            options = selection.styles[policy].plot_options
            axes.plot(means[policy][is_shown], probabilities, markevery=marked, **options)
        low, high = axes.xaxis.get_data_interval()
        if 0 < 10 * low < high:
            axes.set_xscale("log")
            set_log_ticks(axes.xaxis)
        else:
            axes.set_xlim(left=0)
        label_axis(axes.xaxis, "Latency", select_latency_unit(high))
        if is_tail:
            axes.set_yscale("log")
            set_log_ticks(axes.yaxis)
        else:
            axes.set_ylim(0, 1.02)
        title = "Slower requests" if is_tail else "Faster requests"
        label_axis(axes.yaxis, title, AxisUnit("%", 0.01))

    caption = (
        "The distribution of the time from request to last byte, and its tail on a log scale. "
        "Each quantile is averaged over replications. Further left is better."
    )
    panels = [partial(plot_panel, is_tail=is_tail) for is_tail in (False, True)]
    legend = selection.build_legend(policies)
    return [Chart("latency", caption + selection.line_omissions, panels, legend)]


def select_largest_groups(groups: pd.DataFrame) -> list[str]:
    """Return the `_MAX_GROUPS` groups with the most requests, in the scenario's order."""
    counts = groups.groupby("group", sort=False)["requests"].sum()
    return list(counts.index[counts.index.isin(counts.nlargest(_MAX_GROUPS).index)])


def build_group_chart(
    groups: pd.DataFrame, selection: SeriesSelection, metrics: tuple[str, str]
) -> Chart:
    names, policies = select_largest_groups(groups), selection.line_policies
    means = groups.groupby(["policy", "group"])[list(metrics)].mean()

    def plot_panel(metric: str, axes: Axes) -> None:
        for index, policy in enumerate(policies):
            offset = 0.7 * ((index + 0.5) / len(policies) - 0.5)
            values = means.loc[policy][metric].reindex(names)
            options = selection.styles[policy].marker_only.plot_options
            axes.plot(values, np.arange(len(names)) + offset, clip_on=False, **options)
        for row in range(0, len(names), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="#f4f6f8", linewidth=0, zorder=0)
        axes.set_yticks(range(len(names)), [truncate_label(name, 18) for name in names])
        axes.grid(visible=False, axis="y")
        right = 1.08 * axes.xaxis.get_data_interval()[1]
        axes.set(xlim=(0, right if right > 0 else 1), ylim=(len(names) - 0.5, -0.5))
        axes.set_xlabel(METRICS[metric].title)

    return Chart(
        "groups",
        "Means over replications." + selection.line_omissions,
        [partial(plot_panel, metric) for metric in metrics],
        selection.build_legend(policies, marker_only=True),
        needs_layout=True,
        relative_height=0.35 + len(names) * max(0.1, 0.03 * len(policies)),
    )
