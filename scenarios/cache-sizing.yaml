# To find the smallest cache that meets a target:
#   edgesim plan cache-sizing --target 'hit_ratio>=0.4' --target 'backhaul_load<=0.6'
version: 1
title: How much cache does each policy need, today and once demand has doubled?
objective: hit_ratio
replications: 3
duration: 2 d
warmup: 1 d
period: 3 h
network:
  cells: 4
  cache: 100 GB
  radio: {rate: 1 Gbit/s}
  backhaul: {rate: 1 Gbit/s}
# 320 Mbit/s in all, on average.
workload: {kind: shot-noise, items: 5000, users: 1000, rate: 0.4/s, lifetime: 2 d, size: 100 MB}
policies:
  - lru
  - s3fifo
  - ewma
sweep:
  network.cache: [12.5 GB, 25 GB, 50 GB, 100 GB, 200 GB]
  workload.scale: [1, 2]
