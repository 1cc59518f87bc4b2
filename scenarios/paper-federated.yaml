# Federated popularity prediction (Qi and Yang): the hit ratio against centralised learning's.
#   edgesim run paper-federated --out results
#   edgesim report results --metric hit_ratio
version: 1
title: Does federated prediction reach the hit ratio of centralised learning, at each cache size?
objective: hit_ratio
replications: 3
duration: 4 d
warmup: 2 d
period: 6 h
network: {cells: 1}
workload: {kind: preference, items: 3000, users: 300, rate: 0.1/s, size: 100 MB}
policies: [centralized, federated, lru, ideal]
sweep:
  network.cache: [1%, 2%, 5%, 10%, 20%]
