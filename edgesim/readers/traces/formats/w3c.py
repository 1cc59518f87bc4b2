"""The W3C Extended Log File Format of IIS, CloudFront, Akamai and many proxies."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from edgesim.readers.tables.line_template import Field, FieldKind, split_exactly
from edgesim.readers.tables.lines import LineBatch
from edgesim.readers.tables.spans import Spans
from edgesim.readers.tables.table import InputTable
from edgesim.readers.tables.timestamps import NO_TIME
from edgesim.readers.traces.line_logs import times
from edgesim.readers.traces.line_logs.columns import FieldRoles, LogConverter, read_lines
from edgesim.readers.traces.trace_file import TraceFile

_FIELDS_DIRECTIVE = re.compile(r"\ufeff?#\s*Fields:\s*(\S.*)", re.IGNORECASE)
_DATE_DIRECTIVE = re.compile(r"#(?:Start-)?Date:\s*(\S+)", re.IGNORECASE)
_ROLES = FieldRoles(
    {
        "date": "date date-local",
        "time": "time time-local timestamp(ms) timestamp date-time x-timestamp",
        "user": "c-ip cs-ip c-dns",
        "host": "cs(Host) x-host-header s-sitename",
        "url": "cs-uri-stem cs-uri-path cs-uri cs-url",
        "query": "cs-uri-query",
        "method": "cs-method",
        "status": "sc-status",
        "size": "sc-bytes bytes",
        "content_length": "sc-content-len sc(Content-Length) rs(Content-Length)",
        "content_range": "sc(Content-Range) rs(Content-Range)",
        "range": "cs(Range) sc-range-start",
        # CloudFront's x-edge-result-type is Error for a hit whose client disconnects.
        "cache_status": "x-edge-response-result-type x-edge-result-type sc(X-Cache) rs(X-Cache) "
        "x-cache-status x-cache s-cache-status s-action cached",
    },
    {"sc-bytes": True},
)


def _list_sample_fields(file: TraceFile) -> list[list[str]]:
    return [match[1].split() for line in file.sample if (match := _FIELDS_DIRECTIVE.match(line))]


def detect_format(file: TraceFile) -> bool:
    """Return whether the sample has a `#Fields` directive with a prefixed name, as `cs-uri` is."""
    names = [name for names in _list_sample_fields(file) for name in names]
    is_forced = file.forced_format is not None
    return any(is_forced or name.lower().startswith(("cs-", "sc-")) for name in names)


@dataclass
class _Directives:
    """The directives that apply to the next entry."""

    field_names: list[str]
    date: str = ""
    previous_clock_ns: int = 0  # Since the start of `date`, in a log without a date field.

    def split_sections(self, batch: LineBatch) -> Iterator[LineBatch]:
        """Yield the runs of entries that have the same directives, and update `self` for each."""
        is_directive = batch.lines.removeprefix("\ufeff".encode()).startswith(b"#")
        if not is_directive.any():
            yield batch
            return
        start, rows = 0, np.arange(len(is_directive))
        texts = batch.lines[is_directive].to_text().to_pylist()
        for row, text in zip(rows[is_directive], texts, strict=True):
            fields, date = _FIELDS_DIRECTIVE.match(text), _DATE_DIRECTIVE.match(text)
            has_new_fields = fields and fields[1].split() != self.field_names
            if has_new_fields or (date and "date" not in self.field_names):
                yield batch.select_rows(rows[start:row][~is_directive[start:row]])
                start = row
            if fields:
                self.field_names = fields[1].split()
            if date:
                self.date, self.previous_clock_ns = date[1], 0
        yield batch.select_rows(rows[start:][~is_directive[start:]])

    def add_date(self, table: InputTable, clocks: Spans) -> InputTable:
        """Return `table` with times on the `#Date` and, after each midnight, on the next day."""
        [start_ns] = times.parse_log_times(Spans.from_text(pa.array([f"{self.date} 00:00"])))
        clocks_ns = times.parse_clocks(clocks)
        if start_ns == NO_TIME or (is_invalid := clocks_ns == NO_TIME).all():
            return table
        steps_ns = np.diff(clocks_ns[~is_invalid], prepend=self.previous_clock_ns)
        # The shortest step between two times of day is taken, since entries can be out of order.
        day_offsets = -np.rint(steps_ns / times.DAY_NS).astype(np.int64)
        day_offsets[0] *= self.previous_clock_ns > 0
        clocks_ns[~is_invalid] += np.cumsum(day_offsets) * times.DAY_NS
        self.previous_clock_ns = int(clocks_ns[~is_invalid][-1])
        column = pa.array(start_ns + clocks_ns, pa.timestamp("ns", "UTC"), mask=is_invalid)
        is_malformed = is_invalid if table.is_malformed is None else is_invalid | table.is_malformed
        return replace(table, columns=table.columns | {"time": column}, is_malformed=is_malformed)


def _build_template(field_names: list[str], lines: Spans) -> list[Field]:
    has_tabs = 2 * lines[:100].partition(b"\t")[2].sum() > len(lines[:100])
    return [Field(name, "\t" if has_tabs else " ", FieldKind.QUOTABLE) for name in field_names]


def read_batches(file: TraceFile) -> Iterator[InputTable]:
    """Yield the entries in batches. A section that lacks the client or the size has blanks."""
    sample_fields = _list_sample_fields(file)
    converter, directives = LogConverter(file, _ROLES), _Directives(sample_fields[0])
    known_roles = {role for names in sample_fields for role in _ROLES.assign_fields(names)}
    for batch in read_lines(file):
        for section in directives.split_sections(batch):
            if not len(section.lines):
                continue
            split = split_exactly(
                section.lines, _build_template(directives.field_names, section.lines)
            )
            table = converter.convert_batch(section, split)
            assignments = _ROLES.assign_fields(directives.field_names)
            if "time" in table and "date" not in assignments and "time" not in file.spec.renamed:
                table = directives.add_date(table, split.fields[assignments["time"]])
            known_roles |= assignments.keys()
            for column, blank in {
                "user": pa.scalar("-"),
                "size": pa.scalar(None, pa.int64()),
            }.items():
                if column in known_roles and column in file.spec.optional:
                    table.columns.setdefault(column, pa.repeat(blank, len(table)))
            yield table
