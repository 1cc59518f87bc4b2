"""The file formats and layouts of load series."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from edgesim.common.errors import ErrorCode
from edgesim.readers.tables import delimited
from tests.support.helpers import expect_input_error, write_file
from tests.support.load_series import MONDAY, make_daily_loads, read_loads, to_frame

FRAME = make_daily_loads(14, ["007", "b"])
LONG_FRAME = FRAME.melt(var_name="cell", ignore_index=False).reset_index()


FILE_VARIANTS = {
    "wide": FRAME.to_csv(),
    "long": LONG_FRAME.to_csv(index=False),
    "long, shuffled, with duplicates and row numbers": pd.concat([LONG_FRAME, LONG_FRAME[:50]]).sample(frac=1, random_state=0).to_csv(),
    "long, with other names": LONG_FRAME.set_axis(["Timestamp", "Square ID", "bytes"], axis=1).to_csv(index=False),
    "the time last": FRAME.assign(time=FRAME.index).to_csv(index=False),
    "an unnamed time column": FRAME.rename_axis(None).to_csv(),
    "a German spreadsheet": "\ufeffLoad over time;;\r\n;;\r\n" + FRAME.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y %H:%M", lineterminator="\r\n"),
    "day first": FRAME.to_csv(date_format="%d/%m/%Y %H:%M"),
    "month first": FRAME.to_csv(date_format="%m/%d/%Y %I:%M %p"),
    "a date and a time": FRAME.set_index([FRAME.index.date, FRAME.index.time]).rename_axis(["date", "time"]).to_csv(),
    "newest first, with trailing delimiters": FRAME[::-1].to_csv(sep="\t").replace("\n", "\t\n"),
}  # fmt: skip


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variant_yields_same_series(variant, monkeypatch):
    # With small batches, the dates of the first ones are ambiguous.
    monkeypatch.setattr(delimited.TextLayout, "block_bytes", 2000)
    actual = to_frame(read_loads(write_file("load.csv", FILE_VARIANTS[variant])))
    assert actual[FRAME.columns].to_numpy().tolist() == FRAME.to_numpy().tolist()
    assert list(actual.index) == list(FRAME.index)


def test_dataframe_parquet_and_compressed_parts_yield_same_series():
    FRAME.rename_axis(None).to_parquet("load.parquet")
    for index, part in enumerate([FRAME[200:], FRAME[:200]]):
        Path(f"part{index}.csv.gz").write_bytes(gzip.compress(part.to_csv().encode()))
    for source in (FRAME, FRAME.rename_axis(None), LONG_FRAME, "load.parquet", "part*.gz"):
        np.testing.assert_array_equal(read_loads(source).values, FRAME)
    assert read_loads(FRAME["b"]).cells == ["b"]
    assert read_loads(write_file("a.csv", FRAME.to_csv().replace("007", "", 1))).cells == [
        "column 2",
        "b",
    ]


def make_telecom_italia_rows(day_count):
    """Return 10-minute rows for two squares and two countries, and their hourly sums."""
    times = pd.date_range("2013-11-01", periods=day_count * 144, freq="10min", tz="Europe/Rome")
    keys = pd.MultiIndex.from_product([[1, 42], times, [0, 39]], names=["cell", "time", "country"])
    rng = np.random.default_rng(0)
    kinds = ["smsin", "smsout", "callin", "callout", "internet"]
    rows = pd.DataFrame(rng.integers(99, size=(len(keys), 5)) / 4, keys, kinds)
    rows = rows.mask(rng.random(rows.shape) < 0.3).reset_index()
    return rows, rows.groupby([rows["time"].dt.floor("h"), "cell"])[kinds].sum().unstack()


def test_telecom_italia_daily_files_are_summed_by_hour():
    rows, sums = make_telecom_italia_rows(3)
    for day, part in rows.groupby(rows["time"].dt.day):
        part = part.assign(time=part["time"].dt.as_unit("ms").astype("int64"))
        lines = part.to_csv(sep="\t", header=False, index=False).splitlines()
        lines = [line.rstrip("\t") for line in lines] if day == 2 else ["Milan", *lines, *lines[:7]]
        write_file(f"mi-{day}.txt", "\n".join(lines))
    series = read_loads("mi-*.txt")
    np.testing.assert_array_equal(series.values, sums["internet"])
    assert str(to_frame(series).index[0]) == "2013-11-01 00:00:00+01:00"
    np.testing.assert_array_equal(
        read_loads("mi-*.txt", columns={"value": "smsin"}).values, sums["smsin"]
    )
    write_file("mi-copy.txt", Path("mi-2.txt").read_text())
    with expect_input_error(ErrorCode.DUPLICATE_VALUE, mentions="mi-copy.txt"):
        read_loads("mi-*.txt")


def test_telecom_italia_kaggle_layout_is_summed_by_hour():
    rows, sums = make_telecom_italia_rows(2)
    rows = rows.assign(time=rows["time"].dt.tz_localize(None)).set_index(
        ["time", "cell", "country"]
    )
    path = write_file("mi.csv", rows.rename_axis(["datetime", "CellID", "countrycode"]).to_csv())
    np.testing.assert_array_equal(read_loads(path).values, sums["internet"])


@pytest.mark.parametrize("name", ["sms-call-internet-mi-2013-11-01", "raw_without_trailing_tabs"])
def test_published_telecom_italia_file_matches_pandas(name, public_data):
    path = public_data(f"milan/{name}.txt")
    rows = pd.read_csv(path, sep="\t", names=range(8))
    sums = rows.groupby([rows[1] // 3_600_000, 0])[7].sum().unstack()
    np.testing.assert_allclose(
        to_frame(read_loads(path))[sums.columns.astype(str)].dropna(how="all"), sums
    )


def test_irregular_readings_are_summed_without_scaling():
    times = MONDAY + pd.to_timedelta(np.random.default_rng(0).integers(10**12, size=3000), "us")
    frame = pd.DataFrame({"a": 1.0}, times)
    np.testing.assert_array_equal(read_loads(frame).values, frame.resample("h").sum())
