"""The request stream of a base workload under sites, user groups and demand events."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from edgesim.common import seeds
from edgesim.common.arrays import Array
from edgesim.common.columns import Column, load_column
from edgesim.common.units import SECOND, WEEK_S
from edgesim.geography.cell_association import CellAssociation, Geography
from edgesim.geography.mobility import Locator
from edgesim.kernel.accesses import Accesses
from edgesim.kernel.requests import Requests
from edgesim.workloads.access_sampling import sample_access_codes
from edgesim.workloads.arrivals import RequestSampler
from edgesim.workloads.history import DemandHistory
from edgesim.workloads.transforms.crowds import Crowd, RateSurge, VisitorCrowd
from edgesim.workloads.transforms.expected_demand import ExpectedDemand, find_item_by_rank
from edgesim.workloads.transforms.index_remapper import IndexRemapper, insert_items
from edgesim.workloads.transforms.stream_merge import ColumnChunk, merge_streams
from edgesim.workloads.transforms.user_groups import UserGroups
from edgesim.workloads.transforms.viewer_locator import create_viewer_mobility
from edgesim.workloads.workload import BaseSource, RequestStream

_VISITOR_GROUP_NAME = "visitors"
_WEEK_NS = WEEK_S * SECOND


@dataclass(frozen=True, kw_only=True)
class TransformedSource:
    base: BaseSource
    seed: int
    is_trace: bool
    cell_count: int
    cell_indices: Array | None  # The index of each of the base's cells. None is the identity.
    new_item_bitrate: float
    geography: Geography | None
    groups: UserGroups | None
    crowds: Sequence[Crowd]  # Sorted by start.

    @property
    def has_mobility(self) -> bool:
        return bool(self.geography and self.geography.mobility_models)

    @cached_property
    def visitor_crowds(self) -> list[VisitorCrowd]:
        return [crowd for crowd in self.crowds if isinstance(crowd, VisitorCrowd)]

    @property
    def new_item_crowds(self) -> list[VisitorCrowd]:
        return [crowd for crowd in self.visitor_crowds if crowd.new_item_bytes]

    @property
    def group_names(self) -> list[str]:
        if not self.groups:
            return []
        visitor_names = [_VISITOR_GROUP_NAME] if self.visitor_crowds else []
        return list(dict.fromkeys(self.groups.names + visitor_names))

    def create_stream(self, replication: int) -> RequestStream:
        return TransformedReplication(self, replication).create_stream()


class TransformedReplication:
    """The state of one replication. Users and items keep provisional indices until the merge.

    Its chunks have the columns of `Requests`, followed by the airtimes and the home cells.
    """

    def __init__(self, source: TransformedSource, replication: int) -> None:
        self.source, self._replication = source, replication
        self.user_groups, self.association = None, None
        if source.groups:
            self.user_groups = source.groups.sample_assignment(self._create_rng("groups"))
        if source.geography:
            self.association = CellAssociation(source.geography, self._create_rng, self.user_groups)

    def _create_rng(self, stream_name: str) -> np.random.Generator:
        # A trace's confidence intervals rely on its replications having the same requests.
        replication = 0 if self.source.is_trace else self._replication
        return seeds.create_rng(self.source.seed, replication, f"situation/{stream_name}")

    @cached_property
    def base_stream(self) -> RequestStream:
        groups = self.source.groups
        activities = np.array([group.activity for group in groups.settings] if groups else [1])
        activity = activities[self.user_groups] if np.ptp(activities) else 1.0
        return self.source.base.create_stream(self._replication, activity)

    @property
    def _sampler(self) -> RequestSampler:
        assert self.base_stream.sampler
        return self.base_stream.sampler

    @cached_property
    def item_shifts(self) -> Array:
        """Each group's offset to item indices. As ranks are shuffled, it gives a new ranking."""
        groups, item_count = self.source.groups, len(self.base_stream.content.sizes)
        is_shifted = [group.tastes == "own" for group in groups.settings] if groups else [False]
        shifts, count = np.zeros(len(is_shifted), np.uint32), sum(is_shifted)
        rng, choice_count = self._create_rng("tastes"), max(item_count - 1, 1)
        shifts[is_shifted] = 1 + rng.choice(choice_count, count, replace=count > choice_count)
        return shifts

    @cached_property
    def target_items(self) -> dict[str, int]:
        """The provisional item index of each flash crowd, by its name."""
        items, next_index = {}, len(self.base_stream.content.sizes)
        for crowd in self.source.visitor_crowds:
            item_index, rank, size_bytes = crowd.target or (None, None, None)
            if size_bytes:
                items[crowd.name], next_index = next_index, next_index + 1
            elif rank:
                items[crowd.name] = find_item_by_rank(self.base_stream, rank, crowd.start_ns)
            elif item_index is not None:
                items[crowd.name] = item_index
        return items

    def create_locators(self) -> list[Locator]:
        return self.association.create_locators() if self.association else []

    def locate_users(
        self, locators: list[Locator], times_ns: Array, base_cells: Array, users: Array
    ) -> tuple[Array, Array]:
        """Return the cells and points of `users`, whose home cells in the base are `base_cells`."""
        cell_indices = self.source.cell_indices
        home_cells = base_cells if cell_indices is None else cell_indices[base_cells]
        if self.association:
            return self.association.locate_users(locators, times_ns, home_cells, users)
        return home_cells, np.empty((len(home_cells), 0))

    def locate_visitors(self, crowd: VisitorCrowd) -> tuple[Array, Array]:
        """Return the cells and points of the visitors, who are spread evenly over the cells."""
        visitors = np.arange(crowd.visitor_count)
        cells = crowd.cells[visitors * len(crowd.cells) // crowd.visitor_count].astype(np.uint32)
        if not self.association:
            return cells, np.empty((len(cells), 0))
        context = self.association.context
        key = context.derive_key(f"{crowd.name}/spots")
        return cells, context.position_sampler.sample_positions(key, visitors, cells)

    def apply_outages(
        self, times_ns: Array, cells: Array, users: Array, points: Array, *, needs_airtimes: bool
    ) -> tuple[Array, Array]:
        if not self.association:
            return cells, np.zeros(len(times_ns))
        return self.association.apply_outages(
            times_ns, cells, users, points, needs_airtimes=needs_airtimes
        )

    def _shift_items(self, items: Array, users: Array) -> Array:
        if self.user_groups is None or not self.item_shifts.any():
            return items
        item_count = np.uint32(len(self.base_stream.content.sizes))
        return np.asarray((items + self.item_shifts[self.user_groups[users]]) % item_count)

    def _transform_history(
        self, history: DemandHistory, item_remapper: IndexRemapper, user_remapper: IndexRemapper
    ) -> DemandHistory:
        """Users move in the history as on the same weekdays of the run. It has no events."""

        def transform_chunks(chunks: Iterator[Requests], duration_ns: int) -> Iterator[Requests]:
            locators, offset_ns = self.create_locators(), -(-duration_ns // _WEEK_NS) * _WEEK_NS
            for times_ns, base_cells, items, users in chunks:
                cells, _ = self.locate_users(locators, times_ns + offset_ns, base_cells, users)
                yield Requests(
                    times_ns,
                    cells.astype(np.uint32, copy=False),
                    item_remapper.remap_indices(self._shift_items(items, users)),
                    user_remapper.remap_indices(users),
                )

        return replace(
            history.transform_chunks(transform_chunks),
            compute_popularity=lambda: item_remapper.insert_values(history.compute_popularity(), 0),
        )

    def _transform_chunks(
        self, chunks: Iterator[Requests], needs_airtimes: bool, kept_cells: Array | None = None
    ) -> Iterator[ColumnChunk]:
        """Transform requests by the base's users. `kept_cells` drops those made elsewhere."""
        locators = self.create_locators()
        for times_ns, home_cells, items, users in chunks:
            cells, points = self.locate_users(locators, times_ns, home_cells, users)
            if kept_cells is not None:
                is_kept = np.isin(cells, kept_cells, kind="table")
                times_ns, cells, items, users, points, home_cells = (
                    column[is_kept]
                    for column in (times_ns, cells, items, users, points, home_cells)
                )
            items = self._shift_items(items, users)
            cells, airtimes = self.apply_outages(
                times_ns, cells, users, points, needs_airtimes=needs_airtimes
            )
            yield times_ns, cells, items, users, airtimes, home_cells

    def _generate_surge(self, surge: RateSurge, needs_airtimes: bool) -> Iterator[ColumnChunk]:
        rng = self._create_rng(surge.name)
        chunks = self._sampler.sample_requests(
            rng, surge.start_ns, surge.stop_ns, surge.rate_factor
        )
        yield from self._transform_chunks(chunks, needs_airtimes, surge.cells)

    def _generate_visits(
        self, crowd: VisitorCrowd, first_user: int, needs_airtimes: bool
    ) -> Iterator[ColumnChunk]:
        rng, (visitor_cells, points) = self._create_rng(crowd.name), self.locate_visitors(crowd)
        if (item := self.target_items.get(crowd.name)) is None:
            chunks = self._sampler.sample_items(rng, crowd.arrivals)
        else:
            chunks = (
                (times_ns, np.full(len(times_ns), item, np.uint32))
                for times_ns in crowd.arrivals.sample_times(rng)
            )
        for times_ns, items in chunks:
            visitors = rng.integers(crowd.visitor_count, size=len(times_ns), dtype=np.uint32)
            cells, airtimes = self.apply_outages(
                times_ns,
                visitor_cells[visitors],
                visitors,
                points[visitors],
                needs_airtimes=needs_airtimes,
            )
            yield (
                times_ns,
                cells,
                items,
                visitors + np.uint32(first_user),
                airtimes,
                visitor_cells[visitors],
            )

    def _iterate_crowds(self, needs_airtimes: bool) -> Iterator[tuple[int, Iterator[ColumnChunk]]]:
        """Yield each crowd's start and its requests."""
        next_user = len(self.base_stream.users.ids)
        for crowd in self.source.crowds:
            if isinstance(crowd, RateSurge):
                yield crowd.start_ns, self._generate_surge(crowd, needs_airtimes)
            else:
                yield crowd.start_ns, self._generate_visits(crowd, next_user, needs_airtimes)
                next_user += crowd.visitor_count

    def merge_chunks(self, *, needs_airtimes: bool) -> Iterator[ColumnChunk]:
        """Return the base's and the crowds' requests, with provisional indices."""
        chunks = self._transform_chunks(self.base_stream.iterate_chunks(), needs_airtimes)
        if self.source.crowds:
            chunks = merge_streams([(0, chunks), *self._iterate_crowds(needs_airtimes)])
        return chunks

    def _generate_chunks(
        self, item_remapper: IndexRemapper, user_remapper: IndexRemapper, needs_airtimes: bool
    ) -> Iterator[tuple[Requests, Array]]:
        chunks = self.merge_chunks(needs_airtimes=needs_airtimes)
        for times_ns, cells, items, users, airtimes, _ in chunks:
            items, users = item_remapper.remap_indices(items), user_remapper.remap_indices(users)
            yield Requests(times_ns, cells, items, users), airtimes

    @cached_property
    def _base_rows(self) -> Array:
        """The index of each request in the base's stream, or -1 for an added one."""
        times_ns = np.concatenate([chunk.times_ns for chunk in self.base_stream.iterate_chunks()])
        added_ns = [chunk[0] for _, chunks in self._iterate_crowds(False) for chunk in chunks]
        insertion_points = times_ns.searchsorted(np.concatenate([times_ns[:0], *added_ns]), "right")
        return np.insert(np.arange(len(times_ns)), insertion_points, -1)

    def _build_context(self) -> Mapping[str, Column]:
        """Return the base's context columns, with a missing value for each added request."""
        context = self.base_stream.context
        if not (context and self.source.crowds):
            return context
        take_rows: Any = partial(pd.api.extensions.take, indices=self._base_rows, allow_fill=True)
        return {name: take_rows(load_column(values)) for name, values in context.items()}

    def _build_accesses(
        self, item_remapper: IndexRemapper, user_remapper: IndexRemapper
    ) -> Accesses:
        """Return the base's accesses. An added request reads its item as a recorded one does."""
        base = self.base_stream
        if base.accesses.is_plain or not self.source.crowds:
            return base.accesses
        chunks = self._generate_chunks(item_remapper, user_remapper, False)
        items = np.concatenate([chunk.items for chunk, _ in chunks])
        is_added = self._base_rows < 0
        codes = load_column(base.accesses.codes)[self._base_rows]
        reads = np.flatnonzero(~is_added)[base.accesses.mark_reads()]
        codes[is_added] = sample_access_codes(
            self._create_rng("accesses"), items[reads], codes[reads], items[is_added]
        )
        return base.accesses._replace(codes=codes)

    def create_stream(self) -> RequestStream:
        source, base, crowds = self.source, self.base_stream, self.source.visitor_crowds
        releases_ns = np.array([crowd.start_ns for crowd in source.new_item_crowds])
        uncacheable_count = len(base.content.sizes) - base.content.cacheable_count
        items = IndexRemapper(base.items, releases_ns, "new item", uncacheable_count)
        visitor_counts = [crowd.visitor_count for crowd in crowds]
        arrivals_ns = np.repeat([crowd.start_ns for crowd in crowds], visitor_counts or 0)
        users = IndexRemapper(base.users, arrivals_ns, "visitor")
        groups = self.user_groups
        if groups is not None and crowds:
            groups = users.insert_values(groups, source.group_names.index(_VISITOR_GROUP_NAME))
        sizes = [crowd.new_item_bytes for crowd in crowds if crowd.new_item_bytes]
        stream = insert_items(base, items, sizes, source.new_item_bitrate)
        if channel := self.association and self.association.channel:
            channel.validate_item_size(int(stream.content.sizes.max()))
        return replace(
            stream,
            users=users.table,
            iterate_chunks=lambda: (
                chunk for chunk, _ in self._generate_chunks(items, users, False)
            ),
            iterate_chunks_with_airtimes=partial(self._generate_chunks, items, users, True)
            if channel
            else None,
            context=self._build_context(),
            accesses=self._build_accesses(items, users),
            compute_means=ExpectedDemand(self, items).compute_means if base.compute_means else None,
            user_groups=groups,
            viewer_mobility=create_viewer_mobility(self),
            history=base.history and self._transform_history(base.history, items, users),
            sampler=None,
            rate_modulator=None,
        )
