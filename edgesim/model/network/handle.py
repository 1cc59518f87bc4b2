"""`edgesim.Network`, the interface through which events and users' processes control a run."""

from functools import partial

import numpy as np
import simpy

from edgesim.common import units
from edgesim.config.numpy_values import convert_numpy
from edgesim.model.network.caches import CacheManager
from edgesim.model.network.elements import BaseStation, Cache, CoreNetwork, Link, MecServer
from edgesim.model.network.environment import EdgeEnvironment
from edgesim.topology.builder import Topology
from edgesim.topology.core_graph import NodePair
from edgesim.workloads.cell_map import create_unknown_name_error
from edgesim.workloads.workload import Workload


def _on_backhaul_state_change(env: EdgeEnvironment, cell: int, is_up: bool) -> None:
    if is_up:
        env.stale_plan_cells.add(cell)


def _on_core_link_state_change(env: EdgeEnvironment, pair: NodePair, is_up: bool) -> None:
    (env.route_manager.failed_links.discard if is_up else env.route_manager.failed_links.add)(pair)
    env.has_stale_routes = True


def _build_station(
    env: EdgeEnvironment, topology: Topology, caches: CacheManager, cell: int, name: int | str
) -> BaseStation:
    engine, suffix = env.engine, f"of cell {name}"
    radio = Link(
        env, [engine.get_radio_index(cell)], topology.radios[cell], "radio", f"the radio {suffix}"
    )
    backhaul = Link(env, [cell], topology.backhauls[cell], "backhaul", f"the backhaul {suffix}")
    backhaul.on_state_change = partial(_on_backhaul_state_change, env, cell)
    neighbour_link = None
    if config := topology.neighbour_link:
        link_index = engine.get_neighbour_link_index(cell)
        neighbour_link = Link(
            env, [link_index], config, "neighbours", f"the neighbour link {suffix}"
        )
    server = MecServer(Cache(env, cell, caches))
    return BaseStation(env, cell, name, radio, backhaul, neighbour_link, server)


def _build_core(env: EdgeEnvironment, topology: Topology, caches: CacheManager) -> CoreNetwork:
    graph, link_indices, links = topology.core, env.route_manager.link_indices, {}
    for pair, config in graph.links.items():
        name = "the link between {} and {}".format(*map(graph.get_node_name, pair))
        links[pair] = Link(
            env,
            [
                link_indices[direction]
                for direction in (pair, pair[::-1])
                if direction in link_indices
            ],
            config,
            "core" if graph.origin_index in pair else "core.topology",
            name if len(graph.names) > 1 else "the core link",
            partial(_on_core_link_state_change, env, pair),
        )
    nodes = range(env.engine.cell_count, len(topology.capacities))
    return CoreNetwork(graph, links, [Cache(env, node, caches) for node in nodes])


class Network:
    """The network of a running simulation, passed to each generator function in `processes`.

    A process yields `wait` or `at` to let simulated time pass. In between, it can inspect and
    change links and caches. `fail`, `set_rate` and `resize` return a change that applies until its
    `undo` is called. The simulation creates this object; users do not.

    Args:
        env: Becomes the attribute `env`.
        topology: The resolved core graph and link settings.
        workload: Provides the cells' names and the length of the run.
        caches: Applies wipes and resizes.
        rng: Becomes the attribute `rng`.

    Attributes:
        env: The SimPy environment. Its time is integer nanoseconds.
        rng: A random generator that has the same seed for every policy of a replication.
        end: The length of the run, in seconds.
        stations: The base station of each cell, with `name`, `backhaul`, `radio`, `server.cache`,
            `counts`, `fail()` and `exchange(size)`.
        core: The core network, with `link(one, other)` and `cache(node)`.
    """

    def __init__(
        self,
        env: EdgeEnvironment,
        topology: Topology,
        workload: Workload,
        caches: CacheManager,
        rng: np.random.Generator,
    ) -> None:
        self.env = env
        self.rng = rng
        self.end = workload.end_ns / units.SECOND
        self.core = _build_core(env, topology, caches)
        self.stations = [
            _build_station(env, topology, caches, cell, workload.cell_names[cell])
            for cell in range(len(topology.cell_nodes))
        ]

    @property
    def now(self) -> float:
        """The simulated time since the start, in seconds."""
        return self.env.now / units.SECOND

    @property
    def links(self) -> list[Link]:
        """The core's links, followed by those of every station."""
        return [
            *self.core.links.values(),
            *(link for station in self.stations for link in station.links),
        ]

    def station(self, name: int | str) -> BaseStation:
        """Return the base station of the cell called `name`, or raise `InputError`."""
        for station in self.stations:
            if str(station.name) == str(name):
                return station
        raise create_unknown_name_error(
            str(name), "cell", [str(station.name) for station in self.stations]
        )

    def wait(self, duration: str | float) -> simpy.Event:
        """Return an event that triggers after `duration`: seconds, or text such as "10 min"."""
        return self.env.timeout(_parse_time_ns(duration))

    def at(self, time: str | float) -> simpy.Event:
        """Return an event that triggers at `time` from the start: seconds, or text like "2 d"."""
        return self.env.wait_until(_parse_time_ns(time))


def _parse_time_ns(time: str | float) -> int:
    time = convert_numpy(time)
    return (
        round(time * units.SECOND) if isinstance(time, int | float) else units.parse_duration(time)
    )
