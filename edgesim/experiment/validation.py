"""Checks before any run: policy requirements, data leakage and the accuracy of a scaled trace."""

from dataclasses import replace
from typing import TYPE_CHECKING

from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.units import SECOND
from edgesim.model.policy_config import PolicyConfig
from edgesim.workloads.workload import Workload
lazy from edgesim.experiment.forecasts.forecast_runs import compute_offered_loads
lazy from edgesim.model import saved_models
lazy from edgesim.plugins.api import model_files
lazy from edgesim.plugins.api.training_span import TrainingSpan

if TYPE_CHECKING:
    from edgesim.experiment.preparation import Experiment

_REQUIREMENT_HINTS = {
    "features": "item features. Set workload.items to a table with an item column and "
    "feature columns such as genre or description, or use the workload shot-noise or movielens. "
    "The policies cf and ewma need no features",
    "users": "the user of each request. Add a user column, or map it with --column user=NAME",
    "ratings": "a numeric rating column. Add it to the trace, or use another loss",
    "truth": "the true popularity, which only a synthetic workload has, or a workload plug-in "
    "that defines compute_expected_requests. Otherwise, use oracle",
}


def validate_policy_requirements(config: PolicyConfig, workload: Workload) -> None:
    """Raise `InputError` if `workload` lacks data that the policy needs, or it cannot save."""
    for requirement in config.needs:
        if requirement not in workload.capabilities:
            raise InputError(
                f"{config.name} needs {_REQUIREMENT_HINTS.get(requirement, requirement)}.",
                ErrorCode.UNMET_REQUIREMENT,
            )
    if config.save_path:
        model_files.validate_model_path(config.save_path)


def _describe_forecaster_leak(experiment: Experiment, name: str) -> str:
    """Describe how the forecaster's training data overlaps the scored loads, or return ""."""
    forecast_config, workload = experiment.forecast_config, experiment.workload
    assert forecast_config
    training_span = getattr(
        forecast_config.specs[name].create_validated_instance(), "training_span", None
    )
    if not isinstance(training_span, TrainingSpan):
        return ""
    step_count = workload.end_ns // forecast_config.interval_ns
    loads = compute_offered_loads(workload, 0, forecast_config.interval_ns)[:step_count]
    if training_span.includes_future(
        loads, forecast_config.local_times_s[0] + experiment.scenario.warmup / SECOND
    ):
        return f"its forecaster {name} was trained on loads from after the warm-up"
    return ""


def label_data_leakage(experiment: Experiment) -> Experiment:
    """Return `experiment` with `bound` set for each policy whose saved models leak test data."""

    def label_policy(config: PolicyConfig) -> PolicyConfig:
        leak = ""
        if config.load_path:
            leak = saved_models.describe_leak(
                config, experiment.workload, experiment.scenario.warmup
            )
        if config.forecaster_name and not leak:
            leak = _describe_forecaster_leak(experiment, config.forecaster_name)
        label = f"{leak}, so its metrics are optimistic. Other policies can beat it"
        return replace(config, bound=label) if leak and not config.bound else config

    return replace(
        experiment, policy_configs=[label_policy(config) for config in experiment.policy_configs]
    )


def validate_scaling(experiment: Experiment) -> None:
    """Raise `InputError` if `workload.scale` is too inaccurate for any of the cache sizes."""
    if not (accuracy := experiment.workload.scaling_accuracy):
        return
    topology = experiment.topology
    caches = [
        (capacity, index >= len(topology.cell_nodes))
        for index, capacity in enumerate(topology.capacities)
    ]
    for resolved_event in topology.events:
        if (new_capacity := resolved_event.event.new_capacity) is not None:
            caches += [(new_capacity, False)] * bool(resolved_event.cells)
            caches += [(new_capacity, True)] * bool(resolved_event.nodes)
    for capacity, is_in_core in dict.fromkeys(caches):
        accuracy.validate_capacity(capacity, is_shared=is_in_core)
