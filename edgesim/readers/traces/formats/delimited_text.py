"""Delimited text: with a header, with columns by position, `time id size`, or one id per line."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from edgesim.common.errors import ErrorCode, InputError
from edgesim.readers.tables import delimited
from edgesim.readers.tables.header import Header, find_numeric_columns, split_line
from edgesim.readers.tables.selection import ColumnSelection
from edgesim.readers.tables.table import InputTable
from edgesim.readers.traces.trace_file import TraceFile

_TIME_ID_SIZE = ["time", "item", "size"]


def _has_time_id_size_shape(file: TraceFile) -> bool:
    """Return whether the file has three unnamed columns, the first and last of them numeric."""
    header = file.header
    if header is None or header.names != [""] * len(_TIME_ID_SIZE):
        return False
    return {0, 2} <= set(find_numeric_columns(file.sample, header.delimiter, len(header.names)))


def _has_stable_sizes(file: TraceFile, header: Header) -> bool:
    """Return whether most repeats of a value in column 2 keep its value in column 3.

    An item keeps its size, but in `time,user,item` a user requests different items.
    """
    sizes, is_unchanged = dict[str, str](), []
    for line in file.sample:
        if len(row := split_line(line, header.delimiter)) == len(_TIME_ID_SIZE):
            if row[1] in sizes:
                is_unchanged.append(sizes[row[1]] == row[2])
            sizes[row[1]] = row[2]
    return 2 * sum(is_unchanged) >= len(is_unchanged)


def detect_time_id_size(file: TraceFile) -> bool:
    if file.header is None or not _has_time_id_size_shape(file):
        return False
    is_forced = file.forced_format is not None
    return is_forced or ("item" not in file.spec.renamed and _has_stable_sizes(file, file.header))


def read_time_id_size(file: TraceFile) -> Iterator[InputTable]:
    return read_columns(file, _TIME_ID_SIZE)


def _get_column_names(file: TraceFile, header: Header) -> Sequence[str]:
    """Return the names in `header`, or `item` for a single column without a header."""
    column_count = len(header.names)
    if any(header.names):
        return header.names
    if column_count == 1:
        return ["item"]
    if "item" not in file.spec.renamed and _has_time_id_size_shape(file):
        raise InputError(
            f"{file.path} has no header, and its columns could be time, id and size, or time, user "
            "and item. Write --format time-id-size, or --column time=1 --column user=2 "
            "--column item=3.",
            ErrorCode.AMBIGUOUS_COLUMN,
            key="item",
        )
    if missing_columns := file.spec.find_missing_columns(header.names):
        raise InputError(
            f"{file.path} has {column_count} columns and no header that names "
            f"{missing_columns[0]!r}. Give 1-based positions for the item, with + if several "
            "columns identify it, and for any time, size, status and method, as in --column time=1 "
            "--column item=2+3 --column size=4. "
            "For an nginx log, pass its log_format string as --format.",
            ErrorCode.MISSING_COLUMN,
            key=missing_columns[0],
        )
    return header.names


def read_batches(file: TraceFile) -> Iterator[InputTable]:
    if file.header is not None:
        yield from read_columns(file, _get_column_names(file, file.header))


def read_columns(file: TraceFile, column_names: Sequence[str]) -> Iterator[InputTable]:
    """Yield the rows in batches, from a file whose columns have `column_names`."""
    header = file.header
    assert header is not None
    selection = ColumnSelection(file.spec, column_names, str(file.path), "delimited")
    layout = delimited.infer_layout(file.input_file, file.sample, header)
    layout = replace(layout, skips_bad_rows=True)
    if not header.is_recognized:
        # The lines above the first row could be damaged rows, so they are reported as skipped.
        preamble = enumerate(file.sample[: header.line_index + 1], 1)
        lines = [number for number, line in preamble if line.strip() and not line.startswith("#")]
        yield InputTable(str(file.path), {}, lines, "line", is_malformed=np.ones(len(lines), bool))
    yield from selection.convert_batches(delimited.read_batches(layout, selection.field_indices))
