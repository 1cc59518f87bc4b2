"""The entries of a scenario's `metrics`."""

import functools
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from edgesim.common.errors import ErrorCode, InputError, quote_value, suggest_choice
from edgesim.common.metrics import METRICS, Direction, parse_built_in_metric
from edgesim.config.fields import PluginConfig, TypeName, wrap_in_list

_BUILT_IN_EXAMPLES = ("mse", "mae", "precision@10", "recall@10", "ndcg@10")


def _normalize_direction(value: object) -> object:
    return value.lower().replace("ize", "ise") if isinstance(value, str) else value


class MetricEntry(PluginConfig):
    """A [prediction metric](prediction-metrics.md). A single value is short for `use`.

    Any key that is not listed here is a keyword argument of the function.
    """

    use: Annotated[Any, TypeName("metric")]
    """`mse`, `mae`, `precision@K`, `recall@K` or `ndcg@K`; or a function of `(actual, predicted)`,
    as `file.py:function`, `package.module:function`, or from Python the function itself."""
    name: str | None = Field(default=None, max_length=100, pattern=r"^\w[\w@.\-]*$")
    """The column in the results. By default, the built-in's or the function's name."""
    direction: Annotated[
        Literal["maximise", "minimise"] | None, BeforeValidator(_normalize_direction)
    ] = None
    """Whether higher or lower values are better, which an `objective` needs. By default, a function
    whose name ends in `_score` is maximised, and one in `_error` or `_loss` minimised."""

    @model_validator(mode="after")
    def _validate_use(self) -> Self:
        if self.is_built_in and not parse_built_in_metric(str(self.use).lower()):
            raise InputError(
                f"unknown metric {quote_value(self.use)}. "
                f"{suggest_choice(self.use, _BUILT_IN_EXAMPLES)} The cutoff after @ is a positive "
                "integer. For your own function, use file.py:function."
                if str(self.use) not in METRICS
                else f"{self.use} is in the results of every run. Remove it from metrics.",
                ErrorCode.UNKNOWN_NAME,
            )
        if self.is_built_in and (self.settings or self.name or self.direction):
            raise InputError(
                f"{self.use} is built in, and accepts no name, direction or setting. Remove them.",
                ErrorCode.CONFLICTING_SETTINGS,
            )
        return self

    @property
    def is_built_in(self) -> bool:
        return not callable(self.use) and ":" not in str(self.use)

    @property
    def function_name(self) -> str:
        """The name of the built-in or of the function, without its file or module."""
        if not callable(self.use):
            return str(self.use).lower() if self.is_built_in else self.use.rpartition(":")[2]
        function = self.use.func if isinstance(self.use, functools.partial) else self.use
        return str(getattr(function, "__name__", type(function).__name__)).strip("<>")

    @property
    def column_name(self) -> str:
        return self.name or self.function_name

    def get_direction(self) -> Direction:
        if self.direction:
            return Direction[self.direction.upper()]
        return METRICS[self.column_name].direction or METRICS[self.function_name].direction


def _validate_unique_names(entries: list[MetricEntry]) -> list[MetricEntry]:
    names = [entry.column_name for entry in entries]
    for index, name in enumerate(names):
        if name in names[:index]:
            raise InputError(
                f"two metrics are named {name!r}. Remove one, or set a function's name, as in "
                "{use: file.py:function, name: other}.",
                ErrorCode.DUPLICATE_VALUE,
            )
    return entries


def get_directions(entries: Sequence[MetricEntry]) -> dict[str, Direction]:
    """Return the direction of each of `entries`, by column name."""
    return {entry.column_name: entry.get_direction() for entry in entries}


MetricEntries = Annotated[
    list[MetricEntry],
    Field(max_length=100),
    BeforeValidator(wrap_in_list),
    AfterValidator(_validate_unique_names),
]
