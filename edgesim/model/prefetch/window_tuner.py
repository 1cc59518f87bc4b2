"""Tunes the size of the LRU window of planned caches, by replaying finished periods."""

import numpy as np

from edgesim.common.arrays import Array
from edgesim.kernel.engine import Engine
from edgesim.kernel.shadow_caches import ShadowCaches
from edgesim.kernel.store_factory import ItemSizes

_WINDOW_FRACTIONS = np.array([0, 1 / 16, 1 / 4, 1 / 2, 3 / 4, 1])
# In requests per cached item. In a period below the minimum, recency has little effect.
_MIN_TRIAL_LENGTH, _MAX_TRIAL_LENGTH, _TRIAL_SPACING = 0.25, 32, 4
_GAIN_DECAY = 0.9


class WindowTuner:
    """Replays one cell's period with each window size, and selects the highest decayed gain.

    A prediction is constant over a period, so only recency captures items whose popularity rises
    and falls within one.
    """

    def __init__(self, engine: Engine, content: ItemSizes) -> None:
        self._engine = engine
        self._shadow_caches = ShadowCaches(engine, content, _WINDOW_FRACTIONS)
        self._gains = np.zeros(len(_WINDOW_FRACTIONS))
        self._requests_since_trial = np.inf
        self._trial_count = 0
        self.best_fraction = 0.0

    def select_trial_cell(self, cells: Array) -> int | None:
        """Sample a cell from `cells`. Return it if a trial is due and it has enough requests."""
        self._requests_since_trial += len(cells)
        cell = cells.item(self._trial_count * 7919 % len(cells))
        cached_count = self._count_cached_items(cell)
        is_due = self._requests_since_trial >= _TRIAL_SPACING * cached_count > 0
        self._trial_count += bool(is_due)
        return (
            cell
            if is_due and np.count_nonzero(cells == cell) >= _MIN_TRIAL_LENGTH * cached_count
            else None
        )

    def run_trial(self, cell: int, planned_items: Array, items: Array) -> None:
        """Replay `items` on caches that start with `planned_items`, and update `best_fraction`."""
        items = items[: _MAX_TRIAL_LENGTH * self._count_cached_items(cell)]
        gains = self._shadow_caches.replay_period(cell, planned_items, items)
        self._gains = _GAIN_DECAY * self._gains + gains
        self.best_fraction = float(_WINDOW_FRACTIONS[self._gains.argmax()])
        self._requests_since_trial = 0

    def _count_cached_items(self, cell: int) -> int:
        caches = self._engine.cell_view
        return int(caches.admission_counts[cell] - caches.eviction_counts[cell])
