"""Tunes each policy on the tuning spans, and scores its best settings on the test spans."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd

from edgesim.benchmarking.datasets import LoadedDataset, explain_invalid_dataset
from edgesim.benchmarking.policies import BenchmarkPolicy
from edgesim.benchmarking.protocol import REPLICATION_COUNT, Span
from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.progress import ProgressCallback
from edgesim.experiment.point_result import PointResult
from edgesim.experiment.preparation import Experiment
from edgesim.experiment.run_result import BUDGET_TOLERANCE
from edgesim.experiment.sweep.points import SweepPoint
from edgesim.experiment.sweep_runner import SweepRunner
from edgesim.results.tables import build_table

UNSUPPORTED = "unsupported"
_REQUIREMENT_NOUNS = {"features": "item features", "truth": "the true popularity"}


def is_within_budget(backhaul_load: float, budget: float) -> bool:
    return backhaul_load <= (1 + BUDGET_TOLERANCE) * budget


@dataclass(eq=False)
class Trial:
    """The runs of one policy, with one candidate's settings, on one span of a data set.

    Attributes:
        budget: A predictor's limit on the backhaul load.
        result: None until it has run, and if it cannot run.
        unsupported_reason: Why the policy cannot run on this data set, or "".
    """

    dataset: LoadedDataset
    policy: BenchmarkPolicy
    span: Span
    settings: Mapping[str, Any] = field(default_factory=dict)
    budget: float | None = None
    replication_count: int = 1
    result: PointResult | None = None
    unsupported_reason: str = ""

    @property
    def status(self) -> str:
        statuses = [run.status for run in self.result.runs] if self.result else [UNSUPPORTED]
        return next((status for status in statuses if status != "ok"), "ok")

    @property
    def message(self) -> str:
        runs = self.result.runs if self.result else ()
        return next((run.message for run in runs if run.message), self.unsupported_reason)

    @cached_property
    def means(self) -> pd.Series[float]:
        """The hit ratio and backhaul load of a successful trial, averaged over its runs."""
        assert self.result
        return build_table("runs", [self.result])[["hit_ratio", "backhaul_load"]].mean()

    def build_sort_key(self, budget: float | None) -> tuple[bool, bool, float, float]:
        """Return a key that is lowest for the trial with the most hits within `budget`."""
        if self.status != "ok":
            return True, True, 0, 0
        hit_ratio, load = self.means
        return False, budget is not None and not is_within_budget(load, budget), -hit_ratio, load


def select_best_trial(trials: Iterable[Trial]) -> Trial:
    """Return the first of the trials that have the most hits within their budgets."""
    return min(trials, key=lambda trial: trial.build_sort_key(trial.budget))


def select_best_reactive(trials: Iterable[Trial], dataset: LoadedDataset) -> Trial:
    """Return the trial of the built-in eviction policy with the most hits on `dataset`."""
    return select_best_trial(
        trial for trial in trials if trial.dataset is dataset and trial.policy.is_reactive_baseline
    )


class BenchmarkRunner:
    """Runs the protocol's stages, each for all data sets at once so that workers stay busy.

    Attributes:
        tuning_trials: Every candidate that was compared on a tuning span.
        test_trials: A trial for each data set and policy.
    """

    def __init__(
        self, runner: SweepRunner, datasets: Sequence[LoadedDataset], progress: ProgressCallback
    ) -> None:
        self._runner, self._datasets, self._report_progress = runner, datasets, progress
        self._capabilities: dict[LoadedDataset, Sequence[str]] = {}
        self.tuning_trials: list[Trial] = []
        self.test_trials: list[Trial] = []

    def run_policies(self, policies: Sequence[BenchmarkPolicy]) -> None:
        """Run the eviction policies, whose results set the budgets, and then the predictors."""
        for dataset in self._datasets:
            self._report_progress(f"Reading {dataset.name}", 0)
            self._capabilities[dataset] = self._read_capabilities(dataset)
        for is_predictor, label in enumerate(["eviction policies", "predictors"]):
            selected = [policy for policy in policies if policy.is_predictor == is_predictor]
            self._tune_policies(selected, f"Tuning {label}")
            self._test_policies(selected, f"Testing {label}")

    def _read_capabilities(self, dataset: LoadedDataset) -> Sequence[str]:
        """Validate both spans of `dataset`, and return what its workload offers to predictors."""
        try:
            for span in Span:
                experiment = self._runner.prepare_point(
                    dataset.build_point(span, {"use": "lru"}, 1)
                )
        except InputError as error:
            raise explain_invalid_dataset(dataset.name, error) from None
        return experiment.workload.capabilities

    def _get_budget(
        self, trials: Iterable[Trial], dataset: LoadedDataset, policy: BenchmarkPolicy
    ) -> float | None:
        if not policy.is_predictor:
            return None
        return float(select_best_reactive(trials, dataset).means["backhaul_load"])

    def _tune_policies(self, policies: Sequence[BenchmarkPolicy], label: str) -> None:
        """Reactive baselines run even without settings, because they set this span's budget."""
        trials = []
        for dataset in self._datasets:
            for policy in policies:
                if len(policy.candidates) > 1 or policy.is_reactive_baseline:
                    budget = self._get_budget(self.tuning_trials, dataset, policy)
                    trials += [
                        Trial(dataset, policy, Span.TUNING, settings, budget)
                        for settings in map(dataset.spec.resolve_settings, policy.candidates)
                    ]
        self._run_trials(trials, label)
        self.tuning_trials += [trial for trial in trials if trial.result]

    def _select_settings(
        self, dataset: LoadedDataset, policy: BenchmarkPolicy
    ) -> Mapping[str, Any]:
        trials = [
            trial
            for trial in self.tuning_trials
            if trial.dataset is dataset and trial.policy is policy
        ]
        return select_best_trial(trials).settings if trials else policy.candidates[0]

    def _test_policies(self, policies: Sequence[BenchmarkPolicy], label: str) -> None:
        trials = [
            Trial(
                dataset,
                policy,
                Span.TEST,
                self._select_settings(dataset, policy),
                self._get_budget(self.test_trials, dataset, policy),
                1 if dataset.is_trace else REPLICATION_COUNT,
            )
            for dataset in self._datasets
            for policy in policies
        ]
        self._run_trials(trials, label)
        # On a trace, only the first run shows whether a policy draws random numbers.
        randomised_trials = [
            trial
            for trial in trials
            if trial.dataset.is_trace and not trial.policy.is_slow
            if trial.result and trial.result.runs[0].is_seed_dependent
        ]
        for trial in randomised_trials:
            trial.replication_count = REPLICATION_COUNT
        self._run_trials(randomised_trials, f"{label} with further seeds", first_replication=1)
        listed_policies = {
            trial.policy for trial in trials if trial.result or not trial.policy.needs_stored_runs
        }
        self.test_trials += [
            trial
            for trial in trials
            if trial.policy in listed_policies and (trial.result or trial.unsupported_reason)
        ]

    def _prepare_trial(self, trial: Trial) -> tuple[SweepPoint, Experiment] | None:
        """Return the scenario of `trial`, or None if it is unsupported or lacks stored runs."""
        dataset, policy = trial.dataset, trial.policy
        for need in policy.config.needs:
            if need not in self._capabilities[dataset]:
                noun = _REQUIREMENT_NOUNS.get(need, need)
                trial.unsupported_reason = f"It needs {noun}, which {dataset.name} lacks."
                return None
        entry = policy.build_entry(trial.settings, trial.budget)
        point = dataset.build_point(trial.span, entry, trial.replication_count)
        try:
            experiment = self._runner.prepare_point(point)
        except InputError as error:
            if error.code not in (ErrorCode.UNMET_REQUIREMENT, ErrorCode.LIMIT_EXCEEDED):
                raise
            trial.unsupported_reason = str(error)
            return None
        if policy.needs_stored_runs and not self._runner.has_checkpoints(experiment):
            return None
        return point, experiment

    def _run_trials(self, trials: Sequence[Trial], label: str, first_replication: int = 0) -> None:
        """Set each trial's `result`, which has the runs before `first_replication` already."""
        self._runner.report_progress = lambda policy_name, fraction: self._report_progress(
            f"{label}: {policy_name}", fraction
        )
        prepared = {trial: pair for trial in trials if (pair := self._prepare_trial(trial))}
        if not prepared:
            return
        points, experiments = zip(*prepared.values(), strict=True)
        results = self._runner.run_points(
            points, experiments, isolates_errors=True, first_replication=first_replication
        )
        for trial, result in zip(prepared, results, strict=True):
            earlier_runs = trial.result.runs if trial.result else ()
            trial.result = replace(result, runs=[*earlier_runs, *result.runs])
