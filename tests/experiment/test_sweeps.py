"""The points of sweeps, their tables and the work that they share."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import edgesim
from edgesim.common.errors import ErrorCode
from edgesim.experiment import run_result
from edgesim.experiment.execution import tasks
from edgesim.experiment.forecasts.forecast_task import ForecastTask
from edgesim.experiment.sweep.points import Sweep
from edgesim.results.tables import TABLES
from edgesim.workloads.recorded import trace_builder
from tests.support.helpers import (
    create_requests,
    create_trace_scenario,
    expect_input_error,
    get_metrics,
    invoke_cli,
    record_calls,
    write_file,
)
from tests.support.sweeps import (
    SAVING_PLUGIN_SOURCE,
    TINY_SCENARIO,
    create_plugin_scenario,
    disable_report,
)

CACHE_SWEEP = {"network.cache": ["10 items", "40 items"]}


@pytest.fixture(autouse=True)
def empty_report(monkeypatch):
    disable_report(monkeypatch)


def test_sweep_point_matches_standalone_run():
    sweep = CACHE_SWEEP | {"policies.slow.half_life": ["1 min", "1 d"], "seed": [4, 5]}
    results = edgesim.run(TINY_SCENARIO | {"sweep": sweep})
    assert results.scenario["sweep"] == sweep
    assert len(results) == 8 * 2 * 2
    point = {"network.cache": "40 items", "policies.slow.half_life": "1 min", "seed": 5}
    expected = edgesim.run(TINY_SCENARIO, set=point)
    for name in TABLES:
        table = results.get_table(name)
        assert list(table.columns[:3]) == list(sweep)
        rows = table[(table[list(point)] == pd.Series(point)).all(axis=1)].drop(columns=list(point))
        pair = [
            t[t["metric"] != "predictor_seconds"] if "metric" in t else t
            for t in (rows, expected.get_table(name))
        ]
        left, right = (t.drop(columns="predictor_seconds", errors="ignore") for t in pair)
        pd.testing.assert_frame_equal(
            left.reset_index(drop=True),
            right.reset_index(drop=True),
            check_index_type=False,
            check_column_type=False,
        )


def test_summary_pairs_differences_within_point():
    results = edgesim.run(TINY_SCENARIO | {"replications": 3, "sweep": CACHE_SWEEP})
    summary = results.compute_summary("slow").set_index(["network.cache", "policy", "metric"])
    row = summary.sort_index().loc["40 items", "lru", "hit_ratio"]
    paired = stats.ttest_rel(results.hit_ratio[6:9], results.hit_ratio[9:]).confidence_interval()
    assert (row.difference_low, row.difference_high) == pytest.approx(paired)


def test_latency_and_cell_tables_match_runs_table():
    results = edgesim.run(TINY_SCENARIO)
    assert results.latencies.query("quantile == 0.95").latency_s.tolist() == pytest.approx(
        results.latency_p95_s.tolist()
    )
    peak_rates = results.cells.groupby(["policy", "replication"]).backhaul_peak_bps.max()
    assert peak_rates.tolist() == results.backhaul_peak_bps.tolist()
    first = results.cells.iloc[0]  # A run shorter than an hour has one window.
    assert first.backhaul_peak_bps == pytest.approx(first.backhaul_bytes * 8 / 360, rel=0.01)


@pytest.mark.parametrize(
    "sweep",
    [
        {"period": ["1 min", "2 min"], "network": {"cache": [0, "5%"]}},
        {"policies": [["lru"], ["lfu", "fifo"]]},
        {"policies.0.use": ["lfu", "last"], "network.backhaul": [{"delay": "1 ms"}, {}]},
        {"workload.kind": ["preference", "zipf"], "workload.scale": [1, 0.5]},
        {"events.0.at": ["1 min", "3 min"], "events": [[{"kind": "wipe", "at": "2 min"}]]},
        {"workload": [{"path": "in/a.csv"}, {"items": 50, "rate": "1/s"}]},
    ],
)
def test_saved_sweep_reproduces_results(sweep):
    write_file("in/a.csv", create_requests("ABAC" * 90, cell=["x", "y"] * 180).to_csv(index=False))
    first = edgesim.run(TINY_SCENARIO | {"replications": 1, "sweep": sweep}, out="out")
    assert first.hit_ratio.nunique() > 1
    write_file("elsewhere/s.yaml", Path("out/scenario.yaml").read_text())
    assert get_metrics(edgesim.run("elsewhere/s.yaml")).equals(get_metrics(first))
    periods = pd.read_parquet("out/periods.parquet")
    assert periods.period.dtype == np.int32
    assert ("sweep.period" in periods) == ("period" in sweep)


def test_override_fixes_or_replaces_swept_key():
    keys = TINY_SCENARIO | {"sweep": CACHE_SWEEP | {"policies.slow.half_life": ["1 h", "1 d"]}}

    def get_axes(*changes):
        return {axis.key: axis.values for axis in Sweep.from_scenario(keys, changes).axes}

    assert get_axes("policies.1.half_life=2 h") == CACHE_SWEEP
    assert get_axes("sweep.policies.slow.half_life=null") == CACHE_SWEEP
    assert get_axes("sweep.network.cache=[1%, 2%]")["network.cache"] == ["1%", "2%"]
    assert get_axes("sweep={seed: [1, 2]}") == {"seed": [1, 2]}
    assert get_axes("sweep=") == {}
    changes = ["sweep={network.backhaul: [{delay: 1 ms}]}", "network.backhaul.rate=1 Mbit/s"]
    backhaul = Sweep.from_scenario(keys, changes).build_points()[0].scenario.network.backhaul
    assert (backhaul.rate, backhaul.delay) == (1e6, 1e6)


def test_duplicate_policies_keep_names_at_every_point():
    keys = TINY_SCENARIO | {
        "policies": ["ewma", "ewma"],
        "sweep": {"policies.1.half_life": ["1 h", "1 d"]},
    }
    assert set(edgesim.run(keys).policy) == {"ewma", "ewma (half_life=swept)"}


BILLION_POINT_SWEEP = "".join(f"\n  workload.k{n}: {list(range(10))}" for n in range(9))


@pytest.mark.parametrize(
    ("sweep", "code", "key", "line", "mentions"),
    [
        ("\n  network.cache:\n    - 1%\n    - 7", "invalid_unit", "sweep.network.cache", 5, "7"),
        ("\n  network.cashe: [1%]", "unknown_key", "sweep.network.cashe", 3, "'cache'"),
        ("{netwrk.cache: [1%]}", "unknown_key", "sweep.netwrk.cache", 2, "'network'"),
        (
            "{policies.ewma.half_life: [1 d, 3]}",
            "invalid_unit",
            "sweep.policies.ewma.half_life",
            2,
            (),
        ),
        ("{policies.ewm.half_life: [1 d]}", "unknown_name", None, 2, ["'ewm'", "'ewma'"]),
        ("{events.0.at: [1 h]}", "missing_value", "sweep.events.0.at", 2, ()),
        ("{seed: 1}", "invalid_value", "sweep.seed", 2, ()),
        ("{seed: []}", "missing_value", "sweep.seed", 2, ()),
        ("{seed: [1, 1]}", "duplicate_value", "sweep.seed", 2, ()),
        ("[1, 2]", "invalid_value", "sweep", 2, ()),
        ("{policies.0.ttl: [1 h], policies.lru.ttl: [2 h]}", "duplicate_value", None, 2, "0.ttl"),
        (
            "{duration: [3 d, 1 d], warmup: [2 d]}",
            "conflicting_settings",
            None,
            None,
            "duration = 1 d, warmup = 2 d",
        ),
        (BILLION_POINT_SWEEP, "limit_exceeded", "sweep", 2, "1,000,000,000"),
        (
            f"{{seed: {list(range(60))}, replications: [10000], period: [1 d]}}",
            "limit_exceeded",
            "sweep",
            2,
            "1,000,000",
        ),
    ],
)
def test_invalid_sweep_is_rejected_before_any_run(monkeypatch, sweep, code, key, line, mentions):
    monkeypatch.delattr(run_result, "Simulation")
    path = write_file("s.yaml", f"policies: [lru, ewma]\nsweep: {sweep}").name
    with expect_input_error(code, key=key, line=line, mentions=mentions) as caught:
        edgesim.run(path)
    assert "\n" not in str(caught.value)


def test_shared_work_is_computed_once(monkeypatch):
    reads, runs = (
        record_calls(monkeypatch, trace_builder, "read_trace"),
        record_calls(monkeypatch, tasks, "simulate_run"),
    )
    forecasts = record_calls(monkeypatch, ForecastTask, "run")
    trace = create_requests(np.arange(900) ** 2 % 41, user=np.arange(900) % 9)
    sweep = {"policies.ewma.half_life": ["1 min", "1 h", "1 d"], "network.cells": [1, 2]}
    keys = {"forecasters": ["last"], "forecast": {"interval": "1 min"}, "sweep": sweep}
    results = edgesim.run(create_trace_scenario(trace, ["lru", "ewma"], period="1 min", **keys))
    assert (len(results), len(runs), len(reads), len(forecasts)) == (12, 2 + 6, 1, 2)
    assert len(results.forecasts) == 3 * (1 + 2)


def test_input_error_during_run_fails_only_its_point():
    keys = TINY_SCENARIO | {
        "policies": ["lru"],
        "sweep": {"network.radio.rate": ["1 bit/s", "1 Gbit/s"]},
    }
    with pytest.warns(UserWarning, match="network.radio.rate = 1 bit"):
        assert edgesim.run(keys).status.tolist() == ["failed", "failed", "ok", "ok"]


def test_worker_crash_fails_only_its_run():
    keys = create_plugin_scenario(sweep={"policies.Custom.variant": [1, 13, 2]})
    with pytest.warns(UserWarning, match="variant = 13.*SIGKILL"):
        results = edgesim.run(keys, jobs=2)
    assert results.status.tolist() == ["ok", "ok", "ok", "failed", "ok", "ok"]
    write_file("crash_disabled", "")
    expected = get_metrics(edgesim.run(keys)).drop(index=3)
    pd.testing.assert_frame_equal(get_metrics(results).drop(index=3), expected, check_dtype=False)


def test_points_cannot_save_to_same_path():
    write_file("plugins/saving.py", SAVING_PLUGIN_SOURCE)
    policies = [{"use": "plugins/saving.py:Custom", "save": "m.safetensors"}]
    with expect_input_error(ErrorCode.OUTPUT_CONFLICT, key="sweep", mentions="m.safetensors"):
        edgesim.run(create_plugin_scenario(policies=policies, sweep=CACHE_SWEEP))


def test_terminal_shows_hit_ratio_and_load_of_each_point():
    keys = TINY_SCENARIO | {"sweep": CACHE_SWEEP}
    lines = invoke_cli("run", write_file("s.json", json.dumps(keys))).stdout.splitlines()
    means = edgesim.run(keys).groupby(["network.cache", "policy"]).mean(numeric_only=True)
    for (_, policy), row in means.iterrows():
        expected_parts = [policy, f"{row.hit_ratio:.4f} ±", f"{row.backhaul_load:.4f} ±"]
        assert any(all(part in line for part in expected_parts) for line in lines)
    assert sum(line.startswith("40 items") for line in lines) == 1
