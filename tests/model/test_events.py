"""Network events, against hand calculations. The reference model covers random cases."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgesim
from edgesim.cli.templates.eviction import MyEviction
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.kernel.policies.table import KERNEL_POLICIES
from tests.support.cache_checks import (
    assert_capacities_respected,
    assert_nothing_in_flight,
    create_random_trace,
)
from tests.support.helpers import (
    SMALL_ZIPF_SCENARIO,
    create_requests,
    create_simulation,
    create_trace_scenario,
    find_diagnostics,
    invoke_cli,
    run_trace,
)
from tests.support.runs import SLOW_BACKHAUL, create_event, run_with_request_log


def test_rate_change_applies_to_transfer_in_progress():
    # Half is sent by 0.5 s and a quarter more by 1.5 s, which leaves 0.25 s at the full rate.
    request_log, _ = run_with_request_log(
        create_requests("a"), [create_event("backhaul", 0.5, 1, rate="2 Mbit/s")]
    )
    assert request_log == [("M", 1.75)]


def test_slowed_transfer_is_metered_when_it_is_sent():
    events = [create_event("backhaul", 0.5, rate="1000 bit/s")]
    run = run_trace(create_requests("a"), network=SLOW_BACKHAUL, events=events, duration="2 h")
    assert run.latency_mean_s.item() == pytest.approx(4000.5)
    assert run.backhaul_peak_bps.item() == pytest.approx((4e6 + 3599.5 * 1000) / 3600)


@pytest.mark.parametrize("rate", [None, 0, "0 Mbit/s"])
def test_backhaul_failure_fails_misses_but_not_hits(rate):
    trace = create_requests("abbacb", time=[0, 2, 2.1, 3, 4, 6])
    request_log, run = run_with_request_log(trace, [create_event("backhaul", 2.25, 3, rate=rate)])
    assert request_log == [("M", 1), ("M", None), ("D", None), ("H", 3), ("M", None), ("M", 7)]
    assert run.counters.totals["backhaul_bytes"].sum() == 2_250_000


def test_outage_rejects_requests_and_preserves_cache():
    trace = create_requests("aaaa", time=[0, 2, 3, 5], cell=[0, 0, 1, 0])
    events = [create_event("outage", 1.5, 3, cell=0)]
    assert run_with_request_log(trace, events)[0] == [("M", 1), ("R", None), ("M", 4), ("H", 5)]
    run = run_trace(trace, network=SLOW_BACKHAUL, events=events)
    assert run.failed_ratio.item() == 0.25
    assert run.cells.failed_ratio.tolist() == [1 / 3, 0]
    assert run.periods.failed.tolist() == [1, 0]


def test_overlapping_events_prefer_failure_then_latest():
    events = [
        create_event("backhaul", 0, 100, rate="4 Mbit/s"),
        create_event("backhaul", 10, 10),
        create_event("backhaul", 15, 20, rate="2 Mbit/s"),
    ]
    request_log, _ = run_with_request_log(
        create_requests("abcde", time=[0, 16, 21, 40, 100]), events
    )
    assert [finish_s for _, finish_s in request_log] == [2, None, 25, 42, 101]


def test_origin_link_failure_leaves_core_cache_serving():
    network = {"core": {"rate": "unlimited", "delay": 0, "cache": "5 items"}}
    trace = create_requests("aab", cell=[0, 1, 1])
    assert run_with_request_log(trace, [create_event("link", 0.5)], network)[0] == [
        ("M", 0),
        ("M", 1),
        ("M", None),
    ]


def test_transfer_on_failed_link_is_rerouted():
    ring = {"generator": "ring", "nodes": 3, "rate": "8 Mbit/s", "delay": "10 ms", "access": 1}
    network = {"core": {"rate": "unlimited", "delay": 0, "topology": ring}}
    events = [create_event("link", 0.5, 10, between=[0, 1])]
    request_log, run = run_with_request_log(create_requests("ab", time=[0, 20]), events, network)
    assert [finish_s for _, finish_s in request_log] == pytest.approx(
        [0.5 + 0.02 + 2 * 1.01, 21.02]
    )
    assert run.counters.totals["origin_bytes"].sum() == 3e6
    assert run.counters.totals["backhaul_bytes"].sum() == 2e6


@pytest.mark.parametrize(
    "policy", [*(name for name in KERNEL_POLICIES if name != "random"), MyEviction]
)
def test_wiped_cache_behaves_like_new_cache(policy):
    trace = create_random_trace(3, 200, 3000)
    request_log, _ = run_with_request_log(
        trace, [create_event("wipe", 1500)], {}, policy, "20 items"
    )
    hits_after_wipe = sum(outcome == "H" for outcome, _ in request_log[1500:])
    cold_start_hits = run_trace(trace[1500:], [policy], "20 items").hit_ratio.item() * 1500
    # The sketch hashes item indices, which differ between the two traces.
    assert hits_after_wipe == pytest.approx(
        cold_start_hits, rel=0.05 if policy == "wtinylfu" else 1e-9
    )


def test_wiped_cache_prefetches_its_plan_again():
    trace = create_requests("aaba", time=[0, 5, 6, 16])
    request_log, _ = run_with_request_log(
        trace, [create_event("wipe", 12)], policy="last", period="10 s"
    )
    assert request_log[-1] == ("H", 16)


def test_resize_evicts_by_policy_and_undo_restores_capacity():
    request_log, _ = run_with_request_log(
        create_requests("abcaabcbca"), [create_event("resize", 3.5, 2, cache="1 item")], {}
    )
    assert "".join(outcome for outcome, _ in request_log) == "MMMHHMMHHM"


@pytest.mark.parametrize(
    "policy", [*KERNEL_POLICIES, "ewma", {"use": "ewma", "placement": "thrifty"}]
)
@settings(max_examples=6)
@given(st.integers(0, 10**6))
def test_cache_invariants_hold_under_random_events(policy, seed):
    rng = np.random.default_rng(seed)
    trace = create_random_trace(seed, 400, 2000, has_mixed_sizes=True)
    trace = trace.assign(time=trace.time / 10, cell=trace.index % 2)
    events = [
        create_event("resize", rng.integers(190), int(rng.integers(1, 50)), cache=f"{capacity} B")
        for capacity in rng.choice([0, 3, 30, 200, 3000], 8)
    ]
    events += [create_event(kind, rng.integers(190), 5, cell=0) for kind in ("outage", "backhaul")]
    events += [create_event("wipe", rng.integers(190))]
    network = {"backhaul": {"rate": "600 bit/s", "delay": "1 s"}, "neighbours": True}
    run = create_simulation(
        create_trace_scenario(
            trace, [policy], "100 B", network=network, events=events, period="9 s"
        )
    )
    run.run()
    assert run.counters.totals["served"].sum() + run.counters.periods["failed"].sum() == len(trace)
    assert_capacities_respected(run.engine)
    assert_nothing_in_flight(run.engine)


def test_event_does_not_affect_earlier_periods_or_other_cells():
    config = SMALL_ZIPF_SCENARIO | {"policies": ["lru", "ewma"]}
    baseline = edgesim.run(config).periods
    events = [create_event("outage", 600, 100, cell=1), create_event("link", 1199, rate="9 Gbit/s")]
    with_events = edgesim.run(config | {"events": events}).periods
    is_unaffected = (baseline.period < 4) | ((baseline.cell != 1) & (baseline.period < 9))
    assert with_events.requests.equals(baseline.requests)
    assert with_events.hits[is_unaffected].equals(baseline.hits[is_unaffected])
    assert with_events.failed[~is_unaffected].sum() > 0 == with_events.failed[is_unaffected].sum()


def test_terminal_and_report_show_failed_ratio():
    create_requests("abcd").to_csv("trace.csv", index=False)
    result = invoke_cli(
        "run", "trace.csv", "--out", "out", "--set", "events=[{kind: outage, at: 2.5 s}]"
    )
    assert "failed" in result.stdout.lower()
    assert "0.2500" in next(line for line in result.stdout.splitlines() if line.startswith("lru "))
    page = Path("out/report.html").read_text()
    assert page.index("0.2500") < page.index("</table>")


def test_federated_rounds_continue_after_outage():
    config = SMALL_ZIPF_SCENARIO | {"replications": 1, "policies": ["federated"]}
    run = edgesim.run(config | {"events": [create_event("outage", 240.0001, 300, cell=0)]})
    assert run.status.item() == "ok"
    assert run.failed_ratio.item() == pytest.approx(300 / 1200 / 3, abs=0.015)
    assert find_diagnostics(run, DiagnosticCode.FEDERATED_DEADLINE_MISSED)
