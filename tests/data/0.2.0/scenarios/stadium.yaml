# What if the stadium fills, and everyone there wants the same clip?
version: 1
replications: 3
duration: 10 h
warmup: 4 h
period: 5 min
network:
  cells: 19
  cache: 2 GB
  radio: {model: umi}
  backhaul: {rate: 100 Mbit/s}
  cell_groups:
    stadium: {near: 0, within: 500 m}   # the centre, and the six cells around it
workload: {kind: zipf, items: 50000, users: 20000, rate: 20/s}
events:
  - {kind: surge, at: 6 h, for: 2 h, cell: stadium, rate: 90/s, visitors: 40000}
  - {kind: flash-crowd, at: 7 h, for: 30 min, cell: stadium, rate: 100/s, half_life: 5 min}
policies: [lru, wtinylfu, ewma]
