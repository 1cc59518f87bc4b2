"""A small trace with a known result, and access to the rows that a trace's readers yield."""

import pandas as pd
import pytest

import edgesim
from edgesim.config.schema import TraceConfig
from edgesim.readers.traces.sources import build_trace_input
from tests.support.helpers import run_trace

ITEMS = "ABACABDABCAB"
SIZES = {"A": 1000, "B": 2000, "C": 3000, "D": 4000}
# LRU with three items misses A, B, C, D and C again.
HIT_RATIO, BACKHAUL_LOAD = 7 / 12, 13_000 / 23_000
ROWS = [(index, item, SIZES[item]) for index, item in enumerate(ITEMS)]


def format_csv(rows=ROWS):
    return "time,item,size\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


def assert_known_result(trace, *, has_sizes=True, **options):
    """Assert the result of `ROWS` in `replay` and in `run`, and return both results."""
    replayed = edgesim.replay(trace, "lru", "3 items", **options)
    simulated = run_trace(trace, workload=options, network={"cells": 1})
    for row in (replayed.iloc[0], simulated.runs.iloc[0]):
        assert row["hit_ratio"] == pytest.approx(HIT_RATIO)
        assert not has_sizes or row["backhaul_load"] == pytest.approx(BACKHAUL_LOAD)
    return replayed, simulated


def read_batches(trace, **settings):
    trace_input = build_trace_input(TraceConfig(path=trace, **settings), ["user", "cell"])
    return [batch for batches in trace_input.open_files() for batch in batches if len(batch)]


def read_columns(trace, **settings):
    """Return the standard columns of `trace` as lists, with None where a batch lacks one."""
    frames = [
        pd.DataFrame(
            {name: values.to_pylist() for name, values in batch.columns.items()}, dtype=object
        )
        for batch in read_batches(trace, **settings)
    ]
    frame = pd.concat(frames)
    return frame.where(frame.notna(), None).to_dict("list")
