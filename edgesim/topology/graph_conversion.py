"""Converts a networkx graph and its attributes to a `CoreGraph`."""

import math
import numbers
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from edgesim.common import units
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.config.network import TopologyConfig
from edgesim.geography.geometry import compute_geodesic_distance
from edgesim.topology.core_graph import CoreGraph, NodePair
from edgesim.topology.link_config import LinkConfig

_FIBRE_NS_PER_METRE = 5
_MAX_DELAY_NS = units.parse_duration("30 d")


def _get_attribute(data: Mapping[Any, Any], *names: str) -> Any:
    normalized = {str(key).strip().lower(): value for key, value in data.items() if value != ""}
    return next((normalized[name] for name in names if name in normalized), None)


def _assign_node_names(graph: Any) -> list[str]:
    """Return each node's label, with its id appended if not unique; or its id if unlabelled."""
    ids = [str(node) for node in graph]
    labels = [_get_attribute(data, "label", "name") for _, data in graph.nodes(data=True)]
    label_counts = Counter(str(label) for label in labels if label is not None)
    return [
        node
        if label is None
        else str(label)
        if label_counts[str(label)] == 1
        else f"{label} ({node})"
        for node, label in zip(ids, labels, strict=True)
    ]


def _read_coordinates(name: str, data: Mapping[Any, Any]) -> tuple[float, float]:
    raw_values = (
        _get_attribute(data, "latitude", "lat"),
        _get_attribute(data, "longitude", "lon", "lng", "long"),
    )
    if None in raw_values:
        return math.nan, math.nan
    try:
        latitude, longitude = map(float, raw_values)
    except TypeError, ValueError:
        raise InputError(
            f"node {quote_value(name)} has the coordinates {quote_value(raw_values)}. "
            "Write the latitude and longitude as numbers of degrees.",
            ErrorCode.INVALID_VALUE,
        ) from None
    if abs(latitude) > 90:
        raise InputError(
            f"node {quote_value(name)} has a latitude of {latitude:g}, outside -90 to 90. "
            "Are latitude and longitude swapped?",
            ErrorCode.INVALID_VALUE,
        )
    return latitude, longitude


def _find_nodes(graph: Any, attribute: str, values: tuple[str, ...]) -> frozenset[int]:
    """Return the indices of the nodes whose `attribute`, as lower-case text, is in `values`."""
    defaults = graph.graph.get("node_default", {})
    return frozenset(
        index
        for index, data in enumerate(graph.nodes.values())
        if str(_get_attribute(defaults | data, attribute)).strip().lower() in values
    )


def _read_rate(data: Mapping[Any, Any]) -> float | None:
    if (rate := _get_attribute(data, "rate", "bandwidth", "capacity")) is not None:
        return units.parse_bit_rate(rate)
    raw_rate = _get_attribute(data, "linkspeedraw")  # The Topology Zoo's attribute, in bit/s.
    if raw_rate is not None:
        return (
            units.parse_bit_rate(f"{raw_rate} bit/s")
            if not isinstance(raw_rate, numbers.Real) or raw_rate
            else None
        )
    return None


def _read_delay(data: Mapping[Any, Any], distance_m: float) -> int | None:
    if (delay := _get_attribute(data, "delay", "latency")) is None:
        return None if math.isnan(distance_m) else round(distance_m * _FIBRE_NS_PER_METRE)
    if units.parse_duration(delay) > _MAX_DELAY_NS:
        raise InputError(
            f"the delay {quote_value(delay)} exceeds the limit of 30 d.", ErrorCode.LIMIT_EXCEEDED
        )
    return units.parse_duration(delay)


def convert_graph(graph: Any, settings: TopologyConfig, diagnostics: list[Diagnostic]) -> CoreGraph:
    """Return the core without its links to the origin. Defaults are reported in `diagnostics`."""
    names = _assign_node_names(graph)
    node_indices = {node: index for index, node in enumerate(graph)}
    coordinates = np.array(list(map(_read_coordinates, names, graph.nodes.values(), strict=True)))
    directed_links: dict[tuple[int, int], LinkConfig] = {}
    default_counts: Counter[str] = Counter()
    for one, other, data in graph.edges(data=True):
        one, other = node_indices[one], node_indices[other]
        if one == other:
            continue
        data = graph.graph.get("edge_default", {}) | data
        try:
            rate = _read_rate(data)
            delay = _read_delay(
                data, compute_geodesic_distance(coordinates[one], coordinates[other])
            )
            default_counts.update(rate=rate is None, delay=delay is None, links=1)
            delay = settings.delay if delay is None else delay
            direction = (one, other) if graph.is_directed() else (min(one, other), max(one, other))
            if parallel_link := directed_links.get(direction):  # Merge parallel links.
                rate, delay = (
                    (rate or settings.rate) + parallel_link.rate_bps,
                    min(delay, parallel_link.delay_ns),
                )
            directed_links[direction] = LinkConfig(rate or settings.rate, delay)
        except InputError as error:
            ends = f"{quote_value(names[one])} and {quote_value(names[other])}"
            raise error.add_context(f"the link between {ends}: ") from None
    links: dict[NodePair, LinkConfig] = {}
    for direction, config in directed_links.items():
        pair = min(direction), max(direction)
        if links.setdefault(pair, config) != config:
            raise InputError(
                f"the link between {quote_value(names[pair[0]])} and {quote_value(names[pair[1]])} "
                "differs between its directions. Give both the same rate and delay.",
                ErrorCode.INVALID_TOPOLOGY,
            )
    defaults = {
        "rate": units.format_bit_rate(settings.rate),
        "delay": units.format_duration(settings.delay),
    }
    diagnostics += [
        Diagnostic(
            DiagnosticCode.DEFAULT_LINK_ATTRIBUTE,
            f"{default_counts[key]:,} of the graph's {default_counts['links']:,} links have no "
            f"{key}, and use {value} (network.core.topology.{key}).",
            f"network.core.topology.{key}",
        )
        for key, value in defaults.items()
        if default_counts[key] and not settings.generator
    ]
    links = {
        pair: replace(config, background=settings.background) for pair, config in links.items()
    }
    core = CoreGraph(
        names,
        links,
        {str(node): index for node, index in node_indices.items()},
        coordinates,
        external=_find_nodes(graph, "internal", ("0", "0.0", "false")),
        junctions=_find_nodes(graph, "hyperedge", ("1", "1.0", "true")),
    )
    if not core.host_nodes:
        raise InputError(
            "every node has Internal=0 or hyperedge=1, so none can serve cells. Set Internal=1 on "
            "the operator's own nodes.",
            ErrorCode.INVALID_TOPOLOGY,
        )
    if excluded_count := len(names) - len(core.host_nodes):
        diagnostics.append(
            Diagnostic(
                DiagnosticCode.NODES_EXCLUDED,
                f"{excluded_count:,} of the graph's {len(names):,} nodes have Internal=0 or "
                "hyperedge=1, so they get no cells, cache or origin unless the scenario names "
                "them.",
                "network.core.topology",
            )
        )
    return core
