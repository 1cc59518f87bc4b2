"""The results of all runs at one sweep point."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.metrics import RUN_METRICS
from edgesim.experiment.forecasts.forecast_runs import ScenarioForecasts
from edgesim.experiment.preparation import Experiment
from edgesim.experiment.run_result import RunResult
from edgesim.experiment.sweep.labels import PointLabel
from edgesim.kernel.counters import TOTALS


@dataclass(frozen=True, eq=False)
class CostBasis:
    """The runs that are priced. Where a link was saturated, they are runs with unlimited links."""

    traffic: PointResult  # With a run for each of the point's own.
    reference: PointResult  # Without caches, and without the changes of the point's design.


@dataclass(frozen=True)
class PointResult:
    """The runs of one sweep point, ordered by policy and then by replication."""

    labels: Mapping[str, PointLabel]
    experiment: Experiment
    forecasts: ScenarioForecasts
    runs: Sequence[RunResult]
    log_directories: Sequence[Path | None] = ()  # By run: its log, if it succeeded and has one.
    includes_partial_runs: bool = False  # Whether `measured_runs` has those that overloaded.
    cost_basis: CostBasis | None = None  # If the scenario has `costs`.

    @property
    def runs_by_policy(self) -> list[Sequence[RunResult]]:
        """The runs of each of `experiment.policy_configs`."""
        return list(itertools.batched(self.runs, self.experiment.replication_count, strict=True))

    @cached_property
    def successful_runs(self) -> list[RunResult]:
        return [run for run in self.runs if run.status == "ok"]

    @cached_property
    def measured_runs(self) -> list[RunResult]:
        if not self.includes_partial_runs:
            return self.successful_runs
        return [run for run in self.runs if run.status == "ok" or run.is_partial]

    @cached_property
    def with_partial_runs(self) -> PointResult:
        return replace(self, includes_partial_runs=True)

    @cached_property
    def totals(self) -> Array:
        """The counters, indexed by measured run, block and cell."""
        workload = self.experiment.workload
        shape = (len(self.measured_runs), len(workload.block_starts_ns), len(workload.cell_names))
        return self.concatenate_field("totals", TOTALS).reshape(shape)

    @property
    def run_metric_names(self) -> list[str]:
        """The names in each run's `metrics`."""
        return [*RUN_METRICS, *["startup_delay_p95_s"] * bool(self.experiment.scenario.video)]

    def concatenate_field(self, field_name: str, dtype: Any) -> Array:
        """Concatenate the flattened array `field_name` of every measured run.

        `dtype` is that of the empty array that is returned if there is none.
        """
        arrays = [getattr(run, field_name).ravel() for run in self.measured_runs]
        return np.concatenate(arrays) if arrays else np.zeros(0, dtype)
