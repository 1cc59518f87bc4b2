"""Compilation of the functions of this package that call across its files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from edgesim.common.compilation import compile_cached
from edgesim.common.hashing import hash_file
from edgesim.common.jit import NO_ALLOCATION_OPTIONS
from edgesim.predictors import simd

_SOURCE_HASH = "".join(
    map(hash_file, [*sorted(Path(__file__).parent.glob("*.py")), Path(simd.__file__)])
)


def entry_point[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that cannot allocate, with a disk cache that any change invalidates."""
    return compile_cached(function, source_hash=_SOURCE_HASH, **NO_ALLOCATION_OPTIONS)
