"""The tables of a comparison: its ranking, yearly costs, and the links that pass the threshold."""

from collections.abc import Callable, Sequence

import pandas as pd

from edgesim.common.metrics import COST_METRICS, METRICS
from edgesim.config.costs import CostsConfig
from edgesim.report.html.tables import MAX_ROWS, HtmlRow, HtmlTable
from edgesim.report.metric_selection import Estimate
from edgesim.report.planning.comparison import Alternative, Comparison
from edgesim.report.planning.phrases import (
    KIND_TITLES,
    LINK_NOUNS,
    NO_CACHE_NAME,
    MoneyFormatter,
    describe_caches,
    format_month_cell,
    format_percentage,
)
from edgesim.report.summary_index import CELL_METRICS, NETWORK_METRICS
from edgesim.report.text.formatting import NO_VALUE, format_bit_rate, format_count
from edgesim.results.costs.evaluation import TOTAL_KIND
from edgesim.results.costs.tables import NO_CACHE_PREFIX

MAX_SHOWN_ALTERNATIVES = 6
_MAX_YEAR_COLUMNS = 10

type _CellFormatter = Callable[[Alternative], str]


def _format_payback(alternative: Alternative, costs: CostsConfig) -> str:
    caches = alternative.select_rows("caches")
    if caches.empty or not caches["capacity"].any():
        return NO_VALUE
    text = format_month_cell(alternative.get_cost("payback_months"), costs)
    return text.replace("later", f"after year {costs.years}")


def _select_columns(comparison: Comparison, *, with_loads: bool) -> dict[str, _CellFormatter]:
    """Return the formatter of each column of the ranking, by title."""
    summary, objective = comparison.ranking.summary, comparison.ranking.objective
    columns: dict[str, _CellFormatter] = {}

    def add_metric(metric: str) -> None:
        columns[METRICS[metric].title] = lambda each: summary.format_mean(
            each.name, metric, with_interval=metric == objective
        )

    if objective not in COST_METRICS or not comparison.costs:
        add_metric(objective)
    if costs := comparison.costs:
        money = MoneyFormatter.from_alternative(comparison.leader, costs)
        columns["Initial purchase"] = lambda each: money.format_cell(
            each.get_cost("yearly_cost", year=0)
        )
        columns["Total cost"] = lambda each: money.format_cell(each.get_cost("cost"))
        columns["Saving"] = lambda each: money.format_cell(each.get_cost("net_present_value"))
        columns["Payback"] = lambda each: _format_payback(each, costs)
    if with_loads or objective not in COST_METRICS:
        metrics = [*NETWORK_METRICS, "backhaul_load"] if summary.has_core_caches else CELL_METRICS
        for metric in (*metrics, *filter(summary.has_nonzero, ["failed_ratio"])):
            add_metric(metric)
    return columns


def build_ranking_table(comparison: Comparison, *, is_compact: bool = False) -> HtmlTable:
    """Return a row for each alternative, best first. If `is_compact`, it has fewer columns."""
    ranking, columns = comparison.ranking, _select_columns(comparison, with_loads=not is_compact)
    rows = []
    for each in comparison.ordered[:MAX_ROWS]:
        name = each.name + "*" * bool(ranking.summary.get_bound(each.name))
        if each.name in ranking.summary.finished:
            cells = [format_cell(each) for format_cell in columns.values()]
            label = name if is_compact else f"{name}\n{describe_caches(each)}"
            rows.append(HtmlRow([label], cells, is_best=each.name in ranking.ranked[:1]))
        else:
            rows.append(HtmlRow([name], [], problem=ranking.summary.get_status(each.name)))
    note = ""
    if costs := comparison.costs:
        money = MoneyFormatter.from_alternative(comparison.leader, costs)
        no_cache_cells = {
            "Total cost": money.format_cell(comparison.leader.get_cost("no_cache_cost"))
        }
        rows.append(HtmlRow([NO_CACHE_NAME], [no_cache_cells.get(title, "") for title in columns]))
        note = (
            f"Costs and savings are present values over {format_count(costs.years, 'year')}"
            f"{f', in {costs.currency}' * bool(costs.currency)}. The saving is the net present "
            "value against no cache. A second line is the 95% interval."
        )
    return HtmlTable([ranking.noun.title()], list(columns), rows, note)


def build_condition_table(comparisons: Sequence[Comparison]) -> HtmlTable:
    """Return the leader of each of `comparisons`, after the values of their conditions."""
    sweep, rows, titles = comparisons[0].sweep, [], list[str]()
    for comparison in comparisons:
        labels = [sweep.display_names[key][label] for key, label in comparison.conditions.items()]
        if comparison.ranking.ranked:
            table = build_ranking_table(comparison, is_compact=True)
            rows.append(HtmlRow([*labels, comparison.leader.name], table.rows[0].cells))
            titles = list(table.titles)
        else:
            rows.append(HtmlRow([*labels, NO_VALUE], [], problem="no values"))
    return HtmlTable(
        [*comparisons[0].conditions, f"Best {comparisons[0].ranking.noun}"], titles, rows
    )


def build_yearly_table(leader: Alternative, costs: CostsConfig) -> HtmlTable:
    """Return the payments of `leader` by kind and year, and their totals without caches."""
    years = range(min(costs.years, _MAX_YEAR_COLUMNS) + 1)
    money = MoneyFormatter.from_alternative(leader, costs)

    def build_row(title: str, prefix: str, kind: str) -> HtmlRow:
        estimates = [leader.get_cost(f"{prefix}yearly_cost", kind, year) for year in years]
        estimates.append(leader.get_cost(f"{prefix}cost", kind))
        cells = [money.format_cell(Estimate(each.mean)) for each in estimates]
        cells.append(money.format_cell(leader.get_cost("net_present_value", kind)) * (not prefix))
        return HtmlRow([title], cells, is_best=kind == TOTAL_KIND and not prefix)

    kinds = KIND_TITLES | {TOTAL_KIND: "Total"}
    rows = [build_row(kinds[kind], "", kind) for kind in leader.cost_rows["kind"].unique()]
    rows.append(build_row("Total with no cache", NO_CACHE_PREFIX, TOTAL_KIND))
    titles = ["At the start", *(f"Year {year}" for year in years[1:]), "Present value", "Saving"]
    note = f"In {costs.currency}. " * bool(costs.currency)
    note += "The years' payments are not discounted. Amounts are rounded."
    note += f" Years after the {years[-1]}th are in costs.csv." * (costs.years > years[-1])
    return HtmlTable([""], titles, rows, note)


def collect_threshold_months(comparison: Comparison) -> dict[str, pd.DataFrame]:
    """Return the link forecast without caches, and those of the best alternatives, by name."""
    shown = comparison.priced[:MAX_SHOWN_ALTERNATIVES]
    links = shown[0].link_rows.set_index("link")
    no_cache = links.filter(like=NO_CACHE_PREFIX).rename(
        columns=lambda name: name.removeprefix(NO_CACHE_PREFIX)
    )
    forecasts = {each.name: each.link_rows.set_index("link") for each in shown}
    if no_cache["load_bps"].isna().all():
        return forecasts
    return {NO_CACHE_NAME: no_cache.join(links[["kind", "rate_bps"]])} | forecasts


def _collect_links(forecasts: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Return each link's first row of `forecasts`, with its earliest month in any of them."""
    groups = pd.concat(forecasts.values()).groupby("link", sort=False)
    return groups.first().assign(threshold_month=groups["threshold_month"].min())


def build_threshold_table(comparison: Comparison, costs: CostsConfig) -> HtmlTable:
    """Return how many links of each kind have passed the threshold by the end of each year."""
    forecasts, rows = collect_threshold_months(comparison), []
    years = sorted({*range(1, min(costs.years, _MAX_YEAR_COLUMNS)), costs.years})
    links, idle_nouns = _collect_links(forecasts), []
    for kind, kind_links in links.groupby("kind", sort=False):
        label = format_count(len(kind_links), LINK_NOUNS[str(kind)])
        if not kind_links["threshold_month"].le(12 * costs.years).any():
            idle_nouns.append(LINK_NOUNS[str(kind)])
            continue
        names_by_cells: dict[tuple[str, ...], list[str]] = {}  # Equal rows are merged.
        for name, forecast in forecasts.items():
            months = forecast.loc[forecast["kind"] == kind, "threshold_month"]
            counts = (
                f"{months.le(month).sum():,}" for month in (1, *(12 * year for year in years))
            )
            first = format_month_cell(Estimate(months.min()), costs, "today")
            names_by_cells.setdefault((*counts, first), []).append(name)
        for index, (cells, names) in enumerate(names_by_cells.items()):
            rows.append(HtmlRow([label * (not index), "; ".join(names)], list(cells)))
    note = f"No {' or '.join(idle_nouns)} passes the threshold in this time." * bool(idle_nouns)
    titles = ["Today", *(f"By end of year {year}" for year in years), "First"]
    return HtmlTable(["Links", comparison.ranking.noun.title()], titles, rows, note)


def build_link_month_table(comparison: Comparison, costs: CostsConfig) -> HtmlTable:
    """Return the links that pass the threshold within the horizon, earliest first."""
    forecasts = collect_threshold_months(comparison)
    links = _collect_links(forecasts)
    links = links[links["threshold_month"] <= 12 * costs.years]
    links = links.assign(share=links["load_bps"] / links["rate_bps"])
    links = links.sort_values(["threshold_month", "share"], ascending=[True, False], kind="stable")
    columns = [f"threshold_month{suffix}" for suffix in ("", "_low", "_high")]
    shown = links[:MAX_ROWS]
    months = [forecast.reindex(shown.index)[columns].to_numpy() for forecast in forecasts.values()]
    rows = [
        HtmlRow(
            [f"core link {name}" if kind == "core" else str(name)],
            [
                format_bit_rate(rate_bps),
                format_percentage(round(share, 2)),
                *(format_month_cell(Estimate(*each[index]), costs, "today") for each in months),
            ],
        )
        for index, (name, kind, rate_bps, share) in enumerate(
            shown[["kind", "rate_bps", "share"]].itertuples()
        )
    ]
    note = f"“Later” is after month {12 * costs.years}. A second line is the 95% interval."
    note += (
        f" These are the first {len(rows)} of {len(links):,} links; link_forecast.csv has all."
        * (len(links) > len(rows))
    )
    return HtmlTable(
        ["Link"], ["Rate", f"Load today: {next(iter(forecasts))}", *forecasts], rows, note
    )
