"""The arrival process of the requests that an event adds, and the interface that samples them."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.kernel.requests import Requests

CHUNK_SIZE = 1 << 15  # Requests per chunk: few enough to stay in the CPU cache.


class ArrivalProcess(NamedTuple):
    """A Poisson process whose rate is constant, or decays exponentially from `start_ns`."""

    start_ns: int
    stop_ns: int
    rate: float  # Per second, at `start_ns`.
    half_life_ns: int | None = None

    def compute_mean_count(self, until_ns: int) -> float:
        """Return the expected number of arrivals before `until_ns`."""
        elapsed_ns = float(min(max(until_ns, self.start_ns), self.stop_ns) - self.start_ns)
        if self.half_life_ns:
            mean_life_ns = self.half_life_ns / math.log(2)
            elapsed_ns = -mean_life_ns * math.expm1(-elapsed_ns / mean_life_ns)
        return elapsed_ns * self.rate / units.SECOND

    def sample_times(self, rng: np.random.Generator) -> Iterator[Array]:
        """Yield chunks of sorted arrival times, by inverting the cumulative rate."""
        cumulative, total = 0.0, self.compute_mean_count(self.stop_ns)
        while cumulative < total:
            gaps = rng.standard_exponential(min(CHUNK_SIZE, int(total) + 16))
            counts = cumulative + gaps.cumsum()
            cumulative, elapsed_ns = counts[-1], counts[counts < total] * (units.SECOND / self.rate)
            if self.half_life_ns:
                mean_life_ns = self.half_life_ns / math.log(2)
                fractions = np.minimum(elapsed_ns / mean_life_ns, 1 - 1e-16)
                elapsed_ns = -mean_life_ns * np.log1p(-fractions)
            yield np.minimum(self.start_ns + elapsed_ns.astype(np.int64), self.stop_ns - 1)


class RequestSampler(Protocol):
    """Samples extra requests that are distributed like a workload's own."""

    def sample_requests(
        self, rng: np.random.Generator, start_ns: int, stop_ns: int, rate_factor: float
    ) -> Iterator[Requests]:
        """Yield requests by the workload's users, at `rate_factor` times its rate."""

    def sample_items(
        self, rng: np.random.Generator, arrivals: ArrivalProcess
    ) -> Iterator[tuple[Array, Array]]:
        """Yield chunks of times and items. `arrivals` must have a constant rate."""
