"""The comparison with the cache that wrote a log, which a simple simulated proxy writes here."""

import math
from collections import OrderedDict

import numpy as np
import pytest

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.config.document import parse_yaml
from tests.support.access_logs import write_access_log
from tests.support.helpers import create_requests, find_diagnostics, invoke_cli, run_trace

# Each directory's query, and how many of its characters are in the proxy's cache key; its TTL.
DIRECTORIES = {
    "/static/": ("", 0, math.inf),
    "/tok/": ("?token={token}", 0, math.inf),
    "/img/": ("?w={width}&sig={token}", 4, math.inf),
    "/v1/live/": ("", 0, 30),
    "/v1/api/": ("", 0, -1),
}


def write_proxy_log(directories, capacity=math.inf):
    rng, fetch_times, rows = np.random.default_rng(0), OrderedDict(), []
    for index in range(1500):
        directory, second = rng.choice(directories), index // 2
        query, key_length, ttl = DIRECTORIES[directory]
        path = f"{directory}{int(40 * rng.random() ** 4)}"
        query = query.format(token=index, width=rng.integers(3))
        key = path + query[:key_length]
        is_hit = key in fetch_times and second - fetch_times[key] <= ttl
        fetch_times[key] = fetch_times.pop(key) if is_hit else second
        if len(fetch_times) > capacity:
            fetch_times.popitem(last=False)
        rows.append((second, path + query, 200, 100, "HIT" if is_hit else "MISS"))
    return write_access_log(rows), np.mean([row[-1] == "HIT" for row in rows])


def list_suggested_rules(results):
    gaps = find_diagnostics(results, DiagnosticCode.LOGGED_HIT_GAP)
    return [parse_yaml(gap.message[gap.message.index("{") :], "") for gap in gaps]


def test_suggested_rules_close_the_gap():
    path, logged_hit_ratio = write_proxy_log(list(DIRECTORIES))
    results = edgesim.replay(path, "lru", "1 GB")
    assert results.logged_hit_ratio.item() == logged_hit_ratio
    rules = list_suggested_rules(results)
    assert sorted(rules, key=lambda rule: rule["match"]) == [
        {"match": "/img/*", "query": ["w"]},
        {"match": "/tok/*", "query": "drop"},
        {"match": "/v1/api/*", "cacheable": False},
        {"match": "/v1/live/*", "ttl": "30 s"},
    ]
    assert list_suggested_rules(run_trace(path)) == rules
    closed = edgesim.replay(path, "lru", "1 GB", rules=rules)
    assert closed.hit_ratio.item() == logged_hit_ratio
    assert not list_suggested_rules(closed)
    assert f"{logged_hit_ratio:.4f}" in invoke_cli("replay", path, "--policy", "lru").stdout


def test_evictions_get_no_rule():
    path, _ = write_proxy_log(["/static/"], capacity=10)
    [gap] = find_diagnostics(edgesim.replay(path, "lru"), DiagnosticCode.LOGGED_HIT_GAP)
    assert (gap.source, "{" in gap.message) == ("/static/*", False)


@pytest.mark.parametrize(
    ("hit_status", "miss_status"),
    [
        ("TCP_MEM_HIT", "TCP_MISS:SIBLING_HIT"),
        ("Hit", "RefreshHit"),
        ("MISS, HIT", "HIT, MISS"),
        ("STALE", "REVALIDATED"),
        ("hit", "hitpass"),
        ("HIT", "-"),
        (1, 0),
    ],
)
def test_logged_hit_ratio_covers_the_measured_requests(hit_status, miss_status):
    trace = create_requests("AAAAA", cache_status=[hit_status, *[miss_status] * 3, hit_status])
    assert edgesim.replay(trace, "lru", "1 item", warmup=1).logged_hit_ratio.item() == 1 / 4


def test_trace_without_a_status_has_no_logged_hit_ratio():
    assert edgesim.replay(create_requests("AA"), "lru").logged_hit_ratio.isna().all()
