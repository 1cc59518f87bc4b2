"""The definition of a sizing problem, and the scenario for each candidate value."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from edgesim.common import units
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.common.metrics import METRICS, VIDEO_METRICS
from edgesim.config.document import KeyPath
from edgesim.experiment.preparation import Experiment
from edgesim.experiment.sweep.points import Sweep, SweepPoint
from edgesim.sizing.policy_search import CandidateValues, PolicySearch
from edgesim.sizing.ranges import SearchRange, build_search_range, get_nested_value, is_link_rate
from edgesim.sizing.search import MinimumSearch
from edgesim.sizing.targets import SizingTarget
from edgesim.sizing.trials import PER_CELL_METRICS

_PER_CELL_KEYS = ("network.cache", "network.backhaul.rate", "network.radio.rate")
# A hit ratio is never reported without the corresponding load.
_BASE_METRICS = ("hit_ratio", "backhaul_load", "network_hit_ratio", "origin_load", "failed_ratio")
_VOLUME_METRICS = ("requests", "requested_bytes", "backhaul_bytes", "prefetch_bytes")


@dataclass(frozen=True)
class SizingProblem:
    """The arguments of `edgesim.plan`: minimise the dotted scenario `key` subject to `targets`."""

    key: str
    targets: Sequence[SizingTarget]
    by: str | None = None
    between: Sequence[Any] | None = None

    def __post_init__(self) -> None:
        if self.by not in (None, "cell"):
            raise InputError(
                f"--by {quote_value(self.by)} is not supported. Use --by cell.",
                ErrorCode.INVALID_VALUE,
                key="by",
            )
        if not self.by:
            return
        if self.key not in _PER_CELL_KEYS:
            raise InputError(
                f"--by cell requires --vary {' or '.join(_PER_CELL_KEYS)}, not "
                f"{quote_value(self.key)}.",
                ErrorCode.CONFLICTING_SETTINGS,
                key="by",
            )
        for target in self.targets:
            if target.metric in METRICS | VIDEO_METRICS and target.metric not in PER_CELL_METRICS:
                raise InputError(
                    f"--by cell: {target.metric} is measured only for the whole network. The "
                    f"per-cell metrics are: {', '.join(PER_CELL_METRICS)}.",
                    ErrorCode.CONFLICTING_SETTINGS,
                    key="by",
                )

    @property
    def reported_metrics(self) -> list[str]:
        """The metric columns of the result table."""
        return list(dict.fromkeys([*_BASE_METRICS, *(target.metric for target in self.targets)]))

    def find_overriding_groups(self, experiment: Experiment) -> list[str]:
        """Return the cell groups that set their own value, which `key` does not change."""
        if self.by or self.key not in _PER_CELL_KEYS:
            return []
        groups, path = experiment.scenario.network.cell_groups, tuple(self.key.split(".")[1:])
        return [name for name, group in groups.items() if get_nested_value(group, path) is not None]

    def build_range(
        self, sweep: Sweep, value_indices: tuple[int, ...], experiment: Experiment
    ) -> SearchRange:
        path: KeyPath = sweep.resolve_path(self.key)
        probe = "1 Gbit/s" if is_link_rate(path) else 0
        try:
            parsed_probe = get_nested_value(
                sweep.build_point(value_indices, {self.key: probe}).scenario, path
            )
        except InputError as error:
            if error.code == ErrorCode.UNKNOWN_KEY:
                raise error.add_context("--vary: ", key="vary") from None
            parsed_probe = None
        if not (isinstance(parsed_probe, units.Capacity) or (is_link_rate(path) and parsed_probe)):
            raise InputError(
                f"--vary {self.key}: the key is neither a cache size nor a link rate. Use a key "
                "such as network.cache or network.backhaul.rate, or sweep this one with `edgesim "
                "run`.",
                ErrorCode.INVALID_VALUE,
                key="vary",
            )
        configured_value = get_nested_value(experiment.scenario, path)
        if not (isinstance(configured_value, units.Capacity) and configured_value.amount):
            configured_value = experiment.scenario.network.cache
        search_range = build_search_range(experiment, path, configured_value)
        return search_range.restrict_bounds(self.between) if self.between else search_range

    def create_policy_searches(
        self, sweep: Sweep, value_indices: tuple[int, ...], experiment: Experiment
    ) -> list[PolicySearch]:
        search_range = self.build_range(sweep, value_indices, experiment)
        search_count = len(experiment.workload.cell_names) if self.by else 1
        link_kind = (
            self.key.split(".")[1] if search_range.is_rate and self.key in _PER_CELL_KEYS else ""
        )
        metrics = list(dict.fromkeys([*self.reported_metrics, *_VOLUME_METRICS]))
        return [
            PolicySearch(
                value_indices,
                experiment,
                config,
                [MinimumSearch(search_range, self.targets) for _ in range(search_count)],
                metrics,
                bool(self.by),
                link_kind,
            )
            for config in experiment.policy_configs
        ]

    def build_overrides(
        self, policy_search: PolicySearch, values: CandidateValues
    ) -> dict[str, Any]:
        """Return the scenario overrides that give the network, or each cell, its value."""
        format_value = policy_search.searches[0].range.format_value
        if not self.by:
            return {self.key: format_value(values[0])}
        cells_by_value: dict[float, list[Any]] = {}
        for cell, value in zip(policy_search.experiment.workload.cell_names, values, strict=True):
            cells_by_value.setdefault(value, []).append(cell)
        existing_groups, overrides = (
            policy_search.experiment.scenario.network.cell_groups,
            dict[str, Any](),
        )
        group_names = (
            name
            for index in range(len(cells_by_value) + len(existing_groups))
            if (name := f"sized-{index}") not in existing_groups
        )
        for name, value in zip(
            group_names, sorted(cells_by_value), strict=False
        ):  # Later groups take priority.
            overrides[f"network.cell_groups.{name}.cells"] = cells_by_value[value]
            overrides[self.key.replace("network", f"network.cell_groups.{name}")] = format_value(
                value
            )
        return overrides

    def build_point(
        self, sweep: Sweep, policy_search: PolicySearch, values: CandidateValues
    ) -> SweepPoint:
        return sweep.build_point(
            policy_search.value_indices, self.build_overrides(policy_search, values)
        )
