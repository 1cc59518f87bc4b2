"""Confidence intervals over replications."""

import numpy as np
import pytest
from scipy import stats

import edgesim
from edgesim.results.summary import compute_half_width
from tests.support.helpers import INSTANT_LINKS, SMALL_ZIPF_SCENARIO


def get_summary_row(results, policy, metric="hit_ratio"):
    return results.summary.set_index(["policy", "metric"]).loc[policy, metric]


def test_intervals_match_student_t_and_paired_t():
    results = edgesim.run(SMALL_ZIPF_SCENARIO | {"replications": 4, "policies": ["lru", "lfu"]})
    lru, lfu = results.hit_ratio[:4], results.hit_ratio[4:]
    summary = get_summary_row(results, "lfu")
    assert summary["mean"] == pytest.approx(lfu.mean())
    assert (summary.low, summary.high) == pytest.approx(
        stats.ttest_1samp(lfu, 0).confidence_interval()
    )
    paired = stats.ttest_rel(lfu, lru).confidence_interval()
    assert (summary.difference_low, summary.difference_high) == pytest.approx(paired)


def test_one_replication_has_no_interval():
    summary = edgesim.run(SMALL_ZIPF_SCENARIO | {"replications": 1}).summary
    assert summary[["low", "high", "difference_low", "difference_high"]].isna().all(axis=None)


def test_intervals_of_three_replications_have_nominal_coverage():
    # Under uniform demand, a full cache of 10 out of 40 items has a hit ratio of 0.25.
    keys = {
        "replications": 900,
        "duration": "500 s",
        "warmup": "100 s",
        "network": INSTANT_LINKS | {"cells": 1, "cache": "10 items"},
        "workload": {"items": 40, "exponent": 0, "rate": "1/s", "users": 1},
        "policies": ["lru"],
    }
    triples = edgesim.run(keys).hit_ratio.to_numpy().reshape(-1, 3)
    coverage = np.mean(
        [abs(triple.mean() - 0.25) <= compute_half_width(triple) for triple in triples]
    )
    assert coverage == pytest.approx(0.95, abs=0.035)
