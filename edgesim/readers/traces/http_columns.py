"""The columns of a table of HTTP requests that combine into the standard columns of a trace."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgesim.readers.tables import aliases, joins, strings
from edgesim.readers.tables.joins import convert_to_text, is_mostly
from edgesim.readers.tables.spans import Spans
from edgesim.readers.tables.table import (
    ColumnIndices,
    ColumnSpec,
    InputTable,
    index_header,
    normalize_column_name,
)
from edgesim.readers.traces.line_logs.requests import build_keys, split_request

# The objects in which log pipelines nest a request's fields.
_WRAPPERS = re.compile(
    r"(?i)^((properties|httpRequest|jsonPayload|_?source|fields|data|message|event|log|record"
    r"|nginx|access|http|json|attributes|payload)\.)+(?=.)"
)
# Normalised names of the columns that complete another. The prefix @ avoids context columns.
_PART_NAMES = {
    "@host": "httphost requesthost clientrequesthost xhostheader reqhost cshost authority "
    "urldomain vhost virtualhost host domain servername propertieshostname",
    "@query": "querystring query args queryargs querystr csuriquery uriquery urlquery "
    "requestquery clientrequestquery qs",
    "@request": aliases.REQUEST_LINE_NAMES,
    "@date": "date day",
    "@content_range": "contentrange senthttpcontentrange respheaderscontentrange "
    "responseheaderscontentrange downstreamcontentrange responsecontentrange",
    "@content_length": "senthttpcontentlength sccontentlen rspcontentlen respheaderscontentlength "
    "responseheaderscontentlength downstreamcontentlength responsecontentlength",
}
_URL_NAMES = f"{aliases.URL_NAMES} {aliases.REQUEST_LINE_NAMES}".split()
_REQUEST_LINE_PATTERN = r"^[A-Z]{3,9} (/|\w+://)"
_ADDRESS_PATTERN = r"^(\d+\.\d+\.\d+\.\d+|[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:.]*)$"
_ADDRESS_AND_PORT_NAMES = ("clientaddr", "downstreamremoteaddress")  # Traefik's and Envoy's.
# Size columns that count only the body in a server's log, which any of the other names identify.
_BODY_SIZE_MARKERS = {
    "bytes_sent": {"response_flags", "upstream_cluster", "authority"},  # Envoy.
    "size": {"request.uri"},  # Caddy.
    "bytes": {"reqPath"},  # Akamai.
}
_MAX_UNDOTTED_SITES = 20
_SAMPLE_ROWS = 1000


def _normalize_name(name: str) -> str:
    return normalize_column_name(_WRAPPERS.sub("", name))


def _convert_to_spans(*columns: pa.Array | None) -> list[Spans | None]:
    """Return `columns` as spans of one buffer."""
    texts = [convert_to_text(column) for column in columns if column is not None]
    spans, row_count = Spans.from_text(pa.concat_arrays(texts)), len(texts[0])
    parts = (spans[index * row_count : (index + 1) * row_count] for index in range(len(texts)))
    return [None if column is None else next(parts) for column in columns]


def _build_urls(paths: pa.Array, hosts: pa.Array | None, queries: pa.Array | None) -> pa.Array:
    """Return host, path and query as one text. `paths` may hold request lines."""
    path_spans, host_spans, query_spans = _convert_to_spans(paths, hosts, queries)
    assert path_spans is not None
    if is_mostly(paths, _REQUEST_LINE_PATTERN):
        path_spans = split_request(path_spans).url
    return build_keys(path_spans, host_spans, query_spans)


def _assign_url_parts(names: Sequence[str], parts: Sequence[pa.Array]) -> dict[str, int]:
    """Return the indices of the path, host and query among the `parts` that a user joined."""
    roles = {}
    for index, (name, part) in enumerate(zip(names, parts, strict=True)):
        if _normalize_name(name) in _URL_NAMES or is_mostly(
            part, rf"^(/|\w+://)|{_REQUEST_LINE_PATTERN}"
        ):
            roles["path"] = index
            break
    else:
        return {}
    for role, index in (("@host", roles["path"] - 1), ("@query", roles["path"] + 1)):
        named_indices = [
            named_index
            for named_index, name in enumerate(names)
            if _normalize_name(name) in _PART_NAMES[role].split()
        ]
        if named_indices:
            roles[role] = named_indices[0]
        elif 0 <= index < len(parts) and index not in roles.values():
            # `build_keys` drops a host before an absolute URL, and a second query.
            is_role = (
                not is_mostly(parts[roles["path"]], r"\w+://")
                if role == "@host"
                else not is_mostly(parts[index], r"^([^=?-][^=]*|-[^=]+)$")
            )
            roles |= {role: index} if is_role else {}
    return roles


@dataclass(frozen=True)
class TraceColumnSpec(ColumnSpec):
    """Also selects the parts of a trace's columns, which `HttpColumnCombiner` then consumes."""

    def index_names(self, header: Sequence[str]) -> dict[str, list[int]]:
        indices = index_header(header)
        for index, name in enumerate(header):
            if "." in name:
                indices.setdefault(_normalize_name(name), [index])
        return indices

    def select_columns(self, header: Sequence[str], source: str) -> ColumnIndices:
        columns = dict(super().select_columns(header, source))
        indices, item_index = self.index_names(header), columns.get("item")
        has_url = (
            "item" not in self.renamed
            and isinstance(item_index, int)
            and _normalize_name(header[item_index]) in _URL_NAMES
        )
        is_applicable = {
            "@host": has_url,
            "@query": has_url,
            "@request": has_url,
            "@date": "time" in columns,
            "@content_range": "range" in self.optional and "range" not in self.renamed,
            "@content_length": "status" in columns and "object_size" not in columns,
        }
        if "logname" in indices:  # As in the Common Log Format, `host` is then the client.
            indices.pop("host", None)
        for part, names in _PART_NAMES.items():
            candidates = (indices[name][0] for name in names.split() if name in indices)
            index = next((index for index in candidates if index not in columns.values()), None)
            if is_applicable[part] and index is not None:
                columns[part] = index
        return columns

    def join_parts(
        self, batch: InputTable, column: str, names: Sequence[str], parts: Sequence[pa.Array]
    ) -> pa.Array:
        """Join a host, a path and a query as a URL. Any other parts of the item precede it."""
        if column != "item" or not len(batch):
            return super().join_parts(batch, column, names, parts)
        if "url_parts" not in batch.column_formats:
            batch.column_formats["url_parts"] = _assign_url_parts(names, parts)
        if not (roles := batch.column_formats["url_parts"]):
            return joins.join_ids(parts)
        host, query = (
            parts[roles[role]] if role in roles else None for role in ("@host", "@query")
        )
        urls = _build_urls(parts[roles["path"]], host, query)
        other_parts = [part for index, part in enumerate(parts) if index not in roles.values()]
        return joins.join_ids([*other_parts, urls]) if other_parts else urls


def _lists_clients(hosts: pa.Array) -> bool:
    """Return whether a column named `host` has clients, as in a converted access log.

    Clients are often addresses, or anonymised names. A site's name is a domain.
    """
    distinct_hosts = pc.unique(convert_to_text(hosts[:_SAMPLE_ROWS]))
    is_address = strings.match_regex(distinct_hosts, _ADDRESS_PATTERN)
    has_addresses = is_address.all() or (is_address.sum() > 2 and is_address.mean() > 0.05)
    undotted_count = np.count_nonzero(~strings.match_regex(distinct_hosts, r"\."))
    return bool(has_addresses or undotted_count > _MAX_UNDOTTED_SITES)


def _find_size_convention(name: str, other_names: Iterable[str]) -> bool | None:
    """Return whether the size column `name` counts headers, or None if the names do not say."""
    names = {normalize_column_name(name), _normalize_name(name)}
    is_known_body = not _BODY_SIZE_MARKERS.get(name, set()).isdisjoint(other_names)
    if is_known_body or names.intersection(aliases.BODY_SIZE_NAMES.split()):
        return False
    return True if names.intersection(aliases.TOTAL_SIZE_NAMES.split()) else None


class HttpColumnCombiner:
    """Merges the parts that `TraceColumnSpec` selects. One instance converts one file."""

    def __init__(self, spec: ColumnSpec) -> None:
        self._spec = spec
        self._decisions: dict[str, bool] = {}  # The first batch with a column decides its meaning.

    def _decide(self, key: str, evaluate: Callable[[], bool]) -> bool:
        if key not in self._decisions:
            self._decisions[key] = evaluate()
        return self._decisions[key]

    def combine_batches(self, batches: Iterable[InputTable]) -> Iterator[InputTable]:
        for batch in batches:
            yield self._combine_batch(batch) if batch.sources and len(batch) else batch

    def _combine_batch(self, batch: InputTable) -> InputTable:
        assert batch.sources
        columns, names = dict(batch.columns), dict(batch.sources.columns)
        all_names = [*batch.sources.ignored, *(name for part in names.values() for name in part)]
        if "item" in columns:
            self._combine_item(columns, names)
        if "@date" in columns and self._decide(
            "@date", lambda: joins.is_time_of_day(columns["time"])
        ):
            columns["time"] = joins.join_times([columns["@date"], columns["time"]])
            names["time"] = [*names["@date"], *names["time"]]
        if _normalize_name("".join(names.get("user", ()))) in _ADDRESS_AND_PORT_NAMES:
            columns["user"] = pc.replace_substring_regex(
                convert_to_text(columns["user"]), r"^([\d.]+|\[.*\]):\d+$", r"\1"
            )
        self._combine_response(columns, names)
        for name in names.get("size", []):
            if (includes_headers := _find_size_convention(name, all_names)) is not None:
                batch.column_formats.setdefault("size_includes_headers", includes_headers)
        names = {column: parts for column, parts in names.items() if column not in _PART_NAMES}
        used_names = {name for parts in names.values() for name in parts}
        ignored = [name for name in dict.fromkeys(all_names) if name not in used_names]
        return replace(
            batch,
            columns={name: values for name, values in columns.items() if name not in _PART_NAMES},
            sources=batch.sources._replace(columns=names, ignored=ignored),
        )

    def _combine_item(self, columns: dict[str, pa.Array], names: dict[str, Sequence[str]]) -> None:
        if "@host" in columns and self._decide(
            "@host",
            lambda: (
                _normalize_name(names["@host"][0]) == "host" and _lists_clients(columns["@host"])
            ),
        ):
            clients, client_names = columns.pop("@host"), names.pop("@host")
            if "user" in self._spec.optional and "user" not in columns:
                columns["user"], names["user"] = clients, client_names
        line_column = "@request" if "@request" in columns else "item"
        has_lines = len(names.get(line_column, ())) == 1 and self._decide(
            line_column, lambda: is_mostly(columns[line_column], _REQUEST_LINE_PATTERN)
        )
        if has_lines:
            lines = columns[line_column]
            if "method" not in columns:
                methods = split_request(Spans.from_text(convert_to_text(lines))).method
                columns["method"], names["method"] = methods.to_text(), names[line_column]
            # A path may be nginx's $uri, which lacks the query that its request line has.
            if _normalize_name(names["item"][0]) != "requesturi" and self._decide(
                "is_relative", lambda: not is_mostly(columns["item"], r"^\w+://")
            ):
                columns["item"], names["item"] = lines, names[line_column]
        if has_lines or "@host" in columns or "@query" in columns:
            columns["item"] = _build_urls(
                columns["item"], columns.get("@host"), columns.get("@query")
            )
            names["item"] = _list_names(names, "@host", "item", "@query")

    def _combine_response(
        self, columns: dict[str, pa.Array], names: dict[str, Sequence[str]]
    ) -> None:
        if names.get("cache_status") == ["httpRequest.cacheHit"]:  # Google omits a false value.
            columns["cache_status"] = columns["cache_status"].cast(pa.string()).fill_null("false")
        if "@content_range" in columns:
            ranges = convert_to_text(columns["@content_range"])
            if "range" in columns:
                is_stated = pc.greater(pc.binary_length(ranges), len("-"))
                ranges = pc.if_else(is_stated, ranges, convert_to_text(columns["range"]))
            columns["range"], names["range"] = ranges, _list_names(names, "@content_range", "range")
        if "@content_length" in columns:  # That of a 206 or a 304 is not the object's length.
            is_complete = np.asarray(pc.equal(convert_to_text(columns["status"]), "200"))
            columns["object_size"] = pc.if_else(is_complete, columns["@content_length"], None)
            names["object_size"] = names["@content_length"]


def _list_names(names: Mapping[str, Sequence[str]], *columns: str) -> list[str]:
    return [name for column in columns for name in names.get(column, ())]
