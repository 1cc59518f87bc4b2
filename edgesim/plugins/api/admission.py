"""The base class of admission policies."""

from abc import abstractmethod
from typing import NamedTuple

from edgesim.plugins.api.base import CachePlugin


class Request(NamedTuple):
    """A lookup in one cache, as an admission policy receives it.

    Attributes:
        item: The item's index, as in `Period.catalogue`.
        size: The item's size, in bytes.
        time: The simulated time, in seconds from the start.
        user: The user's index, as in `Period.users`. It is 0 in a trace without users, and None
            for a prefetch that passes a core cache.
        cell: The index of the cell that the request came from.
        is_hit: Whether the cache has a fresh copy.
        is_write: Whether it is a write of a key-value trace.
    """

    item: int
    size: int
    time: float
    user: int | None
    cell: int
    is_hit: bool
    is_write: bool


class AdmissionPolicy(CachePlugin):
    """Selects the misses that are offered to a cache's policy. Each cache has its own instance.

    Define `admit`. `edgesim new admission` writes an example.

    Attributes:
        context: The `Context` of the run.
        now: The simulated time of the current call, in seconds from the start.
    """

    def observe(self, request: Request) -> None:
        """Record a read of a cacheable item, whatever its outcome. It is called before `admit`."""

    @abstractmethod
    def admit(self, request: Request) -> bool:
        """Return whether to cache the item of a miss or a write, which the cache does not store."""
