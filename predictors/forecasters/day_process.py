"""For `auto`: a Gaussian process over days, for each band of harmonics of the daily profile.

A Fourier coefficient of a cell's days is the sum of six components: a constant, an effect of the
day type, an effect of the weekday, an autoregression, a damped trend and white noise. Their
variances are not optimised: the forecast is the posterior mean over a grid of variance ratios. All
cells then share the grid's matrices, and a noisy cell's higher harmonics shrink towards zero.
"""

import itertools
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from edgesim.common.arrays import Array

# After this many days, the forecast repeats weekly.
FORECAST_DAY_COUNT = 28
_BAND_STARTS = (0, 3, 6, 13, 25, 49)  # In cycles per day.
# For each component: its variances relative to the white noise, with their prior weights.
_CONSTANT_PRIOR = {0.3: 1, 3: 1, 30: 1, 1e4: 0.1}
_DAY_TYPE_PRIOR = {0: 1, 0.5: 1, 3: 1, 30: 0.3}
_WEEKDAY_PRIOR = {0: 1, 1: 0.3, 300: 0.001}
_AUTOREGRESSION_PRIOR = {0: 1, 0.7: 1.5, 10: 0.7}
_TREND_PRIOR = {0: 1, 1: 0.4}  # Of the change in a week.
_TREND_DAMPING_DAYS = 7
_DAILY_AUTOCORRELATION = 0.85
_WEEKEND_CORRELATION = 0.8  # Between the day type effects of Saturday and Sunday.
_LIKELIHOOD_EXPONENT = 0.35  # Loads are not Gaussian, so the full likelihood is overconfident.
_PRIOR_CELL_COUNT = 10  # The weight of the prior when it is re-estimated from all cells.
_PRIOR_ITERATION_COUNT = 4


class _Grid(NamedTuple):
    """The matrices of each combination of variances, which is on the first axis."""

    prior: Array
    precisions: Array
    log_determinants: Array
    forecast_weights: Array  # Future days × past days.
    residual_weights: Array  # They map the past days to their leave-one-out residuals.
    variances: Array  # Of the leave-one-out residuals, followed by those of the future days.


@lru_cache(maxsize=16)
def _build_grid(day_count: int, first_weekday: int) -> _Grid:
    days = np.arange(day_count + FORECAST_DAY_COUNT)
    lags, is_weekend = np.abs(days[:, None] - days[:day_count]), (days + first_weekday) % 7 >= 5
    is_same_weekday, is_same_type = lags % 7 == 0, is_weekend[:, None] == is_weekend[:day_count]
    is_other_weekend_day = is_weekend[:, None] & ~is_same_weekday
    future_days = np.maximum(days - day_count, 0)
    damped_days = (
        days - future_days - _TREND_DAMPING_DAYS * np.expm1(-future_days / _TREND_DAMPING_DAYS)
    )
    trend_weeks = (damped_days - day_count / 2) / 7
    components = [
        np.ones(lags.shape),
        is_same_type * np.where(is_other_weekend_day, _WEEKEND_CORRELATION, 1),
        is_same_weekday,
        _DAILY_AUTOCORRELATION**lags,
        np.outer(trend_weeks, trend_weeks[:day_count]),
    ]
    priors = _CONSTANT_PRIOR, _DAY_TYPE_PRIOR, _WEEKDAY_PRIOR, _AUTOREGRESSION_PRIOR, _TREND_PRIOR
    ratios, weights = np.array(list(itertools.product(*(prior.items() for prior in priors)))).T
    covariances = np.tensordot(ratios.T, components, 1) + (lags == 0)
    past, cross = covariances[:, :day_count], covariances[:, day_count:]
    precisions = np.linalg.inv(past)
    diagonals, forecast_weights = np.einsum("gdd->gd", precisions), cross @ precisions
    prior_variances = 1 + ratios[:-1].sum(axis=0)[:, None] + np.outer(ratios[-1], trend_weeks**2)
    forecast_variances = prior_variances[:, day_count:] - (forecast_weights * cross).sum(axis=2)
    return _Grid(
        weights.prod(axis=0) / weights.prod(axis=0).sum(),
        precisions,
        np.linalg.slogdet(past)[1],
        forecast_weights,
        precisions / diagonals[..., None],
        np.column_stack([(1 / diagonals).mean(axis=1), forecast_variances]),
    )


def _compute_posterior(grid: _Grid, coefficients: Array) -> tuple[Array, Array]:
    """Return the probability and the noise variance of each cell and combination of variances.

    `coefficients` is cells × days × the real coefficients of one band.
    """
    cell_count, day_count, coefficient_count = coefficients.shape
    scatter = (coefficients @ coefficients.mT).reshape(cell_count, -1)
    noise = scatter @ grid.precisions.reshape(len(grid.prior), -1).T / day_count + 1e-20
    deviances = coefficient_count * (day_count * np.log(noise) + grid.log_determinants)
    deviances -= deviances.min(axis=1, keepdims=True)
    likelihoods, prior = np.exp(-_LIKELIHOOD_EXPONENT * deviances / 2), grid.prior
    for _ in range(_PRIOR_ITERATION_COUNT):
        posterior = likelihoods * prior
        posterior /= posterior.sum(axis=1, keepdims=True)
        prior = posterior.sum(axis=0) + _PRIOR_CELL_COUNT * grid.prior
    return posterior, noise


class DayProcess:
    """The process that fits some days, given as days × steps of a day × cells with mean zero.

    Attributes:
        error_ratios: Future days × cells: the standard deviation of the forecast error, relative
            to that of the leave-one-out residuals.
    """

    def __init__(self, days: Array, first_weekday: int) -> None:
        day_count, steps_per_day, cell_count = days.shape
        grid, harmonic_count = _build_grid(day_count, first_weekday), steps_per_day // 2 + 1
        edges = [start for start in _BAND_STARTS if start < harmonic_count] + [harmonic_count]
        self._grid, self._bands = grid, list(itertools.starmap(slice, itertools.pairwise(edges)))
        self._posteriors = []
        spectrum = np.fft.rfft(days, axis=1).transpose(2, 0, 1)
        variances = np.zeros((cell_count, grid.variances.shape[1]))
        spectrum[..., 0] /= np.sqrt(2)  # Its whole variance is in the real part.
        for band in self._bands:
            parts = [spectrum[..., band].real, spectrum[..., max(band.start, 1) : band.stop].imag]
            posterior, noise = _compute_posterior(grid, np.concatenate(parts, axis=2))
            self._posteriors.append(posterior)
            variances += (posterior * noise) @ grid.variances
        self.error_ratios: Array = np.sqrt(variances[:, 1:] / variances[:, :1]).T

    def _apply_weights(self, weights: Array, days: Array) -> Array:
        spectrum = np.fft.rfft(days, axis=1).transpose(2, 0, 1)
        parts = [
            np.tensordot(posterior, weights, 1) @ spectrum[..., band]
            for band, posterior in zip(self._bands, self._posteriors, strict=True)
        ]
        return np.fft.irfft(np.concatenate(parts, axis=2).transpose(1, 2, 0), days.shape[1], 1)

    def compute_residuals(self, days: Array) -> Array:
        """Return each of `days` minus its estimate from the other days."""
        return self._apply_weights(self._grid.residual_weights, days)

    def predict_days(self, days: Array, day_count: int) -> Array:
        """Return the `day_count` days after `days`, of which there are at most 28."""
        return self._apply_weights(self._grid.forecast_weights[:, :day_count], days)
