"""Offered rates, daily profiles, unequal cells and uncacheable traffic."""

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim import ErrorCode
from edgesim.common.units import DAY, HOUR
from edgesim.kernel.requests import Requests
from tests.support.helpers import INSTANT_LINKS, expect_input_error, get_metrics
from tests.support.workloads import prepare_workload


class TwoSizes(edgesim.WorkloadGenerator):
    item_count, user_count, sizes = 2, 40, np.array([500_000, 3_000_000])

    def __init__(self, rate=1.0):
        self.rate = rate

    def generate_requests(self, start, end):
        rng = self.context.rng
        count = rng.poisson(self.rate * (end - start))
        return {
            "time": np.sort(rng.uniform(start, end, count)),
            "item": 1 * (rng.random(count) < 0.1),
        }

    def compute_expected_requests(self, start, end):
        return np.array([0.9, 0.1]) * self.rate * (end - start)


SIZES = {"items": 300, "users": 400, "size_spread": 1}
WORKLOADS = [
    {"kind": "zipf"} | SIZES,
    {"kind": "preference"} | SIZES,
    {"kind": "shot-noise", "lifetime": "1 h"} | SIZES | {"items": 30_000},
    {"kind": TwoSizes},
]


def generate_day(workload, cell_count=4):
    scenario = {"duration": "1 d", "network": {"cells": cell_count}, "workload": workload}
    stream = prepare_workload(scenario).create_stream(1)
    return stream, Requests.concatenate(stream.iterate_chunks())


@pytest.mark.parametrize("workload", WORKLOADS)
def test_busy_hour_rate_follows_daily_profile_from_start_time(workload):
    keys = {"busy_hour_rate": "8 Mbit/s", "daily_profile": [1, 0, 4, 2], "start_time": "12:00"}
    stream, requests = generate_day(workload | keys | {"scale": 2})
    steps = requests.times_ns // (6 * HOUR)
    rates_bps = np.bincount(steps, stream.content.sizes[requests.items], 4) * 8 / (6 * 3600)
    assert rates_bps == pytest.approx([16e6, 8e6, 4e6, 0], rel=0.06)
    assert stream.compute_means(0, DAY).sum() == pytest.approx(len(steps), rel=0.02)


@pytest.mark.parametrize("workload", [WORKLOADS[0], WORKLOADS[3]])
def test_cell_spread_keeps_offered_rate(workload):
    stream, requests = generate_day(workload | {"offered_rate": "8 Mbit/s", "cell_spread": 1}, 2)
    assert stream.content.sizes[requests.items].sum() / 86_400 == pytest.approx(1e6, rel=0.02)
    counts = np.bincount(requests.cells)
    # The quartiles of a normal distribution are 1.349 σ apart.
    assert counts.max() / counts.min() == pytest.approx(np.exp(1.349), rel=0.03)


def test_uncacheable_share_loads_every_link_and_scenario_is_saved():
    scenario = {
        "duration": "2 h",
        "replications": 1,
        "network": INSTANT_LINKS | {"cells": 2, "cache": "100%", "radio": {"model": "umi"}},
        "workload": {"items": 5, "users": 20, "offered_rate": "16 Mbit/s", "uncacheable": "30%"},
        "policies": ["lru", "ewma", "ideal"],
    }
    results = edgesim.run(scenario, out="saved", jobs=1)
    assert results.runs["requests"].nunique() == 1
    for column, expected in {"hit_ratio": 0.7, "backhaul_load": 0.3, "origin_load": 0.3}.items():
        assert results.runs[column].tolist() == pytest.approx([expected] * 3, abs=0.012)
    repeated = edgesim.run("saved/scenario.yaml", jobs=1)
    pd.testing.assert_frame_equal(get_metrics(repeated), get_metrics(results))


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ({"rate": "1/s", "offered_rate": "1 Gbit/s"}, ErrorCode.CONFLICTING_SETTINGS),
        ({"busy_hour_rate": "1 Gbit/s"}, ErrorCode.MISSING_VALUE),
        ({"offered_rate": "unlimited"}, ErrorCode.LIMIT_EXCEEDED),
        ({"offered_rate": "1 Tbit/s", "size": "1 kB"}, ErrorCode.LIMIT_EXCEEDED),
        ({"daily_profile": "night"}, ErrorCode.INVALID_VALUE),
        ({"daily_profile": [1, -1]}, ErrorCode.INVALID_VALUE),
        ({"daily_profile": [0]}, ErrorCode.INVALID_VALUE),
        ({"daily_profile": [1] * 23}, ErrorCode.INVALID_VALUE),
    ],
)
def test_invalid_demand_is_rejected(keys, code):
    with expect_input_error(code, mentions=list(keys)[-1]):
        prepare_workload({"workload": keys})
