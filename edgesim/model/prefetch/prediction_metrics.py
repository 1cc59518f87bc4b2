"""Compares one period's predictions with its requests, without a dense cells × items array."""

import itertools
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from edgesim.common.arrays import Array
from edgesim.kernel.engine import Scores
from edgesim.kernel.request_counts import PairCounts


def _get_row(scores: Scores, cell: int) -> tuple[Array | None, Array]:
    """Return the items and the unscaled values that `cell` stores. A dense row has no items."""
    span = slice(scores.starts[cell], scores.stops[cell])
    return scores.items[span] if len(scores.items) else None, scores.values[span]


def _look_up_values(row_items: Array | None, row_values: Array, items: Array) -> Array:
    """Return the row's value for each of `items`, or 0 for an item that it does not store."""
    if not len(row_values):
        return np.zeros(len(items))
    if row_items is None:
        return np.asarray(row_values.take(items, mode="clip") * (items < len(row_values)))
    indices = row_items.searchsorted(items).clip(max=len(row_items) - 1)
    return np.asarray(row_values[indices] * (row_items[indices] == items))


def _sort_top_values(values: Array, count: int) -> Array:
    """Return, ascending, the positive `values` that are among the `count` largest or tie."""
    values = values[values > 0]
    if len(values) > count:
        values = values[values >= np.partition(values, -count)[-count]]
    values.sort()
    return values


class PeriodComparison:
    """The `scores` for a period and its request counts `pairs`, over `item_count` items.

    Every method returns a value for each of `cells`. Ranking metrics are expectations over a
    uniformly random order of tied items, and accept a cutoff of at most `max_cutoff`.

    Attributes:
        cells: The cells that have requests, in ascending order.
    """

    def __init__(self, scores: Scores, pairs: PairCounts, item_count: int, max_cutoff: int) -> None:
        self._scores, self._pairs, self._item_count = scores, pairs, item_count
        self._max_rank = min(max_cutoff, item_count)
        pair_counts = np.diff(pairs.starts)
        self.cells = pair_counts.nonzero()[0]
        self._pair_starts, self._pair_counts = pairs.starts[self.cells], pair_counts[self.cells]
        self._scales = scores.scales[self.cells]

    def _sum_by_cell(self, pair_values: Array) -> Array:
        return np.asarray(np.add.reduceat(pair_values, self._pair_starts))

    @cached_property
    def _rows(self) -> list[tuple[Array | None, Array, slice]]:
        """The items and values of each distinct row, and the pairs of the cells that share it."""
        scores, starts = self._scores, self._pairs.starts
        if scores.starts[0] == scores.starts[-1] and scores.stops[0] == scores.stops[-1]:
            return [(*_get_row(scores, 0), slice(None))]
        return [
            (*_get_row(scores, cell), slice(starts[cell], starts[cell + 1]))
            for cell in self.cells.tolist()
        ]

    @cached_property
    def _pair_values(self) -> Array:
        """The unscaled prediction for each pair."""
        items = self._pairs.items
        return np.concatenate(
            [
                _look_up_values(row_items, values, items[span])
                for row_items, values, span in self._rows
            ]
        )

    def compute_mean_error(self, exponent: int) -> Array:
        """Return the mean over items of |actual − predicted| ** `exponent`."""
        row_sums = np.array([(values**exponent).sum() for _, values, _ in self._rows])
        unrequested_errors = row_sums - self._sum_by_cell(self._pair_values**exponent)
        predicted = self._pair_values * self._scales.repeat(self._pair_counts)
        errors = self._sum_by_cell(np.abs(self._pairs.counts - predicted) ** exponent)
        errors += unrequested_errors.clip(0) * self._scales**exponent
        return errors / self._item_count

    @cached_property
    def _rank_spans(self) -> tuple[Array, Array]:
        """For each pair, the half-open range of 0-based ranks that its item and its ties occupy.

        A range that starts at `max_cutoff` or later is not exact.
        """
        starts, stops = [], []
        for _, row_values, span in self._rows:
            top, values = _sort_top_values(row_values, self._max_rank), self._pair_values[span]
            starts.append(len(top) - top.searchsorted(values, "right"))
            stops.append(np.where(values, len(top) - top.searchsorted(values), self._item_count))
        return np.concatenate(starts), np.concatenate(stops)

    def _compute_mean_weights(self, rank_weights: Array) -> Array:
        """Return each pair's mean of `rank_weights` over its ranks. Later ranks weigh 0."""
        sums, (starts, stops) = np.append(0, rank_weights.cumsum()), self._rank_spans
        totals = sums.take(stops, mode="clip") - sums.take(starts, mode="clip")
        return np.asarray(totals / np.maximum(stops - starts, 1))

    def _count_top_requested(self, cutoff: int) -> Array:
        return self._sum_by_cell(self._compute_mean_weights(np.ones(min(cutoff, self._max_rank))))

    def compute_precision(self, cutoff: int) -> Array:
        return self._count_top_requested(cutoff) / cutoff

    def compute_recall(self, cutoff: int) -> Array:
        return np.asarray(self._count_top_requested(cutoff) / self._pair_counts)

    @cached_property
    def _ideal_counts(self) -> Array:
        """The counts of `pairs`, in descending order within each cell."""
        counts = self._pairs.counts
        offsets = self.cells.repeat(self._pair_counts) * (counts.max() + 1)
        return np.asarray(offsets - np.sort(offsets - counts))

    def compute_ndcg(self, cutoff: int) -> Array:
        discounts = 1 / np.log2(np.arange(min(cutoff, self._max_rank)) + 2)
        counts = self._pairs.counts
        ideal_ranks = np.arange(len(counts)) - self._pair_starts.repeat(self._pair_counts)
        ideal_gains = self._ideal_counts * np.append(discounts, 0).take(ideal_ranks, mode="clip")
        gains = counts * self._compute_mean_weights(discounts)
        return np.asarray(self._sum_by_cell(gains) / self._sum_by_cell(ideal_gains)).clip(max=1)

    def compute_built_in(self, kind: str, cutoff: int) -> Array:
        """Return the metric that `parse_built_in_metric` describes by `kind` and `cutoff`."""
        if kind in ("mae", "mse"):
            return self.compute_mean_error(2 if kind == "mse" else 1)
        compute_ranking_metric = {
            "precision": self.compute_precision,
            "recall": self.compute_recall,
            "ndcg": self.compute_ndcg,
        }[kind]
        return compute_ranking_metric(cutoff)

    def iterate_dense_rows(self) -> Iterator[tuple[Array, Array]]:
        """Yield new arrays of the actual and the predicted requests by item, for each cell."""
        pairs = self._pairs
        for cell, (start, stop) in enumerate(itertools.pairwise(pairs.starts.tolist())):
            if start < stop:
                actual, predicted = np.zeros(self._item_count), np.zeros(self._item_count)
                actual[pairs.items[start:stop]] = pairs.counts[start:stop]
                items, values = _get_row(self._scores, cell)
                columns = slice(len(values)) if items is None else items
                predicted[columns] = values * self._scores.scales[cell]
                yield actual, predicted
