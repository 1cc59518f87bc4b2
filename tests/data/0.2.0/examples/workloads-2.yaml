duration: 20 min
replications: 1
workload: {items: 1000, users: 500, rate: 5/s}
events:
  - {kind: surge, at: 5 min, for: 10 min, near: 3, within: 500 m, factor: 4}
  - {kind: flash-crowd, at: 10 min, rate: 10/s, half_life: 2 min, size: 2 MB}
policies: [lru]
