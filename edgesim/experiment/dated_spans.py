"""Converts a scenario's `warmup` and `training` from dates to durations."""

from collections.abc import Callable

from edgesim.common import units
from edgesim.common.errors import ErrorCode, InputError
from edgesim.config.initial_span import DatedSpan
from edgesim.config.loader import ConfigSource
from edgesim.config.schema import Scenario
from edgesim.workloads.workload import Workload
lazy from edgesim.readers.traces.timeline import compute_time_until


def measure_time_until(date: str, scenario: Scenario, workload: Workload) -> int:
    """Return the nanoseconds from the start of the run to `date`."""
    time_format = getattr(scenario.workload, "time_format", None)
    return compute_time_until(date, round(workload.epoch_s * 1e6) * 1000, time_format)


def resolve_dated_spans(
    scenario: Scenario, source: ConfigSource, build_workload: Callable[[Scenario], Workload]
) -> Scenario:
    """Return `scenario` with the duration of each span that ends at a date of its trace."""
    spans = {key: getattr(scenario, key) for key in ("warmup", "training")}
    if dates := {key: span.date for key, span in spans.items() if isinstance(span, DatedSpan)}:
        workload = build_workload(scenario.model_copy(update={"warmup": 0}))
        for key, date in dates.items():
            with source.locate_errors([key]):
                spans[key] = DatedSpan(measure_time_until(date, scenario, workload), date)
    if spans["training"] is not None and spans["training"] > spans["warmup"]:
        training, warmup = (units.format_duration(spans[key]) for key in ("training", "warmup"))
        problem = f"{training} exceeds the warmup of {warmup}. Shorten it, or lengthen the warmup."
        raise source.build_error(["training"], InputError(problem, ErrorCode.CONFLICTING_SETTINGS))
    return scenario.model_copy(update=spans) if dates else scenario
