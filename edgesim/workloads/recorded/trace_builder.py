"""The builders of the `trace` and `movielens` workloads."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from edgesim.common import units
from edgesim.common.allocators import release_free_memory
from edgesim.common.columns import (
    Column,
    build_columns,
    create_zero_codes,
    generate_column,
    is_lazy,
    iterate_chunks,
    look_up_codes,
    slice_column,
)
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.memo_cache import MemoCache
from edgesim.config import schema
from edgesim.kernel.accesses import READ_ONLY, WRITE
from edgesim.kernel.replay import ONE_CACHE
from edgesim.kernel.request_counts import count_items
from edgesim.readers.tables.bitrates import BITRATE_COLUMNS
from edgesim.readers.tables.reader import hash_inputs, read_table
from edgesim.readers.tables.summary import describe_table
from edgesim.readers.tables.table import ColumnSpec, InputTable
from edgesim.readers.tables.values import SIZE_COLUMNS
from edgesim.readers.traces import movielens
from edgesim.readers.traces.sources import build_trace_input
from edgesim.readers.traces.timeline import iterate_tied_chunks, spread_within_seconds
from edgesim.readers.traces.trace import Trace
from edgesim.readers.traces.trace_reader import read_trace
from edgesim.readers.traces.versions import ItemVersions
from edgesim.workloads.cell_map import CellMap
from edgesim.workloads.entities import EntityTable
from edgesim.workloads.recorded.blocks import compute_block_starts
from edgesim.workloads.recorded.cell_assignment import (
    CellAssignment,
    assign_synthetic_cells,
    index_recorded_cells,
)
from edgesim.workloads.recorded.id_index import IdIndex, invert_order
from edgesim.workloads.recorded.logged_hits import compare_with_log
from edgesim.workloads.recorded.trace_items import TraceItems, index_items
from edgesim.workloads.recorded.trace_source import RequestColumns, TraceSource
from edgesim.workloads.recorded.unlimited_cache import count_compulsory_misses, replay_unlimited
from edgesim.workloads.video.columns import list_trace_columns
from edgesim.workloads.workload import BaseWorkload, Workload, validate_warmup
lazy from edgesim.workloads.recorded.growth.accuracy import ScalingAccuracy
lazy from edgesim.workloads.recorded.scaling import describe_scaling, scale_trace

_TABLE_COLUMNS = {
    "items": ColumnSpec(
        ("item",),
        ("size", *SIZE_COLUMNS, "release", *BITRATE_COLUMNS, "as_of"),
        keep_other_columns=True,
    ),
    "users": ColumnSpec(("user",), ("as_of",), keep_other_columns=True),
}


class IndexedTrace(NamedTuple):
    """A trace before a scenario assigns its cells, truncates it or scales it."""

    trace: Trace  # Without its item column. It has versions only if it has logged outcomes.
    times_ns: Column
    item_indices: Column
    user_indices: Column
    items: TraceItems
    users: EntityTable
    inputs: dict[str, str]  # SHA-256 by file.

    @property
    def has_users(self) -> bool:
        return "user" in self.trace.id_columns


def _release_temporaries(column: Column) -> None:
    """Release the memory of the preceding passes, if `column` belongs to a streamed trace."""
    if is_lazy(column):
        release_free_memory()


def _spread_times(trace: Trace, times_ns: Column) -> Column:
    """Spread the rows of each second evenly over it, if the log's clock has only whole seconds.

    Otherwise they would all be simultaneous, and wait for each other's fetches and transfers.
    """
    has_fractions = any((chunk % units.SECOND).any() for [chunk] in iterate_chunks(times_ns))
    if has_fractions or trace.start_ns % units.SECOND:
        return times_ns
    trace.accesses = trace.accesses._replace(clock_tick_ns=units.SECOND)
    if not all(np.diff(chunk).all() for chunk in iterate_tied_chunks(times_ns)):
        message = "The log has whole seconds, so each second's rows are spread evenly over it."
        trace.diagnostics.append(Diagnostic(DiagnosticCode.TIMES_SPREAD, message, "time"))
    chunks = ([spread_within_seconds(chunk)] for chunk in iterate_tied_chunks(times_ns))
    return build_columns(chunks, may_spill=is_lazy(times_ns))[0]


def _resolve_times(trace: Trace, rate: float | None) -> Column:
    """Return the trace's times, or evenly spaced ones at `rate` per second if it has none."""
    if trace.times_ns is not None:
        if rate:
            raise InputError(
                f"{trace.source} has a time column, so workload.rate has no effect. Remove it.",
                ErrorCode.CONFLICTING_SETTINGS,
                key="workload.rate",
            )
        is_log = trace.is_http_log or trace.is_key_value_log
        return _spread_times(trace, trace.times_ns) if is_log else trace.times_ns
    if not (rate or trace.is_id_list or trace.is_key_value_log):
        notes = [note for note in trace.diagnostics if note.code == DiagnosticCode.INPUT_FORMAT]
        raise InputError(
            f"{trace.source} has no column 'time'. Name it, as in --column time=NAME or "
            "time=DATE+HOUR, or set workload.rate to space the requests evenly. "
            + " ".join(note.message for note in notes),
            ErrorCode.MISSING_COLUMN,
            key="time",
        )
    rate = rate or 1
    if len(trace.items) / rate * units.SECOND > units.MAX_TIME_NS:
        raise InputError(
            f"At a workload.rate of {rate:g}/s, the trace exceeds the limit of 100 years. Raise "
            "it.",
            ErrorCode.LIMIT_EXCEEDED,
            key="workload.rate",
        )
    message = f"Times are synthetic, because the trace has no time column: {rate:g} per second."
    trace.diagnostics.append(Diagnostic(DiagnosticCode.SYNTHETIC_TIMES, message, "workload.path"))
    interval_ns = units.SECOND / rate
    return generate_column(
        lambda rows: np.rint(np.arange(rows.start, rows.stop) * interval_ns).astype(np.int64),
        len(trace.items),
    )


def _index_users(
    trace: Trace, times_ns: Column, table: InputTable | None
) -> tuple[Column, EntityTable]:
    if "user" not in trace.id_columns and table is not None:
        raise InputError(
            f"{trace.source} has no user column to match with {table.source}. Add one, or remove "
            "workload.users.",
            ErrorCode.MISSING_COLUMN,
            key="user",
        )
    anonymous_user = create_zero_codes(len(times_ns)), pa.array([""])
    codes, ids = trace.id_columns.get("user", anonymous_user)
    id_index = IdIndex("user", ids, trace)
    if table is not None:
        id_index.add_table(table)
        id_index.check_unlisted_ids()
    users, order = id_index.build_entity_table(codes, times_ns, np.arange(len(ids)))
    return look_up_codes(invert_order(order), codes), users


def index_trace(
    trace: Trace,
    settings: schema.RecordedWorkloadConfig,
    *,
    inputs: dict[str, str],
    item_tables: Sequence[InputTable] = (),
    user_table: InputTable | None = None,
    rate: float | None = None,
) -> IndexedTrace:
    _release_temporaries(trace.items)
    times_ns = _resolve_times(trace, rate)
    item_indices, items = index_items(trace, times_ns, item_tables, settings)
    user_indices, users = _index_users(trace, times_ns, user_table)
    versions = trace.versions if trace.logged_outcomes else ItemVersions.create_empty()
    trace = replace(trace, items=trace.items[:0].copy(), versions=versions)
    return IndexedTrace(trace, times_ns, item_indices, user_indices, items, users, inputs)


def _read_trace(settings: schema.TraceConfig, video_columns: Sequence[str]) -> IndexedTrace:
    trace = read_trace(build_trace_input(settings, ["user", "cell"], video_columns))
    tables, inputs = {}, hash_inputs(settings.path, "workload.path")
    for key, columns in _TABLE_COLUMNS.items():
        if (source := getattr(settings, key)) is not None:
            tables[key] = read_table(source, columns, f"workload.{key}", settings.encoding)
            trace.diagnostics += describe_table(tables[key])
            inputs |= hash_inputs(source, f"workload.{key}")
    return index_trace(
        trace,
        settings,
        inputs=inputs,
        item_tables=[tables["items"]] if "items" in tables else [],
        user_table=tables.get("users"),
        rate=settings.rate,
    )


def _read_movielens(
    settings: schema.MovieLensConfig, _video_columns: Sequence[str]
) -> IndexedTrace:
    dataset = movielens.MovieLensDirectory(settings)
    return index_trace(
        read_trace(dataset.build_trace_input()),
        settings,
        item_tables=dataset.read_movie_tables(),
        user_table=dataset.read_user_table(),
        inputs=hash_inputs(dataset.paths, "workload.path"),
    )


def _assign_cells(indexed: IndexedTrace, cell_count: int | None) -> CellAssignment:
    if "cell" in indexed.trace.id_columns:
        return index_recorded_cells(indexed.trace, cell_count)
    user_ids = indexed.users.ids if indexed.has_users else None
    return assign_synthetic_cells(indexed.user_indices, user_ids, cell_count)


def _build_source(
    indexed: IndexedTrace, cells: Column, end_ns: int, scale: float, seed: int
) -> tuple[TraceSource, ScalingAccuracy | None, list[Diagnostic]]:
    """Truncate the trace at `end_ns`, and scale it."""
    requests = RequestColumns(indexed.times_ns, cells, indexed.item_indices, indexed.user_indices)
    count, diagnostics = len(requests.times_ns), []
    if (kept_count := int(requests.times_ns.searchsorted(end_ns))) < count:
        message = f"duration excludes the trace's last {count - kept_count:,} requests."
        diagnostics.append(Diagnostic(DiagnosticCode.TRACE_TRUNCATED, message, "duration"))
        requests = requests.slice_rows(slice(kept_count))
    units.validate_total_bytes(count * max(scale, 1), indexed.items.content.sizes.max())
    context, accesses = indexed.trace.context, indexed.trace.accesses.slice_rows(slice(kept_count))
    source = TraceSource(requests, indexed.items, indexed.users, context, end_ns, accesses)
    if scale == 1:
        return source, None, diagnostics
    scaled, accuracy = scale_trace(source, scale, seed, has_users=indexed.has_users)
    message = describe_scaling(source, scaled, scale, has_users=indexed.has_users)
    diagnostics.append(Diagnostic(DiagnosticCode.TRACE_SCALED, message, "workload.scale"))
    return scaled, accuracy, diagnostics


def _describe_reactive_bound(source: TraceSource, warmup_count: int) -> Diagnostic:
    (times_ns, cells, items, _), accesses = source.columns, source.accesses
    content, operations = source.items.content, accesses.table["operation"]
    if accesses.has_expiry or (operations == READ_ONLY).any():
        counts = replay_unlimited(content, times_ns, cells, items, accesses, warmup_count)
        measured_codes = slice_column(accesses.codes, slice(warmup_count, None))
        read_count = count_items(measured_codes, len(operations))[operations < WRITE].sum()
        miss_ratio = 1 - counts.hits.sum() / max(read_count, 1)
    else:  # This keeps no entry in memory for each pair of a cell and an item.
        miss_count = count_compulsory_misses(cells, items, content.cacheable_count, warmup_count)
        miss_ratio = miss_count / (len(items) - warmup_count)
    reasons = ", or expired" * accesses.has_expiry
    reasons += ", or uncacheable" * (content.cacheable_count < len(content.sizes))
    message = (
        f"No reactive cache can exceed a hit ratio of {1 - miss_ratio:.4f}: {miss_ratio:.1%} of "
        f"the measured requests are the first for their item in their cell{reasons}."
    )
    return Diagnostic(DiagnosticCode.REACTIVE_HIT_RATIO_BOUND, message, "workload.path")


def _compare_with_log(indexed: IndexedTrace, cells: Column, warmup_ns: int) -> list[Diagnostic]:
    """Compare the whole unscaled trace with its log. Synthetic cells did not write that log."""
    trace = indexed.trace
    return compare_with_log(
        trace,
        content=indexed.items.content,
        times_ns=indexed.times_ns if trace.times_ns is None else trace.times_ns,  # As logged.
        cells=cells if "cell" in trace.id_columns else ONE_CACHE,
        items=indexed.item_indices,
        warmup_count=int(indexed.times_ns.searchsorted(warmup_ns)),
    )


def _analyse_measured_requests(source: TraceSource, warmup_ns: int) -> tuple[list[int], Diagnostic]:
    """Return the block starts and the bound on the hit ratio of the requests after the warm-up."""
    times_ns = source.columns.times_ns
    validate_warmup(warmup_ns, int(times_ns[-1]) + 1)
    warmup_count = int(times_ns.searchsorted(warmup_ns))
    measured = source.columns.slice_rows(slice(warmup_count, None))
    block_starts_ns = compute_block_starts(measured.times_ns, measured.items, warmup_ns)
    _release_temporaries(times_ns)
    bound = _describe_reactive_bound(source, warmup_count)
    _release_temporaries(times_ns)
    return block_starts_ns, bound


def build_recorded_workload[Settings: schema.RecordedWorkloadConfig](
    read_trace: Callable[[Settings, Sequence[str]], IndexedTrace],
    scenario: schema.Scenario,
    settings: Settings,
    cache: MemoCache,
) -> BaseWorkload:
    """Each step runs once for all the sweep points that agree on its settings and earlier ones."""
    scale, cell_count, warmup_ns = settings.scale, scenario.network.cells, scenario.warmup
    video_columns = list_trace_columns(scenario.video) if scenario.video else []
    key: list[object] = [settings.model_copy(update={"scale": 1.0}), video_columns]
    indexed = cache.get_or_compute("trace", key, partial(read_trace, settings, video_columns))
    trace, end_ns = indexed.trace, scenario.duration or int(indexed.times_ns[-1]) + 1
    key += [cell_count]
    cells, cell_names, cell_diagnostics = cache.get_or_compute(
        "trace cells", key, partial(_assign_cells, indexed, cell_count)
    )
    log_diagnostics = cache.get_or_compute(
        "trace log", [key[0], warmup_ns], partial(_compare_with_log, indexed, cells, warmup_ns)
    )
    key += [end_ns, scale, scenario.seed if scale != 1 else None]
    source, accuracy, source_diagnostics = cache.get_or_compute(
        "trace source", key, partial(_build_source, indexed, cells, end_ns, scale, scenario.seed)
    )
    block_starts_ns, bound = cache.get_or_compute(
        "trace blocks", [key, warmup_ns], partial(_analyse_measured_requests, source, warmup_ns)
    )
    capabilities = {
        "features": bool(source.items.table.features.columns),
        "users": indexed.has_users,
        "ratings": getattr(trace.context.get("rating"), "dtype", None) == np.float64,
    }
    workload = Workload(
        stream_source=source,
        cells=CellMap(cell_names),
        end_ns=end_ns,
        block_starts_ns=block_starts_ns,
        item_count=source.items.content.cacheable_count,
        epoch_s=trace.start_ns / units.SECOND,
        is_trace=True,
        capabilities=tuple(name for name, is_present in capabilities.items() if is_present),
        source_id=next(iter(indexed.inputs.values()), ""),
        inputs=indexed.inputs,
        scaling_accuracy=accuracy,
    )
    diagnostics = [
        *trace.diagnostics,
        *cell_diagnostics,
        *source_diagnostics,
        bound,
        *log_diagnostics,
    ]
    return BaseWorkload(
        workload, source, diagnostics, has_recorded_cells="cell" in trace.id_columns
    )


build_trace_workload = partial(build_recorded_workload, _read_trace)
build_movielens_workload = partial(build_recorded_workload, _read_movielens)
