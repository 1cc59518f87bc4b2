"""The keys under `network`."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import Field, PlainSerializer, PlainValidator, ValidationInfo, model_validator
lazy import networkx as nx

from edgesim.common import units
from edgesim.common.errors import ErrorCode, InputError
from edgesim.config.areas import AreaConfig, Distance
from edgesim.config.bandwidth_traces import LinkSection
from edgesim.config.fields import (
    BitRate,
    CacheSize,
    CopyRule,
    Delay,
    EvictionConfig,
    Identifier,
    Identifiers,
    Integer,
    Keyword,
    Quantity,
    Section,
    TypeName,
    normalize_keyword,
    parse_default,
    resolve_input_path,
)
from edgesim.config.geography import RadioConfig, SitesConfig

MAX_CELLS = 50_000
MAX_NODES = 10_000
MAX_NEIGHBOURS = 100

type _GeneratorName = Literal["tree", "ring", "star", "line", "random"]


class BackgroundLoad(NamedTuple):
    """A link's background load, as a fraction of its rate or as an absolute rate."""

    share: float = 0.0
    bits_per_second: float = 0.0

    def __str__(self) -> str:
        if self.bits_per_second:
            return units.format_bit_rate(self.bits_per_second)
        return f"{100 * self.share:.15g}%"


def _parse_background(value: object) -> BackgroundLoad:
    expected = "a percentage of the link's rate, such as 30%, nor a bit rate, such as '200 Mbit/s'"
    return BackgroundLoad(*units.parse_share_or_amount(value, units.parse_bit_rate, expected))


def _resolve_graph(value: object, info: ValidationInfo) -> Any:
    is_graph = not isinstance(value, str | Path) and isinstance(value, nx.Graph)
    return value if is_graph else resolve_input_path(value, info)


def _format_graph(graph: object) -> str:
    return str(graph) if isinstance(graph, Path) else "(a graph)"


type _Background = Annotated[
    BackgroundLoad, Quantity("percentage or bit rate", _parse_background, str)
]
type _GraphSource = Annotated[
    Any, PlainValidator(_resolve_graph), PlainSerializer(_format_graph), TypeName("path")
]
type LinkEndpoints = Annotated[list[Identifier], Field(min_length=2, max_length=2)]


class BackhaulConfig(LinkSection):
    """The link from the core to each cell."""

    rate: BitRate = parse_default("1 Gbit/s")
    """The rate that the link's transfers share."""
    delay: Delay = parse_default("5 ms")
    """The one-way propagation delay."""
    background: _Background = parse_default(0)
    """Constant traffic besides the simulated requests. It reduces the available rate and counts in
    `utilisation`, but in no byte count or measured rate."""


class LinkOverrides(LinkSection):
    """Overrides for a link. An omitted key keeps its value."""

    rate: BitRate | None = None
    """The link's rate."""
    delay: Delay | None = None
    """The link's one-way propagation delay."""
    background: _Background | None = None
    """The link's background load."""


class RadioOverrides(LinkSection):
    """Overrides for a cell's radio link. An omitted key keeps its value."""

    rate: BitRate | None = None
    """The link's rate. It applies only without a radio model."""
    delay: Delay | None = None
    """The link's one-way propagation delay."""


class CoreLinkOverrides(LinkOverrides):
    """Overrides for one link of the core graph. An omitted key keeps its value."""

    between: LinkEndpoints
    """The nodes at the two ends of the link."""


class TopologyConfig(Section):
    """The graph of the core. A generator's name is short for `generator`, and a path for `path`."""

    path: _GraphSource | None = None
    """A GraphML file of up to 20 MB, or from Python a networkx graph, with up to 10,000 nodes and
    100,000 links. Exactly one of `path` and `generator` is required."""
    generator: Keyword[_GeneratorName] | None = None
    """The shape of a generated graph, whose nodes are numbered from 0, the root or hub. `random` is
    a Barabási–Albert graph with two links for each new node, drawn from `seed`."""
    nodes: Integer | None = Field(default=None, ge=1, le=MAX_NODES)
    """The number of nodes of a generated graph. By default, 7."""
    branching: Integer | None = Field(default=None, ge=1, le=MAX_NODES)
    """The number of children of each inner node of a `tree`. By default, 2."""
    rate: BitRate = parse_default("10 Gbit/s")
    """The rate, in each direction, of links for which the graph gives none."""
    delay: Delay = parse_default("2 ms")
    """The one-way delay of links for which the graph gives neither a delay nor coordinates."""
    background: _Background = parse_default(0)
    """The background load on every link of the graph."""
    links: list[CoreLinkOverrides] = Field(default=[], max_length=MAX_NODES)
    """Overrides for single links, as in `[{between: [DE, NL], rate: 100 Gbit/s}]`."""
    origin: Identifiers | None = None
    """The nodes that have a link to the origin, with the `rate`, `delay` and `background` of
    `network.core`. By default, node 0 of a generated graph, and otherwise the operator's node with
    the most links."""
    attach: Keyword[Literal["nearest", "spread"]] | None = None
    """How cells are assigned to `access` nodes: by distance, or in equal groups, which are
    contiguous on a map and otherwise consecutive. By default, `nearest` if all sites lie within the
    nodes' range of latitude and longitude."""
    access: Identifiers | None = None
    """The nodes to which cells may attach. By default, the leaves of a tree, star or line, and
    otherwise all of the operator's nodes."""

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        keys = dict(value) if isinstance(value, dict) else {"path": value}
        name = keys.get("path")
        if isinstance(name, str) and normalize_keyword(name) in get_args(_GeneratorName.__value__):
            keys.setdefault("generator", keys.pop("path"))  # --set may have set `generator`.
        return keys

    @model_validator(mode="after")
    def _validate_graph_source(self) -> Self:
        if (self.path is None) == (self.generator is None):
            raise InputError(
                "set either the `path` of a GraphML file or a `generator`, such as ring.",
                ErrorCode.CONFLICTING_SETTINGS if self.generator else ErrorCode.MISSING_VALUE,
            )
        if self.path is not None and self.nodes:
            raise InputError(
                "`nodes` applies only to a generator, but `path` gives the graph. Remove `nodes`.",
                ErrorCode.CONFLICTING_SETTINGS,
            )
        if self.branching and self.generator != "tree":
            raise InputError(
                "`branching` applies only to `generator: tree`. Remove it.",
                ErrorCode.CONFLICTING_SETTINGS,
            )
        return self


class CoreConfig(LinkSection):
    """The core network: its link to the origin, its caches and its graph."""

    rate: BitRate = parse_default("10 Gbit/s")
    """The rate of each link from the origin to the core."""
    delay: Delay = parse_default("20 ms")
    """The one-way propagation delay of each link from the origin to the core."""
    background: _Background = parse_default(0)
    """The background load on each link from the origin to the core."""
    cache: CacheSize = parse_default(0)
    """The capacity of the cache at each of the operator's nodes."""
    aggregation_cache: CacheSize | None = None
    """Overrides `cache` at the aggregation nodes, which are those without a link to the origin."""
    caches: dict[Identifier, CacheSize] = {}
    """Capacities by node name, which override `cache` and `aggregation_cache`."""
    policy: EvictionConfig = parse_default("lru")
    """The eviction policy of all core caches."""
    topology: TopologyConfig | None = None
    """The graph of the core. By default, it is a single node named `core`."""


class NeighboursConfig(Section):
    """Cooperation between cells. `true` selects the defaults, and an integer is short for `count`.

    Without `count` and `within`, two cells are neighbours if no third site among the nearest twelve
    lies in the circle that has them as its diameter.
    """

    count: Integer | None = Field(default=None, ge=0, le=MAX_NEIGHBOURS)
    """The number of nearest cells that are a cell's neighbours."""
    within: Distance | None = None
    """The maximum distance of a neighbour. It may be combined with `count`."""
    rate: BitRate = parse_default("1 Gbit/s")
    """The rate of the single link over which a cell receives from all its neighbours."""
    delay: Delay = parse_default("2 ms")
    """The one-way propagation delay of that link."""

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        if isinstance(value, bool):
            return {} if value else {"count": 0}
        return {"count": value} if isinstance(value, int) else value


class CellGroupConfig(AreaConfig):
    """A named set of cells, with overrides of their settings. `cells` or `near` is required."""

    cache: CacheSize | None = None
    """The cache capacity of each cell. Either all cells count items, or all count bytes."""
    radio: RadioOverrides = RadioOverrides()
    """Overrides of `network.radio`."""
    backhaul: LinkOverrides = LinkOverrides()
    """Overrides of `network.backhaul`."""
    node: Identifier | None = None
    """The core node to which the cells' backhaul links attach."""


class NetworkConfig(Section):
    """The cells, links and caches."""

    cells: Integer | None = Field(default=None, ge=1, le=MAX_CELLS)
    """The number of cells; 7 by default. A trace that names its cells, or a table of sites, sets
    the number instead. With `workload.load`, it selects the first cells of the series."""
    sites: SitesConfig | None = None
    """The positions of the cells."""
    cache: CacheSize = parse_default("5%")
    """The cache capacity of each cell."""
    radio: RadioConfig = RadioConfig()
    """The link from each cell to its users, or a radio model."""
    backhaul: BackhaulConfig = BackhaulConfig()
    """The link from the core to each cell."""
    core: CoreConfig = CoreConfig()
    """The link from the origin to the core, the core's caches and its graph."""
    neighbours: NeighboursConfig | None = None
    """Lets a cell fetch a missing item from a neighbour that has it, instead of from the core. This
    applies to prefetches too."""
    cell_groups: dict[Identifier, CellGroupConfig] = {}
    """Named sets of cells with their own caches and links. Events and mobility models can refer to
    them by name. Where groups overlap, the later one takes precedence."""
    copies: CopyRule = "everywhere"
    """The caches on the return path that are offered an item: all of them, only the next one below
    the cache that served it (`down`), or each independently with this probability."""
    collapse_requests: bool = True
    """Whether a request waits for a fetch of its item that is in flight, as in Varnish. If false,
    it misses and fetches the item again, as in nginx without `proxy_cache_lock`."""
    max_backlog: Delay = parse_default("10 min")
    """A run stops as `overloaded` when a link has more than this much queued work in more than
    1,000 transfers."""
