"""Logs whose layout is an nginx `log_format` string, which is the value of `workload.format`."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.readers.tables.line_template import Field, FieldKind, SplitLines, split_lines
from edgesim.readers.tables.spans import Spans
from edgesim.readers.tables.table import InputTable
from edgesim.readers.traces.line_logs.columns import FieldRoles, read_log
from edgesim.readers.traces.line_logs.requests import split_request
from edgesim.readers.traces.trace_file import TraceFile

_VARIABLE = r"\$(?:\{\w+\}|\w+)"
# Variables that nothing separates, such as `$uri$is_args$args`, are one field.
_FIELD = re.compile(rf"((?:{_VARIABLE})+)")
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_CONFIG_TOKEN = re.compile(rf"#[^\n]*|{_QUOTED}|[^\s;]+|;", re.DOTALL)
_QUOTED_PIECES = re.compile(r"\s*(?:'(?:[^'\\]|\\.)*'\s*)+;?\s*", re.DOTALL)
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r", '"': '"', "'": "'", "\\": "\\"}
_INNER_SPACE_COUNTS = {"time_local": 1, "request": 2}
_LIST_VARIABLE = re.compile(r"upstream_\w+|\w*(forwarded_for|range|cache_control|x_cache)")
_URL_VARIABLES = ("request_uri", "uri", "document_uri")
_ROLES = FieldRoles(
    {
        "time": "msec time_iso8601 time_local",
        "user": "remote_addr http_x_real_ip http_x_forwarded_for proxy_add_x_forwarded_for",
        "host": "host http_host server_name",
        "url": "request_uri uri document_uri",
        "query": "args query_string is_args_args",
        "method": "request_method",
        "status": "status",
        "size": "body_bytes_sent bytes_sent",
        "content_length": "sent_http_content_length",
        "content_range": "sent_http_content_range",
        "range": "http_range",
        "cache_status": "upstream_cache_status sent_http_x_cache_status sent_http_x_cache "
        "cache_status srcache_fetch_status",
    },
    {"body_bytes_sent": False, "bytes_sent": True},
)


class _Layout(NamedTuple):
    """The literal text that starts each line, and the fields after it."""

    prefix: str
    template: list[Field]


def is_log_format(text: str | None) -> bool:
    return text is not None and "$" in text


def _unescape_text(text: str) -> str:
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[0]), text)


def _extract_format_string(text: str) -> str:
    """Return the string that a whole directive or its quoted pieces define, or else `text`."""
    tokens = [token for token in _CONFIG_TOKEN.findall(text) if not token.startswith("#")]
    if tokens[:1] == ["log_format"]:
        tokens = [token for token in tokens[2:] if not token.startswith("escape=")]
    elif not _QUOTED_PIECES.fullmatch(text):
        return _unescape_text(text.strip("\r\n"))
    pieces = tokens[: [*tokens, ";"].index(";")]
    return "".join(_unescape_text(piece[1:-1] if piece[0] in "'\"" else piece) for piece in pieces)


def _build_field(variables: str, separator: str) -> Field:
    names = re.findall(r"\w+", variables.lower())
    name = next((name for name in names if name in _URL_VARIABLES), "_".join(names))
    if _LIST_VARIABLE.fullmatch(name) and separator.startswith(" "):
        return Field(name, separator, FieldKind.TOKEN)
    inner_space_count = _INNER_SPACE_COUNTS.get(name, 0) if separator == " " else 0
    return Field(name, separator, FieldKind.PLAIN, inner_space_count)


def _parse_layout(text: str) -> _Layout:
    # Lines are read without surrounding spaces.
    prefix, *parts = _FIELD.split(_extract_format_string(text).strip(" "))
    template = [_build_field(*pair) for pair in zip(parts[::2], parts[1::2], strict=True)]
    if not template:
        raise InputError(
            f"workload.format: {quote_value(text)} has no nginx variable, such as $request.",
            ErrorCode.SYNTAX_ERROR,
            key="workload.format",
        )
    return _Layout(prefix, template)


def _split_entries(lines: Spans, layout: _Layout) -> SplitLines:
    prefix, template = layout.prefix.encode(), layout.template
    # A line that ends with a literal has an empty field after it, and a truncated line does not.
    end = [Field("", "")] if template[-1].separator else []
    fields, is_malformed = split_lines(lines.removeprefix(prefix), [*template, *end])
    fields.pop("", None)
    if "request" in fields:
        method, url = split_request(fields.pop("request"))
        fields.setdefault("request_method", method)
        fields.setdefault("request_uri", url)
    return SplitLines(fields, is_malformed | ~lines.startswith(prefix))


def read_batches(file: TraceFile) -> Iterator[InputTable]:
    layout = _parse_layout(file.forced_format or "")
    return read_log(file, _ROLES, partial(_split_entries, layout=layout))


def detect_format(file: TraceFile) -> bool:
    """Return whether a `log_format` string is given, and a line of the first batch matches it."""
    return is_log_format(file.forced_format) and any(
        batch.is_malformed is None or not batch.is_malformed.all()
        for batch in islice(read_batches(file), 1)
    )
