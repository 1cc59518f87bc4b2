"""LaTeX and Markdown tables of results, with confidence intervals."""

import math
from collections.abc import Mapping

from edgesim.common.errors import ErrorCode, InputError
from edgesim.report.metric_selection import (
    MetricSelection,
    Names,
    ResultsSource,
    list_names,
    resolve_results,
)
from edgesim.report.sweep_view import PointView, SweepView
from edgesim.report.text import forecast_errors
from edgesim.report.text.formatting import (
    NO_VALUE,
    format_bound_footnote,
    format_estimate,
    format_label,
    get_unit_formatter,
)
from edgesim.report.text.markup import TextRow, TextTable, render_table
from edgesim.report.text.policy_table import (
    describe_intervals,
    get_policy_title,
    select_required_columns,
)
from edgesim.results.forecast_data import ForecastData


def _build_row(
    selection: MetricSelection, point: PointView, name: str, *, with_differences: bool
) -> TextRow:
    summary, values = point.summary, []
    for metric in selection.metrics:
        estimate = selection.get_estimate(point, name, metric)
        formatter = get_unit_formatter(selection.describe_metric(metric).unit)
        is_missing = math.isnan(estimate.mean)
        values.append(NO_VALUE if is_missing else format_estimate(*estimate, formatter))
        if with_differences:
            values.append(summary.format_difference(name, metric))
    if (status := selection.get_status(point, name)) != "ok":
        values = [status] * len(values)
    if selection.has_forecasters:
        return TextRow([*point.display_names, name], values)
    label = format_label(name, summary.placements[name])
    return TextRow([*point.display_names, label], values, bool(summary.get_bound(name)))


def _build_notes(selection: MetricSelection, *, with_differences: bool) -> list[str]:
    if selection.has_forecasters:
        return [
            "Errors are averaged over cells.",
            "± or [low, high] is a 95% confidence interval over replications.",
        ]
    bounds, notes = [], []
    for summary in (point.summary for point in selection.points):
        policies = [policy for policy in summary.policies if policy in selection.series]
        bounds += [
            format_bound_footnote(policy, bound)
            for policy in policies
            if (bound := summary.get_bound(policy))
        ]
        notes += describe_intervals(summary, policies)
        if with_differences:
            notes.append(f"Differences are paired with the baseline, {summary.baseline}.")
        if not set(policies) <= set(summary.finished):
            notes.append("A policy with a failed or overloaded run has no mean.")
    return list_names([*bounds, *notes])


def _build_run_table(selection: MetricSelection, *, with_differences: bool) -> TextTable:
    if with_differences and selection.has_forecasters:
        raise InputError(
            f"{selection.metrics[0]} compares forecasters, which have no baseline. "
            "Request the table without differences.",
            ErrorCode.CONFLICTING_SETTINGS,
            key="with_differences",
        )
    row_groups = [
        [
            _build_row(selection, point, name, with_differences=with_differences)
            for name in selection.series
            if selection.get_status(point, name)
        ]
        for point in selection.points
    ]
    if all(len(rows) <= 1 for rows in row_groups):
        row_groups = [[row for rows in row_groups for row in rows]]
    series_title = get_policy_title([point.summary for point in selection.points])
    return TextTable(
        [*selection.sweep.keys, "Forecaster" if selection.has_forecasters else series_title],
        [
            title
            for metric in selection.metrics
            for title in [selection.describe_metric(metric).title]
            + ["Difference"] * with_differences
        ],
        list(filter(None, row_groups)),
        _build_notes(selection, with_differences=with_differences),
    )


def _build_backtest_table(results: ForecastData) -> TextTable:
    rows = [
        TextRow([model], values)
        for model, values in forecast_errors.build_backtest_rows(results).items()
    ]
    notes = [*forecast_errors.build_backtest_footnotes(results), *results.problems]
    return TextTable(["Model"], forecast_errors.BACKTEST_TITLES, [rows], notes)


def format_table(
    results: ResultsSource,
    metrics: Names = None,
    *,
    table_format: str = "markdown",
    at: Mapping[str, object] | None = None,
    policies: Names = None,
    with_load: bool = True,
    with_differences: bool = False,
) -> str:
    """Return a table of means and 95% confidence intervals, with a row per sweep point and policy.

    Args:
        results: The results of `edgesim.run`, `edgesim.forecast` or `edgesim.load`, or their
            output directory. The results of `edgesim.forecast` take no option but `table_format`.
        metrics: One or more metric columns of `runs.csv`; or "nrmse_mean" and "nrmse_range" for
            the scenario's forecasters. The default is the hit ratio, the backhaul load, the
            objective and the scenario's `metrics`.
        table_format: "markdown", or "latex" for a `tabular` that needs the package booktabs.
        at: The swept values to keep, such as `{"network.cache": "5%"}`. The default is all.
        policies: The policies or forecasters to list, in this order. The default is all.
        with_load: Whether a hit ratio adds the column of its load.
        with_differences: Whether to add each metric's paired difference from the baseline.

    Raises:
        InputError: A metric, policy, swept key, swept value or `table_format` is unknown.
    """
    results = resolve_results(results)
    metric_names, policy_names = list_names(metrics), list_names(policies)
    if isinstance(results, ForecastData):
        if metric_names or policy_names or at or with_differences:
            raise InputError(
                "the table of `edgesim forecast` has fixed rows and columns. Set only its format.",
                ErrorCode.CONFLICTING_SETTINGS,
            )
        return render_table(_build_backtest_table(results), table_format)
    sweep = SweepView(results)
    if not metric_names:
        required = (column.metric for column in select_required_columns(sweep))
        metric_names = list_names([*required, *sweep.added_metrics])
    selection = MetricSelection(sweep, metric_names, policy_names, at or {}, with_load=with_load)
    table = _build_run_table(selection, with_differences=with_differences)
    return render_table(table, table_format)
