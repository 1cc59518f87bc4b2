# Do users' and items' features help to cache what has hardly been asked for yet?
version: 1
replications: 2
duration: 60 h
warmup: 30 h
period: 2 h
network: {cells: 7, cache: 125 MB}
workload: {kind: shot-noise, items: 27000}
policies: [ewma, cf, deepcachnet, ctr, ideal]
