"""The state of all cells at the start of a period, computed lazily for `Outlook`."""

from functools import cached_property
from typing import Any

import numpy as np

from edgesim.common.arrays import Array
from edgesim.kernel.counters import TRAFFIC
from edgesim.kernel.engine import Engine, Scores
from edgesim.kernel.knapsack import best_set
from edgesim.model.prefetch.backhaul_budget import BackhaulBudget
from edgesim.model.prefetch.prefetch_audit import PrefetchAudit
from edgesim.plugins.api.outlook import (
    Outlook,
    OutlookSource,
    PrefetchCandidates,
    TrafficTotals,
    Usage,
)
from edgesim.plugins.api.video_outlook import VideoOutlook


class PlacementState(OutlookSource):
    def __init__(
        self,
        engine: Engine,
        scores: Scores,
        *,
        period_index: int,
        is_measuring: bool,
        sizes: Array,
        common_weight: int,
        budget: BackhaulBudget,
        audit: PrefetchAudit | None,
        now_ns: int,
        window_fraction: float,
    ) -> None:
        """`common_weight` is the capacity that every item occupies, or 0 if items differ."""
        self._engine = engine
        self._scores = scores
        self._common_weight = common_weight
        self._budget, self._audit, self._now_ns = budget, audit, now_ns
        self.window = window_fraction
        self._best_sets: dict[tuple[tuple[int, int], int], Array] = {}
        self._capacities: list[int] = engine.cache_view.capacities.tolist()
        self._spans = list(zip(scores.starts.tolist(), scores.stops.tolist(), strict=True))
        self.period_index = period_index
        self.is_measuring = is_measuring
        self.sizes = sizes
        self.counts_items = bool(engine.cell_view.counts_items[0])
        self.shared: dict[Any, Any] = {}

    def get_capacity(self, cell: int) -> int:
        return self._capacities[cell]

    def get_neighbours(self, cell: int) -> Array:
        return np.array(self._engine.neighbours[cell], np.intp)

    def select_best(self, cell: int, capacity: int) -> Array:
        span = self._spans[cell]
        if (key := (span, capacity)) not in self._best_sets:
            items, values = self._scores.items[slice(*span)], self._scores.values[slice(*span)]
            scored_items = items if len(items) else slice(len(values))
            weights = self._common_weight or self.sizes[scored_items]
            selected = best_set(values, weights, capacity)
            self._best_sets[key] = items[selected] if len(items) else selected.astype(np.uint32)
            self._best_sets[key].flags.writeable = False
        return self._best_sets[key]

    def get_expected_requests(self, cell: int, items: Array) -> Array:
        return self._engine.get_expected_requests(cell, items)

    def is_cached(self, cell: int, items: Array) -> Array:
        return self._engine.is_cached(cell, items)

    def get_cached_items(self, cell: int) -> Array:
        return self._contents[cell]

    def get_usage(self, cell: int) -> Usage:
        return self._usage[cell]

    def get_traffic_totals(self) -> TrafficTotals:
        return self._traffic_totals

    def get_video_outlook(self, cell: int) -> VideoOutlook | None:  # noqa: ARG002
        return None

    def _compute_score_multipliers(self) -> Array:
        """Return the factor from each cell's scores to its requests per residence time."""
        caches, score_multipliers = self._engine.cell_view, self._scores.scales.copy()
        if not self._scores.prospect_offset:
            # By Little's law, the mean residence time is the item count over the admission rate.
            cached_counts = caches.admission_counts - caches.eviction_counts
            score_multipliers *= np.maximum(
                cached_counts * self.period_index / (caches.admission_counts + 1), 1
            )
        return score_multipliers

    def select_prefetch_candidates(self, byte_price: float) -> PrefetchCandidates:
        scores, score_multipliers = self._scores, self._compute_score_multipliers()
        prospect_offset, shortlist = scores.prospect_offset, np.zeros(0, np.intp)
        if len(self._spans) > 1 and self._spans[0] == self._spans[-1]:
            item_count = self._spans[0][1]
            sizes = self.sizes[scores.items if len(scores.items) else slice(item_count)]
            values = scores.values[prospect_offset:][:item_count] * (1 + byte_price * sizes)
            weights = self._common_weight or sizes
            shortlist = best_set(values, weights, max(self._capacities), ordered=False)
        candidates = PrefetchCandidates(
            *self._engine.find_profitable_fetches(byte_price, score_multipliers, shortlist)
        )
        if not self._audit:
            return candidates
        return self._audit.filter_candidates(Outlook(self, 0), candidates)

    @cached_property
    def _traffic_totals(self) -> TrafficTotals:
        return self._budget.compute_totals(self._now_ns)

    @cached_property
    def _contents(self) -> list[Array]:
        return self._engine.list_contents()

    @cached_property
    def _usage(self) -> list[Usage]:
        caches, traffic = self._engine.cell_view, self._engine.sum_traffic()
        columns = [
            traffic[TRAFFIC.index("requested_bytes")],
            traffic[TRAFFIC.index("backhaul_bytes")],
            self._budget.compute_lru_bytes(self._now_ns),
            caches.admission_counts,
            caches.new_item_counts,
            caches.repeated_new_item_counts,
        ]
        return [Usage(*row) for row in np.array(columns).T.tolist()]
