"""Measure the speed and memory of runs with video, and compare them with the simulator Sabre.

`sabre` needs --sabre, a checkout of https://github.com/UMass-LIDS/sabre. Times are CPU seconds.
"""

import contextlib
import io
import json
import resource
import runpy
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import edgesim
from tools.evaluation.harness import create_parser, print_table

UNLIMITED = {"rate": "unlimited", "delay": 0}
REPEAT_COUNT = 3
SABRE_REPEAT_COUNT = 100  # Of the manifest's segments, so that Sabre's start-up is negligible.
PLAYBACK_COUNT = 100


def measure_rate(scenario: dict[str, Any]) -> tuple[int, float]:
    """Return the segment requests and the CPU seconds of one run of `scenario`."""
    start_s = time.process_time()
    runs = edgesim.run({"replications": 1, "policies": ["lru"]} | scenario, jobs=1)
    return int(runs["requests"].sum()), time.process_time() - start_s


def format_fastest(scenario: dict[str, Any]) -> tuple[list[str], float]:
    """Return the table cells and the requests per second of the fastest of several runs."""
    request_count, elapsed_s = min(measure_rate(scenario) for _ in range(REPEAT_COUNT))
    rate = request_count / elapsed_s
    return [f"{request_count:,}", f"{elapsed_s:.2f}", f"{rate:,.0f}"], rate


def time_sabre(directory: Path, manifest_path: Path, rule: str) -> float:
    network_path = manifest_path.with_name("network.json")
    step = {"duration_ms": 10**9, "bandwidth_kbps": 3000, "latency_ms": 100}
    network_path.write_text(json.dumps([step]))
    sys.argv = ["sabre", "-m", str(manifest_path), "-n", str(network_path), "-a", rule, "-noa"]
    start_s = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        runpy.run_path(str(directory / "src" / "sabre.py"), run_name="__main__")
    return time.process_time() - start_s


def compare_with_sabre(directory: Path) -> None:
    """Both play Sabre's example video, repeated, at 3 Mbit/s and 100 ms without a cache."""
    manifest = json.loads((directory / "example" / "movie.json").read_text())
    manifest["segment_sizes_bits"] *= SABRE_REPEAT_COUNT
    rows, segment_count = [], len(manifest["segment_sizes_bits"])
    duration_s = segment_count * manifest["segment_duration_ms"] / 1000
    requests = pd.DataFrame({"time": np.arange(PLAYBACK_COUNT) * 2 * duration_s, "item": 0})
    radio = {"rate": "3 Mbit/s", "delay": "50 ms"}
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "movie.json")).write_text(json.dumps(manifest))
        for rule in ("throughput", "bola"):
            sabre_s = min(time_sabre(directory, path, rule) for _ in range(REPEAT_COUNT))
            scenario = {
                "workload": {"path": requests},
                "network": {"cells": 1, "radio": radio, "backhaul": UNLIMITED, "core": UNLIMITED},
                "video": {"manifest": path, "abr": rule},
                "policies": ["none"],
                "period": "1 d",
            }
            cells, rate = format_fastest(scenario)
            sabre_rate = segment_count / sabre_s
            rows.append([f"`{rule}`", *cells, f"{sabre_rate:,.0f}", f"{rate / sabre_rate:.0f}"])
    print_table(["Rule", "Requests", "Seconds", "Per second", "Sabre's", "Ratio"], *rows)


def build_network(cell_count: int, cache: str) -> dict[str, Any]:
    links = {"radio": {"rate": "10 Gbit/s"}, "backhaul": {"rate": "10 Gbit/s"}}
    return links | {"cells": cell_count, "cache": cache, "core": {"rate": "1 Tbit/s"}}


def measure_speed() -> None:
    rows = []
    for name, video, item_count in [
        ("10,000 videos", {}, 10_000),
        ("100 videos", {}, 100),
        ("5 live streams", {"live": True}, 5),
    ]:
        scenario = {
            "duration": "2 h",
            "network": build_network(7, "10 GB"),
            "workload": {"items": item_count, "rate": "2/s"},
            "video": video or True,
        }
        rows.append([name, *format_fastest(scenario)[0]])
    print_table(["7 cells, 1,200 viewers", "Requests", "Seconds", "Per second"], *rows)


def measure_city() -> None:
    """100,000 concurrent viewers of 10-minute videos, for one hour."""
    workload = {"items": 100_000, "rate": f"{100_000 / 600}/s"}
    scenario = {"duration": "1 h", "network": build_network(125, "20 GB"), "workload": workload}
    request_count, elapsed_s = measure_rate(scenario | {"video": True})
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    row = [f"{request_count:,}", f"{elapsed_s:.0f}", f"{peak_mb:,.0f}"]
    print_table(["Requests", "Seconds", "Peak MB"], row)


def main() -> None:
    parser = create_parser(__doc__, ["sabre", "speed", "city"])
    parser.add_argument("--sabre", type=Path, help="The directory of Sabre's checkout.")
    arguments = parser.parse_args()
    if "sabre" in arguments.sections and not arguments.sabre:
        parser.error("the section sabre needs --sabre")
    measure_rate({"duration": "1 min", "workload": {"rate": "1/s"}, "video": True})  # Compiles.
    if "sabre" in arguments.sections:
        compare_with_sabre(arguments.sabre)
    if "speed" in arguments.sections:
        measure_speed()
    if "city" in arguments.sections:
        measure_city()


if __name__ == "__main__":
    main()
