"""A SimPy environment in which the kernel serves requests between events."""

import itertools
import math

import simpy

from edgesim.common.units import SECOND
from edgesim.kernel.engine import FOREVER_NS, Engine
from edgesim.model.network.routes import RouteManager
from edgesim.plugins.api.recording import RunScope


class EdgeEnvironment(simpy.Environment):
    """Advances the kernel to the time of each SimPy event. Time is integer nanoseconds."""

    def __init__(
        self, engine: Engine, route_manager: RouteManager, ignores_failures: bool, scope: RunScope
    ) -> None:
        super().__init__()
        self.engine, self.route_manager = engine, route_manager
        self.ignores_failures = ignores_failures
        # Both are handled after each step, so that an event on many elements costs one update.
        self.has_stale_routes = False
        self.stale_plan_cells: set[int] = set()  # Cells that must restart their prefetching.
        self._scope, self._is_closed = scope, False
        self._serials = itertools.count()
        self._reached_ns = -1  # The time to which the kernel has run.
        self._deliveries: dict[int, simpy.Event] = {}

    def wait_until(self, time_ns: int) -> simpy.Timeout:
        return self.timeout(time_ns - self.now)

    def start_transfer(self, kind: int, cell: int, size: int) -> simpy.Event:
        """Send a message of `size` bytes, and return an event that triggers on its arrival."""
        serial = next(self._serials)
        self._deliveries[serial] = self.event()
        self.engine.send_message(kind, cell, size, serial, int(self.now))
        return self._deliveries[serial]

    def close(self) -> None:
        """End the run, even if processes are still waiting."""
        self._is_closed = True

    def peek(self) -> simpy.core.SimTime:
        return math.inf if self._is_closed else super().peek()

    def _advance_kernel(self) -> None:
        """Run the kernel until the next SimPy event, which a message's arrival can become."""
        while True:
            until_ns = int(min(self.peek(), FOREVER_NS))
            # Most events are simultaneous with the previous one, and a call has a fixed cost.
            if until_ns == self._reached_ns and not self.engine.has_due_events(until_ns):
                return
            if (serial := self.engine.run_until(until_ns)) is None:
                self._reached_ns = until_ns
                return
            arrival = self.wait_until(self.engine.now_ns)
            arrival.callbacks.append(self._deliveries.pop(serial).trigger)

    def step(self) -> None:
        if self._is_closed:
            raise simpy.core.EmptySchedule
        self._advance_kernel()
        self._scope.time_s = self.peek() / SECOND
        super().step()
        if self.has_stale_routes:
            self.stale_plan_cells.update(self.route_manager.update_routes())
            self.has_stale_routes = False
        if self.stale_plan_cells:
            self.engine.restart_plans(int(self.now), list(self.stale_plan_cells))
            self.stale_plan_cells.clear()
