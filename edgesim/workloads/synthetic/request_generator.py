"""The interface of a synthetic demand model, and the time slots in which it is sampled."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.units import HOUR
from edgesim.kernel.requests import Requests
from edgesim.workloads.arrivals import CHUNK_SIZE

MAX_SLOT_REQUESTS = 4 * CHUNK_SIZE


class UserBinning(NamedTuple):
    """Assigns each user to one of `bin_count` bins, with a weight for the user's requests."""

    bin_indices: Array
    bin_count: int
    weights: Array

    def sum_by_bin(self, user_values: Array | float) -> Array:
        return np.bincount(self.bin_indices, self.weights * user_values, self.bin_count)


class RequestGenerator(Protocol):
    """A demand model. Intervals must be queried in time order, each within one clock hour."""

    @property
    def home_cells(self) -> Array:
        """Each user's cell."""

    def compute_cell_means(self, start_ns: int, stop_ns: int) -> Array:
        """Return the mean request count of each cell."""

    def compute_item_means(
        self, start_ns: int, stop_ns: int, binning: UserBinning | None = None
    ) -> Array:
        """Return the mean request counts by cell, or by bin of `binning`, and item."""

    def sample_slot(
        self, rng: np.random.Generator, start_ns: int, stop_ns: int, rate_factor: float
    ) -> Requests:
        """Return requests in time order, at `rate_factor` times the model's rate."""


def compute_popularity(generator: RequestGenerator, start_ns: int, stop_ns: int) -> Array:
    """Return each item's share of the requests of all cells."""
    user_count = len(generator.home_cells)
    single_bin = UserBinning(np.zeros(user_count, int), 1, np.ones(user_count))
    totals = generator.compute_item_means(start_ns, stop_ns, single_bin)[0]
    return np.asarray(totals / (totals.sum() or 1))


def compute_slot_length(rate: float) -> int:
    """Return the nanoseconds that hold at most `MAX_SLOT_REQUESTS` at `rate` per second."""
    return HOUR // int(rate * 3600 / MAX_SLOT_REQUESTS + 1)


def iterate_slots(start_ns: int, stop_ns: int, length_ns: int = HOUR) -> Iterator[tuple[int, int]]:
    """Split an interval into slots of at most `length_ns`, each within one clock hour."""
    while start_ns < stop_ns:
        end_ns = min(start_ns + length_ns, (start_ns // HOUR + 1) * HOUR, stop_ns)
        yield start_ns, end_ns
        start_ns = end_ns


def generate_chunks(
    generator: RequestGenerator, rng: np.random.Generator, end_ns: int, rate: float
) -> Iterator[Requests]:
    """Yield the requests before `end_ns`. The mean `rate` per second sets the slot length."""
    for slot in iterate_slots(0, end_ns, compute_slot_length(rate)):
        yield generator.sample_slot(rng, *slot, 1)
