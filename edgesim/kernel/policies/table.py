"""The table of compiled eviction policies. It imports neither NumPy nor Numba.

Policy ids, the kernel's dispatch and the registry of built-in names all derive from it.
"""

from typing import NamedTuple


class KernelPolicy(NamedTuple):
    """A built-in eviction policy.

    Attributes:
        module: The module in this package that defines the policy's `ALGORITHM`.
        summary: One line for `edgesim list`.
        share_setting: The name and default of the setting that gives `segment_capacity` as a
            fraction of the cache's capacity, if the policy has one.
        is_offline: Whether the policy reads future requests.
    """

    module: str
    summary: str
    share_setting: tuple[str, float] | None = None
    is_offline: bool = False

    @property
    def policy_id(self) -> int:
        return POLICY_MODULES.index(self.module)


KERNEL_POLICIES = {
    "none": KernelPolicy("lru", "No cache: every request crosses the backhaul"),
    "lru": KernelPolicy("lru", "Evicts the least recently used item"),
    "lfu": KernelPolicy("lfu", "Evicts the item with the fewest hits since its admission"),
    "fifo": KernelPolicy("fifo", "Evicts the item that was admitted first"),
    "random": KernelPolicy("random", "Evicts an item drawn uniformly at random"),
    "slru": KernelPolicy("slru", "LRU with a protected segment for hit items", ("protected", 0.8)),
    "arc": KernelPolicy("arc", "Balances recency and frequency by hits on evicted items"),
    "sieve": KernelPolicy("sieve", "FIFO with a moving hand that skips visited items"),
    "s3fifo": KernelPolicy("s3fifo", "A small FIFO filters the main FIFO's input", ("small", 0.1)),
    "wtinylfu": KernelPolicy(
        "tinylfu", "An LRU window, then admission by estimated frequency", ("window", 0.01)
    ),
    "gdsf": KernelPolicy("gdsf", "Keeps small, frequently used items, with ageing"),
    "belady": KernelPolicy(
        "belady", "Evicts the item whose next request is furthest in the future", is_offline=True
    ),
}

# A policy id is an index into this tuple. `planned` serves every predictor, and `callback` every
# eviction policy that is written in Python.
POLICY_MODULES = (
    *dict.fromkeys(policy.module for policy in KERNEL_POLICIES.values()),
    "planned",
    "callback",
)
LRU, BELADY, PLANNED, PYTHON = map(POLICY_MODULES.index, ("lru", "belady", "planned", "callback"))
