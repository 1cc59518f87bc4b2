"""Charts of `edgesim forecast` about the time after the data's end."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from edgesim.forecasting.busy_hour_growth import DAYS_PER_YEAR
from edgesim.report.charts.axes import AxisUnit, label_axis
from edgesim.report.charts.chart import Chart, truncate_label
from edgesim.report.charts.forecast_charts import (
    ACTUAL_STYLE,
    MAX_PANELS,
    label_date_axis,
    label_load_axis,
    plot_band,
)
from edgesim.report.charts.line_styles import LineStyle, assign_styles
from edgesim.report.text.growth_summary import rank_cells
from edgesim.results.forecast_data import ForecastData

_MAX_FUTURE_STEPS = 700  # A longer forecast is shown by its daily peaks.
_TREND_STYLE = LineStyle("#d55e00", width=1.4)
_THRESHOLD_STYLE = LineStyle("#4d4d4d", width=0.9, dashes=(4, 1.2))
_BUSY_HOUR_STYLE = LineStyle("#8c96a0", width=0.8)
_DAY = pd.Timedelta(days=1)
_DEFAULT_PROJECTION = 365 * _DAY


def _index_by_local_time(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_index(table["time"].dt.tz_localize(None)).drop(columns="time")


def _build_future_chart(results: ForecastData) -> Chart:
    models = list(results.future["model"].unique())
    ranked_models = results.summary.sort_values("nrmse_mean")["model"]
    model = next(iter(ranked_models), "auto" if "auto" in models else models[0])
    future = results.future[results.future["model"] == model]
    peaks = future.groupby("cell")["predicted"].max()
    style = LineStyle(assign_styles(models)[model].colour, width=1)
    shows_peaks = len(future) > _MAX_FUTURE_STEPS * len(peaks)

    def plot_panel(cell: str, axes: Axes) -> None:
        rows = _index_by_local_time(future[future["cell"] == cell])[["predicted", "low", "high"]]
        past = results.predictions[results.predictions["cell"] == cell].drop_duplicates("time")
        actual = _index_by_local_time(past)["actual"].sort_index()
        span = max(rows.index[-1] - rows.index[0], 3 * _DAY)
        actual = actual[actual.index >= rows.index[0] - span]
        if shows_peaks:
            rows, actual = rows.resample("D").max(), actual.resample("D").max()
        plot_band(axes, rows.index, rows["low"], rows["high"], style.colour)
        axes.plot(actual, **ACTUAL_STYLE.plot_options)
        (line,) = axes.plot(rows["predicted"], **style.plot_options)
        line.set_marker("." if len(rows) == 1 else "")
        axes.set_title(f"Cell {truncate_label(cell, 40)}")
        label_load_axis(axes, "Daily peak" if shows_peaks else "Load")
        label_date_axis(axes)

    caption = (
        f"The forecast of {model} after the data's end, for the cells with the highest peaks. The "
        f"shaded band is the {results.settings['level'] * 100:g}% prediction interval."
    )
    panels = [partial(plot_panel, cell) for cell in peaks.nlargest(MAX_PANELS).index]
    return Chart("future", caption, panels, {"actual load": ACTUAL_STYLE, model: style})


def _build_trend_chart(results: ForecastData, trends: pd.DataFrame) -> Chart:
    busy_hours, threshold = (
        _index_by_local_time(results.busy_hours),
        results.settings.get("threshold"),
    )
    last_date = busy_hours.index.max().normalize()

    def plot_panel(row: Any, axes: Axes) -> None:
        has_capacity = threshold and not np.isnan(row.capacity)
        unit = row.capacity if has_capacity else 1
        loads = busy_hours.loc[busy_hours["cell"] == row.cell, "load"].resample("D").max() / unit
        span = last_date - loads.index[0]
        # The projection is at most thrice the data's span, unless it leads to an expected date.
        end = last_date + min(3 * span, _DEFAULT_PROJECTION)
        if has_capacity and not pd.isna(row.date) and row.date > last_date:
            end = row.date + (row.date - loads.index[0]) / 4
        dates = pd.date_range(loads.index[0], end, periods=50)
        years = np.asarray((dates - last_date) / _DAY) / DAYS_PER_YEAR
        axes.plot(loads, **_BUSY_HOUR_STYLE.plot_options)
        trend = row.load * max(1 + row.growth, 1e-16) ** years / unit
        axes.plot(dates, trend, **_TREND_STYLE.plot_options)
        top = max(loads.max(), min(trend.max(), 3 * loads.max()), 1 if has_capacity else 0)
        axes.set(title=f"Cell {truncate_label(row.cell, 40)}", ylim=(0, 1.05 * top))
        axes.set(xlim=(dates[0], dates[-1]))
        if has_capacity:
            axes.axhline(results.settings["threshold"], **_THRESHOLD_STYLE.plot_options)
            if not pd.isna(row.earliest):
                latest = max(end, row.earliest) if pd.isna(row.latest) else row.latest
                axes.axvspan(row.earliest, latest, color=_TREND_STYLE.colour, alpha=0.12, lw=0)
            label_axis(axes.yaxis, "Utilisation", AxisUnit("%", 0.01))
        else:
            label_load_axis(axes, "Busy-hour load")
        label_date_axis(axes)

    legend = {"busy hour": _BUSY_HOUR_STYLE, "trend of the busiest weekday": _TREND_STYLE}
    caption = "The cells with the highest busy-hour loads."
    if threshold:
        legend["threshold"] = _THRESHOLD_STYLE
        caption = "The cells that pass the threshold first. The shaded span is the date's interval."
    panels = [partial(plot_panel, row) for row in trends.head(MAX_PANELS).itertuples()]
    return Chart("growth", caption, panels, legend)


def build_future_charts(results: ForecastData) -> list[Chart]:
    """Return the chart of the steps after the data's end, if `results` has any."""
    return [] if results.future.empty else [_build_future_chart(results)]


def build_trend_charts(results: ForecastData) -> list[Chart]:
    """Return the chart of busy hours and their trends, if any cell has a trend."""
    trends = rank_cells(results).dropna(subset="load")
    return [] if trends.empty else [_build_trend_chart(results, trends)]
