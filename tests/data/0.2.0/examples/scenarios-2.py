import edgesim

runs = edgesim.run(
    {"duration": "6 h", "workload": {"rate": "5/s"}, "policies": ["lru", "ewma"]},
    set={"network.cache": "1%"},
)
print(runs.groupby("policy")[["hit_ratio", "backhaul_load"]].mean())
runs.save("results")
