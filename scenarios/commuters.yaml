version: 1
title: Should each cell learn its own demand, when commuters with different preferences travel to the centre?
objective: hit_ratio
replications: 3
duration: 4 d
warmup: 1 d
period: 1 h
network:
  cells: 19
  cache: 12.5 GB
  radio: {model: uma}
  backhaul: {rate: 500 Mbit/s}
  cell_groups:
    centre: {cells: [0, 1, 2]}
workload: {kind: zipf, items: 20000, users: 10000, size: 25 MB, offered_rate: 800 Mbit/s}
groups:
  commuters: {share: 50%, tastes: own, movement: {model: commute, work: centre}}
  residents: {}
policies:
  - lru
  - wtinylfu
  - {use: ewma, name: pooled}
  - {use: ewma, name: by-cell, pooling: 0.3}
