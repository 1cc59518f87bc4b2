"""Prepares a scenario for running: builds its workload and topology, and resolves its plug-ins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from edgesim.common import units
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.hashing import hash_file
from edgesim.common.memo_cache import MemoCache
from edgesim.common.units import HOUR
from edgesim.config import schema
from edgesim.config.loader import ConfigSource
from edgesim.experiment.dated_spans import resolve_dated_spans
from edgesim.experiment.execution.fingerprints import Fingerprinter
from edgesim.experiment.metric_builder import build_metric_specs
from edgesim.experiment.policy_builder import build_policy_configs
from edgesim.experiment.rule_builder import add_bitrate_rule
from edgesim.experiment.validation import label_data_leakage, validate_policy_requirements
from edgesim.model.policy_config import PolicyConfig
from edgesim.plugins.api.federated import Federated
from edgesim.plugins.loader import PluginSpec
from edgesim.topology.builder import Topology, build_topology
from edgesim.workloads.builder import build_workload
from edgesim.workloads.workload import Workload
lazy from edgesim.experiment.forecasts.forecast_config import (
    ForecastConfig,
    build_forecast_config,
    resolve_scenario_forecasters,
)

DEFAULT_REPLICATIONS = 5
MAX_OFFLINE_REQUESTS = 100_000_000
MAX_CELL_PERIODS = 50_000_000  # Periods × cells in one run.
MAX_PERIOD_ROWS = 100_000_000  # Periods × cells, summed over all runs.
_MAX_DENSE_PERIOD_ROWS = 20_000_000
MAX_RUN_CELLS = 10_000_000
# The scenario and network keys that do not affect the generated requests.
_NON_DEMAND_KEYS = {
    *("policies", "forecasters", "forecast", "period", "replications", "provenance", "network"),
    *("processes", "cache", "backhaul", "core", "copies", "max_backlog", "neighbours"),
    *("title", "training", "objective", "metrics", "request_log", "warm_start", "costs"),
}


@dataclass(frozen=True)
class Experiment:
    """A validated scenario with everything that its runs need."""

    scenario: schema.Scenario
    workload: Workload
    policy_configs: list[PolicyConfig]
    replication_count: int
    topology: Topology
    diagnostics: list[Diagnostic]  # From the workload, pretraining data and topology.
    inputs: dict[str, str]  # The SHA-256 of each workload, pretraining and model file, by path.
    forecast_config: ForecastConfig | None = None
    metric_specs: Sequence[PluginSpec] = ()  # One for each of the scenario's `metrics`.
    sweep_point: Mapping[str, Any] = field(default_factory=dict)  # The label of each swept key.
    has_unlimited_links: bool = False  # Whether `topology` overrides the wired links' rates.

    @property
    def run_count(self) -> int:
        return len(self.policy_configs) * self.replication_count

    def strip_requests(self) -> Experiment:
        """Return a copy without the requests, which results would otherwise keep in memory."""
        return replace(self, workload=self.workload.strip_requests(), forecast_config=None)


def get_demand_keys(scenario: schema.Scenario) -> dict[str, Any]:
    """Return the keys that may affect the requests. A new key is included by default."""
    keys = {key: value for key, value in scenario if key not in _NON_DEMAND_KEYS}
    return keys | {key: value for key, value in scenario.network if key not in _NON_DEMAND_KEYS}


def count_period_rows(experiment: Experiment) -> int:
    """Return the number of rows that one run adds to the periods table."""
    listed_indices = experiment.workload.listed_period_indices
    end_ns = experiment.workload.end_ns + experiment.workload.drain_ns
    period_count = (
        max(end_ns // experiment.scenario.period, 1)
        if listed_indices is None
        else len(listed_indices)
    )
    return period_count * len(experiment.workload.cell_names)


def _omit_idle_periods(experiment: Experiment) -> Experiment:
    """Omit periods without requests from a very large periods table of a trace.

    This lets a sparse trace of several years use short periods. It does not apply to a scenario
    with events, which need a row for every period.
    """
    scenario, workload = experiment.scenario, experiment.workload
    period_ns, last_index = scenario.period, (workload.end_ns - 1) // scenario.period
    may_omit = workload.is_trace and not (scenario.events or scenario.video)
    row_count = count_period_rows(experiment) * experiment.run_count
    if may_omit and last_index < MAX_CELL_PERIODS and row_count > _MAX_DENSE_PERIOD_ROWS:
        active_indices = [
            np.unique(chunk.times_ns // period_ns)
            for chunk in workload.create_stream(0).iterate_chunks()
        ]
        boundary_indices = [0, min(-(-scenario.warmup // period_ns), last_index), last_index]
        listed_indices = np.union1d(np.concatenate(active_indices), boundary_indices).astype(
            np.int32
        )
        experiment = replace(
            experiment, workload=replace(workload, listed_period_indices=listed_indices)
        )
        if len(listed_indices) <= last_index:
            message = "The periods table omits periods without requests, to limit its size."
            diagnostic = Diagnostic(DiagnosticCode.IDLE_PERIODS_OMITTED, message, "period")
            return replace(experiment, diagnostics=[*experiment.diagnostics, diagnostic])
    return experiment


def _validate_size_limits(experiment: Experiment, source: ConfigSource) -> None:
    end_ns, cell_count = experiment.workload.end_ns, len(experiment.workload.cell_names)
    size_text = f"{units.format_approximate_duration(end_ns)} and {cell_count:,} cells"
    if end_ns // HOUR * cell_count > MAX_CELL_PERIODS:
        message = (
            f"{size_text} exceed the limit of {MAX_CELL_PERIODS:,} hours × cells. Reduce duration."
        )
        raise source.build_error(["duration"], message, ErrorCode.LIMIT_EXCEEDED)
    offline_configs = [
        config for config in experiment.policy_configs if config.cell_policy.sees_future
    ]
    request_count = experiment.workload.synthetic_request_count
    if (
        offline_configs
        and request_count + experiment.workload.added_request_count > MAX_OFFLINE_REQUESTS
    ):
        message = (
            f"{offline_configs[0].name} keeps all requests in memory, up to a limit of "
            f"{MAX_OFFLINE_REQUESTS:,}."
        )
        if request_count > MAX_OFFLINE_REQUESTS:
            raise source.build_error(
                ["duration"], f"{message} Reduce duration.", ErrorCode.LIMIT_EXCEEDED
            )
        raise source.build_error(
            ["events"], f"{message} Reduce the requests that events add.", ErrorCode.LIMIT_EXCEEDED
        )
    run_count = experiment.run_count
    if run_count * max(cell_count, 10) > MAX_RUN_CELLS:
        raise source.build_error(
            ["replications"],
            f"{run_count:,} runs of {cell_count:,} cells exceed the limit of "
            f"{MAX_RUN_CELLS // 10:,} runs or {MAX_RUN_CELLS:,} runs × cells. Reduce replications.",
            ErrorCode.LIMIT_EXCEEDED,
        )
    row_count = count_period_rows(experiment)
    if row_count > MAX_CELL_PERIODS or row_count * run_count > MAX_PERIOD_ROWS:
        raise source.build_error(
            ["period"],
            f"{size_text} give {row_count:,} periods × cells. The limit is {MAX_CELL_PERIODS:,} "
            f"per run and {MAX_PERIOD_ROWS:,} over all runs. Increase period.",
            ErrorCode.LIMIT_EXCEEDED,
        )


def _create_protocol(config: PolicyConfig) -> Federated | None:
    """Return an instance of the policy's predictor if that is federated."""
    predictor = (
        config.cell_policy.plugin_spec.create_validated_instance()
        if config.placement_spec
        else None
    )
    return predictor if isinstance(predictor, Federated) else None


def _validate_federation(
    name: str, protocol: Federated, scenario: schema.Scenario, workload: Workload
) -> None:
    """Raise `InputError` for a deadline or a size that would fail `protocol` during the run."""
    protocol.resolve_deadline(scenario.period)
    cell_count, item_count = workload.cell_count, workload.item_count
    if cell_count * item_count > protocol.max_cell_items:
        raise InputError(
            f"{name} is limited to {protocol.max_cell_items:,} cells × items, and the scenario has "
            f"{cell_count:,} cells × {item_count:,} items. Use fewer cells or items.",
            ErrorCode.LIMIT_EXCEEDED,
        )


def prepare_experiment(
    scenario: schema.Scenario, source: ConfigSource, cache: MemoCache | None = None
) -> Experiment:
    """Validate `scenario`, and build its workload, topology and policy configurations.

    Sweep points that share `cache` also share their common plug-ins and data.
    """
    cache = cache or MemoCache(Fingerprinter(hashes_contents=False))
    has_forecasts = scenario.forecasters or any(policy.forecaster for policy in scenario.policies)
    plugin_entries = scenario.policies, scenario.forecasters
    forecaster_specs, forecaster_names = dict[str, PluginSpec](), list[str]()
    if has_forecasts:
        resolve = partial(resolve_scenario_forecasters, scenario, source)
        forecaster_specs, forecaster_names = cache.get_or_compute(
            "forecasters", plugin_entries, resolve
        )
    build_configs = partial(
        build_policy_configs, scenario.policies, scenario.network, source, forecaster_names
    )
    network_entries = scenario.network.core.policy, scenario.network.copies
    configs = list(
        cache.get_or_compute("policy_configs", (plugin_entries, network_entries), build_configs)
    )
    resolve_metrics = partial(build_metric_specs, scenario.metrics, source)
    metric_specs = cache.get_or_compute("metric_specs", scenario.metrics, resolve_metrics)
    configs = [
        replace(config, metric_specs=metric_specs) if config.placement_spec else config
        for config in configs
    ]
    protocols = cache.get_or_compute(
        "protocols", plugin_entries, lambda: [_create_protocol(config) for config in configs]
    )

    def get_workload(scenario: schema.Scenario) -> tuple[Workload, Sequence[Diagnostic]]:
        build = partial(build_workload, scenario, source, cache)
        return cache.get_or_compute("workload", get_demand_keys(scenario), build)

    scenario = resolve_dated_spans(scenario, source, lambda variant: get_workload(variant)[0])
    workload, diagnostics = get_workload(scenario)
    if scenario.warm_start and not isinstance(scenario.workload, schema.SyntheticWorkloadConfig):
        message = (
            "a trace or a workload plug-in has no requests before the run from which to fill the "
            "caches. Set warmup instead, or use a built-in generated workload."
        )
        raise source.build_error(["warm_start"], message, ErrorCode.CONFLICTING_SETTINGS)
    configs = add_bitrate_rule(configs, scenario, workload, source)
    for index, config in enumerate(configs):
        with source.locate_errors(["policies", index]):
            validate_policy_requirements(config, workload)
            if protocol := protocols[index]:
                _validate_federation(config.name, protocol, scenario, workload)
    replication_count = scenario.replications or (1 if workload.is_trace else DEFAULT_REPLICATIONS)
    model_paths = [config.load_path for config in configs if config.load_path]
    inputs = {**workload.inputs, **{str(path): hash_file(path) for path in model_paths}}
    topology = build_topology(scenario, workload, source)
    experiment = Experiment(
        scenario, workload, configs, replication_count, topology, list(diagnostics), inputs
    )
    experiment = _omit_idle_periods(replace(experiment, metric_specs=metric_specs))
    _validate_size_limits(experiment, source)
    diagnostics = experiment.diagnostics
    if forecaster_specs:
        forecast_replication_count = 1 if workload.is_trace else replication_count
        forecast_config, forecast_diagnostics, forecast_inputs = build_forecast_config(
            forecaster_specs,
            set(forecaster_names) - {""},
            scenario,
            source,
            workload,
            forecast_replication_count,
        )
        experiment = replace(
            experiment, forecast_config=forecast_config, inputs=inputs | forecast_inputs
        )
        diagnostics = diagnostics + forecast_diagnostics
    return label_data_leakage(
        replace(experiment, diagnostics=[*diagnostics, *topology.diagnostics])
    )
