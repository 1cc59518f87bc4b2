version: 1
title: What do caches still serve when a backhaul fails, and how soon do they recover from a wipe?
objective: failed_ratio
replications: 3
duration: 16 h
warmup: 6 h
period: 10 min
network:
  cells: 7
  cache: 40 GB
  radio: {rate: 1 Gbit/s}
  neighbours: {rate: 1 Gbit/s}
  core:
    topology: {generator: ring, nodes: 4}
workload: {kind: zipf, items: 50000, size: 20 MB, offered_rate: 1.6 Gbit/s}
events:
  - {kind: backhaul, at: 7 h, for: 2 h, cell: [0, 1]}
  - {kind: link, at: 10 h, for: 1 h, between: [0, 1]}   # traffic is rerouted around the ring
  - {kind: wipe, at: 12 h}
policies:
  - lru
  - wtinylfu
  - ewma
  - {use: ewma, placement: joint, name: ewma-joint}
