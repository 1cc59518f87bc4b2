"""The identity of the software that produces results: edgesim's source and its libraries."""

import contextlib
import functools
import hashlib
import sys
from importlib import metadata

from edgesim.plugins.sources import PACKAGE_DIRECTORIES

_REPORTED_LIBRARIES = ("numpy", "numba", "simpy", "scipy", "pandas", "pyarrow", "torch")
_OTHER_LIBRARIES = ("scikit-learn", "networkx", "pyproj")


@functools.cache
def hash_source_code() -> str:
    """Return the SHA-256 of edgesim's source files, independent of their paths and line endings."""
    paths = [path for directory in PACKAGE_DIRECTORIES for path in directory.rglob("*.py")]
    sources = {path.read_bytes().replace(b"\r\n", b"\n") for path in paths}
    return hashlib.sha256(b"\0".join(sorted(sources))).hexdigest()


@functools.cache
def get_library_versions() -> dict[str, str]:
    """Return the versions of the libraries that a result's provenance lists.

    `tools/start` makes its run while torch is being installed, so a missing library is omitted.
    """
    versions = {}
    for library in _REPORTED_LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions


def get_software_identity() -> list[object]:
    """Return the values that must be unchanged for a checkpoint to be reused."""
    other_versions = [metadata.version(library) for library in _OTHER_LIBRARIES]
    return [hash_source_code(), sys.version_info[:2], get_library_versions(), other_versions]
