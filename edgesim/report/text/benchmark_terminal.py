"""The terminal output of `edgesim benchmark`."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
from rich.console import Console
from rich.table import Table
from rich.text import Text

from edgesim.report.text.formatting import FUTURE_KNOWLEDGE, format_count, format_estimate
from edgesim.report.text.terminal import (
    create_console,
    create_table,
    measure_table_width,
    print_notes_and_problems,
)
from edgesim.results.benchmark_data import BenchmarkData

type _Row = Mapping[Hashable, Any]

_FOOTNOTES = (
    "Predictors run under thrifty. Their budget is the backhaul load of the baseline, which is the "
    "eviction policy with the most hits. Intervals are 95%, and differences are paired.",
    "! exceeds the budget by over 1%, and ranks after every policy that keeps it.",
    f"* {FUTURE_KNOWLEDGE}, and is not ranked.",
)


def _format_interval(row: _Row, column: str) -> str:
    bounds = row[f"{column}_low"], row[f"{column}_high"]
    return "" if math.isnan(row[column]) else format_estimate(row[column], *bounds, "{:.3f}".format)


def _format_cells(row: _Row) -> list[str]:
    if row["status"] != "ok":
        return ["", row["status"]]
    return [
        "*" if row["bound"] else str(row["rank"]),
        _format_interval(row, "hit_ratio"),
        _format_interval(row, "backhaul_load") + (" " if row["within_budget"] else "!"),
        _format_interval(row, "hit_ratio_difference"),
        "" if math.isnan(row["ndcg@10"]) else f"{row['ndcg@10']:.3f}",
        f"{row['cpu_seconds']:.1f}",
    ]


def _build_table(
    console: Console, label_column: str, title: str, rows: pd.DataFrame, bold_names: Sequence[str]
) -> Table:
    table = create_table(title)
    for heading in (
        "Rank",
        "Hit ratio",
        "Backhaul\nload",
        "Hit ratio\nminus baseline",
        "NDCG\n@10",
    ):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("CPU\ns", justify="right", no_wrap=True)
    for row in rows.to_dict("records"):
        style = "bold" if row["policy"] in bold_names else None
        table.add_row(Text(row[label_column]), *_format_cells(row), style=style)
    table.width = measure_table_width(console, table)  # Prefer a long line to a wrapped value.
    return table


def _describe_dataset(name: str, settings: Mapping[str, Any], rows: pd.DataFrame) -> str:
    start, end = settings["test_span"]
    return (
        f"{name}: {format_count(settings['cells'], 'cell')} of {settings['cache']}, a period of "
        f"{settings['period']}, {rows['requests'].max():,.0f} requests from {start} to {end}. "
        f"The baseline is {rows['baseline'].iloc[0]}."
    )


def _describe_unsupported(rows: pd.DataFrame) -> Iterator[str]:
    for message, names in rows.groupby("message", sort=False)["policy"]:
        yield f"Not run: {', '.join(names)}. {message}"


def print_benchmark_results(results: BenchmarkData) -> None:
    """Print a table for each data set, and then one for each policy that the caller named."""
    console = create_console()
    console.print(f"Benchmark protocol {results.settings['protocol']}", style="bold")
    for name, settings in results.settings["datasets"].items():
        rows = results[results["dataset"] == name]
        is_unsupported = rows["status"] == "unsupported"
        table = _build_table(
            console, "policy", "Policy", rows[~is_unsupported], results.named_policies
        )
        console.print(f"\n{_describe_dataset(name, settings, rows)}", end="\n\n")
        console.print(table, soft_wrap=False, crop=False)
        for line in _describe_unsupported(rows[is_unsupported]):
            console.print(line, style="dim")
    for name in results.named_policies if len(results.settings["datasets"]) > 1 else ():
        table = _build_table(console, "dataset", "Data set", results[results["policy"] == name], ())
        console.print(f"\n{name} on each data set:", style="bold", end="\n\n")
        console.print(table, soft_wrap=False, crop=False)
    console.print("\n".join(["", *_FOOTNOTES]), style="dim")
    if results.omitted_policies:
        console.print(
            f"Not computed, because they are slow: {', '.join(results.omitted_policies)}. Name "
            "them as arguments, or add --all-predictors."
        )
    if results.reused_run_count:
        run_count = format_count(results.reused_run_count, "run")
        console.print(f"Reused {run_count} of the baselines from {results.cache_directory}.")
    print_notes_and_problems(console, results.notes, results.problems)
