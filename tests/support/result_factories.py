"""Results with given metric values, for cases that a simulation would produce only by chance."""

import numpy as np
import pandas as pd

from edgesim.api.results import Results
from edgesim.results.summary import build_summary


def _build_scenario(**settings):
    return {
        "warmup": "0 s",
        "period": "1 h",
        "network": {"cells": 1, "cache": "1%"},
        "workload": {"kind": "zipf"},
        "policies": [],
        "forecasters": [],
        "forecast": {"interval": "1 h"},
        "provenance": {"simulated_s": 3600},
    } | settings


def _assemble_results(runs, scenario, **tables):
    blocks = pd.DataFrame(columns=[*scenario.get("sweep", ()), "policy", "replication", "block"])
    keys = list(scenario.get("sweep", ()))
    summary = build_summary(runs, blocks, by_blocks=False, swept_keys=keys)
    return Results.from_tables(
        {"runs": runs, "blocks": blocks, "summary": summary} | tables, scenario
    )


def _build_runs(hit_ratios, **columns):
    """A name that ends in * is an offline policy, and a hit ratio of None is a failed run.

    Each of `columns` maps a name to one value, or to a value for each replication.
    """
    return pd.DataFrame(
        {
            "policy": name.removesuffix("*"),
            "replication": replication,
            "status": "failed" if hit_ratio is None else "ok",
            "requests": 1000,
            "hit_ratio": hit_ratio,
            "backhaul_load": None if hit_ratio is None else 1 - hit_ratio,
            "bound": "offline reference" * name.endswith("*"),
            "message": "",
        }
        | {
            column: np.broadcast_to(by_name[name], len(values))[replication]
            for column, by_name in columns.items()
            if name in by_name
        }
        for name, values in hit_ratios.items()
        for replication, hit_ratio in enumerate(values)
    )


def build_results(hit_ratios, objective=None, **columns):
    return _assemble_results(
        _build_runs(hit_ratios, **columns), _build_scenario(objective=objective)
    )


def build_sweep_results(hit_ratios_by_cache, **columns):
    parts = [
        _build_runs(ratios, **columns).assign(**{"network.cache": cache})
        for cache, ratios in hit_ratios_by_cache.items()
    ]
    scenario = _build_scenario(sweep={"network.cache": list(hit_ratios_by_cache)})
    return _assemble_results(pd.concat(parts, ignore_index=True), scenario)


def build_period_results(requests, hits, events, period_s=3600, other_hits=None, **counters):
    """Return results with a `periods` table for lru, and with `other_hits` for a second policy.

    Each counter has the shape replication × period × cell, and a miss costs one byte.
    """
    hits = np.asarray(hits)
    columns = {
        "requests": requests,
        "hits": hits,
        "backhaul_bytes": requests - hits,
        "requested_bytes": requests,
        "failed": 0,
        "latency_s": requests * 0.1,
    } | counters
    index = pd.MultiIndex.from_product(
        map(range, hits.shape), names=["replication", "period", "cell"]
    )
    periods = pd.DataFrame(
        {name: np.broadcast_to(values, hits.shape).ravel() for name, values in columns.items()},
        index,
    )
    provenance = {"simulated_s": hits.shape[1] * period_s}
    scenario = _build_scenario(period=f"{period_s} s", events=events, provenance=provenance)
    tables = {"lru": periods}
    if other_hits is not None:
        tables["other"] = periods.assign(hits=np.ravel(other_hits))
    runs = _build_runs({policy: [0.5] * len(hits) for policy in tables})
    return _assemble_results(
        runs, scenario, periods=pd.concat(tables, names=["policy"]).reset_index()
    )
