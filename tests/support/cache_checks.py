"""Random traces for eviction policies, and the invariants that every cache must keep."""

import numpy as np

from edgesim.kernel.store import IN_FLIGHT
from tests.support.helpers import create_requests


def create_random_trace(seed, item_count, request_count, has_mixed_sizes=False):
    rng = np.random.default_rng(seed)
    items = (item_count * rng.random(request_count) ** rng.choice([1, 2, 4])).astype(int)
    if not has_mixed_sizes:
        return create_requests(items, size=1)
    return create_requests(items, size=rng.choice([1, 2, 3, 5, 8, 40], item_count)[items])


def assert_capacities_respected(engine):
    """Assert that each cache's items are distinct, add up to its used capacity, and fit."""
    view = engine.cache_view
    for index, items in enumerate(engine.list_contents()):
        weight = len(items) if view.counts_items[index] else engine.item_sizes[items].sum()
        assert len(set(items)) == len(items)
        assert weight == view.used_capacities[index] <= view.capacities[index]


def assert_nothing_in_flight(engine):
    """Assert that a finished run has no entry that waits for a fetch, and has freed every job."""
    assert not (engine.store.entries["flags"] & IN_FLIGHT).any()
    assert engine.net.state["free_count"] == len(engine.net.jobs) - 1
