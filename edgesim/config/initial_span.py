"""A span from the start of a run, written as its duration or as the date on which it ends."""

import datetime
import re
from typing import Annotated, Self

from pydantic import PlainSerializer, PlainValidator

from edgesim.common import units
from edgesim.config.fields import TypeName

_DATE_PATTERN = re.compile(r"\d{1,4}([-/.])\w{1,3}\1\d{2,4}|[A-Za-z]{3,9}\b.*\d{4}")


class DatedSpan(int):
    """A duration in nanoseconds that ends at `date`. It is 0 until the run's start is known."""

    date: str

    def __new__(cls, duration_ns: int, date: str = "") -> Self:
        span = super().__new__(cls, duration_ns)
        span.date = date
        return span


def is_date(value: object) -> bool:
    return isinstance(value, datetime.date) or bool(_DATE_PATTERN.search(str(value)))


def _parse_span(value: object) -> int:
    return DatedSpan(0, str(value)) if is_date(value) else units.parse_duration(value)


def _format_span(span: int) -> str:
    return span.date if isinstance(span, DatedSpan) else units.format_duration(span)


type InitialSpan = Annotated[
    int, PlainValidator(_parse_span), PlainSerializer(_format_span), TypeName("duration or date")
]
