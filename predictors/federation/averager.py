"""The server's part of training: model averaging, and the devices' preconditioner."""

import numpy as np

import edgesim
from edgesim.common.arrays import Array
from edgesim.predictors.federation import growth_network, messages
from edgesim.predictors.federation.messages import Broadcast

_QUANTILES = (np.arange(64) + 0.5) / 64
_CURVATURE_RETENTION = 0.65  # Per 1 / a rounds, which is the time constant of p̂.
_VOLUME_RETENTION = 0.8  # Per round.
_PRIOR_PRECISION = 10.0
_RELATIVE_DAMPING = 0.25
_MAX_STALE_ROUNDS = 6  # The curvature changes slowly, and is costly to invert.
_HALF_STEP_MEMBERS = 30  # The cohort size at which a step is halved.
_MAX_STEP_NORM = 1.0
_NOISE_TOLERANCE = 0.1  # The noise's norm in a step at which the step is halved.


class ModelAverager:
    """Averages the devices' models, and computes the preconditioner of their gradients.

    Plain gradient steps, one per round, would take hundreds of rounds to train the network.
    Devices therefore multiply their gradients by the inverse curvature of the loss, which the
    server computes from public values alone.
    """

    def __init__(self, model: Array, noise_deviation: float) -> None:
        self._initial_model, self._noise_deviation = model, noise_deviation
        self._curvature, self._inverse = np.zeros((2, len(model), len(model)))
        self._round_count, self._stale_round_count = 0, 0
        self._volume, self._round_weight = 0.0, 0.0

    def average_models(self, model: Array, sums: edgesim.Sums, cohort_count: int) -> Array:
        """Return the next `model`, given the `sums` of `cohort_count` cohorts."""
        model_sum = sums.arrays["model"]
        sample_count = max(float(model_sum[-1]), 1)
        # A round with fewer samples than the preconditioner assumed takes a shorter step.
        share = min(sample_count / (self._volume or 1), 1)
        # So does one with few members, since one user's requests are not independent samples.
        share *= sums.members / (sums.members + _HALF_STEP_MEMBERS)
        self._round_weight = _VOLUME_RETENTION * self._round_weight + 1
        self._volume += (sample_count - self._volume) / self._round_weight
        step = messages.decode_model_step(model_sum[:-2] / sample_count, model, self._initial_model)
        noise_norm = messages.PARAMETER_UNIT * self._noise_deviation / sample_count
        noise_norm *= np.sqrt(cohort_count * len(model))
        step /= max(np.linalg.norm(step) / _MAX_STEP_NORM, 1)
        return np.asarray(model + step * share / (1 + (noise_norm / _NOISE_TOLERANCE) ** 2))

    def update_preconditioner(self, state: Broadcast) -> Array:
        """Return the matrix that turns the next round's mean gradient into a Gauss-Newton step."""
        self._round_count += 1
        self._stale_round_count += 1
        if self._stale_round_count >= min(self._round_count / 4, _MAX_STALE_ROUNDS):
            retention = _CURVATURE_RETENTION ** state.earlier_mixing[0]
            weight = np.sum(retention ** np.arange(self._stale_round_count))
            self._curvature *= retention**self._stale_round_count
            self._curvature += weight * self._volume * _estimate_curvature(state)
            damping = _PRIOR_PRECISION + _RELATIVE_DAMPING * self._curvature.diagonal().mean()
            self._inverse = np.linalg.inv(self._curvature + damping * np.eye(len(self._curvature)))
            self._stale_round_count = 0
        return self._volume * self._inverse


def _estimate_curvature(state: Broadcast) -> Array:
    """Return the Gauss-Newton matrix of the loss per request, from items at quantiles of p̂."""
    cumulative, mixing = state.compute_cumulative_shares(), state.earlier_mixing[0]
    columns = cumulative.searchsorted(_QUANTILES * cumulative[-1])
    features, terms = state.earlier_features.take(columns, 1), state.earlier_terms.take(columns, 1)
    predicted = (growth_network.predict_growth(state.model, features, mixing) * terms).sum(axis=0)
    # With a label of 0 and a weight of 1 / ŵ, an example's gradient is that of log ŵ / a.
    weights = 1 / (predicted.astype(float) + 1e-30)
    examples = growth_network.LocalExamples(
        np.arange(len(columns) + 1), features, terms, np.zeros(len(columns)), weights
    )
    jacobian = growth_network.compute_gradients(
        np.tile(state.model, (len(columns), 1)), examples, mixing
    )
    return np.asarray(mixing / len(columns) * (jacobian.T @ jacobian))
