"""Scenario builders and assertions that the tests of all packages share."""

import contextlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import edgesim
from edgesim.cli import main
from edgesim.config.loader import load_scenario
from edgesim.experiment.preparation import prepare_experiment
from edgesim.kernel import logs
from edgesim.model.simulation import Simulation

REPOSITORY_ROOT = Path(__file__).parents[2]
INSTANT_LINKS = {link: {"rate": "unlimited", "delay": 0} for link in ("radio", "backhaul", "core")}
SMALL_ZIPF_SCENARIO = {
    "duration": "20 min",
    "period": "2 min",
    "replications": 2,
    "network": {"cells": 3, "cache": "20 items"},
    "workload": {"items": 300, "rate": "3/s"},
}


def create_requests(items, **columns):
    """Return a trace of `items`, with one request per second unless `time` is given."""
    return pd.DataFrame({"time": range(len(items)), "item": list(items)} | columns)


def create_trace_scenario(
    trace, policies=("lru",), cache="3 items", workload=None, network=None, **settings
):
    """Return a scenario that replays `trace` on links with no delay and unlimited rate."""
    return {
        "network": INSTANT_LINKS | {"cache": cache} | (network or {}),
        "workload": {"kind": "trace", "path": trace} | (workload or {}),
        "policies": list(policies),
    } | settings


def run_trace(*args, **settings):
    return edgesim.run(create_trace_scenario(*args, **settings))


class RecordedLog:
    """Collects the kernel's rows, for `create_simulation`."""

    def __init__(self):
        self.request_batches = [np.zeros(0, logs.LOGGED_REQUEST)]
        self.cache_events = np.zeros(0, logs.CACHE_EVENT)

    def add_requests(self, rows):
        self.request_batches.append(rows.copy())

    def add_cache_events(self, rows):
        self.cache_events = np.concatenate([self.cache_events, rows])

    @property
    def requests(self):
        return np.sort(np.concatenate(self.request_batches), order="serial")

    @property
    def finish_times_ns(self):
        """The finish time of each request, or -1 if it failed."""
        rows = self.requests
        return np.where(rows["latency_ns"] < 0, -1, rows["time_ns"] + rows["latency_ns"])


def create_simulation(scenario, log=None):
    experiment = prepare_experiment(*load_scenario(scenario))
    return Simulation(
        experiment.scenario,
        experiment.workload,
        experiment.topology,
        experiment.policy_configs[0],
        open_log=log and (lambda _demand: log),
    )


def get_metrics(results):
    """Return the runs without the wall-clock column, which differs between equal runs."""
    return results.runs.drop(columns="predictor_seconds")


def invoke_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def write_file(name, text):
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="")
    return path


def collect_periods(scenario):
    """Run `scenario` once, and return every period that a predictor observes."""
    periods = []

    class PeriodRecorder(edgesim.Predictor):
        def observe(self, period):
            periods.append(period)

        def predict(self):
            return periods[-1].totals

    edgesim.run(scenario | {"policies": [PeriodRecorder], "replications": 1})
    return periods


@contextlib.contextmanager
def expect_input_error(code, *, key=None, line=None, mentions=()):
    """Expect an InputError with these fields, whose message quotes the values in `mentions`."""
    with pytest.raises(edgesim.InputError) as caught:
        yield caught
    error = caught.value
    assert error.code == code, error
    assert key is None or error.key == key, (error.key, error)
    assert line is None or error.line == line, (error.line, error)
    for value in [mentions] if isinstance(mentions, str) else mentions:
        assert value in str(error)


def find_diagnostics(owner, code):
    """Return the diagnostics with `code` of a result, or of any object with `diagnostics`."""
    return [diagnostic for diagnostic in owner.diagnostics if diagnostic.code == code]


def assert_cli_error(result, code, mentions=()):
    """Assert that the command line reported an InputError with `code`, in one line."""
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1), result.output
    with expect_input_error(code, mentions=mentions) as caught:
        raise result.exception.__context__
    assert str(caught.value) in result.stderr


def record_calls(monkeypatch, module, name):
    """Return the list to which each later call of `module.name` appends its arguments."""
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a, **k: calls.append(a) or function(*a, **k))
    return calls
