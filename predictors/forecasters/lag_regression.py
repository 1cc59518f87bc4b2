"""The forecasters `linear` and `svr`: regression of a cell's load on its latest loads."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import NonNegativeFloat, PositiveFloat
lazy from sklearn.linear_model import Ridge
lazy from sklearn.svm import SVR

import edgesim
from edgesim.common.arrays import Array
from edgesim.plugins.api.settings import validate_settings
from edgesim.predictors.forecasters.per_cell import (
    LinearFilterForecaster,
    MinMaxScale,
    PerCellForecaster,
    WindowLength,
    select_trainable_cells,
)


def _build_samples(past: edgesim.Loads, cell: int, window: int) -> tuple[MinMaxScale, Array, Array]:
    """Return the scale of `cell`, its scaled windows, and the scaled load after each window.

    An imputed load is never a target.
    """
    scale = MinMaxScale.from_values(past.values[:, cell])
    rows = sliding_window_view(scale.transform(past.values[:, cell]), window + 1)
    rows = rows[past.observed[window:, cell] & ~np.isnan(rows[:, 0])]
    return scale, rows[:, :-1], rows[:, -1]


class Linear(LinearFilterForecaster):
    """Ridge regression of each cell's next load on its latest loads.

    With x a window of loads scaled to [0, 1] and y the load after it, the weights w and the
    intercept b minimise:

        Σ (y − w·x − b)² + ridge·‖w‖²

    Args:
        window: The number of latest loads. If it is omitted, it is one day plus one step.
        ridge: The L2 penalty. 0 gives ordinary least squares.
    """

    @validate_settings
    def __init__(self, window: WindowLength | None = None, ridge: NonNegativeFloat = 0.1) -> None:
        self.window, self.ridge = window, ridge

    def fit(self, past: edgesim.Loads, cells: Array) -> None:
        window = self.window or past.day + 1
        for cell in select_trainable_cells(past, cells, window):
            scale, inputs, targets = _build_samples(past, cell, window)
            # The penalty is never 0, since an exactly periodic load has zero singular values.
            model = Ridge(max(self.ridge, 1e-12), solver="svd").fit(inputs, targets)
            intercept = scale.inverse_transform(model.intercept_) - scale.low * model.coef_.sum()
            self.set_filter(cell, model.coef_, float(intercept))


class _SvrModel(NamedTuple):
    scale: MinMaxScale
    support_vectors: Array
    coefficients: Array
    intercept: float


class Svr(PerCellForecaster):
    """Support vector regression of each cell's next load on its latest loads.

    With x the window of loads scaled to [0, 1], x_j the support vectors, and a_j and b fitted:

        forecast = Σ_j a_j·exp(−gamma·‖x − x_j‖²) + b

    Args:
        window: The number of latest loads. If it is omitted, it is one day.
        c: The penalty C on errors beyond `epsilon`.
        epsilon: The error that is not penalised, on the scale of [0, 1].
        gamma: The coefficient of the Gaussian kernel.
    """

    @validate_settings
    def __init__(
        self,
        window: WindowLength | None = None,
        c: PositiveFloat = 3.0,
        epsilon: NonNegativeFloat = 0.02,
        gamma: PositiveFloat = 0.05,
    ) -> None:
        self.window, self.c, self.epsilon, self.gamma = window, c, epsilon, gamma
        self._models: dict[int, _SvrModel] = {}

    def fit(self, past: edgesim.Loads, cells: Array) -> None:
        window = self.window or past.day
        for cell in select_trainable_cells(past, cells, window):
            scale, inputs, targets = _build_samples(past, cell, window)
            model = SVR(C=self.c, epsilon=self.epsilon, gamma=self.gamma).fit(inputs, targets)
            self._models[cell] = _SvrModel(
                scale, model.support_vectors_, model.dual_coef_[0], model.intercept_[0]
            )
            self.has_model[cell] = True

    def predict_cells(self, past: edgesim.Loads, cells: Array) -> Array:
        lags = past.latest(self.window or past.day)
        return np.array([self._evaluate_model(self._models[cell], lags[:, cell]) for cell in cells])

    def _evaluate_model(self, model: _SvrModel, lags: Array) -> Array:
        # For one row, the input validation of `SVR.predict` takes ten times as long as this.
        distances = np.square(model.support_vectors - model.scale.transform(lags)).sum(axis=1)
        scaled = model.coefficients @ np.exp(-self.gamma * distances) + model.intercept
        return model.scale.inverse_transform(scaled)
