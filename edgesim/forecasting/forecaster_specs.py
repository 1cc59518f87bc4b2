"""Resolves users' forecaster entries into named plug-in specs."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgesim.common.errors import ErrorCode, InputError, quote_value
from edgesim.config.search_paths import locate_file
from edgesim.plugins import loader
from edgesim.plugins.api.forecaster import Forecaster
from edgesim.plugins.loader import PluginSpec
from edgesim.plugins.registry import BUILT_IN_FORECASTERS


def find_forecaster(
    use: Any, settings: Mapping[str, Any], search_directories: Sequence[Path]
) -> PluginSpec:
    """Return the spec of `use`, or raise `InputError` for an invalid name, class or setting."""
    spec = replace(
        loader.resolve_plugin(use, settings, search_directories, BUILT_IN_FORECASTERS),
        sibling_keys=("name",),
    )
    if not isinstance(spec.create_validated_instance(), Forecaster):
        raise InputError(f"{spec.label} must extend edgesim.Forecaster.", ErrorCode.INVALID_PLUGIN)
    return spec


def _resolve_model_directory(spec: PluginSpec, search_directories: Sequence[Path]) -> PluginSpec:
    """Make a built-in's setting `model` absolute if it is a path, and not a name on a model hub."""
    if spec.label in BUILT_IN_FORECASTERS and "model" in spec.settings:
        with contextlib.suppress(InputError):
            directory = locate_file(str(spec.settings["model"]), [*search_directories, Path.cwd()])
            return replace(spec, settings={**spec.settings, "model": str(directory)})
    return spec


def resolve_forecaster(entry: Any, search_directories: Sequence[Path]) -> tuple[str, PluginSpec]:
    """Return the name and spec of `entry`: a `use` value, or a mapping with `use` and settings."""
    settings = dict(entry) if isinstance(entry, Mapping) else {"use": entry}
    if "use" not in settings:
        raise InputError(
            f"{quote_value(entry)} lacks the key use. Specify the model as in {{use: lstm, "
            f"window: 24}}.",
            ErrorCode.MISSING_VALUE,
        )
    use, name = settings.pop("use"), settings.pop("name", None)
    spec = find_forecaster(use, settings, search_directories)
    settings_text = ", ".join(
        f"{k}={v}" for k, v in spec.settings.items() if k not in ("save", "load")
    )
    name = str(name or (f"{spec.name}({settings_text})" if settings_text else spec.name))
    return name, _resolve_model_directory(spec, search_directories)


def register_forecaster(specs: dict[str, PluginSpec], name: str, spec: PluginSpec) -> None:
    if name in specs:
        raise InputError(
            f"Duplicate model name {quote_value(name)}. Set a distinct `name` on one of the "
            "models.",
            ErrorCode.DUPLICATE_VALUE,
        )
    specs[name] = spec


def resolve_forecasters(
    entries: Sequence[Any], search_directories: Sequence[Path]
) -> dict[str, PluginSpec]:
    specs: dict[str, PluginSpec] = {}
    for entry in entries:
        register_forecaster(specs, *resolve_forecaster(entry, search_directories))
    return specs
