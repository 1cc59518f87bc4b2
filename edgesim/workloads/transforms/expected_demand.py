"""The true mean request counts of a transformed synthetic workload, for the policy `ideal`."""

import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.geography.mobility import Locator
from edgesim.workloads.synthetic.request_generator import (
    RequestGenerator,
    UserBinning,
    compute_popularity,
    iterate_slots,
)
from edgesim.workloads.transforms.crowds import RateSurge, VisitorCrowd
from edgesim.workloads.transforms.index_remapper import IndexRemapper
from edgesim.workloads.workload import RequestStream

if TYPE_CHECKING:
    from edgesim.workloads.transforms.transformed_source import TransformedReplication

# A moving user counts at the position in the middle of each such interval.
_SNAPSHOT_INTERVAL_NS = 10 * units.MINUTE


def find_item_by_rank(stream: RequestStream, rank: int, time_ns: int) -> int:
    """Return the item with the 1-based popularity `rank` among those released by `time_ns`."""
    assert stream.rate_modulator
    known_count = max(int(stream.items.known_at_ns.searchsorted(time_ns, "right")), 1)
    slot = next(iterate_slots(time_ns, time_ns + _SNAPSHOT_INTERVAL_NS))
    shares = compute_popularity(stream.rate_modulator.create_generator(), *slot)[:known_count]
    return int(np.argsort(-shares, stable=True)[min(rank, known_count) - 1])


class ExpectedDemand:
    def __init__(self, replication: TransformedReplication, item_remapper: IndexRemapper) -> None:
        self._replication, self._item_remapper = replication, item_remapper
        self._source, base = replication.source, replication.base_stream
        assert base.compute_means
        assert base.rate_modulator
        self._compute_base_means, self._modulator = base.compute_means, base.rate_modulator
        geography = self._source.geography
        boundaries_ns = geography.outages.boundaries_ns.tolist() if geography else []
        for crowd in self._source.crowds:
            boundaries_ns += [crowd.start_ns, crowd.stop_ns]
        self._boundaries_ns = np.unique(boundaries_ns)

    @cached_property
    def _generator(self) -> RequestGenerator:
        return self._modulator.create_generator()

    @cached_property
    def _locators(self) -> list[Locator]:
        return self._replication.create_locators()

    @cached_property
    def _is_uniform_over_cells(self) -> bool:
        """Whether all cells have the same popularity, wherever the users are."""
        is_unchanged = not (self._source.crowds or self._replication.item_shifts.any())
        return is_unchanged and self._compute_base_means(0, 1).ndim == 1

    def _iterate_slots(self, start_ns: int, stop_ns: int) -> Iterator[tuple[int, int]]:
        """Split an interval into slots within which no crowd or outage starts or stops."""
        is_inside = (start_ns < self._boundaries_ns) & (self._boundaries_ns < stop_ns)
        cuts_ns = [start_ns, *self._boundaries_ns[is_inside].tolist(), stop_ns]
        for interval in itertools.pairwise(cuts_ns):
            for slot in self._modulator.iterate_constant_slots(*interval):
                if self._source.has_mobility:
                    yield from iterate_slots(*slot, _SNAPSHOT_INTERVAL_NS)
                else:
                    yield slot

    def _compute_user_means(self, start_ns: int, stop_ns: int) -> Array:
        """Return the mean request counts of the base's users, by cell and item."""
        replication, generator = self._replication, self._generator
        home_cells, cell_count = generator.home_cells, self._source.cell_count
        users = np.arange(len(home_cells), dtype=np.uint32)
        times_ns = np.full(len(users), (start_ns + stop_ns) // 2)
        cells, points = replication.locate_users(self._locators, times_ns, home_cells, users)
        surge_factors = np.ones(cell_count)
        for crowd in self._source.crowds:
            if isinstance(crowd, RateSurge) and crowd.start_ns <= start_ns < crowd.stop_ns:
                surge_factors[crowd.cells] += crowd.rate_factor
        cell_means = generator.compute_cell_means(start_ns, stop_ns)
        load_factors = self._modulator.compute_rate_factors(cell_means, start_ns, stop_ns)
        # There is a bin for each distinct item shift and serving cell.
        shifts, shift_indices = np.unique(replication.item_shifts, return_inverse=True)
        bins, _ = replication.apply_outages(times_ns, cells, users, points, needs_airtimes=False)
        bins = bins.astype(int)
        if replication.user_groups is not None:
            bins += cell_count * shift_indices[replication.user_groups]
        weights = load_factors[home_cells] * surge_factors[cells]
        binning = UserBinning(bins, cell_count * len(shifts), weights)
        tables = np.split(generator.compute_item_means(start_ns, stop_ns, binning), len(shifts))
        pairs = zip(tables, shifts, strict=True)
        return np.asarray(sum(np.roll(table, int(shift), axis=1) for table, shift in pairs))

    def _compute_visitor_means(self, crowd: VisitorCrowd, start_ns: int, stop_ns: int) -> Array:
        """Return the mean request count of the visitors in each cell."""
        visitors, arrivals = np.arange(crowd.visitor_count), crowd.arrivals
        cells, points = self._replication.locate_visitors(crowd)
        cells, _ = self._replication.apply_outages(
            np.full(len(visitors), start_ns), cells, visitors, points, needs_airtimes=False
        )
        mean_count = arrivals.compute_mean_count(stop_ns) - arrivals.compute_mean_count(start_ns)
        visitor_counts = np.bincount(cells, minlength=self._source.cell_count)
        return np.asarray(visitor_counts * mean_count / len(visitors))

    def compute_means(self, start_ns: int, stop_ns: int) -> Array:
        """Return the mean request counts by cell and item, or by item if all cells are alike."""
        if self._is_uniform_over_cells:
            return self._compute_base_means(start_ns, stop_ns)
        base_items = slice(len(self._replication.base_stream.content.sizes))
        means = np.zeros((self._source.cell_count, len(self._item_remapper.table.ids)))
        for slot in self._iterate_slots(start_ns, stop_ns):
            means[:, base_items] += self._compute_user_means(*slot)
            for crowd in self._source.visitor_crowds:
                if not crowd.start_ns <= slot[0] < crowd.stop_ns:
                    continue
                cell_means = self._compute_visitor_means(crowd, *slot)
                if (item := self._replication.target_items.get(crowd.name)) is None:
                    popularity = compute_popularity(self._generator, *slot)
                    means[:, base_items] += np.outer(cell_means, popularity)
                else:
                    means[:, item] += cell_means
        final_indices = self._item_remapper.remap_indices(np.arange(means.shape[1]))
        return means.take(np.argsort(final_indices), axis=1)
