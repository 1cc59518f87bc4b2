"""Writes this directory's files. It was run with edgesim 0.2.0, which saves format version 1."""

import numpy as np
import pandas as pd

import edgesim

rng = np.random.default_rng(0)
item_numbers = np.arange(600) // 10 + rng.integers(6, size=600)
trace = pd.DataFrame(
    {
        "time": np.arange(600),
        "user": [f"203.0.113.{number}" for number in rng.integers(5, size=600)],
        "item": [f"/video?token=secret{number}" for number in item_numbers],
    }
)
trace[:300].to_csv("first.csv", index=False)
trace[300:].to_csv("second.csv", index=False)
items = pd.DataFrame({"item": trace["item"].unique()})
items["owner"] = rng.choice(["alice", "carol"], len(items))
items["length"] = rng.integers(100, size=len(items))
items.to_csv("items.csv", index=False)

workload = {"kind": "trace", "path": ["first.csv", "second.csv"], "items": "items.csv"}
scenario = {"period": "20 s", "network": {"cells": 1, "cache": "3 items"}, "workload": workload}
policy = {"use": "ctr", "factors": 1}
edgesim.run(scenario | {"policies": [policy | {"save": "ctr.safetensors"}]})
results = edgesim.run(scenario | {"policies": [policy, policy | {"load": "ctr.safetensors"}]})
print(results[["hit_ratio", "popularity_error"]].to_numpy().tolist())
