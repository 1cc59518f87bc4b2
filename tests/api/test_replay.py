"""`edgesim replay`."""

import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.common.errors import ErrorCode
from tests.support.helpers import (
    assert_cli_error,
    create_requests,
    expect_input_error,
    invoke_cli,
    write_file,
)

pytestmark = pytest.mark.filterwarnings(r"ignore:[\d,]+ rows? ")

TRACE_CSV = b"time,item,size\n" + b"".join(
    b"%d,%d,%d\n" % (1_700_000_000 + 10 * index, item, 100 * item)
    for index, item in enumerate([1, 2, 1, 3, 2, 1, 1])
)


def test_trace_statistics_match_known_values():
    statistics = edgesim.replay(
        create_requests("ABACAB", size=[1, 2, 1, 5, 1, 2]), "lru"
    ).statistics
    assert statistics == pytest.approx(
        {
            "requests": 6,
            "items": 3,
            "catalogue_bytes": 8,
            "asked_once": 1 / 3,
            "zipf_exponent": np.nan,
            "best_hit_ratio": 0.5,
            "best_backhaul_load": 8 / 12,
        },
        nan_ok=True,
    )
    for exponent in (0.6, 1.1):
        items = np.random.default_rng(0).choice(
            20_000, 300_000, p=edgesim.zipf_popularity(20_000, exponent)
        )
        fitted_exponent = edgesim.replay(create_requests(items), "lru", "1%").statistics[
            "zipf_exponent"
        ]
        assert fitted_exponent == pytest.approx(exponent, abs=0.03)


@pytest.mark.parametrize("warmup", [3, "3 s"])
def test_warmup_is_not_measured(warmup):
    results = edgesim.replay(create_requests("ABCABC"), "lru", "3 items", warmup=warmup)
    assert results.hit_ratio.item() == 1


def test_item_larger_than_the_cache_evicts_nothing():
    results = edgesim.replay(create_requests("ABA", size=[10, 500, 10]), capacities="100 B")
    assert results.hits.eq(1).all()


def test_trace_without_repeats_has_a_hit_ratio_bound_of_zero():
    path = write_file("once.txt", "\n".join(f"v{index}" for index in range(100)))
    assert edgesim.replay(path, "lru").statistics["best_hit_ratio"] == 0
    assert "0.0000" in invoke_cli("replay", path, "--policy", "lru").stdout


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["absent.csv"], ErrorCode.FILE_NOT_FOUND),
        (["empty.csv"], ErrorCode.INSUFFICIENT_DATA),
        (["t.csv", "--capacity", "100"], ErrorCode.INVALID_UNIT),
        (["t.csv", "--policy", "ewma"], ErrorCode.UNMET_REQUIREMENT),
        (["t.csv", "--plot", "curve.gif"], ErrorCode.UNSUPPORTED_FORMAT),
        (["t.csv", "--column", "item"], ErrorCode.SYNTAX_ERROR),
    ],
)
def test_invalid_input_gives_one_error(arguments, code):
    Path("t.csv").write_bytes(TRACE_CSV)
    write_file("empty.csv", "time,item\n")
    result = invoke_cli("replay", *arguments)
    assert_cli_error(result, code)
    assert not result.stdout


@pytest.mark.parametrize("plot_file", ["curve.png", "curve.svg", "curve.pdf"])
def test_command_saves_table_and_plot_without_overwriting_user_files(plot_file):
    Path("t.csv").write_bytes(TRACE_CSV)
    invoke_cli("new", "eviction")
    options = [
        "--policy",
        "my_eviction.py:MyEviction",
        "--policy",
        "{use: fifo, name: =f}",
        "--capacity",
        "2 items",
        "--capacity",
        "1 kB",
    ]
    for _ in range(2):
        result = invoke_cli("replay", "t.csv", *options, "--out", "r.csv", "--plot", plot_file)
        assert result.exit_code == 0
    table = pd.read_csv("r.csv")
    assert list(table.columns[:5]) == [
        "policy",
        "capacity",
        "requests",
        "hit_ratio",
        "byte_hit_ratio",
    ]
    assert table[["policy", "capacity", "hits"]].to_numpy().tolist() == [
        ["MyEviction", "2 items", 2],
        ["MyEviction", "1 kB", 4],
        ["'=f", "2 items", 3],
        ["'=f", "1 kB", 4],
    ]
    assert "backhaul load" in result.stdout.lower()
    write_file(plot_file, "user data")
    assert invoke_cli("replay", "t.csv", "--plot", plot_file).exit_code == 2
    assert invoke_cli("replay", "t.csv", "--out", "t.csv").exit_code == 2
    assert Path("t.csv").read_bytes() == TRACE_CSV


def test_failed_policy_is_reported_and_others_complete():
    class Broken(edgesim.EvictionPolicy):
        def evict(self):
            return 99

        def insert(self, item, size):
            pass

    with pytest.warns(UserWarning, match="Broken.evict.*99"):
        results = edgesim.replay(create_requests("ABA"), [Broken, "lru"], "1 item")
    assert results.hit_ratio.isna().tolist() == [True, False]


@pytest.mark.parametrize(
    ("name", "request_count"),
    [
        ("cloudPhysicsIO.csv", 113_872),
        ("cloudPhysicsIO.txt", 113_872),
        ("cloudPhysicsIO.oracleGeneral.bin", 113_872),
        ("nasa_http.tsv", 9_999 - 48),  # Minus the rows with status 404.
        ("umass_youtube.dat", 37_500 - 1),
        ("apache_combined.log", 10_000 - 220 - 1),  # Minus failed and truncated rows.
        ("webcachesim.txt", 10_000),
    ],
)
def test_public_traces_run_in_both_commands(public_data, name, request_count, monkeypatch):
    path = public_data(f"traces/{name}")
    options = ["--column", "item=lbn"] if name.endswith(".csv") else []
    monkeypatch.setattr("edgesim.report.charts.chart.render_svg_panels", lambda _chart: [])
    assert invoke_cli("replay", path, *options, "--out", "replay.csv").exit_code == 0
    assert invoke_cli("run", path, *options, "--out", "run").exit_code == 0
    assert (
        set(pd.read_csv("replay.csv").requests)
        == set(pd.read_csv("run/runs.csv").requests)
        == {request_count}
    )


def test_unknown_videos_in_the_umass_trace_never_hit(public_data):
    path = public_data("traces/umass_youtube.dat")
    videos = pd.read_csv(io.StringIO(path.read_text()), sep=" ", header=None)[4][:-1]
    repeat_count = videos[~videos.str.endswith(".com")].duplicated().sum()
    assert edgesim.replay(path, "lru", "100%").hits.item() == repeat_count


def test_numpy_arguments_are_accepted_and_a_copy_keeps_the_attributes():
    trace = create_requests("ABACAB", size=1000)
    expected = edgesim.replay(trace, ["lru", "random"], ["1 item", "2 items"], warmup=1, seed=2)
    results = edgesim.replay(
        trace,
        np.array(["lru", "random"]),
        pd.Series(["1 item", "2 items"]),
        warmup=np.int64(1),
        since=np.timedelta64(0, "s"),
        size=np.int32(5),
        seed=np.uint8(2),
    )
    assert results.equals(expected)
    assert edgesim.replay(trace, "lru", np.array(["1 kB", "3 kB"])).hits.tolist() == [0, 3]
    with expect_input_error(ErrorCode.INVALID_UNIT, mentions="1000"):  # It has no unit.
        edgesim.replay(trace, "lru", np.array([1000, 3000]))
    duplicate = results.copy()
    assert (duplicate.statistics["requests"], duplicate.notes) == (6, results.notes)
    duplicate.save("copy.csv")
    assert pd.read_csv("copy.csv").hits.tolist() == results.hits.tolist()


def test_plugin_that_exits_the_process_fails_only_its_rows():
    class Exiting(edgesim.EvictionPolicy):
        def evict(self):
            os._exit(0)

        def insert(self, item, size):
            pass

    with pytest.warns(UserWarning, match=r"Exiting\.evict"):
        results = edgesim.replay(create_requests("ABA"), [Exiting, "lru"], "1 item")
    assert results.hit_ratio.isna().tolist() == [True, False]
