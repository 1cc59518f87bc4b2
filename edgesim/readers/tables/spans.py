"""Vectorised string operations on byte ranges of one buffer, which copy nothing."""

from typing import Any

import numpy as np
import pyarrow as pa
from numba import types

from edgesim.common.arrays import Array
from edgesim.common.jit import unsigned
from edgesim.readers.tables import strings
from edgesim.readers.tables.byte_search import (
    find_last_byte,
    find_literal,
    matches_at,
    preload_row,
    scanner,
    to_byte_array,
)

NO_INTEGER = -1  # An empty value, or `-`.
INVALID_INTEGER = -2
_MAX_DIGITS = 19  # Unix nanoseconds have 19.
_ZERO, _NINE, _HYPHEN = b"09-"

# Addresses are passed as integers.
_memcpy = types.ExternalFunction("memcpy", types.intp(types.intp, types.intp, types.intp))


@scanner
def _partition_rows(
    data: Array, starts: Array, stops: Array, literal: Array, is_reversed: bool, bounds: Array
) -> None:
    """Write the start and stop of each row's `literal` to `bounds`, which are equal if absent."""
    for row in range(len(starts)):
        preload_row(data, stops if is_reversed else starts, row)
        start, stop = starts[row], stops[row]
        if is_reversed:
            index = find_last_byte(data, start, stop, literal[0])
            while index >= start and not matches_at(data, index, stop, literal):
                index = find_last_byte(data, start, index, literal[0])
            bounds[0, row] = max(index, start)
            bounds[1, row] = index + len(literal) if index >= start else start
        else:
            index = find_literal(data, start, stop, literal)
            bounds[0, row], bounds[1, row] = index, min(index + len(literal), stop)


@scanner
def _match_prefixes(data: Array, starts: Array, stops: Array, literal: Array, mask: Array) -> None:
    for row in range(len(starts)):
        preload_row(data, starts, row)
        mask[row] = matches_at(data, starts[row], stops[row], literal)


@scanner
def _strip_bytes(data: Array, starts: Array, stops: Array, is_stripped: Array) -> None:
    for row in range(len(starts)):
        preload_row(data, starts, row)
        start, stop = starts[row], stops[row]
        while start < stop and is_stripped[data[unsigned(start)]]:
            start += 1
        while start < stop and is_stripped[data[unsigned(stop - 1)]]:
            stop -= 1
        starts[row], stops[row] = start, stop


@scanner
def _parse_integers(data: Array, starts: Array, stops: Array, integers: Array) -> None:
    for row in range(len(starts)):
        preload_row(data, starts, row)
        start, stop = starts[row], stops[row]
        value = 0
        if start == stop or (start + 1 == stop and data[start] == _HYPHEN):
            value = NO_INTEGER
        elif stop - start > _MAX_DIGITS:
            value = INVALID_INTEGER
        else:
            for index in range(start, stop):
                digit = data[unsigned(index)]
                if not _ZERO <= digit <= _NINE:
                    value = INVALID_INTEGER
                    break
                value = 10 * value + (digit - _ZERO)
            if stop - start == _MAX_DIGITS and data[start] == _NINE:  # It may have overflowed.
                value = INVALID_INTEGER
        integers[row] = value


@scanner
def _copy_rows(data: Array, starts: Array, stops: Array, offsets: Array, output: Array) -> None:
    source, target, offset = np.intp(data.ctypes.data), np.intp(output.ctypes.data), 0
    for row in range(len(starts)):
        preload_row(data, starts, row)
        _memcpy(target + offset, source + starts[row], stops[row] - starts[row])
        offset += stops[row] - starts[row]
        offsets[row + 1] = offset


@scanner
def _join_rows(
    data: Array, bounds: tuple[Array, ...], separators: Array, offsets: Array, output: Array
) -> None:
    """Copy each row's parts to `output`, each after its byte of `separators` unless that is 0."""
    source, target, offset = np.intp(data.ctypes.data), np.intp(output.ctypes.data), 0
    for row in range(len(offsets) - 1):
        for part in range(len(separators)):
            starts, stops = bounds[2 * part], bounds[2 * part + 1]
            preload_row(data, starts, row)
            if separators[part, row]:
                output[offset] = separators[part, row]
                offset += 1
            if starts[row] < stops[row]:
                _memcpy(target + offset, source + starts[row], stops[row] - starts[row])
                offset += stops[row] - starts[row]
        offsets[row + 1] = offset


class Spans:
    """A column of UTF-8 strings, of which row i is `data[starts[i]:stops[i]]`.

    Most methods are those of `bytes`, applied to each row.
    """

    def __init__(self, data: Array, starts: Array, stops: Array) -> None:
        self.data, self._bounds = data, (starts, stops)

    @property
    def starts(self) -> Array:
        return self._bounds[0]

    @property
    def stops(self) -> Array:
        return self._bounds[1]

    @classmethod
    def from_text(cls, text: pa.Array) -> Spans:
        offsets, data = strings.get_buffers(text)
        return cls(data, offsets[:-1], offsets[1:])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Any) -> Spans:
        starts, stops = (np.ascontiguousarray(bound[rows]) for bound in (self.starts, self.stops))
        return Spans(self.data, starts, stops)

    @property
    def lengths(self) -> Array:
        return np.asarray(self.stops - self.starts)

    def _partition_rows(self, literal: bytes, *, is_reversed: bool) -> tuple[Spans, Spans, Array]:
        data, starts, stops = self.data, self.starts, self.stops
        bounds = np.empty((2, len(self)), np.int64)
        _partition_rows(data, starts, stops, to_byte_array(literal), is_reversed, bounds)
        return Spans(data, starts, bounds[0]), Spans(data, bounds[1], stops), bounds[0] < bounds[1]

    def partition(self, literal: bytes) -> tuple[Spans, Spans, Array]:
        """Return the text before and after the first `literal`, and a mask of rows that have it."""
        return self._partition_rows(literal, is_reversed=False)

    def rpartition(self, literal: bytes) -> tuple[Spans, Spans, Array]:
        """Like `partition` for the last `literal`. A row without it is all in the second part."""
        return self._partition_rows(literal, is_reversed=True)

    def startswith(self, literal: bytes) -> Array:
        mask = np.empty(len(self), bool)
        _match_prefixes(self.data, self.starts, self.stops, to_byte_array(literal), mask)
        return mask

    def endswith(self, literal: bytes) -> Array:
        starts = np.maximum(self.starts, self.stops - len(literal))
        return Spans(self.data, starts, self.stops).startswith(literal)

    def equals(self, literal: bytes) -> Array:
        mask = np.asarray(self.lengths == len(literal))
        return mask & self.startswith(literal) if mask.any() else mask

    def removeprefix(self, literal: bytes) -> Spans:
        return Spans(self.data, self.starts + len(literal) * self.startswith(literal), self.stops)

    def removesuffix(self, literal: bytes) -> Spans:
        return Spans(self.data, self.starts, self.stops - len(literal) * self.endswith(literal))

    def strip(self, characters: bytes = b" \t\r") -> Spans:
        is_stripped = np.zeros(256, bool)
        is_stripped[list(characters)] = True
        starts, stops = self.starts.copy(), self.stops.copy()
        _strip_bytes(self.data, starts, stops, is_stripped)
        return Spans(self.data, starts, stops)

    def replace_rows(self, mask: Array, other: Spans) -> Spans:
        """Return a copy with the rows of `other`, on the same buffer, where `mask` is set."""
        if not mask.any():
            return self
        starts = np.where(mask, other.starts, self.starts)
        return Spans(self.data, starts, np.where(mask, other.stops, self.stops))

    def clear_rows(self, mask: Array) -> Spans:
        """Return a copy that is empty where `mask` is set."""
        return self.replace_rows(mask, Spans(self.data, self.starts, self.starts))

    def parse_integers(self) -> Array:
        """Return each row's non-negative integer, `NO_INTEGER` or `INVALID_INTEGER`."""
        integers = np.empty(len(self), np.int64)
        _parse_integers(self.data, self.starts, self.stops, integers)
        return integers

    def to_text(self) -> pa.Array:
        """Copy the rows to an Arrow string array."""
        offsets = np.zeros(len(self) + 1, np.int32)
        output = pa.allocate_buffer(int(self.lengths.sum()))
        _copy_rows(self.data, self.starts, self.stops, offsets, np.frombuffer(output, np.uint8))
        return pa.StringArray.from_buffers(len(self), pa.py_buffer(offsets), output)


def join_spans(parts: tuple[Spans, Spans, Spans], separators: Array) -> pa.Array:
    """Concatenate `parts`, which share a buffer. `separators` has a byte or 0 before each value."""
    offsets = np.zeros(len(parts[0]) + 1, np.int32)
    bounds = tuple(bound for part in parts for bound in (part.starts, part.stops))
    byte_count = sum(int(part.lengths.sum()) for part in parts) + np.count_nonzero(separators)
    output = pa.allocate_buffer(byte_count)
    _join_rows(parts[0].data, bounds, separators, offsets, np.frombuffer(output, np.uint8))
    return pa.StringArray.from_buffers(len(parts[0]), pa.py_buffer(offsets), output)
