"""Use it with `workload: {kind: THIS_FILE:MyWorkload}`, and test it with `edgesim check`."""

import numpy as np
from numpy.typing import ArrayLike

import edgesim


class MyWorkload(edgesim.WorkloadGenerator):
    """Poisson requests with Zipf popularity, at `rate` per second over all cells."""

    def __init__(
        self, items: int = 1000, users: int = 1000, rate: float = 1, exponent: float = 0.8
    ) -> None:
        # In a scenario: {kind: THIS_FILE:MyWorkload, exponent: 1.2, rate: 5/s}
        self.item_count, self.user_count, self.rate = items, users, rate
        self.popularity = edgesim.zipf_popularity(items, exponent)

    def generate_requests(self, start: float, end: float) -> dict[str, ArrayLike]:
        rng = self.context.rng  # Seeded for each replication. Use no other generator.
        count = rng.poisson(self.rate * (end - start))
        # The columns "user" and "cell" are optional.
        return {
            "time": np.sort(rng.uniform(start, end, count)),
            "item": rng.choice(self.item_count, count, p=self.popularity),
        }

    def compute_expected_requests(self, start: float, end: float) -> ArrayLike:
        # Optional: the true popularity, which the policy `ideal` and surges need.
        return self.popularity * self.rate * (end - start)
