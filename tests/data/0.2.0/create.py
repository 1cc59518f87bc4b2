"""Write run-results, plan-results and replay.csv. Run it with edgesim 0.2.0, in this directory."""

import contextlib
from pathlib import Path

import numpy as np
import pandas as pd

import edgesim

scenario = {
    "duration": "3 h",
    "warmup": "30 min",
    "period": "15 min",
    "replications": 2,
    "network": {"cells": 3, "sites": "hexagonal", "core": {"cache": "10 MB"}},
    "workload": {"items": 200, "users": 50, "rate": "0.3/s"},
    "groups": {"students": "30%"},
    "events": [{"kind": "wipe", "at": "2 h", "cell": 0}],
    "forecasters": ["last"],
    "forecast": {"interval": "30 min"},
    "policies": ["lru", "ewma"],
}
output_directory = Path("run-results").absolute()
with contextlib.chdir("/"):  # A sweep records the working directory.
    edgesim.run(scenario | {"sweep": {"network.cache": ["5 MB", "20 MB"]}}, out=output_directory)
edgesim.plan(
    scenario | {"policies": ["lru"]}, "network.cache", ["hit_ratio>=0.3"], out="plan-results"
)
trace = pd.DataFrame({"item": np.random.default_rng(0).zipf(1.3, 500)})
edgesim.replay(trace, policies=["lru"], capacities=["10 items"], out="replay.csv")
