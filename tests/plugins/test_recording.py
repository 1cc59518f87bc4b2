"""`self.record`, and the policy, replication and sweep point in `context`."""

import numpy as np
import pandas as pd
import pytest
lazy import torch

import edgesim
from edgesim.plugins.api import recording
from edgesim.report.charts.chart import render_figure
from edgesim.report.charts.training_curves import build_training_charts
from tests.support.helpers import create_requests, run_trace, write_file

SCENARIO = {
    "duration": "30 s",
    "period": "10 s",
    "replications": 1,
    "network": {"cells": 2, "cache": "5 items"},
    "workload": {"items": 20, "rate": "2/s"},
}


class LastCounts(edgesim.Predictor):
    def observe(self, period):
        self.counts = period.counts

    def predict(self):
        return self.counts


class RecordingForecaster(edgesim.Forecaster):
    def predict(self, past):
        self.record(self.context.policy, self.context.sweep_point.get("policies.lru.copies", -1))
        return past.values[-1]


def get_rows(results, *columns):
    return results.records[list(columns)].to_numpy().tolist()


def test_values_have_a_time_and_a_step():
    class Learner(LastCounts):
        def start(self):
            self.record("size", np.int8(3))

        def fit(self, history):  # noqa: ARG002
            for loss in (np.float32(0.5), np.array([0.25])):
                self.record("loss", loss)

        def predict(self):
            self.record("loss", True)
            return self.counts

    class Empty(edgesim.Placement):
        def plan(self, outlook):
            self.record("loss", outlook.cell)
            return edgesim.Plan([])

    policies = ["lru", {"use": Learner, "placement": Empty}]
    results = edgesim.run(SCENARIO | {"warmup": "20 s", "policies": policies})
    assert get_rows(results, "plugin", "cache", "name", "step", "time", "value") == [
        ["predictor", "", "size", 0, 0, 3],
        ["predictor", "", "loss", 0, 20, 0.5],
        ["predictor", "", "loss", 1, 20, 0.25],
        ["predictor", "", "loss", 2, 20, 1],
        ["placement", "0", "loss", 0, 20, 0],
        ["placement", "1", "loss", 0, 20, 1],
    ]


def test_an_eviction_policy_records_at_the_time_of_its_call():
    class Fifo(edgesim.EvictionPolicy):
        def insert(self, item, size):  # noqa: ARG002
            self.record("item", item)

        def evict(self):
            raise AssertionError

    results = run_trace(create_requests("aabc"), [Fifo])
    np.testing.assert_allclose(
        get_rows(results, "time", "value"), [[0, 0], [2, 1], [3, 2]], atol=1e-6
    )


def test_a_tensor_with_a_gradient_is_a_scalar():
    assert recording.convert_scalar(torch.ones(2, requires_grad=True).sum()) == 2
    assert recording.convert_scalar(torch.ones(2)) is None


def test_federated_parts_record():
    class CountClients(edgesim.Clients):
        def update(self, cohort, broadcast):  # noqa: ARG002
            self.record("cell", cohort.cell)
            return {"counts": cohort.counts}

    class CountServer(edgesim.Server):
        def aggregate(self, index, sizes, *_):
            self.record("index", index)
            self.item_count = len(sizes)

        def predict(self):
            return np.ones(self.item_count)

    class Protocol(edgesim.Federated):
        def clients(self):
            return CountClients()

        def server(self, _):
            return CountServer()

    records = edgesim.run(SCENARIO | {"policies": [Protocol]}).records
    assert set(records.query("plugin == 'clients'")["value"]) == {0, 1}
    assert records.query("plugin == 'server' and cache == '1'")["value"].tolist() == [0, 1]


def test_a_plugin_may_have_its_own_record_attribute():
    class Released(LastCounts):
        def start(self):
            self.record = []
            self.context.record("size", 1)

    results = edgesim.run(SCENARIO | {"policies": [Released]})
    assert get_rows(results, "name", "value") == [["size", 1]]


@pytest.mark.parametrize(
    ("records", "saved_count", "mention"),
    [
        ([("loss", 1), ("loss", "2")], 1, "'2'"),
        ([("loss", np.ones(2))], 0, "array("),
        ([(0.5, "loss")], 0, "0.5"),
        ([(f"loss {index}", 1) for index in range(101)], 100, "100"),
        ([("loss", 1)] * 201, 200, "200"),
    ],
)
def test_an_invalid_record_fails_the_run_and_keeps_earlier_values(
    monkeypatch, records, saved_count, mention
):
    class Invalid(LastCounts):
        def start(self):
            for record in records:
                self.record(*record)

    monkeypatch.setattr(recording, "MAX_RECORDED_VALUES", 200)
    with pytest.warns(match="Invalid.start"):
        results = edgesim.run(SCENARIO | {"policies": [Invalid]})
    assert mention in results["message"].item()
    assert len(results.records) == saved_count


def test_runs_are_shared_between_points_unless_they_read_the_point():
    write_file(
        "mine.py",
        """
import edgesim

class Reader(edgesim.Predictor):
    def __init__(self, reads):
        self.reads = reads

    def start(self):
        with open("started.log", "a") as file:
            file.write(f"{self.context.policy}{self.context.replication} ")
        if self.reads:
            self.record("copies", self.context.sweep_point["policies.lru.copies"])

    def observe(self, period):
        self.counts = period.counts

    def predict(self):
        return self.counts
""",
    )
    policies = [{"use": "mine.py:Reader", "name": name, "reads": name == "a"} for name in "ab"]
    scenario = SCENARIO | {"policies": ["lru", *policies], "replications": 2}
    scenario["sweep"] = {"policies.lru.copies": [0.5, 1]}
    results = edgesim.run(scenario, out="out", jobs=1)
    expected = [[copies, "a", replication, copies] for copies in (0.5, 1) for replication in (0, 1)]
    assert get_rows(results, "policies.lru.copies", "policy", "replication", "value") == expected
    resumed = edgesim.run(scenario, out="out", jobs=1, resume=True)
    with open("started.log") as file:
        assert sorted(file.read().split()) == ["a0", "a0", "a1", "a1", "b0", "b1"]
    pd.testing.assert_frame_equal(resumed.records, results.records)
    pd.testing.assert_frame_equal(edgesim.load("out").records, results.records)


def test_a_forecaster_records_at_each_point():
    forecasts = {"forecasters": [{"use": RecordingForecaster, "name": "f"}], "duration": "3 min"}
    scenario = SCENARIO | forecasts | {"forecast": {"interval": "1 min"}, "policies": ["lru"]}
    results = edgesim.run(scenario | {"sweep": {"policies.lru.copies": [0.5, 1]}}, jobs=1)
    assert get_rows(results, "policies.lru.copies", "name", "time", "value") == [
        [copies, "f", time_s, copies] for copies in (0.5, 1) for time_s in (60, 120)
    ]


def test_a_backtest_has_records():
    loads = pd.Series(np.arange(1.0, 10), pd.date_range("2026-01-05", periods=9), name="cell")
    results = edgesim.forecast(loads, RecordingForecaster, period="1 d")
    assert get_rows(results, "time")[-2:] == [[7 * 86400], [8 * 86400]]


def test_the_chart_shows_means_of_finite_values():
    records = pd.DataFrame({"step": [0, 1, 0, 1], "value": [4, 2, 2, np.inf]})
    [chart] = build_training_charts(records.assign(policy="a", plugin="", name="loss"), {})
    [axes] = render_figure(chart, 3.4).axes
    assert (axes.get_ylabel(), axes.lines[0].get_xydata().tolist()) == ("loss", [[0, 3], [1, 2]])
