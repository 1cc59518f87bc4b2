"""Confidence intervals on traces, the pairing of runs, and the ranges of intervals."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import edgesim
from edgesim.api.results import Results
from edgesim.common.errors import ErrorCode
from edgesim.common.metrics import METRICS, Unit
from edgesim.config.loader import load_scenario
from edgesim.experiment.preparation import prepare_experiment
from edgesim.kernel.requests import Requests
from edgesim.results import confidence
from edgesim.workloads.recorded.blocks import select_block_count
from tests.support.helpers import (
    REPOSITORY_ROOT,
    SMALL_ZIPF_SCENARIO,
    create_requests,
    create_trace_scenario,
    expect_input_error,
    run_trace,
)
from tests.support.result_factories import build_results

STATIONARY_TRACE = create_requests(np.random.default_rng(0).zipf(1.3, 2000) % 100)


class NoisyCounts(edgesim.Predictor):
    """Weights each item by a random factor that lasts for the whole run."""

    def start(self):
        self.factors, self.counts = self.context.rng.lognormal(0, 2, 100), np.zeros(100)

    def observe(self, period):
        self.item_count = len(period.totals)
        self.counts[: self.item_count] += period.totals

    def predict(self):
        return (self.counts * self.factors)[: self.item_count]


class ConstantLoad(edgesim.Forecaster):
    def start(self):
        self.load = 1e9

    def predict(self, past):
        return np.full(past.cells, self.load)


class RandomLoad(ConstantLoad):
    def start(self):
        self.load = self.context.rng.uniform(0, 1e9, self.context.cells)


def get_hit_ratios(summary):
    return summary[summary.metric == "hit_ratio"].set_index("policy")


def generate_shot_noise(duration, replication_count, **settings):
    workload = {"kind": "shot-noise", "users": 20} | settings
    scenario = {"duration": duration, "network": {"cells": 1}, "workload": workload}
    source = prepare_experiment(*load_scenario(scenario | {"policies": ["lru"]})).workload
    for replication in range(replication_count):
        generated = Requests.concatenate(source.create_stream(replication).iterate_chunks())
        yield create_requests(generated.items, time=generated.times_ns / 1e9)


@pytest.mark.parametrize(("block_count", "correlation"), [(20, 0), (20, 0.7), (10, 0.7), (5, 0.7)])
def test_block_intervals_cover_the_mean_of_an_autoregressive_series(block_count, correlation):
    noise = np.random.default_rng(0).normal(size=(200, 4000))
    series = signal.lfilter([1], [1, -correlation], noise, axis=0)[-block_count:]
    half_widths = confidence.compute_block_half_widths(series)
    assert np.mean(abs(series.mean(0)) <= half_widths) > 0.92
    # The half-width that the true variance would give is 1.96 standard deviations of the mean.
    assert np.median(half_widths) < 2 * 1.96 * series.mean(0).std()


def test_constant_blocks_have_no_width_and_a_missing_value_gives_no_interval():
    blocks = np.column_stack([np.full(10, 0.1), np.zeros(10), [np.nan, *range(9)]])
    np.testing.assert_array_equal(confidence.compute_block_half_widths(blocks), [0, 0, np.nan])


def test_block_count_is_lower_if_popularity_changes_slowly():
    rng = np.random.default_rng(0)
    offsets, progress = rng.integers(100, size=20_000), np.linspace(0, 1, 20_000)
    # A window of 100 equally popular items slides by `distance` items over the trace.
    counts = [
        select_block_count(offsets + (progress * distance).astype(int))
        for distance in (0, 30, 200, 5000)
    ]
    assert counts == [5, 5, 10, 20]
    assert [select_block_count(np.arange(count) % 3) for count in (99, 100)] == [1, 5]


@pytest.mark.parametrize(("duration", "lifetime"), [("4 h", "6 h"), ("12 h", "4 h")])
def test_paired_intervals_cover_the_true_difference_on_short_traces(duration, lifetime):
    rows = pd.concat(
        get_hit_ratios(run_trace(trace, ["lru", "lfu", "s3fifo"], "20 items", warmup="1 h").summary)
        for trace in generate_shot_noise(duration, 30, items=1000, rate="0.3/s", lifetime=lifetime)
    ).drop("lru")
    true_difference = rows.groupby("policy").difference.transform("mean")
    is_covered = (rows.difference_low <= true_difference) & (
        true_difference <= rows.difference_high
    )
    assert is_covered.groupby("policy").mean().min() >= 0.9


def test_long_trace_has_a_narrow_interval(public_data):
    overrides = {"workload.path": public_data("movielens-small"), "policies": ["lru", "s3fifo"]}
    summary = edgesim.run(REPOSITORY_ROOT / "scenarios/movielens.yaml", set=overrides).summary
    row = get_hit_ratios(summary).loc["s3fifo"]
    assert 0.6 * row.difference < row.difference_low < row.difference


def test_identical_seed_dependent_predictors_rarely_differ_significantly():
    policies = [{"use": NoisyCounts, "name": name} for name in "ab"]
    scenario = create_trace_scenario(
        STATIONARY_TRACE, policies, "10 items", period="400 s", warmup="400 s"
    )
    results = edgesim.run(scenario | {"replications": 5, "sweep": {"seed": list(range(20))}})
    rows = get_hit_ratios(results.summary).loc["b"]
    assert rows.difference_low.notna().all()
    assert ((rows.difference_low > 0) | (rows.difference_high < 0)).sum() <= 2
    first = results.query("seed == 0").pivot(index="replication", columns="policy").hit_ratio
    between_seeds = stats.ttest_rel(first.b, first.a).confidence_interval()
    assert rows.difference_low.iloc[0] < between_seeds.low < between_seeds.high
    assert between_seeds.high < rows.difference_high.iloc[0]


def test_one_run_of_a_seed_dependent_policy_has_no_interval():
    policies = ["lru", "random", "ewma", NoisyCounts]
    results = run_trace(STATIONARY_TRACE, policies, "10 items", period="200 s")
    assert results.seed_dependent.tolist() == [False, False, False, True]
    rows = get_hit_ratios(results.summary)
    assert rows.high.isna().tolist() == (rows.no_interval != "").tolist() == [*[False] * 3, True]
    assert rows.difference_high.isna().tolist() == [True, False, False, True]
    assert get_hit_ratios(results.compute_summary("NoisyCounts")).difference_high.isna().all()


def test_replications_do_not_narrow_a_deterministic_policys_interval():
    single, repeated = (
        get_hit_ratios(run_trace(STATIONARY_TRACE, ["lru", "lfu"], replications=count).summary)
        for count in (1, 3)
    )
    pd.testing.assert_frame_equal(single, repeated)


@pytest.mark.parametrize("forecaster", [ConstantLoad, RandomLoad])
def test_forecaster_seed_varies_between_trace_replications(forecaster):
    trace = STATIONARY_TRACE.assign(time=np.arange(2000) * 30, cell=np.arange(2000) % 3)
    policies = [{"use": "last", "forecaster": forecaster}]
    results = run_trace(trace, policies, "10 items", replications=3)
    is_random = forecaster is RandomLoad
    assert results.seed_dependent.eq(is_random).all()
    assert results.hit_ratio.nunique() == (3 if is_random else 1)
    assert set(results.forecasts.replication) == {0}


@pytest.mark.parametrize(
    "scenario",
    [SMALL_ZIPF_SCENARIO, create_trace_scenario(STATIONARY_TRACE, period="200 s")],
    ids=["generated", "trace"],
)
def test_runs_are_paired_by_key(scenario):
    scenario = scenario | {"policies": ["lru", "random", "fifo"], "replications": 4}
    results = edgesim.run(scenario | {"sweep": {"network.cache": ["9 items", "5 items"]}})

    def summarise_rows(runs, blocks):
        tables = {"runs": runs, "blocks": blocks, "summary": results.summary}
        return Results.from_tables(tables, results.scenario).compute_summary(None)

    shuffled_runs, shuffled_blocks = (
        table.sample(frac=1, random_state=0) for table in (results.runs, results.blocks)
    )
    pd.testing.assert_frame_equal(summarise_rows(shuffled_runs, shuffled_blocks), results.summary)

    # Without replication 0 of the baseline, the differences are those of replications 1 to 3.
    unbalanced = shuffled_runs.query("policy != 'lru' or replication > 0")
    balanced = [table.query("replication > 0") for table in (results.runs, results.blocks)]
    columns = ["difference", "difference_low", "difference_high"]
    pd.testing.assert_frame_equal(
        summarise_rows(unbalanced, shuffled_blocks)[columns], summarise_rows(*balanced)[columns]
    )
    with expect_input_error(ErrorCode.DUPLICATE_VALUE):
        summarise_rows(pd.concat([results.runs] * 2), results.blocks)


def test_intervals_stay_within_the_range_of_their_metric():
    results = build_results({"a": [0.0, 0.2], "b": [0.95, 0.7]})
    rows = results.summary.set_index(["metric", "policy"]).sort_index()
    bound_columns = ["low", "high", "difference_low", "difference_high"]
    assert rows.loc["hit_ratio", "b"][bound_columns].tolist() == [0, 1, -1, 1]
    # A backhaul load may exceed 1. With one degree of freedom, t is 12.706.
    expected = [0, 0.175 + 12.706 * 0.125, -0.725 - 12.706 * 0.225, -0.725 + 12.706 * 0.225]
    assert rows.loc["backhaul_load", "b"][bound_columns].tolist() == pytest.approx(
        expected, abs=1e-3
    )

    items = [*itertools.repeat(0, 10), *range(1, 191)]  # Only the first block has hits.
    summary = run_trace(create_requests(items)).summary
    assert get_hit_ratios(summary).low.item() == summary.low.min() == 0
    fractions = [name for name, metric in METRICS.items() if metric.unit is Unit.FRACTION]
    assert summary[summary.metric.isin(fractions)].high.max() <= 1
