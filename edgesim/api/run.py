"""`edgesim.run`."""

import contextlib
from functools import partial
from pathlib import Path
from typing import Any

# Lazy imports let worker processes start while this process is still importing.
from edgesim.api.output import OutputPath, expand_path, explain_interruption, issue_warnings
from edgesim.common.progress import open_progress_bar
from edgesim.common.storage.locks import lock_directory
from edgesim.experiment.execution.executor_factory import create_executor
lazy from edgesim.api.input_hashes import diagnose_changed_inputs
lazy from edgesim.api.results import LOG_FILES, RUN_FILES, Results
lazy from edgesim.common.storage.output_directory import validate_output_directory
lazy from edgesim.config.loader import Overrides, ScenarioSource
lazy from edgesim.experiment.cost_runs import CostRunner
lazy from edgesim.experiment.sweep.points import Sweep
lazy from edgesim.experiment.sweep_runner import SweepRunner
lazy from edgesim.plugins.exit_guard import guard_exit
lazy from edgesim.results.log_tables import merge_run_logs
lazy from edgesim.results.run_data import collect_run_data
lazy from edgesim.results.saved_scenario import build_saved_scenario


def validate_run_directory(directory: Path, sweep: Sweep, *extra_names: str) -> None:
    """Raise `InputError` unless the results of `sweep` and `extra_names` can be saved there."""
    log_names = LOG_FILES if sweep.keys.get("request_log") is True else ()
    validate_output_directory(directory, (*RUN_FILES, *log_names, *extra_names), LOG_FILES)


def simulate_sweep(sweep: Sweep, runner: SweepRunner) -> Results:
    points = sweep.build_points()
    run_points = (
        partial(CostRunner(sweep, runner).run_points, sweep.list_value_indices())
        if any(point.scenario.costs for point in points)
        else runner.run_points
    )
    is_logged = points[0].scenario.request_log
    with runner.create_log_directory() if is_logged else contextlib.nullcontext() as log_directory:
        experiments = runner.prepare_points(points)
        point_results = run_points(
            points, experiments, isolates_errors=len(points) > 1, log_directory=log_directory
        )
        log_files = merge_run_logs(point_results, runner.output_directory) if is_logged else {}
    results = Results.from_frame(
        collect_run_data(point_results, build_saved_scenario(sweep, experiments, runner))
    )
    results.log_files = log_files
    results.reused_run_count = min(runner.reused_count, len(results))  # `costs` add other runs.
    changed_inputs = diagnose_changed_inputs(sweep.keys, results.scenario)
    results.set_diagnostics([*results.diagnostics, *changed_inputs])
    return results


def run(
    scenario: ScenarioSource = None,
    *,
    out: OutputPath | None = None,
    set: Overrides = (),  # noqa: A002
    jobs: int | None = 1,
    scheduler: Any = None,
    resume: bool | None = None,
    progress: bool = False,
) -> Results:
    """Simulate every policy of a scenario, at each sweep point and replication.

    A run that fails or overloads keeps its row, with that `status`. Such runs, skipped trace rows
    and changed input files each issue a `UserWarning`.

    Args:
        scenario: A YAML file, the name of a bundled scenario, a mapping of scenario keys, or a
            trace (a file or a DataFrame). None is the default scenario.
        out: The directory for the tables, `report.html` and checkpoints. None saves nothing.
        set: Overrides of dotted scenario keys, such as `{"network.cache": "10%"}` or
            `["network.cache=10%"]`.
        jobs: The number of worker processes. None adds workers while that saves time, as the
            command line does.
        scheduler: The address or a client of a Dask scheduler, whose workers make all runs.
        resume: Which checkpoints in `out` to reuse, if settings and inputs are unchanged. None
            reuses the runs of built-in policies, True also those of your plug-ins, and False none.
        progress: Whether to show a progress bar on standard error.

    Returns:
        `Results`: a DataFrame with a row per point, policy and replication, which has the other
        tables as attributes.

    Raises:
        InputError: The scenario or an input file is invalid, or `out` cannot be written.

    Example:
        >>> results = edgesim.run("shot-noise", set={"policies": ["lru", "ewma"]})
        >>> results.groupby("policy")[["hit_ratio", "backhaul_load"]].mean()
    """
    directory = expand_path(out)
    with explain_interruption(directory), lock_directory(directory):
        with create_executor(jobs, scheduler) as executor, guard_exit():
            sweep = Sweep.from_scenario(scenario, set)
            if directory:  # Before the runs, whose results could otherwise not be saved.
                validate_run_directory(directory, sweep)
            with open_progress_bar(progress) as report_progress:
                runner = SweepRunner(executor, directory, report_progress, resume=resume)
                results = simulate_sweep(sweep, runner)
        results.output_directory = directory and results.save(directory)
    issue_warnings(results.diagnostics, results.problems, directory, results.output_directory)
    return results
