"""Use it with `policies: [lru, THIS_FILE:MyPredictor]`, and test it with `edgesim check`."""

import numpy as np
from numpy.typing import NDArray

import edgesim


class MyPredictor(edgesim.Predictor):
    """An exponential moving average of request counts, which decays by `memory` per period."""

    def __init__(self, memory: float = 0.9) -> None:
        # In a scenario: {use: THIS_FILE:MyPredictor, memory: 0.5}
        self.memory = memory
        self.average = np.zeros(0)

    def observe(self, period: edgesim.Period) -> None:
        # The catalogue grows as items become known, so the average grows with it.
        previous = edgesim.widen(self.average, len(period.catalogue))
        self.average = self.memory * previous + (1 - self.memory) * period.totals

    def predict(self) -> NDArray[np.float64]:
        # One row for all cells together. A row per cell works too; see period.counts.
        return self.average
