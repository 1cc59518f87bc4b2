"""The shot-noise and preference workloads, against the distributions that their settings define."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import edgesim
from edgesim.common.errors import ErrorCode
from edgesim.common.units import DAY, HOUR
from edgesim.kernel.requests import Requests
from edgesim.workloads.entities import CausalView
from tests.support.helpers import (
    INSTANT_LINKS,
    create_requests,
    expect_input_error,
    get_metrics,
    run_trace,
)
from tests.support.workloads import prepare_workload


def sample_workload(kind="shot-noise", duration="7 d", **settings):
    workload = {"kind": kind, "items": 4000, "users": 700, "rate": "1/s"} | settings
    stream = prepare_workload({"duration": duration, "workload": workload}).create_stream(0)
    return stream, Requests.concatenate(stream.iterate_chunks())


def count_by_cell_and_item(stream, sampled):
    table = np.zeros((7, len(stream.content.sizes)))
    np.add.at(table, (sampled.cells, sampled.items), 1)
    return table


@pytest.mark.parametrize("kind", ["shot-noise", "preference"])
def test_counts_are_poisson_around_true_popularity(kind):
    stream, sampled = sample_workload(kind)
    assert (np.diff(sampled.times_ns) >= 0).all()
    assert len(sampled.times_ns) == pytest.approx(7 * 86_400, rel=0.03)
    start_ns, stop_ns = int(2.3 * DAY), int(3.71 * DAY)
    counts = count_by_cell_and_item(
        stream, sampled.slice_rows(*sampled.times_ns.searchsorted([start_ns, stop_ns]))
    )
    means = stream.compute_means(start_ns, stop_ns)
    assert not counts[means == 0].any()
    # A Poisson count's variance is its mean.
    assert np.mean(((counts - means)[means > 2]) ** 2 / means[means > 2]) == pytest.approx(
        1, abs=0.07
    )


def test_item_ages_follow_lifetime_distribution():
    stream, sampled = sample_workload(lifetime="5 h", daily=0, weekly=0)
    ages = (sampled.times_ns - stream.items.known_at_ns[sampled.items]) / HOUR
    assert 0 <= ages.min() < ages.max() <= 50
    assert np.median(ages) == pytest.approx(5, rel=0.1)
    assert np.histogram(ages, np.arange(50))[0].argmax() in (1, 2, 3)


def test_rate_follows_daily_and_weekly_factors():
    _, sampled = sample_workload(daily=0.5, weekly=1, items=40_000, popularity_spread=0)
    hours = np.bincount(sampled.times_ns // HOUR).reshape(7, 24)
    assert hours[:, 20].sum() / hours[:, 8].sum() == pytest.approx(1.5 / 0.5, rel=0.05)
    assert hours[5:].mean() / hours[:5].mean() == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize("explained", [0, 0.4, 1])
def test_features_explain_configured_share_of_popularity(explained):
    stream, _ = sample_workload(explained=explained, daily=0, weekly=0, rate="1/h", lifetime="1 h")
    is_within_run = (stream.items.known_at_ns > 0) & (stream.items.known_at_ns < 6 * DAY)
    volumes = np.log(stream.compute_means(0, 7 * DAY).sum(axis=0)[is_within_run])
    features = CausalView(stream.items).advance_to(7 * DAY).features[is_within_run]
    logs = np.log(features[["followers", "promotion"]])
    assert LinearRegression().fit(logs, volumes).score(logs, volumes) == pytest.approx(
        explained, abs=0.06
    )


def compute_cell_divergence(stream):
    shares = stream.compute_means(0, DAY)
    shares /= shares.sum(axis=1, keepdims=True)
    return np.abs(shares - shares.mean(axis=0)).sum(axis=1).mean() / 2


def test_cell_divergence_follows_locality_and_similarity():
    low, high = (
        compute_cell_divergence(sample_workload(locality=n, users=7000, rate="1/h")[0])
        for n in (0, 1)
    )
    assert high > 3 * low
    identical, divergent = (
        compute_cell_divergence(sample_workload("preference", similarity=n, rate="1/h")[0])
        for n in (1, 0)
    )
    assert identical == pytest.approx(0, abs=1e-12)
    assert divergent > 0.1


def test_preference_keeps_zipf_while_items_drift():
    stream, sampled = sample_workload("preference", drift=0.3, activity_spread=1, similarity=1)
    first, later = (stream.compute_means(t, t + HOUR).sum(axis=0) for t in (0, DAY))
    for totals in (first, later):
        np.testing.assert_allclose(-np.sort(-totals), 3600 * edgesim.zipf_popularity(4000, 0.8))
    assert np.mean(~np.isclose(first, later, rtol=1e-9)) == pytest.approx(0.3, abs=0.03)
    assert np.log(np.bincount(sampled.users)).std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("kind", ["shot-noise", "preference"])
def test_period_changes_no_request(kind):
    keys = {
        "duration": "5 h",
        "replications": 1,
        "workload": {"kind": kind, "items": 900},
        "policies": ["lru"],
    }
    pd.testing.assert_frame_equal(
        *(get_metrics(edgesim.run(keys | {"period": p})) for p in ("1 h", "7 min"))
    )


def test_ideal_on_zipf_matches_static_optimum():
    network = INSTANT_LINKS | {"cache": "50 items"}
    keys = {"duration": "2 h", "replications": 1, "network": network, "workload": {"items": 1000}}
    run = edgesim.run(keys | {"policies": ["ideal"]}).iloc[0]
    assert run.hit_ratio == pytest.approx(edgesim.zipf_popularity(1000, 0.8)[:50].sum(), abs=0.003)
    assert run.bound


def test_ideal_is_rejected_on_a_trace():
    with expect_input_error(ErrorCode.UNMET_REQUIREMENT, mentions="oracle"):
        run_trace(create_requests("ABC"), ["ideal"])
