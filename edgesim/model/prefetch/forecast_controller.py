"""Sets each cell's prefetch allowance and capacity from a load forecast."""

from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import simpy

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.units import DAY
from edgesim.model.network.environment import EdgeEnvironment

# Reallocation causes fetches, so it waits until a cell's capacity differs from its target by this
# fraction.
_REALLOCATION_THRESHOLD = 0.1


@dataclass(frozen=True)
class LoadForecast:
    """The forecast requested bytes of each cell. They are NaN until a cell has had load.

    It is computed before the run, but each row depends only on the loads before its time.
    """

    interval_ns: int
    next_loads: Array  # Interval × cell.
    stride: int
    # The day-ahead forecast issued at every `stride`th interval, each as interval × cell.
    day_forecasts: Array
    is_seed_dependent: bool = False  # Whether the forecaster drew random numbers.

    def get_day_ahead(self, now_ns: int) -> Array:
        """Return a day of loads as interval × cell, starting with the interval of `now_ns`.

        The later rows are from the latest day-ahead forecast, whose elapsed intervals are reused
        for the next day.
        """
        # A plan can be made after the end of the run.
        interval_index = min(now_ns // self.interval_ns, len(self.next_loads) - 1)
        loads = np.roll(
            self.day_forecasts[interval_index // self.stride],
            -(interval_index % self.stride),
            axis=0,
        )
        loads[0] = self.next_loads[interval_index]
        return np.asarray(np.where(np.isnan(loads), loads[0], loads))


def compute_water_level(floors: Array, volumes: Array) -> Array:
    """Return the level L of each column for which sum(max(L - floors, 0)) equals its volume."""
    sorted_floors = np.sort(floors, axis=0)
    covered_counts = np.arange(1, len(floors) + 1)[:, None]
    return np.asarray(((volumes + sorted_floors.cumsum(axis=0)) / covered_counts).min(axis=0))


def allocate_capacities(capacities: Array, pool_fraction: float, loads: Array) -> Array:
    """Pool `pool_fraction` of each capacity, and allocate the pool in proportion to `loads`.

    Rounding is by the largest remainder, and a cell with a cache keeps a capacity of at least 1.
    """
    loads = np.where(capacities, loads, 0)  # A cell without a cache has no server.
    if not loads.sum():
        return np.array(capacities)
    reserved_capacities = [
        capacity - min(int(capacity * pool_fraction), max(capacity - 1, 0))
        for capacity in capacities.tolist()
    ]
    # Python's exact integers, because floating-point rounding could exceed the pool.
    weights = [int(weight) for weight in loads / loads.max() * 2**52]
    pool, total_weight = sum(capacities.tolist()) - sum(reserved_capacities), sum(weights)
    divisions = [divmod(pool * weight, total_weight) for weight in weights]
    shares = [quotient for quotient, _ in divisions]
    for cell in sorted(range(len(divisions)), key=lambda index: -divisions[index][1])[
        : pool - sum(shares)
    ]:
        shares[cell] += 1
    return np.array(
        [
            min(reserved + share, units.MAX_BYTES)
            for reserved, share in zip(reserved_capacities, shares, strict=True)
        ]
    )


class _TrafficSnapshot(NamedTuple):
    """Each cell's cumulative byte counts at `time_ns`."""

    time_ns: int
    requested_bytes: Array
    demand_bytes: Array  # Backhaul bytes other than prefetches.
    prefetch_bytes: Array
    planned_bytes: Array  # The bytes of the items that were not cached when they entered a plan.
    plan_count: int


class ForecastController:
    """Moves prefetching to the intervals of lowest forecast load, by water-filling.

    It also reallocates `pool_fraction` of `base_capacities` by the cells' mean forecast loads.
    """

    def __init__(
        self,
        env: EdgeEnvironment,
        forecast: LoadForecast,
        base_capacities: Array,
        pool_fraction: float,
        period_ns: int,
        end_ns: int,
    ) -> None:
        engine = env.engine
        self._env, self._forecast, self._pool_fraction = env, forecast, pool_fraction
        self._period_ns, self._end_ns = period_ns, end_ns
        self._base_capacities = base_capacities  # A resize changes this array in place.
        self._allocated_base_capacities = np.array(base_capacities)
        self._fetch_lists = [np.zeros(0, np.uint32)] * engine.cell_count
        self._plan_count = 0
        self._planned_bytes = np.zeros(engine.cell_count)
        self._backlog_bytes = np.zeros(engine.cell_count)  # The uncached part of the latest plan.
        self._snapshots: deque[_TrafficSnapshot] = deque()  # At the starts of the latest intervals.
        self._day_means: deque[Array] = deque(maxlen=DAY // forecast.interval_ns)

    @property
    def capacities(self) -> Array:
        return np.array(self._env.engine.cell_view.capacities)

    def run(self) -> Generator[simpy.Event]:
        for start_ns in range(0, self._end_ns, self._forecast.interval_ns):
            yield self._env.wait_until(start_ns)
            yield self._env.timeout(0)  # A plan that is due now goes first.
            if self._advance_interval():
                self._update_allowances()
                self._env.engine.restart_plans(start_ns)

    def reallocate_capacities(self) -> None:
        """Update the capacities. A plan must follow, to decide what a smaller cache keeps."""
        self._advance_interval()
        means = np.array(self._day_means)
        known_counts = np.count_nonzero(~np.isnan(means), axis=0)
        targets = allocate_capacities(
            self._base_capacities,
            self._pool_fraction,
            np.nansum(means, axis=0) / np.maximum(known_counts, 1),
        )
        exceeds_threshold = (
            np.abs(targets - self.capacities) > _REALLOCATION_THRESHOLD * self.capacities
        )
        if (
            exceeds_threshold.any()
            or (self._allocated_base_capacities != self._base_capacities).any()
        ):
            self._allocated_base_capacities = np.array(self._base_capacities)
            self._env.engine.set_cell_capacities(targets)

    def record_plans(self, fetch_lists: Sequence[Array]) -> None:
        """Add the uncached bytes of `fetch_lists` to the backlog, before the plans are applied."""
        engine = self._env.engine
        for cell, (items, previous_items) in enumerate(
            zip(fetch_lists, self._fetch_lists, strict=True)
        ):
            absent_items = items[~engine.is_cached(cell, np.array(items))]
            self._backlog_bytes[cell] = engine.item_sizes[absent_items].sum()
            self._planned_bytes[cell] += engine.item_sizes[
                absent_items[~np.isin(absent_items, previous_items)]
            ].sum()
        self._plan_count += 1
        self._fetch_lists = list(fetch_lists)
        self._update_allowances()

    def _take_snapshot(self, time_ns: int) -> _TrafficSnapshot:
        totals = self._env.engine.counters.totals
        requested, backhaul, prefetched = (
            totals[f"{name}_bytes"].sum(axis=0) for name in ("requested", "backhaul", "prefetch")
        )
        return _TrafficSnapshot(
            time_ns,
            requested,
            backhaul - prefetched,
            prefetched,
            self._planned_bytes.copy(),
            self._plan_count,
        )

    def _advance_interval(self) -> bool:
        """Take a snapshot if a new forecast interval has started, and return whether it has."""
        now_ns = int(self._env.now)
        start_ns = now_ns - now_ns % self._forecast.interval_ns
        if self._snapshots and self._snapshots[-1].time_ns == start_ns:
            return False
        self._snapshots.append(self._take_snapshot(start_ns))
        while self._snapshots[0].time_ns < start_ns - max(DAY, self._period_ns):
            self._snapshots.popleft()
        self._day_means.append(self._forecast.get_day_ahead(now_ns).mean(axis=0))
        return True

    def _update_allowances(self) -> None:
        """Set the bytes that each cell may prefetch in the rest of the current interval."""
        current = self._take_snapshot(int(self._env.now))
        oldest, interval_start = self._snapshots[0], self._snapshots[-1]
        requested = current.requested_bytes - oldest.requested_bytes
        miss_shares = np.where(
            requested, (current.demand_bytes - oldest.demand_bytes) / requested.clip(1), 1
        )
        miss_bytes = np.nan_to_num(self._forecast.get_day_ahead(current.time_ns)) * miss_shares
        planned_span_ns = max(current.plan_count - oldest.plan_count, 1) * self._period_ns
        daily_prefetch_bytes = np.maximum(
            (current.planned_bytes - oldest.planned_bytes) * (DAY / planned_span_ns),
            self._backlog_bytes,
        )
        with np.errstate(divide="ignore"):
            ns_per_byte = self._env.engine.link_view.ns_per_byte[: len(daily_prefetch_bytes)]
            link_bytes = self._forecast.interval_ns / ns_per_byte
        allowances = (
            np.minimum(compute_water_level(miss_bytes, daily_prefetch_bytes), link_bytes)
            - miss_bytes[0]
        )
        self._env.engine.set_prefetch_allowances(
            (allowances - (current.prefetch_bytes - interval_start.prefetch_bytes)).clip(0)
        )
