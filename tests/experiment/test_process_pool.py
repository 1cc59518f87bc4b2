"""Local worker processes: their start, their loss and their shutdown."""

import importlib
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import Executor

import numpy as np
import psutil
import pytest

from edgesim.common.errors import ErrorCode, InputError
from edgesim.experiment.execution import autoscaling, process_pool
from edgesim.experiment.execution.process_pool import ProcessExecutor
from edgesim.experiment.execution.task_executor import Backlog, WorkerLostError
from tests.support.helpers import expect_input_error, write_file

BACKLOG = Backlog(task_count=9, queued_duration_s=1e6)
TIMEOUT_S = 120
PRELOADED_MODULE_PATTERN = process_pool._PRELOADED_MODULE_PATTERN  # Before a fixture replaces it.
UNGUARDED_SCRIPT = """
import os
import edgesim

MAIN_PID = os.getpid()
print("started")

class WorkerOnlyFifo(edgesim.EvictionPolicy):
    def start(self):
        assert os.getpid() != MAIN_PID
        self.items = []

    def insert(self, item, size):
        self.items.append(item)

    def evict(self):
        return self.items.pop(0)

keys = {"duration": "1 min", "replications": 1, "workload": {"items": 300}}
results = edgesim.run(keys | {"policies": [WorkerOnlyFifo]}, jobs=2)
print(*results.status, __spec__)
"""


@pytest.fixture(autouse=True)
def no_task_module(monkeypatch):
    monkeypatch.setattr(process_pool, "_TASK_MODULE", "os")


def scale_until(executor, condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline
        executor.scale_workers(BACKLOG)
        time.sleep(0.02)


def call_worker(executor, function, *args):
    scale_until(executor, executor.has_idle_worker)
    future = executor.submit(function, *args)
    scale_until(executor, future.done)
    return future.result()


def test_executor_maps_calls_over_shared_arrays():
    array = np.arange(100_000)
    with ProcessExecutor(job_count=2) as executor:
        assert isinstance(executor, Executor)
        sums = executor.map(lambda step: array[::step].sum(), [1, 2], timeout=TIMEOUT_S)
        assert list(sums) == [99_999 * 50_000, 49_999 * 50_000]
        assert call_worker(executor, lambda: type(array.base).__name__) == "mmap"
        assert call_worker(executor, os.getenv, "OMP_NUM_THREADS") == "1"


def test_worker_preloads_torch_and_the_imported_predictors(monkeypatch):
    monkeypatch.setattr(process_pool, "_PRELOADED_MODULE_PATTERN", PRELOADED_MODULE_PATTERN)
    importlib.import_module("torch")
    importlib.import_module("edgesim.predictors.deepcachnet")
    with ProcessExecutor(job_count=2) as executor:
        module_names = call_worker(executor, lambda: set(sys.modules))
    assert {"torch", "edgesim.predictors.deepcachnet"} <= module_names


def test_worker_exception_keeps_its_attributes():
    def raise_error():
        raise InputError("invalid", ErrorCode.UNKNOWN_KEY, key="a.b", line=3)

    with (
        ProcessExecutor(job_count=2) as executor,
        expect_input_error(ErrorCode.UNKNOWN_KEY, key="a.b", line=3),
    ):
        call_worker(executor, raise_error)


@pytest.mark.parametrize(
    ("end_process", "expected_exit_code"),
    [
        (lambda: os._exit(0), 0),
        (lambda: os.kill(os.getpid(), signal.SIGTERM), -signal.SIGTERM),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), -signal.SIGKILL),
    ],
)
def test_lost_worker_fails_only_its_own_call(end_process, expected_exit_code):
    def wait_for_release():
        while not os.path.exists("released"):
            time.sleep(0.02)
        return "finished"

    with ProcessExecutor(job_count=3) as executor:
        other_call = executor.submit(wait_for_release)
        with pytest.raises(WorkerLostError) as caught:
            call_worker(executor, end_process)
        assert caught.value.exit_code == expected_exit_code
        assert call_worker(executor, abs, -1) == 1  # In the replacement worker.
        write_file("released", "")
        assert other_call.result(TIMEOUT_S) == "finished"


def test_shutdown_kills_busy_worker():
    with ProcessExecutor(job_count=2) as executor:
        pid = call_worker(executor, os.getpid)
        future = executor.submit(time.sleep, 600)
    assert not psutil.pid_exists(pid)
    assert isinstance(future.exception(0), WorkerLostError)


def test_startup_failure_is_an_error_for_explicit_job_count(monkeypatch):
    monkeypatch.setattr(process_pool, "_TASK_MODULE", "edgesim.missing_module")
    with (
        expect_input_error(ErrorCode.LIMIT_EXCEEDED, key="jobs"),
        ProcessExecutor(job_count=2) as executor,
    ):
        scale_until(executor, executor.has_idle_worker)


def test_startup_failure_returns_autoscaling_to_main_process(monkeypatch):
    monkeypatch.setattr(process_pool, "_TASK_MODULE", "edgesim.missing_module")
    monkeypatch.setattr(autoscaling, "START_DELAY_S", 0)
    monkeypatch.setattr(autoscaling, "count_usable_cpus", lambda: 2)
    with autoscaling.AutoscalingExecutor() as executor:
        backlog = BACKLOG._replace(has_crashed=True)
        assert not executor.uses_main_process(backlog)
        scale_until(executor, lambda: executor.uses_main_process(backlog))


def test_script_without_main_guard_runs_once_and_sends_its_class():
    command = [sys.executable, write_file("script.py", UNGUARDED_SCRIPT)]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    errors = [line for line in process.stderr.splitlines() if not line.startswith("Compiling ")]
    assert (process.stdout.split(), errors) == (["started", "ok", "None"], [])
