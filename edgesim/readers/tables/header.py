"""Detection of the delimiter and the header line of delimited text."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from edgesim.readers.tables.table import ColumnSpec

SPACE = " "
DELIMITERS = (",", "\t", ";", "|", SPACE)
_MAX_PREAMBLE_LINES = 50
_MAX_PREAMBLE_CHARACTERS = 1 << 18  # Bounds the search in tables with very long rows.
_POSITIONS = re.compile(r"[\d+ ]+")
_NUMBER = re.compile(r"\d+([.,]\d*)?")


class Header(NamedTuple):
    """The columns of delimited text.

    Attributes:
        line_index: The 0-based line after which the data rows start; -1 if they start the file.
        delimiter: The field delimiter.
        names: The column names. All are empty if the file has no header.
        is_recognized: Whether the line was identified by a known column name.
    """

    line_index: int
    delimiter: str
    names: list[str]
    is_recognized: bool = False


class _RowShape(NamedTuple):
    """The delimiter and the typical field counts of the data rows."""

    delimiter: str
    field_count: int
    nonempty_count: int

    def matches_header(self, header: Header) -> bool:
        """Return whether `header` has this delimiter, and a name for each value in a row."""
        if self.field_count == 1:
            return len(header.names) == 1
        if header.delimiter != self.delimiter or len(header.names) < self.nonempty_count:
            return False
        # pandas leaves the name of one column, its index, empty.
        return _count_nonempty(header.names) >= max(self.nonempty_count - 1, 2)


def split_line(line: str, delimiter: str) -> list[str]:
    """Return the fields of `line`. A space-delimited header may start with "# "."""
    line = line.strip().removeprefix("# ") if delimiter == SPACE else line
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def find_numeric_columns(sample: Sequence[str], delimiter: str, column_count: int) -> list[int]:
    """Return the indices of the numbers in the last line that has `column_count` fields."""
    rows = (split_line(line, delimiter) for line in reversed(sample))
    last_row = next((row for row in rows if len(row) == column_count), [])
    return [index for index, field in enumerate(last_row) if _is_number(field)]


def detect_header(sample: Sequence[str], spec: ColumnSpec, *, optional: bool = False) -> Header:
    """Return the header of the file whose first lines are `sample`, not all of them blank.

    The header is the line that names the most columns of `spec`. If no line does so credibly, it
    is located from the shape of the data rows. A title may precede it in both cases.

    Args:
        sample: The first lines of the file.
        spec: The columns to look for.
        optional: Whether the file may lack a header. A known column name is then weaker evidence,
            because it could be a value in a data row.
    """
    shape = _infer_row_shape(sample, optional)
    if optional:  # A column that is given by position matches every line.
        names = {
            column: name
            for column, name in spec.renamed.items()
            if not _POSITIONS.fullmatch(str(name))
        }
        spec = replace(spec, renamed=names)
    best_candidate = min(
        _list_candidates(sample, spec.max_delimiter_count),
        key=lambda candidate: _rank_candidate(candidate, spec, shape),
        default=Header(-1, shape.delimiter, []),
    )
    match_count = len(spec.match_columns(best_candidate.names))
    if optional:
        follows_title = all(map(_looks_like_title, sample[: best_candidate.line_index]))
        # A data row may have a value such as /video or cache, beside numbers or paths.
        has_values = any(_is_number(name) or name.startswith("/") for name in best_candidate.names)
        is_credible = match_count > 1 or (match_count == 1 and follows_title and not has_values)
        if is_credible and not _is_prose(best_candidate, match_count):
            return best_candidate._replace(is_recognized=True)
        return _find_line_above_data(sample, shape)
    if match_count and shape.matches_header(best_candidate):
        return best_candidate._replace(is_recognized=True)
    header = _find_first_full_line(sample, shape)
    return best_candidate if match_count and spec.find_missing_columns(header.names) else header


def _is_number(field: str) -> bool:
    return bool(_NUMBER.fullmatch(field.strip()))


def _count_nonempty(fields: Sequence[str]) -> int:
    return sum(map(bool, fields))


def _looks_like_title(line: str) -> bool:
    return not line or line.startswith("#") or " " in line or "=" in line


def _is_prose(header: Header, match_count: int) -> bool:
    """Return whether `header` is probably a title that contains a column name as a word."""
    return header.delimiter == SPACE and 2 * match_count < len(header.names)


def _list_content_lines(sample: Sequence[str]) -> list[str]:
    return [line for line in sample if line.strip() and not line.startswith("#")]


def _infer_row_shape(sample: Sequence[str], header_is_optional: bool) -> _RowShape:
    lines = _list_content_lines(sample)
    data_lines = lines[len(lines) // 2 :] or [""]  # The first half may be a preamble.

    def measure_rows(delimiter: str) -> _RowShape:
        rows = [split_line(line, delimiter) if delimiter in line else [line] for line in data_lines]
        # Quartiles tolerate a few truncated rows, empty values and delimiters within values.
        quartile = len(rows) // 4
        field_count = sorted(map(len, rows))[quartile]
        return _RowShape(delimiter, field_count, sorted(map(_count_nonempty, rows))[-1 - quartile])

    # A comma in a row that has another delimiter is a decimal comma.
    for shape in map(measure_rows, "\t;|"):
        if shape.field_count > 1:
            return shape
    by_comma = measure_rows(",")
    if by_comma.field_count > 1 and not header_is_optional:  # Dates and names contain spaces.
        return by_comma
    return max(by_comma, measure_rows(SPACE), key=lambda shape: shape.field_count)


def _list_candidates(sample: Sequence[str], max_delimiter_count: float) -> Iterator[Header]:
    offset = 0
    for index, line in enumerate(sample[:_MAX_PREAMBLE_LINES]):
        for delimiter in DELIMITERS if line.strip() else ():
            count = line.count(delimiter)
            if (count or delimiter == ",") and count <= max_delimiter_count:
                yield Header(index, delimiter, split_line(line, delimiter))
        if (offset := offset + len(line)) > _MAX_PREAMBLE_CHARACTERS:
            return


def _rank_candidate(header: Header, spec: ColumnSpec, shape: _RowShape) -> tuple[int, ...]:
    """Return a sort key that is lowest for the most likely header."""
    match_count = len(spec.match_columns(header.names))
    return (
        len(spec.find_missing_columns(header.names)),
        match_count == 0,
        _is_prose(header, match_count),
        -match_count,
        len(header.names) == 1,
        not shape.matches_header(header),
        header.line_index,
        header.delimiter == SPACE,  # Spaces may only pad another delimiter.
        -len(header.names),
    )


def _find_first_full_line(sample: Sequence[str], shape: _RowShape) -> Header:
    """Return the first line that is as wide as the data rows, or else the first non-blank line."""
    first_line = None
    for index, line in enumerate(sample):
        if line.strip():
            header = Header(index, shape.delimiter, split_line(line, shape.delimiter))
            if len(header.names) >= shape.nonempty_count and any(header.names[1:]):
                return header
            first_line = first_line or header
    assert first_line
    return first_line


def _find_line_above_data(sample: Sequence[str], shape: _RowShape) -> Header:
    """Locate the first data row. The line above it is the header if it has as many fields."""
    delimiter, column_count, _ = shape
    rows = [split_line(line, delimiter) for line in sample]
    numeric_columns = find_numeric_columns(sample, delimiter, column_count)
    # A single column may mix text and numeric ids. Its first line is then no header.
    if column_count == 1 and not all(map(_is_number, _list_content_lines(sample)[1:])):
        numeric_columns = []

    def is_data_row(row: list[str]) -> bool:
        if len(row) < column_count or row[0].startswith("#"):
            return False
        return not numeric_columns or any(_is_number(row[index]) for index in numeric_columns)

    index = next((index for index, row in enumerate(rows) if is_data_row(row)), 0) - 1
    has_names = (
        index >= 0 and len(rows[index]) == column_count > 1 and not sample[index].startswith("#")
    )
    return Header(index, delimiter, rows[index] if has_names else [""] * column_count)
