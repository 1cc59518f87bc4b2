"""The tables of `request_log: true`. They may exceed the memory, so they stay in open files."""

import itertools
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from edgesim.common.storage.locks import explain_write_errors
from edgesim.experiment.point_result import PointResult
from edgesim.model.run_log import LOG_FILES, LOG_SCHEMAS
from edgesim.results.saved_files import wrap_read_errors

LOG_TABLE_FILES = {"request_log": "requests.parquet", "cache_events": "cache_events.parquet"}
_ROW_GROUP_LENGTH = 1 << 16


class LogFile:
    """Owns a Parquet `file`, which stays readable after its name is removed or replaced.

    `path` identifies it in error messages.
    """

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._file, self._path = file, path
        weakref.finalize(self, file.close)

    @classmethod
    def from_bytes(cls, content: bytes, path: Path) -> Self:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        file.write(content)
        return cls(file, path)

    def __reduce__(self) -> tuple[Any, ...]:
        self._file.seek(0)
        return self.from_bytes, (self._file.read(), self._path)

    def read_table(self) -> pd.DataFrame:
        self._file.seek(0)
        with wrap_read_errors(self._path):
            return pd.read_parquet(self._file)

    def copy_to(self, path: Path) -> None:
        self._file.seek(0)
        with path.open("wb") as target:
            shutil.copyfileobj(self._file, target)


def open_log_files(directory: Path) -> dict[str, LogFile]:
    """Open the logs that are saved in `directory`, by table name. Missing files are skipped."""
    log_files = {}
    for name, file_name in LOG_TABLE_FILES.items():
        if (path := directory / file_name).exists():
            with wrap_read_errors(path):
                log_files[name] = LogFile(path.open("rb"), path)
    return log_files


def _read_schema(path: Path) -> pa.Schema:
    with pa.OSFile(str(path)) as file:
        return pa.ipc.open_file(file).schema


def _iterate_row_groups(path: Path) -> Iterator[pa.Table]:
    with pa.OSFile(str(path)) as file:
        reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
        batches, row_count = [], 0
        for index in range(reader.num_record_batches):
            batches.append(reader.get_batch(index))
            row_count += len(batches[-1])
            if row_count >= _ROW_GROUP_LENGTH or (
                row_count and index == reader.num_record_batches - 1
            ):
                yield pa.Table.from_batches(batches)
                batches, row_count = [], 0


def _merge_schemas(schemas: Sequence[pa.Schema]) -> list[pa.Field]:
    """Return the fields of any run. Ids that are integers in only some runs become text."""
    types_by_name: dict[str, set[pa.DataType]] = {}
    for field in itertools.chain(*schemas):
        types_by_name.setdefault(field.name, set()).add(field.type)
    return [
        pa.field(name, types.pop() if len(types) == 1 else pa.large_string())
        for name, types in types_by_name.items()
    ]


def _write_table(name: str, point_results: Sequence[PointResult], file: IO[bytes]) -> None:
    runs = [(point.labels, run) for point in point_results for run in point.runs]
    labels = pa.Table.from_pylist(
        [
            {**point_labels, "policy": run.policy, "replication": np.int32(run.replication)}
            for point_labels, run in runs
        ]
    )
    directories = [directory for point in point_results for directory in point.log_directories]
    paths = {index: each / LOG_FILES[name] for index, each in enumerate(directories) if each}
    fields = _merge_schemas([*map(_read_schema, paths.values())] or [LOG_SCHEMAS[name]])
    schema = pa.schema([*labels.schema, *fields])
    repetitive = [name for name in schema.names if name not in ("request", "time", "latency_s")]
    with pq.ParquetWriter(file, schema, compression="zstd", use_dictionary=repetitive) as writer:
        for index, path in paths.items():
            for rows in _iterate_row_groups(path):
                columns = [pa.repeat(column[index], len(rows)) for column in labels.columns]
                columns += rows.columns
                columns += [pa.nulls(len(rows))] * (len(schema) - len(columns))  # Without video.
                writer.write_table(pa.table(columns, schema=schema))


def merge_run_logs(point_results: Sequence[PointResult], parent: Path | None) -> dict[str, LogFile]:
    """Concatenate the logs of the successful runs, and return an unnamed file for each table.

    The files are in `parent`, or else in the system's temporary directory.
    """
    log_files = {}
    for name, file_name in LOG_TABLE_FILES.items():
        with explain_write_errors(parent or Path(tempfile.gettempdir())):
            file = tempfile.TemporaryFile(dir=parent)  # noqa: SIM115
            log_files[name] = LogFile(file, Path(file_name))
            _write_table(name, point_results, file)
            file.flush()
    return log_files
