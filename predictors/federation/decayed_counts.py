"""Counts of the requested items at several half-lives, for a server's backtests."""

import copy
import weakref

import numpy as np

from edgesim.common.arrays import Array, pad_array

_MAX_LOG_SCALE = 60.0


class DecayedCounts:
    """A count for each requested item and each of `log_decays`, which are per period."""

    def __init__(self, log_decays: Array) -> None:
        self._log_decays = log_decays
        # The sorted items and their rows of `_counts`. Row 0 stays 0, for all other items.
        self._items, self._rows = (
            np.array([np.iinfo(np.int32).max], np.int32),
            np.zeros(1, np.int32),
        )
        # Each column is to be multiplied by exp(`_log_scales`).
        self._counts = np.zeros((1, len(log_decays)), np.float32)
        self._log_scales = np.zeros(len(log_decays))

    def add_requests(self, elapsed: int, items: Array, requests: Array) -> None:
        """Add `requests` for the sorted int32 `items`, `elapsed` periods after the last call."""
        self._log_scales += elapsed * self._log_decays
        if self._log_scales.min() < -_MAX_LOG_SCALE:
            rescaled = self._log_scales < -_MAX_LOG_SCALE / 2
            self._counts[:, rescaled] *= np.exp(self._log_scales[rescaled])
            self._log_scales[rescaled] = 0
        rows, row_count = self._find_rows(items), len(self._items)
        if len(new_items := items[rows == 0]):
            rows[rows == 0] = new_rows = np.arange(len(new_items)) + row_count
            indices = self._items.searchsorted(new_items)
            self._items = np.insert(self._items, indices, new_items)
            self._rows = np.insert(self._rows, indices, new_rows)
            if len(self._items) > len(self._counts):
                self._counts = pad_array(self._counts, [len(self._items) + row_count // 4, 0])
        increments = np.outer(requests, np.exp(-self._log_scales))
        self._counts[rows] = self._counts.take(rows, 0) + increments

    def get_counts(self, items: Array) -> Array:
        """Return half-life × item. Each row has a factor that depends only on the elapsed times."""
        return np.array(self._counts.take(self._find_rows(items), 0).T, float, order="C")

    def _find_rows(self, items: Array) -> Array:
        indices = self._items.searchsorted(items)
        return np.asarray(self._rows.take(indices) * (self._items.take(indices) == items))


class SharedCounts:
    """Immutable `counts`. Servers that have received the same sums hold the same object."""

    def __init__(self, counts: DecayedCounts) -> None:
        self.counts = counts
        self._successors = weakref.WeakValueDictionary[tuple[int, bytes, bytes], SharedCounts]()

    def get_successor(self, elapsed: int, items: Array, requests: Array) -> SharedCounts:
        """Return the counts after `DecayedCounts.add_requests` with these arguments."""
        key = elapsed, items.tobytes(), requests.tobytes()
        if (successor := self._successors.get(key)) is None:
            successor = self._successors[key] = SharedCounts(copy.deepcopy(self.counts))
            successor.counts.add_requests(elapsed, items, requests)
        return successor
