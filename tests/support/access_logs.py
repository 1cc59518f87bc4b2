"""Small access logs, and their results in both `replay` and `run`."""

import edgesim
from tests.support.helpers import run_trace, write_file


def write_access_log(rows, name="access.log"):
    """Write (second, URL, status, size, further fields...) rows in the combined format."""
    lines = [
        f'c - - [01/Jan/2024:00:{second // 60:02}:{second % 60:02} +0000] "GET {url} HTTP/1.1" '
        f'{status} {size} "-" "agent"{"".join(f" {field}" for field in fields)}\n'
        for second, url, status, size, *fields in rows
    ]
    return write_file(name, "".join(lines))


def measure_lru(trace, cache="1 GB", **keys):
    """Return the requests, hits, delivered bytes and fetched bytes, on which both commands agree."""
    replayed = edgesim.replay(trace, "lru", cache, **keys).iloc[0]
    run = run_trace(trace, cache=cache, workload=keys, network={"cells": 1}).iloc[0]
    columns = ["requests", "hit_ratio", "byte_hit_ratio", "backhaul_load", "backhaul_bytes"]
    assert run[columns].tolist() == replayed[columns].tolist()
    return tuple(replayed[["requests", "hits", "requested_bytes", "backhaul_bytes"]])
