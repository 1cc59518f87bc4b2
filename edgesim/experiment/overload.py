"""Names the link and the time at which a run overloaded."""

from typing import NamedTuple

import numpy as np

from edgesim.common import units
from edgesim.kernel.engine import MAX_UNFINISHED_JOBS, OverloadError
from edgesim.kernel.network_state import OVERLOAD_TRANSFER_COUNT
from edgesim.model.element_metrics import describe_links
from edgesim.model.simulation import Simulation


class Overload(NamedTuple):
    link_name: str  # As in the table of links.
    cell: int | None  # The cell to which the link belongs, if it exceeded `max_backlog`.
    time_s: float
    message: str


def describe_overload(simulation: Simulation, error: OverloadError) -> Overload:
    """Call it at the time of `error`. With too many requests, the longest backlog is named."""
    engine, network, link_index = simulation.engine, simulation.network, error.link_index
    if link_index is None:
        link_index = int(np.argmax(engine.link_view.busy_until_ns))
    link = next(link for link in network.links if link_index in link.kernel_indices)
    time_text = f"After {units.format_approximate_duration(engine.now_ns)}"
    rate_key = "trace.scale" if link.config.trace else "rate"
    remedy = f"Increase network.{link.scenario_key}.{rate_key}"
    cell = next((station.cell for station in network.stations if link in station.links), None)
    if error.link_index is None:
        cell = None
        message = (
            f"{time_text}, over {MAX_UNFINISHED_JOBS:,} requests were unfinished, and {link.name} "
            f"had the longest backlog. {remedy}."
        )
    else:
        backlog_text = units.format_duration(simulation.scenario.network.max_backlog)
        message = (
            f"{time_text}, {link.name} had a backlog of over {backlog_text}, in over "
            f"{OVERLOAD_TRANSFER_COUNT:,} transfers. {remedy} or network.max_backlog."
        )
    # The table omits the upstream queue, which precedes the radios.
    row = link_index - (link_index >= engine.get_radio_index(0))
    name = describe_links(simulation.topology, simulation.workload)[row].name
    return Overload(name, cell, engine.now_ns / units.SECOND, message)
