"""Finds the minimum value that meets all targets, without assuming monotonic metrics.

An initial scan covers the whole range. An interval between two evaluated values is then split,
unless some target fails at both of its ends and its slack shows no local maximum nearby.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from edgesim.sizing.ranges import SearchRange
from edgesim.sizing.targets import SizingTarget
from edgesim.sizing.trials import SizingTrial

# The estimate of a metric: the favourable confidence limit, the mean, or the unfavourable limit.
OPTIMISTIC, MEAN, PESSIMISTIC = 1, 0, -1
# An interval is not split once the ratio of its ends is at most:
_MINIMUM_PRECISION = 1.003  # For the minimum.
_LIMIT_PRECISION = 1.15  # For its confidence limits, which are then interpolated.
_PEAK_PRECISION = 1.05  # Near a local maximum of a slack.
_MAX_TRIALS = 120


class SearchResult(NamedTuple):
    """The outcome of a search. The field names are columns of `plan.csv`."""

    least: float  # NaN if no value meets the targets.
    low: float  # The lower confidence limit, or NaN if there is no interval.
    high: float  # The upper limit. Infinite if no value meets the targets with 95% confidence.
    fails_again: float  # The next larger value that significantly misses a target, or NaN.


def compute_slacks(
    trial: SizingTrial, targets: Sequence[SizingTarget], estimate: int = MEAN
) -> list[float]:
    """Return the slack of each of `targets`, which is negative if it is missed or undefined."""
    # A failed request uses no link and has no latency, which must not count as a saving.
    variants = [trial, trial.without_failures] if trial.without_failures else [trial]
    return [
        min(_compute_slack(variant, target, estimate) for variant in variants) for target in targets
    ]


class MinimumSearch:
    """Proposes values to evaluate. The caller adds to `trials`, which alone determine them."""

    def __init__(self, search_range: SearchRange, targets: Sequence[SizingTarget]) -> None:
        self.range, self._targets = search_range, targets
        self.trials: dict[float, SizingTrial] = {}
        self._scan_values = search_range.build_scan_values()

    def compute_slacks(self, value: float, estimate: int = MEAN) -> list[float]:
        return compute_slacks(self.trials[value], self._targets, estimate)

    def meets_targets(self, value: float, estimate: int = MEAN) -> bool:
        return min(self.compute_slacks(value, estimate)) >= 0

    def find_minimum(self, estimate: int = MEAN) -> float:
        return next((v for v in sorted(self.trials) if self.meets_targets(v, estimate)), math.nan)

    def _interpolate_crossing(self, low: float, high: float, estimate: int) -> float:
        """Interpolate the fraction of [low, high] at which the targets missed at `low` are met."""
        pairs = zip(
            self.compute_slacks(low, estimate), self.compute_slacks(high, estimate), strict=True
        )
        fractions = [a / (a - b) if math.isfinite(a) else 0.5 for a, b in pairs if a < 0 <= b]
        return max(fractions, default=0.5)

    def _split_interval(
        self, low: float, high: float, fraction: float, precision: float
    ) -> list[float]:
        """Return a value at `fraction` of [low, high] on a log scale, or none if it is resolved."""
        if low and high / low <= precision:
            return []
        for position in (fraction, 0.5):
            value = self.range.round_value(
                low * (high / low) ** position if low else high * position
            )
            if low < value < high and value >= self.range.min_positive / 100:
                return [value]
        return []

    def _propose_splits(self, estimate: int, precision: float) -> list[float]:
        least = self.find_minimum(estimate)
        values = [value for value in sorted(self.trials) if not value > least]
        slacks = [self.compute_slacks(value, estimate) for value in values]
        proposals = []
        for index, (low, high) in enumerate(itertools.pairwise(values)):
            missed_targets = [
                target_index
                for target_index, pair in enumerate(zip(*slacks[index : index + 2], strict=True))
                if max(pair) < 0
            ]
            if not missed_targets:
                fraction = min(max(self._interpolate_crossing(low, high, estimate), 0.15), 0.85)
                proposals += self._split_interval(low, high, fraction, precision)
            elif estimate == MEAN and all(
                _may_have_feasible_peak([row[target_index] for row in slacks], index)
                for target_index in missed_targets
            ):
                proposals += self._split_interval(low, high, 0.5, _PEAK_PRECISION)
        return proposals

    def _propose_scan_values(self) -> list[float]:
        remaining_values = [value for value in self._scan_values if value not in self.trials]
        if not (self.range.is_rate and remaining_values):
            return remaining_values
        # Scan downwards: slow links make runs slow, and all rates below an overload also overload.
        if not self.trials:
            return remaining_values[-1:]
        lowest = min(self.trials)
        if self.trials[lowest].status == "overloaded":
            return [value for value in remaining_values if value > lowest]
        offered_bps = self.trials[max(self.trials)].get_mean("carried_bps")
        if sufficient_rates := [value for value in remaining_values if value >= offered_bps]:
            return sufficient_rates
        return remaining_values[-1:] if self.meets_targets(lowest, OPTIMISTIC) else []

    def propose_values(self) -> list[float]:
        """Return the next values to evaluate, or an empty list if the search is finished."""
        if len(self.trials) >= _MAX_TRIALS:
            return []
        proposals = self._propose_scan_values() or self._propose_splits(MEAN, _MINIMUM_PRECISION)
        proposals = proposals or [
            value
            for estimate in (OPTIMISTIC, PESSIMISTIC)
            for value in self._propose_splits(estimate, _LIMIT_PRECISION)
        ]
        return sorted(set(proposals), reverse=self.range.is_rate)

    def _interpolate_limit(self, estimate: int) -> float:
        high = self.find_minimum(estimate)
        smaller_values = [value for value in self.trials if value < high]
        if math.isnan(high) or not smaller_values:
            return math.inf if math.isnan(high) else high
        low = max(smaller_values)
        crossing = low + (high - low) * self._interpolate_crossing(low, high, estimate)
        return min(self.range.round_value(crossing, up=True), high)

    def compute_result(self) -> SearchResult:
        least = self.find_minimum()
        if math.isnan(least):
            return SearchResult(*[math.nan] * 4)
        larger_values = (v for v in sorted(self.trials) if v > least * _PEAK_PRECISION)
        next_failure = next(
            (value for value in larger_values if not self.meets_targets(value, OPTIMISTIC)),
            math.nan,
        )
        # Only the targets that the next smaller value misses need confidence intervals.
        smaller_values = [value for value in self.trials if value < least]
        slacks = (
            self.compute_slacks(max(smaller_values))
            if smaller_values
            else [-1] * len(self._targets)
        )
        binding_metrics = [
            t.metric for t, slack in zip(self._targets, slacks, strict=True) if slack < 0
        ]
        if any(math.isnan(self.trials[least].margins[metric]) for metric in binding_metrics):
            return SearchResult(least, math.nan, math.nan, next_failure)
        low, high = self._interpolate_limit(OPTIMISTIC), self._interpolate_limit(PESSIMISTIC)
        return SearchResult(least, min(low, least), max(high, least), next_failure)

    def find_closest_value(self) -> float:
        """Return the value with the largest minimum slack, and the smallest one in a tie."""
        return max(sorted(self.trials), key=lambda value: round(min(self.compute_slacks(value)), 6))


def _compute_slack(trial: SizingTrial, target: SizingTarget, estimate: int) -> float:
    margin = trial.margins.get(target.metric, math.nan)
    shift = 0 if math.isnan(margin) else estimate * target.sign * margin
    slack = target.compute_slack(trial.get_mean(target.metric) + shift)
    return -math.inf if math.isnan(slack) else slack


def _may_have_feasible_peak(slacks: Sequence[float], index: int) -> bool:
    """Return whether a local maximum could reach zero between `index` and the next value."""
    for peak_index in (index, index + 1):
        if 0 < peak_index < len(slacks) - 1 and math.isfinite(slacks[peak_index]):
            drops = [slacks[peak_index] - slacks[peak_index + side] for side in (-1, 1)]
            if min(drops) > 0 and slacks[peak_index] + max(drops) >= 0:
                return True
    return False
