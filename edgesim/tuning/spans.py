"""The division of a scenario into a tuning part and a test part."""

from typing import Any, NamedTuple

from edgesim.common import units
from edgesim.common.errors import ErrorCode, InputError
from edgesim.config.initial_span import is_date
from edgesim.config.schema import Scenario
from edgesim.experiment.preparation import Experiment
lazy from edgesim.experiment.dated_spans import measure_time_until


class TuningSpans(NamedTuple):
    """How the trials and the test run differ from the scenario.

    Attributes:
        split_ns: The end of the trials and of the test's warm-up. None if the seeds differ instead.
        test_changes: The test run's values by dotted key.
        description: A sentence for the results.
    """

    split_ns: int | None
    test_changes: dict[str, Any]
    description: str

    def build_trial_scenario(self, scenario: Scenario, policy_index: int) -> Scenario:
        """Return `scenario` with one policy, which saves no model, and without the test's data."""
        policy = scenario.policies[policy_index].model_copy(update={"save": None})
        changes: dict[str, Any] = {"policies": [policy], "request_log": False}
        if self.split_ns is None:
            return scenario.model_copy(update=changes | {"seed": scenario.seed + 1})
        events = [event for event in scenario.events if event.at < self.split_ns]
        return scenario.model_copy(update=changes | {"duration": self.split_ns, "events": events})


def divide_scenario(experiment: Experiment, split: object) -> TuningSpans:
    """Divide at `split`, a duration or a date. None halves a trace's measured time."""
    scenario, workload = experiment.scenario, experiment.workload
    if split is None and not workload.is_trace:
        seed = scenario.seed
        description = f"Settings were tuned with seed {seed + 1}, and scored with seed {seed}."
        return TuningSpans(None, {}, description)
    try:
        if split is None:
            middle_ns = (scenario.warmup + workload.end_ns) // 2
            split_ns = max(middle_ns - middle_ns % scenario.period, scenario.warmup)
            split_ns = split_ns if split_ns > scenario.warmup else middle_ns
        elif is_date(split):
            split_ns = measure_time_until(str(split), scenario, workload)
        else:
            split_ns = units.parse_duration(split)
        start, middle, end = map(
            units.format_approximate_duration, (scenario.warmup, split_ns, workload.end_ns)
        )
        if not scenario.warmup < split_ns < workload.end_ns:
            raise InputError(
                f"{middle} is not between the warm-up's end at {start} and the run's end at {end}.",
                ErrorCode.CONFLICTING_SETTINGS,
            )
    except InputError as error:
        raise error.add_context("split: ", key="split") from None
    changes = {"warmup": str(split) if is_date(split) else units.format_duration(split_ns)}
    if scenario.training is not None:  # The caches get as long to fill as in the trials.
        changes["training"] = units.format_duration(split_ns - scenario.warmup + scenario.training)
    description = f"Settings were tuned from {start} to {middle}, and scored from there to {end}."
    return TuningSpans(split_ns, changes, description)
