"""The events of a scenario, each with the times and cells in which its effect is measured."""

from typing import NamedTuple

import pandas as pd
lazy from scipy.spatial import KDTree

from edgesim.common import units
from edgesim.report.text.event_descriptions import (
    EventSettings,
    describe_event,
    is_instant,
    parse_names,
)
from edgesim.results.run_data import RunData

type CellSet = frozenset[str] | None  # None stands for all cells.

_NEIGHBOUR_COUNT = 6  # That of a site on a hexagonal grid.


def has_common_cells(first: CellSet, second: CellSet) -> bool:
    return first is None or second is None or not first.isdisjoint(second)


class EventScope(NamedTuple):
    number: int  # The 1-based position in the scenario's `events`.
    kind: str
    start_ns: int
    end_ns: int | None  # None if the event lasts to the end of the run.
    target_cells: list[str]  # Empty if the event applies to all cells.
    measured_cells: CellSet
    settings: EventSettings

    @property
    def description(self) -> str:
        return describe_event(self.settings, self.target_cells)

    @property
    def measured_cells_description(self) -> str:
        if self.measured_cells is None:
            return "all cells"
        text = "the affected cells" if len(self.target_cells) > 1 else "the affected cell"
        if neighbour_count := len(self.measured_cells) - len(self.target_cells):
            text += f" and {neighbour_count:,} nearby, to which users are handed over"
        return text

    def contains_start(self, other: EventScope) -> bool:
        """Return whether `other` starts during this event, in any of the same cells."""
        return (
            other is not self
            and has_common_cells(self.measured_cells, other.measured_cells)
            and self.start_ns <= other.start_ns < (self.end_ns or 0)
        )


def _add_neighbours(cells: list[str], sites: pd.DataFrame) -> list[str]:
    """Return `cells` and their nearest `sites`, which serve their users during an outage."""
    if len(sites) < 2:
        return cells
    names, positions = sites["cell"].astype(str), sites[["x_m", "y_m"]].to_numpy()
    count = min(1 + _NEIGHBOUR_COUNT, len(sites))
    _, nearest_indices = KDTree(positions).query(positions[names.isin(cells)], count)
    return [*cells, *names.to_numpy()[nearest_indices].ravel()]


def _find_target_cells(results: RunData) -> dict[int, list[str]]:
    """Return the cells by event number. Only `event_cells` resolves cell groups and areas."""
    if len(table := results.get_table("event_cells")):
        groups = table["cell"].astype(str).groupby(table["event"])
        return {int(str(number)): list(cells) for number, cells in groups}
    all_cells, cells_by_event = set(map(str, results.periods["cell"].unique())), {}
    for number, settings in enumerate(results.scenario["events"], 1):
        names = parse_names(settings.get("cell"))
        if settings.get("near") is None and all_cells.issuperset(names):
            cells_by_event[number] = names
    return cells_by_event


def build_event_scopes(results: RunData) -> list[EventScope]:
    """Return the events of one sweep point's `results`, sorted by start time."""
    if not results.scenario.get("events"):
        return []
    events, cells_by_event = [], _find_target_cells(results)
    for number, settings in enumerate(results.scenario["events"], 1):
        kind, start_ns = settings["kind"], units.parse_duration(settings["at"])
        end_ns = start_ns if is_instant(kind) else None
        if settings.get("for"):
            end_ns = start_ns + units.parse_duration(settings["for"])
        targets = measured = cells_by_event.get(number, [])
        if targets and kind == "outage":
            measured = _add_neighbours(targets, results.get_table("sites"))
        measured_cells = frozenset(measured) or None
        events.append(EventScope(number, kind, start_ns, end_ns, targets, measured_cells, settings))
    return sorted(events, key=lambda event: event.start_ns)
