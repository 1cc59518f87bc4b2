"""The CPUs and memory that this process and its workers may use."""

import contextlib
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

lazy import psutil

_CGROUP_LIST = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


class MemoryUsage(NamedTuple):
    resident_bytes: list[int]  # One entry for each live process.
    available_bytes: float

    @property
    def budget_bytes(self) -> float:
        return sum(self.resident_bytes) + self.available_bytes


def _read_cgroup_values(
    controller: str, v1_file_names: list[str], v2_file_name: str
) -> Iterator[list[int]]:
    """Yield the integers in the named files, for this process's cgroup and each ancestor.

    These hold the limits of a container or a batch job, which `os` and psutil do not report.
    """
    for line in _CGROUP_LIST.read_text().splitlines() if _CGROUP_LIST.exists() else ():
        _, controllers, group_name = line.split(":", 2)  # Version 2 lists no controllers.
        if controllers and controller not in controllers.split(","):
            continue
        file_names = v1_file_names if controllers else [v2_file_name]
        group = Path(group_name.lstrip("/"))
        for ancestor in (group, *group.parents):
            directory = _CGROUP_ROOT / controllers / ancestor
            with contextlib.suppress(OSError, ValueError):  # The file is absent, or holds "max".
                text = " ".join((directory / name).read_text() for name in file_names)
                yield [int(field) for field in text.split()]


def count_usable_cpus() -> int:
    """Return the CPU count, limited by affinity, `PYTHON_CPU_COUNT` and cgroup quotas."""
    quotas = _read_cgroup_values("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], "cpu.max")
    limits = [math.ceil(quota_us / period_us) for quota_us, period_us in quotas if quota_us > 0]
    return min([os.process_cpu_count() or 1, *limits])


def measure_memory(pids: Iterable[int]) -> MemoryUsage:
    """Return the resident memory of the processes in `pids`, and the memory still available."""
    resident_bytes = []
    for pid in pids:
        with contextlib.suppress(psutil.Error):  # The process has exited.
            resident_bytes.append(psutil.Process(pid).memory_info().rss)
    limits = _read_cgroup_values("memory", ["memory.limit_in_bytes"], "memory.max")
    headroom_bytes = min((limit for (limit,) in limits), default=math.inf) - sum(resident_bytes)
    return MemoryUsage(resident_bytes, min(psutil.virtual_memory().available, headroom_bytes))
