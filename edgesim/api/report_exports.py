"""The figures and tables that `edgesim report` saves."""

import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from edgesim.common.errors import ErrorCode, InputError
from edgesim.report import figure_export
from edgesim.report.charts.axes import Scale
from edgesim.report.charts.chart import PaperFigure, render_figure
from edgesim.report.metric_figure import build_metric_chart
from edgesim.report.table_export import format_table
from edgesim.report.text.markup import TABLE_FORMATS
from edgesim.results.forecast_data import ForecastData
from edgesim.results.run_data import RunData

_MAX_STEM_LENGTH = 120


class ExportOptions(NamedTuple):
    """The options of `edgesim report` with these names."""

    figures: bool
    width: float | None
    metrics: Sequence[str]
    policies: Sequence[str]
    xscale: Scale | None
    yscale: Scale | None
    table_formats: Sequence[str]
    with_differences: bool

    @property
    def has_metric_figure(self) -> bool:
        is_selection = bool(self.policies) and not self.table_formats
        return bool(self.metrics or self.xscale or self.yscale) or is_selection


def _render_figures(
    results: RunData | ForecastData,
    options: ExportOptions,
    at: Mapping[str, object],
    along: str | None,
) -> dict[str, PaperFigure]:
    by_name = {}
    figure_export.validate_width(options.width)
    if options.has_metric_figure:
        chart = build_metric_chart(
            results,
            options.metrics,
            along=along,
            at=at,
            policies=options.policies,
            xscale=options.xscale,
            yscale=options.yscale,
        )
        stem = re.sub(r"[^A-Za-z0-9_]+", "-", chart.name)[:_MAX_STEM_LENGTH]
        by_name[stem] = render_figure(chart, options.width)
        figure_export.warn_missing_characters(by_name[stem].missing_characters)
    if options.figures or (options.width is not None and not by_name):
        by_name = figure_export.figures(results, width=options.width, at=at, along=along) | by_name
    return by_name


def save_exports(
    results: RunData | ForecastData,
    directory: Path,
    options: ExportOptions,
    at: Mapping[str, object],
    along: str | None,
) -> list[str]:
    """Save what `options` select in `directory`, and return the messages for the user."""
    if options.with_differences and not options.table_formats:
        raise InputError(
            "--differences applies to a table. Add --table latex or --table markdown.",
            ErrorCode.CONFLICTING_SETTINGS,
        )
    tables = {
        f"table{TABLE_FORMATS[table_format].suffix}": format_table(
            results,
            options.metrics,
            table_format=table_format,
            at=at,
            policies=options.policies,
            with_differences=options.with_differences,
        ).encode()
        for table_format in options.table_formats
    }
    with warnings.catch_warnings(
        record=True, category=figure_export.MissingFontWarning, action="always"
    ) as caught:
        figures = _render_figures(results, options, at, along)
        files = figure_export.encode_figures(figures) | tables
    if files:
        figure_export.write_exports(directory, files)
    messages = [f"Note: {warning.message}" for warning in caught]
    if figures or options.figures:
        messages.append(
            f"Figures saved in {directory} as PDF and PNG: {', '.join(figures) or 'none'}."
        )
    return messages + [f"Table saved as {directory / name}." for name in tables]
