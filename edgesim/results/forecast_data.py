"""The tables of `edgesim forecast`."""

from typing import Any, NamedTuple

import pandas as pd

from edgesim.forecasting.busy_hour_growth import DATE_COLUMNS
from edgesim.forecasting.scoring import ERROR_COLUMNS, INTERVAL_COLUMNS
from edgesim.results.result_frame import ResultFrame
from edgesim.results.summary import compute_half_width

FORECAST_RESULTS_VERSION = 2  # Version 1 had no settings file.
FORECAST_SETTINGS_FILE = "forecast.yaml"
PREDICTION_COLUMNS = ["model", "cell", "time", "actual", "predicted"]


class OptionalTable(NamedTuple):
    """A table that results have only if their settings include one of `setting_keys`."""

    file_name: str
    columns: list[str]
    setting_keys: tuple[str, ...]

    def is_enabled(self, settings: dict[str, Any]) -> bool:
        return any(key in settings for key in self.setting_keys)


_GROWTH_KEYS = ("horizon", "capacity", "growth")
OPTIONAL_TABLES = {
    "future": OptionalTable(
        "future.csv", ["model", "cell", "time", "predicted", *INTERVAL_COLUMNS], ("horizon",)
    ),
    "busy_hours": OptionalTable("busy_hours.csv", ["cell", "time", "load"], _GROWTH_KEYS),
    "growth": OptionalTable(
        "growth.csv", ["cell", "load", "growth", "growth_low", "growth_high"], _GROWTH_KEYS
    ),
    "thresholds": OptionalTable(
        "thresholds.csv",
        ["cell", "capacity", "capacity_bps", "utilisation", "status", *DATE_COLUMNS],
        ("capacity",),
    ),
}


class ForecastData(ResultFrame):
    """A DataFrame of scores, with a row per model and cell."""

    _metadata = [  # noqa: RUF012
        *ResultFrame._metadata,
        *("predictions", "records", "settings", "problems", "seconds"),
        *OPTIONAL_TABLES,
    ]

    predictions: pd.DataFrame  # A row per model, cell and scored step.
    records: pd.DataFrame  # A row per value that a model recorded.
    future: pd.DataFrame  # A row per model, cell and step after the data's end.
    busy_hours: pd.DataFrame  # A row per cell and day.
    growth: pd.DataFrame  # A row per cell.
    thresholds: pd.DataFrame  # A row per cell.
    settings: dict[str, Any]  # The resolved arguments, versions and input hashes.
    problems: list[str]  # The error of each model that failed. Such a model has no rows.
    seconds: dict[str, float]  # The wall-clock time of each model.

    def set_optional_tables(self, tables: dict[str, pd.DataFrame]) -> None:
        """Set each of `OPTIONAL_TABLES` from `tables`, or to an empty table."""
        for name, table in OPTIONAL_TABLES.items():
            setattr(self, name, tables.get(name, pd.DataFrame(columns=table.columns)))

    @property
    def scores(self) -> pd.DataFrame:
        """The rows of this DataFrame, as a plain DataFrame."""
        return pd.DataFrame(self)

    @property
    def summary(self) -> pd.DataFrame:
        """The mean errors over cells, with a row per model.

        `behind` is `nrmse_mean` minus that of the best model, paired by cell, and `margin` is the
        half-width of its 95% confidence interval.
        """
        interval_columns = [column for column in ("coverage", "width") if column in self]
        means = self.scores.groupby("model", sort=False)[[*ERROR_COLUMNS, *interval_columns]].mean()
        cell_errors = self.scores.pivot(index="cell", columns="model", values="nrmse_mean").dropna()
        if len(cell_errors):
            differences = cell_errors.sub(cell_errors[cell_errors.mean().idxmin()], axis=0)
            margins = {
                model: compute_half_width(differences[model].to_numpy()) for model in differences
            }
            means = means.assign(behind=differences.mean(), margin=pd.Series(margins))
        means = means.reindex(columns=[*ERROR_COLUMNS, "behind", "margin", *interval_columns])
        return means.assign(seconds=means.index.map(self.seconds)).reset_index()
