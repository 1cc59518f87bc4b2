"""A figure of any metric against any swept key."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edgesim.common.errors import ErrorCode, InputError
from edgesim.report.charts.axes import Scale
from edgesim.report.charts.chart import Chart, draw_chart, render_figure
from edgesim.report.charts.metric_chart import MetricChartBuilder
from edgesim.report.charts.sweep_curves import select_default_key
from edgesim.report.figure_export import validate_width, warn_missing_characters
from edgesim.report.metric_selection import (
    MetricSelection,
    Names,
    ResultsSource,
    list_names,
    resolve_results,
)
from edgesim.report.sweep_view import SweepView
from edgesim.results.run_data import RunData


def build_metric_chart(
    results: ResultsSource,
    metrics: Names,
    *,
    along: str | None,
    at: Mapping[str, object] | None,
    policies: Names,
    xscale: Scale | None,
    yscale: Scale | None,
    with_load: bool = True,
    axes_count: int | None = None,
) -> Chart:
    """Return the chart of `plot_metric`, with `axes_count` panels if that is not None."""
    if not isinstance(results := resolve_results(results), RunData):
        raise InputError(
            "the results of `edgesim forecast` have no sweep and no metrics to select. "
            "Use --figures, or report.figures in Python.",
            ErrorCode.CONFLICTING_SETTINGS,
            key="results",
        )
    sweep = SweepView(results)
    fixed_values = {key: value for key, value in (at or {}).items() if key != along}
    free_keys = [key for key in sweep.keys if key not in fixed_values]
    key = sweep.validate_key(along) if along else None
    if not key and free_keys:
        key = select_default_key(sweep, free_keys)
    metric_names = list_names(metrics) or [sweep.objective]
    panel_counts = []
    for has_load_panels in dict.fromkeys([with_load, False]):
        selection = MetricSelection(
            sweep, metric_names, list_names(policies), fixed_values, with_load=has_load_panels
        )
        chart = MetricChartBuilder(selection, key, xscale, yscale).build_chart(with_load=with_load)
        if axes_count in (None, len(chart.panels)):
            return chart
        panel_counts.append(len(chart.panels))
    raise InputError(
        f"ax has {axes_count} axes, and the figure has {panel_counts[0]} panels: one for each "
        "metric and each combination of the other swept keys. Pass that many, or set at=.",
        ErrorCode.CONFLICTING_SETTINGS,
        key="ax",
    )


def plot_metric(
    results: ResultsSource,
    metrics: Names = None,
    *,
    along: str | None = None,
    at: Mapping[str, object] | None = None,
    policies: Names = None,
    xscale: Scale | None = None,
    yscale: Scale | None = None,
    with_load: bool = True,
    width: float | None = None,
    ax: Axes | Sequence[Axes] | np.ndarray | None = None,
) -> Figure:
    """Plot metrics against a swept key, with a curve per policy and 95% confidence intervals.

    There is a panel for each metric and each combination of the other swept keys. If no swept key
    is left, the policies are on the x axis. `rcParams` apply, and are not modified.

    Args:
        results: The results of `edgesim.run` or `edgesim.load`, or their output directory.
        metrics: One or more metric columns of `runs.csv`; or "nrmse_mean" and "nrmse_range" for
            the scenario's forecasters. The default is the scenario's objective.
        along: The swept key on the x axis. The default is the first with three or more numeric
            values, among those that are not in `at`.
        at: Fixed values of other swept keys, such as `{"workload.scale": 2}`.
        policies: The policies or forecasters to plot. The default is all.
        xscale: "linear" or "log". By default, `ax` keeps its scale, and otherwise the scale suits
            the values.
        yscale: The same for the y axis.
        with_load: Whether a hit ratio is shown with its load: in a further panel, or in the legend
            if `ax` has no axes for that panel.
        width: The width in inches, from 3 to 20. The default is `rcParams["figure.figsize"]` if it
            is customised, and otherwise 3.4 for each column of panels.
        ax: Existing axes to draw on, one for each panel.

    Returns:
        A new figure, which pyplot does not manage, or the figure of `ax`.

    Raises:
        InputError: A metric, policy, swept key or swept value is unknown, a metric has no values,
            a logarithmic x axis cannot show the values, or `ax` has the wrong number of axes.
    """
    validate_width(width)
    axes_list: list[Axes] = [] if ax is None else list(np.asarray(ax, object).flat)
    if not all(isinstance(axes, Axes) for axes in axes_list):
        raise InputError(
            f"ax has the type {type(ax).__name__}. Pass Matplotlib Axes, or a list of them.",
            ErrorCode.INVALID_VALUE,
            key="ax",
        )
    chart = build_metric_chart(
        results,
        metrics,
        along=along,
        at=at,
        policies=policies,
        xscale=xscale,
        yscale=yscale,
        with_load=with_load,
        axes_count=len(axes_list) or None,
    )
    if axes_list:
        warn_missing_characters(draw_chart(chart, axes_list))
        return cast("Figure", axes_list[0].get_figure(root=True))
    figure = render_figure(chart, width)
    warn_missing_characters(figure.missing_characters)
    return figure
