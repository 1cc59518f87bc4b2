version: 1
title: Do users' and items' features help to cache items with few requests so far?
objective: hit_ratio
replications: 2
duration: 60 h
warmup: 30 h
period: 2 h
network: {cells: 7, cache: 12.5 GB}
# 200 Mbit/s in all, on average.
workload: {kind: shot-noise, items: 27000, size: 100 MB}
policies: [ewma, cf, deepcachnet, ctr, ideal]
