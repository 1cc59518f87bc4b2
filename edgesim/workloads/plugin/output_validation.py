"""Validates and copies what a workload plug-in provides, since the kernel checks no bounds.

Each function raises a `PluginError` whose message continues the name of the plug-in's method.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.errors import PluginError, quote_value
from edgesim.config.schema import MAX_ENTITIES_WITH_FEATURES, MAX_ITEMS
from edgesim.plugins.api.workload import WorkloadGenerator

MAX_SPAN_REQUESTS = 20_000_000
_MAX_TIME_S = 100 * 365 * 86_400
_MIN_SPAN_S = 0.001
_MAX_FEATURE_COLUMNS = 1000


class Dimensions(NamedTuple):
    """The attributes of a generator that all replications share. None is an unset attribute."""

    item_count: int
    user_count: int | None
    span_ns: int | None
    has_item_features: bool


class GeneratorTables(NamedTuple):
    """A generator's optional attributes, in the order of its own indices."""

    sizes: Array | None
    release_times_ns: Array | None
    item_features: pd.DataFrame | None
    user_features: pd.DataFrame | None


def _convert_numbers(
    subject: str,
    values: Any,
    shapes: list[tuple[int, ...]],
    bounds: tuple[float, float],
    *,
    is_integer: bool = False,
) -> Array:
    """Return `values` as an array of one of `shapes`, within the inclusive `bounds`.

    `subject` starts the error message, as in "returned item".
    """
    array = np.asarray(values)
    if array.dtype == object:
        array = np.array(array.tolist())
    if array.shape not in shapes:
        actual = f"of shape {array.shape}" if array.ndim else f"= {quote_value(values)}"
        expected = " or ".join(
            f"an array of shape {shape}" if shape else "one number" for shape in shapes
        )
        raise PluginError(f"{subject} {actual}, but it must be {expected}")
    is_valid = np.zeros(array.shape, bool)
    if array.dtype.kind in "iuf":
        array = array.astype(np.float64) if array.dtype.kind == "f" else array
        is_valid = np.asarray((array >= bounds[0]) & (array <= bounds[1]))
        if is_integer and array.dtype.kind == "f":
            is_valid &= array == np.floor(array)
    if not is_valid.all():
        index = np.unravel_index(is_valid.argmin(), array.shape)
        subscript = f"[{', '.join(map(str, index))}]" if index else ""
        value = str(array[index]) if array.dtype.kind in "mM" else array.item(*index)
        raise PluginError(
            f"{subject}{subscript} = {quote_value(value)}, but it must be "
            f"{'an integer' if is_integer else 'a number'} from {bounds[0]:,.15g} to "
            f"{bounds[1]:,.15g}"
        )
    return array


def convert_to_ns(seconds: Array) -> Array:
    return np.asarray(np.rint(seconds * float(units.SECOND)), np.int64)


def read_dimensions(generator: WorkloadGenerator) -> Dimensions:
    def read_count(name: str, features: object) -> int:
        bounds = 1, MAX_ITEMS if features is None else MAX_ENTITIES_WITH_FEATURES
        value = getattr(generator, name)
        return int(_convert_numbers(f"has {name}", value, [()], bounds, is_integer=True))

    if not hasattr(generator, "item_count"):
        raise PluginError("has no item_count; set self.item_count in __init__ or start")
    user_count = span_ns = None
    if generator.user_count is not None or generator.user_features is not None:
        user_count = read_count("user_count", generator.user_features)
    if generator.span is not None:
        span = _convert_numbers("has span", generator.span, [()], (_MIN_SPAN_S, _MAX_TIME_S))
        span_ns = int(convert_to_ns(span))
    item_count = read_count("item_count", generator.item_features)
    return Dimensions(item_count, user_count, span_ns, generator.item_features is not None)


def _convert_features(name: str, features: Any, row_count: int) -> pd.DataFrame | None:
    if features is None:
        return None
    try:
        table = pd.DataFrame(features).rename(columns=str)
    except (TypeError, ValueError) as error:
        raise PluginError(f"has {name} that are not a table: {error}") from None
    if len(table) != row_count or not 0 < table.shape[1] <= _MAX_FEATURE_COLUMNS:
        raise PluginError(
            f"has {name} of shape {table.shape}, but they must have {row_count:,} rows and 1 to "
            f"{_MAX_FEATURE_COLUMNS:,} columns"
        )
    if table.columns.has_duplicates:
        duplicate = table.columns[table.columns.duplicated()][0]
        raise PluginError(f"has {name} with two columns named {quote_value(duplicate)}")
    return table


def read_tables(generator: WorkloadGenerator, dimensions: Dimensions) -> GeneratorTables:
    shapes: list[tuple[int, ...]] = [(dimensions.item_count,)]
    sizes = releases_ns = None
    if generator.sizes is not None:
        sizes = _convert_numbers("has sizes", generator.sizes, shapes, (1, units.MAX_ITEM_BYTES))
        sizes = np.rint(sizes.astype(np.float64)).astype(np.int64)
    if (releases := generator.release_times) is not None:
        bounds = -_MAX_TIME_S, _MAX_TIME_S
        releases_ns = convert_to_ns(_convert_numbers("has release_times", releases, shapes, bounds))
    return GeneratorTables(
        sizes,
        releases_ns,
        _convert_features("item_features", generator.item_features, dimensions.item_count),
        _convert_features("user_features", generator.user_features, dimensions.user_count or 0),
    )


def convert_requests(
    output: Any, span_s: tuple[float, float], dimensions: Dimensions, cell_count: int
) -> dict[str, Array]:
    """Return the columns of `output`: `time` in nanoseconds, and the others as uint32 indices."""
    if not isinstance(output, Mapping | pd.DataFrame):
        raise PluginError(
            f"returned a {type(output).__name__}, but it must return a dict of arrays or a "
            "DataFrame, with the columns time and item"
        )
    counts = {"item": dimensions.item_count, "user": dimensions.user_count, "cell": cell_count}
    if isinstance(output, pd.DataFrame) and output.shape == (0, 0):
        output = {"time": [], "item": []}
    if not {"time", "item"} <= set(output) <= {"time", *counts}:
        raise PluginError(
            f"returned the columns {quote_value(list(output))}, but they must be time and item, "
            "and optionally user and cell"
        )
    if (row_count := np.size(output["time"])) > MAX_SPAN_REQUESTS:
        raise PluginError(
            f"returned {row_count:,} requests, above the limit of {MAX_SPAN_REQUESTS:,} in one "
            "span; set self.span to fewer seconds"
        )
    shapes: list[tuple[int, ...]] = [(row_count,)]
    times_s = _convert_numbers("returned time", output["time"], shapes, span_s)
    if len(decreases := np.flatnonzero(times_s[1:] < times_s[:-1])):
        index = decreases[0] + 1
        raise PluginError(
            f"returned time[{index}] = {times_s[index]} after {times_s[index - 1]}; sort the "
            "requests by time"
        )
    columns = {"time": convert_to_ns(times_s)}
    for name in (name for name in counts if name in output):
        if (count := counts[name]) is None:
            raise PluginError("returned a user column; set self.user_count in __init__ or start")
        columns[name] = _convert_numbers(
            f"returned {name}", output[name], shapes, (0, count - 1), is_integer=True
        ).astype(np.uint32)
    return columns


def validate_releases(times_ns: Array, items: Array, releases_ns: Array) -> None:
    if len(early_rows := np.flatnonzero(times_ns < releases_ns[items])):
        time_ns, item = times_ns[early_rows[0]], items[early_rows[0]]
        raise PluginError(
            f"returned a request for item {item} at {time_ns / units.SECOND} s, before "
            f"release_times[{item}] = {releases_ns[item] / units.SECOND}"
        )


def convert_expected_requests(output: Any, item_count: int, cell_count: int) -> Array:
    shapes: list[tuple[int, ...]] = [(item_count,), (cell_count, item_count)]
    means = _convert_numbers("returned values", output, shapes, (0, MAX_SPAN_REQUESTS))
    return means.astype(np.float64)
