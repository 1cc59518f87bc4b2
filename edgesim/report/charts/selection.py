"""The policies that charts show, and their line styles, which are the same in every chart."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from edgesim.common.metrics import Direction
from edgesim.report.charts.line_styles import COLOUR_COUNT, LineStyle, assign_styles, label_styles
from edgesim.report.summary_index import SummaryIndex
from edgesim.report.sweep_view import SweepView
from edgesim.report.text.comparisons import format_superlative
from edgesim.report.text.formatting import join_names

_MAX_MARKERS = 40


def _join_placements(sweep: SweepView) -> dict[str, str]:
    """Return each policy's placements over all the points of `sweep`."""
    pairs = dict.fromkeys(
        pair for point in sweep.points for pair in point.summary.placements.items()
    )
    by_policy: dict[str, list[str]] = {}
    for policy, placement in pairs:
        by_policy.setdefault(policy, []).extend([placement] * bool(placement))
    return {policy: join_names(names, "or") for policy, names in by_policy.items()}


@dataclass(frozen=True)
class SeriesSelection:
    policies: list[str]  # In the scenario's order.
    ranked: list[str]  # The finished policies: the baseline, and then the others by objective.
    bounds: Collection[str]  # The offline policies.
    styles: dict[str, LineStyle]
    placements: Mapping[str, str]
    objective: str
    direction: Direction  # Of `objective`.
    max_lines: int = COLOUR_COUNT

    @classmethod
    def from_sweep(cls, sweep: SweepView) -> SeriesSelection:
        summary, objective = sweep.results.summary, sweep.objective
        finished = summary[summary["status"] == "ok"]
        values = finished["mean"].where(finished["metric"] == objective)
        direction = sweep.get_direction(objective)
        scores = direction * values
        means = scores.groupby(finished["policy"], sort=False).mean()
        ranked = list(means.sort_values(ascending=False, kind="stable").index)
        ranked.sort(key=summary["baseline"].iloc[0].__ne__)
        policies = list(summary["policy"].unique())
        bounds = set(summary.loc[summary["bound"] != "", "policy"])
        styles = assign_styles(policies, bounds)
        return cls(policies, ranked, bounds, styles, _join_placements(sweep), objective, direction)

    def raise_line_limit(self) -> SeriesSelection:
        """Return the selection for exported figures, which have no caption to state omissions."""
        return replace(self, max_lines=_MAX_MARKERS)

    def restrict_to_point(self, summary: SummaryIndex) -> SeriesSelection:
        ranked = [policy for policy in self.ranked if policy in summary.finished]
        return replace(self, ranked=ranked, placements=summary.placements)

    @cached_property
    def line_policies(self) -> list[str]:
        """The policies that line charts show, in the scenario's order."""
        online = [policy for policy in self.ranked if policy not in self.bounds][: self.max_lines]
        bounds = [policy for policy in self.ranked if policy in self.bounds][: self.max_lines // 3]
        return [policy for policy in self.policies if policy in online + bounds]

    @cached_property
    def marker_policies(self) -> list[str]:
        """The policies that scatter plots show, in the scenario's order."""
        selected = {*self.line_policies, *self.ranked[:_MAX_MARKERS]}
        return [policy for policy in self.policies if policy in selected]

    def build_legend(
        self, policies: Iterable[str], *, marker_only: bool = False
    ) -> dict[str, LineStyle]:
        styles = {
            policy: self.styles[policy].marker_only if marker_only else self.styles[policy]
            for policy in policies
        }
        return label_styles(styles, self.bounds, self.placements)

    def describe_omissions(self, shown: list[str]) -> str:
        """Return a sentence to append to a caption if `shown` omits a finished policy, or ""."""
        if len(shown) == len(self.ranked):
            return ""
        return (
            f" {len(shown)} of {len(self.ranked):,} policies are shown: the baseline and those "
            f"with the {format_superlative(self.objective, self.direction)}."
        )

    @property
    def line_omissions(self) -> str:
        return self.describe_omissions(self.line_policies)
