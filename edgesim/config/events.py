"""The kinds of event that a scenario can schedule."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from edgesim.common import units
from edgesim.common.errors import ErrorCode, InputError
from edgesim.config.areas import CircleConfig
from edgesim.config.fields import (
    CacheSize,
    Duration,
    Identifier,
    Identifiers,
    Integer,
    ItemSize,
    Number,
    PositiveDuration,
    Quantity,
    RequestRate,
    Section,
    normalize_keyword,
)
from edgesim.config.network import LinkEndpoints


def parse_rate_or_zero(value: object) -> float:
    """Return a bit rate in bit/s. Unlike elsewhere, 0 is valid, and denotes a failed link."""
    is_zero = re.fullmatch(r"0(\.0*)?\s*([a-z]+(/s|ps))?", str(value).strip(), re.IGNORECASE)
    return 0.0 if is_zero else units.parse_bit_rate(value)


type _RateOrFailure = Annotated[
    float, Quantity("bit rate or 0", parse_rate_or_zero, units.format_bit_rate)
]


class EventConfig(Section):
    """The keys of every event, and the properties by which other layers handle any kind."""

    is_instant: ClassVar[bool] = False  # Whether it has no duration.
    can_fail_links: ClassVar[bool] = False  # Whether `new_link_rate` can be 0.

    kind: str
    """The kind of event."""
    at: Duration
    """The start time, measured from the start of the run, warm-up included. It must precede the end
    of the run."""
    duration_ns: PositiveDuration | None = Field(default=None, alias="for")
    """The duration. By default, until the end of the run."""
    cell: Identifiers | None = None
    """The affected cells or cell groups. By default, all cells."""

    @property
    def targets_core(self) -> bool:
        """Whether it acts on core nodes or links. If so, an omitted `cell` selects no cell."""
        return False

    @property
    def new_link_rate(self) -> float | None:
        """The rate in bit/s that it gives its links: 0 for a failure, and None for no change."""
        return None

    @property
    def new_capacity(self) -> units.Capacity | None:
        """The capacity that it gives its caches, or None for no change."""
        return None


class OutageEvent(EventConfig):
    """The cells serve no users or neighbours, and their caches keep their contents.

    On a map, their users move to working cells within `network.sites.reach`.
    """

    can_fail_links = True
    kind: Literal["outage"]

    @property
    def new_link_rate(self) -> float:
        return 0.0


class BackhaulEvent(EventConfig):
    """The backhaul links of the cells change rate, or fail."""

    can_fail_links = True
    kind: Literal["backhaul"]
    rate: _RateOrFailure = 0.0
    """The new rate. 0 fails the links."""

    @property
    def new_link_rate(self) -> float:
        return self.rate


class LinkEvent(EventConfig):
    """A core link changes rate, or fails. `cell` is not allowed."""

    can_fail_links = True
    kind: Literal["link"]
    between: LinkEndpoints | None = None
    """The nodes at the ends of the link, as in `[DE, NL]` or `[DE, origin]`. By default, all links
    to the origin."""
    rate: _RateOrFailure = 0.0
    """The new rate. 0 fails the link."""

    @property
    def targets_core(self) -> bool:
        return True

    @property
    def new_link_rate(self) -> float:
        return self.rate

    @model_validator(mode="after")
    def _validate_no_cell(self) -> Self:
        if self.cell:
            raise InputError(
                "kind `link` applies to core links and takes no `cell`. Use kind: backhaul.",
                ErrorCode.CONFLICTING_SETTINGS,
            )
        return self


class CacheEvent(EventConfig):
    node: Identifiers | None = None
    """The core nodes whose caches are affected. If it is set, omitting `cell` selects no cell."""

    @property
    def targets_core(self) -> bool:
        return bool(self.node)


class WipeEvent(CacheEvent):
    """The caches lose their contents and eviction state. `for` is not allowed.

    Predictors keep their state, and their plans are prefetched again.
    """

    is_instant = True
    kind: Literal["wipe"]

    @model_validator(mode="after")
    def _validate_no_duration(self) -> Self:
        if self.duration_ns:
            raise InputError(
                "a wipe is instantaneous. Remove `for`, or add an outage.",
                ErrorCode.CONFLICTING_SETTINGS,
            )
        return self


class ResizeEvent(CacheEvent):
    """The caches change capacity.

    An eviction policy evicts what no longer fits, and a prefetch plan keeps its first items.
    """

    kind: Literal["resize"]
    cache: CacheSize
    """The new capacity of each cache."""

    @property
    def new_capacity(self) -> units.Capacity:
        return self.cache


class DemandEvent(EventConfig, CircleConfig):
    """An event that adds requests in an area."""

    rate: RequestRate | None = Field(default=None, le=1e7)
    """The total request rate of visitors: additional stationary users in the event's cells.
    `workload.scale` does not apply to it."""
    visitors: Integer | None = Field(default=None, ge=1, le=1_000_000)
    """The number of visitors, who are spread evenly over the cells. By default, 1,000, rounded up
    to a multiple of the number of cells."""


class SurgeEvent(DemandEvent):
    """Additional requests in an area, distributed like the overall demand.

    Set either `factor` or `rate`. `visitors` requires `rate`.
    """

    kind: Literal["surge"]
    factor: Number | None = Field(default=None, ge=1, le=1000)
    """Multiplies the request rate of the users in the area. By default, 3, unless `rate` is set."""

    @model_validator(mode="after")
    def _validate_intensity(self) -> Self:
        if self.factor is not None and self.rate is not None:
            raise InputError(
                "a surge takes either a `factor` or a `rate`. Remove one.",
                ErrorCode.CONFLICTING_SETTINGS,
            )
        if self.visitors and self.rate is None:
            raise InputError(
                "`visitors` requires a `rate`. A `factor` scales the users already in the area.",
                ErrorCode.MISSING_VALUE,
            )
        return self


class FlashCrowdEvent(DemandEvent):
    """Visitors' requests for a single item, which is new unless `item` or `rank` is set.

    `rate` defaults to the workload's mean rate × the area's fraction of the cells.
    """

    kind: Literal["flash-crowd"]
    item: Identifier | None = None
    """The id of an existing item."""
    rank: Integer | None = Field(default=None, ge=1)
    """The popularity rank, from 1, of an existing item at the time `at`."""
    size: ItemSize | None = None
    """The size of a new item, which predictors know of from `at`. By default, `workload.size`."""
    half_life: PositiveDuration | None = None
    """The time in which the rate halves. By default, the rate is constant."""

    @model_validator(mode="after")
    def _validate_item_selection(self) -> Self:
        if sum(key is not None for key in (self.item, self.rank, self.size)) > 1:
            raise InputError(
                "`item` and `rank` select an existing item, and `size` creates a new one. "
                "Set only one of them.",
                ErrorCode.CONFLICTING_SETTINGS,
            )
        return self


_EventUnion = (
    BackhaulEvent | LinkEvent | OutageEvent | WipeEvent | ResizeEvent | SurgeEvent | FlashCrowdEvent
)

# By the value of `kind`. Each needs a row in `report.text.event_descriptions.EVENT_DESCRIBERS`
# and, unless it is a `DemandEvent`, one in `model.network.event_handlers.EVENT_HANDLERS`.
EVENT_KINDS: dict[str, type[EventConfig]] = {
    get_args(event_class.model_fields["kind"].annotation)[0]: event_class
    for event_class in get_args(_EventUnion)
}


def _normalize_kind(keys: Any) -> Any:
    if not isinstance(keys, dict) or "kind" not in keys:
        return keys
    return keys | {"kind": normalize_keyword(str(keys["kind"]))}


AnyEvent = Annotated[_EventUnion, Field(discriminator="kind"), BeforeValidator(_normalize_kind)]
