"""Finds the files of the public data sets, however their directories are named and nested."""

import re
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_MAX_DEPTH = 8
_COMPRESSION_SUFFIX = re.compile(r"\.(gz|zst)$")
_ALIASES = {"access_log_jul95": "nasa_access_log_jul95"}  # The name inside the published archive.


def _normalize_file_name(name: str) -> str:
    name = _COMPRESSION_SUFFIX.sub("", name.lower())
    return _ALIASES.get(name, name)


class FileIndex:
    """The files below a directory, by directory and by name. Shallower directories come first."""

    def __init__(self, root: Path | None) -> None:
        self._directories: dict[Path, dict[str, Path]] = {}
        queue = deque([(root, 0)] if root else [])
        while queue:
            directory, depth = queue.popleft()
            if depth > _MAX_DEPTH or directory.resolve() in self._directories:
                continue
            files = self._directories[directory.resolve()] = {}
            with suppress(OSError):  # Such as lost+found.
                for path in sorted(directory.iterdir()):
                    if path.is_file():
                        files.setdefault(_normalize_file_name(path.name), path)
                    elif path.is_dir() and not path.name.startswith("."):
                        queue.append((path, depth + 1))

    def find_files(self, names: Sequence[str]) -> dict[str, Path]:
        """Return the paths of `names`, by name, in the first directory that has most of them."""
        keys = {name: _normalize_file_name(name) for name in names}
        matches = (
            {name: files[key] for name, key in keys.items() if key in files}
            for files in self._directories.values()
        )
        return max(matches, key=len, default={})
