duration: 1 h
replications: 1
period: 5 min
workload: {items: 2000, rate: 2/s}
policies:
  - lru
  - auto
  - {use: auto, budget: 1.2, name: generous}
