"""The report's charts as Matplotlib figures and as files for publication."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path

from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.common.storage import output_directory
from edgesim.report.charts.chart import COLUMN_INCHES, PaperFigure, render_figure, truncate_label
from edgesim.report.charts.forecast_charts import build_backtest_charts
from edgesim.report.charts.future_charts import build_future_charts, build_trend_charts
from edgesim.report.charts.training_curves import build_training_charts
from edgesim.report.contents import ReportContents
from edgesim.results.forecast_data import ForecastData
from edgesim.results.run_data import RunData

# A separate manifest, so that figures and results can be in the same directory.
_MANIFEST_NAME = ".edgesim-figures.json"
_FILE_FORMATS = ("pdf", "png")
_MIN_WIDTH_INCHES, _MAX_WIDTH_INCHES = 3, 20


class MissingFontWarning(UserWarning):
    """No installed font has some characters of a figure's text."""


def validate_width(width: float | None) -> None:
    if width is not None and not _MIN_WIDTH_INCHES <= width <= _MAX_WIDTH_INCHES:
        raise InputError(
            f"width {quote_value(width)} is not between {_MIN_WIDTH_INCHES} and "
            f"{_MAX_WIDTH_INCHES} inches. Use about {COLUMN_INCHES} for a column or 7 for a page.",
            ErrorCode.INVALID_VALUE,
            key="width",
        )


def warn_missing_characters(characters: str) -> None:
    """Raise a `MissingFontWarning` at the caller's caller, unless `characters` is empty."""
    if missing := "".join(sorted(set(characters))):
        warnings.warn(
            f"No installed font has the characters {truncate_label(missing, 20)}, "
            "so the figures show placeholders. Install such a font, for example Noto Sans, and "
            "clear Matplotlib's cache directory.",
            MissingFontWarning,
            stacklevel=3,
        )


def encode_figures(by_name: Mapping[str, PaperFigure]) -> dict[str, bytes]:
    """Return a PDF and a PNG file of each figure, by file name."""
    return {
        f"{name}.{file_format}": figure.encode_file(file_format)
        for name, figure in by_name.items()
        for file_format in _FILE_FORMATS
    }


def write_exports(directory: Path, files: Mapping[str, bytes]) -> None:
    """Write `files` by name, unless one would replace anything but an unedited export."""
    output_directory.update_files(directory, files, _MANIFEST_NAME)


def figures(
    results: RunData | ForecastData,
    *,
    width: float | None = None,
    at: Mapping[str, object] | None = None,
    along: str | None = None,
) -> dict[str, PaperFigure]:
    """Return the charts of the report as Matplotlib figures.

    Args:
        results: The results of `edgesim.run`, `edgesim.forecast` or `edgesim.load`.
        width: The width in inches, from 3 to 20. The default is `rcParams["figure.figsize"]` if it
            is customised, and otherwise 3.4, one journal column. From 5.5, panels are arranged in
            two columns.
        at: The sweep point to show in detail, such as `{"network.cache": "5%"}`. The default is a
            point near the centre of the sweep.
        along: The swept key on the x axis. The default is the first with three or more numeric
            values.

    Returns:
        The figures by chart name, such as "trade-off" or "over-time".

    Raises:
        InputError: `width` is out of range, or `at` or `along` is not part of the sweep.
    """
    validate_width(width)
    if isinstance(results, RunData):
        sections = ReportContents(results, at, along, is_export=True).build_charts()
        charts = [chart for section in sections.values() for chart in section]
    else:
        charts = [
            *build_trend_charts(results),
            *build_future_charts(results),
            *build_backtest_charts(results),
            *build_training_charts(results.records, {}),
        ]
    by_name = {chart.name: render_figure(chart, width) for chart in charts}
    warn_missing_characters("".join(figure.missing_characters for figure in by_name.values()))
    return by_name


def save_figures(
    results: RunData | ForecastData,
    folder: str | os.PathLike[str],
    *,
    width: float | None = None,
    at: Mapping[str, object] | None = None,
    along: str | None = None,
) -> list[Path]:
    """Save each chart of the report as a PDF and a PNG file.

    Args:
        results: The results of `edgesim.run`, `edgesim.forecast` or `edgesim.load`.
        folder: The output directory, which is created if necessary.
        width: As for `figures`.
        at: As for `figures`.
        along: As for `figures`.

    Returns:
        The paths of the files.

    Raises:
        InputError: A file would be replaced that this function did not write, or that has been
            modified since. No file is written then.
    """
    files = encode_figures(figures(results, width=width, at=at, along=along))
    directory = Path(folder).expanduser()
    write_exports(directory, files)
    return [directory / name for name in files]
