"""The predictor `ewma`."""

from typing import Any

import numpy as np
lazy from scipy import sparse

import edgesim
from edgesim.common.arrays import Array
from edgesim.plugins.api.settings import PositiveDuration, validate_settings
from edgesim.predictors.pooling import Pooling, apply_pooling, resolve_pooling_weight

# In periods. The longest is first, so that it wins a tie.
_CANDIDATE_HALF_LIVES = 3.0 ** np.arange(10, -2, -1)
# A candidate's score halves every 50 periods that have requests.
_SCORE_RETENTION = 0.5 ** (1 / 50)
# The cost of a fetch, in hits. It resolves near ties in favour of fewer transferred bytes.
_FETCH_PRICE = 0.05
_ITEM_BITS = 32  # The key of a (cell, item) pair is `cell << _ITEM_BITS | item`.


class Ewma(edgesim.Predictor):
    """Predicts an exponentially weighted moving average of past periods' request counts.

    With n_k the count in period k, t the latest period and λ = 2^(−period / half_life):

        prediction = Σ_k λ^(t−k)·n_k / Σ_k λ^(t−k)

    Without `half_life`, twelve candidates from 1/3 to 59,049 periods run side by side. Each is
    scored by the hits of its best set, less 0.05 per fetch that updating the set takes. The
    active candidate is replaced once another's lead covers the fetches of the switch.

    Args:
        half_life: The duration after which a period's weight has halved, such as `6 h`. If it is
            omitted, it is selected online.
        pooling: The weight of all cells' requests in a cell's prediction: `pooled` or `all` (1),
            `cell` or `per-cell` (0), or a number. A weight between 0 and 1 is limited to 100
            million cells × items.
    """

    skips_empty_periods = True

    @validate_settings
    def __init__(
        self, half_life: PositiveDuration | None = None, pooling: Pooling = "pooled"
    ) -> None:
        self.half_life_s = None if half_life is None else edgesim.seconds(half_life)
        self.pooling_weight = resolve_pooling_weight(pooling)

    def start(self) -> None:
        half_lives = _CANDIDATE_HALF_LIVES
        if self.half_life_s:
            half_lives = np.array([self.half_life_s / self.context.period])
        self._log_decays = -np.log(2) / half_lives
        # A row per half-life. A column per item if pooled, or else per key in `_pair_keys`.
        self._sums: Array = np.zeros((len(half_lives), 0))
        self._cached = np.zeros(self._sums.shape, bool)  # Each half-life's latest best set.
        self._pair_keys: Array = np.zeros(0, np.int64)  # Sorted.
        self._scores = np.zeros(len(half_lives))
        self._active_row = 0
        self._period_count = 0

    def observe(self, period: edgesim.Period) -> None:
        self._sizes = period.catalogue.sizes
        is_pooled = self.pooling_weight == 1
        columns, counts = self._count_items(period) if is_pooled else self._count_pairs(period)
        self._sums *= np.exp(self._log_decays * (period.index + 1 - self._period_count))[:, None]
        for sums in self._sums:
            sums[columns] += counts
        self._period_count = period.index + 1
        if self.half_life_s is None and len(columns):
            self._select_half_life(columns, counts)

    def predict(self) -> Any:
        log_decay, item_count = self._log_decays[self._active_row], len(self._sizes)
        total_weight = np.expm1(log_decay * self._period_count) / np.expm1(log_decay)
        if self.pooling_weight == 1:
            return self._sums[self._active_row, :item_count] / total_weight
        expected, cell_count = self._sums[self._active_row] / total_weight, self.context.cells
        offsets = self._pair_keys.searchsorted(np.arange(cell_count + 1) << _ITEM_BITS)
        items = _extract_items(self._pair_keys)
        by_cell = sparse.csr_array((expected, items, offsets), (cell_count, item_count))
        return apply_pooling(by_cell, self.pooling_weight)

    def _count_items(self, period: edgesim.Period) -> tuple[Array, Array]:
        """Return the columns of the requested items and their counts, adding new columns."""
        if len(self._sizes) > self._sums.shape[1]:
            # Spare columns amortise the copies of a growing catalogue.
            column_count = len(self._sizes) + self._sums.shape[1] // 8
            self._sums = edgesim.widen(self._sums, column_count)
            self._cached = edgesim.widen(self._cached, column_count)
        items = np.flatnonzero(period.totals != 0)
        return items, period.totals[items]

    def _count_pairs(self, period: edgesim.Period) -> tuple[Array, Array]:
        """Return the columns of the requested pairs and their counts, adding new columns."""
        counts = period.counts
        cells = np.arange(period.cells).repeat(np.diff(counts.indptr))
        keys = cells << _ITEM_BITS | counts.indices
        indices = self._pair_keys.searchsorted(keys)
        is_new = np.append(self._pair_keys, -1)[indices] != keys
        if is_new.any():
            self._pair_keys = np.insert(self._pair_keys, indices[is_new], keys[is_new])
            self._sums = np.insert(self._sums, indices[is_new], 0, axis=1)
            self._cached = np.insert(self._cached, indices[is_new], False, axis=1)
        return self._pair_keys.searchsorted(keys), counts.data

    def _select_half_life(self, columns: Array, counts: Array) -> None:
        """Score each candidate on the requests `counts` for `columns`, and update its best set."""
        context, is_pooled = self.context, self.pooling_weight == 1
        # Without pooling, one selection over all pairs approximates a selection in each cell.
        capacity = context.capacity if is_pooled else min(context.capacity * context.cells, 2**62)
        price = _FETCH_PRICE * (context.cells if is_pooled else 1)
        self._scores *= _SCORE_RETENTION
        self._scores += [counts[cached[columns]].sum() for cached in self._cached]

        # Decay preserves the order, so a best set has only cached and just requested columns.
        is_eligible = self._cached.any(axis=0)
        is_eligible[columns] = True
        eligible = np.flatnonzero(is_eligible)
        sizes = self._sizes[eligible if is_pooled else _extract_items(self._pair_keys[eligible])]
        weights = 1 if context.counts_items else sizes if np.ptp(sizes) else int(sizes[0])
        for row, (sums, cached) in enumerate(zip(self._sums, self._cached, strict=True)):
            best = eligible[edgesim.best_set(sums[eligible], weights, capacity, ordered=False)]
            self._scores[row] -= price * (len(best) - np.count_nonzero(cached[best]))
            cached.fill(False)
            cached[best] = True

        best_row = int(np.argmax(self._scores))
        fetch_count = np.count_nonzero(self._cached[best_row] > self._cached[self._active_row])
        if self._scores[best_row] - self._scores[self._active_row] >= price * fetch_count:
            self._active_row = best_row


def _extract_items(pair_keys: Array) -> Array:
    return pair_keys & ((1 << _ITEM_BITS) - 1)
