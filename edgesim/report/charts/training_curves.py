"""The chart of the values that plug-ins recorded."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from edgesim.report.charts.axes import set_log_ticks
from edgesim.report.charts.chart import Chart, truncate_label
from edgesim.report.charts.line_styles import COLOUR_COUNT, LineStyle, assign_styles

_MAX_PANELS = 12
_MAX_POINTS = 300
_MARKERS_PER_LINE = 8
_LOG_SCALE_RATIO = 100


def _plot_panel(
    title: str, rows: pd.DataFrame, styles: Mapping[str, LineStyle], axes: Axes
) -> None:
    for policy, policy_rows in rows.groupby("policy", sort=False):
        means = policy_rows.groupby("step")["value"].mean().reset_index()
        bin_width = -(-len(means) // _MAX_POINTS)
        points = means.groupby(means.index // bin_width).mean()
        marker_interval = max(len(points) // _MARKERS_PER_LINE, 1)
        options = styles[str(policy)].plot_options
        axes.plot(points["step"], points["value"], markevery=marker_interval, **options)
    low, high = axes.yaxis.get_data_interval()
    if 0 < _LOG_SCALE_RATIO * low < high:
        axes.set_yscale("log")
        set_log_ticks(axes.yaxis)
    axes.yaxis.set_major_formatter(lambda value, _position: f"{value:.6g}")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.set(xlabel="Step", ylabel=truncate_label(title, 30))


def build_training_charts(records: pd.DataFrame, styles: Mapping[str, LineStyle]) -> list[Chart]:
    """Return a chart with a panel for each recorded name, or none if `records` is empty.

    `styles` has those of the policies, which a forecaster's does not repeat.
    """
    if records.empty:
        return []
    all_policies = list(records["policy"].unique())
    styles = assign_styles(dict.fromkeys([*styles, *all_policies])) | dict(styles)
    is_finite = np.isfinite(records["value"])
    groups = records.assign(value=records["value"].where(is_finite)).groupby(
        ["name", "plugin"], sort=False
    )
    role_counts = records.groupby("name")["plugin"].nunique()
    panels, shown_policies, has_omissions = [], set[str](), len(groups) > _MAX_PANELS
    for (name, role), rows in list(groups)[:_MAX_PANELS]:
        policies = rows["policy"].unique()
        has_omissions |= len(policies) > 2 * COLOUR_COUNT
        shown_policies.update(policies := policies[: 2 * COLOUR_COUNT])
        title = f"{name} ({role})" if role_counts[str(name)] > 1 else str(name)
        panels.append(partial(_plot_panel, title, rows[rows["policy"].isin(policies)], styles))
    caption = "The values that plug-ins recorded, in order, as means over replications and caches."
    if records["step"].max() >= _MAX_POINTS:
        caption += f" A curve of over {_MAX_POINTS} steps shows means of consecutive steps."
    if not is_finite.all():
        caption += f" Values that are NaN or infinite are omitted: {(~is_finite).sum():,}."
    caption += " Some curves are omitted; records.parquet has all." * has_omissions
    legend = {policy: styles[policy] for policy in all_policies if policy in shown_policies}
    return [Chart("training", caption, panels, legend)]
