"""Conversion of table rows to readings: a cell index, a time in nanoseconds and a load."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError
from edgesim.readers.series.calendar import SeriesCalendar
from edgesim.readers.series.cell_names import CellKey, get_file_label
from edgesim.readers.series.options import CELL_SOURCES, validate_cell_count, validate_reading_count
from edgesim.readers.series.rows import match_gaps
from edgesim.readers.series.sources import SeriesBatch
from edgesim.readers.tables import joins, strings, values
from edgesim.readers.tables.containers import get_cell_name
from edgesim.readers.tables.files import InputFile
from edgesim.readers.tables.table import AmbiguousFormatError, InputTable
from edgesim.readers.tables.timestamps import NO_TIME

_MAX_LOAD = 1e100  # The square of a load must fit in a float.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class RowReadings(NamedTuple):
    """The loads of table rows, of which several may have the same cell and time."""

    cells: Array
    times: Array
    loads: Array
    files: Array  # The index of each row's file.
    parts: Array  # A hash of `SeriesColumns.parts`, or 0.
    details: Array  # A hash of `SeriesColumns.details`, or 0.

    @classmethod
    def concatenate(cls, batches: Iterable[RowReadings]) -> RowReadings:
        return cls(*map(np.concatenate, zip(*batches, strict=True)))


def _parse_loads(table: InputTable, column: str) -> Array:
    """Return the loads in `column`, with NaN for missing values."""
    array = table.columns[column]
    if strings.is_text(array):
        array = strings.trim_to_null(array)
    try:
        loads = values.parse_numbers(replace(table, columns={column: array}), column)
    except InputError:
        if not strings.is_text(array):
            raise
        with_nulls = pc.if_else(match_gaps(array), None, array)
        loads = values.parse_numbers(replace(table, columns={column: with_nulls}), column)
    table.reject_rows(column, np.abs(loads) > _MAX_LOAD, "is infinite or too large. Correct it.")
    return loads.astype(float)


def _encode_labels(column: pa.Array) -> values.EncodedIds:
    """Encode a column of ids that may be blank."""
    codes, texts = values.encode_values(column)
    texts = strings.trim_to_null(strings.normalize_spaces(texts.cast(pa.string())))
    return values.EncodedIds(codes, values.normalize_ids(texts.fill_null("")))


def _hash_rows(batch: SeriesBatch, column_indices: Sequence[int]) -> Array:
    """Return a hash of each row's values in the columns, which is 0 if there are none."""
    hashes: Array = np.zeros(len(batch.table), np.uint64 if column_indices else np.uint8)
    for index in column_indices:
        codes, texts = _encode_labels(batch.arrays[index])
        text_hashes = pd.util.hash_array(texts.to_numpy(zero_copy_only=False))
        hashes = hashes * _HASH_MULTIPLIER + text_hashes[codes]
    return hashes


@dataclass
class ReadingParser:
    """Parses the batches of any number of files. Cells are indexed in order of appearance."""

    calendar: SeriesCalendar
    cell_from: str | None = None
    key_indices: dict[CellKey, int] = field(default_factory=dict)
    reading_count: int = 0  # The readings held in memory.
    # The rows without a valid time, as keys, since a deferred batch is parsed twice.
    skipped_locations: dict[str, None] = field(default_factory=dict)
    _deferred_batches: list[SeriesBatch] = field(default_factory=list)

    def parse_batches(self, batches: Iterable[SeriesBatch]) -> list[RowReadings]:
        """Return the readings of each batch, and defer those whose format is still ambiguous."""
        parsed = []
        for batch in batches:
            columns, source = batch.columns, batch.table.source
            self.reading_count += len(batch.table) * (
                len(columns.loads) if columns.has_column_per_cell else 1
            )
            validate_reading_count(self.reading_count, source)
            try:
                parsed.append(self._parse_batch(batch))
            except AmbiguousFormatError:  # Later batches or files may determine the format.
                self._deferred_batches.append(batch)
        return parsed

    def parse_deferred_batches(self) -> list[RowReadings]:
        batches, self._deferred_batches = self._deferred_batches, []
        return list(map(self._parse_batch, batches))

    def _parse_batch(self, batch: SeriesBatch) -> RowReadings:
        times = self.calendar.parse_times(batch.table, is_activity=batch.columns.is_activity)
        if (is_invalid := times == NO_TIME).any():
            self.skipped_locations |= {
                f"{batch.table.file_name} {batch.table.format_location(index)}": None
                for index in np.flatnonzero(is_invalid).tolist()
            }
            batch, times = batch.filter_rows(~is_invalid), times[~is_invalid]
        columns, row_count = batch.columns, len(batch.table)
        load_columns = [self._parse_load_column(batch, index) for index in columns.loads]
        if columns.has_column_per_cell:
            loads = np.concatenate(load_columns)
        else:  # In Telecom Italia's files, a blank means no activity.
            loads = (np.nansum if columns.is_activity else np.sum)(load_columns, axis=0)
        if columns.cell:
            cells = self._encode_cell_columns(batch)
        else:
            cells = np.repeat(self._index_keys(self._list_column_keys(batch)), row_count)
        validate_cell_count(len(self.key_indices), batch.table.source, self.calendar.options)
        is_present = ~np.isnan(loads)
        times, files, parts, details = (
            np.tile(row_values, len(loads) // max(row_count, 1))[is_present]
            for row_values in (
                times,
                np.full(row_count, batch.file_index, np.min_scalar_type(batch.file_index)),
                _hash_rows(batch, columns.parts),
                _hash_rows(batch, columns.details),
            )
        )
        return RowReadings(cells[is_present], times, loads[is_present], files, parts, details)

    def _index_keys(self, keys: Iterable[CellKey]) -> Array:
        indices = [self.key_indices.setdefault(key, len(self.key_indices)) for key in keys]
        return np.array(indices, np.int32)

    def _get_file_labels(self, file: InputFile | None) -> list[str]:
        if not (self.cell_from and file):
            return []
        return [get_file_label(file, self.cell_from) or get_cell_name(file, self.cell_from)]

    def _list_column_keys(self, batch: SeriesBatch) -> list[CellKey]:
        """Return the cells of a table without a cell column."""
        names = batch.columns.get_names(batch.columns.loads)
        names = strings.normalize_spaces(pa.array(names)).to_pylist()
        file_labels = self._get_file_labels(batch.file)
        if not batch.columns.has_column_per_cell:
            file = batch.file
            candidates = tuple(get_file_label(file, source) for source in CELL_SOURCES if file)
            return list(map(CellKey, file_labels)) or [CellKey("+".join(names), (), candidates)]
        if file_labels:
            options = self.calendar.options
            raise InputError(
                f"{batch.table.source} has {len(names):,} load columns, and {options.cell_from} "
                f"makes it one cell. Name one, as in {options.columns} value={names[0]}.",
                ErrorCode.AMBIGUOUS_COLUMN,
                key="value",
            )
        return list(map(CellKey, names))

    def _encode_cell_columns(self, batch: SeriesBatch) -> Array:
        columns = batch.columns
        qualifiers = [] if columns.is_activity else columns.qualifiers
        parts = [batch.arrays[index] for index in columns.cell]
        names = joins.join_ids(parts) if len(parts) > 1 else parts[0]
        id_columns = [
            values.parse_ids(replace(batch.table, columns={"cell": names}), "cell"),
            *(_encode_labels(batch.arrays[index]) for index in qualifiers),
        ]
        codes = np.zeros(len(batch.table), np.int64)
        for column_codes, names in id_columns:
            codes, distinct_codes = pd.factorize(codes * len(names) + column_codes)
        sample_rows = np.empty(len(distinct_codes), np.int64)
        sample_rows[codes] = np.arange(len(codes))
        ids = [names.take(row_codes[sample_rows]).to_pylist() for row_codes, names in id_columns]
        file_labels = [] if columns.is_activity else self._get_file_labels(batch.file)
        keys = (CellKey(name, (*file_labels, *others)) for name, *others in zip(*ids, strict=True))
        return np.asarray(self._index_keys(keys)[codes])

    def _parse_load_column(self, batch: SeriesBatch, index: int) -> Array:
        (name,) = batch.columns.get_names([index])
        column = name if batch.columns.cell else f"cell {name}"
        table = replace(batch.table, columns={column: batch.arrays[index]})
        try:
            return _parse_loads(table, column)
        except InputError:
            texts = batch.arrays[index].cast(pa.string())
            if batch.columns.cell or values.match_numbers(texts).any():
                raise
        option = self.calendar.options.columns
        raise InputError(
            f"{table.source}: the column {name!r} is not numeric. If it names the cells, set "
            f"{option} cell={name}. Otherwise delete it, or select one with {option} value=NAME.",
            ErrorCode.AMBIGUOUS_COLUMN,
            key=name,
        )
