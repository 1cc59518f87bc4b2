"""Users' SimPy processes, and their view of the network."""

import pytest

import edgesim
from tests.support.helpers import (
    SMALL_ZIPF_SCENARIO,
    create_requests,
    get_metrics,
    run_trace,
    write_file,
)
from tests.support.runs import REPAIR_PROCESS, create_event, run_with_request_log


def test_nonterminating_process_matches_equivalent_event():
    write_file("mine.py", REPAIR_PROCESS)
    config = SMALL_ZIPF_SCENARIO | {"policies": ["lru", "ewma"]}
    with_process = edgesim.run(
        config | {"processes": [{"use": "mine.py:fail_and_repair", "cell": 2}]}, out="out"
    )
    assert with_process.failed_ratio.min() > 0
    with_event = edgesim.run(config | {"events": [create_event("backhaul", 300, 120, cell=2)]})
    assert get_metrics(with_process).equals(get_metrics(with_event))
    assert get_metrics(edgesim.run("out/scenario.yaml")).equals(get_metrics(with_process))


def test_process_reads_current_network_state():
    observed = []

    def inspect_network(network):
        (station,) = network.stations
        yield network.at(2.25)
        observed.append((network.now, station.counts["hits"], station.backhaul.backlog))
        station.server.cache.wipe()
        station.backhaul.set_rate("4 Mbit/s")
        network.core.cache().resize("1 GB")
        observed.append(
            (station.server.cache.used, station.backhaul.rate, station.backhaul.backlog)
        )

    request_log, _ = run_with_request_log(
        create_requests("aaba", time=[0, 1, 2, 5]), [], processes=[inspect_network]
    )
    assert observed == [(2.25, 1, 0.75), (0, 4e6, 1.5)]
    assert request_log[2:] == [("M", 3.75), ("M", 7)]


def test_process_exception_fails_the_run():
    def fail_unknown_cell(network):
        yield network.wait("1 s")
        network.station(9).fail()

    with pytest.warns(UserWarning, match=r"fail_unknown_cell\.process.*InputError.*'9'"):
        assert (
            run_trace(create_requests("abc"), processes=[fail_unknown_cell]).status.item()
            == "failed"
        )
