"""Costs, net present values, payback times and link forecasts agree with hand calculations."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.common.errors import ErrorCode
from edgesim.config.costs import CostsConfig, UpgradeStep
from edgesim.results.costs.pricing import compute_threshold_months, count_steps
from tests.support.costs import (
    PRICES,
    TIERED_PRICES,
    TIERED_SCENARIO,
    create_constant_scenario,
    get_cost,
)
from tests.support.helpers import (
    create_requests,
    create_trace_scenario,
    expect_input_error,
    find_diagnostics,
)
from tests.support.sweeps import disable_report

UPGRADES = {"backhaul": [{"rate": "25 Mbit/s", "price": 1000, "per_month": 10}]}
TIERED_COST_SCENARIO = TIERED_SCENARIO | {"costs": TIERED_PRICES}


def test_constant_demand_matches_the_hand_calculation():
    results = edgesim.run(create_constant_scenario(PRICES))
    # A month has 730 h, in which 2 Mbit/s carry 657 GB and 50 W use 36.5 kWh.
    expected = {
        "transit": [0, 240, 240],
        "traffic": [0, 78.84, 78.84],
        "storage": [100, 0, 0],
        "sites": [500, 60, 60],
        "energy": [0, 87.6, 87.6],
        "total": [600, 466.44, 466.44],
    }
    assert set(results.costs["kind"]) == set(expected)
    for kind, amounts in expected.items():
        assert get_cost(results, "yearly_cost", kind) == pytest.approx(amounts)
    assert get_cost(results, "no_cache_yearly_cost") == pytest.approx([0, 1275.36, 1275.36])
    assert get_cost(results, "net_present_value") == pytest.approx([1017.84])
    assert get_cost(results, "payback_months") == [9]  # 600 / 67.41 a month = 8.9.
    assert results[["cost", "net_present_value"]].to_numpy().ravel() == pytest.approx(
        [1532.88, 1017.84]
    )


def test_growth_and_discounting_match_geometric_series():
    results = edgesim.run(
        create_constant_scenario(PRICES | {"growth": "30%", "discount_rate": "8%"})
    )
    growth, discount = 1.3 ** (1 / 12), 1.08 ** (-1 / 12)
    growing = discount * (1 - (growth * discount) ** 24) / (1 - growth * discount)
    fixed = discount * (1 - discount**24) / (1 - discount)
    expected = (60 + 19.71) * growing - 12.3 * fixed - 600
    assert get_cost(results, "net_present_value") == pytest.approx([expected])
    first_year = 20 * 0.3 / (growth - 1)
    assert get_cost(results, "yearly_cost", "transit") == pytest.approx(
        [0, first_year, 1.3 * first_year]
    )


def test_links_are_upgraded_in_the_month_in_which_they_pass_the_threshold():
    costs = {"years": 2, "growth": "100%", "upgrades": UPGRADES}
    results = edgesim.run(create_constant_scenario(costs, "12.5 Mbit/s"))
    # 8 Mbit/s pass 10 after 3.9 months and 20 after 15.9. 2 Mbit/s pass 10 after 27.9.
    (link,) = results.link_forecast.query("kind == 'backhaul'").itertuples()
    assert (link.no_cache_threshold_month, link.threshold_month) == (5, 29)
    assert get_cost(results, "no_cache_yearly_cost") == pytest.approx(
        [0, 1000 + 8 * 10, 1000 + (4 + 2 * 8) * 10]
    )
    assert get_cost(results, "cost") == [0]


def test_background_traffic_counts_towards_the_threshold_but_not_the_bill():
    scenario = create_constant_scenario(PRICES, "20 Mbit/s")
    results = edgesim.run(scenario, set={"network.backhaul.background": "50%"})
    (link,) = results.link_forecast.query("kind == 'backhaul'").itertuples()
    assert (link.load_bps, link.no_cache_load_bps) == pytest.approx((12e6, 18e6))
    assert (link.threshold_month, link.no_cache_threshold_month) == (math.inf, 1)
    assert get_cost(results, "cost", "transit") == pytest.approx([480])


@pytest.mark.parametrize("max_backlog", ["1 s", "30 d"])
def test_a_saturated_or_overloaded_reference_is_priced_at_its_offered_load(max_backlog):
    scenario = create_constant_scenario(PRICES, "4 Mbit/s")
    scenario["workload"]["path"] = create_requests(np.arange(3601) % 2)
    results = edgesim.run(scenario, set={"network.max_backlog": max_backlog})
    assert get_cost(results, "no_cache_cost", "transit") == pytest.approx([24 * 80])
    assert find_diagnostics(results, DiagnosticCode.COSTS_FROM_UNLIMITED_LINKS)


def test_a_design_pays_for_a_faster_link():
    designs = {"fibre": {"network.cache": 0, "network.backhaul.rate": "25 Mbit/s"}}
    scenario = create_constant_scenario(
        {"years": 1, "upgrades": UPGRADES}, "12.5 Mbit/s", designs=designs
    )
    results = edgesim.run(scenario)
    assert get_cost(results, "net_present_value") == pytest.approx([-1120])
    assert get_cost(results, "payback_months") == [math.inf]


@pytest.mark.parametrize(
    ("required", "rate", "expected"),
    [
        (5, 5, [0, 0]),
        (6, 5, [1, 0]),
        (11, 5, [0, 1]),
        (250, 5, [0, 3]),
        (11, 10, [0, 1]),
        (201, 200, [0, 1]),
    ],
)
def test_the_lowest_sufficient_step_is_selected(required, rate, expected):
    steps = [UpgradeStep(rate=f"{each} bit/s", price=1) for each in (10, 100)]
    assert count_steps(np.array([required]), np.array([rate]), steps).tolist() == [expected]


@pytest.mark.parametrize("growth", [-0.2, 0, 0.3, 1])
def test_threshold_months_match_a_search_by_month(growth):
    loads = [0, 3.3, 41, 79.9, 80.1]
    expected = [
        next(
            (month for month in range(1, 999) if load * (1 + growth) ** ((month - 1) / 12) > 80),
            math.inf,
        )
        for load in loads
    ]
    costs = CostsConfig(years=1, growth=growth, site=1)
    assert compute_threshold_months(np.array(loads), np.array(100.0), costs).tolist() == expected


def test_each_tier_has_its_own_prices_and_intervals_are_paired():
    prices = TIERED_PRICES | {"storage_per_tb": {"cell": 1e6, "aggregation": 2e6, "core": 3e6}}
    results = edgesim.run(TIERED_SCENARIO | {"costs": prices})
    assert get_cost(results, "cost", "storage") == pytest.approx([4 * 20, 2 * 120, 600])
    assert get_cost(results, "cost", "sites") == pytest.approx([4 * 20, 2 * 50, 50])
    savings = results.query("design == 'cells'")["net_present_value"]
    expected = stats.t.interval(0.95, 1, savings.mean(), stats.sem(savings))
    limits = [get_cost(results, "net_present_value", column=name)[0] for name in ("low", "high")]
    assert limits == pytest.approx(expected)
    summary = results.summary.query("design == 'cells' and metric == 'net_present_value'")
    assert summary[["low", "high"]].to_numpy().ravel() == pytest.approx(expected)


def test_a_traces_interval_follows_that_of_its_origin_load():
    trace = create_requests(np.random.default_rng(1).zipf(1.2, 6000) % 500)
    costs = {"years": 1, "traffic_per_gb": {"origin": 1}}
    results = edgesim.run(create_trace_scenario(trace, cache="20 MB", costs=costs))
    summary = results.summary.set_index("metric")[["mean", "low", "high"]]
    (no_cache_cost,) = get_cost(results, "no_cache_cost")
    assert summary.loc["cost", "low"] < summary.loc["cost", "high"]
    assert summary.loc["cost"].tolist() == pytest.approx(
        (no_cache_cost * summary.loc["origin_load"]).tolist()
    )
    assert get_cost(results, "cost", column="low") == pytest.approx([summary.loc["cost", "low"]])
    assert find_diagnostics(results, DiagnosticCode.COST_SPAN_SHORT)


def test_a_new_price_reuses_every_run_and_saved_costs_load(monkeypatch):
    disable_report(monkeypatch)
    first = edgesim.run(TIERED_COST_SCENARIO, out="out")
    second = edgesim.run(TIERED_COST_SCENARIO, set={"costs.transit_per_mbps_month": 2}, out="out")
    assert get_cost(second, "cost", "transit") == pytest.approx(
        [2 * each for each in get_cost(first, "cost", "transit")]
    )
    assert second.reused_run_count == len(second)
    loaded = edgesim.load("out")
    pd.testing.assert_frame_equal(loaded.costs, second.costs)
    pd.testing.assert_frame_equal(loaded.link_forecast, second.link_forecast)


def test_no_price_has_a_default():
    costs = CostsConfig(years=1, site=0).model_dump(exclude={"site"})
    assert {key for key, value in costs.items() if value} == {"years", "upgrade_threshold"}


@pytest.mark.parametrize(
    ("changes", "code", "key"),
    [
        ({"costs": {"years": 3}}, ErrorCode.MISSING_VALUE, "costs"),
        ({"costs.years": None}, ErrorCode.MISSING_VALUE, "costs.years"),
        ({"costs.growth": 30}, ErrorCode.INVALID_VALUE, "costs.growth"),
        (
            {"costs.transit_per_mbps_month": -1},
            ErrorCode.INVALID_VALUE,
            "costs.transit_per_mbps_month",
        ),
        ({"costs.site": {"cell": 1}}, ErrorCode.MISSING_VALUE, "costs.site"),
        ({"costs.energy": {"per_kwh": 1}}, ErrorCode.MISSING_VALUE, "costs.energy"),
        ({"costs.upgrades": {"core": {"rate": "1 Gbit/s"}}}, ErrorCode.MISSING_VALUE, None),
        (
            {"designs.cells.network.cache": "5 items"},
            ErrorCode.CONFLICTING_SETTINGS,
            "costs.storage_per_tb",
        ),
        ({"costs": None, "objective": "cost"}, ErrorCode.UNKNOWN_NAME, "objective"),
    ],
)
def test_invalid_costs_are_rejected(changes, code, key):
    with expect_input_error(code, key=key):
        edgesim.run(TIERED_COST_SCENARIO, set=changes)
