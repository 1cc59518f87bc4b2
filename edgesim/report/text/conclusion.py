"""The conclusion: which policy leads in the objective, by how much, and at what cost."""

from edgesim.report.planning.comparison import Comparison
from edgesim.report.planning.recommendation import describe_recommendation
from edgesim.report.ranking import PolicyRanking
from edgesim.report.sweep_view import SweepView
from edgesim.report.text.comparisons import (
    format_baseline_limits,
    format_change,
    format_costs,
    format_gap,
    format_superlative,
    format_values,
)
from edgesim.report.text.forecast_errors import describe_best_forecaster
from edgesim.report.text.formatting import get_metric_noun, join_names
from edgesim.report.text.sweep_conclusion import describe_sweep


def _describe_empty_ranking(ranking: PolicyRanking) -> str:
    summary = ranking.summary
    if not summary.finished:
        return "No policy finished."
    if not ranking.competitors:
        return "Only policies that use future knowledge finished."
    if not summary.has_nonzero("requests"):
        return "No requests were measured."
    return f"No policy has a value of the objective, {ranking.objective}."


def _describe_leader(ranking: PolicyRanking) -> str:
    """Return the first sentence, which states the lead together with all of its costs."""
    leader, reference, costs = ranking.leader, ranking.reference, ranking.costs
    baseline, superlative = (
        ranking.summary.baseline,
        format_superlative(ranking.objective, ranking.direction),
    )
    if len(ranking.tied) > 1:
        text = f"{join_names(ranking.tied)} tie for the {superlative}"
    else:
        text = f"{leader}, the baseline," if leader == baseline else leader
        text += (
            f" is the best {ranking.noun}: it has the {superlative}"
            if ranking.best
            else f" has the {superlative}"
        )
    if reference:
        lead = ranking.compute_lead(reference)
        role = "the baseline" if reference == baseline else "the runner-up"
        if ranking.summary.get_bound(reference):
            text += " without future knowledge"
        side = "above" if lead.value > 0 else "below"
        text += f", {format_gap([lead])} {side} {role}, {reference}"
    if len(ranking.tied) > 1:
        return f"{text}." + f" The trade-off for {leader} is {format_costs(costs)}." * bool(costs)
    if not reference or any(cost.other == reference for cost in costs):
        return f"Trade-off: {text}, but {format_costs(costs, reference)}."
    text += (
        f", with {format_change([ranking.compute_difference(leader, reference, 'backhaul_load')])}"
    )
    return f"{text}; the trade-off is {format_costs(costs)}." if costs else f"{text}."


def _describe_significance(ranking: PolicyRanking) -> list[str]:
    leads = [ranking.compute_lead(policy) for policy in ranking.ranked[len(ranking.tied) :]]
    if not leads:
        return []
    if all(lead.is_significant for lead in leads):
        scope = f" over every other {ranking.noun}" * (len(leads) > 1)
        return [f"The lead{scope} is statistically significant."]
    if not any(lead.has_interval for lead in leads):
        return ["Without intervals, statistical significance is unknown."]
    sentences = []
    if names := [lead.other for lead in leads if lead.has_interval and not lead.is_significant]:
        sentences.append(f"The lead over {join_names(names)} is not statistically significant.")
    if names := [lead.other for lead in leads if not lead.has_interval]:
        sentences.append(f"The lead over {join_names(names)} has no interval, so it is untested.")
    return sentences


def _describe_alternatives(ranking: PolicyRanking) -> list[str]:
    """Return the values of the leader, or of the policies that avoid its costs."""
    summary, sentences = ranking.summary, []

    def format_claim(claim: str, *policies: str) -> str:
        return f"{claim}: {format_values([(ranking, policy) for policy in policies])}."

    if not (alternative := ranking.alternative):
        sentences.append(format_claim(join_names(ranking.tied), *ranking.tied))
    else:
        limits = format_baseline_limits([ranking])
        sentences.append(format_claim(f"{limits}, {alternative} leads", alternative))
    if any(cost.other == summary.baseline for cost in ranking.costs):
        lowest_load_policy = min(
            ranking.ranked, key=lambda policy: summary.get_mean(policy, "backhaul_load")
        )
        compared = alternative or summary.baseline
        if (
            lowest_load_policy != summary.baseline
            and ranking.compute_difference(compared, lowest_load_policy, "backhaul_load").is_cost
        ):
            sentences.append(
                format_claim(
                    f"{lowest_load_policy} has the lowest backhaul load", lowest_load_policy
                )
            )
    return sentences


def _describe_point(ranking: PolicyRanking) -> list[str]:
    summary = ranking.summary
    if not ranking.ranked:
        return [_describe_empty_ranking(ranking)]
    if len(ranking.ranked) == 1 and not ranking.reference and not ranking.costs:
        sentences = [f"{ranking.leader}: {format_values([(ranking, ranking.leader)])}."]
    else:
        sentences = [_describe_leader(ranking), *_describe_significance(ranking)]
        sentences += _describe_alternatives(ranking)
    if unranked := [policy for policy in ranking.competitors if policy not in ranking.ranked]:
        noun = get_metric_noun(ranking.objective)
        sentences.append(f"Not ranked because the {noun} is undefined: {join_names(unranked)}.")
    if unfinished := [policy for policy in summary.policies if policy not in summary.finished]:
        sentences.append(f"{join_names(unfinished)} did not finish.")
    return sentences


def describe_rankings(rankings: list[PolicyRanking]) -> list[str]:
    """Return the conclusion's sentences for a sweep's `rankings`. The first can stand alone."""
    if len(rankings) > 1 and any(ranking.ranked for ranking in rankings):
        return describe_sweep(rankings)
    ranking = max(rankings, key=lambda ranking: len(ranking.summary.finished))
    forecasts = describe_best_forecaster(ranking.summary.results)
    return _describe_point(ranking) + forecasts * (len(rankings) == 1)


def describe_comparison(comparison: Comparison) -> list[str]:
    """Return the conclusion's sentences for designs or costs. The first can stand alone."""
    if comparison.costs:
        return describe_recommendation(comparison, comparison.costs)
    first, *others = _describe_point(comparison.ranking)
    conditions = comparison.sweep.format_labels(comparison.conditions)
    return [f"At {conditions}: {first}" if conditions else first, *others]


def describe_results(sweep: SweepView, comparison: Comparison | None = None) -> list[str]:
    """Return the conclusion's sentences on `comparison`, or else on the policies of `sweep`."""
    if comparison:
        return describe_comparison(comparison)
    return describe_rankings([PolicyRanking(point) for point in sweep.points])
