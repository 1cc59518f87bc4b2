"""The definition of a search for the cheapest cache sizes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from edgesim.common.errors import ErrorCode, InputError
from edgesim.config.costs import Tier, get_tier_amount
from edgesim.experiment.preparation import Experiment
from edgesim.experiment.sweep.points import Sweep
from edgesim.sizing.problem import SizingProblem
from edgesim.sizing.ranges import SearchRange, is_link_rate
from edgesim.sizing.targets import SizingTarget

_MAX_KEYS = 4
_TIER_KEYS: dict[Tier, str] = {
    "cell": "network.cache",
    "aggregation": "network.core.aggregation_cache",
    "core": "network.core.cache",
}


def select_cache_keys(experiment: Experiment, requested_keys: Sequence[str]) -> list[str]:
    """Return `requested_keys`, or by default the key of each tier that has a storage price."""
    costs = experiment.scenario.costs
    if not costs or not (costs.storage_per_tb or costs.storage_per_tb_month):
        raise InputError(
            "--minimise cost needs a price for storage. Set costs.storage_per_tb or "
            "costs.storage_per_tb_month in the scenario.",
            ErrorCode.MISSING_VALUE,
            key="costs",
        )
    keys = list(dict.fromkeys(requested_keys))
    if len(keys) > _MAX_KEYS:
        message = f"--vary: {len(keys)} keys exceed the limit of {_MAX_KEYS}."
        raise InputError(message, ErrorCode.LIMIT_EXCEEDED, key="vary")
    for key in (key for key in keys if is_link_rate(key.split("."))):
        message = (
            f"--vary {key}: --minimise cost varies cache sizes. Price links under costs.upgrades."
        )
        raise InputError(message, ErrorCode.CONFLICTING_SETTINGS, key="vary")
    prices = costs.storage_per_tb | costs.storage_per_tb_month
    return keys or [
        key
        for tier, key in _TIER_KEYS.items()
        if get_tier_amount(prices, tier) is not None
        and (tier != "aggregation" or experiment.topology.core.aggregation_nodes)
    ]


@dataclass(frozen=True)
class CostProblem:
    """Minimise the cost over the cache sizes at the dotted `keys`, subject to `targets`."""

    keys: Sequence[str]
    targets: Sequence[SizingTarget]
    between: Sequence[Any] | None = None

    @property
    def sizing_problems(self) -> list[SizingProblem]:
        """The problem of sizing each key alone."""
        return [SizingProblem(key, self.targets, between=self.between) for key in self.keys]

    def build_ranges(
        self, sweep: Sweep, value_indices: tuple[int, ...], experiment: Experiment
    ) -> list[SearchRange]:
        return [each.build_range(sweep, value_indices, experiment) for each in self.sizing_problems]
