"""Time and peak memory of function calls, processes and `edgesim` commands."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

EDGESIM_COMMAND = (sys.executable, "-P", "-m", "edgesim")


class Measurement(NamedTuple):
    wall_s: float
    cpu_s: float  # Of the process and the descendants that it waited for.
    peak_mb: float  # Of the process alone.


def time_call[T](function: Callable[[], T]) -> tuple[float, T]:
    """Return the elapsed seconds and the result of `function()`."""
    start_s = time.perf_counter()
    result = function()
    return time.perf_counter() - start_s, result


def _get_children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_process(command: Sequence[str], **options: Any) -> Measurement:
    """Run `command` with the `options` of `subprocess.Popen`, and discard its standard output."""
    start_s, start_cpu_s = time.perf_counter(), _get_children_cpu_s()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, **options)
    # It is polled, because the peak that wait4 reports includes this process's memory at the fork.
    peak_mb, status_path = 0.0, Path(f"/proc/{process.pid}/status")
    while process.poll() is None:
        _, label, remainder = status_path.read_text().partition("VmHWM:")
        peak_mb = int(remainder.split()[0]) * 1024 / 1e6 if label else peak_mb
        time.sleep(0.005)
    if process.returncode:
        raise SystemExit(f"{command} exited with status {process.returncode}.")
    return Measurement(time.perf_counter() - start_s, _get_children_cpu_s() - start_cpu_s, peak_mb)


def measure_command(*arguments: str) -> tuple[float, float]:
    """Return the elapsed seconds and the peak megabytes of `edgesim ARGUMENTS`."""
    measurement = measure_process([*EDGESIM_COMMAND, *arguments])
    return measurement.wall_s, measurement.peak_mb


def measure_scenario(scenario: dict[str, Any]) -> tuple[float, float]:
    """Return the elapsed seconds and the peak megabytes of `edgesim run` with one job."""
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        json.dump(scenario, file)
        file.flush()
        return measure_command("run", file.name, "--jobs", "1")
