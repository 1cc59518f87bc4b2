"""Parsing of numeric times and dates into integer nanoseconds."""

import contextlib
import re
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.common.units import RELATIVE_CLOCK_LIMIT_NS
from edgesim.readers.tables import dates, strings, values
from edgesim.readers.tables.dates import FORMAT_HINT, ISO_PATTERN, DateParser
from edgesim.readers.tables.table import TIME_DESCRIPTION, AmbiguousFormatError, InputTable

NO_TIME = dates.NO_TIME
MIN_DATE_NS = 5 * RELATIVE_CLOCK_LIMIT_NS  # A timestamp above this is a date, not an offset.

_NS_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_UNIT_SPELLINGS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millis|millisecs?|milliseconds?",
    "us": "[uμ]s|[uμ]secs?|micros|microsecs?|microseconds?",
    "ns": "ns|nsecs?|nanos|nanosecs?|nanoseconds?",
}
_SPREADSHEET_DAY_RANGE = (36_526, 51_136)  # The years 2000 to 2039.
_UNIX_SECONDS_RANGE = (1e9, 2.2e9)  # The years 2001 to 2039.
_COMPACT_PATTERN = "%Y%m%d%H%M%S"  # Its prefixes are formats too.


def find_unit_in_name(name: str) -> str | None:
    """Return the time unit that ends a column name such as `time_ms` or `Time (ms)`, or None."""
    if name.casefold().lstrip("$") == "msec":  # nginx's variable, which is in seconds.
        return None
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[-200:]).casefold()
    for unit, spellings in _UNIT_SPELLINGS.items():
        # Without a separator, "times" and "timestamps" are plurals.
        start = r"^|[\W_]" if unit == "s" else r"^|[\W_]|time|stamp|epoch|^ts"
        if re.search(rf"({start})({spellings})\W*$", words):
            return unit
    return None


@dataclass
class TimestampParser:
    """Parses a trace's times, and retains the inferred unit for the times in related inputs."""

    format: str | None = None  # A unit or a `strptime` pattern. If None, it is inferred.
    option: str = "time_format"  # The option or key that sets `format`, for messages.
    # Parsers that share this set use the order of day and month that any of them has determined.
    resolved_patterns: set[tuple[str, str]] = field(default_factory=set)

    def __post_init__(self) -> None:
        if self.format and self.format not in _NS_PER_UNIT and "%" not in self.format:
            raise InputError(
                f"{self.option} {self.format!r} is invalid. Write s, ms, us, ns "
                "or a pattern such as '%d/%m/%Y %H:%M'.",
                key=self.option,
            )
        self._is_explicit = bool(self.format)
        self._has_named_unit = self._has_native_times = False
        self._date_parser = DateParser(self.option, self.resolved_patterns)
        self._latest_ns = 0  # The latest numeric time.

    @property
    def is_unit_inferred(self) -> bool:
        """Whether neither the user nor the column's name has stated the format."""
        return not (self._is_explicit or self._has_named_unit)

    def describe_format(self) -> str:
        """Return the unit or date pattern of the times parsed so far, or "" if there were none."""
        if pattern := self._date_parser.last_pattern:
            return "ISO 8601 dates" if pattern == ISO_PATTERN else f"dates as {pattern}"
        if self.format not in _UNIT_NAMES:
            return "dates and times" * self._has_native_times
        unit_name = _UNIT_NAMES[self.format]
        if not self.is_unit_inferred:
            return unit_name + " (from the column's name)" * self._has_named_unit
        if self._latest_ns > MIN_DATE_NS:
            return f"Unix {unit_name}"
        return (
            f"{unit_name} (assumed, so the last is at "
            f"{units.format_approximate_duration(self._latest_ns)}; "
            f"for milliseconds, set {self.option} to ms)"
        )

    def parse_column(self, table: InputTable, column: str, *, allow_invalid: bool = False) -> Array:
        """Return nanoseconds, with `NO_TIME` for blanks. Dates without a zone are UTC.

        With `allow_invalid`, an unparsable value is `NO_TIME` too. A column that is ambiguous or
        mostly unparsable still raises `InputError`.
        """
        times_ns = self._parse_values(table, column, allow_invalid)
        if column == "time":
            table.column_formats[TIME_DESCRIPTION] = self.describe_format()
        return times_ns

    def _parse_values(self, table: InputTable, column: str, allow_invalid: bool) -> Array:
        array = table.columns[column]
        if pa.types.is_temporal(array.type):
            arrow_type = (
                pa.duration("ns") if pa.types.is_duration(array.type) else pa.timestamp("ns")
            )
            self._has_native_times = True
            try:
                return dates.to_nanoseconds(array.cast(arrow_type))
            except pa.ArrowException:
                table.reject_row(column, 0, "is not a date between the years 1678 and 2261.")
        pattern = self.format if self.format and "%" in self.format else None
        if pattern or (strings.is_text(array) and not values.looks_numeric(array)):
            return self._date_parser.parse_column(table, column, pattern, allow_invalid)
        try:
            numbers = values.parse_numbers(table, column)
        except InputError as error:
            if isinstance(error, AmbiguousFormatError) or not allow_invalid:
                raise
            return self._parse_numeric_rows(table, column, error)
        return self._convert_numbers(table, column, numbers, allow_invalid)

    def _parse_numeric_rows(self, table: InputTable, column: str, error: InputError) -> Array:
        """Parse the rows that are numbers, or raise `error` if most are not."""
        text = table.columns[column].cast(pa.string())
        is_number = values.match_numbers(text)
        if values.is_mostly_invalid(table, column, ~is_number):
            raise error
        numeric_table = replace(table, columns={column: text}).filter_rows(is_number)
        times_ns = np.full(len(table), NO_TIME)
        numbers = values.parse_numbers(numeric_table, column)
        times_ns[is_number] = self._convert_numbers(numeric_table, column, numbers, True)
        return times_ns

    def _convert_numbers(
        self, table: InputTable, column: str, numbers: Array, allow_invalid: bool
    ) -> Array:
        if (numbers.dtype.kind == "f" and np.isnan(numbers).all()) or not len(numbers):
            return np.full(len(numbers), NO_TIME)
        time_format = self._select_format(table, column, numbers)
        if time_format not in _NS_PER_UNIT:
            return self._date_parser.parse_column(table, column, time_format, allow_invalid)
        limit = 9e18 / _NS_PER_UNIT[time_format]
        if not (-limit <= numbers.min() and numbers.max() <= limit):
            is_too_large = np.abs(numbers) > limit
            if not allow_invalid or values.is_mostly_invalid(table, column, is_too_large):
                problem = f"is too large. Correct it, or set {self.option} to s, ms, us or ns."
                table.reject_rows(column, is_too_large, problem)
            numbers = np.where(is_too_large, np.nan, numbers)
        else:
            values.record_valid_values(table, column)
        times_ns = _scale_numbers(numbers, _NS_PER_UNIT[time_format])
        if column == "time":
            self._latest_ns = max(self._latest_ns, int(times_ns.max()))
        return times_ns

    def _select_format(self, table: InputTable, column: str, numbers: Array) -> str:
        """Return the explicit format, the unit in the column's name, or else the inferred one."""
        name = table.sources.columns.get(column, [column])[-1] if table.sources else column
        if not self._is_explicit and (unit := find_unit_in_name(name)):
            first_number = numbers[~np.isnan(numbers)][0] if not self.format else 0
            if unit != "s" and _UNIX_SECONDS_RANGE[0] < first_number < _UNIX_SECONDS_RANGE[1]:
                problem = (
                    f"looks like Unix seconds, but the column's name says {unit}. "
                    f"Set {self.option} to s or {unit}."
                )
                table.reject_rows(column, numbers % 1 > 0, problem, ErrorCode.AMBIGUOUS_VALUE)
            if not self.format:
                self.format, self._has_named_unit = unit, True
            return unit
        self.format = self.format or _infer_numeric_format(table, column, numbers, self.option)
        return self.format

    def parse_timestamp(self, value: object, key: str, trace_start_ns: int) -> int:
        """Return the time in nanoseconds that the setting `key` gives for a trace."""
        table = InputTable(key, {"time": pa.array([str(value)])}, [1])
        is_number = values.looks_numeric(table.columns["time"])
        preferred_parser = TimestampParser(
            self.format if is_number or "%" in (self.format or "") else None
        )
        default_parser = TimestampParser(resolved_patterns=set(self.resolved_patterns))
        for parser in (preferred_parser, default_parser):
            with contextlib.suppress(InputError):
                time_ns = int(parser.parse_column(table, "time")[0])
                # In a trace with dates, 2024 must not be read as 2,024 s after the Unix epoch.
                if time_ns != NO_TIME and not (
                    is_number and time_ns < RELATIVE_CLOCK_LIMIT_NS and trace_start_ns > MIN_DATE_NS
                ):
                    return time_ns
        raise InputError(
            f"{key}: {quote_value(str(value))} is not a time. Write a date like "
            "2024-03-31 18:30:00, a number in the trace's time unit, or a duration after its "
            "first request.",
            key=key,
        )


def _infer_numeric_format(table: InputTable, column: str, numbers: Array, option: str) -> str:
    """Return a time unit, or a date pattern without separators, from the size of `numbers`."""
    is_present = ~np.isnan(numbers)
    sample = numbers[is_present]
    in_range = sample.min() > _SPREADSHEET_DAY_RANGE[0] and sample.max() < _SPREADSHEET_DAY_RANGE[1]
    names = table.sources.columns.get(column, []) if table.sources else []
    is_date_column = column != "time" or re.search("(?i)date|day", "".join(names))
    if in_range and (is_date_column or (sample % 1).any()):
        problem = f"could be seconds or a spreadsheet's day number. {FORMAT_HINT} {option} to s."
        table.reject_rows(column, is_present, problem, ErrorCode.AMBIGUOUS_VALUE)
    median = np.median(np.abs(sample := sample[:: len(sample) // 1000 + 1]))
    if 1.9e13 <= median < 2.2e13:
        return _COMPACT_PATTERN
    for digit_count in (8, 10, 12):
        pattern = _COMPACT_PATTERN[: digit_count - 2]
        has_plausible_year = 1990 <= median / 10 ** (digit_count - 4) < 2040
        if has_plausible_year and all(
            dates.matches_pattern(f"{number:.15g}", pattern) for number in sample
        ):
            return pattern
    # As seconds, 10**11 is the year 5138; as milliseconds, it is 1973.
    unit = list(_NS_PER_UNIT)[int(np.searchsorted([1e11, 1e14, 1e17], median))]
    # The size of a number gives its unit only if it counts from 1970.
    if unit != "s" and np.quantile(sample, 0.25, method="higher") < 0.6 * median:
        problem = f"is not a Unix time, and has no unit. Set {option} to ms, us or ns."
        table.reject_rows(column, is_present, problem, ErrorCode.AMBIGUOUS_VALUE)
    return unit


def _scale_numbers(numbers: Array, unit_ns: int) -> Array:
    if numbers.dtype.kind == "i":
        return numbers * unit_ns
    is_blank = np.isnan(numbers)
    numbers = np.where(is_blank, 0, numbers)
    integer_part = np.floor(numbers)
    # A float of Unix seconds is exact to a microsecond; further digits are rounding noise.
    resolution_ns = np.where(np.abs(integer_part) > 4e15 / unit_ns, 1000.0, 1.0)
    fraction = np.rint((numbers - integer_part) * unit_ns / resolution_ns) * resolution_ns
    return np.where(
        is_blank, NO_TIME, integer_part.astype(np.int64) * unit_ns + fraction.astype(np.int64)
    )
