"""The conclusion's text, against values calculated by hand.

With three replications, Student's t is 4.303, so differences of d − e, d and d + e have a margin of
4.303 e / √3 = 2.484 e.
"""

import math

import pandas as pd
import pytest

from edgesim.common.errors import ErrorCode
from edgesim.config.loader import load_scenario
from edgesim.report.ranking import PolicyRanking
from edgesim.report.sweep_view import SweepView
from edgesim.report.text.conclusion import describe_results
from edgesim.report.text.formatting import format_estimate, get_formatter
from tests.support.helpers import expect_input_error
from tests.support.result_factories import build_results, build_sweep_results

LRU = [0.1, 0.3, 0.5]  # The variance is so high that only a paired test finds a difference.
LEADER = [0.19, 0.4, 0.61]  # Ahead of LRU by 10 ±2.48 points.
RUNNER_UP = [0.2, 0.38, 0.59]  # Behind LEADER by 1 ±4.30, and ahead of LRU by 9 ±2.48.
MIDDLE = [0.14, 0.35, 0.56]  # Ahead of LRU by 5 ±2.48, and behind LEADER by exactly 5.


def get_conclusion(results):
    return " ".join(describe_results(SweepView(results)))


def describe_hit_ratios(hit_ratios, **columns):
    return get_conclusion(build_results(hit_ratios, **columns))


def get_best(hit_ratios, **columns):
    return PolicyRanking(SweepView(build_results(hit_ratios, **columns)).points[0]).best


def test_significant_lead_without_costs_names_the_best_policy():
    assert describe_hit_ratios({"lru": LRU, "new": LEADER, "oracle*": [1, 1, 1]}) == (
        "new is the best policy: it has the highest hit ratio, 10.00 ±2.48 percentage points above "
        "the baseline, lru, with 14% less backhaul load. The lead is statistically significant. "
        "new: hit ratio 0.4000 at backhaul load 0.6000."
    )


def test_higher_load_than_baseline_is_a_trade_off_with_an_alternative():
    hit_ratios = {"lru": LRU, "middle": MIDDLE, "new": LEADER}
    assert describe_hit_ratios(
        hit_ratios, backhaul_load={"lru": 0.7, "middle": 0.7, "new": 1.4}
    ) == (
        "Trade-off: new has the highest hit ratio, 10.00 ±2.48 percentage points above the "
        "baseline, lru, but 100% more backhaul load. The lead over every other policy is "
        "statistically significant. Within the baseline's load, middle leads: hit ratio 0.3500 at "
        "backhaul load 0.7000."
    )


def test_higher_failure_ratio_is_a_trade_off_at_a_lower_load():
    text = describe_hit_ratios(
        {"lru": LRU, "new": LEADER}, failed_ratio={"lru": 0.02, "new": 0.021}
    )
    assert text.startswith("Trade-off: new has the highest hit ratio")
    assert "but 5% more failed requests." in text
    assert text.endswith("2.1% of requests failed.")


def test_higher_origin_load_is_a_trade_off_with_core_caches():
    columns = {
        "backhaul_bytes": {"lru": 700, "new": 600},
        "origin_bytes": {"lru": 200, "new": 300},
        "origin_load": {"lru": 0.2, "new": 0.3},
        "network_hit_ratio": {"lru": 0.8, "new": 0.7},
    }
    assert "lru, but 50% more origin load." in describe_hit_ratios(
        {"lru": LRU, "new": LEADER}, **columns
    )


def test_cost_against_a_third_policy_is_stated():
    loads = {"lru": 0.7, "middle": 0.695, "new": 0.7}
    assert describe_hit_ratios(
        {"lru": LRU, "middle": MIDDLE, "new": LEADER}, backhaul_load=loads
    ).startswith(
        "new has the highest hit ratio, 10.00 ±2.48 percentage points above the baseline, lru, with "
        "the same backhaul load; the trade-off is 0.7% more backhaul load than middle."
    )


@pytest.mark.parametrize("baseline", ["none", "lru", "new"])
def test_policy_with_costs_is_not_best_for_any_baseline(baseline):
    hit_ratios = {"none": [0, 0, 0], "lru": LRU, "new": LEADER}
    hit_ratios = {baseline: hit_ratios[baseline]} | hit_ratios
    loads = {"none": 1, "lru": 0.45, "new": 0.9}
    assert get_best(hit_ratios, backhaul_load=loads) is None
    assert "100% more backhaul load" in describe_hit_ratios(hit_ratios, backhaul_load=loads)


@pytest.mark.parametrize(
    ("loads", "expected"),
    [
        ([0.69, 0.71, 0.73], "new"),  # 0.01 ±0.05 more than lru.
        ([0.709, 0.71, 0.711], None),  # 0.01 ±0.0025 more.
        ([0.8, 1.4, 2.0], None),  # Twice as much, with an interval that includes zero.
    ],
)
def test_higher_load_is_a_cost_if_significant_or_large(loads, expected):
    columns = {"backhaul_load": {"lru": 0.7, "new": loads}}
    assert get_best({"lru": LRU, "new": LEADER}, **columns) == expected


def test_no_policy_is_best_without_intervals_and_any_increase_is_a_cost():
    hit_ratios = {"a": [0.1], "b": [0.2]}
    assert describe_hit_ratios(hit_ratios).startswith(
        "b has the highest hit ratio, 10.00 percentage points above the baseline, a, with 11% less "
        "backhaul load. Without intervals, statistical significance is unknown."
    )
    text = describe_hit_ratios(hit_ratios, backhaul_load={"b": 0.909})
    assert text.startswith("Trade-off: b has")
    assert "but 1.0% more backhaul load" in text


def test_runner_up_has_a_separate_paired_test():
    hit_ratios = {"lru": LRU, "close": RUNNER_UP, "new": LEADER}
    assert "The lead over close is not statistically significant." in describe_hit_ratios(
        hit_ratios
    )
    assert get_best(hit_ratios) is None


def test_ranking_follows_the_direction_of_the_objective():
    columns = {"objective": "backhaul_peak_bps", "backhaul_load": {"lru": 0.7, "new": 0.7}}
    peaks = {"lru": [5e6, 6e6, 7e6], "new": [8.9e6, 10e6, 11.1e6]}
    assert describe_hit_ratios({"new": LEADER, "lru": LRU}, backhaul_peak_bps=peaks, **columns) == (
        "lru is the best policy: it has the lowest one-hour backhaul peak, 4.000 ±0.248 Mbit/s "
        "below the baseline, new, with the same backhaul load. The lead is statistically "
        "significant. lru: one-hour backhaul peak 6 Mbit/s, hit ratio 0.3000 at backhaul load 0.7000."
    )


def test_policy_with_undefined_objective_is_not_ranked():
    hit_ratios, objective = {"lru": LRU, "a": RUNNER_UP, "b": LEADER}, "popularity_error"
    text = describe_hit_ratios(
        hit_ratios, objective=objective, popularity_error={"a": 0.5, "b": 0.4}
    )
    assert text.startswith("b is the best policy: it has the lowest popularity error, 10.00 ±0.00")
    assert text.endswith("Not ranked because the popularity error is undefined: lru.")
    assert describe_hit_ratios(hit_ratios, objective="epsilon") == (
        "No policy has a value of the objective, epsilon."
    )


@pytest.mark.parametrize(
    ("hit_ratios", "expected"),
    [
        ({"a": LEADER, "b": LRU}, "a, the baseline, is the best policy: it has the highest hit ratio, 10.00 ±2.48 percentage points above the runner-up, b, with 14% less"),
        ({"a": LRU, "b": LRU}, "a and b tie for the highest hit ratio. a and b: hit ratio 0.3000 at backhaul load 0.7000."),
        ({"a": LRU, "b": LEADER, "c": LEADER}, "b and c tie for the highest hit ratio, 10.00 ±2.48"),
        ({"o*": LEADER, "a": LRU}, "a has the highest hit ratio without future knowledge, 10.00 ±2.48 percentage points below the baseline, o"),
        ({"a": [1, None, 1], "b": LRU}, "b: hit ratio 0.3000 at backhaul load 0.7000. a did not finish."),
        ({"a": [None], "o*": [1]}, "Only policies that use future knowledge finished."),
        ({"a": LRU, "b": [0.10002, 0.30003, 0.50004]}, "0.003 ±0.002 percentage points above the baseline, a, with 0.004% less backhaul load."),
        ({"a": [None]}, "No policy finished."),
    ],
)  # fmt: skip
def test_conclusion_handles_ties_offline_policies_and_failed_runs(hit_ratios, expected):
    assert expected in describe_hit_ratios(hit_ratios)


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        (LRU, "0.3000 against 0.4000 for last (statistically significant)."),
        (RUNNER_UP, "0.3900 against 0.4000 for last (not statistically significant)."),
    ],
)
def test_lowest_forecast_error_has_a_paired_test(errors, expected):
    results = build_results({"lru": LRU})
    results.forecasts = pd.DataFrame(
        {
            "model": ["last"] * 3 + ["new"] * 3,
            "replication": [0, 1, 2] * 2,
            "nrmse_mean": LEADER + errors,
        }
    )
    assert get_conclusion(results).endswith(f"new has the lowest forecast error, {expected}")


def test_sweep_conclusion_counts_leads_and_significant_leads():
    results = build_sweep_results(
        {
            "1%": {"lru": LRU, "new": LEADER},
            "2%": {"lru": RUNNER_UP, "new": LEADER},
            "3%": {"lru": LEADER, "new": LRU},
            "4%": {"lru": LRU, "new": LRU},
            "5%": {"lru": LRU, "new": [None] * 3},
        }
    )
    assert get_conclusion(results) == (
        "new has the highest hit ratio at 2 of the 5 sweep points: hit ratio 0.4000 at backhaul "
        "load 0.6000. Its lead over the baseline, lru, is 1.00 to 10.00 percentage points, "
        "statistically significant at 1 of those points. Of the other points, lru leads at 1 and "
        "the leading policies tie at 1. At 1 of the points, a policy did not finish."
    )


def test_sweep_has_a_best_policy_only_without_trade_offs():
    points = {"1%": {"lru": LRU, "new": LEADER}, "2%": {"lru": [0.7] * 3, "new": [0.8] * 3}}
    assert get_conclusion(build_sweep_results(points)).startswith(
        "new is the best policy at both sweep points"
    )
    text = get_conclusion(build_sweep_results(points, backhaul_load={"new": 0.6}))
    assert text.startswith(
        "Trade-off: new has the highest hit ratio at both sweep points, but at 1 of them 100% more "
        "backhaul load than lru."
    )
    assert text.endswith("Within the baseline's load, new leads at 1 of the points and lru at 1.")


def test_single_policy_sweep_states_the_range():
    assert get_conclusion(build_sweep_results({"1%": {"lru": LRU}, "2%": {"lru": LEADER}})) == (
        "lru ranges from hit ratio 0.3000 at backhaul load 0.7000 (network.cache = 1%) "
        "to hit ratio 0.4000 at backhaul load 0.6000 (network.cache = 2%)."
    )


@pytest.mark.parametrize(
    ("metric", "values", "expected"),
    [
        ("hit_ratio", (0.5, 0.4, 0.6), "0.5000 ±0.1000"),
        ("hit_ratio", (0.01, 0, 0.04), "0.0100 [0.0000, 0.0400]"),
        ("hit_ratio", (-0.9, -1, -0.7), "-0.9000 [-1.0000, -0.7000]"),
        ("hit_ratio", (0.5, math.nan, math.nan), "0.5000"),
        ("backhaul_peak_bps", (75e6, 74.2e6, 75.8e6), "75.00 ±0.80 Mbit/s"),
        ("backhaul_bytes", (2e9, 0, 5e9), "2.000 [0.000, 5.000] GB"),
    ],
)
def test_interval_is_formatted_as_symmetric_asymmetric_or_absent(metric, values, expected):
    assert format_estimate(*values, get_formatter(metric)) == expected


@pytest.mark.parametrize("objective", ["hit_rate", "requests"])
def test_unknown_objective_is_rejected_by_validation(objective):
    with expect_input_error(ErrorCode.UNKNOWN_NAME, key="objective", mentions=repr(objective)):
        load_scenario({"objective": objective})
