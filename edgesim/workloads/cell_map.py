"""A workload's cells, and the resolution of the cell names in a scenario."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.config.events import EventConfig

if TYPE_CHECKING:
    from edgesim.geography.sites import CellNames

_MAX_CELL_REFERENCES = 10_000_000  # Each cell counts once for each event or group that has it.
_MAX_LISTED_CHOICES = 12


@dataclass(frozen=True)
class CellMap:
    """Sequences and arrays have an element or a row for each cell."""

    names: CellNames
    # Empty if all cells are open from the start, or if the opening times are unknown.
    opening_times_ns: Sequence[int] = ()
    positions: Array | None = None  # Metres east and north.
    degrees: Array | None = None  # Latitude and longitude, if given.
    groups: Mapping[str, list[int]] = field(default_factory=dict)  # Cell indices by group name.

    @cached_property
    def indices_by_name(self) -> dict[str, int]:
        return {str(name): index for index, name in enumerate(self.names)}

    def select(self, names: Sequence[str] | None) -> list[int]:
        """Return the sorted indices of the cells and cell groups in `names`. None selects all."""
        if names is None:
            return list(range(len(self.names)))
        indices, groups = self.indices_by_name, self.groups
        for name in names:
            if name not in indices and name not in groups:
                raise create_unknown_name_error(
                    name, "cell or cell group" if groups else "cell", [*indices, *groups]
                )
        return sorted({cell for name in set(names) for cell in groups.get(name) or [indices[name]]})


def create_unknown_name_error(name: str, category: str, choices: Sequence[str]) -> InputError:
    """Return the error for an unknown `name`. Unlike `suggest`, it abbreviates long `choices`."""
    folded_choices = {choice.casefold(): choice for choice in choices}
    listing = ", ".join(choices)
    if len(choices) > _MAX_LISTED_CHOICES:
        listing = f"{', '.join(choices[:3])}, ... {', '.join(choices[-3:])}"
    matches = difflib.get_close_matches(name.casefold(), folded_choices, n=1)
    hint = f"Did you mean {folded_choices[matches[0]]!r}? " if matches else ""
    return InputError(
        f"unknown {category} {quote_value(name)}. {hint}The choices are: {listing}.",
        ErrorCode.UNKNOWN_NAME,
    )


def validate_reference_count(reference_count: int, category: str) -> None:
    if reference_count > _MAX_CELL_REFERENCES:
        raise InputError(
            f"the {category} cover {reference_count:,} cells in total, which exceeds the limit of "
            f"{_MAX_CELL_REFERENCES:,}. Use fewer {category}, or list fewer cells in each.",
            ErrorCode.LIMIT_EXCEEDED,
        )


def validate_event_cell_count(events: Sequence[EventConfig], cells: CellMap) -> None:
    """Limit the cells that `events` cover, without the cost of resolving them."""
    groups, reference_count = cells.groups, 0
    for event in events:
        if event.cell:
            reference_count += sum(len(groups[n]) if n in groups else 1 for n in event.cell)
        elif not event.targets_core:
            reference_count += len(cells.names)
    validate_reference_count(reference_count, "events")
