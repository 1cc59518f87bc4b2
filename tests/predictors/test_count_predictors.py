"""The predictors `ewma` and `last`."""

import numpy as np
import pytest
from scipy import sparse

import edgesim
from edgesim.common.errors import ErrorCode
from edgesim.predictors.ewma import Ewma
from edgesim.predictors.last import Last
from tests.support.helpers import (
    collect_periods,
    create_requests,
    create_trace_scenario,
    expect_input_error,
    run_trace,
)


def predict_after(predictor, periods):
    """Return the dense prediction of `predictor` after it has observed `periods`."""
    predictor.context = edgesim.Context(2, 10.0, 0.0, 2, True, np.random.default_rng(0))
    predictor.start()
    for period in periods:
        predictor.observe(period)
    prediction = predictor.predict()
    return prediction.toarray() if sparse.issparse(prediction) else prediction


@pytest.fixture
def three_periods():
    trace = create_requests("AABCAZ", time=[0, 1, 2, 20, 21, 30], cell=[0, 0, 1, 1, 0, 0])
    return collect_periods(create_trace_scenario(trace, period="10 s"))


def test_ewma_weights_each_period_by_its_age(three_periods):
    by_cell = (0.25 * np.array([[2, 0, 0], [0, 1, 0]]) + np.array([[1, 0, 0], [0, 0, 1]])) / 1.75
    pooled = by_cell.sum(axis=0)
    mixed = 0.75 * by_cell + 0.25 * np.outer(by_cell.sum(axis=1), pooled / pooled.sum())
    for pooling, expected in {"pooled": pooled, "cell": by_cell, 0.25: mixed}.items():
        for periods in (three_periods, three_periods[::2]):  # The second period is empty.
            assert predict_after(Ewma("10 s", pooling), periods) == pytest.approx(expected)


def test_last_repeats_the_previous_period(three_periods):
    assert predict_after(Last(), three_periods).tolist() == [1, 0, 1]
    assert predict_after(Last("cell"), three_periods).tolist() == [[1, 0, 0], [0, 0, 1]]
    assert not predict_after(Last(0.5), three_periods[:2]).any()


@pytest.mark.parametrize(("key", "value"), [("half_life", 0), ("pooling", 1.5), ("pooling", "al")])
def test_invalid_setting_is_rejected(key, value):
    with expect_input_error(ErrorCode.INVALID_VALUE, key=key, mentions=str(value)):
        Ewma(**{key: value})


def generate_drifting_trace(lifetime_s, request_count=40_000, has_sizes=False):
    """Return 200 s of Zipf requests, in which each rank gets a new item every `lifetime_s`."""
    rng = np.random.default_rng(1)
    times_s = np.sort(rng.random(request_count)) * 200
    weights = np.arange(1, 1001) ** -0.9
    ranks = rng.choice(1000, request_count, p=weights / weights.sum())
    items = ranks + 1000 * ((times_s + ranks * 0.618 % 1 * lifetime_s) // lifetime_s).astype(int)
    sizes = {"size": 10 ** (2 + items % 4)} if has_sizes else {}
    return create_requests(items, time=times_s, cell=rng.integers(3, size=request_count), **sizes)


@pytest.mark.parametrize("lifetime_s", [6, 40, 10**6])
@pytest.mark.parametrize(
    ("pooling", "has_sizes"), [("pooled", False), ("pooled", True), ("cell", False)]
)
def test_ewma_selects_a_near_optimal_half_life(lifetime_s, pooling, has_sizes):
    policies = [
        {"use": "ewma", "pooling": pooling, "half_life": half_life}
        for half_life in (None, "0.5 s", "2 s", "8 s", "1000 s")
    ]
    trace = generate_drifting_trace(lifetime_s, has_sizes=has_sizes)
    cache = "50 kB" if has_sizes else "30 items"
    automatic, *fixed = run_trace(trace, policies, cache, period="1 s", warmup="20 s").hit_ratio
    assert automatic > 0.96 * max(fixed)
    assert min(fixed) < 0.9 * max(fixed)


@pytest.mark.parametrize("predictor_class", [Last, Ewma])
def test_skipping_empty_periods_does_not_change_results(predictor_class):
    without_skipping = type("NoSkipping", (predictor_class,), {"skips_empty_periods": False})
    trace = generate_drifting_trace(40, request_count=300)
    runs = run_trace(trace, [predictor_class, without_skipping], "10 items", period="0.3 s")
    first, second = (
        rows.drop(columns="policy").to_numpy() for _, rows in runs.periods.groupby("policy")
    )
    assert (first == second).all()
