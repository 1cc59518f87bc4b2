"""Simulations of eviction policies alongside a run, whose backhaul traffic is its budget."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from edgesim.kernel.counters import Counters, get_measured_totals
from edgesim.kernel.policies.table import KERNEL_POLICIES
from edgesim.plugins.api.base import ReferencePolicy

# Simulates one policy up to a time in nanoseconds, and returns its counters.
type ReferenceRun = Callable[[int], Counters]

REFERENCE_POLICIES: dict[ReferencePolicy, list[str]] = {
    "lru": ["lru"],
    "best-eviction": [
        name for name, policy in KERNEL_POLICIES.items() if name != "none" and not policy.is_offline
    ],
}
_MIN_COMPARISON_INTERVAL, _COMPARISON_GROWTH = 1024, 0.05  # In requests; of the requests so far.
_WARMUP_WEIGHT = 0.1  # The warm-up's hits decide only while few have been measured.
_TIE_MARGIN = 0.005  # Relative, beyond one standard deviation.
# A policy is no longer simulated once it trails by this many standard deviations and this share.
_ELIMINATION_DEVIATIONS, _ELIMINATION_MARGIN = 17, 0.03


class _Standing(NamedTuple):
    hits: float
    backhaul_bytes: int


def _compute_standing(counters: Counters) -> _Standing:
    """Return the weighted hits, and the bytes since the warm-up's end or else since the start."""
    warmup, measured = counters.totals[: counters.warmup_row_count], get_measured_totals(counters)
    hits = measured["hits"].sum() + _WARMUP_WEIGHT * warmup["hits"].sum()
    current = measured if measured["requests"].any() else warmup
    return _Standing(float(hits), int(current["backhaul_bytes"].sum()))


class ReferenceRuns:
    """Follows the one of `runs` that has had the most hits so far.

    Of several that are about tied, it follows the one with the fewest backhaul bytes, since any of
    them may finish first. The others are advanced only when they are compared.
    """

    def __init__(self, runs: Sequence[ReferenceRun]) -> None:
        self._runs, self._leader = list(runs), runs[0]
        self._next_comparison = 0  # A request count.

    def advance_leader(self, time_ns: int) -> Counters:
        """Return the leader's counters at `time_ns`, which must not decrease between calls."""
        counters = self._leader(time_ns)
        if len(self._runs) == 1:
            return counters
        if (request_count := int(counters.totals["requests"].sum())) < self._next_comparison:
            return counters
        interval = max(_MIN_COMPARISON_INTERVAL, int(_COMPARISON_GROWTH * request_count))
        self._next_comparison = request_count + min(interval, request_count)
        self._compare_runs(time_ns)
        return self._leader(time_ns)

    def compute_final_bytes(self, end_ns: int) -> float:
        """Return the measured backhaul bytes of the run with the most measured hits."""
        totals = [get_measured_totals(run(end_ns)) for run in self._runs]
        return float(max(totals, key=lambda rows: rows["hits"].sum())["backhaul_bytes"].sum())

    def _compare_runs(self, time_ns: int) -> None:
        standings = {run: _compute_standing(run(time_ns)) for run in self._runs}
        max_hits = max(standing.hits for standing in standings.values())
        min_hits = (1 - _TIE_MARGIN) * max_hits - math.sqrt(max_hits)
        tied_runs = [run for run in self._runs if standings[run].hits >= min_hits]
        self._leader = min(tied_runs, key=lambda run: standings[run].backhaul_bytes)
        max_deficit = max(
            _ELIMINATION_DEVIATIONS * math.sqrt(max_hits), _ELIMINATION_MARGIN * max_hits
        )
        self._runs = [run for run in self._runs if standings[run].hits >= max_hits - max_deficit]
