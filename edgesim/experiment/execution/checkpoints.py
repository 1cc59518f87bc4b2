"""Finished runs and forecasts on disk, so that an interrupted experiment need not repeat them.

A checkpoint is named by the digest of everything that the run or the forecast depends on. It is a
Zstandard frame of a JSON header line and then the bytes of each array. Up to version 3 it was a zip
file, which takes several times as long to write. Nothing is unpickled. A run's request log is a
directory beside it.
"""

import ast
import contextlib
import functools
import json
import math
import shutil
import zipfile
from collections.abc import Iterable
from compression import zstd
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from edgesim.common.diagnostics import Diagnostic, DiagnosticCode
from edgesim.common.hashing import hash_file
from edgesim.common.storage.locks import explain_write_errors
from edgesim.experiment.execution.tasks import AnyResult
from edgesim.experiment.run_result import RunResult

DIRECTORY_NAME = ".edgesim-runs"
FORMAT_VERSION = 4
_ZIP_HEADER_NAME = "outcome.json"
_COMPRESSION_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}

type _FileVersion = tuple[int, int]  # The modification time in nanoseconds, and the size in bytes.


def _migrate_checkpoint(header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Convert a checkpoint of version 1 or 2 in place. Version 1 has no link or cache arrays."""
    values = header["values"]
    if header["version"] == 1:
        header["files"] = values.pop("files_read")
        arrays["backhaul_rates"] = arrays.pop("busy_hours")
    values["metrics"] = values.pop("figures")
    values["diagnostics"] = [(DiagnosticCode.SAVED_NOTE, text) for text in values.pop("cautions")]


def _read_zip_file(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the header and the arrays of a checkpoint of version 1 to 3, migrated."""
    with zipfile.ZipFile(path) as archive:
        header = json.loads(archive.read(_ZIP_HEADER_NAME))
        arrays = {
            name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
            for name in archive.namelist()
            if name != _ZIP_HEADER_NAME
        }
    if header["version"] in (1, 2):
        _migrate_checkpoint(header, arrays)
    if header["version"] <= 3:
        header["version"] = FORMAT_VERSION
    return header, arrays


@functools.cache
def _format_dtype(dtype: np.dtype[Any]) -> str:
    return repr(np.lib.format.dtype_to_descr(dtype))


@functools.cache
def _parse_dtype(text: str) -> np.dtype[Any]:
    return np.lib.format.descr_to_dtype(ast.literal_eval(text))


def _read_file(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the header and the arrays of a checkpoint."""
    data = path.read_bytes()
    if data.startswith(b"PK"):
        return _read_zip_file(path)
    data = zstd.decompress(data)
    offset = data.index(b"\n") + 1
    header, arrays = json.loads(data[:offset]), {}
    for name, (dtype_text, shape) in header["arrays"].items():
        array = np.frombuffer(data, _parse_dtype(dtype_text), math.prod(shape), offset)
        arrays[name], offset = array.reshape(shape).copy(), offset + array.nbytes
    return header, arrays


class CheckpointStore:
    """The checkpoints in one output directory.

    Each is stored with the hashes of the data files that the run's plug-ins name.
    """

    def __init__(self, output_directory: Path) -> None:
        self._directory = output_directory.absolute() / DIRECTORY_NAME
        self._first_seen_files: dict[Path, tuple[_FileVersion, str]] = {}

    def _get_path(self, digest: str) -> Path:
        return self._directory / f"{digest}.run"

    def get_log_directory(self, digest: str) -> Path:
        return self._directory / f"{digest}.log"

    def move_log(self, digest: str, source: Path) -> None:
        """Replace the result and the log under `digest` with the log in the directory `source`."""
        self.remove_result(digest)
        with explain_write_errors(self._directory):
            self._directory.mkdir(parents=True, exist_ok=True)
            shutil.move(source, self.get_log_directory(digest))

    def hash_data_files(self, paths: Iterable[Path]) -> dict[str, str]:
        """Return the hash of each readable file in `paths` that is unchanged since its first use.

        Each file is read once. One that changes afterwards is assumed to be a plug-in's output.
        """
        hashes = {}
        for path in paths:
            with contextlib.suppress(OSError):
                status = path.stat()
                version = status.st_mtime_ns, status.st_size
                if path not in self._first_seen_files:
                    self._first_seen_files[path] = version, hash_file(path)
                first_version, digest = self._first_seen_files[path]
                if version == first_version:
                    hashes[str(path)] = digest
        return hashes

    def read_result(
        self, digest: str, file_hashes: dict[str, str], result_type: type[AnyResult] = RunResult
    ) -> AnyResult | None:
        """Return the result that is stored under `digest`.

        Returns None if it is missing, corrupt or of a later version, or if it was stored with a
        different hash for a file in `file_hashes`.
        """
        try:
            header, arrays = _read_file(self._get_path(digest))
            if (header["version"], header["digest"]) != (FORMAT_VERSION, digest):
                return None
            if any(file_hashes.get(name, old) != old for name, old in header["files"].items()):
                return None
            values = header["values"] | arrays
            values["diagnostics"] = [
                Diagnostic(DiagnosticCode(code), *texts) for code, *texts in values["diagnostics"]
            ]
            return result_type(**values)
        except Exception:  # Whatever the defect is, the run can be repeated.
            return None

    def write_result(self, digest: str, result: AnyResult, file_hashes: dict[str, str]) -> None:
        """Store `result` under `digest`.

        It is written in place, so a kill leaves no temporary file. A truncated file is not read.
        """
        values = {field.name: getattr(result, field.name) for field in fields(result)}
        arrays = {name: values.pop(name) for name in [*values] if type(values[name]) is np.ndarray}
        header = {
            "version": FORMAT_VERSION,
            "digest": digest,
            "files": file_hashes,
            "values": values,
            "arrays": {
                name: (_format_dtype(each.dtype), each.shape) for name, each in arrays.items()
            },
        }
        header_line = f"{json.dumps(header, default=float)}\n".encode()
        data = b"".join([header_line, *(array.tobytes() for array in arrays.values())])
        with explain_write_errors(self._directory):
            self._directory.mkdir(parents=True, exist_ok=True)
            self._get_path(digest).write_bytes(zstd.compress(data, options=_COMPRESSION_OPTIONS))

    def remove_result(self, digest: str) -> None:
        with explain_write_errors(self._directory):
            self._get_path(digest).unlink(missing_ok=True)
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(self.get_log_directory(digest))
