"""Simulates one run, and collects its metrics and diagnostics."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import PluginError
from edgesim.config.schema import SyntheticWorkloadConfig
from edgesim.experiment.overload import Overload, describe_overload
from edgesim.experiment.preparation import Experiment
from edgesim.kernel.engine import OverloadError
from edgesim.kernel.logs import LogSink
from edgesim.model import run_metrics
from edgesim.model.element_metrics import measure_caches, measure_links
from edgesim.model.policy_config import PolicyConfig
from edgesim.model.prefetch.forecast_controller import LoadForecast
from edgesim.model.simulation import Simulation
from edgesim.workloads.workload import RequestStream

SATURATED_UTILISATION = 0.95
_HIGH_DELAYED_HIT_RATIO = 0.01
BUDGET_TOLERANCE = 0.01
_WARM_OCCUPANCY_FRACTION = 0.99


def create_empty_array() -> Array:
    return np.zeros(0)


@dataclass(frozen=True)
class RunResult:
    """The result of one policy in one replication.

    Checkpoints store every field under its name, so each is a numeric array or a JSON value.
    """

    policy: str
    replication: int
    status: str = "ok"
    message: str = ""
    metrics: dict[str, float] = field(
        default_factory=dict
    )  # The metrics that are not per-cell sums.
    totals: Array = field(
        default_factory=create_empty_array
    )  # Counters by measured block and cell.
    groups: Array = field(default_factory=create_empty_array)  # Counters by user group.
    periods: Array = field(default_factory=create_empty_array)
    backhaul_rates: Array = field(default_factory=create_empty_array)  # By cell.
    links: Array = field(default_factory=create_empty_array)
    caches: Array = field(default_factory=create_empty_array)
    latencies: Array = field(default_factory=create_empty_array)  # Seconds, at `LATENCY_QUANTILES`.
    # The scenario's `metrics`, by metric, period and cell.
    metric_values: Array = field(default_factory=create_empty_array)
    # These three come from the run's `RunScope`, even if the run did not finish.
    record_series: list[Any] = field(default_factory=list)
    record_rows: Array = field(default_factory=create_empty_array)
    observed_sweep_point: str = ""
    is_seed_dependent: bool = False
    diagnostics: list[Diagnostic] = field(default_factory=list)
    overloaded_cell: int | None = None  # The cell whose link overloaded, if there is one.
    overloaded_link: str = ""
    overloaded_at_s: float | None = None  # If set, the figures cover the requests up to this time.
    cpu_time_s: float = field(default=0.0, compare=False)  # Of the whole run, with its warm-up.

    @property
    def is_partial(self) -> bool:
        return self.overloaded_at_s is not None


def _generate_diagnostics(simulation: Simulation) -> Iterator[Diagnostic]:
    """Yield the run's diagnostics. Callers append the policy names and a full stop to each."""
    totals = run_metrics.sum_totals_by_cell(simulation)
    budget_bytes = simulation.compute_budget_bytes()
    if totals["backhaul_bytes"].sum() > (1 + BUDGET_TOLERANCE) * budget_bytes:
        yield Diagnostic(
            DiagnosticCode.BUDGET_EXCEEDED,
            f"The backhaul load exceeded its budget by over {BUDGET_TOLERANCE:.0%}",
        )
    yield from simulation.predictor_diagnostics
    if (values := run_metrics.get_metric_values(simulation)).size and np.isnan(values).all():
        yield Diagnostic(
            DiagnosticCode.NO_SCORED_PERIOD,
            "The prediction metrics are empty, because no whole period after the warm-up and the "
            "first period has a value. Reduce period or warmup",
        )
    if totals["delayed_hits"].sum() > _HIGH_DELAYED_HIT_RATIO * totals["requests"].sum():
        yield Diagnostic(
            DiagnosticCode.MANY_DELAYED_HITS,
            f"Over {_HIGH_DELAYED_HIT_RATIO:.0%} of requests were delayed hits, which wait for "
            "a transfer in progress and do not count as hits",
        )
    cold_tiers = {
        "cell" if cache.index < simulation.engine.cell_count else "core"
        for cache, occupancy in simulation.warmup_occupancy.items()
        if occupancy < _WARM_OCCUPANCY_FRACTION * cache.used
    }
    if simulation.warm_start and simulation.warm_start.is_truncated:
        yield Diagnostic(
            DiagnosticCode.COLD_START,
            "The warm start reached its limit before every cache was warm, so the metrics include "
            "a cold start. Use smaller caches or more demand",
        )
    can_start_warm = isinstance(simulation.scenario.workload, SyntheticWorkloadConfig)
    remedy = "Increase warmup, or set warm_start," if can_start_warm else "Increase warmup"
    for tier in () if simulation.warm_start else sorted(cold_tiers):
        yield Diagnostic(
            DiagnosticCode.COLD_START,
            f"A {tier} cache was still filling after the warm-up, so the metrics include a cold "
            f"start. {remedy} to exclude it",
        )
    saturated_keys = {
        link.scenario_key
        for link in simulation.network.links
        if link.busy_time_ns > SATURATED_UTILISATION * simulation.workload.end_ns
    }
    # Players adapt to a saturated link and wait for each segment, so its backlog is bounded.
    for key in () if simulation.scenario.video else sorted(saturated_keys):
        yield Diagnostic(
            DiagnosticCode.LINK_SATURATED,
            f"A {key} link's offered load exceeded {SATURATED_UTILISATION:.0%} of its rate, so "
            "latency depends on the duration",
        )


def simulate_run(
    experiment: Experiment,
    policy_config: PolicyConfig,
    replication: int,
    forecast: LoadForecast | str | None = None,
    progress: Callable[[float], None] | None = None,
    open_log: Callable[[RequestStream], LogSink] | None = None,
) -> RunResult:
    """Simulate one policy in one replication. A plug-in error or an overload sets the status.

    If the policy's forecaster has failed, `forecast` is its error message.
    """
    if isinstance(forecast, str):
        return RunResult(policy_config.name, replication, "failed", forecast)
    simulation = Simulation(
        experiment.scenario,
        experiment.workload,
        experiment.topology,
        policy_config,
        replication,
        progress=progress,
        open_log=open_log,
        forecast=forecast,
        sweep_point=experiment.sweep_point,
    )
    result = _run_simulation(simulation, policy_config, replication)
    return replace(
        result,
        record_series=list(simulation.scope.series_indices),
        record_rows=np.array(simulation.scope.rows),
        observed_sweep_point=simulation.observed_sweep_point,
    )


def _run_simulation(
    simulation: Simulation, policy_config: PolicyConfig, replication: int
) -> RunResult:
    try:
        overload = _run_until_overload(simulation)
    except PluginError as error:
        return RunResult(policy_config.name, replication, "failed", str(error))
    result = _measure_run(simulation, policy_config, replication)
    if not overload:
        return replace(result, diagnostics=list(_generate_diagnostics(simulation)))
    if simulation.end_ns <= simulation.scenario.warmup:
        result = _clear_measured_rates(result)
    return replace(
        result,
        status="overloaded",
        message=overload.message,
        overloaded_cell=overload.cell,
        overloaded_link=overload.link_name,
        overloaded_at_s=overload.time_s,
    )


def _run_until_overload(simulation: Simulation) -> Overload | None:
    try:
        simulation.run()
    except OverloadError as error:
        overload = describe_overload(simulation, error)
        simulation.stop()
        return overload
    return None


def _clear_measured_rates(result: RunResult) -> RunResult:
    """Remove the rates of a run that stopped in its warm-up. They describe only its backlog."""
    for rows in (result.links, result.backhaul_rates):
        for name in rows.dtype.names or ():
            rows[name] = math.nan if rows[name].dtype.kind == "f" else 0
    return replace(result, metrics=dict.fromkeys(result.metrics, math.nan))


def _measure_run(
    simulation: Simulation, policy_config: PolicyConfig, replication: int
) -> RunResult:
    return RunResult(
        policy_config.name,
        replication,
        metrics=run_metrics.measure_run(simulation),
        totals=run_metrics.sum_totals_by_cell(simulation),
        groups=run_metrics.sum_totals_by_group(simulation),
        periods=run_metrics.get_period_counters(simulation),
        backhaul_rates=run_metrics.compute_backhaul_rates(simulation),
        links=measure_links(simulation),
        caches=measure_caches(simulation),
        latencies=run_metrics.compute_latency_quantiles(simulation),
        metric_values=run_metrics.get_metric_values(simulation),
        is_seed_dependent=simulation.is_seed_dependent,
    )
