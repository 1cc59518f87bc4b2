"""Filtering and parsing of a trace's batches, which runs ahead of the encoding of their ids."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.errors import InputError
from edgesim.readers.tables import values
from edgesim.readers.tables.bitrates import find_bitrate_column, read_bitrates
from edgesim.readers.tables.table import AmbiguousFormatError, InputTable
from edgesim.readers.tables.timestamps import NO_TIME, TimestampParser
from edgesim.readers.tables.values import INVALID_SIZE, NO_SIZE
from edgesim.readers.traces import timeline
from edgesim.readers.traces.resolution import MAX_REPEATED_ROWS
from edgesim.readers.traces.responses import (
    DETAIL_COLUMNS,
    INVALID_TTL,
    ParsedResponses,
    RowKind,
    parse_optional_sizes,
    parse_responses,
    parse_ttl_seconds,
)
from edgesim.readers.traces.row_filter import (
    INVALID_VALUE_REASON,
    RowTally,
    classify_rows,
    filter_rows,
)


class ParsedBatch(NamedTuple):
    """The valid rows of a batch. An optional field is None if the batch lacks its columns."""

    table: InputTable
    sizes: Array
    times_ns: Array | None = None  # Also None if only a later batch can decide their format.
    op_counts: Array | None = None
    bitrates: Array | None = None
    responses: ParsedResponses | None = None


@dataclass
class BatchParser:
    """Parses the batches of one trace, and counts the rows that it skips or cannot cache.

    Attributes:
        context_columns: The columns that are only context, whatever their names.
        blank_size_error: For the first row without a size. It applies if there is no fallback.
    """

    context_columns: Sequence[str]
    skipped: RowTally = field(default_factory=RowTally)
    uncacheable: RowTally = field(default_factory=RowTally)
    time_range: timeline.TimeRangeTracker = field(default_factory=timeline.TimeRangeTracker)
    blank_size_error: InputError | None = None

    def parse_batch(self, table: InputTable, parser: TimestampParser) -> ParsedBatch:
        table = filter_rows(table, self.skipped)
        if not len(table):
            return ParsedBatch(table, np.zeros(0))
        table, numbers = self._parse_numbers(table, parser)
        if not len(table):
            return ParsedBatch(table, np.zeros(0))
        if "time" in numbers:
            self.time_range.observe_times(table, numbers["time"])
        kinds, bitrates = classify_rows(table, self.uncacheable), None
        sizes = numbers["size"] if "size" in table else np.full(len(table), NO_SIZE)
        if "size" in table and sizes.min() == NO_SIZE:
            sizes = self._handle_blank_sizes(table, sizes, kinds)
        if (column := find_bitrate_column(table)) and column not in self.context_columns:
            bitrates = read_bitrates(table, column)
        parsed = ParsedBatch(table, sizes, numbers.get("time"), numbers.get("op_count"), bitrates)
        if kinds is None and not any(column in table for column in DETAIL_COLUMNS):
            return parsed
        kinds = np.zeros(len(table), np.uint8) if kinds is None else kinds
        return parsed._replace(responses=parse_responses(table, sizes, kinds, numbers.get("ttl")))

    def parse_deferred_times(self, table: InputTable, parser: TimestampParser) -> Array:
        """Return the times of a batch that had none, with `NO_TIME` for each skipped row."""
        times_ns = parser.parse_column(table, "time", allow_invalid=True)
        is_valid = times_ns != NO_TIME
        self.skipped.add_rows(INVALID_VALUE_REASON.format("time"), table, ~is_valid)
        if is_valid.any():
            self.time_range.observe_times(table.filter_rows(is_valid), times_ns[is_valid])
        return times_ns

    def _parse_numbers(
        self, table: InputTable, parser: TimestampParser
    ) -> tuple[InputTable, dict[str, Array]]:
        """Return the rows whose numeric columns are valid, and the values of those columns."""
        numbers, invalid_values = (
            {},
            {"time": NO_TIME, "size": INVALID_SIZE, "op_count": 0, "ttl": INVALID_TTL},
        )
        if "time" in table:
            with contextlib.suppress(AmbiguousFormatError):
                numbers["time"] = parser.parse_column(table, "time", allow_invalid=True)
        if "size" in table:
            numbers["size"] = values.parse_sizes(table, allow_invalid=True)
        if "ttl" in table:
            numbers["ttl"] = parse_ttl_seconds(table)
        if "op_count" in table:  # A count above the limit still exceeds it after clipping.
            numbers["op_count"] = parse_optional_sizes(table, "op_count").clip(
                0, 2 * MAX_REPEATED_ROWS
            )
        for column in list(numbers):
            if numbers[column].min(initial=invalid_values[column] + 1) == invalid_values[column]:
                is_valid = numbers[column] != invalid_values[column]
                self.skipped.add_rows(INVALID_VALUE_REASON.format(column), table, ~is_valid)
                table = table.filter_rows(is_valid)
                numbers = {name: array[is_valid] for name, array in numbers.items()}
        return table, numbers

    def _handle_blank_sizes(self, table: InputTable, sizes: Array, kinds: Array | None) -> Array:
        is_blank = sizes == NO_SIZE
        if kinds is not None:  # Other rows of the same id can supply a response's size.
            sizes = np.where(is_blank & (kinds == RowKind.UNCACHEABLE), 0, sizes)
            is_blank &= kinds == RowKind.PLAIN
        if not self.blank_size_error and "object_size" not in table:
            try:
                table.reject_rows("size", is_blank, "is not a size.")
            except InputError as error:
                self.blank_size_error = error
        return sizes
