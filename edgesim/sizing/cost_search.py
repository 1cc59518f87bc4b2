"""Finds the combination of cache sizes with the lowest cost that meets all targets.

A cache has a fixed price, so the cost is not convex: a pattern search is started from each
subset of the tiers, and the best results are refined.
"""

import itertools
import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array
from edgesim.sizing.ranges import SearchRange

type Sizes = tuple[float, ...]  # One for each varied key.
type _Indices = tuple[int, ...]  # Into each key's grid.

_VALUES_PER_DECADE = 20
_DECADE_COUNT = 4  # Of a grid that starts at 0.
_COARSE_STEPS, _FINE_STEPS = (10, 5), (3, 1)  # In grid values.
_SLACK_MARGINS = (0, 0.002, 0.01)  # For each grid value of a step, since predictions have errors.


class Score(NamedTuple):
    """Lower is better. The default is that of sizes that cannot be the best."""

    violation: float = math.inf  # The largest relative amount by which a target is missed.
    cost: float = math.inf
    slack: float = -math.inf  # The smallest relative margin of a target. It may be negative.

    @classmethod
    def from_slack(cls, slack: float, cost: float) -> Score:
        return cls(max(-slack, 0), cost, slack)


def build_grid(search_range: SearchRange) -> list[float]:
    """Return the ends of `search_range`, and values with two significant digits between them."""
    low, high = search_range.low, search_range.high
    start = low or max(search_range.min_positive, high / 10**_DECADE_COUNT)
    first, last = (math.ceil(_VALUES_PER_DECADE * math.log10(value)) for value in (start, high))
    values = (round(float(f"{10 ** (n / _VALUES_PER_DECADE):.2g}")) for n in range(first, last))
    return sorted({low, high, *(float(value) for value in values if low < value < high)})


class CostSearch:
    """Proposes sizes from `grids`. The caller adds their scores to `scores`."""

    def __init__(self, grids: Sequence[Sequence[float]]) -> None:
        self._grids = grids
        self.scores: dict[Sizes, Score] = {}
        self._rounds = self._generate_rounds()

    def propose_sizes(self) -> list[Sizes]:
        """Return the candidates of the next round, or an empty list if the search is finished."""
        for candidates in self._rounds:
            distinct = dict.fromkeys(map(self._get_sizes, candidates))
            if new := [sizes for sizes in distinct if sizes not in self.scores]:
                return new
        return []

    def find_best(self) -> Sizes:
        """Return the sizes with the best score, and of equal ones the smallest."""
        return min(self.scores, key=lambda sizes: (self.scores[sizes][:2], sum(sizes)))

    def _get_sizes(self, indices: _Indices) -> Sizes:
        return tuple(grid[index] for grid, index in zip(self._grids, indices, strict=True))

    def _get_score(self, indices: _Indices) -> Score:
        return self.scores[self._get_sizes(indices)]

    def _select_best(self, candidates: Iterable[_Indices]) -> _Indices:
        return min(candidates, key=lambda each: (self._get_score(each)[:2], sum(each)))

    def _move_indices(self, indices: _Indices, offsets: dict[int, int]) -> _Indices:
        return tuple(
            min(max(index + offsets.get(axis, 0), 0), len(grid) - 1)
            for axis, (index, grid) in enumerate(zip(indices, self._grids, strict=True))
        )

    def _fit_axis(self, indices: _Indices, axis: int, step: int) -> tuple[Array, Array, Array]:
        """Return offsets along `axis`, and the changes of cost and slack that parabolas give."""
        scores = {}
        for offset in (-step, 0, step):
            neighbour = self._move_indices(indices, {axis: offset})
            sizes = self._get_sizes(neighbour)
            if sizes[axis] and math.isfinite((score := self.scores[sizes]).slack):
                scores[neighbour[axis] - indices[axis]] = score.cost, score.slack
        low, high = (
            max(2 * min(scores), 1 - indices[axis]),
            min(2 * max(scores), len(self._grids[axis]) - 1 - indices[axis]),
        )
        offsets = np.arange(min(low, 0), high + 1)
        coefficients = np.polyfit(
            list(scores), np.subtract(list(scores.values()), scores[0]), len(scores) - 1
        )
        return (
            offsets,
            np.polyval(coefficients[:, 0], offsets),
            np.polyval(coefficients[:, 1], offsets),
        )

    def _predict_moves(self, indices: _Indices, axes: Sequence[int], step: int) -> list[_Indices]:
        """Return the joint moves of `axes` that are best if their effects are additive.

        They let the search follow the boundary that a target sets.
        """
        if not axes or not math.isfinite(slack := self._get_score(indices).slack):
            return []
        offsets, costs, slacks = zip(
            *(self._fit_axis(indices, axis, step) for axis in axes), strict=True
        )
        cost_changes, slack_changes = (reduce(np.add.outer, each) for each in (costs, slacks))
        moves = []
        for margin in _SLACK_MARGINS:
            violations = np.maximum(margin * step - slack - slack_changes, 0)
            best = np.lexsort([cost_changes.ravel(), violations.ravel()])[0]
            positions = np.unravel_index(best, cost_changes.shape)
            triples = zip(axes, offsets, positions, strict=True)
            moves.append(
                self._move_indices(
                    indices, {axis: int(values[index]) for axis, values, index in triples}
                )
            )
        return moves

    def _descend(
        self, indices: _Indices, steps: Sequence[int]
    ) -> Generator[list[_Indices], None, _Indices]:
        """Yield the rounds of a pattern search from `indices`, and return its result."""
        for step in steps:
            previous = None
            while indices != previous:
                axes = [axis for axis, size in enumerate(self._get_sizes(indices)) if size]
                neighbours = [
                    self._move_indices(indices, {axis: offset})
                    for axis in axes
                    for offset in (step, -step)
                ]
                yield neighbours
                yield (moves := self._predict_moves(indices, axes, step))
                previous, indices = indices, self._select_best([indices, *neighbours, *moves])
        return indices

    def _generate_rounds(self) -> Iterator[list[_Indices]]:
        axes = tuple(range(len(self._grids)))
        origin = (0,) * len(axes)
        families = [each for count in axes for each in itertools.combinations(axes, count + 1)]
        yield [origin]
        # The scan ascends, so that the caller can skip sizes whose price exceeds the best cost.
        scans: dict[tuple[int, ...], list[_Indices]] = {family: [] for family in families}
        for offset in range(1, max(map(len, self._grids)) + _VALUES_PER_DECADE, _VALUES_PER_DECADE):
            for family, scan in scans.items():
                scan.append(self._move_indices(origin, dict.fromkeys(family, offset)))
            yield [scan[-1] for scan in scans.values()]
        results = [origin]
        for scan in scans.values():
            results.append((yield from self._descend(self._select_best(scan), _COARSE_STEPS)))
        # The two best may differ by less than the coarse steps resolve.
        for start in sorted(dict.fromkeys(results), key=self._get_score)[:2]:
            yield from self._descend(start, _FINE_STEPS)
