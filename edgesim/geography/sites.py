"""The positions of the cells, from a hexagonal grid or from a table."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
lazy from scipy.spatial import KDTree

from edgesim.common.arrays import Array
from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.errors import ErrorCode, InputError
from edgesim.config.geography import SitesConfig
from edgesim.config.network import MAX_CELLS
from edgesim.geography.coordinates import read_positions
from edgesim.geography.geometry import Projection, create_hexagonal_grid
from edgesim.readers.tables.summary import describe_table
from edgesim.readers.tables.table import InputTable
lazy from edgesim.readers.tables import values
lazy from edgesim.readers.tables.reader import hash_inputs

type CellNames = list[int] | list[str]

_MIN_EXTENT_M = 10.0  # A smaller extent of all sites indicates another unit.
_MIN_DEFAULT_REACH_M = 1000.0
_CANONICAL_INTEGER = re.compile(r"0|[1-9][0-9]{0,17}")


@dataclass(frozen=True)
class SiteMap:
    """A site is a transmitter's position. Cells with the same position share one site."""

    cell_names: CellNames
    site_positions: Array  # Metres east and north.
    cell_sites: Array  # Each cell's site index.
    radius_m: float  # The maximum distance of a user from a site.
    reach_m: float  # The maximum distance at which a site serves the users of a failed one.
    projection: Projection | None = None  # Set if positions were given in degrees.
    file_name: str = ""  # Empty for a grid.
    cell_degrees: Array | None = None  # Latitude and longitude, if given.
    diagnostics: Sequence[Diagnostic] = ()
    inputs: Mapping[str, str] = field(default_factory=dict)  # SHA-256 by file.

    @property
    def cell_positions(self) -> Array:
        return np.asarray(self.site_positions[self.cell_sites])


def parse_cell_names(names: list[str]) -> CellNames:
    """Return `names` as integers if that conversion is lossless, and otherwise unchanged."""
    return [int(name) for name in names] if all(map(_CANONICAL_INTEGER.fullmatch, names)) else names


def _resolve_ranges(settings: SitesConfig, site_positions: Array | None) -> tuple[float, float]:
    """Return the radius and the reach in metres. `site_positions` is None for a grid."""
    if settings.radius:
        radius_m = settings.radius
    elif site_positions is None or len(site_positions) == 1:
        radius_m = settings.spacing / 3**0.5  # The circumradius of a hexagonal cell.
    else:
        # This quantile spans most gaps between neighbouring sites, but not those between towns.
        gaps_m = KDTree(site_positions).query(site_positions, 2)[0][:, 1]
        radius_m = max(float(np.quantile(gaps_m, 0.9, method="lower")), _MIN_EXTENT_M)
    return radius_m, settings.reach or max(_MIN_DEFAULT_REACH_M, 3 * radius_m)


def create_grid_sites(settings: SitesConfig, cell_names: CellNames) -> SiteMap:
    positions = create_hexagonal_grid(len(cell_names), settings.spacing)
    cell_sites = np.arange(len(cell_names))
    return SiteMap(cell_names, positions, cell_sites, *_resolve_ranges(settings, None))


def _read_cell_names(table: InputTable, cell_sites: Array) -> CellNames:
    """Return a unique name for each row. Repeats of a name at one site get a numeric suffix."""
    if "site" not in table:
        return list(range(len(table)))
    codes, distinct = values.parse_ids(table, "site")
    first_rows = np.unique(codes, return_index=True)[1][codes]
    if (has_other_site := cell_sites[first_rows] != cell_sites).any():
        row = int(has_other_site.argmax())
        table.reject_row(
            "site",
            row,
            f"has a different position in {table.format_location(int(first_rows[row]))}. Rename "
            "one, or "
            "select another name column with network.sites.columns: {site: NAME}.",
        )
    distinct_names = distinct.to_pylist()
    names, reserved_names, counts = [], set(distinct_names), Counter[str]()
    for name in (distinct_names[code] for code in codes):
        counts[name] += 1
        while counts[name] > 1 and f"{name}-{counts[name]}" in reserved_names:
            counts[name] += 1
        names.append(name if counts[name] == 1 else f"{name}-{counts[name]}")
    return parse_cell_names(names)


def read_sites(settings: SitesConfig) -> SiteMap:
    assert settings.path is not None
    position_table = read_positions(
        settings.path,
        "network.sites",
        settings.columns,
        settings.encoding,
        optional_columns=["site"],
    )
    table, coordinates, is_in_degrees = position_table
    if len(table) > MAX_CELLS:
        raise InputError(
            f"{table.source} exceeds the limit of {MAX_CELLS:,} sites. Keep only one region.",
            ErrorCode.LIMIT_EXCEEDED,
        )
    # Adding 0 turns -0.0 into 0.0.
    cell_sites, _ = pd.factorize(coordinates[:, 0] + 1j * coordinates[:, 1] + 0)
    first_rows = np.unique(cell_sites, return_index=True)[1]
    positions, projection = coordinates, None
    if is_in_degrees:
        projection = Projection.from_points(coordinates)
        positions = position_table.project(projection, "the other sites")
    elif len(first_rows) > 1 and np.ptp(positions, axis=0).max() < _MIN_EXTENT_M:
        raise InputError(
            f"{table.source}: x and y are in metres, so all sites lie within {_MIN_EXTENT_M:g} m. "
            "For degrees, name the columns longitude and latitude; for kilometres, multiply the "
            "values by 1,000.",
            ErrorCode.INVALID_UNIT,
        )
    cell_names, diagnostics = _read_cell_names(table, cell_sites), describe_table(table)
    if colocated_count := len(table) - len(first_rows):
        row = int(np.argmax(first_rows[cell_sites] != np.arange(len(table))))
        message = (
            f"{table.file_name}: {colocated_count:,} sites have the position of an earlier site, "
            f"such as {cell_names[row]} in {table.format_location(row)}. Co-located sites share "
            "their users."
        )
        diagnostics.append(Diagnostic(DiagnosticCode.SITES_COLOCATED, message, table.file_name))
    return SiteMap(
        cell_names,
        positions[first_rows],
        cell_sites,
        *_resolve_ranges(settings, positions[first_rows]),
        projection=projection,
        file_name=table.file_name,
        cell_degrees=coordinates if is_in_degrees else None,
        diagnostics=diagnostics,
        inputs=hash_inputs(settings.path, "network.sites"),
    )
