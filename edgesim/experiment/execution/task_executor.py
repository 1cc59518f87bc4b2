"""The executor interface that `run_tasks` uses, and the bookkeeping that all workers share."""

import contextlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Executor, Future, InvalidStateError
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from edgesim.experiment.execution.tasks import AnyResult, AnyTask


class WorkerLostError(Exception):
    """A worker exited or became unreachable before it returned a result.

    Attributes:
        exit_code: The exit status of a local process, or the negated number of the signal that
            killed it. None if it is unknown.
        is_preempted: Whether edgesim stopped the worker to free memory.
    """

    def __init__(
        self, message: str, *, exit_code: int | None = None, is_preempted: bool = False
    ) -> None:
        super().__init__(message)
        self.exit_code = exit_code
        self.is_preempted = is_preempted


class Backlog(NamedTuple):
    """The unfinished work, from which an executor derives its worker count."""

    task_count: int  # Queued or running. A pending creation of further tasks counts as one.
    queued_duration_s: float  # The expected total duration of the queued tasks.
    has_user_code: bool = False
    has_crashed: bool = False  # Whether a worker has died during a task.
    is_growing: bool = False  # Whether further tasks are still being created.


class Worker(ABC):
    """A local or remote process that runs one call at a time.

    A call's future stays pending if the process is lost, until `stop` fails it.

    Attributes:
        startup: The future of the first call, which succeeds once the worker can run tasks.
    """

    startup: Future[Any]

    def __init__(
        self, state_changed: threading.Event, loss_errors: tuple[type[BaseException], ...]
    ) -> None:
        """`loss_errors` are the exceptions with which the backend reports a lost process."""
        self._state_changed, self._loss_errors = state_changed, loss_errors
        self._futures: list[Future[Any]] = []
        self._is_lost = False

    @property
    def is_lost(self) -> bool:
        return self._is_lost

    @property
    def pending_count(self) -> int:
        return sum(not future.done() for future in self._futures)

    @property
    def is_idle(self) -> bool:
        return not (self.pending_count or self.is_lost or self.startup.exception())

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self._track_call(lambda: self._start_call(function, *args, **kwargs))

    def stop(self, error: WorkerLostError) -> None:
        """Fail the pending calls with `error`. Subclasses also release the process."""
        self._is_lost = True
        for future in self._futures:
            with contextlib.suppress(InvalidStateError):  # It has already finished.
                future.set_exception(error)

    @abstractmethod
    def _start_call(
        self, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Future[Any]:
        """Send a call to the process, and return the backend's future."""

    def _track_call(self, start_call: Callable[[], Future[Any]]) -> Future[Any]:
        """Return a future that mirrors the one from `start_call`, unless the process is lost."""
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        future.add_done_callback(lambda _: self._state_changed.set())

        def copy_outcome(source: Future[Any]) -> None:
            with contextlib.suppress(InvalidStateError):  # `stop` has already failed it.
                if source.cancelled() or isinstance(source.exception(), self._loss_errors):
                    self._is_lost = True
                elif error := source.exception():
                    future.set_exception(error)
                else:
                    future.set_result(source.result())

        try:
            start_call().add_done_callback(copy_outcome)
        except self._loss_errors:
            self._is_lost = True
        self._futures = [*(each for each in self._futures if not each.done()), future]
        return future


class TaskExecutor[W: Worker = Any](Executor):
    """An executor whose worker count follows the backlog.

    This base class has no workers, so `run_tasks` runs every task in the main process.

    Attributes:
        state_changed: Set whenever a worker finishes starting or finishes a call.
        shares_files: Whether the workers can write to this machine's file system.
    """

    shares_files = True

    def __init__(self) -> None:
        self.state_changed = threading.Event()
        self._workers: list[W] = []

    def uses_main_process(self, backlog: Backlog) -> bool:  # noqa: ARG002
        """Return whether the main process should run tasks too."""
        return True

    def scale_workers(self, backlog: Backlog) -> None:
        """Remove lost workers, and add those that `backlog` justifies.

        Raises:
            WorkerLostError: No worker can be expected any more.
        """

    def has_idle_worker(self) -> bool:
        return any(worker.is_idle for worker in self._workers)

    def submit[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Send a call to the least loaded worker. At least one worker must exist."""
        worker = min(self._workers, key=lambda each: (not each.is_idle, each.pending_count))
        return worker.submit(fn, *args, **kwargs)

    def submit_task(self, task: AnyTask) -> Future[Any]:
        """Send `task` to a worker, and return the future to pass to `collect_result`."""
        return self.submit(task.strip_for_serialization().run)

    def collect_result(self, task: AnyTask, future: Future[Any]) -> AnyResult:  # noqa: ARG002
        """Return the result of `task`, or raise its exception or `WorkerLostError`."""
        result: AnyResult = future.result()
        return result

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:  # noqa: ARG002
        """Stop all workers without waiting for their calls, as an interrupt requires."""
        while self._workers:
            self._workers.pop().stop(WorkerLostError("The executor was shut down"))
