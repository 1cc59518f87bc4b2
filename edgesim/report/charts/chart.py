"""The description of a chart, and its rendering as SVG panels or as a figure for publication.

Every panel is as wide as a journal column, which is also legible on a phone. The HTML report lays
panels out with CSS and has an HTML legend, whereas an exported figure contains its legend.
"""

import io
import math
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.text import Text

from edgesim.report.charts.line_styles import LineStyle
from edgesim.report.charts.style import (
    BASE_FONT_POINTS,
    add_fallback_fonts,
    apply_style,
    disable_markup,
    is_customised,
)
from edgesim.report.text.markup import replace_unprintable

COLUMN_INCHES = 3.4
_MIN_TWO_COLUMN_INCHES = 5.5
_PANEL_HEIGHT_INCHES = 1.5
_LEGEND_FONT_POINTS = 7.5  # The size to which the next three lengths apply.
_CHAR_WIDTH_INCHES = 0.066
_LEGEND_HANDLE_INCHES = 0.5
_LEGEND_LINE_INCHES = 0.16
_SVG_PANEL_INCHES = (3.7, 2.3)
_SVG_RASTER_DPI = 130
_SVG_MARGINS = {"left": 0.16, "right": 0.965, "bottom": 0.17, "top": 0.92}
_NO_DATE_METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}

type PanelPlotter = Callable[[Axes], None]


@dataclass(frozen=True)
class Chart:
    name: str  # The stem of its exported files, and its HTML id.
    caption: str
    panels: Sequence[PanelPlotter]
    legend: Mapping[str, LineStyle] = field(default_factory=dict)
    shares_x: bool = False
    # Category labels and colour bars need a constrained layout, which doubles the rendering time.
    needs_layout: bool = False
    relative_height: float = 1  # Of each panel.
    column_count: int | None = None  # Of an exported figure. By default, its width decides.


class PaperFigure(Figure):
    """A Matplotlib figure whose `savefig` applies edgesim's defaults and embeds TrueType fonts.

    Attributes:
        missing_characters: The characters of its text that no installed font has.
    """

    missing_characters = ""

    def savefig(self, *args: Any, **options: Any) -> None:
        with apply_style():
            super().savefig(*args, **options)

    def encode_file(self, file_format: str, title: str | None = None, **options: Any) -> bytes:
        """Return the figure as a file in `file_format`, without a date so that it is repeatable."""
        metadata = _NO_DATE_METADATA.get(file_format, {}) | ({"Title": title} if title else {})
        buffer = io.BytesIO()
        self.savefig(buffer, format=file_format, metadata=metadata, **options)
        return buffer.getvalue()


def truncate_label(label: object, max_length: int) -> str:
    """Elide the middle of a long `label`, since similar names tend to differ at the end."""
    text = replace_unprintable(str(label))
    if len(text) <= max_length:
        return text
    return f"{text[: (max_length - 1) // 2]}…{text[-(max_length // 2) :]}"


def sample_indices(count: int, max_count: int) -> list[int]:
    """Return up to `max_count` evenly spaced indices from 0 to `count - 1`, both included."""
    return [int(index) for index in np.linspace(0, count - 1, min(count, max_count)).round()]


def _minify_svg(svg: bytes) -> bytes:
    """Halve the size: remove metadata and indentation, and truncate paths to 0.1 points."""
    svg = re.sub(rb"(?s)<metadata>.*?</metadata>|(?<=>)\s+(?=<)", b"", svg)
    return re.sub(rb'<path d="[^"]*', lambda path: re.sub(rb"(\.\d)\d*\s+", rb"\1 ", path[0]), svg)


def render_svg_panels(chart: Chart) -> list[tuple[bytes, str]]:
    """Return an SVG file and its alternative text for each panel of `chart`."""
    images = []
    for plot_panel in chart.panels:
        with apply_style():
            size = _SVG_PANEL_INCHES[0], _SVG_PANEL_INCHES[1] * chart.relative_height
            figure = PaperFigure(size, layout="constrained" if chart.needs_layout else None)
            axes = figure.subplots(gridspec_kw=None if chart.needs_layout else _SVG_MARGINS)
            plot_panel(axes)
            disable_markup(figure.findobj(Text), [])
            titles = [*(child.get_ylabel() for child in reversed(figure.axes)), axes.get_xlabel()]
            svg = _minify_svg(figure.encode_file("svg", dpi=_SVG_RASTER_DPI))
            images.append((svg, " against ".join(filter(None, titles))))
    return images


def _create_legend_handles(legend: Mapping[str, LineStyle]) -> list[Line2D]:
    return [Line2D([], [], **style.plot_options) for style in legend.values()]


def _add_legend(figure: PaperFigure, legend: Mapping[str, LineStyle]) -> float:
    """Add `legend` above the axes, and return its height in inches."""
    font = FontProperties(size=matplotlib.rcParams["legend.fontsize"])
    font_scale = font.get_size_in_points() / _LEGEND_FONT_POINTS
    width_inches = figure.get_figwidth() / font_scale
    max_length = max(int((width_inches - 0.6) / _CHAR_WIDTH_INCHES), 15)
    labels = [textwrap.fill(truncate_label(name, 106), max_length) for name in legend]
    label_inches = min(max(map(len, labels)), max_length) * _CHAR_WIDTH_INCHES
    max_column_count = max(int(width_inches / (_LEGEND_HANDLE_INCHES + label_inches)), 1)
    row_count = math.ceil(len(labels) / max_column_count)
    column_count = math.ceil(len(labels) / row_count)
    handles = _create_legend_handles(legend)
    figure.legend(handles, labels, loc="outside upper center", ncols=column_count)
    line_count = row_count + sum(label.count("\n") for label in labels)
    return 0.1 + line_count * _LEGEND_LINE_INCHES * font_scale


def _finish_texts(texts: Sequence[Text], axes_list: Sequence[Axes]) -> str:
    """Make `texts` literal and find their fonts. Return the characters that no font has."""
    disable_markup(texts, [axis for axes in axes_list for axis in (axes.xaxis, axes.yaxis)])
    return add_fallback_fonts(texts)


def draw_chart(chart: Chart, axes_list: Sequence[Axes]) -> str:
    """Draw `chart` on the user's axes, one for each panel, with the legend in the first.

    Returns:
        The characters that no installed font has.
    """

    def collect_texts() -> set[tuple[Text, str]]:
        return {(text, text.get_text()) for axes in axes_list for text in axes.findobj(Text)}

    user_texts = collect_texts()
    user_handles, user_labels = axes_list[0].get_legend_handles_labels()
    for plot_panel, axes in zip(chart.panels, axes_list, strict=True):
        plot_panel(axes)
    legend = axes_list[0].legend(
        [*user_handles, *_create_legend_handles(chart.legend)],
        user_labels + [textwrap.fill(truncate_label(name, 200), 34) for name in chart.legend],
    )
    user_texts |= {(text, text.get_text()) for text in legend.texts[: len(user_labels)]}
    return _finish_texts([text for text, _ in collect_texts() - user_texts], axes_list)


def render_figure(chart: Chart, width_inches: float | None = None) -> PaperFigure:
    """Return one figure with all panels of `chart` and its legend.

    Without `width_inches`, a customised `rcParams["figure.figsize"]` is the size, and its height
    is that of two rows of panels if there are more.
    """
    user_height_inches = None
    if width_inches is None and is_customised("figure.figsize"):
        width_inches, user_height_inches = matplotlib.rcParams["figure.figsize"]
    width_inches = width_inches or COLUMN_INCHES * (chart.column_count or 1)
    panel_count = len(chart.panels)
    has_two_columns = width_inches >= _MIN_TWO_COLUMN_INCHES and panel_count % 2 == 0
    column_count = chart.column_count or (2 if has_two_columns else 1)
    row_count = panel_count // column_count
    height_inches = row_count * _PANEL_HEIGHT_INCHES * chart.relative_height
    height_inches *= 1.35 if row_count == 1 else 1
    height_inches += 0.35 * (1 if chart.shares_x else row_count)
    with apply_style():
        height_inches *= max(matplotlib.rcParams["font.size"] / BASE_FONT_POINTS, 1)
        figure = PaperFigure((width_inches, height_inches), layout="constrained")
        grid = figure.subplots(row_count, column_count, squeeze=False)
        for plot_panel, axes in zip(chart.panels, grid.flat, strict=True):
            plot_panel(axes)
        if chart.shares_x:
            for axes in grid[:-1].flat:
                axes.set_xlabel("")
                axes.tick_params(labelbottom=False)
            for axes in grid[1:].flat:
                axes.set_title("")
        if chart.legend:
            height_inches += _add_legend(figure, chart.legend)
        if user_height_inches:
            height_inches = user_height_inches * max(row_count / 2, 1)
        figure.set_figheight(height_inches)
        figure.align_ylabels()
        figure.missing_characters = _finish_texts(figure.findobj(Text), figure.axes)
    return figure
