"""The true popularity of a workload plug-in, as the policy `ideal` and the transforms use it."""

from functools import cached_property

import numpy as np
lazy from scipy import sparse

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.errors import PluginError
from edgesim.kernel.requests import Requests
from edgesim.workloads.plugin.generator_pass import (
    GeneratorPass,
    PluginReplication,
    attribute_errors,
)
from edgesim.workloads.synthetic.request_generator import UserBinning, iterate_slots

_SAMPLING_INTERVAL_NS = units.MINUTE  # Added requests have a constant rate within each.


class PluginDemandModel:
    """A `RequestGenerator` that divides a cell's expected requests equally among its users."""

    def __init__(self, replication: PluginReplication, known_at_ns: Array) -> None:
        self._replication, self._known_at_ns = replication, known_at_ns
        self._means_pass: GeneratorPass | None = None
        self._interval_ns, self._means = (0, 0), np.zeros(len(known_at_ns))

    @cached_property
    def _sampling_pass(self) -> GeneratorPass:
        return GeneratorPass(self._replication)

    @cached_property
    def home_cells(self) -> Array:
        replication = self._replication
        return replication.get_home_cells(np.arange(replication.user_count, dtype=np.uint32))

    def compute_means(self, start_ns: int, stop_ns: int) -> Array:
        """Return the mean request counts by item, or by cell and item, as the plug-in does."""
        if (start_ns, stop_ns) != self._interval_ns:
            if not self._means_pass or start_ns < self._means_pass.start_ns:
                self._means_pass = GeneratorPass(self._replication)
            parts = (means for *_, means in self._means_pass.iterate_means(start_ns, stop_ns))
            total = next(parts, np.zeros(len(self._known_at_ns)))
            for means in parts:
                with attribute_errors(self._replication.factory.spec, "compute_expected_requests"):
                    if means.shape != total.shape:
                        raise PluginError(f"returned the shapes {total.shape} and {means.shape}")
                total += means
            self._interval_ns, self._means = (start_ns, stop_ns), total
        return self._means.copy()

    @property
    def _cell_shares(self) -> Array:
        return self._replication.cell_user_counts / self._replication.user_count

    def compute_cell_means(self, start_ns: int, stop_ns: int) -> Array:
        means = self.compute_means(start_ns, stop_ns)
        return np.asarray(means.sum(axis=1) if means.ndim == 2 else self._cell_shares * means.sum())

    def compute_item_means(
        self, start_ns: int, stop_ns: int, binning: UserBinning | None = None
    ) -> Array:
        means, replication = self.compute_means(start_ns, stop_ns), self._replication
        if means.ndim == 1:
            shares = (
                binning.sum_by_bin(1 / replication.user_count) if binning else self._cell_shares
            )
            return np.outer(shares, means)
        if not binning:
            return means
        weights = binning.weights / replication.cell_user_counts[self.home_cells]
        indices, shape = (binning.bin_indices, self.home_cells), (binning.bin_count, len(means))
        return np.asarray(sparse.csr_array((weights, indices), shape) @ means)

    def _sample_origins(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Return `count` cells and users, distributed like those of the current span."""
        requests = self._sampling_pass.requests
        if self._replication.optional_columns and len(requests.users):
            rows = rng.integers(len(requests.users), size=count)
            return requests.cells[rows], requests.users[rows]
        users = self._replication.sample_users(rng, count)
        return self._replication.get_home_cells(users), users

    def sample_slot(
        self, rng: np.random.Generator, start_ns: int, stop_ns: int, rate_factor: float
    ) -> Requests:
        parts = []
        for slot in iterate_slots(start_ns, stop_ns, _SAMPLING_INTERVAL_NS):
            for begin_ns, end_ns, means in self._sampling_pass.iterate_means(*slot):
                known_means = means[..., : self._known_at_ns.searchsorted(end_ns)]
                if not (count := rng.poisson(known_means.sum() * rate_factor)):
                    continue
                pairs = rng.choice(
                    known_means.size, count, p=known_means.ravel() / known_means.sum()
                )
                cells, items = np.divmod(pairs, known_means.shape[-1])
                if means.ndim == 2:
                    users = self._replication.sample_cell_users(rng, cells)
                else:
                    cells, users = self._sample_origins(rng, count)
                times_ns = rng.integers(self._known_at_ns[items].clip(begin_ns), end_ns)
                order = np.argsort(times_ns)
                indices = (column[order].astype(np.uint32) for column in (cells, items, users))
                parts.append(Requests(times_ns[order], *indices))
        return Requests.concatenate(parts)
