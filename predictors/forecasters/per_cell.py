"""Base classes and scaling for the forecasters that fit one model per cell."""

from abc import abstractmethod
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field

import edgesim
from edgesim.common.arrays import Array

MAX_WINDOW = 2016  # A week of five-minute steps.
_MIN_SAMPLE_COUNT = 4

type WindowLength = Annotated[int, Field(ge=1, le=MAX_WINDOW)]


class MinMaxScale(NamedTuple):
    """The linear map of each cell's loads to [0, 1]."""

    low: Array
    span: Array

    @classmethod
    def from_values(cls, values: Array) -> Self:
        """Return the scale of each column of `values`, ignoring NaN."""
        low = np.fmin.reduce(values, initial=np.nan)
        return cls(low, np.fmax.reduce(values, initial=np.nan) - low)

    def transform(self, values: Array) -> Array:
        return np.asarray((values - self.low) / self.span)

    def inverse_transform(self, scaled: Array) -> Array:
        return np.asarray(scaled * self.span + self.low)


def select_trainable_cells(past: edgesim.Loads, cells: Array, window: int) -> Array:
    """Return those `cells` that vary, and have enough observed loads after `window` steps."""
    has_window = ~np.isnan(past.values[: max(len(past) - window, 0), cells])
    sample_counts = (past.observed[window:, cells] & has_window).sum(axis=0)
    varies = MinMaxScale.from_values(past.values[:, cells]).span > 0
    return np.asarray(cells[(sample_counts >= _MIN_SAMPLE_COUNT) & varies])


class PerCellForecaster(edgesim.Forecaster):
    """One model per cell. A cell with a short or constant history gets its latest load."""

    def start(self) -> None:
        self.has_model = np.zeros(self.context.cells, bool)

    @abstractmethod
    def predict_cells(self, past: edgesim.Loads, cells: Array) -> Array:
        """Return the next load of each of `cells`, for which `can_predict` is true."""

    def can_predict(self, past: edgesim.Loads) -> Array:  # noqa: ARG002
        """Return a mask of the cells that `predict_cells` supports."""
        return self.has_model

    def predict(self, past: edgesim.Loads) -> Array:
        loads: Array = past.latest(1)[0]
        if len(cells := np.flatnonzero(self.can_predict(past))):
            loads[cells] = self.predict_cells(past, cells)
        return loads

    def caveats(self, past: edgesim.Loads) -> dict[int, str]:
        return dict.fromkeys(np.flatnonzero(~self.can_predict(past)).tolist(), "the latest load")


class LinearFilterForecaster(PerCellForecaster):
    """Forecasts a linear combination of a cell's latest loads, plus an intercept."""

    def start(self) -> None:
        super().start()
        self._coefficients = np.zeros((0, self.context.cells))  # A row per lag, oldest first.
        self._intercepts = np.zeros(self.context.cells)

    def set_filter(self, cell: int, coefficients: Array, intercept: float) -> None:
        """Set the model of `cell`. `coefficients` has one entry per lag, oldest first."""
        if (missing_count := len(coefficients) - len(self._coefficients)) > 0:
            self._coefficients = np.pad(self._coefficients, [(missing_count, 0), (0, 0)])
        padding = len(self._coefficients) - len(coefficients)
        self._coefficients[:, cell] = np.pad(coefficients, (padding, 0))
        self._intercepts[cell], self.has_model[cell] = intercept, True

    def predict_cells(self, past: edgesim.Loads, cells: Array) -> Array:
        lags = np.nan_to_num(past.latest(len(self._coefficients)))
        return np.asarray(((lags * self._coefficients).sum(axis=0) + self._intercepts)[cells])
