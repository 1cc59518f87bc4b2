"""The forecast of each cell's request count in the next period."""

import numpy as np

from edgesim.common.arrays import Array
from edgesim.predictors.jit import compiled

_RETENTIONS = np.array([0, 0.7, 0.97, 0.999])  # Per period, for each moving average.
_STATISTICS_RETENTION = 0.999


@compiled
def _update_forecast(
    sums: Array, means: Array, statistics: Array, counts: Array, elapsed: int, period_index: int
) -> Array:
    """Take a step of online EM, update the moving averages, and return the next forecast.

    The weights are `statistics[0] / statistics[1]`: attributed requests over exposure.
    """
    weights = statistics[0] / statistics[1]
    statistics *= _STATISTICS_RETENTION
    for cell in range(len(counts)):
        expected = 1e-12
        for column in range(len(_RETENTIONS)):
            expected += weights[column] * means[cell, column]
        for column in range(len(_RETENTIONS)):
            share = weights[column] * means[cell, column] / expected
            # If periods were skipped, the one that was forecast had no requests.
            statistics[0, column] += share * counts[cell] * (elapsed == 1)
            statistics[1, column] += means[cell, column]
    forecast = np.zeros(len(counts))
    for column, retention in enumerate(_RETENTIONS):
        decay, total = retention**elapsed, (1 - retention ** (period_index + 1)) / (1 - retention)
        statistics[0, column] += 1e-6  # So that a weight can recover from zero.
        statistics[1, column] += 1e-4
        for cell in range(len(counts)):
            sums[cell, column] = sums[cell, column] * decay + counts[cell]
            means[cell, column] = sums[cell, column] / total
            forecast[cell] += statistics[0, column] / statistics[1, column] * means[cell, column]
    return forecast


class VolumeForecaster:
    """Models a cell's count as Poisson, with a mean that is a weighted sum of moving averages."""

    def __init__(self, cell_count: int) -> None:
        self._sums, self.moving_averages = np.zeros((2, cell_count, len(_RETENTIONS)))
        self._statistics = np.array([[0.4, 0.4, 0.15, 0.05], [1, 1, 1, 1]])
        self._period_index = -1
        self.forecast = np.zeros(cell_count)
        self.nonempty_means = np.zeros(cell_count)  # Over the periods that had requests.

    def add_period(self, period_index: int, counts: Array) -> None:
        elapsed, self._period_index = period_index - self._period_index, period_index
        self.forecast = _update_forecast(
            self._sums, self.moving_averages, self._statistics, counts, elapsed, period_index
        )
        means = self.nonempty_means
        means += np.where(means, 0.05, 1) * (counts > 0) * (counts - means)
