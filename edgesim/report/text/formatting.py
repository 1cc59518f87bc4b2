"""Formatting of metrics, confidence intervals and lists of names."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from edgesim.common import units
from edgesim.common.metrics import METRICS, Unit

type Formatter = Callable[[float], str]

NO_VALUE = "–"
FUTURE_KNOWLEDGE = "uses future knowledge"
_MAX_LISTED_NAMES = 4


def select_si_prefix(magnitude: float) -> tuple[int, str]:
    """Return the divisor and the SI prefix, from none to peta, for `magnitude`."""
    power = min(int(math.log10(magnitude) // 3), 5) if magnitude >= 1 else 0
    return 1000**power, " kMGTP"[power].strip()


@dataclass(frozen=True)
class PrefixedFormatter:
    """Formats a value to four significant digits, with an SI prefix on `unit`."""

    unit: str

    def __call__(self, value: float) -> str:
        divisor, prefix = select_si_prefix(abs(value))
        return f"{value / divisor:.4g} {prefix}{self.unit}"


format_bytes = PrefixedFormatter("B")
format_bit_rate = PrefixedFormatter("bit/s")


def format_seconds(duration_s: float) -> str:
    return units.format_approximate_duration(duration_s * units.SECOND)


def format_money(amount: float) -> str:
    """Return `amount` with thousands separators, to three significant digits."""
    rounded = float(f"{amount:.3g}")
    return f"{rounded:z,.0f}" if abs(rounded) >= 100 else f"{rounded:z.3g}"


_FORMATTERS: dict[Unit, Formatter] = {
    Unit.FRACTION: "{:.4f}".format,
    Unit.RATIO: "{:.4f}".format,
    Unit.NUMBER: "{:,.2f}".format,
    Unit.COUNT: "{:,.0f}".format,
    Unit.BYTES: format_bytes,
    Unit.SECONDS: format_seconds,
    Unit.BIT_RATE: format_bit_rate,
    Unit.ERROR: "{:.4g}".format,
    Unit.SCORE: "{:.4g}".format,
    Unit.MONEY: format_money,
}


def get_unit_formatter(unit: Unit) -> Formatter:
    return _FORMATTERS[unit]


def get_formatter(metric: str) -> Formatter:
    return get_unit_formatter(METRICS[metric].unit)


def get_metric_noun(metric: str) -> str:
    """Return the name of `metric` for use within a sentence."""
    return METRICS[metric].term or METRICS[metric].title.lower()


def is_ratio(metric: str) -> bool:
    return METRICS[metric].unit in (Unit.FRACTION, Unit.RATIO)


def format_metric(metric: str, value: float) -> str:
    """Return `value` in the unit of `metric`, or `NO_VALUE` if it is NaN."""
    return NO_VALUE if math.isnan(value) else get_formatter(metric)(value)


def _format_signed(value: float, formatter: Formatter) -> str:
    return "-" * (value < 0) + formatter(abs(value))


def format_estimate(mean: float, low: float, high: float, formatter: Formatter) -> str:
    """Return `mean` with its interval: as ± if symmetric, in brackets if not, and none if NaN."""
    if math.isnan(low) or math.isnan(high):
        return _format_signed(mean, formatter)
    if isinstance(formatter, PrefixedFormatter):  # All three numbers share the mean's prefix.
        divisor, prefix = select_si_prefix(abs(mean))
        decimals = len(f"{mean / divisor:#.4g}".partition(".")[2])
        numbers = format_estimate(mean, low, high, lambda value: f"{value / divisor:.{decimals}f}")
        return f"{numbers} {prefix}{formatter.unit}"
    above, below = abs(high - mean), abs(mean - low)
    if math.isclose(above, below) or formatter(above) == formatter(below):
        return f"{_format_signed(mean, formatter)} ±{formatter(above)}"
    return "{} [{}, {}]".format(*(_format_signed(value, formatter) for value in (mean, low, high)))


def join_names(names: Sequence[str], conjunction: str = "and") -> str:
    """Return `names` as an English list. A long list ends with the count of omitted names."""
    if len(names) > _MAX_LISTED_NAMES:
        listed_count = _MAX_LISTED_NAMES - 1
        names = [*names[:listed_count], f"{len(names) - listed_count:,} more"]
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}"


def format_count(count: int, noun: str) -> str:
    """Return, for example, "1 cell" or "2,000 cells"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_named_items(noun: str, names: Sequence[str]) -> str:
    """Return, for example, "cell a" or "cells a and b"."""
    return f"{noun}{'s' * (len(names) > 1)} {join_names(names)}"


def format_label(name: str, *details: str) -> str:
    """Return `name` with its non-empty `details` in parentheses."""
    text = ", ".join(filter(None, details))
    return f"{name} ({text})" if text else name


def format_bound_footnote(policy: str, bound: str) -> str:
    """Return the footnote for an offline `policy`, whose result column `bound` is not empty."""
    return f"* {policy} {FUTURE_KNOWLEDGE}: {bound}."
