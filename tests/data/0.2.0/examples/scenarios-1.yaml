seed: 1
replications: 3
duration: 12 h
warmup: 2 h
period: 1 h
network:
  cells: 7
  cache: 2 GB
  backhaul: {rate: 1 Gbit/s, delay: 5 ms}
  core: {cache: 20 GB}
workload: {kind: zipf, items: 50000, exponent: 0.8, rate: 5/s, size: 1 MB}
policies:
  - lru
  - {use: ewma, name: slow, half_life: 30 d}
