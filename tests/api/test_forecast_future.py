"""The files, the report and the terminal output of a forecast of the future."""

import pandas as pd
import pytest

import edgesim
from edgesim.results.forecast_data import OPTIONAL_TABLES
from tests.support.helpers import invoke_cli
from tests.support.load_series import make_daily_loads

pytestmark = pytest.mark.usefixtures("single_thread")


def test_command_saves_tables_that_load_as_the_function_returns_them(tmp_path):
    path, directory = tmp_path / "loads.csv", tmp_path / "out"
    make_daily_loads(days=22, cells=["<b>=a"], start="2024-03-08", tz="UTC").to_csv(path)
    options = {"history": "20d", "horizon": "1d", "timezone": "Europe/Rome", "growth": "30%"}
    options |= {"capacity": "250Mbit/s", "unit": "Mbit/s"}
    arguments = [f"--{key}={value}" for key, value in options.items()]
    result = invoke_cli("forecast", path, "--model=auto", *arguments, "--out", directory)
    assert result.exit_code == 0
    expected, loaded = edgesim.forecast(path, "auto", **options), edgesim.load(directory)
    for name in ("predictions", *OPTIONAL_TABLES):
        assert len(getattr(loaded, name))
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(expected, name))
    date, page = loaded.thresholds.loc[0, "date"], (directory / "report.html").read_text()
    assert f"{date.day} {date:%b %Y}" in result.output
    assert f"{date.day} {date:%b %Y}" in page.partition("</p>")[0]
    assert "<b>" not in page
    assert all(f'id="{name}"' in page for name in ("growth", "future", "errors-by-lead"))


def test_one_week_gives_a_future_without_a_backtest(tmp_path):
    edgesim.forecast(make_daily_loads(days=7, cells="a"), "seasonal", horizon="1 h", out=tmp_path)
    loaded = edgesim.load(tmp_path)
    assert (len(loaded), len(loaded.future), len(loaded.thresholds)) == (0, 1, 0)
    assert not (tmp_path / "thresholds.csv").exists()
