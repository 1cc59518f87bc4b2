"""Finds and parses the columns that describe videos and watch times, in a trace or its items."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.config.video import VideoConfig, validate_ladder
from edgesim.readers.tables.table import normalize_column_name

_TIME_UNITS_NS = {"ms": units.SECOND // 1000, "s": units.SECOND, "min": units.MINUTE}
_RATE_UNITS_BPS = {"bps": 1, "kbps": 1e3, "mbps": 1e6}
_TIME_SUFFIXES = ("", *(f"_{unit}" for unit in _TIME_UNITS_NS))
_DEFAULT_NAMES = {
    "watch_time": [stem + end for stem in ("watch_time", "play_time") for end in _TIME_SUFFIXES],
    "duration": [f"duration{suffix}" for suffix in _TIME_SUFFIXES],
    "ladder": ["ladder", *(f"ladder_{unit}" for unit in _RATE_UNITS_BPS)],
    "live": ["live", "is_live"],
}
_CLOCK_TIME = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d(?:\.\d*)?)")
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def _list_names(config: VideoConfig, role: Any) -> list[str]:
    return [config.columns[role]] if role in config.columns else _DEFAULT_NAMES[role]


def list_trace_columns(config: VideoConfig) -> list[str]:
    """Return the columns of a trace that may hold watch times or durations."""
    return [*_list_names(config, "watch_time"), *_list_names(config, "duration")]


def find_column(config: VideoConfig, role: str, columns: Iterable[str]) -> str | None:
    """Return the one of `columns` that has `role`, which is a key of `config.columns`."""
    by_name = {normalize_column_name(column): column for column in columns}
    names = map(normalize_column_name, _list_names(config, role))
    return next((by_name[name] for name in names if name in by_name), None)


def _get_unit(column: str) -> str:
    return re.split(r"[^a-z]+", column.lower().strip(" )]"))[-1]


def parse_distinct(
    values: Any, parse: Callable[[Any], Any], column: str
) -> tuple[Array, list[Any]]:
    """Return a code for each of `values`, which is -1 if it is missing, and each code's result."""
    codes, distinct_values = pd.factorize(values)
    try:
        return codes, [parse(value) for value in distinct_values]
    except InputError as error:
        raise error.add_context(f"the column {quote_value(column)}: ", key=column) from None


def parse_times_ns(config: VideoConfig, values: Any, column: str) -> Array:
    """Return `values` as nanoseconds in floats, with NaN for a missing one."""
    unit_ns = _TIME_UNITS_NS.get(_get_unit(column), _TIME_UNITS_NS[config.time_unit])

    def parse_time_ns(value: Any) -> float:
        if match := _CLOCK_TIME.fullmatch(str(value).strip()):
            hours, minutes, seconds = (float(part or 0) for part in match.groups())
            return (3600 * hours + 60 * minutes + seconds) * units.SECOND
        try:
            amount = float(value)
        except ValueError:
            return units.parse_duration(value)
        if not 0 <= amount < np.inf:
            raise InputError(f"{amount:g} is not a duration. Write a finite value from 0 on.")
        return amount * unit_ns

    codes, times_ns = parse_distinct(values, parse_time_ns, column)
    return np.asarray(np.rint(np.append(times_ns, np.nan))[codes])


def parse_ladder(value: Any, column: str) -> tuple[float, ...]:
    """Parse bit rates that `;`, `|` or `,` separate. The name `column` may end in their unit."""
    parts = [part.strip(" '\"") for part in re.split(r"[;|,]", str(value).strip("[]() "))]
    unit = _get_unit(column)
    if unit in _RATE_UNITS_BPS:
        parts = [
            f"{float(number) * _RATE_UNITS_BPS[unit]:f} bit/s"
            if re.fullmatch(r"\d+\.?\d*", number)
            else number
            for part in parts
            for number in (part.split() if re.fullmatch(r"[\d. ]+", part) else [part])
        ]
    try:
        return tuple(validate_ladder([units.parse_bit_rate(part) for part in parts if part]))
    except InputError as error:
        raise error.add_context(f"in {quote_value(value)}, ") from None


def parse_boolean(value: Any) -> bool:
    if (text := str(value).strip().lower().removesuffix(".0")) not in _BOOLEANS:
        raise InputError(
            f"{quote_value(value)} is neither true nor false.", ErrorCode.INVALID_VALUE
        )
    return _BOOLEANS[text]
