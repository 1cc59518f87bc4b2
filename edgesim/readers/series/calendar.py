"""The time base of a load series: time zones, local time and step boundaries."""

import datetime
import re
import zoneinfo
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.common.units import FIRST_MONDAY_S
from edgesim.readers.series.options import CLI_OPTIONS, OptionNames
from edgesim.readers.series.time_of_day import TIME_OF_DAY_COLUMN, TimeOfDayParser, has_zone
from edgesim.readers.tables import strings, values
from edgesim.readers.tables.table import TIME_DESCRIPTION, InputTable
from edgesim.readers.tables.timestamps import NO_TIME, TimestampParser

STEP_TIME_FORMAT = "steps"  # The time column counts periods from a Monday at midnight.
_TELECOM_ITALIA_ZONE = "Europe/Rome"
# Local times without a zone are tested against one zone for each common set of transition times.
_DAYLIGHT_SAVING_ZONES = (
    *("Europe/London", "Europe/Berlin", "Europe/Athens", "America/New_York", "America/Mexico_City"),
    *("America/Santiago", "America/Sao_Paulo", "Australia/Sydney", "Africa/Cairo"),
    *("Asia/Jerusalem", "Asia/Beirut", "Asia/Tehran"),
)
_MAX_INVALID_FRACTION = 0.01  # More invalid times in a batch mean a wrong format or column.
_ZONE_PATTERN = (
    r":\d\d(?:[.,]\d+)?\s*(?:Z|UTC|GMT|(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)$"
)


class SeriesCalendar:
    """Converts a series' times. Dates without a zone are local time; other times are UTC."""

    def __init__(
        self,
        period_ns: int,
        time_format: str | None,
        timezone: str | None,
        options: OptionNames = CLI_OPTIONS,
    ) -> None:
        self.options = options
        self.period_ns, self._format = period_ns, time_format
        self.is_absolute: bool | None = None  # Whether times are UTC instants. None until parsed.
        self.has_small_numeric_times = False  # Whether small numbers were read as seconds.
        self._utc_offsets_ns: dict[int, int] = {}  # The UTC offset of each time that has one.
        self._phase_ns: int | None = None
        self.time_of_day_parser = TimeOfDayParser()
        self._date_patterns: set[tuple[str, str]] = set()  # Shared by the files' parsers.
        try:
            self._zone: datetime.tzinfo | None = zoneinfo.ZoneInfo(timezone) if timezone else None
        except zoneinfo.ZoneInfoNotFoundError, ValueError, OSError:
            raise InputError(
                f"unknown timezone {quote_value(timezone)}. Write a name such as Europe/Rome.",
                ErrorCode.UNKNOWN_NAME,
                key=options.timezone,
            ) from None

    def parse_times(self, table: InputTable, *, is_activity: bool = False) -> Array:
        """Return each row's time in nanoseconds, or `NO_TIME` for an occasional invalid one.

        Also record the zone that the times have. `is_activity` marks Telecom Italia's records.
        """
        if self._format == STEP_TIME_FORMAT:
            return self._parse_step_numbers(table)
        table = self._join_time_of_day(table)
        if not (parser := table.column_formats.get("timestamp_parser")):
            parser = TimestampParser(self._format, self.options.time_format, self._date_patterns)
            table.column_formats["timestamp_parser"] = parser
        times_ns = parser.parse_column(table, "time", allow_invalid=True).copy()
        is_valid = times_ns != NO_TIME
        if not is_valid.all():
            if np.count_nonzero(~is_valid) > max(1, _MAX_INVALID_FRACTION * len(table)):
                problem = f"is not a valid time. Correct it, or set {self.options.time_format}."
                table.reject_rows("time", ~is_valid, problem)
            if not len(table := table.filter_rows(is_valid)):
                return np.asarray(times_ns)
        self._record_zone(table, parser, times_ns[is_valid], is_activity=is_activity)
        # A column of hours beside complete times adds nothing to them.
        if (
            TIME_OF_DAY_COLUMN in table
            and not self.is_absolute
            and not (times_ns[is_valid] % units.DAY).any()
        ):
            times_ns[is_valid] += self.time_of_day_parser.parse_offsets(table)
        return np.asarray(times_ns)

    def _parse_step_numbers(self, table: InputTable) -> Array:
        table.column_formats[TIME_DESCRIPTION] = "step numbers"
        step_numbers = values.parse_numbers(table, "time")
        is_invalid = ~(np.abs(step_numbers) < 1e18 / self.period_ns)
        table.reject_rows("time", is_invalid, "is not a valid step number.")
        steps_ns = np.rint(step_numbers).astype(np.int64) * self.period_ns
        return np.asarray(steps_ns + FIRST_MONDAY_S * units.SECOND)

    def _join_time_of_day(self, table: InputTable) -> InputTable:
        """Append the time of day to the date if it has a zone, or if the user's pattern has it.

        Also remove the mark that Huawei appends to local times in summer.
        """
        column = table.columns["time"]
        if TIME_OF_DAY_COLUMN in table and (
            has_zone(table.columns[TIME_OF_DAY_COLUMN]) or re.search("%[HI]", self._format or "")
        ):
            fields = [
                strings.trim_to_null(table.columns[name].cast(pa.string()))
                for name in ("time", TIME_OF_DAY_COLUMN)
            ]
            is_complete = strings.match_regex(fields[0], r"\d:\d\d")
            column = pc.if_else(is_complete, fields[0], pc.binary_join_element_wise(*fields, " "))
            table = replace(table, columns={"time": column})
        if strings.is_text(column) and pc.any(pc.ends_with(column, "DST")).as_py():
            column = pc.replace_substring(column, "DST", "")
            table = replace(table, columns=table.columns | {"time": column})
        return table

    def _record_zone(
        self, table: InputTable, parser: TimestampParser, times_ns: Array, *, is_activity: bool
    ) -> None:
        column = table.columns["time"]
        if pa.types.is_temporal(column.type):
            zone = column[:1].to_pandas().dt.tz if getattr(column.type, "tz", None) else None
            self._zone, is_absolute = self._zone or zone, zone is not None
        elif (
            parser.format and "%" not in parser.format and values.looks_numeric(column.cast("str"))
        ):
            is_absolute = True
            self.has_small_numeric_times = parser.is_unit_inferred and bool(times_ns.max() < 10**17)
            if is_activity and not self._zone:
                self._zone = zoneinfo.ZoneInfo(_TELECOM_ITALIA_ZONE)
        else:
            is_absolute = self._record_utc_offsets(table, times_ns)
        if self.is_absolute not in (None, is_absolute):
            table.reject_row(
                "time", 0, "differs from earlier times in having a zone. Give all or none a zone."
            )
        self.is_absolute = is_absolute

    def find_repeated_times(self, times_ns: Array) -> Array:
        """Return a mask of the local times that occur twice as daylight saving time ends."""
        is_repeated = np.zeros(len(times_ns), bool)
        if self.is_absolute is False:
            distinct_ns, codes = np.unique(times_ns, return_inverse=True)
            times = pd.DatetimeIndex(distinct_ns.view("datetime64[ns]"))
            for zone in [self._zone] if self._zone else _DAYLIGHT_SAVING_ZONES:
                is_repeated |= times.tz_localize(zone, "NaT", "shift_forward").isna()[codes]
        return is_repeated

    def _record_utc_offsets(self, table: InputTable, times_ns: Array) -> bool:
        """Record the UTC offset of each time, and return whether the times have one."""
        codes, texts = values.encode_values(
            strings.trim_to_null(table.columns["time"].cast(pa.string()))
        )
        zones = pc.extract_regex(texts, _ZONE_PATTERN).to_pylist()
        is_zoned = np.array([zone is not None for zone in zones])
        problem = "differs from the first time in having a zone. Give all or none a zone."
        table.reject_rows("time", is_zoned[codes] != is_zoned[0], problem)
        instants_ns = np.empty(len(zones), np.int64)
        instants_ns[codes] = times_ns
        for instant_ns, zone in (
            zip(instants_ns.tolist(), zones, strict=True) if is_zoned[0] else ()
        ):
            minutes = 60 * int(zone["hours"] or 0) + int(zone["minutes"] or 0)
            self._utc_offsets_ns[instant_ns] = (
                minutes * 60 * units.SECOND * (-1 if zone["sign"] == "-" else 1)
            )
        return bool(is_zoned[0])

    @property
    def assumes_utc(self) -> bool:
        return bool(self.is_absolute) and not self._zone and not self._utc_offsets_ns

    def to_local_time(self, times_ns: Array) -> Array:
        """Return the local wall-clock times in nanoseconds."""
        if self.is_absolute and self._zone:
            return self.to_timestamps(times_ns).tz_localize(None).to_numpy().view(np.int64)
        if not self._utc_offsets_ns:
            return times_ns
        instants_ns, offsets = np.array(sorted(self._utc_offsets_ns.items())).T
        return np.asarray(
            times_ns + offsets[(np.searchsorted(instants_ns, times_ns, "right") - 1).clip(0)]
        )

    def to_local_seconds(self, times_ns: Array) -> Array:
        return np.asarray(self.to_local_time(times_ns) // 10**6 / 1000)

    def to_step_indices(self, times_ns: Array) -> Array:
        """Return each time's step. Steps are aligned to the local time at the first reading."""
        if self._phase_ns is None:
            first_ns = times_ns.min(keepdims=True)
            self._phase_ns = int((self.to_local_time(first_ns) - first_ns)[0]) % self.period_ns
        return np.asarray((times_ns + self._phase_ns) // self.period_ns)

    def get_step_starts(self, step_indices: Array) -> Array:
        return np.asarray(step_indices * self.period_ns - (self._phase_ns or 0))

    def to_timestamps(self, times_ns: Array) -> pd.DatetimeIndex:
        """Return the times in the input's zone if it has one, and in UTC if it has several."""
        index = pd.DatetimeIndex(times_ns.view("datetime64[ns]"))
        if not self.is_absolute:
            return index
        offsets = set(self._utc_offsets_ns.values())
        fixed_offset = datetime.timedelta(
            microseconds=offsets.pop() // 1000 if len(offsets) == 1 else 0
        )
        return index.tz_localize("UTC").tz_convert(self._zone or datetime.timezone(fixed_offset))
