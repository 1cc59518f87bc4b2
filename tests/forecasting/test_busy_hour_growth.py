"""Busy hours, growth trends, link capacities and threshold dates."""

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.common.errors import ErrorCode
from edgesim.common.growth_trend import fit_growth_trend
from tests.support.load_series import MONDAY, make_daily_loads

LAST_DATE = MONDAY + pd.Timedelta(days=27)


def make_growing_loads(growths, frequency="h"):
    """Return four weeks whose working days' busy hour is on a trend to 100 on `LAST_DATE`."""
    times = pd.date_range(
        MONDAY, periods=28 * pd.Timedelta("1D") // pd.Timedelta(1, frequency), freq=frequency
    )
    years = (times.normalize() - LAST_DATE).days.to_numpy() / 365.25
    profile = np.where(times.hour == 20, 100, 30) * np.where(times.day_of_week >= 5, 0.5, 1)
    return pd.DataFrame(
        {cell: profile * (1 + rate) ** years for cell, rate in growths.items()}, times
    )


def forecast_thresholds(loads, **options):
    return edgesim.forecast(loads, "last", "27 d", **options)


def test_busy_hour_is_the_highest_60_minutes_of_each_complete_day():
    loads = pd.Series(1.0, pd.date_range(MONDAY, periods=8 * 96 + 40, freq="15min"), name="a")
    loads["2024-01-02 09:00"] = 10  # The highest step, but not the highest hour.
    loads["2024-01-02 18:30":"2024-01-02 19:15"] = 5
    loads["2024-01-03 12:00":"2024-01-03 20:00"] = np.nan
    table = edgesim.forecast(loads, "last", period="15 min", growth=0).busy_hours
    assert table["time"].dt.day.tolist() == [1, 2, 4, 5, 6, 7, 8]
    assert table.loc[1].tolist() == ["a", pd.Timestamp("2024-01-02 18:30"), 5]


def test_threshold_dates_match_a_hand_calculation():
    growths = {"flat": 0, "slow": 0.3, "fast": 1.0, "full": 0.3, "unlisted": 0.3}
    capacities = {"flat": 200, "slow": 200, "fast": 200, "full": 120, "absent": 1}
    results = forecast_thresholds(make_growing_loads(growths), capacity=capacities)
    np.testing.assert_allclose(results.growth["growth"], list(growths.values()), atol=1e-6)
    np.testing.assert_allclose(results.growth["load"], 100)
    table = results.thresholds.set_index("cell")
    assert list(table["status"].items()) == [
        *[("full", "exceeded"), ("fast", "expected"), ("slow", "expected")],
        *[("flat", "unlikely"), ("unlisted", "unknown")],
    ]
    # From 100 to 160 takes 365.25·ln(1.6) / ln(1 + growth) days.
    assert (table["date"] - LAST_DATE).dt.days.dropna().tolist() == [0, 248, 655]
    assert table.loc["slow", "utilisation"] == pytest.approx(0.5)
    assert DiagnosticCode.CELLS_WITHOUT_CAPACITY in [note.code for note in results.diagnostics]


def test_given_growth_needs_one_week():
    loads = make_growing_loads({"a": 0.3}).iloc[-8 * 24 :]
    estimated = edgesim.forecast(loads, "last", capacity=200)
    assert estimated.thresholds["status"].tolist() == ["unknown"]
    assert DiagnosticCode.CELLS_WITHOUT_TREND in [note.code for note in estimated.diagnostics]
    row = edgesim.forecast(
        loads, "last", capacity=200, threshold="65%", growth="30%"
    ).thresholds.loc[0]
    assert row["status"] == "expected"
    assert (row["date"] - LAST_DATE).days == pytest.approx(365, abs=3)


@pytest.mark.parametrize("walk_deviation", [0, 0.03])
def test_trend_intervals_cover_the_future_level(walk_deviation):
    rng, weeks = np.random.default_rng(1), np.arange(-19, 27)
    levels = 0.005 * weeks[:, None] + rng.normal(0, walk_deviation, (len(weeks), 2000)).cumsum(0)
    trend = fit_growth_trend(levels[:20] + rng.normal(0, 0.03, (20, 2000)), 3)
    margins = trend.compute_critical_values(0.9) * trend.compute_variances(weeks[-1:])[0] ** 0.5
    assert trend.growth.mean() == pytest.approx(0.005, abs=0.0005)
    assert (np.abs(trend.level + 26 * trend.growth - levels[-1]) < margins).mean() > 0.83


@pytest.mark.parametrize(
    ("frequency", "options", "utilisation"),
    [
        ("h", {"capacity": "1 Gbit/s", "unit": "GB"}, 800 / 3600),
        ("min", {"capacity": "1 Gbit/s", "unit": "MB"}, 60 * 0.8 / 3600),
        ("min", {"capacity": "1Gbps", "unit": "Mbit/s"}, 0.1),
        ("min", {"capacity": 400}, 0.25),
        ("min", {"capacity": "4e2", "period": "10 min"}, 0.25),
    ],
)
def test_capacity_is_converted_to_the_unit_of_the_readings(frequency, options, utilisation):
    results = forecast_thresholds(make_growing_loads({"a": 0}, frequency), **options)
    assert results.thresholds["utilisation"].tolist() == pytest.approx([utilisation])


@pytest.mark.parametrize(
    "text",
    [
        "cell,capacity\n007,200 Mbit/s\nb,0.5 Gbit/s\n",
        "\ufeffCapacity;Cell ID\r\n500,0;b\r\n200,0;007\r\n",
    ],
)
def test_capacity_file(tmp_path, text):
    (path := tmp_path / "links.csv").write_bytes(text.encode())
    results = forecast_thresholds(
        make_growing_loads({"007": 0, "b": 0}), capacity=path, unit="Mbps"
    )
    rates_bps = results.thresholds.set_index("cell")["capacity_bps"]
    assert rates_bps.to_dict() == pytest.approx({"007": 2e8, "b": 5e8})


@pytest.mark.parametrize(
    ("options", "key", "code"),
    [
        ({"capacity": "1 Gbit/s"}, "capacity", ErrorCode.MISSING_VALUE),
        ({"capacity": "1 GB", "unit": "B"}, "capacity", ErrorCode.INVALID_UNIT),
        ({"capacity": 0}, "capacity", ErrorCode.INVALID_VALUE),
        ({"capacity": {"a": -1}}, "capacity", ErrorCode.INVALID_VALUE),
        ({"capacity": {"other": 1}}, "cell", ErrorCode.UNKNOWN_NAME),
        ({"capacity": pd.Series([1, 2], ["a", "a"])}, "cell", ErrorCode.DUPLICATE_VALUE),
        ({"capacity": 1, "unit": "erlang"}, "unit", ErrorCode.INVALID_UNIT),
        ({"capacity": 1, "threshold": 80}, "threshold", ErrorCode.INVALID_VALUE),
        ({"threshold": 0.8}, "threshold", ErrorCode.CONFLICTING_SETTINGS),
        ({"growth": 30}, "growth", ErrorCode.INVALID_VALUE),
    ],
)
def test_invalid_argument_is_rejected(options, key, code):
    with pytest.raises(edgesim.InputError) as error:
        edgesim.forecast(make_daily_loads(), "last", **options)
    assert (error.value.key, error.value.code) == (key, code)


def test_word_among_plain_capacities_is_reported_on_its_line(tmp_path):
    (path := tmp_path / "links.csv").write_text("cell,capacity\na,400\nb,unknown\n")
    with pytest.raises(edgesim.InputError) as error:
        edgesim.forecast(make_daily_loads(), "last", capacity=path)
    assert error.value.line == 3
