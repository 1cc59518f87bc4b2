"""The loads observed so far. It holds no future load, so a forecaster cannot access one."""

import contextlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from edgesim.common.arrays import Array, reserve_rows
from edgesim.plugins.api.forecaster import Loads


def _make_read_only(view: Array) -> Array:
    view.flags.writeable = False
    return view


class LoadHistory:
    def __init__(self, cell_count: int, start_s: float, period_s: float) -> None:
        """`start_s` is the local time of the first step, in seconds since 1970."""
        self._period_s, self._step_count = period_s, 0
        self._values, self._observed = np.zeros((1, cell_count)), np.zeros((1, cell_count), bool)
        self._times_s, self._ages = np.array([start_s], float), np.zeros(cell_count, np.int64)
        self._past: Loads | None = None

    @property
    def past(self) -> Loads:
        """A read-only view of the history, which is the same object until the next append."""
        if self._past is None:
            step_count = self._step_count
            rows = (
                self._values[:step_count],
                self._observed[:step_count],
                self._times_s[: step_count + 1],
            )
            values, observed, times = map(_make_read_only, rows)
            self._past = Loads(values, observed, _make_read_only(self._ages), times, self._period_s)
        return self._past

    def append_loads(self, loads: ArrayLike, next_time_s: float | None = None) -> None:
        """Append one step. A NaN is imputed from a day earlier, or else from the latest load."""
        row, step_index = np.array(loads, float), self._step_count
        if step_index + 1 == len(self._times_s):
            self._values, self._observed, self._times_s = (
                reserve_rows(array, step_index + 2)
                for array in (self._values, self._observed, self._times_s)
            )
        self._observed[step_index] = ~np.isnan(row)
        if not self._observed[step_index].all():
            past = self.past
            for fallback in (past.earlier(past.day), past.latest(1)[0]):
                row = np.where(np.isnan(row), fallback, row)
        self._values[step_index] = row
        self._times_s[step_index + 1] = (
            self._times_s[step_index] + self._period_s if next_time_s is None else next_time_s
        )
        self._ages = self._ages + ~np.isnan(row)
        self._step_count, self._past = step_index + 1, None

    def copy_prefix(self, step_count: int) -> LoadHistory:
        """Return an independent history of the first `step_count` steps."""
        prefix = LoadHistory(len(self._ages), self._times_s[0], self._period_s)
        prefix._values, prefix._observed, prefix._times_s = (
            array[: step_count + 1].copy()
            for array in (self._values, self._observed, self._times_s)
        )
        prefix._ages = np.maximum(self._ages - (self._step_count - step_count), 0)
        prefix._step_count = step_count
        return prefix

    @contextlib.contextmanager
    def temporary_appends(self) -> Iterator[None]:
        """Discard the steps that are appended inside the block when it exits."""
        saved_state = self._step_count, self._ages, self._past
        try:
            yield
        finally:
            self._step_count, self._ages, self._past = saved_state


def build_loads(values: Array, times_s: Array, period_s: float) -> Loads:
    """Return the `Loads` of a complete series. `times_s` must be longer than `values`."""
    history = LoadHistory(values.shape[1], times_s[0], period_s)
    for row, next_time_s in zip(values, times_s[1 : len(values) + 1], strict=True):
        history.append_loads(row, next_time_s)
    return history.past
