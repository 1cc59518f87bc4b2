"""The chart of `edgesim replay`: hit ratio and backhaul load against cache capacity."""

from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from edgesim.report.charts.axes import configure_metric_axis, set_value_ticks
from edgesim.report.charts.chart import Chart, render_figure
from edgesim.report.charts.line_styles import assign_styles, label_styles
from edgesim.report.text.formatting import format_bytes


def _format_capacity(capacity: float, unit: str) -> str:
    return format_bytes(float(f"{capacity:.2g}")) if unit == "bytes" else f"{capacity:,.0f}"


def render_replay_chart(results: pd.DataFrame, file_format: str, title: str) -> bytes:
    """Return the chart as a file with the metadata `title`, and a column per capacity unit."""
    bounds = set(results.loc[results["bound"] != "", "policy"])
    styles = assign_styles(results["policy"].unique(), bounds)
    by_unit = results.sort_values("room").groupby("room_unit")

    def plot_panel(metric: str, unit: str, rows: pd.DataFrame, axes: Axes) -> None:
        for policy, curve in rows.groupby("policy"):
            options = styles[str(policy)].plot_options
            axes.plot(curve["room"], curve[metric], clip_on=False, **options)
        axes.set_xlabel(f"Capacity ({unit})")
        capacities = rows["room"].unique()
        set_value_ticks(axes, {value: _format_capacity(value, unit) for value in capacities})
        configure_metric_axis(axes, metric)

    panels = [
        partial(plot_panel, metric, str(unit), rows)
        for metric in ("hit_ratio", "backhaul_load")
        for unit, rows in by_unit
    ]
    chart = Chart(
        "curve",
        "",
        panels,
        label_styles(styles, bounds, {}),
        shares_x=True,
        column_count=by_unit.ngroups,
    )
    return render_figure(chart).encode_file(file_format, title)
