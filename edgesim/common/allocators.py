"""Returns memory that the allocators retain to the operating system."""

import ctypes
import platform

import pyarrow as pa


def release_free_memory() -> None:
    """Call it after a phase with many temporary arrays, whose memory later phases do not reuse.

    glibc has an arena for each thread, and by itself shrinks an arena only from its end.
    """
    pa.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
