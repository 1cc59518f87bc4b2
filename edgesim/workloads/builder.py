"""Builds a scenario's workload: the base workload of its kind, then the transforms."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from edgesim.common.diagnostics import Diagnostic
from edgesim.common.memo_cache import MemoCache
from edgesim.config import schema
from edgesim.config.events import FlashCrowdEvent, SurgeEvent
from edgesim.config.loader import ConfigSource
from edgesim.config.workload_kinds import WORKLOAD_KINDS
from edgesim.plugins.loader import PluginSpec
from edgesim.workloads.workload import BaseWorkload, Workload
lazy from edgesim.workloads.plugin.plugin_builder import build_plugin_workload
lazy from edgesim.workloads.plugin.plugin_source import PluginSource
lazy from edgesim.workloads.recorded.slicing import SlicedSource
lazy from edgesim.workloads.transforms.pipeline import apply_transforms
lazy from edgesim.workloads.transforms.uncacheable import UncacheableSource
lazy from edgesim.workloads.video.source import apply_playback_size, apply_video


def build_base_workload(
    scenario: schema.Scenario, origin: ConfigSource, cache: MemoCache
) -> BaseWorkload:
    """Call the builder of `workload.kind`. Only that kind's module is imported."""
    if isinstance(scenario.workload, schema.PluginWorkloadConfig):
        return build_plugin_workload(scenario, scenario.workload, origin)
    builder = pkgutil.resolve_name(WORKLOAD_KINDS[scenario.workload.kind].builder)
    base: BaseWorkload = builder(scenario, scenario.workload, cache)
    return base


def map_workload_plugin(
    workload: Workload, transform: Callable[[PluginSpec], PluginSpec]
) -> Workload:
    """Return `workload` with `transform` applied to the spec of its plug-in, if it has one."""
    if not workload.plugin_spec:
        return workload
    spec = transform(workload.plugin_spec)

    def replace_spec(source: Any) -> Any:
        if isinstance(source, PluginSource):
            return replace(source, factory=replace(source.factory, spec=spec))
        return replace(source, base=replace_spec(source.base))

    return replace(workload, stream_source=replace_spec(workload.stream_source), plugin_spec=spec)


def _has_positions(scenario: schema.Scenario) -> bool:
    """Return whether users have positions, which requests then depend on."""
    movements = [scenario.movement, *(group.movement for group in scenario.groups.values())]
    return any([scenario.network.sites, scenario.network.radio.model, *movements])


def _apply_slicing(workload: Workload, settings: schema.WorkloadConfig) -> Workload:
    if not isinstance(settings, schema.TraceConfig) or not workload.stream_source:
        return workload
    if not (settings.slice or any(rule.slice for rule in settings.rules)):
        return workload
    source = SlicedSource(workload.stream_source, settings.slice or 0)
    return replace(workload, stream_source=source, item_count=source.rows.content.cacheable_count)


def _apply_uncacheable_share(workload: Workload, scenario: schema.Scenario) -> Workload:
    share = getattr(scenario.workload, "uncacheable", 0)
    if not (share and workload.stream_source):
        return workload
    source = UncacheableSource(workload.stream_source, share, scenario.seed)
    return replace(workload, stream_source=source)


def build_workload(
    scenario: schema.Scenario, origin: ConfigSource, cache: MemoCache
) -> tuple[Workload, Sequence[Diagnostic]]:
    """Return the workload and its diagnostics. Sweep points share steps through `cache`."""
    if scenario.video:
        scenario = apply_playback_size(scenario, scenario.video)
    build_base = partial(build_base_workload, origin=origin, cache=cache)
    has_positions = _has_positions(scenario)
    has_crowds = any(isinstance(event, SurgeEvent | FlashCrowdEvent) for event in scenario.events)
    if has_positions or has_crowds or scenario.groups or scenario.network.cell_groups:
        workload, diagnostics = apply_transforms(
            scenario, origin, build_base, has_positions=has_positions
        )
    else:
        workload, _, diagnostics, _ = build_base(scenario)
    workload = _apply_uncacheable_share(workload, scenario)
    if scenario.video:
        return apply_video(workload, scenario, scenario.video, list(diagnostics))
    return _apply_slicing(workload, scenario.workload), diagnostics
