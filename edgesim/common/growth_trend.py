"""Exponential growth trends of weekly loads, with their uncertainty.

With t the week, counted from the last one, a cell's log load is

    z_t = level + growth·t + u_t + e_t

u is a random walk with u_0 = 0, and e is white noise. A straight line alone would treat the weeks
as independent, and overstate the certainty of the growth. The fit averages over the random walk's
share of the variance, weighted by restricted likelihood.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import softmax, stdtrit

from edgesim.common.arrays import Array

MAX_TREND_WEEKS = 104
_RANDOM_WALK_SHARES = (0.0, 0.03, 0.2, 0.6, 0.95)
_MIN_SQUARED_ERROR = 1e-24


class GrowthTrend(NamedTuple):
    """The trends of some cells, which are on the last axis. A cell without a trend has NaN."""

    level: Array  # The log load of the last week, without its noise.
    growth: Array  # The change in the log load per week.
    variance_coefficients: Array  # Of 1, t and t², in the variance of the level after t weeks.
    degrees_of_freedom: Array

    def compute_critical_values(self, level: float) -> Array:
        """Return the half-width of an interval of coverage `level`, in standard errors."""
        return np.asarray(stdtrit(self.degrees_of_freedom, (1 + level) / 2))

    def compute_growth_margins(self, level: float) -> Array:
        """Return the half-width of the interval of `growth` that has the coverage `level`."""
        errors = np.sqrt(self.variance_coefficients[2])
        return np.asarray(self.compute_critical_values(level) * errors)

    def compute_variances(self, weeks: Array) -> Array:
        """Return the variance of the log level, with a row for each of the future `weeks`."""
        return np.asarray(np.vander(weeks, 3, increasing=True) @ self.variance_coefficients)


def _fit_complete_weeks(log_loads: Array, weeks: Array, parameter_count: int) -> Array:
    """Return the level, the growth and the three variance coefficients as rows.

    With a `parameter_count` of 1, the growth is 0.
    """
    design = np.vander(weeks, parameter_count, increasing=True)
    shares = np.array(_RANDOM_WALK_SHARES)[:, None, None]
    covariance = shares * np.minimum.outer(-weeks, -weeks) + (1 - shares) * np.eye(len(weeks))
    precision = np.linalg.inv(covariance)
    parameter_covariance = np.linalg.inv(design.T @ precision @ design)
    estimates = parameter_covariance @ design.T @ precision @ log_loads
    residuals = log_loads - design @ estimates
    squared_errors = np.maximum((residuals * (precision @ residuals)).sum(1), _MIN_SQUARED_ERROR)
    degrees_of_freedom = len(weeks) - parameter_count
    log_volumes = np.linalg.slogdet(covariance)[1] - np.linalg.slogdet(parameter_covariance)[1]
    weights = softmax(-(log_volumes[:, None] + degrees_of_freedom * np.log(squared_errors)) / 2, 0)
    means = np.einsum("sc,spc->pc", weights, estimates)
    weighted_variances = weights * squared_errors / (degrees_of_freedom or np.nan)
    moments = np.zeros((2, 2, log_loads.shape[1]))
    moments[:parameter_count, :parameter_count] = np.einsum(
        "sc,spq->pqc", weighted_variances, parameter_covariance
    ) + np.einsum("sc,spc,sqc->pqc", weights, estimates - means, estimates - means)
    linear_coefficient = 2 * moments[0, 1] + shares.ravel() @ weighted_variances
    growth = means[1] if parameter_count == 2 else np.zeros_like(means[0])
    return np.array([means[0], growth, moments[0, 0], linear_coefficient, moments[1, 1]])


def fit_growth_trend(
    log_loads: Array, min_week_count: int, growth: float | None = None
) -> GrowthTrend:
    """Fit `log_loads`, which is weeks × cells with NaN for a missing week.

    A cell with under `min_week_count` weeks has no trend. A given `growth` is not estimated.
    """
    weeks = np.arange(1.0 - len(log_loads), 1)
    log_loads = log_loads - (growth or 0) * weeks[:, None]
    has_week, parameter_count = ~np.isnan(log_loads), 2 if growth is None else 1
    fields = np.full((5, log_loads.shape[1]), np.nan)
    patterns, pattern_indices = np.unique(has_week.T, axis=0, return_inverse=True)
    for index in np.flatnonzero(patterns.sum(axis=1) >= min_week_count):
        pattern, cells = patterns[index], pattern_indices == index
        fields[:, cells] = _fit_complete_weeks(
            log_loads[pattern][:, cells], weeks[pattern], parameter_count
        )
    degrees_of_freedom = has_week.sum(axis=0) - parameter_count
    return GrowthTrend(fields[0], fields[1] + (growth or 0), fields[2:], degrees_of_freedom)
