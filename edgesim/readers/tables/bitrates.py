"""Parsing of bit rate columns, whose unit is in the header or in each value."""

import math
import re
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode
from edgesim.readers.tables import values
from edgesim.readers.tables.strings import is_text, match_regex, trim_to_null
from edgesim.readers.tables.table import InputTable

BITRATE_UNIT_COLUMNS = {
    f"bitrate_{prefix}{unit}": units.parse_bit_rate(f"1 {prefix}bit/s")
    for prefix in ("", "k", "M", "G")
    for unit in ("bps", "bit/s", "b/s")
}
BITRATE_COLUMNS = ("bitrate", *BITRATE_UNIT_COLUMNS)
_ZERO_RATE = re.compile(r"0+([.,]0*)? *[a-zA-Z]+(/s)?")
_MIN_BARE_BITRATE = 100_000  # A smaller number without a unit could be in kbit/s or Mbit/s.


def find_bitrate_column(table: InputTable) -> str | None:
    """Return the first of `BITRATE_COLUMNS` that `table` has."""
    return next((column for column in BITRATE_COLUMNS if column in table), None)


def _parse_rate(text: object) -> float:
    return 0.0 if _ZERO_RATE.fullmatch(str(text)) else units.parse_bit_rate(text)


def parse_bitrates(table: InputTable, column: str, unit_bps: float | None, hint: str) -> Array:
    """Return each row's bit rate in bit/s, or NaN where it has none.

    `unit_bps` is the unit of bare numbers, if it is known. `hint` says how to state it.
    """
    numbers, rates_with_units = table.columns[column], np.full(len(table), np.nan)
    if is_text(numbers):
        text = trim_to_null(numbers)
        text = pc.if_else(match_regex(text, values.NULL_NUMBER_PATTERN), None, text)
        has_unit = match_regex(text, r"[a-zA-Z]$")
        table_with_units = replace(table, columns={column: pc.if_else(has_unit, text, None)})
        rates_with_units = values.parse_quantities(table_with_units, column, _parse_rate)
        numbers = pc.if_else(has_unit, None, text)
    unitless_rates = values.parse_numbers(
        replace(table, columns={column: numbers}), column, expect_integers=(unit_bps or 1) < 10**6
    )
    table.reject_rows(column, unitless_rates < 0, "is negative.")
    table.reject_rows(
        column,
        (unitless_rates > 0) & (unitless_rates < _MIN_BARE_BITRATE) & (unit_bps is None),
        f"has no unit. {hint}",
        ErrorCode.INVALID_UNIT,
    )
    return np.asarray(np.fmax(rates_with_units, unitless_rates * (unit_bps or 1.0)))


def read_bitrates(table: InputTable, column: str) -> Array:
    """Return each row's bit rate in bit/s, or 0 where it has none."""
    hint = (
        "Write it like '800 kbit/s', or name the column bitrate_bps, bitrate_kbps or bitrate_Mbps."
    )
    rates = parse_bitrates(table, column, BITRATE_UNIT_COLUMNS.get(column), hint)
    return np.asarray(np.nan_to_num(rates, posinf=math.inf))
