"""Expands a scenario's `designs` and `sweep` into a validated scenario for each combination."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.config import document, loader
from edgesim.config.document import KeyPath
from edgesim.config.loader import ConfigSource, Overrides, ScenarioSource
from edgesim.config.numpy_values import convert_numpy
from edgesim.config.schema import Scenario
from edgesim.experiment.sweep.designs import (
    STUDY_KEYS,
    KeyChange,
    is_within_key,
    parse_designs,
    validate_demand_events,
)
from edgesim.experiment.sweep.labels import DESIGN_KEY, PointLabel, build_labels, format_point

MAX_POINTS = 10_000


@dataclass(frozen=True)
class SweepAxis:
    """One swept key and its values."""

    key: str
    values: list[Any]  # Not yet validated.
    source_path: KeyPath  # The location in the scenario document.
    is_override: bool = False  # From `--set`, so paths are relative to the working directory.

    @cached_property
    def labels(self) -> list[PointLabel]:
        return build_labels(self.values)

    def get_value(self, value_index: int) -> Any:
        value = document.copy_document(self.values[value_index])
        return loader.resolve_override_path(self.key, value) if self.is_override else value


class SweepPoint(NamedTuple):
    labels: dict[str, PointLabel]  # By swept key.
    scenario: Scenario
    source: ConfigSource

    def annotate_error(self, error: InputError) -> InputError:
        """Add this point's labels to `error`, which a swept value may have caused indirectly."""
        if not self.labels or (error.key or "").startswith(("sweep.", "designs.")):
            return error
        message = f"{error} This occurs at the sweep point {format_point(self.labels)}."
        return InputError(message, error.code, key=error.key, line=error.line)


def _parse_axes(
    values: Any, source_path: KeyPath, source: ConfigSource, *, is_override: bool = False
) -> Iterator[SweepAxis]:
    """Yield an axis for each list in `values`, whose keys may be dotted or nested."""
    if values is None:
        return
    if isinstance(values, dict):
        for key, nested_values in values.items():
            yield from _parse_axes(
                nested_values, (*source_path, str(key).strip()), source, is_override=is_override
            )
        return
    key = ".".join(map(str, source_path[1:]))
    if not key:
        raise source.build_error(
            source_path,
            "expected a mapping of keys to lists, as in {network.cache: [1%, 5%]}.",
            ErrorCode.INVALID_VALUE,
        )
    if key.partition(".")[0] in STUDY_KEYS:
        raise source.build_error(
            source_path, "this key cannot be swept. Remove it.", ErrorCode.INVALID_VALUE
        )
    if not isinstance(values, range):  # A range is expanded only after the length check.
        values = convert_numpy(values, keep_arrays=isinstance(values, list))
    if not isinstance(values, list | range):
        hint = "Enclose the values in brackets, as in [1%, 5%]."
        raise source.build_error(
            source_path, f"{quote_value(values)} is not a list. {hint}", ErrorCode.INVALID_VALUE
        )
    if not 0 < len(values) <= MAX_POINTS:
        raise source.build_error(
            source_path,
            f"the list has {len(values):,} values. Specify 1 to {MAX_POINTS:,}.",
            ErrorCode.LIMIT_EXCEEDED if values else ErrorCode.MISSING_VALUE,
        )
    seen = set()
    for value in values:
        if isinstance(value, str | int | float) and (isinstance(value, bool), value) in seen:
            raise source.build_error(
                source_path,
                f"{quote_value(value)} is listed twice. Remove one.",
                ErrorCode.DUPLICATE_VALUE,
            )
        seen.add((isinstance(value, bool), value) if isinstance(value, str | int | float) else None)
    yield SweepAxis(key, list(values), source_path, is_override)


def _contains_path(value: Any, path: KeyPath) -> bool:
    return not path or (
        type(value) is dict and path[0] in value and _contains_path(value[path[0]], path[1:])
    )


@dataclass
class Sweep:
    """A scenario's keys, its swept axes and its designs. It may have neither axes nor designs.

    A point is identified by its `value_indices`: an index into each axis, followed by the index of
    its design. Without the latter, it is the scenario that the designs change.
    """

    keys: dict[str, Any]
    source: ConfigSource
    axes: list[SweepAxis]
    designs: dict[str, list[KeyChange]] = field(default_factory=dict)

    @classmethod
    def from_scenario(cls, scenario: ScenarioSource, overrides: Overrides = ()) -> Sweep:
        """Read `scenario`, and apply `overrides`.

        An override `KEY=VALUE` fixes a swept key at one value, and `sweep.KEY=[...]` sweeps it.
        """
        keys, source = loader.read_scenario_keys(scenario)
        changes = loader.parse_overrides(overrides)
        source = loader.record_overrides(source, changes)
        sweep_section = keys.pop("sweep", None)
        axes = [] if "sweep" in changes else list(_parse_axes(sweep_section, ("sweep",), source))
        design_changes = {
            key: changes.pop(key) for key in list(changes) if is_within_key(key, "designs")
        }
        designs = parse_designs(keys.pop("designs", None), design_changes, source)
        sweep = cls(loader.fill_default_policies(keys), source, axes, designs)
        fixed_changes = {
            key: value for key, value in changes.items() if key.split(".")[0] != "sweep"
        }
        for key, value in fixed_changes.items():
            sweep.unsweep_key(key, value)
        for key in [key for key in changes if key not in fixed_changes]:
            sweep._override_axes(key, changes[key])
        for key in [key for key in fixed_changes if sweep._is_in_swept_section(key)]:
            # Otherwise each point's value of the enclosing section would overwrite it.
            sweep._override_axes(f"sweep.{key}", [fixed_changes.pop(key)])
        loader.apply_overrides(keys, fixed_changes)
        return sweep

    def resolve_path(self, key: str) -> KeyPath:
        try:
            return document.resolve_key_path(self.keys, key)
        except InputError:  # Reported when the key is applied, unless a swept section adds it.
            return tuple(key.split("."))

    def _is_in_swept_section(self, key: str) -> bool:
        path = self.resolve_path(key)
        section_paths = [self.resolve_path(axis.key) for axis in self.axes]
        return any(
            len(path) > len(section_path) and path[: len(section_path)] == section_path
            for section_path in section_paths
        )

    def unsweep_key(self, key: str, value: Any = None) -> None:
        """Remove the axes whose value is determined by setting `key` to `value`."""
        path = self.resolve_path(key)
        self.axes = [
            axis
            for axis in self.axes
            if (axis_path := self.resolve_path(axis.key))[: len(path)] != path
            or not _contains_path(value, axis_path[len(path) :])
        ]

    def fix_at_first_value(self, key: str) -> None:
        """Stop sweeping `key`, and set it to its first value."""
        path = self.resolve_path(key)
        for axis in [axis for axis in self.axes if self.resolve_path(axis.key) == path]:
            self.axes.remove(axis)
            with self.source.locate_errors(axis.source_path):
                loader.apply_change(self.keys, axis.key, axis.get_value(0))
            loader.remove_replaced_rate(self.keys, [axis.key])

    def remove_design_keys(self, keys: Collection[str]) -> None:
        """Remove the dotted `keys` from every design, and all designs if none has another key."""
        designs = {
            name: [change for change in changes if change.key not in keys]
            for name, changes in self.designs.items()
        }
        self.designs = designs if any(designs.values()) else {}

    def _override_axes(self, key: str, values: Any) -> None:
        source_path = tuple(key.split(".", 1))
        if values is None and source_path[1:]:
            self.unsweep_key(source_path[1])
        axes = {self.resolve_path(axis.key): axis for axis in self.axes}
        axes |= {
            self.resolve_path(axis.key): axis
            for axis in _parse_axes(values, source_path, self.source, is_override=True)
        }
        self.axes = list(axes.values())

    def list_value_indices(self) -> list[tuple[int, ...]]:
        """Return each point's indices, ordered by design. The last axis varies fastest."""
        point_count = math.prod(len(axis.values) for axis in self.axes) * (len(self.designs) or 1)
        if point_count > MAX_POINTS:
            raise self.source.build_error(
                ["sweep"],
                f"{point_count:,} points exceed the limit of {MAX_POINTS:,}. Each combination of "
                "values is a point, so sweep fewer keys or fewer values.",
                ErrorCode.LIMIT_EXCEEDED,
            )
        points = list(itertools.product(*(range(len(axis.values)) for axis in self.axes)))
        return [(*each, index) for index in range(len(self.designs)) for each in points] or points

    def _get_design_name(self, value_indices: tuple[int, ...]) -> str | None:
        has_design = len(value_indices) > len(self.axes)
        return list(self.designs)[value_indices[-1]] if has_design else None

    def _list_changes(self, value_indices: tuple[int, ...]) -> list[KeyChange]:
        name = self._get_design_name(value_indices)
        changes = [
            KeyChange(axis.key, axis.get_value(index), (*axis.source_path, index))
            for axis, index in zip(self.axes, value_indices, strict=False)
        ]
        return changes + [
            change._replace(value=document.copy_document(change.value))
            for change in (self.designs[name] if name else ())
        ]

    def build_point_keys(
        self, value_indices: tuple[int, ...]
    ) -> tuple[dict[str, Any], ConfigSource]:
        keys, swept_keys = document.copy_document(self.keys), dict[str, tuple[KeyPath, KeyPath]]()
        # Apply a section before its keys, and `workload.kind` before the other workload keys.
        for key, value, source_path in sorted(
            self._list_changes(value_indices),
            key=lambda change: (change.key.count("."), change.key != "workload.kind"),
        ):
            is_swept = source_path[0] == "sweep"  # Then it ends with the index of the value.
            with self.source.locate_errors(source_path[:-1] if is_swept else source_path):
                path = document.resolve_key_path(keys, key)
                for other_key, (other_path, other_source_path) in swept_keys.items():
                    if other_path == path:
                        raise InputError(
                            f"{other_key} under {other_source_path[0]} sets the same key. Remove "
                            "one of them.",
                            ErrorCode.DUPLICATE_VALUE,
                        )
                loader.apply_change(keys, key, value, is_swept=True)
            swept_keys[key] = path, source_path
        loader.remove_replaced_rate(keys, [*swept_keys, *self.source.overridden_keys])
        return keys, replace(self.source, swept_keys=dict(reversed(swept_keys.items())))

    def build_point(
        self, value_indices: tuple[int, ...], changes: Mapping[str, Any] | None = None
    ) -> SweepPoint:
        keys, source = self.build_point_keys(value_indices)
        for key, value in (changes or {}).items():
            loader.apply_change(keys, key, value)
        name = self._get_design_name(value_indices)
        labels: dict[str, PointLabel] = {DESIGN_KEY: name} if name else {}
        labels |= {
            axis.key: axis.labels[index]
            for axis, index in zip(self.axes, value_indices, strict=False)
        }
        scenario = loader.validate_keys(Scenario, keys, source)
        if name and any(is_within_key(change.key, "events") for change in self.designs[name]):
            validate_demand_events(
                name, scenario, self.build_point(value_indices[:-1]).scenario, source
            )
        return SweepPoint(labels, scenario, source)

    def build_points(self) -> list[SweepPoint]:
        return [self.build_point(value_indices) for value_indices in self.list_value_indices()]
