"""`request_log: true`: the rows, and the files in an output directory."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import edgesim
from edgesim import ErrorCode
from edgesim.kernel import logs
from edgesim.model import run_log
from tests.support.helpers import (
    SMALL_ZIPF_SCENARIO,
    RecordedLog,
    create_requests,
    create_simulation,
    create_trace_scenario,
    expect_input_error,
    get_metrics,
    run_trace,
)
from tests.support.runs import SLOW_BACKHAUL, create_event

SHORT_SCENARIO = SMALL_ZIPF_SCENARIO | {"duration": "2 min", "policies": ["lru"]}
LOGGED_SCENARIO = SHORT_SCENARIO | {"request_log": True}


class FailingEviction(edgesim.EvictionPolicy):
    def insert(self, _item, _size):
        raise RuntimeError

    def evict(self):
        raise RuntimeError


def list_rows(table, *columns):
    rows = table[list(columns)].astype(object)
    return [tuple(row) for row in rows.where(rows.notna(), None).to_numpy()]


def test_rows_match_a_hand_calculation():
    # A fetch takes 1 s. The backhaul fails from 10 s to 11 s.
    times = [0, 0.5, 2, 3, 10.5]
    trace = create_requests("xxxyz", time=times, user=["u7", "007", "u7", "u7", "u7"], cell="north")
    events = [create_event("backhaul", 10, 1)]
    keys = {"events": events, "warmup": "1 s", "request_log": True}
    results = run_trace(trace, ["lru"], "1 item", network=SLOW_BACKHAUL, **keys)
    columns = "time", "user", "cell", "item", "outcome", "source", "latency_s", "is_warmup"
    assert list_rows(results.request_log, *columns) == [
        (0, "u7", "north", "x", "miss", "origin", 1, True),
        (0.5, "007", "north", "x", "delayed_hit", "in_flight", 0.5, True),
        (2, "u7", "north", "x", "hit", "cell", 0, False),
        (3, "u7", "north", "y", "miss", "origin", 1, False),
        (10.5, "u7", "north", "z", "failed", None, None, False),
    ]
    assert list_rows(results.cache_events, "time", "cache", "item", "event") == [
        (1, "north", "x", "admission"),
        (4, "north", "x", "eviction"),
        (4, "north", "y", "admission"),
    ]


def test_sliced_request_has_one_row_with_its_object_id():
    trace = create_requests("aa", size=[150, 20], object_size=300, range=["bytes=100-", "bytes=0-"])
    results = run_trace(trace, workload={"slice": 100}, request_log=True)
    assert list_rows(results.request_log, "user", "item", "bytes") == [
        (None, "a", 150),
        (None, "a", 20),
    ]
    assert results.cache_events.item.tolist() == ["a#1", "a#2", "a"]


def test_log_changes_no_result_and_sums_to_the_metrics():
    scenario = SMALL_ZIPF_SCENARIO | {
        "warmup": "2 min",
        "policies": ["lru", "ewma"],
        "workload": {"items": 300, "rate": "25/s", "size": "100 kB"},
        "network": {"cells": 3, "cache": "20 items", "neighbours": True}
        | {"core": {"cache": "50 items"}},
        "events": [create_event("outage", 300, 60, cell=1)],
        "replications": 1,
    }
    plain, results = edgesim.run(scenario), edgesim.run(scenario | {"request_log": True})
    pd.testing.assert_frame_equal(get_metrics(results), get_metrics(plain), check_exact=True)
    pd.testing.assert_frame_equal(results.links, plain.links, check_exact=True)
    assert plain.request_log.empty
    for run in results.itertuples():
        rows = results.request_log.query("policy == @run.policy")
        assert rows.request.tolist() == list(range(len(rows)))
        assert len(rows) > 3 * logs.BATCH_LENGTH
        rows = rows[~rows.is_warmup]
        assert (len(rows), rows.bytes.sum()) == (run.requests, run.requested_bytes)
        assert (rows.lookup == "hit").mean() == pytest.approx(run.hit_ratio)
        assert rows.latency_s.mean() == pytest.approx(run.latency_mean_s)
        periods = results.periods.query("policy == @run.policy and not warmup")
        assert (rows.outcome == "failed").sum() == periods.failed.sum() > 0
        events = results.cache_events.query("policy == @run.policy and not is_warmup")
        assert (events.event == "prefetch").any() == (run.policy == "ewma")


def test_kernel_passes_bounded_batches_and_retains_no_request_of_an_idle_cell():
    request_count = 3 * logs.BATCH_LENGTH
    cells = np.arange(request_count) > 0
    trace = create_requests(np.arange(request_count) % 5, cell=cells.astype(int))
    scenario = create_trace_scenario(trace, network={"radio": {"rate": "1 Gbit/s"}})
    create_simulation(scenario, log := RecordedLog()).run()
    assert max(map(len, log.request_batches)) <= logs.BATCH_LENGTH + 2
    assert 0 in log.request_batches[1]["serial"]


def test_writer_stops_waiting_for_a_stalled_request(tmp_path, monkeypatch):
    monkeypatch.setattr(run_log, "_MAX_PENDING_ROWS", 2)
    demand = create_simulation(SHORT_SCENARIO).workload.create_stream(0)
    with run_log.RunLogWriter(tmp_path, [0], [], 0).open_files(demand) as writer:
        for serials in ([1], [0], [4, 3, 5], [7], [2, 6]):
            rows = np.zeros(len(serials), logs.LOGGED_REQUEST)
            rows["serial"] = serials
            writer.add_requests(rows)
    with pa.OSFile(str(tmp_path / "requests.arrow")) as file:
        written = pa.ipc.open_file(file).read_all()["request"].to_pylist()
    assert written == [0, 1, 3, 4, 5, 2, 6, 7]


def test_sweep_labels_rows_and_omits_failed_runs():
    sweep = {"network.cache": ["5 items", "9 items"], "warmup": ["0 s", "1 min"]}
    with pytest.warns(UserWarning, match="FailingEviction"):
        results = edgesim.run(
            LOGGED_SCENARIO | {"policies": [FailingEviction, "lru"], "sweep": sweep}
        )
    keys = [*sweep, "policy", "replication"]
    counts = results.request_log.query("not is_warmup").groupby(keys).size()
    assert counts.to_dict() == results.query("status == 'ok'").set_index(keys).requests.to_dict()


def test_ids_are_text_if_only_some_points_have_integers():
    workloads = [{"kind": "zipf", "items": 1}, {"kind": "trace", "path": create_requests("aa")}]
    scenario = {"duration": "2 s", "replications": 1, "policies": ["lru"], "request_log": True}
    results = edgesim.run(
        scenario | {"network": {"cache": "1 item"}, "sweep": {"workload": workloads}}
    )
    assert set(results.request_log.item) == set(results.cache_events.item) == {"0", "a"}


def test_log_without_a_successful_run_has_its_columns():
    with pytest.warns(UserWarning, match="FailingEviction"):
        results = edgesim.run(LOGGED_SCENARIO | {"policies": [FailingEviction]})
    assert results.request_log.empty
    assert list(results.request_log) == list(edgesim.run(LOGGED_SCENARIO).request_log)


def test_log_survives_resuming_loading_and_replacement(tmp_path):
    out = tmp_path / "out"
    expected = edgesim.run(LOGGED_SCENARIO, out=out).request_log
    pd.testing.assert_frame_equal(pd.read_parquet(out / "requests.parquet"), expected)

    # A run whose stored log is truncated is repeated.
    next(out.glob(".edgesim-runs/*.log/requests.arrow")).write_bytes(b"ARROW1")
    resumed = edgesim.run(LOGGED_SCENARIO, out=out)
    assert resumed.reused_run_count == 1
    assert not (out / "previous").exists()

    loaded = edgesim.load(out)
    edgesim.run(SHORT_SCENARIO, out=out)
    assert not (out / "requests.parquet").exists()
    archived = edgesim.load(out / "previous" / "1")
    copied = pickle.loads(pickle.dumps(archived))  # noqa: S301
    shutil.rmtree(out)
    for results in (resumed, loaded, archived, copied):
        pd.testing.assert_frame_equal(results.request_log, expected)


def test_users_own_file_is_never_overwritten(tmp_path):
    Path(tmp_path, "requests.parquet").write_text("mine")
    with expect_input_error(ErrorCode.OUTPUT_CONFLICT):
        edgesim.run(LOGGED_SCENARIO, out=tmp_path)
    edgesim.run(SHORT_SCENARIO, out=tmp_path)
    assert Path(tmp_path, "requests.parquet").read_text() == "mine"
    assert edgesim.load(tmp_path).request_log.empty


def test_request_log_cannot_be_swept():
    with expect_input_error(ErrorCode.INVALID_VALUE):
        edgesim.run(SHORT_SCENARIO | {"sweep": {"request_log": [True, False]}})
