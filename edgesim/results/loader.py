"""Loading of saved results. It reads only the output directory, and runs no plug-in."""

import io
import os
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.common.metrics import METRICS, TOTAL_METRICS
from edgesim.config import document
from edgesim.experiment.sweep.labels import build_labels, get_swept_values
from edgesim.results.log_tables import open_log_files
from edgesim.results.provenance import RESULTS_VERSION
from edgesim.results.run_data import LazyTable, RunData
from edgesim.results.saved_files import (
    RESTORE_HINT,
    read_table,
    validate_columns,
    validate_version,
    wrap_read_errors,
)
from edgesim.results.tables import TABLES
lazy from edgesim.results.forecast_loader import load_forecast

if TYPE_CHECKING:
    from edgesim.results.forecast_data import ForecastData

# The tables that every version saves, with the columns that a report requires.
_REQUIRED_COLUMNS = {
    "runs": ["policy", "replication", "status", "hit_ratio", "backhaul_load", "bound", "message"],
    "summary": [
        *("policy", "metric", "status", "mean", "low", "high", "baseline", "difference"),
        *("difference_high", "samples", "samples_are", "bound"),
    ],
    "cells": ["policy", "replication", "cell", "requests", "hit_ratio", "backhaul_load"],
    "blocks": ["policy", "replication", "block", "requests", "hits"],
    "periods": ["policy", "replication", "period", "cell", "requests", "hits", "backhaul_bytes"],
    "forecasts": ["model", "replication", "cell", "nrmse_mean", "nrmse_range", "mae"],
}
_TEXT_COLUMNS = (
    *("policy", "status", "bound", "message", "metric", "baseline", "samples_are"),
    *("model", "group", "cell", "node"),
    *(
        "placement",
        "link",
        "kind",
        "cache",
        "tier",
        "capacity_unit",
        "no_interval",
        "overloaded_link",
    ),
)
# Those that are also in `_TEXT_COLUMNS` stay text.
_NUMERIC_COLUMNS = {*METRICS, "difference_low"}.union(*_REQUIRED_COLUMNS.values())
_STATUSES = {"ok", "failed", "overloaded"}


def _validate_directory(directory: Path) -> None:
    """Require the results of `edgesim run` or `edgesim forecast` in `directory`."""
    if not directory.is_dir():
        problem = "is a file" if directory.exists() else "does not exist"
        raise InputError(
            f"{directory} {problem}. Specify the output directory of `edgesim run --out`.",
            ErrorCode.FILE_NOT_FOUND,
        )
    if (directory / "runs.csv").exists() or (directory / "scores.csv").exists():
        return
    if (directory / "plan.csv").exists():
        raise InputError(
            f"{directory} contains the results of `edgesim plan`, which have no report. "
            "Read plan.csv and trials.csv.",
            ErrorCode.UNSUPPORTED_FORMAT,
        )
    nested = next(directory.glob("*/runs.csv"), None)
    hint = f"Did you mean {nested.parent}?" if nested else "Run `edgesim run --out DIR` first."
    raise InputError(
        f"{directory} contains no results: it has no runs.csv. {hint}", ErrorCode.FILE_NOT_FOUND
    )


def _read_scenario(path: Path) -> dict[str, Any]:
    with wrap_read_errors(path):
        scenario = document.parse_yaml(path.read_text(encoding="utf-8-sig"), str(path))
    validate_version(path, scenario, RESULTS_VERSION)
    for key in ("period", "warmup", "network", "workload", "policies", "forecasters", "forecast"):
        if key not in scenario:
            raise InputError(
                f"{path} has no key {key}. {RESTORE_HINT}", ErrorCode.MISSING_VALUE, key=key
            )
    return dict(scenario)


def _parse_parquet(path: Path, content: bytes) -> pd.DataFrame:
    with wrap_read_errors(path):
        return pd.read_parquet(io.BytesIO(content))


def _read_csv(path: Path, dtypes: Mapping[str, Any], policies: Collection[str]) -> pd.DataFrame:
    table = read_table(path, dtypes, _NUMERIC_COLUMNS, policies)
    if "status" in table and (unknown := set(table["status"]) - _STATUSES):
        raise ValueError(f"unknown status {quote_value(unknown.pop())}")
    if "policy" in table and "replication" in table:
        table = table.astype({"replication": "int32"})
    return table


def _read_tables(directory: Path, scenario: Mapping[str, Any]) -> dict[str, LazyTable]:
    """Return the tables by name. A Parquet table is a function that parses it on first use."""
    sweep = get_swept_values(scenario)
    dtypes: dict[str, Any] = dict.fromkeys(_TEXT_COLUMNS, "str") | {"year": "Int64"}
    dtypes |= {key: pd.Index(build_labels(values)).dtype for key, values in sweep.items()}
    policies = {policy.get("name") for policy in scenario["policies"] or () if policy}
    tables: dict[str, LazyTable] = {}
    # Parquet files come first, because their schema tells whether cells are integers or names.
    for name in sorted(TABLES, key=lambda name: TABLES[name].file_name.endswith(".csv")):
        path, required_columns = directory / TABLES[name].file_name, _REQUIRED_COLUMNS.get(name, [])
        if not required_columns and not path.exists():
            continue
        with wrap_read_errors(path):
            if path.suffix == ".csv":
                header = pd.read_csv(path, nrows=0).columns
                validate_columns(path, header, required_columns and [*required_columns, *sweep])
                tables[name] = _read_csv(path, dtypes, policies)
                continue
            content = path.read_bytes()  # Eagerly, since the file may change before the first use.
            schema = pq.read_schema(io.BytesIO(content))
        validate_columns(path, schema.names, required_columns)
        tables[name] = partial(_parse_parquet, path, content)
        if name == "periods" and pa.types.is_integer(schema.field("cell").type):
            dtypes["cell"] = "int64"
    return tables


def _restore_runs(directory: Path, tables: Mapping[str, Any], swept: list[str]) -> pd.DataFrame:
    """Return the runs in their original order, after checking them against the summary.

    Runs are paired by their order, which sorting in a spreadsheet may have changed.
    """
    runs, summary, runs_path = tables["runs"], tables["summary"], directory / "runs.csv"
    if runs["status"].ne("ok").any():  # Missing values must not convert the totals to floats.
        with wrap_read_errors(runs_path):
            columns = [name for name in TOTAL_METRICS if name in runs]
            totals = pd.read_csv(runs_path, usecols=columns, dtype="Int64")
        runs = runs.assign(**{name: totals[name] for name in columns})
    policies = summary[summary["metric"] == "hit_ratio"]  # One row per sweep point and policy.
    policy_keys, run_keys = (
        pd.MultiIndex.from_frame(rows[[*swept, "policy"]]) for rows in (policies, runs)
    )
    if policy_keys.has_duplicates or not run_keys.isin(policy_keys).all():
        raise InputError(
            f"{directory / 'summary.csv'} has missing or duplicate rows. {RESTORE_HINT}",
            ErrorCode.UNREADABLE_FILE,
        )
    runs_by_point, policies_by_point = (
        rows.groupby(swept or rows.index * 0) for rows in (runs, policies)
    )
    expected_counts = policies_by_point.size() * (runs_by_point["replication"].max() + 1)
    if not len(runs) or len(runs) != expected_counts.sum(skipna=False):
        raise InputError(
            f"{runs_path} has missing or duplicate rows. {RESTORE_HINT}", ErrorCode.UNREADABLE_FILE
        )
    order = np.lexsort([runs["replication"], policy_keys.get_indexer(run_keys)])
    return pd.DataFrame(runs.take(order).reset_index(drop=True))


def load_results(
    directory: str | os.PathLike[str], baseline: str | None = None
) -> RunData | ForecastData:
    """Load the results that `edgesim run` or `edgesim forecast` saved in `directory`.

    With `baseline`, the summary's differences are relative to that policy. No file is changed.
    """
    directory = Path(directory).expanduser()
    with wrap_read_errors(directory):
        _validate_directory(directory)
    if not (directory / "runs.csv").exists():
        if baseline is not None:
            raise InputError(
                f"{directory} contains the results of `edgesim forecast`, which have no baseline. "
                f"Remove the baseline {quote_value(baseline)}.",
                ErrorCode.CONFLICTING_SETTINGS,
                key="baseline",
            )
        return load_forecast(directory)
    scenario = _read_scenario(directory / "scenario.yaml")
    tables = _read_tables(directory, scenario)
    tables["runs"] = _restore_runs(directory, tables, list(get_swept_values(scenario)))
    notes = scenario["provenance"].pop("notes", [])
    problems = scenario["provenance"].pop("forecast_problems", {})
    diagnostics = [Diagnostic(DiagnosticCode.SAVED_NOTE, note) for note in notes]
    results = RunData.from_tables(tables, scenario, diagnostics, problems)
    if scenario.get("request_log"):
        results.log_files = open_log_files(directory)
    if baseline is not None:
        results.summary = results.compute_summary(str(baseline))
    return results
