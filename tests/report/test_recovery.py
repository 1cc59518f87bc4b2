"""Recovery times, on synthetic series with known disturbances."""

import numpy as np
import pytest

import edgesim
from edgesim import report
from tests.support.helpers import create_requests, create_trace_scenario
from tests.support.result_factories import build_period_results

HOUR_S = 3600
WIPE = {"kind": "wipe", "at": "60 h", "for": None, "cell": None}


def analyse_recovery(
    hit_ratios, events, *, request_count=1000, run_count=1, metric="hit_ratio", **options
):
    """`hit_ratios` are by period, and optionally by cell. Several runs get binomial noise."""
    hit_ratios = np.reshape(hit_ratios, (1, len(hit_ratios), -1)).repeat(run_count, 0)
    hits = request_count * hit_ratios
    if run_count > 1:
        hits = np.random.default_rng(1).binomial(request_count, hit_ratios)
    table = report.recovery(build_period_results(request_count, hits, events, **options))
    return table[table["metric"] == metric]


def build_series(level, *spans, disturbed=0.1):
    """Return 120 periods at `level`, with the value `disturbed` in each (start, stop) span."""
    hit_ratios = np.zeros(120) + level
    for start, stop in spans:
        hit_ratios[start:stop] = disturbed
    return hit_ratios


def test_wiped_cache_recovers_after_one_request_cycle():
    trace = create_requests(
        list(range(120)) * 10, cell="a"
    )  # A cycle of 120 s, which the cache holds.
    settings = {"period": "20 s", "events": [{"kind": "wipe", "at": "10 min", "cell": "a"}]}
    sweep = {"events.0.at": ["10 min", "19 min"]}
    table = report.recovery(
        edgesim.run(
            create_trace_scenario(trace, ["lru", "none"], "120 items", sweep=sweep, **settings)
        )
    )
    table = table[table["metric"] == "hit_ratio"].set_index(["events.0.at", "policy"])
    assert table.loc[("10 min", "lru"), ["recovery_s", "usual", "during"]].tolist() == [120, 1, 0]
    assert table["status"].tolist() == [
        "recovered",
        "never dropped",
        "not recovered",
        "never dropped",
    ]


def test_drift_does_not_mask_a_drop():
    hit_ratios = build_series(np.linspace(0.7, 0.3, 120), (60, 62), disturbed=0.35)
    table = analyse_recovery(hit_ratios, [WIPE], request_count=10_000, run_count=10)
    assert set(table["recovery_s"]) == {2 * HOUR_S}


def test_linear_recovery_ends_within_five_percent():
    hit_ratios = build_series(0.5)
    hit_ratios[60:70] = np.arange(10) * 0.05 + 0.03  # Ends at 0.43, 0.48; the limit is 0.475.
    (row,) = analyse_recovery(hit_ratios, [WIPE]).itertuples()
    assert (row.status, row.recovery_s, row.watched_s) == ("recovered", 9 * HOUR_S, 60 * HOUR_S)
    assert (row.usual, row.during) == pytest.approx((0.5, 0.23))


def test_recovery_is_measured_from_event_end_in_event_cells():
    hit_ratios = np.column_stack([build_series(0.5, (60, 66)), *[build_series(0.5, (60, 90))] * 3])
    event = {"kind": "surge", "at": "60 h", "for": "4 h", "cell": ["0"]}
    (row,) = analyse_recovery(hit_ratios, [event]).itertuples()
    assert (row.recovery_s, row.disturbed_s) == (2 * HOUR_S, 6 * HOUR_S)


@pytest.mark.parametrize("request_count", [200, 100_000])
@pytest.mark.parametrize(
    "level",
    [0.5, 0.5 + 0.2 * np.sin(np.arange(120) * np.pi / 12), np.resize([0.7] * 12 + [0.4] * 12, 120)],
)
def test_noise_and_daily_cycle_do_not_change_the_status(level, request_count):
    def analyse_drops(*spans):
        return analyse_recovery(
            build_series(level, *spans), [WIPE], request_count=request_count, run_count=20
        )

    assert set(analyse_drops()["status"]) == {"never dropped"}
    assert set(analyse_drops((60, 120))["status"]) == {"not recovered"}
    times_s = analyse_drops((60, 65), (100, 101))[
        "recovery_s"
    ]  # The second is a spike without an event.
    assert times_s.notna().all()
    assert (times_s == 5 * HOUR_S).mean() >= 0.9


def test_event_is_observed_until_the_next_and_excluded_from_later_baselines():
    events = [WIPE | {"at": at} for at in ("70 h", "60 h", "40 h")]
    table = analyse_recovery(build_series(0.5, (40, 52), (60, 73)), events)
    assert table["event"].tolist() == [3, 2, 1]
    assert table["status"].tolist() == ["recovered", "not recovered", "recovered"]
    assert table["recovery_s"].dropna().tolist() == [12 * HOUR_S, 3 * HOUR_S]
    assert table["usual"].tolist() == pytest.approx([0.5] * 3)


def test_permanent_change_sets_a_new_baseline():
    hit_ratios = build_series(build_series(0.5, (30, 120), disturbed=0.3), (60, 64))
    table = analyse_recovery(hit_ratios, [WIPE | {"kind": "resize", "at": "30 h"}, WIPE])
    assert table["status"].tolist() == ["not recovered", "recovered"]
    assert table["recovery_s"].iloc[1] == 4 * HOUR_S


def test_nested_event_is_compared_with_the_enclosing_event():
    hit_ratios = build_series(build_series(0.5, (40, 80), disturbed=0.3), (60, 62))
    table = analyse_recovery(hit_ratios, [{"kind": "surge", "at": "40 h", "for": "40 h"}, WIPE])
    assert table["recovery_s"].tolist() == [0, 2 * HOUR_S]


def test_latency_and_failures_are_analysed_separately():
    events = [{"kind": "backhaul", "at": "60 h", "for": "90 min", "cell": None}]
    counters = {
        "latency_s": build_series(100, (60, 63), disturbed=900)[:, None],
        "failed": build_series(0, (60, 61), disturbed=50)[:, None],
    }
    table = report.recovery(
        build_period_results(1000, np.full((1, 120, 1), 500), events, **counters)
    )
    assert table.set_index("metric")[["status", "recovery_s"]].T.to_dict("list") == {
        "hit_ratio": ["never dropped", 0],
        "backhaul_load": ["never dropped", 0],
        "latency_mean_s": ["recovered", 1.5 * HOUR_S],
        "failed_ratio": ["recovered", 0],
    }


def test_early_event_has_insufficient_history():
    table = analyse_recovery(build_series(0.5, (1, 5)), [WIPE | {"at": "1 h"}])
    assert table["status"].tolist() == ["too little history"]


@pytest.mark.parametrize(
    ("event", "window_hours", "expected"),
    [
        (WIPE, 10, {"lru": (0.1 + 9 * 0.5) / 10, "other": 0.3}),
        (WIPE | {"kind": "surge", "for": "4 h"}, 4, {"lru": (0.1 + 3 * 0.5) / 4, "other": 0.3}),
    ],
)
def test_short_and_long_drops_are_averaged_over_one_window(event, window_hours, expected):
    short, long = (
        1000 * hit_ratios.reshape(1, -1, 1)
        for hit_ratios in (build_series(0.5, (60, 61)), build_series(0.5, (60, 70), disturbed=0.3))
    )
    table = report.recovery(build_period_results(1000, short, [event], other_hits=long))
    assert set(table["window_s"]) == {window_hours * HOUR_S}
    table = table[table["metric"] == "hit_ratio"].set_index("policy")
    assert table["during"].to_dict() == pytest.approx(expected)
    assert table["disturbed_s"].tolist() == [HOUR_S, 10 * HOUR_S]


def test_event_after_the_end_of_the_run_is_ignored():
    table = analyse_recovery(build_series(0.5, (60, 65)), [WIPE, WIPE | {"at": "130 h"}])
    (row,) = table.itertuples()
    assert (row.event, row.recovery_s, row.watched_s) == (1, 5 * HOUR_S, 60 * HOUR_S)
