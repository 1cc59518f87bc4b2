"""The conclusion of a comparison with costs: the recommendation, its saving and its links."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from edgesim.common.metrics import METRICS
from edgesim.config.costs import CostsConfig
from edgesim.report.planning.comparison import Alternative, Comparison
from edgesim.report.planning.phrases import MoneyFormatter, describe_caches, format_percentage
from edgesim.report.ranking import PolicyRanking
from edgesim.report.text.comparisons import format_costs, format_gap, format_superlative
from edgesim.report.text.formatting import format_count, get_metric_noun, join_names

# The relative and the absolute difference in a playback metric that the conclusion omits.
_PLAYBACK_TOLERANCES = {"bitrate_mean_bps": (0.02, 0), "rebuffer_ratio": (0, 0.001)}


def _describe_saving(leader: Alternative, costs: CostsConfig) -> list[str]:
    """Return a sentence on the net present value, and those on its components."""
    saving, cost = leader.get_cost("net_present_value"), leader.get_cost("cost").mean
    money = MoneyFormatter.from_alternative(leader, costs)
    horizon = f"over {format_count(costs.years, 'year')}"
    if math.isnan(saving.mean):
        return [
            f"It costs {money.format_amount(cost)} {horizon}.",
            "The saving is unknown, because the runs without caches did not finish.",
        ]
    amount = money.format_amount(abs(saving.mean))
    change = f"saves {amount}" if saving.mean >= 0 else f"costs an additional {amount}"
    totals = (
        f"In present values, it costs {money.format_amount(cost)} instead of "
        f"{money.format_amount(leader.get_cost('no_cache_cost').mean)}"
    )
    if saving.low < saving.high:
        low, high = money(saving.low), money(saving.high)
        totals += f"; the saving's 95% interval is {low} to {high}"
        totals += ", which includes no saving" * (saving.low <= 0 <= saving.high)
    sentences = [f"It {change} {horizon} against no cache.", f"{totals}."]
    if purchase := leader.get_cost("yearly_cost", year=0).mean:
        month = leader.get_cost("payback_months").mean
        payback = f"pays back in month {month:.0f}"
        payback = payback if math.isfinite(month) else "does not pay back in that time"
        sentences.append(f"The initial purchase of {money.format_amount(purchase)} {payback}.")
    return sentences


def _describe_runner_up(comparison: Comparison, costs: CostsConfig) -> list[str]:
    ranking = comparison.ranking
    if len(ranking.ranked) < 2:
        return []
    lead = ranking.compute_lead(name := ranking.ranked[1])
    if not lead.value:
        return [f"“{name}” ties with it."]
    if ranking.objective == "cost":
        money = MoneyFormatter.from_alternative(comparison.leader, costs)
        text = f"The next best, “{name}”, costs {money.format_amount(-lead.value)} more"
    else:
        text = f"Its lead over the next best, “{name}”, is {format_gap([lead])}"
    if not lead.has_interval:
        return [f"{text}."]
    return [f"{text}, which is {'not ' * (not lead.is_significant)}statistically significant."]


def _describe_playback_losses(ranking: PolicyRanking) -> Iterator[str]:
    """Yield a sentence for each playback metric in which the leader is noticeably worse."""
    summary = ranking.summary
    for metric, tolerances in _PLAYBACK_TOLERANCES.items():
        means = {name: summary.get_mean(name, metric) for name in ranking.ranked}
        best = max(means, key=lambda name: METRICS[metric].direction * means[name])
        if not np.isclose(means[ranking.leader], means[best], *tolerances, equal_nan=True):
            yield (
                f"Its {get_metric_noun(metric)} is {summary.format_mean(ranking.leader, metric)}, "
                f"against {summary.format_mean(best, metric)} with “{best}”."
            )


def _describe_first_month(months: pd.Series) -> str:
    first = "today" if months.min() == 1 else f"in month {months.min():.0f}"
    return f", {'the first ' * (len(months) > 1)}{first}" if len(months) else ""


def _describe_backhauls(leader: Alternative, costs: CostsConfig) -> list[str]:
    links = leader.link_rows[leader.link_rows["kind"] == "backhaul"]
    months, no_cache_months = (
        links.loc[links[column] <= 12 * costs.years, column]
        for column in ("threshold_month", "no_cache_threshold_month")
    )
    sentence = (
        f"With “{leader.name}”, {len(months):,} of {format_count(len(links), 'backhaul')} will "
        f"pass {format_percentage(costs.upgrade_threshold)} load within "
        f"{format_count(costs.years, 'year')}{_describe_first_month(months)}"
    )
    if links["no_cache_threshold_month"].isna().any():
        return [f"{sentence}."]
    if (len(months), _describe_first_month(months)) == (
        len(no_cache_months),
        _describe_first_month(no_cache_months),
    ):
        return [f"{sentence}, as with no cache."]
    first = _describe_first_month(no_cache_months)
    return [f"{sentence}.", f"With no cache, {len(no_cache_months):,} will{first}."]


def describe_recommendation(comparison: Comparison, costs: CostsConfig) -> list[str]:
    """Return the conclusion's sentences. The first has the recommendation and the saving."""
    ranking, leader = comparison.ranking, comparison.leader
    subject = f"“{leader.name}”, with {describe_caches(leader)}"
    heading = "Recommendation"
    if comparison.conditions:
        heading += f" at {comparison.sweep.format_labels(comparison.conditions)}"
    saving, *sentences = _describe_saving(leader, costs)
    if ranking.objective not in ("cost", "net_present_value"):
        reason = format_superlative(ranking.objective, ranking.direction)
        headline = f"{heading}, for the {reason}: {subject}. {saving}"
    elif leader.get_cost("net_present_value").mean < 0:
        headline = f"{heading}: no cache. The cheapest {ranking.noun} is {subject}. {saving}"
    else:
        headline = f"{heading}: {subject}. {saving}"
    sentences += _describe_runner_up(comparison, costs)
    if failures := [cost for cost in ranking.costs if cost.metric == "failed_ratio"]:
        sentences.append(f"The trade-off is {format_costs(failures)}.")
    sentences += _describe_playback_losses(ranking)
    sentences += _describe_backhauls(leader, costs)
    if unfinished := [
        name for name in comparison.alternatives if name not in ranking.summary.finished
    ]:
        sentences.append(f"Not ranked, because a run did not finish: {join_names(unfinished)}.")
    return [headline, *sentences]
