"""Assignment of the columns of a load series to times, cells and loads."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.readers.series import column_names
from edgesim.readers.series.options import OptionNames, validate_cell_count
from edgesim.readers.series.rows import match_gaps
from edgesim.readers.series.time_of_day import is_time_of_day
from edgesim.readers.tables import strings, values
from edgesim.readers.tables.table import (
    ColumnSources,
    format_names,
    index_header,
    normalize_column_name,
    resolve_reference,
)
from edgesim.readers.tables.timestamps import find_unit_in_name

COLUMN_KINDS = ("time", "cell", "value", "part")
_SAMPLE_ROW_COUNT = 200
_MAX_CONSECUTIVE_CELLS = 3  # The cells that a long table may have without repeating a time.
_ID_SUFFIX = re.compile(r"[\W_](?i:id|name)$|[a-z](Id|ID|Name)$")
_DATE_VALUE = r"\d[-/. ]\w+[-/. ,]+\d|^\d{8}$|[A-Za-z] \d"


@dataclass(frozen=True)
class SeriesColumns:
    """The roles of a table's columns, as indices into `header`.

    Attributes:
        header: The name of each column.
        time: A time or a date, then any time of day, and then any minute.
        has_year_column: Whether the date is in three columns: the year, the month and the day.
        cell: The columns that name the cell. Empty for a wide table.
        loads: The columns that sum to the load, or a column per cell if `has_column_per_cell`.
        qualifiers: Columns such as the RNC, which distinguish cells that share an id.
        parts: Columns such as the service, which distinguish parts of one load.
        details: Other columns in which rows differ that are not copies of each other.
        unknown: The columns that have no role and no known name.
    """

    header: list[str]
    time: list[int]
    has_year_column: bool
    cell: list[int]
    loads: list[int]
    has_column_per_cell: bool
    qualifiers: list[int]
    parts: list[int]
    details: list[int]
    unknown: list[int]

    @property
    def is_activity(self) -> bool:
        """Whether the rows are Telecom Italia's records, which omit times without activity."""
        part_names = map(normalize_column_name, self.get_names(self.parts))
        return bool(self.cell) and column_names.ACTIVITY_PART_NAME in part_names

    def describe_sources(self, format_name: str) -> ColumnSources:
        """Return the names of the columns that are used and ignored, for the user's notes."""
        roles = {
            "time": self.time,
            "cell": self.cell,
            "cell's other ids": self.qualifiers,
            "part": self.parts,
            "value": self.loads,
        }
        used_indices = {index for indices in roles.values() for index in indices}
        names = {role: self.get_names(indices) for role, indices in roles.items() if indices}
        if self.has_column_per_cell:
            first_name, *_, last_name = names.pop("value")
            names["cells"] = [f"{len(self.loads)} columns from {first_name} to {last_name}"]
        ignored = [
            name for index, name in enumerate(self.header) if name and index not in used_indices
        ]
        return ColumnSources(format_name, names, ignored)

    def get_names(self, indices: Iterable[int]) -> list[str]:
        return [self.header[index] or f"column {index + 1}" for index in indices]


def find_named_columns(header: Sequence[str], reference: str | int) -> list[int]:
    """Return the indices for a name, a 1-based position or `a+b`, or [] if one is absent."""
    parts = resolve_reference(reference, header, index_header(header))
    return [indices[0] for indices in parts] if all(parts) else []


def find_time_column(header: Sequence[str]) -> list[int]:
    """Return the index of the column that has a known name for times, or []."""
    indices = index_header(header)
    if known_name := next((name for name in column_names.TIME_NAMES if name in indices), None):
        return indices[known_name][:1]
    return [
        column_indices[0]
        for name, column_indices in indices.items()
        if name.startswith(("time", "unix", "epoch"))
        and find_unit_in_name(header[column_indices[0]])
    ][:1]


class ColumnSelector:
    """Selects the columns of one table by their names and by the rows of its first batch."""

    def __init__(
        self, header: Sequence[str], columns: Sequence[pa.Array], source: str, options: OptionNames
    ) -> None:
        self._header, self._columns = [name.strip() for name in header], columns
        self._indices = index_header(self._header)
        self._source, self._options = source, options
        self._used_indices: set[int] = set()
        self._has_repeated_times = False  # As in a long table.

    def select_columns(self, references: Mapping[str, str | int]) -> SeriesColumns:
        """Return the columns' roles. `references` has those that the user has named."""
        named = {kind: self._resolve_named(kind, name) for kind, name in references.items()}
        time = self._select_time(named.get("time", []))
        self._has_repeated_times = self._count_distinct_rows(time) < 0.9 * len(self._columns[0])
        cell, qualifiers, parts = self._select_cell(named.get("cell", []))
        parts += named.get("part", [])
        if cell:
            parts += self._claim(self._find(column_names.PART_NAMES))
        attributes = self._claim(self._find(column_names.ATTRIBUTE_NAMES))
        if cell:
            self._claim(self._find(column_names.ROW_NUMBER_NAMES))
        other_indices = [
            index
            for index, name in enumerate(self._header)
            if index not in self._used_indices and (name or index > time[0])
        ]
        loads = named.get("value") or self._select_loads(other_indices, has_cell_column=bool(cell))
        unknown = [index for index in other_indices if index not in loads]
        return SeriesColumns(
            self._header,
            time,
            has_year_column=len(time) > 2
            and bool(strings.match_regex(self._get_sample(time[0]), r"^\d{4}$").any()),
            cell=cell,
            loads=loads,
            has_column_per_cell=not cell and "value" not in named and len(loads) > 1,
            qualifiers=qualifiers,
            parts=parts,
            details=attributes + [index for index in unknown if self._is_text(index)],
            unknown=unknown,
        )

    def _resolve_named(self, kind: str, reference: str | int) -> list[int]:
        if not (indices := find_named_columns(self._header, reference)):
            raise InputError(
                f"{self._source} has no column {quote_value(reference)}; it has "
                f"{format_names(self._header)}. Correct {self._options.columns}.",
                ErrorCode.MISSING_COLUMN,
                key=kind,
            )
        return self._claim(indices)

    def _find(self, names: Iterable[str]) -> list[int]:
        """Return the columns without a role that have one of `names`, in the order of `names`."""
        indices = (index for name in names for index in self._indices.get(name, []))
        return [index for index in indices if index not in self._used_indices]

    def _claim(self, indices: list[int]) -> list[int]:
        self._used_indices.update(indices)
        return indices

    def _get_sample(self, index: int) -> pa.Array:
        column = self._columns[index]
        sample = column[:: len(column) // _SAMPLE_ROW_COUNT + 1]
        return strings.trim_to_null(sample.cast(pa.string())).drop_null()

    def _is_text(self, index: int) -> bool:
        if pa.types.is_floating(self._columns[index].type):
            return False
        sample = self._get_sample(index)
        with contextlib.suppress(pa.ArrowInvalid):  # A fast path for tables with many columns.
            sample.cast(pa.float64())
            return False
        return bool(2 * (values.match_numbers(sample) | match_gaps(sample)).sum() < len(sample))

    def _count_distinct_rows(self, indices: Sequence[int]) -> int:
        columns = {str(index): self._columns[index] for index in indices}
        return len(pa.table(columns).group_by(list(columns), use_threads=False).aggregate([]))

    def _could_be_id(self, index: int) -> bool:
        """Return False for the loads of a wide table's cell with a name such as NE or City."""
        return (
            self._has_repeated_times
            or self._is_text(index)
            or self._count_distinct_rows([index]) <= _MAX_CONSECUTIVE_CELLS
        )

    def _select_time(self, named: list[int]) -> list[int]:
        if len(named) > 1:
            return named
        # pandas leaves the name of its index empty.
        time = named or find_time_column(self._header) or self._find([""])[:1] or [0]
        calendar_date = [self._find([name])[:1] for name in column_names.CALENDAR_NAMES]
        dates = [
            index
            for index in self._find(column_names.DATE_NAMES)
            if [index] != time and strings.match_regex(self._get_sample(index), _DATE_VALUE).any()
        ]
        date = dates[:1] or [indices[0] for indices in calendar_date if all(calendar_date)]
        self._claim(time)
        if len(date) == 3 and time[0] in date:
            time, time_of_day = date, self._find(column_names.HOUR_NAMES)[:1]
        elif date and is_time_of_day(self._get_sample(time[0])):
            time, time_of_day = date, time
        else:
            time_of_day = self._find(column_names.HOUR_NAMES)[:1]
        minute = self._find(column_names.MINUTE_NAMES)[:1] if time_of_day else []
        return self._claim(time + time_of_day + minute)

    def _select_cell(self, named: list[int]) -> tuple[list[int], list[int], list[int]]:
        """Return the columns of the cell, those of its peers and parents, and of its children."""
        levels = [
            self._claim(list(filter(self._could_be_id, self._find(names))))
            for names in column_names.CELL_LEVELS
        ]
        known = [index for indices in levels for index in indices]
        cell = named or known[:1] or self._claim(self._find(column_names.FALLBACK_CELL_NAMES)[:1])
        cell_level = min((self._get_level(index) for index in cell), default=0)
        children = [index for indices in levels[:cell_level] for index in indices]
        return cell, [index for index in known if index not in cell + children], children

    def _get_level(self, index: int) -> int:
        name = normalize_column_name(self._header[index])
        levels = enumerate(column_names.CELL_LEVELS)
        return next((level for level, names in levels if name in names), 0)

    def _select_loads(self, indices: list[int], *, has_cell_column: bool) -> list[int]:
        time_indices = self._find((*column_names.TIME_NAMES, *column_names.CALENDAR_NAMES))
        indices = [index for index in indices if index not in time_indices]
        if has_cell_column and len(indices) > 1:
            indices = self._find(["value"]) or self._find(column_names.VALUE_NAMES) or [
                index
                for index in indices
                if len(self._get_sample(index))
                and not self._is_text(index)
                and not _ID_SUFFIX.search(self._header[index])
            ]  # fmt: skip
        elif not self._has_repeated_times:  # Otherwise a text column could name the cells.
            indices = [index for index in indices if not self._is_text(index)] or indices
        names = [self._header[index] for index in indices if self._header[index]]
        if not indices:
            raise InputError(
                f"{self._source} has no load column among {format_names(self._header)}. It needs a "
                "time column, and either a column per cell or the columns cell and value.",
                ErrorCode.MISSING_COLUMN,
                key="value",
            )
        if has_cell_column and len(indices) > 1:
            raise InputError(
                f"{self._source} has several possible load columns: {format_names(names)}. "
                f"Name one, as in {self._options.columns} value=NAME, or a sum, as in value=A+B.",
                ErrorCode.AMBIGUOUS_COLUMN,
                key="value",
            )
        validate_cell_count(len(indices), self._source, self._options)
        for name, occurrence_count in Counter(names).most_common(1):
            if occurrence_count > 1:
                raise InputError(
                    f"{self._source} has two columns named {quote_value(name)}. Rename one.",
                    ErrorCode.AMBIGUOUS_COLUMN,
                    key=name,
                )
        return indices
