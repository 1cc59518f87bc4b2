"""Ranges, conditional requests, rules and slices, with results that are calculated by hand."""

import numpy as np
import pytest

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.common.errors import ErrorCode
from tests.support.access_logs import measure_lru, write_access_log
from tests.support.helpers import (
    assert_cli_error,
    collect_periods,
    create_requests,
    create_trace_scenario,
    expect_input_error,
    find_diagnostics,
    get_metrics,
    invoke_cli,
    run_trace,
    write_file,
)

RANGES = [
    (0, "/v", 206, 1000, '"bytes 0-999/3500"'),
    (1, "/v", 206, 1000, '"bytes 500-1499/3500"'),
    (2, "/v", 206, 1200, '"bytes 300-1499/3500"'),
    (3, "/v", 304, 0, '"-"'),
    (4, "/v", 206, 100, '"bytes=-100"'),
]


def write_urls(urls):
    return write_access_log([(second, url, 200, 100) for second, url in enumerate(urls)])


def test_range_miss_fetches_the_whole_object():
    assert measure_lru(write_access_log(RANGES)) == (5, 4, 3300, 3500)


def test_request_hits_only_if_all_its_slices_do():
    # Slices 0 and 1 miss in turn, and the last request needs the 500 bytes of slice 3.
    expected = (5, 2, 3300, 2500)
    assert measure_lru(write_access_log(RANGES), slice="1 kB") == expected
    assert measure_lru("access.log", rules=[{"match": "/v", "slice": 1000}]) == expected
    assert edgesim.replay("access.log", "lru", "1 GB", slice=1000, warmup=2).hits.item() == 2


def test_cache_that_cannot_store_an_object_fetches_only_the_range():
    assert measure_lru(write_access_log(RANGES), cache="3 kB") == (5, 0, 3300, 3300)


def test_object_without_a_complete_response_ends_at_its_highest_byte():
    rows = [(0, "/v", 206, 100, '"bytes=0-99"'), (1, "/v", 206, 50, '"bytes=700-"')]
    assert measure_lru(write_access_log(rows)) == (2, 1, 150, 750)
    items = write_file("items.csv", "item,size\n/v,9000\n")
    assert (
        run_trace("access.log", cache="1 GB", workload={"items": items}).backhaul_bytes[0] == 9000
    )


def test_not_modified_response_is_a_request_for_the_current_version():
    sizes = [(304, 0), (200, 5000), (304, 0), (200, 9000), (304, 0), (200, 9000)]
    rows = [(second, "/a", *response) for second, response in enumerate(sizes)]
    assert measure_lru(write_access_log(rows), cache="1 item") == (6, 4, 23_000, 14_000)


def test_object_with_only_304s_has_the_mean_size_of_its_directory():
    rows = [(0, "/i/a", 200, 100), (1, "/i/b", 200, 300), (2, "/v/c", 200, 9000)]
    path = write_access_log([*rows, (3, "/i/d", 304, 0)])
    assert measure_lru(path) == (4, 0, 9400, 9600)
    assert measure_lru(path, size=50) == (4, 0, 9400, 9450)


def test_latency_follows_the_fetched_and_the_delivered_bytes():
    links = {"radio": {"rate": "8 kbit/s"}, "backhaul": {"rate": "80 kbit/s", "delay": "10 ms"}}
    rows = [(0, "/v", 206, 1000, '"bytes 0-999/5000"'), (10, "/v", 304, 0), (20, "/v", 200, 5000)]
    workload = {"rules": [{"match": "*", "ttl": "15 s", "revalidate": True}], "bitrate": "1 kbit/s"}
    run = run_trace(write_access_log(rows), workload=workload, network=links).iloc[0]
    # A miss of 0.02 + 0.5 + 1 s, a hit without a body, and a revalidation of 0.02 + 5 s.
    assert run.latency_mean_s == pytest.approx((1.52 + 0 + 5.02) / 3)
    assert (run.hit_ratio, run.backhaul_bytes, run.satisfaction) == (1 / 3, 5000, 1)


@pytest.mark.parametrize(("collapses", "expected"), [(True, [0.5, 10**6]), (False, [0, 2 * 10**6])])
def test_uncollapsed_request_fetches_an_item_that_is_in_flight(collapses, expected):
    network = {"backhaul": {"rate": "8 Mbit/s"}, "collapse_requests": collapses}
    run = run_trace(create_requests("AA", time=[0, 0.5]), network=network)
    assert run[["delayed_hit_ratio", "backhaul_bytes"]].iloc[0].tolist() == expected


def test_rows_of_one_logged_second_are_not_simultaneous():
    path = write_access_log([(0, "/a", 200, 1000)] * 4 + [(2, "/a", 200, 1000)] * 2)
    network = {"backhaul": {"rate": "80 kbit/s"}}  # The fetch takes 0.1 s.
    run = run_trace(path, workload={"rules": [{"match": "/a", "ttl": "2 s"}]}, network=network)
    assert run.hit_ratio.item() == 5 / 6


@pytest.mark.parametrize(
    ("rule", "hit_count"),
    [
        ({"match": "/t/*"}, 0),
        ({"match": "/t/*", "query": "drop"}, 3),
        ({"match": "*.m3u8", "query": "Drop"}, 3),
        ({"match": "/t/*", "query": ["v", "w"]}, 2),
        ({"match": "/t/*", "query": {"keep": "v"}}, 2),
        ({"match": "/t/*?v=1*", "query": "drop"}, 1),
        ({"match": "/t", "query": "drop"}, 0),
        ({"match": "/T/*", "query": "drop"}, 0),
    ],
)
@pytest.mark.parametrize("host", ["", "https://cdn.example.com"])
def test_rule_sets_the_cache_key(rule, hit_count, host):
    queries = ["v=1&w=2&token=a", "token=b&w=2&v=1", "vv=1&v=2&w=2", "v=1&w=2&token=c"]
    path = write_urls(f"{host}/t/a.m3u8?{query}" for query in queries)
    assert edgesim.replay(path, "lru", "1 GB", rules=[rule]).hits.item() == hit_count


def test_first_matching_rule_applies_and_an_unused_rule_is_reported():
    rules = [
        {"match": "b.example/api/*"},
        {"match": "/api/*", "cacheable": False},
        {"match": "/api/x", "ttl": "1 s"},
    ]
    path = write_urls(["http://a.example/api/x", "http://b.example:8080/api/x"] * 2)
    assert measure_lru(path, rules=rules) == (4, 1, 400, 300)
    [unused] = find_diagnostics(
        edgesim.replay(path, "lru", rules=rules), DiagnosticCode.RULE_UNUSED
    )
    assert "/api/x" in unused.message


@pytest.mark.parametrize(
    ("keys", "hit_count", "fetch_count"),
    [({"ttl": "2 s"}, 4, 3), ({"ttl": "2 s", "revalidate": True}, 4, 1), ({"ttl": 0}, 0, 7)],
)
def test_item_is_fresh_until_its_age_exceeds_the_ttl(keys, hit_count, fetch_count):
    rules = [{"match": "/a", **keys}]
    assert measure_lru(write_urls(["/a"] * 7), rules=rules) == (
        7,
        hit_count,
        700,
        100 * fetch_count,
    )


def test_ttl_column_applies_to_the_copy_that_its_row_fetches():
    ttls = ["10", "100", "100", "-", "1 min"]
    trace = create_requests("AAAAA", time=[0, 5, 11, 100, 200], size=1, ttl=ttls)
    assert measure_lru(trace) == (5, 2, 5, 3)
    untimed = edgesim.replay(trace.drop(columns="time"), "lru")
    assert find_diagnostics(untimed, DiagnosticCode.COLUMN_UNUSED)
    assert measure_lru(trace, revalidate=True) == (5, 2, 5, 1)
    assert measure_lru(trace, rules=[{"match": "A", "ttl": "1 d"}]) == (5, 4, 5, 1)


@pytest.mark.parametrize("column", ["ttl", "cacheable", "op_count"])
def test_row_with_an_invalid_value_is_skipped(column):
    with pytest.warns(UserWarning, match=column):
        results = edgesim.replay(create_requests("AAA", **{column: ["1", "8 6", "1"]}), "lru")
    assert results.requests[0] == 2


def test_bounds_allow_for_expiry_and_partial_delivery():
    rng = np.random.default_rng(0)
    items = (30 * rng.random(600) ** 2).astype(int)
    trace = create_requests(
        items, object_size=100 + items, size=rng.integers(100, size=600), ttl=50
    )
    results = edgesim.replay(trace, ["lru", "pfoo"], ["5%", "30%", "100%"]).set_index("policy")
    lru, bound = results.loc["lru"].reset_index(), results.loc["pfoo"].reset_index()
    assert (bound.hits >= lru.hits).all()
    assert (bound.byte_hit_ratio >= lru.byte_hit_ratio).all()
    assert (bound.backhaul_bytes <= lru.backhaul_bytes).all()
    assert bound.hits[0] < bound.hits[2] == lru.hits[2] < 600 - 30


def test_rules_file_applies_on_the_command_line_and_is_saved_inline():
    write_urls(["/t/a?1", "/t/a?2"])
    write_file("rules.yaml", "rules:\n  - {match: /t/*, query: drop}\n")
    assert (
        "0.5000"
        in invoke_cli("replay", "access.log", "--rules", "rules.yaml", "--policy", "lru").stdout
    )
    options = ["--set", "policies=[lru]", "--set", "network.cache=1 GB", "--out", "out"]
    assert invoke_cli("run", "access.log", "--rules", "rules.yaml", *options).exit_code == 0
    write_file("rules.yaml", "- {match: /t/*, querry: drop}\n")
    assert edgesim.run("out/scenario.yaml").hit_ratio.item() == 0.5
    result = invoke_cli("replay", "access.log", "--rules", "rules.yaml")
    assert_cli_error(result, ErrorCode.UNKNOWN_KEY, ["querry", "query"])


def test_slice_is_rejected_without_ranges_or_past_the_limit():
    with expect_input_error(ErrorCode.MISSING_COLUMN, key="range"):
        edgesim.replay(write_access_log([(0, "/v", 206, 100)]), slice="1 MB")
    with expect_input_error(ErrorCode.LIMIT_EXCEEDED, key="workload.slice"):
        edgesim.replay(create_requests("A", size=10**12), slice=1)


def test_predictor_observes_slices_with_the_context_of_their_request():
    trace = create_requests("AB", size=[250, 50], device=["tv", "phone"], time=[0, 1])
    trace.loc[2] = 20, "B", 50, "phone"
    [period, *_] = collect_periods(
        create_trace_scenario(trace, workload={"slice": 100}, period="10 s")
    )
    assert period.catalogue.ids.tolist() == ["A", "A#1", "A#2", "B"]
    assert period.catalogue.sizes.tolist() == [100, 100, 50, 50]
    assert period.requests.device.tolist() == ["tv", "tv", "tv", "phone"]


@pytest.mark.parametrize(
    "keys",
    [
        {"workload": {"scale": 3}},
        {"workload": {"scale": 0.5}},
        {"events": [{"kind": "surge", "at": "100 s", "for": "200 s", "factor": 3}]},
    ],
)
def test_added_requests_deliver_the_bytes_of_their_own_item(keys):
    rng = np.random.default_rng(1)
    items = rng.integers(20, size=400)
    trace = create_requests(
        items, user=rng.integers(40, size=400), object_size=10_000, size=items + 1
    )
    keys = {"workload": {}, "period": "50 s", "cache": 0} | keys
    periods = collect_periods(create_trace_scenario(trace, **keys))
    run = run_trace(trace, **keys)
    sizes = [int(name.partition("+")[0]) + 1 for name in periods[-1].catalogue.ids]
    expected = [period.totals @ sizes[: len(period.catalogue)] for period in periods]
    assert run.periods.groupby("period").requested_bytes.sum()[: len(periods)].tolist() == expected
    sliced = run_trace(trace, **keys | {"workload": keys["workload"] | {"slice": 8}})
    assert get_metrics(sliced).requests.item() == run.requests.item() != 400
    assert sliced.backhaul_bytes.item() == run.requested_bytes.item()
