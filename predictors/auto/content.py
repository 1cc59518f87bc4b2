"""Inputs from the features of items and users, through vectors that are learned for their tokens.

An item's *quality* is the sum of its tokens' vectors, trained by the network's gradient. Its
*taste* is the sum of other vectors, and one of its own. That is compared with a request's
*audience*: the sum of the tastes of its cell and of its user's tokens.
"""

from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array
from edgesim.common.jit import inline
from edgesim.predictors import simd
from edgesim.predictors.auto.jit import entry_point
from edgesim.predictors.simd import LANE_COUNT, Vector, broadcast, load, store

FEATURE_COUNT = LANE_COUNT
NUMERIC_COLUMN_COUNT = 6  # Further numeric columns are ignored.
_CELL_AFFINITY, _RECENT_AFFINITY = NUMERIC_COLUMN_COUNT, NUMERIC_COLUMN_COUNT + 1
_QUALITY_LANES = np.isin(np.arange(LANE_COUNT), range(8, 12))[None].astype(np.float32)

# A learned vector takes a block of columns: its lanes, and then AdaGrad's accumulator.
_BLOCK_WIDTH = LANE_COUNT + 1
TASTE, _QUALITY = 0, _BLOCK_WIDTH
MEMBER_COUNT = 2 * _BLOCK_WIDTH  # The column with the number of items or users that have a token.
TOKEN_COLUMN_COUNT = MEMBER_COUNT + 1
NUMBERS = _BLOCK_WIDTH  # A member's first column after its taste.
MEMBER_COLUMN_COUNT = NUMBERS + LANE_COUNT
# A cell's columns after its taste: the moving averages of its audience vectors.
_LONG_AUDIENCE, _SHORT_AUDIENCE = _BLOCK_WIDTH, _BLOCK_WIDTH + LANE_COUNT
CELL_COLUMN_COUNT = _SHORT_AUDIENCE + LANE_COUNT
_LONG_WEIGHT, _SHORT_WEIGHT = 1 / 128, 1 / 8
# The quality of a rarer token would overfit the requests for its items.
_MIN_ITEMS_PER_TOKEN = 24
_QUALITY_LEARNING_RATE, _TASTE_LEARNING_RATE = 0.05, 0.2


class Members(NamedTuple):
    """The encoded features of all items, or of all users."""

    vectors: Array  # A row per member: an item's own taste, and then its numbers' normal scores.
    tokens: Array  # Row indices of `token_vectors`, padded with 0.
    token_vectors: Array


class Content(NamedTuple):
    items: Members
    cell_vectors: Array  # A row per cell, and a last one for all cells.


@inline
def _sum_token_vectors(members: Members, index: int, block: int) -> Vector:
    total = broadcast(0.0)
    for token in members.tokens[index]:
        if not token:
            break
        total += load(members.token_vectors, token, block)
    return total


@inline
def _compute_taste(items: Members, item: int) -> Vector:
    return load(items.vectors, item, TASTE) + _sum_token_vectors(items, item, TASTE)


@inline
def _apply_adagrad(vectors: Array, row: int, block: int, step: Vector, squared_norm: float) -> None:
    vectors[row, block + LANE_COUNT] += squared_norm
    rate = broadcast(1 / np.sqrt(vectors[row, block + LANE_COUNT] + np.float32(1)))
    store(vectors, row, block, load(vectors, row, block) + rate * step)


@inline
def write_quality(items: Members, item: int, inputs: Array) -> None:
    """Replace the quality in the one-row matrix `inputs` of content features by the current one."""
    others = load(inputs, 0, 0) * (broadcast(1.0) - load(_QUALITY_LANES, 0, 0))
    store(inputs, 0, 0, others + _sum_token_vectors(items, item, _QUALITY))


@inline
def train_quality(items: Members, item: int, gradient: Vector) -> None:
    """Take an AdaGrad step, given the loss's `gradient` by the item's content features."""
    gradient *= load(_QUALITY_LANES, 0, 0)
    step, squared_norm = (
        gradient * broadcast(-_QUALITY_LEARNING_RATE),
        simd.sum_lanes(gradient * gradient),
    )
    for token in items.tokens[item]:
        if not token:
            break
        if items.token_vectors[token, MEMBER_COUNT] >= _MIN_ITEMS_PER_TOKEN:
            _apply_adagrad(items.token_vectors, token, _QUALITY, step, squared_norm)


@inline
def write_features(content: Content, cell: int, items: Array, inputs: Array) -> None:
    """Write a row of `inputs` for each of `items`: numbers, affinities and quality."""
    audience = load(content.cell_vectors, cell, _LONG_AUDIENCE)
    cell_audience = audience - load(
        content.cell_vectors, len(content.cell_vectors) - 1, _LONG_AUDIENCE
    )
    recent_audience = load(content.cell_vectors, cell, _SHORT_AUDIENCE) - audience
    for row, item in enumerate(items):
        quality = _sum_token_vectors(content.items, item, _QUALITY)
        store(inputs, row, 0, load(content.items.vectors, item, NUMBERS) + quality)
        taste = _compute_taste(content.items, item)
        inputs[row, _CELL_AFFINITY] = simd.sum_lanes(taste * cell_audience)
        inputs[row, _RECENT_AFFINITY] = simd.sum_lanes(taste * recent_audience)


@inline
def _compute_audience(content: Content, users: Members, cell: int, user: int) -> Vector:
    return load(content.cell_vectors, cell, TASTE) + _sum_token_vectors(users, user, TASTE)


@inline
def _train_taste(members: Members, index: int, vectors: Array, row: int, direction: Vector) -> None:
    """Move the tastes of a member's tokens, and the one in `vectors[row]`, in `direction`."""
    step = direction * broadcast(_TASTE_LEARNING_RATE)
    squared_norm = simd.sum_lanes(direction * direction)
    _apply_adagrad(vectors, row, TASTE, step, squared_norm)
    for token in members.tokens[index]:
        if not token:
            break
        _apply_adagrad(members.token_vectors, token, TASTE, step, squared_norm)


@inline
def _average_audience(
    vectors: Array, row: int, block: int, audience: Vector, weight: float
) -> None:
    mean = load(vectors, row, block)
    store(vectors, row, block, mean + broadcast(weight) * (audience - mean))


@entry_point
def train_tastes(content: Content, users: Members, requests: Array, negatives: Array) -> None:
    """Take an AdaGrad step per request on −log σ(taste · (its audience − another request's)).

    Each row of `requests` and `negatives` is (cell, item, user). The cells' audiences are updated.
    """
    vectors = content.cell_vectors
    for index in range(len(requests)):
        cell, item, user = requests[index, 0], requests[index, 1], requests[index, 2]
        audience = _compute_audience(content, users, cell, user)
        _average_audience(vectors, cell, _SHORT_AUDIENCE, audience, _SHORT_WEIGHT)
        _average_audience(vectors, cell, _LONG_AUDIENCE, audience, _LONG_WEIGHT)
        all_cells = len(vectors) - 1
        _average_audience(vectors, all_cells, _LONG_AUDIENCE, audience, _LONG_WEIGHT / all_cells)
        contrast = audience - _compute_audience(
            content, users, negatives[index, 0], negatives[index, 2]
        )
        taste = _compute_taste(content.items, item)
        error = 1 / (1 + np.exp(simd.sum_lanes(taste * contrast)))
        _train_taste(content.items, item, content.items.vectors, item, contrast * broadcast(error))
        for rows, sign in ((requests, 1.0), (negatives, -1.0)):
            direction = taste * broadcast(sign * error)
            _train_taste(users, rows[index, 2], vectors, rows[index, 0], direction)
