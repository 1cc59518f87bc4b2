"""Use it with `edgesim forecast --model THIS_FILE:MyForecaster`; test it with `edgesim check`."""

import numpy as np
from numpy.typing import NDArray

import edgesim


class MyForecaster(edgesim.Forecaster):
    """Predicts the latest load plus `trust` times the change at the same step yesterday."""

    def __init__(self, trust: float = 0.5) -> None:
        # On the command line: --model '{use: THIS_FILE:MyForecaster, trust: 0.8}'
        self.trust = trust

    def fit(self, past: edgesim.Loads, cells: NDArray[np.int64]) -> None:
        """Fit any parameters on past.values[:, cells] here."""

    def predict(self, past: edgesim.Loads) -> NDArray[np.float64]:
        # A row per step and a column per cell. NaN for a new cell selects its latest load.
        recent = past.latest(past.day + 1)
        return np.asarray(recent[-1] + self.trust * (recent[1] - recent[0]))
