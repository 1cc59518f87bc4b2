"""Properties of the readers of traces, user tables and item tables."""

import csv
import datetime
import gzip
import io
import unicodedata
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.common.errors import ErrorCode
from edgesim.config.loader import load_scenario
from edgesim.experiment.preparation import prepare_experiment
from tests.support.helpers import (
    create_requests,
    create_trace_scenario,
    expect_input_error,
    find_diagnostics,
    write_file,
)

IDS = st.sampled_from(["7", "007", "NA", "a b", "x,y", 'say "hi"', "p;q", "Zoë", "/a?b=1|2"])
DIALECTS = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t|"),
        "newline": st.sampled_from(["\n", "\r\n"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "case": st.sampled_from([str.lower, str.upper, str.title]),
        "preamble": st.sampled_from(["", "\ufeff", "Export of March\n\n"]),
        "unicode_form": st.sampled_from(["NFC", "NFD"]),
        "rotation": st.integers(0, 3),
        "has_blank_rows": st.booleans(),
        "is_compressed": st.booleans(),
    }
)
START = datetime.datetime(2026, 3, 25)
TIME_FORMATTERS = {
    "seconds": lambda second: second,
    "Unix milliseconds": lambda second: 1_774_396_800_000 + 1000 * second,
    **{
        pattern: lambda second, pattern=pattern: format(
            START + datetime.timedelta(seconds=second), pattern
        )
        for pattern in ("%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p")
    },
}
ARBITRARY_FIELDS = st.sampled_from(
    [
        *("", " ", '"', "-", "a", "٣", "\0"),
        *("0", "1", "-1", "1,5", "nan", "inf", "1e400", "9" * 30),
        *("2026-03-25", "9999-12-31", "5 MB", "time", "item", "user", "size", "as_of", "\n"),
    ]
)


def write_table(name, header, rows, dialect):
    text = io.StringIO()
    writer = csv.writer(
        text,
        delimiter=dialect["delimiter"],
        lineterminator=dialect["newline"],
        quoting=dialect["quoting"],
    )
    rotation, has_decimal_comma = dialect["rotation"] % len(header), dialect["delimiter"] == ";"
    for row in [list(map(dialect["case"], header)), *rows]:
        row = [
            str(value).replace(".", ",")
            if has_decimal_comma and isinstance(value, float)
            else value
            for value in row
        ]
        writer.writerows([row[rotation:] + row[:rotation], *[[]] * dialect["has_blank_rows"]])
    data = unicodedata.normalize(
        dialect["unicode_form"], dialect["preamble"] + text.getvalue()
    ).encode()
    Path(name).write_bytes(gzip.compress(data) if dialect["is_compressed"] else data)
    return name


def load_trace_source(trace, **workload):
    return prepare_experiment(
        *load_scenario(create_trace_scenario(trace, workload=workload))
    ).workload.stream_source


def get_features(entity_table):
    features = entity_table.features
    return {
        entity_table.ids[entity_index]: dict(
            zip(map(str.lower, features.columns), row, strict=True)
        )
        for entity_index, row in zip(features.entity_indices, features.rows, strict=True)
    }


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.integers(0, 200_000), IDS, IDS, st.integers(1, 10**12)), min_size=1, max_size=8
    ),
    DIALECTS,
    st.sampled_from(list(TIME_FORMATTERS)),
)
def test_trace_in_any_dialect_yields_rows_in_time_order(rows, dialect, time_format):
    raw_values = [(TIME_FORMATTERS[time_format](second), *rest) for second, *rest in rows]
    trace_source = load_trace_source(
        write_table("t.csv", ["time", "item", "user", "size"], raw_values, dialect)
    )
    times, _, items, users = trace_source.requests
    parsed = zip(
        times // 10**9 + min(rows)[0],
        trace_source.items.table.ids[items],
        trace_source.users.ids[users],
        trace_source.items.content.sizes[items],
        strict=True,
    )
    assert list(parsed) == sorted(rows, key=lambda row: row[0])


@settings(max_examples=60)
@given(
    st.sampled_from(["user", "item"]),
    st.dictionaries(
        IDS,
        st.tuples(
            st.none() | st.integers(-(10**6), 10**6).map(lambda index: index / 4),
            st.sampled_from([None, "Köln", "war, peace", "two\nlines"]),
        ),
        min_size=1,
    ),
    DIALECTS,
)
def test_entity_table_in_any_dialect_yields_its_features(key, entities, dialect):
    rows = [(name, *features) for name, features in entities.items()]
    table = write_table("table.csv", [key, "score", "about"], rows, dialect)
    trace_source = load_trace_source(
        create_requests(entities, user=list(entities)), **{f"{key}s": table}
    )
    parsed = get_features(trace_source.users if key == "user" else trace_source.items.table)
    for name, (score, about) in entities.items():
        expected_text = about and unicodedata.normalize(dialect["unicode_form"], about)
        assert parsed.pop(name) == {"score": score, "about": expected_text}
    assert not parsed


@settings(max_examples=120)
@given(
    st.sampled_from(
        [
            ("path", "time,item,size"),
            ("path", "time,item,user,cell"),
            ("users", "user,age,as_of"),
            ("items", "item,size,release,bitrate"),
        ]
    ),
    st.lists(st.lists(ARBITRARY_FIELDS, min_size=1, max_size=4), max_size=4),
)
def test_arbitrary_rows_are_read_or_error_names_file(key_and_header, rows):
    key, header = key_and_header
    path = write_file("arbitrary.csv", "\n".join([header, *map(",".join, rows)]))
    try:
        trace_source = load_trace_source(create_requests("01", user=[0, 1]), **{key: path})
    except edgesim.InputError as error:
        assert "arbitrary.csv" in str(error)  # noqa: PT017
    else:
        assert trace_source.requests.times_ns[0] == 0 <= trace_source.items.content.sizes.min()


@pytest.mark.parametrize(
    ("raw_values", "parsed", "mentions"),
    [
        (["31", "unknown", "?", "?"], [31, None, None, None], None),
        (["31", "3l", "45"], [31, None, 45], ["'3l'", "line 3"]),
        (["x", "y", *["1"] * 18], [None, None, *[1] * 18], ["2 ", "'x'", "line 2"]),
        (["1984", "Heat", "Up"], ["1984", "Heat", "Up"], None),
        (["8", "10", "12", "S", "XL"], ["8", "10", "12", "S", "XL"], None),
        (["02134", "10001", "T8H"], ["02134", "10001", "T8H"], None),
    ],
)
def test_feature_with_few_non_numeric_values_stays_numeric(raw_values, parsed, mentions):
    count = len(raw_values)
    users = write_file(
        "u.csv",
        "user,age\n" + "".join(f"{index},{value}\n" for index, value in enumerate(raw_values)),
    )
    trace = create_requests(range(count), user=range(count), battery=raw_values)
    experiment = prepare_experiment(
        *load_scenario(create_trace_scenario(trace, workload={"users": users}))
    )
    trace_source = experiment.workload.stream_source
    assert [row["age"] for row in get_features(trace_source.users).values()] == parsed
    assert [
        None if pd.isna(value) else value for value in trace_source.context["battery"]
    ] == parsed
    skipped = find_diagnostics(experiment, DiagnosticCode.VALUES_SKIPPED)
    assert sorted(diagnostic.source for diagnostic in skipped) == (
        ["age", "battery"] if mentions else []
    )
    for text in mentions or ():
        assert any(
            text in diagnostic.message for diagnostic in skipped if diagnostic.source == "age"
        )


@pytest.mark.parametrize(
    ("first", "second", "gap_s"),
    [
        (20260331, 20260401, 86400),
        (2026033123, 2026040100, 3600),
        (202603312359, 202604010000, 60),
        (20260331, 20260332, 1),  # Not valid dates, so they are seconds.
    ],
)
def test_dates_without_separators_are_parsed(first, second, gap_s):
    trace_source = load_trace_source(write_file("t.csv", f"time,item\n{first},a\n{second},b\n"))
    assert trace_source.requests.times_ns.tolist() == [0, gap_s * 10**9]


def test_integer_ids_stored_as_floats_match_across_files():
    trace = write_file("t.csv", "time,item,user\n0,5.0,9.0\n")
    tables = {
        "users": write_file("u.csv", "user,age\n9,30"),
        "items": write_file("i.csv", "item,size\n5,70"),
    }
    trace_source = load_trace_source(trace, **tables)
    assert get_features(trace_source.users) == {"9": {"age": 30}}
    assert (trace_source.items.content.sizes.tolist(), trace_source.requests.cells.tolist()) == (
        [70],
        [9 % 7],
    )


@pytest.mark.parametrize(
    ("header", "columns", "size"),
    [
        ("Size (MB)", {}, 1_500_000),
        ("size_kib", {}, 1536),
        ("size_GB", {"size": "size_GB"}, 1_500_000_000),
    ],
)
def test_header_unit_scales_sizes(header, columns, size):
    in_trace = load_trace_source(
        write_file("t.csv", f"time,item,{header}\n0,a,1.5\n"), columns=columns
    )
    in_table = load_trace_source(
        create_requests("a"), items=write_file("i.csv", f"item,{header}\na,1.5\n")
    )
    assert in_trace.items.content.sizes.tolist() == in_table.items.content.sizes.tolist() == [size]


def test_period_interval_and_binary_columns_are_read():
    hours = pd.period_range("2026-03-25", periods=3, freq="h")
    trace = pd.DataFrame({"time": hours, "item": [b"\xff", b"\xfe", b"\xff"], "user": [1, 2, 1]})
    trace.to_parquet("t.parquet")
    users = pd.DataFrame({"user": [1, 2], "age": pd.cut([20, 50], [0, 30, 60])})
    for source in (trace, "t.parquet"):
        trace_source = load_trace_source(source, users=users)
        assert (trace_source.requests.times_ns / 3600e9).tolist() == [0, 1, 2]
        assert trace_source.requests.items.tolist() == [0, 1, 0]
        assert get_features(trace_source.users) == {
            "1": {"age": "(0, 30]"},
            "2": {"age": "(30, 60]"},
        }


@pytest.mark.parametrize(
    ("key", "text", "code", "line", "mentions"),
    [
        ("users", "user,age\n7,30\n", ErrorCode.UNKNOWN_NAME, None, ["'7'", "'007'"]),
        ("items", "item,size\nA,5\n", ErrorCode.UNKNOWN_NAME, None, ["'A'", "'a'"]),
        ("items", "item,size\na,5\n(1 row)\n", ErrorCode.INVALID_VALUE, 3, ["'(1 row)'"]),
        ("items", "item,release\na,2019\n", ErrorCode.INVALID_VALUE, 2, ["release", "'2019'"]),
        ("path", '[\n  {\n    "item": "a"\n  }\n]\n', ErrorCode.UNSUPPORTED_FORMAT, None, ["JSON"]),
        ("path", "<!DOCTYPE html>\n<title>404</title>\n", ErrorCode.UNSUPPORTED_FORMAT, None, ["HTML"]),
    ],
)  # fmt: skip
def test_mismatched_or_non_tabular_file_is_rejected(key, text, code, line, mentions):
    trace = create_requests("a", user=["007"], time=[START])
    with expect_input_error(code, line=line, mentions=["f.csv", *mentions]):
        load_trace_source(trace, **{key: write_file("f.csv", text)})


@pytest.mark.parametrize("since", [2026, 3600, ""])
def test_small_numeric_from_is_rejected_for_dated_trace(since):
    with expect_input_error(ErrorCode.INVALID_VALUE, key="from"):
        load_trace_source(create_requests("a", time=[START]), **{"from": since})
