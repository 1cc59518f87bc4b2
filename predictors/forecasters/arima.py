"""The forecaster `arima`."""

import warnings
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field
lazy from scipy.linalg import solve_toeplitz
lazy from statsmodels.tsa.arima_process import arma_acovf
lazy from statsmodels.tsa.statespace.sarimax import SARIMAX

import edgesim
from edgesim.common.arrays import Array
from edgesim.plugins.api.settings import validate_settings
from edgesim.predictors.forecasters.per_cell import (
    LinearFilterForecaster,
    MinMaxScale,
    select_trainable_cells,
)

type ArimaOrder = Annotated[
    Sequence[Annotated[int, Field(ge=0, le=12)]], Field(min_length=3, max_length=3)
]

# The time of a fit is cubic in the season's length, so a longer season is only differenced.
_MAX_FITTED_SEASON = 48


def _build_differencing_polynomial(lags: Sequence[int]) -> Array:
    """Return the coefficients of Π (1 − B^lag), where B is the backshift operator."""
    polynomial: Array = np.ones(1)
    for lag in lags:
        polynomial = np.convolve(polynomial, np.r_[1, np.zeros(lag - 1), -1])
    return polynomial


class Arima(LinearFilterForecaster):
    """Seasonal ARIMA with a season of one day, fitted to each cell by maximum likelihood.

    With y the load, e white noise, B the backshift operator and s the steps per day:

        φ(B)·Φ(B^s)·(1 − B)^d·(1 − B^s)^D·y = θ(B)·Θ(B^s)·e

    The polynomials φ, θ, Φ and Θ have the degrees p, q, P and Q. The forecast equals that of a
    Kalman filter over the latest week. If a fit fails, the cell's forecast is its latest load plus
    the previous day's change, and a note reports that.

    Args:
        order: The orders [p, d, q] of autoregression, differencing and moving average.
        seasonal: The seasonal orders [P, D, Q]. If it is omitted, it is [1, 0, 1], or [0, 1, 0]
            for periods under 30 min.
    """

    @validate_settings
    def __init__(self, order: ArimaOrder = (1, 0, 1), seasonal: ArimaOrder | None = None) -> None:
        self.order, self.seasonal = order, seasonal
        self._failed_cells: set[int] = set()

    def _resolve_seasonal_order(self, season: int) -> ArimaOrder:
        if season == 1:
            return 0, 0, 0
        return self.seasonal or ((1, 0, 1) if season <= _MAX_FITTED_SEASON else (0, 1, 0))

    def fit(self, past: edgesim.Loads, cells: Array) -> None:
        seasonal = self._resolve_seasonal_order(past.day)
        polynomial = _build_differencing_polynomial([1] * self.order[1] + [past.day] * seasonal[1])
        for cell in select_trainable_cells(past, cells, len(polynomial) - 1):
            loads = past.values[-past.ages[cell] :, cell]
            mean, span = loads.mean() * (len(polynomial) == 1), MinMaxScale.from_values(loads).span
            differences = np.convolve(loads - mean, polynomial, "valid") / span
            differences[~past.observed[-len(differences) :, cell]] = np.nan
            lag_count = min(len(differences), max(past.week - len(polynomial) + 1, 1))
            self._failed_cells.discard(cell)
            try:
                weights = self._fit_weights(differences, seasonal, past.day, lag_count)
                coefficients = -np.convolve(np.r_[1, -weights], polynomial)[:0:-1]
            except ValueError:  # With almost no noise, the likelihood peaks at a unit root.
                coefficients = -_build_differencing_polynomial([1, past.day])[:0:-1]
                self._failed_cells.add(cell)
            self.set_filter(cell, coefficients, mean * (1 - coefficients.sum()))

    def caveats(self, past: edgesim.Loads) -> dict[int, str]:
        failed = dict.fromkeys(self._failed_cells, "the previous day's change")
        return super().caveats(past) | failed

    def _fit_weights(
        self, differences: Array, seasonal: ArimaOrder, season: int, lag_count: int
    ) -> Array:
        """Fit an ARMA model, and return its best linear predictor's weights, newest lag first."""
        (p, _, q), (seasonal_p, _, seasonal_q) = self.order, seasonal
        parameter_count = p + q + seasonal_p + seasonal_q
        if not parameter_count or np.nanstd(differences) < 1e-9:
            return np.zeros(0)
        with warnings.catch_warnings(action="ignore"):  # Short histories converge slowly.
            model = SARIMAX(
                differences,
                order=(p, 0, q),
                seasonal_order=(seasonal_p, 0, seasonal_q, season * bool(seasonal_p + seasonal_q)),
                concentrate_scale=True,
            ).fit(np.zeros(parameter_count), disp=False, cov_type="none", low_memory=True)
        covariances = arma_acovf(
            model.polynomial_reduced_ar, model.polynomial_reduced_ma, lag_count + 1
        )
        weights = np.asarray(solve_toeplitz(covariances[:-1], covariances[1:]))
        residual_share = 1 - weights @ covariances[1:] / covariances[0]
        if not (residual_share > 1e-7 and np.abs(weights).sum() < 100):
            raise ValueError("The autocovariance matrix is numerically singular.")
        return weights
