"""The default of `--jobs`: workers start only if they save time and fit in memory."""

import os
import time

from edgesim.experiment.execution.process_pool import ProcessExecutor
from edgesim.experiment.execution.resources import count_usable_cpus, measure_memory
from edgesim.experiment.execution.task_executor import Backlog, WorkerLostError

START_DELAY_S = 2.0  # The first worker may start after this; the limit then doubles each second.
_STARTUP_COST_S = 2.0  # One worker is started for each such amount of remaining work.
_MIN_PROCESS_BYTES = 512 << 20
_USABLE_MEMORY_FRACTION = 0.7
_RESERVED_MEMORY_FRACTION = 0.15


class AutoscalingExecutor(ProcessExecutor):
    """Runs tasks in the main process, and adds up to one worker for each further CPU."""

    def __init__(self) -> None:
        super().__init__(job_count=1)
        self._start_time: float | None = None
        self._max_worker_count: int | None = None
        self._peak_process_bytes = _MIN_PROCESS_BYTES

    def uses_main_process(self, backlog: Backlog) -> bool:
        """Return False after a worker has crashed, since its task could crash this process too."""
        return not backlog.has_crashed or self._max_worker_count == 0

    def scale_workers(self, backlog: Backlog) -> None:
        self._start_time = self._start_time or time.monotonic()
        elapsed_s = time.monotonic() - self._start_time
        uses_main_process = self.uses_main_process(backlog)
        # `plan` adds tasks in rounds, so the elapsed time counts as evidence of further work.
        remaining_s = backlog.queued_duration_s + elapsed_s / 2
        useful_count = min(
            2 ** min(elapsed_s - START_DELAY_S, 16),
            remaining_s / _STARTUP_COST_S,
            backlog.task_count - uses_main_process,
        )
        if self._max_worker_count is None:
            if useful_count < 1:
                return
            self._max_worker_count = count_usable_cpus() - 1
        self._remove_lost_workers()
        memory_limit = self._enforce_memory_limit()
        worker_count = max(int(min(useful_count, memory_limit)), not uses_main_process)
        self._start_workers(min(worker_count, self._max_worker_count))

    def _handle_startup_failure(self, error: BaseException) -> None:  # noqa: ARG002
        self._max_worker_count = len(self._workers)

    def _enforce_memory_limit(self) -> float:
        """Return how many workers fit in memory. If it is low, remove the newest permanently."""
        usage = measure_memory([os.getpid(), *(worker.pid for worker in self._workers)])
        self._peak_process_bytes = max(self._peak_process_bytes, *usage.resident_bytes)
        if self._workers and usage.available_bytes < _RESERVED_MEMORY_FRACTION * usage.budget_bytes:
            error = WorkerLostError("The worker was stopped to free memory", is_preempted=True)
            self._workers.pop().stop(error)
            self._max_worker_count = len(self._workers)
        return _USABLE_MEMORY_FRACTION * usage.budget_bytes / self._peak_process_bytes - 1
