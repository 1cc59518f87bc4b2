"""`edgesim forecast`: its inputs, scores and output files."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim import report
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.common.errors import ErrorCode
from edgesim.plugins import load_history
from tests.support.helpers import (
    SMALL_ZIPF_SCENARIO,
    assert_cli_error,
    expect_input_error,
    find_diagnostics,
    invoke_cli,
    write_file,
)
from tests.support.load_series import MONDAY, make_daily_loads, read_loads

WIDE_LOADS = make_daily_loads(14, ["007", "b"])
LONG_LOADS = WIDE_LOADS.melt(var_name="cell", ignore_index=False).reset_index()


def test_scores_match_a_hand_calculation():
    frame = make_daily_loads(7 + 4 / 24, "a").assign(a=[*[1.0] * 167, 2, 4, 8, 4, 4])
    results = edgesim.forecast(frame, "last")
    rmse = math.sqrt((4 + 16 + 16 + 0) / 4)
    assert results.to_numpy().tolist() == [["last", "a", rmse / 5, rmse / 4, 2.5]]
    assert results.predictions["predicted"].tolist() == [2, 4, 8, 4]
    assert results.predictions["time"].tolist() == list(frame.index[168:])


def test_summary_pairs_models_by_cell():
    results = edgesim.forecast(make_daily_loads(9, "abcd"), ["last", "seasonal"])
    last, seasonal = results["nrmse_mean"].to_numpy().reshape(2, 4)
    row = results.summary.iloc[0]
    assert row["behind"] == pytest.approx((last - seasonal).mean())
    assert row["margin"] == pytest.approx(3.1824 * (last - seasonal).std(ddof=1) / 2, rel=1e-4)


def test_period_with_missing_readings_is_estimated_and_not_scored():
    times = pd.date_range(MONDAY, periods=170 * 6 + 1, freq="10min", name="time")
    frame = pd.DataFrame({"a": 2.0}, times).drop(times[169 * 6 + 2])
    series = read_loads(frame)
    np.testing.assert_array_equal(series.values[168:, 0], [12, 12])
    assert edgesim.forecast(frame, "last").predictions["time"].tolist() == [times[168 * 6]]


@pytest.mark.parametrize("missing_marker", ["", "NA", "nan", "#N/A", "-", None])
def test_gap_is_imputed_from_the_previous_day_and_not_scored(missing_marker):
    frame = WIDE_LOADS[["b"]].astype(object)
    frame.iloc[[3, 200, 201]] = missing_marker
    path = write_file("load.csv", (frame.dropna() if missing_marker is None else frame).to_csv())
    results = edgesim.forecast(path, "last")
    rows = results.predictions.set_index("time")
    assert list(rows.index) == list(WIDE_LOADS.index[168:].drop(WIDE_LOADS.index[200:202]))
    assert rows.loc[WIDE_LOADS.index[202], "predicted"] == WIDE_LOADS["b"].iloc[201 - 24]
    [diagnostic] = find_diagnostics(results, DiagnosticCode.LOADS_IMPUTED)
    assert "3 of 336" in diagnostic.message


def test_history_is_per_cell_and_a_short_cell_is_skipped():
    frame = make_daily_loads(10, "abc")
    frame.iloc[:30, 1] = frame.iloc[:100, 2] = np.nan
    results = edgesim.forecast(frame, "linear")
    first_times = results.predictions.groupby("cell")["time"].min()
    assert first_times.to_dict() == {"a": frame.index[168], "b": frame.index[198]}
    [diagnostic] = find_diagnostics(results, DiagnosticCode.CELLS_NOT_SCORED)
    assert "'c'" in diagnostic.message


@pytest.mark.parametrize("start", ["2024-03-21", "2024-10-17"])
@pytest.mark.parametrize("time_style", ["zone", "offsets", "utc", "wall clock"])
def test_season_follows_local_time_across_a_daylight_saving_change(start, time_style):
    frame = make_daily_loads(14, "a", start, noise=0, tz="Europe/Rome")
    source, options = frame, {}
    if time_style == "utc":
        source, options = frame.tz_convert("UTC"), {"timezone": "Europe/Rome"}
    elif time_style != "zone":
        source = write_file(
            "load.csv", (frame if time_style == "offsets" else frame.tz_localize(None)).to_csv()
        )
    rows = edgesim.forecast(source, "seasonal", **options).predictions
    assert rows["predicted"].equals(rows["actual"])  # The load follows the local hour.
    times = frame.index[168:]
    assert list(rows["time"]) == list(
        times.tz_localize(None).unique() if " " in time_style else times
    )


def test_step_numbers_as_times_start_on_a_monday():
    path = write_file("load.csv", WIDE_LOADS.reset_index(drop=True).rename_axis("hour").to_csv())
    assert_cli_error(
        invoke_cli("forecast", path), ErrorCode.AMBIGUOUS_VALUE, ["--time-format", "steps"]
    )
    series = read_loads(path, time_format="steps")
    loads = load_history.build_loads(series.values, series.local_starts_s, series.period_s)
    np.testing.assert_array_equal(loads.values, WIDE_LOADS)
    assert loads.compute_week_offsets_s(0) == 0


WIDE_CSV = WIDE_LOADS.to_csv()
INVALID_INPUTS = [
    (WIDE_LOADS[:100].to_csv(), [], ErrorCode.INSUFFICIENT_DATA, []),
    (WIDE_CSV, ["--history", "3d"], ErrorCode.INVALID_VALUE, ["history", "'3d'"]),
    (WIDE_LOADS[:168].to_csv(), [], ErrorCode.INSUFFICIENT_DATA, ["7 d"]),
    (WIDE_LOADS[:240].to_csv(date_format="%d/%m/%Y %H:%M"), [], ErrorCode.AMBIGUOUS_VALUE, ["--time-format"]),
    (WIDE_CSV + "2024-01-15 00:00:00,1,many\n", [], ErrorCode.INVALID_VALUE, ["line 338", "'many'"]),
    (WIDE_CSV + "2024-01-15 00:00:00,inf,1\n", [], ErrorCode.INVALID_VALUE, ["line 338", "007", "'inf'"]),
    (WIDE_CSV + ",1,1\n" * 5, [], ErrorCode.MISSING_VALUE, ["line 338", "time"]),
    (WIDE_CSV + "2024-01-15 00:00:00+01:00,1,1\n", [], ErrorCode.INVALID_VALUE, ["line 338", "+01:00"]),
    (WIDE_CSV + "2204-01-15 00:00:00,1,1\n", [], ErrorCode.LIMIT_EXCEEDED, ["2204"]),
    ("", [], ErrorCode.INSUFFICIENT_DATA, ["load.csv"]),
    ("time,a\n", [], ErrorCode.INSUFFICIENT_DATA, ["load.csv"]),
    (WIDE_LOADS.to_csv(header=False), [], ErrorCode.MISSING_COLUMN, ["load.csv"]),
    (WIDE_CSV.replace("007", "b", 1), [], ErrorCode.AMBIGUOUS_COLUMN, ["'b'"]),
    (LONG_LOADS.replace("007", "a").rename(columns={"cell": "mast"}).to_csv(index=False), [], ErrorCode.AMBIGUOUS_COLUMN, ["--column cell=mast"]),
    (LONG_LOADS.replace("b", "8").rename(columns={"cell": "mast"}).to_csv(index=False), [], ErrorCode.DUPLICATE_VALUE, ["--column cell=NAME"]),
    (LONG_LOADS.rename(columns={"value": "up"}).assign(down=1).to_csv(index=False), [], ErrorCode.AMBIGUOUS_COLUMN, ["--column value=NAME"]),
    (WIDE_CSV, ["--column", "value=c"], ErrorCode.MISSING_COLUMN, ["'c'"]),
    (WIDE_LOADS[::24].to_csv(), [], ErrorCode.CONFLICTING_SETTINGS, ["--period '1 d'"]),
    (WIDE_CSV, ["--period", "7 h"], ErrorCode.INVALID_VALUE, ["period", "7 h"]),
    (WIDE_CSV, ["--timezone", "Milan"], ErrorCode.UNKNOWN_NAME, ["'Milan'"]),
    (WIDE_CSV, ["--model", "dmpt"], ErrorCode.UNKNOWN_NAME, ["'dmtp'"]),
    (WIDE_CSV, ["--model", "{use: lstm, windows: 3}"], ErrorCode.UNKNOWN_KEY, ["'window'"]),
    (WIDE_CSV, ["--model", "{use: linear, window: 0}"], ErrorCode.INVALID_VALUE, ["window", "0"]),
    (WIDE_CSV, ["--model", "last"], ErrorCode.DUPLICATE_VALUE, ["'last'"]),
    (WIDE_CSV, ["--model", "edgesim.predictors.last:Last"], ErrorCode.INVALID_PLUGIN, ["edgesim.Forecaster"]),
    (WIDE_CSV, ["--pretrain", "absent.csv"], ErrorCode.FILE_NOT_FOUND, ["absent.csv"]),
]  # fmt: skip


@pytest.mark.parametrize(
    ("text", "options", "code", "mentions"), INVALID_INPUTS, ids=range(len(INVALID_INPUTS))
)
def test_invalid_input_gives_one_error_and_no_output(text, options, code, mentions):
    result = invoke_cli(
        "forecast", write_file("load.csv", text), "--model", "last", *options, "--out", "out"
    )
    assert_cli_error(result, code, mentions)
    assert not result.stdout
    assert not Path("out").exists()


def test_pretraining_stops_at_the_first_forecast():
    lengths = []

    class PretrainingRecorder(edgesim.Forecaster):
        def pretrain(self, others):
            lengths.append(len(others))

        def predict(self, past):
            return past.values[-1]

    results = edgesim.forecast(
        WIDE_LOADS, PretrainingRecorder, pretrain=make_daily_loads(20, "x", "2023-12-30")
    )
    assert lengths == [9 * 24]
    assert find_diagnostics(results, DiagnosticCode.PRETRAINING_DATA_TRUNCATED)
    with expect_input_error(ErrorCode.INSUFFICIENT_DATA):
        edgesim.forecast(
            WIDE_LOADS, PretrainingRecorder, pretrain=make_daily_loads(20, "x", "2024-01-05")
        )


def test_result_files_escape_names():
    path = write_file("load.csv", WIDE_LOADS.set_axis(["=1+1", "<b>$x$"], axis=1).to_csv())
    models = ["--model", "last", "--model", "{use: seasonal, name: <i>week}"]
    result = invoke_cli("forecast", path, *models, "--out", "out")
    assert (result.exit_code, "<i>week" in result.output) == (0, True)
    scores, rows = (pd.read_csv(f"out/{name}.csv") for name in ("scores", "predictions"))
    assert list(scores) == ["model", "cell", "nrmse_mean", "nrmse_range", "mae"]
    assert list(rows) == ["model", "cell", "time", "actual", "predicted"]
    assert (list(scores["cell"][:2]), len(rows)) == (["'=1+1", "<b>$x$"], 4 * 168)
    page = Path("out/report.html").read_text()
    assert page.count("data:image/svg+xml") == 3
    assert [text for text in ("<i>", "http", str(Path.cwd())) if text in page] == []


def test_out_replaces_only_an_earlier_forecast():
    user_file = write_file("mine/scores.csv", "user data")
    edgesim.run(SMALL_ZIPF_SCENARIO, out="run")
    for directory, file_name in {"mine": "scores.csv", "run": "runs.csv"}.items():
        with expect_input_error(ErrorCode.OUTPUT_CONFLICT, mentions=file_name):
            edgesim.forecast(WIDE_LOADS, "last", out=directory)
    assert user_file.read_text() == "user data"
    for model in ("last", "seasonal"):
        edgesim.forecast(WIDE_LOADS[["b"]], model, out="out")
    assert pd.read_csv("out/scores.csv")["model"].tolist() == ["seasonal"]


def test_failed_model_preserves_other_models_and_earlier_results():
    write_file(
        "bad.py", "import edgesim\nclass Bad(edgesim.Forecaster):\n  def predict(self, p): 1 / 0"
    )
    path = write_file("load.csv", WIDE_LOADS[["b"]].to_csv())
    assert invoke_cli("forecast", path, "--model", "bad.py:Bad", "--out", "out").exit_code == 1
    invoke_cli("forecast", path, "--model", "seasonal", "--out", "out")
    result = invoke_cli(
        "forecast", path, "--model", "bad.py:Bad", "--model", "last", "--out", "out"
    )
    assert result.exit_code == 1
    assert "ZeroDivisionError: division by zero (bad.py, line 3)" in result.output
    for directory, model in {"out": "seasonal", "out/failed": "last"}.items():
        assert pd.read_csv(f"{directory}/scores.csv")["model"].tolist() == [model]


def test_chart_shades_the_scored_interval():
    results = edgesim.forecast(make_daily_loads(9, "a"), ["last", "auto"])
    (band,) = report.figures(results)["forecasts"].axes[0].collections
    heights, rows = band.get_paths()[0].vertices[:, 1], results.predictions
    assert (heights.min(), heights.max()) == (rows["low"].min(), rows["high"].max())
    assert not report.figures(edgesim.forecast(WIDE_LOADS, "last"))["forecasts"].axes[0].collections


def collect_pretraining_values(series, pretrain, **options):
    values = []

    class ValueRecorder(edgesim.Forecaster):
        def pretrain(self, others):
            values.append(others.values.copy())

        def predict(self, past):
            return past.values[-1]

    edgesim.forecast(series, ValueRecorder, pretrain=pretrain, **options)
    return values[0]


def format_long_csv(loads, *, date_format=None, **new_names):
    rows = loads.melt(var_name="cell", ignore_index=False).reset_index().assign(other=-1)
    return rows.rename(columns=new_names).to_csv(index=False, date_format=date_format)


OTHER_LOADS = make_daily_loads(9, "xy", "2023-12-01")
DAY_FIRST = "%d/%m/%Y %H:%M"  # Ambiguous on these dates, so it must be applied.


@pytest.mark.parametrize(
    "text",
    [
        OTHER_LOADS.to_csv(),
        OTHER_LOADS.to_csv(date_format=DAY_FIRST),
        format_long_csv(OTHER_LOADS),
        format_long_csv(OTHER_LOADS, cell="mast", value="up", other="value"),
        format_long_csv(OTHER_LOADS, date_format=DAY_FIRST, cell="mast", value="up"),
        None,
    ],
    ids=["wide", "wide, same times", "standard columns", "same columns", "same format", "frame"],
)
def test_pretraining_series_gets_only_the_options_that_it_matches(text):
    scored_text = format_long_csv(WIDE_LOADS[:180], date_format=DAY_FIRST, cell="mast", value="up")
    values = collect_pretraining_values(
        write_file("load.csv", scored_text),
        write_file("other.csv", text) if text else OTHER_LOADS,
        columns={"cell": "mast", "value": "up"},
        time_format=DAY_FIRST,
    )
    np.testing.assert_array_equal(values, OTHER_LOADS)


@pytest.mark.parametrize("time_style", ["steps", "unix", "dates"])
def test_step_format_applies_only_to_a_pretraining_series_with_step_numbers(time_style):
    steps = pd.RangeIndex(len(OTHER_LOADS), name="time")
    times = {"steps": steps, "unix": 1_701_388_800 + 3600 * steps, "dates": OTHER_LOADS.index}
    scored = WIDE_LOADS[:180].set_axis(pd.RangeIndex(10**6 // 4, 10**6 // 4 + 180, name="time"))
    path = write_file("other.csv", OTHER_LOADS.set_axis(times[time_style]).to_csv())
    values = collect_pretraining_values(scored, path, time_format="steps")
    np.testing.assert_array_equal(values, OTHER_LOADS)


def test_error_in_a_pretraining_series_is_not_hidden_by_other_columns():
    text = format_long_csv(OTHER_LOADS, value="up", other="value") + "2023-12-10,x,many,1\n"
    scored = LONG_LOADS.rename(columns={"value": "up"})
    with expect_input_error(ErrorCode.INVALID_VALUE, mentions="'many'"):
        collect_pretraining_values(
            scored,
            write_file("other.csv", text.replace("-10,", "-10 00:00:00,")),
            columns={"value": "up"},
        )


def test_pretraining_mapping_states_its_own_format_and_is_recorded():
    write_file("other.csv", format_long_csv(OTHER_LOADS, cell="mast"))
    path, pretrain = write_file("load.csv", WIDE_CSV), "{path: other.csv, columns: {cell: mast}}"
    result = invoke_cli("forecast", path, "--model", "last", "--pretrain", pretrain, "--out", "out")
    assert result.exit_code == 0
    hashes = edgesim.load("out").settings["sha256"]
    assert sorted(Path(name).name for name in hashes) == ["load.csv", "other.csv"]
