"""Forecasters in a scenario, and the policies that use their forecasts."""

import hashlib
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.experiment.execution import tasks
from edgesim.experiment.forecasts.forecast_task import ForecastTask
from edgesim.model.simulation import Simulation
from tests.support.helpers import (
    create_trace_scenario,
    expect_input_error,
    get_metrics,
    invoke_cli,
    record_calls,
    write_file,
)
from tests.support.hourly_traces import create_hourly_trace
from tests.support.sweeps import disable_report

MB = 10**6
SHORT_TRAINING = {"steps": 2, "pooled_steps": 5, "search_steps": 1, "search_cells": 1}
SMALL_SCENARIO = {
    "duration": "30 h",
    "replications": 2,
    "network": {"cells": 3, "cache": "30 MB"},
    "workload": {"kind": "shot-noise", "items": 900, "users": 60, "rate": "0.05/s"},
}


def create_load_series(day_count, start="2024-01-01"):
    rng, hours = np.random.default_rng(1), np.arange(day_count * 24)
    cells = {name: 3 + np.sin(hours / 24 * 2 * np.pi) + rng.random(len(hours)) for name in "ab"}
    return pd.DataFrame({"time": pd.date_range(start, periods=len(hours), freq="h")} | cells)


def test_forecast_errors_match_hand_calculation():
    requests = create_hourly_trace([9, 2, 4, 1, 7, 5], [0, 0, 0, 3, 3, 1])
    results = edgesim.run(
        create_trace_scenario(requests, forecasters=["last"], warmup="2 h", replications=2)
    )
    # The sixth hour is incomplete. Cell 0 has loads 4, 1, 7 and forecasts 2, 4, 1. Cell 1 has one
    # scored load of 3, with a forecast of 3.
    first_cell, late_cell = results.forecasts.to_dict("records")
    rmse = ((4 + 9 + 36) / 3) ** 0.5
    expected = {"nrmse_mean": rmse / 4, "nrmse_range": rmse / 6, "mae": 11 / 3 * MB}
    assert first_cell == pytest.approx({"model": "last", "replication": 0, "cell": 0} | expected)
    assert (late_cell["nrmse_mean"], late_cell["mae"]) == (0, 0)
    assert results.predictions["time"].tolist() == [7200, 10800, 14400, 14400]


def test_forecaster_runs_once_per_replication_without_side_effects():
    start_calls = []

    class CountingForecaster(edgesim.Forecaster):
        def start(self):
            start_calls.append(self.context.cells)

        def predict(self, past):
            return past.latest(1)[0]

    forecast_policies = [{"use": use, "forecaster": CountingForecaster} for use in ("ewma", "last")]
    results = edgesim.run(
        SMALL_SCENARIO
        | {"policies": ["ewma", *forecast_policies], "forecasters": [CountingForecaster]}
    )
    assert start_calls == [3, 3]
    assert len(results.forecasts) == 2 * 3
    baseline = edgesim.run(SMALL_SCENARIO | {"policies": ["ewma"]})
    pd.testing.assert_frame_equal(get_metrics(results)[:2], get_metrics(baseline))


def test_forecaster_exception_fails_only_dependent_runs():
    write_file(
        "custom.py",
        "import edgesim\nclass Broken(edgesim.Forecaster):\n"
        "    def predict(self, past):\n        raise KeyError('gone')\n",
    )
    forecast_policies = [{"use": "ewma", "forecaster": name} for name in ("<b>", "last")]
    keys = {
        "forecasters": [{"use": "custom.py:Broken", "name": "<b>"}],
        "policies": ["lru", *forecast_policies],
    }
    with pytest.warns(UserWarning, match="Broken.predict.*KeyError"):
        results = edgesim.run(SMALL_SCENARIO | keys | {"replications": 1}, out="out")
    assert results["status"].tolist() == ["ok", "failed", "ok"]
    assert set(pd.read_csv("out/forecasts.csv")["model"]) == {"last"}
    assert "<th>&lt;b&gt;</th><td>failed" in Path("out/report.html").read_text()


def test_late_cell_uses_pooled_model_and_saved_scenario_reproduces():
    loads = create_load_series(8, "2024-02-05")
    loads.loc[: 7 * 24 - 1, "b"] = np.nan
    write_file("inputs/load.csv", loads.to_csv(index=False))
    pretraining_path = write_file("inputs/old.csv", create_load_series(8).to_csv(index=False))
    keys = {
        "replications": 1,
        "warmup": "7 d",
        "period": "1 d",
        "workload": {"items": 100, "rate": "0.02/s", "load": "load.csv"},
        "forecasters": [
            "last",
            {"use": "dmtp", "name": "dmtp", "save": "m.safetensors"} | SHORT_TRAINING,
        ],
        "forecast": {"pretrain": "old.csv"},
        "policies": [{"use": "ewma", "forecaster": "last", "pool": 0.5}],
    }
    result = invoke_cli("run", write_file("inputs/s.yaml", str(keys)), "--out", "first")
    assert result.exit_code == 0
    # Cell b has no forecast for its first hour, and the latest load for the next two.
    assert re.search(r"dmtp .* 21 .*'b'", result.output)
    assert "RMSE" in result.output
    assert Path("inputs/m.safetensors").exists()
    assert (
        hashlib.sha256(pretraining_path.read_bytes()).hexdigest()
        in Path("first/scenario.yaml").read_text()
    )
    assert invoke_cli("run", "first/scenario.yaml", "--out", "second").exit_code == 0
    for name in ("forecasts.csv", "cells.csv"):
        assert Path("first", name).read_text() == Path("second", name).read_text()


def test_pretraining_data_ends_at_run_start():
    boundary_times = []

    class RecordingForecaster(edgesim.Forecaster):
        def pretrain(self, others):
            boundary_times.append(others.times[-1])

        def predict(self, past):
            boundary_times.append(past.times[0])
            return past.latest(1)[0]

    workload = {"items": 10, "rate": "0.01/s", "load": create_load_series(1, "2024-01-09")}
    keys = {
        "forecasters": [RecordingForecaster],
        "forecast": {"pretrain": create_load_series(10)},
        "policies": ["lru"],
    }
    edgesim.run(keys | {"workload": workload, "replications": 1})
    assert set(boundary_times) == {pd.Timestamp("2024-01-09").timestamp()}


@pytest.mark.parametrize("placement", ["top", "thrifty"])
@pytest.mark.parametrize("period", ["20 min", "5 h"])
def test_future_loads_do_not_affect_earlier_forecasts_or_plans(placement, period):
    rng, surge_start_s = np.random.default_rng(0), 55 * 3600
    times = np.sort(rng.integers(1, 70 * 3600, 6000))
    times[0] = 0
    base_trace = pd.DataFrame({"time": times, "cell": rng.choice(3, 6000, p=[0.6, 0.3, 0.1])})
    base_trace["item"] = rng.zipf(1.3, 6000) % 300
    surge = base_trace[base_trace["time"] >= surge_start_s].assign(cell=2)
    policy = {"use": "ewma", "placement": placement, "forecaster": "linear"}
    base_results, surge_results = (
        edgesim.run(create_trace_scenario(requests, [policy], "20 items", period=period))
        for requests in (
            base_trace,
            pd.concat([base_trace, *[surge] * 5]).sort_values("time", kind="stable"),
        )
    )
    predictions = [
        results.predictions.query(f"time <= {surge_start_s}")["predicted"].tolist()
        for results in (base_results, surge_results)
    ]
    assert predictions[0] == predictions[1]
    before_surge = f"period < {surge_start_s // edgesim.seconds(period)}"
    pd.testing.assert_frame_equal(
        base_results.periods.query(before_surge), surge_results.periods.query(before_surge)
    )
    assert base_results.periods.query(before_surge)["prefetch_bytes"].sum() > 0
    assert not base_results.predictions["predicted"].equals(surge_results.predictions["predicted"])
    if placement == "top":  # thrifty may prefetch nothing after the surge, in either run.
        assert base_results["prefetch_bytes"][0] != surge_results["prefetch_bytes"][0]


@pytest.mark.parametrize("placement", ["top", "thrifty"])
def test_cache_capacities_never_exceed_pool(monkeypatch, placement):
    loads = pd.DataFrame({"a": [50, 1] * 12 + [0] * 36, "b": [0] * 20 + [1, 50] * 20})
    loads.insert(0, "time", pd.date_range("2024-01-01", periods=60, freq="h"))
    workload = {"items": 300, "rate": "0.05/s", "size_spread": 1.5, "load": loads}
    policy = {"use": "ewma", "placement": placement, "forecaster": "last", "pool": 1}
    network = {"cache": "20 MB", "backhaul": {"rate": "1 Mbit/s"}}
    runs = record_calls(monkeypatch, tasks, "simulate_run")
    edgesim.run({"workload": workload, "network": network, "policies": [policy], "replications": 1})
    [(experiment, config, _, forecast, *_)] = runs
    simulation = Simulation(
        experiment.scenario, experiment.workload, experiment.topology, config, forecast=forecast
    )
    samples = []

    def sample_caches():
        for minute in range(0, 3600, 7):
            yield simulation.env.wait_until(minute * 60 * 10**9)
            samples.append(
                [
                    (station.server.cache.used, station.server.cache.capacity)
                    for station in simulation.network.stations
                ]
            )

    simulation.env.process(sample_caches())
    simulation.run()
    used, capacity = np.array(samples).T
    assert (used <= capacity).all()
    assert (capacity.sum(axis=0) == 40 * MB).all()
    assert (used.max(axis=1) > 30 * MB).all()  # Each cell held most of the pool at some time.
    assert (
        simulation.counters.totals["served"].sum() == simulation.counters.totals["requests"].sum()
    )


def test_job_count_does_not_affect_results():
    keys = SMALL_SCENARIO | {"policies": [{"use": "ewma", "forecaster": "seasonal"}]}
    pd.testing.assert_frame_equal(
        get_metrics(edgesim.run(keys)), get_metrics(edgesim.run(keys, jobs=2))
    )


@pytest.mark.parametrize(
    ("text", "code", "key", "mentions"),
    [
        ("forecasters: [dmpt]", "unknown_name", "forecasters.0", "'dmpt'"),
        ("forecasters: [last, last]", "duplicate_value", "forecasters.1", "'last'"),
        ("forecast: {interval: 7 h}", "invalid_value", "forecast.interval", ()),
        ("duration: 1 h\nforecasters: [last]", "insufficient_data", "forecast.interval", ()),
        ("policies: [{use: lru, forecaster: last}]", "conflicting_settings", "policies.0", "lru"),
        ("policies: [{use: ewma, pool: 0.5}]", "missing_value", "policies.0", "forecaster"),
        (
            "policies: [{use: ewma, forecaster: last, pool: 2}]",
            "invalid_value",
            "policies.0.pool",
            (),
        ),
        ("policies: [{use: ewma, forcaster: last}]", "unknown_key", None, "'forecaster'"),
        (
            "forecasters: [last]\nforecast: {pretrain: short.csv}",
            "insufficient_data",
            "forecast.pretrain",
            "short.csv",
        ),
        ("forecasters: [{use: dmtp, load: absent.safetensors}]", "file_not_found", None, "absent"),
    ],
)
def test_invalid_forecast_settings_are_rejected(text, code, key, mentions):
    create_load_series(2).to_csv("short.csv", index=False)
    with expect_input_error(code, key=key, mentions=mentions):
        edgesim.run(write_file("scenario.yaml", text))


class ConstantForecaster(edgesim.Forecaster):
    def __init__(self, value=0):
        self.value = value

    def predict(self, past):
        return np.full(past.cells, self.value)


@pytest.mark.parametrize("order", [1, -1])
def test_each_sweep_point_reports_its_own_forecasts(order):
    forecasters = ["last", {"use": ConstantForecaster, "name": "constant"}][::order]
    sweep = {"forecasters.constant.value": [1 * MB, 7 * MB]}
    results = edgesim.run(
        create_trace_scenario(create_hourly_trace([2] * 5), forecasters=forecasters, sweep=sweep)
    )
    errors = results.forecasts.query("model == 'constant'").mae
    assert errors.tolist() == [1 * MB, 5 * MB]  # The load is 2 MB in every hour.
    predictions = results.predictions.query("model == 'constant'")
    assert predictions.predicted.eq(predictions["forecasters.constant.value"]).all()


def test_resuming_reuses_the_forecasts_that_have_not_changed(monkeypatch):
    disable_report(monkeypatch)
    calls = record_calls(monkeypatch, ForecastTask, "run")
    keys = SMALL_SCENARIO | {"policies": [{"use": "ewma", "forecaster": "last"}]}
    expected = edgesim.run(keys | {"forecasters": ["last"]}, out="out")
    calls.clear()
    actual = edgesim.run(keys | {"forecasters": ["last", "seasonal"]}, out="out")
    assert [(task.name, task.replication) for task, _ in calls] == [
        ("seasonal", 0),
        ("seasonal", 1),
    ]
    assert actual.reused_run_count == 2
    pd.testing.assert_frame_equal(actual.predictions.query("model == 'last'"), expected.predictions)
    calls.clear()
    edgesim.run(keys | {"forecasters": ["last"], "seed": 2}, out="out")
    assert len(calls) == 2


def test_forecasters_run_in_worker_processes():
    class ProcessId(edgesim.Forecaster):
        def predict(self, _past):
            return np.full(self.context.cells, os.getpid())

    keys = SMALL_SCENARIO | {"policies": ["lru"], "forecasters": [ProcessId], "replications": 1}
    [process_id] = set(edgesim.run(keys, jobs=2).predictions.predicted)
    assert process_id > 0
    assert process_id != os.getpid()
