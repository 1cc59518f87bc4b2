"""The report's tables of backhaul peaks, links and cache tiers, at one sweep point.

Each function returns None for results that lack its data. No table grows with the cell count.
"""

import math

import pandas as pd

from edgesim.report.contents import ReportContents
from edgesim.report.html.page_tables import get_titles
from edgesim.report.html.tables import HtmlRow, HtmlTable
from edgesim.report.summary_index import PEAK_METRICS, SummaryIndex
from edgesim.report.text.formatting import NO_VALUE, format_bit_rate, format_bytes, join_names
from edgesim.report.text.policy_table import get_policy_title

_MAX_LINKS_PER_KIND = 3


def _find_lowest_policies(summary: SummaryIndex, policies: list[str], metric: str) -> list[str]:
    minimum = min(summary.get_mean(policy, metric) for policy in policies)
    return [policy for policy in policies if summary.get_mean(policy, metric) == minimum]


def build_peak_table(contents: ReportContents) -> HtmlTable | None:
    """Return each policy's peak backhaul rate over an hour and over 5 minutes."""
    summary, policies = contents.summary, contents.selection.marker_policies
    if not all(map(summary.has_nonzero, PEAK_METRICS)):
        return None
    metrics = [*PEAK_METRICS, "backhaul_p95_bps"]
    rows = [
        HtmlRow(
            [summary.format_policy(policy)],
            [summary.format_mean(policy, metric, with_interval=True) for metric in metrics],
            policy,
        )
        for policy in policies
    ]
    note = "Each value is the maximum over all backhaul links, excluding background traffic."
    if competitors := [policy for policy in policies if not summary.get_bound(policy)]:
        hourly, short_term = (
            _find_lowest_policies(summary, competitors, metric) for metric in PEAK_METRICS
        )
        if set(hourly).isdisjoint(short_term):
            note += (
                " The ranking depends on the window: the mean peak is lowest for "
                f"{join_names(hourly)} over an hour, "
                f"and for {join_names(short_term)} over 5 minutes."
            )
    titles = get_titles(metrics)
    return HtmlTable(
        [get_policy_title([summary])],
        titles,
        rows,
        note + contents.selection.describe_omissions(policies),
    )


def _format_utilisation(utilisation: float) -> str:
    return NO_VALUE if math.isnan(utilisation) else f"{100 * utilisation:.3g}%"


def build_link_table(contents: ReportContents) -> HtmlTable | None:
    """Return the links of each kind with the highest utilisation under any policy shown."""
    if (links := contents.select_finished_rows("links")).empty:
        return None
    policies, link_keys = contents.selection.line_policies, ["kind", "link"]
    columns = ["utilisation", "bytes", "peak_5min_bps", "rate_bps"]
    means = links[links["policy"].isin(policies)].groupby([*link_keys, "policy"])[columns].mean()
    maxima = means.groupby(link_keys).max().sort_values(columns[:2], ascending=False, kind="stable")
    busiest = maxima[maxima["bytes"] > 0].groupby("kind").head(_MAX_LINKS_PER_KIND)
    rows = []
    for link in busiest.reset_index().to_dict("records"):
        rate = link["rate_bps"]
        cells = [
            format_bit_rate(rate) if math.isfinite(rate) else "unlimited" if rate > 0 else "varies"
        ]
        for values in means.loc[link["kind"]].loc[link["link"]].loc[policies].to_dict("records"):
            peak = format_bit_rate(values["peak_5min_bps"])
            cells.append(f"{_format_utilisation(values['utilisation'])}\npeak {peak}")
        rows.append(HtmlRow([str(link["link"]), link["kind"]], cells))
    note = (
        "Mean utilisation and the peak rate over 5 minutes, as means over replications. "
        f"These are the busiest {len(rows)} of {len(maxima):,} links, at most "
        f"{_MAX_LINKS_PER_KIND} of each kind; links.csv has all."
    )
    titles = ["Rate", *map(contents.summary.format_policy, policies)]
    return (
        HtmlTable(["Link", "Kind"], titles, rows, note + contents.selection.line_omissions)
        if rows
        else None
    )


def _summarise_tier(caches: pd.DataFrame) -> list[str]:
    """Return the table cells for the rows `caches` of one policy and tier."""
    run_count, weights = caches["replication"].nunique(), caches["requested_bytes"]
    capacities = caches["capacity"].astype(float).groupby(caches["capacity_unit"]).sum() / run_count
    capacity = " + ".join(
        format_bytes(size) if unit == "B" else f"{size:,.0f} {unit}"
        for unit, size in capacities.items()
        if size
    )
    request_count = caches["requests"].sum()
    ratios = [NO_VALUE] * 2
    if request_count:
        hit_ratio = caches["hits"].sum() / request_count
        load = (caches["upstream_load"] * weights).sum() / weights.sum()
        ratios = [f"{hit_ratio:.4f}", f"{load:.4f}"]
    cache_count = caches.loc[caches["capacity"] > 0, "cache"].nunique()
    return [f"{cache_count:,}", capacity or "0", f"{request_count / run_count:,.0f}", *ratios]


def build_tier_table(contents: ReportContents) -> HtmlTable | None:
    """Return the totals of the cells' and of the core's caches, if the core has any."""
    if (caches := contents.select_finished_rows("caches")).empty or not caches["tier"].eq(
        "core"
    ).any():
        return None
    groups = dict(iter(caches.groupby(["tier", "policy"])))
    rows = [
        HtmlRow(
            [tier, contents.summary.format_policy(policy)],
            _summarise_tier(groups[tier, policy]),
            policy,
        )
        for tier in ("cell", "core")
        for policy in contents.selection.line_policies
        if (tier, policy) in groups
    ]
    note = (
        "A request counts at every cache that it reaches. Upstream load is the bytes that a tier's "
        "caches fetched divided by the bytes requested from them; caches.csv has each cache."
    )
    titles = ["Caches", "Total capacity", "Requests", "Hit ratio", "Upstream load"]
    label_titles = ["Tier", get_policy_title([contents.summary])]
    return HtmlTable(label_titles, titles, rows, note + contents.selection.line_omissions)
