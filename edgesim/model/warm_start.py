"""Chooses how much of the demand before a run brings each cache to its steady state."""

import math
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
lazy from scipy.optimize import brentq

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.kernel.engine import CopyRule
from edgesim.kernel.policies.table import POLICY_MODULES
from edgesim.kernel.requests import Requests
from edgesim.kernel.store_factory import CacheSpec
from edgesim.model.policy_config import CachePolicy, PolicyConfig
from edgesim.topology.builder import Topology
from edgesim.workloads.history import DemandHistory
from edgesim.workloads.workload import RequestStream
lazy from edgesim.model.video.segment_history import describe_segment_demand

MAX_HISTORY_NS = 365 * units.DAY
MAX_HISTORY_REQUESTS = 2 * 10**9
MAX_OFFLINE_HISTORY_REQUESTS = 10**8
# The history that a policy needs, as a multiple of the requests that first fill its cache.
FILL_COUNTS = {"lru": 1.2, "planned": 1.2, "fifo": 3, "random": 3}
DEFAULT_FILL_COUNT = 50  # Policies that learn frequencies converge slowly.
_SELECTIVE_SLOWDOWN = 10
_UPPER_TIER_FILL_COUNT = 2  # The minimum for a cache whose requests another cache filters.
# A cache that holds all items is warm once this share of requests is for items that it lacks.
_RESIDUAL_MISS_RATIO = 0.002
_POPULARITY_BIN_COUNT = 2000
_SAMPLE_REQUESTS_PER_CELL = 500


class FillModel:
    """The distinct items in a number of independent requests, by Che's approximation."""

    def __init__(self, popularity: Array, sizes: Array, counts: Array | None = None) -> None:
        """`popularity` is the mean number of lookups of each item for one request.

        With `counts`, each row stands for that many equal items.
        """
        is_requested = popularity > 0
        popularity, sizes = popularity[is_requested], sizes[is_requested]
        counts = np.ones(len(sizes)) if counts is None else counts[is_requested]
        logs = np.log(popularity)
        scale = _POPULARITY_BIN_COUNT / (np.ptp(logs) + 1 if len(logs) else 1)
        bins = ((logs - logs.min(initial=0)) * scale).astype(int)
        self._item_counts, self._bytes = (
            np.bincount(bins, counts),
            np.bincount(bins, sizes * counts),
        )
        self._lookups = np.bincount(bins, popularity * counts)
        self.max_request_count = MAX_HISTORY_REQUESTS / max(self._lookups.sum().round(), 1)
        self._popularity = self._lookups / self._item_counts.clip(1)

    def _solve_request_count(self, weights: Array, target: float) -> float:
        """Return the request count at which the requested items have the total weight `target`."""
        if not 0 < target < weights.sum():
            return math.inf if target > 0 else 0.0

        def compute_excess(log_count: float) -> float:
            return float(-weights @ np.expm1(-self._popularity * math.exp(log_count)) - target)

        return math.exp(brentq(compute_excess, -100, 100)) if compute_excess(100) > 0 else math.inf

    def count_requests(self, spec: CacheSpec, fill_count: float, slowdown: float) -> float:
        """Return the requests that fill a cache `fill_count` times, or fetch nearly all items."""
        weights = self._item_counts if spec.counts_items else self._bytes
        filling_count = self._solve_request_count(weights, spec.capacity)
        complete_count = self._solve_request_count(
            self._lookups, self._lookups.sum() * (1 - _RESIDUAL_MISS_RATIO)
        )
        return min(max(fill_count, slowdown) * filling_count, slowdown * complete_count)


def _get_slowdown(policy: CachePolicy, copy_rule: CopyRule) -> float:
    """Return the factor by which a cache that is not offered every miss fills more slowly."""
    is_selective = policy.admission_spec or copy_rule != CopyRule()
    return _SELECTIVE_SLOWDOWN / (copy_rule.probability or 1) if is_selective else 1


def _measure_cell_shares(history: DemandHistory, cell_count: int) -> Array:
    sample_count = np.array(_SAMPLE_REQUESTS_PER_CELL * cell_count)
    duration_ns = min(float(history.cycle.compute_durations_ns(sample_count)), MAX_HISTORY_NS)
    counts = np.zeros(cell_count)
    for chunk in history.iterate_chunks(math.ceil(duration_ns)):
        counts += np.bincount(chunk.cells, minlength=cell_count)
    return np.asarray(counts / (counts.sum() or 1))


class WarmStart:
    """The part of `history` that each cell's route needs.

    Attributes:
        is_truncated: Whether a limit ends the history before every cache is warm.
    """

    def __init__(
        self,
        history: DemandHistory,
        fill_model: FillModel,
        topology: Topology,
        config: PolicyConfig,
        specs: Sequence[CacheSpec],
    ) -> None:
        self._history, cell_count = history, len(topology.cell_nodes)
        shares = np.zeros(len(specs))  # Of all requests, by the cache that they can reach.
        shares[:cell_count] = _measure_cell_shares(history, cell_count)
        next_hops, routes = topology.core.compute_next_hops(), []
        for cell, first_node in enumerate(topology.cell_nodes):
            route, node = [cell], first_node
            while node != topology.core.origin_index:
                route.append(cell_count + node)
                node = next_hops[node]
            shares[route[1:]] += shares[cell]
            routes.append([index for index in route if specs[index].capacity and shares[cell]])
        count_requests, totals = cache(fill_model.count_requests), np.zeros(cell_count)
        for cell, route in enumerate(routes):
            for tier, index in enumerate(route):
                policy = config.cell_policy if index < cell_count else config.core_policy
                fill_count = FILL_COUNTS.get(POLICY_MODULES[policy.policy_id], DEFAULT_FILL_COUNT)
                fill_count = max(fill_count, _UPPER_TIER_FILL_COUNT if tier else 0)
                slowdown = _get_slowdown(policy, config.copy_rule)
                request_count = count_requests(specs[index], fill_count, slowdown) / shares[index]
                totals[cell] = max(totals[cell], request_count)
        max_count = fill_model.max_request_count
        if config.cell_policy.sees_future:  # It keeps the history in memory.
            max_count *= MAX_OFFLINE_HISTORY_REQUESTS / MAX_HISTORY_REQUESTS
        durations_ns = history.cycle.compute_durations_ns(totals.clip(0, max_count))
        self.is_truncated = bool(totals.max() > max_count or durations_ns.max() > MAX_HISTORY_NS)
        self._starts_ns = -np.ceil(durations_ns.clip(0, MAX_HISTORY_NS)).astype(np.int64)

    def iterate_chunks(self) -> Iterator[Requests]:
        latest_start_ns = self._starts_ns.max()
        for chunk in self._history.iterate_chunks(-int(self._starts_ns.min())):
            if len(chunk.times_ns) and chunk.times_ns[0] < latest_start_ns:
                yield chunk.select_rows(chunk.times_ns >= self._starts_ns[chunk.cells])
            else:
                yield chunk


def create_warm_start(
    demand: RequestStream,
    topology: Topology,
    config: PolicyConfig,
    specs: Sequence[CacheSpec],
    quality_shares: Array | None,
) -> WarmStart:
    assert demand.history
    popularity = demand.history.compute_popularity()
    if demand.video and quality_shares is not None:
        fill_model = FillModel(*describe_segment_demand(demand.video, popularity, quality_shares))
    else:
        fill_model = FillModel(popularity, demand.content.sizes[: len(popularity)])
    return WarmStart(demand.history, fill_model, topology, config, specs)
