"""The network that all items share: it predicts the next w_kf from the last `window` values.

The latest value has two terms, w = a·q + (1 − a)·p̂, and the network predicts a growth factor for
each: ŵ = g_q·a·q + g_p·(1 − a)·p̂, with g = exp(a · output). The factors depend on p̂ and on the
earlier values of w, so ŵ is linear in q and the devices' predictions add up to the cell's.

Parameters are flat: a row of `HIDDEN_UNITS` weights for each feature, for the hidden bias and for
each output, and then the two output biases.
"""

import math
from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array
from edgesim.predictors.jit import compiled

HIDDEN_UNITS = 8
MAX_OUTPUT = 6.0
MAX_GRADIENT_NORM = 10.0
_MIN_RATIO, _LOG_SCALE = 0.02, 4.0
_MAX_FEATURE_INCREASE = 0.05
ZERO_SHARE_FEATURE = math.log(_MIN_RATIO) / _LOG_SCALE
_BLOCK_SIZE = 256  # Examples per pass of the vectorised loops, which keeps them in the L1 cache.


class LocalExamples(NamedTuple):
    """The examples of several models. Model m owns the columns `offsets[m]:offsets[m + 1]`."""

    offsets: Array
    features: Array  # Feature × example, float32.
    terms: Array  # 2 × example: the two terms of w in the round before the label's.
    labels: Array
    weights: Array


def create_parameters(feature_count: int) -> Array:
    """Return the untrained network, which predicts ŵ = w since its output weights are 0.

    Hidden units start as ReLU hinges on the level of p̂ and on the differences between rounds, in
    both directions. With so few units, some random draws learn markedly worse than others.
    """
    differences = np.eye(feature_count) - np.eye(feature_count, k=1)
    directions = 1.5 * differences[:, np.arange(HIDDEN_UNITS // 2) % feature_count]
    weights = np.hstack([directions, -directions]).ravel()
    return np.concatenate([weights, np.full(HIDDEN_UNITS, 0.2), np.zeros(2 * HIDDEN_UNITS + 2)])


def encode_shares(shares: Array, item_count: int) -> Array:
    """Return the feature for each of `shares`: the log of its ratio to the uniform share."""
    features = np.multiply(shares, item_count, dtype=np.float32)
    features += _MIN_RATIO
    np.log(features, out=features)
    features *= 1 / _LOG_SCALE
    return features


def add_shares(features: Array, shares: Array, item_count: int) -> Array:
    """Return `features` for shares that are greater by `shares`, up to a factor of about 1.2.

    Uncapped, one user's preferences dominate the loss, and bias the sum over users.
    """
    increase = np.log1p(shares * item_count * np.exp(-_LOG_SCALE * features)) / _LOG_SCALE
    return np.asarray(features + np.minimum(increase, _MAX_FEATURE_INCREASE))


@compiled
def _forward(parameters: Array, features: Array, start: int, stop: int, units: Array) -> None:
    """Fill `units` for the examples `start:stop`: the hidden units' rows, then the outputs'."""
    feature_count, example_count = len(features), stop - start
    first, second = units[HIDDEN_UNITS], units[HIDDEN_UNITS + 1]
    for example in range(example_count):
        first[example], second[example] = parameters[-2], parameters[-1]
    for unit in range(HIDDEN_UNITS):
        hidden = units[unit]
        bias = np.float32(parameters[feature_count * HIDDEN_UNITS + unit])
        for example in range(example_count):
            hidden[example] = bias
        for feature in range(feature_count):
            weight = np.float32(parameters[feature * HIDDEN_UNITS + unit])
            inputs = features[feature, start:stop]
            for example in range(example_count):
                hidden[example] += weight * inputs[example]
        first_weight = np.float32(parameters[(feature_count + 1) * HIDDEN_UNITS + unit])
        second_weight = np.float32(parameters[(feature_count + 2) * HIDDEN_UNITS + unit])
        for example in range(example_count):
            hidden[example] = max(hidden[example], np.float32(0))
            first[example] += first_weight * hidden[example]
            second[example] += second_weight * hidden[example]
    for outputs in (first, second):
        for example in range(example_count):
            outputs[example] /= np.float32(1) + abs(outputs[example]) / np.float32(MAX_OUTPUT)


@compiled
def _compute_outputs(models: Array, offsets: Array, features: Array) -> Array:
    outputs = np.empty((2, features.shape[1]), np.float32)
    units = np.empty((HIDDEN_UNITS + 2, _BLOCK_SIZE), np.float32)
    for model in range(len(models)):
        for start in range(offsets[model], offsets[model + 1], _BLOCK_SIZE):
            stop = min(start + _BLOCK_SIZE, offsets[model + 1])
            _forward(models[model], features, start, stop, units)
            for output in range(2):
                source, target = units[HIDDEN_UNITS + output], outputs[output, start:stop]
                for example in range(stop - start):
                    target[example] = source[example]
    return outputs


def predict_growth(
    models: Array, features: Array, mixing: float, offsets: Array | None = None
) -> Array:
    """Return g_q and g_p for each column of `features`, by one model or by a row per `offsets`."""
    if offsets is None:
        models, offsets = models[None], np.array([0, features.shape[1]])
    growth = _compute_outputs(models, offsets, features)
    growth *= np.float32(mixing)
    return np.exp(growth, out=growth)


@compiled
def _backward(
    parameters: Array, features: Array, start: int, stop: int, units: Array, gradient: Array
) -> None:
    """Add to `gradient`, given `units` with the loss's derivatives in the outputs' rows."""
    feature_count = len(features)
    for example in range(stop - start):
        grad_first, grad_second = units[HIDDEN_UNITS, example], units[HIDDEN_UNITS + 1, example]
        gradient[-2] += grad_first
        gradient[-1] += grad_second
        for unit in range(HIDDEN_UNITS):
            hidden = units[unit, example]
            if hidden > 0:
                first = (feature_count + 1) * HIDDEN_UNITS + unit
                second = first + HIDDEN_UNITS
                gradient[first] += grad_first * hidden
                gradient[second] += grad_second * hidden
                grad_hidden = grad_first * parameters[first] + grad_second * parameters[second]
                gradient[first - HIDDEN_UNITS] += grad_hidden
                for feature in range(feature_count):
                    value = features[feature, start + example]
                    gradient[feature * HIDDEN_UNITS + unit] += grad_hidden * value


@compiled
def compute_gradients(models: Array, examples: LocalExamples, mixing: float) -> Array:
    """Return each model's gradient of the Poisson loss, Σ weight·(ŵ − label·log ŵ) / `mixing`."""
    gradients = np.zeros(models.shape)
    offsets, features, terms, labels, weights = examples
    units = np.empty((HIDDEN_UNITS + 2, _BLOCK_SIZE), np.float32)
    for model in range(len(models)):
        parameters, gradient = models[model], gradients[model]
        for start in range(offsets[model], offsets[model + 1], _BLOCK_SIZE):
            stop = min(start + _BLOCK_SIZE, offsets[model + 1])
            _forward(parameters, features, start, stop, units)
            for example in range(start, stop):
                column = example - start
                first, second = units[HIDDEN_UNITS, column], units[HIDDEN_UNITS + 1, column]
                preference_term = terms[0, example] * np.exp(np.float32(mixing) * first)
                popularity_term = terms[1, example] * np.exp(np.float32(mixing) * second)
                predicted = preference_term + popularity_term + 1e-30
                grad = weights[example] * (1 - labels[example] / predicted)
                units[HIDDEN_UNITS, column] = (
                    grad * preference_term * (1 - abs(first) / MAX_OUTPUT) ** 2
                )
                units[-1, column] = grad * popularity_term * (1 - abs(second) / MAX_OUTPUT) ** 2
            _backward(parameters, features, start, stop, units, gradient)
    return gradients


def train_models(
    parameters: Array, examples: LocalExamples, mixing: float, epoch_count: int, step_matrix: Array
) -> Array:
    """Return a row per model: `parameters` after gradient descent on that model's examples.

    A step is the gradient, clipped to `MAX_GRADIENT_NORM`, times `step_matrix`.
    """
    models = np.tile(parameters, (len(examples.offsets) - 1, 1))
    for _ in range(epoch_count):
        gradients = compute_gradients(models, examples, mixing)
        norms = np.sqrt(np.vecdot(gradients, gradients))[:, None]
        models -= gradients @ step_matrix.T / np.maximum(norms / MAX_GRADIENT_NORM, 1)
    return models
