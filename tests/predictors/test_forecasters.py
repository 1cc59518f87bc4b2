"""The built-in forecasters: against independent implementations, and for causality and accuracy."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.svm import SVR
from statsmodels.tsa.statespace.sarimax import SARIMAX

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.common.errors import ErrorCode
from edgesim.plugins.registry import BUILT_IN_FORECASTERS
from edgesim.predictors.forecasters import meta_learner
from tests.support.helpers import expect_input_error, find_diagnostics, write_file
from tests.support.load_series import (
    MONDAY,
    SMALL_FORECASTERS,
    create_forecast_driver,
    make_daily_loads,
    to_loads,
)

pytestmark = pytest.mark.usefixtures("single_thread")


@pytest.fixture
def short_meta_training(monkeypatch):
    """For tests that do not depend on the meta-learner's accuracy."""
    monkeypatch.setattr(meta_learner, "_MIN_STEPS", 2)


def compute_forecasts(frame, model, **options):
    return edgesim.forecast(frame, model, **options).predictions["predicted"].to_numpy()


def build_lag_samples(loads, window):
    windows = [loads[end - window : end] for end in range(window, len(loads))]
    return np.array(windows), loads[window:]


def build_pretraining_loads():
    return make_daily_loads(7, "xy", MONDAY - pd.Timedelta(days=7), seed=1)


def test_linear_without_a_penalty_matches_least_squares():
    frame = make_daily_loads(9, "a")
    windows, targets = build_lag_samples(frame["a"].to_numpy(), 24)
    windows = np.column_stack([windows, np.ones(len(windows))])
    weights = np.linalg.lstsq(windows[:144], targets[:144])[0]
    actual = compute_forecasts(frame, {"use": "linear", "window": 24, "ridge": 0})
    np.testing.assert_allclose(actual, windows[144:] @ weights, rtol=1e-7)


def test_svr_matches_scikit_learn():
    loads = (frame := make_daily_loads(9, "a"))["a"].to_numpy()
    low, span = loads[:168].min(), np.ptp(loads[:168])
    windows, targets = build_lag_samples((loads - low) / span, 12)
    model = SVR(C=2, epsilon=0.05, gamma=0.3).fit(windows[:156], targets[:156])
    settings = {"window": 12, "c": 2, "epsilon": 0.05, "gamma": 0.3}
    actual = compute_forecasts(frame, {"use": "svr", **settings})
    np.testing.assert_allclose(actual, low + span * model.predict(windows[156:]), rtol=1e-9)


@pytest.mark.parametrize(
    ("order", "seasonal"), [((1, 0, 1), (0, 1, 1)), ((2, 0, 0), (0, 0, 0)), ((0, 1, 1), (0, 0, 0))]
)
def test_arima_matches_a_kalman_filter_over_the_latest_week(order, seasonal):
    frame, steps = make_daily_loads(8, "a"), [0, 9, 23]
    frame["a"] += np.convolve(np.random.default_rng(3).normal(0, 6, 201), np.ones(10), "valid") / 2
    loads = frame["a"].to_numpy()
    mean = 0 if order[1] + seasonal[1] else loads[:168].mean()
    with warnings.catch_warnings(action="ignore"):
        model = SARIMAX(loads[:168] - mean, order=order, seasonal_order=(*seasonal, 24))
        fitted = model.fit(disp=False, cov_type="none")
        weeks = [loads[step : step + 168] - mean for step in steps]
        expected = [fitted.apply(week).forecast()[0] + mean for week in weeks]
    actual = compute_forecasts(frame, {"use": "arima", "order": order, "seasonal": seasonal})
    np.testing.assert_allclose(actual[steps], expected, atol=0.1)


def test_arima_handles_loads_with_a_unit_root():
    frame = make_daily_loads(8, "a", noise=0).assign(
        ramp=np.arange(192.0), spike=np.arange(192) == 90
    )
    errors = edgesim.forecast(frame.astype(float), "arima")["mae"]
    assert errors.lt([0.5, 1.5, 0.1]).all()


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("arima", "order", [1, 0]),
        ("arima", "seasonal", [1, 0, 13]),
        ("linear", "window", 0),
        ("svr", "c", 0),
        ("lstm", "sampling", "first"),
        ("dmtp", "search_steps", 1.5),
    ],
)
def test_invalid_setting_is_rejected(name, key, value):
    with expect_input_error(ErrorCode.INVALID_VALUE, mentions=[key, str(value)]):
        edgesim.forecast(make_daily_loads(), {"use": name, key: value})


@pytest.mark.parametrize(
    "model",
    [
        "auto",
        "linear",
        "arima",
        "svr",
        {"use": "lstm", "steps": 200},
        {"use": "dmtp", "pooled_steps": 200, "search_steps": 5, "search_cells": 2},
    ],
    ids=str,
)
def test_fitted_model_approaches_the_noise_floor(model, monkeypatch):
    monkeypatch.setattr(meta_learner, "_MIN_STEPS", 20)  # It starts at the mean of two labels.
    # The noise is 5. Repeating the latest load gives 11.6, from the wave and two noise terms.
    errors = edgesim.forecast(make_daily_loads(12), model)["nrmse_mean"] * 100
    assert 4 < errors.mean() < 8


@pytest.mark.usefixtures("short_meta_training")
@pytest.mark.parametrize("name", SMALL_FORECASTERS)
@pytest.mark.parametrize("is_pretrained", [False, True])
def test_forecasts_do_not_depend_on_later_loads(name, is_pretrained):
    frame, others = (
        make_daily_loads(10, "abc"),
        make_daily_loads(18, "xy", MONDAY - pd.Timedelta(days=8), seed=1),
    )
    frame.iloc[:60, 2] = np.nan  # The history of this cell ends after the change.
    frame.iloc[[50, 198, 199], 0] = np.nan  # Imputation must not use later loads.
    change_time, predictions = frame.index[200], []
    for factor in (1, 40):
        series, pretrain = (
            table.mul(np.where(table.index >= change_time, factor, 1), axis=0)
            for table in (frame, others)
        )
        results = edgesim.forecast(
            series, SMALL_FORECASTERS[name], pretrain=pretrain if is_pretrained else None
        )
        predictions.append(results.predictions)
    original, changed = (table["predicted"] for table in predictions)
    is_early = predictions[0]["time"] <= change_time
    assert is_early.sum() == 2 * 33 - 2
    assert original[is_early].equals(changed[is_early])
    assert name == "seasonal" or not original.equals(changed)


@pytest.mark.usefixtures("short_meta_training")
def test_every_forecaster_is_exact_on_constant_cells():
    frame = make_daily_loads(8, "a").assign(zero=0.0, seven=7.0)
    results = edgesim.forecast(frame, list(SMALL_FORECASTERS.values()))
    constant = results[results["cell"] != "a"]
    assert len(constant) == 2 * len(SMALL_FORECASTERS)
    assert constant["mae"].eq(0).all()
    assert constant["nrmse_range"].isna().all()
    assert constant["nrmse_mean"].isna().equals(constant["cell"] == "zero")
    assert find_diagnostics(results, DiagnosticCode.UNDEFINED_ERROR_RATIO)
    assert edgesim.forecast(frame[["zero"]], list(SMALL_FORECASTERS.values()))["mae"].eq(0).all()


@pytest.mark.usefixtures("short_meta_training")
def test_dmtp_uses_the_pooled_network_for_a_new_cell_and_reports_the_fallback():
    frame, others = make_daily_loads(9), to_loads(build_pretraining_loads())
    frame.iloc[:30, 1] = np.nan
    drivers = [
        create_forecast_driver(SMALL_FORECASTERS[name], 2, pretrain=others)
        for name in ("dmtp", "pooled-lstm")
    ]
    fallbacks, forecasts = [], []
    for row in frame.to_numpy():
        for driver in drivers:
            driver.fit_cells(driver.get_due_cells())
        forecasts.append([driver.predict_loads()[1] for driver in drivers])
        fallbacks.append(drivers[0].get_fallbacks().get(1))
        for driver in drivers:
            driver.append_observation(row)
    expected = [None] * 31 + ["the latest load"] * 2 + ["the pooled network"] * 165 + [None] * 18
    assert fallbacks == expected
    dmtp, pooled = np.array(forecasts).T
    assert np.isnan(dmtp[:31]).all()
    np.testing.assert_allclose(dmtp[31:198], pooled[31:198], rtol=1e-5)


@pytest.mark.usefixtures("short_meta_training")
@pytest.mark.parametrize("name", ["linear", "dmtp", "auto"])
def test_multi_step_forecasts_start_with_the_one_step_forecast(name):
    frame, driver, actual = (
        make_daily_loads(8),
        create_forecast_driver(SMALL_FORECASTERS[name], 2),
        [],
    )
    for step, row in enumerate(frame.to_numpy()):
        if step == 168:
            driver.fit_cells([0, 1])
        if step >= 168:
            actual.append(driver.predict_horizon(3)[0])
        driver.append_observation(row)
    expected = compute_forecasts(frame, SMALL_FORECASTERS[name])
    np.testing.assert_array_equal(np.transpose(actual).ravel(), expected)


@pytest.mark.parametrize("name", ["lstm", "dmtp"])
def test_lstm_fitted_on_two_days_beats_the_latest_load_on_other_weekdays(name):
    hours = np.arange(168)[:, None]
    loads = 100 + 50 * np.sin(2 * np.pi * hours / 24 + np.arange(3))
    loads += np.random.default_rng(0).normal(0, 2, loads.shape)
    driver, errors = create_forecast_driver(name, 3), []
    for hour, row in enumerate(loads):
        driver.fit_cells(driver.get_due_cells())
        if hour >= 120:
            errors.append(driver.predict_loads() - row)
        driver.append_observation(row)
    assert np.mean(np.square(errors)) < 0.5 * np.mean(np.square(np.diff(loads, axis=0)))


@pytest.mark.usefixtures("short_meta_training")
def test_saved_meta_learner_reproduces_its_forecasts():
    frame, saving = make_daily_loads(), SMALL_FORECASTERS["dmtp"] | {"save": "meta.safetensors"}
    expected = compute_forecasts(frame, saving, pretrain=build_pretraining_loads())
    loading = {"use": "dmtp", "steps": 3, "load": "meta.safetensors"}
    np.testing.assert_array_equal(compute_forecasts(frame, loading), expected)
    earlier = edgesim.forecast(make_daily_loads(start="2020-01-01"), loading)
    (fallback,) = find_diagnostics(earlier, DiagnosticCode.FORECAST_FALLBACK)
    assert "trained on later times" in fallback.message
    assert "48" in fallback.message
    with expect_input_error(ErrorCode.CONFLICTING_SETTINGS, mentions="3600 s"):
        edgesim.forecast(frame, loading, period="2 h")


@pytest.mark.parametrize(
    ("key", "code"), [("save", ErrorCode.OUTPUT_CONFLICT), ("load", ErrorCode.UNREADABLE_FILE)]
)
def test_dmtp_rejects_a_file_that_is_not_a_model(key, code):
    user_file = write_file("notes.txt", "user data")
    with expect_input_error(code):
        edgesim.forecast(make_daily_loads(), {"use": "dmtp", key: user_file})
    assert user_file.read_text() == "user data"


@pytest.mark.usefixtures("short_meta_training")
@pytest.mark.parametrize("name", ["auto", "seasonal", "linear", "arima", "svr", "lstm", "dmtp"])
def test_built_in_forecaster_passes_the_conformance_check(name):
    settings = {
        key: value for key, value in SMALL_FORECASTERS[name].items() if key not in ("use", "name")
    }
    settings |= {"window": 3} if name == "lstm" else {}
    checks = edgesim.check(BUILT_IN_FORECASTERS[name].target, set=settings)
    assert checks["message"].tolist() == [""] * 7


def test_simple_models_reproduce_their_known_errors_on_milan(public_data):
    models = ["last", "seasonal", {"use": "linear", "window": 24, "ridge": 0}]
    summary = edgesim.forecast(public_data("milan/new_cells.csv"), models).summary
    assert summary["nrmse_mean"].round(3).tolist() == [0.184, 0.223, 0.159]
