"""Builds the `Topology` of a scenario."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.config import events
from edgesim.config.loader import ConfigSource
from edgesim.config.network import MAX_NEIGHBOURS
from edgesim.config.schema import Scenario
from edgesim.geography.geometry import create_hexagonal_grid
from edgesim.plugins.loader import PluginSpec
from edgesim.topology.core_graph import CoreGraph
from edgesim.topology.events import ResolvedEvent, load_process, resolve_events
from edgesim.topology.link_config import LinkBuilder, LinkConfig
from edgesim.topology.neighbours import find_neighbours
from edgesim.workloads.workload import Workload
lazy from edgesim.readers.tables.reader import hash_inputs
lazy from edgesim.topology import attachment, graph_conversion, graph_sources

MAX_HOPS = 255  # The maximum TTL of an IP packet.
_TOPOLOGY_KEY = ("network", "core", "topology")
_GRID_SPACING_M = 500.0
_NO_CACHE = units.Capacity(0, "bytes")


@dataclass
class Topology:
    """A scenario's network with every name resolved to an index. All of its runs share it."""

    core: CoreGraph
    cell_nodes: list[int]  # The core node of each cell's backhaul.
    capacities: list[units.Capacity]  # Of the cells' caches, followed by the core nodes'.
    radios: list[LinkConfig]
    backhauls: list[LinkConfig]
    neighbours: list[Array] = field(default_factory=list)  # Empty where cells do not cooperate.
    neighbour_link: LinkConfig | None = None
    events: list[ResolvedEvent[events.EventConfig]] = field(default_factory=list)
    processes: list[PluginSpec] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    inputs: dict[str, str] = field(default_factory=dict)  # SHA-256 by file.

    @property
    def has_traces(self) -> bool:
        """Whether any link follows a bandwidth trace."""
        configs = *self.radios, *self.backhauls, *self.core.links.values()
        return any(config.trace for config in configs)


def _build_core(scenario: Scenario, source: ConfigSource, links: LinkBuilder) -> CoreGraph:
    diagnostics = links.diagnostics
    with source.locate_errors(["network", "core"]):
        origin_link = links.build_link(scenario.network.core, "network.core")
    if not (settings := scenario.network.core.topology):
        return CoreGraph(["core"], {(0, 1): origin_link})
    with source.locate_errors(_TOPOLOGY_KEY):
        core = graph_conversion.convert_graph(
            graph_sources.load_graph(settings, scenario.seed), settings, diagnostics
        )
    with source.locate_errors([*_TOPOLOGY_KEY, "origin"]):
        gateways = [core.find_node(name) for name in settings.origin or ()]
    if not gateways and settings.generator:
        gateways = [0]
    elif not gateways:
        degrees = Counter(node for pair in core.links for node in pair)
        gateways = [max(core.host_nodes, key=degrees.__getitem__)]
        diagnostics.append(
            Diagnostic(
                DiagnosticCode.DEFAULT_ORIGIN_NODE,
                f"The origin was linked to {core.names[gateways[0]]}, the node with the most links "
                "(network.core.topology.origin).",
                "network.core.topology.origin",
            )
        )
    core.links.update({(node, core.origin_index): origin_link for node in gateways})
    for index, overrides in enumerate(settings.links):
        with source.locate_errors([*_TOPOLOGY_KEY, "links", index]):
            pair = core.find_link(*overrides.between)
            key = f"network.core.topology.links.{index}"
            core.links[pair] = links.build_link(overrides, key, core.links[pair])
    return core


def _unify_capacity_units(
    capacities: list[units.Capacity], resized_capacities: list[units.Capacity], tier: str
) -> list[units.Capacity]:
    """Validate that a tier uses one unit, and give that unit to its capacities of zero."""
    by_is_items = {
        capacity.unit == "items": capacity
        for capacity in {*capacities, *resized_capacities}
        if capacity.amount
    }
    if len(by_is_items) > 1:
        raise InputError(
            f"{tier} are sized both in items ({by_is_items[True]}) and in bytes "
            f"({by_is_items[False]}). Use one unit in every capacity and resize event.",
            ErrorCode.CONFLICTING_SETTINGS,
        )
    zero_capacity = units.Capacity(0, "items" if True in by_is_items else "bytes")
    return (
        [capacity if capacity.amount else zero_capacity for capacity in capacities]
        if by_is_items
        else capacities
    )


def _add_events_and_processes(
    topology: Topology, scenario: Scenario, workload: Workload, source: ConfigSource
) -> None:
    topology.events = resolve_events(scenario, topology.core, workload, source)
    cell_count, cell_capacities, core_capacities = len(topology.cell_nodes), [], []
    for index, resolved in enumerate(topology.events):
        if (capacity := resolved.event.new_capacity) is not None:
            cell_capacities += [capacity] * bool(resolved.cells)
            core_capacities += [capacity] * bool(resolved.nodes)
        if rate := resolved.event.new_link_rate:
            configs = {topology.backhauls[cell] for cell in resolved.cells}
            with source.locate_errors(["events", index, "rate"]):
                for config in configs | {topology.core.links[pair] for pair in resolved.links}:
                    # Raises if the background traffic fills the new rate.
                    replace(config, rate_bps=rate)
    with source.locate_errors(["network"]):
        topology.capacities = [
            *_unify_capacity_units(
                topology.capacities[:cell_count], cell_capacities, "the cells' caches"
            ),
            *_unify_capacity_units(
                topology.capacities[cell_count:], core_capacities, "the core's caches"
            ),
        ]
    for index, process in enumerate(scenario.processes):
        with source.locate_errors(["processes", index]):
            topology.processes.append(load_process(process, source))


def _apply_cell_groups(
    topology: Topology,
    scenario: Scenario,
    workload: Workload,
    source: ConfigSource,
    links: LinkBuilder,
) -> None:
    for name, group in scenario.network.cell_groups.items():
        with source.locate_errors(["network", "cell_groups", name]):
            if (group.radio.rate or group.radio.trace) and scenario.network.radio.model:
                raise InputError(
                    "the radio model sets each user's rate, so remove radio.rate and radio.trace.",
                    ErrorCode.CONFLICTING_SETTINGS,
                )
            node = None if group.node is None else topology.core.find_node(group.node)
            for cell in workload.cells.groups[name]:
                for kind, configs in (("radio", topology.radios), ("backhaul", topology.backhauls)):
                    key = f"network.cell_groups.{name}.{kind}"
                    configs[cell] = links.build_link(getattr(group, kind), key, configs[cell])
                topology.capacities[cell] = group.cache or topology.capacities[cell]
                topology.cell_nodes[cell] = topology.cell_nodes[cell] if node is None else node


def _validate_routes(topology: Topology, workload: Workload) -> None:
    core, next_hops = topology.core, topology.core.compute_next_hops()
    if unreachable_cells := [
        cell for cell, node in enumerate(topology.cell_nodes) if node not in next_hops
    ]:
        cell = unreachable_cells[0]
        raise InputError(
            f"cell {workload.cell_names[cell]} has no route from its node "
            f"{quote_value(core.names[topology.cell_nodes[cell]])} to the origin (cells without a "
            f"route: {len(unreachable_cells):,}). Add a link, or list the nodes that cells may use "
            "under `access`.",
            ErrorCode.INVALID_TOPOLOGY,
        )
    for start in sorted(set(topology.cell_nodes)):
        node = start
        for _ in range(MAX_HOPS):
            node = next_hops.get(node, node)
        if node != core.origin_index:
            raise InputError(
                f"the route from {quote_value(core.names[start])} to the origin exceeds the limit "
                f"of {MAX_HOPS} links. List more nodes under `origin`.",
                ErrorCode.LIMIT_EXCEEDED,
            )


def build_topology(scenario: Scenario, workload: Workload, source: ConfigSource) -> Topology:
    """Resolve and validate the network of `scenario`. `source` locates errors in its file."""
    network, cell_count = scenario.network, len(workload.cell_names)
    diagnostics: list[Diagnostic] = []
    links = LinkBuilder(diagnostics)
    core = _build_core(scenario, source, links)
    with source.locate_errors(["network", "backhaul"]):
        backhaul = links.build_link(network.backhaul, "network.backhaul")
    with source.locate_errors(["network", "radio"]):
        radio = links.build_link(network.radio, "network.radio")
    topology = Topology(
        core=core,
        cell_nodes=[0] * cell_count,
        capacities=[network.cache] * cell_count + [_NO_CACHE] * len(core.names),
        radios=[radio] * cell_count,
        backhauls=[backhaul] * cell_count,
        diagnostics=diagnostics,
        inputs=links.inputs,
    )
    for node in core.host_nodes:
        topology.capacities[cell_count + node] = network.core.cache
    if (capacity := network.core.aggregation_cache) is not None:
        if capacity.amount and not core.aggregation_nodes:
            raise source.build_error(
                ["network", "core", "aggregation_cache"],
                "every core node has a link to the origin, so there is no aggregation node. Add "
                "network.core.topology, as in {generator: star, nodes: 9}.",
                ErrorCode.CONFLICTING_SETTINGS,
            )
        for node in core.aggregation_nodes:
            topology.capacities[cell_count + node] = capacity
    for name, capacity in network.core.caches.items():
        with source.locate_errors(["network", "core", "caches", name]):
            topology.capacities[cell_count + core.find_node(name)] = capacity
    if settings := network.core.topology:
        with source.locate_errors(_TOPOLOGY_KEY):
            topology.cell_nodes = attachment.attach_cells(core, settings, workload, diagnostics)
        if isinstance(settings.path, Path):
            topology.inputs |= hash_inputs(settings.path, ".".join(_TOPOLOGY_KEY))
    _apply_cell_groups(topology, scenario, workload, source, links)
    with source.locate_errors(_TOPOLOGY_KEY):
        _validate_routes(topology, workload)
    _add_events_and_processes(topology, scenario, workload, source)
    if not network.neighbours or network.neighbours.count == 0:
        return topology
    positions = workload.cells.positions
    if positions is None:
        positions = create_hexagonal_grid(cell_count, _GRID_SPACING_M)
    neighbours = find_neighbours(positions, network.neighbours)
    if isolated_count := sum(not len(others) for others in neighbours):
        diagnostics.append(
            Diagnostic(
                DiagnosticCode.CELLS_WITHOUT_NEIGHBOURS,
                f"{isolated_count:,} of the {cell_count:,} cells have no neighbour.",
                "network.neighbours",
            )
        )
    if network.neighbours.count is None and max(map(len, neighbours)) == MAX_NEIGHBOURS:
        diagnostics.append(
            Diagnostic(
                DiagnosticCode.NEIGHBOURS_TRUNCATED,
                f"Each cell is limited to its {MAX_NEIGHBOURS} nearest neighbours.",
                "network.neighbours",
            )
        )
    return replace(
        topology,
        neighbours=neighbours,
        neighbour_link=links.build_link(network.neighbours, "network.neighbours"),
    )
