"""Designs are ranked by the objective, and the report opens with the recommendation."""

import html
import math

import pytest

import edgesim
from edgesim.config.document import dump_yaml
from edgesim.report.html.page import render_run_page
from edgesim.report.planning.assumptions import EXAMPLE_PRICES_NOTICE
from edgesim.report.planning.comparison import select_comparison
from edgesim.report.planning.page_section import build_comparison_context
from edgesim.report.planning.recommendation import describe_recommendation
from edgesim.report.planning.tables import build_link_month_table, build_threshold_table
from edgesim.report.sweep_view import SweepView
from edgesim.results.summary import compute_half_width
from tests.support.costs import PRICES, TIERED_PRICES, TIERED_SCENARIO, create_constant_scenario
from tests.support.helpers import invoke_cli, write_file
from tests.support.output_files import disable_chart_rendering


def compare_results(results, **at):
    return select_comparison(SweepView(results), at)[0]


@pytest.mark.parametrize(
    ("keys", "metric", "is_ascending"),
    [
        ({}, "network_hit_ratio", False),
        ({"objective": "backhaul_load"}, "backhaul_load", True),
        ({"costs": TIERED_PRICES}, "cost", True),
    ],
)
def test_designs_are_ranked_by_the_objective_with_paired_differences(keys, metric, is_ascending):
    results = edgesim.run(TIERED_SCENARIO | keys)
    ranking, values = (
        compare_results(results).ranking,
        results.pivot_table(metric, "replication", "design"),
    )
    assert values[ranking.ranked].mean().tolist() == sorted(values.mean(), reverse=not is_ascending)
    lead = ranking.compute_lead(last := ranking.ranked[-1])
    assert lead.high - lead.value == pytest.approx(
        compute_half_width(values[ranking.leader] - values[last])
    )


def test_the_page_opens_with_the_recommendation_the_saving_and_the_assumptions():
    name = "<b>$x$ & y"
    prices = PRICES | {"currency": "<i>", "example_prices": True}
    designs = {"large": {"network.cache": "2 GB"}, name: {}}
    page = render_run_page(edgesim.run(create_constant_scenario(prices, designs=designs)))
    assert "<b>" not in page
    assert "<i>" not in page
    text = html.unescape(page)
    parts = [
        f"“{name}”",
        "1 GB at 1 cell",
        "1,018 <i>",
        "month 9",
        EXAMPLE_PRICES_NOTICE,
        "8 Mbit/s",
        "<table>",
    ]
    offsets = [text.index(part) for part in parts]
    assert offsets == sorted(offsets)


def test_no_cache_is_recommended_if_every_cache_loses_money():
    comparison = compare_results(edgesim.run(create_constant_scenario(PRICES | {"site": 1e4})))
    assert comparison.leader.get_cost("payback_months").mean == math.inf
    assert describe_recommendation(comparison, comparison.costs)[0].startswith(
        "Recommendation: no cache"
    )


def test_a_saving_that_lowers_the_bit_rate_is_stated_with_that_loss():
    designs = {"low": {"video.ladder": ["1 Mbit/s"]}, "high": {"video.ladder": ["2 Mbit/s"]}}
    keys = {"designs": designs, "costs": TIERED_PRICES, "video": {"duration": "20 s"}}
    results = edgesim.run(TIERED_SCENARIO | keys, set={"workload.rate": "1/min"})
    comparison = compare_results(results)
    text = " ".join(describe_recommendation(comparison, comparison.costs))
    assert comparison.leader.name == "low"
    assert text.index("1 Mbit/s") < text.index("2 Mbit/s")


def test_link_tables_give_the_months_with_and_without_caches():
    scenario = create_constant_scenario(PRICES | {"years": 3, "growth": 1}, "12.5 Mbit/s")
    comparison = compare_results(edgesim.run(scenario))
    (row,) = build_link_month_table(comparison, comparison.costs).rows
    assert [cell.split("\n")[0] for cell in row.cells] == [
        "12.5 Mbit/s",
        "64%",
        "month 5",
        "month 29",
    ]
    assert [row.cells for row in build_threshold_table(comparison, comparison.costs).rows] == [
        ["0", "1", "1", "1", "month 5"],
        ["0", "0", "0", "1", "month 29"],
    ]


def test_swept_cache_sizes_are_alternatives_and_swept_prices_are_conditions():
    sweep = {"network.cache": [0, "1 GB"], "costs.transit_per_mbps_month": [0, 10]}
    results = edgesim.run(create_constant_scenario(PRICES, sweep=sweep))
    leaders = [
        compare_results(results, **{"costs.transit_per_mbps_month": price}).leader
        for price in (0, 10)
    ]
    assert [leader.point.labels["network.cache"] for leader in leaders] == ["0", "1 GB"]
    table = build_comparison_context(compare_results(results))["condition_table"]
    assert [row.labels[0] for row in table.rows] == ["0", "10"]


def test_an_overloaded_design_is_listed_but_not_ranked(monkeypatch):
    disable_chart_rendering(monkeypatch)
    designs = {"slow": {"network.backhaul.rate": "1 kbit/s"}, "cells": {"network.cache": "20 MB"}}
    scenario = TIERED_SCENARIO | {"designs": designs, "costs": TIERED_PRICES}
    path = write_file("study.yaml", dump_yaml(scenario))
    assert invoke_cli("run", path, "--out", "out", "--jobs", 1).exit_code == 1
    comparison = compare_results(edgesim.load("out"))
    assert [each.name for each in comparison.ordered] == ["cells", "slow"]
    assert comparison.ranking.ranked == ["cells"]
