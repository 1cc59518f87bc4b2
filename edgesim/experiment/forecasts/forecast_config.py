"""Resolves and validates a scenario's forecasters, their time grid and their pretraining data."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.common.hashing import hash_file
from edgesim.common.units import DAY
from edgesim.config import schema
from edgesim.config.fields import NamedPluginConfig
from edgesim.config.loader import ConfigSource
from edgesim.forecasting import forecaster_specs
from edgesim.forecasting.pretraining import select_pretraining_loads
from edgesim.plugins.api.forecaster import Loads
from edgesim.plugins.api.training_span import SYNTHETIC_START_S
from edgesim.plugins.loader import PluginSpec
from edgesim.readers.series import load_series
from edgesim.readers.series.calendar import SeriesCalendar
from edgesim.readers.series.options import MAX_STEPS
from edgesim.workloads.workload import Workload

MAX_FORECASTS = 200_000_000  # Summed over all forecasters and replications.


@dataclass(frozen=True)
class ForecastConfig:
    specs: dict[str, PluginSpec]
    control_names: set[str]  # The forecasters whose forecasts a policy uses.
    interval_ns: int
    refresh_step_count: int  # The number of intervals between two day-ahead forecasts.
    local_times_s: Array  # The start of each interval, and the end of the last one.
    pretraining_loads: Loads | None


def _resolve_entry(entry: NamedPluginConfig, source: ConfigSource) -> tuple[str, PluginSpec]:
    model_paths = {key: str(path) for key in ("load", "save") if (path := getattr(entry, key))}
    keys = {"use": entry.use, "name": entry.name} | entry.settings | model_paths
    name, spec = forecaster_specs.resolve_forecaster(keys, source.search_directories)
    if not name.isprintable():
        raise InputError(
            f"name {name!r} contains a control character. Remove it.", ErrorCode.INVALID_VALUE
        )
    return name, spec


def _resolve_policy_forecaster(
    entry: NamedPluginConfig, specs: dict[str, PluginSpec], source: ConfigSource
) -> str:
    """Return the name of a policy's forecaster, and add it to `specs` unless it is listed."""
    is_name_only = not (entry.settings or entry.name or entry.load or entry.save)
    if is_name_only and isinstance(entry.use, str) and entry.use in specs:
        return entry.use
    name, spec = _resolve_entry(entry, source)
    if specs.get(name) != spec:
        forecaster_specs.register_forecaster(specs, name, spec)
    return name


def resolve_scenario_forecasters(
    scenario: schema.Scenario, source: ConfigSource
) -> tuple[dict[str, PluginSpec], list[str]]:
    """Return all forecasters by name, and each policy's forecaster name ("" if it has none)."""
    specs: dict[str, PluginSpec] = {}
    for index, entry in enumerate(scenario.forecasters):
        with source.locate_errors(["forecasters", index]):
            forecaster_specs.register_forecaster(specs, *_resolve_entry(entry, source))
    names = []
    for index, policy in enumerate(scenario.policies):
        with source.locate_errors(["policies", index, "forecaster"]):
            names.append(
                _resolve_policy_forecaster(policy.forecaster, specs, source)
                if policy.forecaster
                else ""
            )
    save_paths = [spec.settings["save"] for spec in specs.values() if "save" in spec.settings]
    load_paths = [spec.settings["load"] for spec in specs.values() if "load" in spec.settings]
    for path in save_paths:
        if (save_paths + load_paths).count(path) > 1:
            message = f"{path} is also saved or loaded in this scenario. Use another path."
            raise source.build_error(["forecasters"], message, ErrorCode.OUTPUT_CONFLICT)
    return specs, names


def _get_calendar_and_start(workload: Workload, interval_ns: int) -> tuple[SeriesCalendar, int]:
    """Return the workload's calendar, and its start time in nanoseconds on that calendar."""
    calendar = SeriesCalendar(interval_ns, None, None)
    if workload.is_trace:
        calendar.is_absolute = True
        return calendar, round(workload.epoch_s * 1000) * 10**6
    if series := workload.load_series:
        return series.calendar, int(series.starts_ns[0])
    return calendar, round(SYNTHETIC_START_S + workload.epoch_s) * units.SECOND


def _validate_interval(scenario: schema.Scenario, workload: Workload, forecast_count: int) -> None:
    interval_ns, end_ns = scenario.forecast.interval, workload.end_ns
    if end_ns // interval_ns <= max(-(-scenario.warmup // interval_ns), 1):
        raise InputError(
            f"{quote_value(units.format_duration(interval_ns))} is too long for a duration of "
            f"{units.format_approximate_duration(end_ns)}: a complete interval must follow both "
            "the first interval and the warm-up. Reduce the interval, or increase duration.",
            ErrorCode.INSUFFICIENT_DATA,
        )
    if end_ns // interval_ns > MAX_STEPS or forecast_count > MAX_FORECASTS:
        raise InputError(
            f"{end_ns // interval_ns:,} intervals and {forecast_count:,} forecasts exceed the "
            f"limit of {MAX_STEPS:,} intervals or {MAX_FORECASTS:,} forecasts. Increase the "
            "interval.",
            ErrorCode.LIMIT_EXCEEDED,
        )


def build_forecast_config(
    specs: dict[str, PluginSpec],
    control_names: set[str],
    scenario: schema.Scenario,
    source: ConfigSource,
    workload: Workload,
    replication_count: int,
) -> tuple[ForecastConfig, list[Diagnostic], dict[str, str]]:
    """Return the configuration, the pretraining diagnostics and the hashes of the files read."""
    settings = scenario.forecast
    interval_ns, step_count = settings.interval, -(-workload.end_ns // settings.interval)
    refresh_step_count = max(min(settings.refresh, DAY) // interval_ns, 1)
    forecasts_per_cell = step_count * len(specs) + step_count // refresh_step_count * (
        DAY // interval_ns
    ) * len(control_names)
    with source.locate_errors(["forecast", "interval"]):
        _validate_interval(
            scenario, workload, forecasts_per_cell * len(workload.cell_names) * replication_count
        )
    calendar, start_ns = _get_calendar_and_start(workload, interval_ns)
    if start_ns + step_count * interval_ns > np.iinfo(np.int64).max:
        raise source.build_error(
            ["duration"],
            "forecasts cannot extend beyond the year 2261. Reduce duration.",
            ErrorCode.LIMIT_EXCEEDED,
        )
    times_ns = start_ns + np.arange(step_count + 1) * interval_ns
    pretraining_loads, diagnostics, inputs = None, list[Diagnostic](), dict[str, str]()
    if settings.pretrain:
        key = "forecast.pretrain"
        pretraining_series = load_series.read_configured_series(
            settings.pretrain, key, interval_ns, "forecast.interval"
        )
        diagnostics += pretraining_series.diagnostics
        inputs |= pretraining_series.input_hashes
        with source.locate_errors(key.split(".")):
            pretraining_loads = select_pretraining_loads(
                pretraining_series, "the workload", calendar, times_ns[[0, -1]], diagnostics
            )
    for spec in specs.values():
        if path := spec.settings.get("load"):
            inputs[path] = hash_file(Path(path))
    local_times_s = calendar.to_local_time(times_ns) // 10**6 / 1000
    return (
        ForecastConfig(
            specs, control_names, interval_ns, refresh_step_count, local_times_s, pretraining_loads
        ),
        diagnostics,
        inputs,
    )
