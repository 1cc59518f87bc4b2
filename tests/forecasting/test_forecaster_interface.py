"""What a forecaster receives and when it is fitted, and the scoring of its intervals."""

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.common.errors import ErrorCode
from tests.support.helpers import assert_cli_error, invoke_cli, write_file
from tests.support.load_series import create_forecast_driver, make_daily_loads


class FixedMargins(edgesim.Forecaster):
    """Forecasts the latest load, with intervals for the first three steps after a week."""

    def __init__(self, margins=(-2, 2)):
        self.margins = np.array(margins)

    def predict(self, past):
        return past.values[-1]

    def predict_interval(self, past, level):
        return past.values[-1] + self.margins[:, None] * (level if len(past) < 171 else np.nan)


def test_history_is_read_only_and_its_buffer_has_no_future_loads():
    calls = []

    class BufferInspector(edgesim.Forecaster):
        def predict(self, past):
            calls.append((len(past), past.values.base.max(), past.values.flags.writeable))
            return past.values[-1]

    edgesim.forecast(make_daily_loads(8, "a").assign(a=np.arange(192.0)), BufferInspector)
    assert calls == [(step, step - 1, False) for step in range(168, 192)]


def test_cells_are_due_after_two_days_and_then_at_doubling_weeks():
    driver, due_hours = create_forecast_driver("last", 1), []
    for hour in range(1, 5 * 168):
        driver.append_observation([1])
        due_hours += [hour] * len(driver.get_due_cells())
    assert due_hours == [48, 168, 336, 672]


def test_models_are_fitted_once_unless_refit_is_given():
    fits = []

    class FitRecorder(FixedMargins):
        def fit(self, past, cells):
            fits.append((len(past), cells.tolist()))

    frame = make_daily_loads(9)
    frame.iloc[:30, 1] = np.nan
    for refit in (None, "1 d"):
        edgesim.forecast(frame, FitRecorder, refit=refit)
    assert fits == [(168, [0]), (198, [1]), (168, [0]), (192, [0]), (198, [1])]


def test_multi_step_forecast_continues_a_sine_and_leaves_the_history_unchanged():
    frame, driver = (
        make_daily_loads(8, noise=0),
        create_forecast_driver({"use": "linear", "ridge": 0}, 2),
    )
    for row in frame.to_numpy()[:168]:
        driver.append_observation(row)
        driver.fit_cells(driver.get_due_cells())
    np.testing.assert_allclose(driver.predict_horizon(24), frame[168:], atol=0.01)
    assert len(driver.past) == 168


def test_coverage_and_width_match_a_hand_calculation():
    frame = make_daily_loads(7 + 4 / 24, "a").assign(a=[*[1.0] * 167, 0.5, 1.5, 8, 7.5, 3])
    results = edgesim.forecast(frame, [FixedMargins, "last"], level=0.5)
    bounds = results.predictions[["low", "high"]].to_numpy()
    assert bounds[:3].tolist() == [[0, 1.5], [0.5, 2.5], [7, 9]]
    assert np.isnan(bounds[3:]).all()
    np.testing.assert_allclose(results[["coverage", "width"]], [[2 / 3, 5.5 / 3 / 5], [np.nan] * 2])


@pytest.mark.parametrize(("margins", "mention"), [((2, -2), " 0"), ((1, 2, 3), "(3, 1)")])
def test_invalid_interval_fails_its_model(margins, mention):
    with pytest.warns(UserWarning, match="FixedMargins.predict_interval"):
        results = edgesim.forecast(make_daily_loads(8, "a"), FixedMargins(margins))
    assert mention in results.problems[0]


def test_forecast_command_prints_and_saves_intervals():
    path = write_file("load.csv", make_daily_loads(9).to_csv())
    result = invoke_cli("forecast", path, "--model", "auto", "--level", "0.8", "--out", "out")
    scores, rows = (pd.read_csv(f"out/{name}.csv") for name in ("scores", "predictions"))
    assert list(rows) == ["model", "cell", "time", "actual", "predicted", "low", "high"]
    coverage = rows["actual"].between(rows["low"], rows["high"]).mean()
    assert scores["coverage"].mean() == pytest.approx(coverage)
    assert f"{coverage:.1%}" in result.output
    assert "80%" in result.output
    assert_cli_error(
        invoke_cli("forecast", path, "--level", "90"), ErrorCode.INVALID_VALUE, "0.999"
    )
