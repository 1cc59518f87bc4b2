# Needs MovieLens latest-small: put its directory in the working directory or in EDGESIM_DATA,
# or use --set workload.path=DIRECTORY.
title: Does prediction outperform LRU on real film ratings, at the same backhaul load?
version: 1
replications: 1   # the predictors are randomised, so their intervals need 3 or more
warmup: 1460 d
period: 7 d
network:
  cells: 7
  cache: 200 items
workload: {kind: movielens, path: movielens-small, size: 1 MB}
policies:
  - lru
  - gdsf
  - s3fifo   # the eviction policy with the highest hit ratio here
  - {use: deepcachnet, placement: thrifty}
  - {use: federated, placement: thrifty}
  - {use: auto, placement: thrifty}
