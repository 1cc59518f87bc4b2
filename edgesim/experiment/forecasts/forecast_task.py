"""One forecaster in one replication, as a serializable task that any process can execute."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from edgesim.common import seeds
from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic
from edgesim.common.errors import PluginError
from edgesim.common.units import DAY, SECOND
from edgesim.experiment.execution.plugin_task import PluginTask
from edgesim.experiment.run_result import create_empty_array
from edgesim.plugins.api.recording import RunScope
from edgesim.plugins.exit_guard import guard_exit
from edgesim.plugins.loader import PluginSpec
lazy from edgesim.experiment.forecasts.forecast_config import ForecastConfig
lazy from edgesim.forecasting.driver import ForecastDriver
lazy from edgesim.forecasting.scoring import ForecastLog


@dataclass(frozen=True)
class ForecastResult:
    """The forecasts of one task. Like a `RunResult`, it is stored as a checkpoint.

    Its arrays are indexed by interval and cell, after any other index.
    """

    status: str = "ok"
    message: str = ""
    scored_loads: Array = field(default_factory=create_empty_array)  # NaN if not scored.
    next_loads: Array = field(default_factory=create_empty_array)
    bounds: Array = field(default_factory=create_empty_array)  # Lower and upper, if there are any.
    day_forecasts: Array = field(default_factory=create_empty_array)  # See `LoadForecast`.
    is_seed_dependent: bool = False
    diagnostics: list[Diagnostic] = field(default_factory=list)  # `source` is the forecaster.
    # These three come from the task's `RunScope`, even if it failed.
    record_series: list[Any] = field(default_factory=list)
    record_rows: Array = field(default_factory=create_empty_array)
    observed_sweep_point: str = ""


@dataclass(frozen=True)
class ForecastTask(PluginTask):
    """It has the interface of `Task`. `loads` and `is_scored` are needed only to run it."""

    result_type: ClassVar = ForecastResult
    log_directory: ClassVar[None] = None
    has_placement: ClassVar = False

    name: str
    spec: PluginSpec
    config: ForecastConfig
    seed: int
    replication: int
    sweep_point: dict[str, Any]
    cell_names: list[str]
    model_save_path: Path | None
    model_load_path: Path | None
    workload_spec: PluginSpec | None  # The plug-in that generated `loads`, if any.
    loads: Array = field(default_factory=create_empty_array)
    is_scored: Array = field(default_factory=create_empty_array)

    @property
    def label(self) -> str:
        return f"Forecasting with {self.name}"

    @property
    def plugin_specs(self) -> list[PluginSpec]:
        return [self.spec, self.workload_spec] if self.workload_spec else [self.spec]

    def map_plugin_specs(self, transform: Callable[[PluginSpec], PluginSpec]) -> ForecastTask:
        return replace(self, spec=transform(self.spec))

    def strip_for_serialization(self) -> ForecastTask:
        return replace(self, config=replace(self.config, specs={}), workload_spec=None)

    def create_failed_result(self, message: str) -> ForecastResult:
        return ForecastResult("failed", message)

    def run(self, progress: Callable[[float], None] | None = None) -> ForecastResult:
        scope = RunScope(self.sweep_point)
        try:
            with guard_exit():
                result = self._forecast_loads(scope, progress or (lambda _fraction: None))
        except PluginError as error:
            result = self.create_failed_result(str(error))
        return replace(
            result,
            record_series=list(scope.series_indices),
            record_rows=np.array(scope.rows),
            observed_sweep_point=scope.observed_sweep_point,
        )

    def _create_driver(self, scope: RunScope) -> ForecastDriver:
        paths = {"save": self.model_save_path, "load": self.model_load_path}
        settings = {key: value for key, value in self.spec.settings.items() if key not in paths}
        settings |= {key: str(path) for key, path in paths.items() if path}
        return ForecastDriver(
            replace(self.spec, settings=settings),
            len(self.cell_names),
            float(self.config.local_times_s[0]),
            self.config.interval_ns / SECOND,
            pretrain=self.config.pretraining_loads,
            seed=self.seed,
            replication=self.replication,
            name=self.name,
            scope=scope,
        )

    def _forecast_loads(self, scope: RunScope, progress: Callable[[float], None]) -> ForecastResult:
        progress(0)
        config, driver = self.config, self._create_driver(scope)
        log, day_forecasts = ForecastLog(self.loads.shape), []
        for step_index, loads in enumerate(self.loads):
            driver.fit_cells(driver.get_due_cells())
            log.record_forecast(driver, step_index, self.is_scored[step_index])
            if self.name in config.control_names and not step_index % config.refresh_step_count:
                day_forecasts.append(driver.predict_horizon(DAY // config.interval_ns))
            driver.append_observation(loads, config.local_times_s[step_index + 1])
            progress(step_index / len(self.loads))
        return ForecastResult(
            scored_loads=np.where(self.is_scored, self.loads, np.nan),
            next_loads=log.forecasts,
            bounds=log.bounds,
            day_forecasts=np.array(day_forecasts),
            is_seed_dependent=seeds.is_rng_used(driver.forecaster.context.rng),
            diagnostics=log.fallbacks.build_diagnostics(self.name, self.cell_names),
        )
