"""The runs that a scenario's `costs` add: without caches, and without saturated links."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from edgesim.common import units
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.config.events import CacheEvent
from edgesim.config.schema import PolicyEntry
from edgesim.experiment.cost_validation import validate_prices
from edgesim.experiment.point_result import CostBasis, PointResult
from edgesim.experiment.preparation import Experiment
from edgesim.experiment.run_result import SATURATED_UTILISATION, RunResult
from edgesim.experiment.sweep.points import Sweep, SweepPoint
from edgesim.experiment.sweep_runner import SweepRunner
from edgesim.model.element_metrics import describe_links
from edgesim.topology.link_config import LinkConfig

_NO_CACHE = units.Capacity(0, "bytes")
_UNLIMITED_LINKS_MESSAGE = (
    "A link is saturated {}, which would hide a part of its load. Those costs and link forecasts "
    "are therefore from runs with unlimited wired links."
)


def _remove_caches(point: SweepPoint) -> SweepPoint:
    """Return `point` without any cache, and with one policy that causes no traffic of its own."""
    scenario, network = point.scenario, point.scenario.network
    core_keys = {
        "cache": _NO_CACHE,
        "aggregation_cache": None,
        "caches": dict[str, units.Capacity](),
    }
    network_keys = {
        "cache": _NO_CACHE,
        "core": network.core.model_copy(update=core_keys),
        "cell_groups": {
            name: group.model_copy(update={"cache": None})
            for name, group in network.cell_groups.items()
        },
    }
    keys = {
        "network": network.model_copy(update=network_keys),
        "events": [event for event in scenario.events if not isinstance(event, CacheEvent)],
        "policies": [PolicyEntry(use="lru")],
        "forecasters": [],
        "metrics": [],
    }
    return point._replace(scenario=scenario.model_copy(update=keys))


def _remove_rate_limits(experiment: Experiment) -> Experiment:
    """Return `experiment` with an unlimited rate on every link except the radios."""

    def remove_limit(link: LinkConfig) -> LinkConfig:
        return LinkConfig(math.inf, link.delay_ns)

    topology = experiment.topology
    core_links = {pair: remove_limit(link) for pair, link in topology.core.links.items()}
    topology = replace(
        topology,
        core=replace(topology.core, links=core_links),
        backhauls=list(map(remove_limit, topology.backhauls)),
        neighbour_link=topology.neighbour_link and remove_limit(topology.neighbour_link),
    )
    return replace(experiment, topology=topology, has_unlimited_links=True)


def _find_saturated_policies(result: PointResult, *, includes_overloaded: bool) -> list[int]:
    """Return the indices of the policies under which a wired link's rate limits its load."""
    links = describe_links(result.experiment.topology, result.experiment.workload)
    limits_bps = SATURATED_UTILISATION * np.array(
        [math.inf if link.kind == "radio" else link.config.available_rate_bps for link in links]
    )

    def is_saturated(runs: Sequence[RunResult]) -> bool:
        if statuses := {run.status for run in runs} - {"ok"}:
            return includes_overloaded and statuses == {"overloaded"}
        return any((run.links["p95_5min_bps"] > limits_bps).any() for run in runs)

    return [index for index, runs in enumerate(result.runs_by_policy) if is_saturated(runs)]


def _diagnose_span(experiment: Experiment) -> list[Diagnostic]:
    """Return a diagnostic if demand varies over the day, and less than a day is measured."""
    workload = experiment.scenario.workload
    span_ns = experiment.workload.end_ns - experiment.scenario.warmup
    has_cycle = any(getattr(workload, key, None) for key in ("daily", "daily_profile", "load"))
    if span_ns >= 0.95 * units.DAY or not (has_cycle or experiment.workload.is_trace):
        return []
    message = (
        f"The costs treat the measured {units.format_approximate_duration(span_ns)} as typical of "
        "the whole day, although demand varies by the hour. Measure at least 1 d."
    )
    return [Diagnostic(DiagnosticCode.COST_SPAN_SHORT, message, "costs")]


@dataclass
class CostRunner:
    """Runs points of `sweep` that have `costs`, and gives each result its `cost_basis`."""

    sweep: Sweep
    runner: SweepRunner
    # The runs without caches, by the indices into the sweep's axes. All designs share them.
    _references: dict[tuple[int, ...], PointResult] = field(default_factory=dict)

    def _measure_offered_load(
        self, point: SweepPoint, result: PointResult, *, is_reference: bool
    ) -> PointResult:
        """Return `result` with runs on unlimited links for the policies that saturate a link."""
        indices = _find_saturated_policies(result, includes_overloaded=is_reference)
        runs_by_policy, experiment = list(result.runs_by_policy), result.experiment
        diagnostics = []
        if indices:
            configs = [replace(experiment.policy_configs[each], save_path=None) for each in indices]
            unlimited = replace(_remove_rate_limits(experiment), policy_configs=configs)
            (rerun,) = self.runner.run_points([point], [unlimited], isolates_errors=True)
            for index, runs in zip(indices, rerun.runs_by_policy, strict=True):
                runs_by_policy[index] = runs
            names = ", ".join(dict.fromkeys(config.name for config in configs))
            message = _UNLIMITED_LINKS_MESSAGE.format(
                "without caches" if is_reference else f"under {names}"
            )
            diagnostics = [Diagnostic(DiagnosticCode.COSTS_FROM_UNLIMITED_LINKS, message, "costs")]
        return replace(
            result,
            experiment=replace(experiment.strip_requests(), diagnostics=diagnostics),
            runs=list(itertools.chain(*runs_by_policy)),
        )

    def _add_basis(
        self, point: SweepPoint, result: PointResult, reference: PointResult
    ) -> PointResult:
        traffic = self._measure_offered_load(point, result, is_reference=False)
        diagnostics = [
            *result.experiment.diagnostics,
            *_diagnose_span(result.experiment),
            *traffic.experiment.diagnostics,
            *reference.experiment.diagnostics,
        ]
        experiment = replace(result.experiment, diagnostics=diagnostics)
        return replace(result, experiment=experiment, cost_basis=CostBasis(traffic, reference))

    def run_points(
        self,
        value_indices: Sequence[tuple[int, ...]],
        points: Sequence[SweepPoint],
        experiments: Sequence[Experiment],
        *,
        isolates_errors: bool,
        log_directory: Path | None = None,
    ) -> list[PointResult]:
        """Call `SweepRunner.run_points`. `value_indices` locate `points` in the sweep."""
        for point, experiment in zip(points, experiments, strict=True):
            validate_prices(point, experiment)
        axis_indices = [indices[: len(self.sweep.axes)] for indices in value_indices]
        new_references = {
            indices: _remove_caches(self.sweep.build_point(indices))
            for indices in dict.fromkeys(axis_indices)
            if indices not in self._references
        }
        results = self.runner.run_points(
            [*points, *new_references.values()],
            [*experiments, *map(self.runner.prepare_point, new_references.values())],
            isolates_errors=isolates_errors,
            log_directory=log_directory,
        )
        for (indices, point), result in zip(
            new_references.items(), results[len(points) :], strict=True
        ):
            self._references[indices] = self._measure_offered_load(point, result, is_reference=True)
        return [
            self._add_basis(point, result, self._references[indices])
            for point, result, indices in zip(points, results, axis_indices, strict=False)
        ]
