"""Times of day that are in a column apart from the date."""

import contextlib
import re

import numpy as np
import pyarrow as pa

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.errors import InputError, quote_value
from edgesim.readers.tables import strings, values
from edgesim.readers.tables.table import InputTable

TIME_OF_DAY_COLUMN, MINUTE_COLUMN = "time of day", "minute"
# An hour such as 7 or 7h, a time such as 07:15:00 or 7:15 PM, or a range such as 07:00-08:00.
_TIME_OF_DAY = re.compile(
    r"(?P<hour>\d\d?)(\.0+|:(?P<minute>[0-5]\d)(:(?P<second>[0-5]\d(\.\d+)?))?)?\s*"
    r"(h|(?P<meridiem>[AP])M)?(\s*[-–~]\s*\d\d?(:\d\d)*)?(\s*DST)?",
    re.IGNORECASE,
)
_CLOCK_WITH_ZONE = re.compile(r"\d\d?:\d\d[\d:.,]*\s*(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)")


def _parse_seconds(text: object) -> float:
    """Return the seconds from midnight, up to 24 hours."""
    if match := _TIME_OF_DAY.fullmatch(str(text)):
        hour = int(match["hour"])
        if meridiem := match["meridiem"]:
            hour = hour % 12 + 12 * (meridiem.upper() == "P")
        seconds = 3600 * hour + 60 * int(match["minute"] or 0) + float(match["second"] or 0)
        if seconds <= units.DAY_S:
            return seconds
    raise InputError(f"{quote_value(text)} is invalid. Write an hour from 0 to 24, or HH:MM.")


def has_zone(text: pa.Array) -> bool:
    """Return whether the first of the times of day in `text` has a zone."""
    first_text = str(text[0].as_py()).strip()
    # 07:00-08:00 is a range, and 07:00:00-08:00 has a UTC offset.
    is_range = re.fullmatch(r"\d\d?:\d\d\s*-\s*\d\d?:\d\d", first_text)
    return bool(_CLOCK_WITH_ZONE.fullmatch(first_text)) and not is_range


def is_time_of_day(sample: pa.Array) -> bool:
    """Return whether `sample` has times of day. Values such as a row of units are ignored."""
    sample = sample.filter(strings.match_regex(sample, r"^\d"))
    if strings.match_regex(sample[:1], r"^\d\d?:\d\d").any():
        return True
    with contextlib.suppress(InputError):
        return bool([_parse_seconds(text) for text in sample.to_pylist()])
    return False


class TimeOfDayParser:
    """Parses the times of day of a series, and detects whether they mark ends of intervals."""

    def __init__(self) -> None:
        self._earliest_ns, self._latest_ns = units.DAY, 0

    @property
    def shift_ns(self) -> int:
        """The amount to subtract from each time. Hours from 1 to 24 mark the ends of hours."""
        return self._earliest_ns % units.DAY if self._latest_ns == units.DAY else 0

    def parse_offsets(self, table: InputTable) -> Array:
        """Return each row's nanoseconds from midnight."""
        seconds = values.parse_quantities(table, TIME_OF_DAY_COLUMN, _parse_seconds)
        table.reject_rows(TIME_OF_DAY_COLUMN, np.isnan(seconds))
        if MINUTE_COLUMN in table:
            minutes = values.parse_numbers(table, MINUTE_COLUMN)
            table.reject_rows(MINUTE_COLUMN, ~((minutes >= 0) & (minutes < 60)), "is not 0 to 59.")
            seconds = np.where(seconds % 3600, seconds, seconds + 60 * minutes)
        offsets_ns = np.rint(seconds * units.SECOND).astype(np.int64)
        self._earliest_ns = min(self._earliest_ns, int(offsets_ns.min()))
        self._latest_ns = max(self._latest_ns, int(offsets_ns.max()))
        return np.asarray(offsets_ns)
