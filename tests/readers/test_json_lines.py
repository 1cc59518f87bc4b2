"""JSON lines: their syntax, and the field names of servers and CDNs."""

import json
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.common.errors import ErrorCode
from edgesim.readers.tables.json_scanner import JsonScanner
from edgesim.readers.tables.reader import read_table
from edgesim.readers.tables.spans import Spans
from edgesim.readers.tables.table import ColumnSpec
from tests.support.helpers import expect_input_error, find_diagnostics, write_file
from tests.support.trace_rows import ROWS, assert_known_result, read_batches, read_columns

# Each line is a request of 192.0.2.1 for a.test/NAME?v=1, at SECOND, and a cache miss.
LOG_LINES = {
    "nginx": '{"msec":"17737055SECOND.123","remote_addr":"192.0.2.1","remote_user":"",'
    '"http_host":"a.test","request":"GET /NAME?v=1 HTTP/1.1","uri":"/NAME","status":"200",'
    '"body_bytes_sent":"SIZE","request_time":"0.001","upstream_cache_status":"MISS"}',
    "caddy": '{"level":"info","ts":17737055SECOND.5,"request":{"remote_ip":"192.0.2.1",'
    '"method":"GET","host":"a.test","uri":"/NAME?v=1","headers":{"Accept":["*/*"]}},'
    '"user_id":"","size":SIZE,"status":200,"resp_headers":{"Content-Length":["SIZE"],'
    '"Cache-Status":["Souin; fwd=uri-miss"]}}',
    "traefik": '{"ClientAddr":"192.0.2.1:50SECOND","DownstreamContentSize":SIZE,'
    '"DownstreamStatus":200,"OriginStatus":0,"RequestHost":"a.test","RequestMethod":"GET",'
    '"RequestPath":"/NAME?v=1","StartUTC":"2026-03-16T23:59:SECOND.123456789Z"}',
    "envoy": '{"start_time":"2026-03-16T23:59:SECOND.123Z","method":"GET","path":"/NAME?v=1",'
    '"authority":"a.test","response_code":200,"response_flags":"-","bytes_sent":SIZE,'
    '"upstream_host":"192.0.2.9:80","downstream_remote_address":"192.0.2.1:50SECOND"}',
    "cloudflare": '{"ClientIP":"192.0.2.1","ClientRequestHost":"a.test","ClientRequestMethod":'
    '"GET","ClientRequestPath":"/NAME","ClientRequestURI":"/NAME?v=1","EdgeResponseBytes":9999,'
    '"EdgeResponseBodyBytes":SIZE,"EdgeResponseStatus":200,"CacheCacheStatus":"miss",'
    '"EdgeStartTimestamp":"2026-03-16T23:59:SECONDZ"}',
    "fastly": '<134>2026-03-16T23:59:00Z cache-fra1 logs[1]: { "timestamp": '
    '"2026-03-16T23:59:SECOND+0000", "client_ip": "192.0.2.1", "host": "a.test", "url": '
    '"\\/NAME?v=1", "request_method": "GET", "response_state": "MISS-CLUSTER", '
    '"response_status": 200, "response_reason": null, "response_body_size": SIZE }',
    "akamai": '{"reqTimeSec":"17737055SECOND.123","bytes":"SIZE","totalBytes":"9999","cliIP":'
    '"192.0.2.1","statusCode":"200","reqHost":"a.test","reqMethod":"GET","reqPath":"NAME",'
    '"queryStr":"v=1","objSize":"SIZE","range":"-","cacheStatus":"0"}',
    "cloudfront": '{"date":"2026-03-16","time":"23:59:SECOND","sc-bytes":"SIZE","c-ip":'
    '"192.0.2.1","cs-method":"GET","cs(Host)":"d1.test","cs-uri-stem":"/NAME","sc-status":"200",'
    '"cs-uri-query":"v=1","x-edge-result-type":"Miss","x-host-header":"a.test",'
    '"sc-content-len":"SIZE","sc-range-start":"-"}',
    "google-cloud-cdn": '{"httpRequest":{"cacheLookup":true,"remoteIp":"192.0.2.1",'
    '"requestMethod":"GET","requestSize":"80","requestUrl":"https://a.test/NAME?v=1",'
    '"responseSize":"SIZE","status":200},"timestamp":"2026-03-16T23:59:SECOND.123456Z"}',
    "azure": '{"time":"2026-03-16T23:59:SECOND.1234567Z","operationName":"Write","properties":'
    '{"httpMethod":"GET","requestUri":"https://a.test:443/NAME?v=1","responseBytes":"SIZE",'
    '"clientIp":"192.0.2.1","httpStatusCode":"200","cacheStatus":"MISS","hostName":"a.test"}}',
}


def write_records(records, name="trace.jsonl"):
    lines = (record if isinstance(record, str) else json.dumps(record) for record in records)
    return write_file(name, "\n".join(lines))


@pytest.mark.parametrize("server", LOG_LINES)
def test_server_log(server):
    path = write_records(
        LOG_LINES[server]
        .replace("SECOND", f"{time:02}")
        .replace("NAME", item)
        .replace("SIZE", str(size))
        for time, item, size in ROWS
    )
    columns = read_columns(path)
    assert columns["item"][1].removeprefix("https://") == "a.test/B?v=1"
    assert [columns[name][1] for name in ("user", "method", "status", "size")] == [
        *("192.0.2.1", "GET", "200", "2000")
    ]
    has_cache_status = server not in ("traefik", "envoy", "google-cloud-cdn")
    assert ("cache_status" in columns) == has_cache_status
    # The first four seconds have one hit in A, B, A and C.
    results = edgesim.replay(path, "lru", "3 items", format=server, until="3.5 s")
    assert (results.requests[0], results.hit_ratio[0]) == (4, 1 / 4)


def test_numbers_may_be_strings_and_invalid_lines_are_counted():
    records = [
        {"time": time, "item": item, "size": str(size) if time % 2 else size}
        for time, item, size in ROWS
    ]
    invalid_lines = ['{"time": 1, "item": "A', '{"item": "A"}{"item": "B"}', "error", '{"item":}']
    path = write_records([invalid_lines[0], *records[:6], "", *invalid_lines[1:], *records[6:]])
    with pytest.warns(UserWarning, match="^4 rows"):
        assert_known_result(path)


def test_json_suffix_is_a_trace_for_run():
    path = write_records([{"time": 0, "item": "a"}] * 2, "access.json")
    assert edgesim.run(path, set={"policies": ["lru"]}).runs.requests[0] == 2


def test_late_keys_add_columns_but_replace_none(monkeypatch):
    monkeypatch.setattr("edgesim.readers.tables.lines._BLOCK_BYTES", 100)
    late_record = {"uri": "/a", "args": "v=1", "url": "/b", "user": "u", "range": "5", "extra": 1}
    path = write_records([{"uri": "/a"}] * 30 + [late_record])
    columns = read_columns(path)
    assert columns == {"item": ["/a"] * 30 + ["/a?v=1"], "range": [None] * 30 + ["5"]}
    [note] = find_diagnostics(edgesim.replay(path, "lru", "1 items"), DiagnosticCode.INPUT_FORMAT)
    assert all(key in note.message.split("Ignored")[1] for key in ("url", "user", "extra"))
    assert read_columns(path, columns={"user": "user"})["user"] == [None] * 30 + ["u"]
    table = read_table(path, ColumnSpec([], keep_other_columns=True), "items")
    assert list(table.columns) == list(late_record)


def test_server_message_does_not_choose_the_item():
    path = write_records([{"msg": "renewing", "url": "https://a.test"}, *[{"path": "/a"}] * 3])
    assert read_columns(path)["item"] == [None, "/a", "/a", "/a"]


def test_nested_key_can_be_named():
    path = write_records([{"a": {"b": 1, "c": {"d": "x"}}}])
    assert read_columns(path, columns={"item": "a.b+a.c.d"}) == {"item": ["1|x"]}
    with expect_input_error(ErrorCode.MISSING_COLUMN, mentions=["a.b", "a.c.d"]):
        read_batches(path)


def test_invalid_line_in_a_table_is_rejected():
    path = write_records([{"item": "a"}, {"item": "b"}, '{"item": "c", "genre'])
    with expect_input_error(ErrorCode.SYNTAX_ERROR, line=3):
        read_table(Path(path), ColumnSpec(["item"]), "items")


TEXTS = st.text('a"\\[]{},: é\n😀', max_size=40)
VALUES = st.none() | st.integers() | TEXTS | st.lists(TEXTS, max_size=2)


@settings(max_examples=25)
@given(st.dictionaries(TEXTS, VALUES, max_size=4), st.booleans())
def test_scanner_agrees_with_the_json_module(record, ensure_ascii):
    line = json.dumps({"outer": record}, ensure_ascii=ensure_ascii)
    lines = Spans.from_text(pa.array([line[:length] for length in range(len(line) + 1)]))
    scanner = JsonScanner("trace")
    scanner.scan_lines(lines, [])
    columns, is_invalid = scanner.scan_lines(lines, [f"outer.{key}" for key in record])
    assert list(is_invalid) == [True] * len(line) + [False]
    assert [column[-1].as_py() for column in columns] == [
        "|".join(value) if isinstance(value, list) else None if value is None else str(value)
        for value in record.values()
    ]
