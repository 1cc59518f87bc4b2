"""The assumptions and the prices behind a comparison's costs, as titled sentences."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from edgesim.common import units
from edgesim.config.costs import CostsConfig, LinkAmounts, TierAmounts, UpgradeStep
from edgesim.experiment.sweep.designs import is_within_key
from edgesim.report.event_recovery.timeline import Timeline
from edgesim.report.planning.comparison import Alternative, Comparison
from edgesim.report.planning.phrases import KIND_TITLES, LINK_NOUNS, SITE_NOUNS, format_percentage
from edgesim.report.text.comparisons import format_range
from edgesim.report.text.formatting import format_bit_rate, format_count, format_seconds, join_names

EXAMPLE_PRICES_NOTICE = (
    "The prices are examples, not quotations. Replace them with your own before acting on these "
    "figures."
)


def _format_number(value: float) -> str:
    return f"{value:,.10g}"


def _format_tier_amounts(amounts: TierAmounts, unit: str) -> str:
    """Return, for example, "100 per TB (cell), 80 (core site)", or "" if `amounts` is empty."""
    if len(amounts) == len(SITE_NOUNS) and len(set(amounts.values())) == 1:
        return f"{_format_number(amounts['cell'])} {unit}"
    nouns = SITE_NOUNS | ({} if "aggregation" in amounts else {"core": "aggregation or core site"})
    return _format_amounts({nouns[tier]: amount for tier, amount in amounts.items()}, unit)


def _format_link_amounts(amounts: LinkAmounts, unit: str) -> str:
    return _format_amounts({LINK_NOUNS[kind]: amount for kind, amount in amounts.items()}, unit)


def _format_amounts(amounts: Mapping[str, float], unit: str) -> str:
    return ", ".join(
        f"{_format_number(amount)}{f' {unit}' * (not index)} ({noun})"
        for index, (noun, amount) in enumerate(amounts.items())
    )


def _format_step(step: UpgradeStep) -> str:
    prices = [
        _format_number(price) + suffix
        for price, suffix in ((step.price, ""), (step.per_month, " a month"))
        if price is not None
    ]
    return f"{format_bit_rate(step.rate)} for {' plus '.join(prices)}"


def _list_price_phrases(costs: CostsConfig) -> dict[str, list[str]]:
    """Return the phrases of each kind of cost. A price that is not set has an empty one."""
    transit, energy = costs.transit_per_mbps_month, costs.energy
    return {
        "transit": []
        if transit is None
        else [f"{_format_number(transit)} per Mbit/s a month, at the 95th percentile"],
        "traffic": [_format_link_amounts(costs.traffic_per_gb, "per GB")],
        "upgrades": [
            f"{LINK_NOUNS[kind]} to {' or '.join(map(_format_step, steps))}"
            for kind, steps in costs.upgrades.items()
        ],
        "storage": [
            _format_tier_amounts(costs.storage_per_tb, "per TB"),
            _format_tier_amounts(costs.storage_per_tb_month, "per TB a month"),
        ],
        "sites": [
            _format_tier_amounts(costs.site, "once"),
            _format_tier_amounts(costs.site_per_month, "a month"),
        ],
        "energy": [
            f"{_format_number(energy.per_kwh)} per kWh",
            _format_tier_amounts(energy.site_watts, "W per site"),
            _format_tier_amounts(energy.watts_per_tb, "W per TB"),
            _format_link_amounts(energy.kwh_per_gb, "kWh per GB"),
        ]
        if energy
        else [],
    }


def list_prices(comparison: Comparison, costs: CostsConfig) -> Iterator[tuple[str, str]]:
    """Yield the title and the prices of each kind of cost, and then what is not counted."""
    unpriced = []
    for kind, phrases in _list_price_phrases(costs).items():
        if text := "; ".join(filter(None, phrases)):
            yield KIND_TITLES[kind], f"{text[0].upper()}{text[1:]}."
        else:
            unpriced.append(KIND_TITLES[kind].lower())
    months = comparison.leader.link_rows.set_index("kind").filter(regex="threshold_month$")
    for kind in dict.fromkeys(months.index[months.min(axis=1) <= 12 * costs.years]):
        if costs.upgrades and kind not in costs.upgrades:
            unpriced.append(f"upgrades of {LINK_NOUNS[kind]}s")
    if unpriced:
        yield "Not counted", f"No price is given for {' or '.join(unpriced)}."
    designs = comparison.sweep.results.scenario.get("designs") or {}
    if names := [
        name for name, keys in designs.items() if any(is_within_key(key, "costs") for key in keys)
    ]:
        yield "Own prices", f"{join_names(names)}. Those above apply to “{comparison.leader.name}”."


def _describe_demand(leader: Alternative, workload: Mapping[str, Any], span_s: float) -> str:
    mean_bps = 8 * leader.point.summary.get_mean(leader.policy, "requested_bytes") / span_s
    cell_count = leader.point.results.cells["cell"].nunique()
    text = f"{format_bit_rate(float(f'{mean_bps:.3g}'))} on average"
    text += f" in {format_count(cell_count, 'cell')}"
    if busy_hour_rate := workload.get("busy_hour_rate"):
        text += f", and {format_bit_rate(units.parse_bit_rate(busy_hour_rate))} in the busy hour"
    if workload.get("path"):
        return f"{text}, from a recorded trace."
    return f"{text}. It is generated, not measured."


def _describe_content(workload: Mapping[str, Any], video: Any) -> str:
    """Return what determines the hit ratios of a generated `workload`."""
    sentences = []
    if isinstance(item_count := workload.get("items"), int):
        text = format_count(item_count, "video" if video else "item")
        if "exponent" in workload:
            text += f", with Zipf popularity (exponent {workload['exponent']})"
        sentences.append(f"{text}.")
    if share := workload.get("uncacheable"):
        text = share if isinstance(share, str) else format_percentage(share)
        sentences.append(f"{text} of the traffic cannot be cached.")
    return " ".join(sentences)


def _describe_links(leader: Alternative) -> str:
    """Return, for example, "125 backhauls of 1 Gbit/s and 1 transit link of 10 Gbit/s"."""

    def format_rate(rate_bps: float) -> str:
        return format_bit_rate(rate_bps) if math.isfinite(rate_bps) else "unlimited rate"

    phrases = [
        f"{format_count(len(rates), LINK_NOUNS[str(kind)])} of {format_range(rates, format_rate)}"
        for kind, rates in leader.link_rows.groupby("kind", sort=False)["rate_bps"]
    ]
    return join_names(phrases)


def list_assumptions(comparison: Comparison, costs: CostsConfig) -> Iterator[tuple[str, str]]:
    """Yield the title and the text of each assumption other than the prices."""
    leader = comparison.leader
    scenario = leader.point.results.scenario  # A swept value in it is not normalised.
    simulated_s = scenario["provenance"]["simulated_s"]
    span_s = simulated_s - Timeline(leader.point).warmup_ns / units.SECOND or simulated_s
    workload = scenario["workload"] if isinstance(scenario["workload"], dict) else {}
    yield "Demand", _describe_demand(leader, workload, span_s)
    if content := _describe_content(workload, scenario.get("video")):
        yield "Content", content
    yield (
        "Growth",
        f"{format_percentage(costs.growth)} a year for {format_count(costs.years, 'year')}, on top "
        f"of the {format_seconds(span_s)} of traffic that was simulated. Hit ratios stay as today.",
    )
    yield (
        "Links",
        f"{_describe_links(leader)}. One is upgraded when the 95th percentile of its 5-minute "
        f"loads passes {format_percentage(costs.upgrade_threshold)}.",
    )
    yield (
        "Discounting",
        f"{format_percentage(costs.discount_rate)} a year. Caches are bought at the start, and "
        "have no residual value.",
    )
