"""The figures that an overloaded run keeps."""

import pandas as pd
import pytest

import edgesim

SCENARIO = {
    "duration": "3 h",
    "warmup": "5 min",
    "period": "10 min",
    "replications": 1,
    "network": {
        "cells": 2,
        "cache": "100%",
        "cell_groups": {"rural": {"cells": 1, "backhaul": {"rate": "5 Mbit/s"}}},
    },
    "workload": {"items": 100, "rate": "2/s"},
    "policies": ["lru", "none"],
}


def run_overloaded(scenario, **options):
    with pytest.warns(UserWarning, match="overloaded"):
        return edgesim.run(scenario, jobs=1, **options)


def test_partial_figures_equal_those_of_run_that_ends_at_overload():
    results = run_overloaded(SCENARIO, out="out")
    run = results.runs.iloc[1]
    assert (run["status"], run["overloaded_link"]) == ("overloaded", "backhaul 1")
    # One transfer starts each second and at most 0.625 finish, until 1,000 are unfinished.
    assert 1000 < run["overloaded_at_s"] < 1000 / 0.375
    assert results.runs["partial"].tolist() == [False, True]

    changes = {"duration": f"{run['overloaded_at_s']:.9f} s", "network.max_backlog": "1 d"}
    expected = edgesim.run(SCENARIO | {"policies": ["none"]}, set=changes)
    for name in ("runs", "cells", "links", "caches", "periods", "latencies"):
        expected_rows = getattr(expected, name).select_dtypes("number").dropna(axis=1)
        for table in (getattr(results, name), getattr(edgesim.load("out"), name)):
            pd.testing.assert_frame_equal(
                table[table["partial"]][expected_rows.columns].reset_index(drop=True),
                expected_rows,
                check_dtype=False,
                rtol=1e-3,
            )
    assert results.summary.query("policy == 'none'")["mean"].isna().all()
    assert set(results.blocks["policy"]) == {"lru"}
    assert f"{run['requests']:,}" in results.problems[0]


def test_overload_in_warmup_keeps_only_periods():
    results = run_overloaded(SCENARIO | {"warmup": "2 h", "policies": ["none"]}, out="out")
    assert results.runs["requests"].item() == 0
    assert results.runs[["hit_ratio", "backhaul_peak_bps"]].isna().all(axis=None)
    assert results.links["utilisation"].isna().all()
    assert results.periods["requests"].gt(0).all()
