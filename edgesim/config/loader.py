"""Loading of a scenario from a file, a bundled name or a mapping, with overrides."""

import contextlib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import BaseModel, ValidationError

from edgesim.common.errors import ErrorCode, InputError, quote_value, suggest_choice
from edgesim.config import document
from edgesim.config.demand import RATE_KEYS
from edgesim.config.document import KeyPath
from edgesim.config.numpy_values import convert_numpy
from edgesim.config.schema import (
    BUILT_IN_WORKLOAD_KEYS,
    WORKLOAD_MODELS,
    GeneratedWorkloadConfig,
    PluginWorkloadConfig,
    Scenario,
    WorkloadConfig,
)
from edgesim.config.search_paths import infer_recorded_kind, is_glob_pattern, list_bundled_scenarios
from edgesim.config.validation_errors import convert_validation_error
from edgesim.config.workload_kinds import is_plugin_kind

type ScenarioSource = str | os.PathLike[str] | Mapping[str, Any] | pd.DataFrame | None
type Overrides = Mapping[str, Any] | Iterable[str]

_SCENARIO_SUFFIXES = {".yaml", ".yml", ".json"}
_JSON_SAMPLE_BYTES = 1 << 16
_LINK_KEYS = ("radio", "backhaul", "core")
_ALTERNATIVE_RATE_KEYS = {
    "workload": set(RATE_KEYS),
    **{f"network.{link}": {"rate", "trace"} for link in _LINK_KEYS},
}
_PATH_KEYS = {
    *(f"workload.{key}" for key in ("path", "users", "items", "rules", "load", "load.path")),
    *("forecast.pretrain", "forecast.pretrain.path"),
    *("network.sites", "network.sites.path", "network.core.topology", "network.core.topology.path"),
    "movement.path",
    *(f"network.{link}.{key}" for link in _LINK_KEYS for key in ("trace", "trace.path")),
}


@dataclass(frozen=True)
class ConfigSource:
    """The source of a scenario, which resolves its paths and locates its keys in errors."""

    name: str
    text: str = ""
    search_directories: tuple[Path, ...] = ()
    overridden_keys: tuple[str, ...] = ()
    # At a sweep point: each swept key's path, and that of its entry under `sweep` or `designs`.
    swept_keys: Mapping[str, tuple[KeyPath, KeyPath]] = field(default_factory=dict)

    def build_error(
        self, key: KeyPath, problem: str | InputError, code: ErrorCode = ErrorCode.INVALID_VALUE
    ) -> InputError:
        """Return an error that carries the dotted `key` and its line.

        If `problem` is an `InputError`, its own code is kept. The key of an error in a swept value
        starts with `sweep.` or `designs.`.
        """
        cause = problem if isinstance(problem, InputError) else InputError(problem, code)
        dotted_key = ".".join(map(str, key))
        for name, (path, sweep_path) in self.swept_keys.items():
            if key and all(left == right for left, right in zip(key, path, strict=False)):
                inner_prefix = f"{dotted_key}: " * (len(key) > len(path))
                section = "sweep" if sweep_path[0] == "sweep" else f"designs.{sweep_path[1]}"
                return self._prefix_location(
                    f"{section}.{name}", sweep_path, cause.add_context(inner_prefix)
                )
        return self._prefix_location(dotted_key, key, cause)

    def _prefix_location(self, dotted_key: str, key: KeyPath, cause: InputError) -> InputError:
        location, line = self.name, None
        if any(
            f"{dotted_key}.".startswith(f"{overridden_key}.")
            or overridden_key.startswith(f"{dotted_key}.")
            for overridden_key in self.overridden_keys
        ):
            location = "--set"
        elif line := document.find_key_line(self.text, key):
            location = f"{self.name}, line {line}"
        return cause.add_context(f"{location}: {dotted_key}: ", key=dotted_key, line=line)

    @contextlib.contextmanager
    def locate_errors(self, key: KeyPath) -> Iterator[None]:
        """Attribute any `InputError` that the block raises to `key`."""
        try:
            yield
        except InputError as error:
            raise self.build_error(key, error) from error.__cause__


def _is_json_log(path: Path) -> bool:
    """Return whether `path` is, or is a pattern for, a .json file with an object in each line."""
    if path.suffix.lower() != ".json":
        return False
    with contextlib.suppress(OSError), path.open("rb") as file:
        return len(re.findall(rb"(?m)^\{.*\}\s*$", file.read(_JSON_SAMPLE_BYTES))) > 1
    return is_glob_pattern(path)


def read_scenario_keys(source: ScenarioSource) -> tuple[dict[str, Any], ConfigSource]:
    """Return the unvalidated keys of a scenario. A trace or MovieLens path implies a workload."""
    inline_source = ConfigSource("the scenario", search_directories=(Path.cwd(),))
    if isinstance(source, Mapping):
        try:
            return document.copy_document(source), inline_source
        except InputError as error:
            raise error.add_context(f"{inline_source.name}: ") from None
    if isinstance(source, pd.DataFrame):
        return {"workload": {"kind": "trace", "path": source}}, inline_source
    bundled = list_bundled_scenarios()
    path = Path(source or "default").expanduser()
    if source is None or (str(path) in bundled and not path.is_file()):
        text = document.read_scenario_text(bundled[str(path)])
        config_source = ConfigSource(f"the {path} scenario", text, inline_source.search_directories)
    elif not os.path.exists(path) and not is_glob_pattern(path):
        raise InputError(
            f"{path} is neither a file nor a bundled scenario. {suggest_choice(path, bundled)}",
            ErrorCode.FILE_NOT_FOUND,
        )
    elif path.is_dir() or path.suffix.lower() not in _SCENARIO_SUFFIXES or _is_json_log(path):
        return {"workload": {"kind": infer_recorded_kind(path), "path": path}}, inline_source
    else:
        config_source = ConfigSource(
            str(path), document.read_scenario_text(path), (path.absolute().parent,)
        )
    keys = document.parse_yaml(config_source.text, config_source.name)
    if not isinstance(keys, dict):
        raise InputError(
            f"{config_source.name} is not a mapping of keys, such as 'policies: [lru, ewma]'. "
            "`edgesim new NAME` writes a scenario to start from.",
            ErrorCode.SYNTAX_ERROR,
        )
    provenance = keys.get("provenance")
    if isinstance(provenance, dict) and isinstance(provenance.get("sweep_folders"), list):
        directories = (Path(str(directory)) for directory in provenance["sweep_folders"])
        config_source = replace(
            config_source, search_directories=(*directories, *config_source.search_directories)
        )
    return keys, config_source


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    if isinstance(overrides, Mapping):
        return document.copy_document(overrides)  # type: ignore[no-any-return]
    parsed = {}
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, separator, text = override.partition("=")
        if not separator or not key.strip():
            raise InputError(
                f"--set {quote_value(override)}: write KEY=VALUE, as in network.cache=10%.",
                ErrorCode.SYNTAX_ERROR,
            )
        try:
            parsed[key.strip()] = document.parse_yaml(text, f"--set {key}")
        except InputError as error:
            raise error.add_context("", key=key.strip()) from None
    return parsed


def _get_workload_model(kind: object) -> type[WorkloadConfig] | None:
    return PluginWorkloadConfig if is_plugin_kind(kind) else WORKLOAD_MODELS.get(str(kind))


def _filter_workload_keys(
    kind: object, workload: dict[str, Any], *, is_swept: bool
) -> dict[str, Any]:
    """Return the keys of `workload` that remain valid when its kind changes to `kind`.

    `items` and `users` are counts for a synthetic workload, but files for a trace.
    """
    new_model = _get_workload_model(kind)
    old_model = _get_workload_model(workload.get("kind")) or new_model
    if not new_model or not old_model:
        return workload
    if (
        is_swept
        and issubclass(old_model, GeneratedWorkloadConfig)
        and issubclass(new_model, GeneratedWorkloadConfig)
    ):
        # To keep a sweep's points comparable, each kind retains the keys that it supports.
        # Those of a plug-in are known only once it is loaded.
        other_keys = workload if old_model is PluginWorkloadConfig else BUILT_IN_WORKLOAD_KEYS
        return {
            key: value
            for key, value in workload.items()
            if new_model is PluginWorkloadConfig
            or key in new_model.model_fields
            or key not in other_keys
        }
    return {
        key: value
        for key, value in workload.items()
        if old_model is new_model or key in ("size", "bitrate", "scale")
    }


def fill_default_policies(keys: dict[str, Any]) -> dict[str, Any]:
    """Add the default policies to `keys` if it has none, so that a dotted key can name one."""
    if keys.get("policies") is None:
        keys["policies"] = list(Scenario.model_fields["policies"].default)
    return keys


def apply_change(keys: dict[str, Any], key: str, value: Any, *, is_swept: bool = False) -> None:
    if key == "workload.kind" and isinstance(keys.get("workload"), dict):
        keys["workload"] = _filter_workload_keys(value, keys["workload"], is_swept=is_swept)
    document.set_key(fill_default_policies(keys), key, value)


def remove_replaced_rate(keys: dict[str, Any], changed_keys: Collection[str]) -> None:
    """Remove each rate whose alternative `changed_keys` set, such as `rate` beside `trace`."""
    for path, rate_keys in _ALTERNATIVE_RATE_KEYS.items():
        section: Any = keys
        for name in path.split("."):
            section = section.get(name) if isinstance(section, dict) else None
        if not isinstance(section, dict):
            continue
        new_keys = {
            key
            for key in rate_keys
            if section.get(key) is not None
            and {f"{path}.{key}", f"{path}.{key}.path"} & set(changed_keys)
        }
        for key in rate_keys - new_keys if new_keys else ():
            section.pop(key, None)


def resolve_override_path(key: str, value: Any) -> Any:
    """Make `value` absolute if it is a path. In `--set`, paths start at the working directory."""
    is_existing_path = key in _PATH_KEYS and isinstance(value, str | Path) and os.path.exists(value)
    return Path(value).absolute() if is_existing_path else value


def apply_overrides(keys: dict[str, Any], changes: Mapping[str, Any]) -> None:
    for key in sorted(changes, key=lambda key: key != "workload.kind"):  # It removes other keys.
        try:
            apply_change(
                keys, key, resolve_override_path(key, document.copy_document(changes[key]))
            )
        except InputError as error:
            raise error.add_context(f"--set {key}: ", key=key) from None
    remove_replaced_rate(keys, changes)


def record_overrides(config_source: ConfigSource, changes: Mapping[str, Any]) -> ConfigSource:
    """Return `config_source` so that errors in the keys of `changes` are attributed to `--set`."""
    if not changes:
        return config_source
    return replace(
        config_source,
        search_directories=(*config_source.search_directories, Path.cwd()),
        overridden_keys=tuple(changes),
    )


def load_scenario(
    source: ScenarioSource = None, overrides: Overrides = ()
) -> tuple[Scenario, ConfigSource]:
    """Return the validated scenario with `overrides` applied. Its `sweep` is not expanded."""
    keys, config_source = read_scenario_keys(source)
    apply_overrides(keys, changes := parse_overrides(overrides))
    config_source = record_overrides(config_source, changes)
    return validate_keys(Scenario, keys, config_source), config_source


def validate_keys[M: BaseModel](
    model: type[M], keys: Mapping[str, Any], config_source: ConfigSource
) -> M:
    try:
        return model.model_validate(
            convert_numpy(keys), context={"search_directories": config_source.search_directories}
        )
    except ValidationError as error:
        raise config_source.build_error(*convert_validation_error(model, error)) from None
