"""Selects the executor. It imports little, so that workers start while the main process imports."""

import numbers
from typing import Any

from edgesim.common.errors import ErrorCode, InputError
from edgesim.experiment.execution.task_executor import TaskExecutor
lazy from edgesim.experiment.execution.autoscaling import AutoscalingExecutor
lazy from edgesim.experiment.execution.cluster import ClusterExecutor
lazy from edgesim.experiment.execution.process_pool import ProcessExecutor


def validate_jobs(jobs: int | None) -> None:
    if jobs is not None and (not isinstance(jobs, numbers.Integral) or jobs < 1):
        raise InputError(
            f"jobs must be an integer of at least 1, not {jobs!r}.",
            ErrorCode.INVALID_VALUE,
            key="jobs",
        )


def create_executor(jobs: int | None = 1, scheduler: Any = None) -> TaskExecutor:
    """Return the executor for `jobs` processes, or for the Dask `scheduler` if one is given.

    `jobs=None` adds workers while they save time and fit in memory.
    """
    validate_jobs(jobs)
    if scheduler is not None:
        return ClusterExecutor(scheduler)
    if jobs is None:
        return AutoscalingExecutor()
    return ProcessExecutor(int(jobs)) if jobs > 1 else TaskExecutor()
