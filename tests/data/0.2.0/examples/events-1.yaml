duration: 1 h
period: 5 min
replications: 1
workload: {items: 2000, rate: 2/s}
events:
  - {kind: backhaul, at: 10 min, for: 5 min, cell: 0, rate: 10 Mbit/s}
  - {kind: outage, at: 20 min, for: 5 min, cell: [1, 2]}
  - {kind: resize, at: 30 min, cache: 1%}
  - {kind: wipe, at: 40 min}
policies: [lru, ewma]
