"""Compare `auto` with libCacheSim's learned policies, on public traces as one cache.

The argument `--python` is an interpreter with a build of `libcachesim` that has those policies,
such as its wheel for Python 3.13. Each policy runs in a process of its own.
"""

import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import edgesim
from edgesim.readers.traces.formats.oracle_general import ORACLE_GENERAL
from tools.evaluation.harness import create_parser, print_table
from tools.evaluation.real_traffic import REAL_TRACES

CAPACITIES = {"iqiyi": 700, "kuairand": 700, "globo": 50}  # In items.
_ITEM_SIZE = 1 << 20
# GL-Cache by default retrains daily, and evicts groups of 100 items, which exceed a small cache.
_PEER_SETTINGS: dict[str, list[dict[str, object]]] = {
    "LRB": [{"objective": "object-miss-ratio"}],
    "ThreeLCache": [{"objective": "object-miss-ratio"}],
    "GLCache": [{"retrain_intvl": 3600, "segment_size": size} for size in (5, 25)],
    "LHD": [{}],
}
_PEER_PROGRAM = """
import json, sys, time, libcachesim
path, name, capacity, settings = json.loads(sys.argv[1])
start_s = time.process_time()
reader = libcachesim.TraceReader(path, libcachesim.TraceType.ORACLE_GENERAL_TRACE)
miss_ratio, _ = getattr(libcachesim, name)(capacity, hashpower=16, **settings).process_trace(reader)
print("\\n" + json.dumps([1 - miss_ratio, time.process_time() - start_s]))
"""


def write_trace(requests: pd.DataFrame, path: Path) -> None:
    rows = np.zeros(len(requests), ORACLE_GENERAL)
    rows["time"] = (requests["time"] - requests["time"].min()) // 10**9
    rows["id"], rows["bytes"], rows["next"] = requests["item"] + 1, _ITEM_SIZE, -1
    rows.tofile(path)


def run_peer(python: str, path: Path, name: str, capacity: int) -> list[float] | None:
    """Return the hit ratio and CPU seconds of the policy's best settings, or None if all fail."""
    results = []
    for settings in _PEER_SETTINGS[name]:
        arguments = json.dumps([str(path), name, capacity * _ITEM_SIZE, settings])
        command = [python, "-c", _PEER_PROGRAM, arguments]
        process = subprocess.run(command, capture_output=True, text=True, cwd=path.parent)
        if not process.returncode:
            results.append(json.loads(process.stdout.splitlines()[-1]))
    return max(results, default=None)


def run_policy(path: Path, policy: object, capacity: int) -> list[float]:
    """Return the hit ratio, the CPU seconds and the backhaul load on links without delay."""
    links = {name: {"rate": "unlimited", "delay": 0} for name in ("radio", "backhaul", "core")}
    scenario = {"workload": {"path": path}, "policies": [policy], "period": "10 min"}
    scenario["network"] = links | {"cells": 1, "cache": f"{capacity} items"}
    start_s = time.process_time()
    run = edgesim.run(scenario, jobs=1).runs.iloc[0]
    return [run["hit_ratio"], time.process_time() - start_s, run["backhaul_load"]]


def compare_policies(name: str, python: str) -> list[str]:
    requests, capacity = REAL_TRACES[name].build_scenario()["workload"]["path"], CAPACITIES[name]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "trace.oracleGeneral.bin")
        write_trace(requests.head(2000), path)
        run_policy(path, "auto", capacity)  # Loads the compiled code.
        write_trace(requests, path)
        results = [run_peer(python, path, peer, capacity) for peer in _PEER_SETTINGS]
        results += [run_policy(path, policy, capacity) for policy in ("s3fifo", "auto")]
    row = [f"{name}, {capacity} items"]
    for result in results:
        if result is None:
            row.append("Fails")
            continue
        hit_ratio, elapsed_s, load = [*result, 1 - result[0]][:3]
        row.append(f"{hit_ratio:.3f} at {load:.3f}; {len(requests) / elapsed_s / 1000:,.0f}")
    return row


if __name__ == "__main__":
    parser = create_parser(__doc__, CAPACITIES)
    parser.add_argument("--python", required=True)
    options = parser.parse_args()
    print_table(
        ["Hits at load; 1,000 requests per CPU s", *_PEER_SETTINGS, "`s3fifo`", "`auto`"],
        *(compare_policies(name, options.python) for name in options.sections),
    )
