"""The forecasters `last` and `seasonal`, which repeat an earlier load."""

import numpy as np

import edgesim
from edgesim.common.arrays import Array


class LastLoad(edgesim.Forecaster):
    """Forecasts each cell's latest load. It has no settings."""

    def predict(self, past: edgesim.Loads) -> Array:
        return np.asarray(past.latest(1)[0])


class Seasonal(edgesim.Forecaster):
    """Forecasts the load at the same local time one week earlier.

    For a cell with under a week of history, it takes the previous day. It has no settings.
    """

    def predict(self, past: edgesim.Loads) -> Array:
        last_week = past.earlier(past.week)
        return np.where(np.isnan(last_week), past.earlier(past.day), last_week)

    def caveats(self, past: edgesim.Loads) -> dict[int, str]:
        new_cells = np.flatnonzero(np.isnan(past.earlier(past.week)))
        return dict.fromkeys(new_cells.tolist(), "the previous day's load")
