"""The client side of running tasks on the workers of a Dask scheduler."""

import contextlib
import importlib.util
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
lazy import distributed

from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.file_arrays import FileArray
from edgesim.common.storage.output_directory import replace_atomically
from edgesim.experiment.execution import remote_task
from edgesim.experiment.execution.serialization import serialize
from edgesim.experiment.execution.task_executor import (
    Backlog,
    TaskExecutor,
    Worker,
    WorkerLostError,
)
from edgesim.experiment.execution.tasks import AnyResult, AnyTask
from edgesim.plugins.sources import is_library_file

CONNECT_TIMEOUT_S = 5
NO_WORKER_TIMEOUT_S = 60
_MEMBERSHIP_POLL_INTERVAL_S = 1


@contextlib.contextmanager
def _pickle_user_modules_by_value() -> Iterator[None]:
    """Make cloudpickle embed the classes of users' modules, which workers cannot import."""
    registered_names = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in list(sys.modules.items())
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        and module.__name__ == name
        and name not in registered_names
        and name.partition(".")[0] != "edgesim"
        and not is_library_file(Path(file))
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


class _DaskWorker(Worker):
    def __init__(self, state_changed: threading.Event, client: Any, address: str) -> None:
        closed_error = distributed.client.ClosedClientError
        super().__init__(state_changed, (CancelledError, distributed.KilledWorker, closed_error))
        self._client, self.address = client, address
        # Calls are pinned, because Dask would retry a crashing call on the other workers in turn.
        self._executor = client.get_executor(workers=[address], pure=False)
        self._dask_futures: list[Future[Any]] = []
        # Keyed by id. Each entry references its value, so that the id is not reused.
        self._scattered: dict[int, tuple[Any, Any]] = {}
        self.startup = self.submit(remote_task.validate_version, remote_task.get_version())

    def validate_startup(self) -> None:
        """Raise `InputError` if the worker has turned out to lack the client's edgesim."""
        if self.startup.done() and (error := self.startup.exception()):
            reason = str(error).partition("\n")[0]
            raise InputError(
                f"The Dask worker {self.address} cannot run edgesim: {reason}. Install the "
                "client's version of edgesim on the scheduler and every worker.",
                error.code if isinstance(error, InputError) else ErrorCode.CLUSTER_UNAVAILABLE,
                key="scheduler",
            )

    def _scatter_once(self, value: Any) -> Any:
        """Replace an array or file contents by a future of its copy on the worker."""
        if not isinstance(value, np.ndarray | FileArray | bytes):
            return value
        if id(value) not in self._scattered:
            try:
                [future] = self._client.scatter(
                    [value], workers=[self.address], hash=False, timeout=CONNECT_TIMEOUT_S
                )
            except OSError as error:
                raise CancelledError from error
            self._scattered[id(value)] = value, future
        return self._scattered[id(value)][1]

    def _start_call(
        self, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Future[Any]:
        future: Future[Any] = self._executor.submit(
            function, *map(self._scatter_once, args), **kwargs
        )
        self._dask_futures = [*(each for each in self._dask_futures if not each.done()), future]
        return future

    def stop(self, error: WorkerLostError) -> None:
        super().stop(error)
        for future in self._dask_futures:
            future.cancel()
        self._scattered.clear()


class ClusterExecutor(TaskExecutor[_DaskWorker]):
    """Runs every task on a Dask cluster, one at a time in each worker process."""

    shares_files = False

    def __init__(self, scheduler: Any) -> None:
        """`scheduler` is an address, or a `distributed.Client` that is left open."""
        if not importlib.util.find_spec("distributed"):
            raise InputError(
                "--scheduler requires Dask. Install the extra with: pip install '.[cluster]'.",
                ErrorCode.MISSING_DEPENDENCY,
                key="scheduler",
            )
        super().__init__()
        self._exit_stack = contextlib.ExitStack()
        self._client = scheduler
        if not isinstance(scheduler, distributed.Client):
            self._client = self._exit_stack.enter_context(_connect_client(str(scheduler)))
        self._file_contents: dict[Path, bytes] = {}
        self._next_poll_time, self._worker_deadline = -math.inf, math.inf
        self._has_had_workers = self._has_registered_modules = False

    def uses_main_process(self, backlog: Backlog) -> bool:  # noqa: ARG002
        return False

    def scale_workers(self, backlog: Backlog) -> None:
        if time.monotonic() >= self._next_poll_time:
            self._update_membership()
            self._next_poll_time = time.monotonic() + _MEMBERSHIP_POLL_INTERVAL_S
        if self._client.status in ("closing", "closed"):
            raise WorkerLostError(
                "The scheduler connection closed. Repeat the command with --resume"
            )
        for worker in self._workers:
            worker.validate_startup()
        self._has_had_workers |= bool(self._workers)
        if self._workers or backlog.is_growing:  # The timeout starts once the forecasts are made.
            self._worker_deadline = math.inf
        self._worker_deadline = min(self._worker_deadline, time.monotonic() + NO_WORKER_TIMEOUT_S)
        if time.monotonic() > self._worker_deadline:
            problem = f"The scheduler has had no worker for {NO_WORKER_TIMEOUT_S} s"
            if self._has_had_workers:
                raise WorkerLostError(problem)
            raise InputError(
                f"{problem}. Start workers with `dask worker ADDRESS`.",
                ErrorCode.CLUSTER_UNAVAILABLE,
                key="scheduler",
            )

    def _update_membership(self) -> None:
        """Follow the scheduler's worker list. A call pinned to a departed worker never ends."""
        try:
            addresses = set(self._client.nthreads())
        except OSError, AttributeError, CancelledError:  # The client has closed.
            addresses = set()
        for worker in [w for w in self._workers if w.is_lost or w.address not in addresses]:
            self._workers.remove(worker)
            worker.stop(WorkerLostError("The Dask worker died"))
        for address in addresses - {worker.address for worker in self._workers}:
            self._workers.append(_DaskWorker(self.state_changed, self._client, address))

    def _read_file_once(self, path: Path) -> bytes:
        """Return the contents of `path`, which are empty if it is not a regular file."""
        if path not in self._file_contents:
            self._file_contents[path] = path.read_bytes() if path.is_file() else b""
        return self._file_contents[path]

    def submit_task(self, task: AnyTask) -> Future[Any]:
        if not self._has_registered_modules:  # Only now have all plug-ins been imported.
            self._exit_stack.enter_context(_pickle_user_modules_by_value())
            self._has_registered_modules = True
        payload, arrays, paths = serialize(task.strip_for_serialization())
        specs = task.plugin_specs  # They contain their own source code.
        paths -= {spec.file for spec in specs} | {task.model_save_path}
        paths -= {module.path for spec in specs for module in spec.modules.values()}
        files = {str(path): data for path in sorted(paths) if (data := self._read_file_once(path))}
        request = remote_task.RemoteTask(payload, list(arrays), list(files), str(Path.cwd()))
        return self.submit(remote_task.run_remote_task, request, *arrays.values(), *files.values())

    def collect_result(self, task: AnyTask, future: Future[Any]) -> AnyResult:
        """Return the result of `task`, and write the model that it saved on the worker."""
        response: tuple[AnyResult, bytes | None] = future.result()
        result, saved_model = response
        if saved_model and task.model_save_path:
            with replace_atomically(task.model_save_path) as temporary_path:
                temporary_path.write_bytes(saved_model)
        return result

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._exit_stack:
            super().shutdown(wait, cancel_futures=cancel_futures)


def _connect_client(address: str) -> Any:
    try:
        if not address.strip():  # Dask would start a local cluster.
            raise ValueError("the address is empty")
        return distributed.Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        reason = "" if isinstance(error, OSError) else f" ({error})"
        raise InputError(
            f"Cannot connect to a Dask scheduler at {address!r}{reason}. Use the address that "
            "`dask scheduler` prints, such as tcp://127.0.0.1:8786.",
            ErrorCode.CLUSTER_UNAVAILABLE,
            key="scheduler",
        ) from None
