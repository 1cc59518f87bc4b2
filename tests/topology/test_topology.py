"""The core's graph and routes, and the cells' attachment and neighbours."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgesim
from edgesim.common.errors import ErrorCode
from edgesim.config.loader import load_scenario
from edgesim.config.network import NeighboursConfig
from edgesim.experiment.preparation import prepare_experiment
from edgesim.geography.geometry import create_hexagonal_grid
from edgesim.topology.neighbours import find_neighbours
from tests.support.helpers import expect_input_error, write_file


def prepare_topology(settings, **network):
    return prepare_experiment(
        *load_scenario({"network": {"core": {"topology": settings}, **network}})
    ).topology


def write_graphml(nodes, edges, direction="undirected"):
    keys = {"label": "node", "lat": "node", "lon": "node", "rate": "edge", "delay": "edge"}
    lines = [
        f'<key id="{name}" for="{domain}" attr.name="{name}" attr.type="string"/>'
        for name, domain in keys.items()
    ]

    def format_data(values):
        return "".join(f'<data key="{key}">{value}</data>' for key, value in values.items())

    lines.append(f'<graph edgedefault="{direction}">')
    lines += [f'<node id="{name}">{format_data(values)}</node>' for name, values in nodes.items()]
    lines += [
        f'<edge source="{source}" target="{target}">{format_data(values)}</edge>'
        for source, target, values in edges
    ]
    head = '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">'
    return write_file("core.graphml", "\n".join([head, *lines, "</graph></graphml>"]))


def test_routes_minimise_delay_and_parallel_links_merge():
    edges = [
        ("a", "b", {"delay": "9 ms"}),
        ("a", "c", {"delay": "2 ms", "rate": "1 Gbit/s"}),
        ("a", "c", {"delay": "3 ms", "rate": "2 Gbit/s"}),
        ("c", "b", {"delay": "4 ms"}),
    ]
    core = prepare_topology(
        {"path": write_graphml({n: {} for n in "abc"}, edges), "origin": "a"}
    ).core
    assert core.compute_next_hops() == {0: 3, 1: 2, 2: 0}
    assert core.compute_next_hops({(1, 2)})[1] == 0
    assert (core.links[0, 2].rate_bps, core.links[0, 2].delay_ns) == (3e9, 2_000_000)


def test_coordinates_set_link_delays_and_cell_attachment():
    nodes = {
        "n0": {"label": "south", "lat": 10, "lon": 0},
        "n1": {"label": "north", "lat": 11, "lon": 0},
    }
    sites = pd.DataFrame({"latitude": [10.9, 10.1, 10.6], "longitude": 0.0})
    topology = prepare_topology(write_graphml(nodes, [("n0", "n1", {})]), sites=sites)
    # On WGS 84, a degree of meridian at 10.5° is a(1 - e²) / (1 - e² sin² 10.5°)^1.5 × π / 180.
    assert topology.core.links[0, 1].delay_ns == pytest.approx(110_611 / 2e8 * 1e9, rel=1e-4)
    assert [topology.core.names[node] for node in topology.cell_nodes] == [
        "north",
        "south",
        "north",
    ]
    assert topology.core.find_node("n1") == topology.core.find_node("north")


@pytest.mark.parametrize(
    ("name", "nodes", "links"), [("Geant2012", 40, 61), ("Garr201201", 61, 75)]
)
@pytest.mark.parametrize("sites", ["melbourne", "milan_lte"])
def test_public_graphs_and_sites_load_unmodified(public_data, name, nodes, links, sites):
    graph = public_data(f"topologies/{name}.graphml")
    topology = prepare_topology(graph, sites=public_data(f"sites/{sites}.csv"))
    assert (len(set(topology.core.names)), len(topology.core.links)) == (nodes, links + 1)
    assert len(topology.core.compute_next_hops()) == nodes
    name_prefixes = {topology.core.names[node][:2] for node in topology.cell_nodes}
    assert (
        len(name_prefixes) > 20
        if sites == "melbourne"
        else name_prefixes <= {"IT", "CH", "MI", "PV", "CO"}
    )
    is_internal = [data["Internal"] for data in nx.read_graphml(graph).nodes.values()]
    assert all(is_internal[node] for node in topology.cell_nodes)


def build_peered_graph(**peer_attributes):
    """Return a line a-b-c of slow links, and a peer with a fast link to each other node."""
    graph = nx.Graph()
    graph.add_edges_from(["ab", "bc"], delay="50 ms")
    graph.add_edges_from([(node, "peer") for node in "abcx"], delay="1 ms")
    graph.nodes["x"]["Internal"] = 0
    graph.nodes["peer"].update(peer_attributes)
    return graph


@pytest.mark.parametrize(
    "attributes", [{"Internal": 0}, {"internal": "0"}, {"Internal": False}, {"hyperedge": 1}]
)
def test_external_nodes_and_junctions_get_no_cells_caches_or_origin(attributes):
    core = {"topology": build_peered_graph(**attributes), "cache": "5 items"}
    topology = prepare_experiment(*load_scenario({"network": {"cells": 6, "core": core}})).topology
    assert topology.cell_nodes == [0, 0, 1, 1, 2, 2]
    assert [capacity.amount for capacity in topology.capacities[6:]] == [5, 5, 5, 0, 0]
    assert [low for low, high in topology.core.links if high == topology.core.origin_index] == [1]


def test_routes_cross_an_external_node_only_without_an_alternative():
    core = prepare_topology({"path": build_peered_graph(Internal=0), "origin": "c"}).core
    assert core.names[core.compute_next_hops()[0]] == "b"
    assert core.names[core.compute_next_hops(failed_links=[(0, 1)])[0]] == "peer"


def test_external_node_is_used_if_named():
    settings = {"path": build_peered_graph(Internal=0), "origin": ["peer", "c"]}
    network = {"cells": 3, "core": {"topology": settings, "caches": {"peer": "5 items"}}}
    topology = prepare_experiment(*load_scenario({"network": network})).topology
    assert topology.core.names[topology.core.compute_next_hops()[1]] == "peer"
    assert [capacity.amount for capacity in topology.capacities[3:]] == [0, 0, 0, 5, 0]


def test_graph_of_only_external_nodes_is_rejected():
    graph = nx.path_graph(2)
    graph.graph["node_default"] = {"Internal": 0}
    with expect_input_error(ErrorCode.INVALID_TOPOLOGY, mentions="Internal=0"):
        prepare_topology(graph)


@pytest.mark.parametrize("generator", ["tree", "ring", "star", "line", "random"])
@pytest.mark.parametrize("nodes", [1, 2, 9])
def test_every_generator_yields_connected_core(generator, nodes):
    assert (
        len(prepare_topology({"generator": generator, "nodes": nodes}).core.compute_next_hops())
        == nodes
    )


TWO_NODES = {"a": {}, "b": {}}


@pytest.mark.parametrize(
    ("nodes", "edges", "keys", "code", "mentions"),
    [
        (TWO_NODES | {"c": {}}, [("a", "b", {})], "", "invalid_topology", ["'c'", "access"]),
        (TWO_NODES, [("a", "b", {"rate": 100})], "", "invalid_unit", ["'a'", "'b'", "'100'"]),
        (TWO_NODES, [("a", "b", {"delay": 5})], "", "invalid_unit", ["'5'"]),
        ({"a": {"lat": 144.9, "lon": -37.8}}, [], "", "invalid_value", ["'a'", "144.9"]),
        ({"a": {"lat": "north", "lon": 1}}, [], "", "invalid_value", ["'a'", "'north'"]),
        ({}, [], "", "invalid_topology", []),
        (TWO_NODES, [("a", "b", {})], ", origin: A", "unknown_name", ["'A'", "'a'"]),
        (
            TWO_NODES,
            [("a", "b", {})],
            ", attach: nearest",
            "missing_value",
            ["nearest", "latitude"],
        ),
        (TWO_NODES, [("a", "b", {})], ", background: 100%", "conflicting_settings", ["100%"]),
        (
            TWO_NODES,
            [("a", "b", {})],
            ", links: [{between: [b, origin]}]",
            "invalid_topology",
            ["'b'", ": a"],
        ),
        (TWO_NODES, [("a", "b", {})], ", generator: ring", "conflicting_settings", ["generator"]),
    ],
)
def test_invalid_graph_is_rejected_with_location(nodes, edges, keys, code, mentions):
    write_graphml(nodes, edges)
    text = f"network:\n  core:\n    topology: {{path: core.graphml{keys}}}\n"
    with expect_input_error(ErrorCode(code), line=3, mentions=["scenario.yaml", *mentions]):
        edgesim.run(write_file("scenario.yaml", text))


ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


@pytest.mark.parametrize(
    "text", ["", "a,b\n1,2\n", "<html/>", f'<!DOCTYPE g [<!ENTITY e0 "x">{ENTITIES}]><g>&e9;</g>']
)
def test_non_graphml_file_is_rejected(text):
    with expect_input_error(ErrorCode.SYNTAX_ERROR, mentions=["core.graphml", "GraphML"]):
        prepare_topology(write_file("core.graphml", text))


@settings(max_examples=60)
@given(st.data())
def test_corrupt_graphml_loads_or_raises_input_error(data):
    nodes = {"a": {"lat": 1, "lon": 2}, "b": {"label": "B"}}
    text = write_graphml(nodes, [("a", "b", {"rate": "1 Gbps", "delay": "2 ms"})]).read_text()
    start = data.draw(st.integers(0, len(text)))
    patch = data.draw(st.sampled_from(["", "nan", "-", "int", "<", "9" * 400, "é"]))
    path = write_file(
        "core.graphml", text[:start] + patch + text[start + data.draw(st.integers(0, 9)) :]
    )
    try:
        assert prepare_topology(path).core.compute_next_hops()
    except edgesim.InputError as error:
        assert error.key.startswith("network.core.topology")  # noqa: PT017


def test_networkx_graph_is_not_mutated():
    graph = nx.path_graph(3)
    assert prepare_topology(graph).core.names == ["0", "1", "2"]
    assert nx.utils.graphs_equal(graph, nx.path_graph(3))


def test_neighbours_follow_adjacency_count_or_distance():
    def count_neighbours(**keys):
        return [
            len(cells)
            for cells in find_neighbours(create_hexagonal_grid(19, 500), NeighboursConfig(**keys))
        ]

    assert count_neighbours() == [6] * 7 + [3, 4] * 6
    assert count_neighbours(within="500 m") == count_neighbours()
    assert count_neighbours(count=2) == [2] * 19
    assert count_neighbours(within="900 m")[0] == 12
    assert [list(cells) for cells in find_neighbours(np.zeros((2, 2)), NeighboursConfig())] == [
        [1],
        [0],
    ]
    assert [list(cells) for cells in find_neighbours(np.zeros((1, 2)), NeighboursConfig())] == [[]]
