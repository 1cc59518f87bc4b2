"""Selection of a server's half-life and pooling weight, by backtesting on the received sums."""

import numpy as np

from edgesim.common.arrays import Array, sort_distinct
from edgesim.predictors.federation.decayed_counts import DecayedCounts, SharedCounts
from edgesim.predictors.jit import compiled

# Half-lives of a request's weight, in periods, and shares of all cells' requests. The first of each
# wins a tie. Short half-lives are close together, since a switch shifts the network's inputs.
_HALF_LIVES = np.array([np.inf, 2000, 700, 240, 80, 27, 12, 6, 3.2, 1.8, 1, 0.35])
_POOLINGS = np.array([1, 0.85, 0.6, 0.3, 0])
_LOG_DECAYS = -np.log(2) / _HALF_LIVES
_SCORE_RETENTION = 0.5 ** (1 / 50)
_FETCH_PRICE = 0.05  # In hits. It resolves near ties in favour of fewer transferred bytes.


def create_total_counts() -> SharedCounts:
    """Return the initial counts of all cells' requests, which the servers of a run share."""
    return SharedCounts(DecayedCounts(_LOG_DECAYS))


@compiled
def _replace_sets(
    cached: Array, requests: Array, values: Array, thresholds: Array, price: float, scores: Array
) -> None:
    """Replace each row of `cached` by the `values` above its threshold, and update its score."""
    for row in range(len(cached)):
        hits, fetch_count = 0.0, 0
        for column in range(len(requests)):
            is_selected = values[row, column] > thresholds[row]
            hits += cached[row, column] * requests[column]
            fetch_count += is_selected > cached[row, column]
            cached[row, column] = is_selected
        scores[row] = _SCORE_RETENTION * scores[row] + hits - price * fetch_count


class _CandidateRanking:
    """Scores each candidate by the hits of its best set, less the fetches to update that set."""

    def __init__(self, candidate_count: int) -> None:
        self.active_index = 0
        self._scores = np.zeros(candidate_count)

    def record_round(
        self, cached: Array, requests: Array, values: Array, capacity_items: int, price: float
    ) -> None:
        """Score the sets in `cached` (candidate × item), then replace them by the best `values`."""
        thresholds = np.zeros(len(values))
        if capacity_items < len(requests):
            values = values * (1 - 1e-15 * np.arange(len(requests)))  # The lower item wins a tie.
            rank = -capacity_items - 1
            thresholds = np.maximum(np.partition(values, rank, axis=1)[:, rank], 0)
        _replace_sets(cached, requests, values, thresholds, price, self._scores)
        best_index = int(self._scores.argmax())
        switch_cost = price * np.count_nonzero(cached[best_index] > cached[self.active_index])
        if self._scores[best_index] - self._scores[self.active_index] >= switch_cost:
            self.active_index = best_index


class WeightTuner:
    """Selects `log_decay` and `pooling`. Its counts by item are never used as predictions."""

    def __init__(self, cell_count: int, total_counts: SharedCounts) -> None:
        self._cell_count = cell_count
        self._poolings = _POOLINGS / (_POOLINGS + (1 - _POOLINGS) * cell_count)
        self._decay_ranking = _CandidateRanking(len(_HALF_LIVES))
        self._pooling_ranking = _CandidateRanking(len(_POOLINGS))
        self._cell_counts, self._total_counts = DecayedCounts(_LOG_DECAYS), total_counts
        self._items = np.zeros(0, np.int32)  # Those in some candidate's set.
        self._cached = np.zeros((len(_HALF_LIVES) + len(_POOLINGS), 0), bool)

    @property
    def log_decay(self) -> float:
        """The log of the weight that a request keeps after one period."""
        return float(_LOG_DECAYS[self._decay_ranking.active_index])

    @property
    def pooling(self) -> float:
        """The weight of a request in another cell, where one in this cell weighs 1."""
        return float(self._poolings[self._pooling_ranking.active_index])

    def record_round(
        self, elapsed: int, requested_items: Array, sums: Array, capacity_items: int
    ) -> None:
        """Add a round, `elapsed` periods after the last.

        `sums` has a row for this cell's requests and one for all cells', and a column for each of
        the sorted `requested_items`.
        """
        in_cell, in_total = sums != 0
        self._cell_counts.add_requests(elapsed, requested_items[in_cell], sums[0][in_cell])
        self._total_counts = self._total_counts.get_successor(
            elapsed, requested_items[in_total], sums[1][in_total]
        )
        # Decay preserves the order, so a best set has only cached and just requested items.
        items = sort_distinct(np.append(requested_items, self._items))
        requests = np.zeros((2, len(items)))
        requests[:, items.searchsorted(requested_items)] = sums
        cached = np.zeros((len(self._cached), len(items)), bool)
        cached[:, items.searchsorted(self._items)] = self._cached

        cell_counts = self._cell_counts.get_counts(items)
        total_counts = self._total_counts.counts.get_counts(items)
        # Cells that rely mostly on all cells' requests then agree, which suits the shared model.
        pooling = 1.0 if _POOLINGS[self._pooling_ranking.active_index] > 0.5 else self.pooling
        self._decay_ranking.record_round(
            cached[: len(_HALF_LIVES)],
            (1 - pooling) * requests[0] + pooling * requests[1],
            total_counts if pooling == 1 else (1 - pooling) * cell_counts + pooling * total_counts,
            capacity_items,
            _FETCH_PRICE * (1 + pooling * (self._cell_count - 1)),
        )
        if self._cell_count > 1:
            row, poolings = self._decay_ranking.active_index, self._poolings[:, None]
            values = (1 - poolings) * cell_counts[row] + poolings * total_counts[row]
            self._pooling_ranking.record_round(
                cached[len(_HALF_LIVES) :], requests[0], values, capacity_items, _FETCH_PRICE
            )
        in_use = cached.any(axis=0)
        self._items, self._cached = items[in_use], cached.compress(in_use, axis=1)
