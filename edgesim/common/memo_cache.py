"""An in-memory cache of the results that several points of a sweep share."""

from collections.abc import Callable, Hashable
from typing import Any


class MemoCache:
    """Caches results under `compute_key(name, dependencies)`, so dependencies may be unhashable."""

    def __init__(self, compute_key: Callable[[str, Any], Hashable]) -> None:
        self._compute_key = compute_key
        self._results: dict[Hashable, Any] = {}

    def get_or_compute[T](self, name: str, dependencies: Any, compute: Callable[[], T]) -> T:
        key = self._compute_key(name, dependencies)
        if key not in self._results:
            self._results[key] = compute()
        result: T = self._results[key]
        return result
