"""For `auto`: the regressors of the next change in the log load, and their effect modifiers.

The profile is the weighted mean of a cell's reference days. A residual is the log load less the
profile, and an innovation is the change in the residual from one step to the next.
"""

from typing import Any, NamedTuple

import numpy as np

import edgesim
from edgesim.common.arrays import Array
from edgesim.common.units import DAY_S
from edgesim.predictors.forecasters.day_windows import (
    LAG_COUNT,
    LEAD_COUNT,
    DayWindows,
    LogScale,
    gather_windows,
)

_BLOCK_SIZE = 512  # In samples. Their windows then fit in the processor's cache.
_MIN_NOISE = 0.003
# In standard deviations: the residuals at which the anomaly weight leaves 0 and reaches 1.
_ANOMALY_RANGE = 1.5, 4.0
_EPSILON = 1e-6
_LAG_DECAYS = 0.5 ** (np.arange(LAG_COUNT) / 4)
_LAG_WEIGHTS = (_LAG_DECAYS / _LAG_DECAYS.sum()).astype(np.float32)
# The first regressors are also averaged over the other cells: two of the profile, then residuals.
_SHARED_PROFILE_COUNT, _SHARED_COUNT = 2, 6
# Indices of regressors.
PROFILE_CHANGE, LATEST_RESIDUAL, MEAN_RESIDUAL = 0, 2, 3
VARIANCE, ANOMALY_CHANGE, ANOMALY_RESIDUAL = range(-_SHARED_COUNT - 4, -_SHARED_COUNT - 1)


class RegressionInputs(NamedTuple):
    """The inputs of some samples. The last axis has a sample for each step and cell."""

    regressors: Array  # In units of `noise`.
    modifiers: Array  # From -1 to 1. The first is always 1.
    noise: Array  # The standard deviation of the innovations.
    latest: Array  # The latest log load.
    baseline: Array  # The profile's load over the mean load, or 0 without a reference day.
    scale: LogScale


def _normalise_weights(weights: Array) -> Array:
    return np.asarray(weights / (weights.sum(axis=0) + 1e-20))


def _average_days(weights: Array, values: Array) -> Array:
    return np.asarray(np.einsum("dc,d...c->...c", weights, values))


def _average_products(first: Array, second: Array) -> Array:
    """Return the mean of `first * second` over the hours, which are the second last axis."""
    return np.asarray(np.einsum("...hc,...hc->...c", first, second) / first.shape[-2])


def _compare_with_profile(profile: Array, latest: Array) -> list[Array]:
    """Return the next two changes of `profile`, and the residuals of `latest` from it."""
    residuals = latest - profile[-LAG_COUNT:]
    change = profile[LEAD_COUNT] - profile[LEAD_COUNT + 1]
    next_change = profile[LEAD_COUNT - 1] - profile[LEAD_COUNT]
    return [change, next_change, residuals[0], residuals.mean(axis=0), residuals[1], residuals[2]]


def _compute_similarity_weights(windows: DayWindows, weights: Array) -> Array:
    """Return day weights that favour the reference days that are closest to the latest loads."""
    differences = windows.references[:, -LAG_COUNT:] - windows.latest
    offset = differences.mean(axis=1)
    differences -= offset[:, None]
    distance = np.einsum("h,dhc,dhc->dc", _LAG_WEIGHTS, differences, differences) + 0.3 * offset**2
    distance /= _average_days(weights, distance) + _EPSILON
    return _normalise_weights(np.exp(-1.5 * np.minimum(distance, 20)) * np.sqrt(windows.weights))


def _compute_cell_inputs(windows: DayWindows) -> tuple[Array, Array, Array]:
    """Return the regressors and modifiers that need no other cell, and the remaining inputs."""
    latest, weights = windows.latest, _normalise_weights(windows.weights)
    profile = _average_days(weights, windows.references)
    residuals = latest - profile[-LAG_COUNT:]
    innovations = residuals[:-1] - residuals[1:]
    day_residuals = windows.references - profile
    day_residuals -= day_residuals.mean(axis=1, keepdims=True)
    day_innovations = day_residuals[:, :-1] - day_residuals[:, 1:]

    def blend_moments(of_references: Array, of_latest: Array) -> Array:
        return np.asarray(0.7 * _average_days(weights, of_references) + 0.3 * of_latest)

    variance = _EPSILON + blend_moments(
        _average_products(day_innovations, day_innovations),
        _average_products(innovations, innovations),
    )
    deviation = np.sqrt(variance)
    near_target = day_innovations[:, LEAD_COUNT - 1 : LEAD_COUNT + 2]
    target_variance = _average_days(weights, _average_products(near_target, near_target))
    target_deviation = np.sqrt(target_variance + _EPSILON)
    autocorrelation = blend_moments(
        _average_products(day_innovations[:, 1:], day_innovations[:, :-1]),
        _average_products(innovations[1:], innovations[:-1]),
    )
    autocorrelation /= variance
    # The regression coefficient of an innovation on the residual before it.
    reversion = _average_days(weights, _average_products(day_innovations, day_residuals[:, 1:]))
    residual_variance = _average_days(weights, _average_products(day_residuals, day_residuals))
    residual_variance += _EPSILON
    reversion /= residual_variance
    slopes = profile[:-1] - profile[1:]
    noise_share = variance / (variance + _average_products(slopes, slopes))
    weekday_weights = windows.weekday_weights / (windows.weekday_weights.sum(axis=0) + 0.5)
    innovation, excess = innovations[0], residuals[0] - residuals.mean(axis=0)
    similarity_weights = _compute_similarity_weights(windows, weights)
    regressors = [
        *_compare_with_profile(profile, latest),
        *_compare_with_profile(_average_days(similarity_weights, windows.references), latest),
        *(latest[[1, 2, 3, 5, 11, 23]] - latest[0]),
        latest.mean(axis=0) - latest[0],
        residuals[3:6].mean(axis=0),
        residuals[6:12].mean(axis=0),
        slopes[0],
        day_innovations[0, LEAD_COUNT] * (weights[0] > 0),
        _average_days(weekday_weights, day_innovations[:, LEAD_COUNT]),
        _average_days(weekday_weights, day_residuals[:, LEAD_COUNT]),
        np.maximum(innovation - deviation, 0),
        np.minimum(innovation + deviation, 0),
        np.maximum(excess - deviation, 0),
        deviation,
        variance,
    ]
    modifiers = [  # Each is shifted and scaled, so that its typical values span about ±1.
        np.log(deviation / 0.15),
        np.log(target_deviation / deviation) * 1.5,
        np.log((np.abs(innovations[:4]).mean(axis=0) + 1e-3) / deviation) + 0.3,
        innovation / deviation / 2,
        excess / deviation / 2,
        (autocorrelation + 0.25) * 4,
        (reversion + 0.4) * 3,
        (noise_share - 0.4) * 3,
        latest[0] * 1.5,
        profile[LEAD_COUNT] * 1.5,
    ]
    # Two consecutive large residuals of one sign indicate a crowd or an outage. Weights fitted to
    # normal days would revert the forecast to the profile, so separate regressors apply instead.
    has_same_sign = residuals[0] * residuals[1] > 0
    shift = np.minimum(np.abs(residuals[0]), np.abs(residuals[1])) * has_same_sign
    z_score = shift / np.maximum(deviation, np.sqrt(residual_variance))
    anomaly = np.interp(z_score, _ANOMALY_RANGE, (0, 1))
    anomaly_regressors = [regressors[PROFILE_CHANGE], residuals[0], innovation]
    gated = np.vstack(
        [np.array(regressors) * (1 - anomaly), np.array(anomaly_regressors) * anomaly]
    )
    baseline = np.exp(profile[LEAD_COUNT]) * windows.weights.any(axis=0)
    remaining = [deviation + _MIN_NOISE, latest[0], baseline, *windows.scale]
    return gated, np.tanh(modifiers), np.array(remaining)


def _compute_in_blocks(past: edgesim.Loads, steps: Array) -> list[Array]:
    """Return `_compute_cell_inputs` for every cell at each of `steps`."""
    cell_count = min(past.cells, _BLOCK_SIZE)
    step_count = _BLOCK_SIZE // cell_count
    blocks = [
        _compute_cell_inputs(
            gather_windows(past, steps[index : index + step_count], slice(cell, cell + cell_count))
        )
        for index in range(0, len(steps), step_count)
        for cell in range(0, past.cells, cell_count)
    ]
    return [np.concatenate(parts, axis=1) for parts in zip(*blocks, strict=True)]


def _average_other_cells(regressors: Array, weights: Array, shrinkage: Array) -> Array:
    """Return the weighted leave-one-out means of `regressors`: regressors × steps × cells."""
    regressors = regressors.clip(-0.7, 0.7)
    weighted, other_weights = regressors * weights, weights.sum(axis=1, keepdims=True) - weights
    means = (weighted.sum(axis=2, keepdims=True) - weighted) / (other_weights + _EPSILON)
    means[:_SHARED_PROFILE_COUNT] -= regressors[:_SHARED_PROFILE_COUNT]
    return np.asarray(means * shrinkage)


def compute_inputs(past: edgesim.Loads, steps: Array) -> RegressionInputs:
    """Return the inputs of every cell at each of the target `steps`."""
    regressors, modifiers, (noise, latest, baseline, *scale_fields) = _compute_in_blocks(
        past, steps
    )
    shape, scale = (len(steps), past.cells), LogScale(*scale_fields)
    is_shared = (baseline > 0).reshape(shape) & (scale.maximum > scale.minimum).reshape(shape)
    other_count = is_shared.sum(axis=1, keepdims=True) - is_shared
    shared = _average_other_cells(
        regressors[:_SHARED_COUNT].reshape(-1, *shape),
        is_shared / noise.reshape(shape) ** 2,  # Inverse-variance weights.
        other_count / (other_count + 2),
    )
    week_time_s = past.compute_week_offsets_s(steps)[:, None]
    angle, was_imputed = week_time_s * (2 * np.pi / DAY_S), ~past.observed[steps - 1]
    calendar: list[Any] = [1, np.sin(angle), np.cos(angle), week_time_s >= 5 * DAY_S, was_imputed]
    return RegressionInputs(
        np.vstack([regressors, shared.reshape(_SHARED_COUNT, -1)]) / noise,
        np.vstack([np.reshape(np.broadcast_arrays(*calendar), (len(calendar), -1)), modifiers]),
        noise,
        latest,
        baseline,
        scale,
    )
