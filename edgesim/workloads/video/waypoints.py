"""The cells and airtimes of viewers during their playbacks, under mobility and outages."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.kernel.video.state import WAYPOINT, WAYPOINT_COUNT

_RESOLUTION_NS = units.SECOND // 1000  # Of a handover's time.
_BATCH_LENGTH = 8192  # In viewers.

# Maps locator keys, the times of their requests and later times to cells and airtimes.
type ViewerLocator = Callable[[Array, Array, Array], tuple[Array, Array]]


class ViewerMobility(NamedTuple):
    iterate_keys: Callable[[], Iterator[Array]]  # The locator keys of each chunk of requests.
    create_locator: Callable[[], ViewerLocator]


def _find_handovers_ns(
    locate: ViewerLocator, keys: Array, starts_ns: Array, cells: Array, spans_ns: Array
) -> Array:
    """Bisect for the first whole millisecond of each span at which its viewer has left `cells`."""
    low, high = spans_ns[0] // _RESOLUTION_NS, -(-spans_ns[1] // _RESOLUTION_NS)
    while (high - low > 1).any():
        middle = (low + high + 1) // 2
        has_left = locate(keys, starts_ns, middle * _RESOLUTION_NS)[0] != cells
        low, high = np.where(has_left, low, middle), np.where(has_left, middle, high)
    return np.asarray(np.minimum(high * _RESOLUTION_NS, spans_ns[1]))


def compute_waypoints(
    locate: ViewerLocator, interval_ns: int, keys: Array, starts_ns: Array, from_ns: Array
) -> Array:
    """Return a row of waypoints for each viewer, from positions that are `interval_ns` apart."""
    waypoints = np.empty((len(keys), WAYPOINT_COUNT), WAYPOINT)
    offsets_ns = np.arange(WAYPOINT_COUNT + 1) * interval_ns
    for first in range(0, len(keys), _BATCH_LENGTH):
        batch = slice(first, first + _BATCH_LENGTH)
        times_ns = from_ns[batch, None] + offsets_ns
        row_keys, row_starts_ns = (
            column[batch].repeat(len(offsets_ns)) for column in (keys, starts_ns)
        )
        cells, airtimes = (
            column.reshape(times_ns.shape)
            for column in locate(row_keys, row_starts_ns, times_ns.ravel())
        )
        rows = waypoints[batch]
        rows["cell"], rows["airtime_ns_per_byte"] = cells[:, :-1], airtimes[:, :-1]
        rows["stop_ns"] = times_ns[:, 1:]
        viewers, steps = changes = np.nonzero(cells[:, 1:] != cells[:, :-1])
        spans_ns = np.array([times_ns[viewers, steps], times_ns[viewers, steps + 1]])
        rows["stop_ns"][changes] = _find_handovers_ns(
            locate, keys[batch][viewers], starts_ns[batch][viewers], cells[changes], spans_ns
        )
    return waypoints
