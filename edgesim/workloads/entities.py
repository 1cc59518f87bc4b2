"""Tables of a workload's users or items, and the part of them that is known at a given time."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from edgesim.common.arrays import Array, pad_array
from edgesim.common.units import NEVER_NS, SECOND
from edgesim.plugins.api.period import Catalogue, Roster


@dataclass(frozen=True)
class FeatureRows:
    """Rows of feature values, sorted by the time at which they become known."""

    known_at_ns: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    entity_indices: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    rows: Array = field(default_factory=lambda: np.zeros((0, 0), object))
    columns: Sequence[str] = ()
    cumulative_columns: Sequence[str] = ()  # Their rows add to the earlier ones, as tags do.


@dataclass(frozen=True)
class EntityTable:
    """Users or items, sorted by when they become known, so that an index leaks no future data."""

    ids: Array
    known_at_ns: Array
    features: FeatureRows = field(default_factory=FeatureRows)

    @classmethod
    def create_static(cls, entity_count: int) -> EntityTable:
        """Return a table without features, whose entities are all known at time 0."""
        return cls(np.arange(entity_count), np.zeros(entity_count, np.int64))


class _PrefixBuffer:
    """Copies an array's first rows into a buffer, so that `ndarray.base` exposes no later row."""

    def __init__(self, source: Array) -> None:
        self._source = source
        self._buffer = np.array(source[:0])
        self._copied_count = 0

    def get_prefix(self, row_count: int) -> Array:
        if row_count > len(self._buffer):
            capacity = row_count + row_count // 2
            self._buffer = pad_array(self._buffer, (capacity, *self._source.shape[1:]))
        new_rows = slice(self._copied_count, row_count)
        self._buffer[new_rows] = self._source[new_rows]
        self._copied_count = row_count
        view = self._buffer[:row_count]
        view.flags.writeable = False
        return view


def _count_known(known_at_ns: Array, now_ns: int) -> tuple[int, int]:
    """Return the number of entries known at `now_ns`, and when the next one becomes known."""
    count = int(known_at_ns.searchsorted(now_ns, "right"))
    return count, known_at_ns.item(count) if count < len(known_at_ns) else NEVER_NS


class CausalView:
    """Exposes the known part of `table` as a `Roster`, or with item `sizes` as a `Catalogue`."""

    def __init__(self, table: EntityTable, sizes: Array | None = None) -> None:
        self._table, features = table, table.features
        self._entity_buffers = [_PrefixBuffer(table.ids), _PrefixBuffer(table.known_at_ns / SECOND)]
        self._row_buffers = [_PrefixBuffer(features.entity_indices), _PrefixBuffer(features.rows)]
        self._sizes = None if sizes is None else _PrefixBuffer(sizes)
        self._roster: Roster
        self._next_change_ns = -NEVER_NS

    def advance_to(self, now_ns: int) -> Roster:
        """Return what is known at `now_ns`, which must not decrease between calls."""
        if now_ns >= self._next_change_ns:
            features, sizes = self._table.features, self._sizes
            count, next_entity_ns = _count_known(self._table.known_at_ns, now_ns)
            row_count, next_row_ns = _count_known(features.known_at_ns, now_ns)
            ids, known_at_s = (buffer.get_prefix(count) for buffer in self._entity_buffers)
            indices, rows = (buffer.get_prefix(row_count) for buffer in self._row_buffers)
            known = (ids, known_at_s, indices, rows, features.columns, features.cumulative_columns)
            self._roster = Catalogue(*known, sizes.get_prefix(count)) if sizes else Roster(*known)
            self._next_change_ns = min(next_entity_ns, next_row_ns)
        return self._roster
