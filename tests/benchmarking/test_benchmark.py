"""`edgesim benchmark`, on a protocol with one tiny trace."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim import DiagnosticCode, ErrorCode, InputError
from edgesim.api.output import ResultWarning
from edgesim.benchmarking import datasets, policies, protocol
from edgesim.benchmarking.protocol import Dataset, Periods, PublishedData, Span
from edgesim.plugins.registry import PluginKind
from tests.support.helpers import invoke_cli, write_file

PLUGINS = """
import edgesim, numpy as np

class Counts(edgesim.Predictor):
    def __init__(self, is_inverted=False):
        self.is_inverted, self.counts = is_inverted, np.zeros(0)
    def observe(self, period):
        self.counts = edgesim.widen(self.counts, len(period.catalogue)) + period.totals
    def predict(self):
        return 1 / self.counts if self.is_inverted else self.counts / 10

class Failing(Counts):
    def fit(self, history):
        raise RuntimeError(f"history ends at {history.end:.0f}")

class Randomised(Counts):
    def predict(self):
        return self.context.rng.permutation(self.counts)

class Featured(Counts):
    needs = ("features",)
"""
REQUESTS = pd.DataFrame(
    {"time": np.arange(3600), "item": np.random.default_rng(0).zipf(1.3, 3600) % 200}
)
TRACE = PublishedData([["tiny.csv"]], lambda files, _: {"path": files["tiny.csv"]}, "url", 1800)
TINY = Dataset("tiny", TRACE, 1, "10 items", "5 min", ("10 min", "30 min", "1 h"))
KINDS = {
    **dict.fromkeys(["lru", "s3fifo"], PluginKind.EVICTION),
    **dict.fromkeys(["last", "ewma"], PluginKind.PREDICTOR),
    "belady": PluginKind.BOUND,
}


@pytest.fixture(autouse=True)
def tiny_protocol(monkeypatch):
    monkeypatch.setattr(datasets, "DATASETS", [TINY])
    monkeypatch.setattr(policies, "_BASELINE_KINDS", KINDS)
    monkeypatch.setattr(policies, "FAST_PREDICTORS", ["ewma"])
    grids = {"s3fifo": {"small": [0.9, 0.1]}, "ewma": {"half_life": [Periods(0.1), Periods(9)]}}
    monkeypatch.setattr(policies, "BASELINE_GRIDS", grids)
    monkeypatch.setenv("EDGESIM_DATA", ".")
    REQUESTS.to_csv("tiny.csv", index=False)
    write_file("my.py", PLUGINS)


def run_scenario(span, *entries):
    keys = TINY.build_scenario_keys(span) | {"workload": {"path": "tiny.csv"}}
    return edgesim.run(keys | {"policies": list(entries)}).set_index("policy")


def test_rows_equal_runs_with_the_tuned_settings_and_the_best_reactive_load():
    tuned = {"use": "my.py:Counts", "tune": {"is_inverted": [True, False]}}
    results = edgesim.benchmark(tuned, "my.py:Randomised")
    rows = results.set_index("policy")
    assert json.loads(rows.loc["Counts (tuned)", "settings"]) == {"is_inverted": False}
    assert json.loads(rows.loc["s3fifo", "settings"]) == {"small": 0.1}
    assert json.loads(rows.loc["ewma", "settings"]) == {"half_life": "45 min"}

    reactive = run_scenario(Span.TEST, "lru", "s3fifo", "belady")
    budget = reactive.loc["s3fifo", "backhaul_load"]
    entry = {"use": "my.py:Counts", "placement": "thrifty", "budget": budget}
    expected = pd.concat([reactive, run_scenario(Span.TEST, entry | {"name": "Counts (tuned)"})])
    for column in ("hit_ratio", "backhaul_load", "ndcg@10"):
        assert rows.loc[expected.index, column].tolist() == pytest.approx(
            expected[column].tolist(), nan_ok=True
        )
    assert set(rows["budget"]) == {budget}
    assert rows["within_budget"].tolist() == (rows["backhaul_load"] <= 1.01 * budget).tolist()
    assert not rows.loc["lru", "within_budget"]

    tuning = results.tuning.query("selected").set_index("policy")
    tuning_runs = run_scenario(Span.TUNING, "s3fifo")
    assert tuning.loc["s3fifo", "hit_ratio"] == tuning_runs.loc["s3fifo", "hit_ratio"]
    assert tuning.loc["ewma", "budget"] == tuning_runs.loc["s3fifo", "backhaul_load"]

    assert rows["replications"][["lru", "Randomised"]].tolist() == [1, 3]
    assert rows.eval("hit_ratio_low < hit_ratio < hit_ratio_high").all()
    assert rows.loc["Randomised", "hit_ratio_difference_high"] < 0
    assert (rows["cpu_seconds"] > 0).all()
    assert rows["rank"].isna().tolist() == [False] * 5 + [True]
    assert rows.index[-3:].tolist() == ["lru", "Randomised", "belady"]


def test_baselines_are_reused_until_the_data_changes():
    first = edgesim.benchmark(out="first")
    assert (first.reused_run_count, first.omitted_policies) == (0, ["last"])
    edgesim.benchmark("last", "my.py:Counts")
    write_file("my.py", PLUGINS.replace("is_inverted=False", "is_inverted=True"))
    second = edgesim.benchmark("my.py:Counts", out="second")
    # 5 runs on the tuning span, and 5 on the test span.
    assert (second.reused_run_count, second.omitted_policies) == (10, [])
    columns = ["hit_ratio", "cpu_seconds"]
    before, after = (each.set_index("policy") for each in (first, second))
    assert after.loc[before.index, columns].equals(before[columns])
    assert after.loc["Counts", "hit_ratio"] < after.loc["lru", "hit_ratio"]

    REQUESTS[:-1].to_csv("tiny.csv", index=False)
    with pytest.warns(ResultWarning):
        third = edgesim.benchmark()
    assert third.reused_run_count == 0
    assert [each.code for each in third.diagnostics] == [DiagnosticCode.DATASET_MODIFIED]


def test_command_keeps_the_rows_of_failed_and_unsupported_predictors(monkeypatch):
    monkeypatch.setenv("EDGESIM_CACHE", "my.py/unwritable")
    result = invoke_cli("benchmark", "my.py:Failing", "{use: my.py:Featured}", "--out", "out")
    assert result.exit_code == 1
    rows = pd.read_csv("out/leaderboard.csv").set_index("policy")
    assert rows["status"][["lru", "Failing", "Featured"]].tolist() == [
        "ok",
        "failed",
        "unsupported",
    ]
    assert "history ends at 1500" in rows.loc["Failing", "message"]
    assert rows.loc[["Failing", "Featured"], ["rank", "hit_ratio"]].isna().all(axis=None)
    assert f"{rows.loc['lru', 'backhaul_load']:.3f}" in result.output
    assert "EDGESIM_CACHE" in result.output
    assert Path("out/tuning.csv").exists()


def test_generated_workload_runs_without_data(monkeypatch):
    workload = {"kind": "zipf", "items": 50, "rate": "0.2/s"}
    generated = Dataset("zipf", workload, 1, "5 items", "10 min", TINY.boundaries)
    monkeypatch.setattr(datasets, "DATASETS", [generated, TINY])
    monkeypatch.delenv("EDGESIM_DATA")
    with pytest.warns(ResultWarning, match="tiny"):
        results = edgesim.benchmark()
    assert set(results["dataset"]) == {"zipf"}
    assert set(results["replications"]) == {protocol.REPLICATION_COUNT}


def test_stored_slow_predictor_keeps_its_unsupported_rows(monkeypatch):
    generated = Dataset(
        "zipf", {"items": 50, "rate": "0.1/s"}, 1, "5 items", "10 min", TINY.boundaries
    )
    monkeypatch.setattr(datasets, "DATASETS", [generated, TINY])
    kinds = {"lru": PluginKind.EVICTION, "ideal": PluginKind.PREDICTOR}
    monkeypatch.setattr(policies, "_BASELINE_KINDS", kinds)
    assert set(edgesim.benchmark()["policy"]) == {"lru"}
    edgesim.benchmark("ideal", datasets="zipf")
    assert edgesim.benchmark().query("policy == 'ideal'")["status"].tolist() == [
        "ok",
        "unsupported",
    ]


@pytest.mark.parametrize(
    ("policy", "options", "code"),
    [
        ({"use": "ewma", "budget": 2}, {}, ErrorCode.CONFLICTING_SETTINGS),
        ({"use": "ewma", "tune": {"pooling": 1}}, {}, ErrorCode.INVALID_VALUE),
        ({"use": "ewma", "tune": {"pooling": [1, 7]}}, {}, ErrorCode.INVALID_VALUE),
        ({"use": "my.py:Counts", "name": "lru"}, {}, ErrorCode.DUPLICATE_VALUE),
        ("my.py:Absent", {}, ErrorCode.UNKNOWN_NAME),
        ("lru", {"datasets": "huge"}, ErrorCode.UNKNOWN_NAME),
        ("lru", {"data": "absent"}, ErrorCode.FILE_NOT_FOUND),
    ],
)
def test_invalid_arguments_are_rejected(policy, options, code):
    with pytest.raises(InputError) as error:
        edgesim.benchmark(policy, **options)
    assert error.value.code == code
