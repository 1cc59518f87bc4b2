"""Titles, placements, the no-cache reference, tiers and links, in the terminal and on the page."""

import re
from pathlib import Path

import pytest

import edgesim
from edgesim import report
from edgesim.config.loader import load_scenario
from edgesim.report.contents import ReportContents
from edgesim.report.html import network_tables
from edgesim.report.html.page import render_run_page
from edgesim.report.text.terminal import print_run_results
from tests.support.helpers import (
    SMALL_ZIPF_SCENARIO,
    create_requests,
    create_trace_scenario,
    invoke_cli,
)
from tests.support.output_files import disable_chart_rendering
from tests.support.result_factories import build_period_results, build_results


@pytest.fixture
def no_chart_rendering(monkeypatch):
    disable_chart_rendering(monkeypatch)


@pytest.fixture
def get_output(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def get_output(results):
        print_run_results(results)
        return capsys.readouterr().out

    return get_output


@pytest.fixture(scope="module")
def core_results():
    """Eight requests for two items of 1 MB. Only the core has a cache, so it serves six."""
    settings = create_trace_scenario(
        create_requests(list("ABABABAB"), cell=list("xxyyxxyy")), ["lru"], 0
    )
    settings["network"]["core"] = settings["network"].get("core", {}) | {"cache": "2 items"}
    return edgesim.run(settings)


def find_row(output, label):
    (line,) = re.findall(rf"^{re.escape(label)}  +(.*)", output, re.M)
    return re.split("  +", line.strip())


def test_core_only_caches_are_reported_by_network_metrics(core_results, get_output):
    output = get_output(core_results)
    conclusion = "lru: network hit ratio 0.7500 at origin load 0.2500."
    assert conclusion in output
    assert conclusion in render_run_page(core_results)
    assert find_row(output, "lru")[:2] == ["0.7500", "0.2500"]
    assert find_row(output, "(all caches off)")[:2] == ["0", "1"]
    assert "no cache" not in output
    axes = report.figures(core_results)["trade-off"].axes[0]
    assert axes.lines[0].get_xydata().tolist() == [[0.25, 0.75]]


def test_tier_and_link_tables_match_a_hand_calculation(core_results):
    contents = ReportContents(core_results)
    assert [
        (*row.labels, *row.cells) for row in network_tables.build_tier_table(contents).rows
    ] == [
        ("cell", "lru", "0", "0", "8", "0.0000", "1.0000"),
        ("core", "lru", "1", "2 items", "8", "0.7500", "0.2500"),
    ]
    kinds = [row.labels[1] for row in network_tables.build_link_table(contents).rows]
    assert sorted(kinds) == ["backhaul", "backhaul", "origin", "radio", "radio"]


def test_link_table_is_bounded_and_sorted_by_utilisation():
    cell_groups = {"slow": {"cells": [123], "backhaul": {"rate": "2 Mbit/s"}}}
    network = {"cells": 200, "cache": "1 item", "cell_groups": cell_groups}
    results = edgesim.run(SMALL_ZIPF_SCENARIO | {"network": network, "policies": ["lru"]})
    table = network_tables.build_link_table(ReportContents(results))
    utilisations = results.links.groupby("link")["utilisation"].mean()
    assert len(table.rows) == 7  # Three radios, three backhauls and the origin's link.
    assert table.rows[0].labels == [utilisations.idxmax(), "backhaul"]
    assert table.rows[0].cells[0] == "2 Mbit/s"
    assert table.rows[0].cells[1].startswith(f"{100 * utilisations.max():.3g}%")


def test_peak_table_states_a_ranking_that_depends_on_the_window():
    results = build_results(
        {"a": [0.5], "b": [0.5]},
        backhaul_peak_bps={"a": 1e6, "b": 2e6},
        backhaul_peak_5min_bps={"a": 9e6, "b": 3e6},
    )
    results.periods = build_period_results(1, [[[1]]], []).periods
    table = network_tables.build_peak_table(ReportContents(results))
    assert [row.cells[:2] for row in table.rows] == [
        ["1 Mbit/s", "9 Mbit/s"],
        ["2 Mbit/s", "3 Mbit/s"],
    ]
    assert "lowest for a over an hour, and for b over 5 minutes" in table.note


def test_no_cache_row_agrees_with_a_simulation(get_output):
    settings = SMALL_ZIPF_SCENARIO | {"policies": ["none"], "replications": 1}
    results = edgesim.run(settings)
    assert results["backhaul_load"].tolist() == [1]
    assert find_row(get_output(results), "(no cache)")[:2] == ["0", "1"]
    results = edgesim.run(settings | {"events": [{"kind": "backhaul", "at": "5 min", "cell": 0}]})
    assert results["backhaul_load"].item() < 1
    assert find_row(get_output(results), "(no cache)")[:2] == ["0", "at most 1"]


@pytest.mark.usefixtures("no_chart_rendering")
def test_tables_and_legends_name_placements_without_the_placement_column(get_output):
    policies = ["lru", {"use": "ewma", "placement": "thrifty"}, "oracle"]
    results = edgesim.run(
        SMALL_ZIPF_SCENARIO | {"policies": policies, "title": "Is <b>1</b>\n\x1benough?"}
    )
    output, page = get_output(results), render_run_page(results)
    assert output.startswith("Is <b>1</b> enough?\n")
    assert "<h1>Is &lt;b&gt;1&lt;/b&gt; enough?</h1>" in page
    assert re.findall(r"^(\S.*?)  +0\.\d+ ±", output, re.M) == [
        "lru",
        "ewma (thrifty)",
        "oracle* (top)",
    ]
    assert "\n* oracle uses future knowledge: " in output
    assert "<bdi>oracle (top, uses future knowledge)</bdi>" in page
    assert "bound" not in output + re.sub(r"base64,\S+", "", page)
    del results["placement"]
    assert get_output(results) == output


def test_swept_placement_is_named_at_each_point(get_output):
    sweep = {"policies.0.placement": ["top", "thrifty"]}
    results = edgesim.run(
        SMALL_ZIPF_SCENARIO | {"policies": ["ewma"], "replications": 1, "sweep": sweep}
    )
    assert re.findall(r"ewma \((\w+)\)", get_output(results)) == ["top", "thrifty"]
    del results["placement"]  # The saved scenario has only the first point's.
    assert not re.findall(r"ewma \(", get_output(results))


def test_policy_and_forecaster_tables_fit_80_columns(get_output):
    policies = ["lru", {"use": "ewma", "placement": "thrifty", "name": "deepcachnet"}]
    forecast_settings = {
        "forecasters": ["last", "linear"],
        "forecast": {"interval": "1 min"},
        "warmup": "8 min",
    }
    results = edgesim.run(SMALL_ZIPF_SCENARIO | forecast_settings | {"policies": policies})
    _, policy_table, forecast_table, conclusion = get_output(results).split("\n\n")
    assert max(map(len, f"{policy_table}\n{forecast_table}".splitlines())) <= 80
    assert len(find_row(policy_table, "deepcachnet (thrifty)")) >= 3
    errors = results.forecasts.groupby("model")["nrmse_mean"].mean()
    assert find_row(forecast_table, "last")[0].startswith(f"{errors['last']:.4f} ±")
    assert f"the lowest forecast error, {errors.min():.4f}" in conclusion


def test_results_without_network_tables_render():
    page = render_run_page(edgesim.load(Path(__file__).parents[1] / "data/0.1.0-run-results"))
    assert "NA* (top)" in page
    assert "Busiest links" not in page


@pytest.mark.usefixtures("no_chart_rendering")
def test_changed_title_or_objective_reuses_every_run():
    settings = SMALL_ZIPF_SCENARIO | {"policies": ["lru"]}
    edgesim.run(settings, out="out")
    results = edgesim.run(settings | {"title": "Why?", "objective": "latency_p95_s"}, out="out")
    assert results.reused_run_count == 2
    assert "lru: p95 latency" in render_run_page(edgesim.load("out"))


def test_scenario_template_has_a_title_and_an_objective():
    invoke_cli("new", "study")
    template, _ = load_scenario("study.yaml")
    assert (template.title.endswith("?"), template.objective) == (True, "hit_ratio")
