"""Squid's native access log."""

from collections.abc import Iterator

import pyarrow.compute as pc

from edgesim.readers.tables.line_template import Field, FieldKind, SplitLines, split_lines
from edgesim.readers.tables.spans import Spans
from edgesim.readers.tables.table import InputTable
from edgesim.readers.traces.line_logs.columns import FieldRoles, match_sample, read_log
from edgesim.readers.traces.trace_file import TraceFile

_ENTRY_PATTERN = r"(^\s*|: )\d+(\.\d+)?\s+-?\d+\s+\S+\s+[A-Z_]+/\d{3}\s+\d+\s+\S+\s+\S"
_NAMES = "time elapsed client result bytes method url ident hierarchy content_type"
_TEMPLATE = [Field(name, kind=FieldKind.WORD) for name in _NAMES.split()]
_REQUIRED_COUNT = 8  # A line that has its ident has all of its URL.
_ROLES = FieldRoles(
    {"user": "client", "size": "bytes", "cache_status": "result"}
    | {role: role for role in ("time", "method", "url", "status")},
    {"bytes": True},
)


def detect_format(file: TraceFile) -> bool:
    return match_sample(file, _ENTRY_PATTERN)


def _split_entries(lines: Spans) -> SplitLines:
    fields, is_malformed = split_lines(lines, _TEMPLATE, _REQUIRED_COUNT)
    fields["result"], fields["status"], has_status = fields["result"].partition(b"/")
    return SplitLines(fields, is_malformed | ~has_status)


def mark_stripped_queries(batch: InputTable) -> InputTable:
    """Mark the URLs that end with `?` as uncacheable: by default, Squid logs no queries."""
    is_stripped = pc.ends_with(batch.columns["item"], "?")
    if is_stripped.true_count:
        batch.columns.setdefault("cacheable", pc.invert(is_stripped))
    return batch


def read_batches(file: TraceFile) -> Iterator[InputTable]:
    return map(mark_stripped_queries, read_log(file, _ROLES, _split_entries))
