"""LaTeX and Markdown tables."""

import itertools
import re

from markdown_it import MarkdownIt

from edgesim import report
from edgesim.common.errors import ErrorCode
from edgesim.report.text.terminal import print_run_results
from tests.support.helpers import REPOSITORY_ROOT, expect_input_error
from tests.support.result_factories import build_results, build_sweep_results

MARKUP_NAME = "[a](b) <i>|\\| **c** `d` _e_ &amp; $5% #1 {~^} --"


def parse_markdown_cells(source):
    """Return the text of each table cell, and require that no cell has markup."""
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(source)
    cells = [token for before, token in itertools.pairwise(tokens) if before.tag in ("th", "td")]
    children = [cell.children for cell in cells if cell.type == "inline"]
    assert {child.type for parts in children for child in parts} == {"text"}
    return ["".join(child.content for child in parts) for parts in children]


def test_markdown_table_is_in_numeric_order_and_marks_offline_and_failed_policies():
    results = build_sweep_results(
        {
            "1 GB": {"lru": [0.60, 0.61], "oracle*": [0.8, 0.8]},
            "200 MB": {"lru": [0.20, None], "oracle*": [0.7, 0.7]},
        }
    )
    # The half-width is Student's t, 12.706, times the standard error, 0.005.
    assert list(
        itertools.batched(parse_markdown_cells(report.format_table(results)), 4, strict=True)
    ) == [
        ("network.cache", "Policy", "Hit ratio", "Backhaul load"),
        ("200 MB", "lru", "failed", "failed"),
        ("200 MB", "oracle*", "0.7000 ±0.0000", "0.3000 ±0.0000"),
        ("1 GB", "lru", "0.6050 ±0.0635", "0.3950 ±0.0635"),
        ("1 GB", "oracle*", "0.8000 ±0.0000", "0.2000 ±0.0000"),
    ]


def test_latex_table_has_rules_intervals_and_paired_differences():
    results = build_results({"lru": [0.60, 0.61], "fifo": [0.50, 0.51], "belady*": [0.7, 0.71]})
    source = report.format_table(
        results, "hit_ratio", table_format="latex", with_load=False, with_differences=True
    )
    assert source.splitlines()[1:10] == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"Policy & Hit ratio & Difference \\",
        r"\midrule",
        r"lru & 0.6050 $\pm$0.0635 & baseline \\",
        r"fifo & 0.5050 $\pm$0.0635 & $-$0.1000 $\pm$0.0000 \\",
        r"belady$^{*}$ & 0.7050 $\pm$0.0635 & +0.1000 $\pm$0.0000 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_names_stay_text():
    results = build_results({MARKUP_NAME: [0.5], "other": [0.4]})
    cells = parse_markdown_cells(report.format_table(results, "hit_ratio", policies=MARKUP_NAME))
    assert cells[3:] == [MARKUP_NAME, "0.5000", "0.5000"]
    assert (
        r"{}[a](b) \textless{}i\textgreater{}\textbar{}\textbackslash{}\textbar{} **c** "
        r"\textasciigrave{}d\textasciigrave{} \_e\_ \&amp; \$5\% \#1 "
        r"\{\textasciitilde{}\textasciicircum{}\} -{}- & 0.5000"
    ) in report.format_table(results, table_format="latex")


def test_earlier_results_have_tables():
    data = REPOSITORY_ROOT / "tests/data"
    assert "ewma (top)" in parse_markdown_cells(report.format_table(data / "0.2.0/run-results"))
    assert "007" in report.format_table(data / "0.1.0-run-results", "origin_load")
    assert r"a\&b & 0.1051" in report.format_table(
        data / "0.2.0/forecast-results", table_format="latex"
    )


def test_unknown_format_and_plain_data_frame_are_refused():
    results = build_results({"lru": [0.5]})
    with expect_input_error(ErrorCode.UNKNOWN_NAME, key="table_format"):
        report.format_table(results, table_format="tex")
    with expect_input_error(ErrorCode.INVALID_VALUE, key="results"):
        report.format_table(results.summary)


def test_terminal_table_is_in_numeric_order(capsys):
    results = build_sweep_results({cache: {"lru": [0.5]} for cache in ("10%", "2%", "5%")})
    print_run_results(results)
    assert re.findall(r"^(\d+%) +lru", capsys.readouterr().out, re.M) == ["2%", "5%", "10%"]
