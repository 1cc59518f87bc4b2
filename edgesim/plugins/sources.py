"""Finds the modules that a user's plug-in imports, and the files that it refers to."""

import ast
import functools
import importlib.abc
import importlib.util
import os
import site
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any, NamedTuple

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# In a checkout, edgesim.predictors is a sibling of the package.
PACKAGE_DIRECTORIES = (_PACKAGE_DIRECTORY, Path(sys.modules["edgesim"].__path__[-1], "predictors"))
_LIBRARY_DIRECTORIES = (
    *PACKAGE_DIRECTORIES,
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
    *map(Path, (*site.getsitepackages(), site.getusersitepackages())),
)
_MAX_PATH_LENGTH = 1000


class ModuleSource(NamedTuple):
    path: Path
    source: bytes
    is_local: bool  # In the plug-in's directory, so sent to workers and executed for each run.


def is_library_file(path: Path) -> bool:
    """Return whether `path` is part of Python, of an installed library or of edgesim."""
    return any(path.is_relative_to(directory) for directory in _LIBRARY_DIRECTORIES)


class _SourceReferences(NamedTuple):
    imports: list[str]  # Top-level names.
    strings: list[str]


@functools.lru_cache(256)
def _parse_references(source: bytes) -> _SourceReferences:
    references = _SourceReferences([], [])
    try:
        tree = ast.parse(source)
    except SyntaxError, ValueError:  # Executing the source reports the error.
        return references
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                references.imports.extend(alias.name.partition(".")[0] for alias in names)
            case ast.ImportFrom(str(name), level=0):
                references.imports.append(name.partition(".")[0])
            case ast.Call(function, [ast.Constant(str(name)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    references.imports.append(name.partition(".")[0])
            case ast.Constant(str(text)):
                references.strings.append(text)
    return references


def _read_source(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""  # A namespace package has no __init__.py.


# Python imports a module once, so a later edit changes nothing in this process.
_read_source_once = functools.cache(_read_source)


def _iterate_module_files(spec: ModuleSpec) -> Iterator[tuple[str, Path]]:
    """Yield the name and path of the module `spec`, or of every module in that package."""
    if spec.submodule_search_locations is None and str(spec.origin).endswith(".py"):
        yield spec.name, Path(str(spec.origin)).absolute()
    for directory in spec.submodule_search_locations or ():
        root = Path(directory).absolute()
        files = {*root.rglob("*.py")}
        packages = {
            parent for file in files for parent in file.parents if parent.is_relative_to(root)
        }
        for path in sorted(files | {package / "__init__.py" for package in packages}):
            parts = path.relative_to(root).with_suffix("").parts
            yield ".".join((spec.name, *parts)).removesuffix(".__init__"), path


def collect_imported_modules(
    source: bytes, module_name: str, directories: Sequence[Path]
) -> dict[str, ModuleSource]:
    """Return the non-library modules that `source` or `module_name` imports, transitively."""
    module_name, local_directories = (
        module_name.partition(".")[0],
        {str(directory) for directory in directories},
    )
    import_path = [
        entry for entry in map(os.path.abspath, sys.path) if entry not in local_directories
    ]
    modules: dict[str, ModuleSource] = {}
    pending_names, seen = (
        [module_name, *_parse_references(source).imports],
        {"", "edgesim", "__main__"},
    )
    while pending_names:
        name = pending_names.pop()
        if name in seen or name in sys.stdlib_module_names:
            continue
        seen.add(name)
        path_spec = PathFinder.find_spec(name, import_path)
        locations = (
            [path_spec.origin]
            if path_spec and path_spec.origin
            else path_spec and path_spec.submodule_search_locations
        )
        is_library = any(is_library_file(Path(location)) for location in locations or ())
        if is_library and name != module_name:
            continue
        local_spec = None if is_library else PathFinder.find_spec(name, [*map(str, directories)])
        for qualified_name, path in (
            _iterate_module_files(spec) if (spec := local_spec or path_spec) else ()
        ):
            code = _read_source(path) if local_spec else _read_source_once(path)
            modules[qualified_name] = ModuleSource(path, code, bool(local_spec))
            if not is_library:  # Parsing all of a large library would take seconds.
                pending_names += _parse_references(code).imports
    return modules


def _iterate_strings(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _iterate_strings(item)
    elif isinstance(value, str | Path):
        yield str(value)


def find_referenced_files(
    sources: Iterable[bytes], settings: Mapping[str, Any], directories: Sequence[Path]
) -> tuple[Path, ...]:
    """Return the existing files that strings in `settings` or `sources` name.

    Paths are relative to `directories` or to the working directory.
    """
    setting_strings = set(_iterate_strings(settings))
    string_literals = {text for source in sources for text in _parse_references(source).strings}
    names = [
        name
        for name in setting_strings | string_literals
        if 0 < len(name) < _MAX_PATH_LENGTH and name.isprintable()
    ]

    def find_paths(roots: Iterable[Path]) -> list[tuple[str, Path]]:
        # Few strings name a file, so only those become a `Path`, which is slow to build.
        return [
            (name, root / name)
            for root in roots
            for name in names
            if os.access(os.path.join(root, name), os.F_OK)
        ]

    paths = find_paths([*directories, Path.cwd()])
    # A directory can be a separate literal, as in `here / "data" / "weights.csv"`.
    subdirectories = [(name, path) for name, path in paths if name.strip("./") and path.is_dir()]
    paths += find_paths(path for _, path in subdirectories)
    files = {path for _, path in paths if path.is_file()}
    files |= {
        file
        for name, directory in subdirectories
        if name in setting_strings
        for file in directory.iterdir()
        if file.is_file()
    }
    return tuple(sorted({Path(os.path.abspath(file)) for file in files}))


class _SnapshotImporter(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports modules from the source that was read when the experiment began."""

    def __init__(self) -> None:
        self.pending_modules: dict[str, ModuleSource] = {}

    def find_spec(self, name: str, _path: Any, _target: Any = None) -> ModuleSpec | None:
        if name not in self.pending_modules:
            return None
        path = self.pending_modules[name].path
        package_locations = [str(path.parent)] if path.name == "__init__.py" else None
        loader: Any = self
        return importlib.util.spec_from_file_location(
            name, path, loader=loader, submodule_search_locations=package_locations
        )

    def exec_module(self, module: types.ModuleType) -> None:
        path, source, _ = self.pending_modules.pop(module.__name__)
        exec(compile(source, path, "exec"), module.__dict__)  # noqa: S102


_IMPORTER = _SnapshotImporter()


def was_imported_by_user(name: str) -> bool:
    """Return whether the user imported module `name`, whose state may then differ from its file."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    return name in sys.modules and getattr(spec, "loader", None) is not _IMPORTER


def register_sources(modules: Mapping[str, ModuleSource]) -> None:
    """Make the next import of each local module in `modules` execute its recorded source."""
    local_modules = {name: module for name, module in modules.items() if module.is_local}
    if local_modules and _IMPORTER not in sys.meta_path:
        sys.meta_path.insert(0, _IMPORTER)
    for name in local_modules:
        sys.modules.pop(name, None)
    _IMPORTER.pending_modules |= local_modules
