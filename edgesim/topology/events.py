"""Resolves the targets of a scenario's events, and loads its processes."""

import inspect
from dataclasses import dataclass, field, replace

from edgesim.common import units
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.config import events
from edgesim.config.fields import PluginConfig
from edgesim.config.loader import ConfigSource
from edgesim.config.schema import Scenario
from edgesim.plugins import loader
from edgesim.topology.core_graph import CoreGraph, NodePair
from edgesim.workloads.cell_map import validate_event_cell_count
from edgesim.workloads.workload import Workload

# Core events × (nodes + links), because each such event may recompute every route.
MAX_REROUTING_WORK = 2_000_000


@dataclass(frozen=True)
class ResolvedEvent[E: events.EventConfig]:
    """An event with the indices of the cells, core nodes and core links that it acts on."""

    event: E
    cells: list[int]
    nodes: list[int] = field(default_factory=list)
    links: list[NodePair] = field(default_factory=list)

    def list_cache_indices(self, cell_count: int) -> list[int]:
        return [*self.cells, *(cell_count + node for node in self.nodes)]


def _resolve_event(
    event: events.EventConfig, core: CoreGraph, workload: Workload
) -> ResolvedEvent[events.EventConfig]:
    if isinstance(event, events.LinkEvent):
        if event.between:
            return ResolvedEvent(event, [], links=[core.find_link(*event.between)])
        return ResolvedEvent(
            event, [], links=[pair for pair in core.links if core.origin_index in pair]
        )
    if isinstance(event, events.CacheEvent) and event.node:
        nodes = sorted({core.find_node(name) for name in event.node})
        return ResolvedEvent(event, workload.cells.select(event.cell or []), nodes)
    return ResolvedEvent(event, workload.cells.select(event.cell))


def resolve_events(
    scenario: Scenario, core: CoreGraph, workload: Workload, source: ConfigSource
) -> list[ResolvedEvent[events.EventConfig]]:
    """Validate and resolve each event of `scenario`, in the scenario's order."""
    core_event_count = sum(event.targets_core for event in scenario.events)
    with source.locate_errors(["events"]):
        validate_event_cell_count(scenario.events, workload.cells)
        if core_event_count * (len(core.names) + len(core.links)) > MAX_REROUTING_WORK:
            raise InputError(
                f"{core_event_count:,} core events times {len(core.names) + len(core.links):,} "
                f"nodes and links exceed the limit of {MAX_REROUTING_WORK:,}. Use fewer events.",
                ErrorCode.LIMIT_EXCEEDED,
            )
    resolved_events = []
    for index, event in enumerate(scenario.events):
        if event.at >= workload.end_ns:
            raise source.build_error(
                ["events", index, "at"],
                f"{units.format_duration(event.at)} is not before the end of the run, at "
                f"{units.format_approximate_duration(workload.end_ns)}. `at` is relative to the "
                "start of the run. Lower it, or raise `duration`.",
                ErrorCode.CONFLICTING_SETTINGS,
            )
        with source.locate_errors(["events", index]):
            resolved_events.append(_resolve_event(event, core, workload))
    return resolved_events


def load_process(process: PluginConfig, source: ConfigSource) -> loader.PluginSpec:
    """Load `process`, and validate that it is a generator function that accepts its settings."""
    if isinstance(process.use, str) and ":" not in process.use:
        raise InputError(
            f"{quote_value(process.use)} is not a process. Write it as file.py:function.",
            ErrorCode.INVALID_PLUGIN,
        )
    spec = loader.resolve_plugin(process.use, process.settings, source.search_directories)
    if inspect.isfunction(process.use):
        spec = replace(spec, label=f"{process.use.__module__}:{process.use.__name__}")
    function = spec.load_target()
    if not inspect.isgeneratorfunction(function):
        raise InputError(
            f"{spec.name} must be a function that takes the network and yields events, "
            "as in `yield network.wait('1 h')`.",
            ErrorCode.INVALID_PLUGIN,
        )
    try:
        inspect.signature(function).bind(None, **spec.settings)
    except TypeError as error:
        raise InputError(
            f"{spec.name} must take the network and its settings: {error}.",
            ErrorCode.INVALID_PLUGIN,
        ) from None
    return spec
