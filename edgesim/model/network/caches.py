"""Builds the specs of a run's caches, and wipes and resizes the caches during the run."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from edgesim.common import units
from edgesim.common.errors import ErrorCode, InputError
from edgesim.kernel.policies.table import PYTHON
from edgesim.kernel.store_factory import CacheSpec, ItemSizes
from edgesim.model.network.callback_errors import CallbackErrors
from edgesim.model.network.environment import EdgeEnvironment
from edgesim.model.network.python_admission import PythonAdmission
from edgesim.model.network.python_eviction import PythonEviction
from edgesim.model.plugin_starter import PluginStarter
from edgesim.model.policy_config import CachePolicy, PolicyConfig
from edgesim.topology.builder import Topology


def build_cache_specs(
    topology: Topology, policy_config: PolicyConfig, content: ItemSizes
) -> list[CacheSpec]:
    """Return a spec for each cell's cache, followed by one for each core node's."""
    cell_count, specs = len(topology.cell_nodes), list[CacheSpec]()
    tiers = (
        (policy_config.cell_policy, topology.capacities[:cell_count]),
        (policy_config.core_policy, topology.capacities[cell_count:]),
    )
    for policy, capacities in tiers:
        specs += map(
            cache(lambda capacity, policy=policy: policy.build_spec(capacity, content)), capacities
        )
    return specs


class CacheManager:
    """Keeps the kernel's caches, their Python policies and the routes consistent under changes.

    Attributes:
        base_capacities: Each cell's capacity before any reallocation by forecast load. Resizes
            update this array in place.
    """

    def __init__(
        self,
        env: EdgeEnvironment,
        policy: PolicyConfig,
        specs: Sequence[CacheSpec],
        content: ItemSizes,
        starter: PluginStarter,
    ) -> None:
        self._env, self._policy, self._content, self._starter = env, policy, content, starter
        self._specs = list(specs)
        # Each cache's initial spec and active resizes. The last entry applies.
        self._spec_stacks = {index: [spec] for index, spec in enumerate(specs)}
        self.callback_errors = CallbackErrors(env.engine.store, starter.period_ns)
        self.python_eviction = PythonEviction(env.engine.store, self.callback_errors)
        self._python_admission = PythonAdmission(env.engine.store, self.callback_errors)
        self.base_capacities = np.array([spec.capacity for spec in specs[: env.engine.cell_count]])

    def _get_cache_policy(self, index: int) -> CachePolicy:
        return (
            self._policy.cell_policy
            if index < len(self.base_capacities)
            else self._policy.core_policy
        )

    def start_policies(self, cache_indices: Sequence[int]) -> None:
        """Start new instances of the eviction and admission plug-ins of `cache_indices`."""
        for is_cell in (True, False):
            tier = [each for each in cache_indices if (each < len(self.base_capacities)) == is_cell]
            policy = self._policy.cell_policy if is_cell else self._policy.core_policy
            eviction_spec = policy.plugin_spec if policy.policy_id == PYTHON else None
            for role, plugin_spec, dispatcher in (
                ("eviction", eviction_spec, self.python_eviction),
                ("admission", policy.admission_spec, self._python_admission),
            ):
                if tier and plugin_spec:
                    plugins = self._starter.start_instances(plugin_spec, role, tier, self._specs)
                    for index, plugin in zip(tier, plugins, strict=True):
                        dispatcher.register_policy(index, plugin, plugin_spec)

    def wipe_caches(self, cache_indices: Sequence[int]) -> None:
        self._env.engine.wipe_caches(cache_indices, int(self._env.now))
        self.start_policies(cache_indices)
        self._env.stale_plan_cells.update(
            index for index in cache_indices if index < len(self.base_capacities)
        )

    def resize_caches(
        self, cache_indices: Sequence[int], capacity: units.Capacity
    ) -> dict[int, CacheSpec]:
        """Give `cache_indices` a new `capacity`, and return the argument for `undo_resize`."""
        specs, get_spec = {}, cache(lambda is_cell: self._build_spec(is_cell, capacity))
        for index in cache_indices:
            specs[index] = get_spec(index < len(self.base_capacities))
            self._spec_stacks[index].append(specs[index])
        self._apply_latest_specs(cache_indices)
        return specs

    def undo_resize(self, specs: dict[int, CacheSpec]) -> None:
        for index, spec in specs.items():
            self._spec_stacks[index] = [
                other for other in self._spec_stacks[index] if other is not spec
            ]
        self._apply_latest_specs(list(specs))

    def _build_spec(self, is_cell: bool, capacity: units.Capacity) -> CacheSpec:
        index = 0 if is_cell else len(self.base_capacities)
        spec = self._get_cache_policy(index).build_spec(capacity, self._content)
        counts_items = self._specs[index].counts_items
        if capacity.amount and spec.counts_items != counts_items:
            unit = "items" if counts_items else "bytes"
            raise InputError(
                f"the cache is sized in {unit}, but the new capacity is {capacity}. Use {unit}.",
                ErrorCode.CONFLICTING_SETTINGS,
            )
        return spec._replace(counts_items=counts_items)

    def _apply_latest_specs(self, cache_indices: Sequence[int]) -> None:
        specs = {index: self._spec_stacks[index][-1] for index in cache_indices}
        for index, spec in specs.items():
            self._specs[index] = spec
            if spec.policy == PYTHON:
                policy = self.python_eviction.get_policy(index)
                policy.context = replace(policy.context, capacity=spec.capacity)
            if index in self._python_admission.policies:
                admission = self._python_admission.policies[index][0]
                admission.context = replace(admission.context, capacity=spec.capacity)
            if index < len(self.base_capacities):
                self.base_capacities[index] = spec.capacity
            else:
                self._env.has_stale_routes = True
        self._env.engine.resize_caches(specs, int(self._env.now))
