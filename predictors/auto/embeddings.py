"""Item embeddings that predict a user's next requests from the latest ones.

Each item has an input embedding u and an output embedding v. A history is h = Σ_age w_age·u_item,
with exponentially decaying weights w, and an item's score is h·v. Both embeddings are trained by
logistic regression with negative sampling.
"""

import numpy as np

from edgesim.common.arrays import Array
from edgesim.predictors.auto.sessions import SessionIndex, UserHistories
from edgesim.predictors.jit import compiled

FEATURE_COUNT = 2
_POSITIVE_COUNT, _NEGATIVE_COUNT = 4, 12  # Per example.
_EXAMPLES_PER_REQUEST = 32
_TRAINING_INTERVAL = 256  # In requests. A longer period gets no additional examples.
# After this many requests, the total training work grows only with their square root.
_FULL_TRAINING_REQUESTS = 100_000
_ROW_COUNT = 1 << 16  # Items share rows modulo this.
_EMBEDDING_SIZE = 32
_LEARNING_RATE, _WEIGHT_DECAY = 0.05, 0.005
# Half of the dimensions reflect the last few requests, and half the whole session.
_DECAYS = np.repeat([0.8, 0.96], _EMBEDDING_SIZE // 2)
_AGE_WEIGHTS = (_DECAYS ** np.arange(32)[:, None] * np.sqrt(1 - _DECAYS**2) / 2).astype(np.float32)


@compiled
def _encode_history(inputs: Array, history: Array, state: Array) -> None:
    state[:] = 0
    for age, item in enumerate(history[: len(_AGE_WEIGHTS)]):
        if item >= 0:
            for column in range(_EMBEDDING_SIZE):
                state[column] += _AGE_WEIGHTS[age, column] * inputs[item % _ROW_COUNT, column]


@compiled
def _train_embeddings(inputs: Array, outputs: Array, histories: Array, targets: Array) -> None:
    """Take an SGD step per history. A row of `targets` has the positives, then the negatives."""
    state, step = np.empty(_EMBEDDING_SIZE, np.float32), np.empty(_EMBEDDING_SIZE, np.float32)
    retention = np.float32(1 - _LEARNING_RATE * _WEIGHT_DECAY)
    for example, history in enumerate(histories):
        _encode_history(inputs, history, state)
        step[:] = 0
        for index, item in enumerate(targets[example]):
            if item < 0:
                continue
            output, score = outputs[item % _ROW_COUNT], np.float32(0)
            for column in range(_EMBEDDING_SIZE):
                score += output[column] * state[column]
            probability = 1 / (1 + _NEGATIVE_COUNT / _POSITIVE_COUNT * np.exp(-score))
            error = np.float32(_LEARNING_RATE * ((index < _POSITIVE_COUNT) - probability))
            for column in range(_EMBEDDING_SIZE):
                step[column] += error * output[column]
                output[column] = retention * output[column] + error * state[column]
        for age, item in enumerate(history[: len(_AGE_WEIGHTS)]):
            if item >= 0:
                row = inputs[item % _ROW_COUNT]
                for column in range(_EMBEDDING_SIZE):
                    row[column] = retention * row[column] + _AGE_WEIGHTS[age, column] * step[column]


@compiled
def _write_features(
    inputs: Array, outputs: Array, histories: Array, weights: Array, items: Array, out: Array
) -> None:
    state, half = np.empty(_EMBEDDING_SIZE, np.float32), _EMBEDDING_SIZE // 2
    out[:] = 1e-9
    for user in range(len(histories)):
        _encode_history(inputs, histories[user], state)
        for index, item in enumerate(items):
            short_term = long_term = np.float32(0)
            for column in range(half):
                short_term += outputs[item % _ROW_COUNT, column] * state[column]
                long_term += outputs[item % _ROW_COUNT, column + half] * state[column + half]
            out[index, 0] += weights[user] * np.exp(np.minimum(short_term, 20))
            out[index, 1] += weights[user] * np.exp(np.minimum(long_term, 20))
    np.log(out, out)


class ItemEmbeddings:
    def __init__(self, rng: np.random.Generator) -> None:
        shape = _ROW_COUNT, _EMBEDDING_SIZE
        self._inputs = rng.standard_normal(shape, np.float32) * np.float32(0.1)
        self._outputs = np.zeros_like(self._inputs)
        self._last_request_count = 0

    def train_if_due(self, sessions: SessionIndex, request_count: int) -> None:
        """Train on examples from `sessions` if enough requests have arrived since the last time."""
        new_count = request_count - self._last_request_count
        if new_count < min(request_count / 8, _TRAINING_INTERVAL) or not new_count:
            return
        self._last_request_count = request_count
        scale = min(_FULL_TRAINING_REQUESTS / request_count, 1) ** 0.5
        example_count = int(_EXAMPLES_PER_REQUEST * scale * min(new_count, _TRAINING_INTERVAL))
        examples = sessions.sample_examples(example_count, _POSITIVE_COUNT, _NEGATIVE_COUNT)
        _train_embeddings(self._inputs, self._outputs, *examples)

    def write_features(self, users: UserHistories, items: Array, out: Array) -> None:
        """Write log Σ_user weight·exp(h·v) for `items`, over each half of the dimensions."""
        _write_features(self._inputs, self._outputs, *users, items, out)
