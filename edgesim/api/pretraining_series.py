"""Reading the `pretrain` series of `forecast`, whose format can differ from the scored series'."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from edgesim.common.errors import ErrorCode, InputError
from edgesim.config import schema
from edgesim.config.loader import ConfigSource, validate_keys
from edgesim.config.numpy_values import convert_numpy
from edgesim.readers.series.calendar import STEP_TIME_FORMAT
from edgesim.readers.series.load_series import (
    LoadSeries,
    SeriesSource,
    read_configured_series,
    read_series,
    resolve_paths,
)
from edgesim.readers.series.options import SeriesFormat
from edgesim.readers.series.sources import read_first_batch
from edgesim.readers.series.time_of_day import TIME_OF_DAY_COLUMN
from edgesim.readers.tables.table import InputTable

_KEY = "pretrain"
_SAMPLE_ROW_COUNT = 100
_MAX_STEP_NUMBER = 1e8  # A larger number is a Unix timestamp.


def _find_first_source(source: object) -> Path | pd.DataFrame | None:
    """Return the DataFrame or the first file of `source`, or None if it is invalid."""
    match source:
        case pd.DataFrame() | pd.Series():
            return pd.DataFrame(source)
        case str() | os.PathLike():
            return resolve_paths(source, [Path.cwd()])[0]
        case [first, *_]:
            return _find_first_source(first)
    return None


def _matches_time_format(table: InputTable, time_format: str) -> bool:
    """Return whether any of the first times in `table` is written in `time_format`."""
    if pa.types.is_timestamp(table.columns["time"].type):
        return False
    texts = {
        name: column[:_SAMPLE_ROW_COUNT].cast(pa.string()).to_pandas().str.strip()
        for name, column in table.columns.items()
    }
    if "%" in time_format:
        times = pd.concat([texts["time"], texts["time"] + " " + texts.get(TIME_OF_DAY_COLUMN, "")])
        return bool(pd.to_datetime(times, format=time_format, errors="coerce", utc=True).count())
    numbers = pd.to_numeric(texts["time"].str.replace(",", "."), errors="coerce").abs()
    return bool(
        (numbers < _MAX_STEP_NUMBER).any() if time_format == STEP_TIME_FORMAT else numbers.count()
    )


def _select_format(source: Path | pd.DataFrame, scored_format: SeriesFormat) -> SeriesFormat:
    """Return `scored_format` without the options that the start of `source` does not match."""
    try:
        batch = read_first_batch(source, f"the DataFrame in {_KEY}", scored_format)
    except InputError as error:
        if error.code != ErrorCode.MISSING_COLUMN or not scored_format.columns:
            raise
        return _select_format(source, replace(scored_format, columns={}))
    time_format = scored_format.time_format
    if time_format and batch and not _matches_time_format(batch.table, time_format):
        time_format = None
    is_one_cell = batch and batch.file and not batch.columns.has_column_per_cell
    cell_from = scored_format.cell_from if is_one_cell else None
    return replace(scored_format, time_format=time_format, cell_from=cell_from)


def read_pretraining_series(
    source: SeriesSource | Mapping[str, Any], period_ns: int, scored_format: SeriesFormat
) -> LoadSeries:
    """Read `source` with the parts of `scored_format` that it matches.

    A mapping has the keys of a scenario's `forecast.pretrain`, and states its own format.
    """
    if isinstance(source, Mapping):
        config_source = ConfigSource(_KEY, search_directories=(Path.cwd(),))
        config = validate_keys(schema.LoadSeriesConfig, convert_numpy(source), config_source)
        return read_configured_series(config, _KEY, period_ns, "--period")
    series_format = scored_format
    has_options = scored_format.columns or scored_format.time_format or scored_format.cell_from
    if has_options and (first_source := _find_first_source(source)) is not None:
        series_format = _select_format(first_source, scored_format)
    return read_series(source, period_ns, series_format, [Path.cwd()], _KEY)
