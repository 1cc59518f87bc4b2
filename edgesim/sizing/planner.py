"""Runs the searches of `edgesim.plan` for all policies and sweep points."""

import itertools
import math
from functools import partial

from edgesim.common.errors import InputError
from edgesim.common.progress import ProgressCallback
from edgesim.config import document
from edgesim.experiment.preparation import Experiment
from edgesim.experiment.sweep.labels import format_point
from edgesim.experiment.sweep.points import Sweep, SweepPoint
from edgesim.experiment.sweep_runner import SweepRunner
from edgesim.experiment.validation import validate_scaling
from edgesim.results.plan_data import PlanData
from edgesim.results.provenance import build_resolved_scenario
from edgesim.results.saved_scenario import build_saved_scenario
from edgesim.sizing.plan_tables import build_plan_data
from edgesim.sizing.policy_search import CandidateValues, PolicySearch
from edgesim.sizing.problem import SizingProblem
from edgesim.sizing.trials import select_policy_variants


def report_round_progress(
    report_progress: ProgressCallback, round_number: int, label: str, fraction: float
) -> None:
    """Report the progress of one round of a search. The progress bar restarts in each round."""
    report_progress(f"Search round {round_number}: {label}", fraction)


def format_sized_scenario(experiment: Experiment, description: str) -> str:
    """Return the text of `sized.yaml`."""
    keys = build_resolved_scenario(experiment)
    del keys["provenance"]
    return f"# With {' '.join(description.split())}.\n{document.dump_yaml(keys)}"


def _run_searches(
    problem: SizingProblem, sweep: Sweep, runner: SweepRunner, policy_searches: list[PolicySearch]
) -> int:
    """Advance all searches in rounds, whose runs execute in parallel. Return the run count."""
    run_count, round_numbers, report_progress = 0, itertools.count(1), runner.report_progress

    def prepare_candidate(
        policy_search: PolicySearch, values: CandidateValues
    ) -> tuple[SweepPoint, Experiment]:
        point = problem.build_point(sweep, policy_search, values)
        return point, select_policy_variants(
            runner.prepare_point(point), policy_search.policy_config.name
        )

    def get_validation_error(policy_search: PolicySearch, values: CandidateValues) -> str:
        try:
            prepare_candidate(policy_search, values)
        except InputError as error:
            return str(error)
        return ""

    while candidates := [
        (policy_search, values)
        for policy_search in policy_searches
        for values in policy_search.propose_candidates()
    ]:
        valid_candidates, points, experiments = [], [], []
        for policy_search, values in candidates:
            try:
                point, experiment = prepare_candidate(policy_search, values)
            except InputError:  # For example, background traffic exceeds the candidate rate.
                if not policy_search.reject_invalid_values(
                    values, partial(get_validation_error, policy_search)
                ):
                    raise
            else:
                valid_candidates.append((policy_search, values))
                points.append(point)
                experiments.append(experiment)
        runner.report_progress = partial(
            report_round_progress, report_progress, next(round_numbers)
        )
        point_results = runner.run_points(points, experiments, isolates_errors=True)
        for (policy_search, values), point_result in zip(
            valid_candidates, point_results, strict=True
        ):
            policy_search.record_result(values, point_result)
            run_count += len(point_result.runs)
    return run_count


def _get_requirement(policy_search: PolicySearch) -> tuple[bool, int, float]:
    """Return a sort key: whether a run failed, the number of unmet searches, and the total size."""
    unmet_count = sum(math.isnan(search.find_minimum()) for search in policy_search.searches)
    return bool(policy_search.failure_message), unmet_count, sum(policy_search.get_current_values())


def _select_policy_search(policy_searches: list[PolicySearch]) -> PolicySearch:
    """Return the policy with the smallest requirement, at its most demanding sweep point."""
    worst_cases = {
        each.policy_config.name: each for each in sorted(policy_searches, key=_get_requirement)
    }
    return min(
        worst_cases.values(),
        key=lambda each: (bool(each.policy_config.bound), _get_requirement(each)),
    )


def _build_sized_scenario(
    problem: SizingProblem, sweep: Sweep, runner: SweepRunner, policy_search: PolicySearch
) -> tuple[str, str]:
    """Return a description of the solution of `policy_search`, and the text of `sized.yaml`."""
    point = problem.build_point(sweep, policy_search, policy_search.get_current_values())
    description = f"{problem.key} sized for {policy_search.policy_config.name}"
    if point.labels:
        description += f" at {format_point(point.labels)}"
    if any(_get_requirement(policy_search)[:2]):
        description += ", or an insufficient value where the targets are unmet"
    return description, format_sized_scenario(runner.prepare_point(point), description)


def solve_sizing_problem(problem: SizingProblem, sweep: Sweep, runner: SweepRunner) -> PlanData:
    """Solve `problem` for each policy at each point of `sweep`.

    If `sweep` also varies `problem.key`, it is changed in place to use only the first value.
    """
    sweep.fix_at_first_value(problem.key)
    sweep.remove_design_keys([problem.key])
    value_indices, points = sweep.list_value_indices(), sweep.build_points()
    experiments = [runner.prepare_point(point) for point in points]
    searches_by_point = [
        problem.create_policy_searches(sweep, *pair)
        for pair in zip(value_indices, experiments, strict=True)
    ]
    policy_searches = [each for point_searches in searches_by_point for each in point_searches]
    run_count = _run_searches(problem, sweep, runner, policy_searches)
    for policy_search in policy_searches:
        if not policy_search.failure_message:
            point = problem.build_point(sweep, policy_search, policy_search.get_current_values())
            validate_scaling(runner.prepare_point(point))
    scenario = build_saved_scenario(sweep, experiments, runner)
    plan = build_plan_data(problem, scenario, points, searches_by_point)
    selected = _select_policy_search(policy_searches)
    plan.sized_description, plan.sized = _build_sized_scenario(problem, sweep, runner, selected)
    plan.run_count, plan.reused_run_count = run_count, runner.reused_count
    return plan
