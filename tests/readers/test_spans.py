"""The vectorised string operations, against the methods of `bytes` and `datetime`."""

import datetime

import numpy as np
import pyarrow as pa
import pytest

from edgesim.readers.tables.line_template import Field, split_exactly
from edgesim.readers.tables.spans import INVALID_INTEGER, NO_INTEGER, Spans
from edgesim.readers.traces.line_logs.times import parse_log_times

RNG = np.random.default_rng(0)
# The lengths are on both sides of the vector width, and separators are rare enough to be absent.
ROWS = [
    "".join(RNG.choice(list("ab :é"), length, p=[0.8, 0.05, 0.05, 0.05, 0.05])).encode()
    for length in RNG.integers(90, size=400)
]


def create_spans(rows):
    return Spans.from_text(pa.array(rows, pa.string()))


def list_rows(spans):
    return [row.encode() for row in spans.to_text().to_pylist()]


@pytest.mark.parametrize("literal", [b" ", b": ", b"aab"])
def test_searches_agree_with_bytes(literal):
    spans = create_spans(ROWS)
    for method in ("partition", "rpartition"):
        before, after, is_found = getattr(spans, method)(literal)
        separators = [literal * bool(found) for found in is_found]
        assert list(zip(list_rows(before), separators, list_rows(after), strict=True)) == [
            getattr(row, method)(literal) for row in ROWS
        ]
    for method in ("removeprefix", "removesuffix", "strip"):
        assert list_rows(getattr(spans, method)(literal)) == [
            getattr(row, method)(literal) for row in ROWS
        ]


@pytest.mark.parametrize("separator", [":", "ab"])
def test_template_agrees_with_split(separator):
    fields, is_malformed = split_exactly(
        create_spans(ROWS), [Field(name, separator) for name in "xyz"]
    )
    rows = zip(*(list_rows(fields[name]) for name in "xyz"), strict=True)
    for line, row, is_skipped in zip(ROWS, rows, is_malformed, strict=True):
        expected = line.split(separator.encode(), 3)
        assert is_skipped == (len(expected) < 3 or bool(b"".join(expected[3:]).strip()))
        assert is_skipped or list(row) == expected[:3]


def test_integers_are_parsed():
    spans = create_spans(["0", "0123", "9" * 18, "", "-", "-1", "1.5", "9" * 19])
    expected = [0, 123, 10**18 - 1, *[NO_INTEGER] * 2, *[INVALID_INTEGER] * 3]
    assert spans.parse_integers().tolist() == expected


@pytest.mark.parametrize("pattern", ["%d/%b/%Y:%H:%M:%S %z", "%Y-%m-%dT%H:%M:%S%:z"])
def test_log_times_agree_with_datetime(pattern):
    seconds = np.repeat(RNG.integers(4 * 10**9, size=200), 2).tolist()
    zones = [
        datetime.timezone(datetime.timedelta(minutes=15 * (second % 96 - 48))) for second in seconds
    ]
    texts = [
        datetime.datetime.fromtimestamp(second, zone).strftime(pattern)
        for second, zone in zip(seconds, zones, strict=True)
    ]
    assert parse_log_times(create_spans(texts)).tolist() == [second * 10**9 for second in seconds]
