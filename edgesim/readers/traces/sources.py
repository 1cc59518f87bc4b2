"""Translation of a trace's settings into the files and columns to read."""

from collections.abc import Iterator, Sequence

import pandas as pd

from edgesim.common.errors import ErrorCode, InputError
from edgesim.config import schema
from edgesim.readers.tables.bitrates import BITRATE_COLUMNS, BITRATE_UNIT_COLUMNS
from edgesim.readers.tables.containers import ContainerReader, get_cell_name, is_container
from edgesim.readers.tables.reader import read_frame_batches
from edgesim.readers.tables.summary import InputSummary
from edgesim.readers.tables.table import InputTable, normalize_column_name
from edgesim.readers.tables.values import SIZE_COLUMNS
from edgesim.readers.traces.formats import read_trace_file
from edgesim.readers.traces.http_columns import HttpColumnCombiner, TraceColumnSpec
from edgesim.readers.traces.timeline import TimeWindow
from edgesim.readers.traces.trace import (
    MISPLACED_COLUMNS,
    RESPONSE_COLUMNS,
    TraceInput,
    add_cell_column,
    get_context_column,
)
from edgesim.readers.traces.versions import CacheSettings

_REQUEST_COLUMNS = ("time", "size", "method", "status", "cacheable")
# Other columns are read only on request, because they could leak future information.
_DEFAULT_CONTEXT_COLUMNS = (
    "device",
    "weather",
    "hour",
    "battery",
    "activity",
    "location",
    "rating",
)


def _build_column_spec(
    settings: schema.TraceConfig, id_columns: Sequence[str], context: Sequence[str]
) -> TraceColumnSpec:
    standard_columns = (*_REQUEST_COLUMNS, *id_columns)
    requested_context = (settings.context or []) if id_columns else []
    if reserved_names := {name.casefold() for name in requested_context} & {
        "item",
        *standard_columns,
    }:
        raise InputError(
            f"workload.context: {reserved_names.pop()!r} is a reserved column. Remove it.",
            ErrorCode.CONFLICTING_SETTINGS,
            key="workload.context",
        )
    renamed: dict[str, str | int] = {get_context_column(name): name for name in requested_context}
    renamed |= dict[str, str | int](**settings.columns)
    optional = [
        *standard_columns,
        *(name for name in RESPONSE_COLUMNS if name in renamed or name not in requested_context),
        *map(get_context_column, context),
        *SIZE_COLUMNS,
    ]
    if id_columns:  # `replay` has no links, so it needs none of these.
        optional += [*BITRATE_COLUMNS, *MISPLACED_COLUMNS]
    columns_with_units = {"size": list(SIZE_COLUMNS), "bitrate": list(BITRATE_UNIT_COLUMNS)}
    for quantity, unit_columns in columns_with_units.items():
        for column in unit_columns:
            if normalize_column_name(column) == normalize_column_name(str(renamed.get(quantity))):
                renamed[column] = renamed.pop(quantity)
                optional = [name for name in optional if name != quantity]
    return TraceColumnSpec(
        ("item",),
        list(dict.fromkeys(optional)),
        renamed=renamed,
        hint="Name all the columns that identify an item, as in --column item=NAME or "
        "item=HOST+PATH+QUERY (workload.columns), and any of time, size, status and method "
        "that has another name.",
    )


def _validate_frame_settings(settings: schema.TraceConfig, cell_from: str | None) -> None:
    for key, value, hint in (
        ("cell_from", cell_from, "Add a cell column to the DataFrame instead."),
        ("format", settings.format, "Remove it for a DataFrame."),
    ):
        if value:
            raise InputError(
                f"workload.{key} requires files. {hint}",
                ErrorCode.CONFLICTING_SETTINGS,
                key=f"workload.{key}",
            )


def build_trace_input(
    settings: schema.TraceConfig,
    id_columns: Sequence[str] = (),
    optional_context: Sequence[str] = (),
) -> TraceInput:
    """Return the input that `settings` describes.

    `id_columns` selects which of `user` and `cell` to read. If it is empty, context and bit rate
    columns are not read either. `optional_context` adds context columns that may be absent.
    """
    context: Sequence[str] = (
        _DEFAULT_CONTEXT_COLUMNS if settings.context is None else settings.context
    )
    context = list(dict.fromkeys([*context, *optional_context])) if id_columns else ()
    spec = _build_column_spec(settings, id_columns, context)
    paths, cell_from = settings.path, settings.cell_from if "cell" in id_columns else None
    containers = ContainerReader(spec, settings.encoding)
    summary = InputSummary(containers.skipped_names, MISPLACED_COLUMNS.keys() - set(context))

    def combine_columns(batches: Iterator[InputTable]) -> Iterator[InputTable]:
        return summary.record_batches(HttpColumnCombiner(spec).combine_batches(batches))

    def open_files() -> Iterator[Iterator[InputTable]]:
        if isinstance(paths, pd.DataFrame):
            yield combine_columns(read_frame_batches(paths, spec, name))
            return
        for file in containers.iterate_files(paths):
            batches = combine_columns(read_trace_file(file, spec, settings.format))
            yield add_cell_column(batches, get_cell_name(file, cell_from)) if cell_from else batches

    if isinstance(paths, pd.DataFrame):
        _validate_frame_settings(settings, cell_from)
        name, is_single_source = "the DataFrame", True
    else:
        name = str(paths[0]) + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")
        is_single_source = len(paths) == 1 and not is_container(paths[0])
    return TraceInput(
        name,
        open_files,
        is_single_source,
        settings.time_format,
        TimeWindow(settings.since, settings.until),
        context,
        CacheSettings.from_config(settings),
        summary.build_diagnostics,
    )
