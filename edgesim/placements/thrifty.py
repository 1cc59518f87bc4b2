"""The `thrifty` placement."""

import math

import numpy as np
from pydantic import NonNegativeFloat

from edgesim.common.arrays import Array
from edgesim.plugins.api.base import LRU_PLAN, BackhaulLimit, Placement, Plan, ReferencePolicy
from edgesim.plugins.api.outlook import Outlook, TrafficTotals
from edgesim.plugins.api.settings import validate_settings

# The limits of the price, in hits per item of the mean size.
_MIN_PRICE, _MAX_PRICE = 0.01, 30
_RESERVE_FRACTION = 0.001  # The term of the reserve that is linear in the allowance.
_WORST_DECAY, _TRIAL_DECAY = 0.98, 0.8  # Per period, and per trial.
# Thresholds for the trials' summed overrun, relative to the reserve and to the root of the sum of
# squared overruns. By the second measure, one outlier such as the miss of a very large item scores
# 1, and two equal overruns score 1.4.
_MIN_OVERRUN, _MIN_CONSISTENCY = 0.25, 1.3


class _BudgetMonitor:
    """Tracks by how many bytes each period's misses exceed that period's allowance.

    `worst_overrun` is the recent maximum, which the price keeps in reserve. A trial is a period
    that starts without credit, and so has the highest price and no prefetches. If trials overrun
    consistently, ranking by the predictor cannot meet LRU's load, and `needs_lru` is set. The next
    trial then follows after an exponential backoff.
    """

    def __init__(self) -> None:
        self.worst_overrun = 0.0
        self.needs_lru = False
        self._overrun_sum = self._overrun_squares = 0.0  # Decayed sums over the trials.
        self._backoff_periods, self._remaining_periods = 1, 0
        self._is_trial = False
        self._previous: tuple[bool, float] | None = None  # `measuring`, and the total overrun.

    def record_period(self, outlook: Outlook, allowance: float, reserve: float) -> None:
        """Update the overrun statistics and `needs_lru` with the period that has just finished."""
        totals = outlook.account
        total_overrun = totals.miss_bytes - allowance
        self._remaining_periods -= self.needs_lru
        if self._previous and self._previous[0] == outlook.measuring:
            overrun = total_overrun - self._previous[1]
            self.worst_overrun = max(_WORST_DECAY * self.worst_overrun, overrun)
            if self._is_trial:
                self._record_trial(overrun, reserve, is_measured=outlook.measuring)
        self._previous = outlook.measuring, total_overrun
        has_credit = allowance > totals.backhaul_bytes
        self.needs_lru = outlook.measuring and not has_credit and self._remaining_periods > 0
        self._is_trial = not has_credit and not self.needs_lru

    def _record_trial(self, overrun: float, reserve: float, *, is_measured: bool) -> None:
        self._overrun_sum = _TRIAL_DECAY * self._overrun_sum + overrun
        self._overrun_squares = _TRIAL_DECAY**2 * self._overrun_squares + overrun**2
        threshold = max(_MIN_OVERRUN * reserve, _MIN_CONSISTENCY * math.sqrt(self._overrun_squares))
        if overrun > 0 and self._overrun_sum > threshold:
            self._backoff_periods *= 4 if is_measured else 1
            self._remaining_periods = self._backoff_periods
        else:
            self._backoff_periods, self._remaining_periods = 1, 0


def _compute_reserve(totals: TrafficTotals) -> float:
    """Return about one standard deviation of the bytes missed so far."""
    allowance, size = totals.budget_bytes, totals.mean_size
    return math.sqrt((allowance + size) * size) + _RESERVE_FRACTION * allowance


def _compute_byte_price(totals: TrafficTotals, credit: Array | float) -> Array:
    """Return the price in hits per byte: 1 / (mean size × (exp(credit / reserve) - 1)).

    It rises steeply as `credit` approaches 0, which leaves about one reserve for random
    variation in the misses.
    """
    size, reserve = totals.mean_size, _compute_reserve(totals)
    limits = math.log1p(1 / _MAX_PRICE), math.log1p(1 / _MIN_PRICE)
    reserves = np.minimum(np.maximum(credit / reserve, limits[0]), limits[1])
    return np.asarray(1 / (np.expm1(reserves) * size))


class Thrifty(Placement):
    """Prefetches an item only if its expected gain in hits exceeds the price of its bytes.

    All cells share one backhaul budget. The price per byte rises as the unspent budget falls, and
    also decides which missed items are cached. Under the budget `lru`, the caches fall back to
    LRU while ranking by the predictor consistently exceeds it.

    Args:
        budget: The highest backhaul load, as backhaul bytes over requested bytes. `lru` is the
            traffic of that policy in the same scenario, and `best-eviction` that of the eviction
            policy with the most hits. By default it is `best-eviction` for `auto`, and else `lru`.
    """

    needs_shadow_lru = True

    @validate_settings
    def __init__(self, budget: NonNegativeFloat | ReferencePolicy | None = None) -> None:
        self._budget = budget
        self._monitor = _BudgetMonitor()

    def get_backhaul_limit(self) -> BackhaulLimit:
        return self.context.default_budget if self._budget is None else self._budget

    def update_byte_price(self, totals: TrafficTotals) -> float:
        return float(_compute_byte_price(totals, totals.budget_bytes - totals.backhaul_bytes))

    def plan(self, outlook: Outlook) -> Plan:
        # The cells share one budget, so that it is spent where it gains the most hits.
        if Thrifty not in outlook.shared:
            outlook.shared[Thrifty] = self._plan_all_cells(outlook)
        if outlook.shared[Thrifty] is None:
            return LRU_PLAN
        byte_price, items, bounds = outlook.shared[Thrifty]
        usage = outlook.usage
        # The factor is 2 because a new item has, on average, half a period left for a repeat.
        newcomer_requests = min(2 * usage.newcomers_repeated / (usage.newcomers + 1), 1)
        fetch = items[bounds[outlook.cell] : bounds[outlook.cell + 1]]
        return Plan(fetch, True, newcomer_requests, byte_price, outlook.window)

    def _plan_all_cells(self, outlook: Outlook) -> tuple[float, Array, list[int]] | None:
        """Return the byte price, all cells' fetches and each cell's offset; or None for LRU."""
        totals, cell_count = outlook.account, self.context.cells
        allowance, monitor = totals.budget_bytes, self._monitor
        monitor.record_period(outlook, allowance, _compute_reserve(totals))
        if monitor.needs_lru and self.get_backhaul_limit() == "lru":
            return None
        credit = allowance - totals.backhaul_bytes - monitor.worst_overrun
        byte_price = float(_compute_byte_price(totals, credit))
        if credit <= 0:
            return byte_price, np.zeros(0, np.uint32), [0] * (cell_count + 1)
        cells, items, merits = outlook.bargains(byte_price)
        if len(items):
            # Select by descending merit. Each fetch lowers the credit, which raises the price.
            order = np.argsort(-merits, kind="stable")
            remaining_credit = credit - outlook.sizes(items[order]).cumsum(dtype=float)
            selected = np.sort(
                order[
                    (remaining_credit > 0)
                    & (merits[order] > _compute_byte_price(totals, remaining_credit))
                ]
            )
            cells, items = cells[selected], items[selected]
        return byte_price, items, cells.searchsorted(np.arange(cell_count + 1)).tolist()
