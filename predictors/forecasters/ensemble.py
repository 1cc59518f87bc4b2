"""The forecaster `ensemble`."""

import numpy as np

import edgesim
from edgesim.common.arrays import Array
from edgesim.predictors.forecasters.auto import AutoForecaster
from edgesim.predictors.forecasters.chronos import Chronos

_AUTO_WEIGHT = 1 / 3


def _average_forecasts(of_chronos: Array, of_auto: Array | None) -> Array:
    """Return the weighted mean of both, or `of_chronos` where `auto` has no forecast."""
    if of_auto is None:
        return of_chronos
    return np.where(
        np.isnan(of_auto), of_chronos, of_chronos + _AUTO_WEIGHT * (of_auto - of_chronos)
    )


class Ensemble(Chronos):
    """The mean of the forecasts, and of the bounds, of `auto` and `chronos`, weighted 1 to 2.

    Unlike in `chronos`, a Chronos-2 model forecasts up to 64 cells jointly.

    Args:
        model: A Chronos-2 or Chronos-Bolt model: its name on the Hugging Face hub, or a directory
            with `config.json` and `model.safetensors`.
        window: The number of latest loads that the Chronos model reads.
        device: The torch device.
    """

    _forecasts_cells_jointly = True

    def start(self) -> None:
        super().start()
        self._auto = AutoForecaster()
        self._auto.context = self.context
        self._auto.start()

    def pretrain(self, others: edgesim.Loads) -> None:
        self._auto.pretrain(others)

    def fit(self, past: edgesim.Loads, cells: Array) -> None:
        self._auto.fit(past, cells)

    def predict(self, past: edgesim.Loads) -> Array:
        return _average_forecasts(super().predict(past), self._auto.predict(past))

    def predict_interval(self, past: edgesim.Loads, level: float) -> Array:
        return _average_forecasts(
            super().predict_interval(past, level), self._auto.predict_interval(past, level)
        )

    def predict_horizon(self, past: edgesim.Loads, times: Array, level: float) -> Array:
        return _average_forecasts(
            super().predict_horizon(past, times, level),
            self._auto.predict_horizon(past, times, level),
        )
