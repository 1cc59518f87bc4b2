"""The terminal output of `edgesim run`, `replay` and `forecast`."""

import itertools
import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

from edgesim.common.metrics import METRICS
from edgesim.report.text.formatting import (
    format_bound_footnote,
    format_bytes,
    format_count,
    get_formatter,
)
lazy from edgesim.experiment.sweep.labels import DESIGN_KEY
lazy from edgesim.report.planning.assumptions import EXAMPLE_PRICES_NOTICE
lazy from edgesim.report.planning.comparison import Comparison, select_comparison
lazy from edgesim.report.planning.tables import build_ranking_table
lazy from edgesim.report.quantities import sort_rows
lazy from edgesim.report.summary_index import CELL_METRICS, PEAK_METRICS
lazy from edgesim.report.sweep_view import PointView, SweepView
lazy from edgesim.report.text import forecast_errors, growth_summary
lazy from edgesim.report.text.conclusion import describe_results
lazy from edgesim.report.text.policy_table import (
    PLAYBACK_METRICS,
    PolicyColumn,
    build_footnotes,
    describe_scenario,
    get_no_cache_label,
    get_policy_title,
    select_added_columns,
    select_required_columns,
)

if TYPE_CHECKING:
    from edgesim.results.forecast_data import ForecastData
    from edgesim.results.replay_data import ReplayData
    from edgesim.results.run_data import RunData

_MAX_ROWS = 120
_MIN_TITLE_WIDTH = 9
_SHORT_TITLES = {
    "backhaul_peak_bps": "Peak hour",
    "backhaul_peak_5min_bps": "Peak 5 min",
    "failed_ratio": "Failed",
    "neighbour_hit_ratio": "From neighbours",
}
_MAX_GROWTH_ROWS = 5


def create_console(*, stderr: bool = False) -> Console:
    """Return a console that interprets no markup in users' text, and inserts no line breaks."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def create_table(*label_titles: str) -> Table:
    """Return a table with a left-aligned column for each of `label_titles`."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for title in label_titles:
        table.add_column(title, overflow="fold")
    return table


def measure_table_width(console: Console, table: Table) -> int:
    """Return the width at which no cell of `table` is wrapped or truncated."""
    return Measurement.get(console, console.options.update_width(1000), table).maximum


def print_notes_and_problems(console: Console, notes: list[str], problems: list[str]) -> None:
    """Print `notes` to `console`, and `problems` to stderr."""
    for note in notes:
        console.print(f"Note: {note}")
    for problem in problems:
        create_console(stderr=True).print(problem, style="red")


def blank_repeated_labels(rows: Sequence[Sequence[str]]) -> Iterator[list[str]]:
    """Yield each row with blanks for the leading labels that equal those of the previous row."""
    for previous, row in itertools.pairwise([[], *rows]):
        is_equal = (old == new for old, new in zip(previous, row, strict=False))
        prefix_length = sum(itertools.takewhile(bool, is_equal))
        yield [""] * prefix_length + list(row[prefix_length:])


def _format_title(column: PolicyColumn, cells: Sequence[str]) -> str:
    """Return the title of `column`, wrapped to about the width of its `cells`."""
    title = _SHORT_TITLES.get(column.metric) or METRICS[column.metric].title
    title += " minus baseline" * column.is_difference
    return textwrap.fill(title, max(_MIN_TITLE_WIDTH, *map(len, cells)), break_long_words=False)


def _build_policy_table(
    sweep: SweepView,
    points: Sequence[PointView],
    columns: Sequence[PolicyColumn],
    *,
    predictors_only: bool = False,
    has_no_cache_row: bool = True,
) -> Table:
    summaries = [point.summary for point in points]
    rows = [
        (point, policy)
        for point in points
        for policy in point.summary.policies
        if point.summary.placements[policy] or not predictors_only
    ]
    label_rows = [
        [*map(str, point.labels.values()), point.summary.format_policy(policy)]
        for point, policy in rows
    ]
    value_rows = [
        [column.format_cell(point.summary, policy) for column in columns]
        if policy in point.summary.finished
        else [point.summary.get_status(policy), *[""] * (len(columns) - 1)]
        for point, policy in rows
    ]
    key_titles = (key.replace(".", ".\n", 1) for key in sweep.keys)
    table = create_table(*key_titles, get_policy_title(summaries).replace(" ", "\n"))
    for column, cells in zip(columns, zip(*value_rows, strict=True), strict=True):
        table.add_column(_format_title(column, cells), justify="right", no_wrap=True)
    for labels, values in zip(blank_repeated_labels(label_rows), value_rows, strict=True):
        table.add_row(*map(Text, [*labels, *values]))
    if predictors_only or not has_no_cache_row:
        return table
    no_cache_cells = (column.format_no_cache_cell(summaries) for column in columns)
    table.add_row(*[""] * len(sweep.keys), get_no_cache_label(sweep), *no_cache_cells, style="dim")
    return table


def _select_optional_columns(sweep: SweepView) -> list[PolicyColumn]:
    """Return the columns to add while they fit the terminal, in order of priority."""
    summary = sweep.points[0].summary
    metrics = [*CELL_METRICS] * (sweep.primary_metrics != CELL_METRICS)
    if summary.uses_forecasts or sweep.objective in PEAK_METRICS:
        metrics += filter(summary.has_nonzero, PEAK_METRICS)
    columns = [PolicyColumn(metric) for metric in (*metrics, "latency_mean_s", "latency_p95_s")]
    if len(summary.policies) > 1:
        difference = PolicyColumn(sweep.objective, is_difference=True)
        columns.insert(len(metrics) * (sweep.objective in PEAK_METRICS), difference)
    return columns


def _fit_policy_table(console: Console, sweep: SweepView, points: Sequence[PointView]) -> Table:
    """Return the table with the required columns, and each optional one that fits `console`."""
    columns = select_required_columns(sweep)
    table = _build_policy_table(sweep, points, columns)
    if measure_table_width(console, table) > console.width:
        # Keep only the objective's interval.
        columns = [
            column._replace(has_interval=column.metric == sweep.objective) for column in columns
        ]
        table = _build_policy_table(sweep, points, columns)
    for column in _select_optional_columns(sweep):
        if column.is_difference or all(column.metric != other.metric for other in columns):
            wider_table = _build_policy_table(sweep, points, [*columns, column])
            if measure_table_width(console, wider_table) <= console.width:
                table, columns = wider_table, [*columns, column]
    table.width = measure_table_width(console, table)  # Prefer a long line to a wrapped value.
    return table


def _build_added_metric_tables(
    console: Console, sweep: SweepView, points: Sequence[PointView]
) -> Iterator[Table]:
    """Yield the predictors' values of the scenario's `metrics`, in tables that fit `console`."""
    columns = select_added_columns(sweep)
    while columns and any(any(point.summary.placements.values()) for point in points):
        for column_count in range(len(columns), 0, -1):
            table = _build_policy_table(sweep, points, columns[:column_count], predictors_only=True)
            if (width := measure_table_width(console, table)) <= console.width:
                break
        table.width, columns = width, columns[column_count:]
        yield table


def _build_playback_table(console: Console, sweep: SweepView, points: Sequence[PointView]) -> Table:
    """Return the table of playback metrics, with intervals if they fit `console`."""
    for has_interval in (True, False):
        columns = [PolicyColumn(metric, has_interval) for metric in PLAYBACK_METRICS]
        table = _build_policy_table(sweep, points, columns, has_no_cache_row=False)
        table.width = measure_table_width(console, table)
        if table.width <= console.width:
            break
    return table


def _describe_sweep_scenario(sweep: SweepView) -> str:
    first = describe_scenario(sweep.points[0].summary)
    if not sweep.keys:
        return first
    if sweep.keys == [DESIGN_KEY]:
        return f"{format_count(len(sweep.points), 'design')}. The first is {first}"
    dimensions = " × ".join(
        f"{format_count(len(values), 'value')} of {key}" for key, values in sweep.raw_values.items()
    )
    point_count = format_count(len(sweep.points), "point")
    return f"A sweep of {point_count}: {dimensions}.\nThe first is {first}"


def _collect_forecaster_rows(sweep: SweepView) -> dict[str, list[str]]:
    """Return each forecaster's distinct rows, labelled with a sweep point if there are several."""
    tables = [
        (point, forecast_errors.build_scenario_rows(point.results))
        for point in sweep.points[:_MAX_ROWS]
    ]
    rows: dict[str, list[str]] = {}
    seen = set()
    for point, table in tables:
        for name, cells in table.items():
            if (name, *cells) not in seen:
                seen.add((name, *cells))
                is_constant = all(other.get(name) == cells for _, other in tables)
                rows[name if is_constant else f"{name} at {point.description}"] = cells
    return rows


def _build_value_table(label_title: str, titles: list[str], rows: dict[str, list[str]]) -> Table:
    table = create_table(label_title)
    for title in titles:
        table.add_column(title, justify="right", no_wrap=True)
    for name, cells in rows.items():
        table.add_row(Text(name), *cells)
    return table


def _print_ranking(console: Console, comparison: Comparison) -> None:
    ranking = build_ranking_table(comparison, is_compact=True)
    rows = {row.labels[0]: [*(row.cells or [row.problem])] for row in ranking.rows[:_MAX_ROWS]}
    table = _build_value_table(ranking.label_titles[0], list(ranking.titles), rows)
    table.width = measure_table_width(console, table)
    console.print()
    console.print(table, soft_wrap=False, crop=False)
    if ranking.note:
        console.print(ranking.note, style="dim")


def print_run_results(results: RunData) -> None:
    console, sweep = create_console(), SweepView(results)
    points = sweep.points[: max(_MAX_ROWS // len(sweep.points[0].summary.policies), 1)]
    if title := results.scenario.get("title"):
        console.print(title, style="bold")
    console.print(_describe_sweep_scenario(sweep), end="\n\n")
    console.print(_fit_policy_table(console, sweep, points), soft_wrap=False, crop=False)
    tables = [_build_playback_table(console, sweep, points)] if results.has_video else []
    for table in [*tables, *_build_added_metric_tables(console, sweep, points)]:
        console.print()
        console.print(table, soft_wrap=False, crop=False)
    if omitted_count := len(sweep.points) - len(points):
        omitted = format_count(omitted_count, "more point")
        console.print(f"... and {omitted}, which --out saves in summary.csv.")
    footnotes = list(
        dict.fromkeys(line for point in points for line in build_footnotes(point.summary))
    )
    if results.scenario["forecasters"] and (rows := _collect_forecaster_rows(sweep)):
        table = _build_value_table("Forecaster", forecast_errors.SCENARIO_TITLES, rows)
        console.print()
        console.print(table, soft_wrap=False)
        footnotes.append(forecast_errors.build_scenario_footnote(results))
    if results.scenario.get("events"):
        footnotes.append("These values cover the whole run. The report shows each event's effect.")
    if comparison := select_comparison(sweep, {})[0]:
        _print_ranking(console, comparison)
    console.print()
    console.print(" ".join(describe_results(sweep, comparison)), style="bold")
    if comparison and comparison.costs and comparison.costs.example_prices:
        console.print(EXAMPLE_PRICES_NOTICE, style="bold yellow")
    console.print("\n".join(footnotes), style="dim")
    print_notes_and_problems(console, results.notes, results.problems)


def _describe_trace(statistics: dict[str, float]) -> list[str]:
    lines = [
        f"{statistics['requests']:,} requests for {statistics['items']:,} items, "
        f"with a total size of {format_bytes(statistics['catalogue_bytes'])}."
    ]
    if statistics["items"]:
        exponent = statistics["zipf_exponent"]
        fit = (
            "too few are requested again to fit a Zipf exponent"
            if math.isnan(exponent)
            else f"the Zipf exponent is about {exponent:z.2f}"
        )
        lines.append(f"{statistics['asked_once']:.1%} of the items are requested once; {fit}.")
    return [
        *lines,
        f"Upper bound for a reactive cache: hit ratio {statistics['best_hit_ratio']:.4f} "
        f"at backhaul load {statistics['best_backhaul_load']:.4f}.",
    ]


def print_replay_results(results: ReplayData) -> None:
    console = create_console()
    console.print("\n".join(_describe_trace(results.statistics)), end="\n\n")
    table = create_table("Capacity", "Policy")
    metrics = ("hit_ratio", "byte_hit_ratio", "backhaul_load")
    for metric in metrics:
        table.add_column(METRICS[metric].title, justify="right", no_wrap=True)
    logged_hit_ratios = list(
        map(get_formatter("hit_ratio"), results["logged_hit_ratio"][:1].dropna())
    )
    if logged_hit_ratios:
        table.add_column("Logged hit ratio", justify="right", no_wrap=True)
    for capacity, rows in sort_rows(results, ["capacity"]).groupby("capacity", sort=False):
        for index, row in enumerate(rows.to_dict("records")):
            values = (get_formatter(metric)(row[metric]) for metric in metrics)
            cells = ["failed"] if row["message"] else [*values, *logged_hit_ratios]
            name = row["policy"] + "*" * bool(row["bound"])
            table.add_row(Text("" if index else str(capacity)), Text(name), *cells)
    console.print(table, soft_wrap=False)
    console.print()
    for policy, bound in results[["policy", "bound"]].drop_duplicates().to_numpy():
        if bound:
            console.print(format_bound_footnote(policy, bound), style="dim")
    print_notes_and_problems(console, results.notes, results.problems)


def print_forecast_results(results: ForecastData) -> None:
    console, rows = create_console(), forecast_errors.build_backtest_rows(results)
    table = _build_value_table("Model", forecast_errors.BACKTEST_TITLES, rows)
    console.print(forecast_errors.describe_backtest(results), end="\n\n")
    console.print(table, soft_wrap=False)
    console.print()
    footnotes = forecast_errors.build_backtest_footnotes(results)
    titles, growth_rows, growth_footnote = growth_summary.build_growth_rows(
        results, _MAX_GROWTH_ROWS
    )
    if growth_rows:
        console.print(_build_value_table("Cell", titles, growth_rows), soft_wrap=False)
        console.print()
        footnotes.append(growth_footnote)
    console.print(" ".join(forecast_errors.describe_forecast(results)), style="bold")
    console.print("\n".join(footnotes), style="dim")
    print_notes_and_problems(console, results.notes, results.problems)
