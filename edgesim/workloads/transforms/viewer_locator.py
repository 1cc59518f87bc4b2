"""Locates the user of a request at any later time, for the segments of a playback."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from edgesim.common.arrays import Array
from edgesim.geography.cell_association import CellAssociation
from edgesim.workloads.video.waypoints import ViewerMobility

if TYPE_CHECKING:
    from edgesim.workloads.transforms.transformed_source import TransformedReplication

_CELL_SHIFT = 32  # A locator key holds the home cell above the user's provisional index.


def _iterate_keys(replication: TransformedReplication) -> Iterator[Array]:
    for _, _, _, users, _, home_cells in replication.merge_chunks(needs_airtimes=False):
        yield home_cells.astype(np.int64) << _CELL_SHIFT | users


class _ViewerLocator:
    def __init__(self, replication: TransformedReplication, association: CellAssociation) -> None:
        self._replication, self._association = replication, association
        self._locators = replication.create_locators()
        self._resident_count = len(replication.base_stream.users.ids)
        crowds = replication.source.visitor_crowds
        # The index of each visitor within its crowd, and its position.
        self._visitors = np.concatenate([[], *(np.arange(crowd.visitor_count) for crowd in crowds)])
        self._visitor_points = np.concatenate(
            [np.zeros((0, 2)), *(replication.locate_visitors(crowd)[1] for crowd in crowds)]
        )

    def __call__(self, keys: Array, starts_ns: Array, times_ns: Array) -> tuple[Array, Array]:
        """Return the cells and airtimes at `times_ns` of the users who requested at `starts_ns`."""
        cells, users = (keys >> _CELL_SHIFT).astype(np.uint32), keys.astype(np.uint32)
        points, is_visitor = np.empty((len(keys), 2)), users >= self._resident_count
        if len(rows := np.flatnonzero(~is_visitor)):
            cells[rows], points[rows] = self._replication.locate_users(
                self._locators, times_ns[rows], cells[rows], users[rows]
            )
        visitor_rows = users[is_visitor] - self._resident_count
        points[is_visitor] = self._visitor_points[visitor_rows]
        users[is_visitor] = self._visitors[visitor_rows]
        self._association.fill_home_positions(points, starts_ns, cells, users)
        needs_airtimes = self._association.channel is not None
        return self._association.apply_outages(
            times_ns, cells, users, points, needs_airtimes=needs_airtimes
        )


def create_viewer_mobility(replication: TransformedReplication) -> ViewerMobility | None:
    """Return None if users neither move nor fail over to another cell."""
    source, association = replication.source, replication.association
    has_outages = source.geography and len(source.geography.outages.boundaries_ns)
    if not (association and (source.has_mobility or has_outages)):
        return None
    return ViewerMobility(
        partial(_iterate_keys, replication), partial(_ViewerLocator, replication, association)
    )
