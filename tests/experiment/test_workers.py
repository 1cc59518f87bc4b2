"""Task order, resource limits and the automatic worker count."""

import os
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.experiment.execution import autoscaling, process_pool, resources, task_queue
from edgesim.experiment.execution.shared_arrays import SharedArrayFile
from edgesim.experiment.execution.task_executor import Backlog
from edgesim.predictors.last import Last
from tests.support.helpers import create_requests, create_trace_scenario, get_metrics, write_file

GIB = 1 << 30


def wait_for_file(name):
    deadline = time.monotonic() + 120
    while not Path(name).exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_runs_start_in_descending_order_of_measured_duration(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(task_queue, "time", clock)
    durations, now, order = {"a": 1, "b": 9, "planned": 5}, 0, []
    queue = task_queue.TaskQueue()
    for name in [*durations] * 2:
        queue.add_task(SimpleNamespace(label=name, has_placement=name == "planned"))
    while (index := queue.pop_index()) is not None:
        order.append(queue.tasks[index].label)
        now += durations[order[-1]]
        queue.record_finish(index)
        if len(order) == 3:
            assert queue.estimate_queued_duration_s() == 15
    assert order == ["planned", "a", "b", "b", "planned", "a"]


@pytest.mark.parametrize(
    ("elapsed_s", "queued_s", "task_count", "process_gib", "expected"),
    [
        (1, 1e6, 999, 1, 0),  # Within the start delay.
        (2, 0.5, 999, 1, 0),  # Too little work remains.
        (4, 1e6, 999, 1, 4),  # Two doublings.
        (60, 1e6, 3, 1, 2),  # A process for each task.
        (60, 1e6, 999, 1, 63),  # A process for each CPU.
        (60, 1e6, 999, 20, 2),  # Three processes fit in 70% of 100 GiB.
    ],
)
def test_worker_count_follows_backlog_cpus_and_memory(
    monkeypatch, elapsed_s, queued_s, task_count, process_gib, expected
):
    usage = resources.MemoryUsage([process_gib * GIB], (100 - process_gib) * GIB)
    monkeypatch.setattr(autoscaling, "measure_memory", lambda _pids: usage)
    monkeypatch.setattr(autoscaling, "count_usable_cpus", lambda: 64)
    workers = []
    monkeypatch.setattr(process_pool, "ProcessWorker", lambda *_: workers.append(1) or Mock())
    monkeypatch.setattr(
        autoscaling, "time", SimpleNamespace(monotonic=iter([1, 1 + elapsed_s]).__next__)
    )
    with autoscaling.AutoscalingExecutor() as executor:
        executor.scale_workers(Backlog(task_count, queued_s))
    assert len(workers) == expected


@pytest.mark.parametrize(
    ("entry", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_cgroup_limits_available_memory(monkeypatch, entry, file):
    write_file("cgroup/job/step/memory.max", "max\n")
    write_file(f"cgroup/{file}", "1000\n")
    monkeypatch.setattr(resources, "_CGROUP_LIST", write_file("list", f"{entry}\n"))
    monkeypatch.setattr(resources, "_CGROUP_ROOT", Path("cgroup"))
    assert resources.measure_memory([os.getpid()]).budget_bytes == 1000


@pytest.mark.parametrize(
    ("entry", "files", "expected_count"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("2:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "200000"}, 2),
        ("2:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "-1"}, 64),
    ],
)
def test_cgroup_quota_limits_cpu_count(monkeypatch, entry, files, expected_count):
    for name, text in (files | {"cpu,cpuacct/cpu.cfs_period_us": "100000"}).items():
        write_file(f"cgroup/{name}", f"{text}\n")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(resources, "_CGROUP_LIST", write_file("list", f"{entry}\n"))
    monkeypatch.setattr(resources, "_CGROUP_ROOT", Path("cgroup"))
    assert resources.count_usable_cpus() == expected_count


def test_shared_arrays_keep_their_values_and_layout():
    shared = SharedArrayFile()
    grid = np.arange(12.0).reshape(3, 4)
    for array in (grid, grid.T, grid[:, ::2], np.ones(3, [("a", "i1"), ("b", "f8")])):
        mapped = shared.share_array(array).map_array(shared._file.fileno())
        assert np.array_equal(mapped, array)
        assert (mapped.flags.writeable, mapped.flags.fnc) == (True, array.flags.fnc)
    shared.close()


class BlockingForecaster(edgesim.Forecaster):
    def predict(self, past):
        wait_for_file("preemptible")
        return past.latest(1)[0]


def test_runs_overlap_with_forecasts_and_survive_memory_pressure(monkeypatch):
    main_pid = os.getpid()

    class HangingPredictor(Last):
        def start(self):
            super().start()
            if os.getpid() != main_pid and Path("first").exists():
                Path("preemptible").touch()
                time.sleep(600)
            Path("first").touch()

    def measure_memory(_pids):
        return resources.MemoryUsage([GIB], 0 if Path("preemptible").exists() else 100 * GIB)

    monkeypatch.setattr(autoscaling, "START_DELAY_S", 0)
    monkeypatch.setattr(autoscaling, "measure_memory", measure_memory)
    monkeypatch.setattr(autoscaling, "count_usable_cpus", lambda: 2)
    request_count = 20_000  # Large enough for the arrays to be shared.
    trace = create_requests(np.arange(request_count) ** 2 % 101)
    policies = [HangingPredictor, {"use": "ewma", "forecaster": BlockingForecaster}]
    keys = create_trace_scenario(trace, policies, period="1 h", replications=2)
    results = edgesim.run(keys, jobs=None)
    assert results.status.tolist() == ["ok"] * 4
    pd.testing.assert_frame_equal(get_metrics(results), get_metrics(edgesim.run(keys)))
