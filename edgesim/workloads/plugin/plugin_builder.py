"""Resolves and validates a workload plug-in, before any run."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from edgesim.common import units
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.config import schema
from edgesim.config.demand import DemandConfig
from edgesim.config.loader import ConfigSource
from edgesim.config.video import VideoConfig
from edgesim.kernel.requests import Requests
from edgesim.plugins.api.workload import WorkloadGenerator
from edgesim.plugins.loader import PluginSpec, resolve_plugin
from edgesim.workloads.cell_map import CellMap
from edgesim.workloads.plugin.generator_pass import (
    GeneratorFactory,
    GeneratorPass,
    PluginReplication,
    validate_repeatability,
)
from edgesim.workloads.plugin.plugin_source import PluginSource, build_stream
from edgesim.workloads.synthetic.rate_shape import RateShape, compute_offered_rate
from edgesim.workloads.synthetic.synthetic_source import MAX_REQUESTS
from edgesim.workloads.workload import DEFAULT_CELL_COUNT, BaseWorkload, Workload, validate_warmup
lazy from edgesim.workloads.video.source import compute_playback_sizes

_PROBE_REQUESTS = 100_000
_MAX_SPANS = 10_000_000
_RESERVED_NAMES = (
    *schema.WorkloadConfig.model_fields,
    *(name for name in DemandConfig.model_fields if name != "rate_per_user"),
)
_TRIAL_RATE = 100.0  # Requests per second, at which the mean size of a request is measured.

type _Parameters = Mapping[str, inspect.Parameter]


def _read_parameters(spec: PluginSpec) -> _Parameters:
    """Return the constructor's parameters, of which none may be a key of every workload."""
    expected = "edgesim.WorkloadGenerator. `edgesim new workload` writes an example"
    parameters = spec.read_parameters(WorkloadGenerator, expected)
    for name in (name for name in _RESERVED_NAMES if name in parameters):
        raise InputError(
            f"{spec.name} has a setting `{name}`, which is a key of every workload. Rename it.",
            ErrorCode.INVALID_PLUGIN,
        )
    return parameters


def defines_truth(spec: PluginSpec) -> bool:
    plugin_class: Any = spec.load_class()
    return plugin_class.compute_expected_requests is not WorkloadGenerator.compute_expected_requests


def _create_trial(factory: GeneratorFactory, rate: float) -> PluginReplication:
    """Return the first replication at `rate` requests per second."""
    spec = replace(factory.spec, settings={**factory.spec.settings, "rate": rate})
    spec.create_validated_instance()
    return PluginReplication(replace(factory, spec=spec), 0)


def _measure_request_size(
    factory: GeneratorFactory, default_size: int, video: VideoConfig | None
) -> float:
    """Return the mean bytes of the plug-in's first requests, which with `video` are playbacks."""
    trial = _create_trial(factory, _TRIAL_RATE)
    if trial.tables.sizes is None and not video:
        return default_size
    stream = build_stream(
        trial, default_size, 0, RateShape(np.ones(1), 0, np.ones(factory.cell_count))
    )
    sizes = compute_playback_sizes(video, stream) if video else stream.content.sizes
    sizes = sizes[Requests.concatenate(GeneratorPass(trial).iterate_sample(_PROBE_REQUESTS)).items]
    return float(sizes.mean()) if sizes.any() else default_size


def _resolve_rate(
    factory: GeneratorFactory,
    settings: schema.PluginWorkloadConfig,
    parameters: _Parameters,
    video: VideoConfig | None,
) -> dict[str, float]:
    """Return the rate setting for the constructor, per second and multiplied by `scale`.

    Under a `RateShape` it is the highest rate, from which `PluginSource` drops requests.
    """
    scale = settings.scale * RateShape.from_settings(settings, factory.cell_count, 0).max_factor
    keys = ("rate_per_user", "offered_rate", "busy_hour_rate", "daily_profile", "cell_spread")
    key = next((key for key in keys if getattr(settings, key)), "scale" if scale != 1 else None)
    spec, name, rate = factory.spec, "rate", settings.rate
    takes_rate = "rate" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    if settings.rate_per_user and "rate_per_user" in parameters:
        name, rate = "rate_per_user", settings.rate_per_user
    elif settings.rate_per_user and takes_rate:
        dimensions = _create_trial(factory, settings.rate_per_user).dimensions
        if not dimensions.user_count:
            raise InputError(
                f"{spec.name} has no user_count to multiply it by. Set self.user_count.",
                ErrorCode.UNMET_REQUIREMENT,
                key="rate_per_user",
            )
        rate = settings.rate_per_user * dimensions.user_count
    elif takes_rate and (offered_rate_bps := compute_offered_rate(settings)):
        rate = offered_rate_bps / 8 / _measure_request_size(factory, settings.size, video)
    elif not (rate or settings.rate_per_user) and "rate" in parameters:
        default = parameters["rate"].default
        rate = default if isinstance(default, int | float) else None
    if rate is None and key:
        raise InputError(
            f"it determines the setting `rate`, but {spec.name} has no such setting with a number "
            "as its default. Add one to __init__, in requests per second.",
            ErrorCode.UNMET_REQUIREMENT,
            key=key,
        )
    if rate is None:
        return {}
    if (rate := rate * scale if scale != 1 else rate) > schema.MAX_REQUEST_RATE:
        raise InputError(
            f"the total rate is {rate:,.0f}/s, which exceeds the limit of "
            f"{schema.MAX_REQUEST_RATE:,.0f}/s. Lower it.",
            ErrorCode.LIMIT_EXCEEDED,
            key="rate_per_user" if settings.rate_per_user else settings.offered_rate_key or "rate",
        )
    return {name: rate}


def _convert_count(value: Any, parameter: inspect.Parameter | None) -> Any:
    """Return a float such as 1e5 as an int if `parameter` is one, as built-in workloads do."""
    is_count = parameter and (
        parameter.annotation in (int, "int") or type(parameter.default) is int
    )
    return int(value) if is_count and isinstance(value, float) and value.is_integer() else value


def _create_factory(
    scenario: schema.Scenario, settings: schema.PluginWorkloadConfig, origin: ConfigSource
) -> GeneratorFactory:
    if isinstance(settings.kind, str) and settings.kind.endswith(".py"):
        raise InputError(
            f"{quote_value(settings.kind)} names no class. Write it as file.py:Class.",
            ErrorCode.INVALID_VALUE,
        )
    spec = resolve_plugin(settings.kind, settings.settings, origin.search_directories, {})
    parameters = _read_parameters(spec)
    values = {
        name: _convert_count(value, parameters.get(name)) for name, value in spec.settings.items()
    }
    if "workload.kind" in origin.swept_keys:  # Each kind ignores the keys of the built-in ones.
        ignored_keys = schema.BUILT_IN_WORKLOAD_KEYS - parameters.keys()
        values = {key: value for key, value in values.items() if key not in ignored_keys}
    spec = replace(spec, settings=values, sibling_keys=_RESERVED_NAMES[1:])
    factory = GeneratorFactory(
        spec,
        scenario.seed,
        scenario.network.cells or DEFAULT_CELL_COUNT,
        scenario.duration or units.parse_duration(settings.default_duration),
    )
    spec = replace(
        spec, settings=values | _resolve_rate(factory, settings, parameters, scenario.video)
    )
    spec.create_validated_instance()
    return replace(factory, spec=spec)


def _probe_requests(replication: PluginReplication) -> float:
    """Validate the first spans, and return an estimate of the run's request count."""
    factory = replication.factory
    if factory.end_ns > _MAX_SPANS * replication.span_ns:
        raise InputError(
            f"duration exceeds the limit of {_MAX_SPANS:,} spans of {factory.spec.name}. Shorten "
            "it, or increase self.span.",
            ErrorCode.LIMIT_EXCEEDED,
        )
    request_count = validate_repeatability(replication, _PROBE_REQUESTS) * factory.end_ns
    if request_count > MAX_REQUESTS:
        raise InputError(
            f"at its initial rate, {factory.spec.name} exceeds the limit of {MAX_REQUESTS:,} "
            "requests. Lower the rate or the duration.",
            ErrorCode.LIMIT_EXCEEDED,
        )
    return request_count


def _build_workload(
    scenario: schema.Scenario, settings: schema.PluginWorkloadConfig, factory: GeneratorFactory
) -> BaseWorkload:
    spec, replication = factory.spec, PluginReplication(factory, 0)
    if replication.user_count < factory.cell_count:
        raise InputError(
            f"{spec.name} has user_count = {replication.user_count:,}, but each of the "
            f"{factory.cell_count:,} cells needs a user. Raise it.",
            ErrorCode.CONFLICTING_SETTINGS,
        )
    request_count, dimensions = _probe_requests(replication), replication.dimensions
    shape = RateShape.from_settings(settings, factory.cell_count, scenario.seed)
    source = PluginSource(
        factory,
        dimensions,
        replication.optional_columns,
        replication.user_count,
        defines_truth(spec),
        settings.size,
        settings.bitrate,
        replace(shape, scale=1 / shape.max_factor),
    )
    capabilities = {
        "users": True,
        "truth": source.has_truth,
        "features": dimensions.has_item_features,
    }
    workload = Workload(
        stream_source=source,
        cells=CellMap(list(range(factory.cell_count))),
        end_ns=factory.end_ns,
        block_starts_ns=[scenario.warmup],
        item_count=dimensions.item_count,
        epoch_s=settings.start_time / units.SECOND,
        capabilities=tuple(name for name, is_present in capabilities.items() if is_present),
        source_id=f"{spec.label}, seed {scenario.seed}",
        synthetic_request_count=request_count / shape.max_factor,
        plugin_spec=spec,
    )
    return BaseWorkload(workload, source, (), "cell" in (replication.optional_columns or ()))


def create_generator_factory(
    scenario: schema.Scenario, settings: schema.PluginWorkloadConfig, origin: ConfigSource
) -> GeneratorFactory:
    """Load the plug-in, and validate its class and settings."""
    try:
        return _create_factory(scenario, settings, origin)
    except InputError as error:
        raise origin.build_error(["workload", error.key or "kind"], error) from error.__cause__


def build_plugin_workload(
    scenario: schema.Scenario, settings: schema.PluginWorkloadConfig, origin: ConfigSource
) -> BaseWorkload:
    factory = create_generator_factory(scenario, settings, origin)
    validate_warmup(scenario.warmup, factory.end_ns)
    with origin.locate_errors(["workload", "kind"]):
        return _build_workload(scenario, settings, factory)
