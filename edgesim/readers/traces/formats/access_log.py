"""The common and combined log formats, with the prefixes and further fields that servers add."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from edgesim.common.arrays import Array
from edgesim.readers.tables import strings
from edgesim.readers.tables.line_template import Field, FieldKind, SplitLines, split_lines
from edgesim.readers.tables.spans import Spans
from edgesim.readers.tables.table import InputTable
from edgesim.readers.tables.values import encode_values
from edgesim.readers.traces.formats.squid import mark_stripped_queries
from edgesim.readers.traces.line_logs.columns import (
    FieldRoles,
    LogConverter,
    match_sample,
    read_lines,
)
from edgesim.readers.traces.line_logs.requests import split_request
from edgesim.readers.traces.trace_file import TraceFile

_ENTRY_PATTERN = r'\S \[[^\]]+\] "(?:[^"\\]|\\.)*" \d{3} (?:\d+|-)(?:\s|$)'
_ENTRY = [Field("head", '] "'), Field("request", '" '), Field("status"), Field("size")]
_MAX_FURTHER_FIELDS = 24
_TEMPLATE = _ENTRY + [
    Field(f"field_{position}", kind=FieldKind.TOKEN)
    for position in range(1, _MAX_FURTHER_FIELDS + 1)
]
_ADDRESS_PATTERN = r"(?i)^([\d.]+$|[\da-f]*:[\da-f]*:)"
_HOST_PATTERN = r"(?i)^([\w.*-]*[a-z_][\w.*-]*(:\d+)?|([\d.]+|\[[\da-f:]+\]):\d+)$"
# How the prefixes of syslog, Docker Compose and Kubernetes end.
_PREFIX_ENDS = np.frombuffer(b":-]|F", np.uint8)
_KEY_PATTERN = re.compile(r"(?!bytes=\d*-)([A-Za-z_][\w-]*)=")
_CACHE_STATUS = (
    "(hit|miss|expired|stale|updating|revalidated|bypass|pass|pipe|synth|dynamic|refresh_?hit"
    "|hitpass|hitmiss|(tcp|udp|tag|none)_[a-z_]+)"
)
_CACHE_STATUS_PATTERN = re.compile(rf"(?i)\[?{_CACHE_STATUS}($|[\]_,:/-]| from | : )")
_RANGE_PATTERN = r"^bytes(=\d*-|[ =]\d+-\d+/)"
_SAMPLE_ROWS = 32
_HEADER_NAMES = ("referer", "user_agent")
_QUOTE = ord('"')
_ROLES = FieldRoles(
    {"host": "site host"}
    | {name: name for name in ("url", "user", "time", "method", "status", "size")}
    | {name: name for name in ("cache_status", "range")}
)


def detect_format(file: TraceFile) -> bool:
    return match_sample(file, _ENTRY_PATTERN)


def _match_spans(spans: Spans, *patterns: str) -> list[Array]:
    """Return a mask of the matches of each pattern. Each distinct value is searched once."""
    if not (is_present := spans.lengths > 0).any():
        return [is_present] * len(patterns)
    codes, texts = encode_values(spans.to_text())
    return [strings.match_regex(texts, pattern)[codes] for pattern in patterns]


def _split_prefix(prefixes: Spans) -> tuple[Spans, Spans]:
    """Return the site and the client from `[syslog prefix] [site] client[, proxy] ident user`."""
    # The ident is nearly always `-`, and the user's name may contain spaces.
    clients, _, has_hyphen = prefixes.rpartition(b" - ")
    sites = clients.clear_rows(np.ones(len(clients), bool))
    if not has_hyphen.all():
        other_clients, idents, has_ident = prefixes.rpartition(b" ")[0].rpartition(b" ")
        other_clients = other_clients.replace_rows(~has_ident, prefixes.partition(b" ")[0])
        clients = clients.replace_rows(~has_hyphen, other_clients)
        # lighttpd logs the site in place of the ident.
        [is_site] = _match_spans(idents.clear_rows(has_hyphen | ~has_ident), r"\.\w*[A-Za-z]")
        sites = sites.replace_rows(is_site, idents)
    leading_text, clients, has_two = clients.partition(b",")[0].rpartition(b" ")
    if not has_two.any():
        return sites, clients
    syslog_prefixes, words, has_syslog_prefix = leading_text.strip().rpartition(b" ")
    if has_syslog_prefix.any():
        last_bytes = prefixes.data[np.maximum(syslog_prefixes.strip().stops - 1, 0)]
        words = words.clear_rows(has_syslog_prefix & ~np.isin(last_bytes, _PREFIX_ENDS))
    is_client, is_site = _match_spans(words, _ADDRESS_PATTERN, _HOST_PATTERN)
    if is_client.any():  # An address is the client. The site or a forwarded address follows it.
        words, clients = (
            words.replace_rows(is_client, clients),
            clients.replace_rows(is_client, words),
        )
        [is_site] = _match_spans(words, _HOST_PATTERN)
    return sites.replace_rows(is_site, words), clients


def _is_free_text(values: Spans) -> bool:
    """Return whether a sample shows that a field, such as the user agent, needs no analysis."""
    sample = values[:: len(values) // _SAMPLE_ROWS + 1].to_text().to_pylist()
    is_plain = not any(
        value.startswith("bytes") or _KEY_PATTERN.match(value) or _CACHE_STATUS_PATTERN.match(value)
        for value in sample
    )
    return is_plain and 2 * sum(len(value) > 1 for value in sample) > len(sample)


def _sample_values(values: Spans) -> list[str]:
    """Return up to `_SAMPLE_ROWS` evenly spaced values that have several characters."""
    rows = np.flatnonzero(values.lengths > 1)
    return list(values[rows[:: len(rows) // _SAMPLE_ROWS + 1]].to_text().to_pylist())


def _name_quoted_headers(tokens: dict[str, Spans]) -> dict[str, Spans]:
    """Rename the first two fields as in the combined format, if most rows quote both."""
    headers = [
        values
        for values in list(tokens.values())[:2]
        if (values.data[values[:_SAMPLE_ROWS].starts - 1] == _QUOTE).mean() >= 0.5
    ]
    if len(headers) < len(_HEADER_NAMES):
        return tokens
    return dict(zip([*_HEADER_NAMES, *list(tokens)[2:]], tokens.values(), strict=True))


def _name_further_fields(tokens: Mapping[str, Spans], roles: dict[str, str]) -> dict[str, Spans]:
    """Rename the fields after the size by their content or their `key=`.

    `roles` keeps the fields that were recognised in earlier batches, where they had values.
    """
    fields: dict[str, Spans] = {}
    for position_name, token in tokens.items():
        if _is_free_text(token):
            fields[position_name] = token
            continue
        name, values, sample = position_name, token, _sample_values(token)
        if sample and (key := _KEY_PATTERN.match(sample[0])):
            name, values = key[1], token.removeprefix(key[0].encode()).strip(b'"')
            sample = _sample_values(values)
        status_count = sum(bool(_CACHE_STATUS_PATTERN.match(value)) for value in sample)
        [is_range] = _match_spans(values.clear_rows(~values.startswith(b"bytes")), _RANGE_PATTERN)
        is_blank = set(sample) <= {"-"}
        if is_range.any() or (is_blank and roles.get(name) == "range"):
            roles[name], earlier_ranges = "range", fields.get("range", values.clear_rows(~is_range))
            # A Content-Range says more than a Range.
            is_preferred = is_range & ~earlier_ranges.partition(b"/")[2]
            fields["range"] = earlier_ranges.replace_rows(is_preferred, values)
        elif "cache_status" not in fields and (
            2 * status_count > len(sample) or (is_blank and roles.get(name) == "cache_status")
        ):
            roles[name], fields["cache_status"] = "cache_status", values
        else:
            fields.setdefault(name, values)
    return fields


def _split_entries(lines: Spans, further_roles: dict[str, str]) -> SplitLines:
    entries, is_malformed = split_lines(lines, _TEMPLATE, len(_ENTRY))
    prefixes, times, has_time = entries["head"].rpartition(b" [")
    sites, clients = _split_prefix(prefixes)
    method, url = split_request(entries["request"])
    fields = {"site": sites, "user": clients, "time": times, "method": method, "url": url}
    fields |= {name: entries[name] for name in ("status", "size")}
    tokens = _name_quoted_headers(dict(list(entries.items())[len(_ENTRY) :]))
    further_fields = _name_further_fields(tokens, further_roles)
    fields |= {name: values for name, values in further_fields.items() if name not in fields}
    return SplitLines(fields, is_malformed | ~has_time)


def read_batches(file: TraceFile) -> Iterator[InputTable]:
    """Yield the entries in batches. The item is the virtual host followed by the URL."""
    converter, further_roles = LogConverter(file, _ROLES), dict[str, str]()
    for batch in read_lines(file):
        split = _split_entries(batch.lines, further_roles)
        # An empty site is not reported as a source, unless it holds position 1.
        has_positions = any(isinstance(name, int) for name in file.spec.renamed.values())
        if not has_positions and not split.fields["site"].lengths.any():
            del split.fields["site"]
        table, statuses = converter.convert_batch(batch, split), split.fields.get("cache_status")
        if statuses is not None and statuses.startswith(b"TCP_").any():  # Squid wrote the log.
            table.column_formats["size_includes_headers"] = True
            table = mark_stripped_queries(table)
        yield table
