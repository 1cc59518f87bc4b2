"""Copies of results that are about to be replaced."""

import contextlib
import glob
import logging
import os
import shutil
from itertools import count
from pathlib import Path

from edgesim.common.errors import InputError
from edgesim.common.storage.locks import create_temporary_directory
from edgesim.common.storage.manifest import MANIFEST_FILE, Manifest

ARCHIVE_DIRECTORY = "previous"
_logger = logging.getLogger("edgesim")


def _contains_results(directory: Path, results_hash: str) -> bool:
    """Return whether `directory` holds an intact copy of the results with `results_hash`."""
    with contextlib.suppress(InputError, OSError):
        manifest = Manifest.read(directory / MANIFEST_FILE)
        return bool(results_hash and manifest.results_hash == results_hash) and all(
            manifest.matches_file(directory / name) for name in manifest.sha256
        )
    return False


def archive_directory(directory: Path, manifest: Manifest) -> None:
    """Copy the files in `manifest` to `directory/previous/N`, unless a copy is already there."""
    names = [name for name in manifest.sha256 if (directory / name).exists()]
    if not names:
        return
    archive = directory / ARCHIVE_DIRECTORY
    entries = [path for path in archive.glob("*") if path.name.isdecimal()]
    target = next(
        (path for path in entries if _contains_results(path, manifest.results_hash)), None
    )
    if target is None:
        target = archive / str(max((int(path.name) for path in entries), default=0) + 1)
        with create_temporary_directory(directory) as staging:
            for name in (*names, MANIFEST_FILE):
                shutil.copy2(directory / name, staging)
            archive.mkdir(exist_ok=True)
            staging.rename(target)
    _logger.warning("The earlier results in %s are kept in %s.", directory, target)


def archive_file(path: Path, replacement: Path) -> None:
    """Copy `path` to `STEM.previous-N.SUFFIX`, unless `replacement` or such a copy is identical."""
    if not path.exists() or _has_same_contents(path, replacement):
        return
    copies = path.parent.glob(f"{glob.escape(path.stem)}.previous-*{glob.escape(path.suffix)}")
    target = next((copy for copy in copies if _has_same_contents(path, copy)), None)
    if target is None:
        candidates = (path.with_stem(f"{path.stem}.previous-{index}") for index in count(1))
        target = next(candidate for candidate in candidates if not os.path.lexists(candidate))
        shutil.copy2(path, target)
    _logger.warning("The earlier %s is kept as %s.", path, target)


def _has_same_contents(first: Path, second: Path) -> bool:
    return second.is_file() and first.read_bytes() == second.read_bytes()
