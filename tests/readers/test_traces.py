"""Traces and their user and item tables, in the dialects that users' files have."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.common.errors import ErrorCode
from edgesim.config.loader import load_scenario
from edgesim.experiment.preparation import prepare_experiment
from tests.support.helpers import (
    collect_periods,
    create_requests,
    create_trace_scenario,
    expect_input_error,
    find_diagnostics,
    run_trace,
    write_file,
)

CANONICAL_CSV = "time,item,size\n0,007,1000\n1.5,7,20\n60,NA,1500\n60,007,1000\n"
EXPECTED_ROWS = [(0, "007", 1000), (1.5, "7", 20), (60, "NA", 1500), (60, "007", 1000)]


def read_requests(source, **workload):
    trace_source = prepare_experiment(
        *load_scenario(create_trace_scenario(source, workload=workload))
    ).workload.stream_source
    items = trace_source.requests.items
    columns = (
        trace_source.requests.times_ns / 1e9,
        trace_source.items.table.ids[items],
        trace_source.items.content.sizes[items],
    )
    return list(zip(*columns, strict=True))


def format_trace(*times):
    rows = (
        f'"{time}",{item},{size}'
        for time, (_, item, size) in zip(times, EXPECTED_ROWS, strict=True)
    )
    return "\n".join(["time,item,size", *rows])


FILE_VARIANTS = {
    "clean": CANONICAL_CSV,
    "tabs": CANONICAL_CSV.replace(",", "\t"),
    "semicolons and decimal commas": CANONICAL_CSV.replace(",", ";").replace("1.5", "1,5"),
    "a byte-order mark": "\ufeff" + CANONICAL_CSV,
    "CRLF": CANONICAL_CSV.replace("\n", "\r\n"),
    "CR": CANONICAL_CSV.replace("\n", "\r"),
    "no last newline": CANONICAL_CSV.strip(),
    "column aliases": CANONICAL_CSV.replace("time,item,size", "Timestamp,Item ID,BYTES"),
    "blank rows": CANONICAL_CSV.replace("\n", "\n\n,,\n  \n"),
    "a title": "Requests, by time\n\nexported today\n" + CANONICAL_CSV,
    "spaces": CANONICAL_CSV.replace(",", " , "),
    "trailing delimiters": CANONICAL_CSV.replace("0\n", "0,,\n"),
    "an index column": "".join(
        f"{index or ''},{line}\n" for index, line in enumerate(CANONICAL_CSV.split())
    ),
    "out of order": "time,item,size\n60,NA,1500\n1.5,7,20\n60,007,1000\n0,007,1000\n",
    "thousands": CANONICAL_CSV.replace("1000", '"1,000"').replace("1500", '"1,500"'),
    "thousands with points": CANONICAL_CSV.replace("1.5,", '"1,5",')
    .replace("1000", "1.000")
    .replace("1500", "1.500"),
    "sizes as floats": CANONICAL_CSV.replace("0\n", "0.0\n"),
    "sizes with units": CANONICAL_CSV.replace("1000", "1 kB"),
    "Unix seconds": format_trace(*(1_700_000_000.1 + time for time, _, _ in EXPECTED_ROWS)),
    "Unix milliseconds": format_trace(*(int(1.7e12 + 1000 * time) for time, _, _ in EXPECTED_ROWS)),
    "ISO dates": format_trace("2024-01-02", "2024-01-02 00:00:01.5", *["2024-01-02T00:01"] * 2),
    "zones": format_trace(
        "2024-01-02T00:00:00Z", "2024-01-02T01:00:01.5+01:00", *["2024-01-02T00:01:00Z"] * 2
    ),
    **{
        day: format_trace(
            *(f"{day} 10:0{time}" for time in ("0:00.0", "0:01.5", "1:00.0", "1:00.0"))
        )
        for day in (
            "31/01/2024",
            "1/31/24",
            "13.01.2024",
            "2024/01/02",
            "2 Jan 2024",
            "Jan 2, 2024",
        )
    },
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variant_yields_same_requests(variant):
    assert read_requests(write_file("trace.csv", FILE_VARIANTS[variant])) == EXPECTED_ROWS


def test_parquet_gzip_and_dataframes_yield_same_requests():
    frame = pd.DataFrame(EXPECTED_ROWS, columns=["time", "item", "size"])
    with_datetimes = frame.assign(time=pd.to_datetime(frame.time, unit="s", utc=True))
    with_datetimes.astype({"item": "category"}).to_parquet("trace.parquet")
    Path("trace.csv.gz").write_bytes(gzip.compress(CANONICAL_CSV.encode()))
    with_timedeltas = frame.assign(time=pd.to_timedelta(frame.time, unit="s"))
    with_mixed_ids = frame.assign(item=["007", 7, "NA", "007"])
    for source in (
        frame,
        with_datetimes.set_index("time"),
        with_timedeltas,
        with_mixed_ids,
        "trace.parquet",
        "trace.csv.gz",
    ):
        assert read_requests(source) == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("text", "code", "key", "line", "mentions"),
    [
        ("", ErrorCode.INSUFFICIENT_DATA, None, None, []),
        ("time,item\n", ErrorCode.INSUFFICIENT_DATA, None, None, []),
        ("time,item", ErrorCode.INSUFFICIENT_DATA, None, None, []),
        ("0,a\n1,b\n", ErrorCode.MISSING_COLUMN, "item", None, ["--column time=1"]),
        ("when,item\n0,a\n", ErrorCode.MISSING_COLUMN, None, None, ["'time'", "workload.rate"]),
        ("time,lbn\n0,a\n", ErrorCode.MISSING_COLUMN, "item", None, ["workload.columns"]),
        ("time,item,Item\n0,a,b\n", ErrorCode.AMBIGUOUS_COLUMN, "item", None, []),
        ("time,item,size\n0,a,1.5\n", ErrorCode.INVALID_VALUE, "size", 2, ["'1.5'"]),
        ("time,item,size\n0,a,5\n1,b,\n", ErrorCode.MISSING_VALUE, "size", 3, []),
        ("time,item,size\n0,a,5 Mb\n", ErrorCode.INVALID_UNIT, "size", 2, ["'5 Mb'"]),
        ("time;item\n1,500;a\n2,500;b\n", ErrorCode.AMBIGUOUS_VALUE, "time", 2, ["'1,500'"]),
        ("time,item\n01/02/2024,a\n02/02/2024,b\n", ErrorCode.AMBIGUOUS_VALUE, "time", 2, ["time_format"]),
        ("time,item\n45363.4167,a\n", ErrorCode.AMBIGUOUS_VALUE, "time", 2, ["time_format"]),
        ("time,item,cell\n0,a,north\n1,a,North\n", ErrorCode.AMBIGUOUS_VALUE, None, None, ["'North'"]),
        ("time,item\n0,a\n8000000000,c\n", ErrorCode.LIMIT_EXCEEDED, "time", None, ["line 3", "100"]),
    ],
)  # fmt: skip
def test_invalid_trace_raises_error_with_location(text, code, key, line, mentions):
    with expect_input_error(code, key=key, line=line, mentions=["trace.csv", *mentions]):
        read_requests(write_file("trace.csv", text))


@pytest.mark.parametrize("times", [("0", "1"), ("2024-01-01", "2024-01-02"), ("13/1/24", "1/2/24")])
@pytest.mark.parametrize(
    "row",
    ["soon,a,5", "nan,a,5", "inf,a,5", ",a,5", "2024-13-45,a,5", "{},,5", "{},a,-5", "{},a,x"],
)
def test_one_invalid_row_is_skipped_and_located(times, row):
    text = f"time,item,size\n{times[0]},a,5\n{row.format(times[0])}\n{times[1]},a,5\n"
    with pytest.warns(UserWarning, match="trace.csv line 3"):
        results = edgesim.replay(write_file("trace.csv", text), "lru", "1 item")
    assert results[["requests", "hits"]].to_numpy().tolist() == [[2, 1]]


def test_trace_whose_rows_mostly_lack_an_item_is_rejected():
    with expect_input_error(ErrorCode.UNREADABLE_FILE, mentions="trace.csv line 3"):
        read_requests(write_file("trace.csv", "time,item\n0,a\n1,\n2,\n"))


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (CANONICAL_CSV.encode("utf-16"), ErrorCode.INVALID_ENCODING),
        (b"PAR1 cut off", ErrorCode.UNREADABLE_FILE),
        (bytes(range(256)), ErrorCode.INVALID_ENCODING),
    ],
    ids=["utf-16", "truncated-parquet", "binary"],
)
def test_undecodable_file_is_rejected(data, code):
    Path("trace.csv").write_bytes(data)
    with expect_input_error(code, mentions="trace.csv"):
        read_requests("trace.csv")


def test_columns_and_time_format_settings_are_applied():
    path = write_file("trace.csv", "when,video\n01/02/2024,a\n02/02/2024,b\n")
    rows = read_requests(
        path, columns={"time": "when", "item": "video"}, time_format="%d/%m/%Y", size=5
    )
    assert rows == [(0, "a", 5), (86400, "b", 5)]
    assert read_requests(create_requests("ab"), time_format="ms")[1][0] == 0.001
    assert read_requests(create_requests("ab", time=[20240101235959, 20240102000001]))[1][0] == 2


def test_multi_batch_file_is_read_completely():
    row_count = 700_000
    create_requests(np.arange(row_count) // 3).to_csv("trace.csv", index=False)
    run = run_trace("trace.csv").iloc[0]
    assert (run.requests, run.backhaul_bytes) == (row_count, -(-row_count // 3) * 10**6)


def test_users_are_assigned_to_synthetic_cells_with_diagnostic():
    results = run_trace(create_requests("AAAA", user=[3, 10, 4, 2**62]), network={"cells": 7})
    assert results.cells.requests.tolist() == [0, 0, 0, 2, 2, 0, 0]
    assert find_diagnostics(results, DiagnosticCode.SYNTHETIC_CELLS)
    with_string_users = create_requests("A" * 700, user=[f"user{index}" for index in range(700)])
    assert run_trace(with_string_users).cells.requests.between(70, 130).all()
    assert len(run_trace(create_requests("AA")).cells) == 1


def test_cell_column_overrides_cell_count():
    results = run_trace(create_requests("AAA", cell=[10, 9, 10]), network={"cells": 7})
    assert results.periods[["cell", "requests"]].to_numpy().tolist() == [[9, 1], [10, 2]]
    [diagnostic] = find_diagnostics(results, DiagnosticCode.CELL_COUNT_UNUSED)
    assert "network.cells (7)" in diagnostic.message


def test_duration_defaults_to_whole_trace():
    trace = create_requests("ABC", time=[100, 105, 110])
    assert run_trace(trace, period="10 s").periods.requests.tolist() == [2, 1]
    results = run_trace(trace, duration="10 s")
    assert results.requests.item() == 2
    [diagnostic] = find_diagnostics(results, DiagnosticCode.TRACE_TRUNCATED)
    assert " 1 " in diagnostic.message
    with expect_input_error(ErrorCode.CONFLICTING_SETTINGS, key="warmup"):
        run_trace(trace, warmup="11 s")


def test_changed_item_size_causes_miss():
    results = run_trace(create_requests("AAAAA", size=[10, 20, 20, 10, 30]))
    assert (results.hit_ratio.item(), results.backhaul_bytes.item()) == (0.4, 60)
    assert find_diagnostics(results, DiagnosticCode.MULTIPLE_ITEM_SIZES)


def test_items_and_features_are_revealed_at_release_request_or_as_of():
    write_file(
        "items.csv",
        "item,size,release,as_of,views,text\n"
        'soon,5,110,,,"two\nlines, and a comma"\nnever,6,900,,,secret\nA,7,,,1,plain\n'
        "A,,,115,2,\nunrequested,8,,,,secret\n",
    )
    write_file("users.csv", "user;height;zip\nx;1,85;01234\nlater;n/a;99999\n")
    trace = create_requests("ABA", time=[100, 110, 125], user=["x", "x", "later"])
    first, second = collect_periods(
        create_trace_scenario(
            trace, workload={"items": "items.csv", "users": "users.csv"}, period="10 s"
        )
    )
    assert first.catalogue.ids.tolist() == ["A", "soon"]
    assert first.catalogue.sizes.tolist() == [7, 5]
    assert first.catalogue.features.text.tolist() == ["plain", "two\nlines, and a comma"]
    assert second.catalogue.ids.tolist() == ["A", "soon", "B"]
    assert [period.catalogue.features.views[0] for period in (first, second)] == [1, 2]
    assert second.users.features.to_dict("list") == {"height": [1.85], "zip": ["01234"]}


@pytest.mark.parametrize(
    ("items", "code", "line", "mentions"),
    [
        ("item,size\nA,1\nA,2\n", ErrorCode.INVALID_VALUE, 2, ["size", "'1'"]),
        ("item,size\nA,1\nB,2\nTotal,3\n", ErrorCode.INVALID_VALUE, 4, "'Total'"),
        ("item,release\nA,0\n", ErrorCode.DATA_LEAKAGE, None, "release"),
        ("item,size,release\nA,1,2024-01-01\n", ErrorCode.INVALID_VALUE, 2, "'2024-01-01'"),
    ],
)
def test_invalid_item_table_is_rejected(items, code, line, mentions):
    with expect_input_error(code, line=line, mentions=mentions):
        read_requests(create_requests("AB", size=[1, 2]), items=write_file("items.csv", items))


GENRE_FLAGS = "|0|0|0|1|0|1" + "|0" * 13
MOVIELENS_FILES = {
    "100K": {
        "u.data": "8\t2\t3\t1010\n1\t1\t5\t1000\n1\t2\t4\t1030\n",
        "u.item": f'1|Amélie: "Le" (2001)|01-Jan-2001||link{GENRE_FLAGS}\n2|unknown||||1{"|0" * 18}\n3|Later (1999)|||{GENRE_FLAGS}\n',
        "u.user": "1|24|M|technician|05711\n8|53|F|other|94043\n",
    },
    "1M": {
        "ratings.dat": "8::2::3::1010\n1::1::5::1000\n1::2::4::1030\n",
        "movies.dat": '1::Amélie: "Le" (2001)::Animation|Comedy\n2::unknown::unknown\n3::Later (1999)::War\n',
        "users.dat": "1::M::24::10::05711\n8::F::53::0::94043\n",
    },
    "10M": {
        "ratings.dat": "8::2::3::1010\n1::1::5::1000\n1::2::4.5::1030\n",
        "tags.dat": "1::1::future::1025\n1::1::french::1001\n8::1::NA::1015\n",
        "movies.dat": '1::Amélie: "Le" (2001)::Animation|Comedy\n2::unknown::unknown\n3::Later (1999)::War\n',
    },
    "latest": {
        "ratings.csv": "userId,movieId,rating,timestamp\r\n8,2,3.0,1010\r\n1,1,5.0,1000\r\n1,2,4.0,1030\r\n",
        "movies.csv": 'movieId,title,genres\r\n1,"Amélie: ""Le"" (2001)",Animation|Comedy\r\n2,unknown,unknown\r\n3,Later (1999),War\r\n',
        "tags.csv": "userId,movieId,tag,timestamp\r\n1,1,future,1025\r\n1,1,french,1001\r\n8,1,NA,1015\r\n",
    },
}


@pytest.mark.parametrize("layout", MOVIELENS_FILES)
def test_movielens_layouts_yield_same_requests_and_features(layout):
    for name, text in MOVIELENS_FILES[layout].items():
        Path(name).write_bytes(text.encode("utf-8" if layout in ("10M", "latest") else "latin-1"))
    (period,) = collect_periods({"workload": {"kind": "movielens", "path": "."}, "period": "20 s"})
    assert period.requests[["time", "cell", "rating"]].to_numpy().tolist() == [
        [0, 1, 5],
        [10, 1, 3],
    ]
    movies = period.catalogue.features
    assert movies.title.tolist() == ['Amélie: "Le" (2001)', "unknown"]
    assert (movies.genres[0], movies.year[0]) == ("Animation|Comedy", 2001)
    assert pd.isna(movies.year[1])
    if layout in ("10M", "latest"):
        assert movies.tags[0] == "french|NA"
    else:
        users = period.users.features[["age", "gender", "zip"]]
        assert users.to_numpy().tolist() == [[24, "M", "05711"], [53, "F", "94043"]]


def test_directory_without_movielens_files_is_rejected():
    with expect_input_error(ErrorCode.FILE_NOT_FOUND, mentions="u.data"):
        edgesim.run({"workload": {"kind": "movielens", "path": "."}})
