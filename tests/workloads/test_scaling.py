"""`workload.scale`."""

import re
from collections import OrderedDict

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.common.errors import ErrorCode
from edgesim.experiment.validation import validate_scaling
from edgesim.workloads.recorded.stack_distances import compute_stack_distances
from tests.support.helpers import (
    SMALL_ZIPF_SCENARIO,
    create_requests,
    create_trace_scenario,
    expect_input_error,
    get_metrics,
    run_trace,
)
from tests.support.workloads import prepare_scenario

ITEM_COUNT = 20_000
ONE_CELL = {"cells": 1}


@pytest.fixture
def single_trial(monkeypatch):
    """Shortens the accuracy estimate in tests that do not use it."""
    monkeypatch.setattr("edgesim.workloads.recorded.growth.accuracy._MAX_TRIALS", 1)


def prepare_trace(trace, scale, **keys):
    return prepare_scenario(create_trace_scenario(trace, workload={"scale": scale}, **keys))


def simulate_lru(items, capacity, sizes=None):
    """Return whether each request hits, by a direct simulation."""
    cache, used_capacity, hits = OrderedDict(), 0, []
    for item in items.tolist():
        hits.append(item in cache)
        used_capacity -= cache.pop(item, 0)
        cache[item] = 1 if sizes is None else sizes[item]
        used_capacity += cache[item]
        while used_capacity > capacity:
            used_capacity -= cache.popitem(last=False)[1]
    return np.array(hits)


def generate_session_trace(user_count, seed):
    """Each user requests 40 distinct items in one short session, so no user hits its own items."""
    rng, popularity = np.random.default_rng(seed), edgesim.zipf_popularity(2000, 0.6)
    items = [rng.choice(2000, 40, replace=False, p=popularity) for _ in range(user_count)]
    times = np.add.outer(rng.random(user_count) * 3e7, 10 * np.arange(40))
    users = np.arange(user_count).repeat(40)
    return create_requests(np.ravel(items), time=times.ravel(), user=users).sort_values("time")


def generate_repeat_trace(user_count, seed):
    """Each user requests one item of its own three times, so the hit ratio is 2/3 at any volume."""
    times = np.add.outer(np.random.default_rng(seed).random(user_count) * 1e6, [0, 1, 2])
    users = np.arange(user_count).repeat(3)
    return create_requests(users, time=times.ravel(), user=users)


def generate_zipf_trace(count):
    rng = np.random.default_rng(count)
    items = rng.choice(ITEM_COUNT, count, p=edgesim.zipf_popularity(ITEM_COUNT, 0.8))
    return create_requests(items, time=np.sort(rng.random(count)) * 86_400)


def test_scale_multiplies_synthetic_rate():
    scaled = edgesim.run(SMALL_ZIPF_SCENARIO, set={"workload.scale": 2, "policies": ["lru"]})
    faster = edgesim.run(SMALL_ZIPF_SCENARIO, set={"workload.rate": "6/s", "policies": ["lru"]})
    assert get_metrics(scaled).equals(get_metrics(faster))


@pytest.mark.parametrize(("count", "scale"), [(20_000, 3), (120_000, 0.5)])
def test_scaled_trace_matches_trace_recorded_at_that_volume(count, scale):
    sweep = {"network.cache": ["100 items", "3000 items", "100%"]}
    scaled = run_trace(generate_zipf_trace(count), workload={"scale": scale}, sweep=sweep)
    recorded = run_trace(generate_zipf_trace(60_000), sweep=sweep)
    assert scaled.requests[0] == pytest.approx(60_000, rel=0.02)
    assert scaled.hit_ratio.tolist() == pytest.approx(recorded.hit_ratio.tolist(), abs=0.015)


@pytest.mark.usefixtures("single_trial")
def test_growth_preserves_hourly_cell_load_and_causality():
    rng, count = np.random.default_rng(0), 6000
    cells = rng.integers(2, size=count)
    times = np.sort(rng.random(count) ** 2) * 4 * 3600
    cells[times > 3 * 3600] = 0
    items = rng.zipf(1.2, count) % 3000
    users = 2 * rng.integers(40, size=count) + cells
    trace = create_requests(
        items, time=times, cell=cells, user=users, size=items + 1, weather=cells
    )
    table = pd.DataFrame({"item": np.unique(items)}).assign(double=lambda t: 2 * t["item"] + 2)
    keys = create_trace_scenario(trace, workload={"items": table, "scale": 3})
    source = prepare_scenario(keys).workload.stream_source
    grown, item_table = source.requests, source.items.table

    def count_by_hour(times, cells):
        return np.bincount((times // 3600 * 2 + cells).astype(int), minlength=8)

    assert count_by_hour(grown.times_ns / 1e9, grown.cells) == pytest.approx(
        3 * count_by_hour(times, cells), rel=0.08, abs=20
    )
    assert (np.diff(grown.times_ns) >= 0).all()
    first_request_ns = pd.Series(grown.times_ns).groupby(grown.items).min()
    assert (item_table.known_at_ns[first_request_ns.index] == first_request_ns + 1).all()
    assert (np.diff(item_table.known_at_ns) >= 0).all()
    assert len(set(item_table.ids)) == len(item_table.ids) > len(table)
    features, sizes = item_table.features, source.items.content.sizes
    assert (features.rows[:, 0] == 2 * sizes[features.entity_indices]).all()
    assert (features.known_at_ns == item_table.known_at_ns[features.entity_indices]).all()
    assert pd.Series(grown.cells).groupby(grown.users).nunique().eq(1).all()
    assert len(source.users.ids) == 3 * 80
    assert (source.context["weather"].astype(float) == grown.cells).all()


@pytest.mark.parametrize("items", ["A", "AAAA", "ABCD"])
def test_minimal_traces_grow(items):
    assert run_trace(create_requests(items), workload={"scale": 50}).requests.item() > len(items)


def test_stack_distances_match_a_simulated_lru():
    rng = np.random.default_rng(0)
    items, sizes = rng.integers(40, size=1000, dtype=np.uint32), rng.integers(1, 10, 40)
    caches = np.arange(2, dtype=np.uint32).repeat(500)
    distances = compute_stack_distances(caches, items, sizes)
    for capacity in (9, 50, 150):
        expected = [simulate_lru(part, capacity, sizes) for part in np.split(items, 2)]
        assert ((distances <= capacity) == np.concatenate(expected)).all()


@pytest.mark.usefixtures("single_trial")
def test_synthetic_sessions_do_not_overlap_their_templates():
    grown = prepare_trace(
        generate_session_trace(300, 0), 4, network=ONE_CELL
    ).workload.stream_source.requests
    recorded = generate_session_trace(1200, 1)["item"].to_numpy()
    assert len(grown.items) == len(recorded)
    assert pd.DataFrame({"user": grown.users, "item": grown.items}).duplicated().mean() < 0.001
    for capacity, tolerance in [(20, 0.003), (200, 0.01), (1000, 0.02)]:
        expected = simulate_lru(recorded, capacity).mean()
        assert simulate_lru(grown.items, capacity).mean() == pytest.approx(expected, abs=tolerance)


@pytest.mark.usefixtures("single_trial")
def test_growth_preserves_the_temporal_locality_of_short_lived_items():
    def generate_trace(mean_count):
        rng = np.random.default_rng(mean_count)
        items = np.arange(5000).repeat(rng.poisson(mean_count * rng.exponential(size=5000)))
        times = rng.uniform(0, 3e6, 5000)[items] + rng.exponential(3e4, len(items))
        return create_requests(items, time=times, user=np.arange(len(items))).sort_values("time")

    grown = prepare_trace(generate_trace(2), 4, network=ONE_CELL).workload.stream_source.requests
    recorded = generate_trace(8)["item"].to_numpy()
    for capacity in (10, 100, 1000):
        expected = simulate_lru(recorded, capacity).mean()
        assert simulate_lru(grown.items, capacity).mean() == pytest.approx(expected, abs=0.025)


@pytest.mark.usefixtures("single_trial")
@pytest.mark.parametrize("scale", [0.1, 0.5, 2.5])
def test_scaling_preserves_each_users_repeats(scale):
    trace = generate_repeat_trace(2000, 0)
    results = run_trace(trace, cache="20 items", workload={"scale": scale}, network=ONE_CELL)
    assert results.requests.item() == pytest.approx(6000 * scale, abs=3)
    assert results.hit_ratio.item() == pytest.approx(2 / 3, abs=0.005)


def test_single_user_is_thinned_by_request():
    source = prepare_trace(
        generate_zipf_trace(10_000).assign(user="proxy"), 0.3
    ).workload.stream_source
    by_hour = np.bincount(source.requests.times_ns // (6 * 3600 * 10**9))
    assert by_hour == pytest.approx([750] * 4, rel=0.12)


@pytest.mark.usefixtures("single_trial")
def test_movielens_grown_from_a_quarter_matches_full_hit_ratio(public_data):
    ratings = pd.read_csv(public_data("movielens-small/ratings.csv"))
    full_trace = create_requests(
        ratings["movieId"], time=ratings["timestamp"], user=ratings["userId"]
    )
    quarter = full_trace[full_trace["user"] % 4 == 0]

    def compute_hit_ratio(trace, scale):
        scaled = prepare_trace(trace, scale).workload.stream_source.requests
        hits = [simulate_lru(scaled.items[scaled.cells == cell], 30) for cell in range(7)]
        return np.concatenate(hits).mean()

    expected = compute_hit_ratio(full_trace, 1)
    assert compute_hit_ratio(quarter, len(full_trace) / len(quarter)) == pytest.approx(
        expected, abs=0.003
    )


def generate_periodic_trace():
    """Each of 200 items is requested once a cycle, by a new user: no sample of users shows that."""
    return create_requests(np.tile(np.arange(200), 20), user=np.arange(4000))


@pytest.mark.usefixtures("single_trial")
@pytest.mark.parametrize(
    "keys",
    [
        {"cache": "100 items"},
        {"cache": "100 MB"},
        {"cache": "50%"},
        {"cache": 0, "network": {"core": {"cache": "100 items"}}},
        {"cache": 0, "events": [{"kind": "resize", "at": "10 s", "cache": "100 items"}]},
    ],
)
def test_cache_size_with_estimated_bias_is_rejected(keys):
    keys = keys | {"network": ONE_CELL | keys.get("network", {})}
    with expect_input_error(ErrorCode.INSUFFICIENT_DATA, mentions="workload.scale 2"):
        run_trace(generate_periodic_trace(), workload={"scale": 2}, **keys)


@pytest.mark.usefixtures("single_trial")
def test_plan_validates_its_answer_and_not_its_trial_values():
    keys = create_trace_scenario(generate_periodic_trace(), workload={"scale": 2}, network=ONE_CELL)
    keys["network"]["cache"] = "100 items"
    with expect_input_error(ErrorCode.INSUFFICIENT_DATA, mentions="workload.scale 2"):
        edgesim.plan(keys, targets="hit_ratio>=0.3")
    plan = edgesim.plan(keys, targets="hit_ratio>=0")
    assert plan["least"].item() == 0


@pytest.mark.usefixtures("single_trial")
def test_accuracy_error_suggests_an_accepted_cache_size():
    trace = generate_periodic_trace()
    with expect_input_error(ErrorCode.INSUFFICIENT_DATA, mentions="workload.scale 2") as caught:
        validate_scaling(prepare_trace(trace, 2, cache="100 items", network=ONE_CELL))
    size = re.findall("([0-9]+) items", str(caught.value))[-1]
    results = run_trace(trace, cache=f"{size} items", workload={"scale": 2}, network=ONE_CELL)
    assert results.hit_ratio.item() == pytest.approx(1 - 200 / 8000, abs=0.005)


@pytest.mark.usefixtures("single_trial")
@pytest.mark.parametrize("scale", [0.5, 2])
def test_bursts_without_user_column_are_rejected(scale):
    trace = generate_repeat_trace(2000, 0).drop(columns="user")
    with expect_input_error(
        ErrorCode.INSUFFICIENT_DATA, mentions=["workload.scale", "user column"]
    ):
        validate_scaling(prepare_trace(trace, scale, cache="20 items"))


@pytest.mark.usefixtures("single_trial")
def test_synthetic_requests_do_not_precede_an_items_release():
    rng = np.random.default_rng(0)
    items = rng.integers(50, size=3000)
    trace = create_requests(items, time=1000 * items + rng.exponential(500, 3000), user=range(3000))
    table = pd.DataFrame({"item": range(50), "release": 1000 * np.arange(50)})
    workload = prepare_scenario(
        create_trace_scenario(trace, workload={"items": table, "scale": 3})
    ).workload
    source = workload.stream_source
    ids = source.items.table.ids[source.requests.items]
    release = pd.to_numeric(ids, errors="coerce") * 1000  # NaN for new items.
    assert not (source.requests.times_ns / 1e9 + workload.epoch_s < release - 1e-6).any()


@pytest.mark.parametrize("cacheable", [[0, 0], [0, 1]])
def test_uncacheable_requests_keep_their_share(cacheable):
    trace = create_requests("AB" * 100, cacheable=cacheable * 100, user=np.arange(200) // 2)
    source = prepare_trace(trace, 3).workload.stream_source
    is_cacheable = source.requests.items < source.items.content.cacheable_count
    assert np.count_nonzero(is_cacheable) == 300 * sum(cacheable)
