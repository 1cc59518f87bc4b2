"""A trace whose columns are in temporary files gives the results of one that is in memory."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.cli.templates.eviction import MyEviction
from edgesim.common import columns
from tests.support.helpers import create_trace_scenario, get_metrics
from tests.support.workloads import prepare_scenario

ROW_COUNT = 600


def draw_trace(row_count=ROW_COUNT):
    rng = np.random.default_rng(0)
    items = (80 * rng.random(row_count) ** 2).astype(int)
    return pd.DataFrame(
        {
            "time": 1_700_000_000 + np.sort(rng.integers(row_count, size=row_count)),
            "item": items,
            "size": 1000 * (1 + items % 4),
            "user": rng.integers(30, size=row_count),
        }
    )


def draw_choices(*choices):
    return np.random.default_rng(len(choices)).choice(np.array(choices, object), ROW_COUNT)


TRACE = draw_trace()
HTTP_LOG = TRACE.assign(
    item="/files/" + TRACE["item"].astype(str),
    size=TRACE["size"] * draw_choices(1, 1, 1, 2).astype(int),
    status=draw_choices(200, 200, 200, 304, 302),
    cache_status=draw_choices("HIT", "MISS"),
)
SURGE = {"kind": "surge", "at": "100 s", "for": "100 s", "factor": 2}
CASES = {
    "window": (TRACE, {"workload": {"from": "50 s"}, "duration": "400 s"}),
    "unsorted": (TRACE.assign(cell=draw_choices("a", "b")).sample(frac=1, random_state=0), {}),
    "random cells": (TRACE.drop(columns="user"), {"network": {"cells": 3}}),
    "no times": (TRACE[["item"]], {"workload": {"rate": "3/s"}}),
    "offline and predicted": (TRACE, {"policies": ["belady", "ewma", "oracle"]}),
    "scaled": (HTTP_LOG, {"workload": {"scale": 0.5}}),
    "expiry": (
        HTTP_LOG,
        {"workload": {"rules": [{"match": "/files/1*", "ttl": "20 s"}]}, "policies": ["ewma"]},
    ),
    "slices": (
        HTTP_LOG.assign(device=draw_choices("phone", "tv")),
        {"workload": {"slice": "2 kB"}},
    ),
    "operations": (
        TRACE.assign(
            operation=draw_choices("get", "get", "set", "delete"),
            size=draw_choices(10, 10, 20),
            op_count=draw_choices(1, 1, 1, 1, 3),
        ),
        {},
    ),
    "surge and groups": (
        HTTP_LOG.assign(device=draw_choices(None, None, "phone", "tablet")),
        {"events": [SURGE], "groups": {"by": "device"}},
    ),
    "video": (TRACE.assign(watch_time=draw_choices(2, 9)), {"video": {"duration": "12 s"}}),
}


def run_case(trace, keys, **options):
    keys = {"cache": "10 kB", "warmup": "60 s", "period": "1 min"} | keys
    return edgesim.run(create_trace_scenario(trace, **keys), **options)


def assert_same_results(results, expected):
    pd.testing.assert_frame_equal(get_metrics(results), get_metrics(expected))
    pd.testing.assert_frame_equal(results.blocks, expected.blocks)
    pd.testing.assert_frame_equal(results.periods, expected.periods)
    assert results.notes == expected.notes
    assert (results["status"] == "ok").all()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CASES)
def test_streamed_trace_gives_the_same_results(request, name):
    expected = run_case(*CASES[name])
    request.getfixturevalue("short_resident_columns")
    assert_same_results(run_case(*CASES[name]), expected)


@pytest.mark.usefixtures("short_resident_columns")
def test_workers_read_the_files_of_the_main_process():
    class UserLru(MyEviction):  # User code always runs in a worker.
        pass

    results = run_case(TRACE, {"policies": [UserLru]}, jobs=2)
    assert results["hit_ratio"].item() == run_case(TRACE, {})["hit_ratio"].item()


def test_prepared_trace_keeps_no_rows_in_memory(monkeypatch):
    monkeypatch.setattr(columns, "MAX_RESIDENT_ROWS", 10_000)
    row_count = 300_000
    scenario = create_trace_scenario(draw_trace(row_count))
    prepare_scenario(scenario)  # Imports modules, and loads compiled code.
    tracemalloc.start()
    experiment = prepare_scenario(scenario)
    used_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert experiment.workload.stream_source.request_count == row_count
    assert used_bytes < row_count
