"""The keys of sites, the radio model, mobility and user groups."""

from collections.abc import Collection
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    model_validator,
)

from edgesim.common import units
from edgesim.common.errors import ErrorCode, InputError, quote_value, suggest_choice
from edgesim.config.bandwidth_traces import LinkSection
from edgesim.config.document import expand_group
from edgesim.config.fields import (
    DURATION,
    BitRate,
    ColumnReference,
    Delay,
    Encoding,
    FilteredSection,
    Identifiers,
    Integer,
    Keyword,
    Number,
    Quantity,
    Section,
    Share,
    TableSource,
    TimeOfDay,
    normalize_keyword,
    parse_default,
)

_GRID_NAMES = ("hexagonal", "hex", "grid")
_MOBILITY_MODEL_KEYS = {
    "still": ("home",),
    "waypoint": ("speed", "pause", "area"),
    "commute": ("speed", "home", "work", "leave", "back", "spread", "days"),
    "file": ("path", "columns", "time_format", "encoding"),
}
_MODEL_ALIASES = {"random-waypoint": "waypoint", "commuting": "commute", "static": "still"}


def _normalize_model_name(value: object) -> str:
    name = str(normalize_keyword(str(value)))
    return _MODEL_ALIASES.get(name, name)


def _bound_distance(minimum: str, maximum: str) -> Quantity:
    return Quantity("distance", units.parse_distance, "{!r} m".format, minimum, maximum)


def _bound_frequency(minimum: str, maximum: str) -> Quantity:
    return Quantity("frequency", units.parse_frequency, units.format_frequency, minimum, maximum)


type _Decibels = Annotated[
    float, Quantity("decibels", units.parse_decibels, "{!r} dB".format, "-30 dB", "60 dB")
]
type _Power = Annotated[
    float, Quantity("power", units.parse_power, "{!r} dBm".format, "-30 dBm", "100 dBm")
]
type _SiteDistance = Annotated[float, _bound_distance("10 m", "1000 km")]
type _SpeedRange = Annotated[
    tuple[float, float],
    Quantity("speed", units.parse_speed, "{!r} m/s".format, "0.1 km/h", "1000 km/h", is_range=True),
]
type _PauseRange = Annotated[tuple[int, int], replace(DURATION, maximum="30 d", is_range=True)]
type _Axis = Literal["latitude", "longitude", "x", "y"]


class _ModalSection(FilteredSection):
    """A section in which one key decides which of the other keys apply."""

    def _get_inapplicable_keys(self) -> tuple[Collection[str], str]:
        """Return the keys that do not apply, and the predicate of the error message for one."""
        raise NotImplementedError

    @model_validator(mode="after")
    def _validate_applicable_keys(self) -> Self:
        keys, reason = self._get_inapplicable_keys()
        if given_keys := self.model_fields_set & set(keys):
            raise InputError(f"`{min(given_keys)}` {reason}", ErrorCode.CONFLICTING_SETTINGS)
        return self

    def _list_omitted_keys(self) -> list[str]:
        return [*self._get_inapplicable_keys()[0], *super()._list_omitted_keys()]


class RadioConfig(_ModalSection, LinkSection):
    """The link from a cell to its users. `umi` or `uma` alone is short for `model`.

    Every key except `rate`, `trace` and `delay` requires `model`.
    """

    rate: BitRate = parse_default("200 Mbit/s")
    """The rate that a cell's transfers share. It is unused if `model` is set."""
    delay: Delay = parse_default("0 s")
    """The one-way propagation delay."""
    model: Annotated[Literal["umi", "uma"], BeforeValidator(_normalize_model_name)] | None = None
    """The urban micro or urban macro channel model of 3GPP TR 38.901. The strongest site then
    serves each user, at `bandwidth` × log₂(1 + SINR), and transfers share airtime equally. Without
    a model, the nearest site serves the user at `rate`."""
    frequency: Annotated[float, _bound_frequency("0.5 GHz", "100 GHz")] = parse_default("3.5 GHz")
    """The carrier frequency of all sites."""
    bandwidth: Annotated[float, _bound_frequency("100 kHz", "10 GHz")] = parse_default("100 MHz")
    """The channel bandwidth of all sites."""
    power: _Power | None = None
    """The transmit power plus any antenna gain. By default, 44 dBm for `umi` and 49 dBm for
    `uma`."""
    height: Annotated[float, _bound_distance("2 m", "500 m")] | None = None
    """The antenna height of the sites. By default, 10 m for `umi` and 25 m for `uma`. Users are at
    1.5 m."""
    noise_figure: _Decibels = parse_default("9 dB")
    """The receiver's noise above thermal noise of −174 dBm/Hz."""
    interference: Share = 0.25
    """The fraction of the other sites' received power that interferes. At 1, all of them transmit
    continuously."""
    min_sinr: _Decibels = parse_default("-10 dB")
    """The lower clamp on the SINR, which sets the lowest rate (14 Mbit/s by default)."""
    max_sinr: _Decibels = parse_default("30 dB")
    """The upper clamp on the SINR, which sets the highest rate (997 Mbit/s by default)."""
    sight: Keyword[Literal["random", "always", "never"]] = "random"
    """Whether a user has a line of sight to a site. `random` draws it with the model's probability
    at that distance."""
    shadowing: bool = True
    """Whether to add log-normal shadowing. Its σ is 4 dB with a line of sight, and otherwise
    7.82 dB for `umi` and 6 dB for `uma`."""
    correlation: Annotated[float, _bound_distance("1 m", "10 km")] | None = None
    """The distance at which spatial autocorrelation falls to 1/e. It replaces all of the standard's
    values: 50 m for the line of sight, and for shadowing with and without one, 10 m and 13 m
    (`umi`) or 37 m and 50 m (`uma`)."""

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        return {"model": value} if str(value).lower() in ("umi", "uma") else value

    @model_validator(mode="after")
    def _validate_sinr_range(self) -> Self:
        if self.min_sinr > self.max_sinr:
            raise InputError(
                f"min_sinr ({self.min_sinr:g} dB) exceeds max_sinr ({self.max_sinr:g} dB). "
                "Swap them.",
                ErrorCode.CONFLICTING_SETTINGS,
            )
        return self

    def _get_inapplicable_keys(self) -> tuple[Collection[str], str]:
        if self.model:
            return ["trace"], "cannot be combined with `model`, which sets each user's rate."
        model_keys = set(RadioConfig.model_fields) - {"rate", "trace", "delay"}
        return model_keys, "requires `model: umi` or `model: uma`."


class SitesConfig(_ModalSection):
    """The positions of the cells. `hexagonal` selects a grid, and a path is short for `path`."""

    path: TableSource | None = None
    """A table with the columns `latitude` and `longitude`, or `x` and `y` in metres east and north,
    and optionally `site`, the cell's name. Its rows set the number of cells. By default, the sites
    form a hexagonal grid."""
    columns: dict[Literal["site"] | _Axis, ColumnReference] = {}
    """The table's own names for these columns, as in `{site: NAME, latitude: 3}`. Common names such
    as `lat`, `lon`, `lng`, `easting`, `id` and `name` are recognised. Requires `path`."""
    encoding: Encoding | None = None
    """The table's text encoding, such as `cp1252`. By default, UTF-8. Requires `path`."""
    spacing: _SiteDistance = parse_default("500 m")
    """The distance between adjacent sites of the grid. Cell 0 is at (0, 0), and each ring is
    numbered anticlockwise from the east. It cannot be combined with `path`."""
    radius: _SiteDistance | None = None
    """The maximum distance of a user from a site. By default, a hexagon's circumradius, or for a
    table, the 90th percentile of the distances from a site to its nearest neighbour."""
    reach: _SiteDistance | None = None
    """The maximum distance at which a site takes over users from a failed one. By default, the
    larger of 1 km and 3 × `radius`."""

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        if isinstance(value, SitesConfig):
            return value
        keys = dict(value) if isinstance(value, dict) else {"path": value}
        if isinstance(keys.get("path"), str) and keys["path"].lower() in _GRID_NAMES:
            del keys["path"]
        return keys

    def _get_inapplicable_keys(self) -> tuple[Collection[str], str]:
        if self.path is None:
            return ["columns", "encoding"], "requires a `path`."
        return ["spacing"], "applies to a grid, but `path` gives the positions. Remove one."


class MobilityConfig(_ModalSection):
    """A mobility model. A model's name is short for `model`, and a path is short for `path`.

    Each description starts with the models to which its key applies.
    """

    default_speeds: ClassVar[dict[str, tuple[float, float]]] = {  # In m/s.
        "waypoint": (3 / 3.6, 6 / 3.6),
        "commute": (15 / 3.6, 45 / 3.6),
    }
    model: Literal["still", "waypoint", "commute", "file"] = "waypoint"
    """Stationary users, the random waypoint model, daily trips between home and work, or recorded
    tracks. With `path`, the default is `file`."""
    speed: _SpeedRange | None = None
    """`waypoint`: drawn for each leg, from 3 to 6 km/h by default. `commute`: drawn for each user,
    from 15 to 45 km/h by default; a trip is a straight line and takes at most 8 h."""
    pause: _PauseRange = parse_default("0 s")
    """`waypoint`: the stop at each waypoint, drawn for each leg."""
    area: Identifiers | None = None
    """`waypoint`: the cells or cell groups within whose `radius` waypoints are uniformly
    distributed. By default, all cells."""
    home: Identifiers | None = None
    """`still`, `commute`: the cells or cell groups where users live. By default, each user lives in
    the cell that the workload assigns."""
    work: Identifiers | None = None
    """`commute`: the cells or cell groups of the workplaces, of which each user has one. By
    default, any cell, with the weight exp(−its distance from the centre / the mean distance)."""
    leave: TimeOfDay = parse_default("8:00")
    """`commute`: the mean time of departure from home."""
    back: TimeOfDay = parse_default("17:00")
    """`commute`: the mean time of departure from work. For a night shift, set it before `leave`."""
    spread: Annotated[int, replace(DURATION, maximum="6 h")] = parse_default("1 h")
    """`commute`: each departure is earlier or later than the mean by up to this much."""
    days: Integer = Field(default=5, ge=1, le=7)
    """`commute`: the number of working days in a week, starting on Monday."""
    path: TableSource | None = None
    """`file`: a table with the columns `time` and `user`, and a position in the coordinate system
    of the sites. Positions are interpolated linearly."""
    columns: dict[Literal["time", "user"] | _Axis, ColumnReference] = {}
    """`file`: the table's own names for these columns."""
    encoding: Encoding | None = None
    """`file`: the table's text encoding, such as `cp1252`. By default, UTF-8."""
    time_format: str | None = None
    """`file`: `s`, `ms`, `us` or `ns` for numeric times, or a `strptime` pattern for dates. By
    default, it is inferred."""

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        if isinstance(value, MobilityConfig):
            return value
        keys = dict(value) if isinstance(value, dict) else {"model": value}
        model = keys.pop("model", None)
        model = keys.pop("kind", None) if model is None else model
        if model is None:
            model = "waypoint" if keys.get("path") is None else "file"
        elif not isinstance(model, str) or "." in model:
            model, keys = "file", {"path": model} | keys
        if (name := _normalize_model_name(model)) not in _MOBILITY_MODEL_KEYS:
            raise InputError(
                f"unknown mobility model {quote_value(model)}. "
                + suggest_choice(name, _MOBILITY_MODEL_KEYS),
                ErrorCode.UNKNOWN_NAME,
            )
        if name == "file" and keys.get("path") is None:
            raise InputError(
                "model `file` requires a `path` to a table of time, user and position.",
                ErrorCode.MISSING_VALUE,
            )
        return keys | {"model": name}

    def _get_inapplicable_keys(self) -> tuple[Collection[str], str]:
        model_keys = ("model", *_MOBILITY_MODEL_KEYS[self.model])
        reason = f"does not apply to model {self.model}, whose keys are: {', '.join(model_keys)}."
        return set(MobilityConfig.model_fields) - set(model_keys), reason


class UserGroupConfig(Section):
    """A group of users. A share is short for `share`, and a column name is short for `column`."""

    share: Share | None = None
    """The fraction of users that is drawn at random into this group, out of those that no `column`
    assigns. By default, groups without a share divide the remainder equally."""
    column: str | None = None
    """For a trace: the column of the user table or of the trace whose first value for a user
    decides its membership. A user joins the first group that matches."""
    values: Identifiers | None = None
    """The values of `column` that select this group. By default, each distinct value forms a group
    of that name, up to 1,000."""
    movement: MobilityConfig | None = None
    """The mobility model of the members. By default, the scenario's `movement`."""
    activity: Number = Field(default=1, ge=1e-6, le=1e6)
    """The members' request rate relative to other users. The total rate is unchanged. Synthetic
    workloads only."""
    tastes: Keyword[Literal["shared", "own"]] = "shared"
    """`own` gives the group a separate assignment of popularity ranks to items. `zipf` and
    `preference` only."""

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        if value is None or isinstance(value, dict | UserGroupConfig):
            return value or {}
        return expand_group(value)

    @model_validator(mode="after")
    def _validate_membership_rule(self) -> Self:
        if self.column is not None and self.share is not None:
            raise InputError(
                "`share` and `column` both select the members. Remove one.",
                ErrorCode.CONFLICTING_SETTINGS,
            )
        if self.column is None and self.values is not None:
            raise InputError("`values` requires a `column`.", ErrorCode.MISSING_VALUE)
        return self
