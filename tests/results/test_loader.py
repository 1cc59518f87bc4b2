"""Loading saved results, and the migration of version 1 forecast results."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import edgesim
from edgesim.common.errors import ErrorCode
from edgesim.results.tables import TABLES
from tests.support.helpers import (
    REPOSITORY_ROOT,
    create_requests,
    create_trace_scenario,
    expect_input_error,
    invoke_cli,
    write_file,
)
from tests.support.load_series import make_daily_loads
from tests.support.output_files import FAILING_PREDICTOR, disable_chart_rendering, read_files

AMBIGUOUS_NAMES = ["007", "NA", "=x", "'=x", " 1e3 ", 'a,"b"']


@pytest.fixture(autouse=True)
def no_chart_rendering(monkeypatch):
    disable_chart_rendering(monkeypatch)


@pytest.fixture
def run_directory():
    """Results of edgesim 0.1.0, with the policies 007, =x and NA."""
    return Path(shutil.copytree(REPOSITORY_ROOT / "tests/data/0.1.0-run-results", "old"))


@pytest.fixture
def forecast_directory():
    """Forecast results of edgesim 0.2.0, which have no forecast.yaml."""
    return Path(shutil.copytree(REPOSITORY_ROOT / "tests/data/0.2.0/forecast-results", "old"))


def assert_results_equal(loaded, expected):
    for name in TABLES:
        table = expected.get_table(name)
        if len(table):
            pd.testing.assert_frame_equal(loaded.get_table(name), table, check_exact=True)
        assert list(loaded.get_table(name)) == list(table)
    assert loaded.scenario == expected.scenario
    assert (loaded.notes, loaded.problems) == (expected.notes, expected.problems)


@pytest.mark.parametrize("cells", [["007", "NA"], ["@a", "1"], [3, 10]])
def test_tables_and_names_round_trip(cells):
    trace = create_requests("ABACABAD" * 10, cell=cells * 40)
    sweep = {"network.cache": ["1 item", "50%"], "seed": [1, 2], "period": ["10 s", "1 min"]}
    policies = [{"use": "lru", "name": name} for name in AMBIGUOUS_NAMES]
    results = edgesim.run(
        create_trace_scenario(trace, policies, sweep=sweep if 3 in cells else {}), out="out"
    )
    assert list(results["policy"].unique()) == AMBIGUOUS_NAMES
    assert_results_equal(edgesim.load("out"), results)


def test_moved_directory_loads_without_its_trace_and_plugins():
    write_file("in/broken.py", FAILING_PREDICTOR)
    write_file("in/t.csv", create_requests("ABAC" * 20, user=range(80)).to_csv())
    settings = create_trace_scenario(
        "in/t.csv", ["lru", "in/broken.py:Broken", "fifo"], period="10 s"
    )
    with pytest.warns(UserWarning, match="injected failure"):
        results = edgesim.run(settings, out="out")
    shutil.rmtree("in")
    Path("out").rename("moved")
    assert invoke_cli("report", "moved", "--baseline", "fifo").exit_code == 0
    assert_results_equal(edgesim.load("moved"), results)
    assert results.notes


def test_0_1_0_tables_load(run_directory):
    results = edgesim.load(run_directory)
    assert results["policy"].tolist() == ["007", "007", "=x", "=x", "NA", "NA"]
    assert results["hit_ratio"][0] == 121 / 232
    row_counts = {"cells": 3 * 2 * 2, "blocks": 3 * 2, "periods": 3 * 2 * 5 * 2, "forecasts": 2 * 2}
    assert {name: len(results.get_table(name)) for name in row_counts} == row_counts
    assert results.latencies.empty


def test_0_2_0_run_results_load_completely_without_their_page():
    shutil.copytree(REPOSITORY_ROOT / "tests/data/0.2.0/run-results", "old")
    Path("old/report.html").unlink()
    results = edgesim.load("old")
    assert results.notes == ["Users by group: students 15; others 35."]
    assert len(results.predictions) == len(pd.read_parquet("old/predictions.parquet")) > 0


def test_swapping_the_baseline_negates_the_paired_interval(run_directory):
    saved, swapped = (
        edgesim.load(run_directory, baseline).summary.set_index(["policy", "metric"])
        for baseline in (None, "=x")
    )
    assert swapped.difference_low["007", "hit_ratio"] == pytest.approx(
        -saved.difference_high["=x", "hit_ratio"]
    )


def test_reordered_and_annotated_runs_remain_paired(run_directory):
    expected = edgesim.load(run_directory, "=x").summary
    header, *rows = (run_directory / "runs.csv").read_text().splitlines()
    rows[:2] = rows[1::-1]
    lines = [f"{header},comment", *(f"{row},checked" for row in rows[2:] + rows[:2])]
    write_file("old/runs.csv", "\n".join(lines))
    pd.testing.assert_frame_equal(edgesim.load(run_directory, "=x").summary, expected)


@pytest.mark.parametrize(
    ("file_name", "old", "new", "code", "mention"),
    [
        ("scenario.yaml", b"results_version: 1", b"results_version: 99", ErrorCode.UNSUPPORTED_VERSION, "99"),
        ("scenario.yaml", b"provenance", b"other", ErrorCode.MISSING_VALUE, "provenance.results_version"),
        ("runs.csv", b",", b";", ErrorCode.MISSING_COLUMN, "'policy'"),
        ("runs.csv", b"0.52155", b"zero", ErrorCode.UNREADABLE_FILE, "zero"),
        ("runs.csv", b"NA,1,", b"NA,2,", ErrorCode.UNREADABLE_FILE, "runs.csv"),
        ("runs.csv", b",ok,", b",OK,", ErrorCode.UNREADABLE_FILE, "'OK'"),
        ("summary.csv", b"NA,", b"007,", ErrorCode.UNREADABLE_FILE, "summary.csv"),
        ("summary.csv", b"NA,hit_ratio", b"NA,hits", ErrorCode.UNREADABLE_FILE, "summary.csv"),
        ("periods.parquet", b"PAR1", b"", ErrorCode.UNREADABLE_FILE, "periods.parquet"),
    ],
)  # fmt: skip
def test_corrupt_or_newer_file_is_rejected(run_directory, file_name, old, new, code, mention):
    path = run_directory / file_name
    path.write_bytes(path.read_bytes().replace(old, new))
    files = read_files(run_directory)
    with expect_input_error(code, mentions=[file_name, mention]):
        edgesim.load(run_directory)
    assert invoke_cli("report", run_directory).exit_code == 2
    assert read_files(run_directory) == files


@pytest.mark.parametrize("timezone", [None, "UTC", "Europe/Rome"])
def test_forecast_results_round_trip(timezone):
    loads = make_daily_loads(
        8, ["007", "=b"], "2024-03-24", tz=timezone
    )  # Rome's DST starts on day 8.
    results = edgesim.forecast(loads, ["last", {"use": "seasonal", "name": "NA"}], out="out")
    loaded = edgesim.load("out").copy()
    for name in ("scores", "predictions", "summary"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(results, name))
    assert (loaded.settings, loaded.notes) == (results.settings, results.notes)
    assert loaded.settings["device"] == "cpu"
    page = Path("out/report.html").read_text()
    Path("out/report.html").unlink()
    assert invoke_cli("report", "out").exit_code == 0
    assert Path("out/report.html").read_text() == page


@pytest.mark.parametrize("has_manifest", [True, False])
def test_version_1_forecast_results_are_migrated_completely(forecast_directory, has_manifest):
    if not has_manifest:
        (forecast_directory / ".edgesim.json").unlink()
    files, original = read_files(forecast_directory), edgesim.load(forecast_directory)
    assert read_files(forecast_directory) == files
    assert invoke_cli("report", forecast_directory).exit_code == 0
    (forecast_directory / "report.html").unlink()  # The new page is not needed for loading.
    migrated = edgesim.load(forecast_directory)
    assert migrated.settings == original.settings
    for results in (original, migrated):
        assert results["cell"].tolist() == ["007", "=b", "007", "=b"]
        assert results["mae"].tolist() == [4.75, 9.25, 2.125, 1.625]
        assert str(results.predictions["time"].iloc[-1]) == "2024-03-31 06:00:00+02:00"
        assert (results.settings["history"], results.seconds) == ("7 d", {"last": 0, "a&b": 0})
        (note,), (problem,) = results.notes, results.problems
        assert note.startswith("1 of 352 loads are missing")
        assert problem.startswith("Broken.predict raised RuntimeError: a < b")


def test_migration_ignores_a_page_of_a_later_version(forecast_directory):
    page = forecast_directory / "report.html"
    page.write_bytes(page.read_bytes().replace(b"results_version: 1", b"results_version: 2"))
    with expect_input_error(ErrorCode.FILE_NOT_FOUND, mentions="forecast.yaml"):
        edgesim.load(forecast_directory)
