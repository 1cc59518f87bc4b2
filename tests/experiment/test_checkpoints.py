"""The checkpoint format, and the conditions under which checkpoints are reused."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.cli.templates.eviction import MyEviction
from edgesim.experiment.execution import tasks
from edgesim.experiment.execution.checkpoints import DIRECTORY_NAME, CheckpointStore
from tests.support.helpers import (
    REPOSITORY_ROOT,
    create_requests,
    create_trace_scenario,
    get_metrics,
    invoke_cli,
    write_file,
)
from tests.support.sweeps import (
    PLUGIN_SOURCE,
    TINY_SCENARIO,
    create_plugin_scenario,
    disable_report,
)

RELEASED_RESULTS = REPOSITORY_ROOT / "tests/data/0.2.0/run-results"


@pytest.fixture(autouse=True)
def empty_report(monkeypatch):
    disable_report(monkeypatch)


def test_killed_sweep_resumes_from_checkpoints():
    keys = create_plugin_scenario(sweep={"policies.Custom.variant": [1, 2, 13, 3]})
    path = write_file("s.json", json.dumps(keys))
    command = [sys.executable, "-m", "edgesim", "run", path, "--out", "out", "--jobs", "1"]
    assert subprocess.run(command, check=False).returncode == -9
    write_file("crash_disabled", "")
    assert invoke_cli("run", path, "--out", "out", "--resume").exit_code == 0
    assert Path("starts.log").read_text().split() == ["1", "2", "13", "13", "3"]
    assert pd.read_csv("out/runs.csv").hit_ratio.tolist() == pytest.approx(
        edgesim.run(keys).hit_ratio.tolist()
    )


def test_checkpoint_is_invalidated_by_changed_input():
    items = np.random.default_rng(0).zipf(1.3, 600) % 50
    write_file("t.csv", create_requests(items).to_csv())
    keys = create_plugin_scenario(workload={"path": "t.csv"})

    def rerun_scenario(changes=(), resume=True):
        results = edgesim.run(keys, set=changes, out="out", resume=resume)
        assert get_metrics(results).equals(get_metrics(edgesim.run(keys, set=changes)))
        return results.reused_run_count, results.hit_ratio[1]

    first_ratio = rerun_scenario()[1]
    assert [rerun_scenario(), rerun_scenario(resume=False)] == [(2, first_ratio), (0, first_ratio)]
    write_file("plugins/tuning.py", "EXTRA = 5")
    reused_count, second_ratio = rerun_scenario()
    assert (reused_count, second_ratio != first_ratio) == (1, True)
    write_file("plugins/threshold.txt", "9")
    reused_count, third_ratio = rerun_scenario()
    assert (reused_count, third_ratio != second_ratio) == (1, True)
    write_file("plugins/custom.py", PLUGIN_SOURCE + "\n# Edited.")
    assert rerun_scenario()[0] == 1
    write_file("t.csv", create_requests(items[::-1]).to_csv())
    assert rerun_scenario()[0] == 0
    for path in Path("out/.edgesim-runs").iterdir():
        path.write_bytes(path.read_bytes()[:-30])
    assert [rerun_scenario()[0], rerun_scenario(["network.backhaul.delay=6 ms"])[0]] == [0, 0]


def test_checkpoint_of_user_code_requires_resume():
    keys = create_plugin_scenario()
    # No string literal names the file, so its change is detected only by running again.
    reader = '__import__("numpy").memmap("threshold" + ".bin", "u1", "r")[0]'
    write_file(
        "plugins/custom.py",
        PLUGIN_SOURCE.replace('(Path(__file__).parent / "threshold.txt").read_text()', reader),
    )
    write_file("threshold.bin", "\x01")
    first = edgesim.run(keys, out="out")
    write_file("threshold.bin", "\x09")
    second = edgesim.run(keys, out="out")
    assert (second.reused_run_count, second.hit_ratio[1] != first.hit_ratio[1]) == (1, True)
    resumed = edgesim.run(keys, out="out", resume=True)
    assert (resumed.reused_run_count, resumed.hit_ratio[1]) == (2, second.hit_ratio[1])


def test_checkpoint_of_earlier_command_is_discarded_before_interrupt(monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    path = write_file("s.json", json.dumps(create_plugin_scenario()))
    invoke_cli("run", path, "--out", "out")
    with monkeypatch.context() as patch:
        patch.setattr(tasks, "simulate_run", raise_interrupt)
        result = invoke_cli("run", path, "--out", "out")
    assert (result.exit_code, "--resume" in result.stderr) == (130, True)
    assert edgesim.run(path, out="out", resume=True).reused_run_count == 1


def test_checkpoint_of_user_code_requires_resume_in_plan():
    keys = create_plugin_scenario(policies=["plugins/custom.py:Custom"])
    options = {"targets": "hit_ratio>=0", "between": ["5 items", "6 items"], "out": "out"}
    plans = [edgesim.plan(keys, resume=resume, **options) for resume in (None, None, True)]
    assert [plan.reused_run_count for plan in plans] == [0, 0, plans[0].run_count]


def test_checkpoint_ignores_title_and_objective():
    edgesim.run(TINY_SCENARIO, out="out")
    keys = TINY_SCENARIO | {"title": "A", "objective": "backhaul_load"}
    assert edgesim.run(keys, out="out").reused_run_count == 4


def test_checkpoint_hashes_data_frame_and_excludes_python_object():
    def count_reused_runs(items):
        return edgesim.run(
            create_trace_scenario(create_requests(items), ["lru", MyEviction]), out="out"
        ).reused_run_count

    assert [count_reused_runs("ABAC"), count_reused_runs("ABAC"), count_reused_runs("ABAD")] == [
        0,
        1,
        0,
    ]


def test_checkpoint_with_dense_periods_is_not_reused_for_sparse_periods(monkeypatch):
    monkeypatch.setattr("edgesim.experiment.preparation._MAX_DENSE_PERIOD_ROWS", 150)
    path = write_file("t.csv", "time,item,cell\n0,a,0\n99,a,0\n")
    for policies, row_count in ((["lru"], 100), (["lru", "lfu"], 4)):
        results = edgesim.run(create_trace_scenario(path, policies, period="1 s"), out="out")
        assert len(results.periods) == row_count


def test_version_1_checkpoints_match_the_runs_table_saved_with_them():
    store = CheckpointStore(RELEASED_RESULTS)
    paths = (RELEASED_RESULTS / DIRECTORY_NAME).iterdir()
    results = [store.read_result(path.stem, {}) for path in paths]
    actual = {
        (
            result.policy,
            result.replication,
            result.totals["backhaul_bytes"].sum(),
            round(result.metrics["latency_p95_s"], 6),
            round(result.backhaul_rates["backhaul_peak_bps"].max()),
        )
        for result in results
    }
    assert actual == {
        (
            run.policy,
            run.replication,
            run.backhaul_bytes,
            round(run.latency_p95_s, 6),
            round(run.backhaul_peak_bps),
        )
        for run in pd.read_csv(RELEASED_RESULTS / "runs.csv").itertuples()
    }
