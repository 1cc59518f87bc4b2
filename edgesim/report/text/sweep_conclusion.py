"""The conclusion of a sweep: where each policy leads, and where its lead has a cost."""

from collections import Counter
from collections.abc import Sequence

from edgesim.report.ranking import PairedDifference, PolicyRanking
from edgesim.report.text.comparisons import (
    format_baseline_limits,
    format_costs,
    format_gap,
    format_superlative,
    format_values,
)
from edgesim.report.text.formatting import join_names


def _describe_extremes(rankings: Sequence[PolicyRanking]) -> str:
    ordered = sorted(
        (ranking for ranking in rankings if ranking.ranked),
        key=lambda ranking: ranking.get_score(ranking.leader),
    )
    worst, best = (
        f"{format_values([(ranking, ranking.leader)])} ({ranking.point.description})"
        for ranking in (ordered[0], ordered[-1])
    )
    name, *others = dict.fromkeys(ranking.leader for ranking in ordered)
    return f"{'The leading policy' if others else name} ranges from {worst} to {best}."


def _describe_leads(role: str, leads: Sequence[PairedDifference]) -> str:
    name, *others = dict.fromkeys(lead.other for lead in leads)
    text = f"Its lead over {role}{'' if others else f', {name},'} is {format_gap(leads)}"
    significant_count = sum(lead.is_significant for lead in leads)
    if not any(lead.has_interval for lead in leads):
        return f"{text}."
    if not significant_count:
        return f"{text}, not statistically significant."
    scope = f" at {significant_count:,} of those points" * (significant_count < len(leads))
    return f"{text}, statistically significant{scope}."


def _describe_leader(rankings: Sequence[PolicyRanking], point_count: int) -> list[str]:
    """Describe the policy that leads in all of `rankings`, out of `point_count` points."""
    name, superlative = (
        rankings[0].leader,
        format_superlative(rankings[0].objective, rankings[0].direction),
    )
    scope = f"{len(rankings):,} of the {point_count:,} sweep points"
    if len(rankings) == point_count:
        scope = f"all {point_count:,} sweep points" if point_count > 2 else "both sweep points"
    values = format_values([(ranking, name) for ranking in rankings])
    if trade_offs := [ranking for ranking in rankings if ranking.costs]:
        costs = format_costs([cost for ranking in trade_offs for cost in ranking.costs])
        subset = f" at {len(trade_offs):,} of them" * (len(trade_offs) < len(rankings))
        sentences = [f"Trade-off: {name} has the {superlative} at {scope}, but{subset} {costs}."]
    elif all(ranking.best for ranking in rankings):
        sentences = [f"{name} is the best policy at {scope}: {values}."]
    else:
        sentences = [f"{name} has the {superlative} at {scope}: {values}."]
    if leads := [
        ranking.compute_lead(ranking.summary.baseline)
        for ranking in rankings
        if ranking.summary.baseline in ranking.ranked[1:]
    ]:
        sentences.append(_describe_leads("the baseline", leads))
    if any(ranking.ranked[1] != ranking.summary.baseline for ranking in rankings):
        sentences.append(
            _describe_leads(
                "the runner-up", [ranking.compute_lead(ranking.ranked[1]) for ranking in rankings]
            )
        )
    return sentences


def _describe_leaders_within_baseline(rankings: Sequence[PolicyRanking]) -> list[str]:
    """Count the points by `leader_within_baseline`, if that is not always the leader."""
    leaders = [
        (ranking.leader_within_baseline, ranking.leader)
        for ranking in rankings
        if ranking.leader_within_baseline
    ]
    if all(within == overall for within, overall in leaders):
        return []
    (name, count), *others = Counter(within for within, _ in leaders).most_common()
    counts = [
        f"{name} leads at {count:,} of the points",
        *(f"{other} at {other_count:,}" for other, other_count in others),
    ]
    return [f"{format_baseline_limits(rankings)}, {join_names(counts)}."]


def _describe_other_leader(rankings: Sequence[PolicyRanking]) -> str:
    trade_off_count = sum(bool(ranking.costs) for ranking in rankings)
    suffix = f" ({trade_off_count:,} with a trade-off)" * bool(trade_off_count)
    return f"{rankings[0].leader} leads at {len(rankings):,}{suffix}"


def describe_sweep(rankings: Sequence[PolicyRanking]) -> list[str]:
    """Return sentences about `rankings`, one for each point, of which at least one is non-empty."""
    contested = [ranking for ranking in rankings if len(ranking.ranked) > 1]
    by_leader: dict[str, list[PolicyRanking]] = {}
    for ranking in contested:
        if len(ranking.tied) == 1:
            by_leader.setdefault(ranking.leader, []).append(ranking)
    tie_count = sum(len(ranking.tied) > 1 for ranking in contested)
    ties = [f"leading policies tie at {tie_count:,}"] * bool(tie_count)
    if not by_leader:
        sentences = [f"The {text} of the {len(rankings):,} sweep points." for text in ties]
        sentences.append(_describe_extremes(rankings))
    else:
        main_rankings, *others = sorted(by_leader.values(), key=len, reverse=True)
        sentences = _describe_leader(main_rankings, len(rankings))
        if rest := [*map(_describe_other_leader, others), *(f"the {text}" for text in ties)]:
            sentences.append(f"Of the other points, {join_names(rest)}.")
        sentences += _describe_leaders_within_baseline(contested)
        if not any(
            ranking.compute_lead(ranking.ranked[1]).has_interval for ranking in main_rankings
        ):
            sentences.append("Without intervals, statistical significance is unknown.")
    if incomplete_count := sum(
        ranking.summary.finished != ranking.summary.policies for ranking in rankings
    ):
        sentences.append(f"At {incomplete_count:,} of the points, a policy did not finish.")
    return sentences
