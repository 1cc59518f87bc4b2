"""`edgesim.tune`."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from edgesim.api.output import OutputPath, expand_path, explain_interruption, issue_warnings
from edgesim.api.results import TRIALS_FILE, TuneResults
from edgesim.api.run import simulate_sweep, validate_run_directory
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode
from edgesim.common.metrics import COST_METRICS
from edgesim.common.progress import open_progress_bar
from edgesim.common.storage.locks import lock_directory
from edgesim.config import loader
from edgesim.config.loader import Overrides, ScenarioSource
from edgesim.experiment.execution.executor_factory import create_executor
from edgesim.experiment.sweep.points import Sweep, SweepPoint
from edgesim.experiment.sweep_runner import SweepRunner
from edgesim.plugins.exit_guard import guard_exit
from edgesim.sizing.targets import parse_targets
from edgesim.tuning.samplers import run_search
from edgesim.tuning.search_space import extract_search_spaces
from edgesim.tuning.spans import divide_scenario
from edgesim.tuning.tuner import PolicyTuner


def _build_trials_table(rows: list[dict[str, Any]], keys: Iterable[str]) -> pd.DataFrame:
    table, first_columns = pd.DataFrame(rows), ["policy", "trial", *keys]
    return table[[*first_columns, *table.columns.drop(first_columns)]]


def _diagnose_unmet_targets(trials: pd.DataFrame) -> list[Diagnostic]:
    return [
        Diagnostic(
            DiagnosticCode.TUNING_TARGETS_UNMET,
            f"No trial of {policy} met the targets, so it has the settings that came nearest.",
            policy,
        )
        for policy in trials["policy"][trials["is_best"] & ~trials["meets_targets"]]
    ]


def _validate_objective(point: SweepPoint) -> None:
    if (objective := point.scenario.objective) in COST_METRICS:
        message = (
            f"tune does not price its trials, so it cannot rank them by {objective}. Set another "
            "objective, such as origin_load, or sweep the settings with `edgesim run`."
        )
        raise point.source.build_error(["objective"], message, ErrorCode.CONFLICTING_SETTINGS)


def tune(
    scenario: ScenarioSource = None,
    vary: Mapping[str, Any] | None = None,
    *,
    split: object = None,
    trials: int | None = None,
    targets: str | Iterable[str] = (),
    out: OutputPath | None = None,
    set: Overrides = (),  # noqa: A002
    jobs: int | None = 1,
    scheduler: Any = None,
    resume: bool | None = None,
    progress: bool = False,
) -> TuneResults:
    """Tune each policy's settings on one span, and score the best on the later span.

    The scenario's `objective`, by default "hit_ratio", ranks the trials.

    Args:
        scenario: As for `run`. The keys of its `sweep` are varied too.
        vary: For each dotted key of a policy's setting, a list of values or a range such as
            "0..1", "1e-4..0.1 log" or "1 h..7 d log".
        split: The end of the tuning span: a duration or a date. None is the middle of a trace's
            measured time, and tunes a generated workload with the next seed.
        trials: The number of trials of each policy, which Optuna chooses. None tries the whole
            grid, or 32 if there is a range.
        targets: Bounds that the best trial must meet, such as "backhaul_load<=0.8".
        out: The directory for the test run's files, `trials.csv` and checkpoints.
        set: Overrides of dotted scenario keys.
        jobs: The number of worker processes. None adds workers while that saves time.
        scheduler: The address or a client of a Dask scheduler, whose workers make all runs.
        resume: Which checkpoints in `out` to reuse, as for `run`.
        progress: Whether to show a progress bar on standard error.

    Returns:
        `TuneResults`: the `Results` of the test run, with `best` and `trials`.

    Raises:
        InputError: An argument or the scenario is invalid, or every trial of a policy failed.

    Example:
        >>> edgesim.tune("requests.csv", {"policies.ewma.half_life": "1 h..30 d log"}).best
    """
    directory = expand_path(out)
    with explain_interruption(directory), lock_directory(directory):
        with (
            create_executor(jobs, scheduler) as executor,
            guard_exit(),
            open_progress_bar(progress) as report_progress,
        ):
            sweep = Sweep.from_scenario(scenario, set)
            if sweep.designs:
                raise sweep.source.build_error(
                    ["designs"],
                    "tune takes one design. Remove the designs with --set designs=, and set that "
                    "design's keys.",
                    ErrorCode.CONFLICTING_SETTINGS,
                )
            spaces = extract_search_spaces(sweep, vary or {})
            if directory:
                validate_run_directory(directory, sweep, TRIALS_FILE)
            runner = SweepRunner(executor, directory, report_progress, resume=resume)
            point = sweep.build_point(())
            _validate_objective(point)
            spans = divide_scenario(runner.prepare_point(point), split)
            added_metrics = point.scenario.list_added_metrics()
            parsed_targets = parse_targets(targets, added_metrics) if targets else []
            best, rows = dict[str, Any](), list[dict[str, Any]]()
            for policy_index, space in sorted(spaces.items()):
                tuner = PolicyTuner(sweep, runner, spans, parsed_targets, policy_index)
                run_search(space, trials, point.scenario.seed, tuner.evaluate_settings)
                best |= tuner.select_best()
                rows += tuner.rows
            for key, value in (best | spans.test_changes).items():
                loader.apply_change(sweep.keys, key, value)
            results = TuneResults.from_frame(simulate_sweep(sweep, runner))
        results.best, results.trials = best, _build_trials_table(rows, best)
        tuning = Diagnostic(DiagnosticCode.TUNING_SPANS, spans.description, "split")
        unmet_targets = _diagnose_unmet_targets(results.trials)
        results.set_diagnostics([tuning, *unmet_targets, *results.diagnostics])
        results.output_directory = directory and results.save(directory)
    issue_warnings(results.diagnostics, results.problems, directory, results.output_directory)
    return results
