"""Tables and conclusions about forecast errors, for the terminal and the HTML report.

A backtest is the result of `edgesim forecast`, and its intervals are over cells. The intervals of
the forecasters in a scenario are over replications.
"""

import math

import pandas as pd

from edgesim.report.text.formatting import NO_VALUE, format_bytes, format_count
from edgesim.report.text.growth_summary import describe_growth
from edgesim.results.forecast_data import ForecastData
from edgesim.results.run_data import RunData
from edgesim.results.summary import compute_half_width

BACKTEST_TITLES = ["RMSE / mean", "Minus the best", "RMSE / range", "MAE", "Coverage", "Seconds"]
_BACKTEST_FOOTNOTES = [
    "± is a 95% confidence interval from differences paired by cell, assuming independent cells.",
    "Coverage is the fraction of loads inside a model's prediction intervals, if it has any.",
]
SCENARIO_TITLES = ["RMSE / mean", "RMSE / range", "MAE"]


def _format_value(value: float, format_spec: str = ".4f", margin: float = math.nan) -> str:
    if math.isnan(value):
        return NO_VALUE
    return format(value, format_spec) + ("" if math.isnan(margin) else f" ±{margin:.4f}")


def build_backtest_rows(results: ForecastData) -> dict[str, list[str]]:
    """Return each model's cells for the columns `BACKTEST_TITLES`."""
    return {
        row["model"]: [
            _format_value(row["nrmse_mean"]),
            "best" if row["behind"] == 0 else _format_value(row["behind"], "+.4f", row["margin"]),
            _format_value(row["nrmse_range"]),
            _format_value(row["mae"], ".4g"),
            _format_value(row.get("coverage", math.nan), ".1%"),
            _format_value(row["seconds"], ".1f"),
        ]
        for row in results.summary.to_dict("records")
    }


def build_backtest_footnotes(results: ForecastData) -> list[str]:
    horizon = results.settings.get("horizon")
    forecasts = (
        "all steps of the forecasts from midnight" if horizon else "one-step-ahead forecasts"
    )
    return [f"Errors are for {forecasts}, averaged over cells.", *_BACKTEST_FOOTNOTES]


def describe_backtest(results: ForecastData) -> str:
    """Return the series, training data and number of scored steps of `results`."""
    settings = results.settings
    cell_count = results["cell"].nunique() or results.future["cell"].nunique()
    text = f"{settings['series']}: {format_count(cell_count, 'cell')}"
    text += f", fitted on {settings['history']}"
    if "refit" in settings:
        text += f" and refitted every {settings['refit']}"
    if "pretrain" in settings:
        text += f", after pretraining on {settings['pretrain']}"
    step_count = len(results.predictions) // max(results["model"].nunique(), 1)
    text += f". {format_count(step_count, 'step')} of {settings['period']} scored."
    if "horizon" in settings:
        text += f" The horizon is {settings['horizon']}"
        origin_count = results.predictions.get("origin", pd.Series()).nunique()
        text += f", backtested from {format_count(origin_count, 'midnight')}."
    if "coverage" in results:
        text += f" Nominal coverage is {settings['level'] * 100:g}%."
    return text


def describe_best_model(results: ForecastData) -> str:
    """Return the conclusion of a backtest."""
    ranked = results.summary.dropna(subset="nrmse_mean").sort_values("nrmse_mean")
    if results.empty and not results.future.empty:
        return "The data is too short to compare the models."
    if ranked.empty:
        return "No model has a defined RMSE relative to the mean load."
    best, *others = ranked.to_dict("records")
    claim = "the lowest error," if others else "an error of"
    text = f"{best['model']} has {claim} {best['nrmse_mean']:.4f} of the mean load."
    if names := [row["model"] for row in others if row["behind"] <= row["margin"]]:
        text += f" Its lead over {' and '.join(names)} is not statistically significant."
    return text


def describe_forecast(results: ForecastData) -> list[str]:
    """Return the conclusions of `edgesim forecast`, with those about threshold dates first."""
    if results.thresholds.empty:
        return [describe_best_model(results), *describe_growth(results)]
    return [*describe_growth(results), describe_best_model(results)]


def _format_replication_mean(values: pd.Series[float]) -> str:
    return _format_value(values.mean(), margin=compute_half_width(values.to_numpy()))


def build_scenario_rows(results: RunData) -> dict[str, list[str]]:
    """Return each forecaster's cells for the columns `SCENARIO_TITLES`."""
    rows = {}
    for name in (forecaster["name"] for forecaster in results.scenario["forecasters"]):
        scores = results.forecasts[results.forecasts["model"] == name]
        means = scores.groupby("replication")[["nrmse_mean", "nrmse_range", "mae"]].mean()
        if name in results.forecast_problems:  # Its remaining replications are a biased sample.
            rows[name] = ["failed", "", ""]
        elif means.empty:
            rows[name] = [NO_VALUE] * len(SCENARIO_TITLES)
        else:
            rows[name] = [
                _format_replication_mean(means["nrmse_mean"]),
                _format_replication_mean(means["nrmse_range"]),
                format_bytes(means["mae"].mean()),
            ]
    return rows


def build_scenario_footnote(results: RunData) -> str:
    return (
        f"Forecasts predict a cell's requested bytes in the next "
        f"{results.scenario['forecast']['interval']}; errors are averaged over cells."
    )


def describe_best_forecaster(results: RunData) -> list[str]:
    """Return a sentence on the forecaster with the lowest error, if several have an error."""
    if results.forecasts.empty:
        return []
    scores = results.forecasts[~results.forecasts["model"].isin(results.forecast_problems)]
    errors = scores.groupby(["replication", "model"])["nrmse_mean"].mean().unstack().dropna(axis=1)
    if errors.shape[1] < 2:
        return []
    means = errors.mean().sort_values(kind="stable")
    first, second = means.index[:2]
    if means[first] == means[second]:
        return [f"{first} and {second} tie for the lowest forecast error, {means[first]:.4f}."]
    margin = compute_half_width((errors[second] - errors[first]).to_numpy())
    text = (
        f"{first} has the lowest forecast error, {means[first]:.4f} against {means[second]:.4f} "
        f"for {second}"
    )
    if math.isnan(margin):
        return [f"{text}."]
    is_significant = means[second] - means[first] > margin
    return [f"{text} ({'not ' * (not is_significant)}statistically significant)."]
