"""Measure what caching policies do to the playbacks of KuaiRand, behind a tight backhaul.

The first three days of its log are split over 7 cells by user. The first day is the warm-up.
"""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd

import edgesim
from edgesim.benchmarking.loaders import KUAIRAND_FILES, load_kuairand
from edgesim.common.units import DAY
from edgesim.kernel.policies.table import KERNEL_POLICIES
from edgesim.report.summary_index import SummaryIndex
from tools.evaluation.harness import print_table

POLICIES: dict[str, dict[str, object]] = {
    **{name: {"use": name} for name, row in KERNEL_POLICIES.items() if not row.is_offline},
    "lru+prefetch": {"use": "lru", "prefetch_segments": 1},
    "ewma+thrifty": {"use": "ewma", "placement": "thrifty"},
    "deepcachnet": {"use": "deepcachnet"},
    "auto": {"use": "auto"},
}
COLUMNS = {
    "startup_delay_mean_s": "Start-up delay",
    "rebuffer_ratio": "Rebuffering ratio",
    "stalls_per_playback": "Stalls",
    "bitrate_mean_bps": "Bit rate",
    "qoe_score": "Score",
    "hit_ratio": "Hit ratio",
    "backhaul_load": "Backhaul load",
}
COMPARED_METRICS = ("startup_delay_mean_s", "rebuffer_ratio", "qoe_score")


def build_scenario(directory: Path) -> dict[str, Any]:
    workload = load_kuairand({name: directory / name for name in KUAIRAND_FILES}, 3 * DAY)
    log = pd.read_csv(directory / KUAIRAND_FILES[0], usecols=["time_ms", "play_time_ms"])
    play_times_ms = log.sort_values("time_ms", kind="stable")["play_time_ms"].to_numpy()
    requests = workload["path"]
    return {
        "warmup": "1 d",
        "workload": workload
        | {"path": requests.assign(play_time_ms=play_times_ms[: len(requests)])},
        "video": {"columns": {"duration": "video_duration"}, "time_unit": "ms"},
        "network": {
            "cells": 7,
            "cache": "5 GB",
            "radio": {"rate": "300 Mbit/s"},
            "backhaul": {"rate": "20 Mbit/s"},
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="The directory `data` of KuaiRand-Pure.")
    parser.add_argument("--policy", action="append", choices=POLICIES, help="Default: all.")
    arguments = parser.parse_args()
    names = dict.fromkeys(["lru", *(arguments.policy or POLICIES)])
    policies = [POLICIES[name] | {"name": name} for name in names]
    summary = SummaryIndex(
        edgesim.run(build_scenario(arguments.directory) | {"policies": policies})
    )
    rows = [
        [f"`{name}`", *(summary.format_mean(name, metric) for metric in COLUMNS)] for name in names
    ]
    print_table(["Policy", *COLUMNS.values()], *rows)
    rows = [
        [f"`{name}`", *(summary.format_difference(name, metric) for metric in COMPARED_METRICS)]
        for name in list(names)[1:]
    ]
    print_table(["Minus `lru`", *map(COLUMNS.get, COMPARED_METRICS)], *rows)


if __name__ == "__main__":
    main()
