"""Runs the experiments of a sweep's points, with deduplication and checkpoints."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.memo_cache import MemoCache
from edgesim.common.progress import ProgressCallback
from edgesim.common.storage.locks import create_temporary_directory, explain_write_errors
from edgesim.experiment.execution.fingerprints import Fingerprint, Fingerprinter
from edgesim.experiment.execution.software import get_software_identity
from edgesim.experiment.execution.task_batch import ResultStore, TaskBatch
from edgesim.experiment.execution.task_executor import TaskExecutor
from edgesim.experiment.execution.tasks import Task
from edgesim.experiment.forecasts.forecast_runs import ScenarioForecasts
from edgesim.experiment.forecasts.forecast_scheduler import (
    ForecastScheduler,
    compute_forecaster_keys,
)
from edgesim.experiment.forecasts.forecast_task import ForecastResult
from edgesim.experiment.point_result import PointResult
from edgesim.experiment.preparation import (
    MAX_PERIOD_ROWS,
    Experiment,
    count_period_rows,
    prepare_experiment,
)
from edgesim.experiment.sweep.points import SweepPoint
from edgesim.experiment.validation import validate_scaling
from edgesim.plugins.api.recording import is_valid_at

MAX_RUNS = 1_000_000
# Scenario keys that are excluded from a run's hash: they affect only the report, or the run's own
# policy and forecast replace them. Every other key is hashed, even a new one.
_UNHASHED_KEYS = {
    *("policies", "forecasters", "forecast", "replications", "provenance", "title", "objective"),
    *("metrics", "costs"),
}


class SweepRunner:
    """Runs each distinct task of a set of points once, and checkpoints its result."""

    def __init__(
        self,
        executor: TaskExecutor,
        output_directory: Path | None,
        report_progress: ProgressCallback,
        *,
        resume: bool | None,
    ) -> None:
        """`output_directory` and `resume` are those of `ResultStore`."""
        self._executor, self._store = executor, ResultStore(output_directory, resume=resume)
        self.output_directory, self.report_progress = output_directory, report_progress
        self.reused_count = 0
        self._memo_fingerprinter = Fingerprinter(hashes_contents=False)
        self._cache = MemoCache(self._memo_fingerprinter)
        self._run_fingerprinter = Fingerprinter(hashes_contents=bool(output_directory))
        self._software_digest = (
            self._run_fingerprinter(get_software_identity()).digest if output_directory else ""
        )
        self._forecast_results: dict[Fingerprint, ForecastResult] = {}  # For later calls.

    def prepare_point(self, point: SweepPoint) -> Experiment:
        try:
            experiment = prepare_experiment(point.scenario, point.source, self._cache)
        except InputError as error:
            raise point.annotate_error(error) from error.__cause__
        self._run_fingerprinter.file_hashes |= (
            experiment.inputs
        )  # They were hashed when they were read.
        return replace(experiment, sweep_point=point.labels)

    def prepare_points(self, points: Sequence[SweepPoint]) -> list[Experiment]:
        """Prepare and validate all points and their total size, before any run starts."""
        experiments, run_count, row_count = [], 0, 0
        for point in points:
            experiments.append(experiment := self.prepare_point(point))
            try:
                validate_scaling(experiment)
            except InputError as error:
                raise point.annotate_error(error) from None
            run_count += experiment.run_count
            row_count += experiment.run_count * count_period_rows(experiment)
            if len(points) > 1 and (run_count > MAX_RUNS or row_count > MAX_PERIOD_ROWS):
                raise point.source.build_error(
                    ["sweep"],
                    f"the points exceed the limit of {MAX_RUNS:,} runs or {MAX_PERIOD_ROWS:,} "
                    "periods × cells over all runs. Sweep fewer values, or increase period.",
                    ErrorCode.LIMIT_EXCEEDED,
                )
        self._validate_save_paths(points, experiments)
        return experiments

    def _validate_save_paths(
        self, points: Sequence[SweepPoint], experiments: Sequence[Experiment]
    ) -> None:
        """Raise `InputError` if one point saves a model file that another overwrites or loads."""
        writer_keys: dict[Path, set[str]] = {}
        loaded_paths: set[Path | None] = set()
        for experiment in experiments if len(experiments) > 1 else ():
            for config in experiment.policy_configs:
                loaded_paths.add(config.load_path)
                if config.save_path:
                    key = self._memo_fingerprinter(_get_point_dependencies(experiment), config)
                    writer_keys.setdefault(config.save_path, set()).add(key.digest)
            for name, key in compute_forecaster_keys(experiment, self._memo_fingerprinter).items():
                settings = (
                    experiment.forecast_config.specs[name].settings
                    if experiment.forecast_config
                    else {}
                )
                loaded_paths.add(Path(settings["load"]) if "load" in settings else None)
                if "save" in settings:
                    writer_keys.setdefault(Path(settings["save"]), set()).add(key.digest)
        for path, keys in writer_keys.items():
            if len(keys) > 1 or path in loaded_paths:
                raise points[0].source.build_error(
                    ["sweep"],
                    f"one point saves {path}, and another overwrites or loads it. Remove `save`, "
                    "or sweep the whole policy with a separate file for each value.",
                    ErrorCode.OUTPUT_CONFLICT,
                )

    def _compute_task_key(self, point_key: Fingerprint, task: Task) -> Fingerprint:
        config = replace(task.policy_config, save_path=None)
        run_key = self._run_fingerprinter(point_key.digest, config, task.replication, task.forecast)
        if task.model_save_path:  # Never reused, because the run must also write its model.
            return Fingerprint(f"{run_key.digest} {task.model_save_path}", is_persistent=False)
        return Fingerprint(run_key.digest, run_key.is_persistent and point_key.is_persistent)

    @contextlib.contextmanager
    def create_log_directory(self) -> Iterator[Path]:
        """Yield a temporary `log_directory` for `run_points`, on the checkpoints' file system."""
        if not self._executor.shares_files:
            raise InputError(
                "request_log is not supported with a Dask scheduler, whose workers cannot write to "
                "this machine. Use --jobs instead of --scheduler, or set request_log: false.",
                ErrorCode.CONFLICTING_SETTINGS,
                key="request_log",
            )
        parent = (self.output_directory or Path(tempfile.gettempdir())).absolute()
        with contextlib.ExitStack() as stack:
            with explain_write_errors(parent):
                directory = stack.enter_context(create_temporary_directory(parent))
            yield directory

    def _compute_point_key(self, experiment: Experiment) -> Fingerprint:
        return self._run_fingerprinter(self._software_digest, _get_point_dependencies(experiment))

    def has_checkpoints(self, experiment: Experiment) -> bool:
        """Return whether every run of `experiment`, which has no forecaster, would be reused."""
        point_key = self._compute_point_key(experiment)
        tasks = (
            Task(experiment, config, replication, None, isolates_errors=False)
            for config in experiment.policy_configs
            for replication in range(experiment.replication_count)
        )
        return all(
            self._store.load_checkpoint(self._compute_task_key(point_key, task), task)
            for task in tasks
        )

    def run_points(
        self,
        points: Sequence[SweepPoint],
        experiments: Sequence[Experiment],
        *,
        isolates_errors: bool,
        log_directory: Path | None = None,
        first_replication: int = 0,
    ) -> list[PointResult]:
        """Run `experiments`. Runs that need no forecast are in parallel with the forecasts.

        If `isolates_errors`, an exception in a run fails only that run instead of propagating.
        With `log_directory`, runs are logged, and that holds the logs that have no checkpoint.
        Replications before `first_replication` are omitted.
        """
        point_keys = [self._compute_point_key(experiment) for experiment in experiments]
        replications = [range(first_replication, each.replication_count) for each in experiments]
        keys: dict[tuple[int, int, int], Fingerprint] = {}  # By point, policy and replication.
        batch = TaskBatch(
            self._executor, self._store, self.report_progress, {**self._forecast_results}
        )
        scheduler = ForecastScheduler(
            experiments, batch, self._run_fingerprinter, self._software_digest
        )
        forecasts: list[ScenarioForecasts] = []

        def add_run(run_index: tuple[int, int, int], key: Fingerprint, task: Task) -> None:
            keys[run_index] = key
            if log_directory:
                task = replace(task, log_directory=log_directory / str(len(batch.tasks)))
            if batch.needs_task(key, task):
                batch.queue_task(key, task)

        def add_runs(*, with_forecaster: bool) -> None:
            for index, experiment in enumerate(experiments):
                runs = itertools.product(enumerate(experiment.policy_configs), replications[index])
                for (policy_index, config), replication in runs:
                    if bool(config.forecaster_name) != with_forecaster:
                        continue
                    forecast = (
                        forecasts[index].get_run_forecast(config, replication)
                        if forecasts
                        else None
                    )
                    task = Task(experiment, config, replication, forecast, isolates_errors)
                    key = self._compute_task_key(point_keys[index], task)
                    add_run((index, policy_index, replication), key, task)

        add_runs(with_forecaster=False)
        batch.run_queued_tasks(scheduler.add_first_tasks)
        forecasts += scheduler.finish_forecasts()
        self._forecast_results = {
            key: result
            for key, result in batch.results.items()
            if isinstance(result, ForecastResult)
        }
        add_runs(with_forecaster=True)
        batch.run_queued_tasks()
        # A shared run whose plug-in has read the sweep point is repeated at the other points.
        for run_index, key in list(keys.items()):
            experiment = experiments[run_index[0]]
            if not is_valid_at(batch.results[key].observed_sweep_point, experiment.sweep_point):
                digest = self._run_fingerprinter(key.digest, experiment.sweep_point).digest
                task = replace(batch.tasks[key], experiment=experiment)
                add_run(run_index, key._replace(digest=digest), task)
        batch.run_queued_tasks()
        self.reused_count += sum(key in batch.reused_keys for key in keys.values())
        point_results = []
        for index, (point, experiment) in enumerate(zip(points, experiments, strict=True)):
            run_indices = itertools.product(
                range(len(experiment.policy_configs)), replications[index]
            )
            run_keys = [keys[index, *run_index] for run_index in run_indices]
            point_runs = [batch.results[key] for key in run_keys]
            logs = [
                self._store.find_log(key, batch.tasks[key], batch.results[key]) for key in run_keys
            ]
            point_results.append(
                PointResult(point.labels, experiment, forecasts[index], point_runs, logs)
            )
        return point_results


def _get_point_dependencies(experiment: Experiment) -> list[object]:
    """Return the values that all runs of `experiment` depend on."""
    keys = [pair for pair in experiment.scenario if pair[0] not in _UNHASHED_KEYS]
    plugin_specs = [experiment.workload.plugin_spec, *experiment.topology.processes]
    has_all_periods = experiment.workload.listed_period_indices is None
    return [keys, plugin_specs, has_all_periods, experiment.has_unlimited_links]
