"""Converts a `Topology` to the kernel's `NetworkSpec`."""

from functools import cache

import numpy as np

from edgesim.common.arrays import Array
from edgesim.kernel.engine import LinkSpec, NetworkSpec
from edgesim.kernel.link_traces import STEP
from edgesim.model.network.elements import MAX_TRANSFER_S, compute_available_rate
from edgesim.topology.builder import Topology
from edgesim.topology.link_config import LinkConfig


def _is_origin_fifo(topology: Topology, has_core_cache: bool) -> bool:
    """Return whether the delay from a request's last cache to the origin is constant.

    Requests then reach the origin in the order sent, so the kernel can enqueue them early.
    """
    can_change = topology.processes or any(event.links or event.nodes for event in topology.events)
    has_equal_delays = (
        has_core_cache or len({config.delay_ns for config in topology.backhauls}) == 1
    )
    is_constant = has_equal_delays and not (can_change or topology.has_traces)
    return len(topology.core.names) == 1 and is_constant


def _build_trace_steps(config: LinkConfig, max_item_size: int) -> Array | None:
    """Return the steps of the link's trace. A rate too low to time a transfer counts as 0."""
    if not (trace := config.trace):
        return None
    rates_bps = config.subtract_background(trace.rates_bps)
    is_usable = rates_bps > max_item_size * 8 / MAX_TRANSFER_S
    is_usable[rates_bps.argmax()] = True
    steps = np.zeros(len(rates_bps), STEP)
    steps["duration_ns"], steps["latency_ns"] = trace.durations_ns, trace.latencies_ns
    steps["ns_per_byte"][is_usable] = 8e9 / rates_bps[is_usable]
    return steps


def build_network_spec(topology: Topology, max_item_size: int, has_core_cache: bool) -> NetworkSpec:
    @cache
    def build_link_spec(config: LinkConfig, key: str) -> LinkSpec:
        return LinkSpec(
            compute_available_rate(config, key, max_item_size),
            config.delay_ns,
            key == "core",
            _build_trace_steps(config, max_item_size),
        )

    graph, neighbour_link = topology.core, topology.neighbour_link
    return NetworkSpec(
        radios=[build_link_spec(config, "radio") for config in topology.radios],
        backhauls=[build_link_spec(config, "backhaul") for config in topology.backhauls],
        core_links=[
            build_link_spec(
                graph.links[min(direction), max(direction)],
                "core" if graph.origin_index in direction else "core.topology",
            )
            for direction in graph.list_directions()
        ],
        neighbour_links=[build_link_spec(neighbour_link, "neighbours")] * len(topology.cell_nodes)
        if neighbour_link
        else [],
        neighbours=topology.neighbours,
        is_origin_fifo=_is_origin_fifo(topology, has_core_cache),
    )
