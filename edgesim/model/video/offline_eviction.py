"""Belady's rule for segments. Their requests depend on the cache, so no run knows them in advance.

The future is therefore that of the same run under LRU. It is exact where the players select the
same qualities at about the same times.
"""

import heapq
import math
from dataclasses import replace

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.units import SECOND
from edgesim.kernel.policies.table import PYTHON
from edgesim.model.policy_config import CachePolicy
from edgesim.plugins.api.base import EvictionPolicy
from edgesim.plugins.loader import PluginSpec


class FutureSegments:
    """A `LogSink` that keeps the time of each request, by cell and segment."""

    def __init__(self, slack_ns: int) -> None:
        """A request counts as pending until `slack_ns` after its time, since times may differ."""
        self._slack_ns = slack_ns
        self._batches: list[list[Array]] = []
        self._cells = self._keys = self._times_s = np.zeros(0, np.int64)

    def add_requests(self, rows: Array) -> None:
        self._batches.append([rows[name].copy() for name in ("cell", "segment_key", "time_ns")])

    def add_cache_events(self, rows: Array) -> None:
        pass

    def select_cell(self, cell: int) -> tuple[Array, Array]:
        """Return the keys of a cell's requests in order, and the times until which they pend."""
        if self._batches:
            cells, keys, times_ns = map(np.concatenate, zip(*self._batches, strict=True))
            order, self._batches = np.lexsort((times_ns, keys, cells)), []
            self._cells, self._keys = cells[order], keys[order]
            self._times_s = (times_ns[order] + self._slack_ns) / SECOND
        rows = slice(*self._cells.searchsorted([cell, cell + 1]))
        return self._keys[rows], self._times_s[rows]


class _FurthestNextRequest(EvictionPolicy):
    future: FutureSegments

    def start(self) -> None:
        self._keys, self._times_s = self.future.select_cell(self.context._source.cache_index)
        self._next_times_s: dict[int, float] = {}  # By cached segment.
        # Heaps of (time, segment), whose entries are stale unless `_next_times_s` agrees.
        self._earliest: list[tuple[float, int]] = []
        self._latest: list[tuple[float, int]] = []

    def insert(self, item: int, size: int) -> None:  # noqa: ARG002
        start, stop = self._keys.searchsorted([item, item + 1]).tolist()
        row = start + int(self._times_s[start:stop].searchsorted(self.now, "right"))
        self._next_times_s[item] = time_s = self._times_s.item(row) if row < stop else math.inf
        heapq.heappush_max(self._latest, (time_s, item))
        if row < stop:
            heapq.heappush(self._earliest, (time_s, item))

    def hit(self, item: int) -> None:
        pass

    def evict(self) -> int:
        while self._earliest and self._earliest[0][0] <= self.now:
            time_s, item = heapq.heappop(self._earliest)
            if self._next_times_s.get(item) == time_s:
                self.insert(item, 0)
        while True:
            time_s, item = heapq.heappop_max(self._latest)
            if self._next_times_s.get(item) == time_s:
                del self._next_times_s[item]
                return item


def create_offline_policy(policy: CachePolicy, future: FutureSegments) -> CachePolicy:
    """Return `policy`, which is `belady`, as a plug-in that reads `future`."""
    target = type("FurthestNextRequest", (_FurthestNextRequest,), {"future": future})
    return replace(policy, policy_id=PYTHON, plugin_spec=PluginSpec("belady", target=target))
