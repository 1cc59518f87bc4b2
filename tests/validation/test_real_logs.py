"""Logs with known answers, from the directory `cases` beside the public data."""

import pytest

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from tests.support.access_logs import measure_lru
from tests.support.helpers import find_diagnostics, write_file

RULES = [
    {"match": "/tok/*", "query": "drop"},
    {"match": "/live/*", "ttl": "2 s"},
    {"match": "/api/*", "cacheable": False},
]


@pytest.fixture
def nginx_lines(public_data):
    return public_data("../cases/nginx/mixed_large.log").read_text().splitlines(keepends=True)


def compute_nginx_totals(lines):
    """Return nginx's hit ratio and origin bytes. Each path ends in its object's size."""
    missed_urls = [line.split()[6] for line in lines if " HIT " not in line]
    origin_bytes = sum(int(url.partition("?")[0].rpartition("_")[2]) for url in missed_urls)
    return 1 - len(missed_urls) / len(lines), origin_bytes


def test_rules_reproduce_nginx(nginx_lines):
    path = write_file("access.log", "".join(nginx_lines))
    hit_ratio, origin_bytes = compute_nginx_totals(nginx_lines)
    request_count, hit_count, _, fetched_bytes = measure_lru(path, "1 GiB", rules=RULES)
    assert hit_count / request_count == pytest.approx(hit_ratio, abs=0.01)
    assert fetched_bytes == pytest.approx(origin_bytes, rel=0.05)
    gaps = find_diagnostics(edgesim.replay(path, "lru", "1 GiB"), DiagnosticCode.LOGGED_HIT_GAP)
    assert {gap.source for gap in gaps} == {rule["match"] for rule in RULES}


@pytest.mark.parametrize("prefix", ["/seg/", "/range/", "/cond/", "/abort/"])
def test_each_kind_of_request_matches_nginx_without_rules(nginx_lines, prefix):
    lines = [line for line in nginx_lines if f"GET {prefix}" in line]
    request_count, hit_count, *_ = measure_lru(write_file("access.log", "".join(lines)))
    assert hit_count / request_count == pytest.approx(compute_nginx_totals(lines)[0], abs=0.01)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("twitter.csv", (6, 4)),
        ("kvcache.csv", (10, 8)),
        ("squid_combined.log", (12, 7)),
        ("meta_cdn.csv", (12, 7)),
    ],
)
def test_published_layouts_have_the_known_hits(public_data, name, expected):
    assert measure_lru(public_data(f"../cases/traces/{name}"), "3 items")[:2] == expected


def test_requests_of_one_second_hit_on_the_default_links(public_data):
    keys = {"policies": ["lru"], "network.cache": "3 items"}
    run = edgesim.run(public_data("../cases/traces/wikipedia.tsv"), set=keys)
    assert run.hit_ratio.item() == 7 / 12
