"""Runs a scenario's events and users' processes as SimPy processes."""

from collections.abc import Callable, Generator
from functools import partial
from typing import Any

import simpy

from edgesim.config import events
from edgesim.model.network.caches import CacheManager
from edgesim.model.network.elements import Change
from edgesim.model.network.handle import Network
from edgesim.plugins.lifecycle import wrap_plugin_errors
from edgesim.plugins.loader import PluginSpec
from edgesim.topology.events import ResolvedEvent

# Applies an event, and returns the changes to undo at its end.
type EventHandler = Callable[[ResolvedEvent[Any], Network, CacheManager], list[Change]]


def _fail_stations(
    resolved: ResolvedEvent[events.OutageEvent], network: Network, _caches: CacheManager
) -> list[Change]:
    return [network.stations[cell].fail() for cell in resolved.cells]


def _change_backhauls(
    resolved: ResolvedEvent[events.BackhaulEvent], network: Network, _caches: CacheManager
) -> list[Change]:
    return [
        network.stations[cell].backhaul.override_rate(resolved.event.rate)
        for cell in resolved.cells
    ]


def _change_core_links(
    resolved: ResolvedEvent[events.LinkEvent], network: Network, _caches: CacheManager
) -> list[Change]:
    return [network.core.links[pair].override_rate(resolved.event.rate) for pair in resolved.links]


def _resize_caches(
    resolved: ResolvedEvent[events.ResizeEvent], network: Network, caches: CacheManager
) -> list[Change]:
    specs = caches.resize_caches(
        resolved.list_cache_indices(len(network.stations)), resolved.event.cache
    )
    return [Change(partial(caches.undo_resize, specs))]


def _wipe_caches(
    resolved: ResolvedEvent[events.WipeEvent], network: Network, caches: CacheManager
) -> list[Change]:
    caches.wipe_caches(resolved.list_cache_indices(len(network.stations)))
    return []


# By `kind`. A `DemandEvent` has no row, because the workload adds its requests before the run.
EVENT_HANDLERS: dict[str, EventHandler] = {
    "outage": _fail_stations,
    "backhaul": _change_backhauls,
    "link": _change_core_links,
    "resize": _resize_caches,
    "wipe": _wipe_caches,
}


def schedule_event(
    resolved: ResolvedEvent[Any], network: Network, caches: CacheManager
) -> simpy.Process:
    """Start a process that applies the event at its start, and undoes it at its end.

    Both timeouts are created now, so that they precede a plan that is due at the same time.
    """
    env, event = network.env, resolved.event
    handler = None if isinstance(event, events.DemandEvent) else EVENT_HANDLERS[event.kind]
    start = env.wait_until(event.at)
    end = env.wait_until(event.at + event.duration_ns) if event.duration_ns else None

    def run_event() -> Generator[simpy.Event]:
        yield start
        changes = handler(resolved, network, caches) if handler else []
        if end:
            yield end
            for change in changes:
                change.undo()

    return env.process(run_event())


def run_user_process(spec: PluginSpec, network: Network) -> Generator[simpy.Event, Any]:
    with wrap_plugin_errors(spec, "process", None):
        yield from spec.load_target()(network, **spec.settings)
