"""Archives, workbooks, partitioned data sets, compression and text encodings."""

import compression.zstd
import datetime
import gzip
import struct
import tarfile
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.common.errors import ErrorCode
from edgesim.readers.tables.reader import read_table
from edgesim.readers.tables.table import ColumnSpec
from tests.support.helpers import (
    assert_cli_error,
    expect_input_error,
    find_diagnostics,
    invoke_cli,
    run_trace,
    write_file,
)
from tests.support.trace_rows import ITEMS, ROWS, assert_known_result, format_csv, read_columns
from tests.support.workbooks import write_workbook

HEADER = ("time", "item", "size")
ITEM_SPEC = ColumnSpec(["item"], keep_other_columns=True)


def write_zip(members, name="trace.zip"):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    return name


def test_zip_members_form_one_trace():
    path = write_zip(
        {
            "logs/": "",
            "logs/2.csv.gz": gzip.compress(format_csv(ROWS[5:]).encode()),
            "logs/1.csv": format_csv(ROWS[:5]),
            "__MACOSX/logs/._1.csv": b"\0\5\x16\7",
            "logs/.DS_Store": b"\0\0\0\1Bud1",
            "README.txt": "Two parts",
        }
    )
    for results in assert_known_result(path):
        assert len(find_diagnostics(results, DiagnosticCode.INPUT_FORMAT)) == 1
        [skipped] = find_diagnostics(results, DiagnosticCode.TABLES_SKIPPED)
        assert "README.txt" in skipped.message
    assert read_columns(path, cell_from="file")["cell"] == ["1"] * 5 + ["2"] * 7


def test_zip_members_may_have_integer_and_text_ids():
    numbers = pd.DataFrame({"item": [1, 2]}).to_parquet()
    path = write_zip({"a.parquet": numbers, "b.csv": "item\n1\nx\n"})
    assert edgesim.replay(path, "lru", "3 items").hit_ratio[0] == 1 / 4


def test_invalid_archives_are_rejected(monkeypatch):
    content = Path(write_zip({"a.csv": format_csv()})).read_bytes()
    with expect_input_error(ErrorCode.UNSUPPORTED_FORMAT, mentions="inner.zip"):
        read_columns(write_zip({"inner.zip": content}))
    with expect_input_error(ErrorCode.INSUFFICIENT_DATA):
        read_columns(write_zip({}))
    Path("truncated.zip").write_bytes(content[:-30])
    with expect_input_error(ErrorCode.UNREADABLE_FILE, mentions="truncated.zip"):
        read_columns("truncated.zip")
    with tarfile.open("logs.tar.gz", "w:gz") as archive:
        archive.add(write_file("a.csv", format_csv()))
    with expect_input_error(ErrorCode.UNSUPPORTED_FORMAT, mentions="logs.tar.gz"):
        read_columns("logs.tar.gz")
    flags_index = content.index(b"PK\1\2") + 8
    Path("secret.zip").write_bytes(content[:flags_index] + b"\1" + content[flags_index + 1 :])
    with expect_input_error(ErrorCode.UNREADABLE_FILE, mentions="encrypted"):
        read_columns("secret.zip")
    monkeypatch.setattr("edgesim.readers.tables.files._UNCHECKED_BYTES", 1000)
    with expect_input_error(ErrorCode.LIMIT_EXCEEDED):
        read_columns(write_zip({"a.csv": "a\n" * 500_000}))


def compress_like_pzstd(data):
    frame = compression.zstd.compress(data)
    return struct.pack("<III", 0x184D2A50, 4, len(frame)) + frame


@pytest.mark.parametrize("compress", [gzip.compress, compress_like_pzstd])
def test_every_frame_is_decompressed(compress):
    data = format_csv().encode()
    Path("trace").write_bytes(compress(data[:50]) + compress(data[50:]))
    assert read_columns("trace")["item"] == list(ITEMS)


def test_workbook_with_title_rows_and_date_cells():
    start = datetime.datetime(2026, 2, 3)
    rows = [
        (None, start + datetime.timedelta(minutes=index), f"{item}, 1;2", size)
        for index, item, size in ROWS
    ]
    path = write_workbook(
        "trace.xlsx", {"Data": [(None, "Requests by time"), (), (None, *HEADER), *rows]}
    )
    assert_known_result(path)
    assert read_columns(path)["time"][:2] == ["2026-02-03 00:00:00", "2026-02-03 00:01:00"]


def test_workbook_with_date_and_time_cells_apart():
    rows = [("date", "time", "item"), (datetime.datetime(2026, 2, 3), datetime.time(4, 5, 6), 7)]
    columns = read_columns(write_workbook("trace.xlsx", {"Data": rows}))
    assert columns == {"item": ["7"], "time": ["2026-02-03 04:05:06"]}


def test_every_sheet_is_read_or_reported():
    sheets = {
        "Notes": [("Exported in March",), ("by the portal",)],
        "North": [HEADER, *ROWS[:6]],
        "Empty": [],
        "South": [HEADER, *ROWS[6:]],
        "Backup": [HEADER, *ROWS],
    }
    path = write_workbook("trace.xlsx", sheets, hidden=["Backup"])
    for results in assert_known_result(path):
        [skipped] = find_diagnostics(results, DiagnosticCode.TABLES_SKIPPED)
        assert all(name in skipped.message for name in ("Notes", "Backup"))
    assert read_columns(path, cell_from="file")["cell"] == ["North"] * 6 + ["South"] * 6


def test_invalid_workbooks_are_rejected():
    path = write_workbook("stray.xlsx", {"Data": {"A1": "item", "A2": "a", "XFD1048576": "x"}})
    with expect_input_error(ErrorCode.LIMIT_EXCEEDED, mentions="XFD1048576"):
        read_columns(path)
    with expect_input_error(ErrorCode.UNREADABLE_FILE):
        read_columns(write_zip({"xl/workbook.xml": "<workbook"}, "damaged.xlsx"))
    Path("old.xls").write_bytes(b"\xd0\xcf\x11\xe0" + bytes(100))
    with expect_input_error(ErrorCode.UNSUPPORTED_FORMAT):
        read_columns("old.xls")


def write_dataset(frame, partition_columns):
    frame.to_parquet("dataset", partition_cols=partition_columns, index=False)
    write_file("dataset/_SUCCESS", "")
    for path in list(Path("dataset").rglob("*.parquet")):
        write_file(path.with_name(f".{path.name}.crc"), "crc")
    return Path("dataset")


def test_partition_keys_are_columns():
    frame = pd.DataFrame(ROWS, columns=HEADER).assign(day="1", cell=["a/1", "007"] * 6)
    write_dataset(frame, ["day", "cell"])
    for pattern in ("dataset", "dataset/*", "dataset/**", "dataset/*/*/*.parquet"):
        columns = read_columns(pattern)
        assert sorted(zip(columns["time"], columns["cell"], strict=True)) == list(
            zip(frame.time, frame.cell, strict=True)
        )
    assert edgesim.replay("dataset", "lru", "3 items").hit_ratio[0] == 7 / 12
    assert edgesim.run("dataset", set={"policies": ["lru"]}).runs.requests[0] == 12


def test_item_table_in_each_container():
    frame = pd.DataFrame({"item": ["a", "b"], "genre": ["x", "y"]})
    paths = [
        write_dataset(frame, ["genre"]),
        write_zip({"1.csv": "item,genre\na,x\n", "2.csv": "item,genre\nb,y\n"}),
        write_workbook("items.xlsx", {"Items": [frame.columns, *frame.to_numpy()]}),
        write_file("items.jsonl", frame.to_json(orient="records", lines=True)),
    ]
    for path in paths:
        table = read_table(Path(path), ITEM_SPEC, "items")
        columns = {name: values.to_pylist() for name, values in table.columns.items()}
        assert columns == frame.to_dict("list")
    with expect_input_error(ErrorCode.MISSING_COLUMN, mentions="2.csv"):
        read_table(Path(write_zip({"1.csv": "item,a\na,x\n", "2.csv": "item\nb\n"})), ITEM_SPEC, "")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "gb18030"])
def test_other_encoding_is_named_and_can_be_set(encoding):
    text = format_csv([(time, f"Café {item}", size) for time, item, size in ROWS])
    Path("trace.csv.gz").write_bytes(gzip.compress(text.encode(encoding)))
    with expect_input_error(ErrorCode.INVALID_ENCODING, key="encoding"):
        read_columns("trace.csv.gz")
    assert read_columns("trace.csv.gz", encoding=encoding)["item"][:2] == ["Café A", "Café B"]


def test_wrong_encoding_setting_is_rejected():
    path = write_file("trace.csv", "\ufeff" + format_csv())
    with expect_input_error(ErrorCode.INVALID_ENCODING, key="encoding"):
        read_columns(path, encoding="cp1252")
    assert_cli_error(invoke_cli("replay", path, "--encoding", "hex"), ErrorCode.UNKNOWN_NAME)


def test_encoding_applies_to_every_table():
    tables = {
        "trace": "time,item,user\n0,é,ü\n1,é,ü\n",
        "items": "item,size\né,5\n",
        "sites": "site,x,y\nCôte,0,0\n",
        "tracks": "time,user,x,y\n0,ü,1,1\n",
    }
    for name, text in tables.items():
        Path(name).write_text(text, "cp1252")
    results = run_trace(
        "trace",
        workload={"items": "items", "encoding": "cp1252"},
        network={"sites": {"path": "sites", "encoding": "cp1252"}},
        movement={"path": "tracks", "encoding": "cp1252"},
    )
    assert results.runs.backhaul_bytes[0] == 5
    assert list(results.cells.cell) == ["Côte"]
    notes = find_diagnostics(results, DiagnosticCode.INPUT_FORMAT)
    assert sorted(note.source for note in notes) == sorted(tables)
