"""The range and resolution of the values that a search may give the varied key."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import BaseModel

from edgesim.common import units
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.config.document import KeyPath
from edgesim.experiment.preparation import Experiment

_SIGNIFICANT_DIGITS = 4
_MAX_SCAN_INTERVALS = 14  # The number of intervals in the initial scan.
_MIN_RATE_BPS, _MAX_RATE_BPS = 1e3, 1e12
_MAX_TRANSFER_S = units.seconds("1 d")
_PREFIXES = {"P": 10**15, "T": 10**12, "G": 10**9, "M": 10**6, "k": 10**3, "": 1}


@dataclass(frozen=True)
class SearchRange:
    unit: str  # "items", "B" or "bit/s".
    low: float
    high: float
    step: float  # The resolution: the item size if all items have the same size.
    min_positive: float  # The smallest non-zero value of the initial scan.
    catalogue_size: float = math.nan  # In `unit`. NaN for a link rate.

    @property
    def is_rate(self) -> bool:
        return self.unit == "bit/s"

    def round_value(self, value: float, *, up: bool = False) -> float:
        """Round `value` to a multiple of `step` with `_SIGNIFICANT_DIGITS` digits."""
        step_count = value / self.step
        quantum = 10 ** max(math.floor(math.log10(max(step_count, 1))) - _SIGNIFICANT_DIGITS + 1, 0)
        return float(
            (math.ceil(step_count / quantum - 1e-9) if up else round(step_count / quantum))
            * quantum
            * self.step
        )

    def build_scan_values(self) -> list[float]:
        """Return logarithmically spaced values from `low` to `high`, both included."""
        start = min(max(self.low, self.min_positive), self.high)
        interval_count = min(math.ceil(math.log2(self.high / start)), _MAX_SCAN_INTERVALS)
        interior_values = map(
            self.round_value, np.geomspace(start, self.high, max(interval_count, 4) + 1)[:-1]
        )
        return sorted(
            {self.low, self.high, *(v for v in interior_values if self.low < v < self.high)}
        )

    def format_value(self, value: float) -> str:
        """Format `value` exactly, in scenario syntax."""
        if self.unit == "items":
            return f"{value:.0f} item{'s' * (value != 1)}"
        prefix = next((prefix for prefix, size in _PREFIXES.items() if value >= size), "")
        return f"{value / _PREFIXES[prefix]:.15g} {prefix}{self.unit}"

    def restrict_bounds(self, bounds: Sequence[Any]) -> SearchRange:
        if isinstance(bounds, str) or len(bounds) != 2:
            raise InputError(
                "--between takes two values, as in --between '1 GB' '100 GB'.",
                ErrorCode.INVALID_VALUE,
                key="between",
            )
        low, high = map(self._parse_bound, bounds)
        if not low < high < math.inf:
            raise InputError(
                f"--between: {quote_value(bounds[0])} must be less than {quote_value(bounds[1])}, "
                "which must be finite.",
                ErrorCode.INVALID_VALUE,
                key="between",
            )
        return replace(self, low=low, high=high, min_positive=min(self.min_positive, low or high))

    def _parse_bound(self, value: Any) -> float:
        try:
            if self.is_rate:
                return units.parse_bit_rate(value)
            amount, unit = units.parse_capacity(value)
        except InputError as error:
            raise error.add_context("--between: ", key="between") from None
        if unit == "%":
            return self.round_value(amount / 100 * self.catalogue_size)
        if amount and (unit == "items") != (self.unit == "items"):
            raise InputError(
                f"--between: {quote_value(value)} does not have the unit of the scenario's cache. "
                "Specify both in items, or both in bytes.",
                ErrorCode.INVALID_UNIT,
                key="between",
            )
        return float(amount)


def get_nested_value(section: Any, path: KeyPath) -> Any:
    for key in path:
        if isinstance(section, BaseModel):
            section = getattr(section, str(key), None)
        elif isinstance(section, dict):
            section = section.get(str(key))
        elif isinstance(section, list):
            section = section[int(key)]
    return section


def is_link_rate(path: KeyPath) -> bool:
    return path[-1] == "rate" and path[0] in ("network", "events")


def build_search_range(experiment: Experiment, path: KeyPath, configured_value: Any) -> SearchRange:
    """Return the default range of the key at `path`.

    A cache ranges from zero to the whole catalogue: in items if `configured_value` is in items, and
    otherwise in bytes.
    """
    stream = experiment.workload.create_stream(0)
    content = stream.video.content if stream.video else stream.content
    sizes = content.sizes[: max(content.cacheable_count, 1)]
    item_count = int(stream.video.segments.counts.sum()) if stream.video else len(sizes)
    if is_link_rate(path):
        min_rate_bps = max(_MIN_RATE_BPS, content.sizes.max() * 8 / _MAX_TRANSFER_S)
        min_rate_bps = 10.0 ** math.ceil(math.log10(min_rate_bps))
        return SearchRange(
            "bit/s", min_rate_bps, max(_MAX_RATE_BPS, 1000 * min_rate_bps), 1, min_rate_bps
        )
    if isinstance(configured_value, units.Capacity) and configured_value.unit == "items":
        return SearchRange("items", 0, item_count, 1, 1, item_count)
    total_bytes, has_equal_sizes = float(sizes.sum(dtype=float)), sizes.min() == sizes.max()
    step = max(int(sizes[0]), 1) if has_equal_sizes and not stream.video else 1
    byte_range = SearchRange(
        "B", 0, total_bytes, step, max(float(np.quantile(sizes, 0.1)), 1), total_bytes
    )
    # Other replications sample other sizes, so their catalogue may be larger.
    headroom_factor = 1 if has_equal_sizes or experiment.workload.is_trace else 1.25
    return replace(
        byte_range, high=byte_range.round_value(max(total_bytes * headroom_factor, 1), up=True)
    )
