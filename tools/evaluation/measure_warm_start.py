"""Compares a warm start with a long warm-up: `python -m tools.evaluation.measure_warm_start`."""

import time
from functools import partial
from typing import Any

import pandas as pd

import edgesim
from tools.evaluation.harness import format_hits_and_load, print_table, run_sections

_WARMUP_H, _MEASURED_H = 168, 6  # A cell's cache first fills in about 3 h.
_EVICTION_POLICIES = [
    "lru",
    "fifo",
    "random",
    "lfu",
    "slru",
    "arc",
    "sieve",
    "s3fifo",
    "wtinylfu",
    "gdsf",
]
_TREE = {"topology": {"generator": "tree", "nodes": 5, "branching": 4}, "cache": "3 GB"}
# The network, the policies, and the hours of warm-up that follow the warm start.
_CASES: dict[str, tuple[dict[str, Any], list[Any], int]] = {
    "cells": ({}, [*_EVICTION_POLICIES, "belady"], 0),
    "predictor": ({}, ["ewma"], 24),
    "three tiers": (
        {"core": _TREE, "neighbours": True},
        [
            *("lru", "s3fifo"),
            {"use": "lru", "copies": "down", "name": "lru, down"},
            {"use": "lru", "copies": 0.3, "name": "lru, 0.3"},
        ],
        0,
    ),
}


def _build_workload(kind: str, duration_h: int) -> dict[str, Any]:
    workload = {"kind": kind, "rate": "2.5/s", "items": 20_000, "users": 5000, "size_spread": 0}
    if kind == "shot-noise":  # The same releases per hour, from ten lifetimes before the start.
        workload |= {"lifetime": "1 d", "items": 200 * (240 + duration_h)}
    return workload


def _run(kind: str, network: dict[str, Any], policies: list[Any], warmup_h: int) -> pd.DataFrame:
    duration_h = warmup_h + _MEASURED_H
    scenario = {
        "replications": 1,
        "duration": f"{duration_h} h",
        "warmup": f"{warmup_h} h",
        "warm_start": warmup_h < _WARMUP_H,
        "network": {"cells": 16, "cache": "1 GB"} | network,
        "workload": _build_workload(kind, duration_h),
        "policies": policies,
    }
    return edgesim.run(scenario, jobs=1).runs.set_index("policy")


def compare_starts(kind: str) -> None:
    """Print each policy's figures after the long warm-up, and the warm start's difference."""
    columns, rows = ["hit_ratio", "backhaul_load", "network_hit_ratio"], []
    for name, (network, policies, warmup_h) in _CASES.items():
        warm, long = (_run(kind, network, policies, hours) for hours in (warmup_h, _WARMUP_H))
        for policy, values in long[columns].iterrows():
            differences = warm.loc[[policy], columns].iloc[0] - values
            cells = (f"{values[key]:.3f} ({differences[key]:+.3f})" for key in columns)
            rows.append([name, policy, *cells])
    print_table([kind, "policy", *columns], *rows)


def compare_warmup_lengths() -> None:
    """Print the mean hit ratios and loads of four cells after warm-ups of several lengths."""
    policies, replication_counts = ["lru", "slru", "wtinylfu", "sieve", "lfu"], {336: 4, 1008: 2}
    for kind in ("preference", "shot-noise"):
        rows = []
        for warmup_h in (0, 72, 168, 336, 1008):
            duration_h = warmup_h + _MEASURED_H
            scenario = {
                "replications": replication_counts.get(warmup_h, 8),
                "duration": f"{duration_h} h",
                "warmup": f"{warmup_h} h",
                "warm_start": not warmup_h,
                "period": "1 d",
                "network": {"cells": 4, "cache": "1 GB"},
                "workload": _build_workload(kind, duration_h) | {"rate": "0.625/s", "users": 1250},
                "policies": policies,
            }
            runs = edgesim.run(scenario, jobs=1).runs
            cells = (format_hits_and_load(runs[runs["policy"] == name]) for name in policies)
            rows.append([f"{warmup_h // 24} d" if warmup_h else "Warm start", *cells])
        print_table([kind, *policies], *rows)


def _compare_runs(scenario: dict[str, Any], warmup_h: int) -> list[str]:
    """Return the figures of six hours after a warm start, and after `warmup_h` hours."""
    cells = []
    for keys in (
        {"duration": "390 min", "warmup": "30 min", "warm_start": True},
        {"duration": f"{warmup_h + _MEASURED_H} h", "warmup": f"{warmup_h} h"},
    ):
        start_s = time.process_time()
        runs = edgesim.run(scenario | keys | {"replications": 1, "policies": ["lru"]}, jobs=1).runs
        cells.append(f"{format_hits_and_load(runs)}, {time.process_time() - start_s:.1f} s")
    return cells


def compare_large_caches() -> None:
    """Compare on terabyte caches, and on video whose links allow or limit the top quality."""
    fast_link, rows = {"rate": "2 Gbit/s"}, []
    network = {"cells": 8, "cache": "1 TB", "radio": fast_link, "backhaul": fast_link}
    workload = {"items": 5_000_000, "size": "4 MB", "offered_rate": "4 Gbit/s"}
    edgesim.run({"duration": "1 min", "warm_start": True, "policies": ["lru"]}, jobs=1)  # Compiles.
    rows.append(["1 TB", *_compare_runs({"network": network, "workload": workload}, 24)])
    for name, links in {
        "video": {},
        "video, radio of 90 Mbit/s": {"radio": {"rate": "90 Mbit/s"}},
        "video, radio of 40 Mbit/s": {"radio": {"rate": "40 Mbit/s"}},
        "video, backhaul of 20 Mbit/s": {"backhaul": {"rate": "20 Mbit/s"}},
    }.items():
        scenario = {
            "network": network | {"cache": "100 GB"} | links,
            "workload": {"items": 10_000, "offered_rate": "800 Mbit/s", "uncacheable": 0.2},
            "video": {"segment": "6 s", "duration": "3 min"},
        }
        rows.append([name, *_compare_runs(scenario, 24)])
    print_table(["Case", "Warm start", "Warm-up of 1 d"], *rows)


if __name__ == "__main__":
    kinds = "zipf", "preference", "shot-noise"
    run_sections(
        __doc__,
        lengths=compare_warmup_lengths,
        large=compare_large_caches,
        **{kind: partial(compare_starts, kind) for kind in kinds},
    )
