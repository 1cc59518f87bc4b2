"""Parses a scenario's `designs` into the dotted keys that each design sets."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from edgesim.common.errors import ErrorCode, InputError, quote_value, suggest_choice
from edgesim.config import loader
from edgesim.config.document import KeyPath
from edgesim.config.events import DemandEvent
from edgesim.config.loader import ConfigSource
from edgesim.config.numpy_values import convert_numpy
from edgesim.config.schema import Scenario

MAX_DESIGNS = 1000
_MAX_NAME_LENGTH = 200
# The keys that describe a whole study, so that neither a sweep nor a design can change them.
STUDY_KEYS = (
    *("sweep", "designs", "provenance", "version", "title", "objective", "metrics", "request_log"),
)
# The keys that set the demand, the measured span or the terms of the comparison.
_SHARED_KEYS = (
    *("workload", "movement", "groups", "seed", "replications", "duration", "warmup"),
    *(f"costs.{key}" for key in ("years", "growth", "discount_rate", "currency")),
    *("video.watch_time", "video.duration", "video.live", "video.columns", "video.score"),
    *("costs.upgrade_threshold", "costs.example_prices"),
)
_CACHE_WORKLOAD_KEYS = ("workload.rules", "workload.revalidate", "workload.slice")


class KeyChange(NamedTuple):
    """The value that a sweep or a design gives to a dotted key."""

    key: str
    value: Any
    source_path: KeyPath  # The location in the scenario document.


def is_within_key(key: str, section_key: str) -> bool:
    """Return whether the dotted `key` is `section_key` or one of its keys."""
    return f"{key}.".startswith(f"{section_key}.")


def _flatten_changes(keys: Mapping[Any, Any], source_path: KeyPath) -> Iterator[KeyChange]:
    """Yield a change for each leaf of `keys`. The value of a dotted key is a leaf."""
    for key, value in keys.items():
        path = (*source_path, str(key).strip())
        if isinstance(value, dict) and value and "." not in str(key):
            yield from _flatten_changes(value, path)
        else:
            yield KeyChange(".".join(map(str, path[2:])), value, path)


def _validate_key(key: str) -> None:
    if any(is_within_key(key, each) for each in _CACHE_WORKLOAD_KEYS):
        return
    if key.partition(".")[0] in STUDY_KEYS:
        raise InputError(
            "a design cannot set this key. Set it at the top level.", ErrorCode.CONFLICTING_SETTINGS
        )
    if any(is_within_key(key, each) or is_within_key(each, key) for each in _SHARED_KEYS):
        raise InputError(
            "all designs share this key, so that they are compared on the same demand and terms. "
            "Set it at the top level, or vary it under `sweep`.",
            ErrorCode.CONFLICTING_SETTINGS,
        )


def validate_demand_events(
    name: str, design: Scenario, base: Scenario, source: ConfigSource
) -> None:
    """Raise `InputError` if the design `name` changes the events of `base` that add requests."""
    design_events, base_events = (
        [
            (index, event)
            for index, event in enumerate(each.events)
            if isinstance(event, DemandEvent)
        ]
        for each in (design, base)
    )
    if design_events != base_events:
        message = "all designs share the events that add requests. Vary those under `sweep`."
        raise source.build_error(["designs", name], message, ErrorCode.CONFLICTING_SETTINGS)


def _parse_design(name: str, keys: Any, source: ConfigSource) -> list[KeyChange]:
    with source.locate_errors(["designs", name]):
        if not (0 < len(name) <= _MAX_NAME_LENGTH and name.isprintable()):
            raise InputError(f"a name must have 1 to {_MAX_NAME_LENGTH} printable characters.")
        if not isinstance(keys, dict | None):
            raise InputError(
                f"{quote_value(keys)} must be a mapping of dotted keys, as in "
                "{network.cache: 1 TB}."
            )
    changes = list(_flatten_changes(convert_numpy(keys or {}), ("designs", name)))
    for change in changes:
        with source.locate_errors(change.source_path):
            _validate_key(change.key)
    return changes


def _apply_override(
    designs: dict[str, list[KeyChange]], key: str, value: Any, source: ConfigSource
) -> None:
    """Apply `--set designs.NAME=VALUE` or `--set designs.NAME.KEY=VALUE`."""
    text = key.removeprefix("designs.")
    name = max((name for name in designs if is_within_key(text, name)), key=len, default=text)
    if name != text:
        design_key = text.removeprefix(f"{name}.")
        kept = [change for change in designs[name] if not is_within_key(change.key, design_key)]
        value = loader.resolve_override_path(design_key, value)
        designs[name] = [*kept, *_parse_design(name, {design_key: value}, source)]
    elif name not in designs and not isinstance(value, dict):
        message = f"no design has this name. {suggest_choice(name, designs)}"
        raise source.build_error(["designs", name], message, ErrorCode.UNKNOWN_NAME)
    elif value is None:
        del designs[name]
    else:
        designs[name] = _parse_design(name, value, source)


def parse_designs(
    section: Any, overrides: Mapping[str, Any], source: ConfigSource
) -> dict[str, list[KeyChange]]:
    """Return each design's changes by name. The keys of `overrides` start with `designs`."""
    section = overrides.get("designs", section)
    if not isinstance(section, dict | None):
        raise source.build_error(
            ["designs"], "expected a mapping of names to keys, as in {edge: {network.cache: 1 TB}}."
        )
    designs: dict[str, list[KeyChange]] = {}
    for written_name, keys in (section or {}).items():
        if (name := str(written_name).strip()) in designs:
            message = "two designs have this name. Rename one."
            raise source.build_error(["designs", name], message, ErrorCode.DUPLICATE_VALUE)
        designs[name] = _parse_design(name, keys, source)
    for key in (key for key in overrides if key != "designs"):
        _apply_override(designs, key, overrides[key], source)
    if len(designs) > MAX_DESIGNS:
        message = f"{len(designs):,} designs exceed the limit of {MAX_DESIGNS:,}."
        raise source.build_error(["designs"], message, ErrorCode.LIMIT_EXCEEDED)
    return designs
