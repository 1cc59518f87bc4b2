"""The commands `run`, `list` and `new`: their output, exit status and files."""

import copy
import html
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import edgesim
from edgesim.api.results import RUN_FILES
from edgesim.cli import main
from edgesim.config.loader import load_scenario
from tests.support.helpers import (
    SMALL_ZIPF_SCENARIO,
    create_requests,
    create_trace_scenario,
    get_metrics,
    invoke_cli,
    write_file,
)
from tests.support.output_files import (
    FAILING_PREDICTOR,
    disable_chart_rendering,
    extract_svg_images,
    read_files,
)

RUN_COLUMNS = """policy replication status requests hit_ratio byte_hit_ratio delayed_hit_ratio
backhaul_bytes prefetch_bytes learning_bytes backhaul_load backhaul_peak_bps backhaul_p95_bps
failed_ratio latency_mean_s latency_p50_s latency_p95_s latency_p99_s satisfaction popularity_error
predictor_seconds"""
PERIOD_COLUMNS = "policy replication period cell requests hits backhaul_bytes prefetch_bytes"


@pytest.fixture
def no_chart_rendering(monkeypatch):
    disable_chart_rendering(monkeypatch)


@pytest.fixture
def scenario_file():
    return write_file(
        "small.json", json.dumps(SMALL_ZIPF_SCENARIO | {"policies": ["lru", "none", "oracle"]})
    )


def test_run_prints_a_table_and_saves_every_file(scenario_file):
    result = invoke_cli("run", scenario_file, "--out", "out")
    assert result.exit_code == 0
    runs = pd.read_csv("out/runs.csv")
    assert set(RUN_COLUMNS.split()) <= set(runs.columns)
    assert set(PERIOD_COLUMNS.split()) <= set(pd.read_parquet("out/periods.parquet").columns)
    assert {*RUN_FILES, ".edgesim.json", ".edgesim-runs"} == {
        path.name for path in Path("out").iterdir()
    }
    page = Path("out/report.html").read_text()
    for policy, rows in runs.groupby("policy"):  # Includes `none`, whose hit ratio is 0.
        line = next(line for line in result.stdout.splitlines() if line.startswith(policy))
        for text in (line, page):
            assert f"{rows.hit_ratio.mean():.4f} ±" in text
            assert f"{rows.backhaul_load.mean():.4f} ±" in text
        assert page.count(f"<bdi>{policy}") >= 3  # In each legend.
    assert len(extract_svg_images(page)) == 5
    assert "* oracle " in result.stdout
    assert "* oracle " in page
    assert not re.search(r"<script|https?://", page)


def test_single_replication_shows_no_interval(scenario_file):
    assert "±" not in invoke_cli("run", scenario_file, "--set", "replications=1").stdout


@pytest.mark.usefixtures("no_chart_rendering")
def test_saved_scenario_reproduces_the_results():
    write_file("in/t.csv", create_requests("ABACABAD" * 20, user=range(160)).to_csv())
    thrifty = {"use": "ewma", "half_life": "1 min", "placement": "thrifty", "budget": 1.2}
    invoke_cli("new", "in/mine.py")
    settings = create_trace_scenario(
        "in/t.csv", ["lru", thrifty, "in/mine.py:MyPredictor"], "50%", period="10 s"
    )
    first = edgesim.run(settings, out="out")
    provenance = first.scenario["provenance"]
    assert [Path(name).name for name in provenance["sha256"]] == ["t.csv", "mine.py"]
    assert provenance["versions"]["edgesim"] == edgesim.__version__
    assert os.getcwd() not in Path("out/report.html").read_text()
    rerun = edgesim.run("out/scenario.yaml", out="out")
    assert get_metrics(rerun).equals(get_metrics(first))
    assert rerun.scenario == first.scenario


@pytest.mark.parametrize("name", ["runs.csv", "scenario.yaml", ".edgesim.json"])
@pytest.mark.parametrize("had_results", [False, True])
@pytest.mark.usefixtures("no_chart_rendering")
def test_out_never_replaces_a_user_file(scenario_file, name, had_results):
    if had_results:
        invoke_cli("run", scenario_file, "--out", "out")
    write_file(f"out/{name}", "user content")
    before = read_files("out")
    result = invoke_cli("run", scenario_file, "--out", "out")
    assert result.exit_code == 2
    assert name in result.stderr
    assert read_files("out") == before


@pytest.mark.usefixtures("no_chart_rendering")
def test_out_replaces_only_files_in_the_manifest(scenario_file):
    notes = write_file("out/notes.txt", "user content")
    for replications in (2, 1):
        assert (
            invoke_cli(
                "run", scenario_file, "--out", "out", "--set", f"replications={replications}"
            ).exit_code
            == 0
        )
    assert len(pd.read_csv("out/runs.csv")) == 3
    assert notes.read_text() == "user content"
    assert invoke_cli("run", scenario_file, "--out", notes).exit_code == 2


@pytest.mark.usefixtures("no_chart_rendering")
def test_failed_run_is_reported_and_keeps_earlier_results(scenario_file):
    write_file("broken.py", FAILING_PREDICTOR)
    arguments = ["run", scenario_file, "--set", "policies=[broken.py:Broken, lru]", "--out"]
    result = invoke_cli(*arguments, "fresh")
    assert result.exit_code == 1
    for part in (
        "Broken.observe",
        "RuntimeError: injected failure",
        "broken.py, line 4",
        "period 0",
    ):
        assert part in result.stderr
    assert pd.read_csv("fresh/runs.csv").status.tolist() == ["failed", "failed", "ok", "ok"]
    invoke_cli("run", scenario_file, "--out", "out")
    before = read_files("out")
    assert invoke_cli(*arguments, "out").exit_code == 1
    assert read_files("out") == before
    assert Path("out/failed/runs.csv").exists()


def test_results_are_saved_when_no_run_finishes(scenario_file):
    overrides = ["--set", "network.radio.rate=1 Mbit/s", "--set", "duration=1 d"]
    result = invoke_cli("run", scenario_file, *overrides, "--out", "out")
    assert result.exit_code == 1
    assert set(pd.read_csv("out/runs.csv").status) == {"overloaded"}
    assert pd.read_parquet("out/periods.parquet")["partial"].all()


@pytest.mark.parametrize(
    ("error", "exit_code"), [(KeyboardInterrupt(), 130), (OSError(28, "Full"), 2)]
)
@pytest.mark.usefixtures("no_chart_rendering")
def test_write_failure_keeps_earlier_results(scenario_file, monkeypatch, error, exit_code):
    invoke_cli("run", scenario_file, "--out", "out")
    before = read_files("out")

    def write_csv(*_):
        raise error

    monkeypatch.setattr("edgesim.api.results.write_csv", write_csv)
    assert (
        invoke_cli("run", scenario_file, "--set", "seed=2", "--out", "out").exit_code == exit_code
    )
    assert read_files("out") == before
    assert len(list(Path("out").iterdir())) == len([*before, ".edgesim-runs"])


@pytest.mark.parametrize(
    ("jobs", "signal_number", "exit_code"),
    [("1", signal.SIGTERM, 143), ("2", signal.SIGINT, 130), ("2", signal.SIGKILL, -9)],
)
def test_signal_stops_a_run_and_leaves_no_temporary_file(
    scenario_file, jobs, signal_number, exit_code, monkeypatch
):
    Path("tmp").mkdir()
    monkeypatch.setenv("TMPDIR", os.path.abspath("tmp"))
    start_method = "def start(self): print('started', flush=True)"
    write_file(
        "slow.py",
        f"from edgesim.predictors.last import Last\nclass Slow(Last):\n    {start_method}",
    )
    overrides = [
        "--set",
        "policies=[slow.py:Slow]",
        "--set",
        "duration=1000 d",
        "--set",
        "period=1 h",
    ]
    command = [
        sys.executable,
        "-m",
        "edgesim",
        "run",
        scenario_file,
        *overrides,
        "--jobs",
        jobs,
        "--out",
        "out",
    ]
    # A background job ignores the signal, and a child inherits that unless a handler is set.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, process_group=0
    ) as process:
        assert "started" in process.stdout.readline()
        os.killpg(process.pid, signal_number)
        stderr = process.communicate(timeout=120)[1]
    assert process.returncode == exit_code
    assert "Traceback" not in stderr
    assert not list(Path("tmp").iterdir())
    if signal_number != signal.SIGKILL:
        assert "--resume" in stderr
        assert not Path("out").exists()


def test_user_text_is_escaped_in_every_output():
    name = "=1+1 <script>[/bold] $\\x{$ 東"
    write_file("t.csv", "time,item,cell\n0,a,@cell\n1,a,@cell\n")
    path = write_file(
        "s.json", json.dumps(create_trace_scenario("t.csv", [{"use": "lru", "name": name}]))
    )
    assert name in invoke_cli("run", path, "--out", "out").stdout
    page = Path("out/report.html").read_text()
    assert "<script>" not in page
    assert f"<bdi>{html.escape(name)}</bdi>" in page
    cells = pd.read_csv("out/cells.csv")
    assert (cells.policy.item(), cells.cell.item()) == (f"'{name}", "'@cell")
    assert pd.read_parquet("out/periods.parquet").policy.item() == name


def test_trace_or_movielens_runs_without_a_scenario_file(public_data, monkeypatch):
    assert (
        "0.5000"
        in invoke_cli(
            "run", write_file("t.csv", "time,item\n0,a\n9,a\n"), "--set", "network.cache=1 item"
        ).stdout
    )
    monkeypatch.setenv("EDGESIM_DATA", str(public_data("movielens-small").parent))
    result = invoke_cli("run", "movielens", "--set", "policies=[lru, ewma]")
    assert result.exit_code == 0
    assert re.findall(r"^(\S+)(?: \(\w+\))? +0\.\d+", result.stdout, re.M)[:2] == ["lru", "ewma"]


def test_unknown_scenario_gets_a_suggestion():
    result = invoke_cli("run", "defualt")
    assert (result.exit_code, "'default'" in result.stderr) == (2, True)


def test_list_shows_the_built_ins():
    words = invoke_cli("list").output.split()
    title = load_scenario("stadium")[0].title
    assert words[words.index("stadium") + 1] == title.split()[0]
    assert {
        "none",
        "lru",
        "lfu",
        "last",
        "ewma",
        "oracle",
        "top",
        "thrifty",
        "zipf",
        "default",
    } <= set(words)


@pytest.mark.parametrize("name", ["study", "predictor", "placement", "eviction", "own.py"])
@pytest.mark.usefixtures("no_chart_rendering")
def test_new_writes_a_working_template_and_never_overwrites(name):
    command = invoke_cli("new", name).output.rpartition("edgesim ")[2].split()
    short_run = ["--set", "duration=50 h", "--set", "replications=1"] if name == "study" else []
    assert invoke_cli(*command, *short_run).exit_code == 0
    path = write_file(command[1].partition(":")[0], "edited")
    assert invoke_cli("new", name).exit_code == 2
    assert path.read_text() == "edited"


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "edgesim", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Usage: edgesim" in result.stdout
    assert not re.search(r"numpy|pandas|numba|pydantic|rich", result.stderr)


@pytest.mark.parametrize("encoding", ["ascii", "latin-1"])
def test_output_falls_back_to_the_terminal_encoding(scenario_file, encoding):
    arguments = ["run", str(scenario_file), "--set", "policies=[{use: lru, name: 東}]"]
    result = CliRunner(charset=encoding).invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0
    assert "\\u6771" in result.stdout
    assert ("+/-" if encoding == "ascii" else "±") in result.stdout


def test_results_copy_keeps_its_tables_and_is_independent():
    results = edgesim.run(SMALL_ZIPF_SCENARIO | {"policies": ["lru"]})
    expected = results.summary.copy()
    for duplicate in (results.copy(), copy.copy(results), copy.deepcopy(results)):
        pd.testing.assert_frame_equal(duplicate.summary, expected)
        duplicate.summary["mean"] = 0.0
        duplicate.notes.append("edited")
    pd.testing.assert_frame_equal(results.summary, expected)
    assert "edited" not in results.notes
    assert type(results[results.replication == 0]) is pd.DataFrame
