"""The Numba options of the predictors' compiled loops."""

from collections.abc import Callable
from typing import Any

from edgesim.common.compilation import compile_cached


def compiled[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` with Numba, and cache it on disk.

    The cache is invalidated only when the file of `function` changes, so `function` must not call
    compiled code from another file.
    """
    return compile_cached(function, error_model="numpy", fastmath={"contract", "reassoc"})
