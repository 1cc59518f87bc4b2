"""Builds entity tables from a trace's ids and from its tables of users or items."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from edgesim.common.arrays import Array
from edgesim.common.columns import Column, iterate_slices
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.common.hashing import hash_text
from edgesim.common.units import NEVER_NS, RELATIVE_CLOCK_LIMIT_NS
from edgesim.readers.tables import values
from edgesim.readers.tables.bitrates import BITRATE_COLUMNS
from edgesim.readers.tables.table import InputTable
from edgesim.readers.tables.timestamps import MIN_DATE_NS, NO_TIME
from edgesim.readers.traces.trace import Trace
from edgesim.workloads.entities import EntityTable, FeatureRows

_NON_FEATURE_COLUMNS = {"as_of", "size", "release", *BITRATE_COLUMNS}
_FOOTER_PATTERN = r"^[-=*#(`]|: | rows?\b"


def find_first_indices(codes: Column, code_count: int) -> Array:
    """Return the index of each code's first occurrence, or `len(codes)` if it has none."""
    first_indices = np.full(code_count, len(codes))
    for rows in iterate_slices(len(codes)):
        np.minimum.at(first_indices, codes[rows], np.arange(rows.start, rows.stop))
    return first_indices


def invert_order(order: Array) -> Array:
    """Return each value's index in the permutation `order`."""
    indices = np.empty(len(order), np.uint32)
    indices[order] = np.arange(len(order))
    return indices


def compute_known_times(first_indices: Array, times_ns: Column) -> Array:
    """Return when each entity's first request makes it known, or NEVER if it has no request."""
    order, known_at_ns = np.argsort(first_indices), np.full(len(first_indices), NEVER_NS)
    sorted_indices = first_indices[order]
    for rows in iterate_slices(len(times_ns)):
        span = slice(*sorted_indices.searchsorted([rows.start, rows.stop]))
        # A request at a period's boundary belongs to the next period, and so does its entity.
        known_at_ns[order[span]] = times_ns[sorted_indices[span]] + 1
    return known_at_ns


def _join_keys(left: Array, right: Array) -> tuple[Array, Array]:
    """Return all index pairs (i, j) with `left[i] == right[j]`, in ascending order."""
    order = right.argsort(kind="stable")
    starts, stops = (right[order].searchsorted(left, side) for side in ("left", "right"))
    counts = stops - starts
    sorted_indices = np.arange(counts.sum()) + (stops - counts.cumsum()).repeat(counts)
    return np.arange(len(left)).repeat(counts), order[sorted_indices]


def _reject_footer(table: InputTable, id_column: str) -> None:
    """Reject a last row that holds only a remark, such as "(25 rows)", in `id_column`."""
    row = {name: str(column[-1].as_py() or "").strip() for name, column in table.columns.items()}
    if re.search(_FOOTER_PATTERN, row.pop(id_column)) and row and not any(row.values()):
        table.reject_row(id_column, len(table) - 1, "looks like a footer. Delete the row.")


class _IndexedTable(NamedTuple):
    table: InputTable
    id_indices: Array  # By row, into `IdIndex.ids`.
    as_of_ns: Array


class IdIndex:
    """The user or item ids of a trace, followed by those that only its tables list.

    Diagnostics are appended to the trace's.
    """

    def __init__(self, id_column: str, ids: pa.Array, trace: Trace) -> None:
        self.ids = ids
        self._id_column, self._trace, self._requested_count = id_column, trace, len(ids)
        self._tables: list[_IndexedTable] = []

    def add_table(self, table: InputTable) -> None:
        codes, ids = values.parse_ids(table, self._id_column)
        new_ids = ids.filter(pc.invert(pc.is_in(ids, self.ids)))
        if len(codes) and pc.index(new_ids, ids[codes[-1]]).as_py() >= 0:
            values.reject_totals_row(table, self._id_column)
            _reject_footer(table, self._id_column)
        self.ids = pa.concat_arrays([self.ids, new_ids])
        as_of = (
            self.read_times(table, "as_of") if "as_of" in table else np.full(len(table), NO_TIME)
        )
        id_indices = pc.index_in(ids, self.ids).to_numpy()[codes]
        self._tables.append(_IndexedTable(table, id_indices, as_of))

    def check_unlisted_ids(self) -> None:
        """Report the trace's ids that the first table lacks. Raise InputError if it lacks all."""
        (table, id_indices, _), requested_count = self._tables[0], self._requested_count
        unlisted_count = requested_count - len(np.unique(id_indices[id_indices < requested_count]))
        # A catalogue of releases may list only items that have no request yet.
        if unlisted_count == requested_count > 0 and len(table) and "release" not in table:
            table_id, trace_id = self.ids[id_indices[0]].as_py(), self.ids[0].as_py()
            raise InputError(
                f"{table.source} has none of the trace's {self._id_column}s: it has ids such as "
                f"{quote_value(table_id)}, and the trace has {quote_value(trace_id)}. Use the same "
                "ids.",
                ErrorCode.UNKNOWN_NAME,
            )
        if unlisted_count:
            message = (
                f"{unlisted_count:,} of the trace's {requested_count:,} {self._id_column}s are not "
                f"in {table.file_name}."
            )
            diagnostic = Diagnostic(DiagnosticCode.IDS_UNLISTED, message, table.file_name)
            self._trace.diagnostics.append(diagnostic)

    def read_times(self, table: InputTable, column: str) -> Array:
        """Return nanoseconds from the start of the run, or BLANK."""
        times_ns, start_ns = (
            self._trace.timestamp_parser.parse_column(table, column),
            self._trace.start_ns,
        )
        if 0 <= start_ns < RELATIVE_CLOCK_LIMIT_NS:
            problem = "is not on the trace's clock, which counts from 0. Write it as a number."
            table.reject_rows(column, times_ns > MIN_DATE_NS, problem)
        elif (
            start_ns > MIN_DATE_NS
            and (times_ns[times_ns != NO_TIME] // RELATIVE_CLOCK_LIMIT_NS == 0).all()
        ):
            problem = "is not on the trace's clock, which has dates. Write it like 2024-03-31."
            table.reject_rows(column, times_ns > 0, problem)
        return np.where(
            times_ns == NO_TIME, NO_TIME, np.maximum(times_ns, start_ns - NEVER_NS) - start_ns
        )

    def collect_by_id(self, column: str, row_values: Array, missing_value: float) -> Array:
        """Return a value for each id from the first table's `row_values`, which must agree."""
        table, id_indices, _ = self._tables[0]
        id_values = np.full(len(self.ids), missing_value, row_values.dtype)
        is_present = row_values != missing_value
        id_values[id_indices[is_present]] = row_values[is_present]
        problem = f"differs from another row of this {self._id_column}. Keep one value."
        table.reject_rows(column, is_present & (id_values[id_indices] != row_values), problem)
        return id_values

    def build_entity_table(
        self, codes: Column, times_ns: Column, id_indices: Array, releases_ns: Array | None = None
    ) -> tuple[EntityTable, Array]:
        """Return the table of entities, and the code of each of its rows.

        `codes` and `times_ns` are by request. `id_indices` and `releases_ns` are by code. A code
        with a negative id index has no id, and is omitted.
        """
        tie_breakers = find_first_indices(codes, len(id_indices))
        known_at_ns = compute_known_times(tie_breakers, times_ns)
        ids = np.append(self.ids.to_numpy(zero_copy_only=False), "")[id_indices]
        if releases_ns is not None:
            released = np.flatnonzero((releases_ns != NO_TIME) & (releases_ns <= known_at_ns))
            known_at_ns[released] = releases_ns[released]
            # The table's own order is often by popularity, which must not leak.
            tie_breakers[released] = [-1 - hash_text(name) for name in ids[released]]
        order = np.lexsort((tie_breakers, known_at_ns))
        order = order[id_indices[order] >= 0]
        features = self._build_features(id_indices[order], known_at_ns[order])
        return EntityTable(ids[order], known_at_ns[order], features), order

    def _build_features(self, entity_id_indices: Array, known_at_ns: Array) -> FeatureRows:
        frames = []
        for table, _, _ in self._tables:
            columns = {
                name: values.parse_features(table, name, self._trace.diagnostics)
                for name in table.columns
                if name != self._id_column and name not in _NON_FEATURE_COLUMNS
            }
            frames.append(pd.DataFrame(columns, range(len(table)), dtype=object))
        if not frames:
            return FeatureRows()
        rows = pd.concat(frames, ignore_index=True)
        id_indices = np.concatenate([table.id_indices for table in self._tables])
        row_indices, entities = _join_keys(id_indices, entity_id_indices)
        as_of_ns = np.concatenate([table.as_of_ns for table in self._tables])[row_indices]
        row_known_at_ns = np.maximum(as_of_ns, known_at_ns[entities])
        order = np.lexsort((as_of_ns, row_known_at_ns))
        return FeatureRows(
            known_at_ns=row_known_at_ns[order],
            entity_indices=entities[order],
            rows=rows.to_numpy()[row_indices[order]],
            columns=tuple(rows.columns),
            cumulative_columns=tuple(column for frame in frames[1:] for column in frame.columns),
        )
