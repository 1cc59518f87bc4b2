"""Past predictions and their outcomes, kept in a ring buffer as training examples.

Time is a cell's request count. The time after a prediction is divided into spans, each with a
constant rate of first requests. With μ = factor·prior·(elapsed length of the span), a span's
negative log-likelihood is −log(1 − exp(−μ)) if the first request fell in it, and μ if it did not.
A span that has partly elapsed is thus right-censored, and an example is usable at once.
"""

from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array, create_record_dtype
from edgesim.common.jit import Record, inline
from edgesim.predictors import simd
from edgesim.predictors.simd import LANE_COUNT, broadcast, load, store

BUFFER_SIZE = 1 << 17
# In multiples of the time unit, which is a cache's capacity in items.
SPAN_EDGES = np.array([0, 1 / 16, 1 / 4, 3 / 4, 2, 5], np.float32)
SPAN_COUNT = len(SPAN_EDGES) - 1
SHARE_OUTPUT = SPAN_COUNT  # After the spans' outputs: the item's share of the next period.
_NOT_REQUESTED = np.float32(1e30)

_OUTCOME = create_record_dtype(
    created=np.int64,  # The cell's clock at the prediction.
    previous=np.int64,  # The sequence number of the previous example in the hash bucket.
    item=np.uint32,
    cell=np.uint32,
    delay=np.float32,  # From the prediction until the first request for the item.
    time_unit=np.float32,
    prior=np.float32,
    next_item_requests=np.float32,  # These two are for the period after the prediction.
    next_cell_requests=np.float32,
)
_CURSOR = create_record_dtype(
    example_count=np.int64,
    first_open=np.int64,  # The examples from here on count their item's requests.
    credit=np.float64,  # The examples that may still be added.
    pending_sample_count=np.float64,
    random_state=np.uint64,
)


class ReplayBuffer(NamedTuple):
    cursor: Array
    inputs: Array
    outcomes: Array
    buckets: Array  # The sequence number of the latest example with each hash of (cell, item).
    cell_clocks: Array


def create_buffer(input_count: int, cell_count: int, rng: np.random.Generator) -> ReplayBuffer:
    cursor = np.zeros(1, _CURSOR)
    cursor["first_open"], cursor["random_state"] = np.iinfo(np.int64).max, rng.integers(1 << 63)
    return ReplayBuffer(
        cursor,
        np.zeros((BUFFER_SIZE, input_count), np.float32),
        np.zeros(BUFFER_SIZE, _OUTCOME),
        np.full(BUFFER_SIZE, -1),
        np.zeros(cell_count, np.int64),
    )


@inline
def draw_uniform(cursor: Record) -> float:
    """Return a number in [0, 1) from a linear congruential generator with Knuth's constants."""
    cursor.random_state *= np.uint64(6364136223846793005)
    cursor.random_state += np.uint64(1442695040888963407)
    return float(np.int64(cursor.random_state >> np.uint64(11)) * 2.0**-53)


@inline
def _hash_pair(cell: int, item: int) -> int:
    return (item + cell * 0x9E3779B1) & (BUFFER_SIZE - 1)


@inline
def add_example(
    buffer: ReplayBuffer, pair: tuple[int, int], prior: float, time_unit: float, inputs: Array
) -> None:
    """Add a prediction for `pair`, which is (cell, item), from the one-row matrix `inputs`."""
    cursor, bucket = buffer.cursor[0], _hash_pair(*pair)
    index = cursor.example_count & (BUFFER_SIZE - 1)
    for column in range(0, buffer.inputs.shape[1], LANE_COUNT):
        store(buffer.inputs, index, column, load(inputs, 0, column))
    row = buffer.outcomes[index]
    row.cell, row.item = pair
    row.created, row.delay = buffer.cell_clocks[row.cell], _NOT_REQUESTED
    row.time_unit, row.prior = time_unit, prior
    row.next_item_requests = row.next_cell_requests = 0
    row.previous, buffer.buckets[bucket] = buffer.buckets[bucket], cursor.example_count
    cursor.example_count += 1


@inline
def record_request(buffer: ReplayBuffer, cell: int, item: int) -> None:
    """Label the examples of this cell and item, and advance the cell's clock."""
    cursor, sequence = buffer.cursor[0], buffer.buckets[_hash_pair(cell, item)]
    while sequence >= max(cursor.example_count - BUFFER_SIZE, 0):
        row = buffer.outcomes[sequence & (BUFFER_SIZE - 1)]
        if row.cell == cell and row.item == item:
            row.next_item_requests += sequence >= cursor.first_open
            if row.delay != _NOT_REQUESTED:  # The pair's earlier examples have a delay too.
                break
            row.delay = buffer.cell_clocks[cell] - row.created
        sequence = row.previous
    buffer.cell_clocks[cell] += 1


@inline
def record_period(buffer: ReplayBuffer, cells: Array, items: Array) -> None:
    """Label the examples with a period's requests, including their shares of that period."""
    cursor = buffer.cursor[0]
    for index in range(len(items)):
        record_request(buffer, cells[index], items[index])
    first_open = max(cursor.first_open, cursor.example_count - BUFFER_SIZE)
    for sequence in range(first_open, cursor.example_count):
        row = buffer.outcomes[sequence & (BUFFER_SIZE - 1)]
        row.next_cell_requests = buffer.cell_clocks[row.cell] - row.created
    cursor.first_open = cursor.example_count


@inline
def draw_example(buffer: ReplayBuffer) -> int:
    """Return the index of a random example, biased to recent ones."""
    cursor = buffer.cursor[0]
    age = int(draw_uniform(cursor) ** 2 * min(cursor.example_count, BUFFER_SIZE))
    return int((cursor.example_count - 1 - age) & (BUFFER_SIZE - 1))


@inline
def write_gradient(buffer: ReplayBuffer, index: int, outputs: Array, gradient: Array) -> None:
    """Write the gradient of example `index`'s negative log-likelihood by its `outputs`.

    Both are one-row matrices. An output is the logarithm of a factor on the example's prior.
    """
    row = buffer.outcomes[index]
    store(outputs, 0, 0, simd.exp(load(outputs, 0, 0)) * broadcast(row.prior))
    store(gradient, 0, 0, broadcast(0.0))
    elapsed, start = np.float32(buffer.cell_clocks[row.cell] - row.created), np.float32(0)
    for span in range(SPAN_COUNT):
        stop = min(np.ceil(SPAN_EDGES[span + 1] * row.time_unit), elapsed)
        mean = min(outputs[0, span] * (stop - start), np.float32(8)) + np.float32(1e-9)
        if row.delay < stop:
            gradient[0, span] = -mean / np.expm1(mean)
            break
        gradient[0, span], start = mean, stop
    mean = outputs[0, SHARE_OUTPUT] * row.next_cell_requests
    # A Poisson gradient, scaled so that items with hundreds of requests do not dominate.
    error = (mean - row.next_item_requests * (row.next_cell_requests > 0)) / (1 + mean / 2)
    gradient[0, SHARE_OUTPUT] = max(error, -16.0)
