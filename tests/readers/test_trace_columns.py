"""Joined columns, column aliases, and the note on how a file was read."""

import pandas as pd
import pytest

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.common.errors import ErrorCode
from tests.support.helpers import (
    assert_cli_error,
    collect_periods,
    create_requests,
    create_trace_scenario,
    expect_input_error,
    find_diagnostics,
    invoke_cli,
    write_file,
)
from tests.support.trace_rows import (
    ROWS,
    assert_known_result,
    format_csv,
    read_batches,
    read_columns,
)


def read_csv_columns(text, **columns):
    return read_columns(write_file("trace.csv", text), columns=columns)


@pytest.mark.parametrize("column", ["item", "user", "cell"])
def test_joined_ids_do_not_collide(column):
    pairs = [
        ("1", "23"),
        ("12", "3"),
        ("a|b", "c"),
        ("a", "b|c"),
        ("a\\", "|c"),
        ("", "1"),
        ("1", ""),
    ]
    frame = pd.DataFrame([*pairs, ("1", "23")], columns=["left", "right"]).assign(item="x")
    ids = read_columns(frame, columns={column: ["left", "right"]})[column]
    assert len(set(ids)) == len(pairs)
    assert ids[0] == ids[-1] == "1|23"


@pytest.mark.parametrize(
    ("text", "reference", "expected_items"),
    [
        ("host,uri,args\na.test,/x,v=1\na.test,/x,-\n", None, ["a.test/x?v=1", "a.test/x"]),
        ("host,uri,query\na.test,/x?v=1,v=1\nb.test,/x,?w\n", None, ["a.test/x?v=1", "b.test/x?w"]),
        ("host,url\na.test,https://a.test/x\n", None, ["a.test/x"]),
        ("host,uri,args\na.test,/x,v=1\n", "uri", ["/x"]),
        ("host,item\na.test,x\n", None, ["x"]),
        ("host,logname,url\na.test,-,/x\n", None, ["/x"]),
        ("host,url\n192.0.2.1,/x\n2001:db8::1,/x\n", None, ["/x", "/x"]),
        ("uri,request\n/x,GET /x?v=1 HTTP/1.1\n", None, ["/x?v=1"]),
        ("url,request\n/x,GET /x?v=1 HTTP/1.1\n", None, ["/x?v=1"]),
        ("url,request\nhttp://a.test/x,GET /x HTTP/1.1\n", None, ["a.test/x"]),
        ("line,n\nGET /x HTTP/1.1,1\nGET /x HTTP/2.0,2\n", "line", ["/x", "/x"]),
        ("a,b,c\na.test,/x,v=1\na.test,/x,\n", "a+b+c", ["a.test/x?v=1", "a.test/x"]),
        ("0,a.test,/x,v=1\n1,a.test,/x,-\n", "2+3+4", ["a.test/x?v=1", "a.test/x"]),
        ("uri,quality\n/x?v=1,720\n/x?v=1,360\n", "uri+quality", ["720|/x?v=1", "360|/x?v=1"]),
        ("a,b,a+b\n1,2,3\n", "a+b", ["3"]),
        ("a,b,a_b\n1,2,3\n", "a+b", ["1|2"]),
        ("c++,b\n1,2\n", ["c++", "b"], ["1|2"]),
    ],
)
def test_item_is_built_from_columns(text, reference, expected_items):
    columns = {"item": reference} if reference else {}
    assert read_csv_columns(text, **columns)["item"] == expected_items


def test_rules_match_a_joined_url():
    path = write_file(
        "trace.csv", "a,b,c\nx.test,/tok/1,t=1\nx.test,/tok/1,t=2\ny.test,/tok/1,t=3\n"
    )
    rules = [{"match": "/tok/*", "query": "drop"}]
    results = edgesim.replay(path, "lru", "3 items", columns={"item": "a+b+c"}, rules=rules)
    assert results.hit_ratio[0] == 1 / 3


@pytest.mark.parametrize(
    ("header", "row", "reference"),
    [
        ("date,time", "2026-02-03,04:00:00", None),
        ("date,time", "1999-01-01,2026-02-03 04:00:00", None),
        ("a,b", "04:00:00,2026-02-03", "a+b"),
        ("a,b", "2026-02-03,4", "a+b"),
        ("y,m,d,h", "2026,2,3,4", "y+m+d+h"),
    ],
)
def test_time_is_built_from_columns(header, row, reference):
    columns = {"time": reference} if reference else {}
    times = read_csv_columns(f"item,{header}\nx,{row}\n", **columns)["time"]
    assert times == ["2026-02-03 04:00:00"]


def test_invalid_joins_are_rejected():
    path = write_file("trace.csv", "item,a,b\nx,1,2\n")
    result = invoke_cli("replay", path, "--column", "item=a", "--column", "Item=b")
    assert_cli_error(result, ErrorCode.CONFLICTING_SETTINGS, mentions="item=a+b")
    with expect_input_error(ErrorCode.MISSING_COLUMN, key="item"):
        read_columns(path, columns={"item": "a+c"})
    with expect_input_error(ErrorCode.INVALID_VALUE, key="size"):
        read_columns(path, columns={"size": "a+b"})


def test_response_columns_have_aliases():
    columns = read_csv_columns(
        "key,op,objectSize,responseSize,http_range,content_range,upstream_cache_status\n"
        "a,get,9,2,bytes=0-1,bytes 0-1/9,HIT\n"
        "a,get,9,3,bytes=2-4,-,MISS\n"
    )
    assert columns == {
        "item": ["a", "a"],
        "operation": ["get", "get"],
        "object_size": ["9", "9"],
        "size": ["2", "3"],
        "range": ["bytes 0-1/9", "bytes=2-4"],
        "cache_status": ["HIT", "MISS"],
    }
    assert read_csv_columns("key,code\na,415\n") == {"item": ["a"]}
    assert read_csv_columns("key,object_size\na,9\n") == {"item": ["a"], "size": ["9"]}


@pytest.mark.parametrize(
    ("name", "expected"), [("bytes_sent", True), ("body_bytes_sent", False), ("size", None)]
)
def test_size_column_name_says_whether_it_includes_headers(name, expected):
    [batch] = read_batches(pd.DataFrame({"url": ["/a"], name: [1]}))
    assert batch.column_formats.get("size_includes_headers") is expected


def test_context_column_has_no_other_meaning():
    trace = create_requests("aaaa", ttl=[0, 0, 0, 0], operation=["set"] * 4)
    scenario = create_trace_scenario(trace, workload={"context": ["ttl", "operation"]})
    assert edgesim.run(scenario).runs.hit_ratio[0] == 3 / 4
    context = collect_periods(scenario | {"period": "2 s"})[0].requests
    assert {name: list(context[name]) for name in ("ttl", "operation")} == {
        "ttl": [0, 0],
        "operation": ["set", "set"],
    }


def test_unit_in_the_name_of_the_time_column_is_used():
    path = write_file("trace.csv", "Time (ms),item\n0,a\n1500,a\n3500,a\n")
    assert edgesim.replay(path, {"use": "lru", "ttl": "2 s"}, "1 items").hit_ratio[0] == 1 / 3


def test_every_column_is_listed():
    names = [f"counter_{index}" for index in range(40)]
    frame = pd.DataFrame({"ts": [1.7e12, 1.8e12], "video": "a", "status": "new"})
    frame = frame.assign(**dict.fromkeys(names, 1))
    for name in ("1.csv", "2.csv"):
        frame.to_csv(name, index=False)
    replayed = edgesim.replay("*.csv", "lru", "1 items")
    [note] = find_diagnostics(replayed, DiagnosticCode.INPUT_FORMAT)
    used, ignored = note.message.split("Ignored")
    assert all(text in used for text in ("delimited", "item = video", "ts", "milliseconds"))
    assert all(name in ignored for name in [*names, "status"])
    assert "1 MB" in find_diagnostics(replayed, DiagnosticCode.DEFAULT_ITEM_SIZE)[0].message
    with expect_input_error(ErrorCode.MISSING_COLUMN, mentions=names):
        read_columns(frame.drop(columns="video"))
    with expect_input_error(ErrorCode.MISSING_COLUMN, key="time", mentions=names):
        edgesim.run(frame.drop(columns="ts"))


def test_replay_and_run_state_how_the_file_was_read():
    path = write_file("trace.csv", format_csv(ROWS).replace("size", "payload_octets"))
    for arguments in (["replay", "--policy", "lru"], ["run", "--set", "policies=[lru]"]):
        output = invoke_cli(*arguments, path).output
        assert all(text in output for text in ("delimited", "payload_octets", "seconds", "1 MB"))


@pytest.mark.filterwarnings("ignore:3 rows skipped")
@pytest.mark.parametrize(
    ("name", "has_sizes", "columns"),
    [
        ("nginx.jsonl", True, {}),
        ("cloudflare.jsonl", True, {}),
        ("trace.xlsx", True, {}),
        ("host_and_query.csv", False, {}),
        ("volumes.csv", False, {"item": "1+2", "size": 3, "time": 5}),
    ],
)
def test_shared_case(public_data, name, has_sizes, columns):
    path = public_data(f"../cases/traces/{name}")
    assert_known_result(path, has_sizes=has_sizes, columns=columns)
