"""The values of `comparison.html.jinja`, which opens a report that has designs or costs."""

from typing import Any

from edgesim.report.planning import assumptions, tables
from edgesim.report.planning.comparison import Comparison, group_points
from edgesim.report.planning.phrases import format_percentage
from edgesim.report.text.policy_table import build_footnotes

_MAX_CONDITION_ROWS = 40
_VISIBLE_LINK_COUNT = 40


def build_comparison_context(comparison: Comparison) -> dict[str, Any]:
    groups = group_points(comparison.sweep) if comparison.conditions else []
    context: dict[str, Any] = {
        "noun": comparison.ranking.noun,
        "conditions": comparison.sweep.format_labels(comparison.conditions),
        "ranking_table": tables.build_ranking_table(comparison),
        "footnotes": build_footnotes(comparison.ranking.summary, has_playback_columns=False),
        "condition_table": None,
        "costs": comparison.costs,
    }
    if len(groups) > 1:
        table = tables.build_condition_table(list(map(Comparison, groups[:_MAX_CONDITION_ROWS])))
        note = f"The first {len(table.rows)} of {len(groups):,} points."
        context["condition_table"] = table._replace(note=note * (len(groups) > len(table.rows)))
    if costs := comparison.costs:
        links = tables.build_link_month_table(comparison, costs)
        context |= {
            "notice": assumptions.EXAMPLE_PRICES_NOTICE * costs.example_prices,
            "assumptions": list(assumptions.list_assumptions(comparison, costs)),
            "prices": list(assumptions.list_prices(comparison, costs)),
            "leader": comparison.leader.name,
            "yearly_table": tables.build_yearly_table(comparison.leader, costs),
            "threshold": format_percentage(costs.upgrade_threshold),
            "threshold_table": tables.build_threshold_table(comparison, costs),
            "first_links": links._replace(rows=links.rows[:_VISIBLE_LINK_COUNT]),
            "other_links": links._replace(rows=links.rows[_VISIBLE_LINK_COUNT:], note=""),
        }
    return context
