"""Programs written for edgesim 0.2.0 still run, and the files that it saved still load."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import edgesim
from edgesim.experiment.sweep.points import Sweep
from tests.support.examples import EXAMPLES, run_example, validate_command_line
from tests.support.helpers import REPOSITORY_ROOT, invoke_cli

RELEASE = REPOSITORY_ROOT / "tests/data/0.2.0"
REPLACEMENTS = {
    # Further training iterations only repeat the same calls. test_docs.py runs all 30.
    "agents-1.py": ("range(100, 130)", "range(100, 102)"),
    # The changelog's upgrade step for `reset(seed=n)`, which no longer plays a scored replication.
    "agents-3.py": ("reset(seed=0)", 'reset(options={"replication": 0})'),
}


def read_example(path):
    code = path.read_text()
    return code.replace(*REPLACEMENTS[path.name]) if path.name in REPLACEMENTS else code


@pytest.mark.parametrize(
    "path",
    # test_docs.py runs those that the current documentation repeats verbatim.
    [path for path in sorted(RELEASE.glob("examples/*-*")) if read_example(path) not in EXAMPLES],
    ids=lambda path: path.name,
)
def test_documented_example_runs(path):
    run_example(path.suffix[1:], read_example(path))


def test_documented_commands_and_options_exist():
    for line in (RELEASE / "examples/commands.txt").read_text().splitlines():
        validate_command_line(line)


@pytest.mark.parametrize("path", sorted(RELEASE.glob("scenarios/*")), ids=lambda path: path.name)
def test_scenario_is_valid_at_every_point(path):
    Path("movielens-small").mkdir()
    assert all(
        point.scenario.policies
        for point in Sweep.from_scenario(shutil.copy(path, ".")).build_points()
    )


def test_run_results_load_with_every_saved_value():
    results = edgesim.load(RELEASE / "run-results")
    readers = {".csv": pd.read_csv, ".parquet": pd.read_parquet}
    paths = [path for path in (RELEASE / "run-results").iterdir() if path.suffix in readers]
    assert len(paths) == 11
    for path in paths:
        saved = readers[path.suffix](path)
        loaded = getattr(results, path.stem)
        assert len(loaded) == len(saved), path.name
        for column in saved.select_dtypes("number").dropna(axis=1, how="all"):
            actual = loaded[column].to_numpy(float)
            assert actual == pytest.approx(saved[column].to_numpy(float), nan_ok=True), column
        assert set(saved) <= set(loaded)


def test_run_results_get_a_new_report():
    shutil.copytree(RELEASE / "run-results", "results")
    assert invoke_cli("report", "results", "--baseline", "ewma").exit_code == 0
    saved_page = (RELEASE / "run-results/report.html").read_text()
    assert Path("results/report.html").read_text() != saved_page


def test_saved_scenario_reproduces_its_results():
    saved = pd.read_csv(RELEASE / "run-results/runs.csv")
    runs = edgesim.run(RELEASE / "run-results/scenario.yaml")
    for column in ["requests", "hit_ratio", "backhaul_load", "latency_mean_s"]:
        assert runs[column].tolist() == pytest.approx(saved[column].tolist())


def test_sized_scenario_reproduces_its_plan():
    saved = pd.read_csv(RELEASE / "plan-results/plan.csv")
    runs = edgesim.run(RELEASE / "plan-results/sized.yaml")
    assert runs.hit_ratio.mean() == pytest.approx(saved.hit_ratio.item())
