"""Attaches each cell's backhaul to a core node."""

from collections import Counter

import numpy as np
from scipy.spatial import KDTree

from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError
from edgesim.config.network import TopologyConfig
from edgesim.geography.geometry import find_nearest_points
from edgesim.topology.core_graph import CoreGraph
from edgesim.workloads.workload import Workload


def _find_access_nodes(core: CoreGraph, settings: TopologyConfig) -> list[int]:
    if settings.access:
        return [core.find_node(name) for name in settings.access]
    nodes = core.host_nodes
    if settings.generator in ("tree", "star", "line"):
        degrees = Counter(node for pair in core.links for node in pair)
        return [node for node in nodes if degrees[node] == 1] or nodes
    return nodes


def _contains_sites(nodes: Array, sites: Array) -> bool:
    """Return whether all `sites` lie in the bounding box of the coordinates `nodes`."""
    return bool(len(nodes) and ((nodes.min(axis=0) <= sites) & (sites <= nodes.max(axis=0))).all())


def attach_cells(
    core: CoreGraph, settings: TopologyConfig, workload: Workload, diagnostics: list[Diagnostic]
) -> list[int]:
    """Return each cell's core node. A defaulted rule is reported in `diagnostics`."""
    nodes, sites = np.array(_find_access_nodes(core, settings)), workload.cells.degrees
    assert core.coordinates is not None
    located_nodes = nodes[~np.isnan(core.coordinates[nodes]).any(axis=1)]
    rule = settings.attach
    if not rule:
        rule = (
            "nearest"
            if sites is not None and _contains_sites(core.coordinates[located_nodes], sites)
            else "spread"
        )
    if rule == "nearest":
        if sites is None or not len(located_nodes):
            raise InputError(
                "attach: nearest needs the latitude and longitude of sites and nodes. Provide "
                "them, or use attach: spread.",
                ErrorCode.MISSING_VALUE,
            )
        cell_nodes = located_nodes[
            find_nearest_points(sites, core.coordinates[located_nodes])
        ].tolist()
    else:
        cell_count = len(workload.cell_names)
        order = np.arange(cell_count)
        # The k-d tree's order keeps nearby sites together.
        if workload.cells.positions is not None:
            order = np.argsort(KDTree(workload.cells.positions, leafsize=1).indices)
        cell_nodes = nodes[order * len(nodes) // cell_count].tolist()
    if not (settings.attach or settings.access or settings.generator):
        method = "each to the nearest one" if rule == "nearest" else "in equal groups"
        diagnostics.append(
            Diagnostic(
                DiagnosticCode.DEFAULT_CELL_ATTACHMENT,
                f"Cells were attached to {len(set(cell_nodes))} of the core's {len(core.names)} "
                f"nodes, {method} (network.core.topology.attach and access).",
                "network.core.topology.attach",
            )
        )
    return list(cell_nodes)
