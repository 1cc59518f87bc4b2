"""The compiled core of `auto`: scoring items, and learning from the outcomes of past scores."""

from typing import NamedTuple

import numpy as np

import edgesim
from edgesim.common.arrays import Array
from edgesim.common.jit import Record, inline, outline
from edgesim.predictors import simd
from edgesim.predictors.auto import content, demand, mlp, replay_buffer
from edgesim.predictors.auto.jit import entry_point
from edgesim.predictors.auto.mlp import BATCH_SIZE, LAYER_COUNT
from edgesim.predictors.auto.replay_buffer import (
    BUFFER_SIZE,
    SHARE_OUTPUT,
    SPAN_EDGES,
    ReplayBuffer,
)
from edgesim.predictors.auto.valuation import compute_hit_odds
from edgesim.predictors.simd import LANE_COUNT, broadcast, load, store

# The network's inputs start with those of `demand`. These are the offsets of the others.
CONTENT_COLUMN = demand.FEATURE_COUNT
SESSION_COLUMN = CONTENT_COLUMN + content.FEATURE_COUNT

_FULL_TRAINING_REQUESTS = 25_000
_EXAMPLES_PER_REQUEST, _MAX_EXAMPLES_PER_BATCH = 2.0, 6
_REPLAY_RATIO = 2  # The mean number of times that an example is trained on.
_ARRIVAL_SHARE = 0.25  # Of the examples, beyond the arrival's share of a batch.
# A young model has seen no demand that returns late. So every item gets prior odds, and the cached
# ones a relative bonus over an arrival. Both have halved after this many time units.
_PRIOR_ODDS, _CACHED_BONUS, _PRIOR_HALVING_UNITS = 0.2, 0.15, 20
_MAX_CREDIT = 1 << 14  # Many requests can precede the arrival of the first one's item.


class State(NamedTuple):
    demand: demand.Demand
    content: content.Content
    network: Array  # One row.
    examples: ReplayBuffer  # From `score_items`.


@inline
def compute_example_rate(state: State, initial_rate: float, full_request_count: float) -> float:
    """Return the examples per request, whose sum grows with the root of the requests so far.

    It is `initial_rate` for `full_request_count` requests, unless a buffer could not then keep each
    example until its last span ends.
    """
    totals = state.demand.totals[0]
    max_rate = BUFFER_SIZE / (2 * SPAN_EDGES[-1] * totals.time_unit * len(state.demand.cells))
    scale = np.sqrt(min(full_request_count / (totals.clock + 1), 1))
    return float(min(initial_rate * scale, max_rate))


@outline
def train_network(network: Record, buffer: ReplayBuffer, items: content.Members) -> None:
    """Take one optimiser step on a batch of examples from `buffer`, and train `items`' quality."""
    has_content = network.widths[0] > CONTENT_COLUMN
    indices = network.example_indices
    for row in range(BATCH_SIZE):
        indices[row] = index = replay_buffer.draw_example(buffer)
        for column in range(0, network.widths[0], LANE_COUNT):
            store(network.inputs, row, column, load(buffer.inputs, index, column))
    for row in range(BATCH_SIZE * has_content):
        item = buffer.outcomes[indices[row]].item
        content.write_quality(items, item, network.inputs[row:, CONTENT_COLUMN:])
    mlp.update_input_statistics(network)
    mlp.compute_outputs(network, mlp.TRAINED, BATCH_SIZE)
    outputs, gradients = network.activations[LAYER_COUNT], network.gradients[LAYER_COUNT]
    for row in range(BATCH_SIZE):
        replay_buffer.write_gradient(buffer, indices[row], outputs[row:], gradients[row:])
    mlp.backpropagate(network, CONTENT_COLUMN, content.FEATURE_COUNT * has_content)
    mlp.apply_adam_step(network)
    for row in range(BATCH_SIZE * has_content):
        item = buffer.outcomes[indices[row]].item
        content.train_quality(items, item, load(network.gradients[0], row, 0))


@outline
def predict_rates(state: State, network: Record, cell: int, items: Array, time_s: float) -> None:
    """Write the `rates` of `items` per time unit, and their `priors` and `lifts`, to the totals.

    The caller must have written any inputs from `SESSION_COLUMN` on.
    """
    totals = state.demand.totals[0]
    demand.write_features(state.demand, cell, items, time_s, network.inputs)
    if network.widths[0] > CONTENT_COLUMN:
        content.write_features(state.content, cell, items, network.inputs[:, CONTENT_COLUMN:])
    mlp.compute_outputs(network, mlp.AVERAGED, len(items))
    outputs = network.activations[LAYER_COUNT]
    for row in range(len(items)):
        for output in range(SHARE_OUTPUT + 1):
            totals.rates[output, row] = outputs[row, output]
    for column in range(0, len(items), LANE_COUNT):
        priors = load(totals.priors, 0, column) * broadcast(totals.time_unit)
        for output in range(SHARE_OUTPUT + 1):
            factors = simd.exp(load(totals.rates, output, column))
            store(totals.rates, output, column, factors * priors)


@entry_point
def observe_request(state: State, request: edgesim.Request) -> None:
    demand.count_request(state.demand, request)
    replay_buffer.record_request(state.examples, request.cell, request.item)
    cursor = state.examples.cursor[0]
    rate = compute_example_rate(state, _EXAMPLES_PER_REQUEST, _FULL_TRAINING_REQUESTS)
    cursor.credit = min(cursor.credit + rate, _MAX_CREDIT)
    if cursor.pending_sample_count >= BATCH_SIZE:
        cursor.pending_sample_count -= BATCH_SIZE
        train_network(state.network[0], state.examples, state.content.items)


@entry_point
def score_items(state: State, cell: int, items: Array, time_s: float, worths: Array) -> None:
    network, totals, cursor = state.network[0], state.demand.totals[0], state.examples.cursor[0]
    predict_rates(state, network, cell, items, time_s)
    compute_hit_odds(totals.rates, len(items), totals.residence_time, totals.worths)
    elapsed_units = totals.clock / (totals.time_unit * len(state.demand.cells))
    trained_units = totals.pretraining_units + elapsed_units
    prior_weight = 1 / (1 + (trained_units / _PRIOR_HALVING_UNITS) ** 4)
    for row in range(len(items)):
        odds = totals.worths[0, row] * totals.lifts[row] + _PRIOR_ODDS * prior_weight
        worths[row] = odds * (1 + _CACHED_BONUS * prior_weight * (row > 0))
    for _ in range(min(int(cursor.credit), _MAX_EXAMPLES_PER_BATCH, len(items) - 1)):
        cursor.credit -= 1
        cursor.pending_sample_count += _REPLAY_RATIO
        position = (replay_buffer.draw_uniform(cursor) - _ARRIVAL_SHARE) / (1 - _ARRIVAL_SHARE)
        row = max(int(position * len(items)), 0)
        replay_buffer.add_example(
            state.examples,
            (cell, items[row]),
            totals.priors[0, row],
            totals.time_unit,
            network.inputs[row:],
        )
