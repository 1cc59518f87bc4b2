"""The capacities of the cells' links, converted to the unit of a load series."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError, quote_value, suggest_choice
from edgesim.config.search_paths import locate_file
from edgesim.readers.series.load_series import LoadSeries
from edgesim.readers.tables import values
from edgesim.readers.tables.reader import hash_inputs, read_table
from edgesim.readers.tables.table import ColumnSpec, InputTable

type CapacitySource = float | str | os.PathLike[str] | Mapping[Any, Any] | pd.Series | pd.DataFrame

_KEY = "capacity"
_COLUMNS = ColumnSpec(("cell", _KEY))
_RATE_PATTERN = re.compile(r"\s*[\d._]+(?:[eE][+-]?\d+)?\s*[A-Za-z]+(?:/s|ps)\s*")
# A number and letters, without a file extension or a further directory.
_QUANTITY_PATTERN = re.compile(r"\s*-?[\d._,]+(?:[eE][+-]?\d+)?\s*[A-Za-z]*(?:/s)?\s*")


class LoadUnit(NamedTuple):
    """The unit of the readings of a series."""

    bits: float  # In one unit, or in one unit per second if `is_rate`.
    is_rate: bool


class Capacities(NamedTuple):
    """The capacity of each cell of a series, or NaN for a cell that has none."""

    loads: Array  # As a load per step.
    rates_bps: Array  # NaN if the unit of the series is not known.
    description: str
    input_hashes: dict[str, str]


def parse_load_unit(unit: str) -> LoadUnit:
    try:
        if is_rate := bool(_RATE_PATTERN.fullmatch(f"1 {unit}")):
            return LoadUnit(units.parse_bit_rate(f"1 {unit}"), is_rate)
        if unit.strip().isalpha():
            return LoadUnit(units.parse_size(f"8 {unit}"), is_rate)
    except InputError:
        pass
    raise InputError(
        f"unit {quote_value(unit)} is neither a size nor a rate. Write it like B, MB, kbit or "
        "Mbit/s.",
        ErrorCode.INVALID_UNIT,
        key="unit",
    )


def _parse_rate(value: object, unit: LoadUnit | None) -> float:
    rate_bps = units.parse_bit_rate(value)
    if not unit:
        raise InputError(
            f"{quote_value(value)} is a rate, but the unit of the loads is not known. Set --unit, "
            "such as B or Mbit/s, or give the capacity as a number in the unit of the loads.",
            ErrorCode.MISSING_VALUE,
        )
    return rate_bps


def _parse_capacities(table: InputTable, unit: LoadUnit | None) -> tuple[Array, bool]:
    """Return the capacities in `table`, and whether they are in bit/s instead of plain numbers."""
    texts = table.columns[_KEY].cast("str").drop_null().to_pylist()
    if are_rates := any(re.search(r"\d\s*[A-Za-z]{2}|/s", text) for text in texts):
        amounts = values.parse_quantities(table, _KEY, lambda value: _parse_rate(value, unit))
    else:
        amounts = values.parse_numbers(table, _KEY)
    table.reject_rows(_KEY, ~((amounts > 0) & np.isfinite(amounts)), "must be finite and above 0.")
    return amounts, are_rates


def _match_cells(table: InputTable, series: LoadSeries) -> Array:
    """Return the index in `series` of each row's cell, or -1 for a cell that it lacks."""
    codes, names = values.parse_ids(table, "cell")
    is_repeated = pd.Series(codes).duplicated().to_numpy()
    table.reject_rows("cell", is_repeated, "occurs twice. Keep one row.", ErrorCode.DUPLICATE_VALUE)
    indices = pd.Index(series.cells).get_indexer(pd.Index(names.to_pylist()))[codes]
    if not len(table):
        message = f"{table.source} has no capacities. Add a row for each cell."
        raise InputError(message, ErrorCode.MISSING_VALUE, key=_KEY)
    if (indices < 0).all():
        hint = suggest_choice(names[0].as_py(), series.cells[:20])
        problem = f"is not in {series.name}, and nor is any other cell. {hint}"
        table.reject_row("cell", 0, problem, ErrorCode.UNKNOWN_NAME)
    return np.asarray(indices)


def _parse_common_capacity(value: object, unit: LoadUnit | None) -> tuple[float, bool]:
    """Return the capacity of all cells, and whether it is in bit/s instead of a plain number."""
    try:
        amount, is_rate = float(str(value)), False
    except ValueError:
        try:
            amount, is_rate = _parse_rate(value, unit), True
        except InputError as error:
            raise error.add_context(f"{_KEY}: ", key=_KEY) from None
    if not 0 < amount < math.inf:
        raise InputError(f"{_KEY} {quote_value(value)} must be finite and above 0.", key=_KEY)
    return amount, is_rate


def _resolve_table_source(source: CapacitySource) -> Path | pd.DataFrame | None:
    """Return the table that `source` gives, or None if it is one capacity for all cells."""
    match source:
        case pd.DataFrame():
            return source
        case Mapping() | pd.Series():
            rows = [(str(cell), str(capacity)) for cell, capacity in source.items()]
            return pd.DataFrame(rows, columns=["cell", _KEY])
        case str() if _QUANTITY_PATTERN.fullmatch(source):
            return None
        case str() | os.PathLike():
            return locate_file(Path(source), [Path.cwd()])
    return None


def read_capacities(
    source: CapacitySource, series: LoadSeries, unit: LoadUnit | None, encoding: str | None = None
) -> Capacities:
    """Read one capacity for all cells, or a table of `cell` and `capacity`.

    A capacity is a bit rate, which requires `unit`, or a number in the unit of one reading.
    """
    amounts, input_hashes = np.full(len(series.cells), np.nan), {}
    if (table_source := _resolve_table_source(source)) is None:
        amounts[:], are_rates = _parse_common_capacity(source, unit)
        description = str(source)
    else:
        table = read_table(table_source, _COLUMNS, _KEY, encoding)
        indices = _match_cells(table, series)
        row_amounts, are_rates = _parse_capacities(table, unit)
        amounts[indices[indices >= 0]] = row_amounts[indices >= 0]
        description, input_hashes = table.file_name, hash_inputs(table_source, _KEY)
    # A step's load is the sum of its readings, whether they are sizes or rates.
    loads_per_bps: Array | float = math.nan
    if unit:
        loads_per_bps = (series.readings_per_step if unit.is_rate else series.period_s) / unit.bits
    loads = amounts * (loads_per_bps if are_rates else series.readings_per_step)
    return Capacities(loads, loads / loads_per_bps, description, input_hashes)
