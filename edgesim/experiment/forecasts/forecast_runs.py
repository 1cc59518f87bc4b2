"""The offered load, which is the same under every policy, and the forecasts of it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic
from edgesim.common.units import SECOND
from edgesim.experiment.forecasts.forecast_task import ForecastResult
from edgesim.experiment.preparation import Experiment
from edgesim.model.policy_config import PolicyConfig
from edgesim.model.prefetch.forecast_controller import LoadForecast
from edgesim.workloads.workload import Workload
lazy from edgesim.forecasting import scoring

_SCORE_COLUMNS = ["model", "replication", "cell", "nrmse_mean", "nrmse_range", "mae"]
_PREDICTION_COLUMNS = ["model", "replication", "cell", "time", "actual", "predicted"]


def compute_offered_loads(workload: Workload, replication: int, interval_ns: int) -> Array:
    """Return the requested bytes by interval and cell, with NaN before a cell has opened."""
    stream, cell_count = workload.create_stream(replication), len(workload.cell_names)
    loads = np.zeros((-(-workload.end_ns // interval_ns), cell_count))
    has_requests = np.zeros(loads.shape, bool)
    for chunk, accesses in stream.iterate_chunks_with_accesses():
        flat_indices = chunk.times_ns // interval_ns * cell_count + chunk.cells
        delivered_bytes = accesses.compute_delivered_bytes(stream.content.sizes[chunk.items])
        np.add.at(loads.reshape(-1), flat_indices, delivered_bytes.astype(float))
        has_requests.reshape(-1)[flat_indices] = True
    if workload.is_trace:  # A trace's cell opens with its first request.
        loads[~np.maximum.accumulate(has_requests)] = np.nan
    elif workload.cells.opening_times_ns:
        loads[np.arange(len(loads))[:, None] * interval_ns < workload.cells.opening_times_ns] = (
            np.nan
        )
    return loads


@dataclass
class ScenarioForecasts:
    """The forecasts of one sweep point.

    A trace's forecasts are computed and scored once, as replication 0. A seed-dependent forecaster
    that a policy uses runs again in each further replication, so that the confidence intervals
    include its variance.
    """

    experiment: Experiment
    results: dict[tuple[str, int], ForecastResult]  # By forecaster and replication, in that order.

    def get_run_forecast(
        self, policy_config: PolicyConfig, replication: int
    ) -> LoadForecast | str | None:
        """Return the run's forecast, its forecaster's error message, or None if it uses none."""
        name, config = policy_config.forecaster_name, self.experiment.forecast_config
        if not (name and config):
            return None
        result = self.results.get((name, replication)) or self.results[name, 0]
        if result.status != "ok":
            return result.message
        return LoadForecast(
            config.interval_ns,
            result.next_loads,
            config.refresh_step_count,
            result.day_forecasts,
            result.is_seed_dependent,
        )

    @property
    def failure_messages(self) -> dict[str, str]:
        """The first error message of each forecaster that failed."""
        messages: dict[str, str] = {}
        for (name, replication), result in self.results.items():
            if result.status != "ok":
                prefix = f"The forecaster {name}: failed in replication {replication}."
                messages.setdefault(name, f"{prefix} {result.message}")
        return messages

    @property
    def _scored_results(self) -> dict[tuple[str, int], ForecastResult]:
        return {
            (name, replication): result
            for (name, replication), result in self.results.items()
            if result.status == "ok" and not (replication and self.experiment.workload.is_trace)
        }

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return [each for result in self._scored_results.values() for each in result.diagnostics]

    def _build_run_table(self, result: ForecastResult) -> pd.DataFrame:
        cell_indices, step_indices = np.nonzero(
            ~np.isnan(result.scored_loads + result.next_loads).T
        )
        columns = {
            "cell": pd.Index(self.experiment.workload.cell_names).take(cell_indices),
            "time": step_indices * (self.experiment.scenario.forecast.interval / SECOND),
            "actual": result.scored_loads[step_indices, cell_indices],
            **scoring.select_columns(result.next_loads, result.bounds, step_indices, cell_indices),
        }
        return pd.DataFrame(columns)

    def _concatenate_run_tables(
        self, columns: list[str], convert: Callable[[pd.DataFrame], pd.DataFrame]
    ) -> pd.DataFrame:
        parts = [
            convert(self._build_run_table(result)).assign(model=name, replication=replication)
            for (name, replication), result in self._scored_results.items()
        ]
        return (
            scoring.concatenate_tables(parts, columns) if parts else pd.DataFrame(columns=columns)
        )

    def build_prediction_table(self) -> pd.DataFrame:
        return self._concatenate_run_tables(_PREDICTION_COLUMNS, lambda table: table)

    def build_score_table(self) -> pd.DataFrame:
        return self._concatenate_run_tables(
            _SCORE_COLUMNS, lambda table: scoring.compute_scores(table)
        )
