"""The terminal output of `edgesim plan`."""

import math
from collections.abc import Iterator
from typing import Any

from rich.table import Table
from rich.text import Text

from edgesim.common.metrics import METRICS
from edgesim.experiment.sweep.labels import format_point
from edgesim.report.metric_selection import Estimate
from edgesim.report.planning.assumptions import EXAMPLE_PRICES_NOTICE
from edgesim.report.planning.phrases import MoneyFormatter
from edgesim.report.quantities import sort_rows
from edgesim.report.summary_index import NETWORK_METRICS
from edgesim.report.text.formatting import (
    NO_VALUE,
    PrefixedFormatter,
    format_bound_footnote,
    format_count,
    format_metric,
    format_named_items,
    join_names,
)
from edgesim.report.text.terminal import (
    blank_repeated_labels,
    create_console,
    create_table,
    measure_table_width,
    print_notes_and_problems,
)
from edgesim.results.plan_data import WITHOUT_FAILURES_SUFFIX, PlanData

type _Row = dict[Any, Any]


def _format_quantity(value: float, unit: str) -> str:
    return f"{value:,.0f} items" if unit == "items" else PrefixedFormatter(unit)(value)


def _format_interval(row: _Row) -> str:
    if math.isnan(row["low"]):
        return NO_VALUE
    low = _format_quantity(row["low"], row["unit"])
    if math.isinf(row["high"]):
        return f"{low} or more"
    high = _format_quantity(row["high"], row["unit"])
    return high if low == high else f"{low.removesuffix(' ' + high.split()[-1])} to {high}"


def _format_column(row: _Row, column: str) -> str:
    return format_metric(column.removesuffix(WITHOUT_FAILURES_SUFFIX), row[column])


def _format_policy(results: PlanData, row: _Row) -> str:
    """Return the policy of `row`, with its sweep point if there is a sweep."""
    point = format_point({key: row[key] for key in results.swept_keys})
    return str(row["policy"]) + f" at {point}" * bool(point)


def _select_columns(results: PlanData) -> list[str]:
    """Return the metric columns, without those that are redundant or zero throughout."""
    target_metrics, hidden = set(results.targets.values()), set[str]()
    has_other_tiers = results["network_hit_ratio"].gt(results["hit_ratio"]).any()
    if not has_other_tiers and target_metrics.isdisjoint(NETWORK_METRICS):
        hidden.update(NETWORK_METRICS)
    if "failed_ratio" not in target_metrics and not results["failed_ratio"].gt(0).any():
        hidden.add("failed_ratio")
    return [
        column
        for metric in results.metrics
        for column in (metric, metric + WITHOUT_FAILURES_SUFFIX)
        if metric not in hidden
        and column in results
        and column != "failed_ratio" + WITHOUT_FAILURES_SUFFIX
    ]


def _format_answer(results: PlanData, row: _Row) -> dict[str, Text]:
    """Return the cells that follow the labels of `row`, by title."""
    if not results.cost_keys:
        minimum = {"unmet": "none", "failed": "failed"}.get(row["status"], row["answer"])
        return {"Minimum": Text(str(minimum), "bold"), "95% interval": Text(_format_interval(row))}
    style = "bold" if row["status"] == "met" else "dim"
    cells = {
        key.replace(".", ".\n"): Text(row[key] or row["status"], style) for key in results.cost_keys
    }
    for title, column in (("Cost", "cost"), ("Saving", "net_present_value")):
        estimate = Estimate(row[column], row[f"{column}_low"], row[f"{column}_high"])
        cells[title] = Text(MoneyFormatter(row["cost"]).format_cell(estimate))
    return cells


def _build_plan_table(results: PlanData, columns: list[str]) -> Table:
    rows = sort_rows(results, results.swept_keys).to_dict("records")
    has_placements = bool(results["placement"].ne("").any())
    label_columns = ["policy", *["placement"] * has_placements, *["cell"] * results.is_per_cell]
    table = create_table(*results.swept_keys, *map(str.title, label_columns))
    answers = [_format_answer(results, row) for row in rows]
    for title in answers[0]:
        table.add_column(title, justify="right", no_wrap=True)
    for column in columns:
        title = (
            "Without failures"
            if column.endswith(WITHOUT_FAILURES_SUFFIX)
            else METRICS[column].title
        )
        table.add_column(title.replace(" ", "\n", 1), justify="right")
    label_rows = [
        [
            f"{row[column]}{'*' * bool(column == 'policy' and row['bound'])}"
            for column in (*results.swept_keys, *label_columns)
        ]
        for row in rows
    ]
    for row, labels, answer in zip(rows, blank_repeated_labels(label_rows), answers, strict=True):
        cells = [_format_column(row, column) for column in columns]
        table.add_row(*map(Text, labels), *answer.values(), *cells)
    return table


def _describe_totals(results: PlanData) -> Iterator[str]:
    """Yield, for a plan by cell, each policy's total and the metrics of the combined run."""
    for row in results.together.to_dict("records"):
        total = f"{_format_quantity(row['total'], row['unit'])} in total"
        if row["unmet"]:
            total = (
                f"the targets are not met in {format_count(row['unmet'], 'cell')}, and any other "
                f"cells need {_format_quantity(row['met_total'], row['unit'])} in total"
            )
        yield (
            f"{_format_policy(results, row)}: {total}. All cells combined: hit ratio "
            f"{_format_column(row, 'hit_ratio')} at backhaul load "
            f"{_format_column(row, 'backhaul_load')}."
        )


def _group_messages(results: PlanData) -> Iterator[str]:
    """Yield each distinct message of a policy that did not fail, with the cells it applies to."""
    cells_by_message: dict[tuple[str, str], list[str]] = {}
    for row in results.to_dict("records"):
        if row["message"] and row["status"] != "failed":
            group = _format_policy(results, row), row["message"]
            cells_by_message.setdefault(group, []).append(str(row.get("cell")))
    for (policy, message), cells in cells_by_message.items():
        location = f", {format_named_items('cell', cells)}" * results.is_per_cell
        yield f"{policy}{location}: {message}"


def _build_plan_footnotes(results: PlanData, columns: list[str]) -> list[str]:
    rows = results.to_dict("records")
    footnotes = [format_bound_footnote(row["policy"], row["bound"]) for row in rows if row["bound"]]
    if results.cost_keys:
        footnotes.append(
            "The cost and the saving against no cache are present values. A second line is the "
            "95% interval. The targets are met by the means, at today's demand."
        )
        footnotes += [EXAMPLE_PRICES_NOTICE] * bool(results.scenario["costs"].get("example_prices"))
    else:
        footnotes.append(
            "The minimum is where the means meet the targets. For a conservative choice, use the "
            "interval's upper limit."
        )
    if any(column.endswith(WITHOUT_FAILURES_SUFFIX) for column in columns):
        footnotes.append(
            "Failed requests do not count as savings: each target must also hold without link "
            "failures."
        )
    if any(row["status"] == "met" and math.isnan(row.get("low", 0)) for row in rows):
        footnotes.append(
            "Intervals need at least two replications. On a trace they come from time blocks, "
            "which give none for a peak, a quantile or a single run of a randomised policy."
        )
    return list(dict.fromkeys(footnotes))


def print_plan_results(results: PlanData) -> None:
    console, columns = create_console(), _select_columns(results)
    targets = join_names(list(results.targets)) + " in each cell" * results.is_per_cell
    subject = "Cheapest cache sizes" if results.cost_keys else f"Minimum {results.varied_key}"
    console.print(f"{subject}{f' for {targets}' * bool(targets)}:", end="\n\n")
    table = _build_plan_table(results, columns)
    table.width = measure_table_width(console, table)
    console.print(table, soft_wrap=False, crop=False)
    console.print()
    for line in (*_describe_totals(results), *_group_messages(results)):
        console.print(line)
    console.print("\n".join(_build_plan_footnotes(results, columns)), style="dim")
    print_notes_and_problems(console, results.notes, results.problems)
