"""Maps of the cell sites, coloured by one policy's metrics."""

import math
from collections.abc import Collection
from functools import partial
from typing import Any

import pandas as pd
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colorizer import Colorizer
from matplotlib.colors import Normalize

from edgesim.common.metrics import METRICS
from edgesim.report.charts.axes import AxisUnit, get_axis_title, label_value_axis
from edgesim.report.charts.chart import Chart, truncate_label
from edgesim.report.text.formatting import get_metric_noun

_MAX_LABELLED_CELLS = 20
_MAX_VECTOR_CELLS = 300  # Larger maps are rasterised, which keeps the file small.
_COLOUR_LEVEL_COUNT = 12
_HALO_POINTS = 3
_DEMAND_METRICS = ("requests", "latency_mean_s")


def _plot_map(cells: pd.DataFrame, highlighted: Collection[str], metric: str, axes: Axes) -> None:
    extent_m = max(cells[column].max() - cells[column].min() for column in ("x_m", "y_m"))
    unit = AxisUnit("km", 1000) if extent_m >= 2000 else AxisUnit("m", 1)
    cells = cells.assign(x=cells["x_m"] / unit.size, y=cells["y_m"] / unit.size)
    is_dense, has_labels = len(cells) > _MAX_VECTOR_CELLS, len(cells) <= _MAX_LABELLED_CELLS
    diameter = min(max((130 if is_dense else 70) / math.sqrt(len(cells)), 1), 13)
    options: dict[str, Any] = {"s": diameter**2, "linewidths": 0 if is_dense else diameter / 25}
    options |= {"rasterized": is_dense, "antialiased": not is_dense}
    colormap = colormaps["viridis"].resampled(_COLOUR_LEVEL_COUNT).with_extremes(bad="#d0d4d8")
    colorizer = Colorizer(colormap, Normalize(cells[metric].min(), cells[metric].max()))

    def plot_cells(rows: pd.DataFrame) -> PathCollection:
        colours: dict[str, Any] = {"c": rows[metric], "colorizer": colorizer, "plotnonfinite": True}
        return axes.scatter(rows["x"], rows["y"], edgecolors="#333333", **options, **colours)

    # The halos are drawn between the two sets, so that adjacent cells get one outline.
    is_highlighted = cells.index.isin(highlighted)
    markers = plot_cells(cells[~is_highlighted])
    halo: dict[str, Any] = options | {"s": (diameter + _HALO_POINTS) ** 2, "color": "#d55e00"}
    axes.scatter(cells["x"][is_highlighted], cells["y"][is_highlighted], **halo)
    plot_cells(cells[is_highlighted])
    for name, x, y in cells[["x", "y"]].itertuples() if has_labels else ():
        text, offset = truncate_label(name, 12), (0, diameter / 2 + 3)
        label = axes.annotate(text, (x, y), offset, textcoords="offset points", ha="center")
        label.set(size="small", in_layout=False)
    # Pad the data limits, because Matplotlib drops its margins to keep the aspect ratio.
    padding = (0.16 if has_labels else 0.04) * max(extent_m, 1) / unit.size
    axes.update_datalim([cells[["x", "y"]].min() - padding, cells[["x", "y"]].max() + padding])
    axes.margins(0)
    axes.set_aspect("equal", "datalim")
    axes.set(xlabel=f"East ({unit.name})", ylabel=f"North ({unit.name})")
    axes.locator_params(nbins=5)
    bar = axes.figure.colorbar(markers, ax=axes, ticks=ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    label_value_axis(bar.ax.yaxis, get_axis_title(metric), METRICS[metric].unit)


def build_cell_maps(
    sites: pd.DataFrame,
    cells: pd.DataFrame,
    policy: str,
    highlighted: Collection[str],
    metrics: tuple[str, str],
) -> list[Chart]:
    """Map the rows `cells` of one `policy`, by the hit ratio and the load in `metrics`.

    `highlighted` are the cells that events apply to.
    """
    metrics_by_chart = {"map": metrics, "map-demand": _DEMAND_METRICS}
    hit_metric, load_metric = metrics
    means = cells.groupby(cells["cell"].astype(str))[[*metrics, *_DEMAND_METRICS]].mean()
    positions = sites.set_index(sites["cell"].astype(str))[["x_m", "y_m"]]
    table = means.join(positions, how="inner")
    ranked = table.dropna(subset=hit_metric).sort_values(hit_metric)
    if ranked.empty:
        return []
    worst, best = (
        f"{row[hit_metric]:.4f} in cell {cell}, "
        f"at {get_metric_noun(load_metric)} {row[load_metric]:.4f}"
        for cell, row in ranked.iloc[[0, -1]].iterrows()
    )
    legend = " Cells affected by events have an orange outline." * bool(highlighted)
    legend += " Grey cells had no requests." * (len(ranked) < len(table))
    captions = [
        f"With {policy}, the {get_metric_noun(hit_metric)} ranges from {worst}, to {best}.{legend}",
        f"Request count and mean latency of each cell with {policy}.",
    ]
    return [
        Chart(
            name,
            caption,
            [partial(_plot_map, table, highlighted, metric) for metric in chart_metrics],
            needs_layout=True,
            relative_height=1.25,
        )
        for (name, chart_metrics), caption in zip(metrics_by_chart.items(), captions, strict=True)
    ]
