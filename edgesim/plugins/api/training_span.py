"""The loads that a saved forecaster was trained on, to detect that they include the future."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.units import FIRST_MONDAY_S, RELATIVE_CLOCK_LIMIT_NS, SECOND, WEEK_S
from edgesim.plugins.api.forecaster import Loads

# Generated workloads start on a Monday after any real series, which therefore is in their past.
SYNTHETIC_START_S = FIRST_MONDAY_S + 7000 * WEEK_S


@dataclass(frozen=True)
class TrainingSpan:
    until_s: float
    # All generated workloads share one clock, so their total load per step identifies them.
    # Empty for real series: simultaneous loads of any cells are correlated, and so count as future.
    synthetic_totals: list[float]

    @classmethod
    def from_loads(cls, loads: Loads) -> Self:
        is_synthetic = loads.times[0] == SYNTHETIC_START_S
        totals = np.nansum(loads.values, axis=1).tolist() if is_synthetic else []
        return cls(float(loads.times[-1]), totals)

    def includes_future(self, loads: Array, now_s: float) -> bool:
        """Return whether training used times after `now_s` of the series that `loads` begins."""
        has_same_clock = (self.until_s < RELATIVE_CLOCK_LIMIT_NS / SECOND) == (
            now_s < RELATIVE_CLOCK_LIMIT_NS / SECOND
        )
        if self.until_s <= now_s or not has_same_clock:
            return False
        totals = self.synthetic_totals[: len(loads)]
        return np.array_equal(np.nansum(loads[: len(totals)], axis=1), totals)
