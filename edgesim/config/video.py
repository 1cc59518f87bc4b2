"""The keys under `video`."""

import itertools
import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    model_validator,
)

from edgesim.common import units
from edgesim.common.errors import ErrorCode, InputError
from edgesim.config.fields import (
    DURATION,
    BitRate,
    FilteredSection,
    Integer,
    Keyword,
    Number,
    PluginConfig,
    Quantity,
    Section,
    TypeName,
    parse_default,
    resolve_input_path,
    wrap_in_list,
)

DEFAULT_LADDER_BPS = (0.4e6, 1e6, 2.5e6, 5e6)
DEFAULT_SEGMENT_NS = 4 * units.SECOND
DEFAULT_DURATION_NS = 10 * units.MINUTE
DEFAULT_LIVE_SEGMENTS = 3
MAX_DURATION_NS = 30 * units.DAY
MAX_BITRATE_BPS = 1e11
MAX_QUALITIES = 32  # As many as a segment's key can hold.
SEGMENT_DURATION = replace(DURATION, minimum="100 ms", maximum="10 min")

type _Span = Annotated[int, replace(DURATION, minimum="1 ms", maximum="30 d")]
type PrefetchCount = Annotated[Integer, Field(ge=0, le=100)]


def validate_ladder(ladder_bps: list[float]) -> list[float]:
    """Return `ladder_bps`, or raise `InputError` if it is not a ladder of ascending bit rates."""
    if not ladder_bps:
        raise InputError(
            "the ladder [] is empty. List its bit rates, as in [1 Mbit/s, 3 Mbit/s].",
            ErrorCode.MISSING_VALUE,
        )
    if len(ladder_bps) > MAX_QUALITIES:
        raise InputError(
            f"the ladder has {len(ladder_bps):,} bit rates, and the limit is {MAX_QUALITIES}.",
            ErrorCode.LIMIT_EXCEEDED,
        )
    if max(ladder_bps) > MAX_BITRATE_BPS:
        raise InputError(
            f"the bit rate {units.format_bit_rate(max(ladder_bps))} exceeds the limit of "
            f"{units.format_bit_rate(MAX_BITRATE_BPS)}.",
            ErrorCode.LIMIT_EXCEEDED,
        )
    for lower_bps, higher_bps in itertools.pairwise(ladder_bps):
        if higher_bps <= lower_bps:
            raise InputError(
                f"the ladder has {units.format_bit_rate(higher_bps)} after "
                f"{units.format_bit_rate(lower_bps)}. List distinct bit rates in ascending order."
            )
    return ladder_bps


class WatchAmount(NamedTuple):
    """A watch time, as a fraction of the video's duration or in nanoseconds."""

    share: float = 0.0
    duration_ns: int = 0

    def __str__(self) -> str:
        return (
            f"{100 * self.share:.15g}%" if self.share else units.format_duration(self.duration_ns)
        )


def _parse_watch_amount(value: object) -> WatchAmount:
    expected = "a percentage of the video up to 100%, such as 22%, nor a duration, such as '30 s'"
    return WatchAmount(*units.parse_share_or_amount(value, units.parse_duration, expected))


class WatchTimeConfig(Section):
    """The distribution of the time that a viewer watches, which is truncated at the video's end.

    A single value is the time of every viewer.
    """

    mean: Annotated[WatchAmount, Quantity("duration or percentage", _parse_watch_amount, str)]
    """The mean before truncation, as in `30 s`, or as a percentage of each video's duration."""
    distribution: Keyword[Literal["exponential", "log-normal", "fixed"]] = "exponential"
    """The distribution's shape."""
    spread: Number = Field(default=1, gt=0, le=5)
    """The σ of `log-normal`."""

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"mean": value, "distribution": "fixed"}


class QualityScoreConfig(Section):
    """The weights of `qoe_score`, in which a segment played at 1 Mbit/s gains one point."""

    switch: Number = Field(default=1, ge=0)
    """The points lost per Mbit/s of change between consecutive segments."""
    rebuffer: Number = Field(default=4.3, ge=0)
    """The points lost per second of stall."""
    startup: Number = Field(default=4.3, ge=0)
    """The points lost per second of start-up delay."""


class BitrateRuleEntry(PluginConfig):
    """A bitrate rule. A single value is short for `use`, and other keys are its settings."""


class VideoConfig(FilteredSection):
    """Videos and their players. `true` selects the defaults; a path is short for `manifest`."""

    manifest: (
        Annotated[Path, PlainValidator(resolve_input_path), PlainSerializer(str), TypeName("path")]
        | None
    ) = None
    """A JSON file with the ladder, the segment duration and each segment's sizes, as the simulator
    Sabre reads it. It describes every video, and replaces `ladder` and `segment`."""
    ladder: Annotated[
        list[BitRate], BeforeValidator(wrap_in_list), AfterValidator(validate_ladder)
    ] = parse_default(list(map(units.format_bit_rate, DEFAULT_LADDER_BPS)))
    """The ascending bit rates of videos that have no `ladder` in the `items` table."""
    segment: Annotated[int, SEGMENT_DURATION] = parse_default(
        units.format_duration(DEFAULT_SEGMENT_NS)
    )
    """The duration of a segment."""
    duration: _Span | None = None
    """The duration of videos that have none in the `items` table or the trace; for a live stream,
    the longest watch time. By default, that of the manifest, or else 10 min."""
    live: bool = False
    """Whether videos are live streams, unless the `items` table has a column `live`."""
    live_delay: _Span | None = None
    """How far behind a live stream's newest segment a viewer joins, which also limits the buffer.
    It is rounded up to whole segments. By default, 3 segments."""
    watch_time: WatchTimeConfig | None = None
    """The watch time of requests that have none in the trace. By default, the whole video."""
    columns: dict[Literal["watch_time", "duration", "ladder", "live"], str] = {}
    """The names of these columns in the trace or the `items` table, as in `{duration: length}`."""
    time_unit: Keyword[Literal["ms", "s", "min"]] = "s"
    """The unit of numeric durations and watch times in a column whose name does not end in one."""
    abr: BitrateRuleEntry = parse_default("throughput")
    """The bitrate rule: `throughput`, `bola`, `fixed` or an `edgesim.BitrateRule`."""
    buffer: _Span = parse_default("25 s")
    """The most video that a player buffers."""
    stall_timeout: _Span = parse_default("60 s")
    """The length of a stall, or of a start-up delay, at which a viewer abandons the playback."""
    retry: _Span = parse_default("1 s")
    """The time after which a player repeats a failed request."""
    prefetch_segments: PrefetchCount = 0
    """The number of segments that a cell fetches ahead of each request, at the same quality."""
    score: QualityScoreConfig = QualityScoreConfig()
    """The weights of the quality score."""

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        if isinstance(value, str | Path):
            return {"manifest": value}
        return {} if value is True else value

    @model_validator(mode="after")
    def _validate_manifest_keys(self) -> Self:
        for key in ("ladder", "segment"):
            if self.manifest and key in self.model_fields_set:
                raise InputError(
                    f"both `manifest` and `{key}` are set, but {self.manifest.name} has its own "
                    f"{key}. Remove one of them.",
                    ErrorCode.CONFLICTING_SETTINGS,
                )
        return self

    def _list_omitted_keys(self) -> list[str]:
        return ["ladder", "segment"] if self.manifest else ["manifest"]

    def count_live_segments(self, segment_ns: int) -> int:
        """Return the number of segments that a live viewer can request on joining."""
        return math.ceil(self.live_delay / segment_ns) if self.live_delay else DEFAULT_LIVE_SEGMENTS
