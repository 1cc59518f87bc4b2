"""Targets such as `latency_p95_s<=150 ms`."""

import math
import re
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from edgesim.common import units
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.common.metrics import METRICS, Unit, suggest_metric

_TARGET_PATTERN = re.compile(r"\s*([\w@.\-]+)\s*(>=|<=|=>|=<|≥|≤|>|<)\s*(\S.*?)\s*", re.S)
_PARSERS: dict[Unit, Callable[[str], float]] = {
    Unit.BIT_RATE: units.parse_bit_rate,
    Unit.BYTES: units.parse_size,
    Unit.SECONDS: units.seconds,
}


class SizingTarget(NamedTuple):
    text: str
    metric: str
    sign: int  # 1 for a lower bound, and -1 for an upper bound.
    limit: float
    is_strict: bool

    def compute_slack(self, value: float) -> float:
        """Return the margin by which `value` meets the limit, relative to it. NaN propagates."""
        if value == self.limit:
            return -math.ulp(0) if self.is_strict else 0.0
        return self.sign * (value - self.limit) / (abs(self.limit) or 1)


def _parse_limit(metric: str, text: str) -> float:
    """Parse the limit of `metric`. A number without a unit is in the column's unit."""
    parse = _PARSERS.get(unit := METRICS[metric].unit)
    is_percent = text.endswith("%") and not parse
    try:
        limit = float(text.removesuffix("%")) / 100 if is_percent else float(text)
    except ValueError:
        if not parse:
            raise InputError(
                f"{quote_value(text)} is not a number, such as 0.5 or 50%.", ErrorCode.INVALID_VALUE
            ) from None
        limit = parse(text)
    if not math.isfinite(limit) or (limit < 0 and unit is not Unit.SCORE):
        raise InputError(
            f"{quote_value(text)} must be finite and non-negative.", ErrorCode.INVALID_VALUE
        )
    if unit is Unit.FRACTION and limit > 1:
        raise InputError(
            f"{metric} is a fraction from 0 to 1. Use {text}% or {limit / 100:g}.",
            ErrorCode.INVALID_VALUE,
        )
    return limit


def _parse_target(text: str, added_metrics: Collection[str]) -> SizingTarget:
    if not (match := _TARGET_PATTERN.fullmatch(text)):
        raise InputError(
            "expected COLUMN>=VALUE or COLUMN<=VALUE, in quotes, as in 'hit_ratio>=0.5'.",
            ErrorCode.SYNTAX_ERROR,
        )
    metric, relation, limit = match.groups()
    metric = metric if metric in added_metrics else metric.lower()
    if metric not in (choices := [*METRICS, *added_metrics]):
        raise InputError(
            f"unknown metric {quote_value(metric)}. {suggest_metric(metric, choices)}",
            ErrorCode.UNKNOWN_NAME,
        )
    sign = 1 if {">", "≥"} & set(relation) else -1
    return SizingTarget(text.strip(), metric, sign, _parse_limit(metric, limit), relation in "<>")


def parse_targets(
    texts: str | Iterable[str], added_metrics: Collection[str] = ()
) -> list[SizingTarget]:
    """Parse `texts`, which may also name the columns `added_metrics` of a scenario's `metrics`."""
    targets = []
    for text in [texts] if isinstance(texts, str) else texts:
        try:
            targets.append(_parse_target(str(text), added_metrics))
        except InputError as error:
            raise error.add_context(f"--target {quote_value(text)}: ", key="targets") from None
    if not targets:
        raise InputError(
            "plan requires at least one target, as in --target 'hit_ratio>=0.5'.",
            ErrorCode.MISSING_VALUE,
            key="targets",
        )
    return targets
