title: Which policy has the highest hit ratio with no more backhaul than eviction needs?
objective: hit_ratio
version: 1
seed: 1
replications: 3
duration: 10 d
warmup: 7 d       # simulated, not measured; dmtp's meta-learner needs a full week
period: 6 h       # the interval between predictor updates
network:
  cells: 7
  cache: 50 GB    # per cell
  radio: {rate: 1 Gbit/s}
  backhaul: {rate: 100 Mbit/s, delay: 5 ms}
  core: {rate: 10 Gbit/s, delay: 20 ms, cache: 0}
# Videos of ten minutes whose popularity peaks after release and then decays: 160 Mbit/s in all.
workload: {kind: shot-noise, items: 15000, users: 1000, rate: 0.05/s, lifetime: 1 d, size: 400 MB}
policies:         # the first is the baseline; thrifty keeps within an eviction policy's backhaul load
  - lru
  - gdsf          # the eviction policy with the highest hit ratio here
  - {use: deepcachnet, placement: thrifty}
  - {use: federated, placement: thrifty}
  - {use: auto, placement: thrifty}
forecasters:      # each predicts every cell's hourly load
  - last
  - seasonal
  - {use: dmtp, name: dmtp, pooled_steps: 300, search_steps: 20}
