"""Formatting of amounts of money, months, links and an alternative's caches."""

import math
from dataclasses import dataclass
from typing import Self

from edgesim.config.costs import CostsConfig
from edgesim.report.metric_selection import Estimate
from edgesim.report.planning.comparison import Alternative
from edgesim.report.text.formatting import (
    NO_VALUE,
    format_bytes,
    format_count,
    join_names,
)

NO_CACHE_NAME = "No cache"
KIND_TITLES = {
    "transit": "Transit",
    "traffic": "Data volume",
    "upgrades": "Link upgrades",
    "storage": "Storage",
    "sites": "Sites",
    "energy": "Energy",
}
LINK_NOUNS = {
    "backhaul": "backhaul",
    "neighbour": "neighbour link",
    "core": "core link",
    "origin": "transit link",
}
SITE_NOUNS = {"cell": "cell", "aggregation": "aggregation site", "core": "core site"}


def format_percentage(share: float) -> str:
    return f"{100 * share:.4g}%"


def _format_range(low: str, high: str) -> str:
    return f"{low}\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}{high}"


@dataclass(frozen=True)
class MoneyFormatter:
    """Rounds all amounts to the fourth digit of `total`, so that they still add up."""

    total: float
    currency: str | None = None

    @classmethod
    def from_alternative(cls, alternative: Alternative, costs: CostsConfig) -> Self:
        totals = (alternative.get_cost(metric).mean for metric in ("cost", "no_cache_cost"))
        return cls(max(totals), costs.currency)

    def __call__(self, amount: float) -> str:
        decimals = 3 - math.floor(math.log10(self.total)) if self.total >= 1000 else 2
        return f"{round(amount, decimals):z,.{max(decimals, 0)}f}"

    def format_amount(self, amount: float) -> str:
        """Return `amount` with the currency, if there is one."""
        return f"{self(amount)} {self.currency or ''}".strip()

    def format_cell(self, estimate: Estimate) -> str:
        """Return the mean, and on a second line its interval unless that has no visible width."""
        if math.isnan(estimate.mean):
            return NO_VALUE
        mean, low, high = map(self, estimate)
        return mean if low == high else f"{mean}\n{_format_range(low, high)}"


def format_month_cell(estimate: Estimate, costs: CostsConfig, first_text: str = "month 1") -> str:
    """Like `MoneyFormatter.format_cell`, for a month. One after the horizon is shown as "later"."""
    if math.isnan(estimate.mean):
        return NO_VALUE
    mean, low, high = ("later" if each > 12 * costs.years else f"{each:.0f}" for each in estimate)
    text = {"later": "later", "1": first_text, "0": "at once"}.get(mean, f"month {mean}")
    return (
        text if math.isnan(estimate.low) or low == high else f"{text}\n{_format_range(low, high)}"
    )


def describe_caches(alternative: Alternative) -> str:
    """Return, for example, "2 TB at each of 8 aggregation sites"."""
    phrases = []
    for tier, caches in alternative.caches_by_tier.items():
        is_uniform, unit = caches["capacity"].nunique() == 1, caches["capacity_unit"].iloc[0]
        size = caches["capacity"].iloc[0] if is_uniform else caches["capacity"].sum()
        size_text = format_bytes(size) if unit == "B" else format_count(round(size), "item")
        relation = "at" if len(caches) == 1 else "at each of" if is_uniform else "in total at"
        phrases.append(f"{size_text} {relation} {format_count(len(caches), SITE_NOUNS[tier])}")
    return join_names(phrases) or "no cache"
