"""Starts the plug-ins of one run, each with its own random stream."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from edgesim.common import seeds, units
from edgesim.kernel.store_factory import CacheSpec
from edgesim.plugins.api.base import Context
from edgesim.plugins.api.recording import RecordSource, RunScope
from edgesim.plugins.lifecycle import start_plugins
from edgesim.plugins.loader import PluginSpec


@dataclass(frozen=True)
class PluginStarter:
    """Creates the contexts of plug-ins, and tracks whether they draw random numbers."""

    seed: int
    replication: int
    policy_name: str
    cell_count: int
    period_ns: int
    epoch_s: float
    scope: RunScope
    _plugin_streams: list[np.random.Generator] = field(default_factory=list, init=False)

    @property
    def has_drawn_random_numbers(self) -> bool:
        """Whether any plug-in that was started has used its `context.rng`."""
        return any(map(seeds.is_rng_used, self._plugin_streams))

    def create_stream(self, name: str) -> np.random.Generator:
        return seeds.create_rng(self.seed, self.replication, f"arm/{self.policy_name}/{name}")

    def create_context(self, role: str, cache_index: int, cache_spec: CacheSpec) -> Context:
        """Return a context whose stream is named after `role` and `cache_index`."""
        rng = self.create_stream(f"{role}/{cache_index}")
        self._plugin_streams.append(rng)
        return Context(
            cells=self.cell_count,
            period=self.period_ns / units.SECOND,
            epoch=self.epoch_s,
            capacity=cache_spec.capacity,
            counts_items=cache_spec.counts_items,
            rng=rng,
            policy=self.policy_name,
            replication=self.replication,
            _scope=self.scope,
            _source=RecordSource(role, -1 if role == "predictor" else cache_index),
        )

    def start_instances(
        self,
        plugin_spec: PluginSpec,
        role: str,
        cache_indices: Iterable[int],
        cache_specs: Sequence[CacheSpec],
        **context_fields: Any,
    ) -> list[Any]:
        """Start an instance for each of `cache_indices`. `role` is part of its stream's name."""
        contexts = [
            replace(self.create_context(role, index, cache_specs[index]), **context_fields)
            for index in cache_indices
        ]
        return start_plugins(plugin_spec, contexts)
