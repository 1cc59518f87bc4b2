"""Detection of the delimiter and the header line."""

import pytest

from edgesim.readers.series.sources import SeriesColumnSpec
from edgesim.readers.tables.header import detect_header
from edgesim.readers.tables.table import ColumnSpec

TRACE_COLUMNS = ColumnSpec(("item",), ("time", "size"))


@pytest.mark.parametrize(
    ("spec", "text", "expected"),
    [
        (ColumnSpec(("user",)), "user,age\n7,30", (0, ",", ["user", "age"], True)),
        (ColumnSpec(("user",)), "User list\nuser;age\n7;30", (1, ";", ["user", "age"], True)),
        (ColumnSpec(("user",)), "user\n7\n8", (0, ",", ["user"], True)),
        (ColumnSpec(("user",)), "user,age\n7,30,x,y", (0, ",", ["user", "age"], False)),
        (ColumnSpec(("user",)), "Export\n\nid,age\n7,30\n8,31", (2, ",", ["id", "age"], False)),
        (
            SeriesColumnSpec(),
            "Hour load\n,a,b\n2024-01-01 00:00,1,2",
            (1, ",", ["", "a", "b"], False),
        ),
        (
            SeriesColumnSpec(),
            "Date;2024\ntime;a;b\n0;1,5;2\n1;;3",
            (1, ";", ["time", "a", "b"], True),
        ),
        (SeriesColumnSpec(), "when,1\n1/2/2024 1:00 PM,5", (0, ",", ["when", "1"], False)),
    ],
)
def test_required_header_is_found_below_any_title(spec, text, expected):
    assert detect_header(text.splitlines(), spec) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# comment time item\ntime,item\n0,a", (1, ",", ["time", "item"], True)),
        ("time,item\n0,a|key", (0, ",", ["time", "item"], True)),
        ("0,5 a 100\n1,5 b 200", (-1, " ", ["", "", ""], False)),
        ("My trace\n\na b\n0 x\n1 y", (2, " ", ["a", "b"], False)),
        ("007\nNA\nkey\n7", (-1, ",", [""], False)),
        ("lbn\n7\n8", (0, ",", [""], False)),
    ],
)
def test_optional_header_is_distinguished_from_data_rows(text, expected):
    assert detect_header(text.splitlines(), TRACE_COLUMNS, optional=True) == expected
