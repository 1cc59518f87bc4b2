import edgesim

study = {"duration": "1 h", "workload": {"items": 1000, "rate": "2/s"}, "policies": ["lru"]}
plan = edgesim.plan(study, "network.cache", ["hit_ratio>=0.3"], set={"replications": 2})
print(plan[["policy", "answer", "low", "high", "hit_ratio", "backhaul_load"]])
