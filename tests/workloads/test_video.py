"""Videos and watch times from settings, manifests and tables."""

import json

import pandas as pd
import pytest

import edgesim
from edgesim.cli.templates.workload import MyWorkload
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.common.errors import ErrorCode
from tests.support.helpers import (
    INSTANT_LINKS,
    collect_periods,
    create_requests,
    expect_input_error,
    find_diagnostics,
    write_file,
)
from tests.support.playbacks import create_video_scenario, run_video

MANIFEST = {
    "segment_duration_ms": 2000,
    "bitrates_kbps": [100, 200],
    "segment_sizes_bits": [[800, 1600], [2400, 3200]],
}


def run_manifest(text, **keys):
    video = {"manifest": write_file("movie.json", text), "abr": "fixed", **keys}
    return edgesim.run(create_video_scenario(request_log=True) | {"video": video})


def test_manifest_sizes_repeat_over_a_longer_duration():
    results = run_manifest("\ufeff" + json.dumps(MANIFEST), duration="7 s")
    assert results.request_log["bytes"].tolist() == [200, 400, 200, 200]


@pytest.mark.parametrize(
    ("changes", "code", "mentions"),
    [
        ({"segment_sizes_bits": [[8, 16], [24]]}, ErrorCode.MISSING_VALUE, ["[1]", "[24]"]),
        ({"segment_sizes_bits": [[8, None]]}, ErrorCode.MISSING_VALUE, ["[0][1]", "null"]),
        ({"segment_sizes_bits": [[8, -16]]}, ErrorCode.INVALID_VALUE, ["[0][1]", "-16"]),
        ({"segment_sizes_bits": []}, ErrorCode.MISSING_VALUE, "segment_sizes_bits"),
        ({"segment_sizes_bits": None}, ErrorCode.MISSING_VALUE, "segment_sizes_bits"),
        ({"bitrates_kbps": [200, 100]}, ErrorCode.INVALID_VALUE, ["100 kbit/s", "200 kbit/s"]),
        ({"bitrates_kbps": []}, ErrorCode.MISSING_VALUE, "bitrates_kbps"),
        ({"segment_duration_ms": 30_000}, ErrorCode.CONFLICTING_SETTINGS, ["25 s", "30 s"]),
    ],
)
def test_invalid_manifest_is_rejected(changes, code, mentions):
    with expect_input_error(code, mentions=mentions):
        run_manifest(json.dumps(MANIFEST | changes))


def test_playlist_is_rejected():
    with expect_input_error(ErrorCode.SYNTAX_ERROR, key="video.manifest", mentions="movie.json"):
        run_manifest("#EXTM3U\n")


@pytest.mark.parametrize(
    ("video", "code", "mentions"),
    [
        ({"ladder": []}, ErrorCode.MISSING_VALUE, "[]"),
        ({"ladder": ["3 Mbit/s", "1 Mbit/s"]}, ErrorCode.INVALID_VALUE, ["3 Mbit/s", "1 Mbit/s"]),
        ({"buffer": "3 s"}, ErrorCode.CONFLICTING_SETTINGS, ["3 s", "4 s"]),
        ({"abr": "bolla"}, ErrorCode.UNKNOWN_NAME, "'bola'"),
        ({"abr": {"use": "fixed", "quality": 2}}, ErrorCode.INVALID_VALUE, "2"),
        ({"abr": {"use": "fixed", "quality": "high"}}, ErrorCode.INVALID_VALUE, "high"),
        ({"abr": "edgesim.predictors.ewma:Ewma"}, ErrorCode.INVALID_VALUE, "Ewma"),
        ({"watch_time": "soon"}, ErrorCode.INVALID_UNIT, "soon"),
        ({"columns": {"watch_time": "seen"}}, ErrorCode.MISSING_COLUMN, "seen"),
    ],
)
def test_invalid_setting_is_rejected(video, code, mentions):
    with expect_input_error(code, mentions=mentions):
        run_video(video=video)


def test_items_table_gives_each_video_its_duration_and_ladder():
    items = write_file("items.csv", "item,duration,ladder_kbps\na,6,100;400\nb,0:04,800\nc,,\n")
    results = run_video(create_requests("abc"), workload={"items": items}, request_log=True)
    sizes = results.request_log.groupby("item")["bytes"].agg(list).to_dict()
    assert sizes == {"a": [200_000, 100_000], "b": [400_000], "c": [1_000_000] * 5}
    assert find_diagnostics(results, DiagnosticCode.DEFAULT_VIDEO_DURATION)


def test_unordered_ladder_in_the_items_table_is_rejected():
    items = pd.DataFrame({"item": ["a"], "ladder": ["2 Mbit/s | 1 Mbit/s"]})
    with expect_input_error(ErrorCode.INVALID_VALUE, mentions="2 Mbit/s | 1 Mbit/s"):
        run_video(workload={"items": items})


def test_trace_gives_watch_times_and_durations_but_predictors_do_not_see_them():
    trace = create_requests("abc", play_time_ms=[2000, 99_000, None], duration_ms=8000)
    scenario = create_video_scenario(trace, {"watch_time": "50%"}, period="1 s")
    assert edgesim.run(scenario).blocks["played_s"].sum() == 2 + 8 + 4
    assert list(collect_periods(scenario)[0].requests) == ["time", "user", "cell", "item"]


def test_duration_of_a_log_without_watch_times_is_not_that_of_a_video():
    assert run_video(create_requests("a", duration=0.2))["requests"].item() == 5


def test_writes_start_no_playback():
    trace = create_requests("aaa", operation=["get", "set", "get"], size=10, watch_time=[1, 2, 4])
    assert run_video(trace).blocks["played_s"].sum() == 5


@pytest.mark.parametrize("distribution", ["exponential", "log-normal", "fixed"])
def test_offered_rate_and_uncacheable_share_apply_to_playbacks(distribution):
    results = edgesim.run(
        {
            "duration": "1 h",
            "replications": 1,
            "network": INSTANT_LINKS | {"cells": 1, "cache": "100%"},
            "workload": {"items": 2, "offered_rate": "300 Mbit/s", "uncacheable": "30%"},
            "video": {"watch_time": {"mean": "30 s", "distribution": distribution}},
            "policies": ["lru"],
        }
    )
    assert results["requested_bytes"].item() * 8 / 3600 == pytest.approx(300e6, rel=0.05)
    assert results["backhaul_load"].item() == pytest.approx(0.3, abs=0.03)
    assert results.blocks["played_s"].sum() / results["playbacks"].item() == pytest.approx(30, 0.05)


@pytest.mark.parametrize("item_features", [None, pd.DataFrame({"duration": [20, 100]})])
def test_offered_rate_of_a_plugin_counts_playbacks_and_not_its_own_sizes(item_features):
    class SizedWorkload(MyWorkload):
        def start(self):
            self.sizes, self.item_features = [100, 300], item_features

    workload = {"kind": SizedWorkload, "items": 2, "offered_rate": "300 Mbit/s"}
    results = edgesim.run(
        {
            "duration": "1 h",
            "replications": 1,
            "network": INSTANT_LINKS | {"cells": 1},
            "workload": workload,
            "video": {"duration": "40 s"},
            "policies": ["lru"],
        }
    )
    assert results["requested_bytes"].item() * 8 / 3600 == pytest.approx(300e6, rel=0.05)
