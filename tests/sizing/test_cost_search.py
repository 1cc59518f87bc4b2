"""`plan` finds the cheapest cache sizes that meet its targets."""

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.common.errors import ErrorCode
from edgesim.config.document import dump_yaml
from edgesim.sizing.cost_search import CostSearch, Score, build_grid
from edgesim.sizing.ranges import SearchRange
from tests.support.costs import TIERED_PRICES, TIERED_SCENARIO
from tests.support.helpers import (
    create_requests,
    create_trace_scenario,
    expect_input_error,
    invoke_cli,
    write_file,
)

COST_SCENARIO = TIERED_SCENARIO | {"costs": TIERED_PRICES}


@pytest.mark.parametrize("seed", range(12))
def test_the_search_is_close_to_an_exhaustive_one(seed):
    """Three tiers in series, each with a fixed price and a price for the traffic that it leaves."""
    grid = build_grid(SearchRange("B", 0, 1e6, 1, 1))
    site_prices, storage_prices, traffic_prices = 10 ** np.random.default_rng(seed).uniform(
        -1, 1, (3, 3)
    )
    max_load = [1, 0.4, 0.15][seed % 3]

    def compute_score(sizes):
        cost, load = 0, 1
        for tier, size in enumerate(sizes):
            load = load * (1 - 0.9 * (size / 1e6) ** 0.3)
            cost = cost + 0.1 * site_prices[tier] * (size > 0) + storage_prices[tier] * size / 2e5
            cost = cost + traffic_prices[tier] * load
        return 1 - load / max_load, cost

    search = CostSearch([grid] * 3)
    while candidates := search.propose_sizes():
        search.scores |= {sizes: Score.from_slack(*compute_score(sizes)) for sizes in candidates}
    slacks, costs = compute_score(np.ix_(grid, grid, grid))
    best = search.scores[search.find_best()]
    assert best.violation == 0
    assert best.cost <= 1.03 * costs[slacks >= 0].min()


@pytest.mark.parametrize(
    ("targets", "expected"),
    [((), ["0 B", "10 MB"]), ("backhaul_load<=0.5", ["10 MB", "0 B"])],
)
def test_the_cheapest_tier_that_meets_the_target_holds_the_working_set(targets, expected):
    # LRU has no hit on a cycle of ten items unless it holds all of them.
    costs = {"years": 1, "transit_per_mbps_month": 10, "storage_per_tb": {"cell": 2e6, "core": 1e6}}
    trace = create_requests([*range(10, 40), *np.arange(600) % 10])
    scenario = create_trace_scenario(
        trace, cache="1 MB", network={"cells": 1}, costs=costs, warmup="1 min"
    )
    plan = edgesim.plan(scenario, targets=targets, minimise="cost")
    assert plan[["network.cache", "network.core.cache"]].iloc[0].tolist() == expected
    assert plan["cost"].item() == pytest.approx(20 if targets else 10)
    assert plan["status"].item() == "met"


def test_the_sized_scenario_has_the_planned_cost():
    path = write_file("study.yaml", dump_yaml(COST_SCENARIO | {"designs": None}))
    arguments = ["--minimise", "cost", "--vary", "network.cache", "--target", "origin_load<=0.5"]
    assert invoke_cli("plan", path, *arguments, "--out", "out", "--jobs", 1).exit_code == 0
    plan, results = pd.read_csv("out/plan.csv"), edgesim.run("out/sized.yaml")
    assert results["cost"].mean() == pytest.approx(plan["cost"].item())
    assert results["origin_load"].mean() <= 0.5
    assert plan["cost"].item() == pd.read_csv("out/trials.csv").query("meets")["cost"].min()


def test_an_impossible_target_is_unmet():
    scenario = COST_SCENARIO | {"designs": None, "replications": 1}
    plan = edgesim.plan(scenario, "network.core.cache", "hit_ratio>=0.5", minimise="cost")
    assert plan["status"].tolist() == ["unmet"]


@pytest.mark.parametrize(
    ("arguments", "code", "key"),
    [
        ({"set": {"costs": None}}, ErrorCode.MISSING_VALUE, "costs"),
        ({"vary": "network.backhaul.rate"}, ErrorCode.CONFLICTING_SETTINGS, "vary"),
        ({"by": "cell"}, ErrorCode.CONFLICTING_SETTINGS, "by"),
        ({"minimise": "latency"}, ErrorCode.INVALID_VALUE, "minimise"),
        (
            {"minimise": None, "vary": ["network.cache", "network.core.cache"]},
            ErrorCode.CONFLICTING_SETTINGS,
            "vary",
        ),
    ],
)
def test_invalid_arguments_are_rejected(arguments, code, key):
    with expect_input_error(code, key=key):
        edgesim.plan(COST_SCENARIO, **{"minimise": "cost"} | arguments)
