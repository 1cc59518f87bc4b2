"""Measure parallel sweeps, the accuracy of `edgesim plan`, and the accuracy of trace scaling.

The section `speed` needs two idle cores, and `growth` reads data sets from EDGESIM_DATA.
"""

import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize

import edgesim
from edgesim.common.units import Capacity
from edgesim.config.loader import load_scenario
from edgesim.experiment.preparation import prepare_experiment
from edgesim.kernel.requests import Requests
from edgesim.workloads.recorded.stack_distances import compute_stack_distances
from tools.evaluation.harness import SEED_COUNT, print_table, run_sections

CAPACITIES_ITEMS = (30, 300, 3000)


def _time_command(scenario: dict[str, Any], job_count: int) -> float:
    """Return the minimum wall-clock seconds of three `edgesim run` commands, with start-up."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "scenario.json").write_text(json.dumps(scenario))
        arguments, times_s = ["run", "scenario.json", "--jobs", str(job_count)], []
        for _ in range(3):
            start_s = time.perf_counter()
            command = [sys.executable, "-m", "edgesim", *arguments]
            subprocess.run(command, cwd=directory, check=True, capture_output=True)
            times_s.append(time.perf_counter() - start_s)
    return min(times_s)


def measure_speedup() -> None:
    rows, sweep = [], {"network.cache": ["1%", "2%", "5%", "10%"]}
    for policies, duration in (
        (["lru", "s3fifo"], "6 h"),
        (["lru", "s3fifo"], "24 h"),
        (["lru", "ewma"], "24 h"),
    ):
        scenario = {"duration": duration, "replications": 3, "policies": policies, "sweep": sweep}
        serial_s, parallel_s = _time_command(scenario, 1), _time_command(scenario, 2)
        label, speedup = f"{', '.join(policies)}; {duration}", serial_s / parallel_s
        rows.append([label, f"{serial_s:.1f} s", f"{parallel_s:.1f} s", f"{speedup:.2f}×"])
    print_table(["24 runs of zipf", "One job", "Two jobs", "Speedup"], *rows)


def _build_trace(scenario: dict[str, Any]) -> pd.DataFrame:
    stream = prepare_experiment(
        *load_scenario(scenario | {"policies": ["lru"]})
    ).workload.create_stream(0)
    times_ns, cells, items, users = Requests.concatenate(stream.iterate_chunks())
    return pd.DataFrame({"time": times_ns / 1e9, "cell": cells, "item": items, "user": users})


def measure_overhead() -> None:
    """Time short runs on a long trace, where reading the file once per run would dominate."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "trace.csv")
        _build_trace({"duration": "12 h"}).to_csv(path, index=False)
        scenario = {"workload": {"path": str(path)}, "duration": "10 min", "policies": ["lru"]}
        rows = []
        for run_count in (1, 100):
            sweep = {"network.cache": [f"{size + 1} items" for size in range(run_count)]}
            times_s = [_time_command(scenario | {"sweep": sweep}, count) for count in (1, 2)]
            rows.append([run_count, *(f"{time_s:.1f} s" for time_s in times_s)])
    print_table(["Runs", "One job", "Two jobs"], *rows)


def compare_plan_with_che() -> None:
    """Compare the LRU capacity from `edgesim.plan` with that from Che's approximation."""
    rows = []
    for item_count, exponent, target in ((10**4, 0.8, 0.3), (10**5, 0.8, 0.5), (10**5, 1.1, 0.8)):
        expected = optimize.brentq(
            lambda size, popularity, target: edgesim.che_hit_ratio(popularity, size) - target,
            1,
            item_count - 1,
            (edgesim.zipf_popularity(item_count, exponent), target),
        )
        scenario = {
            "replications": 3,
            "duration": "4 h",
            "warmup": "20 min",
            "network": {"cells": 1, "cache": "1 item"},
            "workload": {"items": item_count, "exponent": exponent, "size": "10 kB"},
            "policies": ["lru"],
        }
        row = edgesim.plan(scenario, targets=f"hit_ratio>={target}").iloc[0]
        estimate = f"{row['least']:,.0f} ({row['low']:,.0f} to {row['high']:,.0f})"
        error = f"{row['least'] / expected - 1:+.1%}"
        rows.append([f"{item_count:,}", exponent, target, f"{expected:,.0f}", estimate, error])
    print_table(["Items", "Exponent", "Hit ratio", "Che", "`plan`", "Difference"], *rows)


def _measure_lru(trace: pd.DataFrame, scale: float = 1, seed: int = 0) -> Any:
    """Return two rows by `CAPACITIES_ITEMS`: LRU's hit ratio, and 1 if validation rejects it."""
    scenario = {"period": "30 d", "workload": {"path": trace, "scale": scale}, "policies": ["lru"]}
    workload = prepare_experiment(*load_scenario(scenario | {"seed": seed})).workload
    stream, is_rejected = workload.create_stream(0), np.zeros(len(CAPACITIES_ITEMS))
    requests = Requests.concatenate(stream.iterate_chunks())
    order, sizes = requests.argsort_by_cell(), np.ones_like(stream.content.sizes)
    distances = compute_stack_distances(requests.cells[order], requests.items[order], sizes)
    for index, capacity in enumerate(CAPACITIES_ITEMS):
        try:
            if accuracy := workload.scaling_accuracy:
                accuracy.validate_capacity(Capacity(capacity, "items"), is_shared=False)
        except edgesim.InputError:
            is_rejected[index] = 1
    hit_ratios = [np.mean(distances <= capacity) for capacity in CAPACITIES_ITEMS]
    return np.array([hit_ratios, is_rejected])


def measure_trace_scaling() -> None:
    """Scale a 25% user sample up to the full trace, and the full trace down to 25%.

    The hit ratios are means over `SEED_COUNT` samples.
    """
    warnings.simplefilter("ignore")
    scenarios: dict[str, Any] = {
        "`zipf`": {"workload": {"rate": "4/s"}},
        "`shot-noise`": {"workload": {"kind": "shot-noise", "rate": "0.6/s"}},
        "`preference`": {"workload": {"kind": "preference"}},
        "MovieLens 100K": {"workload": {"kind": "movielens", "path": "ml-100k"}},
        "MovieLens small": {"workload": {"kind": "movielens", "path": "movielens-small"}},
        "NASA": {"workload": {"path": "traces/nasa_http.tsv"}, "network": {"cells": 1}},
        "UMass": {"workload": {"path": "traces/umass_youtube.dat"}, "network": {"cells": 1}},
    }

    def format_values(values: Any, format_spec: str = ".3f") -> str:
        return ", ".join(format(value, format_spec) for value in values)

    rng, rows = np.random.default_rng(0), []
    for name, scenario in scenarios.items():
        trace, results = _build_trace(scenario), []
        for seed in range(SEED_COUNT):
            sample = trace[(rng.random(trace["user"].max() + 1) < 0.25)[trace["user"]]]
            results.append(
                [
                    *_measure_lru(sample, len(trace) / len(sample), seed),
                    _measure_lru(sample)[0],
                    _measure_lru(trace, 0.25, seed)[0],
                ]
            )
        scaled_up, rejection_rates, sampled, scaled_down = np.mean(results, axis=0)
        rows.append(
            [
                name,
                *map(format_values, (_measure_lru(trace)[0], scaled_up)),
                format_values(rejection_rates * SEED_COUNT, ".0f"),
                *map(format_values, (sampled, scaled_down)),
            ]
        )
    header = ["Trace", "Full", "Sample scaled up", "Rejected", "25% sample", "Scaled to 0.25"]
    print_table(header, *rows)


if __name__ == "__main__":
    run_sections(
        __doc__,
        speed=measure_speedup,
        overhead=measure_overhead,
        che=compare_plan_with_che,
        growth=measure_trace_scaling,
    )
