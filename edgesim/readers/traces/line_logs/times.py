"""Parsing of the dates that servers log: the Common Log Format's, and ISO 8601."""

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.jit import inline, unsigned
from edgesim.kernel.jit import load_word
from edgesim.readers.tables.byte_search import preload_row, scanner
from edgesim.readers.tables.spans import Spans
from edgesim.readers.tables.timestamps import NO_TIME

_ZERO, _NINE, _SLASH, _PLUS, _HYPHEN, _COLON, _POINT, _COMMA, _SPACE, _ZULU = b"09/+-:., Z"
_MONTH_NAMES = np.array(b"Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(), "S8").view("u8")
_MONTH_NAME_MASK = np.frombuffer(b"\xff\xff\xff\0\0\0\0\0", np.uint64)[0]
_FIRST_YEAR, _LAST_YEAR = 1678, 2261  # The range of 64-bit nanoseconds.
_MONTH_STARTS_NS = (
    np.arange(f"{_FIRST_YEAR}-01", f"{_LAST_YEAR + 1}-02", dtype="M8[M]").astype("M8[ns]").view(int)
)
_SECOND_NS = 10**9
DAY_NS = 86_400 * _SECOND_NS
_ISO_DATE_LENGTH = len("2024-03-31")
_LOG_DATE_LENGTH = len("31/Mar/2024")
_NOT_DIGITS = 10**6  # Outside the range of every part of a date.


@inline
def _parse_digits(data: Array, start: int, stop: int, digit_count: int) -> int:
    if start + digit_count > stop:
        return _NOT_DIGITS
    value = 0
    for offset in range(digit_count):
        digit = data[unsigned(start + offset)]
        if not _ZERO <= digit <= _NINE:
            return _NOT_DIGITS
        value = 10 * value + (digit - _ZERO)
    return value


@inline
def _repeats_previous_row(data: Array, starts: Array, stops: Array, row: int) -> bool:
    """Return whether `row` equals the row before it. Only values of 8 to 16 bytes are compared."""
    start, stop, previous_start, previous_stop = (
        starts[row],
        stops[row],
        starts[row - 1],
        stops[row - 1],
    )
    return bool(
        8 <= stop - start <= 16
        and stop - start == previous_stop - previous_start
        and load_word(data, start) == load_word(data, previous_start)
        and load_word(data, stop - 8) == load_word(data, previous_stop - 8)
    )


@scanner
def _parse_dates(
    data: Array, starts: Array, stops: Array, month_starts_ns: Array, times_ns: Array
) -> None:
    for row in range(len(starts)):
        preload_row(data, starts, row)
        start, stop = starts[row], stops[row]
        if row and _repeats_previous_row(data, starts, stops, row):
            times_ns[row] = times_ns[row - 1]
            continue
        year = month = day = 0
        if stop - start == _ISO_DATE_LENGTH and data[start + 4] in (_HYPHEN, _SLASH):
            year = _parse_digits(data, start, stop, 4)
            month = _parse_digits(data, start + 5, stop, 2)
            day = _parse_digits(data, start + 8, stop, 2)
        elif stop - start == _LOG_DATE_LENGTH:
            day, year = _parse_digits(data, start, stop, 2), _parse_digits(data, start + 7, stop, 4)
            name = load_word(data, start + 3) & _MONTH_NAME_MASK
            for index in range(len(_MONTH_NAMES)):
                month += (index + 1) * (_MONTH_NAMES[index] == name)
        times_ns[row] = NO_TIME
        if _FIRST_YEAR <= year <= _LAST_YEAR and 1 <= month <= 12 and 1 <= day <= 31:
            index = 12 * (year - _FIRST_YEAR) + month - 1
            time_ns = month_starts_ns[index] + (day - 1) * DAY_NS
            if time_ns < month_starts_ns[index + 1]:
                times_ns[row] = time_ns


@inline
def _parse_zone(data: Array, start: int, stop: int) -> int:
    """Return the UTC offset in seconds, 0 if there is none, or `NO_TIME` if it is invalid."""
    start += start < stop and data[start] == _SPACE
    length = stop - start
    if length == 0 or (length == 1 and data[start] == _ZULU):
        return 0
    hours = _parse_digits(data, start + 1, stop, 2)
    minutes = _parse_digits(data, stop - 2, stop, 2) if length > 3 else 0
    if data[start] not in (_PLUS, _HYPHEN) or length not in (3, 5, 6) or hours > 23 or minutes > 59:
        return NO_TIME
    return (3600 * hours + 60 * minutes) * (1 if data[start] == _PLUS else -1)


@scanner
def _parse_clocks(data: Array, starts: Array, stops: Array, times_ns: Array) -> None:
    for row in range(len(starts)):
        preload_row(data, starts, row)
        start, stop = starts[row], stops[row]
        if row and _repeats_previous_row(data, starts, stops, row):
            times_ns[row] = times_ns[row - 1]
            continue
        hours, minutes = (
            _parse_digits(data, start, stop, 2),
            _parse_digits(data, start + 3, stop, 2),
        )
        position, seconds, fraction_ns = min(start + 5, stop), 0, 0
        if position < stop and data[position] == _COLON:
            seconds = _parse_digits(data, position + 1, stop, 2)
            position = min(position + 3, stop)
        if position < stop and data[position] in (_POINT, _COMMA):
            position, digit_ns = position + 1, _SECOND_NS // 10
            while position < stop and _ZERO <= data[position] <= _NINE:
                fraction_ns += (data[position] - _ZERO) * digit_ns
                position, digit_ns = position + 1, digit_ns // 10
        offset_s = _parse_zone(data, position, stop)
        if hours > 23 or minutes > 59 or seconds > 60 or offset_s == NO_TIME:
            times_ns[row] = NO_TIME
        else:
            seconds += 3600 * hours + 60 * minutes - offset_s
            times_ns[row] = seconds * _SECOND_NS + fraction_ns


def parse_clocks(clocks: Spans) -> Array:
    """Return the nanoseconds since midnight UTC of times such as `18:30:00.5 +0100`."""
    times_ns = np.empty(len(clocks), np.int64)
    _parse_clocks(clocks.data, clocks.starts, clocks.stops, times_ns)
    return times_ns


def parse_log_times(dates: Spans, clocks: Spans | None = None) -> Array:
    """Return Unix nanoseconds, or `NO_TIME`. Without `clocks`, each date includes its time."""
    if clocks is None:
        data, starts, stops = dates.data, dates.starts, dates.stops
        has_month_name = Spans(data, starts + 2, stops).startswith(b"/")
        ends = starts + np.where(has_month_name, _LOG_DATE_LENGTH, _ISO_DATE_LENGTH)
        dates = Spans(data, starts, np.minimum(ends, stops))
        clocks = Spans(data, np.minimum(ends + 1, stops), stops)
    dates_ns, clocks_ns = np.empty(len(dates), np.int64), parse_clocks(clocks)
    _parse_dates(dates.data, dates.starts, dates.stops, _MONTH_STARTS_NS, dates_ns)
    return np.where((dates_ns == NO_TIME) | (clocks_ns == NO_TIME), NO_TIME, dates_ns + clocks_ns)
