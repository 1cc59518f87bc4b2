"""Which of a URL's 200 responses are aborted downloads, header noise or changes of content."""

import numpy as np
import pandas as pd
import pytest

import edgesim

FULL = 517_478


def replay_responses(sizes, urls="/a", **options):
    """Return the misses and fetched bytes of a cache that never evicts."""
    trace = pd.DataFrame({"item": urls, "status": 200, "size": sizes})
    row = edgesim.replay(trace, "lru", "1 TB", **options).iloc[0]
    return len(trace) - row["hits"], row["backhaul_bytes"]


ABORTED_DOWNLOADS = {
    "between complete responses": [FULL, 201_001, FULL],
    "of a small object": [1000, 400, 1000],
    "last": [FULL, FULL, 201_001],
    "first, at a buffer's end": [131_072, FULL],
    "first, at a buffer's end less the headers": [131_072 - 556, FULL],
    "first, of a URL with other aborts": [201_001, FULL, 131_072, FULL],
    "nearly complete, at a buffer's end": [FULL, 516_096],
    "empty": [786, 0],
    "repeated at a buffer's end": [FULL, 196_608, 196_608, FULL, 196_608],
    "last and repeated, at a large buffer's end": [FULL, FULL, 81_920, 81_920],
    "repeated at any size": [FULL, 131_072, FULL, 79_455, 79_455, FULL],
    "of a large file that is completed once": [9_000_001, 50_000_001, 3_000_001, 20_000_001],
}


@pytest.mark.parametrize("sizes", ABORTED_DOWNLOADS.values(), ids=ABORTED_DOWNLOADS)
def test_aborted_download_is_a_request_for_the_whole_object(sizes):
    assert replay_responses(sizes) == (1, max(sizes))


CHANGES = {
    "small object grows": [1000, 2000],
    "small object shrinks": [2000, 1000],
    "large object grows": [1_000_000, 2_000_000],
    "repeated, grows": [1_000_000] * 2 + [2_000_000] * 2,
    "repeated, shrinks": [2_000_000] * 2 + [1_000_000] * 2,
    "repeated powers of two": [2 << 20] * 2 + [1 << 20] * 2,
    "by one byte": [FULL, FULL, FULL - 1],
    "short-lived version between two others": [100_001] * 3 + [70_001] + [120_001] * 3,
    "two encodings": [100_001, 30_001] * 4,
    "dynamic page": [61_001, 40_001, 52_001, 45_001],
}


@pytest.mark.parametrize("sizes", CHANGES.values(), ids=CHANGES)
def test_each_version_misses_once(sizes):
    expected = len(set(sizes)), sum(set(sizes))
    assert replay_responses(sizes, size_includes_headers=False) == expected


def test_aborted_download_belongs_to_the_version_of_its_time():
    sizes = [FULL] * 5 + [300_001, 100_001, 300_001]
    assert replay_responses(sizes) == (2, FULL + 300_001)


def test_dynamic_page_hits_only_where_a_size_recurs():
    sizes = np.random.default_rng(1).integers(40_000, 60_000, 2000) | 1
    assert replay_responses(sizes)[0] == len(set(sizes))


def test_headers_are_detected_from_sizes_that_barely_vary():
    assert replay_responses([5310, 5317, 5318]) == (1, 5318)


def test_header_tolerance_does_not_accumulate():
    # Neighbours differ by 200 B, so only pairs are within 256 B of their largest size.
    sizes = [5000, 5200, 5400, 5600, 5800, 6000]
    assert replay_responses(sizes, size_includes_headers=True) == (3, 5200 + 5600 + 6000)


def test_urls_do_not_affect_each_other():
    cases = ABORTED_DOWNLOADS | CHANGES
    sizes = [size for case in cases.values() for size in case]
    urls = [f"/{index}" for index, case in enumerate(cases.values()) for _ in case]
    expected = len(ABORTED_DOWNLOADS) + sum(len(set(case)) for case in CHANGES.values())
    assert replay_responses(sizes, urls, size_includes_headers=False)[0] == expected
