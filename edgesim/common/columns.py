"""Columns with a value for each row of a trace, which may be too long to keep in memory.

A short column is an array. A long one is a `LazyColumn`, which reads from a temporary file. Code
that only slices a column, or uses the functions here, works with both in bounded memory.
"""

import bisect
import functools
import logging
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, overload

import numpy as np

from edgesim.common.arrays import Array, reserve_rows
from edgesim.common.file_arrays import FileArray

MAX_RESIDENT_ROWS = 1 << 21
CHUNK_ROWS = 1 << 18

type Column = Array | LazyColumn


@dataclass(frozen=True)
class LazyColumn:
    """Applies `function` to the same slice of all `sources`, whenever rows are read.

    Attributes:
        sources: Columns, `FileArray`s or ranges.
        rows: The rows of the sources that this column covers.
    """

    function: Callable[..., Any]
    sources: Sequence[Any]
    rows: range

    def __len__(self) -> int:
        return len(self.rows)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype, copy=copy)

    @property
    def dtype(self) -> Any:
        return self[:0].dtype

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice | Array) -> Array: ...
    def __getitem__(self, index: int | slice | Array) -> Any:
        """Read a row, a slice, or non-negative row indices. The last reads all between them."""
        if isinstance(index, np.ndarray):
            start, stop = (int(index.min()), int(index.max()) + 1) if len(index) else (0, 0)
            assert start >= 0
            assert index.dtype.kind in "iu"
            return self[start:stop][index - start]
        rows = self.rows[index]
        if isinstance(rows, int):
            return self._read_span(rows, rows + 1)[0]
        if rows.step != 1:
            return np.array([self._read_span(row, row + 1)[0] for row in rows], self.dtype)
        return self._read_span(rows.start, rows.stop)

    def _read_span(self, start: int, stop: int) -> Any:
        return self.function(*(source[start:stop] for source in self.sources))

    def searchsorted(self, values: Any, side: Literal["left", "right"] = "left") -> Any:
        """Like `ndarray.searchsorted`. It reads the rows between the extreme `values`."""
        find_index = bisect.bisect_left if side == "left" else bisect.bisect_right
        if not np.ndim(values):
            return find_index(self, values)
        start, stop = (
            (find_index(self, np.min(values)), find_index(self, np.max(values)))
            if len(values)
            else (0, 0)
        )
        indices = np.full(len(values), start)
        for [chunk] in iterate_chunks(slice_column(self, slice(start, stop))):
            indices += chunk.searchsorted(values, side)
        return indices


def is_lazy(column: Column) -> bool:
    return isinstance(column, LazyColumn)


def load_column(column: Column) -> Array:
    """Return all of `column` in memory."""
    return column[:] if isinstance(column, LazyColumn) else column


def slice_column(column: Column, rows: slice) -> Column:
    """Return consecutive `rows` of `column`, without reading them."""
    if isinstance(column, LazyColumn):
        return replace(column, rows=column.rows[rows])
    return column[rows]


def map_columns(function: Callable[..., Any], *columns: Column) -> Column:
    """Return the column of `function`, whose value in a row must depend only on that row."""
    if any(map(is_lazy, columns)):
        return LazyColumn(function, columns, range(len(columns[0])))
    result: Array = function(*columns)
    return result


def look_up_codes(table: Any, codes: Column) -> Column:
    """Return `table[codes]`."""
    return map_columns(functools.partial(operator.getitem, table), codes)


def generate_column(function: Callable[[range], Array], row_count: int) -> Column:
    """Return the column whose values `function` computes from a range of row indices."""
    rows = range(row_count)
    return LazyColumn(function, [rows], rows) if row_count > MAX_RESIDENT_ROWS else function(rows)


def create_zero_codes(row_count: int) -> Column:
    return generate_column(lambda rows: np.zeros(len(rows), np.uint32), row_count)


def iterate_slices(row_count: int, chunk_rows: int | None = None) -> Iterator[slice]:
    step = chunk_rows or CHUNK_ROWS
    return (slice(start, min(start + step, row_count)) for start in range(0, row_count, step))


def iterate_chunks(*columns: Column, chunk_rows: int | None = None) -> Iterator[list[Array]]:
    """Yield the same consecutive rows of each of `columns`, up to the end of the first."""
    for rows in iterate_slices(len(columns[0]), chunk_rows):
        yield [column[rows] for column in columns]


@functools.cache
def _warn_resident(reason: str) -> None:
    logging.getLogger("edgesim").warning(
        "The trace stays in memory, because a temporary file cannot be written (%s). Set TMPDIR "
        "to a directory with free space.",
        reason,
    )


class ColumnBuilder:
    """Appends batches. If `may_spill` is set, a long column moves to a temporary file.

    If that fails, as on a full disk, the column returns to memory and the file is removed.
    """

    def __init__(self, dtype: Any, *, may_spill: bool) -> None:
        # Pages that are never written use no memory, so the initial capacity is large.
        self._values = np.empty(1 << 24, dtype)
        self._count = 0
        self._may_spill = may_spill
        self._file_array: FileArray | None = None

    def extend(self, batch: Array) -> None:
        if self._may_spill and self._count + len(batch) > MAX_RESIDENT_ROWS:
            try:
                self._write_batch(batch)
            except OSError as error:
                _warn_resident(error.strerror)
                if self._file_array is not None:
                    self._values = self._file_array[:]
                self._may_spill, self._file_array = False, None
        count = self._count + len(batch)
        if self._file_array is None:
            self._values = reserve_rows(self._values, count)
            self._values[self._count : count] = batch
        self._count = count

    def _write_batch(self, batch: Array) -> None:
        if self._file_array is None:
            file_array = FileArray.create_temporary(self._values.dtype)
            file_array.extend(self._values[: self._count])
            self._file_array, self._values = file_array, self._values[:0].copy()
        self._file_array.extend(batch)

    def finish(self) -> Column:
        """Return the column, and release this builder's reference to it."""
        values, self._values = self._values[: self._count], np.empty(0)
        file_array, self._file_array = self._file_array, None
        if file_array is not None:
            return LazyColumn(np.asarray, [file_array], range(self._count))
        return values if len(values) > 1 << 20 else values.copy()


def build_columns(chunks: Iterable[Sequence[Array]], *, may_spill: bool) -> list[Column]:
    """Concatenate `chunks`, each of which has some rows of every column."""
    builders: list[ColumnBuilder] = []
    for chunk in chunks:
        builders = builders or [ColumnBuilder(part.dtype, may_spill=may_spill) for part in chunk]
        for builder, part in zip(builders, chunk, strict=True):
            builder.extend(part)
    return [builder.finish() for builder in builders]


def repeat_rows(column: Column, repeat_counts: Column) -> Column:
    """Like `ndarray.repeat`."""
    chunks = ([values.repeat(counts)] for values, counts in iterate_chunks(column, repeat_counts))
    return build_columns(chunks, may_spill=is_lazy(column))[0]
