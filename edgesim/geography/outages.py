"""The schedule of cell outages."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array

NO_OUTAGE = 0  # The state in which every cell is up.


class OutageInterval(NamedTuple):
    start_ns: int
    stop_ns: int
    cells: Sequence[int]


class OutageSchedule:
    """A state is the index of an interval between consecutive `boundaries_ns`, or `NO_OUTAGE`."""

    def __init__(self, cell_count: int, outages: Sequence[OutageInterval] = ()) -> None:
        self._cell_count, self._outages = cell_count, outages
        self._spans_ns = np.array([outage[:2] for outage in outages], np.int64).reshape(-1, 2).T
        self._sorted_spans_ns = np.sort(self._spans_ns)  # Starts and stops, sorted separately.
        self.boundaries_ns = np.unique(self._spans_ns)

    def has_outage(self, times_ns: Array) -> bool:
        """Return whether a cell is down at any of the sorted `times_ns`."""
        return any(state != NO_OUTAGE for _, state in self.split_by_state(times_ns))

    def compute_up_mask(self, state: int) -> Array:
        """Return whether each cell is up in `state`."""
        is_up = np.ones(self._cell_count, bool)
        if state != NO_OUTAGE:
            (starts_ns, stops_ns), time_ns = self._spans_ns, self.boundaries_ns[state - 1]
            for index in np.flatnonzero((starts_ns <= time_ns) & (time_ns < stops_ns)).tolist():
                is_up[self._outages[index].cells] = False
        return is_up

    def split_by_state(self, times_ns: Array) -> Iterator[tuple[slice, int]]:
        """Yield each slice of the sorted `times_ns` that has one state, with that state."""
        if not len(times_ns):
            return
        first, last = self.boundaries_ns.searchsorted(times_ns[[0, -1]], "right").tolist()
        cuts = [0, *times_ns.searchsorted(self.boundaries_ns[first:last]).tolist(), len(times_ns)]
        for state, (start, stop) in enumerate(itertools.pairwise(cuts), first):
            if start < stop:
                started_count, stopped_count = (
                    row.searchsorted(times_ns[start], "right") for row in self._sorted_spans_ns
                )
                yield slice(start, stop), state if started_count > stopped_count else NO_OUTAGE
