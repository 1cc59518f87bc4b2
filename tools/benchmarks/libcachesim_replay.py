"""Replay a trace in libCacheSim, and print the wall seconds, the CPU seconds and the hit ratio.

It imports nothing from edgesim, so that another interpreter can run it.
"""

import sys
import time

import libcachesim


def replay_trace(path: str, class_name: str, capacity: int, hashpower: int, ids: str) -> float:
    """Return the hit ratio. For a CSV file, `ids` is "numbers" or "text"."""
    options, kind = libcachesim.ReaderInitParam(), libcachesim.TraceType.ORACLE_GENERAL_TRACE
    if path.endswith(".csv"):
        kind = libcachesim.TraceType.CSV_TRACE
        options = libcachesim.ReaderInitParam(
            has_header=True,
            has_header_set=True,
            obj_id_is_num=ids == "numbers",
            obj_id_is_num_set=True,
        )
        options.time_field, options.obj_id_field, options.obj_size_field = 1, 2, 3
    reader = libcachesim.TraceReader(path, kind, options)
    cache = getattr(libcachesim, class_name)(capacity, hashpower=hashpower)
    return float(1 - cache.process_trace(reader)[0])


def main() -> None:
    path, class_name, capacity, hashpower, ids = sys.argv[1:]
    start_s, start_cpu_s = time.perf_counter(), time.process_time()
    hit_ratio = replay_trace(path, class_name, int(capacity), int(hashpower), ids)
    print(time.perf_counter() - start_s, time.process_time() - start_cpu_s, hit_ratio)


if __name__ == "__main__":
    main()
