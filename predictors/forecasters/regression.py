"""For `auto`: robust ridge regression with varying coefficients, and a model of its errors.

With x the regressors, m the modifiers and σ the noise of a sample, the predicted change in the log
load is σ·mᵀ·W·x, and the scale of its error is σ·exp(v·m).
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array
from edgesim.predictors.forecasters.regressors import (
    ANOMALY_CHANGE,
    ANOMALY_RESIDUAL,
    LATEST_RESIDUAL,
    MEAN_RESIDUAL,
    PROFILE_CHANGE,
    VARIANCE,
    RegressionInputs,
)

# The penalties on the row of W for the constant modifier, on its other rows, and on v.
_CONSTANT_PENALTY, _VARYING_PENALTY, _ERROR_SCALE_PENALTY = 150, 3000, 50
_HUBER_THRESHOLD = 4.0  # In units of σ.
_ITERATION_COUNT = 8
_BLOCK_SIZE = 2048  # In samples.
_QUANTILE_LEVELS = np.linspace(0, 1, 2001)


class TrainingSet:
    """The samples of `inputs` in the mask `is_used`, with the change to `log_targets` of each."""

    def __init__(self, inputs: RegressionInputs, log_targets: Array, is_used: Array) -> None:
        self.regressors, self.modifiers = (
            inputs.regressors[:, is_used],
            inputs.modifiers[:, is_used],
        )
        self.noise, self.changes = inputs.noise[is_used], (log_targets - inputs.latest)[is_used]
        # Forecasts are scored on loads and not on their logarithms, so busy hours weigh more.
        self.sample_weights = inputs.baseline[is_used] * np.sqrt(self.noise.clip(0.1, 1) / 0.15)

    @cached_property
    def gram_matrix(self) -> Array:
        size = len(self.regressors) * len(self.modifiers)
        gram, weighted = np.zeros((size, size)), self.regressors * np.sqrt(self.sample_weights)
        for start in range(0, len(self.noise), _BLOCK_SIZE):
            block = slice(start, start + _BLOCK_SIZE)
            terms = (self.modifiers[:, None, block] * weighted[:, block]).reshape(size, -1)
            gram += terms @ terms.T
        return gram

    def compute_errors(self, weights: Array) -> Array:
        """Return the errors under W = `weights`, in units of σ."""
        return np.asarray(self.changes / self.noise - _predict_scaled_changes(weights, self))

    def compute_negative_gradient(self, weights: Array) -> Array:
        # The error is that of the load itself, since the mean of a logarithm is biased low.
        errors = np.expm1(np.minimum(self.compute_errors(weights) * self.noise, 3)) / self.noise
        influence = errors.clip(-_HUBER_THRESHOLD, _HUBER_THRESHOLD) * self.sample_weights
        return np.asarray((self.modifiers * influence) @ self.regressors.T)


def _predict_scaled_changes(weights: Array, inputs: RegressionInputs | TrainingSet) -> Array:
    return np.asarray(np.einsum("kc,kc->c", weights @ inputs.regressors, inputs.modifiers))


def _predict_error_scales(weights: Array, inputs: RegressionInputs | TrainingSet) -> Array:
    return np.asarray(np.exp(weights @ inputs.modifiers))


class VaryingRegression(NamedTuple):
    weights: Array  # W: modifiers × regressors.
    error_scale_weights: Array  # v.
    error_quantiles: Array  # Of the errors divided by their scales.

    def predict_changes(self, inputs: RegressionInputs) -> Array:
        """Return the change from the latest log load to the next."""
        return np.asarray(_predict_scaled_changes(self.weights, inputs) * inputs.noise)

    def predict_margins(self, inputs: RegressionInputs, level: float) -> Array:
        """Return two rows to add to a log load, for a central interval of coverage `level`."""
        tails = [(1 - level) / 2, (1 + level) / 2]
        low, high = np.interp(tails, _QUANTILE_LEVELS, self.error_quantiles)
        bounds = np.array([min(low, 0), max(high, 0)])
        scales = _predict_error_scales(self.error_scale_weights, inputs)
        return np.asarray(bounds[:, None] * scales * inputs.noise)


def create_prior_regression(inputs: RegressionInputs | TrainingSet) -> VaryingRegression:
    """Return the model before any fit, which is also the centre of the ridge penalty.

    It applies most of the profile's change, and reverts part of the way to the profile.
    """
    weights = np.zeros((len(inputs.modifiers), len(inputs.regressors)))
    weights[0, [PROFILE_CHANGE, LATEST_RESIDUAL, MEAN_RESIDUAL]] = 0.8, -0.4, 0.4
    weights[0, VARIANCE] = 0.25  # Corrects the mean of logarithms to the logarithm of the mean.
    weights[0, [ANOMALY_CHANGE, ANOMALY_RESIDUAL]] = 0.8, -0.1
    return VaryingRegression(
        weights, np.zeros(len(weights)), np.full(len(_QUANTILE_LEVELS), np.nan)
    )


def fit_regression(training_sets: Sequence[TrainingSet]) -> VaryingRegression:
    """Fit W to all `training_sets`, and the errors to the last: that of the forecast cells."""
    prior = create_prior_regression(training_sets[0]).weights
    penalties = np.full(prior.shape, float(_VARYING_PENALTY))
    penalties[0] = _CONSTANT_PENALTY
    gram = sum(data.gram_matrix for data in training_sets)
    inverse = np.linalg.inv(gram + np.diag(penalties.ravel()))
    weights = prior
    for _ in range(_ITERATION_COUNT):
        descent = sum(data.compute_negative_gradient(weights) for data in training_sets)
        descent = descent - penalties * (weights - prior)
        weights = weights + (inverse @ descent.ravel()).reshape(prior.shape)
    # In-sample errors are too small, so they are corrected for the effective degrees of freedom.
    sample_count = sum(len(data.noise) for data in training_sets)
    degrees_of_freedom = (1 - inverse.diagonal() * penalties.ravel()).sum()
    last_set = training_sets[-1]
    errors = last_set.compute_errors(weights) / max(1 - degrees_of_freedom / sample_count, 0.25)
    scale_weights = _fit_error_scale(last_set.modifiers, np.abs(errors))
    scaled_errors = errors / _predict_error_scales(scale_weights, last_set)
    quantiles = np.quantile(scaled_errors, _QUANTILE_LEVELS, method="weibull")
    return VaryingRegression(weights, scale_weights, quantiles)


def _fit_error_scale(modifiers: Array, absolute_errors: Array) -> Array:
    log_errors = np.log(absolute_errors / (absolute_errors.mean() + 1e-20) + 0.3)
    gram = modifiers @ modifiers.T + _ERROR_SCALE_PENALTY * np.eye(len(modifiers))
    return np.linalg.solve(gram, modifiers @ (log_errors - log_errors.mean()))
