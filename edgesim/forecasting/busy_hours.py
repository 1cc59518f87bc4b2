"""The busy hour of each cell and local day: the 60 minutes with the highest load."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.readers.series.load_series import LoadSeries

_MIN_MEASURED_FRACTION = 0.9  # Of a day's steps. With fewer, its busy hour may be missing.


class BusyHours(NamedTuple):
    """The busy hours of consecutive days. The arrays are days × cells."""

    first_date: np.datetime64
    loads: Array  # The mean load per step, or NaN for a day with too few measured steps.
    start_steps: Array

    def build_table(self, series: LoadSeries) -> pd.DataFrame:
        cells, days = np.nonzero(~np.isnan(self.loads.T))
        starts_ns = series.starts_ns[self.start_steps[days, cells]]
        return pd.DataFrame(
            {
                "cell": pd.array(series.cells, "str").take(cells),
                "time": series.calendar.to_timestamps(starts_ns),
                "load": self.loads[days, cells],
            }
        )


def find_busy_hours(series: LoadSeries) -> BusyHours:
    """Return the busy hours up to the last day that has one. A step may exceed an hour."""
    steps_per_day = units.DAY // series.calendar.period_ns
    window = max(round(units.HOUR / series.calendar.period_ns), 1)
    days = np.maximum.accumulate(series.local_starts_s[:-1] // units.DAY_S).astype(np.int64)
    edges = np.searchsorted(days, np.arange(days[0], days[-1] + 2))
    loads = np.full((len(edges) - 1, len(series.cells)), np.nan)
    start_steps = np.zeros(loads.shape, np.int64)
    min_step_count = _MIN_MEASURED_FRACTION * steps_per_day
    for day_index in np.flatnonzero(np.diff(edges) >= min_step_count):
        rows = slice(edges[day_index], edges[day_index + 1])
        windows = np.lib.stride_tricks.sliding_window_view(series.values[rows], window, axis=0)
        means = windows.mean(axis=2)
        is_complete = series.is_measured[rows].sum(axis=0) >= min_step_count
        loads[day_index, is_complete] = np.fmax.reduce(means)[is_complete]
        start_steps[day_index] = rows.start + np.nan_to_num(means, nan=-np.inf).argmax(axis=0)
    day_count = np.flatnonzero(~np.isnan(loads).all(axis=1)).max(initial=0) + 1
    return BusyHours(np.datetime64(int(days[0]), "D"), loads[:day_count], start_steps[:day_count])
