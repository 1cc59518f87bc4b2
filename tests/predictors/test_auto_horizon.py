"""The forecasts of `auto` under a horizon."""

import numpy as np
import pandas as pd
import pytest

import edgesim
from tests.support.load_series import MONDAY, make_daily_loads

pytestmark = pytest.mark.usefixtures("single_thread")


def compute_weekly_loads(times):
    hours = times.hour + times.minute / 60
    profile = 100 + 60 * np.sin(2 * np.pi * hours / 24) + 80 * (times.hour == 20)
    return pd.Series(profile * np.where(times.day_of_week >= 5, 0.4, 1), times, name="a")


@pytest.mark.parametrize(
    ("start", "period", "timezone"),
    [
        (MONDAY, "1h", None),
        ("2024-01-03 13:00", "15min", None),
        ("2024-03-12", "1h", "Europe/Rome"),
        ("2024-10-14", "1h", "Europe/Rome"),
    ],
)
def test_weekly_pattern_is_continued(start, period, timezone):
    times = pd.date_range(
        start, pd.Timestamp(start) + pd.Timedelta(days=15), freq=period, tz=timezone
    )
    results = edgesim.forecast(
        compute_weekly_loads(times), "auto", "14 d", period=period, horizon="40 d"
    )
    future = results.future.set_index("time")
    np.testing.assert_allclose(future["predicted"], compute_weekly_loads(future.index), rtol=0.05)


def test_significant_growth_is_extrapolated():
    times = pd.date_range(MONDAY, periods=16 * 7, freq="D")
    noise = np.random.default_rng(1).lognormal(0, 0.01, (len(times), 2))
    growth = np.outer(np.arange(len(times)) - len(times), [np.log(2) / 364, 0])
    loads = pd.DataFrame(100 * np.exp(growth) * noise, times, ["growing", "flat"])
    results = edgesim.forecast(loads, "auto", "110 d", period="1 d", horizon="364 d")
    by_cell = results.future.assign(width=lambda rows: rows["high"] - rows["low"]).groupby("cell")
    assert by_cell["predicted"].last().to_dict() == pytest.approx(
        {"growing": 200, "flat": 100}, 0.04
    )
    assert (by_cell["width"].last() > 1.3 * by_cell["width"].first()).all()


def test_forecast_of_skewed_loads_is_near_their_mean():
    rng, times = np.random.default_rng(1), pd.date_range(MONDAY, periods=21 * 24, freq="h")
    loads = {
        "bursty": rng.lognormal(-0.5, 1, len(times)),
        "sparse": 5 * rng.poisson(0.2, len(times)),
    }
    future = edgesim.forecast(pd.DataFrame(loads, times), "auto", "21 d", horizon="7 d").future
    np.testing.assert_allclose(future.groupby("cell")["predicted"].mean(), 1, rtol=0.3)


def test_constant_and_negative_loads():
    loads = make_daily_loads(cells="a").assign(zero=0, constant=7.5)
    future = edgesim.forecast(loads.assign(a=loads["a"] - 120), "auto", horizon="1 d").future
    by_cell = future.set_index("cell")[["predicted", "low", "high"]]
    assert by_cell.loc["zero"].eq(0).all(axis=None)
    assert by_cell.loc["constant"].eq(7.5).all(axis=None)
    assert by_cell.loc["a", "predicted"].mean() == pytest.approx(-20, abs=3)


@pytest.mark.parametrize(
    ("history", "horizon", "chronos_error"), [("7d", "24h", 0.155), ("14d", "7d", 0.174)]
)
def test_error_on_milan_is_near_that_of_chronos_2(public_data, history, horizon, chronos_error):
    path = public_data("milan/new_cells.csv")
    auto, seasonal = edgesim.forecast(
        path, ["auto", "seasonal"], history, horizon=horizon
    ).summary.itertuples()
    assert auto.nrmse_mean < 1.08 * chronos_error
    assert 0.87 <= auto.coverage <= 0.93
    assert round(seasonal.nrmse_mean, 3) == {"24h": 0.223, "7d": 0.239}[horizon]
