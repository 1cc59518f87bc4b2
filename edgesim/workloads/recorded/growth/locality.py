"""When and in which cell an item's new visits occur, given its recorded visits.

Each distribution is the posterior predictive of an exchangeable model whose parameters match the
trace's pairs of visits to one item. A pair therefore has the same temporal and spatial correlation
whether its visits are recorded or new. Positions are ranks in time, scaled to [0, 1).
"""

import numpy as np
lazy from scipy import special

from edgesim.common.arrays import Array
from edgesim.workloads.recorded.growth.rates import fit_mixture

_GROUP_COUNT = 32
_MAX_FITTED_COUNT = 16  # Above this visit count, the span of the visits determines the lifetime.
_LIFETIME_GRID_SIZE = 40
_SPAN_BINS_PER_LOG = 32
_MIN_Z_SCORE = 2  # A smaller correlation is treated as sampling noise.
_MAX_CORRELATION = 0.99
_CONCENTRATION_GRID = np.append(np.geomspace(0.01, 10_000, 11), 1e8)
_MAX_FITTED_ITEMS = 5000


def compute_offsets(counts: Array) -> Array:
    """Return the start index of each of the consecutive segments whose lengths are `counts`."""
    return np.asarray(np.cumsum(counts) - counts)


class LocalityModel:
    """Parameters are fitted per group: the items with 0-2, 3-4, 5-8, 9-16, ... recorded visits."""

    def __init__(self, items: Array, positions: Array, cells: Array, item_count: int) -> None:
        """`items`, `positions` and `cells` describe the recorded visits, in time order."""
        order = np.argsort(items, stable=True)
        self._items, self._positions, self._cells = items[order], positions[order], cells[order]
        self._counts = np.bincount(items, minlength=item_count)
        self._offsets = compute_offsets(self._counts)
        self._groups = np.ceil(np.log2(np.maximum(self._counts, 2))).astype(np.uint8)

    def _count_pairs(self, keys: Array) -> Array:
        """Return each group's ordered pairs of visits with the same item and key.

        Equal `keys` must be adjacent within each item.
        """
        is_start = np.ones(len(keys), bool)
        is_start[1:] = (keys[1:] != keys[:-1]) | (self._items[1:] != self._items[:-1])
        starts = np.flatnonzero(is_start)
        lengths = np.diff(starts, append=len(keys))
        return np.bincount(self._groups[self._items[starts]], lengths * (lengths - 1), _GROUP_COUNT)

    def _sample_posterior(
        self, rng: np.random.Generator, group: int, prior: Array, likelihoods: Array, rows: Array
    ) -> Array:
        """Draw a column of `likelihoods` for each item of `group`.

        `rows` has the row of each item with two or more visits. The others follow `prior`.
        """
        has_evidence = self._counts[self._groups == group] > 1
        columns = rng.choice(len(prior), len(has_evidence), p=prior / prior.sum())
        posterior = likelihoods * (prior + 1e-12)
        cumulative = (posterior / posterior.sum(axis=1, keepdims=True)).cumsum()
        drawn = cumulative.searchsorted(rows + rng.random(len(rows))) - rows * len(prior)
        columns[has_evidence] = drawn.clip(0, len(prior) - 1)
        return columns

    def _sample_lifetimes(self, rng: np.random.Generator, spans: Array, resolution: float) -> Array:
        """Draw each item's lifetime, given the `spans` from its first to its last visit."""
        grid = np.geomspace(resolution, 1, _LIFETIME_GRID_SIZE)
        lifetimes = spans * (self._counts + 1) / np.maximum(self._counts - 1, 1)
        is_rare = self._counts <= _MAX_FITTED_COUNT
        lifetimes[is_rare] = 1
        for group in np.unique(self._groups[is_rare & (self._counts > 1)]):
            members = np.flatnonzero((self._groups == group) & (self._counts > 1))
            bins = (-np.log(spans[members]) * _SPAN_BINS_PER_LOG).astype(np.int64)
            keys, rows, weights = np.unique(
                bins * (_MAX_FITTED_COUNT + 1) + self._counts[members],
                return_inverse=True,
                return_counts=True,
            )
            bins, counts = np.divmod(keys[:, None], _MAX_FITTED_COUNT + 1)
            ratios = np.exp(-(bins + 0.5) / _SPAN_BINS_PER_LOG) / grid
            # The density of the range of `counts` uniform samples, up to a factor per row.
            likelihoods = np.maximum(1 - ratios, 0) * ratios ** (counts - 2) / grid
            likelihoods /= likelihoods.max(axis=1, keepdims=True)
            prior = fit_mixture(likelihoods, weights, 500)
            lifetimes[self._groups == group] = grid[
                self._sample_posterior(rng, group, prior, likelihoods, rows)
            ]
        return np.asarray(np.clip(lifetimes, spans, 1))

    def _sample_windows(self, rng: np.random.Generator, resolution: float) -> tuple[Array, Array]:
        """Draw the start and length of the interval in which each item is in demand."""
        first, last = np.tile(rng.random(len(self._counts)), (2, 1))
        recorded = np.flatnonzero(self._counts)
        first[recorded] = self._positions[self._offsets[recorded]]
        last[recorded] = self._positions[self._offsets[recorded] + self._counts[recorded] - 1]
        lengths = self._sample_lifetimes(rng, last - first, resolution)
        earliest, latest = np.maximum(last - lengths, 0), np.minimum(first, 1 - lengths)
        return earliest + rng.random(len(lengths)) * (latest - earliest), lengths

    def _fit_split_correlations(self, fractions: Array, depth: int) -> Array:
        """Return, by level and group, the correlation between two visits' halves of one node."""
        pairs = np.array(
            [self._count_pairs((fractions * 2**level).astype(np.int64)) for level in range(depth)]
        )
        parent_pairs = np.maximum(pairs[:-1], 1)
        correlations = 2 * pairs[1:] / parent_pairs - 1
        is_significant = correlations > _MIN_Z_SCORE * np.sqrt(2 / parent_pairs)
        return np.where(is_significant, np.minimum(correlations, _MAX_CORRELATION), 0)

    def sample_positions(
        self, rng: np.random.Generator, new_counts: Array, resolution: float
    ) -> Array:
        """Draw `new_counts` positions for each item in turn, from a Pólya tree over its window.

        `resolution` is the distance between the positions of consecutive visits.
        """
        starts, lengths = self._sample_windows(rng, resolution)
        fractions = (self._positions - starts[self._items]) / lengths[self._items]
        fractions = fractions.clip(0, 1 - 1e-7)
        correlations = self._fit_split_correlations(fractions, 2 - int(np.log2(resolution)))
        depths = (np.arange(1, len(correlations) + 1)[:, None] * (correlations > 0)).max(axis=0)
        keys = self._items + fractions
        # A node covers `width` from `left`, in the units of `keys`: its integer part is the item.
        left = np.flatnonzero(new_counts).astype(float)
        counts, leaves = new_counts[new_counts > 0], []
        for level in range(depths.max() + 1):
            width, groups = 0.5**level, self._groups[left.astype(np.int64)]
            low, middle, high = (keys.searchsorted(left + width * x) for x in (0, 0.5, 1))
            is_leaf = (depths[groups] <= level) | ((counts == 1) & (low == high))
            corners = left[is_leaf].repeat(counts[is_leaf])
            leaves.append(corners + width * (1 - 1e-7) * rng.random(len(corners)))
            if is_leaf.all():
                break
            left, counts, groups, low, middle, high = (
                column[~is_leaf] for column in (left, counts, groups, low, middle, high)
            )
            alpha = (1 / np.maximum(correlations[level, groups], 1e-9) - 1) / 2
            lower = rng.binomial(counts, rng.beta(alpha + middle - low, alpha + high - middle))
            counts = np.column_stack([lower, counts - lower]).ravel()
            left = np.add.outer(left, [0, width / 2]).ravel()[counts > 0]
            counts = counts[counts > 0]
        items = np.arange(len(new_counts)).repeat(new_counts)
        fractions = np.sort(np.concatenate(leaves)) - items
        return np.asarray(starts[items] + fractions * lengths[items])

    def _sample_concentrations(self, rng: np.random.Generator) -> Array:
        """Draw each item's Dirichlet concentration over cells: low if its demand is local."""
        keys, counts = np.unique(
            self._items.astype(np.int64) << 32 | self._cells, return_counts=True
        )
        shares = (np.bincount(self._cells) / len(self._cells))[keys & 0xFFFFFFFF]
        repeated = np.flatnonzero(self._counts > 1)
        log_likelihoods = np.empty((len(repeated), len(_CONCENTRATION_GRID)))
        for column, concentration in enumerate(_CONCENTRATION_GRID):
            alphas = concentration * shares
            by_cell = special.gammaln(alphas + counts) - special.gammaln(alphas)
            log_likelihoods[:, column] = (
                np.bincount(keys >> 32, by_cell)[repeated]
                - special.gammaln(concentration + self._counts[repeated])
                + special.gammaln(concentration)
            )
        likelihoods = special.softmax(log_likelihoods, axis=1)
        concentrations = np.full(len(self._counts), _CONCENTRATION_GRID[-1])
        for group in np.unique(self._groups[repeated]):
            rows = np.flatnonzero(self._groups[repeated] == group)
            fitted = rng.permutation(rows)[:_MAX_FITTED_ITEMS]
            prior = fit_mixture(likelihoods[fitted], np.ones(len(fitted)), 500)
            columns = self._sample_posterior(rng, group, prior, likelihoods, rows)
            concentrations[self._groups == group] = _CONCENTRATION_GRID[columns]
        return concentrations

    def sample_cells(self, rng: np.random.Generator, new_counts: Array, base_cells: Array) -> Array:
        """Draw `new_counts` cells for each item in turn, from a Pólya urn of its visits' cells.

        `base_cells` has a draw from the base distribution for each new visit.
        """
        if self._cells.min() == self._cells.max():
            return base_cells
        concentrations = self._sample_concentrations(rng)
        items = np.arange(len(new_counts)).repeat(new_counts)
        indices, offsets = np.arange(len(items)), compute_offsets(new_counts)[items]
        recorded_counts = self._counts[items]
        urn_sizes = recorded_counts + indices - offsets
        draws = rng.random(len(items)) * (urn_sizes + concentrations[items])
        draws = draws.astype(np.int64)
        recorded_cells = self._cells.take(self._offsets[items] + draws, mode="clip")
        cells = np.where(draws < recorded_counts, recorded_cells, base_cells)
        copies_new_visit = (recorded_counts <= draws) & (draws < urn_sizes)
        parents = np.where(copies_new_visit, offsets + draws - recorded_counts, indices)
        while not np.array_equal(grandparents := parents[parents], parents):
            parents = grandparents
        return np.asarray(cells[parents])
