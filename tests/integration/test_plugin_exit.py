"""Plug-ins that try to end the process."""

import json
import os
import re
import subprocess
import sys

import pandas as pd
import pytest

from tests.support.helpers import SMALL_ZIPF_SCENARIO, invoke_cli, write_file
from tests.support.load_series import make_daily_loads

PLUGINS = """
import os, sys
import edgesim
from edgesim.predictors.last import Last

class InRun(Last):
    def observe(self, period): {call}

class InConstructor(Last):
    def __init__(self): {call}

class InForecast(edgesim.Forecaster):
    def predict(self, past): {call}
"""
THREAD_AND_CHILD = """
import os, threading
from edgesim.plugins.exit_guard import guard_exit
with guard_exit():
    if not (pid := os.fork()):
        os._exit(0)
    print(os.waitpid(pid, 0)[1], flush=True)
    threading.Thread(target=os._exit, args=[0]).start()
    threading.Event().wait()
"""


@pytest.fixture(params=["os._exit(0)", "sys.exit(0)"])
def exit_call(request, monkeypatch):
    monkeypatch.setattr("edgesim.report.charts.chart.render_svg_panels", lambda _chart: [])
    write_file("exits.py", PLUGINS.format(call=request.param))
    write_file("s.json", json.dumps(SMALL_ZIPF_SCENARIO | {"duration": "6 min", "replications": 1}))
    original = os._exit
    yield request.param
    assert os._exit is original


@pytest.mark.usefixtures("exit_call")
def test_exit_in_plugin_fails_only_its_run():
    policies = "policies=[exits.py:InRun, lru]"
    result = invoke_cli("run", "s.json", "--set", policies, "--jobs", "1", "--out", "out")
    assert result.exit_code == 1
    assert re.search(r"InRun\.observe.*SystemExit", result.stderr)
    assert pd.read_csv("out/runs.csv").status.tolist() == ["failed", "ok"]


@pytest.mark.parametrize(
    ("arguments", "exit_code"),
    [
        (["run", "s.json", "--set", "policies=[exits.py:InConstructor]"], 2),
        (["run", "s.json", "--set", "policies=[on_import.py:Any]"], 2),
        (["plan", "s.json", "--set", "policies=[exits.py:InRun]", "--target", "hit_ratio>=0"], 1),
        (["forecast", "loads.csv", "--model", "exits.py:InForecast"], 1),
        (["check", "exits.py:InForecast"], 1),
    ],
)
def test_exit_in_plugin_gives_nonzero_status(exit_call, arguments, exit_code):
    write_file("on_import.py", f"import os, sys\n{exit_call}")
    make_daily_loads().to_csv("loads.csv")
    result = invoke_cli(*arguments)
    assert (result.exit_code, "SystemExit" in result.output) == (exit_code, True)


def test_exit_guard_allows_status_0_in_forked_child_but_not_in_thread():
    command = [sys.executable, "-c", THREAD_AND_CHILD]
    result = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)
    assert (result.stdout, result.returncode) == ("0\n", 1)
