"""Routes from a cell to the origin, stored as consecutive rows of an array of hops."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype

# A hop's role. A route runs from a CELL through ROUTERs to the ORIGIN, or to a DEAD_END.
CELL, ROUTER, ORIGIN, DEAD_END = range(4)

HOP = create_record_dtype(
    upstream_delay_ns=np.int64,  # From here to `upstream_hop`, excluding the backhaul's delay.
    upstream_hop=np.uint32,  # The next hop that has a cache, or the last hop.
    link_index=np.uint32,  # For a router, the link from the next hop down to it.
    cache_index=np.uint32,  # For a router, its cache.
    routing_id=np.uint32,  # The same for all routes that were computed together.
    role=np.uint8,
)


class Route(NamedTuple):
    """A path through the core, from a cell's attachment node towards the origin."""

    cache_indices: Sequence[int]  # Of its core nodes.
    link_indices: Sequence[int]  # Of the link from each node to the next node or to the origin.
    reaches_origin: bool


def build_hops(
    route: Route, capacities: Array, link_delays_ns: Array, first_hop: int, routing_id: int
) -> Array:
    """Return the hops of `route`, which will be stored from the index `first_hop` on."""
    router_count, link_count = len(route.cache_indices), len(route.link_indices)
    hops = np.zeros(router_count + 2, HOP)
    hops["role"] = [CELL, *[ROUTER] * router_count, ORIGIN if route.reaches_origin else DEAD_END]
    hops["cache_index"][1:-1] = route.cache_indices
    hops["link_index"][1 : 1 + link_count] = route.link_indices
    hops["routing_id"] = routing_id
    delays_ns = np.zeros(len(hops), np.int64)
    delays_ns[2 : 2 + link_count] = link_delays_ns[list(route.link_indices)]
    delays_ns = delays_ns.cumsum()  # From the first router to each hop.
    has_cache = capacities[list(route.cache_indices)] > 0
    stops = np.flatnonzero([False, *has_cache, True])
    next_stops = stops[stops.searchsorted(np.arange(len(hops) - 1), "right")]
    hops["upstream_hop"][:-1] = first_hop + next_stops
    hops["upstream_delay_ns"][:-1] = delays_ns[next_stops] - delays_ns[:-1]
    return hops
