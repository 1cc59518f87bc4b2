"""A batch of requests, as workloads produce them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array


class Requests(NamedTuple):
    """Requests in time order. `times_ns` is int64, and the other columns are uint32 indices."""

    times_ns: Array
    cells: Array
    items: Array
    users: Array

    def slice_rows(self, start: int, stop: int | None = None) -> Requests:
        """Return a view of the requests from the index `start` to `stop`."""
        return Requests(*(column[start:stop] for column in self))

    def select_rows(self, mask: Array) -> Requests:
        """Return a copy of the requests in `mask`."""
        return Requests(*(column[mask] for column in self))

    def argsort_by_cell(self) -> Array:
        """Return the indices that sort the requests by cell, and then by time."""
        return np.argsort(self.cells.astype(np.uint16), kind="stable")

    @staticmethod
    def concatenate(parts: Iterable[Requests]) -> Requests:
        """Concatenate `parts`. The result is a copy, even of a single part."""
        return Requests(*map(np.concatenate, zip(NO_REQUESTS, *parts, strict=True)))


NO_REQUESTS = Requests(np.zeros(0, np.int64), *[np.zeros(0, np.uint32)] * 3)
