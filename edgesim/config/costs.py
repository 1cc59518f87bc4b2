"""The keys under `costs`. No price has a default."""

import math
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from edgesim.common import units
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.config.fields import BitRate, Integer, Number, Section, TypeName, wrap_in_list

type Tier = Literal["cell", "aggregation", "core"]
type WiredLinkKind = Literal["backhaul", "neighbour", "core", "origin"]
TIERS: tuple[Tier, ...] = get_args(Tier.__value__)


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise InputError(f"{quote_value(value)} is not a number. Write it like 2 or 0.5.")
    return value


def _expand_tiers(value: Any) -> Any:
    """Give a single value to every tier."""
    return value if isinstance(value, dict) else dict.fromkeys(TIERS, value)


def _validate_steps(steps: list[UpgradeStep]) -> list[UpgradeStep]:
    rates = [step.rate for step in steps]
    for rate in (rate for rate in rates if math.isinf(rate) or rates.count(rate) > 1):
        raise InputError(
            f"a step has the rate {units.format_bit_rate(rate)}, which is unlimited or repeated. "
            "Give each step its own finite rate."
        )
    return sorted(steps, key=lambda step: step.rate)


type Amount = Annotated[
    float, Field(ge=0, le=1e12, allow_inf_nan=False), BeforeValidator(_reject_boolean)
]
type TierAmounts = Annotated[
    dict[Tier, Amount], BeforeValidator(_expand_tiers), TypeName("number, or numbers by tier")
]
type LinkAmounts = dict[WiredLinkKind, Amount]


def get_tier_amount(amounts: TierAmounts, tier: Tier) -> float | None:
    """Return the amount of `tier`, or None. That of "aggregation" defaults to that of "core"."""
    return amounts.get(tier, amounts.get("core") if tier == "aggregation" else None)


class UpgradeStep(Section):
    """A rate to which a link can be upgraded. `price` or `per_month` is required."""

    rate: BitRate
    """The link's rate after the upgrade."""
    price: Amount | None = None
    """The one-off price of upgrading one link to this rate."""
    per_month: Amount | None = None
    """The monthly price of one link at this rate, beyond that of the link in the scenario."""

    @model_validator(mode="after")
    def _validate_has_price(self) -> Self:
        if self.price is None and self.per_month is None:
            raise InputError(
                "the step has no price. Set `price` or `per_month`.", ErrorCode.MISSING_VALUE
            )
        return self


type _UpgradeSteps = Annotated[
    list[UpgradeStep],
    Field(min_length=1, max_length=20),
    BeforeValidator(wrap_in_list),
    AfterValidator(_validate_steps),
]


class EnergyConfig(Section):
    """The price of energy, and at least one kind of consumption."""

    per_kwh: Amount
    """The price of 1 kWh."""
    site_watts: TierAmounts = {}
    """The power of each cell or node that has a cache, without its storage."""
    watts_per_tb: TierAmounts = {}
    """The power of 1 TB of cache capacity."""
    kwh_per_gb: LinkAmounts = {}
    """The energy to carry 1 GB over one link, by kind of link."""

    @model_validator(mode="after")
    def _validate_has_consumption(self) -> Self:
        if not (self.site_watts or self.watts_per_tb or self.kwh_per_gb):
            raise InputError(
                "there is no consumption to price. Set site_watts, watts_per_tb or kwh_per_gb.",
                ErrorCode.MISSING_VALUE,
            )
        return self


class CostsConfig(Section):
    """Prices, and the years over which they are summed. A cost without a price is not counted.

    The tiers are `cell`, `core` (nodes with a link to the origin) and `aggregation` (all other
    nodes; by default priced like `core`). A single number applies to every tier.
    """

    years: Integer = Field(ge=1, le=50)
    """The planning horizon."""
    growth: Number = Field(default=0, gt=-1, le=3)
    """The yearly growth of all traffic, as in `30%`. The simulated demand is that of month 1."""
    discount_rate: Number = Field(default=0, ge=0, lt=1)
    """The yearly rate at which later payments are discounted, as in `8%`."""
    currency: str | None = Field(default=None, min_length=1, max_length=12)
    """The unit of all prices, such as `EUR`. It is only a label."""
    example_prices: bool = False
    """Whether the report states that the prices are examples and not quotations."""
    transit_per_mbps_month: Amount | None = None
    """The monthly price of 1 Mbit/s at the 95th percentile of the 5-minute rates of each link from
    the origin."""
    traffic_per_gb: LinkAmounts = {}
    """The price of carrying 1 GB over one link, by kind of link, as in `{origin: 0.01}`."""
    storage_per_tb: TierAmounts = {}
    """The one-off price of 1 TB of cache capacity."""
    storage_per_tb_month: TierAmounts = {}
    """The monthly price of 1 TB of cache capacity."""
    site: TierAmounts = {}
    """The one-off price of each cell or node that has a cache, without its storage."""
    site_per_month: TierAmounts = {}
    """The monthly price of each cell or node that has a cache."""
    upgrades: dict[WiredLinkKind, _UpgradeSteps] = {}
    """The upgrade steps of each kind of link. A link that passes `upgrade_threshold` gets the
    lowest step that suffices. Beyond the highest step, more of that step are added in parallel."""
    upgrade_threshold: Number = Field(default=0.8, gt=0, le=1)
    """The share of a link's rate that its load may reach. The load is the 95th percentile of its
    5-minute rates, plus its background traffic."""
    energy: EnergyConfig | None = None
    """The price and the consumption of energy."""

    @model_validator(mode="after")
    def _validate_has_price(self) -> Self:
        has_price = self.transit_per_mbps_month is not None or self.energy or self.upgrades
        if not (has_price or self.traffic_per_gb or self.list_tier_amounts()):
            raise InputError(
                "there is no price. Set at least one, such as transit_per_mbps_month.",
                ErrorCode.MISSING_VALUE,
            )
        return self

    def list_tier_amounts(self) -> dict[str, TierAmounts]:
        """Return each amount by tier that is set, by its dotted key under `costs`."""
        amounts = {
            key: getattr(self, key)
            for key in ("storage_per_tb", "storage_per_tb_month", "site", "site_per_month")
        }
        if self.energy:
            amounts["energy.site_watts"] = self.energy.site_watts
            amounts["energy.watts_per_tb"] = self.energy.watts_per_tb
        return {key: by_tier for key, by_tier in amounts.items() if by_tier}
