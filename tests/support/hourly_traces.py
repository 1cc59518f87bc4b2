"""Traces with a given request count in each hour."""

import pandas as pd


def create_hourly_trace(*counts_by_cell):
    """Return a trace of distinct items. Each argument lists one cell's request count by hour."""
    rows = [
        (hour * 3600 + offset_s, cell)
        for cell, hourly_counts in enumerate(counts_by_cell)
        for hour, request_count in enumerate(hourly_counts)
        for offset_s in range(request_count)
    ]
    table = pd.DataFrame(sorted(rows), columns=["time", "cell"])
    return table.assign(item=range(len(table)))
