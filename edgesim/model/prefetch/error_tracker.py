"""Measures the `popularity_error` of a run."""

import math

from edgesim.kernel.engine import Engine
from edgesim.kernel.requests import Requests


class ErrorTracker:
    """Accumulates the total variation distance between predicted and actual requests."""

    def __init__(self, engine: Engine, warmup_ns: int) -> None:
        self._engine, self._warmup_ns = engine, warmup_ns
        self._weighted_error = 0.0
        self._request_count = 0

    @property
    def mean_error(self) -> float:
        """The mean over cells and periods, weighted by requests. NaN without scored requests."""
        return self._weighted_error / self._request_count if self._request_count else math.nan

    def record_requests(self, requests: Requests) -> None:
        """Compare the engine's current scores with the non-empty `requests` after the warm-up."""
        times_ns, cells, items, _ = requests
        if times_ns[-1] < self._warmup_ns:
            return
        if times_ns[0] < self._warmup_ns:
            _, cells, items, _ = requests.slice_rows(int(times_ns.searchsorted(self._warmup_ns)))
        self._weighted_error += self._engine.compute_prediction_error(cells, items)
        self._request_count += len(items)
