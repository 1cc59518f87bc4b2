"""A validated policy, from which each run creates its own caches and plug-ins."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from edgesim.common import units
from edgesim.kernel.engine import CopyRule
from edgesim.kernel.policies.table import BELADY
from edgesim.kernel.store_factory import CacheSpec, ItemSizes
from edgesim.plugins.loader import PluginSpec


def resolve_capacity(capacity: units.Capacity, content: ItemSizes) -> int:
    """Return `capacity` in items or bytes. A percentage refers to all cacheable bytes."""
    if capacity.unit != "%":
        return int(capacity.amount)
    total_bytes = round(content.sizes[: content.cacheable_count].sum(dtype=float))
    return min(int(Fraction(str(capacity.amount)) / 100 * total_bytes), units.MAX_BYTES)


@dataclass(frozen=True)
class CachePolicy:
    """The policy of the caches in one tier."""

    plugin_spec: PluginSpec  # The predictor, if `policy_id` is PLANNED.
    policy_id: int  # From `kernel.policies.table`.
    segment_fraction: float = 0.0
    ttl_ns: int = 0
    admission_spec: PluginSpec | None = None

    @property
    def sees_future(self) -> bool:
        return self.policy_id == BELADY

    def build_spec(self, capacity: units.Capacity, content: ItemSizes) -> CacheSpec:
        resolved_capacity = (
            0 if self.plugin_spec.label == "none" else resolve_capacity(capacity, content)
        )
        return CacheSpec(
            self.policy_id,
            resolved_capacity,
            capacity.unit == "items",
            self.ttl_ns,
            self.segment_fraction,
        )


@dataclass(frozen=True)
class PolicyConfig:
    """One entry of `policies`, combined with the network-wide settings that apply to it."""

    name: str
    cell_policy: CachePolicy
    core_policy: CachePolicy
    copy_rule: CopyRule
    placement_spec: PluginSpec | None = None
    bound: str = ""  # If it sees the future, the text of the `bound` column.
    needs: tuple[str, ...] = ()  # The capabilities that it requires of the workload.
    observes_requests: bool = False  # Whether its predictor is a `RequestPredictor`.
    load_path: Path | None = None
    save_path: Path | None = None
    forecaster_name: str = ""  # The forecaster that controls its prefetching, or "".
    rule_spec: PluginSpec | None = None  # With video, the players' bitrate rule.
    prefetch_segments: int | None = None  # None is `video.prefetch_segments`.
    pool_fraction: float = 0.0  # The fraction of each cache that is allocated by forecast load.
    ignores_failures: bool = False  # Whether links stay up when an event or a process fails them.
    metric_specs: Sequence[PluginSpec] = ()  # The scenario's `metrics`, if it is a predictor.

    @property
    def admission_specs(self) -> list[PluginSpec]:
        tiers = self.cell_policy, self.core_policy
        return [policy.admission_spec for policy in tiers if policy.admission_spec]

    @property
    def placement_name(self) -> str:
        """The name of its placement, or "" for an eviction policy."""
        return self.placement_spec.name if self.placement_spec else ""
