"""Caches, placements and prefetching over the segments of videos."""

import numpy as np
import pytest

import edgesim
from edgesim.api.output import ResultWarning
from edgesim.cli.templates.eviction import MyEviction
from edgesim.kernel.policies.table import KERNEL_POLICIES
from edgesim.kernel.segment_keys import decode_key
from tests.support.cache_checks import assert_capacities_respected, assert_nothing_in_flight
from tests.support.helpers import INSTANT_LINKS, create_requests, create_simulation
from tests.support.playbacks import VIDEO, create_link, create_video_scenario, run_video
from tests.support.runs import create_placement


class PlaybackCounter(edgesim.RequestPredictor):
    """An item is worth its requests so far."""

    def start(self):
        self.counts = np.zeros(1000)

    def observe_request(self, request):
        self.counts[request.item] += 1

    def score_items(self, _cell, items, _time):
        return self.counts[items]

    def observe(self, period):
        self.item_count = len(period.catalogue)

    def predict(self):
        return self.counts[: self.item_count]


def create_zipf_scenario(policy, item_count=30, **keys):
    return {
        "duration": "20 min",
        "period": "2 min",
        "replications": 1,
        "network": INSTANT_LINKS | {"cells": 2, "cache": "30 MB"},
        "workload": {"items": item_count, "rate": "0.5/s", "exponent": 1},
        "video": VIDEO | {"buffer": "8 s", "watch_time": {"mean": "8 s"}},
        "policies": [policy],
    } | keys


def list_segments(simulation, cell=0):
    keys = simulation.engine.get_segment_keys(simulation.engine.list_contents()[cell])
    return sorted(zip(*(column.tolist() for column in decode_key(keys)), strict=True))


@pytest.mark.parametrize(
    "policy", [*sorted(KERNEL_POLICIES.keys() - {"none", "belady"}), MyEviction]
)
def test_segments_are_cached_like_the_items_of_their_request_log(policy):
    results = edgesim.run(create_zipf_scenario(policy, request_log=True))
    log = results.request_log
    keys = log["item"] * 100 + log["segment"]
    trace = create_requests(keys, time=range(len(log)), cell=log["cell"], size=log["bytes"])
    scenario = create_video_scenario(trace, policies=[policy], cache="30 MB") | {"video": None}
    tolerance = 0.04 if policy in ("random", "wtinylfu") else 0  # They draw or hash differently.
    expected = edgesim.run(scenario)["hit_ratio"].item()
    assert 0.2 < results["hit_ratio"].item() == pytest.approx(expected, abs=tolerance)


def test_belady_keeps_the_segments_that_are_requested_next():
    trace = create_requests("abcabcabc", time=np.arange(9) * 30)
    results = run_video(trace, {"duration": "4 s"}, ["lru", "belady"], "2 MB")
    assert results["hit_ratio"].tolist() == [0, 3 / 9]


def test_memory_follows_the_cached_segments():
    video = {"duration": "30 d", "watch_time": "2 min", "abr": "fixed"}
    scenario = create_zipf_scenario("lru", 1_000_000, video=video, period="30 d", duration="1 h")
    simulation = create_simulation(scenario)
    simulation.run()
    assert simulation.counters.totals["requests"].sum() > 50_000
    assert len(simulation.engine.store.segment_keys) < 10_000


def test_collecting_item_indices_loses_no_cached_segment():
    trace = create_requests([item for other in range(40) for item in ("hot", other)])
    trace["time"] *= 1000
    results = run_video(trace, {"duration": "1000 s"}, cache="510 MB")
    assert results["hit_ratio"].item() == 39 / 80


def test_percentage_refers_to_all_qualities():
    assert run_video(create_requests("ab"), cache="20%").caches["capacity"][0] == 0.2 * 2 * 7.5e6


@pytest.mark.parametrize("policy", ["lru", "last", {"use": "last", "placement": "thrifty"}])
def test_prefetched_segments_hit_and_count_as_backhaul(policy):
    entry = (policy if isinstance(policy, dict) else {"use": policy}) | {"prefetch_segments": 1}
    run = run_video(
        create_requests("aab", time=[0, 100, 200]),
        {"buffer": "4 s"},
        [entry],
        "40 MB",
        network={"backhaul": create_link("8 Mbit/s")},
        period="150 s",
        warmup="150 s",
    ).iloc[0]
    assert (run["hit_ratio"], run["rebuffer_s"]) == (4 / 5, 0)
    assert run["backhaul_bytes"] - run["prefetch_bytes"] == 1e6
    assert run["prefetch_bytes"] >= 4e6


def test_top_holds_longer_prefixes_of_more_popular_videos():
    simulation = create_simulation(create_zipf_scenario("ideal", duration="1 h"))
    simulation.run()
    videos, indices, qualities = np.array(list_segments(simulation)).T
    assert set(qualities) == {1}
    lengths = np.bincount(videos)
    assert lengths.max() == 5
    assert lengths[lengths > 0].min() <= 2
    assert all(sorted(indices[videos == video]) == [*range(lengths[video])] for video in videos)


def test_top_prefetches_only_the_stated_qualities_and_prefix():
    policy = {"use": "oracle", "placement": {"use": "top", "qualities": [-1], "prefix": "5 s"}}
    events = run_video(policies=[policy], request_log=True).cache_events
    prefetches = events[events["event"] == "prefetch"]
    assert prefetches["segment"].max() <= 1
    assert set(prefetches["quality"]) == {1}


def test_placement_selects_the_segments_of_videos():
    def plan(outlook):
        items = outlook.video.select_segments([outlook.video.expected_playbacks.argmax()], [0], 8)
        assert outlook.sizes(items).tolist() == [5e5, 5e5]
        return edgesim.Plan(items)

    trace = create_requests("abbc", time=[0, 1, 2, 130])
    policy = {"use": "last", "placement": create_placement(plan)}
    scenario = create_video_scenario(trace, policies=[policy], cache="1 MB", period="100 s")
    (simulation := create_simulation(scenario)).run()
    assert list_segments(simulation) == [(1, 0, 0), (1, 1, 0)]


def test_plan_of_an_unknown_item_fails_the_run():
    policy = {"use": "oracle", "placement": create_placement(lambda _: edgesim.Plan([0]))}
    with pytest.warns(ResultWarning):
        assert run_video(policies=[policy])["status"].item() == "failed"


@pytest.mark.parametrize("use", ["ewma", PlaybackCounter])
def test_predictor_beats_lru_within_its_backhaul(use):
    policies = ["lru", {"use": use, "placement": "thrifty", "name": "predictor"}]
    results = edgesim.run(create_zipf_scenario(None, policies=policies, warmup="10 min"))
    assert results["hit_ratio"][1] > results["hit_ratio"][0] + 0.03
    assert results["backhaul_load"][1] < results["backhaul_load"][0]


@pytest.mark.parametrize("placement", ["top", "thrifty"])
@pytest.mark.parametrize("use", ["ewma", PlaybackCounter])
def test_planned_cache_serves_live_streams_about_as_well_as_lru(use, placement):
    keys = {"video": VIDEO | {"live": True, "duration": "1 min", "prefetch_segments": 1}}
    keys["network"] = INSTANT_LINKS | {"cells": 1, "cache": "300 MB"}
    hit_counts = []
    for policy in ("lru", {"use": use, "placement": placement}):
        (simulation := create_simulation(create_zipf_scenario(policy, 3, **keys))).run()
        assert_capacities_respected(simulation.engine)
        assert_nothing_in_flight(simulation.engine)
        hit_counts.append(simulation.counters.totals["hits"].sum())
    assert hit_counts[1] >= 0.98 * hit_counts[0] > 0


def test_warm_start_gives_the_steady_hit_ratio_at_once():
    keys = {"network": INSTANT_LINKS | {"cells": 2, "cache": "1 GB"}, "replications": 4}
    ratios = [
        edgesim.run(create_zipf_scenario("lru", 1000, **keys | start))["hit_ratio"].mean()
        for start in ({}, {"warm_start": True}, {"warmup": "2 h", "duration": "3 h"})
    ]
    assert ratios[0] + 0.15 < ratios[1] == pytest.approx(ratios[2], abs=0.03)
