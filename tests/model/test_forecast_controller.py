"""Prefetch allowances and cache capacities that follow a load forecast."""

import numpy as np
import pytest
from scipy.optimize import brentq

import edgesim
from edgesim.model.prefetch.forecast_controller import allocate_capacities, compute_water_level
from tests.support.helpers import create_trace_scenario
from tests.support.hourly_traces import create_hourly_trace

MB = 10**6


def test_water_level_matches_root_finding():
    rng = np.random.default_rng(0)
    floors, volumes = rng.random((24, 50)), rng.uniform(0.01, 30, 50)
    expected = [
        brentq(lambda level, f=f, v=v: np.maximum(level - f, 0).sum() - v, 0, 100)
        for f, v in zip(floors.T, volumes, strict=True)
    ]
    assert compute_water_level(floors, volumes) == pytest.approx(expected)


def test_pool_is_allocated_in_proportion_to_load():
    assert allocate_capacities(np.full(3, 100), 0.75, np.array([6.0, 3, 0])).tolist() == [
        175,
        100,
        25,
    ]
    assert allocate_capacities(np.full(2, 10), 1, np.array([1.0, 0])).tolist() == [19, 1]
    assert allocate_capacities(np.full(2, 10), 1, np.zeros(2)).tolist() == [10, 10]
    assert (
        allocate_capacities(np.full(9, 10**17 + 1), 0.9, np.random.default_rng(0).random(9)).sum()
        == 9 * 10**17 + 9
    )


class RotatingPredictor(edgesim.Predictor):
    """Scores a different ten of the first hour's items in each period."""

    def observe(self, period):
        self.scores = np.zeros(len(period.catalogue))
        self.scores[period.index % 3 * 10 :][:10] = 1

    def predict(self):
        return self.scores


class DailyProfileForecaster(edgesim.Forecaster):
    """Predicts the daily profile of the traces below exactly."""

    def predict(self, past):
        return [MB * (30 if len(past) % 24 in (0, *range(12, 24)) else 2)]


def get_hourly_prefetch_mb(**policy):
    requests = create_hourly_trace(([30] + [2] * 11 + [30] * 12) * 3)
    keys = create_trace_scenario(requests, [{"use": RotatingPredictor} | policy], "10 items")
    return (edgesim.run(keys).periods["prefetch_bytes"][48:] / MB).tolist()


def test_prefetching_shifts_to_off_peak_hours():
    assert get_hourly_prefetch_mb() == [10] * 24
    # Water-filling 240 MB into 11 off-peak hours of 2 MB gives 24 MB, below the peak of 30 MB.
    assert get_hourly_prefetch_mb(forecaster=DailyProfileForecaster) == [0] + [10] * 11 + [0] * 12


def test_prefetching_is_limited_to_spare_link_capacity():
    # The link's capacity is 32.4 MB per hour, of which the forecast load uses 30 or 2.
    class LargeRotatingPredictor(RotatingPredictor):
        def observe(self, period):
            self.scores = np.zeros(len(period.catalogue))
            self.scores[period.index % 2 * 50 :][:50] = 1

    requests = create_hourly_trace(([30] + [2] * 11 + [30] * 12) * 3)
    policies = [{"use": LargeRotatingPredictor, "forecaster": DailyProfileForecaster}]
    keys = create_trace_scenario(
        requests, policies, "50 items", network={"backhaul": {"rate": "9 kB/s"}}
    )
    hourly_mb = edgesim.run(keys).periods["prefetch_bytes"][48:] / MB
    assert hourly_mb[12:].max() == 2
    assert 20 < hourly_mb[:12].max() <= 30
