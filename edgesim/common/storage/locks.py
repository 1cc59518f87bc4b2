"""Locks on output paths, and temporary directories that are removed even after a kill.

The operating system releases these locks when their process ends, so none can go stale.
"""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

lazy import filelock

from edgesim.common.errors import ErrorCode, InputError

_LOCK_NAME = ".edgesim.lock"
_LOCK_TIMEOUT_S = 0.2
_TEMPORARY_PREFIX = ".edgesim-tmp-"


@contextlib.contextmanager
def explain_write_errors(path: Path) -> Iterator[None]:
    """Raise an `OSError` in the block as an `InputError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {path}: {error.strerror or error}. Choose another output path.",
            ErrorCode.UNWRITABLE_OUTPUT,
        ) from None


def validate_writable(directory: Path) -> None:
    existing_path = next(
        path for path in (directory, *directory.absolute().parents) if path.exists()
    )
    if not existing_path.is_dir():
        raise InputError(
            f"{existing_path} is a file, not a directory. Choose another output path.",
            ErrorCode.UNWRITABLE_OUTPUT,
        )
    tempfile.TemporaryFile(dir=existing_path).close()


def lock_directory(directory: Path | None) -> AbstractContextManager[None]:
    """Reserve `directory` for this thread, or raise `InputError` if another holds it.

    The lock is reentrant. None locks nothing.
    """
    if directory is None:
        return contextlib.nullcontext()
    return _hold_lock(directory, directory, _LOCK_NAME)


def lock_file(path: Path) -> AbstractContextManager[None]:
    """Like `lock_directory`, for the single output file `path`."""
    return _hold_lock(path, path.parent, f".{path.name}{_LOCK_NAME}")


@contextlib.contextmanager
def _hold_lock(output: Path, directory: Path, lock_name: str) -> Iterator[None]:
    """On exit, remove the lock file, and any directory that was created only to hold it."""
    with explain_write_errors(output):
        validate_writable(directory)
        directory = directory.resolve()
        created_directories = [
            path for path in (directory, *directory.parents) if not path.exists()
        ]
        directory.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(directory / lock_name, _LOCK_TIMEOUT_S, is_singleton=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"{output} is locked: another edgesim command is writing to it. "
                "Wait for it to finish, or choose another output path.",
                ErrorCode.OUTPUT_CONFLICT,
            ) from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            if lock.lock_counter == 1:
                (directory / lock_name).unlink()
            for path in created_directories:
                path.rmdir()
        lock.release()


def remove_abandoned_directories(parent: Path) -> None:
    """Remove the directories of `create_temporary_directory` whose process was killed."""
    for root in parent.glob(f"{_TEMPORARY_PREFIX}*"):
        # `files` is created after the lock is acquired. A held lock raises Timeout, an OSError.
        with contextlib.suppress(OSError):
            if not root.is_symlink() and (root / "files").is_dir():
                with filelock.FileLock(root / _LOCK_NAME, timeout=0):
                    shutil.rmtree(root)


@contextlib.contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield an empty directory below `parent`, and remove it on exit.

    If the process is killed first, the next call with the same `parent` removes it.
    """
    parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned_directories(parent)
    with (
        tempfile.TemporaryDirectory(
            prefix=_TEMPORARY_PREFIX, dir=parent, ignore_cleanup_errors=True
        ) as root,
        filelock.FileLock(Path(root, _LOCK_NAME)),
    ):
        (directory := Path(root, "files")).mkdir()
        yield directory
