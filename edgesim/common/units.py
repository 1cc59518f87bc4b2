"""Parsing and formatting of quantities with units. Ambiguous units, such as "Mb", are rejected."""

import datetime
import math
import numbers
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Literal, NamedTuple

from edgesim.common.errors import ErrorCode, InputError, quote_value

# Simulated time is in integer nanoseconds.
SECOND = 10**9
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
MAX_TIME_NS = 100 * 365 * DAY
NEVER_NS = 2**63 - 2  # Later than every event.

# Calendar time is in seconds since the Unix epoch.
DAY_S = 86_400
WEEK_S = 7 * DAY_S
FIRST_MONDAY_S = 4 * DAY_S  # 5 January 1970.
# Timestamps that start below this are relative to 0, rather than to the Unix epoch.
RELATIVE_CLOCK_LIMIT_NS = 5 * 365 * DAY

MAX_BYTES = 10**18
MAX_ITEM_BYTES = 10**13

_TIME_UNITS = {
    "d": DAY,
    "h": HOUR,
    "min": MINUTE,
    "s": SECOND,
    "ms": 10**6,
    "us": 10**3,
    "ns": 1,
}
_TIME_SPELLINGS = _TIME_UNITS | {
    spelling: duration_ns
    for spellings, duration_ns in {
        "y yr year years": 365 * DAY,
        "w wk week weeks": 7 * DAY,
        "day days": DAY,
        "hr hrs hour hours": HOUR,
        "mins minute minutes": MINUTE,
        "sec secs second seconds": SECOND,
        "µs": 10**3,
    }.items()
    for spelling in spellings.split()
}
_SI_PREFIXES = {"P": 10**15, "T": 10**12, "G": 10**9, "M": 10**6, "k": 10**3, "": 1}
_PREFIXES = _SI_PREFIXES | {"K": 10**3} | {f"{p}i": 1024**n for n, p in enumerate("KMGTP", 1)}
_BYTES = {f"{p}{unit}": n for p, n in _PREFIXES.items() for unit in ("B", "byte", "bytes")}
_BITS = {f"{p}{unit}": n for p, n in _PREFIXES.items() for unit in ("bit", "bits")}
_SIZES: dict[str, Fraction | int] = {**_BYTES, **{u: Fraction(n, 8) for u, n in _BITS.items()}}
_BIT_RATES = (
    {f"{unit}/s": n * 8 for unit, n in _SIZES.items()}
    | {f"{p}{unit}": n for p, n in _PREFIXES.items() for unit in ("bps", "b/s")}
    | {f"{p.lower()}{unit}": n for p, n in _SI_PREFIXES.items() for unit in ("bps", "bit/s")}
    | {f"{p}Bps": n * 8 for p, n in _PREFIXES.items()}
)
_REQUEST_RATES = {
    f"{noun}/{unit}": Fraction(SECOND, duration_ns)
    for unit, duration_ns in _TIME_SPELLINGS.items()
    for noun in ("", "req", "requests")
}
_DISTANCES: dict[str, Fraction | int] = {
    spelling: metres
    for spellings, metres in {
        "m metre metres meter meters": Fraction(1),
        "km kilometre kilometres kilometer kilometers": Fraction(1000),
        "mi mile miles": Fraction("1609.344"),
        "ft foot feet": Fraction("0.3048"),
    }.items()
    for spelling in spellings.split()
}
_SPEEDS = {
    f"{distance}/{unit}": Fraction(metres * SECOND, duration_ns)
    for distance, metres in _DISTANCES.items()
    for unit, duration_ns in _TIME_SPELLINGS.items()
}
_SPEEDS |= {"kmh": _SPEEDS["km/h"], "kph": _SPEEDS["km/h"], "mph": _SPEEDS["mi/h"]}
_FREQUENCIES = {f"{p.lower()}hz": n for p, n in _SI_PREFIXES.items()}
_MILLIWATTS = {"mW": 1, "W": 10**3, "kW": 10**6}
_TIME_OF_DAY = re.compile(r"(\d{1,2})(?::([0-5]\d))?(?::([0-5]\d))?\s*(am|pm)?")
_QUANTITY = re.compile(r"((?:\d[\d_]{0,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][+-]?\d{1,2})?)(.*)")


class Capacity(NamedTuple):
    """A cache size. The unit "%" refers to the total bytes of the cacheable items."""

    amount: float
    unit: Literal["bytes", "items", "%"]

    def __str__(self) -> str:
        if self.unit == "bytes":
            return format_size(int(self.amount))
        return f"{self.amount} items" if self.unit == "items" else f"{self.amount:.15g}%"


def _parse_quantity(
    value: object, units: Mapping[str, Fraction | int], expected: str, *, ignore_case: bool = False
) -> Fraction:
    """Return the number in `value` times its factor in `units`. Only 0 may omit its unit.

    `expected` completes the error message "VALUE is not ...".
    """
    match = _QUANTITY.fullmatch(str(value).strip())
    if match and not isinstance(value, bool):
        number, unit = Fraction(match[1].replace("_", "")), "".join(match[2].split())
        if (unit := unit.lower() if ignore_case else unit) in units:
            return number * units[unit]
        if not number and not unit:
            return number
    code = ErrorCode.INVALID_UNIT if match else ErrorCode.INVALID_VALUE
    raise InputError(
        f"{quote_value(str(value) if ignore_case else value)} is not {expected}.", code
    )


def parse_duration(value: object) -> int:
    """Return the nanoseconds in a duration such as "10 min", or in a timedelta."""
    if isinstance(value, datetime.timedelta):
        value = f"{value // datetime.timedelta(microseconds=1)} us"
    expected = "a duration. Write a number and a unit, such as '5 ms', '10 min', '1 h' or '30 d'"
    duration_ns = round(_parse_quantity(value, _TIME_SPELLINGS, expected, ignore_case=True))
    if duration_ns > MAX_TIME_NS:
        raise InputError(
            f"{quote_value(value)} exceeds the limit of 100 years.", ErrorCode.LIMIT_EXCEEDED
        )
    return duration_ns


def seconds(value: object) -> float:
    """Convert a duration to seconds.

    Args:
        value: A number with a unit, such as "500 ms", "10 min" or "30 d", or a
            `datetime.timedelta`. The limit is 100 years.

    Returns:
        The duration in seconds, rounded to whole nanoseconds.

    Raises:
        InputError: If `value` is not a duration, or exceeds the limit.
    """
    return parse_duration(value) / SECOND


def _parse_bytes(value: object, units: Mapping[str, Fraction | int], expected: str) -> int:
    amount = round(_parse_quantity(value, units, expected))
    if amount > MAX_BYTES:
        raise InputError(
            f"{quote_value(value)} exceeds the limit of 1,000 PB.", ErrorCode.LIMIT_EXCEEDED
        )
    return amount


def parse_size(value: object) -> int:
    """Return the bytes in a size. A number without a unit is in bytes, as in a trace."""
    expected = "a size. Write '1 MB' or '1 MiB' for bytes, or '8 Mbit' for bits"
    return _parse_bytes(value, _SIZES | {"": 1}, expected)


def parse_capacity(value: object) -> Capacity:
    if isinstance(value, Capacity):
        return value
    expected = "a cache size. Write bytes ('50 GB'), items ('100 items') or a percentage ('5%')"
    text = str(value).strip().lower()
    if text.endswith("%"):
        return Capacity(float(_parse_quantity(value, {"%": 1}, expected)), "%")
    if text.endswith(("item", "items")):
        count = _parse_quantity(
            re.sub(r",(?=\d{3}\b)", "", text), {"item": 1, "items": 1}, expected
        )
        if count.denominator != 1 or count > MAX_BYTES:
            code = ErrorCode.LIMIT_EXCEEDED if count > MAX_BYTES else ErrorCode.INVALID_VALUE
            raise InputError(
                f"{quote_value(value)} is not an integer number of items up to 10^18.", code
            )
        return Capacity(int(count), "items")
    return Capacity(_parse_bytes(value, _SIZES, expected), "bytes")


def parse_share_or_amount[T: float](
    value: object, parse_amount: Callable[[object], T], expected: str
) -> tuple[float, T | Literal[0]]:
    """Return (the fraction, 0) for a percentage, and otherwise (0, `parse_amount(value)`).

    `expected` completes the error message "VALUE is neither ...".
    """
    try:
        if (text := str(value).strip()).endswith("%") or text == "0":
            return parse_capacity(value).amount / 100, 0
        return 0.0, parse_amount(value)
    except InputError:
        message = f"{quote_value(value)} is neither {expected}."
        raise InputError(message, ErrorCode.INVALID_UNIT) from None


def validate_series_step(duration_ns: int) -> None:
    """Validate the step of a load series: every day must have the same intervals."""
    if duration_ns < MINUTE or DAY % duration_ns:
        raise InputError(
            f"'{format_duration(duration_ns)}' must divide 1 d and be at least 1 min, "
            "such as '10 min' or '1 h'.",
            ErrorCode.INVALID_VALUE,
        )


def parse_bit_rate(value: object) -> float:
    """Return a rate in bit/s, or infinity for "unlimited"."""
    if str(value).lower() in ("unlimited", "inf"):
        return math.inf
    expected = "a rate. Write '100 Mbit/s' for bits, '100 MB/s' for bytes, or 'unlimited'"
    return _validate_positive(value, _parse_quantity(value, _BIT_RATES, expected))


def parse_request_rate(value: object) -> float:
    """Return a rate in requests per second."""
    expected = "a request rate. Write a value such as '50/s' or '3000/min'"
    return _validate_positive(
        value, _parse_quantity(value, _REQUEST_RATES, expected, ignore_case=True)
    )


def parse_distance(value: object) -> float:
    """Return a distance in metres."""
    expected = "a distance. Write a number and a unit, such as '500 m' or '1.5 km'"
    return float(_parse_quantity(value, _DISTANCES, expected, ignore_case=True))


def parse_speed(value: object) -> float:
    """Return a speed in m/s."""
    expected = "a speed. Write a value such as '5 km/h' or '1.4 m/s'"
    return _validate_positive(value, _parse_quantity(value, _SPEEDS, expected, ignore_case=True))


def parse_frequency(value: object) -> float:
    """Return a frequency in Hz."""
    expected = "a frequency. Write a value such as '3.5 GHz' or '100 MHz'"
    return _validate_positive(
        value, _parse_quantity(value, _FREQUENCIES, expected, ignore_case=True)
    )


def _parse_signed(value: object, units: Mapping[str, Fraction | int], expected: str) -> float:
    text = str(value).strip().lower()
    sign = {"-": -1, "\N{MINUS SIGN}": -1, "+": 1}.get(text[:1])
    try:
        return (sign or 1) * float(_parse_quantity(text[bool(sign) :], units, expected))
    except InputError as error:
        raise InputError(f"{quote_value(value)} is not {expected}.", error.code) from None


def parse_coordinate(value: object) -> float:
    """Return a signed distance in metres. A number without a unit is in metres."""
    return _parse_signed(
        value, _DISTANCES | {"": 1}, "a coordinate. Write a value such as -250 or '1.5 km'"
    )


def parse_decibels(value: object) -> float:
    return _parse_signed(value, {"db": 1, "dbi": 1, "": 1}, "a ratio in decibels, such as '9 dB'")


def parse_power(value: object) -> float:
    """Return a power in dBm."""
    expected = "a power. Write a value such as '44 dBm' or '25 W'"
    if str(value).strip().lower().endswith("dbm"):
        return _parse_signed(value, {"dbm": 1}, expected)
    return 10 * math.log10(_validate_positive(value, _parse_quantity(value, _MILLIWATTS, expected)))


def parse_time_of_day(value: object) -> int:
    """Return the nanoseconds from midnight to a time such as "17:30" or "5 pm"."""
    match = _TIME_OF_DAY.fullmatch(str(value).strip().lower())
    if match and (match[2] or match[4]) and int(match[1]) < (13 if match[4] else 24):
        hours = int(match[1]) % 12 + 12 * (match[4] == "pm") if match[4] else int(match[1])
        return ((hours * 60 + int(match[2] or 0)) * 60 + int(match[3] or 0)) * SECOND
    raise InputError(
        f"{quote_value(value)} is not a time of day. Write a value such as 8:00 or 17:30.",
        ErrorCode.INVALID_VALUE,
    )


def _validate_positive(value: object, amount: numbers.Rational) -> float:
    if not amount:
        raise InputError(f"{quote_value(value)} must be greater than 0.", ErrorCode.INVALID_VALUE)
    return float(amount)


def validate_total_bytes(request_count: float, size: float) -> None:
    """Validate that the requested bytes fit 64-bit counters, with a margin for prefetching."""
    if request_count * float(size) > 2 * MAX_BYTES:
        raise InputError(
            "Request count × item size exceeds the limit of 2,000 PB. Check the sizes.",
            ErrorCode.LIMIT_EXCEEDED,
        )


def format_duration(duration_ns: int) -> str:
    """Format a duration so that `parse_duration` restores it exactly."""
    unit = (
        next(unit for unit, unit_ns in _TIME_UNITS.items() if duration_ns % unit_ns == 0)
        if duration_ns
        else "s"
    )
    return f"{duration_ns // _TIME_UNITS[unit]} {unit}"


def _format_with_prefix(amount: float, unit: str) -> str:
    prefix = next((p for p, factor in _SI_PREFIXES.items() if amount and amount % factor == 0), "")
    return f"{int(amount) // _SI_PREFIXES[prefix] if amount % 1 == 0 else amount} {prefix}{unit}"


def format_size(size_bytes: int) -> str:
    return _format_with_prefix(size_bytes, "B")


def format_distance(metres: float) -> str:
    return f"{metres:.15g} m"


def format_frequency(hertz: float) -> str:
    return _format_with_prefix(hertz, "Hz")


def format_time_of_day(time_of_day_ns: int) -> str:
    return str(datetime.timedelta(seconds=time_of_day_ns // SECOND))


def format_bit_rate(rate_bps: float) -> str:
    return "unlimited" if math.isinf(rate_bps) else _format_with_prefix(rate_bps, "bit/s")


def format_approximate_duration(duration_ns: float) -> str:
    """Format a duration for display, rounded to three digits or to an integer."""
    unit = next((unit for unit, unit_ns in _TIME_UNITS.items() if duration_ns >= unit_ns), "s")
    amount = duration_ns / _TIME_UNITS[unit]
    return f"{amount:,.0f} {unit}" if amount >= 100 else f"{amount:.3g} {unit}"
