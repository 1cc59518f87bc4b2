version: 1
seed: 1
replications: 2
duration: 5 h
warmup: 1 h
period: 1 h
network:
  cells: 2
  cache: 150 items
  radio:
    rate: 200 Mbit/s
    delay: 0 s
  backhaul:
    rate: 1 Gbit/s
    delay: 5 ms
  core:
    rate: 10 Gbit/s
    delay: 20 ms
    cache: 0 B
    policy:
      use: lru
  copies: everywhere
  max_backlog: 10 min
workload:
  kind: zipf
  size: 1 MB
  bitrate: 5 Mbit/s
  items: 300
  rate: 0.016666666666666666/s
  users: 100000
  size_spread: 0
  load: null
  opens: {}
  exponent: 0.8
forecast:
  interval: 1 h
  refresh: 6 h
  pretrain: null
policies:
- name: '007'
  use: lru
- name: =x
  use: ewma
  placement:
    use: top
- name: NA
  use: oracle
  placement:
    use: top
forecasters:
- name: last
  use: last
provenance:
  results_version: 1
  simulated_s: 18000.0
  versions:
    edgesim: 0.1.0
    python: 3.15.1
    numpy: 2.5.5
    numba: 0.68.1
    simpy: 4.1.2
    scipy: 1.18.1
    pandas: 3.1.2
    pyarrow: 27.0.0
    torch: 2.16.0
  sha256: {}
