"""The alternatives that run on the same demand, ranked by the objective."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from edgesim.config.costs import TIERS, CostsConfig, Tier
from edgesim.experiment.sweep.labels import DESIGN_KEY
from edgesim.report.metric_selection import Estimate
from edgesim.report.ranking import PolicyRanking
from edgesim.report.sweep_view import PointView, SweepView
from edgesim.report.text.formatting import format_label
from edgesim.results.costs.evaluation import TOTAL_KIND
from edgesim.results.run_data import RunData

# The swept keys that only choose caches, so that their values are priced against one reference.
_CACHE_KEY_PATTERN = re.compile(
    r"policies(\..+)?|network\.(copies|core\.(caches|policy)(\..+)?|(.+[._])?cache)"
)


@dataclass
class Alternative:
    """One policy at one sweep point, under the `name` that the report shows."""

    name: str
    point: PointView
    policy: str

    def select_rows(self, table_name: str) -> pd.DataFrame:
        table = self.point.results.get_table(table_name)
        return table[table["policy"] == self.policy] if len(table) else table

    @cached_property
    def cost_rows(self) -> pd.DataFrame:
        return self.select_rows("costs")

    @cached_property
    def link_rows(self) -> pd.DataFrame:
        return self.select_rows("link_forecast")

    @cached_property
    def _estimates(self) -> dict[tuple[str, str, int | None], Estimate]:
        return {
            (row["metric"], row["kind"], row["year"]): Estimate(
                row["mean"], row["low"], row["high"]
            )
            for row in self.cost_rows.to_dict("records")
        }

    def get_cost(self, metric: str, kind: str = TOTAL_KIND, year: int | None = None) -> Estimate:
        """Return a row of costs.csv, or NaN if there is none."""
        return self._estimates.get((metric, kind, year), Estimate())

    @cached_property
    def caches_by_tier(self) -> dict[Tier, pd.DataFrame]:
        """Each cache's mean `capacity` and its `capacity_unit`, for the tiers that have any."""
        caches, links = self.select_rows("caches"), self.select_rows("links")
        if caches.empty:
            return {}
        core_nodes = links.loc[links["kind"] == "origin", "link"].str.removeprefix("origin -> ")
        is_aggregation = caches["tier"].eq("core") & ~caches["cache"].isin(core_nodes)
        caches = caches.assign(tier=caches["tier"].mask(is_aggregation, "aggregation"))
        groups = caches[caches["capacity"] > 0].groupby(["tier", "cache", "capacity_unit"])
        means = groups["capacity"].mean().reset_index()
        return {tier: rows for tier in TIERS if len(rows := means[means["tier"] == tier])}


def list_choice_keys(sweep: SweepView) -> list[str]:
    """Return the swept keys whose values are alternatives. The others are conditions."""
    return [
        key
        for key in sweep.keys
        if key == DESIGN_KEY or (sweep.results.has_costs and _CACHE_KEY_PATTERN.fullmatch(key))
    ]


class Comparison:
    """The alternatives at `points`, which have the same value of every condition.

    Attributes:
        alternatives: By name, in the scenario's order.
        conditions: The label of each swept key that is not a choice.
        ranking: It treats each alternative as a policy, so that differences are paired.
    """

    def __init__(self, points: list[PointView]) -> None:
        self.sweep = sweep = points[0].sweep
        choice_keys = list_choice_keys(sweep)
        self.conditions = {
            key: label for key, label in points[0].labels.items() if key not in choice_keys
        }
        pairs = [(point, policy) for point in points for policy in point.summary.policies]
        shows_policy = len(pairs) > len(points) or not choice_keys
        self.alternatives: dict[str, Alternative] = {}
        for point, policy in pairs:
            labels = {key: point.labels[key] for key in choice_keys}
            parts = [str(labels.pop(DESIGN_KEY, "")), sweep.format_labels(labels)]
            name = format_label(*filter(None, [*parts, policy * shows_policy]))
            self.alternatives[name] = Alternative(name, point, policy)
        self.ranking = PolicyRanking(SweepView(self._merge_results()).points[0])
        self.ranking.noun = "design" if choice_keys else "policy"

    def _merge_results(self) -> RunData:
        tables = {
            name: pd.concat(
                [
                    each.select_rows(name).assign(policy=each.name)
                    for each in self.alternatives.values()
                ],
                ignore_index=True,
            )
            for name in ("runs", "summary", "blocks")
        }
        scenario = next(iter(self.alternatives.values())).point.results.scenario
        results = RunData.from_tables(tables, scenario | {"objective": self.sweep.objective})
        results.summary = results.compute_summary(None)
        return results

    @property
    def ordered(self) -> list[Alternative]:
        """The ranked alternatives, and then those that are offline or did not finish."""
        names = dict.fromkeys([*self.ranking.ranked, *self.alternatives])
        return [self.alternatives[name] for name in names]

    @property
    def leader(self) -> Alternative:
        return self.ordered[0]

    @cached_property
    def costs(self) -> CostsConfig | None:
        """The leader's `costs`, or None if it has no cost."""
        if not self.ranking.ranked or self.leader.cost_rows.empty:
            return None
        return CostsConfig.model_validate(self.leader.point.results.scenario["costs"])

    @property
    def priced(self) -> list[Alternative]:
        """Those of `ordered` that have costs."""
        return [each for each in self.ordered if len(each.cost_rows)]


def group_points(sweep: SweepView) -> list[list[PointView]]:
    """Return the points of each comparison. There is none without designs or costs."""
    choice_keys, groups = list_choice_keys(sweep), dict[tuple[object, ...], list[PointView]]()
    for point in sweep.points if choice_keys or sweep.results.has_costs else ():
        conditions = tuple(label for key, label in point.labels.items() if key not in choice_keys)
        groups.setdefault(conditions, []).append(point)
    return list(groups.values())


def select_comparison(
    sweep: SweepView, at: Mapping[str, object]
) -> tuple[Comparison | None, PointView]:
    """Return the comparison and the point to show in detail, which has the swept values `at`.

    Of a comparison's points, it is the highest ranked.
    """
    default_point = sweep.select_point(at)
    for points in group_points(sweep):
        if default_point in points:
            comparison, selected = Comparison(points), sweep.select_points(at)
            return comparison, next(
                each.point for each in comparison.ordered if each.point in selected
            )
    return None, default_point
