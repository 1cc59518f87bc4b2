"""Synthetic load series, and forecaster settings that are small enough for tests."""

from pathlib import Path

import numpy as np
import pandas as pd

from edgesim.common import units
from edgesim.forecasting import forecaster_specs
from edgesim.forecasting.driver import ForecastDriver
from edgesim.plugins import load_history
from edgesim.plugins.registry import BUILT_IN_FORECASTERS
from edgesim.readers.series.load_series import read_series
from edgesim.readers.series.options import SeriesFormat

HOUR_S = 3600
MONDAY = pd.Timestamp("2024-01-01")
PRETRAINED_FORECASTERS = ("chronos", "ensemble")  # They need a download.
SMALL_FORECASTERS = {
    name: {"use": name, "name": name}
    for name in BUILT_IN_FORECASTERS
    if name not in PRETRAINED_FORECASTERS
}
SMALL_FORECASTERS["arima"] |= {"seasonal": [0, 1, 0]}
SMALL_FORECASTERS["lstm"] |= {"steps": 5}
SMALL_FORECASTERS["pooled-lstm"] |= {"steps": 3, "pooled_steps": 5}
SMALL_FORECASTERS["dmtp"] |= {"steps": 3, "pooled_steps": 5, "search_steps": 2, "search_cells": 2}


def make_daily_loads(days=8, cells="ab", start=MONDAY, noise=5.0, seed=0, tz=None):
    """Return hourly loads: a noisy daily sine around 100, with a random phase for each cell."""
    rng = np.random.default_rng(seed)
    times = pd.date_range(start, periods=round(days * 24), freq="h", name="time", tz=tz)
    wave = np.sin(2 * np.pi * (times.hour.to_numpy()[:, None] / 24 + rng.random(len(cells))))
    loads = 100 + 50 * wave + rng.normal(0, noise, wave.shape)
    return pd.DataFrame(loads.round(2), times, list(cells))


def to_loads(frame):
    times_s = frame.index[0].timestamp() + HOUR_S * np.arange(len(frame) + 1.0)
    return load_history.build_loads(frame.to_numpy(float), times_s, HOUR_S)


def create_forecast_driver(model, cell_count, **options):
    (spec,) = forecaster_specs.resolve_forecasters([model], []).values()
    return ForecastDriver(spec, cell_count, MONDAY.timestamp(), HOUR_S, **options)


def read_loads(source, period="1 h", **format_options):
    return read_series(
        source, units.parse_duration(period), SeriesFormat(**format_options), [Path.cwd()]
    )


def to_frame(series):
    return pd.DataFrame(
        series.values, series.calendar.to_timestamps(series.starts_ns[:-1]), series.cells
    )
