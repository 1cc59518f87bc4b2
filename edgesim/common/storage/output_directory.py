"""Writing output files atomically, without overwriting a user's files or losing earlier results."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.hashing import hash_file
from edgesim.common.storage.archive import ARCHIVE_DIRECTORY, archive_directory
from edgesim.common.storage.locks import (
    create_temporary_directory,
    explain_write_errors,
    lock_directory,
    validate_writable,
)
from edgesim.common.storage.manifest import MANIFEST_FILE, Manifest, create_overwrite_error

_SIGNATURE_SEARCH_BYTES = 1 << 22


def has_manifest(directory: Path) -> bool:
    return os.path.lexists(directory / MANIFEST_FILE)


def read_file_prefix(path: Path) -> bytes:
    """Return the start of `path`, to find the signature of a file that has no manifest."""
    with path.open("rb") as file:
        return file.read(_SIGNATURE_SEARCH_BYTES)


def validate_output_file(path: Path, is_own_file: Callable[[Path], bool]) -> None:
    """Raise `InputError` unless `path` is writable, and absent or accepted by `is_own_file`."""
    with explain_write_errors(path):
        validate_writable(path.parent)
        if os.path.lexists(path) and not (path.is_file() and is_own_file(path)):
            raise create_overwrite_error(path)


def validate_output_directory(
    directory: Path, file_names: Sequence[str], optional_names: Sequence[str] = ()
) -> None:
    """Raise `InputError` unless `file_names` can be saved in `directory` without loss.

    `optional_names` are the files that the same command writes only under some settings.
    """
    with explain_write_errors(directory):
        validate_writable(directory / ARCHIVE_DIRECTORY)
        manifest = Manifest.read(directory / MANIFEST_FILE)
        for name in manifest.sha256:
            # Another command's files would lose their report and their manifest entries.
            if name not in (*file_names, *optional_names) and (directory / name).exists():
                raise InputError(
                    f"{directory} holds another command's results, such as {name}. Choose another "
                    "output directory.",
                    ErrorCode.OUTPUT_CONFLICT,
                )
    for name in file_names:
        validate_output_file(directory / name, manifest.matches_file)


@contextlib.contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which atomically replaces `path` if the block completes."""
    with explain_write_errors(path), create_temporary_directory(path.parent) as staging:
        yield staging / path.name
        (staging / path.name).replace(path)


def _commit_files(
    staging: Path, directory: Path, old: Manifest, new: Manifest, manifest_name: str
) -> None:
    """Move the files that `new` lists from `staging` to `directory`, and update its manifest."""

    def write_manifest(manifest: Manifest) -> None:
        replace(manifest, sha256=old.sha256 | manifest.sha256).write(staging / manifest_name)
        (staging / manifest_name).replace(directory / manifest_name)

    def move_remaining_files() -> None:
        for name in new.sha256:
            if (staging / name).exists():
                (staging / name).replace(directory / name)
        write_manifest(new)

    # If the process is killed during the moves, both versions of each file must count as edgesim's.
    both = {name: hashes + old.sha256.get(name, []) for name, hashes in new.sha256.items()}
    write_manifest(Manifest(new.failed, both))
    try:
        move_remaining_files()
    except KeyboardInterrupt:
        move_remaining_files()  # Otherwise the directory would mix tables of two results.
        raise


def write_atomically(
    directory: Path,
    write_files: Callable[[Path], None],
    *,
    failed: bool,
    file_names: Sequence[str],
    stable_contents: Mapping[str, str] | None = None,
    optional_names: Sequence[str] = (),
) -> Path:
    """Save a set of result files. Earlier results are archived unless they equal the new ones.

    Args:
        directory: The output directory.
        write_files: Creates `file_names` in the temporary directory that it is given.
        failed: Whether the results are incomplete. They then never replace successful results,
            and go to the subdirectory `failed` instead.
        file_names: The names of the files.
        stable_contents: For each file that holds timings, text without them. It replaces the
            file's contents in the comparison with earlier results.
        optional_names: The files that only some results have. Those of earlier results are archived
            with them, and then removed.

    Returns:
        The directory that holds the new files.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(explain_write_errors(directory))
        stack.enter_context(lock_directory(directory))
        if failed and not Manifest.read(directory / MANIFEST_FILE).failed:
            stack.enter_context(lock_directory(directory := directory / "failed"))
        staging = stack.enter_context(create_temporary_directory(directory))
        write_files(staging)
        validate_output_directory(directory, file_names, optional_names)
        hashes = {name: [hash_file(staging / name)] for name in file_names}
        compared_text = json.dumps({**hashes, **(stable_contents or {})}, sort_keys=True)
        new = Manifest(failed, hashes, hashlib.sha256(compared_text.encode()).hexdigest())
        old = Manifest.read(directory / MANIFEST_FILE)
        obsolete_names = [
            name
            for name in optional_names
            if name not in hashes and old.matches_file(directory / name)
        ]
        if old.results_hash != new.results_hash:
            archive_directory(directory, old.select_files([*hashes, *obsolete_names]))
        for name in obsolete_names:
            (directory / name).unlink()
        old = old.select_files(file_names)
        _commit_files(staging, directory, old, new, MANIFEST_FILE)
    return directory


def update_files(
    directory: Path, contents: Mapping[str, bytes], manifest_name: str = MANIFEST_FILE
) -> None:
    """Write `contents` by file name, and keep the other files and hashes of `directory`."""
    with explain_write_errors(directory), lock_directory(directory):
        old = Manifest.read(directory / manifest_name)
        for name in contents:
            validate_output_file(
                directory / name,
                lambda path: path.read_bytes() == contents[path.name] or old.matches_file(path),
            )
        with create_temporary_directory(directory) as staging:
            for name, content in contents.items():
                (staging / name).write_bytes(content)
            new = replace(old, sha256={name: [hash_file(staging / name)] for name in contents})
            _commit_files(staging, directory, old, new, manifest_name)
