"""Removal of rows that are not valid requests, and classification of the others."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError
from edgesim.readers.tables import strings, values
from edgesim.readers.tables.table import InputTable
from edgesim.readers.traces.responses import RowKind

_METHOD_PATTERN = "(?i)^(GET|HEAD|POST|PUT|DELETE|OPTIONS|PATCH|CONNECT|TRACE)$"
_STATUS_PATTERN = r"^[1-5]\d\d(\.0)?$"
_KINDS_BY_OPERATION = {
    r"gets?|gats?|get_lease|lease_get": RowKind.READ,
    r"set|add|replace|cas|append|prepend|incr|decr|put|set_lease|lease_set": RowKind.WRITE,
    r"del|delete": RowKind.DELETE,
}
_OPERATION_PATTERN = f"(?i)^({'|'.join(_KINDS_BY_OPERATION)})$"
_BOOLEANS = dict.fromkeys(["1", "1.0", "true", "t", "yes", "y"], 1.0) | dict.fromkeys(
    ["0", "0.0", "false", "f", "no", "n"], 0.0
)
_ANONYMOUS_USER = "-"  # As in an access log.
_MAX_EXAMPLES = 3
MALFORMED_REASON = "truncated or unparsable"
INVALID_VALUE_REASON = "without a valid {}"


@dataclass
class RowTally:
    """Row counts by reason, with the locations of the first few rows of each."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)

    def add_rows(self, reason: str, table: InputTable, mask: Array) -> None:
        if count := int(np.count_nonzero(mask)):
            example_indices = np.flatnonzero(mask)[:_MAX_EXAMPLES]
            self.add_count(
                reason,
                count,
                [f"{table.file_name} {table.format_location(index)}" for index in example_indices],
            )

    def add_count(self, reason: str, count: int, locations: list[str]) -> None:
        self.counts[reason] += count
        self.examples[reason] = [*self.examples.get(reason, []), *locations][:_MAX_EXAMPLES]

    def validate_defect_count(self, valid_count: int, source: str) -> None:
        """Raise `InputError` if more rows have one defect than are valid."""
        columns = ("item", "cell", "time", "size", "op_count", "ttl", "cacheable")
        for reason in (MALFORMED_REASON, *map(INVALID_VALUE_REASON.format, columns)):
            if self.counts[reason] > valid_count:
                raise InputError(
                    f"Most rows of {source} are {reason}, starting at {self.examples[reason][0]}. "
                    "Check its columns.",
                    ErrorCode.UNREADABLE_FILE,
                )

    def build_diagnostics(self, code: DiagnosticCode, outcome: str) -> list[Diagnostic]:
        return [
            Diagnostic(
                code,
                f"{count:,} row{'s' * (count > 1)} {outcome} ({reason}): "
                f"{', '.join(self.examples[reason])}{', ...' if count > _MAX_EXAMPLES else '.'}",
            )
            for reason, count in self.counts.items()
        ]


def _parse_boolean(value: object) -> float:
    return _BOOLEANS.get(str(value).lower(), np.nan)


def _encode_protocol_column(
    table: InputTable, column: str, pattern: str
) -> values.EncodedIds | None:
    """Return the encoded `column`, or None if most of its values do not match `pattern`."""
    if column not in table or not len(table):
        return None
    if not pa.types.is_dictionary(table.columns[column].type):  # Later calls reuse the encoding.
        table.columns[column] = pc.dictionary_encode(table.columns[column], null_encoding="encode")
    array = table.columns[column]
    names = strings.trim_to_null(array.dictionary.cast(pa.string()))
    encoded = values.EncodedIds(array.indices.to_numpy(), names)
    is_protocol = table.column_formats.setdefault(
        column, _match_rows(encoded, pattern).mean() >= 0.5
    )
    return encoded if is_protocol else None


def _match_rows(encoded: values.EncodedIds, pattern: str) -> Array:
    return np.asarray(strings.match_regex(encoded.names, pattern)[encoded.codes])


def _mark_blank_values(column: pa.Array) -> Array | None:
    """Return a mask of the blank values, or None if there is none."""
    column = strings.trim_to_null(column) if strings.is_text(column) else column
    return np.asarray(column.is_null()) if column.null_count else None


def _fill_anonymous_users(users: pa.Array) -> pa.Array:
    """Return `users` with one id for all blanks. Integer ids stay integers in every batch."""
    if pa.types.is_integer(users.type):
        return users.fill_null(np.iinfo(users.type.to_pandas_dtype()).max)
    return strings.trim_to_null(users.cast(pa.string())).fill_null(_ANONYMOUS_USER)


def _skip_rows(table: InputTable, mask: Array, reason: str, skipped: RowTally) -> InputTable:
    """Return `table` without the rows in `mask`, which `skipped` counts."""
    skipped.add_rows(reason, table, mask)
    return table.filter_rows(~mask) if mask.any() else table


def filter_rows(table: InputTable, skipped: RowTally) -> InputTable:
    """Return the rows that are requests or key-value operations, with their sizes in bytes."""
    if table.is_malformed is not None:
        table = _skip_rows(table, table.is_malformed, MALFORMED_REASON, skipped)
    table = values.convert_sizes_to_bytes(table)
    if operation := _encode_protocol_column(table, "operation", _OPERATION_PATTERN):
        is_unknown = ~_match_rows(operation, _OPERATION_PATTERN)
        table = _skip_rows(table, is_unknown, "unknown operation", skipped)
    if status := _encode_protocol_column(table, "status", _STATUS_PATTERN):
        table = _skip_rows(table, ~_match_rows(status, r"^[123]\d\d"), "failed request", skipped)
        if "size" in table and strings.is_text(size := table.columns["size"]):
            size = pc.if_else(pc.equal(size, "-"), "0", size)  # The response had no body.
            table = replace(table, columns=table.columns | {"size": size})
    if table.column_formats.get("skips_empty_items") and "size" in table:
        table = _skip_rows(table, np.asarray(table.columns["size"]) == 0, "size of 0", skipped)
    if "cacheable" in table:
        is_invalid = np.isnan(values.parse_quantities(table, "cacheable", _parse_boolean))
        table = _skip_rows(table, is_invalid, INVALID_VALUE_REASON.format("cacheable"), skipped)
    for column in ("item", "cell"):
        if column in table and (is_blank := _mark_blank_values(table.columns[column])) is not None:
            table = _skip_rows(table, is_blank, INVALID_VALUE_REASON.format(column), skipped)
    if "user" in table and _mark_blank_values(users := table.columns["user"]) is not None:
        table = replace(table, columns=table.columns | {"user": _fill_anonymous_users(users)})
    return table


def classify_rows(table: InputTable, uncacheable: RowTally) -> Array | None:
    """Return the `RowKind` of each row of a filtered `table`, or None if all are PLAIN."""
    kinds, masks_by_reason = np.zeros(len(table), np.uint8), {}
    if method := _encode_protocol_column(table, "method", _METHOD_PATTERN):
        masks_by_reason["method other than GET"] = ~_match_rows(method, "(?i)^(GET|PURGE)$")
    if status := _encode_protocol_column(table, "status", _STATUS_PATTERN):
        kinds = np.select(
            [strings.match_regex(status.names, pattern) for pattern in ("^20[03]", "^206", "^304")],
            [RowKind.FULL, RowKind.RANGE, RowKind.NOT_MODIFIED],
        ).astype(np.uint8)[status.codes]
        masks_by_reason["status other than 200, 203, 206 or 304"] = kinds == RowKind.PLAIN
    elif operation := _encode_protocol_column(table, "operation", _OPERATION_PATTERN):
        for pattern, kind in _KINDS_BY_OPERATION.items():
            kinds[_match_rows(operation, f"(?i)^({pattern})$")] = kind
    if method:
        kinds[_match_rows(method, "(?i)^PURGE$")] = RowKind.DELETE
    if "cacheable" in table:
        flags = values.parse_quantities(table, "cacheable", _parse_boolean)
        masks_by_reason["marked uncacheable, or unknown item"] = flags == 0
    for reason, mask in masks_by_reason.items():
        is_new = mask & (kinds != RowKind.UNCACHEABLE) & (kinds < RowKind.WRITE)
        uncacheable.add_rows(reason, table, is_new)
        kinds[is_new] = RowKind.UNCACHEABLE
    return kinds if kinds.any() else None
