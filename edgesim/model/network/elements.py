"""The links, caches and base stations that SimPy processes inspect and change."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import simpy

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError
from edgesim.config.events import parse_rate_or_zero
from edgesim.kernel.links import BROADCAST, MESSAGE, UPLOAD
from edgesim.model.network.caches import CacheManager
from edgesim.model.network.environment import EdgeEnvironment
from edgesim.topology.core_graph import CoreGraph, NodePair
from edgesim.topology.link_config import LinkConfig

# 1,000 such transfers still fit the 64-bit nanosecond clock.
MAX_TRANSFER_S = units.seconds("30 d")


def compute_available_rate(config: LinkConfig, key: str, max_item_size: int) -> float:
    """Return the rate left by background traffic, in bit/s. `key` names the link in errors."""
    if max_item_size * 8 / config.available_rate_bps > MAX_TRANSFER_S:
        raise InputError(
            f"network.{key}.rate is too low: an item of {units.format_size(max_item_size)} would "
            "take longer than the limit of 30 d. Raise the rate, or check the item sizes.",
            ErrorCode.LIMIT_EXCEEDED,
            key=f"network.{key}.rate",
        )
    return config.available_rate_bps


class Change:
    """A failure, rate change or resize, which applies until `undo` is called.

    If several apply to one link or cache, a failure takes precedence, and otherwise the latest.
    """

    def __init__(self, *undo_callbacks: Callable[[], None]) -> None:
        self._undo_callbacks = list(undo_callbacks)

    def undo(self) -> None:
        """Revert the change. Further calls have no effect."""
        while self._undo_callbacks:
            self._undo_callbacks.pop(0)()


@dataclass(eq=False)
class Link:
    """A radio, backhaul, neighbour or core link. Concurrent transfers share its rate equally."""

    env: EdgeEnvironment
    kernel_indices: Sequence[int]  # One for each direction.
    config: LinkConfig
    scenario_key: str  # The key under `network` that configures it.
    name: str
    # Called with False on failure, and with True on recovery.
    on_state_change: Callable[[bool], None] | None = None
    _rate_overrides: dict[object, float] = field(default_factory=dict)

    @property
    def rate(self) -> float:
        """The current rate in bit/s, including background traffic. It is 0 during a failure."""
        if (rate := self._override) is not None:
            return rate
        trace = self.config.trace
        return trace.get_rate_bps(int(self.env.now)) if trace else self.config.rate_bps

    @property
    def _override(self) -> float | None:
        """The rate in bit/s that events have set, or None."""
        rates = list(self._rate_overrides.values())
        return (rates[-1] if all(rates) else 0.0) if rates else None

    @property
    def backlog(self) -> float:
        """The time in seconds that the link needs to finish its current transfers."""
        busy_until_ns = self._get_maximum(self.env.engine.link_view.busy_until_ns)
        return max(busy_until_ns - self.env.now, 0) / units.SECOND

    @property
    def busy_time_ns(self) -> int:
        """The service time of all transfers so far, in the busier direction."""
        return self._get_maximum(self.env.engine.link_view.busy_times_ns)

    def _get_maximum(self, values_by_link: Array) -> int:
        return int(max(values_by_link[link_index] for link_index in self.kernel_indices))

    def fail(self) -> Change:
        """Fail the link. Its transfers are lost, and are retried if another route exists."""
        return self.override_rate(0.0)

    def set_rate(self, rate: str) -> Change:
        """Set the rate, such as "100 Mbit/s". Current transfers continue at the new rate."""
        return self.override_rate(parse_rate_or_zero(rate))

    def override_rate(self, bits_per_second: float) -> Change:
        """Set the rate in bit/s. A rate of 0 fails the link."""
        if bits_per_second and self.scenario_key == "radio":
            raise InputError(
                "a process cannot set a radio link's rate. Use fail(), or network.radio.trace.",
                ErrorCode.INVALID_VALUE,
                key="rate",
            )
        if not bits_per_second and self.env.ignores_failures:
            return Change()
        previous_rate, token = self._override, object()
        self._rate_overrides[token] = bits_per_second
        self._apply_rate(previous_rate)
        return Change(partial(self._remove_override, token))

    def _remove_override(self, token: object) -> None:
        previous_rate = self._override
        del self._rate_overrides[token]
        self._apply_rate(previous_rate)

    def _apply_rate(self, previous_rate: float | None) -> None:
        engine, rate, now_ns = self.env.engine, self._override, int(self.env.now)
        if rate == previous_rate:
            return
        for link_index in self.kernel_indices:
            if rate == 0:
                engine.fail_link(link_index, now_ns)
                continue
            if previous_rate == 0:
                engine.restore_link(link_index)
            if rate is None and self.config.trace:
                engine.resume_trace(link_index, now_ns)
            elif self.scenario_key != "radio":
                available_rate = compute_available_rate(
                    replace(self.config, rate_bps=rate or self.config.rate_bps),
                    self.scenario_key,
                    engine.max_item_size,
                )
                engine.set_link_rate(link_index, available_rate, now_ns)
        if self.on_state_change and 0 in (rate, previous_rate):
            self.on_state_change(rate != 0)


@dataclass(frozen=True)
class Cache:
    """The cache of a cell or of a core node."""

    env: EdgeEnvironment
    index: int
    _manager: CacheManager

    @property
    def capacity(self) -> int:
        """The capacity in bytes, or in items if the cache is sized in items."""
        return int(self.env.engine.cache_view.capacities[self.index])

    @property
    def used(self) -> int:
        """The occupied capacity, in the unit of `capacity`."""
        return int(self.env.engine.cache_view.used_capacities[self.index])

    @property
    def evictions(self) -> int:
        """The number of items evicted so far."""
        return int(self.env.engine.cache_view.eviction_counts[self.index])

    def wipe(self) -> None:
        """Remove all items, and reset the eviction policy's state."""
        self._manager.wipe_caches([self.index])

    def resize(self, capacity: str) -> Change:
        """Set the capacity, such as "10 GB", "100 items" or "5%". Excess items are evicted."""
        specs = self._manager.resize_caches([self.index], units.parse_capacity(capacity))
        return Change(partial(self._manager.undo_resize, specs))


@dataclass(frozen=True)
class MecServer:
    """The multi-access edge computing server at a base station."""

    cache: Cache


@dataclass(frozen=True)
class BaseStation:
    """A cell's links and server. `cell` is its index, and `name` its name in the results."""

    env: EdgeEnvironment
    cell: int
    name: int | str
    radio: Link
    backhaul: Link
    neighbour_link: Link | None
    server: MecServer

    @property
    def links(self) -> list[Link]:
        return [link for link in (self.backhaul, self.radio, self.neighbour_link) if link]

    @property
    def counts(self) -> dict[str, int]:
        """The `requests`, `hits`, `requested_bytes` and `backhaul_bytes` since the start."""
        totals = self.env.engine.counters.totals[:, self.cell]
        names = ("requests", "hits", "requested_bytes", "backhaul_bytes")
        return {name: int(totals[name].sum()) for name in names}

    def fail(self) -> Change:
        """Fail all of the station's links. Its cache is unreachable, but keeps its items."""
        return Change(*(link.fail().undo for link in self.links))

    def exchange(self, size: int) -> simpy.Event:
        """Send `size` bytes over the backhaul, counted as `learning_bytes`.

        The returned event triggers on arrival, and never if the transfer is lost.
        """
        return self.env.start_transfer(MESSAGE, self.cell, size)

    def broadcast(self, size: int) -> simpy.Event:
        """Send `size` bytes once to all of the cell's devices, counted as `broadcast_bytes`."""
        return self.env.start_transfer(BROADCAST, self.cell, size)

    def receive(self, size: int) -> simpy.Event:
        """Receive `size` bytes from devices over the radio, counted as `upload_bytes`."""
        return self.env.start_transfer(UPLOAD, self.cell, size)


@dataclass(frozen=True)
class CoreNetwork:
    """The links and caches between the backhauls and the origin."""

    graph: CoreGraph
    links: dict[NodePair, Link]
    caches: list[Cache]

    def link(self, one: str = "core", other: str = "origin") -> Link:
        """Return the link between the nodes named `one` and `other`."""
        return self.links[self.graph.find_link(str(one), str(other))]

    def cache(self, node: str = "core") -> Cache:
        """Return the cache of the node named `node`."""
        return self.caches[self.graph.find_node(str(node))]
