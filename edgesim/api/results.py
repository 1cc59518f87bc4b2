"""The public result classes, which add saving to the data classes of `edgesim.results`."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from edgesim.api.input_hashes import log_changed_inputs
from edgesim.common.storage.output_directory import write_atomically
from edgesim.config import document
from edgesim.results.benchmark_data import BenchmarkData
from edgesim.results.forecast_data import FORECAST_SETTINGS_FILE, OPTIONAL_TABLES, ForecastData
from edgesim.results.log_tables import LOG_TABLE_FILES, LogFile
from edgesim.results.plan_data import PlanData
from edgesim.results.records import RECORDS_FILE
from edgesim.results.replay_data import ReplayData
from edgesim.results.run_data import RunData
from edgesim.results.spreadsheet import write_csv
from edgesim.results.tables import TABLES
lazy from edgesim.api import replay_files
lazy from edgesim.report.html.page import render_forecast_page, render_run_page

REPORT_FILE = "report.html"
_SCENARIO_FILE = "scenario.yaml"
RUN_FILES = (*(table.file_name for table in TABLES.values()), _SCENARIO_FILE, REPORT_FILE)
LOG_FILES = tuple(LOG_TABLE_FILES.values())  # Only with `request_log: true`.
TRIALS_FILE = "trials.csv"
PLAN_FILES = ("plan.csv", TRIALS_FILE, _SCENARIO_FILE, "sized.yaml")
FORECAST_FILES = (
    "scores.csv",
    "predictions.csv",
    RECORDS_FILE,
    FORECAST_SETTINGS_FILE,
    REPORT_FILE,
)
OPTIONAL_FORECAST_FILES = tuple(table.file_name for table in OPTIONAL_TABLES.values())
BENCHMARK_FILES = ("leaderboard.csv", "tuning.csv", "benchmark.yaml")
_TIMING_METRIC = "predictor_seconds"


def _create_writer(contents: Mapping[str, pd.DataFrame | str | LogFile]) -> Callable[[Path], None]:
    """Return a function that writes each table or text in `contents` to a given directory."""

    def write_files(directory: Path) -> None:
        for file_name, content in contents.items():
            if isinstance(content, str):
                (directory / file_name).write_text(content, encoding="utf-8")
            elif isinstance(content, LogFile):
                content.copy_to(directory / file_name)
            elif file_name.endswith(".csv"):
                write_csv(content, directory / file_name)
            else:
                content.to_parquet(directory / file_name, index=False)

    return write_files


def _save_files(
    directory: str | os.PathLike[str],
    contents: Mapping[str, pd.DataFrame | str | LogFile],
    *,
    settings_file: str,
    failed: bool,
    stable_contents: Mapping[str, str] | None = None,
    optional_names: Sequence[str] = (),
) -> Path:
    path = Path(directory).expanduser()
    with log_changed_inputs(path / settings_file):
        return write_atomically(
            path,
            _create_writer(contents),
            failed=failed,
            file_names=list(contents),
            stable_contents=stable_contents,
            optional_names=optional_names,
        )


class Results(RunData):
    """The results of `edgesim.run`: a DataFrame with a row per point, policy and replication.

    Each table starts with the column `design` if there are designs, and a column for each swept
    key. A selection of rows or columns is a plain DataFrame, without the attributes below.

    Attributes:
        runs: The rows of this DataFrame, as a plain DataFrame.
        summary: Means, paired differences and 95% confidence intervals, by policy and metric.
        cells: The metrics of each run and cell.
        groups: The metrics of each run and user group.
        links: The traffic and utilisation of each run and link.
        caches: The requests and hit ratios of each run and cache, at every tier.
        costs: With `costs`, each policy's cost by year and kind, net present value and payback.
        link_forecast: With `costs`, the month in which each link passes the upgrade threshold.
        sites: The position and the core node of each cell.
        event_cells: The cells that each event affects, unless it affects all.
        blocks: The counters of each run and time block.
        periods: The counters of each run, period and cell.
        latencies: The latency quantiles of each run, in seconds.
        records: The values that plug-ins passed to `self.record`.
        forecasts: The errors of each forecaster and cell.
        predictions: Every scored forecast, in bytes. `time` is in seconds from the start.
        request_log: With `request_log: true`, every request with its outcome, source and latency.
        cache_events: With `request_log: true`, every admission, eviction and prefetch.
        scenario: The resolved scenario, with versions and input hashes under `provenance`.
        diagnostics: The non-fatal conditions, such as skipped rows, each with a code.
        notes: The messages of `diagnostics`.
        forecast_problems: The error message of each forecaster that failed, by name.
        reused_run_count: The number of runs that were loaded from checkpoints.
    """

    def save(self, directory: str | os.PathLike[str]) -> Path:
        """Write the tables, `scenario.yaml` and `report.html`.

        Args:
            directory: The output directory. Earlier results in it are moved to `previous/N`.

        Returns:
            `directory`, or its subdirectory `failed` if a run failed and `directory` holds
            successful results.
        """
        messages = {"notes": self.notes, "forecast_problems": self.forecast_problems}
        scenario = self.scenario | {"provenance": self.scenario["provenance"] | messages}
        texts = {_SCENARIO_FILE: document.dump_yaml(scenario), REPORT_FILE: render_run_page(self)}
        tables = {table.file_name: self.get_table(name) for name, table in TABLES.items()}
        logs = {LOG_TABLE_FILES[name]: log_file for name, log_file in self.log_files.items()}
        runs, summary = self.runs, self.summary
        statuses = set(runs["status"])
        return _save_files(
            directory,
            tables | texts | logs | self._get_extra_files(),
            optional_names=LOG_FILES,
            settings_file=_SCENARIO_FILE,
            failed=bool(self.forecast_problems) or "failed" in statuses or "ok" not in statuses,
            stable_contents={
                "runs.csv": runs.drop(columns=_TIMING_METRIC, errors="ignore").to_csv(index=False),
                "summary.csv": summary[summary["metric"] != _TIMING_METRIC].to_csv(index=False),
                _SCENARIO_FILE: document.dump_yaml(self.scenario),
                REPORT_FILE: "",
            },
        )

    def _get_extra_files(self) -> dict[str, pd.DataFrame]:
        return {}


class TuneResults(Results):
    """The results of `edgesim.tune`: the `Results` of the test run, with the best settings.

    Attributes:
        best: The selected value of each varied key, which `run` accepts as `set`.
        trials: The settings and the metrics of each trial, on the tuning span.
    """

    _metadata = [*Results._metadata, "best", "trials"]  # noqa: RUF012
    best: dict[str, Any]
    trials: pd.DataFrame

    def _get_extra_files(self) -> dict[str, pd.DataFrame]:
        return {TRIALS_FILE: self.trials}


class PlanResults(PlanData):
    """The results of `edgesim.plan`: a DataFrame with a row per sweep point and policy.

    With `by="cell"` it has a row per cell too. `least` is the minimum value that meets the targets,
    and `low` and `high` bound its 95% confidence interval. With `minimise="cost"`, each varied key
    has a column instead, followed by `cost`, `net_present_value` and `payback_months`.

    Attributes:
        trials: A row for each value that was simulated.
        together: With `by="cell"`, the metrics of the network with every cell at its minimum.
        scenario: The resolved scenario, with versions and input hashes under `provenance`.
        sized: The YAML text of a scenario that is set to one policy's minimum.
        diagnostics: The non-fatal conditions, such as skipped rows, each with a code.
        notes: The messages of `diagnostics`.
    """

    def save(self, directory: str | os.PathLike[str]) -> Path:
        """Write `plan.csv`, `trials.csv`, `scenario.yaml` and `sized.yaml`.

        Args:
            directory: The output directory. Earlier results in it are moved to `previous/N`.

        Returns:
            `directory`, or its subdirectory `failed` if a policy failed and `directory` holds
            successful results.
        """
        contents: list[pd.DataFrame | str]
        contents = [pd.DataFrame(self), self.trials, document.dump_yaml(self.scenario), self.sized]
        return _save_files(
            directory,
            dict(zip(PLAN_FILES, contents, strict=True)),
            settings_file=_SCENARIO_FILE,
            failed=bool(self.problems) or not self.trials["status"].eq("ok").any(),
        )


class ForecastResults(ForecastData):
    """The results of `edgesim.forecast`: a DataFrame of errors with a row per model and cell.

    Attributes:
        predictions: The actual and predicted load of each model, cell and scored step.
        future: With `horizon`, each model's forecast and interval for the steps after the data.
        busy_hours: With `horizon`, `capacity` or `growth`, each cell's busy hour of each day.
        growth: With the same arguments, each cell's busy-hour load and its yearly growth.
        thresholds: With `capacity`, the date on which each cell passes the threshold.
        records: The values that forecasters passed to `self.record`.
        settings: The resolved arguments, with versions and input hashes.
        seconds: The wall-clock time of each model, by name.
        diagnostics: The non-fatal conditions, such as imputed loads, each with a code.
        notes: The messages of `diagnostics`.
        problems: The error message of each model that failed. Such a model has no rows.
    """

    def save(self, directory: str | os.PathLike[str]) -> Path:
        """Write the tables, `forecast.yaml` and `report.html`.

        Args:
            directory: The output directory. Earlier results in it are moved to `previous/N`.

        Returns:
            `directory`, or its subdirectory `failed` if a model failed and `directory` holds
            successful results.
        """
        optional_tables = {
            table.file_name: getattr(self, name)
            for name, table in OPTIONAL_TABLES.items()
            if table.is_enabled(self.settings)
        }
        times = (self.predictions if len(self.predictions) else self.busy_hours)["time"]
        timezone = getattr(times.dtype, "tz", None)
        details = {
            "provenance": self.settings,
            "notes": self.notes,
            "problems": self.problems,
            "timezone": getattr(timezone, "key", None),  # Only a `ZoneInfo` has a key.
        }
        details_text = document.dump_yaml(
            document.to_serializable(details | {"seconds": self.seconds})
        )
        contents: list[pd.DataFrame | str]
        contents = [
            self.scores,
            self.predictions,
            self.records,
            details_text,
            render_forecast_page(self),
        ]
        return _save_files(
            directory,
            dict(zip(FORECAST_FILES, contents, strict=True)) | optional_tables,
            optional_names=OPTIONAL_FORECAST_FILES,
            settings_file=FORECAST_SETTINGS_FILE,
            failed=bool(self.problems),
            stable_contents={FORECAST_SETTINGS_FILE: repr(details), REPORT_FILE: ""},
        )


class BenchmarkResults(BenchmarkData):
    """The results of `edgesim.benchmark`: a DataFrame with a row per data set and policy.

    Attributes:
        tuning: A row for each candidate that was compared on a tuning span.
        settings: The protocol of each data set, with versions and input hashes under `provenance`.
        diagnostics: The non-fatal conditions, such as missing data sets, each with a code.
        notes: The messages of `diagnostics`.
        reused_run_count: The number of runs that were loaded from the cache directory.
    """

    def save(self, directory: str | os.PathLike[str]) -> Path:
        """Write `leaderboard.csv`, `tuning.csv` and `benchmark.yaml`.

        Args:
            directory: The output directory. Earlier results in it are moved to `previous/N`.

        Returns:
            `directory`, or its subdirectory `failed` if a policy failed and `directory` holds
            successful results.
        """
        table, (table_file, _, settings_file) = pd.DataFrame(self), BENCHMARK_FILES
        contents: list[pd.DataFrame | str]
        contents = [table, self.tuning, document.dump_yaml(self.settings | {"notes": self.notes})]
        return _save_files(
            directory,
            dict(zip(BENCHMARK_FILES, contents, strict=True)),
            settings_file=settings_file,
            failed=bool(self.problems),
            stable_contents={
                table_file: table.drop(columns=[_TIMING_METRIC, "cpu_seconds"]).to_csv(index=False)
            },
        )


class ReplayResults(ReplayData):
    """The results of `edgesim.replay`: a DataFrame with a row per policy and capacity.

    `room` is the resolved capacity in `room_unit`, and `bound` describes an offline reference.
    The rows of a policy that failed have a `message` and no metrics.
    """

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the rows as CSV.

        Args:
            path: The output file. An earlier table is kept as `STEM.previous-N.csv`.
        """
        replay_files.save_table(self, Path(path).expanduser())

    def save_curve(self, path: str | os.PathLike[str]) -> None:
        """Plot hit ratio and backhaul load against capacity.

        Args:
            path: The output file, whose suffix selects PNG, PDF or SVG.
        """
        replay_files.save_plot(self, Path(path).expanduser())
