"""One run as a serializable task that any process can execute."""

import contextlib
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from edgesim.common.errors import InputError
from edgesim.common.threads import find_thread_pools
from edgesim.experiment.execution.plugin_task import PluginTask
from edgesim.experiment.forecasts.forecast_task import ForecastResult, ForecastTask
from edgesim.experiment.policy_builder import get_plugin_specs
from edgesim.experiment.preparation import Experiment
from edgesim.experiment.run_result import RunResult, simulate_run
from edgesim.model.policy_config import CachePolicy, PolicyConfig
from edgesim.model.prefetch.forecast_controller import LoadForecast
from edgesim.plugins.exit_guard import guard_exit
from edgesim.plugins.loader import PluginSpec
from edgesim.workloads.builder import map_workload_plugin
lazy from edgesim.model.run_log import RunLogWriter


@dataclass(frozen=True)
class Task(PluginTask):
    result_type: ClassVar = RunResult

    experiment: Experiment
    policy_config: PolicyConfig
    replication: int
    forecast: LoadForecast | str | None
    isolates_errors: bool  # Whether an exception fails only this run instead of propagating.
    log_directory: Path | None = None  # The directory that it creates for its request log.

    @property
    def label(self) -> str:
        """The text for the progress bar. Tasks with one label take about as long."""
        return self.policy_config.name

    @property
    def has_placement(self) -> bool:
        return bool(self.policy_config.placement_spec)

    @property
    def plugin_specs(self) -> list[PluginSpec]:
        specs = [*get_plugin_specs(self.policy_config), *self.experiment.topology.processes]
        workload_spec = self.experiment.workload.plugin_spec
        return [*specs, workload_spec] if workload_spec else specs

    def map_plugin_specs(self, transform: Callable[[PluginSpec], PluginSpec]) -> Task:
        """Return a copy in which `transform` has been applied to every plug-in spec."""

        def transform_policy(policy: CachePolicy) -> CachePolicy:
            return replace(
                policy,
                plugin_spec=transform(policy.plugin_spec),
                admission_spec=policy.admission_spec and transform(policy.admission_spec),
            )

        config, topology = self.policy_config, self.experiment.topology
        config = replace(
            config,
            cell_policy=transform_policy(config.cell_policy),
            placement_spec=config.placement_spec and transform(config.placement_spec),
            core_policy=transform_policy(config.core_policy),
            rule_spec=config.rule_spec and transform(config.rule_spec),
            metric_specs=[transform(spec) for spec in config.metric_specs],
        )
        topology = replace(topology, processes=[transform(spec) for spec in topology.processes])
        workload = map_workload_plugin(self.experiment.workload, transform)
        experiment = replace(self.experiment, topology=topology, workload=workload)
        return replace(self, policy_config=config, experiment=experiment)

    @property
    def model_save_path(self) -> Path | None:
        return None if self.replication else self.policy_config.save_path

    def strip_for_serialization(self) -> Task:
        """Return a copy without the other policies, and without source tables that were read."""
        scenario = self.experiment.scenario
        changes: dict[str, object] = {"policies": [], "forecasters": [], "processes": []}
        changes["metrics"], changes["video"] = [], None
        changes["forecast"] = scenario.forecast.model_copy(update={"pretrain": None})
        data_keys = scenario.workload.data_keys
        changes["workload"] = scenario.workload.model_copy(update=dict.fromkeys(data_keys))
        experiment = replace(
            self.experiment,
            scenario=scenario.model_copy(update=changes),
            forecast_config=None,
            metric_specs=(),
        )
        return replace(self, experiment=replace(experiment, policy_configs=[self.policy_config]))

    def create_failed_result(self, message: str) -> RunResult:
        return RunResult(self.policy_config.name, self.replication, "failed", message)

    def _create_log_writer(self) -> contextlib.AbstractContextManager[RunLogWriter | None]:
        if not self.log_directory:
            return contextlib.nullcontext()
        experiment = self.experiment
        names = experiment.workload.cell_names, experiment.topology.core.names
        return RunLogWriter(self.log_directory, *names, experiment.scenario.warmup)

    def run(self, progress: Callable[[float], None] | None = None) -> RunResult:
        start_s = time.process_time()
        try:
            with guard_exit(), self._create_log_writer() as writer:
                result = simulate_run(
                    self.experiment,
                    self.policy_config,
                    self.replication,
                    self.forecast,
                    progress,
                    writer.open_files if writer else None,
                )
        except Exception as error:
            if not self.isolates_errors:
                raise
            return self.create_failed_result(_describe_error(error))
        return replace(result, cpu_time_s=time.process_time() - start_s)


type AnyTask = Task | ForecastTask
type AnyResult = RunResult | ForecastResult


def _describe_error(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, MemoryError):
        return "The run ran out of memory. Use fewer jobs, cells or periods."
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})."


@contextlib.contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Limit numerical libraries to one thread, so that their sums do not depend on the machine."""
    with contextlib.ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(find_thread_pools().limit(limits=1))
        yield
