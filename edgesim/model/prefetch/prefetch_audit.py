"""Measures whether prefetches gain the hits that the predictor expects of them.

A predictor can overrate the items that it would fetch, or underrate the cached ones, whose recent
requests it may not know. More prefetching then lowers the hit ratio.
"""

from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array
from edgesim.plugins.api.outlook import Outlook, PrefetchCandidates

_GAIN_EDGES = 2.0 ** np.arange(-6, 4)  # Of the bins of expected gains, in hits.
_MAX_OPEN_TRIALS = 4
# A trial lasts for whole periods, within these numbers of the cell's requests per cached item.
_MIN_TRIAL_LENGTH, _MAX_TRIAL_LENGTH = 0.25, 4
_MAX_OFFER_COUNT = 1 << 14
_RETENTION = 0.998  # Per trial.


class _Trial(NamedTuple):
    """One cell's candidates and their victims, until their first requests."""

    items: Array
    outcomes: Array  # Of a first request: 1 for a candidate, and -1 for a victim.
    bins: Array
    cached_count: int
    request_count: int = 0


class PrefetchAudit:
    """Follows samples of candidates, fetched or not, and drops those whose like have lost hits."""

    def __init__(self) -> None:
        self._trials: dict[int, _Trial] = {}  # By cell.
        self._trial_count = 0
        self._offers = np.zeros((2, 0), np.int64)  # The cells and items of the latest candidates.
        # By bin, decayed sums of the outcomes and of their squares.
        self._gains, self._variances = np.zeros((2, len(_GAIN_EDGES) + 1))

    def filter_candidates(
        self, outlook: Outlook, candidates: PrefetchCandidates
    ) -> PrefetchCandidates:
        """Start a trial for one cell, and return `candidates` without the lossy lowest bins."""
        cells, items, merits = candidates
        if not len(items):
            return candidates
        bins = _GAIN_EDGES.searchsorted(merits * outlook.sizes(items).clip(1))
        self._trial_count += 1
        cell = cells.item(self._trial_count * 7919 % len(cells))
        if len(self._trials) < _MAX_OPEN_TRIALS and cell not in self._trials:
            is_in_cell = cells == cell
            self._start_trial(outlook.of(cell), items[is_in_cell], bins[is_in_cell])
        # A loss must exceed one standard deviation.
        margins = self._gains.cumsum() + np.sqrt(self._variances.cumsum())
        is_retained = bins > (margins.argmin() if margins.min() < 0 else -1)
        offers = np.hstack([self._offers, [cells[is_retained], items[is_retained]]])
        self._offers = offers[:, -max(_MAX_OFFER_COUNT, 4 * len(items)) :]
        return PrefetchCandidates(*(column[is_retained] for column in candidates))

    def record_requests(self, cells: Array, items: Array) -> None:
        """Advance the open trials by a period's requests."""
        for cell, trial in list(self._trials.items()):
            max_count = _MAX_TRIAL_LENGTH * trial.cached_count - trial.request_count
            if not len(requested_items := np.sort(items[cells == cell][:max_count])):
                continue
            indices = requested_items.searchsorted(trial.items).clip(max=len(requested_items) - 1)
            outcomes = trial.outcomes * (requested_items[indices] == trial.items)
            self._gains += np.bincount(trial.bins, outcomes, len(self._gains))
            self._variances += np.bincount(trial.bins, outcomes**2, len(self._gains))
            request_count = trial.request_count + len(requested_items)
            self._trials[cell] = trial._replace(
                outcomes=trial.outcomes - outcomes, request_count=request_count
            )
            if request_count >= _MIN_TRIAL_LENGTH * trial.cached_count:
                del self._trials[cell]

    def _start_trial(self, outlook: Outlook, items: Array, bins: Array) -> None:
        """Pair `items`, in descending priority, with the lowest cached items that they displace.

        Earlier prefetches are no victims: in the long run, prefetches displace missed items.
        """
        cached_items = outlook.cached
        cached_count, free_capacity = (
            len(cached_items),
            outlook.capacity - outlook.weights(cached_items).sum(),
        )
        offered_items = self._offers[1, self._offers[0] == outlook.cell][-2 * cached_count :]
        cached_items = cached_items[np.isin(cached_items, offered_items, invert=True)]
        weights = outlook.weights(cached_items)
        order = (outlook.expected(cached_items) / weights.clip(1)).argsort(kind="stable")
        # The capacity that is free before each victim is evicted, and the item that evicts it.
        free_capacities = free_capacity + weights[order].cumsum() - weights[order]
        evictors = outlook.weights(items).cumsum().searchsorted(free_capacities, "right")
        is_victim = evictors < len(items)
        self._gains *= _RETENTION
        self._variances *= _RETENTION**2
        self._trials[outlook.cell] = _Trial(
            np.concatenate([items, cached_items[order[is_victim]]]),
            np.repeat([1, -1], [len(items), is_victim.sum()]),
            np.concatenate([bins, bins[evictors[is_victim]]]),
            max(cached_count, 1),
        )
