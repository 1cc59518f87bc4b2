"""Delimited text: reading every value as a string, in batches."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError
from edgesim.readers.tables import files, strings
from edgesim.readers.tables.header import DELIMITERS, SPACE, Header, split_line
from edgesim.readers.tables.line_template import Field, FieldKind, split_exactly
from edgesim.readers.tables.lines import read_blocks
from edgesim.readers.tables.spans import Spans
from edgesim.readers.tables.table import (
    ColumnSources,
    ColumnSpec,
    InputTable,
    build_column_limit_error,
)
from edgesim.readers.tables.unclosed_quotes import replace_truncated_rows

_NO_DELIMITER = "\x1f"
# The lines of these formats could be mistaken for a list of ids.
_NON_TABULAR_PREFIXES = {
    "JSON": re.compile(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:'),
    "HTML or XML": re.compile(r"\s*<(!doctype|html|\?xml)\b", re.IGNORECASE),
}
_BLOCK_BYTES_PER_COLUMN = 1 << 13  # Block size per column: each column of a batch has a fixed cost.


@dataclass(frozen=True)
class TextLayout:
    """The parameters for splitting a text file into rows and columns."""

    source: str
    open_stream: Callable[[], files.InputStream]
    skipped_line_count: int = 0  # The lines above the first data row.
    delimiter: str = _NO_DELIMITER
    column_count: int = 1  # The columns that the header names.
    field_count: int = 1  # Includes empty fields after trailing delimiters.
    is_quoted: bool = False
    is_aligned: bool = False  # Whether runs of spaces and tabs separate the columns instead.
    # Whether a row with too many fields, an open quotation, a NUL or an invalid byte is
    # malformed, and not an error.
    skips_bad_rows: bool = False

    @property
    def block_bytes(self) -> int:
        """The size of Arrow's read blocks, which is also the longest row that it always accepts."""
        return min(max(files.MAX_ROW_BYTES, _BLOCK_BYTES_PER_COLUMN * self.field_count), 1 << 30)

    def build_width_error(self, line: int) -> InputError:
        return InputError(
            f"{self.source}, line {line}: the row has more than {self.column_count} columns. "
            f"Put quotation marks around any value that contains {self.delimiter!r}.",
            ErrorCode.SYNTAX_ERROR,
            line=int(line),
        )

    def build_quote_error(self, line: int) -> InputError:
        return InputError(
            f"{self.source}, line {line}: a quoted value has no closing quotation mark. Add it.",
            ErrorCode.SYNTAX_ERROR,
            line=int(line),
        )


class _Fields(NamedTuple):
    """A batch of rows, and a mask of those with too many fields, a NUL or an invalid byte."""

    columns: list[pa.Array]
    is_damaged: Array | None = None


def validate_tabular(path: Path, sample: Sequence[str]) -> None:
    """Raise `InputError` if `sample`, the first lines of `path`, is JSON, HTML or XML."""
    for name, prefix in _NON_TABULAR_PREFIXES.items():
        if prefix.match("".join(sample[:3])):
            raise InputError(
                f"{path} is {name}, not a table. Convert it to CSV, Parquet or JSON lines, "
                "which has one object in each line.",
                ErrorCode.UNSUPPORTED_FORMAT,
            )


def validate_sample(path: Path, sample: Sequence[str]) -> None:
    """Raise `InputError` unless `sample` is tabular and within the row and column limits."""
    validate_tabular(path, sample)
    for line_number, line in enumerate(sample, 1):
        if len(line) > files.MAX_ROW_BYTES:
            raise files.build_long_row_error(str(path), line_number)
    first_line = next((line for line in sample if line.strip()), "")
    if max(map(first_line.count, DELIMITERS)) > ColumnSpec.max_delimiter_count:
        raise build_column_limit_error(str(path))


def validate_not_blank(path: Path, sample: Sequence[str]) -> None:
    if not any(map(str.strip, sample)):
        raise InputError(f"{path} is empty.", ErrorCode.INSUFFICIENT_DATA)


def infer_layout(file: files.InputFile, sample: Sequence[str], header: Header) -> TextLayout:
    """Return the layout of the rows below `header`."""
    skipped_line_count, delimiter, column_count = (
        header.line_index + 1,
        header.delimiter,
        len(header.names),
    )
    layout = TextLayout(str(file), file.open_text, skipped_line_count)
    if column_count == 1:
        return replace(layout, is_quoted=True)
    rows = sample[skipped_line_count:]
    if delimiter == SPACE and any(
        row.startswith(" ") or "  " in row or "\t" in row for row in rows
    ):
        return replace(layout, column_count=column_count, is_aligned=True)
    field_count = max([column_count, *(len(split_line(row, delimiter)) for row in rows)]) + (
        delimiter == SPACE
    )
    if field_count > column_count + ColumnSpec.max_delimiter_count:
        raise build_column_limit_error(str(file))
    return replace(
        layout,
        delimiter=delimiter,
        column_count=column_count,
        field_count=field_count,
        is_quoted=True,
    )


def _diagnose_parse_error(layout: TextLayout) -> bool:
    """Raise `InputError` for the line that Arrow rejected, by rereading with the slow csv module.

    If no such line is found, return whether the file has any rows.
    """
    quoting: Any = csv.QUOTE_MINIMAL if layout.is_quoted else csv.QUOTE_NONE
    with layout.open_stream() as stream:
        lines = itertools.islice(stream.read_lines(), layout.skipped_line_count, None)
        reader = csv.reader(lines, delimiter=layout.delimiter, quoting=quoting)
        line = layout.skipped_line_count + 1
        try:
            for fields in reader:
                if len(fields) > layout.field_count and not layout.skips_bad_rows:
                    raise layout.build_width_error(line)
                if sum(map(len, fields)) + len(fields) > layout.block_bytes:
                    is_one_line = line == layout.skipped_line_count + reader.line_num
                    raise (
                        files.build_long_row_error(layout.source, line)
                        if is_one_line
                        else layout.build_quote_error(line)
                    )
                line = layout.skipped_line_count + reader.line_num + 1
        except csv.Error:
            raise layout.build_quote_error(line) from None
        return reader.line_num > 0


def _build_csv_options(
    layout: TextLayout, skipped_line_count: int, skip_wide_row: Callable[[Any], str] | None = None
) -> tuple[Any, Any, Any]:
    names = [str(index) for index in range(layout.field_count)]
    return (
        pyarrow.csv.ReadOptions(
            skip_rows=skipped_line_count,
            column_names=names,
            block_size=layout.block_bytes,
            use_threads=skip_wide_row is None,  # With threads, Arrow does not number the rows.
        ),
        pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter,
            quote_char='"' if layout.is_quoted else False,
            newlines_in_values=layout.is_quoted,
            ignore_empty_lines=False,  # Keeps row numbers equal to line numbers.
            pad_short_rows=True,
            invalid_row_handler=skip_wide_row,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )


def _contains_bytes(column: pa.Array, *control_bytes: int) -> bool:
    """Return whether any value has one of `control_bytes`. NumPy finds a minimum faster."""
    data = strings.get_buffers(column)[1]
    lowest_byte = data.min(initial=255)
    return any(lowest_byte <= byte and (data == byte).any() for byte in control_bytes)


def _may_be_damaged(column: pa.Array) -> bool:
    """Return whether any value has a NUL, or a line feed, as after an unclosed quotation."""
    return _contains_bytes(column, 0, ord("\n"))


def _parse_block(layout: TextLayout, block: bytes, skipped_line_count: int) -> list[pa.Array]:
    """Return the fields of `block`. Those of a row with too many are NULs."""
    wide_rows = []

    def skip_wide_row(row: Any) -> str:
        wide_rows.append(row.number - skipped_line_count - 1)
        return "skip"

    if layout.is_quoted:
        block = replace_truncated_rows(block, layout.delimiter.encode(), layout.column_count)
    options = _build_csv_options(layout, skipped_line_count, skip_wide_row)
    table = pyarrow.csv.read_csv(pa.BufferReader(block), *options)
    positions = np.array(wide_rows, int) - np.arange(len(wide_rows))
    indices = np.insert(np.arange(len(table)), positions, len(table))
    return [
        pa.concat_arrays([*column.chunks, pa.array(["\0"])]).take(indices)
        for column in table.columns
    ]


def _parse_damaged_file(layout: TextLayout, first_row: int) -> Iterator[_Fields]:
    """Yield the rows from the index `first_row` on, each batch with a mask of its bad rows."""
    with layout.open_stream() as stream:
        for index, block in enumerate(read_blocks(stream)):
            columns = _parse_block(layout, block, 0 if index else layout.skipped_line_count)
            columns, first_row = (
                [column[first_row:] for column in columns],
                max(first_row - len(columns[0]), 0),
            )
            if len(columns[0]):
                masks = [strings.to_mask(pc.match_substring(column, "\0")) for column in columns]
                yield _Fields(columns, np.any(masks, axis=0))


def _parse_file(layout: TextLayout) -> Iterator[_Fields]:
    """Yield the rows in batches. The slower `_parse_damaged_file` takes over at a bad row."""
    row_count = 0
    try:
        with layout.open_stream() as stream:
            options = _build_csv_options(layout, layout.skipped_line_count)
            for batch in pyarrow.csv.open_csv(stream.decompressed, *options):
                stream.record_bytes_read(layout.block_bytes)
                columns = batch.columns
                if layout.skips_bad_rows and any(map(_may_be_damaged, columns)):
                    break
                row_count += len(batch)
                yield _Fields(columns)
            else:
                return
    except pa.ArrowInvalid:
        if not layout.skips_bad_rows:
            raise
    yield from _parse_damaged_file(layout, row_count)


def _parse_fields(layout: TextLayout) -> Iterator[_Fields]:
    """Yield at least one batch, or raise `InputError` for a line that Arrow rejects."""
    fields = None
    try:
        for fields in _parse_file(layout):
            yield fields
    except pa.ArrowInvalid:
        if _diagnose_parse_error(layout):
            raise
    if fields is None:
        yield _Fields([pa.array([], pa.string())] * layout.field_count)


def _split_aligned_columns(lines: pa.Array, column_count: int) -> list[pa.Array]:
    """Split at runs of spaces and tabs. A row with another number of fields has nulls."""
    template = [Field(str(index), kind=FieldKind.WORD) for index in range(column_count)]
    fields, is_malformed = split_exactly(Spans.from_text(lines).strip(), template)
    columns = [values.to_text() for values in fields.values()]
    if is_malformed.any():
        return [pc.if_else(is_malformed, None, column) for column in columns]
    return columns


def _compute_line_numbers(
    layout: TextLayout, columns: list[pa.Array], first_line: int, allow_free_text: bool
) -> tuple[range | Array, int]:
    """Return the line number of each row, and that of the row after the batch.

    Unless `allow_free_text` is set, raise `InputError` for a value that contains a whole row.
    """
    row_count = len(columns[0])
    multiline_columns = [
        column
        for column in columns
        if layout.is_quoted and row_count and _contains_bytes(column, ord("\n"))
    ]
    if not multiline_columns:
        return range(first_line, first_line + row_count), first_line + row_count
    line_counts = 1 + sum(
        np.asarray(pc.count_substring(column, "\n").fill_null(0)) for column in multiline_columns
    )
    lines = first_line + np.cumsum(line_counts) - line_counts
    # An unclosed quotation mark merges the following rows into one value.
    delimiter = f"\\x{ord(layout.delimiter):02x}"
    row_pattern = f"\\n([^\\n{delimiter}]*{delimiter}){{{layout.column_count - 1}}}"
    for values in [] if allow_free_text else multiline_columns:
        if (contains_row := strings.match_regex(values, row_pattern)).any():
            raise layout.build_quote_error(lines[contains_row.argmax()])
    return lines, first_line + int(np.sum(line_counts))


def _find_nonblank_rows(columns: list[pa.Array]) -> Array | None:
    """Return a mask of the rows that are not blank, or None if no row is blank."""
    is_nonblank: Any = False
    for values in map(strings.trim_to_null, columns):
        if not values.null_count:
            return None
        is_nonblank = is_nonblank | np.asarray(values.is_valid())
    return np.asarray(is_nonblank)


def _merge_masks(first: Array | None, second: Array) -> Array:
    return second if first is None else first | second


def read_batches(
    layout: TextLayout, column_indices: Mapping[str, int], *, allow_free_text: bool = False
) -> Iterator[InputTable]:
    """Yield the non-blank rows in batches. `column_indices` maps names to field indices."""
    next_line, column_formats = layout.skipped_line_count + 1, dict[str, Any]()
    for columns, is_malformed in _parse_fields(layout):
        lines, next_line = _compute_line_numbers(layout, columns, next_line, allow_free_text)
        is_nonblank = _find_nonblank_rows(columns)
        for values in map(strings.trim_to_null, columns[layout.column_count :]):
            if values.null_count < len(values):
                is_too_wide = np.asarray(values.is_valid())
                if not layout.skips_bad_rows:
                    raise layout.build_width_error(lines[is_too_wide.argmax()])
                is_malformed = _merge_masks(is_malformed, is_too_wide)
        if layout.is_aligned:
            columns = _split_aligned_columns(columns[0], layout.column_count)
        if (last_column := columns[max(column_indices.values(), default=0)]).null_count:
            is_malformed = _merge_masks(is_malformed, np.asarray(last_column.is_null()))
        table = InputTable(
            layout.source,
            {column: columns[index] for column, index in column_indices.items()},
            lines,
            row_unit="line",
            delimiter=layout.delimiter,
            source_column_count=layout.column_count,
            is_malformed=is_malformed,
            column_formats=column_formats,
        )
        yield table if is_nonblank is None else table.filter_rows(is_nonblank)


def read_headerless(
    path: Path, names: Sequence[str], separator: str, encoding: str
) -> Iterator[InputTable]:
    """Read a format without a header or quoting, whose `separator` may have several characters."""
    data = path.read_text(encoding, "replace").replace(separator, _NO_DELIMITER).encode()
    layout = TextLayout(
        str(path),
        lambda: files.InputStream(str(path), pa.BufferReader(data)),
        column_count=len(names),
        field_count=len(names),
    )
    sources = ColumnSources(
        "movielens", {name: [f"column {index}"] for index, name in enumerate(names, 1)}, []
    )
    batches = read_batches(layout, {name: index for index, name in enumerate(names)})
    return (replace(batch, sources=sources) for batch in batches)
