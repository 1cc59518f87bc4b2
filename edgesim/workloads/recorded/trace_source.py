"""An indexed trace as a source of requests."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.columns import Column, iterate_chunks, load_column, slice_column
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.config.events import FlashCrowdEvent
from edgesim.kernel.accesses import PLAIN_READS, Accesses
from edgesim.kernel.requests import Requests
from edgesim.kernel.store_factory import ItemSizes
from edgesim.workloads.arrivals import CHUNK_SIZE, ArrivalProcess
from edgesim.workloads.entities import EntityTable
from edgesim.workloads.recorded.trace_items import TraceItems
from edgesim.workloads.workload import BaseSource, RequestStream, TargetItem

_POPULARITY_WINDOW = 100_000  # The latest requests, which define a trace's current popularity.
_MAX_FOLLOW_UP_NS = 10 * units.SECOND  # From a recorded request to the extra ones that it causes.


class RequestColumns(NamedTuple):
    """The columns of `Requests`, which may be in temporary files."""

    times_ns: Column
    cells: Column
    items: Column
    users: Column

    def slice_rows(self, rows: slice) -> RequestColumns:
        return RequestColumns(*(slice_column(column, rows) for column in self))


class _TraceResampler(NamedTuple):
    """Samples from the trace's past only, so that no user or item becomes known earlier."""

    requests: RequestColumns

    def _sample_recent_items(self, rng: np.random.Generator, past_counts: Array) -> Array:
        rows = rng.integers(np.maximum(past_counts - _POPULARITY_WINDOW, 0), past_counts)
        return np.asarray(self.requests.items[rows])

    def sample_requests(
        self, rng: np.random.Generator, start_ns: int, stop_ns: int, rate_factor: float
    ) -> Iterator[Requests]:
        times_ns, cells, _, users = self.requests
        first, last = times_ns.searchsorted(start_ns), times_ns.searchsorted(stop_ns)
        cuts_ns = times_ns[first : last : max(int(CHUNK_SIZE / (rate_factor + 1)), 1)]
        cuts_ns = (cuts_ns // units.SECOND * units.SECOND).clip(start_ns)
        cuts_ns = np.union1d(cuts_ns, [start_ns, stop_ns])
        for begin_ns, end_ns in itertools.pairwise(cuts_ns.tolist()):
            rows = np.arange(*times_ns.searchsorted([begin_ns - _MAX_FOLLOW_UP_NS, end_ns - 1]))
            low_ns = (times_ns[rows] + 1).clip(begin_ns)
            high_ns = (times_ns[rows] + 1 + _MAX_FOLLOW_UP_NS).clip(max=end_ns)
            counts = rng.poisson(rate_factor * (high_ns - low_ns) / _MAX_FOLLOW_UP_NS)
            parents = np.arange(len(rows)).repeat(counts)
            new_times_ns = rng.integers(low_ns[parents], high_ns[parents])
            order = np.argsort(new_times_ns, stable=True)
            rows = rows[parents[order]]
            items = self._sample_recent_items(rng, rows + 1)
            yield Requests(new_times_ns[order], cells[rows], items, users[rows])

    def sample_items(
        self, rng: np.random.Generator, arrivals: ArrivalProcess
    ) -> Iterator[tuple[Array, Array]]:
        for times_ns in arrivals.sample_times(rng):
            past_counts = self.requests.times_ns.searchsorted(times_ns, "right")
            yield times_ns, self._sample_recent_items(rng, past_counts)


def _select_first_values(users: Column, values: Column, user_count: int) -> Array:
    """Return each user's first value that is not missing. `users` has each value's user."""
    first_values, has_value = np.full(user_count, np.nan, object), np.zeros(user_count, bool)
    for chunk_users, chunk_values in iterate_chunks(users, values):
        rows = np.flatnonzero(pd.notna(chunk_values) & ~has_value[chunk_users])
        new_users, first_indices = np.unique(chunk_users[rows], return_index=True)
        first_values[new_users] = np.asarray(chunk_values[rows[first_indices]], object)
        has_value[new_users] = True
    return first_values


@dataclass(frozen=True)
class TraceSource(BaseSource):
    columns: RequestColumns
    items: TraceItems
    users: EntityTable
    context: Mapping[str, Column]  # Extra columns, by request. They may extend past `columns`.
    end_ns: int
    accesses: Accesses = PLAIN_READS

    def create_stream(self, replication: int, activity: Array | float = 1.0) -> RequestStream:  # noqa: ARG002
        # Copies: a worker maps its arrays read-only, and Numba would compile again for those.
        return RequestStream(
            content=ItemSizes(
                np.array(self.items.content.sizes), self.items.content.cacheable_count
            ),
            bitrates=np.array(self.items.bitrates),
            items=self.items.table,
            users=self.users,
            iterate_chunks=self._iterate_chunks,
            context=self.context,
            accesses=self.accesses._replace(table=np.array(self.accesses.table)),
            sampler=_TraceResampler(self.columns),
        )

    def _iterate_chunks(self) -> Iterator[Requests]:
        for chunk in iterate_chunks(*self.columns, chunk_rows=CHUNK_SIZE):
            yield Requests(*map(np.array, chunk))

    @property
    def request_count(self) -> int:
        return len(self.columns.times_ns)

    @property
    def requests(self) -> Requests:
        """All requests. Each access reads the columns that are not in memory."""
        return Requests(*map(load_column, self.columns))

    def load_columns(self) -> TraceSource:
        """Return this source with all its rows in memory."""
        return replace(
            self,
            columns=RequestColumns(*self.requests),
            context={name: load_column(values) for name, values in self.context.items()},
            accesses=self.accesses.select_rows(slice(None)),
        )

    @property
    def user_count(self) -> int:
        return len(self.users.ids)

    @property
    def user_ids(self) -> Array:
        return self.users.ids

    @property
    def mean_rate(self) -> float:
        return self.request_count / self.end_ns * units.SECOND

    @property
    def user_column_names(self) -> list[str]:
        return [*self.users.features.columns, "user", *self.context]

    def get_user_column(self, name: str) -> Array:
        features = self.users.features
        if name in features.columns:
            values = features.rows[:, features.columns.index(name)]
            return _select_first_values(features.entity_indices, values, self.user_count)
        if name == "user":
            return self.user_ids
        return _select_first_values(self.columns.users, self.context[name], self.user_count)

    def _find_item_by_rank(self, rank: int, time_ns: int) -> int:
        past_count = int(self.columns.times_ns.searchsorted(time_ns, "right"))
        recent = self.columns.items[max(past_count - _POPULARITY_WINDOW, 0) : past_count]
        items, counts = np.unique(recent[recent < len(self.items.table.ids)], return_counts=True)
        if rank > len(items):
            raise InputError(
                f"`rank` is {rank:,}, but only {len(items):,} items have recent requests at `at`. "
                "Lower it.",
                ErrorCode.INVALID_VALUE,
            )
        return int(items[np.argsort(-counts, stable=True)[rank - 1]])

    def resolve_item(self, event: FlashCrowdEvent) -> TargetItem:
        if event.rank:
            return TargetItem(item_index=self._find_item_by_rank(event.rank, event.at))
        table = self.items.table
        if not len(versions := np.flatnonzero(table.ids == event.item)):
            raise InputError(
                f"unknown item {quote_value(event.item)}. Use an id of the trace, such as "
                f"{quote_value(table.ids[0])}, or omit `item` to create a new one.",
                ErrorCode.UNKNOWN_NAME,
            )
        if not len(known_versions := versions[table.known_at_ns[versions] <= event.at + 1]):
            raise InputError(
                f"the item {quote_value(event.item)} is neither requested nor released by `at`. "
                "Start the event later, or omit `item` to create a new one.",
                ErrorCode.INVALID_VALUE,
            )
        return TargetItem(item_index=int(known_versions[-1]))
