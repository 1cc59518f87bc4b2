"""A trace that has been read: its requests in time order, with ids encoded as integers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.columns import Column
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import InputError
from edgesim.config import schema
from edgesim.kernel.accesses import Accesses
from edgesim.kernel.request_counts import count_items
from edgesim.readers.tables.table import InputTable
from edgesim.readers.tables.timestamps import TimestampParser
from edgesim.readers.traces import timeline
from edgesim.readers.traces.resolution import (
    LoggedOutcomes,
)
from edgesim.readers.traces.versions import CacheSettings, ItemVersions

RESPONSE_COLUMNS = (
    *("object_size", "range", "ttl", "operation", "op_count", "key_size", "cache_status"),
)
_POSITION_HINT = "User positions belong in the table movement.path."
# Columns that have a meaning in other tables and none in a trace, each with a hint.
MISPLACED_COLUMNS = {
    "release": "Release times belong in the table workload.items.",
    "as_of": "Time-varying values belong in the table workload.items or workload.users.",
    **dict.fromkeys(["latitude", "longitude", "x", "y"], _POSITION_HINT),
}


class IdColumn(NamedTuple):
    codes: Column  # For each row, an index into `names`.
    names: pa.Array


@dataclass
class Trace:
    source: str
    items: Column  # For each row, an index into `versions`.
    versions: ItemVersions
    accesses: Accesses
    logged_outcomes: LoggedOutcomes | None
    is_http_log: bool  # Whether it has statuses, or sizes that are known to be of responses.
    is_key_value_log: bool
    times_ns: Column | None  # Since the first request. None if absent or not kept.
    start_ns: int
    timestamp_parser: TimestampParser
    columns: Sequence[str]  # The standard columns that the trace has.
    is_id_list: bool  # Whether the file has a single column.
    id_columns: dict[str, IdColumn]  # `user` and `cell`, if present.
    context: dict[str, Column]
    diagnostics: list[Diagnostic]
    blank_size_error: InputError | None = None  # Raised if a blank size has no fallback.

    @property
    def is_time_dependent(self) -> bool:
        """Whether a cache without a network needs the times, for TTLs or to explain its log."""
        return self.accesses.has_expiry or self.logged_outcomes is not None


class TraceInput(NamedTuple):
    """The files of a trace, and the settings for reading them."""

    source: str
    open_files: Callable[[], Iterable[Iterator[InputTable]]]  # Returns each file's batches.
    is_single_source: bool = True
    time_format: str | None = None
    window: timeline.TimeWindow = timeline.TimeWindow()
    context: Sequence[str] = ()
    cache_settings: CacheSettings = CacheSettings()
    describe: Callable[[], list[Diagnostic]] = list  # States how the files were read, afterwards.


def get_context_column(name: str) -> str:
    """Return the key in a batch of the context column `name`, which then has no other meaning."""
    return f"context {name}" if name in RESPONSE_COLUMNS else name


def add_cell_column(batches: Iterator[InputTable], cell: str) -> Iterator[InputTable]:
    for batch in batches:
        yield replace(batch, columns=batch.columns | {"cell": pa.repeat(cell, len(batch))})


def use_default_size(
    trace: Trace, settings: schema.RecordedWorkloadConfig, item_count: int, source: str
) -> int:
    """Return `settings.size`, and report that `item_count` items have no size in `source`.

    If the trace has blank sizes, the user must have set it.
    """
    is_set = "size" in settings.model_fields_set
    if trace.blank_size_error and not is_set:
        raise trace.blank_size_error
    message = (
        f"{item_count:,} item{' has' if item_count == 1 else 's have'} no size in {source}, so "
        f"each counts as {units.format_size(settings.size)}."
    ) + " Set size to change the default." * (not is_set)
    trace.diagnostics.append(Diagnostic(DiagnosticCode.DEFAULT_ITEM_SIZE, message, "size"))
    return settings.size


def diagnose_multiple_sizes(
    requested_items: Column, ids: Array, is_uncacheable: Array
) -> list[Diagnostic]:
    """Report requested ids that have several sizes. `ids` and `is_uncacheable` are by item."""
    counts = count_items(requested_items, len(ids))
    used_ids = np.sort(ids[(counts > 0) & ~is_uncacheable])
    if not (extra_count := int(np.count_nonzero(used_ids[1:] == used_ids[:-1]))):
        return []
    return [
        Diagnostic(
            DiagnosticCode.MULTIPLE_ITEM_SIZES,
            f"Ids with several sizes add {extra_count:,} item{'s' * (extra_count > 1)}. "
            "Each size counts as a separate item, so that savings are not overstated.",
        )
    ]
