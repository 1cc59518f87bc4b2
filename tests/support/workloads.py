"""Helpers that build workloads and collect their requests, without a run."""

import numpy as np

from edgesim.common import units
from edgesim.config.loader import load_scenario
from edgesim.experiment.preparation import prepare_experiment
from edgesim.kernel.requests import Requests
from edgesim.workloads.transforms.transformed_source import TransformedReplication

SMALL_SCENARIO = {"duration": "1 h", "workload": {"items": 200, "users": 2000, "rate": "5/s"}}
TOWN_CSV = "name,lat,lon\nquay,-37.81,144.96\nmill,-37.80,144.96\npark,-37.81,144.97\n"


def prepare_scenario(keys=SMALL_SCENARIO, **overrides):
    """In `overrides`, `network__cells=3` sets network.cells."""
    return prepare_experiment(
        *load_scenario(keys, {key.replace("__", "."): value for key, value in overrides.items()})
    )


def prepare_workload(keys=SMALL_SCENARIO, **overrides):
    return prepare_scenario(keys, **overrides).workload


def collect_requests(workload, replication=0):
    return Requests.concatenate(workload.create_stream(replication).iterate_chunks())


def are_columns_equal(first, second):
    return all(map(np.array_equal, first, second, strict=True))


def select_interval(requests, start, stop):
    """`start` and `stop` are durations such as "10 min"."""
    bounds_ns = [units.parse_duration(start), units.parse_duration(stop)]
    return requests.slice_rows(*requests.times_ns.searchsorted(bounds_ns))


def create_locator(workload):
    """Return a function from users and times in seconds to their cells and points."""
    replication = TransformedReplication(workload.stream_source, 0)
    locators = replication.create_locators()

    def locate_users(users, times_s):
        users, times_s = (array.ravel() for array in np.broadcast_arrays(users, times_s))
        users, times_ns = users.astype(np.uint32), (times_s * units.SECOND).astype(np.int64)
        home_cells = users % np.uint32(workload.cell_count)
        return replication.locate_users(locators, times_ns, home_cells, users)

    return locate_users
