"""Numba compilation with a disk cache that processes share, and that may be unwritable."""

import contextlib
import functools
import hashlib
import logging
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import numba.cpython.hashing  # It defines symbols that cached code may use.
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
lazy import filelock

lock_timeout_s = -1  # For a function that another process is compiling. -1 is no timeout.


class _CacheFiles(IndexDataCacheFile):  # type: ignore[misc]
    """A file for each signature, without Numba's index, so that reading needs no lock.

    Its first line identifies the source. A write replaces the file atomically.
    """

    def __init__(self, directory: str, base_name: str, source_stamp: object) -> None:
        self._base_path = Path(directory, base_name)
        self._header = f"{_hash_text((numba.__version__, source_stamp))}\n".encode()

    def get_path(self, key: Any) -> str:
        return f"{self._base_path}.{_hash_text(key)}.nbc"

    def read_file(self, key: Any, byte_count: int = -1) -> bytes:
        """Return the start of the data for `key`, which is empty if it is missing or stale."""
        with contextlib.suppress(OSError), open(self.get_path(key), "rb") as file:
            if file.readline() == self._header:
                return file.read(byte_count)
        return b""

    def load(self, key: Any) -> Any:
        data = self.read_file(key)
        stored_key, value = pickle.loads(data) if data else (None, None)  # noqa: S301
        return value if stored_key == key else None

    def save(self, key: Any, data: Any) -> None:
        with self._open_for_write(self.get_path(key)) as file:
            file.write(self._header + self._dump((key, data)))


def _hash_text(value: object) -> str:
    return hashlib.sha256(str(value).encode()).hexdigest()[:16]


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """Numba's function cache, except that a failed write (a full disk) is not an error."""

    def __init__(self, function: Callable[..., Any], source_hash: str | None) -> None:
        super().__init__(function)
        source_stamp = source_hash or self._impl.locator.get_source_stamp()
        self._cache_file = _CacheFiles(self.cache_path, self._impl.filename_base, source_stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # The inherited method also imports all that Numba can compile, which takes far longer.
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError:
            _warn_uncached()

    def _get_key(self, signature: Any) -> Any:
        return self._index_key(signature, cpu_target.target_context.codegen())

    def has_signature(self, signature: Any) -> bool:
        return bool(self._cache_file.read_file(self._get_key(signature), 1))

    def lock_signature(self, signature: Any) -> contextlib.AbstractContextManager[Any]:
        """Wait for any other process that compiles `signature`, and return the acquired lock."""
        path = f"{self._cache_file.get_path(self._get_key(signature))}.lock"
        try:
            return filelock.FileLock(path).acquire(lock_timeout_s)
        except filelock.Timeout:
            raise
        except OSError:  # The disk is full.
            return contextlib.nullcontext()


@functools.cache
def _warn_uncached() -> None:
    logging.getLogger("edgesim").warning(
        "Numba cannot write its cache, so every process compiles again, which takes up to a "
        "minute. Set NUMBA_CACHE_DIR to a writable directory."
    )


def _get_package(module_name: str) -> str:
    """Return the package of a module: `edgesim.kernel`, or `edgesim.predictors.auto`."""
    depth = 3 if module_name.startswith("edgesim.predictors.") else 2
    return ".".join(module_name.split(".")[:depth])


@functools.cache
def _announce_compilation(package: str) -> None:
    """Print a line on the process's standard error, which workers share with their parent."""
    if package.startswith("edgesim.") and sys.__stderr__:
        prefix = (
            "\r\x1b[K" if sys.__stderr__.isatty() and os.name == "posix" else ""
        )  # Erases a bar.
        message = f"Compiling {package} on first use. Later runs reuse the code."
        print(prefix + message, file=sys.__stderr__, flush=True)


def compile_cached[F: Callable[..., Any]](
    function: F, source_hash: str | None = None, **options: Any
) -> F:
    """Return `numba.njit(**options)(function)`, cached on disk if a cache directory is writable.

    Numba invalidates the cache only when the file of `function` changes. If `function` calls
    into other files, pass a hash of all of them as `source_hash`.
    """
    dispatcher: Any = numba.njit(no_cfunc_wrapper=True, **options)(function)
    compile_signature = dispatcher.compile

    @functools.cache  # Not on import, since finding a directory writes a file to it.
    def open_cache() -> _OptionalCache | None:
        try:
            dispatcher._cache = cache = _OptionalCache(function, source_hash)
        except RuntimeError:  # Numba found no writable cache directory.
            _warn_uncached()
            return None
        return cache

    def compile_once(signature: Any) -> Any:
        # Numba's lock comes first, or two threads could wait for each other's lock.
        with global_compiler_lock, contextlib.ExitStack() as stack:
            if (cache := open_cache()) and not cache.has_signature(signature):
                _announce_compilation(_get_package(function.__module__))
                stack.enter_context(cache.lock_signature(signature))
            return compile_signature(signature)

    dispatcher.compile, dispatcher.open_cache = compile_once, open_cache
    return cast("F", dispatcher)


def is_missing_from_cache(dispatcher: Any, signature: Any) -> bool:
    """Return whether a result of `compile_cached` has a disk cache, and it lacks `signature`."""
    cache = dispatcher.open_cache()
    return bool(cache and not cache.has_signature(signature))
