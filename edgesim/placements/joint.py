"""The `joint` placement."""

from typing import Annotated

import numpy as np
from pydantic import Field

from edgesim.common.arrays import Array, sort_distinct
from edgesim.placements.femtocaching import select_copies
from edgesim.plugins.api.base import Placement, Plan
from edgesim.plugins.api.outlook import Outlook
from edgesim.plugins.api.settings import validate_settings

# Hysteresis: many placements are nearly optimal, and switching between them causes fetches.
_CACHED_ITEM_BONUS = 1.2


def _compute_union(sets: list[Array]) -> Array:
    """Return the sorted union of `sets`. Cells with the same prediction share an array."""
    return sort_distinct(np.concatenate(list({id(items): items for items in sets}.values())))


class Joint(Placement):
    """Plans all cells together, so that neighbouring cells cache different items.

    It greedily adds the copy with the highest marginal gain per unit of capacity, counting the
    requests of the cell itself and of the cells that it serves as a neighbour (femtocaching).

    Args:
        worth: The value of a hit in a neighbour's cache, relative to a hit in the cell's own.
    """

    @validate_settings
    def __init__(self, worth: Annotated[float, Field(ge=0, le=1)] = 0.8) -> None:
        self.worth = worth

    def plan(self, outlook: Outlook) -> Plan:
        if Joint not in outlook.shared:
            outlook.shared[Joint] = self._plan_all_cells(
                [*map(outlook.of, range(self.context.cells))]
            )
        return Plan(outlook.shared[Joint][outlook.cell])

    def _plan_all_cells(self, outlooks: list[Outlook]) -> list[Array]:
        served_cells: list[list[int]] = [[] for _ in outlooks]
        top_items = []  # Each list is limited to the capacity of the cell and its neighbours.
        for outlook in outlooks:
            for neighbour in outlook.neighbours:
                served_cells[neighbour].append(outlook.cell)
            reachable_capacity = outlook.capacity + sum(
                outlooks[neighbour].capacity for neighbour in outlook.neighbours
            )
            top_items.append(outlook.select_best(min(reachable_capacity, 2**62)))
        candidates = [
            _compute_union([top_items[cell] for cell in (server, *clients)])
            for server, clients in enumerate(served_cells)
        ]
        cell_candidates = list(zip(outlooks, candidates, strict=True))
        return select_copies(
            candidates=candidates,
            expected_requests=[outlook.expected(items) for outlook, items in cell_candidates],
            gain_multipliers=[
                np.where(outlook.holds(items), _CACHED_ITEM_BONUS, 1)
                for outlook, items in cell_candidates
            ],
            served_cells=served_cells,
            capacities=[outlook.capacity for outlook in outlooks],
            get_weights=outlooks[0].weights,
            neighbour_worth=self.worth,
        )
