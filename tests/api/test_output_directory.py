"""Earlier results, locks, changed inputs and temporary files in output directories."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import edgesim
from edgesim.cli.templates.eviction import MyEviction
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.common.errors import ErrorCode
from edgesim.common.storage.locks import create_temporary_directory, lock_directory, lock_file
from tests.support.helpers import (
    REPOSITORY_ROOT,
    SMALL_ZIPF_SCENARIO,
    assert_cli_error,
    create_requests,
    create_trace_scenario,
    expect_input_error,
    find_diagnostics,
    invoke_cli,
    write_file,
)
from tests.support.load_series import make_daily_loads
from tests.support.output_files import read_files

SCENARIO = SMALL_ZIPF_SCENARIO | {"duration": "6 min", "policies": ["lru", "ewma"]}
OVERLOAD_OVERRIDES = {"network.radio.rate": "1 Mbit/s", "duration": "1 d"}
LOCK_HOLDER_SCRIPT = """
import sys
from pathlib import Path
from edgesim.common.storage.locks import create_temporary_directory, lock_directory
with lock_directory(Path("out")), create_temporary_directory(Path("out")):
    print("locked", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def skip_charts(monkeypatch):
    monkeypatch.setattr("edgesim.report.charts.chart.render_svg_panels", lambda _chart: [])


def list_names(directory, pattern="*"):
    return sorted(path.name for path in Path(directory).glob(pattern))


def test_smaller_sweep_preserves_earlier_results_and_checkpoints(caplog):
    scenario = SCENARIO | {"sweep": {"seed": [1, 2]}}
    edgesim.run(scenario, out="out")
    earlier_files = read_files("out")
    edgesim.run(scenario, set={"seed": 1}, out="out")
    assert (len(edgesim.load("out")), len(edgesim.load("out/previous/1"))) == (4, 8)
    assert read_files("out/previous/1") == earlier_files
    assert [record.args for record in caplog.records] == [(Path("out"), Path("out/previous/1"))]
    assert edgesim.run(scenario, out="out").reused_run_count == 8


def test_equal_results_are_archived_once():
    for seed, expected in [(1, []), (1, []), (2, ["1"]), (1, ["1", "2"]), (2, ["1", "2"])]:
        edgesim.run(SCENARIO, set={"seed": seed}, out="out", resume=False)  # Timings differ.
        assert list_names("out/previous") == expected
    Path("out/previous/2/runs.csv").unlink()  # A damaged copy does not count.
    edgesim.run(SCENARIO, set={"seed": 1}, out="out")
    assert edgesim.load("out/previous/3").scenario["seed"] == 2


def test_results_of_0_1_0_are_archived_completely():
    shutil.copytree(REPOSITORY_ROOT / "tests/data/0.1.0-run-results", "out")
    edgesim.run(SCENARIO, out="out")
    assert read_files("out/previous/1") == read_files(
        REPOSITORY_ROOT / "tests/data/0.1.0-run-results"
    )


def test_overloaded_runs_do_not_replace_successful_results():
    edgesim.run(SCENARIO, out="out")
    earlier_files = read_files("out")
    with pytest.warns(UserWarning, match="overloaded|out/failed"):
        results = edgesim.run(
            SCENARIO, set=OVERLOAD_OVERRIDES | {"policies": ["lru"], "replications": 1}, out="out"
        )
    assert results.output_directory == Path("out/failed")
    assert read_files("out") == earlier_files
    assert edgesim.load("out/failed").status.tolist() == ["overloaded"]


def test_plan_and_forecast_keep_earlier_results():
    for size in (5, 5, 6):
        between = [f"{size} items", "7 items"]
        edgesim.plan(SCENARIO, targets="hit_ratio>=0", between=between, out="plan")
    assert list_names("plan/previous") == ["1"]
    assert set(pd.read_csv("plan/previous/1/plan.csv").least) == {5}
    for model in ("last", "last", "seasonal"):
        edgesim.forecast(make_daily_loads(), model, out="forecast")
    assert list_names("forecast/previous") == ["1"]
    assert set(edgesim.load("forecast/previous/1").model) == {"last"}


def test_replay_keeps_earlier_tables():
    class Broken(MyEviction):
        def start(self):
            raise RuntimeError

    for policy in ("lru", "lru", "fifo", "lru", "fifo"):
        edgesim.replay(create_requests("ABAC"), policy, "1 item", out="hits.csv")
    with pytest.warns(UserWarning, match="RuntimeError"):
        edgesim.replay(create_requests("ABAC"), Broken, "1 item", out="hits.csv")
    assert {name: pd.read_csv(name).policy.item() for name in list_names(".")} == {
        "hits.csv": "fifo",
        "hits.previous-1.csv": "lru",
        "hits.previous-2.csv": "fifo",
        "hits.failed.csv": "Broken",
    }


def test_locked_directory_is_rejected_until_the_holder_is_killed():
    results = edgesim.run(SCENARIO, out="out")
    path = write_file("s.json", json.dumps(SCENARIO))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", LOCK_HOLDER_SCRIPT], **pipes) as holder:
        assert holder.stdout.readline() == b"locked\n"
        for arguments in (
            ["run", path, "--out", "out"],
            ["plan", path, "--target", "hit_ratio>=0", "--out", "out"],
            ["forecast", "loads.csv", "--out", "out"],
            ["report", "out"],
        ):
            assert_cli_error(invoke_cli(*arguments), ErrorCode.OUTPUT_CONFLICT, "out")
        with expect_input_error(ErrorCode.OUTPUT_CONFLICT, mentions="out"):
            results.save("out")
        with create_temporary_directory(Path("out")):
            assert len(list_names("out", ".edgesim-tmp-*")) == 2
        holder.kill()
    results.save("out")
    assert list_names("out", ".*") == [".edgesim-runs", ".edgesim.json"]


def test_lock_excludes_other_threads():
    results = edgesim.replay(create_requests("ABAC"), "lru", "1 item")
    with lock_file(Path("hits.csv")), ThreadPoolExecutor() as pool:
        assert pool.submit(results.save, "hits.csv").exception().code == ErrorCode.OUTPUT_CONFLICT


def test_released_lock_removes_its_file_and_directories():
    with lock_directory(Path("new/out")), lock_directory(Path("new/out")):
        pass
    assert list_names(".") == []


def test_changed_input_is_reported(caplog):
    trace = write_file("t.csv", create_requests("ABAC").to_csv())
    edgesim.run(create_trace_scenario(trace), out="out")
    assert "SHA-256" not in invoke_cli("run", "out/scenario.yaml").stdout
    write_file("t.csv", create_requests("ABAB").to_csv())
    assert "SHA-256" in invoke_cli("run", "out/scenario.yaml").stdout
    with pytest.warns(UserWarning, match="t.csv"):
        results = edgesim.run("out/scenario.yaml", out="again")
    [diagnostic] = find_diagnostics(results, DiagnosticCode.INPUT_CHANGED)
    assert str(trace) in diagnostic.message
    assert edgesim.load("again").notes[-1] == diagnostic.message
    edgesim.run(create_trace_scenario(trace), out="out")
    assert (str(trace),) in [record.args for record in caplog.records]


def test_tilde_expands_to_the_home_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    edgesim.run(SCENARIO).save("~/run")
    edgesim.forecast(make_daily_loads(), "last", out="~/forecast")
    edgesim.replay(create_requests("ABAC"), "lru", "1 item").save("~/hits.csv")
    assert (len(edgesim.load("~/run")), len(edgesim.load("~/forecast"))) == (4, 2)
    assert (list_names("."), list_names("home")) == (["home"], ["forecast", "hits.csv", "run"])


@pytest.mark.parametrize("interrupted_file", [".edgesim.json", "runs.csv", "blocks.csv"])
def test_interrupted_save_leaves_one_complete_result(interrupted_file, monkeypatch):
    old, new = (edgesim.run(SCENARIO, set={"seed": seed}) for seed in (1, 2))
    old.save("out")
    new.save("expected")
    old_files, replace_file, pending = read_files("out"), Path.replace, {interrupted_file}

    def replace_or_interrupt(source, target):
        if target.name in pending:
            pending.clear()
            raise KeyboardInterrupt
        return replace_file(source, target)

    monkeypatch.setattr(Path, "replace", replace_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        new.save("out")
    has_started_moving = interrupted_file != ".edgesim.json"
    assert read_files("out") == (read_files("expected") if has_started_moving else old_files)
    assert read_files("out/previous/1") == old_files
