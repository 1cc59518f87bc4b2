# Key-Value Memory (ICME Workshops 2019): four encodings of dense features in a click-through model.
#   edgesim run paper-dense-features --out results
#   edgesim report results --metric ndcg@100 --metric hit_ratio
version: 1
title: Does Key-Value Memory rank items better than other encodings of dense features?
objective: ndcg@100
metrics: [ndcg@100]
replications: 3
duration: 36 h
warmup: 18 h
period: 2 h
network: {cells: 4, cache: 12.5 GB}
workload: {kind: shot-noise, items: 20000, rate: 0.2/s, size: 100 MB}
policies:
  - {use: ctr, dense: concat, name: concat}
  - {use: ctr, dense: bucket, name: bucket}
  - {use: ctr, dense: scaled, name: scaled}
  - {use: ctr, dense: memory, name: memory}
  - cf   # no features
