"""Charts of forecasts and their errors, for a scenario and for `edgesim forecast`."""

from dataclasses import replace
from functools import partial

import matplotlib.dates
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from edgesim.common import units
from edgesim.report.charts.axes import label_axis, select_prefixed_unit, select_time_unit
from edgesim.report.charts.chart import Chart, sample_indices, truncate_label
from edgesim.report.charts.line_styles import LineStyle, assign_styles
from edgesim.results.forecast_data import ForecastData

MAX_PANELS = 6
_MAX_LINES = 3
_MAX_MARKERS = 300
_MAX_BACKTEST_STEPS = 1008
_MAX_SCENARIO_STEPS = 168
_WEEK = pd.Timedelta(days=7)
ACTUAL_STYLE = LineStyle("#b4bbc2", width=2.4)


def _select_styles(models: list[str], shown: list[str]) -> dict[str, LineStyle]:
    """Return thin lines for the `shown` models, in the colours that they have among `models`."""
    styles = assign_styles(models)
    return {model: replace(styles[model], marker="", width=0.8) for model in shown}


def _select_band_model(predictions: pd.DataFrame, styles: dict[str, LineStyle]) -> str | None:
    """Return the first model in `styles` that has prediction intervals."""
    candidates = set(predictions.dropna(subset="low")["model"]) if "low" in predictions else ()
    return next((model for model in styles if model in candidates), None)


def plot_band(axes: Axes, times: ArrayLike, low: pd.Series, high: pd.Series, colour: str) -> None:
    axes.fill_between(times, low, high, color=colour, alpha=0.15, linewidth=0)


def label_load_axis(axes: Axes, title: str) -> None:
    """Label the y axis for loads of an unknown unit, which must already be plotted."""
    unit = select_prefixed_unit(axes.get_ylim()[1] / 10, "")
    label_axis(axes.yaxis, title, unit._replace(name=f"× {unit.size:g}" * (unit.size > 1)))


def label_date_axis(axes: Axes) -> None:
    locator = matplotlib.dates.AutoDateLocator(minticks=3, maxticks=8)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(matplotlib.dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def _describe_band(model: str | None) -> str:
    return f" The shaded band is the prediction interval of {model}." if model else ""


def build_scenario_forecast_chart(
    predictions: pd.DataFrame, scores: pd.DataFrame, interval: str
) -> Chart:
    """Plot the last forecasts for the busiest cell in the first replication."""
    rows = predictions[predictions["replication"] == predictions["replication"].min()]
    cell = rows.groupby("cell")["actual"].mean().idxmax()
    by_model = {
        str(model): model_rows.tail(_MAX_SCENARIO_STEPS)
        for model, model_rows in rows[rows["cell"] == cell].groupby("model", sort=False)
    }
    errors = scores.groupby("model")["nrmse_mean"].mean().reindex(list(by_model))
    styles = _select_styles(list(by_model), list(errors.sort_values().index[:_MAX_LINES]))
    band_model = _select_band_model(rows, styles)

    def plot_panel(axes: Axes) -> None:
        best = by_model[next(iter(styles))]
        unit = select_time_unit(best["time"].max())
        if band_model:
            band, colour = by_model[band_model], styles[band_model].colour
            plot_band(axes, band["time"] / unit.size, band["low"], band["high"], colour)
        axes.plot(best["time"] / unit.size, best["actual"], **ACTUAL_STYLE.plot_options)
        for model, style in reversed(styles.items()):
            forecasts = by_model[model]
            axes.plot(forecasts["time"] / unit.size, forecasts["predicted"], **style.plot_options)
        title = f"Cell {truncate_label(cell, 40)}"
        axes.set(title=title, xlabel=f"Time ({unit.name})", ylim=(0, None))
        size_unit = select_prefixed_unit(axes.get_ylim()[1], "B")
        label_axis(axes.yaxis, f"Requested per {interval}", size_unit)

    caption = "The last forecasts for the busiest cell, in the first replication."
    caption += f" The best {len(styles)} forecasters are shown." * (len(styles) < len(by_model))
    caption += _describe_band(band_model)
    return Chart("forecasts", caption, [plot_panel], {"actual load": ACTUAL_STYLE} | styles)


def _build_error_chart(results: ForecastData) -> Chart:
    styles = assign_styles(results["model"].unique())

    def plot_panel(axes: Axes) -> None:
        for row, (model, style) in enumerate(styles.items()):
            errors = np.sort(results.loc[results["model"] == model, "nrmse_mean"].dropna())
            shown = errors[sample_indices(len(errors), _MAX_MARKERS)]
            axes.plot(shown, np.full(len(shown), row), alpha=0.5, **style.marker_only.plot_options)
            if len(errors):
                axes.plot(errors.mean(), row, "k|", markersize=13)
        axes.set_yticks(range(len(styles)), [truncate_label(name, 22) for name in styles])
        axes.set(xlabel="RMSE / mean load", xlim=(0, None), ylim=(len(styles) - 0.5, -0.5))

    caption, height = "Each marker is a cell, and the bar is the mean.", 0.3 + 0.1 * len(styles)
    return Chart("errors", caption, [plot_panel], needs_layout=True, relative_height=height)


def _build_series_chart(results: ForecastData) -> Chart:
    best_models = list(results.summary.sort_values("nrmse_mean")["model"][:_MAX_LINES])
    styles = _select_styles(list(results["model"].unique()), best_models)
    ranked_cells = results[results["model"] == best_models[0]].sort_values("nrmse_mean")["cell"]
    cells = list(ranked_cells.iloc[sample_indices(len(ranked_cells), MAX_PANELS)])
    predictions = results.predictions[results.predictions["cell"].isin(cells)]
    # Of overlapping forecasts, the earliest is shown.
    predictions = predictions.drop_duplicates(["model", "cell", "time"])
    period = pd.Timedelta(results.settings["period"].replace(" d", " D"))
    band_model = _select_band_model(predictions, styles)

    def plot_panel(cell: str, axes: Axes) -> None:
        table = predictions[predictions["cell"] == cell].pivot(index="time", columns="model")
        end = min(table.index[-1], table.index[0] + _WEEK)
        # Steps that were not scored become NaN, which leaves gaps in the lines.
        steps = pd.date_range(table.index[0], end, freq=pd.tseries.offsets.Nano(period.value))
        steps = steps[:_MAX_BACKTEST_STEPS]
        table, times = table.reindex(steps), steps.tz_localize(None)
        if band_model:
            low, high = table["low", band_model], table["high", band_model]
            plot_band(axes, times, low, high, styles[band_model].colour)
        axes.plot(times, table["actual", best_models[0]], **ACTUAL_STYLE.plot_options)
        for model, style in reversed(styles.items()):
            axes.plot(times, table["predicted", model], **style.plot_options)
        axes.set_title(f"Cell {truncate_label(cell, 40)}")
        label_load_axis(axes, "Load")
        label_date_axis(axes)

    caption = "The best models over the first scored week, in cells ordered by increasing error."
    caption += _describe_band(band_model)
    panels = [partial(plot_panel, cell) for cell in cells]
    return Chart("forecasts", caption, panels, {"actual load": ACTUAL_STYLE} | styles)


def _build_lead_chart(results: ForecastData) -> Chart:
    """Plot each model's error against the time since the forecast's origin."""
    table, styles = results.predictions, assign_styles(results["model"].unique())
    mean_loads = table.groupby(["model", "cell"])["actual"].transform("mean").abs()
    squared_errors = (
        (table["predicted"] - table["actual"]) / mean_loads.where(mean_loads > 0)
    ) ** 2
    leads_s = table["lead"] * units.seconds(results.settings["period"])
    if leads_s.max() > 3 * units.DAY_S:  # The daily cycle would hide the change with the lead.
        leads_s = np.ceil(leads_s / units.DAY_S) * units.DAY_S
    unit = select_time_unit(leads_s.max())
    by_cell = squared_errors.groupby([table["model"], leads_s / unit.size, table["cell"]]).mean()
    errors = (by_cell**0.5).groupby(level=[0, 1]).mean()

    def plot_panel(axes: Axes) -> None:
        for model, style in styles.items():
            model_errors = errors.loc[model]
            marker_interval = max(len(model_errors) // 8, 1)
            axes.plot(model_errors, markevery=marker_interval, **style.plot_options)
        axes.set(xlabel=f"Lead ({unit.name})", ylabel="RMSE / mean load", ylim=(0, None))

    caption = "The error by the time since the midnight at which a forecast starts."
    return Chart("errors-by-lead", caption, [plot_panel], styles)


def build_backtest_charts(results: ForecastData) -> list[Chart]:
    """Return the charts of errors by cell, of forecasts, and with a horizon, of errors by lead."""
    if results.empty:
        return []
    charts = [_build_error_chart(results), _build_series_chart(results)]
    return [*charts, _build_lead_chart(results)] if "lead" in results.predictions else charts
