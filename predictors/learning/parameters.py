"""Parameter tables that gain rows as users, items and tokens appear, and train only those in use.

A forward function returns its output and a `Backward` function. That one takes the loss's gradient
by the output, and updates the tables that the forward function read.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from edgesim.common.arrays import Array
from edgesim.plugins.api.devices import DeviceName
from edgesim.predictors.backend import DeviceArray, create_backend
from edgesim.predictors.learning.operations import (
    AdagradState,
    apply_adagrad,
    group_indices,
    multiply_sparse,
)

type Backward[T = None] = Callable[[DeviceArray], T]

# The suffix of each field of `AdagradState` in the keys of saved models.
_STATE_SUFFIXES = ("values", "averages", "squares", "steps")


class ParameterStore:
    """The tables of one model, trained by AdaGrad.

    Args:
        rng: The generator or seed for initial values and batches.
        device: `cpu`, `cuda` or `cuda:N`.
        learning_rate_scale: A multiplier for every table's learning rate.
    """

    def __init__(
        self,
        rng: np.random.Generator | int = 0,
        device: DeviceName = "cpu",
        learning_rate_scale: float = 1.0,
    ) -> None:
        self._learning_rate_scale = learning_rate_scale
        self.rng = np.random.default_rng(rng)
        self.backend = create_backend(device)
        self.is_training = False
        self.tables: dict[str, ParameterTable] = {}

    def create_table(
        self, name: str, width: int, learning_rate: float, **options: Any
    ) -> ParameterTable:
        """Add a table without rows. `name` is its key in saved models, so it must not change."""
        scaled_rate = self._learning_rate_scale * learning_rate
        self.tables[name] = ParameterTable(self, width, scaled_rate, **options)
        return self.tables[name]

    @contextlib.contextmanager
    def enable_training(self) -> Iterator[None]:
        """Make the tables return their latest values within the block, instead of averages."""
        self.is_training = True
        try:
            yield
        finally:
            self.is_training = False

    def export_arrays(self) -> dict[str, Array]:
        return {
            f"{name}.{suffix}": self.backend.to_host(part)
            for name, table in self.tables.items()
            for suffix, part in zip(_STATE_SUFFIXES, table.state, strict=True)
        }

    def restore_arrays(self, arrays: Mapping[str, Array]) -> None:
        for name, table in self.tables.items():
            parts = (arrays[f"{name}.{suffix}"].copy() for suffix in _STATE_SUFFIXES)
            table.state = AdagradState(*map(self.backend.to_device, parts))


class ParameterTable:
    """A matrix that grows when rows past its end are read.

    A read returns the latest values in training, and otherwise their running average, which is far
    less noisy. The average of a row that was never trained is 0. New values are normal with
    `initial_deviation`, and AdaGrad's sums of squares start at `initial_accumulator`.
    """

    def __init__(
        self,
        store: ParameterStore,
        width: int,
        learning_rate: float,
        initial_deviation: float = 0.0,
        weight_decay: float = 0.0,
        initial_accumulator: float = 1.0,
    ) -> None:
        self._store, self._learning_rate, self._weight_decay = store, learning_rate, weight_decay
        self._initial_deviation, self._initial_accumulator = initial_deviation, initial_accumulator
        empty = store.backend.create_zeros(0, width)
        self.state = AdagradState(empty, empty, empty, store.backend.create_zeros(0, 1))

    def _reserve_rows(self, row_count: int) -> None:
        # The number of spare rows affects results, since each new row draws from `rng`.
        known_count, width = self.state.values.shape
        if row_count > known_count:
            backend, shape = self._store.backend, (row_count + row_count // 8 - known_count, width)
            values = backend.to_device(self._store.rng.normal(0, self._initial_deviation, shape))
            zeros = backend.create_zeros(*shape)
            new = values, zeros, zeros + self._initial_accumulator, zeros[:, :1]
            self.state = AdagradState(*map(backend.xp.concat, zip(self.state, new, strict=True)))

    def get_first_rows(self, row_count: int) -> DeviceArray:
        """Return a view of the first `row_count` rows."""
        self._reserve_rows(row_count)
        return (self.state.values if self._store.is_training else self.state.averages)[:row_count]

    def gather_rows(self, indices: Array) -> DeviceArray:
        """Return a copy of the rows at `indices`."""
        rows = self.get_first_rows(int(indices.max(initial=-1)) + 1)
        return self._store.backend.take_rows(rows, indices)

    def update_first_rows(self, gradient: DeviceArray) -> None:
        """Take a step for a `gradient` by `get_first_rows`. Weight decay applies once per row."""
        self._update_rows(np.arange(len(gradient)), gradient, np.ones(len(gradient)))

    def update_gathered_rows(self, indices: Array, gradient: DeviceArray) -> None:
        """Take a step for a `gradient` by `gather_rows`. Weight decay applies per occurrence."""
        rows, selection, use_counts = group_indices(indices)
        self._update_rows(rows, multiply_sparse(selection, gradient, len(rows)), use_counts)

    def _update_rows(self, rows: Array, gradient: DeviceArray, use_counts: Array) -> None:
        to_device = self._store.backend.to_device
        decays = to_device(use_counts * float(self._weight_decay))
        apply_adagrad(self.state, to_device(rows), gradient, decays, self._learning_rate)
