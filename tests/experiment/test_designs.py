"""Named designs run on the same demand, and are saved and loaded with their names."""

import pandas as pd
import pytest

import edgesim
from edgesim.common.errors import ErrorCode
from edgesim.experiment.sweep.points import Sweep
from tests.support.costs import TIERED_SCENARIO
from tests.support.helpers import expect_input_error, get_metrics, write_file
from tests.support.sweeps import disable_report


def test_each_design_equals_its_own_run_on_the_same_demand():
    results = edgesim.run(TIERED_SCENARIO)
    assert results["design"].unique().tolist() == ["cells", "aggregation", "core"]
    assert results.groupby("replication")["requested_bytes"].nunique().eq(1).all()
    alone = edgesim.run(
        TIERED_SCENARIO, set={"designs": None, "network.core.caches": {1: "60 MB", 2: "60 MB"}}
    )
    rows = get_metrics(results).query("design == 'aggregation'").drop(columns="design")
    pd.testing.assert_frame_equal(rows.reset_index(drop=True), get_metrics(alone))


def test_designs_and_a_sweep_are_reproduced_by_the_saved_scenario(monkeypatch):
    disable_report(monkeypatch)
    designs = {
        "007": {"network.cache": "20 MB", "policies": ["lfu"], "period": "5 min"},
        "=today": None,
        "v1.5": {
            "network.core.topology": None,
            "network.cell_groups.a": {"cells": [0], "cache": "9 MB"},
        },
    }
    keys = {"designs": designs, "replications": 1, "sweep": {"workload.scale": [1, 2]}}
    results = edgesim.run(TIERED_SCENARIO | keys, out="out")
    assert results["design"].tolist() == ["007", "007", "=today", "=today", "v1.5", "v1.5"]
    assert results["workload.scale"].tolist() == [1, 2] * 3
    for other in (edgesim.load("out"), edgesim.run("out/scenario.yaml")):
        pd.testing.assert_frame_equal(get_metrics(other), get_metrics(results), check_dtype=False)


def test_overrides_change_add_and_remove_designs():
    overrides = [
        "designs.cells.network.cache=1 GB",
        "designs.core=",
        "designs.new={network.cells: 2}",
    ]
    points = Sweep.from_scenario(TIERED_SCENARIO, overrides).build_points()
    networks = {point.labels["design"]: point.scenario.network for point in points}
    assert {name: (each.cache.amount, each.cells) for name, each in networks.items()} == {
        "cells": (1e9, 4),
        "aggregation": (0, 4),
        "new": (0, 2),
    }


@pytest.mark.parametrize(
    ("text", "code", "key"),
    [
        ("a: {workload.rate: 9/s}", ErrorCode.CONFLICTING_SETTINGS, "designs.a.workload.rate"),
        ("a: {seed: 2}", ErrorCode.CONFLICTING_SETTINGS, "designs.a.seed"),
        ("a: {costs: {years: 2}}", ErrorCode.CONFLICTING_SETTINGS, "designs.a.costs.years"),
        (
            "a: {events: [{kind: surge, at: 1 s, for: 1 s, factor: 2}]}",
            ErrorCode.CONFLICTING_SETTINGS,
            "designs.a",
        ),
        ("a: 1 GB", ErrorCode.INVALID_VALUE, "designs.a"),
        ("a: {network.cache: 5}", ErrorCode.INVALID_UNIT, "designs.a.network.cache"),
        ("a: {network.cach: 5%}", ErrorCode.UNKNOWN_KEY, "designs.a.network.cach"),
        ("a: {period: 2 h}", ErrorCode.DUPLICATE_VALUE, "designs.a.period"),
        (
            "a: {network.core.aggregation_cache: 1%}",
            ErrorCode.CONFLICTING_SETTINGS,
            "designs.a.network.core.aggregation_cache",
        ),
    ],
)
def test_an_invalid_design_is_located(text, code, key):
    path = write_file("study.yaml", f"sweep: {{period: [1 h]}}\ndesigns:\n  {text}\n")
    with expect_input_error(code, key=key, line=3):
        edgesim.run(path)
