"""The caption, columns and footnotes of the policy table, for the terminal and the HTML report."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from edgesim.report.summary_index import CELL_METRICS, SummaryIndex
from edgesim.report.sweep_view import SweepView
from edgesim.report.text.formatting import (
    NO_VALUE,
    format_bound_footnote,
    format_count,
    format_metric,
    format_seconds,
    join_names,
)

_HIT_RATIOS = ("hit_ratio", "network_hit_ratio", "byte_hit_ratio", "neighbour_hit_ratio")
_LOADS = ("backhaul_load", "origin_load")
_TRAFFIC_METRICS = ("backhaul_bytes", "origin_bytes")
# If one of these is non-zero, a hit ratio and a backhaul load are misleading without it.
_CONDITIONAL_METRICS = ("failed_ratio", "neighbour_hit_ratio")
PLAYBACK_METRICS = (
    *("startup_delay_mean_s", "rebuffer_ratio", "bitrate_mean_bps", "abandoned_ratio"),
)


class PolicyColumn(NamedTuple):
    metric: str
    has_interval: bool = False
    is_difference: bool = False  # Whether it shows the difference from the baseline.

    def format_cell(self, summary: SummaryIndex, policy: str) -> str:
        if self.is_difference:
            return summary.format_difference(policy, self.metric)
        return summary.format_mean(policy, self.metric, with_interval=self.has_interval)

    def format_no_cache_cell(self, summaries: Sequence[SummaryIndex]) -> str:
        """Return the value without any cache, as far as it is known without a simulation."""
        if self.is_difference:
            return ""
        # Each requested byte is transferred once, unless its request fails.
        prefix = "at most " * any(summary.can_fail for summary in summaries)
        if self.metric in _LOADS:
            return f"{prefix}1"
        if self.metric in _TRAFFIC_METRICS and len(summaries) == 1 and summaries[0].finished:
            requested_bytes = summaries[0].get_mean(summaries[0].finished[0], "requested_bytes")
            return prefix + format_metric(self.metric, requested_bytes)
        return "0" if self.metric in _HIT_RATIOS else NO_VALUE


def get_policy_title(summaries: Sequence[SummaryIndex]) -> str:
    has_placements = any(any(summary.placements.values()) for summary in summaries)
    return "Policy (placement)" if has_placements else "Policy"


def get_no_cache_label(sweep: SweepView) -> str:
    """Return the reference row's label, which must not suggest only the cells' caches."""
    return "(all caches off)" if sweep.core_metrics else "(no cache)"


def select_required_columns(sweep: SweepView) -> list[PolicyColumn]:
    """Return the columns without which the table would be misleading."""

    def has_nonzero(metric: str) -> bool:
        return any(point.summary.has_nonzero(metric) for point in sweep.points)

    with_interval = dict.fromkeys([*sweep.primary_metrics, sweep.objective])
    cell_metrics = CELL_METRICS if has_nonzero("hit_ratio") else ()
    others = dict.fromkeys(
        [*sweep.core_metrics, *cell_metrics, *filter(has_nonzero, _CONDITIONAL_METRICS)]
    )
    return [
        *(PolicyColumn(metric, has_interval=True) for metric in with_interval),
        *(PolicyColumn(metric) for metric in others if metric not in with_interval),
    ]


def select_added_columns(sweep: SweepView) -> list[PolicyColumn]:
    """Return a column for each of the scenario's `metrics`, except the objective."""
    return [
        PolicyColumn(metric, has_interval=True)
        for metric in sweep.added_metrics
        if metric != sweep.objective
    ]


def describe_scenario(summary: SummaryIndex) -> str:
    """Return the workload, network, duration and request count of one sweep point."""
    results, scenario = summary.results, summary.results.scenario
    network, workload = scenario["network"], scenario["workload"]
    if not isinstance(workload, dict):  # A swept value is not normalised.
        workload = {"kind": workload}
    path = workload.get("path") or workload.get("kind") or "zipf"
    source = format_count(len(path), "file") if isinstance(path, list) else Path(str(path)).name
    cell_count = network.get("cells")
    if len(results.cells) or not isinstance(cell_count, int):  # Swept traces can differ in it.
        cell_count = results.cells["cell"].nunique()
    cache = f" with a cache of {network['cache']}" if "cache" in network else ""
    text = (
        f"{source}: {format_count(cell_count, 'cell')}{cache}, "
        f"for {format_seconds(scenario['provenance']['simulated_s'])} "
        f"(warm-up {scenario['warmup']}, period {scenario['period']})."
    )
    if summary.finished:
        counted = "playbacks" if summary.has_nonzero("playbacks") else "requests"
        text += f" {summary.format_mean(summary.finished[0], counted)} {counted} measured."
    return text


def describe_intervals(summary: SummaryIndex, shown: Sequence[str]) -> list[str]:
    """Return the source of the intervals, and the reason for each of `shown` that has none."""
    finished = [policy for policy in summary.finished if policy in shown]
    rows = [summary.rows[policy, "hit_ratio"] for policy in finished]
    lines, policies_by_reason = [], dict[str, list[str]]()
    if row := next((row for row in rows if not math.isnan(row.high)), None):
        source = "time blocks" if row.samples_are == "blocks" else "replications"
        lines.append(
            f"± or [low, high] is a 95% confidence interval, from {row.samples} paired {source}."
        )
    for row in rows:
        if math.isnan(row.high):
            # The summary.csv of version 0.2.0 has no such column.
            reason = getattr(row, "no_interval", "") or "there are too few samples"
            policies_by_reason.setdefault(reason, []).append(row.policy)
    for reason, policies in policies_by_reason.items():
        is_all = policies == finished
        subject = "intervals" if is_all else f"interval for {join_names(policies)}"
        lines.append(f"No {subject}: {reason}.")
    return lines


def build_footnotes(summary: SummaryIndex, *, has_playback_columns: bool = True) -> list[str]:
    lines = [
        format_bound_footnote(policy, bound)
        for policy in summary.policies
        if (bound := summary.get_bound(policy))
    ]
    lines += describe_intervals(summary, summary.policies)
    lines.append("Backhaul load is backhaul bytes divided by requested bytes.")
    if summary.has_core_caches:
        lines.append("Hit ratio and backhaul load measure only the cells' caches.")
        if summary.has_nonzero("network_hit_ratio"):
            lines.append("Network hit ratio counts the hits of every tier, including the core.")
            lines.append("Origin load is origin bytes divided by requested bytes.")
    if has_playback_columns and summary.has_nonzero("playbacks"):
        lines.append(
            "Requests are for segments. Rebuffering ratio is stall time over viewing time."
        )
    if summary.can_fail:
        lines.append("A failed request transfers no bytes, so failures also lower the load.")
    return lines
