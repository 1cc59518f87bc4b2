"""Loading of the results that `edgesim forecast --out` saved."""

from pathlib import Path
from typing import Any

import pandas as pd

from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError
from edgesim.config import document
from edgesim.forecasting.busy_hour_growth import DATE_COLUMNS
from edgesim.forecasting.scoring import ERROR_COLUMNS, INTERVAL_COLUMNS
from edgesim.results.forecast_data import (
    FORECAST_RESULTS_VERSION,
    FORECAST_SETTINGS_FILE,
    OPTIONAL_TABLES,
    PREDICTION_COLUMNS,
    ForecastData,
)
from edgesim.results.migration import VERSION_1_PAGE, read_version_1_details
from edgesim.results.records import RECORDS_FILE, build_records_table
from edgesim.results.saved_files import (
    RESTORE_HINT,
    read_table,
    validate_columns,
    validate_version,
    wrap_read_errors,
)

_TIME_COLUMNS = ["time", "origin"]
_TEXT_COLUMNS = ["model", "cell", "status", *_TIME_COLUMNS, *DATE_COLUMNS]


def _read_details(directory: Path) -> dict[str, Any]:
    """Return the keys of `forecast.yaml`. Version 1 stored them only in `report.html`."""
    path = directory / FORECAST_SETTINGS_FILE
    with wrap_read_errors(path):
        if details := read_version_1_details(directory):
            path = directory / VERSION_1_PAGE
        else:
            details = document.parse_yaml(path.read_text(encoding="utf-8-sig"), str(path))
    validate_version(path, details, FORECAST_RESULTS_VERSION)
    match details:
        case {
            "provenance": {"series": _, "history": _, "period": str(), "models": list()},
            "notes": list(),
            "problems": list(),
            "seconds": dict(),
        }:
            return dict(details)
    raise InputError(
        f"{path} has a missing or invalid provenance, notes, problems or seconds. {RESTORE_HINT}",
        ErrorCode.MISSING_VALUE,
    )


def _read_rows(
    path: Path, required_columns: list[str], timezone: str | None = None
) -> pd.DataFrame:
    with wrap_read_errors(path):
        header = pd.read_csv(path, nrows=0).columns
        validate_columns(path, header, required_columns)
        known_columns = [*required_columns, *INTERVAL_COLUMNS, "lead"]
        table = read_table(path, dict.fromkeys(_TEXT_COLUMNS, "str"), known_columns)
        for name in header.intersection(_TIME_COLUMNS):
            table[name] = _parse_times(table[name], timezone)
        for name in header.intersection(DATE_COLUMNS):
            table[name] = pd.to_datetime(table[name], format="ISO8601").dt.as_unit("ns")
        return table


def _parse_times(texts: pd.Series[str], timezone: str | None) -> pd.Series[pd.Timestamp]:
    """Parse ISO 8601 times. Without `timezone`, those with different UTC offsets become UTC."""
    codes, unique_texts = texts.factorize()
    offsets = {pd.Timestamp(text).utcoffset() for text in unique_texts}
    times = pd.to_datetime(unique_texts, format="ISO8601", utc=len(offsets) > 1).as_unit("ns")
    if timezone and times.tz:
        times = times.tz_convert(timezone)
    return pd.Series(times.take(codes))


def load_forecast(directory: Path) -> ForecastData:
    details = _read_details(directory)
    results = ForecastData(_read_rows(directory / "scores.csv", ["model", "cell", *ERROR_COLUMNS]))
    path = directory / "predictions.csv"
    timezone = details.get("timezone") or details["provenance"].get("timezone")
    results.predictions = predictions = _read_rows(path, PREDICTION_COLUMNS, timezone)
    scored_pairs, predicted_pairs = (
        set(rows[["model", "cell"]].drop_duplicates().itertuples(index=False))
        for rows in (results, predictions)
    )
    if scored_pairs - predicted_pairs:
        raise InputError(
            f"{path} lacks the rows of a model and cell in scores.csv. {RESTORE_HINT}",
            ErrorCode.UNREADABLE_FILE,
        )
    results.set_optional_tables(
        {
            name: _read_rows(directory / table.file_name, table.columns, timezone)
            for name, table in OPTIONAL_TABLES.items()
            if table.is_enabled(details["provenance"])
        }
    )
    with wrap_read_errors(path := directory / RECORDS_FILE):  # Earlier versions did not write it.
        results.records = pd.read_parquet(path) if path.exists() else build_records_table([])
    results.settings, results.seconds = details["provenance"], details["seconds"]
    results.set_diagnostics(
        Diagnostic(DiagnosticCode.SAVED_NOTE, note) for note in details["notes"]
    )
    results.problems = details["problems"]
    return results
