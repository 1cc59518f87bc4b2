"""The input of a predictor: copies of past data, with no reference to future requests."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
import pandas as pd
lazy from scipy import sparse

from edgesim.common.arrays import Array, pad_array, sort_distinct
from edgesim.common.units import SECOND
from edgesim.kernel.request_counts import count_pairs
from edgesim.kernel.requests import Requests


@dataclass(frozen=True, eq=False)
class Roster:
    """The users or items known so far, indexed in the order in which they became known.

    Attributes:
        ids: The id of each member, as the workload writes it.
        known_since: The time of each member's release, or of its first request if that is earlier,
            in seconds from the start.
    """

    ids: Array
    known_since: Array
    _owners: Array
    _rows: Array
    _columns: Sequence[str]
    _accumulating: Sequence[str]

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def features(self) -> pd.DataFrame:
        """The latest known value of each feature, with a row per member index."""
        return self.features_of(np.arange(len(self)))

    def features_of(self, numbers: Array) -> pd.DataFrame:
        """Return the rows of `features` for the indices `numbers`, without building all rows."""
        table = pd.DataFrame(self.get_feature_columns(numbers), numbers, dtype=object)
        return table.mask(table.isna()).infer_objects()

    def get_feature_columns(self, indices: Array) -> dict[str, Array]:
        """Return the columns of `features_of(indices)` as object arrays, which is much faster."""
        distinct, is_selected = sort_distinct(np.asarray(indices, int)), np.zeros(len(self), bool)
        is_selected[distinct] = True
        row_indices = is_selected[self._owners].nonzero()[0]
        if np.array_equal(self._owners[row_indices], indices) and len(distinct) == len(indices):
            rows = self._rows[row_indices]  # The common case: each member has one row.
        else:
            rows = self._merge_rows(distinct, row_indices)[distinct.searchsorted(indices)]
        # A column without any value yet would leak information about the future.
        return {
            name: values
            for name, values in zip(self._columns, rows.T, strict=True)
            if pd.notna(values[:1]).any() or pd.notna(values).any()
        }

    def _merge_rows(self, owners: Array, row_indices: Array) -> Array:
        """Return the latest values among `row_indices` for each of the sorted `owners`."""
        row_indices = row_indices[self._owners[row_indices].argsort(kind="stable")]
        rows, row_slots = self._rows[row_indices], owners.searchsorted(self._owners[row_indices])
        merged = np.full((len(owners), len(self._columns)), None)
        for column, is_present in enumerate(pd.notna(rows).T):
            values, slots = rows[is_present, column], row_slots[is_present]
            if self._columns[column] in self._accumulating:
                is_first = np.diff(slots, prepend=-1) > 0
                values[~is_first] = "|" + values[~is_first]
                values, slots = np.add.reduceat(values, is_first.nonzero()[0]), slots[is_first]
            merged[slots, column] = values  # The last value for each slot remains.
        return merged

    def changed_since(self, earlier: Roster | None) -> Array:
        """Return the indices that are new or have new features since the roster `earlier`."""
        member_count, row_count = (
            (0, 0) if earlier is None else (len(earlier), len(earlier._owners))
        )
        return sort_distinct(
            np.append(np.arange(member_count, len(self)), self._owners[row_count:])
        )


@dataclass(frozen=True, eq=False)
class Catalogue(Roster):
    """The items known so far, indexed in the order in which they became known.

    Attributes:
        ids: The id of each item, as the workload writes it.
        known_since: The time of each item's release, or of its first request if that is earlier,
            in seconds from the start.
        sizes: The size of each item, in bytes.
    """

    sizes: Array


@dataclass(frozen=True, eq=False)
class Period:
    """The requests of one period, as passed to `Predictor.observe`. `len` gives their number.

    Attributes:
        index: The index of the period.
        start: The start time, in seconds from the start of the run.
        end: The end time, in seconds from the start of the run.
        cells: The number of cells.
        catalogue: The items that are known at `end`.
        users: The users that are known at `end`.
        expected: The true mean of `counts`, for an `Oracle` that needs "truth". Otherwise None.
    """

    index: int
    start: float
    end: float
    cells: int
    catalogue: Catalogue
    users: Roster
    _requests: Requests
    _context: Mapping[str, Array]
    expected: Array | None = None

    def __len__(self) -> int:
        return len(self._requests.times_ns)

    @cached_property
    def requests(self) -> pd.DataFrame:
        """The `time`, `user`, `cell` and `item` of each request, and any context columns."""
        return build_request_table(self._requests, self._context)

    def column(self, name: Literal["user", "cell", "item"]) -> Array:
        """Return the column `name` of `requests`, without building the DataFrame."""
        return np.array(getattr(self._requests, f"{name}s"), np.int64)

    @cached_property
    def counts(self) -> sparse.csr_array:
        """The request counts, as a sparse array with a row per cell and a column per item."""
        shape = (self.cells, len(self.catalogue))
        row_starts, items, counts = count_pairs(self._requests.cells, self._requests.items, *shape)
        # The checks in SciPy's constructor take longer than simulating a small period.
        table = copy.copy(_create_empty_counts(shape))
        table.data, table.indices, table.indptr = counts, items.view(np.int32), row_starts
        table.sort_indices()
        return table

    @cached_property
    def totals(self) -> Array:
        """The request count of each item, summed over all cells."""
        return np.bincount(self._requests.items, minlength=len(self.catalogue)).astype(float)

    @cached_property
    def locations(self) -> pd.Series[int]:
        """The cell of each active user's last request, by user index."""
        return self.requests.groupby("user")["cell"].last()


@lru_cache(maxsize=1)
def _create_empty_counts(shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array(shape, dtype=float)


def build_request_table(requests: Requests, context: Mapping[str, Array]) -> pd.DataFrame:
    times_ns, cells, items, users = requests
    indices = {"user": users, "cell": cells, "item": items}
    columns = {name: values.astype(np.int64) for name, values in indices.items()}
    return pd.DataFrame({"time": times_ns / SECOND, **columns, **context})


def widen(values: Any, items: int) -> Any:
    """Pad an array with columns of zeros for the items that have joined the catalogue.

    Args:
        values: A dense or sparse array whose last axis is the item.
        items: The new length of that axis, usually `len(period.catalogue)`.

    Returns:
        The padded copy, or `values` itself if it already has that length.
    """
    if values.shape[-1] == items:
        return values
    if isinstance(values, np.ndarray):
        return pad_array(values, (*values.shape[:-1], items))
    wider = values.copy()
    wider.resize((*values.shape[:-1], items))
    return wider
