"""The settings that `tune` varies, and their candidate values."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from edgesim.common import units
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.config import document, loader
from edgesim.config.numpy_values import convert_numpy
from edgesim.experiment.sweep.points import Sweep

_RANGE_PATTERN = re.compile(r"\s*(.+?)\s*\.\.\s*(.+?)(\s+log)?\s*")
_SYNTAX = "Write a list such as [1, 2, 4], or a range such as 0..1, 1e-4..0.1 log or 1 h..7 d log."


class ValueRange(NamedTuple):
    """A continuous range of a setting. Both ends are integers for an integer or a duration."""

    low: float
    high: float
    is_log: bool
    is_duration: bool  # If so, the ends are in seconds.

    def format_value(self, value: float) -> float | str:
        return units.format_duration(int(value) * units.SECOND) if self.is_duration else value


type SearchSpace = dict[str, list[Any] | ValueRange]  # By dotted key.


def _parse_range(low_text: str, high_text: str, *, is_log: bool) -> ValueRange:
    low, high = (document.parse_yaml(text, "the range") for text in (low_text, high_text))
    if is_duration := not all(isinstance(end, int | float) for end in (low, high)):
        low, high = (units.parse_duration(end) // units.SECOND for end in (low, high))
    if not low < high or (is_log and low <= 0):
        raise InputError(
            f"the range from {low_text} to {high_text} must increase, and be positive with log."
        )
    return ValueRange(low, high, is_log, is_duration)


def _parse_candidates(candidates: Any) -> list[Any] | ValueRange:
    if isinstance(candidates, str):
        if not candidates.lstrip().startswith("[") and (
            match := _RANGE_PATTERN.fullmatch(candidates)
        ):
            return _parse_range(match[1], match[2], is_log=bool(match[3]))
        candidates = document.parse_yaml(candidates, "the list")
    candidates = convert_numpy(candidates)
    if not isinstance(candidates, list | tuple | range) or not candidates:
        raise InputError(f"{quote_value(candidates)} is invalid. {_SYNTAX}", ErrorCode.SYNTAX_ERROR)
    return list(candidates)


def extract_search_spaces(sweep: Sweep, vary: Mapping[str, Any]) -> dict[int, SearchSpace]:
    """Return the space of each policy that has one, by its index, and remove the axes of `sweep`.

    The spaces consist of those axes and of `vary`, which takes precedence. Each varied key is set
    to its first candidate, since a setting may have no default.
    """
    swept_values = {
        axis.key: [*map(axis.get_value, range(len(axis.values)))] for axis in sweep.axes
    }
    sweep.axes, spaces = [], dict[int, SearchSpace]()
    for key, candidates in (swept_values | dict(vary)).items():
        try:
            path = document.resolve_key_path(sweep.keys, key)
            if len(path) < 3 or path[0] != "policies" or path[2] in ("name", "use"):
                raise InputError(
                    "tune varies the settings of policies, such as policies.ewma.half_life. Set "
                    "this key to one value.",
                    ErrorCode.CONFLICTING_SETTINGS,
                )
            spaces.setdefault(int(path[1]), {})[key] = parsed = _parse_candidates(candidates)
            first = parsed[0] if isinstance(parsed, list) else parsed.format_value(parsed.low)
            loader.apply_change(sweep.keys, key, first)
        except InputError as error:
            raise error.add_context(f"{key}: ", key=key) from None
    if not spaces:
        raise InputError(
            "tune requires a setting to vary, as in --vary 'policies.ewma.half_life=[1 h, 1 d]', "
            "or a sweep of such keys.",
            ErrorCode.MISSING_VALUE,
            key="vary",
        )
    return spaces
