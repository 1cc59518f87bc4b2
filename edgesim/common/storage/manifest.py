"""The record of the files that edgesim wrote in an output directory.

A file that does not match its recorded hash is the user's, even if edgesim wrote it first.
"""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from edgesim.common.errors import ErrorCode, InputError
from edgesim.common.hashing import hash_file

MANIFEST_FILE = ".edgesim.json"
_VERSION = 1


def create_overwrite_error(path: Path) -> InputError:
    return InputError(
        f"{path} was not written by edgesim, or has changed since, and would be overwritten. "
        "Move it, or choose another output path.",
        ErrorCode.OUTPUT_CONFLICT,
    )


@dataclass(frozen=True)
class Manifest:
    failed: bool = True  # Whether the results are incomplete or absent.
    sha256: dict[str, list[str]] = field(default_factory=dict)  # The valid hashes of each file.
    results_hash: str = ""  # Equal for results that differ only in timings. Empty if unknown.

    @classmethod
    def read(cls, path: Path) -> Manifest:
        """Return the manifest in the file `path`, or an empty one if there is no such file."""
        if not os.path.lexists(path):
            return cls()
        try:
            fields = json.loads(path.read_bytes())
            return cls(fields["failed"], dict(fields["sha256"]), fields.get("results_hash", ""))
        except ValueError, KeyError, TypeError:
            raise create_overwrite_error(path) from None

    def write(self, path: Path) -> None:
        path.write_text(json.dumps({"version": _VERSION} | asdict(self), indent=1))

    def select_files(self, names: Iterable[str]) -> Manifest:
        """Return a copy that records only the files in `names`."""
        return replace(
            self, sha256={name: self.sha256[name] for name in names if name in self.sha256}
        )

    def matches_file(self, path: Path) -> bool:
        """Return whether `path` is a recorded file with its recorded contents."""
        hashes = self.sha256.get(path.name)
        return bool(hashes and path.is_file() and hash_file(path) in hashes)
