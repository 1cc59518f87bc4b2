"""The keys that select cells by name or by distance from a position."""

from typing import Annotated, Self

from pydantic import PlainSerializer, PlainValidator, model_validator

from edgesim.common import units
from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.config.fields import Identifiers, Quantity, Section, TypeName

_AXIS_ALIASES = {"lat": "latitude", "lon": "longitude", "lng": "longitude", "long": "longitude"}

# A cell name; {x, y} or {latitude, longitude}; or a pair in the coordinate system of the sites.
type PositionValue = str | dict[str, float] | list[float]


def _parse_position(value: object) -> PositionValue:
    if isinstance(value, list | tuple) and len(value) == 2:
        return [units.parse_coordinate(coordinate) for coordinate in value]
    if isinstance(value, dict):
        axes = (str(axis).lower() for axis in value)
        coordinates = dict(
            zip((_AXIS_ALIASES.get(axis, axis) for axis in axes), value.values(), strict=True)
        )
        if coordinates.keys() in ({"x", "y"}, {"latitude", "longitude"}):
            return {axis: units.parse_coordinate(text) for axis, text in coordinates.items()}
    elif isinstance(value, str | int):
        return str(value)
    raise InputError(
        f"{quote_value(value)} is not a position. Write a cell name, {{x: 0, y: 500}} in metres, "
        "or {latitude: 45.48, longitude: 9.12}."
    )


type Distance = Annotated[float, Quantity("distance", units.parse_distance, units.format_distance)]
type _Position = Annotated[
    PositionValue,
    PlainValidator(_parse_position),
    PlainSerializer(lambda position: position),
    TypeName("position"),
]


class CircleConfig(Section):
    near: _Position | None = None
    """Selects cells by their distance from this position, in addition to any that are named.
    Without a map, distances are those of the default hexagonal grid."""
    within: Distance | None = None
    """The radius around `near` within which sites are selected. By default, only the nearest cell
    is."""

    @model_validator(mode="after")
    def _validate_centre(self) -> Self:
        if self.within is not None and self.near is None:
            raise InputError(
                "`within` requires `near`, the cell or position to measure from.",
                ErrorCode.MISSING_VALUE,
            )
        return self


class AreaConfig(CircleConfig):
    """The union of the named cells and those in the circle."""

    cells: Identifiers | None = None
    """The cells to select by name."""

    @model_validator(mode="after")
    def _validate_selection(self) -> Self:
        if self.cells is None and self.near is None:
            raise InputError(
                "no cells are selected. Add `cells: [0, 1]`, or `near: 0` and `within: 500 m`.",
                ErrorCode.MISSING_VALUE,
            )
        return self
