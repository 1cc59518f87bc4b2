"""Reading of a DataFrame or a file of any table format into an `InputTable`."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.hashing import hash_file
from edgesim.config.search_paths import list_dataset_files, parse_partition_keys
from edgesim.readers.tables import delimited, files, json_lines
from edgesim.readers.tables.containers import ContainerReader
from edgesim.readers.tables.files import InputFile
from edgesim.readers.tables.header import Header, detect_header
from edgesim.readers.tables.selection import ColumnSelection
from edgesim.readers.tables.table import ColumnSpec, InputTable, concatenate_tables

MAX_VALUES = 500_000_000  # Rows × columns of a table that is loaded into memory.
MAX_ROWS = 2**32 - 2
_BATCH_ROWS = 1 << 17

type HeaderDetector = Callable[[Sequence[str], ColumnSpec], Header]


def _format_value(value: object) -> str:
    is_list = pd.api.types.is_list_like(value)
    return "|".join(map(str, value)) if is_list else str(value)  # type: ignore[call-overload]


def _simplify_array(values: pa.Array) -> pa.Array:
    """Decode dictionary arrays, and convert extension, binary and nested types to strings."""
    if pa.types.is_dictionary(values.type):
        return _simplify_array(values.dictionary_decode())
    if isinstance(values.type, pa.BaseExtensionType):  # Such as pandas' periods and intervals.
        return pa.array(values.to_pandas().astype("str"), pa.string())
    is_binary = values.type in (pa.binary(), pa.large_binary())
    if is_binary or pa.types.is_fixed_size_binary(values.type):
        try:
            return values.cast(pa.string())
        except pa.ArrowInvalid:  # Binary digests that serve as ids.
            return pa.array([value and value.hex() for value in values.to_pylist()], pa.string())
    if pa.types.is_nested(values.type):
        return pa.array(
            [value if value is None else _format_value(value) for value in values.to_pylist()],
            pa.string(),
        )
    return values


def read_frame_batches(frame: pd.DataFrame, spec: ColumnSpec, source: str) -> Iterator[InputTable]:
    named_levels = [name for name in frame.index.names if name and name not in frame.columns]
    frame = (frame.reset_index(named_levels) if named_levels else frame).dropna(how="all")
    columns = {}
    selection = ColumnSelection(spec, [str(name) for name in frame.columns], source, "DataFrame")
    for column, index in selection.field_indices.items():
        values = frame.iloc[:, index]
        if isinstance(values.dtype, pd.CategoricalDtype):
            values = pd.Series(values.to_numpy())
        if values.dtype == object or values.dtype.kind == "c":
            values = values.map(_format_value, na_action="ignore").astype("str")
        columns[column] = pa.table({column: values})[column]
    column_formats = dict[str, object]()
    for start in range(0, len(frame) or 1, _BATCH_ROWS):
        rows = slice(start, start + _BATCH_ROWS)
        batch = {
            name: _simplify_array(values[rows].combine_chunks()) for name, values in columns.items()
        }
        table = InputTable(
            source,
            batch,
            frame.index[rows].to_numpy(),
            "index",
            source_column_count=frame.shape[1],
            column_formats=column_formats,
        )
        yield selection.convert_batch(table)


def is_parquet(file: InputFile) -> bool:
    return file.read_first_bytes(4) == b"PAR1"


def read_parquet_batches(file: InputFile, spec: ColumnSpec) -> Iterator[InputTable]:
    """Yield the rows in batches. Directories named `key=value` above the file add columns."""
    with file.open_seekable() as content, pyarrow.parquet.ParquetFile(content) as parquet_file:
        if parquet_file.metadata.num_rows > MAX_ROWS:
            raise InputError(
                f"{file} exceeds the limit of {MAX_ROWS:,} rows. Split the file.",
                ErrorCode.LIMIT_EXCEEDED,
            )
        schema = parquet_file.schema_arrow
        partition = {
            key: pa.scalar(value, pa.string())
            for key, value in parse_partition_keys(file.path).items()
            if key not in schema.names
        }
        stored_names = [*schema.names, *partition]
        header = [name.replace("__index_level_0__", "") for name in stored_names]
        selection = ColumnSelection(spec, header, str(file), "parquet")
        names = {key: stored_names[index] for key, index in selection.field_indices.items()}
        batches = parquet_file.iter_batches(
            _BATCH_ROWS, columns=list(set(names.values()) - partition.keys()) or schema.names[:1]
        )
        empty_batches = [pa.RecordBatch.from_pylist([], schema)]
        first_row, column_formats = 1, dict[str, object]()
        for batch in batches if parquet_file.metadata.num_rows else empty_batches:
            columns = {
                key: pa.repeat(partition[name], len(batch))
                if name in partition
                else _simplify_array(batch[name])
                for key, name in names.items()
            }
            table = InputTable(
                str(file),
                columns,
                range(first_row, first_row + len(batch)),
                source_column_count=len(header),
                column_formats=column_formats,
            )
            yield selection.convert_batch(table)
            first_row += len(batch)


def _read_delimited_batches(
    file: InputFile, spec: ColumnSpec, sample: Sequence[str], find_header: HeaderDetector
) -> Iterator[InputTable]:
    has_limits = math.isfinite(spec.max_delimiter_count)
    (delimited.validate_sample if has_limits else delimited.validate_tabular)(file.path, sample)
    delimited.validate_not_blank(file.path, sample)
    header = find_header(sample, spec)
    format_name = "xlsx" if file.sheet_name else "delimited"
    selection = ColumnSelection(spec, header.names, str(file), format_name)
    layout = delimited.infer_layout(file, sample, header)
    return selection.convert_batches(
        delimited.read_batches(
            layout, selection.field_indices, allow_free_text=spec.keep_other_columns
        )
    )


def read_file_batches(
    file: InputFile, spec: ColumnSpec, find_header: HeaderDetector = detect_header
) -> Iterator[InputTable]:
    """Yield the rows of a table in batches. `find_header` receives a text's first lines."""
    with files.wrap_read_errors(file):
        if is_parquet(file):
            yield from read_parquet_batches(file, spec)
        elif json_lines.detect_format(sample := file.read_first_lines()):
            yield from json_lines.read_batches(file, spec, sample)
        else:
            yield from _read_delimited_batches(file, spec, sample, find_header)


def _collect_batches(batches: Iterable[InputTable]) -> InputTable:
    collected_batches, value_count = [], 0
    for batch in batches:
        collected_batches.append(batch)
        if (value_count := value_count + len(batch) * len(batch.columns)) > MAX_VALUES:
            raise InputError(
                f"{batch.source} exceeds the limit of {MAX_VALUES:,} rows × columns. Remove some.",
                ErrorCode.LIMIT_EXCEEDED,
            )
    return concatenate_tables(collected_batches)


def _merge_tables(tables: Sequence[InputTable], path: Path) -> InputTable:
    """Return the members or partitions of `path` as one table, whose records count from 1."""
    first_table = tables[0]
    for table in tables:
        if table.columns.keys() != first_table.columns.keys():
            raise InputError(
                f"{table.source} has the columns {list(table.columns)}, but {first_table.source} "
                f"has {list(first_table.columns)}. Save the table as a file of its own.",
                ErrorCode.MISSING_COLUMN,
            )
    with files.wrap_read_errors(path):
        table = _collect_batches(tables)
    return replace(table, source=str(path), row_labels=range(1, len(table) + 1), row_unit="record")


def read_table(
    source: Path | pd.DataFrame, spec: ColumnSpec, key: str, encoding: str | None = None
) -> InputTable:
    """Load the columns of `spec` into memory. `key` identifies a DataFrame in messages."""
    if isinstance(source, pd.DataFrame):
        return _collect_batches(read_frame_batches(source, spec, f"the DataFrame in {key}"))
    containers = ContainerReader(spec, encoding)
    tables = [
        _collect_batches(read_file_batches(file, spec))
        for file in containers.iterate_files([source])
    ]
    table = tables[0] if len(tables) == 1 else _merge_tables(tables, source)
    return replace(table, skipped_names=containers.skipped_names)


def hash_inputs(source: Path | list[Path] | pd.DataFrame, key: str) -> dict[str, str]:
    """Return the SHA-256 digest of each file by its path, or of a DataFrame under `key`."""
    if not isinstance(source, pd.DataFrame):
        return {
            str(file_path): hash_file(file_path)
            for path in (source if isinstance(source, list) else [source])
            for file_path in list_dataset_files(path) or [path]
        }
    digest = hashlib.sha256(repr(list(source.columns)).encode())
    for _, column in source.items():
        hashable = (
            column.map(str, na_action="ignore").astype(str) if column.dtype == object else column
        )
        digest.update(pd.util.hash_pandas_object(hashable).to_numpy().tobytes())
    return {key: digest.hexdigest()}
