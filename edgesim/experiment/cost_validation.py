"""Checks that a scenario's `costs` can price its caches."""

from collections.abc import Iterator

from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.metrics import COST_METRICS
from edgesim.config.costs import Tier, get_tier_amount
from edgesim.experiment.preparation import Experiment
from edgesim.experiment.sweep.points import SweepPoint
from edgesim.topology.builder import Topology


def list_cache_tiers(topology: Topology) -> list[Tier]:
    """Return the tier of each of `topology.capacities`."""
    tiers: list[Tier] = ["cell"] * len(topology.cell_nodes)
    for node in range(len(topology.core.names)):
        tiers.append("core" if topology.core.has_origin_link(node) else "aggregation")
    return tiers


def _find_price_errors(point: SweepPoint, experiment: Experiment) -> Iterator[InputError]:
    costs, build_error = point.scenario.costs, point.source.build_error
    if not costs:
        yield build_error(["costs"], "only some points of the sweep have costs. Set them for all.")
        return
    for entry in point.scenario.metrics:
        if entry.column_name in COST_METRICS:
            message = f"costs adds the column {entry.column_name}. Give the metric another name."
            yield build_error(["metrics"], message, ErrorCode.DUPLICATE_VALUE)
    topology = experiment.topology
    caches = dict.fromkeys(zip(list_cache_tiers(topology), topology.capacities, strict=True))
    for key, amounts in costs.list_tier_amounts().items():
        path = ["costs", *key.split(".")]
        for tier, capacity in (cache for cache in caches if cache[1].amount):
            if (amount := get_tier_amount(amounts, tier)) is None:
                message = f"the {tier} tier has caches, but no value. Add `{tier}`, which may be 0."
                yield build_error(path, message, ErrorCode.MISSING_VALUE)
            elif amount and "per_tb" in key and capacity.unit == "items":
                message = f"a {tier} cache of {capacity} has no size in TB. Size it in bytes."
                yield build_error(path, message, ErrorCode.CONFLICTING_SETTINGS)


def validate_prices(point: SweepPoint, experiment: Experiment) -> None:
    """Raise `InputError` if a price that `point` sets cannot be applied to one of its caches."""
    for error in _find_price_errors(point, experiment):
        raise point.annotate_error(error)
