"""Runs the searches of `edgesim.plan(minimise="cost")` for all policies and sweep points."""

import itertools
from functools import partial

import pandas as pd

from edgesim.common.diagnostics import Diagnostic
from edgesim.experiment.cost_runs import CostRunner
from edgesim.experiment.preparation import Experiment
from edgesim.experiment.sweep.labels import DESIGN_KEY, format_point
from edgesim.experiment.sweep.points import Sweep, SweepPoint
from edgesim.experiment.sweep_runner import SweepRunner
from edgesim.experiment.validation import validate_scaling
from edgesim.results.costs.evaluation import compute_equipment_cost
from edgesim.results.plan_data import PlanData
from edgesim.results.saved_scenario import build_saved_scenario
from edgesim.sizing.cost_problem import CostProblem
from edgesim.sizing.cost_search import CostSearch, Score, build_grid
from edgesim.sizing.planner import format_sized_scenario, report_round_progress
from edgesim.sizing.policy_cost_search import PolicyCostSearch, build_result_row, build_trial_rows
from edgesim.sizing.trials import select_policy_variants


def _run_searches(sweep: Sweep, runner: SweepRunner, searches: list[PolicyCostSearch]) -> int:
    """Advance all searches in rounds, whose runs execute in parallel. Return the run count."""
    cost_runner, run_count = CostRunner(sweep, runner), 0
    round_numbers, report_progress = itertools.count(1), runner.report_progress
    while proposals := [
        (each, sizes)
        for each in searches
        if not each.failure_message
        for sizes in each.search.propose_sizes()
    ]:
        candidates, points, experiments = [], list[SweepPoint](), list[Experiment]()
        for each, sizes in proposals:
            point = sweep.build_point(each.value_indices, each.format_sizes(sizes))
            experiment = runner.prepare_point(point)
            if Score(0, compute_equipment_cost(experiment)) > each.best_score:
                each.search.scores[sizes] = Score()
            else:
                candidates.append((each, sizes))
                points.append(point)
                experiments.append(select_policy_variants(experiment, each.policy_config.name))
        runner.report_progress = partial(
            report_round_progress, report_progress, next(round_numbers)
        )
        value_indices = [each.value_indices for each, _ in candidates]
        results = cost_runner.run_points(value_indices, points, experiments, isolates_errors=True)
        for (each, sizes), result in zip(candidates, results, strict=True):
            each.record_result(sizes, result)
            run_count += len(result.runs)
    return run_count


def _collect_diagnostics(searches: list[PolicyCostSearch]) -> list[Diagnostic]:
    """Return the diagnostics of each search's best sizes."""
    diagnostics = dict.fromkeys(
        diagnostic
        for each in searches
        if not each.failure_message
        for diagnostic in each.trials[each.search.find_best()].trial.diagnostics
    )
    return [each._replace(message=each.message.removesuffix(".") + ".") for each in diagnostics]


def _select_search(searches: list[PolicyCostSearch]) -> PolicyCostSearch:
    """Return the cheapest design and online policy, at its most expensive sweep point."""
    worst_cases = {
        (each.labels.get(DESIGN_KEY), each.policy_config.name): each
        for each in sorted(searches, key=lambda each: each.best_score)
    }
    return min(
        worst_cases.values(), key=lambda each: (bool(each.policy_config.bound), each.best_score)
    )


def solve_cost_problem(problem: CostProblem, sweep: Sweep, runner: SweepRunner) -> PlanData:
    """Solve `problem` for each policy at each point of `sweep`, which loses the varied keys."""
    for key in problem.keys:
        sweep.fix_at_first_value(key)
    sweep.remove_design_keys(problem.keys)
    points = sweep.build_points()
    experiments, searches = [runner.prepare_point(point) for point in points], []
    for indices, point, experiment in zip(
        sweep.list_value_indices(), points, experiments, strict=True
    ):
        ranges = problem.build_ranges(sweep, indices, experiment)
        for config in experiment.policy_configs:
            labels, search = (
                point.labels | {"policy": config.name},
                CostSearch([*map(build_grid, ranges)]),
            )
            searches.append(PolicyCostSearch(problem, indices, labels, config, ranges, search))
    run_count = _run_searches(sweep, runner, searches)

    def prepare_best(each: PolicyCostSearch) -> Experiment:
        changes = each.format_sizes(each.search.find_best())
        return runner.prepare_point(sweep.build_point(each.value_indices, changes))

    for each in searches:
        if not each.failure_message:
            validate_scaling(prepare_best(each))
    plan = PlanData([build_result_row(each) for each in searches])
    plan.varied_key, plan.is_per_cell, plan.cost_keys = (
        ", ".join(problem.keys),
        False,
        list(problem.keys),
    )
    plan.targets = {target.text: target.metric for target in problem.targets}
    plan.metrics = problem.sizing_problems[0].reported_metrics
    plan.set_diagnostics(_collect_diagnostics(searches))
    plan.trials = pd.DataFrame([row for each in searches for row in build_trial_rows(each)])
    plan.together, plan.scenario = pd.DataFrame(), build_saved_scenario(sweep, experiments, runner)
    arguments = {"minimise": "cost", "vary": list(problem.keys), "targets": list(plan.targets)}
    plan.scenario["provenance"]["plan"] = arguments
    selected = _select_search(searches)
    quality = "closest" if selected.best_score.violation else "cheapest"
    plan.sized_description = f"the {quality} sizes for {format_point(selected.labels)}"
    plan.sized = format_sized_scenario(prepare_best(selected), plan.sized_description)
    plan.run_count, plan.reused_run_count = run_count, min(runner.reused_count, run_count)
    return plan
