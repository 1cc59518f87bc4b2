"""Runs tasks in the main process and on an executor's workers, and retries those that are lost."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from edgesim.common.progress import ProgressCallback
from edgesim.experiment.execution.task_executor import Backlog, TaskExecutor, WorkerLostError
from edgesim.experiment.execution.task_queue import TaskQueue
from edgesim.experiment.execution.tasks import AnyResult, AnyTask, limit_to_one_thread

type ResultCallback = Callable[[int, AnyResult], None]

_POLL_INTERVAL_S = 0.1
_SWITCH_INTERVAL_S = 0.0005


@contextlib.contextmanager
def _shorten_switch_interval() -> Iterator[None]:
    """Let the dispatcher thread get the GIL promptly while the main thread runs a task."""
    previous_interval_s = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    try:
        yield
    finally:
        sys.setswitchinterval(previous_interval_s)


class _TaskRunner:
    """The state that the main thread and the dispatcher thread share during `run_tasks`.

    A task is submitted only when a worker is idle, so `TaskQueue` can order the remaining ones by
    their measured durations.
    """

    def __init__(self, executor: TaskExecutor, on_result: ResultCallback) -> None:
        self._executor, self._on_result = executor, on_result
        self._queue = TaskQueue()
        self._running: dict[Future[Any], int] = {}  # AnyTask indices. Only the dispatcher uses it.
        self._crashed_indices: set[int] = set()
        self._finished_count, self._latest_label = 0, ""
        self._has_user_code, self._is_growing, self._is_stopped = False, True, False
        self._dispatcher_error: BaseException | None = None
        self._progress_made = threading.Condition()

    def run(
        self,
        tasks: Sequence[AnyTask],
        create_further_tasks: Callable[[], Sequence[AnyTask]],
        report_progress: ProgressCallback,
    ) -> None:
        self._add_tasks(tasks)
        dispatcher = threading.Thread(target=self._dispatch_tasks, daemon=True)
        dispatcher.start()
        try:
            self._add_tasks(create_further_tasks())
            self._is_growing = False
            with limit_to_one_thread():
                while self._unfinished_count and not self._dispatcher_error:
                    self._run_task_or_wait(report_progress)
        finally:
            self._is_stopped = True
            self._executor.state_changed.set()
            dispatcher.join()
        if self._dispatcher_error:
            raise self._dispatcher_error

    @property
    def _unfinished_count(self) -> int:
        return len(self._queue.tasks) - self._finished_count

    def _add_tasks(self, tasks: Sequence[AnyTask]) -> None:
        self._has_user_code |= any(task.has_user_code for task in tasks)
        for task in tasks:
            self._queue.add_task(task)
        self._executor.state_changed.set()

    def _get_backlog(self) -> Backlog:
        return Backlog(
            task_count=self._unfinished_count + self._is_growing,
            queued_duration_s=self._queue.estimate_queued_duration_s(),
            has_user_code=self._has_user_code,
            has_crashed=bool(self._crashed_indices),
            is_growing=self._is_growing,
        )

    def _finish_task(self, index: int, result: AnyResult) -> None:
        self._queue.record_finish(index)
        self._on_result(index, result)
        with self._progress_made:
            self._finished_count += 1
            self._latest_label = self._queue.tasks[index].label
            self._progress_made.notify()

    def _run_task_or_wait(self, report_progress: ProgressCallback) -> None:
        """Run one task in the main thread if the executor allows it, or wait for a result."""
        task_count = len(self._queue.tasks)
        may_run = self._executor.uses_main_process(self._get_backlog())
        if may_run and (index := self._queue.pop_index()) is not None:
            task = self._queue.tasks[index]

            def report_task_progress(fraction: float) -> None:
                report_progress(task.label, (self._finished_count + fraction) / task_count)

            self._finish_task(index, task.run(report_task_progress))
            return
        with self._progress_made:
            if self._unfinished_count:
                self._progress_made.wait(_POLL_INTERVAL_S)
        label = self._latest_label or "Starting workers"
        report_progress(label, self._finished_count / task_count)

    def _dispatch_tasks(self) -> None:
        """Supply idle workers with tasks while the main thread runs or creates tasks."""
        state_changed, next_scaling_time = self._executor.state_changed, 0.0
        try:
            while not self._is_stopped:
                if self._unfinished_count and time.monotonic() >= next_scaling_time:
                    next_scaling_time = time.monotonic() + _POLL_INTERVAL_S
                    self._scale_workers()
                # Submit first, so that workers do not wait while results are stored.
                while (
                    self._executor.has_idle_worker()
                    and (index := self._queue.pop_index()) is not None
                ):
                    self._running[self._executor.submit_task(self._queue.tasks[index])] = index
                for future in [future for future in self._running if future.done()]:
                    self._collect_result(self._running.pop(future), future)
                state_changed.wait(_POLL_INTERVAL_S)
                state_changed.clear()
        except BaseException as error:
            self._dispatcher_error = error

    def _scale_workers(self) -> None:
        try:
            self._executor.scale_workers(self._get_backlog())
        except WorkerLostError as error:
            while (index := self._queue.pop_index()) is not None:
                self._finish_task(index, self._queue.tasks[index].create_failed_result(f"{error}."))

    def _collect_result(self, index: int, future: Future[Any]) -> None:
        task = self._queue.tasks[index]
        try:
            result = self._executor.collect_result(task, future)
        except WorkerLostError as error:
            if error.is_preempted or index not in self._crashed_indices:
                # The task may not have caused the loss. A preemption is not counted as an attempt.
                if not error.is_preempted:
                    self._crashed_indices.add(index)
                self._queue.requeue_task(index)
                return
            result = task.create_failed_result(f"{error}, in both of 2 attempts.")
        self._finish_task(index, result)


def run_tasks(
    executor: TaskExecutor,
    tasks: Sequence[AnyTask],
    create_further_tasks: Callable[[], Sequence[AnyTask]],
    on_result: ResultCallback,
    report_progress: ProgressCallback,
) -> None:
    """Run `tasks` and those that `create_further_tasks` returns, indexed in that order.

    Workers start on `tasks` while this thread calls `create_further_tasks`. `on_result` receives
    each task's index and result, in this thread or in the dispatcher thread. A task whose worker
    is lost is retried once after all the others, and then fails.
    """
    with _shorten_switch_interval():
        _TaskRunner(executor, on_result).run(tasks, create_further_tasks, report_progress)
