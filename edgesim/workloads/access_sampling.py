"""Accesses for the requests that scaling and demand events add to a trace."""

import numpy as np

from edgesim.common.arrays import Array
from edgesim.kernel.request_counts import count_items


def sample_access_codes(
    rng: np.random.Generator, recorded_items: Array, recorded_codes: Array, items: Array
) -> Array:
    """Return the code of a random recorded row of each of `items`, or 0 if it has none.

    A range or a TTL is meaningful only for its own item, so codes never cross between items.
    """
    counts = count_items(recorded_items, int(max(recorded_items.max(), items.max(initial=0))) + 1)
    sorted_codes = recorded_codes[np.argsort(recorded_items, stable=True)]
    rows = (np.cumsum(counts) - counts)[items] + rng.integers(counts[items].clip(1))
    return np.asarray(sorted_codes.take(rows, mode="clip") * (counts[items] > 0))
