"""The keys that all generated workloads share: the volume of demand, and its shape."""

import math
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import Field, PlainSerializer, PlainValidator, model_validator

from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.config.fields import (
    BIT_RATE,
    FilteredSection,
    Number,
    RequestRate,
    Share,
    TimeOfDay,
    TypeName,
    normalize_keyword,
    parse_default,
)

# A scenario sets at most one of these.
RATE_KEYS = ("rate", "rate_per_user", "offered_rate", "busy_hour_rate")
# Relative loads by hour from midnight. They are illustrative, and not measurements.
DAILY_PROFILES = {
    "evening": (
        *(60, 42, 30, 24, 20, 22, 30, 44, 54, 58, 61, 64),
        *(68, 68, 67, 68, 72, 77, 83, 90, 96, 100, 94, 78),
    ),
    "office": (
        *(14, 11, 10, 10, 10, 12, 20, 42, 72, 90, 96, 98),
        *(100, 98, 96, 93, 86, 72, 52, 38, 30, 26, 22, 18),
    ),
}
_MAX_PROFILE_STEPS = 1440


def _parse_daily_profile(value: object) -> str | list[float]:
    if isinstance(value, str) and (name := normalize_keyword(value)) in DAILY_PROFILES:
        return str(name)
    if not isinstance(value, list | tuple):
        raise InputError(
            f"{quote_value(value)} must be {' or '.join(DAILY_PROFILES)}, or a list of relative "
            "loads from midnight on, such as one for each hour."
        )
    for load in value:
        if isinstance(load, bool) or not (isinstance(load, int | float) and 0 <= load < math.inf):
            raise InputError(f"the load {quote_value(load)} must be a number of 0 or more.")
    if not any(value):
        raise InputError(f"{quote_value(value)} has no load above 0. Add one.")
    if _MAX_PROFILE_STEPS % len(value):
        raise InputError(
            f"{len(value):,} loads do not divide a day into whole minutes. List 24 for hours."
        )
    return [float(load) for load in value]


type _DailyProfile = Annotated[
    Any,
    PlainValidator(_parse_daily_profile),
    PlainSerializer(lambda profile: profile),
    TypeName("`evening`, `office` or a list of numbers"),
]
type _OfferedRate = Annotated[float, replace(BIT_RATE, maximum="1000 Tbit/s")]


class DemandConfig(FilteredSection):
    rate_per_user: RequestRate | None = None
    """The mean request rate of one user, as in `2/h`, instead of `rate`. The total rate is then
    proportional to `users`. With `--set` or a sweep, any of the rates replaces the others."""
    offered_rate: _OfferedRate | None = None
    """The mean bit rate that all cells' users request together, as in `20 Gbit/s`, instead of
    `rate`."""
    busy_hour_rate: _OfferedRate | None = None
    """Like `offered_rate`, but in the busiest hour of `daily_profile`."""
    daily_profile: _DailyProfile = None
    """The relative loads of equal parts of a day, from midnight on. Their mean gives the rate."""
    start_time: TimeOfDay = parse_default("0:00")
    """The time of day at which the run starts. It requires `daily_profile`."""
    cell_spread: Number = Field(default=0, ge=0, le=2)
    """The σ of the log-normal factors on the cells' rates. They keep the total, and are the same in
    every replication."""
    uncacheable: Share = 0
    """The share of requests, and so of bytes, that no cache may store or serve."""

    @model_validator(mode="after")
    def _validate_demand_keys(self) -> Self:
        rate_keys = [key for key in RATE_KEYS if key in self.model_fields_set]
        if len(rate_keys) > 1:
            raise InputError(
                f"both `{rate_keys[0]}` and `{rate_keys[1]}` are set. Remove one of them.",
                ErrorCode.CONFLICTING_SETTINGS,
            )
        for key in ("busy_hour_rate", "start_time"):
            if getattr(self, key) and not self.daily_profile:
                raise InputError(
                    f"`{key}` requires `daily_profile`. Set it, as in `daily_profile: evening`.",
                    ErrorCode.MISSING_VALUE,
                )
        if getattr(self, "load", None) and (self.daily_profile or self.cell_spread):
            raise InputError(
                "`load` sets each cell's rate over time. Remove `daily_profile` and `cell_spread`.",
                ErrorCode.CONFLICTING_SETTINGS,
            )
        return self

    def _list_omitted_keys(self) -> list[str]:
        used_key = next((key for key in RATE_KEYS[1:] if getattr(self, key)), "rate")
        return [key for key in RATE_KEYS if key != used_key]

    @property
    def daily_loads(self) -> tuple[float, ...]:
        profile = self.daily_profile or [1]
        return DAILY_PROFILES[profile] if isinstance(profile, str) else tuple(profile)

    @property
    def offered_rate_key(self) -> str | None:
        """The key that states the demand in bit/s, if one does."""
        return next((key for key in RATE_KEYS[2:] if getattr(self, key)), None)
