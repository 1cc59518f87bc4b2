"""Decorators and types for compiled code that cannot allocate: the kernel's and the predictors'."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba.extending import intrinsic

from edgesim.common.callee_compiler import compile_callee

type Record = Any  # One row of a structured array.

# Reference counting of arrays would cost more than the work on them, so it is disabled. As a result
# these functions cannot allocate, and Python grows the arrays.
NO_ALLOCATION_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}

# Numba checks every signed index for wraparound, but no unsigned index.
unsigned = cast("Callable[[Any], int]", np.uint32)


def inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only compiled code calls, and inline it into each caller."""
    return compile_callee(function, forceinline=True, **NO_ALLOCATION_OPTIONS)


def outline[F: Callable[..., Any]](function: F) -> F:
    """Like `inline`, but without forced inlining: for long or rare paths."""
    return compile_callee(function, **NO_ALLOCATION_OPTIONS)


def typed_intrinsic(resolve_types: Callable[..., Any]) -> Callable[..., Any]:
    """Return Numba's `intrinsic(resolve_types)`, with a type annotation."""
    return cast("Callable[..., Any]", intrinsic(resolve_types))
