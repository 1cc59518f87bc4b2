"""The settings of a load series, their names in messages, and its size limits."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from edgesim.common.errors import ErrorCode, InputError

CELL_SOURCES = ("file", "folder")
MAX_CELLS = 200_000
MAX_STEPS = 300_000
MAX_VALUES = 200_000_000  # Applies to steps × cells, and to the readings held in memory.


class OptionNames(NamedTuple):
    """What messages call the reader's settings: options of `edgesim forecast`, or scenario keys."""

    period: str = "--period"
    time_format: str = "--time-format"
    timezone: str = "--timezone"
    columns: str = "--column"
    cell_from: str = "--cell-from"


CLI_OPTIONS = OptionNames()


@dataclass(frozen=True)
class SeriesFormat:
    """The user's settings for what cannot be inferred from a series' content."""

    columns: Mapping[str, str | int] = field(default_factory=dict)
    time_format: str | None = None
    timezone: str | None = None
    cell_from: str | None = None  # One of `CELL_SOURCES`.
    encoding: str | None = None
    options: OptionNames = CLI_OPTIONS


def validate_cell_count(cell_count: int, source: str, options: OptionNames) -> None:
    if cell_count > MAX_CELLS:
        raise InputError(
            f"{source} exceeds the limit of {MAX_CELLS:,} cells. If the wrong column was "
            f"read as the cell, set {options.columns} cell=NAME. Otherwise split the file.",
            ErrorCode.LIMIT_EXCEEDED,
        )


def validate_reading_count(reading_count: int, source: str) -> None:
    if reading_count > MAX_VALUES:
        raise InputError(
            f"{source} brings the total above the limit of {MAX_VALUES:,} readings. Sum them "
            "by period first, or use fewer cells.",
            ErrorCode.LIMIT_EXCEEDED,
        )
