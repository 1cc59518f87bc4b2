# Does prediction beat LRU on real film ratings? Needs MovieLens latest-small.
# Put its folder here or in the folder that EDGESIM_DATA names, or use --set workload.path=FOLDER.
version: 1
warmup: 1460 d
period: 7 d
network:
  cells: 7
  cache: 200 items
workload: {kind: movielens, path: movielens-small, size: 1 MB}
policies: [lru, ewma, oracle]
