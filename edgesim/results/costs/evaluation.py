"""The costs of each policy at one sweep point, beside those of the network without caches."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from edgesim.common.arrays import Array
from edgesim.config.costs import CostsConfig
from edgesim.experiment.point_result import CostBasis, PointResult
from edgesim.experiment.preparation import Experiment
from edgesim.experiment.run_result import RunResult
from edgesim.results.costs import pricing
from edgesim.results.costs.usage import (
    Interval,
    NetworkUsage,
    SampleLayout,
    build_idle_usage,
    measure_usage,
    vary_blocks,
)

TOTAL_KIND = "total"


class PricedUsage(NamedTuple):
    usage: NetworkUsage
    payments: Mapping[str, Array]  # By kind, as in `pricing`, with their sum under `TOTAL_KIND`.


def _price_usage(usage: NetworkUsage, existing: NetworkUsage, costs: CostsConfig) -> PricedUsage:
    existing_rates_bps = {link.name: link.config.rate_bps for link in existing.links}
    payments = pricing.compute_payments(usage, existing_rates_bps, costs)
    return PricedUsage(usage, payments | {TOTAL_KIND: np.sum(list(payments.values()), axis=0)})


def _find_payback_month(balances: Array) -> float:
    """Return the first month from which `balances` stay non-negative, or infinity."""
    if np.isnan(balances).any():
        return math.nan
    month = np.flatnonzero(balances < 0).max(initial=-1) + 1
    return float(month) if month < len(balances) else math.inf


@dataclass(frozen=True)
class PolicyCosts:
    """The priced usage of one policy, and that without caches unless those runs failed."""

    policy: str
    costs: CostsConfig
    cached: PricedUsage
    no_cache: PricedUsage | None

    @property
    def layout(self) -> SampleLayout:
        return self.cached.usage.layout

    @property
    def kinds(self) -> list[str]:
        """The kinds that are priced with or without caches, ending with `TOTAL_KIND`."""
        kinds = {**self.cached.payments, **(self.no_cache.payments if self.no_cache else {})}
        return sorted(kinds, key=lambda kind: kind == TOTAL_KIND)

    def get_payments(self, kind: str, *, no_cache: bool = False) -> Array:
        total = self.cached.payments[TOTAL_KIND]
        priced = self.no_cache if no_cache else self.cached
        return priced.payments.get(kind, 0 * total) if priced else math.nan * total

    def discount_payments(self, payments: Array) -> Array:
        return np.asarray(payments * pricing.compute_discount_factors(self.costs))

    def compute_savings(self, kind: str) -> Array:
        """Return each month's discounted saving against no cache."""
        return self.discount_payments(
            self.get_payments(kind, no_cache=True) - self.get_payments(kind)
        )

    def compute_metrics(self) -> dict[str, Array]:
        """Return the samples of each of `COST_METRICS`."""
        return {
            "cost": self.discount_payments(self.get_payments(TOTAL_KIND)).sum(1),
            "net_present_value": self.compute_savings(TOTAL_KIND).sum(1),
        }

    def compute_payback_months(self) -> Interval:
        """Return the payback time of the mean cumulative saving, and of its interval's limits."""
        balances = self.layout.compute_interval(self.compute_savings(TOTAL_KIND).cumsum(1))
        curves = balances.mean, balances.high, balances.low
        return Interval(*(np.array(_find_payback_month(curve)) for curve in curves))


def compute_equipment_cost(experiment: Experiment) -> float:
    """Return the cost of the caches that are sized in bytes. It is a lower bound of the cost."""
    costs = experiment.scenario.costs
    assert costs
    payments = pricing.compute_payments(build_idle_usage(experiment.topology), {}, costs)
    return float(
        (np.sum(list(payments.values()), axis=0) * pricing.compute_discount_factors(costs)).sum()
    )


def _are_successful(runs: Sequence[RunResult]) -> bool:
    return all(run.status == "ok" for run in runs)


def _price_policies(basis: CostBasis) -> Iterator[PolicyCosts]:
    traffic, reference = basis.traffic, basis.reference
    experiment, workload = traffic.experiment, traffic.experiment.workload
    costs, reference_costs = experiment.scenario.costs, reference.experiment.scenario.costs
    assert costs
    assert reference_costs
    for runs in filter(_are_successful, traffic.runs_by_policy):
        block_count = len(workload.block_starts_ns) if workload.is_trace else 0
        layout = SampleLayout(len(runs), block_count, any(run.is_seed_dependent for run in runs))
        usage = existing = vary_blocks(measure_usage(experiment, runs, layout), runs)
        no_cache = None
        if _are_successful(reference.runs):
            existing = measure_usage(reference.experiment, reference.runs, layout)
            no_cache = _price_usage(existing, existing, reference_costs)
        yield PolicyCosts(runs[0].policy, costs, _price_usage(usage, existing, costs), no_cache)


# Four result tables read the costs of each point.
_COSTS_BY_BASIS = WeakKeyDictionary[CostBasis, list[PolicyCosts]]()


def evaluate_costs(point_result: PointResult) -> list[PolicyCosts]:
    """Return the costs of each policy whose runs all finished, if the scenario has `costs`."""
    if not (basis := point_result.cost_basis):
        return []
    if basis not in _COSTS_BY_BASIS:
        _COSTS_BY_BASIS[basis] = list(_price_policies(basis))
    return _COSTS_BY_BASIS[basis]
