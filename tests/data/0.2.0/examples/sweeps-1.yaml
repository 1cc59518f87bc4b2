duration: 2 h
replications: 2
workload: {kind: zipf, items: 5000, rate: 2/s}
policies:
  - lru
  - {use: ewma, name: slow}
sweep:
  network.cache: [1%, 5%]
  policies.slow.half_life: [1 h, 1 d]
