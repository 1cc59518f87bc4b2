"""Splits a run's requests into the `Period` objects that predictors receive."""

from typing import cast

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.units import SECOND
from edgesim.kernel.requests import NO_REQUESTS, Requests
from edgesim.plugins.api.period import Catalogue, Period
from edgesim.workloads.entities import CausalView
from edgesim.workloads.workload import RequestStream

_EMPTY_REQUESTS = Requests.concatenate([])


class PeriodReader:
    """Reads the requests in order. A `Period` holds only copies of data from before its end."""

    def __init__(self, demand: RequestStream, cell_count: int, period_ns: int) -> None:
        self._demand, self._cell_count, self._period_ns = demand, cell_count, period_ns
        self._item_view = CausalView(demand.items, demand.content.sizes)
        self._user_view = CausalView(demand.users)
        # A second pass over the stream is cheaper than buffering what the kernel has read.
        self._chunks = demand.iterate_chunks()
        self._chunk = NO_REQUESTS
        self._chunk_offset = 0
        self._read_count = 0
        self._has_writes = demand.accesses.has_writes

    def peek_request_time(self) -> int | None:
        """Return the time in nanoseconds of the first unread request, or None if none is left."""
        while self._chunk_offset == len(self._chunk.times_ns):
            if (chunk := next(self._chunks, None)) is None:
                return None
            self._chunk, self._chunk_offset = chunk, 0
        return int(self._chunk.times_ns.item(self._chunk_offset))

    def read_period(self, index: int, end_ns: int, *, with_expected: bool = False) -> Period:
        """Return the unread cacheable reads before `end_ns` as period `index`.

        `with_expected` adds the true mean request counts, if the workload has them.
        """
        demand, start_ns = self._demand, index * self._period_ns
        first_row = self._read_count
        requests, context = self._read_requests(end_ns)
        if demand.content.cacheable_count < len(demand.content.sizes) or self._has_writes:
            is_cacheable = requests.items < demand.content.cacheable_count
            if self._has_writes:
                accesses = demand.accesses.select_rows(slice(first_row, self._read_count))
                is_cacheable &= accesses.mark_reads()
            requests = Requests(*(column[is_cacheable] for column in requests))
            context = {name: column[is_cacheable] for name, column in context.items()}
        catalogue = cast("Catalogue", self._item_view.advance_to(end_ns))
        users, expected = self._user_view.advance_to(end_ns), None
        if with_expected and demand.compute_means:
            expected = demand.compute_means(start_ns, end_ns)[..., : len(catalogue)]
        start_s, end_s = start_ns / SECOND, end_ns / SECOND
        return Period(
            index, start_s, end_s, self._cell_count, catalogue, users, requests, context, expected
        )

    def get_known_sizes(self, period: Period, now_ns: int) -> Array:
        """Return the sizes of the items that are known at `now_ns`.

        During a federated round, caches admit items that the catalogue of `period` lacks.
        """
        known_at_ns, item_count = self._demand.items.known_at_ns, len(period.catalogue)
        if item_count == len(known_at_ns) or known_at_ns.item(item_count) >= now_ns:
            return period.catalogue.sizes
        return self._demand.content.sizes[: known_at_ns.searchsorted(now_ns)].copy()

    def _read_requests(self, end_ns: int) -> tuple[Requests, dict[str, Array]]:
        """Return copies of the unread requests before `end_ns`, and of their context columns."""
        parts = []
        while (time_ns := self.peek_request_time()) is not None and time_ns < end_ns:
            start, stop = self._chunk_offset, int(self._chunk.times_ns.searchsorted(end_ns))
            parts.append([column[start:stop] for column in self._chunk])
            self._chunk_offset = stop
        if len(parts) == 1:  # The common case, and much faster than concatenation.
            requests = Requests._make([column.copy() for column in parts[0]])
        else:
            requests = (
                Requests.concatenate(map(Requests._make, parts)) if parts else _EMPTY_REQUESTS
            )
        rows = slice(self._read_count, self._read_count + len(requests.times_ns))
        self._read_count = rows.stop
        context = self._demand.context
        return requests, {name: np.array(column[rows]) for name, column in context.items()}
