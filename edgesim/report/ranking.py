"""The policies of one sweep point, ranked by the objective, and the leader's costs."""

import math
from functools import cached_property
from typing import Any, NamedTuple

from edgesim.report.sweep_view import PointView

_SIGNIFICANT_DIGITS = 12  # Means that agree to this many digits are equal.
# A wide interval does not show that two policies are equal, so an increase above both of these
# thresholds is a cost even if it is not statistically significant.
_LARGE_RELATIVE_INCREASE, _LARGE_ABSOLUTE_INCREASE = 0.1, 0.001


def _round_mean(mean: float) -> float:
    return float(f"{mean:.{_SIGNIFICANT_DIGITS}g}")


class PairedDifference(NamedTuple):
    """A policy's mean of `metric` minus that of `other`, with the paired 95% interval or NaN."""

    metric: str
    other: str
    other_mean: float
    value: float
    low: float
    high: float

    @property
    def has_interval(self) -> bool:
        return not math.isnan(self.low) and not math.isnan(self.high)

    @property
    def is_significant(self) -> bool:
        return self.value != 0 and (self.low > 0 or self.high < 0)

    @property
    def relative_change(self) -> float:
        if not self.other_mean:
            return math.inf if self.value else 0
        return self.value / self.other_mean

    @property
    def is_cost(self) -> bool:
        """Whether this is an increase that is significant, large, or impossible to test."""
        is_large = (
            self.relative_change > _LARGE_RELATIVE_INCREASE
            and self.value > _LARGE_ABSOLUTE_INCREASE
        )
        return self.value > 0 and (self.is_significant or is_large or not self.has_interval)


class PolicyRanking:
    """Ranks the online policies that finished and have a value of the objective."""

    noun = "policy"  # What the text calls one of them.

    def __init__(self, point: PointView) -> None:
        self.point, self.summary, self.objective = point, point.summary, point.sweep.objective
        summary, self.direction = self.summary, point.sweep.get_direction(self.objective)
        self.cost_metrics = ["backhaul_load", "failed_ratio"]
        if summary.has_core_caches:
            self.cost_metrics.append("origin_load")
        self.competitors = [policy for policy in summary.finished if not summary.get_bound(policy)]
        self.ranked = sorted(filter(self.has_value, self.competitors), key=self._get_sort_key)
        self._rows_by_baseline = {summary.baseline: summary.rows}

    def has_value(self, policy: str) -> bool:
        return not math.isnan(self.summary.get_mean(policy, self.objective))

    def get_score(self, policy: str) -> float:
        """Return the objective's mean for `policy`, signed so that higher is better."""
        mean = self.summary.get_mean(policy, self.objective)
        return self.direction * _round_mean(mean)

    def _get_sort_key(self, policy: str) -> list[float]:
        costs = (self.summary.get_mean(policy, metric) for metric in self.cost_metrics)
        return [
            -self.get_score(policy),
            *(_round_mean(cost) for cost in costs if not math.isnan(cost)),
        ]

    @property
    def leader(self) -> str:
        return self.ranked[0]

    @cached_property
    def tied(self) -> list[str]:
        """The policies with the leader's value of the objective, the leader first."""
        return [
            policy
            for policy in self.ranked
            if self.get_score(policy) == self.get_score(self.leader)
        ]

    @property
    def reference(self) -> str | None:
        """The policy that the lead is stated against: the baseline, or else the runner-up."""
        baseline = self.summary.baseline
        if baseline not in self.tied and self.has_value(baseline):
            return baseline
        return next(iter(self.ranked[len(self.tied) :]), None)

    def _get_summary_rows(self, baseline: str) -> dict[tuple[Any, Any], Any]:
        if baseline not in self._rows_by_baseline:
            table = self.summary.results.compute_summary(baseline)
            table = table[table["metric"].isin([self.objective, *self.cost_metrics])]
            self._rows_by_baseline[baseline] = {
                (row.policy, row.metric): row for row in table.itertuples()
            }
        return self._rows_by_baseline[baseline]

    def compute_difference(self, policy: str, other: str, metric: str) -> PairedDifference:
        """Return `policy` minus `other` in `metric`, the objective or one of `cost_metrics`."""
        mean, other_mean = (self.summary.get_mean(name, metric) for name in (policy, other))
        value = 0.0 if _round_mean(mean) == _round_mean(other_mean) else mean - other_mean
        if math.isnan(value) or not value:
            low = high = math.nan
        elif other == self.summary.baseline:
            row = self.summary.rows[policy, metric]
            low, high = row.difference_low, row.difference_high
        else:
            row = self._get_summary_rows(policy)[other, metric]
            low, high = -row.difference_high, -row.difference_low
        return PairedDifference(metric, other, *map(float, (other_mean, value, low, high)))

    def compute_lead(self, other: str) -> PairedDifference:
        return self.compute_difference(self.leader, other, self.objective)

    @cached_property
    def costs(self) -> list[PairedDifference]:
        """For each cost metric in which the leader is worse than any competitor, one difference.

        That is the difference from `reference` if it is a cost, and otherwise the largest one.
        """
        costs = []
        for metric in self.cost_metrics:
            means = {policy: self.summary.get_mean(policy, metric) for policy in self.competitors}
            lower = [policy for policy in means if means[policy] < means[self.leader]]
            lower.sort(key=lambda policy: (policy != self.reference, means[policy]))
            differences = (self.compute_difference(self.leader, other, metric) for other in lower)
            if cost := next((difference for difference in differences if difference.is_cost), None):
                costs.append(cost)
        return costs

    @cached_property
    def best(self) -> str | None:
        """The leader, if it has no costs and leads every other policy significantly."""
        if len(self.ranked) < 2 or self.costs:
            return None
        is_significant = all(self.compute_lead(policy).is_significant for policy in self.ranked[1:])
        return self.leader if is_significant else None

    @cached_property
    def leader_within_baseline(self) -> str | None:
        """The highest-ranked policy that has no cost relative to the baseline."""
        if (baseline := self.summary.baseline) not in self.competitors:
            return None
        for policy in self.ranked:
            differences = (
                self.compute_difference(policy, baseline, metric) for metric in self.cost_metrics
            )
            if not any(difference.is_cost for difference in differences):
                return policy
        return None

    @property
    def alternative(self) -> str | None:
        """`leader_within_baseline`, if it is not the leader and improves on the baseline."""
        policy = self.leader_within_baseline
        if policy is None or policy in self.tied:
            return None
        gain = self.compute_difference(policy, self.summary.baseline, self.objective)
        is_gain = self.direction * gain.value > 0
        return policy if is_gain and (gain.is_significant or not gain.has_interval) else None
