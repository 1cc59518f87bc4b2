"""The measurements of each link and each cache in a finished run."""

from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.kernel import link_meters
from edgesim.kernel.counters import CORE_TOTALS, get_measured_totals
from edgesim.model.simulation import Simulation
from edgesim.topology.builder import Topology
from edgesim.topology.link_config import LinkConfig
from edgesim.workloads.workload import Workload

LINK_METRICS = create_record_dtype(
    bytes=np.int64, utilisation=np.float64, peak_5min_bps=np.float64, p95_5min_bps=np.float64
)
CACHE_COUNTERS = create_record_dtype(
    capacity=np.int64, counts_items=np.bool_, **dict.fromkeys(CORE_TOTALS.names or (), np.int64)
)


class LinkDescription(NamedTuple):
    name: str
    kind: str
    config: LinkConfig


def describe_links(topology: Topology, workload: Workload) -> list[LinkDescription]:
    """List the links in the kernel's order. Each direction of a core link is one link."""
    core = topology.core

    def describe_cell_links(kind: str, configs: list[LinkConfig]) -> list[LinkDescription]:
        pairs = zip(workload.cell_names, configs, strict=False)
        return [LinkDescription(f"{kind} {cell}", kind, config) for cell, config in pairs]

    neighbour_links = (
        [topology.neighbour_link] * len(topology.cell_nodes) if topology.neighbour_link else []
    )
    return [
        *describe_cell_links("backhaul", topology.backhauls),
        *(
            LinkDescription(
                f"{core.get_node_name(sender)} -> {core.get_node_name(receiver)}",
                "origin" if sender == core.origin_index else "core",
                core.links[min(receiver, sender), max(receiver, sender)],
            )
            for receiver, sender in core.list_directions()
        ),
        *describe_cell_links("neighbour", neighbour_links),
        *describe_cell_links("radio", topology.radios),
    ]


def measure_links(simulation: Simulation) -> Array:
    """Return a `LINK_METRICS` row for each link, in the order of `describe_links`."""
    engine = simulation.engine
    byte_counts, busy_times_ns = engine.measure_links()
    rows = np.zeros(len(byte_counts), LINK_METRICS)
    rows["bytes"] = byte_counts
    start_ns, stop_ns = simulation.scenario.warmup, simulation.end_ns
    links = describe_links(simulation.topology, simulation.workload)
    outages_ns: dict[object, int] = {
        trace: trace.compute_outage_ns(stop_ns) - trace.compute_outage_ns(start_ns)
        for trace in {link.config.trace for link in links}
        if trace
    }
    usable_ns = [stop_ns - start_ns - outages_ns.get(link.config.trace, 0) for link in links]
    rows["utilisation"] = busy_times_ns / np.maximum(usable_ns, busy_times_ns.clip(1))
    rows["peak_5min_bps"], rows["p95_5min_bps"] = engine.compute_link_rates(
        link_meters.FIVE_MINUTES
    )
    return rows


def measure_caches(simulation: Simulation) -> Array:
    """Return a `CACHE_COUNTERS` row for each cell, and then for each core node."""
    specs, cell_count = simulation.cache_specs, simulation.engine.cell_count
    totals = get_measured_totals(simulation.counters)
    rows = np.zeros(len(specs), CACHE_COUNTERS)
    rows["capacity"] = [spec.capacity for spec in specs]
    rows["counts_items"] = [spec.counts_items for spec in specs]
    for name in CORE_TOTALS.names or ():
        sources = ["backhaul_bytes", "neighbour_bytes"] if name == "upstream_bytes" else [name]
        rows[name][:cell_count] = sum(totals[source].sum(axis=(0, 1)) for source in sources)
        rows[name][cell_count:] = simulation.counters.core_totals[name]
    return rows
