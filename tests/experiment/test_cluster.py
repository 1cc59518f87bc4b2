"""Runs on a Dask scheduler and workers on loopback, which cannot read the client's files."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import edgesim
from edgesim.common.errors import ErrorCode
from edgesim.experiment.execution import cluster, remote_task
from tests.support.helpers import (
    create_requests,
    expect_input_error,
    get_metrics,
    invoke_cli,
    write_file,
)
from tests.support.sweeps import (
    SAVING_PLUGIN_SOURCE,
    TINY_SCENARIO,
    create_plugin_scenario,
    disable_report,
)

distributed = pytest.importorskip("distributed")

# A worker that cannot open any file in the client's directory.
WORKER_SOURCE = """
import asyncio, os, sys
import distributed

def block_client_files(event, arguments):
    if event == "open" and not isinstance(arguments[0], int):
        if os.path.abspath(os.fsdecode(arguments[0])).startswith(sys.argv[2]):
            raise FileNotFoundError(arguments[0])

async def run_worker():
    options = {"host": "127.0.0.1", "nthreads": 1, "dashboard_address": "127.0.0.1:0"}
    async with distributed.Worker(sys.argv[1], dashboard=False, **options) as worker:
        await worker.finished()

sys.addaudithook(block_client_files)
asyncio.run(run_worker())
"""
SCHEDULER_COMMAND = (
    "dask scheduler --host 127.0.0.1 --port 0 --no-dashboard --dashboard-address 127.0.0.1:0"
)


@pytest.fixture
def dask_cluster(tmp_path, tmp_path_factory):
    cluster_directory = tmp_path_factory.mktemp("cluster")
    options = {
        "cwd": cluster_directory,
        "env": os.environ | {"TMPDIR": str(cluster_directory)},
        "stderr": subprocess.DEVNULL,
    }
    command = [
        sys.executable,
        "-m",
        *SCHEDULER_COMMAND.split(),
        "--scheduler-file",
        "scheduler.json",
    ]
    processes = [subprocess.Popen(command, **options)]
    try:
        while not (
            file := cluster_directory / "scheduler.json"
        ).exists() or not file.read_text().endswith("}"):
            assert processes[0].poll() is None
            time.sleep(0.05)
        address = json.loads(file.read_text())["address"]
        command = [sys.executable, "-c", WORKER_SOURCE, address, str(tmp_path)]
        processes += [subprocess.Popen(command, **options) for _ in range(2)]
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


class LastTotalsPredictor(edgesim.Predictor):
    def observe(self, period):
        self.totals = period.totals

    def predict(self):
        return self.totals


def test_cluster_transfers_files_matches_local_results_and_isolates_worker_loss(
    dask_cluster, monkeypatch
):
    address, workers = dask_cluster
    disable_report(monkeypatch)
    request_count = 20_000  # Large enough for the arrays to be scattered.
    trace = create_requests(
        pd.RangeIndex(request_count) ** 2 % 101, time=pd.RangeIndex(request_count) / 60
    )
    write_file("t.csv", trace.to_csv())
    keys = create_plugin_scenario(workload={"path": "t.csv"})
    write_file("plugins/custom.py", SAVING_PLUGIN_SOURCE)
    entry = {"use": "plugins/custom.py:Custom"}
    edgesim.run(keys | {"policies": [entry | {"save": "models/m.safetensors"}]}, scheduler=address)
    assert Path("models/m.safetensors").exists()
    assert not Path("starts.log").exists()

    keys["policies"] += [
        entry | {"name": "loaded", "load": "models/m.safetensors"},
        LastTotalsPredictor,
    ]
    keys["sweep"] = {"network.cache": ["5 items", "20 items"]}
    remote_results = edgesim.run(keys, scheduler=address, out="out")
    assert remote_results.status.eq("ok").all()
    assert get_metrics(remote_results).equals(get_metrics(edgesim.run(keys)))
    write_file("plugins/threshold.txt", "3")
    resumed_results = edgesim.run(keys, scheduler=address, out="out", resume=True)
    assert resumed_results.reused_run_count == 2
    assert get_metrics(resumed_results).equals(get_metrics(edgesim.run(keys)))

    monkeypatch.setattr(cluster, "NO_WORKER_TIMEOUT_S", 3)
    keys = create_plugin_scenario(sweep={"policies.Custom.variant": [13, 1, 2, 3]})
    with pytest.warns(UserWarning, match="variant = 13"):
        results = edgesim.run(keys, scheduler=address)
    assert results.status.tolist() == ["ok", "failed", *["ok"] * 6]
    assert [worker.wait() for worker in workers] == [-9, -9]


def test_unreachable_scheduler_and_missing_extra_are_input_errors(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as unresponsive_socket:
        unresponsive_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unresponsive_socket.getsockname()[1]}"
        result = invoke_cli("run", "--scheduler", address)
        assert (result.exit_code, address in result.stderr) == (2, True)
        monkeypatch.setitem(sys.modules, "distributed", None)
        with expect_input_error(ErrorCode.MISSING_DEPENDENCY, mentions="[cluster]"):
            edgesim.run(TINY_SCENARIO, scheduler=address)


@pytest.fixture
def in_process_client():
    """A client of a scheduler in this process, which starts without workers."""
    options = {"processes": False, "n_workers": 0, "protocol": "tcp://", "host": "127.0.0.1"}
    with (
        distributed.LocalCluster(dashboard_address="127.0.0.1:0", **options) as local_cluster,
        distributed.Client(local_cluster, set_as_default=False) as client,
    ):
        yield client


def test_scheduler_without_workers_times_out(in_process_client, monkeypatch):
    monkeypatch.setattr(cluster, "NO_WORKER_TIMEOUT_S", 0.2)
    with expect_input_error(ErrorCode.CLUSTER_UNAVAILABLE, mentions="dask worker"):
        edgesim.run(TINY_SCENARIO, scheduler=in_process_client)
    assert in_process_client.status == "running"


def test_request_log_is_refused(in_process_client):
    with expect_input_error(ErrorCode.CONFLICTING_SETTINGS, key="request_log"):
        edgesim.run(TINY_SCENARIO | {"request_log": True}, scheduler=in_process_client)


def test_worker_with_other_source_code_is_rejected(in_process_client, monkeypatch):
    monkeypatch.setattr(remote_task, "get_version", iter(["client", "worker"]).__next__)
    in_process_client.cluster.scale(1)
    with expect_input_error(ErrorCode.UNSUPPORTED_VERSION, key="scheduler"):
        edgesim.run(TINY_SCENARIO, scheduler=in_process_client)
