"""Reading of a load series' file or DataFrame in batches, with the roles of its columns."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError
from edgesim.readers.series.columns import (
    ColumnSelector,
    SeriesColumns,
    find_named_columns,
    find_time_column,
)
from edgesim.readers.series.options import (
    CLI_OPTIONS,
    OptionNames,
    SeriesFormat,
    validate_cell_count,
)
from edgesim.readers.series.rows import find_annotation_rows
from edgesim.readers.series.time_of_day import MINUTE_COLUMN, TIME_OF_DAY_COLUMN
from edgesim.readers.tables import reader, strings
from edgesim.readers.tables.containers import ContainerReader
from edgesim.readers.tables.files import InputFile
from edgesim.readers.tables.header import Header, detect_header
from edgesim.readers.tables.table import ColumnSources, ColumnSpec, InputTable

_TELECOM_ITALIA_COLUMNS = [
    *("cell", "time", "countrycode", "smsin", "smsout", "callin", "callout", "internet")
]
_TELECOM_ITALIA_ROW = re.compile(r'"?\d+"?([\t,;])"?\d{13}"?\1"?\d+"?(\1|$)')
_WORD = re.compile(r"[A-Za-z]{2}")
_TIME_VALUE = re.compile(r"[\d\s/.:,TZ+-]+([AP]M)?")
_MAX_NON_LOAD_COLUMNS = 100  # The columns that a wide table may have beyond the limit on cells.


class SeriesBatch(NamedTuple):
    """Rows of a series. `table` has their times, and `arrays` has all columns by index."""

    table: InputTable
    arrays: list[pa.Array]
    columns: SeriesColumns
    file: InputFile | None
    file_index: int

    def filter_rows(self, mask: Array) -> SeriesBatch:
        arrays = [array.filter(mask) for array in self.arrays]
        return self._replace(table=self.table.filter_rows(mask), arrays=arrays)


@dataclass(frozen=True)
class SeriesColumnSpec(ColumnSpec):
    """Selects all columns, as "index:name", because their roles depend on their values too."""

    max_delimiter_count: ClassVar[float] = math.inf  # `select_columns` limits the cells.

    required: Sequence[str] = ()
    options: OptionNames = CLI_OPTIONS

    def match_columns(self, header: Sequence[str]) -> dict[str, list[int]]:
        """Match the time column only. The other names are common words in titles."""
        reference = self.renamed.get("time")
        if not (reference or _WORD.search(" ".join(header))):  # A fast path for long data rows.
            return {}
        indices = find_named_columns(header, reference) if reference else find_time_column(header)
        return {"time": indices[:1]} if indices else {}

    def select_columns(self, header: Sequence[str], source: str) -> dict[str, int]:
        validate_cell_count(len(header) - _MAX_NON_LOAD_COLUMNS, source, self.options)
        return {f"{index}:{name}": index for index, name in enumerate(header)}


def create_column_spec(series_format: SeriesFormat) -> SeriesColumnSpec:
    return SeriesColumnSpec(renamed=series_format.columns, options=series_format.options)


def _get_header(table: InputTable) -> list[str]:
    """Return the column names of a table that was read with a `SeriesColumnSpec`."""
    names = [key.partition(":")[2].strip() for key in table.columns]
    while table.row_unit == "line" and len(names) > 1 and not names[-1]:
        names.pop()  # Lines may end with a delimiter.
    return names


def _find_header(file: InputFile, sample: Sequence[str], spec: ColumnSpec) -> Header:
    """Return the file's header, or the fixed columns of Telecom Italia's files, which have none."""
    header = detect_header(sample, spec)
    for index, line in enumerate(sample[: header.line_index + 1]):
        if row := _TELECOM_ITALIA_ROW.match(line):
            return Header(index - 1, row[1], _TELECOM_ITALIA_COLUMNS)
    if not header.is_recognized and _TIME_VALUE.fullmatch(header.names[0]):
        raise InputError(
            f"{file} has no header. Add a first line that names the time and the cells.",
            ErrorCode.MISSING_COLUMN,
            key="time",
        )
    return header


def _read_tables(
    source: InputFile | pd.DataFrame, spec: SeriesColumnSpec, name: str
) -> Iterator[InputTable]:
    if isinstance(source, InputFile):
        return reader.read_file_batches(source, spec, partial(_find_header, source))
    header = [str(column) for column in source.columns]
    if not any(source.index.names) and not spec.match_columns(header):
        has_integer_index = pd.api.types.is_integer_dtype(source.index)
        source = source if has_integer_index else source.rename_axis("time")
    return reader.read_frame_batches(source, spec, name)


def _select_time_columns(
    table: InputTable, columns: SeriesColumns, sources: ColumnSources
) -> InputTable:
    """Return `table` with only `time`, and any time of day and minute that are apart from it."""
    all_arrays = list(table.columns.values())
    arrays = [all_arrays[index] for index in columns.time]
    if columns.has_year_column:
        fields = [strings.trim_to_null(array.cast(pa.string())) for array in arrays[:3]]
        arrays[:3] = [pc.binary_join_element_wise(*fields, "-")]
    names = ("time", TIME_OF_DAY_COLUMN, MINUTE_COLUMN)
    return replace(table, columns=dict(zip(names, arrays, strict=False)), sources=sources)


class SeriesFile:
    """A file or DataFrame of a series.

    Attributes:
        columns: The roles of its columns, once a batch with rows has been read.
        annotation_locations: Where the rows of units, totals and footers were.
    """

    def __init__(
        self, source: InputFile | pd.DataFrame, name: str, index: int, series_format: SeriesFormat
    ) -> None:
        self._index, self._format = index, series_format
        self._file = source if isinstance(source, InputFile) else None
        self._tables = filter(len, _read_tables(source, create_column_spec(series_format), name))
        self.columns: SeriesColumns | None = None
        self.annotation_locations: list[str] = []

    def read_batches(self) -> Iterator[SeriesBatch]:
        """Yield the batches that have readings."""
        if (first_table := next(self._tables, None)) is None:
            return
        self.columns = columns = ColumnSelector(
            _get_header(first_table),
            list(first_table.columns.values()),
            first_table.source,
            self._format.options,
        ).select_columns(self._format.columns)
        assert first_table.sources
        sources = columns.describe_sources(first_table.sources.format)
        for table in itertools.chain([first_table], self._tables):
            time_table = _select_time_columns(table, columns, sources)
            arrays = list(table.columns.values())
            batch = SeriesBatch(time_table, arrays, columns, self._file, self._index)
            batch = self._drop_annotations(batch, starts_file=table is first_table)
            if len(batch.table):
                yield batch

    def _drop_annotations(self, batch: SeriesBatch, *, starts_file: bool) -> SeriesBatch:
        loads = [batch.arrays[index] for index in batch.columns.loads]
        is_annotation = find_annotation_rows(
            batch.table.columns["time"], batch.arrays[0], loads, starts_file=starts_file
        )
        if is_annotation is None:
            return batch
        indices = np.flatnonzero(is_annotation).tolist()
        self.annotation_locations += (
            f"{batch.table.file_name} {batch.table.format_location(index)}" for index in indices
        )
        return batch.filter_rows(~is_annotation)


def read_first_batch(
    source: Path | pd.DataFrame, frame_name: str, series_format: SeriesFormat
) -> SeriesBatch | None:
    """Return the first rows of `source`, if any. `frame_name` identifies a DataFrame."""
    if isinstance(source, pd.DataFrame):
        return next(SeriesFile(source, frame_name, 0, series_format).read_batches(), None)
    containers = ContainerReader(create_column_spec(series_format), series_format.encoding)
    for file in containers.iterate_files([source]):
        return next(SeriesFile(file, str(file), 0, series_format).read_batches(), None)
    return None
