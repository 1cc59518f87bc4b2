"""Hashes of settings and inputs, which identify equal computations."""

import dataclasses
import datetime
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel

from edgesim.common.hashing import hash_file
from edgesim.config.search_paths import list_dataset_files
from edgesim.plugins.loader import PluginSpec
lazy from edgesim.readers.tables.reader import hash_inputs

_BUILT_IN_SCALAR_TYPES = (str, int, float, bool, type(None))
_SCALAR_TYPES = (*_BUILT_IN_SCALAR_TYPES, np.generic, datetime.date, datetime.timedelta)


class Fingerprint(NamedTuple):
    digest: str
    # False if it depends on an object's id or a file's name, and is valid only in this process.
    is_persistent: bool


class Fingerprinter:
    """Hashes nested scalars, containers, scenario sections, arrays, files and plug-in specs.

    Unless `hashes_contents`, files are identified by path, and arrays and DataFrames by id.
    """

    def __init__(self, *, hashes_contents: bool) -> None:
        self._hashes_contents = hashes_contents
        # Keyed by id. Each entry references its object, so that the id is not reused.
        self._objects: dict[int, tuple[object, str]] = {}
        self.file_hashes: dict[str, str] = {}  # By path. Callers may add known hashes.

    def __call__(self, *values: Any) -> Fingerprint:
        parts = list(self._generate_parts(values))
        text = "\0".join(part for part in parts if part is not None)
        return Fingerprint(hashlib.sha256(text.encode()).hexdigest(), None not in parts)

    def _hash_path(self, path: Path) -> str:
        if str(path) not in self.file_hashes:
            child_files = (
                list_dataset_files(path) or sorted(filter(Path.is_file, path.iterdir()))
                if path.is_dir()
                else []
            )
            digest = hash_file(path) if path.is_file() else self(child_files).digest
            self.file_hashes[str(path)] = digest
        return self.file_hashes[str(path)]

    def _hash_data(self, data: pd.DataFrame | np.ndarray[Any, Any]) -> str:
        if id(data) not in self._objects:
            if isinstance(data, pd.DataFrame):
                text = f"{hash_inputs(data, '')} {data.dtypes.tolist()} {data.index.names}"
            else:
                text = f"{hashlib.sha256(data.tobytes()).hexdigest()} {data.dtype} {data.shape}"
            self._objects[id(data)] = data, text
        return self._objects[id(data)][1]

    def _generate_parts(self, value: Any) -> Iterator[str | None]:
        """Yield the strings to hash, and None for each part that is not persistent."""
        is_array = isinstance(value, np.ndarray) and not value.dtype.hasobject
        if isinstance(value, bytes):
            yield hashlib.sha256(value).hexdigest()
        elif isinstance(value, _SCALAR_TYPES):
            yield repr(value)
        elif isinstance(value, Path):
            yield repr(value)
            yield self._hash_path(value) if self._hashes_contents else None
        elif self._hashes_contents and (is_array or isinstance(value, pd.DataFrame)):
            yield self._hash_data(value)
        elif (members := _get_members(value)) is not None:
            yield f"{type(value).__name__} of {len(members)}"
            for member in members:
                if type(member) in _BUILT_IN_SCALAR_TYPES:  # Most are, and need no generator.
                    yield repr(member)
                else:
                    yield from self._generate_parts(member)
        else:
            self._objects.setdefault(id(value), (value, ""))
            yield from (f"object {id(value)}", None)


def _get_members(value: Any) -> list[Any] | None:
    """Return the members of a container, or None for an object whose state is opaque."""
    if isinstance(value, PluginSpec):
        return value.get_hash_parts()
    if isinstance(value, Mapping):
        return [*value, *value.values()]
    if isinstance(value, list | tuple):
        return list(value)
    if type(value).__module__.startswith("edgesim."):
        if isinstance(value, BaseModel):
            return [member for field in value for member in field]
        if dataclasses.is_dataclass(value) and "predictors" not in type(value).__module__:
            return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return None
