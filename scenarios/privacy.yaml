version: 1
title: What does keeping request histories on the devices cost in hit ratio and traffic?
replications: 3
duration: 5 d
warmup: 2 d
period: 6 h
network: {cells: 3, cache: 2%}
workload: {kind: preference, items: 5000, users: 3000, size: 50 MB, offered_rate: 200 Mbit/s}
policies:
  - lru
  - centralized
  - federated
  - {use: federated, participation: 0.1, name: one-in-ten}
  # - {use: federated, noise: 1, name: noisy}   # needs the privacy extra
