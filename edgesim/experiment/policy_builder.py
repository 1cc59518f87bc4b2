"""Resolves a scenario's policy entries into uniquely named `PolicyConfig` objects."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from edgesim.common.errors import ErrorCode, InputError
from edgesim.config import schema
from edgesim.config.fields import EvictionConfig, PluginConfig
from edgesim.config.loader import ConfigSource
from edgesim.config.network import NetworkConfig
from edgesim.kernel.engine import CopyRule
from edgesim.kernel.policies.table import BELADY, KERNEL_POLICIES, PLANNED, PYTHON
from edgesim.model.policy_config import CachePolicy, PolicyConfig
from edgesim.plugins import loader
from edgesim.plugins.api.admission import AdmissionPolicy
from edgesim.plugins.api.base import (
    EvictionPolicy,
    Oracle,
    Placement,
    Plugin,
    Predictor,
    PredictorBase,
)
from edgesim.plugins.api.bitrate_rule import BitrateRule
from edgesim.plugins.api.request_predictor import RequestPredictor
from edgesim.plugins.api.settings import SegmentShare, validate_setting
from edgesim.plugins.api.workload import WorkloadGenerator

DEFAULT_POOL_FRACTION = 0.75
PFOO = -1  # The policy id of `pfoo`, which `replay` computes without the kernel.
# The values of the `bound` column.
_BELADY_BOUND = (
    "it evicts the item whose next request is furthest away. Other policies can beat it if sizes "
    "differ, if there is a warm-up or a network, or by declining to admit an item"
)
_PFOO_BOUND = (
    "PFOO-L is an upper bound on the hit ratio and, separately, on the byte hit ratio of any "
    "policy that does not prefetch. The optimum may be lower"
)


def _create_kernel_policy(spec: loader.PluginSpec, ttl_ns: int) -> CachePolicy:
    kernel_policy = KERNEL_POLICIES[spec.label]
    setting, share = kernel_policy.share_setting or ("", 0.0)
    loader.validate_setting_names(spec, [setting] if setting else [])
    if setting in spec.settings:
        share = validate_setting(setting, spec.settings[setting], SegmentShare)
    return CachePolicy(spec, kernel_policy.policy_id, share, ttl_ns)


def _create_pfoo_policy(
    spec: loader.PluginSpec, ttl_ns: int | None, *, is_replay: bool
) -> CachePolicy:
    if not is_replay:
        raise InputError(
            "pfoo is an upper bound for one cache without a network, and cannot be simulated. "
            "Use `edgesim replay TRACE --policy pfoo`, or the offline reference belady.",
            ErrorCode.UNMET_REQUIREMENT,
        )
    loader.validate_setting_names(spec, [])
    if ttl_ns:
        raise InputError(
            "pfoo does not accept a ttl, because its bound holds for every ttl. Remove ttl.",
            ErrorCode.CONFLICTING_SETTINGS,
        )
    return CachePolicy(spec, PFOO)


def _resolve_eviction(
    plugin_config: EvictionConfig, source: ConfigSource, *, is_replay: bool
) -> tuple[CachePolicy, Plugin | None]:
    """Return the cache policy, and an instance of its plug-in unless the kernel implements it."""
    spec = loader.resolve_plugin(
        plugin_config.use, plugin_config.settings, source.search_directories
    )
    if spec.target is None and spec.label == "pfoo":
        return _create_pfoo_policy(spec, plugin_config.ttl, is_replay=is_replay), None
    if spec.target is None:
        return _create_kernel_policy(spec, plugin_config.ttl or 0), None
    plugin = spec.create_validated_instance()
    if isinstance(plugin, Placement):
        raise InputError(
            f"{spec.name} is a placement, not a policy. Use {{use: ewma, placement: "
            f"{plugin_config.use}}}.",
            ErrorCode.INVALID_VALUE,
        )
    if isinstance(plugin, AdmissionPolicy):
        raise InputError(
            f"{spec.name} is an admission policy, which needs an eviction policy. Use {{use: lru, "
            f"admission: {plugin_config.use}}}.",
            ErrorCode.INVALID_VALUE,
        )
    if isinstance(plugin, BitrateRule):
        raise InputError(
            f"{spec.name} is a bitrate rule, not a caching policy. Name it as video.abr.",
            ErrorCode.INVALID_VALUE,
        )
    if isinstance(plugin, WorkloadGenerator):
        raise InputError(
            f"{spec.name} is a workload, not a caching policy. Name it as workload.kind.",
            ErrorCode.INVALID_VALUE,
        )
    if not isinstance(plugin, EvictionPolicy | PredictorBase):
        raise InputError(
            f"{spec.name} is a load forecaster, not a caching policy. List it under forecasters.",
            ErrorCode.INVALID_VALUE,
        )
    policy_id = PYTHON if isinstance(plugin, EvictionPolicy) else PLANNED
    return CachePolicy(spec, policy_id, ttl_ns=plugin_config.ttl or 0), plugin


def _create_cache_policy(
    plugin_config: EvictionConfig, source: ConfigSource, *, is_replay: bool = False
) -> tuple[CachePolicy, Plugin | None]:
    """Like `_resolve_eviction`, but with the entry's admission policy."""
    policy, plugin = _resolve_eviction(plugin_config, source, is_replay=is_replay)
    if not (entry := plugin_config.admission):
        return policy, plugin
    if policy.policy_id == PFOO:
        raise InputError(
            "pfoo does not accept an admission policy, because its bound holds for every one. "
            "Remove admission.",
            ErrorCode.CONFLICTING_SETTINGS,
        )
    spec = loader.resolve_plugin(entry.use, entry.settings, source.search_directories)
    spec = replace(spec, sibling_keys=())
    if spec.target is None or not isinstance(spec.create_validated_instance(), AdmissionPolicy):
        raise InputError(
            f"{spec.name} is not an admission policy. Use nth-request, or a class that extends "
            "edgesim.AdmissionPolicy.",
            ErrorCode.INVALID_VALUE,
        )
    return replace(policy, admission_spec=spec), plugin


def _resolve_placement(
    entry: schema.PolicyEntry, predictor: PredictorBase, source: ConfigSource
) -> loader.PluginSpec:
    plugin_config = entry.placement or PluginConfig(use=predictor.default_placement)
    settings = plugin_config.settings
    if entry.budget is not None:
        if plugin_config.use == "top":
            raise InputError(
                "budget is not supported by the placement top. Add placement: thrifty.",
                ErrorCode.CONFLICTING_SETTINGS,
            )
        settings["budget"] = entry.budget
    spec = loader.resolve_plugin(plugin_config.use, settings, source.search_directories)
    if spec.target is None or not isinstance(spec.create_validated_instance(), Placement):
        raise InputError(
            f"{spec.name} is not a placement. Use a placement such as top or thrifty.",
            ErrorCode.INVALID_VALUE,
        )
    return spec


def _supports_saving(plugin: Plugin | None) -> bool:
    return isinstance(plugin, Predictor) and type(plugin).export is not Predictor.export


def _build_policy_config(
    entry: schema.PolicyEntry,
    forecaster_name: str,
    core_policy: CachePolicy,
    network: NetworkConfig,
    source: ConfigSource,
    *,
    is_replay: bool,
) -> PolicyConfig:
    cache_policy, plugin = _create_cache_policy(entry, source, is_replay=is_replay)
    name = entry.name or cache_policy.plugin_spec.name
    if not name.isprintable():
        raise InputError(
            f"name {name!r} contains a control character. Remove it.", ErrorCode.INVALID_VALUE
        )
    copies = network.copies if entry.copies is None else entry.copies
    copy_rule = CopyRule(copies if isinstance(copies, float) else 1.0, copies == "down")
    config = PolicyConfig(
        name, cache_policy, core_policy, copy_rule, load_path=entry.load, save_path=entry.save
    )
    config = replace(config, prefetch_segments=entry.prefetch_segments)
    if (entry.load or entry.save) and not _supports_saving(plugin):
        raise InputError(
            f"{name} has no trained model to load or save. Remove load and save.",
            ErrorCode.CONFLICTING_SETTINGS,
        )
    if entry.pool is not None and not entry.forecaster:
        raise InputError(
            "pool requires a forecaster, because it is divided by forecast load. Add one, such "
            "as dmtp.",
            ErrorCode.MISSING_VALUE,
        )
    if not isinstance(plugin, PredictorBase):
        if entry.forecaster:
            raise InputError(
                f"{name} does not prefetch, so it cannot use a forecaster. Set forecaster on a "
                f"predictor, as in {{use: ewma, forecaster: dmtp}}.",
                ErrorCode.CONFLICTING_SETTINGS,
            )
        if entry.placement or entry.budget is not None:
            raise InputError(
                f"{name} is not a predictor, so it accepts no placement or budget. Remove them.",
                ErrorCode.CONFLICTING_SETTINGS,
            )
        bounds = {BELADY: _BELADY_BOUND, PFOO: _PFOO_BOUND}
        return replace(config, bound=bounds.get(cache_policy.policy_id, ""))
    placement_spec, bound = _resolve_placement(entry, plugin, source), ""
    if isinstance(plugin, Oracle):  # Its own label holds only under its own placement.
        bound = plugin.bound if placement_spec.label == plugin.default_placement else Oracle.bound
    pool_fraction = (
        (DEFAULT_POOL_FRACTION if entry.pool is None else entry.pool) if forecaster_name else 0.0
    )
    return replace(
        config,
        placement_spec=placement_spec,
        bound=bound,
        needs=plugin.needs,
        observes_requests=isinstance(plugin, RequestPredictor),
        forecaster_name=forecaster_name,
        pool_fraction=pool_fraction,
    )


def _disambiguate_name(
    config: PolicyConfig, entry: schema.PolicyEntry, swept_settings: Sequence[str | int]
) -> PolicyConfig:
    """Append the policy's settings to its name, unless the scenario gives it a name.

    A swept setting is listed without its value, so that the name is the same at every point.
    """
    settings: dict[str, Any] = entry.model_dump(
        include={"ttl", "copies", "pool", "prefetch_segments"}, exclude_none=True
    )
    settings |= {"load": entry.load.name} if entry.load else {}
    settings |= {"forecaster": config.forecaster_name} if config.forecaster_name else {}
    settings = dict(config.cell_policy.plugin_spec.settings) | settings
    if admission_spec := config.cell_policy.admission_spec:
        settings |= {"admission": admission_spec.name, **admission_spec.settings}
    if config.placement_spec and entry.placement:
        settings["placement"] = config.placement_spec.name
    settings |= config.placement_spec.settings if config.placement_spec else {}
    settings = {key: value for key, value in settings.items() if key not in swept_settings}
    settings |= dict.fromkeys(map(str, swept_settings), "swept")
    suffix = ", ".join(f"{key}={value}" for key, value in settings.items())
    return (
        replace(config, name=f"{config.name} ({suffix})") if suffix and not entry.name else config
    )


def get_plugin_specs(config: PolicyConfig) -> list[loader.PluginSpec]:
    return [
        spec
        for spec in (
            config.cell_policy.plugin_spec,
            config.placement_spec,
            config.core_policy.plugin_spec,
            config.rule_spec,
            *config.admission_specs,
            *config.metric_specs,
        )
        if spec
    ]


def build_policy_configs(
    entries: Sequence[schema.PolicyEntry],
    network: NetworkConfig,
    source: ConfigSource,
    forecaster_names: Sequence[str] = (),
    *,
    is_replay: bool = False,
) -> list[PolicyConfig]:
    """Validate `entries`, and return a uniquely named configuration for each.

    `forecaster_names` holds each entry's forecaster, or "" for an entry that has none.
    """
    with source.locate_errors(["network", "core", "policy"]):
        core_policy, _ = _create_cache_policy(network.core.policy, source)
        if core_policy.policy_id == PLANNED or core_policy.sees_future:
            raise InputError(
                f"{core_policy.plugin_spec.name} cannot manage a core cache. Use an online "
                "eviction policy, such as lru.",
                ErrorCode.INVALID_VALUE,
            )
    configs = []
    for index, entry in enumerate(entries):
        forecaster_name = forecaster_names[index] if forecaster_names else ""
        with source.locate_errors(["policies", index]):
            configs.append(
                _build_policy_config(
                    entry, forecaster_name, core_policy, network, source, is_replay=is_replay
                )
            )
    name_counts = Counter(config.name for config in configs)
    swept_paths = [
        path for path, _ in source.swept_keys.values() if len(path) > 2 and path[0] == "policies"
    ]
    configs = [
        _disambiguate_name(config, entry, [path[-1] for path in swept_paths if path[1] == index])
        if name_counts[config.name] > 1
        else config
        for index, (config, entry) in enumerate(zip(configs, entries, strict=True))
    ]
    names = [config.name for config in configs]
    for index, name in enumerate(names):
        if name in names[:index]:
            message = f"duplicate policy name {name!r}. Set a distinct name on one of the policies."
            raise source.build_error(["policies", index], message, ErrorCode.DUPLICATE_VALUE)
        save_path = configs[index].save_path
        if save_path and any(
            save_path == config.load_path or (save_path == config.save_path and config.name != name)
            for config in configs
        ):
            message = f"{save_path} is also saved or loaded in this scenario. Use another path."
            raise source.build_error(
                ["policies", index, "save"], message, ErrorCode.OUTPUT_CONFLICT
            )
    return configs
