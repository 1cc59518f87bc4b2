"""Trained models on disk: safetensors, with a JSON description. Nothing is unpickled."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.storage.output_directory import (
    read_file_prefix,
    replace_atomically,
    validate_output_file,
)

MODEL_VERSION = 2
_READABLE_VERSIONS = ("1", "2")
_MODEL_KEY = "edgesim_model"


def _is_saved_model(path: Path) -> bool:
    prefix = read_file_prefix(path)  # safetensors: an 8-byte length, then a JSON header.
    return prefix[8:9] == b"{" and f'"{_MODEL_KEY}":'.encode() in prefix


def validate_model_path(path: Path) -> None:
    """Raise `InputError` unless `path` is writable, and absent or a model that edgesim saved."""
    validate_output_file(path, _is_saved_model)


def save_model(path: Path, kind: str, arrays: Mapping[str, Array], description: Any) -> None:
    """Write `arrays` and the JSON-serialisable `description`, as a model of the plug-in `kind`."""
    validate_model_path(path)
    # The description is a tensor, because the header has a size limit.
    description_bytes = np.frombuffer(json.dumps(description).encode(), np.uint8)
    tensors = {name: np.array(values, order="C") for name, values in arrays.items()}
    header = {_MODEL_KEY: kind, "version": str(MODEL_VERSION)}
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(
            safetensors.numpy.save(tensors | {_MODEL_KEY: description_bytes}, header)
        )


def load_model(path: Path, kind: str) -> tuple[dict[str, Array], Any]:
    """Return the arrays and the description in `path`, which must be a model of `kind`."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            if header.get(_MODEL_KEY) != kind:
                found = (
                    f"a {header[_MODEL_KEY]} model" if _MODEL_KEY in header else "no edgesim model"
                )
                raise InputError(
                    f"{path} holds {found}. Use a file that {kind} saved.",
                    ErrorCode.UNSUPPORTED_FORMAT,
                )
            if header.get("version") not in _READABLE_VERSIONS:
                raise InputError(
                    f"{path} was saved by a newer edgesim. Upgrade edgesim to read it.",
                    ErrorCode.UNSUPPORTED_VERSION,
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{path} cannot be read as a saved model: {error}.", ErrorCode.UNREADABLE_FILE
        ) from None
    return arrays, json.loads(arrays.pop(_MODEL_KEY).tobytes())
