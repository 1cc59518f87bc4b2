"""Column selection by name, and the table type whose errors name a row."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa

from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.readers.tables import joins
from edgesim.readers.tables.aliases import COLUMN_ALIASES

MAX_COLUMNS = 20_000  # A spreadsheet has 16,384.
TIME_DESCRIPTION = "time_description"  # The key of the time format in `column_formats`.
_MAX_NAME_LENGTH = 200
_JOINED_ID_COLUMNS = ("item", "user", "cell", "site")

# The index in the header of each column, or the indices of its parts.
type ColumnIndices = Mapping[str, int | list[int]]


class ColumnSources(NamedTuple):
    """How a file was read.

    Attributes:
        format: The name of its format.
        columns: For each column that was read, the file's own names of its parts.
        ignored: The names of all other columns.
    """

    format: str
    columns: Mapping[str, Sequence[str]]
    ignored: Sequence[str]


class AmbiguousFormatError(InputError):
    """A column has two possible formats. Later batches of the file may resolve the ambiguity."""


def build_column_limit_error(source: str) -> InputError:
    return InputError(
        f"{source} exceeds the limit of {MAX_COLUMNS:,} columns. Put each row on its own line, "
        "or remove columns.",
        ErrorCode.LIMIT_EXCEEDED,
    )


@functools.lru_cache(4096)
def normalize_column_name(name: str) -> str:
    """Return the letters and digits of `name`, case-folded."""
    return "".join(character for character in name[:1000].casefold() if character.isalnum())


def format_names(names: Sequence[str], separator: str = ", ") -> str:
    """Return all of `names` as one text, with quotation marks around each that could be misread."""
    return separator.join(
        name
        if name.isprintable() and "," not in name and 0 < len(name) <= _MAX_NAME_LENGTH
        else repr(name[:_MAX_NAME_LENGTH])
        for name in names
    )


def index_header(header: Sequence[str]) -> dict[str, list[int]]:
    """Return the column indices of each normalised name, in the order of `header`."""
    indices: dict[str, list[int]] = {}
    for index, name in enumerate(header):
        indices.setdefault(normalize_column_name(name), []).append(index)
    return indices


def _list_accepted_names(column: str, header: Collection[str]) -> list[str]:
    names = [normalize_column_name(column), *COLUMN_ALIASES.get(column, ())]
    if column == "item" and set(header) <= {"", "id", "time", "timestamp", "size", "bytes"}:
        names.append("id")  # Beside any other column, `id` could be a row number.
    if column == "user" and "logname" in header:
        names.append("host")  # As in the Common Log Format; elsewhere it is the server.
    if column == "status" and "method" in header:
        names.append("code")  # As Fluentd names it; elsewhere it could be an area code.
    if column == "site" and (first_name := next(iter(header), "")).endswith("id"):
        names.append(first_name)
    return names


def resolve_reference(
    reference: str | int, header: Sequence[str], indices: Mapping[str, list[int]]
) -> list[list[int]]:
    """Return the indices in `header` of each part of `reference`, or none for an absent part.

    A reference is a name or a 1-based position, or several joined by `+`. A name in `header` that
    contains `+` takes precedence. `indices` is the result of `index_header`.
    """
    pieces, parts = str(reference).split("+"), []
    while pieces:
        for piece_count in range(len(pieces), 0, -1):
            name = "+".join(pieces[:piece_count]).strip()
            matches = indices.get(normalize_column_name(name), []) if name else []
            matches = [
                index for index in matches if header[index].count("+") == piece_count - 1
            ] or (matches if piece_count == 1 else [])
            if matches:
                break
        if name.isdecimal():
            matches = [int(name) - 1] * (0 < int(name) <= len(header))
        parts.append(matches)
        del pieces[:piece_count]
    return parts


@dataclass(frozen=True)
class ColumnSpec:
    """The columns to read."""

    # The limit on delimiters in a header line, some of which may be within names.
    max_delimiter_count: ClassVar[float] = 2 * MAX_COLUMNS

    required: Sequence[str]
    optional: Sequence[str] = ()
    keep_other_columns: bool = False  # Whether to read all other columns, as features.
    # By column, the user's header name or 1-based position, or several joined by `+`.
    renamed: Mapping[str, str | int] = field(default_factory=dict)
    hint: str = "Rename it in the header."  # Ends the error message for a missing column.

    def index_names(self, header: Sequence[str]) -> dict[str, list[int]]:
        """Return the indices in `header` that each normalised name refers to."""
        return index_header(header)

    def _match_parts(self, header: Sequence[str]) -> dict[str, list[list[int]]]:
        """Return the indices in `header` of each part of each column that it has."""
        indices, columns = self.index_names(header), (*self.required, *self.optional)
        # Columns that the user named are matched first, so that no alias can claim them.
        matches = {
            column: parts
            for column in columns
            if column in self.renamed
            and all(parts := resolve_reference(self.renamed[column], header, indices))
        }
        claimed_indices = {part[0] for parts in matches.values() for part in parts}
        for column in columns:
            for name in () if column in self.renamed else _list_accepted_names(column, indices):
                if name in indices and indices[name][0] not in claimed_indices:
                    matches[column] = [indices[name]]
                    claimed_indices.add(indices[name][0])
                    break
        return {column: matches[column] for column in columns if column in matches}

    def match_columns(self, header: Sequence[str]) -> dict[str, list[int]]:
        """Return the indices in `header` of each column. Parts and duplicate names give several."""
        return {
            column: [index for part in parts for index in part]
            for column, parts in self._match_parts(header).items()
        }

    def find_missing_columns(self, header: Sequence[str]) -> list[str]:
        matches = self.match_columns(header)
        renamed_columns = [column for column in self.optional if column in self.renamed]
        return [column for column in (*self.required, *renamed_columns) if column not in matches]

    def select_columns(self, header: Sequence[str], source: str) -> ColumnIndices:
        """Return the indices of each column to read. Raise `InputError` if one is missing or
        repeated.
        """
        if self.keep_other_columns and len(header) > MAX_COLUMNS:
            raise build_column_limit_error(source)
        if missing_columns := self.find_missing_columns(header):
            name = self.renamed.get(missing_columns[0], missing_columns[0])
            raise InputError(
                f"{source} has no column {quote_value(name)}; it has {format_names(header)}. "
                f"{self.hint}",
                ErrorCode.MISSING_COLUMN,
                key=missing_columns[0],
            )
        matches = self._match_parts(header)
        claimed_indices = {index for parts in matches.values() for part in parts for index in part}
        for index, name in enumerate(header):
            if self.keep_other_columns and name.strip() and index not in claimed_indices:
                matches.setdefault(name.strip(), [[]])[0].append(index)
        for column, parts in matches.items():
            if any(len(part) > 1 for part in parts):
                raise InputError(
                    f"{source} has two columns named {column!r}. Rename one.",
                    ErrorCode.AMBIGUOUS_COLUMN,
                    key=column,
                )
        return {
            column: [part[0] for part in parts] if len(parts) > 1 else parts[0][0]
            for column, parts in matches.items()
        }

    def join_parts(
        self, batch: InputTable, column: str, names: Sequence[str], parts: Sequence[pa.Array]
    ) -> pa.Array:
        """Return `column` of `batch` from its `parts`, which the file calls `names`."""
        if column == "time":
            return joins.join_times(parts)
        if column not in _JOINED_ID_COLUMNS:
            raise InputError(
                f"{batch.source}: {column} cannot be joined from {format_names(names, ' + ')}. "
                "Only a time or an id can have several columns. Name one.",
                key=column,
            )
        return joins.join_ids(parts)


@dataclass(frozen=True)
class InputTable:
    """The selected columns of a whole table, or of one batch of its rows."""

    source: str
    columns: dict[str, pa.Array]
    row_labels: Sequence[Any] | Array  # Each row's line number, record number or index label.
    row_unit: str = "row"  # What messages call a row label.
    delimiter: str = ","
    source_column_count: int = 0  # Includes the columns that were not read.
    is_malformed: Array | None = None  # A mask of truncated or unparsable rows.
    # The number or date format that was inferred for each column. A file's batches share it.
    column_formats: dict[str, Any] = field(default_factory=dict)
    sources: ColumnSources | None = None
    skipped_names: Sequence[str] = ()  # The members and sheets of `source` that were not read.

    @property
    def file_name(self) -> str:
        """The source without its directory, which results that are shared should not reveal."""
        return PurePath(self.source).name

    def __len__(self) -> int:
        return len(self.row_labels)

    def __contains__(self, column: str) -> bool:
        return column in self.columns

    def format_location(self, row_index: int) -> str:
        return f"{self.row_unit} {self.row_labels[row_index]}"

    def filter_rows(self, mask: Array) -> InputTable:
        return replace(
            self,
            columns={name: values.filter(mask) for name, values in self.columns.items()},
            row_labels=np.asarray(self.row_labels)[mask],
            is_malformed=None if self.is_malformed is None else self.is_malformed[mask],
        )

    def get_line(self, row_index: int) -> int | None:
        """Return the 1-based line or record number of `row`, or None for a DataFrame."""
        return None if self.row_unit == "index" else int(self.row_labels[row_index])

    def reject_row(
        self,
        column: str,
        row_index: int,
        problem: str,
        code: ErrorCode = ErrorCode.INVALID_VALUE,
        *,
        error_class: type[InputError] = InputError,
    ) -> NoReturn:
        """Raise an error whose `key` is `column`. A blank value has the code `MISSING_VALUE`."""
        value = self.columns[column][row_index].as_py()
        if value is None or not str(value).strip():
            description, code = "is empty. Fill it in or delete the row.", ErrorCode.MISSING_VALUE
        else:
            description = f"{quote_value(str(value))} {problem}"
        message = f"{self.source}, {self.format_location(row_index)}: {column} {description}"
        raise error_class(message, code, key=column, line=self.get_line(row_index))

    def reject_rows(
        self,
        column: str,
        is_invalid: Array,
        problem: str = "",
        code: ErrorCode = ErrorCode.INVALID_VALUE,
        *,
        error_class: type[InputError] = InputError,
    ) -> None:
        """Call `reject_row` for the first row in the mask `is_invalid`, if there is one."""
        if is_invalid.any():
            self.reject_row(
                column, int(np.argmax(is_invalid)), problem, code, error_class=error_class
            )


def concatenate_tables(batches: Sequence[InputTable]) -> InputTable:
    columns = {
        name: pa.concat_arrays([batch.columns[name] for batch in batches])
        for name in batches[0].columns
    }
    row_labels = np.concatenate([np.asarray(batch.row_labels) for batch in batches])
    return replace(batches[0], columns=columns, row_labels=row_labels, is_malformed=None)
