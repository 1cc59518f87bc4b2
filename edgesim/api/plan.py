"""`edgesim.plan`."""

from collections.abc import Iterable, Sequence
from typing import Any

# Lazy imports let worker processes start while this process is still importing.
from edgesim.api.output import OutputPath, expand_path, explain_interruption, issue_warnings
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.common.progress import open_progress_bar
from edgesim.common.storage.locks import lock_directory
from edgesim.experiment.execution.executor_factory import create_executor
lazy from edgesim.api.input_hashes import diagnose_changed_inputs
lazy from edgesim.api.results import PLAN_FILES, PlanResults
lazy from edgesim.common.storage.output_directory import validate_output_directory
lazy from edgesim.config.loader import Overrides, ScenarioSource
lazy from edgesim.config.numpy_values import convert_numpy
lazy from edgesim.experiment.sweep.points import Sweep
lazy from edgesim.experiment.sweep_runner import SweepRunner
lazy from edgesim.plugins.exit_guard import guard_exit
lazy from edgesim.sizing.cost_planner import solve_cost_problem
lazy from edgesim.sizing.cost_problem import CostProblem, select_cache_keys
lazy from edgesim.sizing.planner import solve_sizing_problem
lazy from edgesim.sizing.problem import SizingProblem
lazy from edgesim.sizing.targets import parse_targets


def _validate_arguments(keys: Sequence[str], minimise: str | None, by: str | None) -> None:
    if minimise not in (None, "cost"):
        raise InputError(
            f"--minimise {quote_value(minimise)} is not supported. Use --minimise cost.",
            key="minimise",
        )
    if minimise and by:
        message = "--minimise cost finds one size for each tier. Remove --by."
        raise InputError(message, ErrorCode.CONFLICTING_SETTINGS, key="by")
    if len(keys) > 1 and not minimise:
        message = f"--vary has {len(keys)} keys. Give one, or add --minimise cost."
        raise InputError(message, ErrorCode.CONFLICTING_SETTINGS, key="vary")


def plan(
    scenario: ScenarioSource = None,
    vary: str | Sequence[str] | None = None,
    targets: str | Iterable[str] = (),
    *,
    minimise: str | None = None,
    by: str | None = None,
    between: Sequence[Any] | None = None,
    out: OutputPath | None = None,
    set: Overrides = (),  # noqa: A002
    jobs: int | None = 1,
    scheduler: Any = None,
    resume: bool | None = None,
    progress: bool = False,
) -> PlanResults:
    """Find the minimum cache size or link rate at which each policy meets all targets.

    With `minimise="cost"`, find instead the cheapest cache sizes that meet them.

    Args:
        scenario: A YAML file, the name of a bundled scenario, a mapping of scenario keys, or a
            trace (a file or a DataFrame). None is the default scenario.
        vary: The dotted key of a cache size or a link rate, such as "network.backhaul.rate".
            None is "network.cache". With `minimise`, it may be several cache sizes, and None is
            each tier that has a storage price.
        targets: One or more bounds on result columns, such as "hit_ratio>=0.5" or
            "backhaul_peak_bps<=200 Mbit/s". With `minimise`, they are optional.
        minimise: "cost" minimises the present value of the scenario's `costs`.
        by: "cell" sizes each cell by its own metrics. None finds one value for all cells.
        between: The lowest and highest value to search, such as `["1 GB", "50 GB"]`.
        out: The directory for the tables, `sized.yaml` and checkpoints. None saves nothing.
        set: Overrides of dotted scenario keys, such as `{"network.cells": 4}`.
        jobs: The number of worker processes. None adds workers while that saves time.
        scheduler: The address or a client of a Dask scheduler, whose workers make all runs.
        resume: Which checkpoints in `out` to reuse, as for `run`.
        progress: Whether to show a progress bar on standard error.

    Returns:
        `PlanResults`: a DataFrame with a row per sweep point and policy, whose `status` is "met",
        "unmet" or "failed".

    Raises:
        InputError: An argument or the scenario is invalid, or `out` cannot be written.

    Example:
        >>> edgesim.plan("shot-noise", targets="hit_ratio>=0.3")[["policy", "answer"]]
    """
    directory = expand_path(out)
    with explain_interruption(directory), lock_directory(directory):
        with create_executor(jobs, scheduler) as executor, guard_exit():
            sweep = Sweep.from_scenario(scenario, set)
            keys = [vary] if isinstance(vary, str) else list(vary or ())
            _validate_arguments(keys, minimise, by)
            first_point = sweep.build_point(sweep.list_value_indices()[0])
            added_metrics = first_point.scenario.list_added_metrics()
            parsed_targets = (
                [] if minimise and not targets else parse_targets(targets, added_metrics)
            )
            between = convert_numpy(between)
            if directory:  # Before the runs, whose results could otherwise not be saved.
                validate_output_directory(directory, PLAN_FILES)
            with open_progress_bar(progress) as report_progress:
                runner = SweepRunner(executor, directory, report_progress, resume=resume)
                if minimise:
                    keys = select_cache_keys(runner.prepare_point(first_point), keys)
                    data = solve_cost_problem(
                        CostProblem(keys, parsed_targets, between), sweep, runner
                    )
                else:
                    key = keys[0] if keys else "network.cache"
                    data = solve_sizing_problem(
                        SizingProblem(key, parsed_targets, by, between), sweep, runner
                    )
        results = PlanResults.from_frame(data)
        changed_inputs = diagnose_changed_inputs(sweep.keys, results.scenario)
        results.set_diagnostics([*results.diagnostics, *changed_inputs])
        results.output_directory = directory and results.save(directory)
    issue_warnings(results.diagnostics, results.problems, directory, results.output_directory)
    return results
