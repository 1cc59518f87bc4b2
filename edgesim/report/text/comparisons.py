"""Phrases for rankings and paired differences, at one sweep point or as ranges over several."""

import math
from collections.abc import Iterable, Sequence

from edgesim.common.metrics import Direction
from edgesim.report.ranking import PairedDifference, PolicyRanking
from edgesim.report.summary_index import CELL_METRICS, NETWORK_METRICS
from edgesim.report.text.formatting import (
    Formatter,
    format_estimate,
    get_formatter,
    get_metric_noun,
    is_ratio,
    join_names,
)

_MAX_DECIMALS = 6
_COST_NOUNS = {
    "backhaul_load": "backhaul load",
    "failed_ratio": "failed requests",
    "origin_load": "origin load",
}


def format_range(values: Iterable[float], formatter: Formatter) -> str:
    ordered = sorted(values)
    low, high = formatter(ordered[0]), formatter(ordered[-1])
    return low if low == high else f"{low} to {high}"


def format_superlative(metric: str, direction: Direction) -> str:
    """Return, for example, "highest hit ratio" or "lowest mean latency"."""
    return f"{'highest' if direction > 0 else 'lowest'} {get_metric_noun(metric)}"


def format_values(pairs: Sequence[tuple[PolicyRanking, str]]) -> str:
    """Return the main metrics of each (ranking, policy) in `pairs`, as ranges if they differ."""
    sweep = pairs[0][0].point.sweep

    def format_means(metric: str) -> str:
        means = [ranking.summary.get_mean(policy, metric) for ranking, policy in pairs]
        return f"{get_metric_noun(metric)} {format_range(means, get_formatter(metric))}"

    groups = [sweep.primary_metrics]
    if sweep.core_metrics == NETWORK_METRICS and sweep.primary_metrics == CELL_METRICS:
        groups.append(NETWORK_METRICS)
    parts = [" at ".join(map(format_means, group)) for group in groups]
    if not any(sweep.objective in group for group in groups):
        parts.insert(0, format_means(sweep.objective))
    has_failures = any(
        ranking.summary.get_mean(policy, "failed_ratio") > 0 for ranking, policy in pairs
    )
    if has_failures and sweep.objective != "failed_ratio":
        failure_ratios = [
            ranking.summary.get_mean(policy, "failed_ratio") for ranking, policy in pairs
        ]
        percentages = format_range(failure_ratios, lambda ratio: f"{100 * ratio:.3g}%")
        parts.append(f"{percentages} of requests failed")
    return ", ".join(parts)


def format_baseline_limits(rankings: Iterable[PolicyRanking]) -> str:
    has_failures = any(ranking.summary.has_nonzero("failed_ratio") for ranking in rankings)
    return "Within the baseline's load" + " and failures" * has_failures


def _count_decimals(values: Iterable[float], minimum: int) -> int:
    """Return the number of decimals at which no non-zero element of `values` is shown as zero."""
    required = (
        -math.floor(math.log10(abs(value))) for value in values if abs(value) > 10**-_MAX_DECIMALS
    )
    return min(max(minimum, *required, 0), _MAX_DECIMALS)


def format_gap(
    differences: Sequence[PairedDifference], ratio_unit: str = " percentage points"
) -> str:
    """Return the magnitude of one difference with its interval, or the range of several."""
    first = differences[0]
    magnitudes = [abs(difference.value) for difference in differences]
    margins = [first.high - first.value] if len(differences) == 1 else []
    decimals = _count_decimals((100 * value for value in magnitudes + margins), 2)

    def format_points(value: float) -> str:
        return f"{100 * value:.{decimals}f}"

    formatter = format_points if is_ratio(first.metric) else get_formatter(first.metric)
    text = format_range(magnitudes, formatter)
    if len(differences) == 1:
        low, high = (first.low, first.high) if first.value > 0 else (-first.high, -first.low)
        text = format_estimate(magnitudes[0], low, high, formatter)
    return text + ratio_unit * is_ratio(first.metric)


def _format_percentage(change: float) -> str:
    percentage = abs(100 * change)
    return f"{percentage:,.{_count_decimals([percentage], 0 if percentage >= 2 else 1)}f}%"


def format_change(differences: Sequence[PairedDifference]) -> str:
    """Return, for example, "21% more backhaul load". All `differences` have the same sign."""
    noun = _COST_NOUNS[differences[0].metric]
    changes = [difference.relative_change for difference in differences]
    if not any(changes):
        return f"the same {noun}"
    if math.inf in changes:
        return f"more {noun}"
    return (
        f"{format_range(changes, _format_percentage)} {'more' if changes[0] > 0 else 'less'} {noun}"
    )


def format_costs(costs: Sequence[PairedDifference], implied: str | None = None) -> str:
    """Return `costs` by metric, each with the policies compared, unless all are with `implied`."""
    phrases: dict[str, list[str]] = {}
    for metric in _COST_NOUNS:
        if differences := [cost for cost in costs if cost.metric == metric]:
            others = list(dict.fromkeys(cost.other for cost in differences))
            names = join_names(others, "or")
            phrases.setdefault(names, []).append(format_change(differences))
    if implied and list(phrases) == [implied]:
        return join_names(phrases[implied])
    return ", and ".join(
        f"{join_names(changes)} than {names}" for names, changes in phrases.items()
    )
