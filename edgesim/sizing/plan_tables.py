"""Builds the tables and diagnostics of a plan from its finished searches."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.experiment.sweep.labels import format_point
from edgesim.experiment.sweep.points import SweepPoint
from edgesim.results.plan_data import WITHOUT_FAILURES_SUFFIX, PlanData
from edgesim.sizing.policy_search import PolicySearch
from edgesim.sizing.problem import SizingProblem
from edgesim.sizing.search import MinimumSearch
from edgesim.sizing.trials import SizingTrial

# For each cell-level metric, its counterpart that includes every cache tier.
_NETWORK_METRICS = {"hit_ratio": "network_hit_ratio", "backhaul_load": "origin_load"}


def get_metric_columns(problem: SizingProblem, trial: SizingTrial | None) -> dict[str, float]:
    columns = {
        metric: trial.get_mean(metric) if trial else math.nan for metric in problem.reported_metrics
    }
    if trial and (variant := trial.without_failures):
        columns |= {
            target.metric + WITHOUT_FAILURES_SUFFIX: variant.get_mean(target.metric)
            for target in problem.targets
        }
    return columns


def _explain_unmet_targets(problem: SizingProblem, search: MinimumSearch) -> str:
    """Return the reason why no value in `search` meets the targets."""
    closest_value, format_value = search.find_closest_value(), search.range.format_value
    trial = search.trials[closest_value]
    low, high = format_value(min(search.trials)), format_value(max(search.trials))
    prefix = f"No value from {low} to {high} meets"
    successful_trials = [trial for trial in search.trials.values() if trial.status == "ok"]
    if not successful_trials:
        return f"{prefix} the targets, because every run overloaded. {trial.message}"
    if not any(trial.get_mean("requests") for trial in successful_trials):
        return "There are no requests to measure."
    for target_index, target in enumerate(problem.targets):
        if all(math.isnan(trial.get_mean(target.metric)) for trial in successful_trials):
            return f"{target.metric} is undefined for this policy."
        if all(search.compute_slacks(value)[target_index] < 0 for value in search.trials):
            hint = ""
            if problem.key.startswith("network.core.cache") and target.metric in _NETWORK_METRICS:
                hint = (
                    f" Core caches do not count towards {target.metric}: set the target on "
                    f"{_NETWORK_METRICS[target.metric]}."
                )
            return (
                f"{prefix} {target.text}. The metrics are for the closest value, "
                f"{format_value(closest_value)}."
            ) + hint
    return (
        f"{prefix} all targets simultaneously. The metrics are for the closest value, "
        f"{format_value(closest_value)}."
    )


def _generate_caveats(search: MinimumSearch, policy_search: PolicySearch) -> Iterator[str]:
    result, search_range = search.compute_result(), search.range
    if result.least == search_range.low and search_range.low:
        yield ("This is the lower bound of the search, so a smaller value may suffice.")
    if math.isinf(result.high):
        yield ("No value meets the targets with 95% confidence.")
    if not math.isnan(result.fails_again):
        yield (
            "The result is not monotonic: the larger value "
            f"{search_range.format_value(result.fails_again)} misses the targets."
        )
    if not policy_search.is_confirmed:
        yield ("The per-cell values could not be confirmed in a joint run.")


def _build_result_row(
    problem: SizingProblem, search: MinimumSearch, policy_search: PolicySearch
) -> dict[str, Any]:
    row: dict[str, Any] = {"status": "failed", "answer": ""}
    row |= dict.fromkeys(("least", "low", "high", "fails_again"), math.nan)
    trial, message, search_range = None, policy_search.failure_message, search.range
    if not policy_search.failure_message:
        result = search.compute_result()
        row |= result._asdict()
        if math.isnan(result.least):
            row["status"], message = "unmet", _explain_unmet_targets(problem, search)
            trial = search.trials[search.find_closest_value()]
        else:
            row |= {"status": "met", "answer": search_range.format_value(result.least)}
            trial, message = (
                search.trials[result.least],
                " ".join(_generate_caveats(search, policy_search)),
            )
    row["unit"] = search_range.unit
    if not search_range.is_rate:
        row["catalogue_share"] = (
            row["least"] / search_range.catalogue_size if search_range.catalogue_size else math.nan
        )
    labels = {
        "placement": policy_search.policy_config.placement_name,
        "bound": policy_search.policy_config.bound,
    }
    return row | get_metric_columns(problem, trial) | labels | {"message": message}


def _generate_trial_rows(problem: SizingProblem, search: MinimumSearch) -> Iterator[dict[str, Any]]:
    for value, trial in sorted(search.trials.items()):
        row = {"value": value, "unit": search.range.unit, "status": trial.status}
        margins = {
            f"{metric}_margin": trial.margins.get(metric, math.nan)
            for metric in problem.reported_metrics
        }
        yield (
            row
            | {"meets": search.meets_targets(value)}
            | get_metric_columns(problem, trial)
            | margins
        )


def _collect_diagnostics(
    problem: SizingProblem,
    points: Sequence[SweepPoint],
    searches_by_point: Sequence[Sequence[PolicySearch]],
) -> list[Diagnostic]:
    points_by_diagnostic: dict[Diagnostic, dict[str, None]] = {}
    policies_by_diagnostic: dict[Diagnostic, dict[str, None]] = {}
    for point, point_searches in zip(points, searches_by_point, strict=True):
        experiment = point_searches[0].experiment
        diagnostics = list(experiment.diagnostics)
        if group_names := problem.find_overriding_groups(experiment):
            diagnostics.append(
                Diagnostic(
                    DiagnosticCode.CELL_GROUPS_NOT_SIZED,
                    f"The cell groups {', '.join(group_names)} override {problem.key} and are not "
                    "sized. Use --by cell to include them.",
                    problem.key,
                )
            )
        for diagnostic in diagnostics:
            points_by_diagnostic.setdefault(diagnostic, {})[format_point(point.labels)] = None
        for policy_search in point_searches:
            trials = [
                search.trials[search.find_minimum()]
                for search in policy_search.searches
                if search.find_minimum() in search.trials
            ]
            for diagnostic in (diagnostic for trial in trials for diagnostic in trial.diagnostics):
                policies_by_diagnostic.setdefault(diagnostic, {})[
                    policy_search.policy_config.name
                ] = None
    return [
        *(
            diagnostic._replace(
                message=diagnostic.message
                + f" This holds at {'; '.join(labels)}." * (len(labels) < len(points))
            )
            for diagnostic, labels in points_by_diagnostic.items()
        ),
        *(
            Diagnostic(
                diagnostic.code,
                f"{diagnostic.message} (at the minimum for {', '.join(names)}).",
                ", ".join(names),
            )
            for diagnostic, names in policies_by_diagnostic.items()
        ),
    ]


def build_plan_data(
    problem: SizingProblem,
    scenario: dict[str, Any],
    points: Sequence[SweepPoint],
    searches_by_point: Sequence[Sequence[PolicySearch]],
) -> PlanData:
    result_rows, trial_rows, joint_rows = [], list[dict[str, Any]](), []
    for point, point_searches in zip(points, searches_by_point, strict=True):
        for policy_search in point_searches:
            labels = point.labels | {"policy": policy_search.policy_config.name}
            for cell, search in zip(
                policy_search.experiment.workload.cell_names, policy_search.searches, strict=False
            ):
                row = labels | ({"cell": cell} if problem.by else {})
                result_rows.append(row | _build_result_row(problem, search, policy_search))
                trial_rows += [
                    row | trial_row for trial_row in _generate_trial_rows(problem, search)
                ]
            if policy_search.joint_trial:
                minima = pd.Series([search.find_minimum() for search in policy_search.searches])
                totals = {
                    "total": minima.sum(skipna=False),
                    "unit": policy_search.searches[0].range.unit,
                    "unmet": minima.isna().sum(),
                    "met_total": minima.sum(),
                }
                joint_rows.append(
                    labels | totals | get_metric_columns(problem, policy_search.joint_trial)
                )
    plan = PlanData(result_rows)
    plan.varied_key, plan.is_per_cell = problem.key, bool(problem.by)
    plan.targets = {target.text: target.metric for target in problem.targets}
    plan.metrics = list(problem.reported_metrics)
    plan.set_diagnostics(_collect_diagnostics(problem, points, searches_by_point))
    plan.trials, plan.together = pd.DataFrame(trial_rows), pd.DataFrame(joint_rows)
    plan.scenario = scenario
    arguments = {
        "vary": problem.key,
        "targets": [target.text for target in problem.targets],
        "by": problem.by,
    }
    plan.scenario["provenance"]["plan"] = arguments
    return plan
