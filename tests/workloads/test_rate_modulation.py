"""Workloads whose rates come from a load series, and cells with opening times."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import edgesim
from edgesim.common.errors import ErrorCode
from edgesim.common.units import HOUR
from edgesim.kernel.requests import Requests
from tests.support.helpers import expect_input_error, write_file
from tests.support.workloads import prepare_workload

KINDS = ["zipf", "shot-noise", "preference"]


def build_series(**cells):
    length = len(next(iter(cells.values())))
    return pd.DataFrame({"time": pd.date_range("2024-01-01", periods=length, freq="h")} | cells)


def create_stream(kind, keys=None, **workload):
    settings = {"kind": kind, "items": 400, "users": 200, "rate": "1/s"} | workload
    return prepare_workload({"workload": settings} | (keys or {})).create_stream(0)


def count_by_hour_and_cell(stream, hour_count, cell_count):
    requests, table = (
        Requests.concatenate(stream.iterate_chunks()),
        np.zeros((hour_count, cell_count)),
    )
    assert (np.diff(requests.times_ns) >= 0).all()
    np.add.at(table, (requests.times_ns // HOUR, requests.cells), 1)
    return table


def assert_poisson(observed, means):
    assert not observed[means == 0].any()
    is_positive = means > 0
    statistic = ((observed - means)[is_positive] ** 2 / means[is_positive]).sum()
    assert 0.001 < stats.chi2.cdf(statistic, is_positive.sum()) < 0.999


@pytest.mark.parametrize("kind", KINDS)
def test_cell_rates_follow_load_series(kind):
    loads = np.random.default_rng(0).uniform(1, 9, (30, 3)) * [1, 5, 2]
    loads[:10, 2], loads[20, 0] = np.nan, 0
    stream = create_stream(kind, load=build_series(a=loads[:, 0], b=loads[:, 1], c=loads[:, 2]))
    means = np.nan_to_num(loads) / np.nansum(loads) * 30 * 3600
    assert_poisson(count_by_hour_and_cell(stream, 30, 3), means)
    assert stream.compute_means(8 * HOUR, 12 * HOUR).sum(axis=1) == pytest.approx(
        means[8:12].sum(0)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_item_counts_match_expected_counts(kind):
    stream = create_stream(kind, load=build_series(a=[1.0] * 4, b=[9.0] * 4), rate="20/s", items=60)
    requests, table = Requests.concatenate(stream.iterate_chunks()), np.zeros((2, 60))
    np.add.at(table, (requests.cells, requests.items), 1)
    means = stream.compute_means(0, 4 * HOUR)
    assert_poisson(table[means > 5], means[means > 5])


@pytest.mark.parametrize("kind", KINDS)
def test_later_loads_change_no_earlier_request(kind):
    loads, change_hour = np.ones(175), 170
    request_arrays = []
    for factor in (1, 50):
        loads[change_hour:] = factor
        stream = create_stream(kind, load=build_series(a=loads, b=np.ones(175)), rate="0.01/s")
        requests = Requests.concatenate(stream.iterate_chunks())
        request_arrays.append(np.array(requests)[:, requests.times_ns < change_hour * HOUR])
    assert request_arrays[0].size
    assert np.array_equal(*request_arrays)


def test_cell_has_no_requests_before_opening():
    keys = {"duration": "12 h", "network": {"cells": 2}}
    means = np.full((12, 2), 1800.0)
    means[:5, 1], means[5, 1] = 0, 900
    assert_poisson(
        count_by_hour_and_cell(create_stream("zipf", keys, opens={1: "5.5 h"}), 12, 2), means
    )


def test_closed_cell_prefetches_nothing():
    workload = {"items": 100, "rate": "0.1/s", "opens": {1: "3 h"}}
    keys = {"duration": "5 h", "network": {"cells": 2}, "workload": workload}
    periods = edgesim.run(keys | {"policies": ["ewma"], "replications": 1}).periods
    prefetched_bytes = periods[periods["cell"] == 1]["prefetch_bytes"].tolist()
    assert prefetched_bytes[:4] == [0, 0, 0, 5 * 10**6]


INVALID_SCENARIOS = [
    ("workload: {load: negative.csv}", ErrorCode.INVALID_VALUE, ["negative.csv", "'a'"]),
    ("workload: {load: zero.csv}", ErrorCode.INSUFFICIENT_DATA, "zero.csv"),
    (
        "duration: 1 d\nworkload: {load: good.csv}",
        ErrorCode.CONFLICTING_SETTINGS,
        ["duration", "3 h"],
    ),
    (
        "network: {cells: 3}\nworkload: {load: good.csv}",
        ErrorCode.CONFLICTING_SETTINGS,
        "network.cells",
    ),
    ("workload: {load: {path: good.csv, cells: [c]}}", ErrorCode.UNKNOWN_NAME, "'c'"),
    ("workload: {load: {path: good.csv, timezon: UTC}}", ErrorCode.UNKNOWN_KEY, "'timezone'"),
    (
        "workload: {load: {path: good.csv, period: 10 min}}",
        ErrorCode.CONFLICTING_SETTINGS,
        "workload.load.period '1 h'",
    ),
    ("workload: {opens: {9: 1 h}}", ErrorCode.UNKNOWN_NAME, ["workload.opens", "'9'"]),
]


@pytest.mark.parametrize(("text", "code", "mentions"), INVALID_SCENARIOS)
def test_invalid_load_or_opens_is_rejected(text, code, mentions):
    for name, value in {"negative": -1, "zero": 0, "good": 1}.items():
        build_series(a=[value] * 3, b=[value] * 3).to_csv(f"{name}.csv", index=False)
    with expect_input_error(code, mentions=mentions):
        edgesim.run(write_file("scenario.yaml", text))
