"""Large arrays in one file, which all local workers map into the same physical memory.

The file has no name, so the operating system removes it however the processes end.
"""

import mmap
import os
import sys
import tempfile
from multiprocessing import reduction
from typing import Any, Literal, NamedTuple

lazy import numpy as np

lazy from edgesim.common.file_arrays import FileArray

if sys.platform == "win32":
    import _winapi
    import msvcrt


class ArrayLocation(NamedTuple):
    """The position and layout of an array in a `SharedArrayFile`."""

    offset: int
    shape: tuple[int, ...]
    dtype: Any
    order: Literal["C", "F"]

    def map_array(self, descriptor: int) -> Any:
        """Map the array copy-on-write, because Numba would recompile for a read-only array."""
        size_bytes = int(np.prod(self.shape)) * self.dtype.itemsize
        buffer = mmap.mmap(descriptor, size_bytes, access=mmap.ACCESS_COPY, offset=self.offset)
        return np.ndarray(self.shape, self.dtype, buffer, order=self.order)


class _SharedDescriptor(NamedTuple):
    """Passed to a process on this machine, it arrives as a duplicate of the file descriptor."""

    descriptor: int

    def __reduce__(self) -> tuple[Any, ...]:
        if sys.platform == "win32":
            handle = msvcrt.get_osfhandle(self.descriptor)
            return _detach_descriptor, (reduction.DupHandle(handle, _winapi.FILE_GENERIC_READ),)
        return _detach_descriptor, (reduction.DupFd(self.descriptor),)


class _SharedFileArray(NamedTuple):
    """Passed to a process on this machine, it arrives as a `FileArray` of the same file."""

    array: Any

    def __reduce__(self) -> tuple[Any, ...]:
        descriptor = _SharedDescriptor(self.array.file.fileno())
        return _open_file_array, (descriptor, self.array.dtype, len(self.array))


class SharedArrayFile:
    """The writer of the shared file. Passed to a new process, it arrives as a file descriptor."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        # Keyed by id. Each entry references its array, so that the id is not reused.
        self._entries: dict[int, tuple[Any, Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _SharedDescriptor(self._file.fileno()).__reduce__()

    def close(self) -> None:
        self._file.close()

    def share_array(self, array: Any) -> Any:
        """Return what a worker needs to open `array`, or `array` itself if it cannot be written."""
        if id(array) not in self._entries:
            location = array if array.dtype.hasobject else self._write_array(array)
            self._entries[id(array)] = array, location
        return self._entries[id(array)][1]

    def _write_array(self, array: Any) -> Any:
        if isinstance(array, FileArray):  # It is already in a file.
            return _SharedFileArray(array)
        end_offset = self._file.seek(0, os.SEEK_END)
        offset = self._file.seek(end_offset + -end_offset % mmap.ALLOCATIONGRANULARITY)
        try:
            (array.T if array.flags.fnc else array).tofile(self._file)
        except OSError:  # The disk is full.
            return array
        return ArrayLocation(offset, array.shape, array.dtype, "F" if array.flags.fnc else "C")


def _detach_descriptor(duplicate: Any) -> int:
    descriptor: int = duplicate.detach()
    if sys.platform == "win32":
        descriptor = msvcrt.open_osfhandle(descriptor, os.O_RDONLY)
    return descriptor


def _open_file_array(descriptor: int, dtype: Any, length: int) -> FileArray:
    return FileArray(os.fdopen(descriptor, "rb", buffering=0), dtype, length)
