"""Reads the cells' cache contents and traffic counters, as feedback for an agent."""

import math

import numpy as np

from edgesim.kernel.counters import TRAFFIC
from edgesim.kernel.engine import Engine
from edgesim.plugins.api.feedback import CacheFeedback
from edgesim.workloads.workload import RequestStream

MAX_OBSERVATION_SIZE = 1 << 23  # Cells × columns.
_SMALL_OBSERVATION_SIZE = 1 << 17
_MIN_COLUMN_COUNT = 2048
_COLUMNS_PER_CACHED_ITEM = 3


def _select_column_count(engine: Engine, demand: RequestStream) -> int:
    """Return an observation's default number of columns.

    It covers a cache's contents and the candidates to replace them, or all of a small, fixed
    catalogue.
    """
    caches, sizes = engine.cell_view, demand.content.sizes
    median_size = max(float(np.median(sizes)), 1)
    capacity_items = (caches.capacities / np.where(caches.counts_items, 1, median_size)).max()
    # Rounding to a power of two hides nearly all information about future item sizes.
    column_count = 1 << math.ceil(
        math.log2(max(_COLUMNS_PER_CACHED_ITEM * capacity_items, _MIN_COLUMN_COUNT))
    )
    # A trace never counts as fixed, because the absence of new items would leak its future.
    is_fixed = demand.compute_means is not None and demand.items.known_at_ns[-1] <= 0
    if is_fixed and len(demand.items.ids) <= max(
        column_count, _SMALL_OBSERVATION_SIZE // engine.cell_count
    ):
        column_count = len(demand.items.ids)
    return min(column_count, MAX_OBSERVATION_SIZE // engine.cell_count)


class CacheObserver:
    def __init__(self, engine: Engine, demand: RequestStream) -> None:
        self._engine = engine
        self._traffic = np.zeros((len(TRAFFIC), engine.cell_count), np.int64)
        self.column_count = _select_column_count(engine, demand)

    def read_feedback(self, now_ns: int) -> CacheFeedback:
        """Return the current contents, and the traffic since the previous call."""
        engine, previous_traffic = self._engine, self._traffic
        self._traffic = engine.sum_traffic()
        return CacheFeedback(
            self._traffic - previous_traffic,
            engine.cell_view.capacities.copy(),
            engine.cell_view.used_capacities.copy(),
            engine.list_fresh_items(now_ns),
            self.column_count,
        )
