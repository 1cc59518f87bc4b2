"""Inputs and runners that the tests of the model, the topology and the placements share."""

import numpy as np

import edgesim
from tests.support.helpers import (
    RecordedLog,
    create_requests,
    create_simulation,
    create_trace_scenario,
)

SLOW_BACKHAUL = {"backhaul": {"rate": "8 Mbit/s", "delay": 0}}  # One second per item of 1 MB.


REPAIR_PROCESS = """
def fail_and_repair(network, cell):
    yield network.at("5 min")
    failure = network.station(cell).backhaul.fail()
    yield network.wait(120)
    failure.undo()
    while True:
        yield network.wait("1 min")
"""


def create_event(kind, start_s, duration_s=None, **keys):
    return {"kind": kind, "at": f"{start_s} s", "for": duration_s and f"{duration_s} s", **keys}


def run_with_request_log(
    trace, events, network=SLOW_BACKHAUL, policy="lru", cache="3 items", **keys
):
    """Return each request's (outcome, finish time in seconds), and the finished simulation.

    The outcomes are Hit, Delayed hit, Miss and Rejected. A failed request has no finish time.
    """
    keys = create_trace_scenario(
        trace, [policy], cache, network=network, events=events, duration="1 h", **keys
    )
    simulation = create_simulation(keys, log := RecordedLog())
    simulation.run()
    request_log = zip(log.requests["outcome"], log.finish_times_ns.tolist(), strict=True)
    return [
        ("HDMR"[outcome], None if finish_ns < 0 else finish_ns / 1e9)
        for outcome, finish_ns in request_log
    ], simulation


def create_placement(plan):
    """Return a placement class that calls `plan(outlook)` and receives `lru_bytes`."""
    members = {"plan": lambda _, outlook: plan(outlook), "needs_shadow_lru": True}
    return type("FunctionPlacement", (edgesim.Placement,), members)


def create_burst_trace(duration_s=6000):
    """Return a trace of items of unequal sizes, each requested a few times within two minutes."""
    rng = np.random.default_rng(0)
    request_counts = rng.geometric(0.3, duration_s // 3)
    items = np.arange(len(request_counts)).repeat(request_counts)
    times = (rng.random(len(request_counts)) * duration_s).repeat(request_counts) + rng.exponential(
        30, len(items)
    )
    return create_requests(items, time=times, size=1000 * (1 + items % 5)).sort_values("time")
