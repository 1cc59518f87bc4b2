"""`edgesim.benchmark`."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from edgesim.api.output import OutputPath, expand_path, issue_warnings
from edgesim.api.results import BENCHMARK_FILES, BenchmarkResults
from edgesim.benchmarking.datasets import load_datasets
from edgesim.benchmarking.leaderboard import build_leaderboard, build_tuning_table
from edgesim.benchmarking.policies import resolve_policies
from edgesim.benchmarking.provenance import build_settings, diagnose_modified_datasets
from edgesim.benchmarking.runner import BenchmarkRunner
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.progress import open_progress_bar
from edgesim.common.storage.locks import explain_write_errors, lock_directory, validate_writable
from edgesim.common.storage.output_directory import validate_output_directory
from edgesim.config.search_paths import DATA_VARIABLE
from edgesim.experiment.execution.executor_factory import create_executor
from edgesim.experiment.sweep_runner import SweepRunner
from edgesim.plugins.exit_guard import guard_exit

_CACHE_VARIABLE = "EDGESIM_CACHE"


def _get_cache_directory() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get(_CACHE_VARIABLE) or user_cache / "edgesim").expanduser()


def _diagnose_unwritable_cache(directory: Path) -> list[Diagnostic]:
    try:
        with explain_write_errors(directory):
            validate_writable(directory)
    except InputError:
        message = (
            f"The baselines are not stored, because {directory} is not a writable directory. Set "
            f"{_CACHE_VARIABLE} to one."
        )
        return [Diagnostic(DiagnosticCode.CACHE_UNWRITABLE, message, _CACHE_VARIABLE)]
    return []


def _get_data_directory(data: OutputPath | None) -> Path | None:
    directory = expand_path(data or os.environ.get(DATA_VARIABLE) or None)
    if data and directory and not directory.is_dir():
        raise InputError(
            f"{directory} is not a directory. Name the directory that holds the data sets.",
            ErrorCode.FILE_NOT_FOUND,
            key="data",
        )
    return directory and directory.absolute()


@contextlib.contextmanager
def _explain_interruption() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as interrupt:
        interrupt.add_note("Repeat the command to reuse the finished runs of the baselines.")
        raise


def benchmark(
    *policies: Any,
    out: OutputPath | None = None,
    datasets: str | Sequence[str] = (),
    data: OutputPath | None = None,
    all_predictors: bool = False,
    jobs: int | None = None,
    progress: bool = False,
) -> BenchmarkResults:
    """Rank policies against the built-in ones under a fixed protocol, at equal backhaul load.

    Each data set has a tuning span and a later test span. Predictors run under `thrifty`, with the
    load of the best built-in eviction policy as their budget. The baselines' runs are stored in
    `EDGESIM_CACHE`, by default `~/.cache/edgesim`, and later calls reuse them. A missing data set
    and a failed policy each issue a `UserWarning`.

    Args:
        *policies: Predictors or eviction policies, or lists of them. Each is `file.py:Class`, a
            class, an object, a built-in's name, or a mapping with `use` and settings. In a mapping,
            `tune` lists values to compare on the tuning span, as in `{"alpha": [0.1, 0.5]}`.
        out: The directory for `leaderboard.csv`, `tuning.csv` and `benchmark.yaml`.
        datasets: The names of the data sets to run. By default, all.
        data: The directory to search for the public data sets. By default, `EDGESIM_DATA`.
        all_predictors: Whether to compute the slow built-in predictors too. Otherwise they appear
            if they are named or already stored.
        jobs: The number of worker processes. None adds workers while that saves time.
        progress: Whether to show a progress bar on standard error.

    Returns:
        `BenchmarkResults`: a DataFrame with a row per data set and policy.

    Raises:
        InputError: A policy or a data set's file is invalid, all selected data sets are missing, or
            `out` cannot be written.

    Example:
        >>> results = edgesim.benchmark("my.py:Predictor", datasets=["zipf", "iqiyi"])
        >>> results[["dataset", "rank", "policy", "hit_ratio", "backhaul_load"]]
    """
    directory, cache_directory = expand_path(out), _get_cache_directory()
    arguments = [
        each for value in policies for each in (value if type(value) in (list, tuple) else [value])
    ]
    dataset_names = [datasets] if isinstance(datasets, str) else list(datasets or ())
    with _explain_interruption(), lock_directory(directory):
        if directory:
            validate_output_directory(directory, BENCHMARK_FILES)
        with (
            create_executor(jobs) as executor,
            guard_exit(),
            open_progress_bar(progress) as report_progress,
        ):
            resolved_policies = resolve_policies(arguments, includes_slow=all_predictors)
            loaded_datasets, diagnostics = load_datasets(dataset_names, _get_data_directory(data))
            cache_diagnostics = _diagnose_unwritable_cache(cache_directory)
            sweep_runner = SweepRunner(
                executor,
                None if cache_diagnostics else cache_directory,
                report_progress,
                resume=None,
            )
            runner = BenchmarkRunner(sweep_runner, loaded_datasets, report_progress)
            runner.run_policies(resolved_policies)
        results = BenchmarkResults(build_leaderboard(runner.test_trials))
        results.tuning = build_tuning_table(runner.tuning_trials)
        results.settings = build_settings(loaded_datasets, resolved_policies, runner.test_trials)
        results.named_policies = [policy.name for policy in resolved_policies if policy.is_named]
        results.omitted_policies = [
            policy.name for policy in resolved_policies if policy.name not in set(results["policy"])
        ]
        results.reused_run_count = sweep_runner.reused_count
        results.cache_directory = cache_directory
        diagnostics += [*diagnose_modified_datasets(loaded_datasets, results), *cache_diagnostics]
        results.set_diagnostics(diagnostics)
        results.output_directory = directory and results.save(directory)
    issue_warnings([], [*results.notes, *results.problems], directory, results.output_directory)
    return results
