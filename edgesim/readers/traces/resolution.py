"""Turns the rows of a trace, as logged, into the rows that caches process."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.columns import (
    Column,
    build_columns,
    is_lazy,
    iterate_chunks,
    map_columns,
)
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError
from edgesim.kernel import accesses
from edgesim.kernel.accesses import PLAIN_READS, Accesses
from edgesim.kernel.request_counts import count_items
from edgesim.readers.traces.responses import NO_OFFSET, LoggedStatus, RowKind
from edgesim.readers.traces.versions import ItemVersions, VersionResolver

MAX_REPEATED_ROWS = 200_000_000
_DELETE_CODE = 1


class LoggedOutcomes(NamedTuple):
    """The outcomes in the cache that wrote a trace.

    Attributes:
        codes: For each row, an index into the other arrays.
        statuses: A `LoggedStatus`. It is ABSENT for a row that is not a request.
        url_keys: The key of the logged id, before any rule.
        has_url: Whether `url_keys` is valid. It is not for a request that no rule could cache.
    """

    codes: Column
    statuses: Array
    url_keys: Array
    has_url: Array


class ResolvedRows(NamedTuple):
    items: Column
    versions: ItemVersions
    accesses: Accesses
    logged_outcomes: LoggedOutcomes | None
    repeat_counts: Column | None  # The rows that each logged row became. None is one each.


def _validate_ranges(resolver: VersionResolver, table: Array, source: str) -> None:
    responses = resolver.responses
    is_sliced_range = (responses["kind"] == RowKind.RANGE) & (table["slice_bytes"] > 0)
    if is_sliced_range.any() and (responses["offset"][is_sliced_range] == NO_OFFSET).all():
        raise InputError(
            f"{source} has 206 responses without their ranges, which slice requires. Log the Range "
            "header, name its column as in --column range=NAME, or remove slice.",
            ErrorCode.MISSING_COLUMN,
            key="range",
        )


def _validate_row_count(row_count: int, logged_row_count: int, source: str) -> None:
    if row_count > max(MAX_REPEATED_ROWS, 2 * logged_row_count):
        raise InputError(
            f"With op_count, {source} exceeds the limit of {MAX_REPEATED_ROWS:,} requests. Use a "
            "part of the file.",
            ErrorCode.LIMIT_EXCEEDED,
            key="op_count",
        )


def _expand_rows(
    resolver: VersionResolver, codes: Column, op_counts: Column | None, source: str
) -> tuple[Column, Column, Column | None]:
    """Return the items and codes with the deletes and repeats, and each logged row's count."""
    items, previous_items = resolver.items, resolver.previous_items
    if previous_items is None and op_counts is None:
        return items, codes, None
    previous_items = items if previous_items is None else previous_items
    if op_counts is None:
        op_counts = map_columns(np.ones_like, items)
    is_key_value = resolver.responses["kind"] >= RowKind.READ
    is_replaced = map_columns(
        lambda response_codes, new, old: is_key_value[response_codes] & (new != old),
        *(resolver.codes, items, previous_items),
    )
    repeat_counts = map_columns(np.add, is_replaced, op_counts)
    row_count = sum(int(counts.sum()) for [counts] in iterate_chunks(repeat_counts))
    _validate_row_count(row_count, len(items), source)
    if row_count == len(items):
        return items, codes, None

    def expand_chunks() -> Iterator[list[Array]]:
        chunks = iterate_chunks(repeat_counts, is_replaced, previous_items, items, codes)
        for counts, has_delete, old_items, *rows in chunks:
            new_items, new_codes = (column.repeat(counts) for column in rows)
            deletes = (np.cumsum(counts) - counts)[has_delete]
            new_items[deletes], new_codes[deletes] = old_items[has_delete], _DELETE_CODE
            yield [new_items, new_codes]

    new_items, new_codes = build_columns(expand_chunks(), may_spill=is_lazy(items))
    return new_items, new_codes, repeat_counts


def _describe_operations(counts: Array) -> Diagnostic:
    return Diagnostic(
        DiagnosticCode.KEY_VALUE_OPERATIONS,
        f"Only reads count as requests. Writes, which insert: {counts[accesses.WRITE]:,}. Deletes, "
        f"purges and changes of a value's size, which invalidate: {counts[accesses.DELETE]:,}.",
        "operation",
    )


def resolve_rows(resolver: VersionResolver, op_counts: Column | None, source: str) -> ResolvedRows:
    """Return the rows of `resolver`, each repeated by `op_counts` if that is given.

    Where a key's value changes its size, a delete of the previous version precedes the row.
    """
    responses, versions = resolver.responses, resolver.resolve_versions()
    table = resolver.build_access_table()
    _validate_ranges(resolver, table, source)
    has_accesses = bool((table != PLAIN_READS.table[0]).any())
    # The table starts with a plain read and a delete.
    table = np.concatenate([accesses.create_access_table(2), table], dtype=accesses.ACCESS)
    codes = map_columns(lambda codes: codes + np.uint32(2), resolver.codes)
    items, codes, repeat_counts = _expand_rows(resolver, codes, op_counts, source)
    code_counts = count_items(codes, len(table))
    if code_counts[_DELETE_CODE] or op_counts is not None:
        table["operation"][_DELETE_CODE] = accesses.DELETE
    has_accesses |= bool(code_counts[_DELETE_CODE])
    resolved = Accesses(codes, table) if has_accesses else PLAIN_READS
    counts = np.bincount(table["operation"], code_counts, accesses.DELETE + 1).astype(np.int64)
    if not counts[: accesses.WRITE].any():
        raise InputError(
            f"{source} has only writes and deletes, and only reads can hit.",
            ErrorCode.INSUFFICIENT_DATA,
            key="operation",
        )
    if has_accesses and resolver.previous_items is not None:
        resolver.diagnostics.append(_describe_operations(counts))

    statuses = responses["logged_status"] * (responses["kind"] < RowKind.WRITE)
    logged_outcomes = None
    if (statuses >= LoggedStatus.MISS).any():
        columns = statuses, resolver.logged_keys, resolver.has_logged_key
        logged_outcomes = LoggedOutcomes(codes, *(np.pad(column, (2, 0)) for column in columns))
    return ResolvedRows(items, versions, resolved, logged_outcomes, repeat_counts)
