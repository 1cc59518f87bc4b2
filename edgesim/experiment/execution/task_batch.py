"""Runs each distinct task once, unless it has a checkpoint, and checkpoints its result."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from edgesim.common.progress import ProgressCallback
from edgesim.experiment.execution.checkpoints import CheckpointStore
from edgesim.experiment.execution.fingerprints import Fingerprint
from edgesim.experiment.execution.task_executor import TaskExecutor
from edgesim.experiment.execution.task_runner import run_tasks
from edgesim.experiment.execution.tasks import AnyResult, AnyTask
lazy from edgesim.model.run_log import is_log_complete


class ResultStore:
    """Decides which results are stored as checkpoints, and which checkpoints are reused."""

    def __init__(self, output_directory: Path | None, *, resume: bool | None) -> None:
        """Store checkpoints in `output_directory`, unless that is None.

        `resume` selects the checkpoints to reuse: all if True, none if False, and those without
        user code if None.
        """
        self._checkpoints = CheckpointStore(output_directory) if output_directory else None
        self._resume = resume
        self._stored_keys: set[Fingerprint] = set()  # The checkpoints that this object wrote.

    def find_log(self, key: Fingerprint, task: AnyTask, result: AnyResult) -> Path | None:
        """Return the directory that holds the request log of a finished run, if it has one."""
        if not task.log_directory or result.status != "ok":
            return None
        if self._checkpoints and key.is_persistent:
            return self._checkpoints.get_log_directory(key.digest)
        return task.log_directory

    def load_checkpoint(self, key: Fingerprint, task: AnyTask) -> AnyResult | None:
        """Return the checkpoint of `task` if it may be reused, and otherwise delete it."""
        if not (self._checkpoints and key.is_persistent):
            return None
        file_hashes = self._checkpoints.hash_data_files(task.data_files)
        may_reuse = not task.has_user_code if self._resume is None else self._resume
        if may_reuse or key in self._stored_keys:
            result = self._checkpoints.read_result(key.digest, file_hashes, task.result_type)
            log_directory = result and self.find_log(key, task, result)
            return None if log_directory and not is_log_complete(log_directory) else result
        # It may be stale. If this command is interrupted, `--resume` must not find it.
        self._checkpoints.remove_result(key.digest)
        return None

    def store_checkpoint(self, key: Fingerprint, task: AnyTask, result: AnyResult) -> None:
        if self._checkpoints and key.is_persistent and result.status != "failed":
            file_hashes = self._checkpoints.hash_data_files(task.data_files)
            if task.log_directory and result.status == "ok":
                self._checkpoints.move_log(key.digest, task.log_directory)
            self._checkpoints.write_result(key.digest, result, file_hashes)
            self._stored_keys.add(key)


class TaskBatch:
    """Tasks of any kind by key, and their results.

    Attributes:
        tasks: The tasks that were added, unless `results` initially had their key.
        reused_keys: The keys whose results are from checkpoints.
    """

    def __init__(
        self,
        executor: TaskExecutor,
        store: ResultStore,
        report_progress: ProgressCallback,
        results: dict[Fingerprint, Any],
    ) -> None:
        self._executor, self._store, self._report_progress = executor, store, report_progress
        self.results = results
        self.tasks: dict[Fingerprint, Any] = {}
        self.reused_keys: set[Fingerprint] = set()
        self._queued_keys: list[Fingerprint] = []

    def needs_task(self, key: Fingerprint, task: AnyTask) -> bool:
        """Add `task`, and return whether to call `queue_task`: it is new and has no checkpoint."""
        if key in self.tasks or key in self.results:
            return False
        self.tasks[key] = task
        if checkpoint := self._store.load_checkpoint(key, task):
            self.results[key] = checkpoint
            self.reused_keys.add(key)
        return not checkpoint

    def queue_task(self, key: Fingerprint, task: AnyTask) -> None:
        self.tasks[key] = task
        self._queued_keys.append(key)

    def run_queued_tasks(self, queue_further_tasks: Callable[[], None] | None = None) -> None:
        """Run the queued tasks. Workers start on them while `queue_further_tasks` is called."""
        keys, first_count = self._queued_keys, len(self._queued_keys)
        if not (keys or queue_further_tasks):
            return

        def create_further_tasks() -> list[AnyTask]:
            if queue_further_tasks:
                queue_further_tasks()
            return [self.tasks[key] for key in keys[first_count:]]

        def record_result(task_index: int, result: AnyResult) -> None:
            self.results[key := keys[task_index]] = result
            self._store.store_checkpoint(key, self.tasks[key], result)

        tasks = [self.tasks[key] for key in keys]
        run_tasks(self._executor, tasks, create_further_tasks, record_result, self._report_progress)
        keys.clear()
