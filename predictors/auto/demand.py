"""Statistics of past requests, which are updated at every request, and their features.

Counts decay exponentially with time, measured in requests. Each is stored as of the latest request
for its item, and decayed on access. They fill one vector: the item's requests in all cells, its
*visits* in all cells, and its requests in one cell. A visit is a request, discounted if the same
cell has just requested the item.
"""

from typing import NamedTuple

import numpy as np

import edgesim
from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.jit import Record, inline, outline, unsigned
from edgesim.predictors import simd
from edgesim.predictors.auto.mlp import BATCH_SIZE
from edgesim.predictors.auto.pair_table import (
    LOCAL_COUNT,
    NEVER,
    PairTable,
    create_table,
    find_pair,
    insert_pair,
)
from edgesim.predictors.auto.replay_buffer import SHARE_OUTPUT
from edgesim.predictors.simd import LANE_COUNT, broadcast, load, store

FEATURE_COUNT = 2 * LANE_COUNT
_FIRST_VISIT_LANE, _FIRST_LOCAL_LANE = 7, LANE_COUNT - LOCAL_COUNT
# In multiples of the time unit. Over all cells, the unit is multiplied by their number.
_HALF_LIVES = np.array(
    [[1 / 16, 1 / 4, 1, 4, 16, 64, 1024, 1, 16, 128, 1 / 32, 1 / 8, 1 / 2, 2, 8, 64]], np.float32
)
_IS_LOCAL = (np.arange(LANE_COUNT)[None] >= _FIRST_LOCAL_LANE).astype(np.float32)
SHORT_TERM_LANE, LONG_TERM_LANE = 2, 4
# The prior is this mixture of the shares that the counts estimate.
_PRIOR_WEIGHTS = np.array([[0, 0, 0.1, 0.3, 0.3, 0.1, 0, 0, 0, 0, 0, 0, 0, 0.15, 0, 0]], np.float32)
_SMOOTHING_UNITS = 23  # The prior includes one pseudocount in this many time units.
_PSEUDOCOUNT = 0.1  # Keeps the logarithm of a zero count finite.
# The second vector's features, with the offset and the maximum of each before the logarithm.
_FEATURE_LIMITS = {
    "prior": (0, NEVER),
    "pooled_idle": (0.01, 100),
    "local_idle": (0.01, 100),
    "pooled_idle_s": (1, 1e5),
    "local_idle_s": (1, 1e5),
    "gap_s": (1, 1e5),
    "earlier_gap_s": (1, 1e5),
    "user_repeat_share": (0.01, 1),
    "age_s": (10, NEVER),
    "request_count": (_PSEUDOCOUNT, NEVER),
    "item_repeat_share": (0.02, 1),
    "size": (0.01, NEVER),
    "cell_short_gap_s": (1e-3, NEVER),
    "cell_long_gap_s": (1e-3, NEVER),
    "cell_pooled_gap": (0.01, NEVER),
    "cell_repeat_share": (0.01, 1),
}
_LIMITS = np.array([*zip(*_FEATURE_LIMITS.values(), strict=True)], np.float32)
_PRIOR, _POOLED_IDLE, _LOCAL_IDLE, _SIZE, _POOLED_GAP = map(
    list(_FEATURE_LIMITS).index, ("prior", "pooled_idle", "local_idle", "size", "cell_pooled_gap")
)
_MIN_TIME_UNIT, _MAX_TIME_UNIT = 16.0, 1e6

_ITEM = create_record_dtype(
    counts=(np.float32, _FIRST_LOCAL_LANE),
    request_count=np.float32,
    repeat_share=np.float32,  # The mean of 1 − visit.
    clock=np.int64,  # This and the next are of its latest request.
    time_s=np.float64,
    known_since_s=np.float64,
    size=np.float64,
)
_CELL = create_record_dtype(
    clock=np.int64,
    time_s=np.float64,  # This and the next are of its latest request.
    pooled_clock=np.int64,
    short_gap_s=np.float64,  # The next four are moving averages over its requests.
    long_gap_s=np.float64,
    pooled_gap=np.float64,
    repeat_share=np.float64,
)
_USER = create_record_dtype(repeat_count=np.float32, request_count=np.float32)  # Both decay.
_TOTALS = create_record_dtype(
    # The results for a batch of items.
    priors=(np.float32, (1, BATCH_SIZE)),
    lifts=(np.float32, BATCH_SIZE),
    rates=(np.float32, (SHARE_OUTPUT + 1, BATCH_SIZE)),  # A row for each of the network's outputs.
    worths=(np.float32, (1, BATCH_SIZE)),
    scratch_vector=(np.float32, (1, LANE_COUNT)),
    clock=np.int64,
    mean_size=np.float64,
    capacity=np.float64,
    time_unit=np.float64,  # A cache's capacity in items.
    residence_time=np.float64,  # Of the next item to be admitted or evicted, in time units.
    pretraining_units=np.float64,  # The time units that a loaded model was trained for.
    counts_items=np.bool_,
)


class Demand(NamedTuple):
    totals: Array
    items: Array
    cells: Array
    users: Array
    pairs: PairTable


def create_demand(context: edgesim.Context) -> Demand:
    """Return empty statistics, without rows for items or users."""
    totals, cells = np.zeros(1, _TOTALS), np.zeros(context.cells, _CELL)
    totals["capacity"], totals["counts_items"] = context.capacity, context.counts_items
    totals["mean_size"], totals["time_unit"] = 1, _MIN_TIME_UNIT
    return Demand(totals, np.zeros(0, _ITEM), cells, np.zeros(0, _USER), create_table(1))


@inline
def _compute_decay_rates(totals: Record, cell_count: int) -> tuple[simd.Vector, simd.Vector]:
    """Return the rates per request in any cell, and per request in one. Other lanes are 0."""
    rates = broadcast(np.log(2) / totals.time_unit) / load(_HALF_LIVES, 0, 0)
    local_rates = rates * load(_IS_LOCAL, 0, 0)
    return (rates - local_rates) * broadcast(1 / cell_count), local_rates


@inline
def _update_cell(cell: Record, pooled_clock: int, time_s: float, repeat_share: float) -> None:
    cell.clock += 1
    short_weight, long_weight = max(1 / cell.clock, 1 / 16), max(1 / cell.clock, 1 / 512)
    cell.short_gap_s += short_weight * (time_s - cell.time_s - cell.short_gap_s)
    cell.long_gap_s += long_weight * (time_s - cell.time_s - cell.long_gap_s)
    pooled_gap = pooled_clock - cell.pooled_clock
    cell.pooled_gap += max(long_weight, 1 / 64) * (pooled_gap - cell.pooled_gap)
    cell.repeat_share += long_weight * (repeat_share - cell.repeat_share)
    cell.time_s, cell.pooled_clock = time_s, pooled_clock


@inline
def count_request(demand: Demand, request: edgesim.Request) -> None:
    totals, cell, item = demand.totals[0], demand.cells[request.cell], demand.items[request.item]
    totals.clock += 1
    totals.mean_size += (max(request.size, 1) - totals.mean_size) / totals.clock
    capacity_items = totals.capacity / (1 if totals.counts_items else totals.mean_size)
    totals.time_unit = min(max(capacity_items, _MIN_TIME_UNIT), _MAX_TIME_UNIT)

    pair = demand.pairs.rows[insert_pair(demand.pairs, request.cell, request.item, totals.clock)]
    pooled_rates, local_rates = _compute_decay_rates(totals, len(demand.cells))
    exponents = pooled_rates * broadcast(item.clock - totals.clock)
    exponents += local_rates * broadcast(pair.clock - cell.clock - 1)
    store(totals.scratch_vector, 0, 0, simd.exp(exponents))
    for index in range(LOCAL_COUNT):
        pair.counts[index] = (
            pair.counts[index] * totals.scratch_vector[0, _FIRST_LOCAL_LANE + index] + 1
        )
    visit = 1 / (pair.counts[1] * pair.counts[2])
    for lane in range(_FIRST_LOCAL_LANE):
        increment = 1 if lane < _FIRST_VISIT_LANE else visit
        item.counts[lane] = item.counts[lane] * totals.scratch_vector[0, lane] + increment
    _update_cell(cell, totals.clock, request.time, 1 - visit)

    user: Record = demand.users[request.user]
    user.repeat_count = 0.98 * user.repeat_count + (pair.clock > 0 and pair.user == request.user)
    user.request_count = 0.98 * user.request_count + 1
    pair.user = request.user
    pair.user_repeat_share = (user.repeat_count + 0.1) / (user.request_count + 4)
    pair.earlier_gap_s = pair.gap_s
    pair.gap_s = request.time - pair.time_s if pair.clock else NEVER
    pair.clock, pair.time_s, pair.lift = cell.clock, request.time, 1
    if not item.size:
        item.known_since_s = request.time
    item.request_count += 1
    item.repeat_share += (1 - visit - item.repeat_share) / (item.request_count + 2)
    item.clock, item.time_s, item.size = totals.clock, request.time, max(request.size, 1)


@inline
def _gather_statistics(
    demand: Demand, cell_index: int, item_index: int, time_s: float, row: int, inputs: Array
) -> None:
    """Write one pair's stored counts and unscaled features to `inputs[row]`."""
    totals, cell, item = demand.totals[0], demand.cells[cell_index], demand.items[item_index]
    pair = demand.pairs.rows[find_pair(demand.pairs, cell_index, item_index)]
    for lane in range(_FIRST_LOCAL_LANE):
        inputs[row, lane] = item.counts[lane]
    for index in range(LOCAL_COUNT):
        inputs[row, _FIRST_LOCAL_LANE + index] = pair.counts[index]
    totals.lifts[row] = pair.lift
    features = inputs[row, LANE_COUNT:]
    features[_POOLED_IDLE] = totals.clock - item.clock if item.clock else NEVER
    features[_LOCAL_IDLE] = cell.clock - pair.clock if pair.clock else NEVER
    features[3] = time_s - item.time_s if item.clock else NEVER
    features[4] = time_s - pair.time_s if pair.clock else NEVER
    features[5], features[6], features[7] = pair.gap_s, pair.earlier_gap_s, pair.user_repeat_share
    features[8], features[9] = time_s - item.known_since_s, item.request_count
    features[10], features[11] = item.repeat_share, item.size
    features[12], features[13] = cell.short_gap_s, cell.long_gap_s
    features[14], features[15] = cell.pooled_gap, cell.repeat_share


@outline
def write_features(demand: Demand, cell: int, items: Array, time_s: float, inputs: Array) -> None:
    """Write a row of `inputs`, and its `priors` and `lifts` in `totals`, for each of `items`.

    A prior is the item's share of the cell's requests, estimated from its counts alone. Each count
    is relative to its expectation at that share. All features are logarithms.
    """
    totals = demand.totals[0]
    for row in range(unsigned(len(items))):
        _gather_statistics(demand, unsigned(cell), unsigned(items[row]), time_s, row, inputs)
    pooled_rates, local_rates = _compute_decay_rates(totals, len(demand.cells))
    is_local, pseudocount = load(_IS_LOCAL, 0, 0), broadcast(_PSEUDOCOUNT)
    clocks = broadcast(totals.clock) + is_local * broadcast(demand.cells[cell].clock - totals.clock)
    clocks = simd.clip(clocks, 0.0, np.inf) + broadcast(totals.time_unit / 4)
    # About the sum of each lane's counts over all items.
    exposures = clocks / (broadcast(1.0) + clocks * (pooled_rates + local_rates))
    prior_weights = load(_PRIOR_WEIGHTS, 0, 0) / exposures
    smoothing_requests = _SMOOTHING_UNITS * totals.time_unit * len(demand.cells)
    smoothing = _PSEUDOCOUNT / (totals.time_unit + min(totals.clock, smoothing_requests))
    for row in range(len(items)):
        exponents = pooled_rates * broadcast(-inputs[row, LANE_COUNT + _POOLED_IDLE])
        exponents -= local_rates * broadcast(inputs[row, LANE_COUNT + _LOCAL_IDLE])
        counts = load(inputs, row, 0) * simd.exp(exponents)
        totals.priors[0, row] = prior = simd.sum_lanes(counts * prior_weights) + smoothing
        ratios = (counts + pseudocount) / (broadcast(prior) * exposures + pseudocount)
        store(inputs, row, 0, simd.log(ratios))
        inputs[row, LANE_COUNT + _PRIOR] = prior
    scales, unit = totals.scratch_vector, totals.time_unit
    store(scales, 0, 0, broadcast(1.0))
    scales[0, _PRIOR], scales[0, _LOCAL_IDLE] = unit, 1 / unit
    scales[0, _POOLED_IDLE], scales[0, _SIZE] = 1 / (unit * len(demand.cells)), 1 / totals.mean_size
    scales[0, _POOLED_GAP] = 1 / len(demand.cells)
    for row in range(len(items)):
        features = load(inputs, row, LANE_COUNT) * load(scales, 0, 0) + load(_LIMITS, 0, 0)
        maxima = load(_LIMITS, 1, 0)
        features = simd.select_if_greater(features, maxima, maxima, features)
        store(inputs, row, LANE_COUNT, simd.log(features))
