# How much cache does each policy need, today and once demand has doubled?
# For the least that meets a target:
#   edgesim plan cache-sizing --target 'hit_ratio>=0.4' --target 'backhaul_load<=0.6'
version: 1
replications: 3
duration: 2 d
warmup: 1 d
period: 3 h
network:
  cells: 4
  cache: 1 GB
  backhaul: {rate: 100 Mbit/s}
workload: {kind: shot-noise, items: 5000, users: 1000, rate: 0.4/s, lifetime: 2 d, size: 1 MB}
policies:
  - lru
  - s3fifo
  - ewma
sweep:
  network.cache: [125 MB, 250 MB, 500 MB, 1 GB, 2 GB]
  workload.scale: [1, 2]
