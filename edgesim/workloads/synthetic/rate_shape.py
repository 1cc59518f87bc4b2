"""Factors on a generated workload's rate, by time of day and by cell."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from edgesim.common import seeds
from edgesim.common.arrays import Array
from edgesim.common.units import DAY, HOUR, MINUTE
from edgesim.config.demand import DemandConfig


def _compute_daily_factors(settings: DemandConfig) -> Array:
    loads = np.array(settings.daily_loads) / max(settings.daily_loads)
    return np.asarray(loads / loads.mean())


def compute_offered_rate(settings: DemandConfig) -> float | None:
    """Return the mean bit/s that `offered_rate` or `busy_hour_rate` states, or None."""
    if not settings.busy_hour_rate:
        return settings.offered_rate
    factors = _compute_daily_factors(settings)
    by_minute = np.tile(factors.repeat(DAY // MINUTE // len(factors)), 2)
    hourly_means = np.lib.stride_tricks.sliding_window_view(by_minute, HOUR // MINUTE).mean(axis=1)
    return settings.busy_hour_rate / float(hourly_means.max())


@dataclass(frozen=True)
class RateShape:
    """The rate of a cell is multiplied by `scale`, its own factor and that of the time of day."""

    daily_factors: Array  # For equal steps from midnight. Their mean is 1.
    start_time_ns: int  # The time of day at the start of the run.
    cell_factors: Array  # Their mean is 1.
    scale: float = 1.0

    @classmethod
    def from_settings(cls, settings: DemandConfig, cell_count: int, seed: int) -> RateShape:
        """The cells' factors are evenly spaced quantiles, in an order that `seed` determines."""
        factors = np.ones(cell_count)
        if settings.cell_spread:
            distribution = NormalDist(0, settings.cell_spread)
            levels = (np.arange(cell_count) + 0.5) / cell_count
            factors = np.exp([distribution.inv_cdf(level) for level in levels])
            seeds.create_rng(seed, 0, "workload/cell_spread").shuffle(factors)
        return cls(_compute_daily_factors(settings), settings.start_time, factors / factors.mean())

    @property
    def is_identity(self) -> bool:
        return self.scale == 1 and self.max_factor == 1

    @property
    def max_factor(self) -> float:
        return float(self.scale * self.daily_factors.max() * self.cell_factors.max())

    @property
    def step_ns(self) -> int:
        return DAY // len(self.daily_factors)

    def get_step_end_ns(self, time_ns: int) -> int:
        return time_ns + self.step_ns - (time_ns + self.start_time_ns) % self.step_ns

    def get_time_factors(self, times_ns: Array | int) -> Array:
        steps = (times_ns + self.start_time_ns) % DAY // self.step_ns
        return np.asarray(self.scale * self.daily_factors[steps])
