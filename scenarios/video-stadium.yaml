version: 1
title: Can a cache keep a live stream playing when a full stadium watches it?
replications: 2
duration: 90 min
warmup: 20 min
period: 2 min
network:
  cells: 19
  cache: 2 GB
  radio: {rate: 1 Gbit/s}
  backhaul: {rate: 200 Mbit/s}
  cell_groups:
    stadium: {near: 0, within: 500 m}   # the centre, and the six cells around it
workload: {kind: zipf, items: 30, users: 20000, rate: 1/s}   # 30 channels
video:
  live: true
  segment: 2 s
  duration: 20 min
  watch_time: {mean: 3 min}
  stall_timeout: 20 s
events:   # about 3,600 concurrent viewers of one new stream
  - {kind: flash-crowd, at: 40 min, for: 20 min, cell: stadium, rate: 20/s}
policies: [none, lru, wtinylfu]
