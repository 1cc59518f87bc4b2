"""Tables and conclusions about busy-hour growth and threshold dates."""

import math
from typing import Any, NamedTuple

import pandas as pd

from edgesim.forecasting.busy_hour_growth import MAX_PROJECTION_YEARS, ThresholdStatus
from edgesim.report.text.formatting import NO_VALUE, format_bit_rate, format_count, join_names
from edgesim.results.forecast_data import ForecastData

_MAX_SHOWN_GROWTH = 9.995


class GrowthRows(NamedTuple):
    titles: list[str]
    rows: dict[str, list[str]]  # By cell.
    footnote: str


def _format_growth(growth: float) -> str:
    if math.isnan(growth):
        return NO_VALUE
    return "over +999%" if growth >= _MAX_SHOWN_GROWTH else f"{growth:+.0%}"


def _format_date(date: Any, default: str = NO_VALUE) -> str:
    return default if pd.isna(date) else f"{date.day} {date:%b %Y}"


def _format_number(value: float, format_spec: str) -> str:
    return NO_VALUE if math.isnan(value) else format(value, format_spec)


def _format_growth_cell(row: Any) -> str:
    """Return the growth of a row, with its interval on a second line."""
    if not row.growth_low < row.growth_high:
        return _format_growth(row.growth)
    interval = f"{_format_growth(row.growth_low)} to {_format_growth(row.growth_high)}"
    return f"{_format_growth(row.growth)}\n{interval}"


def _format_date_interval(row: Any) -> str:
    if pd.isna(row.earliest):
        return ""
    if pd.isna(row.latest):
        return f"not before {_format_date(row.earliest)}"
    return f"{_format_date(row.earliest)} to {_format_date(row.latest)}"


def _format_threshold_cell(row: Any) -> str:
    if row.status == ThresholdStatus.UNKNOWN:
        return NO_VALUE
    if row.status == ThresholdStatus.EXCEEDED:
        return "already"
    date = _format_date(row.date, f"not in {MAX_PROJECTION_YEARS} years")
    return f"{date}\n{_format_date_interval(row)}".strip()


def rank_cells(results: ForecastData) -> pd.DataFrame:
    """Return the rows of `growth` with their thresholds: the soonest first, or else the busiest."""
    if results.thresholds.empty:
        return results.growth.dropna(subset="load").sort_values("load", ascending=False)
    return results.thresholds.merge(results.growth, on="cell")


def build_growth_rows(results: ForecastData, max_row_count: int) -> GrowthRows:
    """Return the table of the first `max_row_count` cells of `rank_cells`."""
    settings, ranked = results.settings, rank_cells(results)
    has_thresholds = not results.thresholds.empty
    titles, rows = ["Busy-hour load", "Growth per year"], {}
    if has_thresholds:
        titles = ["Capacity", "Utilisation", titles[1], f"Passes {settings['threshold'] * 100:g}%"]
    row: Any
    for row in ranked.head(max_row_count).itertuples():
        if has_thresholds:
            is_rate = not math.isnan(row.capacity_bps)
            rows[row.cell] = [
                format_bit_rate(row.capacity_bps)
                if is_rate
                else _format_number(row.capacity, ".4g"),
                _format_number(row.utilisation, ".0%"),
                _format_growth_cell(row),
                _format_threshold_cell(row),
            ]
        else:
            rows[row.cell] = [_format_number(row.load, ".4g"), _format_growth_cell(row)]
    footnote = (
        f"Loads are trends of the busy hour on a cell's busiest weekday, at the data's end, with "
        f"{settings['level'] * 100:g}% intervals. They assume "
        f"{'the given' if 'growth' in settings else 'constant'} growth and no yearly season."
    )
    if len(rows) < len(ranked):
        file_name = "thresholds.csv" if has_thresholds else "growth.csv"
        footnote += f" These are {len(rows)} of the {len(ranked):,} cells in {file_name}."
    return GrowthRows(titles, rows, footnote)


def _describe_thresholds(results: ForecastData) -> list[str]:
    table, share = results.thresholds, f"{results.settings['threshold'] * 100:g}% of capacity"
    exceeded, expected, possible = (
        table[table["status"] == status]
        for status in (ThresholdStatus.EXCEEDED, ThresholdStatus.EXPECTED, ThresholdStatus.POSSIBLE)
    )
    if table["status"].eq(ThresholdStatus.UNKNOWN).all():
        return [f"No cell has the trend and the capacity that a date for {share} needs."]
    sentences, total = [], format_count(len(table), "cell")
    if len(exceeded):
        sentences.append(
            f"The busy hour already exceeds {share} in {len(exceeded):,} of {total}: "
            f"{join_names(list(exceeded['cell']))}."
        )
    if len(expected):
        first: Any = next(expected.itertuples())
        interval = _format_date_interval(first)
        sentences.append(
            f"The {'next' if sentences else 'first'} cell expected to pass {share} is "
            f"{first.cell}, on {_format_date(first.date)}{f' ({interval})' * bool(interval)}."
        )
        last_date = results.busy_hours["time"].max().tz_localize(None).normalize()
        year_count = int((expected["date"] <= last_date + pd.DateOffset(years=1)).sum())
        sentences.append(f"Within a year, that is expected for {format_count(year_count, 'cell')}.")
    if len(possible):
        sentences.append(
            f"For {len(possible):,} of {total}, the trend is too uncertain to tell whether the "
            f"load will pass {share}: {join_names(list(possible['cell']))}."
        )
    return sentences or [f"No cell is expected to pass {share} in {MAX_PROJECTION_YEARS} years."]


def describe_growth(results: ForecastData) -> list[str]:
    """Return the sentences about threshold dates and growth, if `results` has them."""
    sentences = [] if results.thresholds.empty else _describe_thresholds(results)
    trends = results.growth.dropna(subset="growth")
    if "growth" in results.settings:
        sentences.append(
            f"Growth is assumed to be {_format_growth(results.settings['growth'])} a year."
        )
    elif len(trends):
        rising_count = (trends["growth_low"] > 0).sum()
        sentences.append(
            f"Busy-hour growth is statistically significant in {rising_count:,} of "
            f"{format_count(len(trends), 'cell')}."
        )
        if 2 * rising_count > len(trends):
            sentences.append(f"The median is {_format_growth(trends['growth'].median())} a year.")
    return sentences
