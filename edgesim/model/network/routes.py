"""Updates the cells' routes to the origin when links fail or core caches appear or vanish."""

from itertools import pairwise

import numpy as np

from edgesim.common.arrays import Array
from edgesim.kernel.engine import Engine
from edgesim.kernel.hops import Route
from edgesim.topology.builder import Topology
from edgesim.topology.core_graph import NodePair


class RouteManager:
    """Computes routes once for each combination of failed links and core nodes with a cache."""

    def __init__(self, engine: Engine, topology: Topology) -> None:
        self._engine, self._core, self._cell_nodes = engine, topology.core, topology.cell_nodes
        directions = self._core.list_directions()
        self.link_indices = {
            direction: engine.cell_count + offset for offset, direction in enumerate(directions)
        }
        self._default_next_hops = self._core.compute_next_hops()
        self._route_cache: dict[tuple[frozenset[NodePair], bytes], tuple[Array, Array]] = {}
        self._reaches_origin = np.ones(engine.cell_count, bool)
        self.failed_links: set[NodePair] = set()
        self.update_routes()

    def update_routes(self) -> list[int]:
        """Apply the current routes, and return the cells that have regained a route."""
        has_cache = self._engine.cache_view.capacities[self._engine.cell_count :] > 0
        if (key := (frozenset(self.failed_links), has_cache.tobytes())) not in self._route_cache:
            self._route_cache[key] = self._compute_routes()
        first_hops, reaches_origin = self._route_cache[key]
        self._engine.set_routes(first_hops)
        reconnected, self._reaches_origin = reaches_origin > self._reaches_origin, reaches_origin
        return list(np.flatnonzero(reconnected).tolist())

    def _find_path(self, node: int, next_hops: dict[int, int]) -> list[int]:
        """Return the nodes from `node` to the origin.

        A disconnected node keeps its default route, up to the first failed link.
        """
        path, parents = [node], next_hops if node in next_hops else self._default_next_hops
        while (
            node in parents
            and (min(node, parents[node]), max(node, parents[node])) not in self.failed_links
        ):
            path.append(node := parents[node])
        return path

    def _build_route(self, path: list[int]) -> Route:
        caches = [
            self._engine.cell_count + node for node in path if node != self._core.origin_index
        ]
        links = [self.link_indices[direction] for direction in pairwise(path)]
        return Route(caches, links, reaches_origin=len(caches) < len(path))

    def _compute_routes(self) -> tuple[Array, Array]:
        """Add routes to the engine. Return each cell's first hop, and whether it is connected."""
        next_hops = (
            self._core.compute_next_hops(self.failed_links)
            if self.failed_links
            else self._default_next_hops
        )
        nodes = sorted(set(self._cell_nodes))
        routes = [self._build_route(self._find_path(node, next_hops)) for node in nodes]
        first_hops = np.zeros(self._core.origin_index, np.uint32)
        first_hops[nodes] = self._engine.add_routes(routes, len(self._route_cache))
        return first_hops[self._cell_nodes], np.isin(self._cell_nodes, list(next_hops))
