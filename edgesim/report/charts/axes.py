"""Scales, ticks and titles of axes. Units go in the title, which keeps tick labels short."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from edgesim.common.metrics import METRICS, Unit
from edgesim.report.charts.chart import PaperFigure
from edgesim.report.charts.style import BASE_FONT_POINTS
from edgesim.report.text.formatting import select_si_prefix

type Scale = Literal["linear", "log"]

SCALES = ("linear", "log")
REFERENCE_COLOUR = "#8c8c8c"
_AXIS_WIDTH_CHARS = 38
_SHORT_TITLES = {
    "backhaul_peak_bps": "Peak hour",
    "backhaul_peak_5min_bps": "Peak 5 minutes",
    "backhaul_p95_bps": "p95 hour",
}


class AxisUnit(NamedTuple):
    name: str
    size: float  # In the unit of the plotted data.


_NO_UNIT = AxisUnit("", 1)
_SECONDS = AxisUnit("seconds", 1.0)
_TIME_UNITS = [AxisUnit("days", 86400.0), AxisUnit("hours", 3600.0), AxisUnit("minutes", 60.0)]
_COUNT_UNITS = [AxisUnit("millions", 1e6), AxisUnit("thousands", 1e3)]


def select_time_unit(max_time_s: float) -> AxisUnit:
    return next((unit for unit in _TIME_UNITS if max_time_s > 3 * unit.size), _SECONDS)


def select_latency_unit(max_latency_s: float) -> AxisUnit:
    return AxisUnit("ms", 1e-3) if max_latency_s < 5 else AxisUnit("s", 1)


def select_prefixed_unit(max_value: float, symbol: str) -> AxisUnit:
    divisor, prefix = select_si_prefix(max_value)
    return AxisUnit(prefix + symbol, divisor)


def _select_axis_unit(data_unit: Unit, max_value: float) -> AxisUnit:
    match data_unit:
        case Unit.SECONDS:
            return select_latency_unit(max_value)
        case Unit.BIT_RATE:
            return select_prefixed_unit(max_value, "bit/s")
        case Unit.BYTES:
            return select_prefixed_unit(max_value, "B")
        case Unit.COUNT | Unit.MONEY:
            return next((unit for unit in _COUNT_UNITS if max_value >= 5 * unit.size), _NO_UNIT)
        case Unit.FRACTION | Unit.RATIO | Unit.NUMBER | Unit.ERROR | Unit.SCORE:
            return _NO_UNIT


def label_axis(axis: Axis, title: str, unit: AxisUnit) -> None:
    """Set the title of `axis`, and format its ticks as multiples of `unit`."""
    axis.set_label_text(f"{title} ({unit.name})" if unit.name else title)
    axis.set_major_formatter(lambda value, _position: f"{value / unit.size:g}")


def label_value_axis(axis: Axis, title: str, data_unit: Unit) -> None:
    """Call `label_axis` with a unit that suits the data, which must already be plotted."""
    label_axis(axis, title, _select_axis_unit(data_unit, axis.get_data_interval()[1]))


def get_axis_title(metric: str) -> str:
    return _SHORT_TITLES.get(metric) or METRICS[metric].title


def _select_scale(axis: Axis, requested: Scale | None, default: Scale) -> str:
    """Return `requested`, or the scale of `axis` if the user created it, or else `default`."""
    return requested or (default if isinstance(axis.figure, PaperFigure) else axis.get_scale())


def configure_y_axis(axes: Axes, title: str, data_unit: Unit, scale: Scale | None = None) -> None:
    """Scale and label the y axis, after the data are plotted.

    A linear axis includes zero, so that small differences look small. Without `scale`, widely
    spread times get a log scale. The limits stay automatic, so that a later scale or limit applies.
    """
    low, high = axes.yaxis.get_data_interval()
    is_wide = data_unit is Unit.SECONDS and 0 < 30 * low < high
    selected = _select_scale(axes.yaxis, scale, "log" if is_wide else "linear")
    if selected != axes.get_yscale():
        axes.set_yscale(selected)
    if selected == "log":
        set_log_ticks(axes.yaxis)
    elif selected == "linear":
        has_range = high > 0 or -math.inf < low < 0
        axes.update_datalim([(1, 0), (1, 0 if has_range else 1)], updatex=False)
        for line in axes.lines:
            line.sticky_edges.y.append(0)  # No margin extends beyond zero.
        axes.margins(y=0.08)
        axes.yaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    label_value_axis(axes.yaxis, title, data_unit)


def configure_metric_axis(axes: Axes, metric: str) -> None:
    configure_y_axis(axes, get_axis_title(metric), METRICS[metric].unit)


def set_log_ticks(axis: Axis) -> None:
    """Set ticks at round values. Call `label_axis` afterwards, which labels all of them."""
    low, high = axis.get_view_interval()
    if high < 4 * low:
        axis.set_major_locator(ticker.MaxNLocator(4))
    else:
        subs = (1, 2, 5) if high < 120 * low else (1, 3) if high < 2000 * low else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=subs, numticks=7))
    axis.set_minor_locator(ticker.NullLocator())


def draw_no_cache_line(axes: Axes) -> None:
    """Mark a load of 1, which is the load without caches, if the y axis includes it."""
    if axes.get_ylim()[1] > 1:
        axes.axhline(1, color=REFERENCE_COLOUR, linewidth=0.6, zorder=1)


def _has_logarithmic_spacing(values: np.ndarray) -> bool:
    """Return whether the ascending `values` are spaced more evenly on a log scale."""
    if values[0] <= 0 or len(values) <= 2 or values[-1] < 8 * values[0]:
        return False
    log_gaps, linear_gaps = (np.diff(x) / np.ptp(x) for x in (np.log(values), values))
    return bool(log_gaps.max() < linear_gaps.max())


def set_value_ticks(axes: Axes, labels: Mapping[float, str], scale: Scale | None = None) -> None:
    """Put as many of `labels` on the x axis as fit. Without `scale`, it suits their spacing."""
    values = np.sort(np.array(list(labels), float))
    default: Scale = "log" if _has_logarithmic_spacing(values) else "linear"
    if (selected := _select_scale(axes.xaxis, scale, default)) != axes.get_xscale():
        axes.set_xscale(selected)
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    positions = axes.xaxis.get_transform().transform(values)
    width_chars = _AXIS_WIDTH_CHARS * BASE_FONT_POINTS / matplotlib.rcParams["font.size"]
    centres = width_chars * (positions - positions[0]) / (np.ptp(positions) or 1)
    ticks, previous_end = [], -math.inf
    for value, centre in zip(values, centres, strict=True):
        half_width = len(labels[value]) / 2 + 0.5
        if centre - half_width >= previous_end:
            ticks.append(value)
            previous_end = centre + half_width
    axes.set_xticks(ticks, [labels[value] for value in ticks])
    axes.margins(x=0.08)
