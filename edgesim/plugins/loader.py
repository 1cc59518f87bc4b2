"""Resolves a name, `file.py:Class`, `module:Class`, a class or an object to a `PluginSpec`."""

import copy
import functools
import importlib
import importlib.util
import inspect
import os
import sys
import traceback
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from edgesim.common.errors import ErrorCode, InputError, quote_value, suggest_choice
from edgesim.common.hashing import hash_text
from edgesim.config.numpy_values import convert_numpy
from edgesim.config.search_paths import locate_file
from edgesim.plugins import sources
from edgesim.plugins.api.base import Plugin
from edgesim.plugins.registry import BUILT_IN_POLICIES, RegistryEntry, find_installed_plugins

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
_POLICY_KEYS = ("name", "placement", "budget", "ttl", "admission", "copies", "forecaster", "pool")
_PLUGIN_CLASS_NAMES = (
    "edgesim.Predictor, EvictionPolicy, Placement, AdmissionPolicy, BitrateRule, Forecaster, "
    "WorkloadGenerator or Oracle"
)
_OPAQUE_STATE = object()  # Hashed by identity, so a hash that includes it is never reused later.


def describe_exception(error: BaseException) -> str:
    """Return `error` on one line, with the file and line of the plug-in that raised it."""
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not Path(frame.filename).is_relative_to(_PACKAGE_DIRECTORY)
        and "<frozen" not in frame.filename
    ]
    if not frames:
        return text
    last_frame = [frame for frame in frames if frame.filename == frames[0].filename][-1]
    return f"{text} ({Path(last_frame.filename).name}, line {last_frame.lineno})"


def _extend_import_path(directories: Sequence[Path]) -> None:
    # Appended, so that a user's file cannot shadow a library.
    sys.path.extend(
        {str(directory): None for directory in directories if str(directory) not in sys.path}
    )


def _execute_file(path: Path, source: bytes) -> types.ModuleType:
    # The module name is unique, because the file may be called predictors.py or random.py.
    spec = importlib.util.spec_from_file_location(f"_plugin_{hash_text(str(path)):x}", path)
    assert spec
    module = importlib.util.module_from_spec(spec)
    sys.modules[module.__name__] = module
    _extend_import_path([path.parent])
    exec(compile(source, path, "exec"), module.__dict__)  # noqa: S102
    return module


@dataclass(frozen=True)
class PluginSpec:
    """Everything that is needed to create a plug-in, in this process or in a worker.

    Attributes:
        label: The value of `use` that selects it in a scenario.
        settings: The keyword arguments of its constructor.
        target: "module:Class", a class or an object. None for a policy in the kernel.
        file: The file that defines it, if it was given as `file.py:Class`.
        source: The contents of `file`, read once, so that an edit cannot change later runs.
        search_directories: The directories in which to look for its module.
        sibling_keys: The other keys of its scenario entry, to suggest for an unknown setting.
        is_user_defined: Whether it is not built in.
        is_defined_by_source: Whether its source determines its behaviour. An object's does not.
        modules: The user's modules that it imports, which are also read once.
        data_files: The files that its settings or source refer to.
    """

    label: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    target: Any = None
    file: Path | None = None
    source: bytes = b""
    search_directories: Sequence[Path] = ()
    sibling_keys: Sequence[str] = _POLICY_KEYS
    is_user_defined: bool = False
    is_defined_by_source: bool = True
    modules: Mapping[str, sources.ModuleSource] = field(default_factory=dict)
    data_files: Sequence[Path] = ()

    @property
    def name(self) -> str:
        return self.label.rpartition(":")[2]

    def get_hash_parts(self) -> list[object]:
        """Return the values that determine the plug-in's behaviour, apart from its data files."""
        module_sources = {name: module.source for name, module in sorted(self.modules.items())}
        target = self.target if self.is_defined_by_source else [self.target, _OPAQUE_STATE]
        return [self.label, self.settings, target, self.source, module_sources]

    @property
    def device_name(self) -> str:
        """The `device` setting, or that attribute of a given class or object, or "cpu"."""
        return str(self.settings.get("device", getattr(self.target, "device", "cpu")))

    def load_target(self) -> Any:
        """Return the class or object. A file is executed again, which resets class attributes."""
        if not isinstance(self.target, str):
            return self.target
        module_name, _, attribute = self.target.rpartition(":")
        try:
            sources.register_sources(self.modules)
            if self.file:
                module = _execute_file(self.file, self.source)
            else:
                _extend_import_path(self.search_directories)
                module = importlib.import_module(module_name)
        except (Exception, SystemExit) as error:
            raise InputError(
                f"{module_name} cannot be loaded: {describe_exception(error)}",
                ErrorCode.INVALID_PLUGIN,
            ) from error
        try:
            return functools.reduce(getattr, attribute.split("."), module)
        except AttributeError:
            classes = [name for name, value in vars(module).items() if isinstance(value, type)]
            hint = suggest_choice(attribute, classes) if classes else "It defines no class."
            raise InputError(
                f"{module_name} has no attribute {attribute!r}. {hint}", ErrorCode.UNKNOWN_NAME
            ) from None

    def load_class(self) -> type:
        """Return the loaded class, or the class of the loaded object."""
        loaded = self.load_target()
        return loaded if isinstance(loaded, type) else type(loaded)

    def create_factory(self) -> Callable[[], Any]:
        loaded = self.load_target()
        if isinstance(loaded, type):
            return lambda: loaded(**copy.deepcopy(dict(self.settings)))
        return lambda: copy.deepcopy(loaded)

    def read_parameters(
        self, base_class: type[Plugin] = Plugin, expected: str = _PLUGIN_CLASS_NAMES
    ) -> Mapping[str, inspect.Parameter]:
        """Return the parameters of the constructor, or none for an object.

        Raises:
            InputError: The class is abstract, or does not extend `base_class`. `expected` completes
                the message "LABEL must extend ...".
        """
        loaded = self.load_target()
        plugin_class = loaded if isinstance(loaded, type) else type(loaded)
        if not issubclass(plugin_class, base_class):
            raise InputError(f"{self.label} must extend {expected}.", ErrorCode.INVALID_PLUGIN)
        if missing_methods := sorted(plugin_class.__abstractmethods__):
            raise InputError(
                f"{self.label} must define {' and '.join(missing_methods)}.",
                ErrorCode.INVALID_PLUGIN,
            )
        return inspect.signature(plugin_class).parameters if loaded is plugin_class else {}

    def create_validated_instance(self) -> Plugin:
        """Return an instance, or raise `InputError` if the class or a setting is invalid."""
        parameters = self.read_parameters()
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            validate_setting_names(self, list(parameters))
        try:
            plugin: Plugin = self.create_factory()()
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(
                f"{self.label} cannot be created: {describe_exception(error)}",
                ErrorCode.INVALID_PLUGIN,
            ) from error
        return plugin


def validate_setting_names(spec: PluginSpec, known_names: Sequence[str]) -> None:
    for setting in spec.settings:
        if setting not in known_names:
            hint = suggest_choice(setting, [*known_names, *spec.sibling_keys])
            raise InputError(
                f"{spec.label} has no setting {quote_value(setting)}. {hint}",
                ErrorCode.UNKNOWN_KEY,
                key=setting,
            )


def _attach_object_inputs(spec: PluginSpec) -> PluginSpec:
    """Return `spec`, whose target is a user's class or object, with its data files."""
    file_name = getattr(sys.modules.get(getattr(spec.target, "__module__", "")), "__file__", None)
    files = [Path(file_name)] if file_name and os.path.isfile(file_name) else []
    files = [file for file in files if not sources.is_library_file(file)]
    source_texts, directories = (
        [file.read_bytes() for file in files],
        [file.parent for file in files],
    )
    data_files = sources.find_referenced_files(source_texts, spec.settings, directories)
    return replace(spec, is_user_defined=True, is_defined_by_source=False, data_files=data_files)


def _attach_source_inputs(spec: PluginSpec, module_name: str = "") -> PluginSpec:
    """Return `spec` with its modules and data files. `module_name` is empty if it has a file."""
    if module_name.partition(".")[0] == "edgesim":
        return spec
    directories = [spec.file.parent] if spec.file else spec.search_directories
    modules = sources.collect_imported_modules(spec.source, module_name, directories)
    user_modules = [each for each in modules.values() if not sources.is_library_file(each.path)]
    if (user_modules or module_name == "__main__") and sources.was_imported_by_user(module_name):
        return _attach_object_inputs(replace(spec, target=spec.load_target()))
    source_texts = [spec.source, *(each.source for each in user_modules)]
    data_files = sources.find_referenced_files(
        source_texts, spec.settings, [*directories, *{each.path.parent for each in user_modules}]
    )
    return replace(spec, is_user_defined=True, modules=modules, data_files=data_files)


def resolve_plugin(
    use: Any,
    settings: Mapping[str, Any],
    search_directories: Sequence[Path],
    built_ins: Mapping[str, RegistryEntry] = BUILT_IN_POLICIES,
) -> PluginSpec:
    """Return the spec that `use` selects, looking names up in `built_ins` and entry points."""
    if not isinstance(use, str):
        if use is None or isinstance(use, int | float | list):
            raise InputError(
                f"{quote_value(use)} is not a plug-in. Use a name or file.py:Class.",
                ErrorCode.INVALID_VALUE,
            )
        plugin_class = use if isinstance(use, type) else type(use)
        return _attach_object_inputs(
            PluginSpec(f"{plugin_class.__module__}:{plugin_class.__name__}", settings, use)
        )
    module_name, colon, class_name = use.rpartition(":")
    if colon and module_name.endswith(".py"):
        file = locate_file(module_name, search_directories)
        try:
            return _attach_source_inputs(
                PluginSpec(f"{file}:{class_name}", settings, use, file, file.read_bytes())
            )
        except OSError as error:
            raise InputError(
                f"{file} cannot be read: {error.strerror}.", ErrorCode.UNREADABLE_FILE
            ) from None
    if colon:
        return _attach_source_inputs(
            PluginSpec(use, settings, use, search_directories=search_directories), module_name
        )
    if use.lower() in built_ins:
        return PluginSpec(use.lower(), convert_numpy(settings), built_ins[use.lower()].target)
    if use in (installed_plugins := find_installed_plugins()):
        target = str(installed_plugins[use].target)
        return _attach_source_inputs(PluginSpec(use, settings, target), target.partition(":")[0])
    hint = suggest_choice(use, [*built_ins, *installed_plugins])
    raise InputError(
        f"unknown plug-in {quote_value(use)}. {hint} For your own class, use file.py:Class.",
        ErrorCode.UNKNOWN_NAME,
    )
