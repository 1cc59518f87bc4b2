"""Turns a network's usage into monthly payments. docs/design/costs.md has the formulas.

An array of payments has a row for each sample. Its column 0 is the initial purchase, and its
column m is paid at the end of month m.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from edgesim.common.arrays import Array
from edgesim.config.costs import (
    CostsConfig,
    LinkAmounts,
    Tier,
    TierAmounts,
    UpgradeStep,
    get_tier_amount,
)
from edgesim.results.costs.usage import NetworkUsage

_HOURS_PER_MONTH = 730  # A twelfth of 365 days.
_BYTES_PER_GB, _BYTES_PER_TB = 1e9, 1e12


def compute_demand_factors(costs: CostsConfig) -> Array:
    """Return the demand in each month from month 1, relative to the simulated demand."""
    return np.asarray((1 + costs.growth) ** (np.arange(12 * costs.years) / 12))


def compute_discount_factors(costs: CostsConfig) -> Array:
    """Return the present value of a payment of 1 in each column of an array of payments."""
    return np.asarray((1 + costs.discount_rate) ** (-np.arange(12 * costs.years + 1) / 12))


def compute_threshold_months(loads_bps: Array, rates_bps: Array, costs: CostsConfig) -> Array:
    """Return the first month in which each load exceeds the threshold, or infinity.

    The month may be after the horizon. It is NaN where the load is.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        headroom = costs.upgrade_threshold * rates_bps / loads_bps
        growth_months = np.floor(12 * np.log(headroom) / math.log1p(costs.growth)) + 2
    months = np.where(headroom < 1, 1.0, growth_months if costs.growth > 0 else math.inf)
    return np.where(np.isnan(loads_bps), math.nan, months)


def count_steps(required_bps: Array, rates_bps: Array, steps: Sequence[UpgradeStep]) -> Array:
    """Return how many of each step a link of `rates_bps` needs to reach `required_bps`.

    The result has the axes of `required_bps`, and a last one for `steps`.
    """
    step_rates_bps = np.array([step.rate for step in steps])
    step_indices = step_rates_bps.searchsorted(required_bps).clip(max=len(steps) - 1)
    is_replaced = (required_bps > rates_bps) & (step_rates_bps[step_indices] > rates_bps)
    counts = np.eye(len(steps))[step_indices] * is_replaced[..., None]
    shortfall_bps = required_bps - np.maximum(rates_bps, step_rates_bps[-1])
    counts[..., -1] += np.ceil(shortfall_bps.clip(min=0) / step_rates_bps[-1])
    return np.asarray(counts)


def _price_upgrades(
    usage: NetworkUsage, existing_rates_bps: Mapping[str, float], costs: CostsConfig
) -> Array:
    """Return the payments for the links that pass the threshold or exceed their existing rate."""
    factors = np.maximum.accumulate(compute_demand_factors(costs))  # No upgrade is undone.
    payments = np.zeros((len(usage.p95_bps), len(factors) + 1))
    all_existing_bps = np.array(
        [
            min(existing_rates_bps.get(name, math.inf), config.rate_bps)
            for name, _, config in usage.links
        ]
    )
    for kind, steps in costs.upgrades.items():
        mask = usage.select_links(kind)
        existing_bps, rates_bps = all_existing_bps[mask], usage.rates_bps[mask]
        # An unlimited link counts as the highest step.
        minimum_bps = np.where(np.isinf(rates_bps), steps[-1].rate, rates_bps)
        required_bps = usage.loads_bps[:, mask] / costs.upgrade_threshold
        if (np.maximum(required_bps * factors[-1], minimum_bps) <= existing_bps).all():
            continue
        prices = np.array([step.price or 0 for step in steps])
        monthly_prices = np.array([step.per_month or 0 for step in steps])
        previous_counts = np.zeros(1)
        for month, factor in enumerate(factors, 1):
            counts = count_steps(
                np.maximum(required_bps * factor, minimum_bps), existing_bps, steps
            )
            payments[:, month] += (counts - previous_counts).clip(min=0).sum(1) @ prices
            payments[:, month] += counts.sum(1) @ monthly_prices
            previous_counts = counts
    return payments


def _sum_tiers(quantities: Mapping[Tier, Array], amounts: TierAmounts) -> Array:
    """Return each sample's sum over the tiers of quantity × amount."""
    products = [
        values * (get_tier_amount(amounts, tier) or 0) for tier, values in quantities.items()
    ]
    return np.asarray(np.sum(products, axis=0))


def _sum_monthly_traffic(usage: NetworkUsage, amounts_per_gb: LinkAmounts) -> Array:
    """Return each sample's sum over the links of GB in month 1 × amount."""
    weights = np.zeros(len(usage.links))
    for kind, amount in amounts_per_gb.items():
        weights[usage.select_links(kind)] = amount
    return np.asarray(usage.bytes_per_s @ weights * 3600 * _HOURS_PER_MONTH / _BYTES_PER_GB)


def compute_payments(
    usage: NetworkUsage, existing_rates_bps: Mapping[str, float], costs: CostsConfig
) -> dict[str, Array]:
    """Return the payments of each kind that `costs` prices.

    `existing_rates_bps` has the rates of the links that are paid for already, by name.
    """
    factors, zeros = compute_demand_factors(costs), np.zeros(len(usage.p95_bps))
    capacity_tb = {tier: size / _BYTES_PER_TB for tier, size in usage.capacity_bytes.items()}

    def build_payments(
        *, initial: Array = zeros, fixed: Array = zeros, growing: Array = zeros
    ) -> Array:
        return np.column_stack([initial, fixed[:, None] + np.outer(growing, factors)])

    payments = {}
    if costs.transit_per_mbps_month is not None:
        billed_mbps = usage.p95_bps[:, usage.select_links("origin")].sum(1) / 1e6
        payments["transit"] = build_payments(growing=billed_mbps * costs.transit_per_mbps_month)
    if costs.traffic_per_gb:
        payments["traffic"] = build_payments(
            growing=_sum_monthly_traffic(usage, costs.traffic_per_gb)
        )
    if costs.upgrades:
        payments["upgrades"] = _price_upgrades(usage, existing_rates_bps, costs)
    for kind, quantities, prices, monthly_prices in (
        ("storage", capacity_tb, costs.storage_per_tb, costs.storage_per_tb_month),
        ("sites", usage.site_counts, costs.site, costs.site_per_month),
    ):
        if prices or monthly_prices:
            payments[kind] = build_payments(
                initial=_sum_tiers(quantities, prices), fixed=_sum_tiers(quantities, monthly_prices)
            )
    if energy := costs.energy:
        watts = _sum_tiers(usage.site_counts, energy.site_watts) + _sum_tiers(
            capacity_tb, energy.watts_per_tb
        )
        payments["energy"] = energy.per_kwh * build_payments(
            fixed=watts / 1000 * _HOURS_PER_MONTH,
            growing=_sum_monthly_traffic(usage, energy.kwh_per_gb),
        )
    return payments
