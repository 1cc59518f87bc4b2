"""Reads and validates tables of positions, in degrees or metres."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError
from edgesim.geography.geometry import Projection
from edgesim.readers.tables.table import ColumnSpec, InputTable
lazy from edgesim.readers.tables import values
lazy from edgesim.readers.tables.reader import read_table

MAX_CENTRE_DISTANCE_M = 2_000_000.0  # There the projection shrinks distances by up to 5%.
SWAPPED_HINT = "Latitude and longitude look swapped. Swap them."
_MAX_COORDINATE_M = 40_000_000.0
_DEGREE_COLUMNS, _METRE_COLUMNS = ("latitude", "longitude"), ("x", "y")


class PositionTable(NamedTuple):
    table: InputTable
    coordinates: Array  # Rows of latitude and longitude, or of x and y.
    is_in_degrees: bool

    def project(self, projection: Projection, centre_description: str) -> Array:
        """Return the positions in metres. Errors call the centre `centre_description`."""
        table, positions = self.table, projection.project(self.coordinates)
        distances_m = np.hypot(*positions.T)
        is_swapped = projection.find_swapped(self.coordinates, distances_m)
        problem = f"is far from {centre_description}. {SWAPPED_HINT}"
        table.reject_rows("latitude", is_swapped, problem)
        if (is_too_far := distances_m > MAX_CENTRE_DISTANCE_M).any():
            row = int(is_too_far.argmax())
            latitude, longitude = self.coordinates[row]
            raise InputError(
                f"{table.source}, {table.format_location(row)}: the position {latitude:g}, "
                f"{longitude:g} exceeds the limit of {MAX_CENTRE_DISTANCE_M / 1000:,.0f} km from "
                f"{centre_description}. Correct or delete the row.",
                ErrorCode.LIMIT_EXCEEDED,
                line=table.get_line(row),
            )
        return positions


def _validate_degrees(table: InputTable, degrees: Array) -> None:
    latitudes, longitudes = np.abs(degrees).T
    hint = "Correct it."
    if np.median(np.maximum(latitudes, longitudes)) > 360:
        hint = "If the values are metres, name the columns x and y."
    table.reject_rows("latitude", latitudes > 360, f"is not a valid latitude. {hint}")
    table.reject_rows("longitude", longitudes > 360, f"is not a valid longitude. {hint}")
    hint = SWAPPED_HINT if (longitudes[latitudes > 90] <= 90).all() else "Correct it."
    table.reject_rows("latitude", latitudes > 90, f"is outside -90 to 90. {hint}")


def read_positions(
    source: Path | pd.DataFrame,
    key: str,
    column_names: Mapping[Any, str | int],
    encoding: str | None,
    *,
    required_columns: Sequence[str] = (),
    optional_columns: Sequence[str] = (),
) -> PositionTable:
    """Read the table that the scenario's `key` names. `column_names` is its `columns` setting."""
    hint = f"Rename the columns, or map them in {key}.columns."
    optional_columns = (*_DEGREE_COLUMNS, *_METRE_COLUMNS, *optional_columns)
    column_spec = ColumnSpec(required_columns, optional_columns, renamed=column_names, hint=hint)
    table = read_table(source, column_spec, key, encoding)
    pairs = [_DEGREE_COLUMNS, _METRE_COLUMNS][:: -1 if "x" in column_names else 1]
    if not (axes := next((pair for pair in pairs if all(axis in table for axis in pair)), None)):
        raise InputError(
            f"{table.source} needs the columns latitude and longitude, or x and y in metres. "
            f"{hint}",
            ErrorCode.MISSING_COLUMN,
        )
    if not len(table):
        raise InputError(
            f"{table.source} has no rows. Add a row for each position.", ErrorCode.INSUFFICIENT_DATA
        )
    for column in table.columns:
        values.reject_totals_row(table, column)
    coordinates = np.column_stack([values.parse_numbers(table, axis) for axis in axes]).astype(
        float
    )
    for axis, column in zip(axes, coordinates.T, strict=True):
        table.reject_rows(axis, ~np.isfinite(column), "is not a number. Correct or delete the row.")
    if axes == _DEGREE_COLUMNS:
        _validate_degrees(table, coordinates)
    else:
        problem = f"exceeds the limit of {_MAX_COORDINATE_M / 1000:,.0f} km."
        for axis, column in zip(axes, coordinates.T, strict=True):
            is_too_large = np.abs(column) > _MAX_COORDINATE_M
            table.reject_rows(axis, is_too_large, problem, ErrorCode.LIMIT_EXCEEDED)
    return PositionTable(table, coordinates, axes == _DEGREE_COLUMNS)
