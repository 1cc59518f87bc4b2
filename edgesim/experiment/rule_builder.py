"""Resolves a scenario's bitrate rule, and adds the settings of video to its policies."""

from collections.abc import Sequence
from dataclasses import replace

from edgesim.common.errors import ErrorCode, InputError
from edgesim.config.loader import ConfigSource
from edgesim.config.schema import Scenario
from edgesim.config.video import BitrateRuleEntry
from edgesim.model.policy_config import PolicyConfig
from edgesim.plugins.api.bitrate_rule import BitrateRule
from edgesim.plugins.kernel_rules import KernelRule
from edgesim.plugins.loader import PluginSpec, resolve_plugin
from edgesim.plugins.registry import BUILT_IN_RULES
from edgesim.workloads.workload import Workload


def _resolve_rule(entry: BitrateRuleEntry, source: ConfigSource) -> PluginSpec:
    spec = resolve_plugin(entry.use, entry.settings, source.search_directories, BUILT_IN_RULES)
    spec = replace(spec, sibling_keys=())
    base_class = KernelRule if spec.label in BUILT_IN_RULES else BitrateRule
    if not isinstance(spec.create_validated_instance(), base_class):
        raise InputError(
            f"{spec.name} is not a bitrate rule. Use {', '.join(BUILT_IN_RULES)}, or a class that "
            "extends edgesim.BitrateRule."
        )
    return spec


def _validate_fixed_quality(spec: PluginSpec, quality_count: int) -> None:
    quality = spec.settings.get("quality", -1) if spec.label == "fixed" else 0
    if not -quality_count <= quality < quality_count:
        raise InputError(
            f"quality is {quality}, but the ladder has {quality_count} bit rates. Use an index "
            f"from 0 to {quality_count - 1}, or -1 for the highest."
        )


def add_bitrate_rule(
    configs: Sequence[PolicyConfig], scenario: Scenario, workload: Workload, source: ConfigSource
) -> list[PolicyConfig]:
    """Return `configs` with the scenario's bitrate rule, if it has video."""
    if scenario.video:
        with source.locate_errors(["video", "abr"]):
            spec = _resolve_rule(scenario.video.abr, source)
            _validate_fixed_quality(spec, workload.quality_count)
        return [replace(config, rule_spec=spec) for config in configs]
    for index, config in enumerate(configs):
        if config.prefetch_segments:
            message = "it requires the section `video`. Add that, or remove prefetch_segments."
            path: list[str | int] = ["policies", index, "prefetch_segments"]
            raise source.build_error(path, message, ErrorCode.CONFLICTING_SETTINGS)
    return list(configs)
