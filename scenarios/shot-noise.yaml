title: How do caching policies compare when popularity peaks after release and then decays?
objective: hit_ratio   # the result column that ranks the policies
version: 1
seed: 1
replications: 3   # for a trace, remove this line and the next
duration: 7 d
warmup: 2 d       # simulated, not measured
period: 1 h       # the interval between predictor updates
network:
  cells: 7
  cache: 0.25%    # per cell; or "50 GB", or "100 items"
  radio: {rate: 200 Mbit/s}
  backhaul: {rate: 1 Gbit/s, delay: 5 ms}
  core: {rate: 10 Gbit/s, delay: 20 ms, cache: 0}
# Videos of 100 MB: 200 Mbit/s in all, on average.
workload: {kind: shot-noise, items: 50000, users: 2000, rate: 0.25/s, lifetime: 6 h, size: 100 MB}
# workload: {kind: zipf, items: 50000, exponent: 0.8, size: 100 MB, offered_rate: 500 Mbit/s}
# workload: {kind: trace, path: requests.csv}
policies:         # the first is the baseline; `edgesim list` shows them all
  - lru
  - s3fifo
  - ewma
  - ideal
  # - auto
  # - deepcachnet
  # - {use: ewma, placement: thrifty, name: ewma-thrifty}
  # - my_predictor.py:MyPredictor
