"""The columns that the line-based log formats yield, and the rows that they skip."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.common.errors import ErrorCode
from edgesim.config.schema import TraceConfig
from edgesim.readers.traces.sources import build_trace_input
from tests.support.helpers import expect_input_error

pytestmark = pytest.mark.filterwarnings(r"ignore:[\d,]+ rows? ")

TIME = pd.Timestamp("2024-02-29 12:00:01", tz="UTC")
LOG_TIME = "29/Feb/2024:13:00:01 +0100"
ENTRY = f'[{LOG_TIME}] "GET /a?x=1 HTTP/1.1" 200 900'
COMBINED = f'192.0.2.1 - - {ENTRY} "-" "Agent/1.0 (a, b)"'
S3_PREFIX = f"owner bucket [{LOG_TIME}] 192.0.2.1 - ID"
BALANCER = "2024-02-29T12:00:01.000000Z b 192.0.2.1:5000 10.0.0.1:80 0.0 0.1 0.0 200 200 34 900"


def read_batches(content, **settings):
    Path("log").write_bytes(content if isinstance(content, bytes) else content.encode())
    [batches] = build_trace_input(TraceConfig(path="log", **settings), ["user"]).open_files()
    return list(batches)


def read_rows(content, **settings):
    """Return each row's values by column, or the line number of a malformed row."""
    return [
        int(batch.row_labels[row])
        if batch.is_malformed is not None and batch.is_malformed[row]
        else {name: values[row].as_py() for name, values in batch.columns.items()}
        for batch in read_batches(content, **settings)
        for row in range(len(batch))
    ]


def read_column(content, column, **settings):
    rows = read_rows(content, **settings)
    return [row.get(column) if isinstance(row, dict) else row for row in rows]


def assert_row(content, expected, **settings):
    [row] = read_rows(content, **settings)
    assert {name: row.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("prefix", "site", "user"),
    [
        ("192.0.2.1 - -", "", "192.0.2.1"),
        ("2001:db8::17 - -", "", "2001:db8::17"),
        ("2001:db8:: - -", "", "2001:db8::"),
        ("client.test ident frank", "", "client.test"),
        ("192.0.2.1 - frank smith", "", "192.0.2.1"),
        ("a.test 192.0.2.1 - -", "a.test", "192.0.2.1"),
        ("localhost 192.0.2.1 - -", "localhost", "192.0.2.1"),
        ("a.test:443 2001:db8::17 - -", "a.test", "2001:db8::17"),
        ("10.0.0.1:8080 192.0.2.1 - -", "10.0.0.1:8080", "192.0.2.1"),
        ("192.0.2.1 a.test -", "a.test", "192.0.2.1"),
        ("192.0.2.1 a.test - -", "a.test", "192.0.2.1"),
        ("192.0.2.1, 10.0.0.2, 10.0.0.3 - -", "", "192.0.2.1"),
        ("a.test 192.0.2.1, 10.0.0.2 - -", "a.test", "192.0.2.1"),
        ("10.0.0.2 192.0.2.1 - -", "", "10.0.0.2"),
        ('<134>2024-02-29T12:00:01Z cache-1 logs[7]: 192.0.2.1 "-" "-"', "", "192.0.2.1"),
        ("Feb  9 12:00:01 web1 nginx: a.test 192.0.2.1 - -", "a.test", "192.0.2.1"),
        ("Feb  9 12:00:01 web1.test 192.0.2.1 - -", "", "192.0.2.1"),
        ('<134>1 2024-02-29T12:00:01Z web1 nginx - - [a b="c"] 192.0.2.1 - -', "", "192.0.2.1"),
        ("2024-02-29T12:00:01Z stdout F 192.0.2.1 - -", "", "192.0.2.1"),
    ],
)
def test_access_log_prefix_gives_site_and_client(prefix, site, user):
    expected = {"item": f"{site}/a?x=1", "user": user, "time": TIME, "size": 900}
    assert_row(f"{prefix} {ENTRY}\n", expected)


@pytest.mark.parametrize(
    ("request_line", "item"),
    [
        ("GET /a", "a.test/a"),
        ("GET /a b  HTTP/1.0", "a.test/a b"),
        (r"GET /a\" b HTTP/2.0", r"a.test/a\" b"),
        ("GET https://b.test:443/a?u=http://c HTTP/1.1", "b.test/a?u=http://c"),
        ("GET /://a HTTP/1.1", "a.test/://a"),
    ],
)
def test_access_log_item_is_host_path_and_query(request_line, item):
    assert_row(f'a.test c - - [{LOG_TIME}] "{request_line}" 200 -', {"item": item, "size": 0})


@pytest.mark.parametrize(
    "text",
    [
        "29/Feb/2024:06:30:01.25 -0530",
        "2024-02-29T12:00:01.250Z",
        "2024-03-01T00:00:01,25+12:00",
        "2024-02-29 12:00:01.25",
    ],
)
def test_access_log_time_formats(text):
    assert_row(COMBINED.replace(LOG_TIME, text), {"time": TIME + pd.Timedelta("250 ms")})


@pytest.mark.parametrize(
    ("tail", "cache_status", "byte_range"),
    [
        ("", None, None),
        (' "-" 0.002', None, None),
        (' MISS "bytes=0-99" 0.002', "MISS", "bytes=0-99"),
        (' "192.0.2.7, 10.0.0.1" 0.1, 0.2 "HIT"', "HIT", None),
        (' rt=0.1 cache=EXPIRED range="bytes=-5" bytes=77', "EXPIRED", "bytes=-5"),
        (' "bytes=5-" bytes 5-9/10 cs="hit"', "hit", "bytes 5-9/10"),
        (" TCP_MEM_HIT:HIER_NONE", "TCP_MEM_HIT:HIER_NONE", None),
    ],
)
def test_access_log_cache_status_and_range(tail, cache_status, byte_range):
    assert_row(COMBINED + tail, {"cache_status": cache_status, "range": byte_range})


def test_access_log_range_is_found_after_the_sample():
    log = f'{COMBINED} HIT "-"\n' * 300 + f'{COMBINED} - "bytes=7-"\n'
    assert read_column(log, "range")[-2:] == ["", "bytes=7-"]


def test_access_log_fields_can_be_named():
    columns = {"item": "field_3", "user": "uid"}
    assert_row(f"{COMBINED} key uid=7", {"item": "key", "user": "7"}, columns=columns)


def test_w3c_fields_can_change_within_a_file():
    log = (
        "#Version: 1.0\n#Fields: date time c-ip cs-uri-stem cs-uri-query sc-status\n"
        "2024-02-29 12:00:01 c /a - 200\n"
        "#Fields: time date cs(Host) cs-uri-stem cs-uri-query cs(User-Agent) sc-bytes\n"
        '12:00:01\t2024-02-29\ta.test\t/a\tx=1\t"A\tB C"\t900\n'
        "#Fields: date time cs-uri sc-bytes\n"
        '2024-02-29 12:00:01 "/a b?y" 5\n'
    )
    assert [(row["item"], row["user"], row["size"], row["time"]) for row in read_rows(log)] == [
        ("/a", "c", None, TIME),
        ("a.test/a?x=1", "-", 900, TIME),
        ("/a b?y", "-", 5, TIME),
    ]


def test_w3c_date_directive_dates_entries_past_midnight():
    clocks = ["23:59:58", "00:00:02", "23:59:59", "00:00:03"]
    log = "#Date: 2024-02-28 23:00:00\n#Fields: time cs-uri\n"
    log += "".join(f"{clock} /a\n" for clock in clocks)
    assert [time.day for time in read_column(log, "time")] == [28, 29, 28, 29]


def test_cloudfront_result_type_range_and_object_size():
    log = (
        "#Fields: cs-uri-stem sc-status sc-bytes x-edge-result-type x-edge-response-result-type "
        "sc-content-len sc-range-start\n/a\t200\t70\tError\tHit\t900\t-\n"
        "/a\t206\t400\tMiss\tMiss\t100\t800\n"
    )
    assert read_column(log, "cache_status") == ["Hit", "Miss"]
    assert read_column(log, "object_size") == [900, -1]
    assert read_column(log, "range")[1] == "800"


def test_squid_result_code_and_stripped_query():
    line = "1709208001.000     12 192.0.2.1 TCP_MEM_HIT/200 900 GET http://a.test/{} - NONE/- -\n"
    expected = {"item": "a.test/a", "status": "200", "cache_status": "TCP_MEM_HIT", "size": 900}
    assert_row(line.format("a"), expected)
    assert_row("Feb 29 12:00:01 proxy squid[9]: " + line.format("a"), expected)
    assert read_column(line.format("a") + line.format("a?"), "cacheable") == [True, False]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            'REST.GET.OBJECT v/a "GET /v/a?X-Amz-Signature=1 HTTP/1.1" 206 - 100 900',
            {"item": "bucket/v/a", "size": 100, "object_size": 900, "cacheable": True},
        ),
        (
            'REST.GET.OBJECT v/a "GET /bucket/v/a?versionId=3&b HTTP/1.1" 304 - - 900',
            {"item": "bucket/v/a?3", "size": 0, "user": "192.0.2.1", "time": TIME},
        ),
        ('REST.GET.ACL v/a "GET /v/a?acl HTTP/1.1" 200 - 100 -', {"cacheable": False}),
        ('REST.GET.BUCKET - "GET /?prefix=v HTTP/1.1" 200 - 100 -', {"cacheable": False}),
    ],
)
def test_s3_item_is_the_object(fields, expected):
    assert_row(f'{S3_PREFIX} {fields} 7 6 "-" ""Agent" 1" - id SigV4', expected)


@pytest.mark.parametrize("prefix", ["", "h2 "])
def test_load_balancer_entry(prefix):
    expected = {"item": "a.test/a?x", "user": "192.0.2.1", "size": 900, "time": TIME}
    assert_row(f'{prefix}{BALANCER} "GET https://a.test:443/a?x HTTP/2.0" "A b" - -', expected)


@pytest.mark.parametrize(
    ("log_format", "line", "expected"),
    [
        (
            "log_format main escape=default '$remote_addr [$time_local] \"$request\" ' # comment\n"
            "    '$status $body_bytes_sent \"$http_range\" ${upstream_cache_status}';",
            f'c [{LOG_TIME}] "GET /a HTTP/1.1" 206 9 "bytes=1-9" HIT',
            {"item": "/a", "time": TIME, "size": 9, "range": "bytes=1-9", "cache_status": "HIT"},
        ),
        (
            r"$msec\t$host\t$uri\t$args\t$status\t$bytes_sent\t$sent_http_content_length",
            "1709208001.000\ta.test\t/a\tx=1\t200\t70\t900",
            {"item": "a.test/a?x=1", "time": "1709208001.000", "size": 70, "object_size": 900},
        ),
        (
            "$time_local $http_x_forwarded_for $request $upstream_addr $sent_http_content_range $status",
            f"{LOG_TIME} c, d GET /a HTTP/1.1 e:80 : f:80 bytes 0-8/900 206",
            {"item": "/a", "time": TIME, "user": "c", "range": "bytes 0-8/900", "status": "206"},
        ),
        (
            "'[$time_iso8601] ' '\"$request_method $scheme://$host$uri$is_args$args\"'",
            '[2024-02-29T12:00:01+00:00] "GET https://a.test/a?x"',
            {"item": "a.test/a?x", "time": TIME, "method": "GET"},
        ),
        (
            '{"uri":"$request_uri","agent":"$http_user_agent","bytes":$body_bytes_sent}',
            r'{"uri":"/a","agent":"\",\"bytes\":","bytes":9}',
            {"item": "/a", "size": 9},
        ),
        ("$host $uri?$args", "a.test /a?", {"item": "a.test/a"}),
    ],
)
def test_nginx_log_format(log_format, line, expected):
    assert_row(line, expected, format=log_format)


@pytest.mark.parametrize(
    ("log_format", "code"),
    [
        ("$remote_addr|$request_uri", ErrorCode.UNSUPPORTED_FORMAT),
        ("$request_uri $status $http_referer", ErrorCode.UNSUPPORTED_FORMAT),
        ("$remote_addr - $remote_user", ErrorCode.MISSING_COLUMN),
        ("cost: $", ErrorCode.SYNTAX_ERROR),
    ],
)
def test_mismatched_log_format_is_rejected(log_format, code):
    with expect_input_error(code):
        read_rows(COMBINED.replace("- -", "frank - -"), format=log_format)


@pytest.mark.parametrize(
    ("content", "log_format", "expected"),
    [
        (COMBINED, None, None),
        (f"{COMBINED} TCP_MISS:HIER_DIRECT", None, True),
        ("#Fields: cs-uri sc-bytes\n/a 9", None, True),
        ("/a 9", "$uri $bytes_sent", True),
        ("/a 9", "$uri $body_bytes_sent", False),
    ],
)
def test_format_states_whether_sizes_include_headers(content, log_format, expected):
    [batch] = read_batches(content, format=log_format)
    assert batch.column_formats.get("size_includes_headers") is expected


@pytest.mark.parametrize(
    ("content", "log_format", "expected"),
    [
        (
            "3,k:a,b,5,100,7,set,600",
            None,
            {"item": "k:a,b", "size": 100, "key_size": "5", "operation": "set", "ttl": "600"},
        ),
        ("op_time,key,key_size,op,op_count,size,cache_hits,ttl\n5,k,4,GET,3,9,3,0", None,
         {"time": "5", "item": "k", "op_count": "3", "operation": "GET", "cache_status": 1}),
        ("k,SET,9,2,4,60", "kvcache", {"item": "k", "size": "9", "op_count": "2", "ttl": "60"}),
        ("timestamp,cacheKey,objectSize,responseSize,responseHeaderSize,rangeStart,TTL,cache_hit\n"
         "5,k,900,1400,500,-1,60,1", None,
         {"size": 900, "object_size": 900, "range": None, "ttl": "60", "cache_status": "1"}),
        ("timestamp,cacheKey,objectSize,responseSize,responseHeaderSize\n5,k,900,900,500", None,
         {"size": "900", "object_size": 900}),
        ('"3";"k";"5";"100";"7";"get";"0"', None, {"item": "k", "size": "100", "user": "7"}),
        ("relative_unix\thashed_host_path_query\tresponse_size\ttime_firstbyte\n5\t-7\t9\t1.9E-4",
         None, {"time": "5", "item": "-7", "size": "9"}),
        ("5\t-7\tjpeg\t9\t1.9E-4", "wikipedia", {"time": "5", "item": "-7", "size": "9"}),
        ("1::2::4.5::1000", None, {"user": "1", "item": "2", "rating": "4.5", "time": 1000}),
        ("ts::url::bytes\n5::/a::9\n", None, {"time": 5, "item": "/a", "size": 9}),
    ],
)  # fmt: skip
def test_public_trace_columns(content, log_format, expected):
    assert_row(content, expected, format=log_format)


@pytest.mark.parametrize(
    ("header", "log_format"), [("# time, object, size, next_access_vtime\n", None), ("", "twitter")]
)
def test_next_access_column_is_not_read(header, log_format):
    [row] = read_rows(f"{header}0, 77, 9, 13\n", format=log_format)
    assert {name: value.strip() for name, value in row.items()} == {
        "time": "0",
        "item": "77",
        "size": "9",
    }


@pytest.mark.parametrize("ids", [["2001:db8::1", "2001:db8::2"], ["a::b::c", "a::b::d"]])
def test_ids_with_double_colons_are_not_split(ids):
    assert read_column("\n".join(ids), "item") == ids


def test_headerless_time_user_item_is_not_taken_for_time_id_size():
    log = "1,7,100\n2,7,101\n3,8,100\n4,7,102\n"
    with expect_input_error(ErrorCode.AMBIGUOUS_COLUMN):
        read_rows(log)
    assert read_column(log, "item", format="time-id-size") == ["7", "7", "8", "7"]
    assert read_column(log, "item", columns={"time": 1, "item": 3}) == ["100", "101", "100", "102"]


# A header and a valid row, in which `agent` can take any bytes.
TEXT_FORMATS = {
    "access-log": ("", COMBINED.replace("Agent", "agent")),
    "w3c": ("#Fields: date time cs(User-Agent) cs-uri\n", "2024-02-29 12:00:01 agent /a"),
    "squid": ("", "1709208001.000 1 agent TCP_HIT/200 9 GET http://a/a - NONE/- -"),
    "s3": ("", f'{S3_PREFIX} REST.GET.OBJECT a "GET /a HTTP/1.1" 200 - 9 9 7 6 "-" "agent" -'),
    "alb": ("", f'h2 {BALANCER} "GET http://a:80/a HTTP/2.0" "agent" - -'),
    "twitter": ("", "3,agent,5,100,7,get,0"),
    "double-colon": ("", "1::agent::4::1000"),
    "delimited": ("time,agent,item\n", "1,agent,a"),
    "aligned": ("time  agent  item\n", "1  agent  a"),
}


@pytest.mark.parametrize("preceding_count", [2, 250])
@pytest.mark.parametrize("name", TEXT_FORMATS)
def test_bad_rows_are_skipped(name, preceding_count, monkeypatch):
    monkeypatch.setattr("edgesim.readers.tables.lines._BLOCK_BYTES", 1500)
    monkeypatch.setattr("edgesim.readers.tables.files.MAX_ROW_BYTES", 1500)
    monkeypatch.setattr("edgesim.readers.tables.delimited._BLOCK_BYTES_PER_COLUMN", 1)
    header, row = (text.encode() for text in TEXT_FORMATS[name])
    bad_rows = [row.replace(b"agent", b"caf\xe9"), b"\0" * 40 + row, row[:4]]
    if header:
        bad_rows.append(row + (b",x" if b"," in row else b" x"))  # Too many fields.
    valid_rows = [row, row.replace(b"agent", "café".encode()), row] * 3
    rows = read_rows(header + b"\n".join([*[row] * preceding_count, *bad_rows, *valid_rows]))
    first_line = header.count(b"\n") + preceding_count + 1
    assert [row for row in rows if isinstance(row, int)] == [
        *range(first_line, first_line + len(bad_rows))
    ]
    assert len(rows) == preceding_count + len(bad_rows) + len(valid_rows)


@pytest.mark.parametrize(
    "bad_row",
    [
        f'c - - [{LOG_TIME}] "-" 200 9',
        COMBINED.replace("29/Feb", "30/Feb"),
        COMBINED.replace("13:00", "13:61"),
        COMBINED.replace(" 900", " 9x"),
        COMBINED[:-3],
        "\0" * 5_000_000,
    ],
    ids=["request", "date", "clock", "size", "agent", "nuls"],
)
def test_invalid_access_log_entry_is_skipped(bad_row, monkeypatch):
    monkeypatch.setattr("edgesim.readers.tables.lines._BLOCK_BYTES", 1 << 20)
    log = "\n".join([COMBINED, bad_row, COMBINED])
    assert read_column(log, "size") == [900, 2, 900]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("nul_count", [1, 24, 2399, 2400, 20_000_000])
def test_leading_nuls_are_ignored(nul_count, compress):
    assert read_column(compress(b"\0" * nul_count + COMBINED.encode()), "size") == [900]


@pytest.mark.parametrize("line_end", ["\r\n", "\r", " \n\t\n"])
def test_line_endings_and_byte_order_mark(line_end):
    log = "\ufeff" + f"c - - {ENTRY}{line_end}" * 2
    assert read_column(log, "user") == ["c", "c"]


@pytest.mark.parametrize("row", ['1,"a","b"', "1,a,b", '1,"a","b\nc"', '1,a,5" b'])
def test_row_truncated_within_a_quotation_is_skipped(row):
    rows = [row] * 4 + ['1,"a', "1,a,b", row, '1,a,"b']
    items = read_column("time,item,note\n" + "\n".join(rows), "item")
    assert [item if item == "a" else None for item in items] == [*"aaaa", None, *"aa", None]


def test_oracle_general_records_of_size_zero_are_skipped():
    records = [(1, 7, 0, -1)] * 3 + [(2, 7, 9, -1)] * 2
    Path("trace").write_bytes(np.array(records, "<u4,<u8,<u4,<i8").tobytes())
    with pytest.warns(UserWarning, match="3 rows"):
        results = edgesim.replay("trace", "lru", "1 item")
    assert (results.requests.item(), results.hits.item()) == (2, 1)


@pytest.mark.parametrize(
    ("name", "hit_count", "request_count", "backhaul_load"),
    [
        *(
            (name, 7, 12, 13 / 23)
            for name in (
                *("cloudfront.log", "iis.log", "fastly.log", "nginx_iso_time.log", "s3.log"),
                *("alb.log", "wikipedia.tsv", "meta_cdn.csv", "squid_combined.log"),
            )
        ),
        ("ratings.dat", 7, 12, 5 / 12),
        ("squid_native.log", 7, 14, 23 / 33),  # Two CONNECTs of 5,000 B are uncacheable.
    ],
)
def test_sample_log_has_known_hit_count(name, hit_count, request_count, backhaul_load, public_data):
    """Each file has the requests A B A C A B D A B C A B, for items of 1, 2, 3 and 4 units."""
    results = edgesim.replay(public_data(f"../cases/traces/{name}"), "lru", "3 items")
    assert (results.hits.item(), results.requests.item()) == (hit_count, request_count)
    assert results.backhaul_load.item() == pytest.approx(backhaul_load, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("twitter.csv", {"item": "k:a", "size": 100, "operation": "set", "ttl": "600"}),
        ("kvcache.csv", {"item": "11", "size": "100", "operation": "GET", "op_count": "5"}),
    ],
)
def test_sample_key_value_trace_has_known_columns(name, expected, public_data):
    first_row = read_rows(Path(public_data(f"../cases/traces/{name}")).read_bytes())[0]
    assert {column: first_row[column] for column in expected} == expected
