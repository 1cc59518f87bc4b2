"""The forecaster `auto`, on loads whose optimal forecast is known."""

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.plugins import load_history
from edgesim.predictors.forecasters import day_windows, regressors
from tests.support.load_series import MONDAY, create_forecast_driver, make_daily_loads, to_loads


def build_expected_loads(cell_count, day_count=10, period="h"):
    """Return loads with a daily peak, and lower at weekends."""
    end = MONDAY + pd.Timedelta(days=day_count)
    times = pd.date_range(MONDAY, end, freq=period, inclusive="left")
    hours = (times.hour + times.minute / 60).to_numpy()[:, None] + np.arange(cell_count) / 2
    weekend_factors = np.where(times.day_of_week >= 5, 0.6, 1)[:, None]
    return pd.DataFrame(np.exp(np.sin(hours * np.pi / 12)) * weekend_factors, times)


def compute_relative_rmse(results, expected_loads):
    """Return the RMSE relative to that of the true expectation, which is optimal."""
    rows = results.predictions
    optimal = expected_loads.iloc[-len(rows) // expected_loads.shape[1] :].to_numpy().T.ravel()
    squared_error = ((rows["predicted"] - rows["actual"]) ** 2).sum()
    return np.sqrt(squared_error / ((optimal - rows["actual"]) ** 2).sum())


def get_local_times_s(frame):
    return frame.index.tz_localize(None).as_unit("s").astype("int64").to_numpy(float)


@pytest.mark.parametrize(
    ("rate", "cell_count", "period"),
    [(50, 8, "1h"), (0.5, 8, "1h"), (50, 1, "1h"), (20, 2, "20min")],
)
def test_error_on_poisson_counts_is_near_that_of_the_true_rate(rate, cell_count, period):
    expected = rate * build_expected_loads(cell_count, 14 if period == "1h" else 10, period)
    counts = pd.DataFrame(np.random.default_rng(0).poisson(expected), expected.index)
    results = edgesim.forecast(counts, "auto", period=period)
    limit = 1.25 if cell_count > 1 else 1.45  # One cell gives few training samples.
    assert 0.98 < compute_relative_rmse(results, expected) < limit
    means = results.predictions[["predicted", "actual"]].mean()
    assert means["predicted"] == pytest.approx(means["actual"], rel=0.08)


def test_forecast_uses_the_past_but_not_the_present_of_other_cells():
    rng, profile = np.random.default_rng(0), build_expected_loads(12)
    common_factor = np.exp(np.convolve(rng.normal(0, 0.1, 279), 0.9 ** np.arange(40), "valid"))
    loads = profile.mul(common_factor, axis=0) * rng.lognormal(0, 0.15, profile.shape)
    joint = edgesim.forecast(loads, "auto")
    assert joint["nrmse_mean"][0] < edgesim.forecast(loads[[0]], "auto")["nrmse_mean"][0]
    loads.iloc[200:, 1:] *= 3
    changed = edgesim.forecast(loads, "auto").predictions
    is_equal = (changed == joint.predictions)[["predicted", "low", "high"]][:72]
    assert is_equal[:33].all(axis=None)
    assert not is_equal.iloc[33].any()


@pytest.mark.parametrize("timezone", [None, "Europe/Rome"])
@pytest.mark.parametrize("step", [30, 100, 191])
def test_training_inputs_do_not_depend_on_their_target(step, timezone):
    frame = make_daily_loads(8, "ab", "2024-03-27", tz=timezone)
    times_s = get_local_times_s(frame)
    loads = load_history.build_loads(frame.to_numpy(), np.r_[times_s, times_s[-1] + 3600], 3600)
    before = regressors.compute_inputs(loads, np.array([step]))
    loads.values.base[step] *= 9
    after = regressors.compute_inputs(loads, np.array([step]))
    for actual, expected in zip(after, before, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_reference_days_follow_the_local_clock():
    frame = make_daily_loads(6, "a", "2024-03-27", noise=0, tz="Europe/Rome")
    loads = load_history.build_loads(frame.to_numpy()[:-1], get_local_times_s(frame), 3600)
    windows = day_windows.gather_windows(loads, np.array([len(loads)]), slice(None))
    at_target = windows.scale.inverse_transform(windows.references[:, day_windows.LEAD_COUNT])
    np.testing.assert_allclose(at_target, frame["a"].iloc[-1], 1e-5)


def test_regressors_are_independent_of_the_block_size(monkeypatch):
    loads, steps = to_loads(make_daily_loads(4, "abcde")), np.array([40, 70, 96])
    expected = regressors.compute_inputs(loads, steps).regressors
    monkeypatch.setattr(regressors, "_BLOCK_SIZE", 2)
    actual = regressors.compute_inputs(loads, steps).regressors
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("factor", [1e-60, 1e60])
def test_error_is_independent_of_the_unit_of_load(factor):
    expected = edgesim.forecast(make_daily_loads(), "auto")["nrmse_mean"]
    actual = edgesim.forecast(make_daily_loads() * factor, "auto")["nrmse_mean"]
    np.testing.assert_allclose(actual, expected, rtol=1e-3)


def test_forecast_tolerates_spikes_and_negative_loads():
    frame = make_daily_loads(9, "abc") - [0, 0, 100]
    frame.iloc[[60, 175], 0] = 5000
    rows = edgesim.forecast(frame, "auto").predictions.set_index(["cell", "time"])
    errors = (rows["predicted"] - rows["actual"]).abs()
    assert errors["a"].drop(frame.index[175:179]).mean() < 25
    assert errors[["b", "c"]].mean() < 6  # The noise alone gives 4.


def test_forecast_tolerates_a_counter_overflow_in_the_history():
    frame = make_daily_loads(9, "abc")
    baseline_error = edgesim.forecast(frame, "auto")["nrmse_mean"].mean()
    frame.iloc[100] = 2**32
    assert edgesim.forecast(frame, "auto")["nrmse_mean"].mean() < 1.6 * baseline_error


def test_forecast_tracks_a_level_shift():
    frame = make_daily_loads(8, "ab")
    frame.iloc[172:, 0] *= 3
    rows = edgesim.forecast(frame, "auto").predictions[6:24]
    assert (rows["predicted"] / rows["actual"]).mean() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("period", ["6 h", "1 d"])
def test_forecast_is_accurate_with_long_periods(period):
    frame = make_daily_loads(35, "abc", noise=1)
    assert edgesim.forecast(frame, "auto", period=period)["nrmse_mean"].max() < 0.015


def test_new_cell_takes_the_change_of_other_cells_and_reports_the_fallback():
    frame = make_daily_loads(4, "a", noise=0).assign(b=lambda table: table["a"] / 2)
    frame.iloc[:60, 1] = np.nan
    driver, fallbacks = create_forecast_driver("auto", 2), []
    for step, row in enumerate(frame.to_numpy()):
        driver.fit_cells(driver.get_due_cells())
        forecast, bounds = driver.predict_loads(), driver.predict_interval(0.9)
        fallbacks.append(driver.get_fallbacks().get(1))
        if step == 70:
            assert forecast[1] == pytest.approx(row[1], rel=0.03)
            assert np.isnan(bounds).tolist() == [[False, True]] * 2
        driver.append_observation(row)
    assert fallbacks == [None] * 61 + ["the other cells' median change"] * 29 + [None] * 6


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_interval_coverage_matches_its_level_when_the_noise_grows(level):
    frame = pd.concat(
        [make_daily_loads(7, "abcdef"), make_daily_loads(7, "abcdef", "2024-01-08", noise=15)]
    )
    results = edgesim.forecast(frame, "auto", level=level)
    rows = results.predictions
    assert results["coverage"].mean() == pytest.approx(level, abs=0.04)
    assert rows["predicted"].between(rows["low"], rows["high"]).all()


def test_auto_beats_last_as_the_forecaster_of_a_policy():
    results = edgesim.run(
        {
            "duration": "3 d",
            "warmup": "2 d",
            "replications": 1,
            "network": {"cells": 2, "cache": "100 MB"},
            "workload": {"kind": "shot-noise", "items": 2000, "rate": "0.2/s", "size": "1 MB"},
            "forecast": {"refresh": "1 d"},
            "forecasters": ["last"],
            "policies": [{"use": "ewma", "forecaster": "auto"}],
        }
    )
    means = results.forecasts.groupby("model")[["nrmse_mean", "coverage"]].mean()
    assert results.runs["status"].tolist() == ["ok"]
    assert means.loc["auto", "nrmse_mean"] < means.loc["last", "nrmse_mean"]
    assert means["coverage"].isna().to_dict() == {"auto": False, "last": True}


def test_multi_step_forecast_reproduces_the_daily_profile():
    frame, driver = make_daily_loads(8, noise=1), create_forecast_driver("auto", 2)
    for row in frame.to_numpy()[:168]:
        driver.append_observation(row)
        driver.fit_cells(driver.get_due_cells())
    np.testing.assert_allclose(driver.predict_horizon(24), frame[168:], atol=5)
