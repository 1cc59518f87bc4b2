"""The cost search of one policy at one sweep point, and its rows in the tables of a plan."""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from edgesim.common.metrics import COST_METRICS
from edgesim.experiment.point_result import PointResult
from edgesim.model.policy_config import PolicyConfig
from edgesim.results.costs.evaluation import evaluate_costs
from edgesim.sizing.cost_problem import CostProblem
from edgesim.sizing.cost_search import CostSearch, Score, Sizes
from edgesim.sizing.plan_tables import get_metric_columns
from edgesim.sizing.ranges import SearchRange
from edgesim.sizing.search import compute_slacks
from edgesim.sizing.trials import SizingTrial, build_variant_trials

_COST_COLUMNS = [
    f"{name}{suffix}"
    for name in (*COST_METRICS, "payback_months")
    for suffix in ("", "_low", "_high")
]


class _CostTrial(NamedTuple):
    trial: SizingTrial
    costs: dict[str, float]  # `_COST_COLUMNS`.


@dataclass
class PolicyCostSearch:
    """The search of one policy at one sweep point."""

    problem: CostProblem
    value_indices: tuple[int, ...]
    labels: dict[str, Any]
    policy_config: PolicyConfig
    ranges: list[SearchRange]
    search: CostSearch
    trials: dict[Sizes, _CostTrial] = field(default_factory=dict)
    failure_message: str = ""

    @property
    def best_score(self) -> Score:
        return (
            Score() if self.failure_message else min(self.search.scores.values(), default=Score())
        )

    def format_sizes(self, sizes: Sizes) -> dict[str, str]:
        """Return the scenario's value of each varied key."""
        triples = zip(self.problem.keys, self.ranges, sizes, strict=True)
        return {key: search_range.format_value(size) for key, search_range, size in triples}

    def record_result(self, sizes: Sizes, result: PointResult) -> None:
        assert result.cost_basis
        runs = [*result.runs, *result.cost_basis.traffic.runs]
        if stopped_runs := [run for run in runs if run.status != "ok"]:
            run = min(stopped_runs, key=lambda run: run.status != "failed")
            self.failure_message = self.failure_message or run.message * (run.status == "failed")
            trial = SizingTrial.from_stopped_run(run.status, run.message)
            self.trials[sizes], self.search.scores[sizes] = _CostTrial(trial, {}), Score()
            return
        metrics = self.problem.sizing_problems[0].reported_metrics
        (trial,) = build_variant_trials(result, metrics, by_cell=False)
        costs = evaluate_costs(result)[0]
        intervals = map(costs.layout.compute_interval, costs.compute_metrics().values())
        values = itertools.chain(*intervals, costs.compute_payback_months())
        columns = dict(zip(_COST_COLUMNS, map(float, values), strict=True))
        diagnostics = [*result.experiment.diagnostics, *trial.diagnostics]
        self.trials[sizes] = _CostTrial(trial._replace(diagnostics=diagnostics), columns)
        slack = min(compute_slacks(trial, self.problem.targets), default=1)
        self.search.scores[sizes] = Score.from_slack(slack, columns["cost"])

    def build_metric_columns(self, sizes: Sizes) -> dict[str, float]:
        trial, costs = self.trials[sizes] if not self.failure_message else (None, {})
        columns = dict.fromkeys(_COST_COLUMNS, math.nan) | costs
        return columns | get_metric_columns(self.problem.sizing_problems[0], trial)


def build_result_row(policy_search: PolicyCostSearch) -> dict[str, Any]:
    sizes, status, message = policy_search.search.find_best(), "met", ""
    if policy_search.failure_message:
        status, message = "failed", policy_search.failure_message
    elif (trial := policy_search.trials[sizes].trial).status != "ok":
        status, message = "unmet", f"Every run overloaded. {trial.message}"
    elif policy_search.best_score.violation:
        status, message = "unmet", "No sizes that were tried meet the targets. These came closest."
    values = policy_search.format_sizes(sizes)
    labels = {
        "placement": policy_search.policy_config.placement_name,
        "bound": policy_search.policy_config.bound,
    }
    return (
        policy_search.labels
        | {"status": status}
        | (dict.fromkeys(values, "") if policy_search.failure_message else values)
        | policy_search.build_metric_columns(sizes)
        | labels
        | {"message": message}
    )


def build_trial_rows(policy_search: PolicyCostSearch) -> list[dict[str, Any]]:
    return [
        policy_search.labels
        | policy_search.format_sizes(sizes)
        | {"status": trial.status, "meets": not policy_search.search.scores[sizes].violation}
        | policy_search.build_metric_columns(sizes)
        for sizes, (trial, _) in sorted(policy_search.trials.items())
    ]
