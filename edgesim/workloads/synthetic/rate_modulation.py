"""Per-cell request rates that follow a load series or a `RateShape`, and the opening times."""

import bisect
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from edgesim.common.arrays import Array
from edgesim.kernel.requests import Requests
from edgesim.workloads.arrivals import ArrivalProcess
from edgesim.workloads.synthetic.request_generator import (
    MAX_SLOT_REQUESTS,
    RequestGenerator,
    compute_slot_length,
    iterate_slots,
)

if TYPE_CHECKING:
    from edgesim.workloads.synthetic.load_profile import LoadProfile
    from edgesim.workloads.synthetic.rate_shape import RateShape


class RateModulator:
    """The `RequestSampler` of a synthetic workload.

    It thins a faster Poisson process, so each cell keeps its own users and their preferences.
    """

    def __init__(
        self,
        create_generator: Callable[[], RequestGenerator],
        profile: LoadProfile | None,
        opening_times_ns: Sequence[int],
        shape: RateShape,
    ) -> None:
        """`opening_times_ns` has a time for each cell, or one for all."""
        self.create_generator, self._profile, self._shape = create_generator, profile, shape
        self._opening_times_ns = np.array(opening_times_ns)
        self._distinct_openings_ns = sorted(set(opening_times_ns))

    def iterate_constant_slots(self, start_ns: int, stop_ns: int) -> Iterator[tuple[int, int]]:
        """Split an interval into slots in which every cell's rate factor is constant."""
        while start_ns < stop_ns:
            index = bisect.bisect_right(self._distinct_openings_ns, start_ns)
            ends_ns = [stop_ns, *self._distinct_openings_ns[index : index + 1]]
            if len(self._shape.daily_factors) > 1:
                ends_ns.append(self._shape.get_step_end_ns(start_ns))
            if self._profile:
                ends_ns.append((start_ns // self._profile.step_ns + 1) * self._profile.step_ns)
            yield from iterate_slots(start_ns, min(ends_ns))
            start_ns = min(ends_ns)

    def compute_rate_factors(self, cell_means: Array, start_ns: int, stop_ns: int) -> Array:
        """Return the factor for each of the generator's `cell_means` in one constant slot."""
        if self._profile:
            targets = self._profile.get_rates(start_ns) * (stop_ns - start_ns)
        else:
            targets = cell_means * self._shape.cell_factors
            if targets.any():
                targets *= cell_means.sum() / targets.sum()
        targets *= self._shape.get_time_factors(start_ns)
        is_active = (cell_means > 0) & (self._opening_times_ns <= max(start_ns, 0))
        factors = np.zeros(len(cell_means))
        return np.asarray(np.divide(targets, cell_means, out=factors, where=is_active))

    def compute_item_means(self, generator: RequestGenerator, start_ns: int, stop_ns: int) -> Array:
        """Return the modulated mean request counts by cell and item."""
        return np.asarray(
            sum(
                self.compute_rate_factors(generator.compute_cell_means(*slot), *slot)[:, None]
                * generator.compute_item_means(*slot)
                for slot in self.iterate_constant_slots(start_ns, stop_ns)
            )
        )

    def sample_requests(
        self, rng: np.random.Generator, start_ns: int, stop_ns: int, rate_factor: float
    ) -> Iterator[Requests]:
        generator = self.create_generator()
        for begin_ns, end_ns in self.iterate_constant_slots(start_ns, stop_ns):
            cell_means = generator.compute_cell_means(begin_ns, end_ns)
            factors = self.compute_rate_factors(cell_means, begin_ns, end_ns) * rate_factor
            max_factor = factors.max()
            slot_count = int(max_factor * cell_means.sum() / MAX_SLOT_REQUESTS) + 1
            for slot in iterate_slots(begin_ns, end_ns, -(-(end_ns - begin_ns) // slot_count)):
                requests = generator.sample_slot(rng, *slot, max_factor)
                if start_ns < 0 and factors.min() == max_factor:  # A history skips the draws.
                    yield requests
                    continue
                is_kept = rng.random(len(requests.times_ns)) * max_factor < factors[requests.cells]
                if is_kept.any():
                    yield requests.select_rows(is_kept)

    def sample_items(
        self, rng: np.random.Generator, arrivals: ArrivalProcess
    ) -> Iterator[tuple[Array, Array]]:
        generator, slot_ns = self.create_generator(), compute_slot_length(arrivals.rate)
        for start_ns, stop_ns in iterate_slots(arrivals.start_ns, arrivals.stop_ns, slot_ns):
            if mean_count := generator.compute_cell_means(start_ns, stop_ns).sum():
                target = arrivals.compute_mean_count(stop_ns) - arrivals.compute_mean_count(
                    start_ns
                )
                requests = generator.sample_slot(rng, start_ns, stop_ns, target / mean_count)
                yield requests.times_ns, requests.items
