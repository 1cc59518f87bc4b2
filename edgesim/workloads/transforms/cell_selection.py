"""Resolves a scenario's circular areas and cell groups to cell indices."""

from dataclasses import replace

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.config import schema
from edgesim.config.areas import CircleConfig, PositionValue
from edgesim.config.loader import ConfigSource
from edgesim.geography.coordinates import MAX_CENTRE_DISTANCE_M, SWAPPED_HINT
from edgesim.geography.sites import SiteMap
from edgesim.workloads.cell_map import CellMap, validate_reference_count

_TOLERANCE_M = 1e-6  # So that a grid's neighbours are within its spacing despite rounding.


def _resolve_centre(centre: PositionValue, sites: SiteMap, cells: CellMap) -> Array:
    if isinstance(centre, str):
        return np.asarray(sites.cell_positions[cells.select([centre])].mean(axis=0))
    if isinstance(centre, dict) and "x" in centre:
        return np.array([centre["x"], centre["y"]])
    if not sites.projection:
        if isinstance(centre, list):
            return np.array(centre)
        raise InputError(
            "`near` is in degrees, but the sites are in metres. Write it like {x: 0, y: 500}.",
            ErrorCode.INVALID_UNIT,
        )
    pair = centre if isinstance(centre, list) else [centre["latitude"], centre["longitude"]]
    degrees = np.array([pair], float)
    positions = sites.projection.project(degrees)
    distances_m = np.hypot(*positions.T)
    is_swapped = sites.projection.find_swapped(degrees, distances_m)[0]
    if is_swapped or distances_m[0] > MAX_CENTRE_DISTANCE_M:
        hint = SWAPPED_HINT if is_swapped else "Check its signs."
        raise InputError(
            f"{quote_value(centre)} is far from the sites. {hint}", ErrorCode.INVALID_VALUE
        )
    return np.asarray(positions[0])


def select_area(
    names: list[str] | None, circle: CircleConfig, sites: SiteMap, cells: CellMap
) -> list[int]:
    """Return the cells that are in `names` or in `circle`; all cells if neither is given."""
    if circle.near is None:
        return cells.select(names)
    centre = _resolve_centre(circle.near, sites, cells)
    distances_m = np.linalg.norm(sites.cell_positions - centre, axis=1)
    radius_m = min(distances_m.min(), sites.reach_m) if circle.within is None else circle.within
    if not len(indices := np.flatnonzero(distances_m <= radius_m + _TOLERANCE_M)):
        raise InputError(
            f"no site is within {radius_m:,.0f} m of {quote_value(circle.near)}; the nearest, "
            f"{sites.cell_names[distances_m.argmin()]}, is {distances_m.min():,.0f} m away. "
            "Check `near`, or increase `within`.",
            ErrorCode.INVALID_VALUE,
        )
    return sorted({*indices.tolist(), *cells.select(names or [])})


def resolve_cell_groups(
    scenario: schema.Scenario, origin: ConfigSource, sites: SiteMap, cells: CellMap
) -> CellMap:
    """Return `cells` with the groups of `network.cell_groups`. Each may refer to earlier ones."""
    groups: dict[str, list[int]] = {}
    cells, reference_count = replace(cells, groups=groups), 0
    for name, area in scenario.network.cell_groups.items():
        with origin.locate_errors(["network", "cell_groups", name]):
            if name in cells.indices_by_name:
                raise InputError(
                    f"{quote_value(name)} is already a cell's name. Rename the group.",
                    ErrorCode.DUPLICATE_VALUE,
                )
            groups[name] = select_area(area.cells, area, sites, cells)
            reference_count += len(groups[name])
            validate_reference_count(reference_count, "groups")
    return cells
