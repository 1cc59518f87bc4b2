"""Worker processes on this machine, managed by Pebble.

Each worker has its own single-process `ProcessPool`. A pool cannot be resized, and its processes
share one pipe and one lock, which a process that is killed while sending would never release.
"""

import gc
import importlib
import multiprocessing
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from importlib.machinery import ModuleSpec
from multiprocessing.context import SpawnContext, SpawnProcess
from typing import Any

lazy import pebble

from edgesim.common.errors import ErrorCode, InputError
from edgesim.experiment.execution.shared_arrays import ArrayLocation, SharedArrayFile
from edgesim.experiment.execution.task_executor import (
    Backlog,
    TaskExecutor,
    Worker,
    WorkerLostError,
)
lazy from edgesim.experiment.execution import serialization

_SINGLE_THREAD_ENVIRONMENT = {
    f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR")
} | {"VECLIB_MAXIMUM_THREADS": "1"}
_MAX_INITIAL_WORKER_COUNT = 3  # Started before the task count is known.
_TASK_MODULE = "edgesim.experiment.execution.tasks"
# A worker that took a task before these slow imports could delay the end of a short experiment.
_PRELOADED_MODULE_PATTERN = re.compile(r"torch|edgesim\.predictors\..+")
_MAIN_SPEC_LOCK = threading.Lock()

# The state of a worker process.
_array_descriptor = -1
_received_arrays: dict[int, Any] = {}


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _initialize_worker(array_descriptor: int, module_names: Sequence[str]) -> None:
    global _array_descriptor
    _array_descriptor = array_descriptor
    os.environ.update(_SINGLE_THREAD_ENVIRONMENT)  # Before NumPy and torch are imported.
    # Pebble's handler calls `os._exit`, which `guard_exit` would report as a plug-in's failure.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    gc.disable()  # Imports dominate the start-up time, and produce no garbage.
    for module_name in module_names:
        importlib.import_module(module_name)
    gc.freeze()
    gc.enable()


def _run_serialized_call(payload: bytes, new_arrays: dict[int, Any]) -> Any:
    """Run a call in a worker. `new_arrays` holds its arrays that no earlier call has sent."""
    for array_id, value in new_arrays.items():
        is_shared = isinstance(value, ArrayLocation)
        _received_arrays[array_id] = value.map_array(_array_descriptor) if is_shared else value
    try:
        return serialization.deserialize(payload, _received_arrays)()
    finally:
        sys.stdout.flush()  # The worker will be killed, which discards buffered output.


class _MainlessProcess(SpawnProcess):
    """A spawned process that does not import `__main__`, so scripts need no `__main__` guard."""

    def start(self) -> None:
        main_module = sys.modules["__main__"]
        with _MAIN_SPEC_LOCK:
            # `multiprocessing` does not import a main module whose spec is named "__main__".
            original_spec, main_module.__spec__ = main_module.__spec__, ModuleSpec("__main__", None)
            try:
                super().start()
            finally:
                main_module.__spec__ = original_spec


class _SingleProcessContext(SpawnContext):
    """Creates one process, and rejects the replacement that Pebble requests when it exits.

    The refusal breaks the pool. Pebble would otherwise wait forever after an exit with status 0.
    """

    process: SpawnProcess | None = None

    def Process(self, **options: Any) -> SpawnProcess:  # type: ignore[override]
        if self.process:
            raise ChildProcessError("The worker process has exited.")
        self.process = _MainlessProcess(**options)
        return self.process


class ProcessWorker(Worker):
    def __init__(self, state_changed: threading.Event, array_file: SharedArrayFile) -> None:
        super().__init__(state_changed, (pebble.ProcessExpired, BrokenProcessPool))
        self._array_file = array_file
        self._sent_array_ids: set[int] = set()
        module_names = filter(_PRELOADED_MODULE_PATTERN.fullmatch, list(sys.modules))
        context = _SingleProcessContext()
        self._pool = pebble.ProcessPool(
            max_workers=1,
            initializer=_initialize_worker,
            initargs=(array_file, [_TASK_MODULE, *module_names]),
            context=context,
        )
        first_call = self._pool.schedule(os.getpid)  # Starts the process.
        self.startup = self._track_call(lambda: first_call)
        assert context.process
        assert context.process.pid
        self._process, self.pid = context.process, context.process.pid

    @property
    def is_lost(self) -> bool:
        return super().is_lost or not self._pool.active

    def _start_call(
        self, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Future[Any]:
        call = serialization.serialize(partial(function, *args, **kwargs))
        new_arrays = {
            array_id: self._array_file.share_array(array)
            for array_id, array in call.arrays.items()
            if array_id not in self._sent_array_ids
        }
        self._sent_array_ids.update(new_arrays)
        try:
            return self._pool.schedule(_run_serialized_call, (call.payload, new_arrays))
        except RuntimeError as error:  # The process has exited since `is_idle` was read.
            raise BrokenProcessPool from error

    def create_exit_error(self) -> WorkerLostError:
        """Return the error that describes how this lost worker's process ended."""
        exit_code = self._process.exitcode
        if exit_code is None:
            return WorkerLostError("The connection to the worker process failed")
        if exit_code >= 0:
            message = f"The worker process exited with status {exit_code}"
        else:
            signal_name = signal.Signals(-exit_code).name
            hint = " (possibly out of memory)" if signal_name == "SIGKILL" else ""
            message = f"The worker process was killed by {signal_name}{hint}"
        return WorkerLostError(message, exit_code=exit_code)

    def stop(self, error: WorkerLostError) -> None:
        super().stop(error)
        self._pool.stop()  # type: ignore[no-untyped-call]
        self._process.kill()
        self._process.join()
        # Pebble's threads take up to 0.1 s to notice that the pool has stopped.
        threading.Thread(target=self._pool.join, daemon=True).start()


class ProcessExecutor(TaskExecutor[ProcessWorker]):
    """Runs tasks in `job_count` processes, including the main process if it runs tasks."""

    def __init__(self, job_count: int) -> None:
        super().__init__()
        self._job_count = job_count
        self._usable_worker_count: int | None = None
        self._array_file: SharedArrayFile | None = None
        self._start_workers(min(job_count - 1, _MAX_INITIAL_WORKER_COUNT))

    def uses_main_process(self, backlog: Backlog) -> bool:
        """Return False for user code, whose crash would end the whole experiment."""
        return not backlog.has_user_code

    def scale_workers(self, backlog: Backlog) -> None:
        main_process_count = int(self.uses_main_process(backlog))
        self._usable_worker_count = self._job_count - main_process_count
        self._remove_lost_workers()
        self._start_workers(min(self._job_count, backlog.task_count) - main_process_count)

    def has_idle_worker(self) -> bool:
        return any(worker.is_idle for worker in self._workers[: self._usable_worker_count])

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait, cancel_futures=cancel_futures)
        if self._array_file:
            self._array_file.close()

    def _start_workers(self, total_count: int) -> None:
        try:
            while len(self._workers) < total_count:
                self._array_file = self._array_file or SharedArrayFile()
                self._workers.append(ProcessWorker(self.state_changed, self._array_file))
        except (OSError, BrokenProcessPool) as error:  # No temporary file, or a process limit.
            self._handle_startup_failure(error.__cause__ or error)

    def _remove_lost_workers(self) -> None:
        for worker in [worker for worker in self._workers if worker.is_lost]:
            self._workers.remove(worker)
            worker.stop(error := worker.create_exit_error())
            if worker.startup.exception():
                self._handle_startup_failure(error)

    def _handle_startup_failure(self, error: BaseException) -> None:
        self.shutdown()
        raise InputError(
            f"jobs={self._job_count}: cannot start a worker. {error}. Use --jobs 1.",
            ErrorCode.LIMIT_EXCEEDED,
            key="jobs",
        ) from None
