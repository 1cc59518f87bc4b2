"""Load series in the layouts of operators' performance reports."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.common.errors import ErrorCode
from edgesim.config.loader import load_scenario
from edgesim.readers.series.load_series import read_configured_series
from tests.support.helpers import expect_input_error, find_diagnostics, write_file
from tests.support.load_series import read_loads, to_frame

TIMES = pd.date_range("2026-03-12", periods=48, freq="h")
LOADS = np.arange(96.0).reshape(48, 2) + 1


def format_rows(row_format, header, footer=""):
    """Return a file with a row for each time and each cell n of `LOADS`."""
    rows = [
        row_format.format(t=time, end=time.hour + 1, n=index + 1, load=load, half=load / 2)
        for time, loads in zip(TIMES, LOADS, strict=True)
        for index, load in enumerate(loads)
    ]
    return "\n".join([header, *rows, footer])


EXPORTS = {
    "title and footer": ("{t:%F},{t:%H:%M},S{n},CELL_FDD,c{n},1,100%,{load}", "\nLTE report\nSave Time: 2026-03-14 08:00:00\n\nDate,Time,eNodeB Name,Cell FDD TDD Indication,Cell Name,LocalCell Id,Integrity,DL (GB)", "Total 96 Records"),
    "units row": ('{t:%F %H:%M}+09:00,60,"c{n}",Reliable,{load}', "Result Time,Granularity Period,Object Name,Reliability,L.Thrp.bits.DL\n,Minutes,,,bit"),
    "counter numbers": ("{t:%m/%d/%Y %T} DST,60,S,c{n},{load}", "Start Time,Period (min),NE Name,Cell,Volume\n,,,,1526728261"),
    "counter names": ("{t:%m.%d.%Y %T};S;c{n};PLMN/{n};{load}", "PERIOD_START_TIME;LNBTS name;LNCEL name;DN;Volume\n;;;;LTE_5212A"),
    "hour and minute": ("{t:%F},{t.hour},0,S,c{n},{half}\n{t:%F},{t.hour},30,S,c{n},{half}", "DATE_ID,HOUR_ID,MIN_ID,ERBS,EUtranCellFDD,pmPdcpVolDlDrb"),
    "hours from 0": ("{t:%Y%m%d},{t.hour},c{n},{load}", "Date,Hour,CellName,Traffic", "Total,,,4656\nAverage,,,48.5"),
    "hours from 1": ("{t:%d/%m/%Y},{end},c{n},{load}", "Date,Hour,CellName,Traffic"),
    "hours to 24:00": ("{t:%F},{end:02}:00,c{n},{load}", "Day,Time,Cell,Traffic"),
    "hour ranges": ("{t:%F} 00:00:00,{t:%H}:00-{end:02}:00,c{n},{load}", "Date,Hour,Cell,Traffic"),
    "redundant hour": ("{t},{t.hour},c{n},North,{load}", "Time,Hour,Cell,Area,Volume"),
    "year, month and day": ("{t.year},{t.month},{t.day},{t.hour},c{n},{load}", "Year,Month,Day,Hour,Cell,Volume"),
    "equal parts": ("{t},c{n},8,{half}\n{t},c{n},9,{half}", "Time,Cell,QCI,Volume"),
    "unlabelled parts": ("{t},c{n},0\n{t},c{n},{load}", "Time,Cell,Volume"),
}  # fmt: skip


@pytest.mark.parametrize("layout", EXPORTS)
def test_export_yields_same_series(layout):
    frame = to_frame(read_loads(write_file("load.csv", format_rows(*EXPORTS[layout]))))
    assert frame.to_dict("list") == {"c1": LOADS[:, 0].tolist(), "c2": LOADS[:, 1].tolist()}
    assert list(frame.index.tz_localize(None)) == list(TIMES)


@pytest.mark.parametrize("marker", ["NIL", "/0", "#DIV/0!", "--", "\\N", "N/A"])
def test_marker_is_gap(marker):
    text = format_rows("{t},c{n},{load}", "time,cell,value").replace(",5.0", f",{marker}")
    loads = read_loads(write_file("load.csv", text)).values
    np.testing.assert_array_equal(loads, np.where(LOADS == 5, np.nan, LOADS))


def test_single_invalid_time_is_skipped_and_frequent_ones_are_rejected():
    text = format_rows("{t},c{n},{load}", "time,cell,value")
    series = read_loads(write_file("load.csv", text + ",c1,7"))
    np.testing.assert_array_equal(series.values, LOADS)
    assert find_diagnostics(series, DiagnosticCode.ROWS_SKIPPED)
    with expect_input_error(ErrorCode.MISSING_VALUE, key="time", line=98):
        read_loads(write_file("load.csv", text + ",c1,7\n" * 5))


@pytest.mark.parametrize("columns", [{}, {"cell": "Cell ID"}, {"cell": "RNC+Cell ID"}])
def test_cell_id_is_qualified_by_its_controller(columns):
    path = write_file("load.csv", format_rows("{t},R{n},101,{load}", "Time,RNC,Cell ID,Traffic"))
    series = read_loads(path, columns=columns)
    assert (series.cells, series.values.tolist()) == (["R1|101", "R2|101"], LOADS.tolist())


def test_unknown_column_that_distinguishes_rows_must_be_named():
    path = write_file("load.csv", format_rows("{t},R{n},101,{load}", "Time,Zone,Cell,Traffic"))
    with expect_input_error(ErrorCode.DUPLICATE_VALUE, mentions=["cell=NAME+Cell", "'Zone'"]):
        read_loads(path)
    np.testing.assert_array_equal(read_loads(path, columns={"cell": "Zone+Cell"}).values, LOADS)
    summed = read_loads(path, columns={"part": "Zone"})
    np.testing.assert_array_equal(summed.values[:, 0], LOADS.sum(axis=1))


def test_named_cell_that_moves_to_other_controller_stays_one_cell():
    text = format_rows("{t},R{t.day},c{n},{load}", "Time,RNC,Cell Name,Traffic")
    assert read_loads(write_file("load.csv", text)).cells == ["c1", "c2"]


def test_site_as_cell_sums_its_cells():
    path = write_file("load.csv", format_rows("{t},S,c{n},{load}", "Time,Site,Cell,Traffic"))
    loads = read_loads(path, columns={"cell": "Site"}).values
    np.testing.assert_array_equal(loads[:, 0], LOADS.sum(axis=1))


def test_several_load_columns_require_choice():
    path = write_file("load.csv", format_rows("{t},c{n},{load},1", "Time,Cell,DL (GB),UL (GB)"))
    with expect_input_error(ErrorCode.AMBIGUOUS_COLUMN, mentions=["DL (GB)", "UL (GB)"]):
        read_loads(path)
    loads = read_loads(path, columns={"value": "DL (GB)+UL (GB)"}).values
    np.testing.assert_array_equal(loads, LOADS + 1)


def test_note_names_used_and_ignored_columns():
    text = format_rows("{t:%F},{t.hour},côte {n},{load},1", "Date,Hour,Cell,Traffic,Users")
    Path("load.csv").write_text(text, "cp1252")
    with expect_input_error(ErrorCode.INVALID_ENCODING):
        read_loads("load.csv")
    series = read_loads("load.csv", encoding="cp1252")
    assert series.cells == ["côte 1", "côte 2"]
    [note] = find_diagnostics(series, DiagnosticCode.INPUT_FORMAT)
    assert all(text in note.message for text in ("Date + Hour", "ISO", "= Traffic", ": Users"))


def test_unit_in_name_of_time_column_is_obeyed():
    frame = pd.DataFrame({"a": [1, 2, 3], "Time (ms)": [0, 3_600_000, 7_200_000]})
    assert read_loads(frame).values[:, 0].tolist() == [1, 2, 3]


def test_wide_table_has_cells_named_like_ids_and_ignores_remarks():
    frame = pd.DataFrame(LOADS.astype(int), TIMES, ["NE", "City"]).assign(Remarks="checked")
    series = read_loads(write_file("load.csv", frame.to_csv()))
    assert (series.cells, series.values.tolist()) == (["NE", "City"], LOADS.tolist())


def test_spreadsheet_day_numbers_are_rejected_at_first_row():
    path = write_file("load.csv", format_rows("460{t.day},{t.hour},{n},1", "Date,Hour,Cell,Load"))
    with expect_input_error(ErrorCode.AMBIGUOUS_VALUE, key="time", line=2):
        read_loads(path)


def write_loads(name, rows, cell_index):
    Path(name).parent.mkdir(exist_ok=True)
    loads = pd.Series(LOADS[:, cell_index], TIMES.rename("Time"), name="Traffic")[rows]
    loads.to_csv(name, date_format="%m/%d/%Y %H:%M")


@pytest.mark.parametrize(
    "template", ["{part}_{cell}.csv", "{cell}-2026-03-{day}.csv.gz", "{cell}/{part}.csv"]
)
def test_files_name_their_cells(template):
    for index, cell in enumerate("ab"):  # Only the second day determines the order of the dates.
        write_loads(template.format(cell=cell, part="train", day=12), slice(24), index)
        write_loads(template.format(cell=cell, part="test", day=13), slice(24, 48), index)
    write_file("README.txt", "Loads by cell")
    for source, cell_from in [(".", None), ("**/*.csv*", "folder" if "/" in template else "file")]:
        series = read_loads(source, cell_from=cell_from)
        assert (series.cells, series.values.tolist()) == (["a", "b"], LOADS.tolist())


def test_scenario_lists_nested_files_of_directory():
    for index, cell in enumerate("ab"):
        write_loads(f"{cell}/loads.csv", slice(48), index)
    scenario, _ = load_scenario({"workload": {"kind": "zipf", "load": "."}})
    settings = scenario.workload.load
    assert [path.parent.name for path in settings.path] == ["a", "b"]
    assert read_configured_series(settings, "load", settings.period, "period").cells == ["a", "b"]


def test_overlapping_exports_count_once_and_keep_complete_interval():
    write_loads("new.csv", slice(20, 48), 0)
    write_loads("old.csv", slice(30), 0)
    write_file("old.csv", Path("old.csv").read_text().replace(",59.0", ",12"))
    series = read_loads("*.csv")
    assert series.values[:, 0].tolist() == LOADS[:, 0].tolist()
    [copies] = find_diagnostics(series, DiagnosticCode.DUPLICATE_READINGS)
    assert ": 9 " in copies.message
    assert find_diagnostics(series, DiagnosticCode.READINGS_REVISED)


def test_files_that_share_cell_ids_require_cell_from():
    for name, load in [("a", "{load}"), ("b", "{half}")]:
        write_file(f"{name}.csv", format_rows("{t},{n}," + load, "time,cell,value"))
    with expect_input_error(ErrorCode.DUPLICATE_VALUE, mentions="--cell-from"):
        read_loads("*.csv")
    assert read_loads("*.csv", cell_from="file").cells == ["a|1", "a|2", "b|1", "b|2"]


@pytest.mark.parametrize(
    ("day", "repeated_loads", "expected", "code"),
    [
        ("2026-03-02", [60, 40], 100, DiagnosticCode.READINGS_SUMMED),
        ("2026-03-02", [60, 60], 60, DiagnosticCode.DUPLICATE_READINGS),
        ("2026-10-25", [60, 40], 50, DiagnosticCode.REPEATED_HOUR_AVERAGED),
    ],
)
def test_repeated_time_is_summed_dropped_or_averaged(day, repeated_loads, expected, code):
    times = pd.Timestamp(day) + pd.to_timedelta([0, 1, 2, 2, 3], "h")
    series = read_loads(pd.Series([1, 2, *repeated_loads, 3], times))
    assert series.values[:, 0].tolist() == [1, 2, expected, 3]
    assert find_diagnostics(series, code)


def test_telecom_italia_hour_without_rows_is_zero_and_day_without_file_is_gap():
    for day, square_hours in [(1, [(1, 0), (2, 0), (1, 1), (1, 5)]), (3, [(1, 23)])]:
        start_ms = pd.Timestamp(f"2013-11-0{day}", tz="Europe/Rome").value // 10**6
        rows = (
            f"{square}\t{start_ms + hour * 3_600_000}\t39\t\t\t\t\t7\n"
            for square, hour in square_hours
        )
        write_file(f"mi-{day}.txt", "".join(rows))
    series = read_loads("mi-*.txt")
    expected = np.zeros((72, 2))
    expected[24:48], expected[[0, 0, 1, 5, 71], [0, 1, 0, 0, 0]] = np.nan, 7
    np.testing.assert_array_equal(series.values, expected)
    np.testing.assert_array_equal(series.is_measured, ~np.isnan(expected))


@pytest.mark.parametrize(
    "name",
    [
        *("report.zip", "units_row.csv", "date_and_hour.csv", "two_column_cell.csv"),
        *("loads.xlsx", "file_per_cell"),
    ],
)
def test_alternating_loads_have_known_error(name, public_data):
    """The loads alternate by 40 around means of 120 and 220."""
    path = public_data(f"../cases/series/{name}")
    results = edgesim.forecast(path, "last")
    assert results["nrmse_mean"].tolist() == pytest.approx([40 / 120, 40 / 220], abs=0.003)
