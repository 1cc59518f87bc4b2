"""Streams the requests and the cache events of one run to Arrow files, with the workload's ids."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from edgesim.common.arrays import Array
from edgesim.common.storage.locks import explain_write_errors
from edgesim.common.units import SECOND
from edgesim.kernel import logs
from edgesim.kernel.segment_keys import decode_key
from edgesim.workloads.workload import RequestStream

# By the name of the table in the results.
LOG_FILES = {"request_log": "requests.arrow", "cache_events": "cache_events.arrow"}
_ID = pa.large_string()  # Or int64, if all of the column's ids are integers.
LOG_SCHEMAS = {
    "request_log": pa.schema(
        {"request": "int64", "time": "double", "user": _ID, "cell": _ID, "item": _ID}
        | {"outcome": "string", "source": "string", "latency_s": "double", "bytes": "int64"}
        | {"lookup": "string", "is_warmup": "bool"}
    ),
    "cache_events": pa.schema(
        {"time": "double", "tier": "string", "cache": "string", "item": _ID}
        | {"event": "string", "bytes": "int64", "is_warmup": "bool"}
    ),
}

# The names of the kernel's codes.
_OUTCOMES = pa.array(["hit", "delayed_hit", "miss", "rejected"])
_SOURCES = pa.array(["cell", "neighbour", "core", "in_flight", "origin"])
_EVENTS = pa.array(["admission", "eviction", "prefetch", "rejection", "deletion", "wipe"])

# The limit on the finished requests that wait for an earlier, unfinished one.
_MAX_PENDING_ROWS = 1 << 19
_WRITE_OPTIONS = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)


def _convert_ids(ids: Array | Sequence[int | str]) -> pa.Array:
    """Return int64 if all `ids` are integers, and otherwise text, in which "" is null."""
    ids = ids if isinstance(ids, np.ndarray) else np.array(ids, object)
    if ids.dtype.kind in "iu" or (len(ids) and all(type(value) is int for value in ids)):
        return pa.array(ids.astype(np.int64))
    return pa.array((str(value) or None for value in ids), _ID)


def _look_up_ids(ids: pa.Array, indices: Array) -> pa.Array:
    """Return null for an index beyond `ids`: an uncacheable item has no id."""
    return ids.take(pa.array(indices, mask=indices >= len(ids)))


class RunLogWriter:
    """A `logs.LogSink` that creates the `LOG_FILES` in `directory` once `open_files` is called.

    It is a context manager, and the files are complete if its block completes.
    """

    def __init__(
        self,
        directory: Path,
        cell_names: Sequence[int | str],
        node_names: Sequence[str],
        warmup_ns: int,
    ) -> None:
        self._directory, self._warmup_ns = directory, warmup_ns
        self._cell_ids = _convert_ids(cell_names)
        self._cache_names = pa.array([*map(str, cell_names), *node_names], pa.string())
        self._tiers = pa.array(["cell"] * len(cell_names) + ["core"] * len(node_names))
        self._pending = np.zeros(0, logs.LOGGED_REQUEST)
        self._next_serial = 0
        self._writers: dict[str, pa.ipc.RecordBatchFileWriter] = {}
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        with explain_write_errors(self._directory), self._stack:
            if error is None and self._writers:
                self._write_requests(self._pending)

    def open_files(self, demand: RequestStream) -> Self:
        """Start the log of a run of `demand`."""
        self._user_ids, self._item_ids = map(_convert_ids, (demand.users.ids, demand.items.ids))
        self._object_ids = (
            self._item_ids if demand.object_ids is None else _convert_ids(demand.object_ids)
        )
        self._has_video = demand.video is not None
        self._write_requests(self._pending)
        self.add_cache_events(np.zeros(0, logs.CACHE_EVENT))
        return self

    def add_requests(self, rows: Array) -> None:
        """Write the requests that no unfinished one precedes, in the order of their arrival."""
        rows = np.concatenate([self._pending, rows])
        rows = rows[np.argsort(rows["serial"], stable=True)]
        late_count = int(rows["serial"].searchsorted(self._next_serial))
        offsets = rows["serial"][late_count:] - self._next_serial
        ready_count = late_count + int(np.count_nonzero(offsets == np.arange(len(offsets))))
        if len(rows) - ready_count > _MAX_PENDING_ROWS:
            ready_count = len(rows)
        if ready_count:
            self._next_serial = max(self._next_serial, int(rows["serial"][ready_count - 1]) + 1)
            self._write_requests(rows[:ready_count])
        self._pending = rows[ready_count:]

    def add_cache_events(self, rows: Array) -> None:
        columns = [
            rows["time_ns"] / SECOND,
            self._tiers.take(rows["cache_index"]),
            self._cache_names.take(rows["cache_index"]),
            self._item_ids.take(rows["item"]),
            _EVENTS.take(rows["kind"]),
            rows["size"],
            rows["time_ns"] < self._warmup_ns,
        ]
        self._write_batch("cache_events", columns, rows)

    def _write_requests(self, rows: Array) -> None:
        has_failed = rows["latency_ns"] == logs.FAILED_LATENCY_NS
        lookups = _OUTCOMES.take(rows["outcome"])
        columns = [
            rows["serial"],
            rows["time_ns"] / SECOND,
            _look_up_ids(self._user_ids, rows["user"]),
            self._cell_ids.take(rows["cell"]),
            _look_up_ids(self._object_ids, rows["item"]),
            pc.if_else(has_failed, "failed", lookups),
            _SOURCES.take(pa.array(rows["source"], mask=has_failed)),
            pa.array(rows["latency_ns"] / SECOND, mask=has_failed),
            rows["delivered_bytes"],
            lookups,
            rows["time_ns"] < self._warmup_ns,
        ]
        self._write_batch("request_log", columns, rows)

    def _write_batch(self, name: str, columns: list[Any], rows: Array) -> None:
        """Append `columns`, in the order of `LOG_SCHEMAS[name]`, and any segments of `rows`."""
        table = dict(zip(LOG_SCHEMAS[name].names, columns, strict=True))
        if self._has_video:
            table |= {"playback": rows["playback"]} if name == "request_log" else {}
            _, table["segment"], table["quality"] = decode_key(rows["segment_key"])
        batch = pa.record_batch(table)
        with explain_write_errors(self._directory):
            if name not in self._writers:
                self._directory.mkdir(exist_ok=True)
                file = self._stack.enter_context((self._directory / LOG_FILES[name]).open("wb"))
                writer = pa.ipc.new_file(file, batch.schema, options=_WRITE_OPTIONS)
                self._writers[name] = self._stack.enter_context(writer)
            self._writers[name].write_batch(batch)


def is_log_complete(directory: Path) -> bool:
    """Return whether `directory` has all `LOG_FILES`, and none is truncated."""
    try:
        for file_name in LOG_FILES.values():
            with pa.OSFile(str(directory / file_name)) as file:
                pa.ipc.open_file(file)
    except OSError, pa.ArrowException:
        return False
    return True
