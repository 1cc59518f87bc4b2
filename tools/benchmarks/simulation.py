"""Measure the simulator's speed and memory, and compare it with a plain SimPy model.

Run it on an idle machine. `city` reads public data from the directory that EDGESIM_DATA names.
"""

import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import edgesim
from tools.benchmarks.simpy_baseline import simulate_network
from tools.benchmarks.timing import measure_command, measure_scenario, time_call
from tools.evaluation.harness import create_parser, print_table

ITEM_COUNT = 100_000
SIMPY_REQUEST_COUNT = 500_000
EDGESIM_REQUEST_COUNT = 10_000_000
REPEAT_COUNT = 3


def build_scenario(
    request_count: int,
    cell_count: int = 7,
    capacity: int = 5000,
    rate: int = 50,
    item_count: int = ITEM_COUNT,
    **overrides: Any,
) -> dict[str, Any]:
    """Return a Zipf scenario with `capacity` items per cell and `rate` requests per second."""
    return {
        "replications": 1,
        "duration": f"{request_count // rate} s",
        "network": {"cells": cell_count, "cache": f"{capacity} items"},
        "workload": {"kind": "zipf", "items": item_count, "rate": f"{rate}/s"},
        "policies": ["lru"],
    } | overrides


def measure_throughputs(cell_count: int, capacity: int, rate: int) -> tuple[float, float]:
    """Return the median requests per second of the SimPy model and of edgesim."""
    run_simpy = partial(
        simulate_network, cell_count, ITEM_COUNT, capacity, rate, SIMPY_REQUEST_COUNT
    )
    run_edgesim = partial(
        edgesim.run, build_scenario(EDGESIM_REQUEST_COUNT, cell_count, capacity, rate)
    )
    simpy_rates, edgesim_rates = [], []
    for _ in range(REPEAT_COUNT):
        elapsed_s, simpy_metrics = time_call(run_simpy)
        simpy_rates.append(SIMPY_REQUEST_COUNT / elapsed_s)
        elapsed_s, runs = time_call(run_edgesim)
        edgesim_rates.append(runs["requests"].sum() / elapsed_s)
    runs = edgesim.run(build_scenario(SIMPY_REQUEST_COUNT, cell_count, capacity, rate))
    for metric in ("hit_ratio", "backhaul_load"):
        if abs(runs[metric].item() - simpy_metrics[metric]) > 0.01:
            raise SystemExit(f"The models differ by over 0.01 in {metric}, so their work differs.")
    return statistics.median(simpy_rates), statistics.median(edgesim_rates)


def compare_with_simpy() -> None:
    rows = []
    for case in [(7, 1000, 50), (7, 50_000, 50), (19, 5000, 50), (19, 5000, 300)]:
        cell_count, capacity, rate = case
        simpy_rate, edgesim_rate = measure_throughputs(*case)
        rates = f"{simpy_rate:,.0f}", f"{edgesim_rate:,.0f}", f"{edgesim_rate / simpy_rate:.0f}"
        rows.append([cell_count, f"{capacity:,}", f"{rate}/s", *rates])
    print_table(
        ["Cells", "Cache, items", "Load", "SimPy, requests/s", "edgesim, requests/s", "Speed-up"],
        *rows,
    )


def build_trace_scenario(request_count: int, directory: str) -> dict[str, Any]:
    """Write a CSV trace to `directory`, and return a scenario that reads it."""
    rng, popularity = np.random.default_rng(0), np.arange(1, ITEM_COUNT + 1) ** -0.8
    columns = {
        "time": 1_700_000_000 + np.cumsum(rng.exponential(0.02, request_count)).round(3),
        "user": rng.integers(10_000, size=request_count),
        "item": rng.choice(ITEM_COUNT, request_count, p=popularity / popularity.sum()),
    }
    path = str(Path(directory, f"{request_count}.csv"))
    pd.DataFrame(columns).to_csv(path, index=False)
    return build_scenario(request_count, duration=None, workload={"kind": "trace", "path": path})


def measure_scaling() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        cases: list[tuple[str, int, Callable[[int], dict[str, Any]]]] = [
            ("`zipf`, `lru`", 10_000_000, build_scenario),
            ("`zipf`, `ewma`", 10_000_000, partial(build_scenario, policies=["ewma"])),
            ("CSV trace, `lru`", 1_000_000, partial(build_trace_scenario, directory=directory)),
        ]
        for name, request_count, build_case in cases:
            base_s, base_mb = measure_scenario(build_case(request_count))
            scaled_s, scaled_mb = measure_scenario(build_case(10 * request_count))
            scaled = (
                f"{scaled_s:.1f} (×{scaled_s / base_s:.1f})",
                f"{scaled_mb:.0f} (×{scaled_mb / base_mb:.2f})",
            )
            rows.append([name, f"{request_count:,}", f"{base_s:.1f}", f"{base_mb:.0f}", *scaled])
    print_table(["Case", "Requests", "Seconds", "Peak MB", "×10: seconds", "Peak MB"], *rows)


def measure_large_network() -> None:
    rows = []
    capacities = {"lru": 50_000, "lfu": 50_000, "ewma": 10_000, "oracle": 10_000}
    for policy, capacity in capacities.items():
        scenario = build_scenario(20_000_000, 1000, capacity, 500, 1_000_000, policies=[policy])
        elapsed_s, peak_mb = measure_scenario(scenario)
        name = f"`{policy}`, {capacity:,} items per cell"
        rows.append([name, f"{elapsed_s:.1f}", f"{peak_mb:,.0f}"])
    print_table(["1,000 cells, 1,000,000 items, 20 million requests", "Seconds", "Peak MB"], *rows)


def measure_city() -> None:
    network = {
        "sites": "sites/melbourne.csv",
        "radio": {"model": "umi"},
        "cache": "1000 items",
        "core": {"topology": "topologies/Geant2012.graphml", "cache": "5000 items"},
    }
    cases = [
        ("lru", 10**6, None),
        ("lru", 10**7, None),
        ("lru", 10**7, True),
        ("ewma", 10**7, None),
    ]
    rows = []
    for policy, request_count, neighbours in cases:
        scenario = build_scenario(request_count, rate=125, policies=[policy], movement="waypoint")
        scenario["network"] = network | {"neighbours": neighbours}
        elapsed_s, peak_mb = measure_scenario(scenario)
        name = f"`{policy}`" + ", with neighbours" * bool(neighbours)
        rows.append([name, f"{request_count:,}", f"{elapsed_s:.1f}", f"{peak_mb:,.0f}"])
    print_table(["Melbourne on GÉANT, 100,000 users", "Requests", "Seconds", "Peak MB"], *rows)


def measure_commands() -> None:
    rows = []
    for argument in ("--help", "run"):
        elapsed_s = statistics.median(measure_command(argument)[0] for _ in range(REPEAT_COUNT))
        rows.append([f"`edgesim {argument}`", f"{elapsed_s:.2f}"])
    print_table(["Command", "Seconds"], *rows)


SECTIONS = {
    "peer": compare_with_simpy,
    "scaling": measure_scaling,
    "large": measure_large_network,
    "city": measure_city,
    "commands": measure_commands,
}

if __name__ == "__main__":
    section_names = create_parser(__doc__, SECTIONS).parse_args().sections
    edgesim.run(set={"replications": 1})  # Compile first, so that no timing includes compilation.
    for section_name in section_names:
        SECTIONS[section_name]()
