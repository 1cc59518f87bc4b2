"""Scenarios for the tests of designs and costs."""

import numpy as np

from tests.support.helpers import INSTANT_LINKS, create_requests, create_trace_scenario

PRICES = {
    "years": 2,
    "transit_per_mbps_month": 10,
    "traffic_per_gb": {"origin": 0.01},
    "storage_per_tb": 100_000,
    "site": 500,
    "site_per_month": 5,
    "energy": {"per_kwh": 0.2, "site_watts": 50},
}
TIERED_SCENARIO = {
    "duration": "30 min",
    "warmup": "10 min",
    "replications": 2,
    "network": {
        "cells": 4,
        "cache": 0,
        "backhaul": {"rate": "20 Mbit/s"},
        "core": {"topology": {"generator": "star", "nodes": 3}},
    },
    "workload": {"items": 500, "rate": "4/s", "exponent": 1},
    "policies": ["lru"],
    "designs": {
        "cells": {"network.cache": "20 MB"},
        "aggregation": {"network.core.aggregation_cache": "60 MB"},
        "core": {"network": {"core": {"caches": {0: "200 MB"}}}},
    },
}
TIERED_PRICES = {
    "years": 3,
    "growth": "30%",
    "discount_rate": "8%",
    "transit_per_mbps_month": 1,
    "storage_per_tb": 1e6,
    "site": {"cell": 20, "core": 50},
}


def create_constant_scenario(costs, backhaul_rate="unlimited", **keys):
    """Return one cell that requests 1 MB every second, and each item four times in a row.

    That is 8 Mbit/s without a cache, and 2 Mbit/s with its cache of 1 GB.
    """
    trace = create_requests(np.arange(3601) // 4)
    network = {"cells": 1, "backhaul": INSTANT_LINKS["backhaul"] | {"rate": backhaul_rate}}
    return (
        create_trace_scenario(trace, cache="1 GB", network=network, duration="1 h", costs=costs)
        | keys
    )


def get_cost(results, metric, kind="total", column="mean"):
    """Return a column of the rows of costs.csv with `metric` and `kind`."""
    rows = results.costs
    return rows.loc[(rows["metric"] == metric) & (rows["kind"] == kind), column].tolist()
