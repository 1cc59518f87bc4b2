"""The input of a placement: one cell's expected requests, cache contents and traffic."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from edgesim.common.arrays import Array
from edgesim.plugins.api.video_outlook import VideoOutlook


class Usage(NamedTuple):
    """One cell's totals since the start of the run.

    Attributes:
        requested_bytes: The bytes that its users requested.
        backhaul_bytes: The bytes that crossed its backhaul.
        lru_bytes: `backhaul_bytes` under `lru`, or 0 without `Placement.needs_shadow_lru`.
        admitted: The number of items that the cache admitted.
        newcomers: Under `ranks_misses`, the number of items that were requested in a period for
            which they had no prediction.
        newcomers_repeated: The number of those that were requested again in the same period.
    """

    requested_bytes: int
    backhaul_bytes: int
    lru_bytes: int
    admitted: int
    newcomers: int
    newcomers_repeated: int


class TrafficTotals(NamedTuple):
    """The totals of all cells since the end of the warm-up, or during it since the start.

    Attributes:
        requested_bytes: The bytes that users requested.
        backhaul_bytes: The bytes that crossed the backhaul links.
        lru_bytes: `backhaul_bytes` under `lru`, or 0 without `Placement.needs_shadow_lru`.
        mean_size: The mean size of all requests so far, including the warm-up, in bytes.
        miss_bytes: `backhaul_bytes` without prefetches and federated learning.
        budget_bytes: The bytes that `Placement.get_backhaul_limit` allows so far, or infinity.
    """

    requested_bytes: int
    backhaul_bytes: int
    lru_bytes: int
    mean_size: float
    miss_bytes: int = 0
    budget_bytes: float = math.inf


class PrefetchCandidates(NamedTuple):
    """Prefetches for all cells, ordered by cell and then by descending merit.

    Attributes:
        cells: The cell index of each prefetch.
        items: The item index of each prefetch.
        merits: The break-even price of each prefetch, in hits per byte.
    """

    cells: Array
    items: Array
    merits: Array


class OutlookSource(Protocol):
    """The state of all cells at the start of a period."""

    period_index: int
    is_measuring: bool
    window: float
    sizes: Array
    counts_items: bool
    shared: dict[Any, Any]

    def get_capacity(self, cell: int) -> int: ...
    def get_neighbours(self, cell: int) -> Array: ...
    def select_best(self, cell: int, capacity: int) -> Array: ...
    def get_expected_requests(self, cell: int, items: Array) -> Array: ...
    def get_cached_items(self, cell: int) -> Array: ...
    def is_cached(self, cell: int, items: Array) -> Array: ...
    def get_usage(self, cell: int) -> Usage: ...
    def get_video_outlook(self, cell: int) -> VideoOutlook | None: ...
    def get_traffic_totals(self) -> TrafficTotals: ...
    def select_prefetch_candidates(self, byte_price: float) -> PrefetchCandidates: ...


class Outlook:
    """One cell's predictions and cache state, valid during one call of `Placement.plan`.

    edgesim creates it, as a view of `source`, the state of all cells.

    Attributes:
        cell: The cell's index.
        period: The index of the period that begins.
        measuring: Whether the warm-up has ended.
    """

    def __init__(self, source: OutlookSource, cell: int) -> None:
        self._source = source
        self.cell = cell
        self.period = source.period_index
        self.measuring = source.is_measuring

    def of(self, cell: int) -> Outlook:
        """Return the outlook of the cell with index `cell`, for the same period."""
        return Outlook(self._source, int(cell))

    @property
    def neighbours(self) -> Array:
        """The indices of the cells that can serve this cell's misses, nearest first."""
        return self._source.get_neighbours(self.cell)

    @property
    def shared(self) -> dict[Any, Any]:
        """A dict that all cells' placements share. It is emptied before each period's plans."""
        return self._source.shared

    @property
    def capacity(self) -> int:
        """The cache's capacity in this period: in bytes, or in items if it is sized in items."""
        return self._source.get_capacity(self.cell)

    @property
    def best(self) -> Array:
        """The items that fill the cache, by descending expected requests per weight."""
        return self._source.select_best(self.cell, self._source.get_capacity(self.cell))

    def select_best(self, capacity: int) -> Array:
        """Return `best` for a cache of `capacity`."""
        return self._source.select_best(self.cell, int(capacity))

    @property
    def video(self) -> VideoOutlook | None:
        """With video, where items are segments, their relation to the videos. Otherwise None."""
        return self._source.get_video_outlook(self.cell)

    @property
    def cached(self) -> Array:
        """The indices of the cached items."""
        return self._source.get_cached_items(self.cell)

    @property
    def usage(self) -> Usage:
        """This cell's totals since the start of the run."""
        return self._source.get_usage(self.cell)

    @property
    def window(self) -> float:
        """The value of `Plan.window` that would have performed best in recent periods."""
        return self._source.window

    @property
    def account(self) -> TrafficTotals:
        """The traffic totals of all cells."""
        return self._source.get_traffic_totals()

    def bargains(self, byte_price: float) -> PrefetchCandidates:
        """Return all cells' prefetches that have a net gain at `byte_price` hits per byte."""
        return self._source.select_prefetch_candidates(float(byte_price))

    def holds(self, items: ArrayLike) -> Array:
        """Return whether each of `items` is cached."""
        return self._source.is_cached(self.cell, np.array(items, np.uint32))

    def expected(self, items: ArrayLike) -> Array:
        """Return the expected requests for each of `items`, at this cell in this period."""
        return self._source.get_expected_requests(self.cell, np.array(items, np.uint32))

    def sizes(self, items: ArrayLike) -> Array:
        """Return the size of each of `items`, in bytes."""
        return self._source.sizes[np.asarray(items, np.intp)]

    def weights(self, items: ArrayLike) -> Array:
        """Return the capacity that each of `items` uses: its size, or 1 if capacity is in items."""
        sizes = self.sizes(items)
        return np.ones_like(sizes) if self._source.counts_items else sizes
