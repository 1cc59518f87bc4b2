"""Creates the forecast tasks of sweep points. Points with the same offered load share them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgesim.common.arrays import Array
from edgesim.config.schema import Scenario
from edgesim.experiment.execution.fingerprints import Fingerprint, Fingerprinter
from edgesim.experiment.execution.task_batch import TaskBatch
from edgesim.experiment.forecasts.forecast_runs import ScenarioForecasts, compute_offered_loads
from edgesim.experiment.forecasts.forecast_task import ForecastTask
from edgesim.experiment.preparation import Experiment, get_demand_keys
from edgesim.plugins.api.recording import is_valid_at

type _ForecastIndex = tuple[int, str, int]  # A point's index, a forecaster and a replication.


def _get_forecast_dependencies(scenario: Scenario) -> list[Any]:
    """Return the scenario values that its load forecasts depend on."""
    keys = get_demand_keys(scenario)
    # A cell group affects the load only if an event, a user group or the movement names it.
    group_references = repr([scenario.events, scenario.groups, scenario.movement])
    groups = {
        name: group for name, group in keys.pop("cell_groups").items() if name in group_references
    }
    return [keys, groups, scenario.forecast]


def compute_forecaster_keys(
    experiment: Experiment, fingerprinter: Fingerprinter, software_digest: str = ""
) -> dict[str, Fingerprint]:
    """Return each forecaster's key. Points with the same key have the same forecasts."""
    if not (config := experiment.forecast_config):
        return {}
    demand = [_get_forecast_dependencies(experiment.scenario), experiment.workload.plugin_spec]
    return {
        name: fingerprinter(
            software_digest,
            demand,
            name,
            spec,
            name in config.control_names,
            _get_model_path(spec.settings, "load"),
        )
        for name, spec in config.specs.items()
    }


def _get_model_path(settings: Any, key: str) -> Path | None:
    return Path(settings[key]) if key in settings else None


def _create_task(experiment: Experiment, name: str, replication: int) -> ForecastTask:
    assert experiment.forecast_config
    spec = experiment.forecast_config.specs[name]
    return ForecastTask(
        name=name,
        spec=spec,
        config=experiment.forecast_config,
        seed=experiment.scenario.seed,
        replication=replication,
        sweep_point=dict(experiment.sweep_point),
        cell_names=[str(cell) for cell in experiment.workload.cell_names],
        # Only replication 0 saves its model, as for a predictor.
        model_save_path=None if replication else _get_model_path(spec.settings, "save"),
        model_load_path=_get_model_path(spec.settings, "load"),
        workload_spec=experiment.workload.plugin_spec,
    )


def _compute_loads(experiment: Experiment, replication: int) -> tuple[Array, Array]:
    """Return the offered loads, and the mask of those that are scored."""
    interval_ns, workload = experiment.scenario.forecast.interval, experiment.workload
    loads = compute_offered_loads(workload, replication, interval_ns)
    starts_ns = np.arange(len(loads))[:, None] * interval_ns
    is_measured = (starts_ns >= experiment.scenario.warmup) & (
        starts_ns + interval_ns <= workload.end_ns
    )
    return loads, is_measured & ~np.isnan(loads)


class ForecastScheduler:
    """Adds the forecast tasks of `experiments` to a batch, and collects their results."""

    def __init__(
        self,
        experiments: Sequence[Experiment],
        batch: TaskBatch,
        fingerprinter: Fingerprinter,
        software_digest: str,
    ) -> None:
        self._experiments, self._batch, self._fingerprinter = experiments, batch, fingerprinter
        self._forecaster_keys = [
            compute_forecaster_keys(each, fingerprinter, software_digest) for each in experiments
        ]
        self._task_keys: dict[_ForecastIndex, Fingerprint] = {}

    def _add_tasks(self, indices: Iterable[_ForecastIndex], *, hashes_point: bool = False) -> None:
        loads: dict[tuple[int, int], tuple[Array, Array]] = {}  # By point and replication.
        for point_index, name, replication in indices:
            experiment = self._experiments[point_index]
            task = _create_task(experiment, name, replication)
            forecaster_key = self._forecaster_keys[point_index][name]
            point = task.sweep_point if hashes_point else None
            digest = self._fingerprinter(forecaster_key.digest, replication, point).digest
            # A task that saves its model is never reused from a checkpoint.
            key = Fingerprint(digest, forecaster_key.is_persistent and not task.model_save_path)
            self._task_keys[point_index, name, replication] = key
            if self._batch.needs_task(key, task):
                stream = point_index, 0 if experiment.workload.is_trace else replication
                if stream not in loads:
                    loads[stream] = _compute_loads(experiment, stream[1])
                values, is_scored = loads[stream]
                self._batch.queue_task(key, replace(task, loads=values, is_scored=is_scored))

    def add_first_tasks(self) -> None:
        """Add the tasks that are known before any has run."""
        self._add_tasks(
            (point_index, name, replication)
            for point_index, experiment in enumerate(self._experiments)
            for name in self._forecaster_keys[point_index]
            for replication in range(
                1 if experiment.workload.is_trace else experiment.replication_count
            )
        )

    def _repeat_shared_tasks(self) -> None:
        """Repeat a shared task, whose forecaster has read the sweep point, at the other points."""
        invalid_indices = [
            index
            for index, key in self._task_keys.items()
            if not is_valid_at(
                self._batch.results[key].observed_sweep_point,
                self._experiments[index[0]].sweep_point,
            )
        ]
        self._add_tasks(invalid_indices, hashes_point=True)
        self._batch.run_queued_tasks()

    def _replicate_trace_tasks(self) -> None:
        """Run the further replications of a trace: see `ScenarioForecasts`."""
        self._add_tasks(
            (point_index, name, replication)
            for point_index, experiment in enumerate(self._experiments)
            if experiment.workload.is_trace and experiment.forecast_config
            for name in sorted(experiment.forecast_config.control_names)
            if self._batch.results[self._task_keys[point_index, name, 0]].is_seed_dependent
            for replication in range(1, experiment.replication_count)
        )
        self._batch.run_queued_tasks()

    def finish_forecasts(self) -> list[ScenarioForecasts]:
        """Once the first tasks have run, run any that follow, and return each point's forecasts."""
        self._repeat_shared_tasks()
        self._replicate_trace_tasks()
        self._repeat_shared_tasks()
        return [
            ScenarioForecasts(
                experiment,
                {
                    (name, replication): self._batch.results[key]
                    for name in self._forecaster_keys[point_index]
                    for replication in range(experiment.replication_count)
                    if (key := self._task_keys.get((point_index, name, replication)))
                },
            )
            for point_index, experiment in enumerate(self._experiments)
        ]
