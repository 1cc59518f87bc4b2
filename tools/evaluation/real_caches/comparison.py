"""Replays a recorded log in edgesim, beside what the server and the origin counted."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import edgesim
from edgesim.experiment.trace_replay.replay_trace import ReplayTrace
from edgesim.kernel.policies.table import LRU
from edgesim.kernel.replay import ONE_CACHE, replay_requests
from edgesim.kernel.store_factory import CacheSpec, create_store
from tools.evaluation.real_caches.cases import Case
from tools.evaluation.real_caches.recording import ACCESS_LOG, ORIGIN_BYTES
from tools.evaluation.real_caches.workload import KINDS, get_prefix


def build_rules(revalidate: bool) -> list[dict[str, Any]]:
    """Return the rules that state the servers' cache key and the origin's `Cache-Control`."""
    rules: list[dict[str, Any]] = [{"match": "/tok/*", "query": "drop"}]
    for prefix, kind in KINDS.items():
        if kind.ttl_s:
            rules.append(
                {"match": f"/{prefix}/*", "ttl": f"{kind.ttl_s} s", "revalidate": revalidate}
            )
        elif not kind.is_cacheable:
            rules.append({"match": f"/{prefix}/*", "cacheable": False})
    return rules


def _read_logged_requests(path: Path) -> pd.DataFrame:
    """Return each GET's prefix and outcome. It does not use edgesim's parser, which is tested."""
    lines = (line.split() for line in path.read_text().splitlines() if '"GET ' in line)
    return pd.DataFrame(
        [(get_prefix(fields[6]), fields[-2].upper() == "HIT") for fields in lines],
        columns=["prefix", "server_hits"],
    )


def _replay_each_request(trace: ReplayTrace, capacity: int) -> pd.DataFrame:
    """Return each request's hit and fetched bytes under LRU. `edgesim.replay` has only totals."""
    store = create_store([CacheSpec(LRU, capacity, False)], trace.content, accesses=trace.accesses)
    stops = np.flatnonzero(trace.accesses.mark_requests()) + 1
    outcomes = []
    for rows in map(slice, [0, *stops[:-1]], stops, strict=True):
        accesses = trace.accesses.select_rows(rows)
        counts = replay_requests(
            store, trace.times_ns[rows], ONE_CACHE, trace.items[rows], accesses
        )
        outcomes.append((counts.hits[0], counts.fetched_bytes[0]))
    return pd.DataFrame(outcomes, columns=["model_hits", "model_bytes"])


def compare_recording(case: Case, directory: Path) -> pd.DataFrame:
    """Return the requests, and the server's and the model's hits and origin bytes, by prefix."""
    results = edgesim.replay(
        directory / ACCESS_LOG,
        "lru",
        f"{case.capacity} B",
        rules=build_rules(case.server.revalidate),
        slice=case.server.slice_bytes,
    )
    assert results._trace is not None
    logged = _read_logged_requests(directory / ACCESS_LOG)
    modelled = _replay_each_request(results._trace, case.capacity)
    if len(modelled) != len(logged):
        raise RuntimeError(f"edgesim read {len(modelled)} of {len(logged)} GETs in {directory}.")
    table = logged.join(modelled).assign(requests=1).groupby("prefix").sum()
    table["server_bytes"] = pd.Series(json.loads((directory / ORIGIN_BYTES).read_text()))
    totals, row = table.sum(), results.iloc[0]
    np.testing.assert_allclose(
        [row["hits"], row["backhaul_bytes"], row["logged_hit_ratio"] * len(logged)],
        totals[["model_hits", "model_bytes", "server_hits"]],
        err_msg=f"The totals of edgesim.replay differ from the sums by prefix in {directory}.",
    )
    return table
