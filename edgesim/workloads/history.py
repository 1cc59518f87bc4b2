"""The demand before a run, from which a warm start fills the caches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array
from edgesim.kernel.requests import Requests

type ChunkTransform = Callable[[Iterator[Requests], int], Iterator[Requests]]


class RequestCycle(NamedTuple):
    """The mean request counts of equal steps that end at time 0, and repeat before that."""

    step_ns: int
    counts: Array

    def compute_durations_ns(self, request_counts: Array) -> Array:
        """Return the time before 0 that holds each of the mean `request_counts`, as floats."""
        totals = np.append(0, self.counts[::-1].cumsum())
        cycle_counts, remainders = np.divmod(request_counts, totals[-1])
        steps = np.interp(remainders, totals, np.arange(len(totals)))
        return np.asarray((cycle_counts * len(self.counts) + steps) * self.step_ns)


@dataclass(frozen=True)
class DemandHistory:
    """Requests from the workload's own model, which are independent of those in the run.

    Attributes:
        iterate_chunks: Yields the same requests for each duration in nanoseconds. Their times are
            negative.
        compute_popularity: Returns each cacheable item's share of all requests just before time 0.
    """

    iterate_chunks: Callable[[int], Iterator[Requests]]
    compute_popularity: Callable[[], Array]
    cycle: RequestCycle

    def transform_chunks(self, transform: ChunkTransform) -> DemandHistory:
        """Return a copy whose chunks pass through `transform(chunks, duration_ns)`."""
        return replace(
            self,
            iterate_chunks=lambda duration_ns: transform(
                self.iterate_chunks(duration_ns), duration_ns
            ),
        )
