"""The conversion of a log's fields to the standard columns of a trace."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgesim.common.arrays import Array
from edgesim.readers.tables import strings
from edgesim.readers.tables.line_template import SplitLines
from edgesim.readers.tables.lines import SYSLOG_PATTERN, LineBatch, read_line_batches
from edgesim.readers.tables.prefetch import prefetch_batches
from edgesim.readers.tables.spans import INVALID_INTEGER, NO_INTEGER, Spans
from edgesim.readers.tables.table import (
    ColumnSources,
    ColumnSpec,
    InputTable,
    normalize_column_name,
)
from edgesim.readers.tables.timestamps import NO_TIME
from edgesim.readers.traces.line_logs.requests import build_keys, clear_hyphens
from edgesim.readers.traces.line_logs.times import parse_log_times
from edgesim.readers.traces.trace_file import TraceFile

_SAMPLE_ROWS = 100


class FieldRoles(NamedTuple):
    """What the fields of a log format mean.

    Attributes:
        candidates: For each role, the names of the fields that can fill it, separated by spaces
            and in order of preference. A role is a standard column, `host`, `url`, `query`, `date`
            or `content_length`.
        size_includes_headers: For each size field where it is known, whether it counts headers.
    """

    candidates: Mapping[str, str]
    size_includes_headers: Mapping[str, bool] = {}

    def assign_fields(self, field_names: Collection[str]) -> dict[str, str]:
        """Return the name of the field that fills each role, for the roles that are filled."""
        names = {normalize_column_name(name): name for name in reversed(list(field_names))}
        assignments: dict[str, str] = {}
        for role, candidates in self.candidates.items():
            for candidate in map(normalize_column_name, candidates.split()):
                if candidate in names:
                    assignments.setdefault(role, names[candidate])
        return assignments


def match_sample(file: TraceFile, pattern: str) -> bool:
    """Return whether half of the sample's non-blank lines match, or any if the format is forced."""
    lines = pa.array([line for line in file.sample if line.strip()], pa.string())
    match_count = int(strings.match_regex(lines, pattern).sum())
    return match_count > 0 and (file.forced_format is not None or 2 * match_count >= len(lines))


def read_lines(file: TraceFile) -> Iterator[LineBatch]:
    with file.input_file.open_text() as stream:
        yield from prefetch_batches(read_line_batches(stream, str(file.path)))


def _convert_times(dates: Spans | None, times: Spans) -> tuple[pa.Array, Array]:
    """Return the column `time` and a mask of its invalid rows. An unusual format stays text."""
    if (
        dates is None
        and (times[:_SAMPLE_ROWS].partition(b".")[0].parse_integers() >= 0).mean() > 0.5
    ):
        integer_parts, fractions, has_fraction = times.partition(b".")
        is_invalid = (integers := integer_parts.parse_integers()) < 0
        if not has_fraction.any():
            return pa.array(integers), is_invalid
        return times.to_text(), is_invalid | (fractions.parse_integers() == INVALID_INTEGER)
    times_ns = parse_log_times(times) if dates is None else parse_log_times(dates, times)
    if not (is_invalid := times_ns == NO_TIME).all():
        return pa.array(times_ns, pa.timestamp("ns", "UTC")), is_invalid
    text = times.to_text()
    if dates is not None:
        text = pc.binary_join_element_wise(dates.to_text(), text, " ")
    return text, ~strings.match_regex(text, r"\d")


@dataclass
class _RowConverter:
    """Builds the columns of one batch from `values`, the fields by role."""

    values: Mapping[str, Spans]
    is_malformed: Array

    def __post_init__(self) -> None:
        self.statuses = np.full(len(self.is_malformed), 200)
        if "status" in self.values:
            self.statuses = self.values["status"].parse_integers()
            self.is_malformed |= self.statuses == INVALID_INTEGER

    def convert_column(self, column: str) -> pa.Array:
        values = self.values
        match column:
            case "item" if "url" in values:
                keys = build_keys(values["url"], values.get("host"), values.get("query"))
                # A failed request, such as a timeout, often has no URL, and is counted as failed.
                is_served = (self.statuses >= 100) & (self.statuses < 400)
                self.is_malformed |= is_served & (np.asarray(pc.binary_length(keys)) == 0)
                return keys
            case "time":
                times, is_invalid = _convert_times(values.get("date"), values["time"])
                self.is_malformed |= is_invalid
                return times
            case "size":
                sizes = values["size"].parse_integers()
                self.is_malformed |= (sizes == INVALID_INTEGER) | (values["size"].lengths == 0)
                return pa.array(np.maximum(sizes, 0))  # `-` is a response without a body.
            case "object_size" if "object_size" in values:
                return pa.array(values["object_size"].parse_integers())
            case "object_size":  # That of a 206 or a 304 is not the object's length.
                lengths = values["content_length"].parse_integers()
                return pa.array(np.where(self.statuses == 200, lengths, NO_INTEGER))
            case "user":  # X-Forwarded-For lists the client first.
                clients = values["user"].partition(b",")[0].strip().to_text()
                return pc.if_else(pc.equal(clients, ""), "-", clients)
            case "range" if "content_range" in values:
                ranges = clear_hyphens(values["content_range"])
                return ranges.replace_rows(
                    ranges.lengths == 0, values.get("range", ranges)
                ).to_text()
            case "item":
                self.is_malformed |= values["item"].lengths == 0
                return values["item"].to_text()
            case _:
                return values[column].to_text()


def _list_source_roles(column: str, assignments: Collection[str]) -> list[str]:
    """Return the filled roles from which `column` is built, or none if it cannot be."""
    match column:
        case "item":
            roles = ["host", "url", "query"] if "url" in assignments else ["item"]
        case "time":
            roles = ["date", "time"] if "time" in assignments else []
        case "object_size":
            roles = ["object_size" if "object_size" in assignments else "content_length"]
        case "range":
            roles = ["content_range", "range"]
        case _:
            roles = [column]
    return [role for role in roles if role in assignments]


@dataclass(frozen=True)
class LogConverter:
    """Converts the batches of one file."""

    file: TraceFile
    roles: FieldRoles
    column_formats: dict[str, Any] = field(default_factory=dict)
    # These cover all batches so far, because a log's fields can change.
    sources: dict[str, list[str]] = field(default_factory=dict)
    field_names: dict[str, None] = field(default_factory=dict)

    def convert_batch(self, batch: LineBatch, split: SplitLines) -> InputTable:
        """Return the columns of `file.spec` for `batch`, whose lines have the fields of `split`."""
        spec, fields, header = self.file.spec, split.fields, list(split.fields)
        assignments = self.roles.assign_fields(header)
        converter = _RowConverter(
            {role: fields[name] for role, name in assignments.items()},
            split.is_malformed | batch.is_damaged,
        )
        columns, sources = {}, {}
        for column in (*spec.required, *spec.optional):
            if column not in spec.renamed and (roles := _list_source_roles(column, assignments)):
                columns[column] = converter.convert_column(column)
                sources[column] = [assignments[role] for role in roles]
        # Aliases are for tables. In a log, a field needs a role or the column's own name.
        unused_names = fields.keys() - assignments.values()
        named_spec = ColumnSpec(
            required=[column for column in spec.required if column not in columns],
            renamed=spec.renamed,
            hint=spec.hint,
            optional=[
                column
                for column in spec.optional
                if column not in columns and (column in spec.renamed or column in unused_names)
            ],
        )
        table = InputTable(
            str(self.file.path),
            columns,
            batch.numbers,
            "line",
            source_column_count=len(header),
            column_formats=self.column_formats,
        )
        for column, index in named_spec.select_columns(header, table.source).items():
            if isinstance(index, list):
                sources[column] = [header[part_index] for part_index in index]
                parts = [fields[name].to_text() for name in sources[column]]
                columns[column] = spec.join_parts(table, column, sources[column], parts)
                continue
            sources[column], values = [header[index]], fields[header[index]]
            if column in ("time", "size"):
                named_converter = _RowConverter({column: values}, converter.is_malformed)
                columns[column] = named_converter.convert_column(column)
            else:
                columns[column] = values.to_text()
        for name in sources.get("size", []):
            if (includes_headers := self.roles.size_includes_headers.get(name.lower())) is not None:
                self.column_formats["size_includes_headers"] = includes_headers
        return replace(
            table,
            is_malformed=converter.is_malformed if converter.is_malformed.any() else None,
            sources=self._record_sources(sources, header),
        )

    def _record_sources(
        self, sources: Mapping[str, list[str]], header: Sequence[str]
    ) -> ColumnSources:
        for column, names in sources.items():
            self.sources[column] = list(dict.fromkeys([*self.sources.get(column, []), *names]))
        self.field_names.update(dict.fromkeys(header))
        used_names = {name for names in self.sources.values() for name in names}
        ignored_names = [name for name in self.field_names if name not in used_names]
        return ColumnSources("", dict(self.sources), ignored_names)


def read_log(
    file: TraceFile, roles: FieldRoles, split_fields: Callable[[Spans], SplitLines]
) -> Iterator[InputTable]:
    """Yield the rows of a log in batches. `split_fields` returns the fields of a batch's lines."""
    converter, has_prefixes = LogConverter(file, roles), match_sample(file, SYSLOG_PATTERN)
    for batch in read_lines(file):
        lines = batch.lines.partition(b": ")[1].strip() if has_prefixes else batch.lines
        yield converter.convert_batch(batch, split_fields(lines))
