"""The tables of a finished experiment."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import pandas as pd

from edgesim.common.diagnostics import Diagnostic
from edgesim.common.metrics import Direction
from edgesim.config.metrics import MetricEntry, get_directions
from edgesim.experiment.point_result import PointResult
from edgesim.experiment.sweep.labels import format_point, get_swept_values
from edgesim.results.log_tables import LogFile
from edgesim.results.result_frame import ResultFrame
from edgesim.results.summary import build_summary, recompute_summary
from edgesim.results.tables import TABLES, build_table

type LazyTable = pd.DataFrame | Callable[[], pd.DataFrame]


class RunData(ResultFrame):
    """A DataFrame with the rows of `runs.csv`, and every table in `TABLES` as an attribute.

    Under a sweep, each table starts with a column for each swept key.
    """

    _metadata = [  # noqa: RUF012
        *ResultFrame._metadata,
        *("scenario", "forecast_problems", "reused_run_count", "log_files", "_tables"),
    ]

    scenario: dict[str, Any]
    forecast_problems: dict[str, str]  # The error message of each forecaster that failed.
    reused_run_count: int  # The runs that were loaded from checkpoints.
    log_files: dict[str, LogFile]  # By table name. It is empty without `request_log: true`.
    _tables: dict[str, LazyTable]

    # For type checkers. The properties themselves are generated from `TABLES`, below.
    runs: pd.DataFrame
    summary: pd.DataFrame
    cells: pd.DataFrame
    groups: pd.DataFrame
    sites: pd.DataFrame
    links: pd.DataFrame
    caches: pd.DataFrame
    costs: pd.DataFrame
    link_forecast: pd.DataFrame
    blocks: pd.DataFrame
    periods: pd.DataFrame
    latencies: pd.DataFrame
    records: pd.DataFrame
    forecasts: pd.DataFrame
    predictions: pd.DataFrame  # Every scored forecast, in bytes; `time` is seconds from the start.

    @classmethod
    def from_tables(
        cls,
        tables: Mapping[str, LazyTable],
        scenario: dict[str, Any],
        diagnostics: Sequence[Diagnostic] = (),
        forecast_problems: Mapping[str, str] | None = None,
    ) -> Self:
        """Create results from `tables` by name. A callable is evaluated on first use.

        A table that is missing from `tables` is empty.
        """
        results = cls(tables["runs"]() if callable(tables["runs"]) else tables["runs"])
        results._tables = {name: tables.get(name, pd.DataFrame) for name in TABLES}
        results.scenario, results.reused_run_count = scenario, 0
        results.log_files = {}
        results.set_diagnostics(diagnostics)
        results.forecast_problems = dict(forecast_problems or {})
        return results

    def get_table(self, name: str) -> pd.DataFrame:
        """Return the table `name`, such as "summary", building it on first use."""
        if name == "runs":
            return pd.DataFrame(self)
        rows = self._tables[name]
        self._tables[name] = table = rows if isinstance(rows, pd.DataFrame) else rows()
        return table

    def _get_log(self, name: str) -> pd.DataFrame:
        if name not in self._tables:
            log_file = self.log_files.get(name)
            self._tables[name] = log_file.read_table if log_file else pd.DataFrame
        return self.get_table(name)

    @property
    def request_log(self) -> pd.DataFrame:
        """The rows of `requests.parquet`, which are read into memory on first use."""
        return self._get_log("request_log")

    @property
    def cache_events(self) -> pd.DataFrame:
        """The rows of `cache_events.parquet`, which are read into memory on first use."""
        return self._get_log("cache_events")

    @property
    def swept_keys(self) -> list[str]:
        """The dotted keys of the sweep, after "design" if the scenario has designs."""
        return list(get_swept_values(self.scenario))

    @property
    def has_costs(self) -> bool:
        return bool(self.scenario.get("costs"))

    @property
    def has_video(self) -> bool:
        return bool(self.scenario.get("video")) or "playbacks" in self

    @property
    def added_metrics(self) -> dict[str, Direction]:
        """The direction of each column that the scenario's `metrics` adds, by name."""
        return get_directions(
            [*map(MetricEntry.model_validate, self.scenario.get("metrics") or ())]
        )

    def compute_summary(self, baseline: str | None) -> pd.DataFrame:
        """Recompute the summary with differences from `baseline`. None is the first policy."""
        return recompute_summary(
            self.summary, self, self.blocks, swept_keys=self.swept_keys, baseline=baseline
        )

    @property
    def problems(self) -> list[str]:
        """A message for each failed forecaster, and for each policy with an unfinished run."""
        messages = list(self.forecast_problems.values())
        if not (is_unfinished := self["status"] != "ok").any():
            return messages
        unfinished_runs = self[is_unfinished].drop_duplicates([*self.swept_keys, "policy"])
        for _, runs in unfinished_runs.groupby(["policy", "status"], sort=False):
            run = runs.to_dict("records")[0]
            location = f"replication {run['replication']}"
            if self.swept_keys:
                other_count = len(runs) - 1
                location += f" at {format_point({key: run[key] for key in self.swept_keys})}"
                location += f", and at {other_count} more point{'s' * (other_count > 1)}" * bool(
                    other_count
                )
            message = f"{run['policy']}: {run['status']} in {location}. {run['message']}"
            if run.get("partial") and run["requests"]:
                message += (
                    f" Its partial figures, which no mean or ranking includes: hit ratio "
                    f"{run['hit_ratio']:.3f} at backhaul load {run['backhaul_load']:.3f}, over "
                    f"{run['requests']:,} requests."
                )
            messages.append(message)
        return messages


def _create_table_property(name: str) -> property:
    def set_table(results: RunData, table: pd.DataFrame) -> None:
        results._tables = results._tables | {name: table}

    return property(lambda results: results.get_table(name), set_table)


for _name in TABLES:
    setattr(RunData, _name, _create_table_property(_name))


def _collect_diagnostics(point_results: Sequence[PointResult]) -> list[Diagnostic]:
    """Return each diagnostic once, with its policies, and its sweep points unless it has all."""
    point_indices: dict[Diagnostic, dict[int, None]] = {}
    policies: dict[Diagnostic, dict[str, None]] = {}
    for index, point_result in enumerate(point_results):
        run_diagnostics = [(entry, run) for run in point_result.runs for entry in run.diagnostics]
        for diagnostic, run in run_diagnostics:
            policies.setdefault(diagnostic, {})[run.policy] = None
        experiment = point_result.experiment
        for diagnostic in (
            *experiment.diagnostics,
            *dict(run_diagnostics),
            *point_result.forecasts.diagnostics,
        ):
            point_indices.setdefault(diagnostic, {})[index] = None
    diagnostics = []
    for diagnostic, indices in point_indices.items():
        code, message, source = diagnostic
        if diagnostic in policies:
            source = ", ".join(policies[diagnostic])
            message += f" ({source})."
        if len(indices) < len(point_results):
            labels = [point_results[index].labels for index in indices]
            message += f" This applies {_describe_points(labels, point_results)}."
        diagnostics.append(Diagnostic(code, message, source))
    return diagnostics


def _describe_points(
    selected_labels: Sequence[Mapping[str, Any]], point_results: Sequence[PointResult]
) -> str:
    for key in selected_labels[0]:  # Prefer a single key that selects exactly these points.
        values = dict.fromkeys(labels[key] for labels in selected_labels)
        if len(values) <= 5 and sum(
            result.labels[key] in values for result in point_results
        ) == len(selected_labels):
            return f"at {key} = {', '.join(map(str, values))}"
    if len(selected_labels) == 1:
        return f"at {format_point(selected_labels[0])}"
    return f"at {len(selected_labels)} of the {len(point_results)} points"


def collect_run_data(point_results: Sequence[PointResult], scenario: dict[str, Any]) -> RunData:
    """Return the results of all points. Tables can have millions of rows, so they are lazy."""
    point_results = [
        replace(point_result, experiment=point_result.experiment.strip_requests())
        for point_result in point_results
    ]
    tables = {
        name: partial(build_table, name, point_results)
        for name, spec in TABLES.items()
        if spec.build_rows
    }
    problems = {
        name: message
        for result in point_results
        for name, message in result.forecasts.failure_messages.items()
    }
    results = RunData.from_tables(tables, scenario, _collect_diagnostics(point_results), problems)
    by_blocks = [point_result.experiment.workload.is_trace for point_result in point_results]
    results.summary = build_summary(
        results, results.blocks, by_blocks=by_blocks, swept_keys=results.swept_keys
    )
    return results
