"""Loads a networkx graph from a GraphML file, or generates one."""

import warnings
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import networkx as nx

from edgesim.common.errors import ErrorCode, InputError
from edgesim.config.network import MAX_NODES, TopologyConfig

MAX_BYTES = 20_000_000
MAX_LINKS = 100_000
_DEFAULT_NODE_COUNT = 7
# networkx barely validates GraphML, so a missing element can raise any of these.
_PARSE_ERRORS = (
    ParseError,
    nx.NetworkXError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
)


def _read_graphml(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(
                f"{path} exceeds the GraphML size limit of 20 MB.", ErrorCode.LIMIT_EXCEEDED
            )
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            return nx.read_graphml(file)
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error.strerror}.",
            ErrorCode.FILE_NOT_FOUND
            if isinstance(error, FileNotFoundError)
            else ErrorCode.UNREADABLE_FILE,
        ) from None
    except InputError:
        raise
    except _PARSE_ERRORS as error:
        raise InputError(
            f"{path} is not valid GraphML: {error}. networkx can convert other formats to it.",
            ErrorCode.SYNTAX_ERROR,
        ) from None


def _generate_graph(settings: TopologyConfig, seed: int) -> Any:
    node_count = settings.nodes or _DEFAULT_NODE_COUNT
    match settings.generator:
        case "tree":
            return nx.full_rary_tree(settings.branching or 2, node_count)
        case "ring":
            return nx.cycle_graph(node_count)
        case "star":
            return nx.star_graph(node_count - 1)
        case "random" if node_count > 2:
            return nx.barabasi_albert_graph(node_count, 2, seed)
        case _:
            return nx.path_graph(node_count)


def load_graph(settings: TopologyConfig, seed: int) -> Any:
    if settings.generator:
        return _generate_graph(settings, seed)
    graph = _read_graphml(settings.path) if isinstance(settings.path, Path) else settings.path
    assert graph is not None
    if not len(graph):
        raise InputError("the graph has no nodes.", ErrorCode.INVALID_TOPOLOGY)
    if len(graph) > MAX_NODES or graph.number_of_edges() > MAX_LINKS:
        raise InputError(
            f"the graph has {len(graph):,} nodes and {graph.number_of_edges():,} links, but the "
            f"limits are {MAX_NODES:,} and {MAX_LINKS:,}.",
            ErrorCode.LIMIT_EXCEEDED,
        )
    return graph
