"""Use it with `policies: [lru, THIS_FILE:MyRequestPredictor]`, and test it with `edgesim check`."""

import numpy as np
from numpy.typing import NDArray

import edgesim


class MyRequestPredictor(edgesim.RequestPredictor):
    """Scores an item by its requests in all cells, each of which halves every `half_life`."""

    def __init__(self, half_life: str = "1 h") -> None:
        self.half_life_s = edgesim.seconds(half_life)
        self.counts: dict[int, tuple[float, float]] = {}  # By item: a count and its time.

    def get_count(self, item: int, time: float) -> float:
        count, count_time = self.counts.get(item, (0.0, time))
        return float(count * 0.5 ** ((time - count_time) / self.half_life_s))

    def observe_request(self, request: edgesim.Request) -> None:
        self.counts[request.item] = self.get_count(request.item, request.time) + 1, request.time

    def score_items(self, cell: int, items: NDArray[np.int64], time: float) -> list[float]:  # noqa: ARG002
        # The first item has just arrived. It replaces the lowest of the others if it outranks it.
        return [self.get_count(item, time) for item in items.tolist()]
