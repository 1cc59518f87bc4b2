"""The summary table of one sweep point, indexed by policy and metric."""

import math
from collections import namedtuple
from functools import cache, cached_property
from typing import Any

from edgesim.config.events import EVENT_KINDS
from edgesim.report.text.formatting import (
    NO_VALUE,
    format_estimate,
    format_label,
    format_metric,
    get_formatter,
)
from edgesim.results.run_data import RunData

# A hit ratio and the load that it must be shown with: of the cells' caches, and of all tiers.
CELL_METRICS = ("hit_ratio", "backhaul_load")
NETWORK_METRICS = ("network_hit_ratio", "origin_load")
PEAK_METRICS = ("backhaul_peak_bps", "backhaul_peak_5min_bps")
_FAILURE_EVENTS = [kind for kind, event_class in EVENT_KINDS.items() if event_class.can_fail_links]


@cache
def _create_row_type(column_names: tuple[str, ...]) -> Any:
    return namedtuple("SummaryRow", column_names, rename=True)


class SummaryIndex:
    """Looks up the summary of `results`, which hold a single sweep point.

    Attributes:
        rows: The summary's rows by (policy, metric).
        policies: All policies, in the scenario's order.
        finished: The policies whose runs all have the status "ok".
        baseline: The policy that the summary's differences are relative to.
    """

    def __init__(self, results: RunData) -> None:
        self.results, self._scenario = results, results.scenario
        # `itertuples` would define a class for each point of a sweep.
        row_type = _create_row_type(tuple(results.summary.columns))
        rows = map(row_type._make, results.summary.to_numpy(object).tolist())
        self.rows: dict[tuple[Any, Any], Any] = {(row.policy, row.metric): row for row in rows}
        self.policies: list[str] = list(results["policy"].unique())
        self.baseline = str(self.rows[self.policies[0], "hit_ratio"].baseline)
        self.finished = [policy for policy in self.policies if self.get_status(policy) == "ok"]

    def get_status(self, policy: str) -> str:
        return str(self.rows[policy, "hit_ratio"].status)

    def get_bound(self, policy: str) -> str:
        """Return the description of an offline `policy`, or "" for an online one."""
        return str(self.rows[policy, "hit_ratio"].bound)

    def get_mean(self, policy: str, metric: str) -> float:
        """Return the mean, or NaN if the results were saved before `metric` was added."""
        return float(self.rows[policy, metric].mean) if (policy, metric) in self.rows else math.nan

    def has_nonzero(self, metric: str) -> bool:
        return any(self.get_mean(policy, metric) > 0 for policy in self.finished)

    @property
    def uses_forecasts(self) -> bool:
        """Whether a forecaster controls any policy's prefetching."""
        return any("forecaster" in (policy or ()) for policy in self._scenario["policies"] or ())

    @property
    def has_intervals(self) -> bool:
        return any(not math.isnan(self.rows[policy, "hit_ratio"].high) for policy in self.finished)

    @cached_property
    def has_core_caches(self) -> bool:
        """Whether caches in the core kept the origin's traffic below the cells' item traffic."""
        return any(
            self.get_mean(policy, "origin_bytes") + (self._get_learning_bytes(policy) + 0.5)
            < self.get_mean(policy, "backhaul_bytes")
            for policy in self.finished
        )

    def _get_learning_bytes(self, policy: str) -> float:
        size_bytes = self.get_mean(policy, "learning_bytes")
        return 0 if math.isnan(size_bytes) else size_bytes

    @property
    def has_only_core_caches(self) -> bool:
        return self.has_core_caches and not self.has_nonzero("hit_ratio")

    @property
    def can_fail(self) -> bool:
        """Whether requests could fail without caches, even if none did with them."""
        kinds = (event["kind"] for event in self._scenario.get("events") or ())
        return (
            self.has_nonzero("failed_ratio")
            or any(kind in _FAILURE_EVENTS for kind in kinds)
            or bool(self._scenario.get("processes"))
        )

    @cached_property
    def placements(self) -> dict[str, str]:
        """Each policy's placement, without a plug-in's file name. Empty for an eviction policy."""
        if "placement" in self.results:
            labels = dict(
                zip(self.results["policy"], self.results["placement"].fillna(""), strict=True)
            )
        else:  # The runs.csv of version 0.2.0 has no such column.
            labels = {
                entry.get("name"): (entry.get("placement") or {}).get("use")
                for entry in self._scenario["policies"] or ()
                if entry
            }
        return {policy: (labels.get(policy) or "").rpartition(":")[2] for policy in self.policies}

    def format_policy(self, policy: str) -> str:
        """Return `policy` with * if it is offline, and with its placement in parentheses."""
        return format_label(policy + "*" * bool(self.get_bound(policy)), self.placements[policy])

    def format_mean(self, policy: str, metric: str, *, with_interval: bool = False) -> str:
        mean = self.get_mean(policy, metric)
        if math.isnan(mean) or not with_interval:
            return format_metric(metric, mean)
        row = self.rows[policy, metric]
        return format_estimate(mean, row.low, row.high, get_formatter(metric))

    def format_difference(self, policy: str, metric: str) -> str:
        """Return the signed difference from the baseline, with its paired interval."""
        if policy == self.baseline:
            return "baseline"
        row = self.rows.get((policy, metric))
        if row is None or math.isnan(row.difference):
            return NO_VALUE
        interval = row.difference_low, row.difference_high
        text = format_estimate(row.difference, *interval, get_formatter(metric))
        return f"+{text}" if row.difference >= 0 else text
