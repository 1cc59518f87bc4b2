"""Pickling that keeps large arrays out of the payload, so that a worker receives each once."""

import io
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.file_arrays import FileArray

_MIN_SHARED_ARRAY_BYTES = 1 << 16


class SerializedObject(NamedTuple):
    payload: bytes
    arrays: dict[int, Any]  # Keyed by id, so a caller that keeps a key must keep its array too.
    paths: set[Path]  # The absolute paths that the object contains.


def serialize(value: object) -> SerializedObject:
    """Pickle `value`, with classes from `__main__` by value and large arrays by reference."""
    buffer = io.BytesIO()
    arrays: dict[int, Any] = {}
    paths: set[Path] = set()

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, member: object) -> int | str | None:
            is_large_array = type(member) is np.ndarray and member.nbytes >= _MIN_SHARED_ARRAY_BYTES
            if is_large_array or type(member) is FileArray:
                arrays[id(member)] = member
                return id(member)
            if isinstance(member, Path) and member.is_absolute():
                paths.add(member)
                return str(member)
            return None

    try:
        Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(value)
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"A plug-in that was passed from Python cannot be pickled for a worker: {error}. "
            "Specify it as file.py:Class, or use jobs=1.",
            ErrorCode.INVALID_PLUGIN,
        ) from None
    return SerializedObject(buffer.getvalue(), arrays, paths)


def deserialize(
    payload: bytes, arrays: Mapping[int, Any], map_path: Callable[[str], Path] = Path
) -> Any:
    """Invert `serialize`. `map_path` converts each of the sender's paths to a local path."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, reference: int | str) -> Any:
            return map_path(reference) if isinstance(reference, str) else arrays[reference]

    return Unpickler(io.BytesIO(payload)).load()
