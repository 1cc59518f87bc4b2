"""Parsing of dates that are written as text, with inference of their pattern."""

import contextlib
import datetime
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError
from edgesim.readers.tables import strings, values
from edgesim.readers.tables.table import AmbiguousFormatError, InputTable

NO_TIME = np.iinfo(np.int64).min  # NumPy's NaT.
ISO_PATTERN = "ISO8601"  # pandas' name for all forms of ISO 8601.
FORMAT_HINT = "Write dates like 2024-03-31 18:30:00, or set"
_DATE_PATTERNS = [
    *(f"%Y{separator}%m{separator}%d" for separator in "-/."),
    *(
        f"{first}{separator}{second}{separator}{year}"
        for year in ("%Y", "%y")
        for separator, first, second in [
            ("/", "%d", "%m"),
            ("/", "%m", "%d"),
            ("-", "%d", "%m"),
            ("-", "%m", "%d"),
            (".", "%d", "%m"),
            (".", "%m", "%d"),
            *((separator, "%d", month) for separator in " -/" for month in ("%b", "%B")),
        ]
    ),
    *(f"{month} %d{comma} %Y" for month in ("%b", "%B") for comma in (",", "")),
    "%a, %d %b %Y",
]
_TIME_PATTERNS = ["%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%H:%M:%S,%f", "%I:%M:%S %p", "%I:%M %p"]
_TIME_SUFFIXES = [
    f"{separator}{time}{zone}"
    for separator in (" ", ", ", ":")
    for time in _TIME_PATTERNS
    for zone in ("", " %z", "%z", " UTC", " GMT")
]
_MAX_SAMPLE_COUNT = 5  # The values that are tried until one matches a known pattern.


def to_nanoseconds(times: pa.Array) -> Array:
    return np.asarray(pc.fill_null(times.cast(pa.int64()), NO_TIME))


def matches_pattern(text: str, pattern: str) -> bool:
    try:
        datetime.datetime.strptime(text, pattern)
    except ValueError:
        return False
    return True


def _get_date_part(pattern: str) -> str:
    """Return the known date pattern that `pattern` starts with, or else `pattern`."""
    return max(filter(pattern.startswith, _DATE_PATTERNS), key=len, default=pattern)


def _find_matching_patterns(text: str) -> list[str]:
    return [
        date + suffix
        for date in _DATE_PATTERNS
        if any(matches_pattern(text[:end], date) for end in range(6, 20))
        for suffix in ("", *_TIME_SUFFIXES)
        if matches_pattern(text, date + suffix)
    ]


def _cast_iso_dates(text: pa.Array) -> Array | None:
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            text[:1].cast(pa.timestamp("ns", zone))  # Fail early: a failing cast is slow.
            return to_nanoseconds(text.cast(pa.timestamp("ns", zone)))
    return None


@dataclass
class DateParser:
    """Parses a column of dates, and rejects one whose day and month could be swapped."""

    option: str  # The option or key that sets the pattern, for messages.
    # The date patterns that unambiguous values have determined, each with its column.
    resolved_patterns: set[tuple[str, str]] = field(default_factory=set)
    last_pattern: str | None = None  # The pattern of the latest successful call.

    def parse_column(
        self, table: InputTable, column: str, pattern: str | None, allow_invalid: bool
    ) -> Array:
        """Parse with `pattern`, or else with the known patterns that match most rows."""
        text = strings.trim_to_null(table.columns[column].cast(pa.string()))
        if text.null_count == len(text):
            return np.full(len(text), NO_TIME)
        is_inferred = pattern is None
        pattern = pattern or table.column_formats.get(column)
        if pattern in (None, ISO_PATTERN) and (times_ns := _cast_iso_dates(text)) is not None:
            self.last_pattern = ISO_PATTERN
            values.record_valid_values(table, column)
            return times_ns
        codes, distinct_texts = values.encode_values(text)
        texts = strings.normalize_spaces(distinct_texts).to_pandas()
        candidates = {
            candidate: self._parse_texts(texts, candidate, is_inferred)[codes]
            for candidate in (
                [pattern] if isinstance(pattern, str) else self._infer_patterns(texts)
            )
        }
        is_present = np.asarray(text.is_valid())
        candidates = self._select_best_candidates(column, candidates)
        (pattern, times_ns), *alternatives = candidates.items()
        is_invalid = is_present & (times_ns == NO_TIME)
        if not allow_invalid or values.is_mostly_invalid(table, column, is_invalid[is_present]):
            problem = f"is not a valid time. {FORMAT_HINT} {self.option}."
            table.reject_rows(column, is_invalid, problem)
        for other_pattern, other_times_ns in alternatives:
            if (differs := other_times_ns != times_ns).any():
                self._reject_order(table, column, int(differs.argmax()), pattern, other_pattern)
        if not alternatives and not is_invalid[is_present].all():
            table.column_formats[column] = pattern
            self.resolved_patterns.add((column, _get_date_part(pattern)))
        self.last_pattern = pattern
        return times_ns

    def _parse_texts(self, texts: pd.Series[str], pattern: str, is_inferred: bool) -> Array:
        try:
            parsed = pd.to_datetime(texts, format=pattern, errors="coerce", utc=True)
        except ValueError as error:
            message = f"{self.option} {pattern!r} is invalid: {error}"
            raise InputError(message, key=self.option) from None
        is_valid = parsed.dt.year.between(1678, 2261)
        times_ns = parsed.where(is_valid).dt.as_unit("ns").to_numpy("M8[ns]").astype(np.int64)
        # Spreadsheets and databases omit the time of day at midnight.
        if is_inferred and not is_valid.all() and (date := _get_date_part(pattern)) != pattern:
            times_ns[~is_valid] = self._parse_texts(texts[~is_valid], date, is_inferred)
        return np.asarray(times_ns)

    @staticmethod
    def _infer_patterns(texts: pd.Series[str]) -> list[str]:
        """Return ISO 8601, and the known patterns of the first of `texts` that has any."""
        sample = sorted(texts.dropna()[:_MAX_SAMPLE_COUNT], key=lambda text: ":" not in text)
        patterns = next(filter(None, map(_find_matching_patterns, sample)), [])
        return [ISO_PATTERN, *patterns]

    def _select_best_candidates(
        self, column: str, candidates: dict[str, Array]
    ) -> dict[str, Array]:
        """Return the candidates that parse most rows, and prefer a pattern of earlier files."""
        counts = {name: np.count_nonzero(times != NO_TIME) for name, times in candidates.items()}
        best = [name for name, count in counts.items() if count == max(counts.values())]
        if ISO_PATTERN in best:
            best = [ISO_PATTERN]
        resolved = [
            name for name in best if (column, _get_date_part(name)) in self.resolved_patterns
        ]
        return {name: candidates[name] for name in resolved or best}

    def _reject_order(
        self, table: InputTable, column: str, row_index: int, day_first: str, month_first: str
    ) -> NoReturn:
        problem = (
            f"could be day-first or month-first. Set {self.option} to '{day_first}' for day-first, "
            f"or to '{month_first}' for month-first."
        )
        table.reject_row(
            column, row_index, problem, ErrorCode.AMBIGUOUS_VALUE, error_class=AmbiguousFormatError
        )
