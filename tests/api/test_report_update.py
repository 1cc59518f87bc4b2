"""The changes that `edgesim report` makes to an output directory."""

import json
import re
import shutil
from pathlib import Path

import pytest

from edgesim.common.errors import ErrorCode
from tests.support.helpers import (
    REPOSITORY_ROOT,
    SMALL_ZIPF_SCENARIO,
    assert_cli_error,
    invoke_cli,
    write_file,
)
from tests.support.output_files import read_files


@pytest.fixture
def results_0_2_0():
    """Results of edgesim 0.2.0."""
    return Path(shutil.copytree(REPOSITORY_ROOT / "tests/data/0.2.0/run-results", "old"))


@pytest.fixture
def results_0_1_0():
    """Results of edgesim 0.1.0, whose notes and forecast chart are only in the page."""
    return Path(shutil.copytree(REPOSITORY_ROOT / "tests/data/0.1.0-run-results", "old"))


@pytest.fixture(autouse=True)
def no_chart_rendering(monkeypatch):
    monkeypatch.setattr("edgesim.report.charts.chart.render_svg_panels", lambda _chart: [])


def test_report_changes_only_the_page(results_0_2_0):
    before = read_files(results_0_2_0)
    for baseline in ("lru", "ewma"):
        assert invoke_cli("report", "old", "--baseline", baseline).exit_code == 0
    after = read_files(results_0_2_0)
    changed = {name for name in before | after if before.get(name) != after.get(name)}
    assert changed == {"report.html", ".edgesim.json"}
    page = after["report.html"].decode()
    assert re.search(r"ewma \(top\)</th>.*>baseline<", page)
    assert "students 15; others 35" in page
    assert (
        invoke_cli(
            "run", write_file("s.json", json.dumps(SMALL_ZIPF_SCENARIO)), "--out", "old"
        ).exit_code
        == 0
    )


def test_report_keeps_the_page_of_0_1_0_once(results_0_1_0):
    page = (results_0_1_0 / "report.html").read_bytes()
    for baseline in ("NA", "=x"):
        assert invoke_cli("report", "old", "--baseline", baseline).exit_code == 0
    assert [path.read_bytes() for path in results_0_1_0.glob("report-*")] == [page]


def test_edited_report_is_preserved(results_0_2_0):
    page = results_0_2_0 / "report.html"
    page.write_text(edited := page.read_text() + "my remark")
    result = invoke_cli("report", "old")
    assert (result.exit_code, "report.html" in result.stderr, page.read_text()) == (2, True, edited)
    (results_0_2_0 / ".edgesim.json").unlink()  # As after `cp old/* copy`.
    for _ in range(2):
        assert invoke_cli("report", "old").exit_code == 0
    assert [path.read_text() for path in results_0_2_0.glob("report-*")] == [edited]


def test_report_exports_the_figures_of_forecast_results():
    shutil.copytree(REPOSITORY_ROOT / "tests/data/0.2.0/forecast-results", "old")
    assert re.search(r"a&b.*0\.1051", invoke_cli("report", "old", "--figures").stdout)
    assert Path("old/figures/forecasts.pdf").exists()


@pytest.mark.usefixtures("results_0_1_0")
@pytest.mark.parametrize(
    ("arguments", "code", "mentions"),
    [
        (["nowhere"], ErrorCode.FILE_NOT_FOUND, "nowhere"),
        (["old/runs.csv"], ErrorCode.FILE_NOT_FOUND, "old/runs.csv"),
        (["."], ErrorCode.FILE_NOT_FOUND, "old?"),
        (["scored"], ErrorCode.FILE_NOT_FOUND, "forecast.yaml"),
        (["scored", "--baseline", "x"], ErrorCode.CONFLICTING_SETTINGS, "baseline"),
        (["sized"], ErrorCode.UNSUPPORTED_FORMAT, "plan.csv"),
        (["old", "--baseline", "00"], ErrorCode.UNKNOWN_NAME, "'007'"),
        (["old", "--at", "seed=1"], ErrorCode.UNKNOWN_KEY, "seed"),
        (["old", "--width", "85"], ErrorCode.INVALID_VALUE, "85"),
    ],
)
def test_invalid_arguments_give_one_error(arguments, code, mentions):
    write_file("sized/plan.csv", "policy\n")
    write_file("scored/scores.csv", "model,cell\n")
    assert_cli_error(invoke_cli("report", *arguments), code, mentions)
