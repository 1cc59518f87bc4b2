"""The order in which runs start: longest first, so that all processes finish together."""

import math
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edgesim.experiment.execution.tasks import AnyTask


@dataclass
class _PolicyRuns:
    has_placement: bool
    queued_indices: deque[int] = field(default_factory=deque)
    start_times: dict[int, float] = field(default_factory=dict)  # By running task, oldest first.
    latest_duration_s: float | None = None

    def estimate_duration_s(self) -> float:
        """Return the expected duration of one run, or infinity if none has started."""
        if self.latest_duration_s is not None:
            return self.latest_duration_s
        return time.monotonic() - next(iter(self.start_times.values()), -math.inf)


class TaskQueue:
    """A thread-safe queue of task indices.

    One run of each policy starts first, those with a placement before the others. The remaining
    runs follow in descending order of their policy's measured duration, and retries come last.
    """

    def __init__(self) -> None:
        self.tasks: list[AnyTask] = []
        self._policies: dict[str, _PolicyRuns] = {}
        self._retries: deque[int] = deque()
        self._lock = threading.Lock()

    def add_task(self, task: AnyTask) -> None:
        with self._lock:
            runs = self._policies.setdefault(task.label, _PolicyRuns(task.has_placement))
            runs.queued_indices.append(len(self.tasks))
            self.tasks.append(task)

    def pop_index(self) -> int | None:
        """Return the index of the task to start next, or None if none is queued."""
        with self._lock:
            if candidates := [runs for runs in self._policies.values() if runs.queued_indices]:
                runs = max(candidates, key=lambda r: (r.estimate_duration_s(), r.has_placement))
                index = runs.queued_indices.popleft()
                runs.start_times[index] = time.monotonic()
                return index
            return self._retries.popleft() if self._retries else None

    def record_finish(self, index: int) -> None:
        with self._lock:
            runs = self._policies[self.tasks[index].label]
            if index in runs.start_times:
                runs.latest_duration_s = time.monotonic() - runs.start_times.pop(index)

    def requeue_task(self, index: int) -> None:
        with self._lock:
            self._policies[self.tasks[index].label].start_times.pop(index, None)
            self._retries.append(index)

    def estimate_queued_duration_s(self) -> float:
        """Return the expected total duration of the queued tasks, or infinity if it is unknown."""
        with self._lock:
            policies = [runs for runs in self._policies.values() if runs.queued_indices]
            return sum(len(runs.queued_indices) * runs.estimate_duration_s() for runs in policies)
