"""Parsing of times, sizes and ids from a table's columns."""

import re

import pandas as pd
import pyarrow as pa
import pytest

from edgesim.common.errors import ErrorCode, InputError
from edgesim.readers.tables import values
from edgesim.readers.tables.table import InputTable
from edgesim.readers.tables.timestamps import NO_TIME, TimestampParser, find_unit_in_name
from edgesim.readers.tables.values import INVALID_SIZE, NO_SIZE
from tests.support.helpers import expect_input_error

SECOND = 10**9


def create_table(column, texts, **fields):
    return InputTable("a.csv", {column: pa.array(texts)}, range(2, len(texts) + 2), **fields)


def parse_times(texts, time_format=None, **options):
    parser = TimestampParser(time_format)
    return parser.parse_column(create_table("time", texts), "time", **options).tolist()


def to_nanoseconds(*texts):
    return [pd.Timestamp(text).value if text else NO_TIME for text in texts]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["soon", "1", "", "2"], [NO_TIME, SECOND, NO_TIME, 2 * SECOND]),
        (["1", "1e300", "2"], [SECOND, NO_TIME, 2 * SECOND]),
        (["1700000000000000001", "-", "1700000000000000002"], [17 * 10**17 + 1, NO_TIME, 17 * 10**17 + 2]),
        (["-", "2024-01-02", "2024-13-45", "2024-01-03"], to_nanoseconds("", "2024-01-02", "", "2024-01-03")),
        (["?", "01.02.2024", "13.02.2024"], to_nanoseconds("", "2024-02-01", "2024-02-13")),
    ],
)  # fmt: skip
def test_invalid_time_is_missing_if_allowed_and_otherwise_rejected(texts, expected):
    assert parse_times(texts, allow_invalid=True) == expected
    with expect_input_error(ErrorCode.INVALID_VALUE, key="time"):
        parse_times(texts)


def test_mostly_invalid_times_are_rejected_unless_earlier_batch_was_valid():
    with expect_input_error(ErrorCode.INVALID_VALUE, key="time", line=2):
        parse_times(["a", "b", "2024-01-02"], allow_invalid=True)
    parser, formats = TimestampParser(), {}
    for texts, expected in [(["5"], [5 * SECOND]), (["cut"], [NO_TIME])]:
        table = create_table("time", texts, column_formats=formats)
        assert parser.parse_column(table, "time", allow_invalid=True).tolist() == expected


@pytest.mark.parametrize("separator", "./-")
def test_ambiguous_date_order_is_rejected_with_working_patterns(separator):
    texts = [f"03.{month}.2026 10:00".replace(".", separator) for month in ("02", "04")]
    with pytest.raises(InputError) as caught:
        parse_times(texts, allow_invalid=True)
    assert caught.value.code == ErrorCode.AMBIGUOUS_VALUE
    day_first, month_first = re.findall(r"'(%.*?)'", str(caught.value))
    assert parse_times(texts, day_first) == to_nanoseconds("2026-02-03 10:00", "2026-04-03 10:00")
    assert parse_times(texts, month_first) == to_nanoseconds("2026-03-02 10:00", "2026-03-04 10:00")


def test_day_after_twelfth_determines_order_for_related_files():
    parser = TimestampParser()
    parser.parse_column(create_table("time", ["03.02.2026", "03.13.2026"]), "time")
    related = TimestampParser(resolved_patterns=parser.resolved_patterns)
    times_ns = related.parse_column(create_table("time", ["03.04.2026 10:00"]), "time")
    assert times_ns.tolist() == to_nanoseconds("2026-03-04 10:00")


def test_date_without_time_of_day_is_midnight():
    expected = to_nanoseconds("2026-03-13", "2026-03-13 01:00")
    assert parse_times(["3/13/2026", "3/13/2026 1:00\u202fAM"]) == expected


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        *[(name, "ms") for name in ("time_ms", "Time (ms)", "timeMillis", "timestampms")],
        *[(name, None) for name in ("time", "ts", "timestamps", "msec", "status")],
        ("Time [µs]", "us"),
        ("t_sec", "s"),
    ],
)
def test_unit_is_found_in_column_name(name, unit):
    assert find_unit_in_name(name) == unit


@pytest.mark.parametrize(
    ("texts", "mention"),
    [
        (["0", "86400"], "1 d"),
        (["1700000000000"], "Unix milliseconds"),
        (["2024-01-02"], "ISO 8601"),
        (["13/01/2024"], "%d/%m/%Y"),
    ],
)
def test_description_names_inferred_format(texts, mention):
    parser = TimestampParser()
    parser.parse_column(create_table("time", texts), "time")
    assert mention in parser.describe_format()


def test_large_times_from_zero_require_unit():
    texts = [str(index * 10**11) for index in range(12)]
    with expect_input_error(ErrorCode.AMBIGUOUS_VALUE, key="time"):
        parse_times(texts)
    assert parse_times(texts, "ns")[1] == 100 * SECOND


@pytest.mark.parametrize("texts", [["1.250E+03", "2.000E+00"], ["1,250E+03", "2"]])
def test_size_in_scientific_notation_is_number(texts):
    assert values.parse_sizes(create_table("size", texts)).tolist() == [1250, 2]


def test_invalid_size_differs_from_unknown_size():
    table = create_table("size", ["x", "5", "-", "", "-1", "1 kB", "-7", "1.5"])
    expected = [INVALID_SIZE, 5, NO_SIZE, NO_SIZE, NO_SIZE, 1000, INVALID_SIZE, INVALID_SIZE]
    assert values.parse_sizes(table, allow_invalid=True).tolist() == expected
    with expect_input_error(ErrorCode.INVALID_UNIT, key="size", line=2):
        values.parse_sizes(create_table("size", ["5 Mb", "6 Mb", "5"]), allow_invalid=True)


def test_unicode_spaces_in_ids_equal_space():
    table = create_table("item", ["é A", "é\u00a0A", "é\u202fA\u00a0", "éA"])
    assert values.parse_ids(table, "item").codes.tolist() == [0, 0, 0, 1]
