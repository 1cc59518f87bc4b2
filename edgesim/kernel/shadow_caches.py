"""Copies of a planned cache that replay a finished period, each with a different LRU window."""

import numpy as np

from edgesim.common.arrays import Array
from edgesim.kernel.engine import Engine
from edgesim.kernel.maintenance import wipe_caches
from edgesim.kernel.policies import planned
from edgesim.kernel.policies.table import PLANNED
from edgesim.kernel.replay import NO_TIMES, ReplayCounts, replay_requests
from edgesim.kernel.store_factory import CacheSpec, ItemSizes, create_store

_COPIED_FIELDS = (
    "capacity",
    "byte_price",
    "prospect_offset",
    "score_start",
    "score_stop",
    "score_scale",
    "new_item_requests",
)


class ShadowCaches:
    """A cache for each of `window_fractions`. They do not affect the caches of `engine`."""

    def __init__(self, engine: Engine, item_sizes: ItemSizes, window_fractions: Array) -> None:
        self._engine, self._window_fractions = engine, window_fractions
        spec = CacheSpec(PLANNED, 0, bool(engine.cell_view.counts_items[0]))
        self._store = create_store([spec] * len(window_fractions), item_sizes)
        self._store.caches["ranks_misses"] = True

    def replay_period(self, cell: int, planned_items: Array, items: Array) -> Array:
        """Fill each cache with `planned_items`, and request `items` under the scores of `cell`.

        Returns:
            Each cache's gain: hits + byte price × bytes hit.
        """
        source = self._engine.store
        self._store = self._store._replace(scores=source.scores, score_items=source.score_items)
        caches, source_cache = self._store.caches, source.caches[cell]
        wipe_caches(self._store, range(len(caches)))
        for field in _COPIED_FIELDS:
            caches[field] = source_cache[field]
        caches["window_capacity"] = 0
        self._replay_items(planned_items)
        caches["window_capacity"] = planned.compute_window_capacities(
            self._window_fractions, caches["capacity"]
        )
        planned.rebuild_priorities(self._store)
        counts = self._replay_items(items)
        return np.asarray(counts.hits + source_cache["byte_price"] * counts.hit_bytes)

    def _replay_items(self, items: Array) -> ReplayCounts:
        cache_count = len(self._window_fractions)
        cache_indices = np.arange(cache_count, dtype=np.uint32).repeat(len(items))
        return replay_requests(self._store, NO_TIMES, cache_indices, np.tile(items, cache_count))
