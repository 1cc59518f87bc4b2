"""The charts of a comparison: its costs by kind, and the backhauls that pass the threshold."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from edgesim.common.arrays import Array
from edgesim.common.metrics import Unit
from edgesim.config.costs import CostsConfig
from edgesim.report.charts.axes import REFERENCE_COLOUR, label_value_axis
from edgesim.report.charts.chart import Chart, truncate_label
from edgesim.report.charts.line_styles import LineStyle
from edgesim.report.planning.comparison import Comparison
from edgesim.report.planning.phrases import KIND_TITLES, NO_CACHE_NAME, format_percentage
from edgesim.report.planning.tables import MAX_SHOWN_ALTERNATIVES, collect_threshold_months
from edgesim.report.text.formatting import format_count

# Okabe and Ito's colour-blind-safe palette.
_COLOURS = ("#0072b2", "#56b4e9", "#e69f00", "#009e73", "#cc79a7", "#000000")
_KIND_COLOURS = dict(zip(KIND_TITLES, _COLOURS, strict=True))
_DASHES = ((4, 1.2), (6, 1.2, 1.2, 1.2), (2.2, 1), (9, 1.5), (1, 1.3), (6, 3))
_LINE_STYLES = [  # For no cache, and for `MAX_SHOWN_ALTERNATIVES`.
    LineStyle(REFERENCE_COLOUR),
    *(
        LineStyle(colour, dashes=dashes)
        for colour, dashes in zip(_COLOURS[::2] + _COLOURS[1::2], _DASHES, strict=True)
    ),
]


def _plot_costs(names: list[str], amounts: dict[str, Array], title: str, axes: Axes) -> None:
    offsets = np.zeros(len(names))
    for kind, values in amounts.items():
        axes.barh(range(len(names)), values, 0.65, offsets, color=_KIND_COLOURS[kind])
        offsets = offsets + values
    axes.set_yticks(range(len(names)), [truncate_label(name, 24) for name in names])
    axes.invert_yaxis()
    axes.grid(visible=False, axis="y")
    label_value_axis(axes.xaxis, title, Unit.MONEY)


def build_cost_chart(comparison: Comparison, costs: CostsConfig) -> Chart:
    """Plot a stacked bar of present values for the best alternatives, and for no cache."""
    bars = [(each.name, each, "cost") for each in comparison.priced[:MAX_SHOWN_ALTERNATIVES]]
    if np.isfinite(comparison.leader.get_cost("no_cache_cost").mean):
        bars.append((NO_CACHE_NAME, comparison.leader, "no_cache_cost"))
    amounts = {
        kind: np.nan_to_num([each.get_cost(metric, kind).mean for _, each, metric in bars])
        for kind in KIND_TITLES
    }
    amounts = {kind: values for kind, values in amounts.items() if values.any()}
    title = "Total cost" + f" in {costs.currency}" * bool(costs.currency)
    return Chart(
        "costs",
        f"The present value of each kind of cost over {format_count(costs.years, 'year')}.",
        [partial(_plot_costs, [name for name, *_ in bars], amounts, title)],
        {KIND_TITLES[kind]: LineStyle(_KIND_COLOURS[kind], "s", width=0) for kind in amounts},
        needs_layout=True,
    )


def _plot_counts(lines: list[tuple[LineStyle, tuple[int, ...]]], title: str, axes: Axes) -> None:
    for style, counts in lines:
        axes.step(range(1, len(counts) + 1), counts, where="post", **style.plot_options)
    axes.set_xlabel("Month")
    axes.set_ylabel(title)
    axes.set_ylim(bottom=-0.02 * axes.get_ylim()[1])
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 1.2, 2, 3, 6, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))


def build_threshold_charts(comparison: Comparison, costs: CostsConfig) -> list[Chart]:
    """Plot the number of backhauls above the threshold in each month, if there are any."""
    names_by_counts: dict[tuple[int, ...], list[str]] = {}  # Equal curves share a line.
    for name, forecast in collect_threshold_months(comparison).items():
        months = np.sort(forecast.loc[forecast["kind"] == "backhaul", "threshold_month"])
        counts = months.searchsorted(np.arange(12 * costs.years) + 1, "right")
        names_by_counts.setdefault(tuple(counts), []).append(name)
    if not any(counts[-1] for counts in names_by_counts):
        return []
    title = f"Backhauls above {format_percentage(costs.upgrade_threshold)}"
    lines = list(zip(_LINE_STYLES, names_by_counts, strict=False))
    return [
        Chart(
            "thresholds",
            "The number of backhauls that have needed an upgrade by each month.",
            [partial(_plot_counts, lines, title)],
            {"; ".join(names_by_counts[counts]): style for style, counts in lines},
        )
    ]
