"""The cache traces that Twitter, Meta and the Wikimedia Foundation have published."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from edgesim.common.arrays import Array
from edgesim.readers.tables.header import split_line
from edgesim.readers.tables.line_template import SplitLines
from edgesim.readers.tables.spans import Spans
from edgesim.readers.tables.table import InputTable, normalize_column_name
from edgesim.readers.traces.formats import delimited_text
from edgesim.readers.traces.line_logs.columns import FieldRoles, match_sample, read_log
from edgesim.readers.traces.trace_file import TraceFile

_TWITTER_OPERATIONS = "gets?|set|add|replace|cas|append|prepend|delete|incr|decr"
_TWITTER_PATTERN = rf"^\d+,.*,\d+,\d+,[^,]*,({_TWITTER_OPERATIONS}),\d+\s*$"
_TWITTER_NAMES = ("timestamp", "key", "key_size", "value_size", "client_id", "operation", "ttl")
_TWITTER_ROLES = FieldRoles(
    {"time": "timestamp", "item": "key", "user": "client_id", "size": "value_size"}
    | {role: role for role in ("key_size", "operation", "ttl")}
)


def _read_named_columns(
    file: TraceFile, names: Sequence[str], roles: FieldRoles
) -> Iterator[InputTable]:
    """Read delimited text whose columns have `names`. The user's choices replace `roles`."""
    defaults = roles.assign_fields(names)
    if "user" not in file.spec.optional:
        defaults.pop("user", None)
    optional = [name for name in dict.fromkeys([*file.spec.optional, *defaults]) if name != "item"]
    spec = replace(file.spec, optional=optional, renamed=defaults | dict(file.spec.renamed))
    for batch in delimited_text.read_columns(replace(file, spec=spec), names):
        batch.column_formats["size_includes_headers"] = False
        yield batch


class HeaderFormat(NamedTuple):
    """A delimited trace that its header identifies.

    Attributes:
        layouts: The published headers. A file without one is matched by its number of columns.
        columns: For each standard column, the names that it has in `layouts`, separated by spaces.
        key_names: Names that together identify the format.
    """

    layouts: Sequence[str]
    columns: Mapping[str, str]
    key_names: Sequence[str]

    def list_names(self, file: TraceFile) -> list[str]:
        """Return the file's column names, or none if the file does not have this format."""
        if file.header is None:
            return []
        if set(map(normalize_column_name, self.key_names)) <= set(
            map(normalize_column_name, file.header.names)
        ):
            return [name.strip("# ") for name in file.header.names]
        if file.forced_format is None or any(file.header.names):
            return []
        layouts = (layout.split() for layout in self.layouts)
        return next((names for names in layouts if len(names) == len(file.header.names)), [])

    def detect_format(self, file: TraceFile) -> bool:
        return bool(self.list_names(file))

    def read_batches(self, file: TraceFile) -> Iterator[InputTable]:
        return _read_named_columns(file, self.list_names(file), FieldRoles(self.columns))


_META_CDN_NAMES = (
    "timestamp cacheKey OpType objectSize responseSize responseHeaderSize rangeStart rangeEnd TTL "
    "SamplingRate cache_hit"
)
META_CDN = HeaderFormat(
    [_META_CDN_NAMES, f"{_META_CDN_NAMES} item_value RequestHandler cdn_content_type_id vip_type"],
    {
        "time": "timestamp",
        "item": "cacheKey",
        "size": "responseSize",
        "object_size": "objectSize",
        "header_size": "responseHeaderSize",
        "range": "rangeStart",
        "ttl": "TTL",
        "cache_status": "cache_hit",
    },
    ["cacheKey", "objectSize", "responseSize"],
)
META_KEY_VALUE = HeaderFormat(
    [
        "key op size op_count key_size",
        "key op size op_count key_size ttl",
        "op_time key key_size op op_count size cache_hits ttl",
        "op_time key key_size op op_count size cache_hits ttl usecase sub_usecase",
    ],
    {"time": "op_time", "item": "key", "operation": "op", "cache_status": "cache_hits"}
    | {column: column for column in ("size", "op_count", "key_size", "ttl")},
    ["key", "op", "op_count"],
)
WIKIPEDIA = HeaderFormat(
    [
        "relative_unix hashed_host_path_query response_size time_firstbyte",
        "relative_unix hashed_path_query image_type response_size time_firstbyte",
    ],
    {
        "time": "relative_unix",
        "item": "hashed_path_query hashed_host_path_query",
        "size": "response_size",
    },
    ["relative_unix", "response_size"],
)
# The last column is future data, and is not read.
LIBCACHESIM_CSV = HeaderFormat(
    ["time object size next_access_vtime"],
    {"time": "time", "item": "object", "size": "size"},
    ["object", "next_access_vtime"],
)


def _parse_counts(batch: InputTable, column: str) -> Array:
    """Return the non-negative integers of a text column. Any other value is negative."""
    return Spans.from_text(batch.columns[column]).strip().removesuffix(b".0").parse_integers()


def read_meta_cdn_batches(file: TraceFile) -> Iterator[InputTable]:
    """Yield the rows in batches, with the size of each response's body."""
    larger_count = equal_count = 0
    for batch in META_CDN.read_batches(file):
        if "header_size" in batch and not file.spec.renamed.keys() & {"size", "object_size"}:
            sizes, object_sizes, header_sizes = (
                _parse_counts(batch, column) for column in ("size", "object_size", "header_size")
            )
            # No body exceeds its object, so if whole responses do, they include their headers.
            larger_count += int(((sizes > object_sizes) & (object_sizes >= 0)).sum())
            equal_count += int(((sizes == object_sizes) & (object_sizes >= 0)).sum())
            if larger_count > equal_count:
                body_sizes = np.maximum(sizes - header_sizes.clip(0), 0)
                batch.columns["size"] = pa.array(body_sizes, mask=sizes < 0)
            batch.columns["object_size"] = pa.array(object_sizes)
        if "range" in batch and "range" not in file.spec.renamed:
            offsets = _parse_counts(batch, "range")
            batch.columns["range"] = pa.array(offsets, mask=offsets < 0)
        batch.columns.pop("header_size", None)
        yield batch


def read_meta_key_value_batches(file: TraceFile) -> Iterator[InputTable]:
    """Yield the rows in batches. A row is a logged hit if any of its operations hit."""
    for batch in META_KEY_VALUE.read_batches(file):
        if "cache_status" in batch and "cache_status" not in file.spec.renamed:
            batch.columns["cache_status"] = pa.array(
                _parse_counts(batch, "cache_status").clip(0, 1)
            )
        yield batch


def _split_twitter_rows(lines: Spans) -> SplitLines:
    """Split at the first comma and the last five, because a key may contain commas."""
    timestamps, keys, _ = lines.partition(b",")
    last_fields = {}
    for name in reversed(_TWITTER_NAMES[2:]):
        keys, last_fields[name], _ = keys.rpartition(b",")
    fields = {"timestamp": timestamps, "key": keys} | dict(reversed(last_fields.items()))
    return SplitLines(fields, (keys.lengths == 0) | (fields["ttl"].parse_integers() < 0))


def _list_twitter_names(file: TraceFile) -> list[str]:
    """Return the column names of a Twitter trace that was saved again with other punctuation."""
    header = file.header
    if header is None or any(header.names) or len(header.names) < len(_TWITTER_NAMES):
        return []
    index = _TWITTER_NAMES.index("operation")
    rows = [split_line(line, header.delimiter) for line in file.sample if line.strip()]
    match_count = sum(
        len(row) > index and bool(re.fullmatch(_TWITTER_OPERATIONS, row[index].strip()))
        for row in rows
    )
    extra_names = [""] * (len(header.names) - len(_TWITTER_NAMES))
    return [*_TWITTER_NAMES, *extra_names] if 2 * match_count > len(rows) else []


def detect_twitter_format(file: TraceFile) -> bool:
    return (
        match_sample(file, _TWITTER_PATTERN)
        or bool(_list_twitter_names(file))
        or LIBCACHESIM_CSV.detect_format(file)
    )


def read_twitter_batches(file: TraceFile) -> Iterator[InputTable]:
    if match_sample(file, _TWITTER_PATTERN):
        return read_log(file, _TWITTER_ROLES, _split_twitter_rows)
    if names := _list_twitter_names(file):
        return _read_named_columns(file, names, _TWITTER_ROLES)
    return LIBCACHESIM_CSV.read_batches(file)
