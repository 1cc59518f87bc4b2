"""The key `trace` of a link."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from edgesim.common.errors import ErrorCode, InputError
from edgesim.config.fields import (
    ColumnReference,
    Encoding,
    FilteredSection,
    Number,
    Section,
    TableSource,
)


class BandwidthTraceConfig(Section):
    """A repeating series of a link's rates and latencies. A single value is short for `path`."""

    path: TableSource
    """A JSON list of steps, as the simulator Sabre reads it, or a table with a rate and either a
    time or a duration in each row."""
    scale: Number = Field(default=1, gt=0, le=1e9)
    """Multiplies every rate."""
    unit: str | None = None
    """The unit of rates that have none in their value or their column's name, such as `Mbit/s`."""
    columns: dict[Literal["time", "rate"], ColumnReference] = {}
    """The table's own names for these columns, as in `{rate: DL_bitrate}`."""
    time_format: str | None = None
    """`s`, `ms`, `us` or `ns` for numeric times, or a `strptime` pattern for dates. By default, it
    is inferred."""
    encoding: Encoding | None = None
    """The encoding of the file, such as `cp1252` or `utf-16`. By default, UTF-8."""

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"path": value}


class LinkSection(FilteredSection):
    """The settings of a link that has either a `rate` or a `trace`."""

    trace: BandwidthTraceConfig | None = None
    """A bandwidth trace that the link follows, instead of `rate`. Its latency adds to `delay`."""

    @model_validator(mode="after")
    def _validate_single_rate(self) -> Self:
        if self.trace and "rate" in self.model_fields_set:
            raise InputError(
                "both `rate` and `trace` are set. Remove `rate`; `trace.scale` multiplies the "
                "trace's rates.",
                ErrorCode.CONFLICTING_SETTINGS,
            )
        return self

    def _list_omitted_keys(self) -> list[str]:
        return ["rate" if self.trace else "trace"]
