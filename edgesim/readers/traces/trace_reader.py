"""Reads the batches of a trace into columns, in three pipelined threads."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from edgesim.common.arrays import Array, pad_array
from edgesim.common.columns import (
    Column,
    ColumnBuilder,
    load_column,
    look_up_codes,
    map_columns,
    repeat_rows,
    slice_column,
)
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError
from edgesim.kernel.accesses import PLAIN_READS
from edgesim.kernel.request_counts import count_items
from edgesim.readers.tables import values
from edgesim.readers.tables.bitrates import find_bitrate_column
from edgesim.readers.tables.prefetch import prefetch_batches
from edgesim.readers.tables.reader import MAX_ROWS
from edgesim.readers.tables.table import InputTable
from edgesim.readers.tables.timestamps import NO_TIME, TimestampParser
from edgesim.readers.traces import timeline
from edgesim.readers.traces.batch_parser import BatchParser, ParsedBatch
from edgesim.readers.traces.column_builders import (
    ContextColumnBuilder,
    IdColumnBuilder,
)
from edgesim.readers.traces.resolution import (
    ResolvedRows,
    resolve_rows,
)
from edgesim.readers.traces.responses import (
    HTTP_KINDS,
    ResponseInterner,
    RowKind,
)
from edgesim.readers.traces.trace import (
    MISPLACED_COLUMNS,
    IdColumn,
    Trace,
    TraceInput,
    get_context_column,
)
from edgesim.readers.traces.versions import ItemVersions, VersionResolver


class _NeedsTimesError(Exception):
    """The rows must be sorted or filtered by time, so the trace must be reread with its times."""


def _merge_equivalent_ids(codes: Column, names: pa.Array) -> IdColumn:
    ids = values.merge_equivalent_ids(
        values.EncodedIds(np.arange(len(names), dtype=np.uint32), names)
    )
    return IdColumn(codes if ids.names is names else look_up_codes(ids.codes, codes), ids.names)


@dataclass
class _TraceBuilder:
    trace_input: TraceInput
    keep_times: bool
    may_spill: bool

    def __post_init__(self) -> None:
        self.batch_parser = BatchParser(self.trace_input.context)
        self.skipped, self.time_range = self.batch_parser.skipped, self.batch_parser.time_range
        self.items = self._create_id_builder()
        self.id_columns: dict[str, IdColumnBuilder] = {}
        self.context: dict[str, ContextColumnBuilder] = {}
        self.responses, self.has_responses = ResponseInterner(), False
        self.size_includes_headers: bool | None = None
        self.op_counts = ColumnBuilder(np.uint32, may_spill=self.may_spill)
        self.times = ColumnBuilder(np.int64, may_spill=self.may_spill)
        self.deferred_times: list[tuple[int, InputTable, TimestampParser]] = []
        self.parser: TimestampParser | None = None
        self.columns: list[str] = []
        self.request_count = 0
        self.is_id_list, self.is_http_log, self.is_key_value_log = True, False, False
        self.bitrates = np.zeros(0)  # By version. Versions beyond its end have none.
        self.misplaced_columns: set[str] = set()

    def _create_id_builder(self) -> IdColumnBuilder:
        return IdColumnBuilder(self.trace_input.is_single_source, may_spill=self.may_spill)

    def append_batch(self, parsed: ParsedBatch, parser: TimestampParser) -> None:
        """Encode the ids of a parsed batch, and append its rows."""
        batch, tags = parsed.table, parsed.sizes
        if not len(batch):
            return
        self._validate_same_columns(batch)
        self.parser = self.parser or parser
        self.is_id_list &= batch.source_column_count == 1
        self.misplaced_columns |= batch.columns.keys() & MISPLACED_COLUMNS.keys()
        self.is_http_log |= "size_includes_headers" in batch.column_formats
        if "time" in batch:
            self._add_times(parsed, parser)
        self._add_context(batch)
        self.request_count += len(batch)
        if self.request_count > MAX_ROWS:
            raise InputError(
                f"{self.trace_input.source} exceeds the limit of {MAX_ROWS:,} requests.",
                ErrorCode.LIMIT_EXCEEDED,
            )
        keys = self.items.id_keys.encode_ids(batch, "item")
        if responses := parsed.responses:
            self.has_responses, tags = True, self.responses.encode_responses(responses)
            if not self.size_includes_headers:
                self.size_includes_headers = batch.column_formats.get("size_includes_headers")
            # Uncacheable requests have no id, so only their size and bit rate distinguish them.
            anonymous_keys = 0 if parsed.bitrates is None else parsed.bitrates.view(np.int64)
            keys = np.where(responses.kinds == RowKind.UNCACHEABLE, anonymous_keys, keys)
        codes = self.items.extend(keys, tags)
        if parsed.bitrates is not None:
            self._add_bitrates(batch, codes, parsed.bitrates)
        if parsed.op_counts is not None:
            self.op_counts.extend(parsed.op_counts)
        for name, id_column in self.id_columns.items():
            id_column.extend(id_column.id_keys.encode_ids(batch, name))

    def _add_times(self, parsed: ParsedBatch, parser: TimestampParser) -> None:
        batch, times_ns = parsed.table, parsed.times_ns
        if not self.keep_times:
            # TTLs need the times, and so does the search for the TTLs of a logged cache.
            is_time_dependent = "ttl" in batch or "cache_status" in batch
            is_sorted = times_ns is not None and self.time_range.is_sorted_without_outliers
            if is_time_dependent or not is_sorted:
                raise _NeedsTimesError
        elif times_ns is None:
            time_batch = replace(batch, columns={"time": batch.columns["time"]})
            self.deferred_times.append((self.request_count, time_batch, parser))
            self.times.extend(np.zeros(len(batch), np.int64))
        else:
            self.times.extend(times_ns)

    def _add_context(self, batch: InputTable) -> None:
        for name in self.trace_input.context:
            if get_context_column(name) in batch and name not in self.context:
                self.context[name] = ContextColumnBuilder(name, batch, may_spill=self.may_spill)
                self.context[name].extend(pa.nulls(self.request_count))  # For earlier files.
        for name, column in self.context.items():
            column.extend(batch.columns.get(get_context_column(name), pa.nulls(len(batch))))

    def _add_bitrates(self, batch: InputTable, codes: Array, bitrates: Array) -> None:
        self._pad_bitrates()
        rows = np.flatnonzero((bitrates > 0) & (self.bitrates[codes] == 0))[::-1]
        self.bitrates[codes[rows]] = bitrates[rows]  # The earliest row is assigned last.
        batch.reject_rows(
            str(find_bitrate_column(batch)),
            (bitrates > 0) & (bitrates != self.bitrates[codes]),
            "differs from an earlier row with the same item and size. Give each rendition its own "
            "id or size, or list the column in workload.context if it describes the request.",
            ErrorCode.DUPLICATE_VALUE,
        )

    def _pad_bitrates(self) -> None:
        self.bitrates = pad_array(self.bitrates, [len(self.items.pairs)])

    def _validate_same_columns(self, batch: InputTable) -> None:
        columns = [
            name for name in ("time", "item", "user", "cell", "size", "op_count") if name in batch
        ]
        if not self.columns:
            self.columns = columns
            self.id_columns = {
                name: self._create_id_builder() for name in ("user", "cell") if name in batch
            }
        elif "status" in batch and set(columns) ^ set(self.columns) == {"size"}:
            self.columns = max(columns, self.columns, key=len)  # Other responses supply sizes.
        elif columns != self.columns:
            raise InputError(
                f"{batch.source} has the columns {columns}, but the preceding files have "
                f"{self.columns}. All files must have the same columns.",
                ErrorCode.MISSING_COLUMN,
            )

    def _resolve_rows(
        self, codes: Column, pairs: Array, op_counts: Column | None, diagnostics: list[Diagnostic]
    ) -> ResolvedRows:
        """Resolve the rows with these `codes`, which index `pairs` of an id's key and a tag."""
        settings, id_keys = self.trace_input.cache_settings, self.items.id_keys
        if not (self.has_responses or settings.affects_items) and op_counts is None:
            is_set = np.zeros(len(pairs), bool)
            versions = ItemVersions(
                pairs["key"], id_keys, pairs["tag"].copy(), is_set, self.bitrates, is_set
            )
            return ResolvedRows(codes, versions, PLAIN_READS, None, None)
        responses = self.responses.decode_responses(pairs["key"], pairs["tag"])
        self.is_http_log |= bool(np.isin(responses["kind"], HTTP_KINDS).any())
        self.is_key_value_log = bool((responses["kind"] == RowKind.READ).any())
        if settings.size_includes_headers is None:
            settings = settings._replace(size_includes_headers=self.size_includes_headers)
        resolver = VersionResolver(responses, codes, id_keys, self.bitrates, settings, diagnostics)
        return resolve_rows(resolver, op_counts, self.trace_input.source)

    def _sort_rows(self, codes: dict[str, Column]) -> Column:
        """Sort the columns in `codes`, without the rows that have no time. Return their times."""
        times_ns = self.times.finish()
        if self.deferred_times:
            times_ns = load_column(times_ns)
            for offset, batch, parser in self.deferred_times:
                times_ns[offset : offset + len(batch)] = self.batch_parser.parse_deferred_times(
                    batch, parser
                )
        elif self.time_range.is_sorted:
            return times_ns
        times_ns = timeline.sort_by_time(times_ns, codes)
        valid_rows = slice(int(times_ns.searchsorted(NO_TIME, "right")), None)
        codes |= {name: slice_column(column, valid_rows) for name, column in codes.items()}
        return slice_column(times_ns, valid_rows)

    def finish(self) -> Trace:
        source = self.trace_input.source
        self.skipped.validate_defect_count(self.request_count, source)
        if not self.request_count:
            skipped = self.skipped.build_diagnostics(DiagnosticCode.ROWS_SKIPPED, "skipped")
            reasons = " ".join(diagnostic.message for diagnostic in skipped)
            raise InputError(
                f"{source} has no requests. {reasons or 'Add rows to it.'}",
                ErrorCode.INSUFFICIENT_DATA,
            )
        assert self.parser
        columns = {"item": self.items, **self.id_columns}
        codes = {name: column.codes.finish() for name, column in columns.items()}
        codes |= {name: column.codes.finish() for name, column in self.context.items()}
        if "op_count" in self.columns:
            codes["op_count"] = self.op_counts.finish()
        diagnostics: list[Diagnostic] = []
        times_ns, start_ns = None, 0
        if self.keep_times and "time" in self.columns:
            times_ns = self._sort_rows(codes)
            kept_rows = self.time_range.drop_time_outliers(times_ns, self.skipped)
            kept_rows = self.trace_input.window.select_rows(
                times_ns, kept_rows, self.parser, diagnostics
            )
            codes = {name: slice_column(column, kept_rows) for name, column in codes.items()}
            start_ns = int(times_ns[kept_rows.start])
            times_ns = map_columns(
                lambda times: times - start_ns, slice_column(times_ns, kept_rows)
            )
        elif self.trace_input.window != timeline.TimeWindow():
            raise InputError(
                f"{source} has no time column, which `from` and `until` require.",
                ErrorCode.MISSING_COLUMN,
                key="time",
            )

        # Renumber the ids, so that those of removed rows leave no gaps.
        distinct_pairs = {name: column.pairs.distinct_pairs for name, column in columns.items()}
        self._pad_bitrates()
        if len(codes["item"]) < self.request_count:
            self.bitrates = self.bitrates[count_items(codes["item"], len(self.bitrates)) > 0]
            for name in columns:
                is_used = count_items(codes[name], len(distinct_pairs[name])) > 0
                codes[name], distinct_pairs[name] = (
                    look_up_codes(np.cumsum(is_used, dtype=np.uint32) - 1, codes[name]),
                    distinct_pairs[name][is_used],
                )
        rows = self._resolve_rows(
            codes.pop("item"), distinct_pairs["item"], codes.pop("op_count", None), diagnostics
        )
        if (counts := rows.repeat_counts) is not None:
            codes = {name: repeat_rows(column, counts) for name, column in codes.items()}
            times_ns = None if times_ns is None else repeat_rows(times_ns, counts)
        context = {
            name: column.decode_values(codes[name], diagnostics)
            for name, column in self.context.items()
        }
        diagnostics += [
            Diagnostic(
                DiagnosticCode.COLUMN_UNUSED,
                f"The trace's column {name} is not used. {MISPLACED_COLUMNS[name]}",
                name,
            )
            for name in sorted(self.misplaced_columns - context.keys())
        ]
        return Trace(
            source=source,
            items=rows.items,
            versions=rows.versions,
            accesses=rows.accesses,
            logged_outcomes=rows.logged_outcomes,
            is_http_log=self.is_http_log,
            is_key_value_log=self.is_key_value_log,
            times_ns=times_ns,
            start_ns=start_ns,
            timestamp_parser=self.parser,
            columns=self.columns,
            is_id_list=self.is_id_list,
            id_columns={
                name: _merge_equivalent_ids(
                    codes[name], id_column.id_keys.decode_keys(distinct_pairs[name]["key"])
                )
                for name, id_column in self.id_columns.items()
            },
            context=context,
            diagnostics=[
                *self.skipped.build_diagnostics(DiagnosticCode.ROWS_SKIPPED, "skipped"),
                *diagnostics,
                *self.batch_parser.uncacheable.build_diagnostics(
                    DiagnosticCode.ROWS_UNCACHEABLE, "counted as uncacheable"
                ),
                *self.trace_input.describe(),
            ],
            blank_size_error=self.batch_parser.blank_size_error,
        )


def read_trace(
    trace_input: TraceInput, *, keep_times: bool = True, may_spill: bool = True
) -> Trace:
    """Read a trace.

    Without `keep_times`, times are kept only if they sort or filter rows. Without `may_spill`, all
    columns are arrays in memory.
    """
    keep_times |= trace_input.window != timeline.TimeWindow()
    builder = _TraceBuilder(trace_input, keep_times, may_spill)
    # One file can decide the order of day and month for all.
    resolved_patterns: set[tuple[str, str]] = set()
    try:
        for batches in trace_input.open_files():
            parser = TimestampParser(trace_input.time_format, resolved_patterns=resolved_patterns)
            parsed_batches = map(
                partial(builder.batch_parser.parse_batch, parser=parser), prefetch_batches(batches)
            )
            for batch in prefetch_batches(parsed_batches):
                builder.append_batch(batch, parser)
    except _NeedsTimesError:
        del builder
    else:
        return builder.finish()
    return read_trace(trace_input, may_spill=may_spill)
