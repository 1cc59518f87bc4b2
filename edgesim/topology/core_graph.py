"""The core's nodes and links, and the routes from its nodes to the origin."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

lazy import networkx as nx

from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.topology.link_config import LinkConfig
from edgesim.workloads.cell_map import create_unknown_name_error

ORIGIN = "origin"

# Two node indices in ascending order. The origin has the highest index.
type NodePair = tuple[int, int]


@dataclass(frozen=True)
class CoreGraph:
    names: list[str]
    links: dict[NodePair, LinkConfig]
    aliases: dict[str, int] = field(default_factory=dict)  # Node indices by GraphML id.
    coordinates: Array | None = None  # Each node's latitude and longitude, or NaN.
    external: frozenset[int] = frozenset()  # Nodes of other operators, such as peers.
    junctions: frozenset[int] = frozenset()  # Points where links branch, with no equipment.

    @property
    def origin_index(self) -> int:
        return len(self.names)

    @cached_property
    def host_nodes(self) -> list[int]:
        """The nodes that get cells, caches and the origin's link by default."""
        return sorted(set(range(len(self.names))) - self.external - self.junctions)

    @cached_property
    def aggregation_nodes(self) -> list[int]:
        """The `host_nodes` that have no link to the origin."""
        return [node for node in self.host_nodes if not self.has_origin_link(node)]

    def has_origin_link(self, node: int) -> bool:
        return (node, self.origin_index) in self.links

    def get_node_name(self, node: int) -> str:
        return ORIGIN if node == self.origin_index else self.names[node]

    @cached_property
    def _indices_by_name(self) -> dict[str, int]:
        return self.aliases | {name: node for node, name in enumerate(self.names)}

    def find_node(self, name: str) -> int:
        if name not in self._indices_by_name:
            raise create_unknown_name_error(name, "node of the core", self.names)
        return self._indices_by_name[name]

    def find_link(self, one: str, other: str) -> NodePair:
        """Return the link between the nodes named `one` and `other`, or raise `InputError`."""
        is_origin_reserved = ORIGIN not in self.names
        low, high = sorted(
            self.origin_index if name == ORIGIN and is_origin_reserved else self.find_node(name)
            for name in (one, other)
        )
        if (low, high) not in self.links:
            adjacent_names = [
                self.get_node_name(sum(pair) - low) for pair in self.links if low in pair
            ]
            raise InputError(
                f"there is no link between {quote_value(one)} and {quote_value(other)}. "
                f"{quote_value(self.get_node_name(low))} has links to: "
                f"{', '.join(adjacent_names[:20]) or 'no node'}.",
                ErrorCode.INVALID_TOPOLOGY,
            )
        return low, high

    def list_directions(self) -> list[tuple[int, int]]:
        """Return each (receiver, sender) pair that items can use. The order breaks ties."""
        reversed_links = [(high, low) for low, high in self.links if high != self.origin_index]
        return sorted([*self.links, *reversed_links])

    def compute_next_hops(self, failed_links: Collection[NodePair] = ()) -> dict[int, int]:
        """Return the next hop of each node that has a route to the origin.

        Routes minimise the external nodes crossed, then the delay, then the link count, and then
        the next hop's index.
        """
        live_links = {
            pair: config for pair, config in self.links.items() if pair not in failed_links
        }
        if len(self.names) == 1:  # This case avoids importing networkx in most runs.
            return {0: self.origin_index} if live_links else {}
        graph = nx.Graph()
        graph.add_node(self.origin_index)
        weights = {
            pair: config.delay_ns * (self.origin_index + 1) + 1
            for pair, config in live_links.items()
        }
        avoided_nodes = {
            node for node in self.external if (node, self.origin_index) not in live_links
        }
        penalty = sum(weights.values())
        for pair, weight in weights.items():
            graph.add_edge(*pair, weight=weight + penalty * len(avoided_nodes.intersection(pair)))
        predecessors, _ = nx.dijkstra_predecessor_and_distance(graph, self.origin_index)
        return {node: min(parents) for node, parents in predecessors.items() if parents}
