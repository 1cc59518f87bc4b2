"""Time `edgesim.replay` and libCacheSim on the same file, including the time to read it.

It needs an idle machine, and the `peer` extra here or in the interpreter --peer-python.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv

import edgesim
from edgesim.readers.traces.formats.oracle_general import ORACLE_GENERAL
from tools.benchmarks.timing import measure_command, time_call
from tools.evaluation.harness import create_parser, print_table

REQUEST_COUNT = 10_000_000
REPEAT_COUNT = 3
MAX_REPEATED_DURATION_S = 8  # A comparison is not repeated if libCacheSim takes longer.
LIBCACHESIM_CLASSES = {
    "fifo": "FIFO",
    "lru": "LRU",
    "random": "Random",
    "lfu": "LFU",
    "slru": "SLRU",
    "arc": "ARC",
    "sieve": "Sieve",
    "s3fifo": "S3FIFO",
    "wtinylfu": "WTinyLFU",
    "gdsf": "GDSF",
    "belady": "Belady",
}
ITEM_COUNTS = (10_000, 1_000_000)
PEER_SCRIPT = Path(__file__).with_name("libcachesim_replay.py")


class Timing(NamedTuple):
    wall_s: float
    cpu_s: float
    hit_ratio: float


class TraceCase(NamedTuple):
    label: str
    path: Path
    capacity: int  # A tenth of the catalogue's bytes.
    item_count: int


def generate_rows(item_count: int, has_mixed_sizes: bool, seed: int = 0) -> Any:
    """Return oracleGeneral rows, and a tenth of the catalogue's bytes.

    Popularity is Zipf(0.8) over random ids. Mixed sizes are log-normal, from 100 B to 1 MB.
    """
    catalogue_rng, rng = np.random.default_rng(0), np.random.default_rng(1 + seed)
    ids = catalogue_rng.choice(10**10, item_count, replace=False)
    sizes = (
        np.clip(catalogue_rng.lognormal(9, 1.5, item_count), 100, 1e6)
        if has_mixed_sizes
        else np.full(item_count, 4096)
    )
    shares = np.arange(1, item_count + 1) ** -0.8
    items = rng.choice(item_count, REQUEST_COUNT, p=shares / shares.sum())
    rows = np.zeros(REQUEST_COUNT, ORACLE_GENERAL)
    rows["time"] = (np.arange(REQUEST_COUNT) + seed * REQUEST_COUNT) // 1000
    rows["id"], rows["bytes"] = ids[items], sizes[items]
    order = np.argsort(items, kind="stable")
    rows["next"][order[:-1]] = np.where(np.diff(items[order]) == 0, order[1:] + 1, -1)
    rows["next"][order[-1]] = -1
    return rows, int(sizes.sum() / 10)


def convert_to_table(rows: Any, has_text_ids: bool = False) -> pa.Table:
    ids = pa.array(rows["id"])
    if has_text_ids:
        ids = pa.compute.binary_join_element_wise("/video/", ids.cast(pa.string()), ".mp4", "")
    return pa.table({"time": rows["time"], "item": ids, "size": rows["bytes"]})


def write_csv(table: pa.Table, file: Any, header: bool = True) -> None:
    options = pyarrow.csv.WriteOptions(
        include_header=header, quoting_style="none", quoting_header="none"
    )
    pyarrow.csv.write_csv(table, file, options)


def write_long_trace(path: str, request_count: int) -> None:
    """Write a sorted CSV trace of 1,000,000 items, 100,000 users and 7 cells, at 500 requests/s."""
    rng, item_count, part_rows = np.random.default_rng(0), 1_000_000, 1_000_000
    ids = rng.choice(10**9, item_count, replace=False)
    sizes = np.clip(rng.lognormal(9, 1.5, item_count), 100, 1e6).astype(int)
    with Path(path).open("wb") as file:
        for start in range(0, request_count, part_rows):
            items = (item_count * rng.random(part_rows) ** 5).astype(int)
            users = rng.integers(100_000, size=part_rows)
            times_ms = 1_700_000_000_000 + 2 * np.arange(start, start + part_rows)
            columns = {"time": times_ms, "item": ids[items], "size": sizes[items], "user": users}
            write_csv(pa.table(columns | {"cell": users % 7}), file, header=not start)


def generate_cases(
    write_rows: Callable[[Any, Path], None], name: str, item_counts: list[int]
) -> Iterator[TraceCase]:
    with tempfile.TemporaryDirectory() as directory:
        for item_count in item_counts:
            for has_mixed_sizes in (False, True):
                rows, capacity = generate_rows(item_count, has_mixed_sizes)
                write_rows(rows, path := Path(directory, name))
                yield TraceCase(
                    f"{item_count:,}, {'mixed' if has_mixed_sizes else 'equal'}",
                    path,
                    capacity,
                    item_count,
                )


def time_libcachesim(python: str, case: TraceCase, policy: str, hashpower: int, ids: str) -> Timing:
    arguments = case.path, LIBCACHESIM_CLASSES[policy], case.capacity, hashpower, ids
    output = subprocess.check_output([python, "-P", PEER_SCRIPT, *map(str, arguments)], text=True)
    return Timing(*map(float, output.splitlines()[-1].split()))


def time_edgesim(case: TraceCase, policy: str) -> Timing:
    start_cpu_s = time.process_time()
    wall_s, results = time_call(
        partial(edgesim.replay, case.path, [policy], [f"{case.capacity} B"])
    )
    return Timing(wall_s, time.process_time() - start_cpu_s, results["hit_ratio"].item())


def compare_speeds(python: str, case: TraceCase, policy: str, ids: str = "numbers") -> str:
    """Return the speed-up, and both throughputs in millions of requests per second.

    Each has its best time of alternating repeats, and libCacheSim has its best `hashpower`.
    """
    min_hashpower = (case.item_count // 10).bit_length()
    candidates = [
        partial(time_libcachesim, python, case, policy, min_hashpower + extra_bits, ids)
        for extra_bits in (1, 3, 5)
    ]
    time_peer = min(candidates, key=lambda function: function().cpu_s)
    time_edgesim(case, policy)  # Compile first.
    peer, own = time_peer(), time_edgesim(case, policy)
    for _ in range(REPEAT_COUNT - 1 if peer.wall_s < MAX_REPEATED_DURATION_S else 0):
        peer, own = min(peer, time_peer()), min(own, time_edgesim(case, policy))
    print(
        f"{case.label} {policy}: {peer.wall_s:.2f} s and {own.wall_s:.2f} s, {peer.cpu_s:.2f} and "
        f"{own.cpu_s:.2f} CPU s, hit ratios {peer.hit_ratio:.4f} and {own.hit_ratio:.4f}",
        file=sys.stderr,
    )
    peer_rate, own_rate = (REQUEST_COUNT / 1e6 / timing.wall_s for timing in (peer, own))
    return f"{own_rate / peer_rate:.1f} ({peer_rate:.1f}, {own_rate:.1f})"


def print_columns(columns: dict[str, dict[str, str]]) -> None:
    row_names = next(iter(columns.values()))
    rows = [[name, *(column[name] for column in columns.values())] for name in row_names]
    print_table(["Items, sizes", *columns], *rows)


def compare_binary_replay(options: argparse.Namespace) -> None:
    policies = options.policy or list(LIBCACHESIM_CLASSES)
    print_columns(
        {
            case.label: {
                f"`{policy}`": compare_speeds(options.peer_python, case, policy)
                for policy in policies
            }
            for case in generate_cases(np.ndarray.tofile, "trace.bin", options.items)
        }
    )


def compare_csv_replay(options: argparse.Namespace) -> None:
    columns: dict[str, dict[str, str]] = {}
    for has_text_ids in (False, True):

        def write_rows(rows: Any, path: Path, has_text_ids: bool = has_text_ids) -> None:
            write_csv(convert_to_table(rows, has_text_ids), path)

        name = f"`lru`, CSV with {'URLs' if has_text_ids else 'numbers'} as ids"
        for case in generate_cases(write_rows, "trace.csv", options.items):
            ids = "text" if has_text_ids else "numbers"
            columns.setdefault(case.label, {})[name] = compare_speeds(
                options.peer_python, case, "lru", ids
            )
    print_columns(columns)


def measure_memory() -> None:
    table_rows = []
    with tempfile.TemporaryDirectory() as directory:
        binary_path, csv_path = Path(directory, "trace.bin"), Path(directory, "trace.csv")
        with binary_path.open("wb") as binary_file, csv_path.open("wb") as csv_file:
            for part_index in (1, 0, *range(2, 10)):  # Out of order, so that they must be sorted.
                rows, _ = generate_rows(1_000_000, has_mixed_sizes=True, seed=part_index)
                rows.tofile(binary_file)
                write_csv(convert_to_table(rows), csv_file, header=part_index == 1)
        for label, path in (("oracleGeneral", binary_path), ("CSV", csv_path)):
            options = ["--policy", "lru", "--policy", "belady", "--capacity", "10%"]
            elapsed_s, peak_mb = measure_command("replay", str(path), *options)
            name = f"{label}, out of order, `lru` and `belady`"
            table_rows.append([name, f"{elapsed_s:.1f}", f"{peak_mb:,.0f}"])
    print_table(["100 million requests, 1,000,000 items", "Seconds", "Peak MB"], *table_rows)


def main() -> None:
    sections: dict[str, Callable[[], None]] = {
        "policies": lambda: compare_binary_replay(arguments),
        "csv": lambda: compare_csv_replay(arguments),
        "memory": measure_memory,
    }
    parser = create_parser(__doc__, sections)
    parser.add_argument(
        "--policy", action="append", choices=LIBCACHESIM_CLASSES, help="For `policies`."
    )
    parser.add_argument("--items", type=int, nargs="+", default=ITEM_COUNTS, help="Item counts.")
    parser.add_argument("--peer-python", default=sys.executable, help="It can import libcachesim.")
    arguments = parser.parse_args()
    for name in arguments.sections:
        sections[name]()


if __name__ == "__main__":
    main()
