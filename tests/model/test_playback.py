"""Players, their results, and users' bitrate rules."""

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.api.output import ResultWarning
from edgesim.cli.templates.abr import MyAbr
from edgesim.common.errors import ErrorCode
from edgesim.common.metrics import VIDEO_METRICS
from tests.support.helpers import create_requests, expect_input_error, get_metrics, invoke_cli
from tests.support.playbacks import create_link, create_video_scenario, run_video

SLOW_RADIO = {"radio": create_link("1.6 Mbit/s")}  # 5 s per segment of the higher quality.


def test_each_slow_segment_stalls_for_its_excess_over_the_buffer():
    run = run_video(network=SLOW_RADIO).iloc[0]
    expected = {
        "playbacks": 1,
        "requests": 5,
        "startup_delay_mean_s": 5,
        "startup_delay_p95_s": 5,
        "rebuffer_s": 4,
        "stalls_per_playback": 4,
        "rebuffer_ratio": 4 / 24,
        "bitrate_mean_bps": 2e6,
        "abandoned_ratio": 0,
        "satisfaction": 0,
        "qoe_score": (5 * 2 - 4.3 * 4 - 4.3 * 5) / 5,
    }
    assert run[list(expected)].to_dict() == pytest.approx(expected)


def test_switch_costs_its_weight_in_the_score():
    run = run_video(video={"abr": "throughput", "score": {"switch": 3}}).iloc[0]
    assert (run["switches_per_playback"], run["bitrate_mean_bps"]) == (1, 1.8e6)
    assert run["qoe_score"] == pytest.approx((1 + 4 * 2 - 3) / 5)


def test_viewer_who_leaves_early_wastes_the_buffered_segments():
    video = {"watch_time": "6 s", "buffer": "8 s", "duration": "1 min"}
    results = run_video(video=video, request_log=True)
    assert results.request_log["time"].tolist() == [0, 0, 4]
    assert (results["unwatched_bytes"][0], results["unwatched_ratio"][0]) == (1.5e6, 0.5)


def test_abandonment_cancels_the_transfer_and_frees_the_link():
    trace = create_requests("ab", time=[0, 3.5])
    network = {"backhaul": create_link("1.6 Mbit/s")}
    run = run_video(trace, {"stall_timeout": "3 s"}, network=network).iloc[0]
    assert run[["abandoned_ratio", "failed_ratio", "startup_delay_mean_s"]].tolist() == [1, 1, 3]
    assert run["backhaul_bytes"] == 2 * 600_000


@pytest.mark.parametrize("link", ["radio", "backhaul", "core"])
def test_hundredfold_overload_gives_figures(link):
    trace = create_requests(range(3000), time=np.arange(3000) / 50)
    network = {link: create_link("4 Mbit/s"), "max_backlog": "1 s", "cells": 1}
    run = run_video(trace, {"stall_timeout": "30 s"}, network=network).iloc[0]
    assert (run["status"], run["playbacks"]) == ("ok", 3000)
    assert run["abandoned_ratio"] > 0.99


def test_player_retries_during_a_failure():
    events = [{"kind": "backhaul", "at": "0 s", "for": "2.5 s"}]
    run = run_video(events=events, duration="1 min").iloc[0]
    assert (run["startup_delay_mean_s"], run["requests"], run["abandoned_ratio"]) == (3, 8, 0)


def test_live_viewers_share_the_newest_segments():
    trace = create_requests("aa", time=[0, 9])
    log = run_video(trace, {"live": True, "live_delay": "8 s"}, request_log=True).request_log
    later = log[log["playback"] == 1]
    assert later["segment"].tolist() == [2, 3, 4, 5, 6]
    assert later["time"].tolist() == [9, 9, 13, 17, 21]
    assert later["outcome"].tolist() == ["hit", "hit", "hit", "miss", "miss"]


def test_segments_go_to_the_cell_where_the_viewer_is():
    sites = pd.DataFrame({"cell": ["west", "east"], "x": [0, 1000], "y": 0})
    track = pd.DataFrame({"user": 1, "time": [0, 300], "x": [0, 1000], "y": 0})
    results = run_video(
        create_requests("a", user=1),
        {"duration": "300 s", "buffer": "4 s"},
        network={"sites": sites},
        movement={"path": track},
        request_log=True,
    )
    log = results.request_log
    assert log["cell"].tolist() == np.where(log["time"] < 150, "west", "east").tolist()
    assert results.cells.set_index("cell")["playbacks"].to_dict() == {"west": 1, "east": 0}


def test_viewer_fails_over_during_an_outage():
    sites = pd.DataFrame({"cell": ["west", "east"], "x": [0, 1000], "y": 0})
    log = run_video(
        create_requests("a", user=1, cell="west"),
        {"buffer": "4 s"},
        network={"sites": sites},
        events=[{"kind": "outage", "cell": "west", "at": "7 s", "for": "6 s"}],
        duration="1 min",
        request_log=True,
    ).request_log
    assert log["cell"].tolist() == ["west", "west", "east", "east", "west"]


def test_cells_groups_and_periods_sum_to_the_run():
    results = edgesim.run(
        {
            "duration": "5 min",
            "period": "1 min",
            "replications": 1,
            "network": {"cells": 2, "backhaul": {"rate": "5 Mbit/s"}},
            "workload": {"items": 20, "rate": "0.3/s"},
            "video": {"duration": "90 s", "watch_time": {"mean": "50%"}, "stall_timeout": "8 s"},
            "groups": {"some": "40%"},
            "policies": ["lru", "none"],
        }
    )
    runs = results.runs.set_index("policy")
    assert runs["playbacks"].nunique() == 1
    assert (runs[["rebuffer_s", "unwatched_bytes"]] > 0).all(axis=None)
    assert results.periods["period"].max() == 6
    for table in (results.cells, results.groups, results.periods):
        sums = table.assign(delay_s=table["startup_delay_mean_s"] * table["playbacks"])
        sums = sums.groupby("policy")[["playbacks", "unwatched_bytes", "delay_s"]].sum()
        expected = runs.assign(delay_s=runs["startup_delay_mean_s"] * runs["playbacks"])
        pd.testing.assert_frame_equal(sums, expected.loc[sums.index, sums.columns])


def test_sweep_is_saved_reported_and_repeated_from_its_scenario(tmp_path):
    create_requests("abab").to_csv(path := tmp_path / "trace.csv", index=False)
    sweep = {"video.abr": ["bola", "edgesim.cli.templates.abr:MyAbr"]}
    policies = ["lru", {"use": "lru", "prefetch_segments": 1}]
    scenario = create_video_scenario(path, policies=policies, network=SLOW_RADIO, sweep=sweep)
    results = edgesim.run(scenario, out=tmp_path / "out")
    loaded = edgesim.load(tmp_path / "out")
    assert set(VIDEO_METRICS) <= set(loaded.summary["metric"])
    assert "<h2>Playback</h2>" in (tmp_path / "out" / "report.html").read_text()
    repeated = edgesim.run(tmp_path / "out" / "scenario.yaml")
    pd.testing.assert_frame_equal(get_metrics(repeated), get_metrics(results))


def test_plan_finds_the_rate_that_meets_a_start_up_target():
    scenario = create_video_scenario()
    plan = edgesim.plan(scenario, vary="network.backhaul.rate", targets="startup_delay_mean_s<=2 s")
    assert plan["least"].item() == pytest.approx(4e6, rel=0.06)


def test_video_metric_requires_video():
    with expect_input_error(ErrorCode.UNKNOWN_NAME, mentions="video"):
        edgesim.run({"objective": "rebuffer_ratio"})


def test_rule_receives_the_state_of_its_own_playback():
    states = []

    class RecordingRule(edgesim.BitrateRule):
        call_count = 0

        def select_quality(self, player):
            states.append((self.call_count, player, player.get_sizes()))
            self.call_count += 1
            return 0

    network = {"radio": create_link("4 Mbit/s", "50 ms")}
    run_video(create_requests("ab", time=[0, 200]), {"abr": RecordingRule}, network=network)
    assert [count for count, _, _ in states] == [*range(5)] * 2
    (_, first, sizes), (_, second, _) = states[:2]
    assert (first.throughput_bps, first.bitrates_bps, sizes) == (None, (1e6, 2e6), [5e5, 1e6])
    assert (second.time, second.buffer_s, second.previous_quality) == (1.1, 4, 0)
    estimates = second.throughput_bps, second.last_throughput_bps, second.latency_s
    assert estimates == pytest.approx((4e6, 4e6, 0.1))


@pytest.mark.parametrize("result", [2, -1, 0.0, None, True])
def test_invalid_quality_fails_the_run(result):
    rule = type("Rule", (edgesim.BitrateRule,), {"select_quality": lambda *_: result})
    with pytest.warns(ResultWarning):
        run = run_video(video={"abr": rule}).iloc[0]
    assert run["status"] == "failed"
    assert repr(result) in run["message"]


def test_check_passes_the_template_and_finds_an_assumed_ladder():
    assert edgesim.check(MyAbr)["passed"].all()
    checks = edgesim.check(type("Rule", (edgesim.BitrateRule,), {"select_quality": lambda *_: 3}))
    assert len(checks[~checks["passed"]]) == 1


def test_new_and_list_know_bitrate_rules():
    assert "my_abr.py:MyAbr" in invoke_cli("new", "abr").output
    assert "quality" in invoke_cli("list", "fixed").output
