"""The worth of caching an item: the odds that it is requested before it would be evicted.

Only the first request counts, since a miss would also have cached the item for later ones.
"""

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.jit import inline
from edgesim.predictors import simd
from edgesim.predictors.auto.replay_buffer import SPAN_COUNT, SPAN_EDGES
from edgesim.predictors.simd import LANE_COUNT, broadcast, load, store

_SPAN_WIDTHS = np.append(np.diff(SPAN_EDGES)[:-1], 1e9)  # The last span is unbounded.


@inline
def compute_hit_odds(rates: Array, item_count: int, residence_time: float, odds: Array) -> None:
    """Write P(request first) / P(eviction first) to the one-row matrix `odds`.

    The two are competing risks. `rates` has a row per span and a column per item, with the rate of
    first requests. Evictions have the constant rate 1 / `residence_time`.
    """
    for column in range(0, item_count, LANE_COUNT):
        survival, request_probability, wait = broadcast(1.0), broadcast(0.0), broadcast(0.0)
        for span in range(SPAN_COUNT):
            request_rate = load(rates, span, column)
            total_rate = request_rate + broadcast(1 / residence_time)
            next_survival = survival * simd.exp(total_rate * broadcast(-_SPAN_WIDTHS[span]))
            span_wait = (survival - next_survival) / total_rate
            request_probability += span_wait * request_rate
            wait += span_wait
            survival = simd.clip(next_survival, 1e-12, 1.0)  # Subnormal numbers are slow.
        store(odds, 0, column, broadcast(residence_time) * request_probability / wait)
