"""The formats and row rules that `replay` and `run` share."""

import gzip
import os
import re
from compression import zstd
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.common.errors import ErrorCode
from edgesim.readers.traces import interning
from tests.support.helpers import (
    collect_periods,
    create_requests,
    create_trace_scenario,
    expect_input_error,
    find_diagnostics,
    invoke_cli,
    run_trace,
    write_file,
)

pytestmark = pytest.mark.filterwarnings(r"ignore:[\d,]+ rows? ")

ROWS = [
    (1_700_000_000 + 10 * index, item, 100 * item)
    for index, item in enumerate([1, 2, 1, 3, 2, 1, 1])
]


def format_rows(template):
    format_date = "{:%d/%b/%Y:%H:%M:%S +0000}".format
    return "".join(
        template.format(t=time, i=item, s=size, date=format_date(pd.Timestamp(time, unit="s")))
        + "\n"
        for time, item, size in ROWS
    ).encode()


FORMATS = {
    "csv": b"time,item,size\n" + format_rows("{t},{i},{s}"),
    "column aliases": b"Timestamp;URL;Bytes\r\n" + format_rows("{t},5;/{i};{s}\r"),
    "id": b"# time id size\n" + format_rows("{t} {i} {s}"),
    "id under a header": b"time id size\n" + format_rows("{t} {i} {s}"),
    "time id size": format_rows("{t} {i} {s}"),
    "aligned": format_rows("  {t}   {i} {s:6} "),
    "no header": format_rows("{t}000,v{i},{s}"),
    "titled": b"My trace\n\n" + format_rows("{t} {i} {s}"),
    "common log": format_rows('host - frank [{date}] "GET /{i} HTTP/1.0" 200 {s}'),
    "combined log": format_rows(
        '::1 - - [{date}] "GET /{i}?q=\\"a,b HTTP/2.0" 200 {s} "-" "A \\"b\\" (c; d)" "-"'
    ),
    "virtual hosts": format_rows(
        'site{i}.test:443 host - - [{date}] "GET / HTTP/1.1" 200 {s} "-" "-"'
    ),
    "oracleGeneral": np.array([(*row, -1) for row in ROWS], "<u4,<u8,<u4,<i8").tobytes(),
    "parquet": pd.DataFrame(ROWS, columns=["time", "item", "size"]).to_parquet(),
}


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zstd.compress])
@pytest.mark.parametrize("name", FORMATS)
def test_format_is_detected_by_replay_and_run(name, compress):
    Path("trace").write_bytes(compress(FORMATS[name]))
    # LRU with two items hits the 2nd and 4th request for item 1. With the ttl, the 2nd misses.
    policies = ["lru", {"use": "lru", "ttl": "15 s"}]
    replayed = edgesim.replay("trace", policies, ["2 items"])
    run = run_trace("trace", policies, "2 items", network={"cells": 1})
    for results in (replayed, run):
        assert results.hit_ratio.tolist() == [2 / 7, 1 / 7]
        assert results.byte_hit_ratio.tolist() == [200 / 1100, 100 / 1100]


@pytest.mark.parametrize(
    "text",
    [
        "007\n7\nNA\nkey\n007\n",
        "\ufeff007\r\n\r\n7\r\nNA\r\nkey\r\n007",
        "a\nb,c\nd e\nf\na\n",
        "Item\n007\n7\nNA\nkey\n007\n",
        "lbn\n007\n7\n8\n9\n007\n",
        "My ids\nid\n007\n7\nNA\nkey\n007\n",
    ],
)
def test_id_list_is_read_with_synthetic_times(text):
    path = write_file("ids.txt", text)
    replayed = edgesim.replay(path, "lru", "9 items")
    assert (replayed.requests.item(), replayed.hits.item()) == (5, 1)
    results = run_trace(path, cache="9 items")
    assert results.hit_ratio.item() == 0.2
    assert find_diagnostics(results, DiagnosticCode.SYNTHETIC_TIMES)
    with expect_input_error(ErrorCode.MISSING_COLUMN, key="time"):
        edgesim.replay(path, {"use": "lru", "ttl": "1 s"})


@pytest.mark.parametrize("header", ["", "a b c d\n"])
def test_columns_can_be_selected_by_position(header):
    path = write_file("t.dat", header + "x 30 B 5\nx 10 A 5\nx 20 B 5\n")
    options = ["--column", "time=2", "--column", "item=3"]
    assert (
        "0.3333"
        in invoke_cli("replay", path, *options, "--policy", "lru", "--capacity", "1 item").stdout
    )
    assert "0.3333" in invoke_cli("run", path, *options, "--set", "network.cache=1 item").stdout
    for invalid, mention in [
        ([], "--column"),
        (["--column", "item=0"], "1"),
        (["--column", "item=9"], "column"),
    ]:
        result = invoke_cli("replay", path, *invalid)
        assert (result.exit_code, mention in result.stderr) == (2, True)


ACCESS_LOG = "".join(
    f'c - - [{time} +0000] "{method} /a HTTP/1.1" {status} {size} "-" "agent"\n'
    for time, method, status, size in [
        ("01/Jan/2024:00:00:01", "GET", 200, 1000),
        ("01/Jan/2024:00:00:02", "GET", 200, 1000),
        *[("01/Jan/2024:00:00:03", "POST", 200, 1000)] * 2,
        *[("01/Jan/2024:00:00:04", "GET", 206, 500)] * 2,
        *[("01/Jan/2024:00:00:05", "GET", 304, "-")] * 2,
        ("01/Jan/2024:00:00:06", "GET", 404, 9000),
        ("01/Jan/1990:00:00:00", "GET", 200, 1000),
    ]
)


def test_skipped_and_uncacheable_rows_are_counted_and_located():
    path = write_file("access.log", ACCESS_LOG + ACCESS_LOG[:30] + "\n" + ACCESS_LOG[:68])
    replayed, run = edgesim.replay(path, "lru", "100%"), run_trace(path, cache="100%")
    for results in (replayed, run):
        assert results[["requests", "hit_ratio", "backhaul_load"]].to_numpy().tolist() == [
            [8, 5 / 8, 0.6]
        ]
        for code, expected_lines in {
            DiagnosticCode.ROWS_SKIPPED: [["10"], ["11", "12"], ["9"]],
            DiagnosticCode.ROWS_UNCACHEABLE: [["3", "4"]],
        }.items():
            messages = [diagnostic.message for diagnostic in find_diagnostics(results, code)]
            assert (
                sorted(re.findall(r"access.log line (\d+)", message) for message in messages)
                == expected_lines
            )
    assert replayed.statistics["best_hit_ratio"] == 5 / 8
    [bound] = find_diagnostics(run, DiagnosticCode.REACTIVE_HIT_RATIO_BOUND)
    assert "0.6250" in bound.message


def test_truncated_row_or_record_is_reported():
    Path("t.bin").write_bytes(FORMATS["oracleGeneral"][:-5])
    Path("t.csv").write_bytes(FORMATS["csv"][:-5])
    for name, location in [("t.bin", "record 7"), ("t.csv", "line 8")]:
        with pytest.warns(UserWarning, match=location):
            results = edgesim.replay(name, "lru", "1 item")
        with pytest.warns(UserWarning, match=location):
            run_trace(name)
        assert results.requests.item() == 6
        assert f"{name} {location}" in results.notes[0]
    Path("t.gz").write_bytes(gzip.compress(FORMATS["csv"])[:-20])
    assert invoke_cli("replay", "t.gz").exit_code == 2


def test_uncacheable_requests_miss_and_are_hidden_from_predictors():
    trace = create_requests(
        "AABBBA", cacheable=["yes", "TRUE", "0", "no", "false", "1"], time=[0, 0, 1, 1, 1, 10]
    )
    runs = run_trace(trace, ["lru", "ewma", "oracle", "belady"], period="10 s")
    assert runs.hit_ratio.tolist() == [2 / 6, 2 / 6, 3 / 6, 2 / 6]
    assert runs.backhaul_bytes.eq(4 * 10**6).all()
    (period,) = collect_periods(create_trace_scenario(trace, period="10 s"))
    assert (period.catalogue.ids.tolist(), len(period)) == (["A"], 2)
    assert (
        run_trace(create_requests("AA", cacheable=False), ["lru", "ewma", "oracle"], period="1 s")
        .hit_ratio.eq(0)
        .all()
    )


def test_directory_or_pipe_is_rejected():
    os.mkfifo("pipe")
    with expect_input_error(ErrorCode.UNREADABLE_FILE):
        edgesim.replay("pipe")
    with expect_input_error(ErrorCode.UNREADABLE_FILE):
        run_trace(".")


def test_non_http_status_and_method_are_ignored():
    trace = create_requests("AA", status=["MISS", "HIT"], method="wifi")
    assert edgesim.replay(trace, "lru", "1 item").hits.item() == 1


@pytest.mark.parametrize(
    ("cell_from", "cells"), [("file", ["a.1", "b"]), ("folder", ["east", "west"])]
)
def test_cell_is_taken_from_file_or_directory_name(cell_from, cells):
    write_file("logs/east/a.1.csv", "time,item\n1700000001,7\n1700000009,7\n")
    write_file("logs/west/b.log.2", "item\ttime\n7\t1700000005000\n")
    workload = {"cell_from": cell_from}
    results = edgesim.run(
        create_trace_scenario("logs/*/*", workload=workload, period="4 s"), out="out"
    )
    assert results.cells.cell.tolist() == cells
    assert results.periods.requests.tolist() == [1, 0, 0, 1, 1, 0]
    assert len(results.scenario["provenance"]["sha256"]) == 2
    assert edgesim.run("out/scenario.yaml").hit_ratio.item() == 1 / 3
    assert edgesim.replay("logs/**/*", "lru", "1 item").hits.item() == 2
    write_file("logs/west/c.csv", "time,item,size\n1700000002,7,1\n")
    with expect_input_error(ErrorCode.MISSING_COLUMN, mentions="c.csv"):
        edgesim.replay("logs/*/*")


@pytest.mark.parametrize(
    ("since", "until"),
    [
        ("10 s", "50 s"),
        (1_700_000_010, "1700000050"),
        ("2023-11-14 22:13:30", "2023-11-14T23:14:10+01:00"),
    ],
)
def test_from_and_until_select_time_window(since, until):
    Path("t.csv").write_bytes(FORMATS["csv"])
    replayed = edgesim.replay("t.csv", "lru", "100%", since=since, until=until)
    path = write_file(
        "s.yaml",
        f"workload: {{path: t.csv, from: {since}, until: {until}}}\nnetwork: {{cache: 100%}}\npolicies: [lru]",
    )
    for results in (replayed, edgesim.run(path, out="out"), edgesim.run("out/scenario.yaml")):
        assert (results.requests.item(), results.hit_ratio.item()) == (4, 0.25)
    assert edgesim.replay("t.csv", "lru", "100%", until="10 s").statistics["catalogue_bytes"] == 100
    for invalid, code in [("1 d", ErrorCode.INSUFFICIENT_DATA), ("soon", ErrorCode.INVALID_VALUE)]:
        with expect_input_error(code):
            edgesim.replay("t.csv", since=invalid)


def test_later_batches_resolve_date_format_and_row_order(monkeypatch):
    monkeypatch.setattr("edgesim.readers.tables.files.MAX_ROW_BYTES", 256)
    days = pd.date_range("2024-01-01", periods=100, freq="6h")
    trace = create_requests(np.arange(100) // 2, time=days.strftime("%d/%m/%Y %H:%M"))
    trace.to_csv("dates.csv", index=False)
    assert run_trace("dates.csv", period="1 d").periods.requests.tolist() == [4] * 25
    pd.concat([trace[::2], trace[1::2]]).assign(time=lambda rows: rows.index).to_csv(
        "late.csv", index=False
    )
    assert edgesim.replay("late.csv", "lru", "1 item").hits.item() == 50
    write_file("bad.csv", trace.to_csv(index=False) + "\n\nsoon,1\n")
    with pytest.warns(UserWarning, match="bad.csv line 104"):
        assert edgesim.replay("bad.csv", "lru", "1 item").hits.item() == 50


def test_ids_stay_distinct_under_hash_collisions(monkeypatch):
    ids = [
        f"{'x' * (index % 20)}{index}" for index in np.random.default_rng(0).integers(40, size=300)
    ]
    monkeypatch.setattr(interning, "_hash_strings", lambda _offsets, _data, keys: keys.fill(7))
    assert edgesim.replay(create_requests(ids), "lru", "100%").hits.item() == 300 - len(set(ids))
