"""Links that follow a bandwidth trace, against hand calculations."""

import json

import pandas as pd
import pytest

import edgesim
from edgesim.common.errors import ErrorCode
from edgesim.config.bandwidth_traces import BandwidthTraceConfig
from edgesim.readers.bandwidth_traces import read_bandwidth_trace
from tests.support.helpers import (
    create_requests,
    create_trace_scenario,
    expect_input_error,
    get_metrics,
    run_trace,
    write_file,
)
from tests.support.runs import create_event, run_with_request_log

LINK_KINDS = ["radio", "backhaul", "core"]


def write_steps(*steps):
    """Write (seconds, megabytes per second, seconds of latency) as a JSON list."""
    records = [
        {"duration_ms": 1000 * seconds, "bandwidth_kbps": 8000 * rate, "latency_ms": 1000 * latency}
        for seconds, rate, latency in steps
    ]
    return write_file("steps.json", json.dumps(records, indent=1))


def measure_finish_times(kind, steps, times_s, events=()):
    """Return when each request for a new item of 1 MB finishes."""
    network = {kind: {"trace": write_steps(*steps), "delay": 0}}
    requests = create_requests(range(len(times_s)), time=[time_s + 0.5 for time_s in times_s])
    return [time_s for _, time_s in run_with_request_log(requests, list(events), network)[0]]


def read_text(text, **settings):
    config = BandwidthTraceConfig(path=write_file("rates.txt", text), **settings)
    return read_bandwidth_trace(config, "trace")[0]


@pytest.mark.parametrize("kind", LINK_KINDS)
def test_transfers_wait_at_rate_zero_and_trace_repeats(kind):
    steps = [(1, 0.25, 0), (2, 0, 0), (1, 0.5, 0)]
    assert measure_finish_times(kind, steps, [0, 10]) == pytest.approx([5, 15.5])
    assert measure_finish_times(kind, steps, [0, 2]) == pytest.approx([9, 11.5])


@pytest.mark.parametrize("kind", LINK_KINDS)
def test_latency_that_spans_steps_takes_a_fraction_of_each(kind):
    # A quarter of the first latency passes in its step, which leaves 0.75 × 2 s.
    assert measure_finish_times(kind, [(1, 1, 4), (9, 1, 2)], [0]) == pytest.approx([3.5])


def test_event_suspends_trace_until_its_end():
    event = create_event("backhaul", 0, 1, cell=0, rate="4 Mbit/s")
    steps = [(2, 0, 0), (8, 1, 0)]
    assert measure_finish_times("backhaul", steps, [0], [event]) == pytest.approx([2.5])


def test_utilisation_excludes_outages_and_saved_scenario_repeats_run():
    network = {"backhaul": {"trace": write_steps((5, 2, 0), (5, 0, 0)), "delay": 0}}
    requests = create_requests(range(10), time=[10 * index + 0.5 for index in range(10)])
    results = run_trace(requests, network=network, duration="100 s")
    link = results.links.set_index("link").loc["backhaul 0"]
    assert (link["rate_bps"], link["bytes"]) == (8e6, 10**7)
    assert link["utilisation"] == pytest.approx(0.1)

    scenario = {"network": network, "duration": "1 min", "replications": 1, "policies": ["lru"]}
    results = edgesim.run(scenario | {"workload": {"rate": "1/s", "items": 50}}, out="saved")
    pd.testing.assert_frame_equal(
        get_metrics(edgesim.run("saved/scenario.yaml")), get_metrics(results)
    )


def test_short_dip_in_rate_is_no_overload():
    network = {"backhaul": {"trace": write_steps((3, 0.001, 0), (7, 1000, 0))}}
    requests = create_requests(range(2000), time=[index / 1000 for index in range(2000)])
    assert run_trace(requests, network=network).runs["status"].tolist() == ["ok"]


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("time,rate_Mbps\n0,1.5\n2,0\n4,8\n", {}),
        ("\ufeffTime (ms);Throughput (kbit/s)\r\n4000;8000\r\n2000;0\r\n0;1500\r\n", {}),
        ("time,bandwidth\n2024-01-01 10:00:00,1.5 Mbit/s\n2024-01-01 10:00:02,0 Mbit/s\n"
         "2024-01-01 10:00:04,1 MB/s\n", {}),
        ("duration_s,Rate (MB/s)\n2,0.1875\n0,5\n2,0\n2,1\n", {}),
        ("t,DL\n0,0.75\n2,0\n4,4\n",
         {"columns": {"time": "t", "rate": "DL"}, "unit": "Mbit/s", "scale": 2}),
    ],
)  # fmt: skip
def test_table_layouts_give_same_trace(text, settings):
    trace = read_text(text, **settings)
    assert trace.durations_ns.tolist() == [2 * 10**9] * 3
    assert trace.rates_bps.tolist() == [1.5e6, 0, 8e6]
    assert not trace.latencies_ns.any()


@pytest.mark.parametrize(
    ("text", "code", "line"),
    [
        ("time,rate\n0,20\n", ErrorCode.INVALID_UNIT, 2),
        ("time,rate_Mbps\n0,1\n1,-1\n", ErrorCode.INVALID_VALUE, 3),
        ("time,rate_Mbps\n0,1\n1,\n", ErrorCode.MISSING_VALUE, 3),
        ("time,rate_Mbps\n0,1\n0,2\n", ErrorCode.DUPLICATE_VALUE, 3),
        ("time,rate_Mbps\n0,0\n1,0\n", ErrorCode.INSUFFICIENT_DATA, None),
        ("time,load\n0,1\n", ErrorCode.MISSING_COLUMN, None),
        ("[]", ErrorCode.INSUFFICIENT_DATA, None),
        ('[{"duration_ms": 1', ErrorCode.SYNTAX_ERROR, None),
        ('[{"duration_ms": 1, "bandwidth_kbps": 1}, {"bandwidth_kbps": 1}]',
         ErrorCode.MISSING_VALUE, 2),
        ('[{"duration_ms": 0, "bandwidth_kbps": 1}]', ErrorCode.LIMIT_EXCEEDED, None),
    ],
)  # fmt: skip
def test_invalid_trace_is_rejected(text, code, line):
    with expect_input_error(code, line=line, mentions="rates.txt"):
        read_text(text)


@pytest.mark.parametrize("keys", [{"rate": "1 Mbit/s"}, {"model": "umi"}])
def test_trace_conflicts_with_other_sources_of_rate(keys):
    network = {"radio": keys | {"trace": write_steps((1, 1, 0))}}
    with expect_input_error(ErrorCode.CONFLICTING_SETTINGS):
        edgesim.run(create_trace_scenario(create_requests("a"), network=network))
