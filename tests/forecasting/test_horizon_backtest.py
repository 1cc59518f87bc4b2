"""`edgesim.forecast` with a horizon: the backtest, the future and their intervals."""

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.common.errors import ErrorCode
from edgesim.forecasting import horizon_backtest
from tests.support.load_series import MONDAY, SMALL_FORECASTERS, make_daily_loads

pytestmark = pytest.mark.usefixtures("single_thread")


class Increment(edgesim.Forecaster):
    def predict(self, past):
        return past.values[-1] + 1


class HourOfDay(Increment):
    """Forecasts the local hour of each step, with the bounds that its settings give."""

    def __init__(self, low=0.0, high=30.0):
        self.low, self.high = low, high

    def predict_horizon(self, past, times, _level):
        hours = np.tile(times[:, None] % 86400 / 3600, past.cells)
        return hours, np.full_like(hours, self.low), np.full_like(hours, self.high)


def get_codes(results):
    return [diagnostic.code for diagnostic in results.diagnostics]


def test_recursive_forecasts_start_at_each_midnight_and_after_the_data():
    loads = make_daily_loads(days=10.25, cells="a")["a"]
    results = edgesim.forecast(loads, Increment, horizon="2 d")
    predictions, future = results.predictions, results.future
    origins = [MONDAY + pd.Timedelta(days=day) for day in (7, 8)]
    assert predictions["origin"].unique().tolist() == origins
    assert predictions["lead"].tolist() == [*range(1, 49)] * 2
    expected = [loads.iloc[step - 1] + lead for step in (168, 192) for lead in range(1, 49)]
    np.testing.assert_allclose(predictions["predicted"], expected)
    np.testing.assert_allclose(predictions["actual"], loads[predictions["time"]])
    assert list(future) == ["model", "cell", "time", "predicted", "low", "high"]
    assert future["time"].tolist() == [*pd.date_range(loads.index[-1], periods=49, freq="h")[1:]]
    np.testing.assert_allclose(future["predicted"], loads.iloc[-1] + np.arange(1, 49))


@pytest.mark.parametrize("name", ["auto", "seasonal", "linear"])
def test_later_loads_change_no_earlier_forecast_or_interval(name):
    loads = make_daily_loads(days=9)
    changed = loads.mul(np.where(np.arange(len(loads)) >= 192, 10, 1), axis=0)
    first, second = (
        edgesim.forecast(frame, SMALL_FORECASTERS[name], horizon="1 d")
        for frame in (loads, changed)
    )
    columns = ["predicted", "low", "high"]
    pd.testing.assert_frame_equal(first.predictions[columns], second.predictions[columns])
    assert first.future[columns].notna().all(axis=None)
    assert not first.future["predicted"].equals(second.future["predicted"]) or name == "seasonal"


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_cover_their_level(level):
    loads = make_daily_loads(days=21, cells="abcdef")
    results = edgesim.forecast(loads, ["auto", "seasonal", "last"], horizon="1 d", level=level)
    np.testing.assert_allclose(results.summary["coverage"], level, atol=0.04)
    auto_error, seasonal_error, _ = results.summary["nrmse_mean"]
    assert auto_error < 0.054  # The noise alone gives 0.05.
    assert seasonal_error == pytest.approx(0.05 * 2**0.5, rel=0.05)


def test_own_horizon_forecast_follows_a_clock_change():
    loads = make_daily_loads(days=9, cells="a", start="2024-03-21", tz="Europe/Rome")
    future = edgesim.forecast(loads, HourOfDay, horizon="2 d").future
    assert future["predicted"].tolist() == future["time"].dt.hour.tolist()
    assert future["predicted"].eq(2).sum() == 1  # 31 March has no 02:00.
    assert future["low"].eq(0).all()
    assert future["high"].eq(30).all()


@pytest.mark.parametrize("settings", [{"low": 31}, {"high": np.inf}])
def test_invalid_horizon_forecast_fails_only_its_model(settings):
    with pytest.warns(UserWarning, match="predict_horizon"):
        results = edgesim.forecast(
            make_daily_loads(), [{"use": HourOfDay, **settings}, "last"], horizon="1 d"
        )
    assert len(results.problems) == 1
    assert results.future["model"].unique().tolist() == ["last"]


def test_forecaster_that_needs_a_week_gets_intervals_once_it_has_errors():
    class WeekAgo(edgesim.Forecaster):
        def predict(self, past):
            return past.values[-168]

    results = edgesim.forecast(make_daily_loads(days=9), WeekAgo, horizon="1 d")
    assert results.predictions.groupby("origin")["low"].count().tolist() == [0, 48]
    assert results.future["low"].notna().all()


def test_horizon_beyond_the_data_is_backtested_in_part():
    results = edgesim.forecast(make_daily_loads(days=11), "auto", horizon="30 d")
    assert DiagnosticCode.HORIZON_NOT_SCORED in get_codes(results)
    assert results.predictions["lead"].max() == 48
    assert len(results.future) == 2 * 30 * 24


def test_overlapping_forecasts_are_sampled(monkeypatch):
    monkeypatch.setattr(horizon_backtest, "_MAX_OVERLAPPING_STEPS", 200)
    results = edgesim.forecast(make_daily_loads(days=14), "seasonal", horizon="3 d")
    assert DiagnosticCode.ORIGINS_SAMPLED in get_codes(results)
    assert results.predictions["origin"].dt.day.unique().tolist() == [8, 10, 12]


def test_cells_that_open_late_or_close_early():
    loads = make_daily_loads(days=18, cells=["whole", "late", "new", "closed"])
    loads.iloc[:200, 1], loads.iloc[:-5, 2], loads.iloc[240:, 3] = np.nan, np.nan, np.nan
    results = edgesim.forecast(loads, "auto", horizon="1 d")
    first_origins = results.predictions.groupby("cell")["origin"].min().dt.day
    assert first_origins.to_dict() == {"whole": 8, "late": 17, "closed": 8}
    future = results.future.groupby("cell")["predicted"]
    assert set(future.groups) == {"whole", "late", "new"}
    assert future.get_group("new").eq(loads["new"].iloc[-1]).all()
    assert DiagnosticCode.CELLS_WITHOUT_FUTURE in get_codes(results)


@pytest.mark.parametrize(
    ("horizon", "code"),
    [
        ("0 h", ErrorCode.INVALID_VALUE),
        (24, ErrorCode.INVALID_UNIT),
        ("5000 d", ErrorCode.LIMIT_EXCEEDED),
    ],
)
def test_invalid_horizon_is_rejected(horizon, code):
    with pytest.raises(edgesim.InputError) as error:
        edgesim.forecast(make_daily_loads(), "last", horizon=horizon)
    assert (error.value.key, error.value.code) == ("horizon", code)
