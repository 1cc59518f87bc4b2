"""The predictor `auto`, on workloads with known patterns."""

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.predictors.auto.predictor import AutoPredictor
from tests.support.helpers import (
    INSTANT_LINKS,
    create_requests,
    create_simulation,
    create_trace_scenario,
    run_trace,
)

STATIONARY_SCENARIO = {
    "replications": 1,
    "duration": "5 h",
    "warmup": "2 h",
    "period": "10 min",
    "network": INSTANT_LINKS | {"cells": 2, "cache": "50 items"},
    "workload": {"items": 5000, "rate": "1/s"},
}


def generate_sessions(choose_item, user_count=500, cell_count=2):
    """Return one session per user, with a request about every 2 min and occasional handovers."""
    rng, rows = np.random.default_rng(0), []
    for user in range(user_count):
        time_s, cell, history = rng.random() * 12_000, rng.integers(cell_count), []
        for _ in range(rng.geometric(0.08)):
            history.append(choose_item(rng, history))
            rows.append((time_s, history[-1], user, cell))
            time_s += rng.uniform(70, 170)
            cell = rng.integers(cell_count) if rng.random() < 0.1 else cell
    return pd.DataFrame(rows, columns=["time", "item", "user", "cell"]).sort_values("time")


def choose_next_episode(rng, history):
    return history[-1] + 1 if history else 100 * rng.integers(30)


def test_auto_prefetches_the_next_episode_within_its_budget():
    policies = [
        "lru",
        {"use": "ewma", "placement": "thrifty"},
        {"use": "auto", "budget": "lru"},
        {"use": "auto", "budget": 1.3},
    ]
    trace = generate_sessions(choose_next_episode)
    runs = run_trace(trace, policies, "40 items", period="1 min", warmup="1 h")
    lru, ewma, auto, high_budget = runs.itertuples()
    assert auto.backhaul_load <= lru.backhaul_load < high_budget.backhaul_load <= 1.3
    assert high_budget.hit_ratio > auto.hit_ratio > 2 * max(lru.hit_ratio, ewma.hit_ratio)


@pytest.mark.parametrize("has_repeats", [True, False])
def test_auto_learns_whether_users_repeat_requests(has_repeats):
    def choose_item(rng, history):
        if has_repeats and history and rng.random() < 0.6:
            return rng.choice(history)
        return rng.choice(np.setdiff1d(np.arange(100 if has_repeats else 30), history[-29:]))

    lifts = []

    class LiftRecorder(AutoPredictor):
        def observe(self, period):
            super().observe(period)
            if period.start > 9000 and len(period):
                cell, expected = period.column("cell")[-1], self.predict().toarray()
                lifts.append(expected[cell, period.column("item")[-1]] / expected[cell].mean())

    trace = generate_sessions(choose_item, user_count=300, cell_count=8 if has_repeats else 16)
    run_trace(trace, [LiftRecorder], "20 items", period="2 min")
    lift = np.median(lifts)
    # By counts alone, the latest item would be above the mean in both cases.
    assert lift > 2 if has_repeats else lift < 0.9, lift


def test_auto_ranks_unrequested_items_by_their_features():
    rng, item_count = np.random.default_rng(0), 3000
    items = pd.DataFrame({"item": range(item_count), "release": np.arange(item_count) * 6.0})
    genres = ["north", "south", *(f"unrequested{index}" for index in range(8))]
    items["genre"] = rng.choice(genres, item_count)
    requested = items[items["genre"].isin(["north", "south"])]
    times_s = requested["release"].to_numpy() + 700
    cells = (requested["genre"] == "south").to_numpy() * 1
    trace = create_requests([0, *requested["item"]], time=[0, *times_s], cell=[0, *cells])
    policy, timing = {"use": "auto", "placement": "top"}, {"period": "600 s", "warmup": "3 h"}
    # Each item is requested once. A cache holds its genre's new items, which are a tenth of all.
    with_genre, without_genre = (
        run_trace(trace, [policy], "25 items", {"items": table}, **timing).hit_ratio[0]
        for table in (items, items.drop(columns="genre"))
    )
    assert with_genre > 0.6
    assert without_genre < 0.3


def test_auto_is_calibrated_near_optimal_and_sparse_on_stationary_demand():
    predictions, counts = [], []

    class PredictionRecorder(AutoPredictor):
        def observe(self, period):
            counts.append(period.counts.toarray())
            super().observe(period)
            predictions.append(self.predict().toarray())

    runs = edgesim.run(STATIONARY_SCENARIO | {"policies": ["lru", PredictionRecorder]})
    lru, auto = runs.itertuples()
    assert auto.backhaul_load <= lru.backhaul_load
    assert auto.hit_ratio > 0.9 * edgesim.zipf_popularity(5000, 0.8)[:50].sum()
    predicted, actual = np.array(predictions[12:-1]), np.array(counts[13:])
    for low, high in [(0, 0.2), (0.2, 1), (1, 100)]:
        in_bin = (low < predicted) & (predicted <= high)
        expected = predicted[in_bin].sum()
        assert actual[in_bin].sum() == pytest.approx(expected, rel=0.15, abs=3.5 * expected**0.5)
    assert np.count_nonzero(predicted, axis=2).max() < 500


def test_auto_stays_within_the_backhaul_of_the_best_eviction_policy():
    runs = edgesim.run(STATIONARY_SCENARIO | {"policies": ["lru", "s3fifo", "wtinylfu", "auto"]})
    *reactive, auto = runs.itertuples()
    best = max(reactive, key=lambda run: run.hit_ratio)
    assert auto.hit_ratio > best.hit_ratio
    assert auto.backhaul_load <= best.backhaul_load < 0.9 * reactive[0].backhaul_load


def generate_bursts(seed, count):
    """Return an item per second. A tenth are larger, and only those are repeated, after 50 s."""
    rng = np.random.default_rng(seed)
    is_repeated = rng.random(count) < 0.1
    items = np.append(np.arange(count), is_repeated.nonzero()[0]) + seed * count
    times_s = np.append(np.arange(count), is_repeated.nonzero()[0] + 50.5)
    sizes = np.where(np.append(is_repeated, is_repeated[is_repeated]), 3000, 1000)
    return create_requests(items, time=times_s, size=sizes).sort_values("time")


def test_auto_learns_within_one_period():
    # 5 of the latest 50 items await their repeat, so the best hit ratio is 1 / 11.
    policies = ["lru", "auto"]
    lru, auto = run_trace(generate_bursts(0, 20_000), policies, "20 items", period="1 d").hit_ratio
    assert lru < 0.001
    assert auto > 0.8 / 11


def test_auto_learns_from_simultaneous_requests():
    trace = generate_bursts(0, 5000).assign(time=lambda table: table["time"] // 100 * 100 + 0.5)
    network = {"backhaul": {"rate": "unlimited", "delay": "1 ms"}}
    simulation = create_simulation(
        create_trace_scenario(trace, ["auto"], "20 items", None, network)
    )
    simulation.run()
    state = simulation.prefetch_controller.score_source.predictor.get_compiled_scorer(0, 0).state
    assert state.examples.cursor["example_count"] > len(trace)


def test_a_loaded_model_needs_no_training(tmp_path):
    path, timing = tmp_path / "auto.safetensors", {"cache": "20 items", "period": "1 d"}
    run_trace(generate_bursts(0, 20_000), [{"use": "auto", "save": path}], **timing)
    policies = ["auto", {"use": "auto", "load": path}]
    untrained, loaded = run_trace(generate_bursts(1, 600), policies, **timing).hit_ratio
    assert loaded > 0.8 / 11 > 1.5 * untrained


def test_auto_uses_the_features_of_new_users():
    # In each period, 12 new users of one of six groups each request one of their group's 20 items.
    rng, period_count = np.random.default_rng(0), 600
    groups = rng.integers(6, size=period_count // 2).repeat(24)
    trace = create_requests(
        20 * groups + rng.integers(20, size=len(groups)),
        time=np.arange(len(groups)) * 5.0 + 0.5,
        user=np.arange(len(groups)),
        cell=0,
    )
    users = pd.DataFrame({"user": trace["user"], "group": [f"group{index}" for index in groups]})
    policy = {"use": "auto", "placement": "top"}
    informative, shuffled = (
        run_trace(
            trace, [policy], "20 items", {"users": table}, period="60 s", warmup="5 h"
        ).hit_ratio[0]
        for table in (users, users.assign(group=rng.permutation(users["group"])))
    )
    assert informative > shuffled + 0.1


def test_an_untrained_model_retains_items_through_a_scan():
    # Three passes over 400 items. At best, the last two each hit the 100 that the cache holds.
    requests = create_requests(np.arange(1200) % 400)
    lru, auto = run_trace(requests, ["lru", "auto"], cache="100 items", period="1 min").hit_ratio
    assert lru == 0
    assert auto > 0.8 * 200 / 1200
