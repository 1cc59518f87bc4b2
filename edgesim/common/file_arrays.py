"""One-dimensional arrays in temporary files, which use no memory until a slice is read.

A file has no name, so the operating system removes it however the processes end.
"""

import functools
import mmap
import os
import tempfile
import weakref
from pathlib import Path
from typing import IO, Any

import numpy as np
lazy import psutil

from edgesim.common.arrays import Array

_MEMORY_FILE_SYSTEMS = ("tmpfs", "ramfs")
_DISK_DIRECTORY = "/var/tmp"  # By convention on a disk, even where /tmp is not.


def _is_in_memory(directory: str) -> bool:
    path = Path(directory).resolve()
    file_systems = {
        mount.mountpoint: mount.fstype
        for mount in psutil.disk_partitions(all=True)
        if path.is_relative_to(mount.mountpoint)
    }
    return file_systems.get(max(file_systems, key=len, default="")) in _MEMORY_FILE_SYSTEMS


@functools.cache
def select_disk_directory(temporary_directory: str) -> str:
    """Return `temporary_directory`, or /var/tmp if only that is on a disk."""
    for directory in (temporary_directory, _DISK_DIRECTORY):
        if os.access(directory, os.W_OK) and not _is_in_memory(directory):
            return directory
    return temporary_directory


class FileArray:
    """The first `length` values of `file`, which it closes when it is garbage collected."""

    def __init__(self, file: IO[bytes], dtype: np.dtype[Any], length: int = 0) -> None:
        self.file, self.dtype, self._length = file, dtype, length
        weakref.finalize(self, file.close)

    @classmethod
    def create_temporary(cls, dtype: np.dtype[Any]) -> FileArray:
        directory = select_disk_directory(tempfile.gettempdir())
        return cls(tempfile.TemporaryFile(buffering=0, dir=directory), dtype)

    def __len__(self) -> int:
        return self._length

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the values, since the receiver may be on another machine."""
        return np.asarray, (self[:],)

    def __getitem__(self, rows: slice) -> Array:
        """Return a copy of consecutive `rows`. Other processes may read at the same time."""
        start, stop, _ = rows.indices(self._length)
        if stop <= start:
            return np.empty(0, self.dtype)
        start_byte, stop_byte = start * self.dtype.itemsize, stop * self.dtype.itemsize
        offset = start_byte - start_byte % mmap.ALLOCATIONGRANULARITY
        with mmap.mmap(
            self.file.fileno(), stop_byte - offset, access=mmap.ACCESS_READ, offset=offset
        ) as window:
            return np.frombuffer(window, self.dtype, offset=start_byte - offset).copy()

    def extend(self, values: Array) -> None:
        """Append `values`. After an `OSError`, the earlier values can still be read."""
        # `tofile` would not report a failure in the last bytes, which it buffers.
        data = np.ascontiguousarray(values, self.dtype).view(np.uint8).data
        while data:
            data = data[self.file.write(data) :]
        self._length += len(values)
