"""A placement's backhaul limit, and the traffic that counts against it."""

import math
from collections.abc import Callable

import numpy as np

from edgesim.common.arrays import Array
from edgesim.kernel.counters import TRAFFIC, get_measured_totals
from edgesim.kernel.engine import Engine
from edgesim.model.prefetch.reference_runs import REFERENCE_POLICIES, ReferenceRun, ReferenceRuns
from edgesim.plugins.api.base import Placement
from edgesim.plugins.api.outlook import TrafficTotals


class BackhaulBudget:
    """Compares the traffic of `engine` with the limit of `placement`.

    `start_reference` starts a simulation of the same scenario under the named eviction policy.
    """

    def __init__(
        self,
        engine: Engine,
        placement: Placement,
        warmup_ns: int,
        start_reference: Callable[[str], ReferenceRun],
    ) -> None:
        self._engine, self._warmup_ns = engine, warmup_ns
        self._limit = limit = placement.get_backhaul_limit()
        self._has_lru = limit == "lru" or (limit is None and placement.needs_shadow_lru)
        self._references: ReferenceRuns | None = None
        if self._has_lru or isinstance(limit, str):
            names = REFERENCE_POLICIES[limit if isinstance(limit, str) else "lru"]
            self._references = ReferenceRuns([start_reference(name) for name in names])

    def compute_lru_bytes(self, now_ns: int) -> Array:
        """Return each cell's backhaul bytes under `lru` since the start, or 0 if not simulated."""
        if not (self._references and self._has_lru):
            return np.zeros(self._engine.cell_count, np.int64)
        counters = self._references.advance_leader(now_ns)
        return np.asarray(counters.totals["backhaul_bytes"].sum(axis=0))

    def compute_totals(self, now_ns: int) -> TrafficTotals:
        engine, is_measuring = self._engine, now_ns >= self._warmup_ns
        first_row = engine.counters.warmup_row_count * is_measuring
        traffic = engine.sum_traffic()
        warmup = engine.sum_traffic(warmup_only=True) if is_measuring else 0
        total, measured = (
            dict(zip(TRAFFIC, counts.sum(axis=1).tolist(), strict=True))
            for counts in (traffic, traffic - warmup)
        )
        reference_bytes = 0
        if self._references:
            reference_totals = self._references.advance_leader(now_ns).totals
            reference_bytes = int(reference_totals["backhaul_bytes"][first_row:].sum())
        learning_bytes = int(engine.counters.totals["learning_bytes"][first_row:].sum())
        return TrafficTotals(
            measured["requested_bytes"],
            measured["backhaul_bytes"],
            lru_bytes=reference_bytes * self._has_lru,
            mean_size=max(total["requested_bytes"] / max(total["requests"], 1), 1),
            miss_bytes=measured["backhaul_bytes"] - measured["prefetch_bytes"] - learning_bytes,
            budget_bytes=self._convert_limit(measured["requested_bytes"], reference_bytes),
        )

    def compute_final_bytes(self, end_ns: int) -> float:
        """Return the backhaul bytes that the limit allows between the warm-up and `end_ns`."""
        requested_bytes = get_measured_totals(self._engine.counters)["requested_bytes"].sum()
        reference_bytes = self._references.compute_final_bytes(end_ns) if self._references else 0
        return self._convert_limit(requested_bytes, reference_bytes)

    def _convert_limit(self, requested_bytes: float, reference_bytes: float) -> float:
        if self._limit is None:
            return math.inf
        return reference_bytes if isinstance(self._limit, str) else self._limit * requested_bytes
