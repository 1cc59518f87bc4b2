# DeepCachNet (Rathore and others, 2019): satisfaction and backhaul offloading against storage.
#   edgesim run paper-deepcachnet --out results
#   edgesim report results --metric satisfaction --metric byte_hit_ratio
version: 1
title: How much satisfaction do DeepCachNet's features add to collaborative filtering, by storage?
objective: satisfaction
replications: 3
duration: 36 h
warmup: 18 h
period: 2 h
network:
  cells: 4
  backhaul: {rate: 4 Mbit/s}   # too slow for most misses to arrive at their bit rate
workload: {kind: shot-noise, items: 20000, rate: 0.2/s}
policies: [cf, deepcachnet, lru, ideal]
sweep:
  network.cache: [50 MB, 150 MB, 450 MB, 1350 MB]
