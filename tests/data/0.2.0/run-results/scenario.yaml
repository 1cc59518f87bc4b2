version: 1
seed: 1
replications: 2
duration: 3 h
warmup: 30 min
period: 15 min
network:
  cells: 3
  sites:
    path: null
    spacing: 500.0 m
    radius: null
    reach: null
  cache: 5 MB
  radio:
    rate: 200 Mbit/s
    delay: 0 s
  backhaul:
    rate: 1 Gbit/s
    delay: 5 ms
    background: 0%
  core:
    rate: 10 Gbit/s
    delay: 20 ms
    background: 0%
    cache: 10 MB
    caches: {}
    topology: null
    policy:
      use: lru
  neighbours: null
  cell_groups: {}
  copies: everywhere
  max_backlog: 10 min
workload:
  kind: zipf
  size: 1 MB
  bitrate: 5 Mbit/s
  scale: 1
  items: 200
  rate: 0.3/s
  users: 50
  size_spread: 0
  load: null
  opens: {}
  exponent: 0.8
movement: null
groups:
  students:
    share: 0.3
    column: null
    values: null
    movement: null
    activity: 1
    tastes: shared
events:
- kind: wipe
  at: 2 h
  for: null
  cell:
  - '0'
  node: null
forecast:
  interval: 30 min
  refresh: 6 h
  pretrain: null
policies:
- name: lru
  use: lru
- name: ewma
  use: ewma
  placement:
    use: top
forecasters:
- name: last
  use: last
processes: []
sweep:
  network.cache:
  - 5 MB
  - 20 MB
provenance:
  results_version: 1
  simulated_s: 10800.0
  versions:
    edgesim: 0.2.0
    python: 3.15.1
    numpy: 2.5.5
    numba: 0.68.1
    simpy: 4.1.2
    scipy: 1.18.1
    pandas: 3.1.2
    pyarrow: 27.0.0
    torch: 2.16.0
  sha256: {}
  sweep_folders:
  - /
  notes:
  - 'Users by group: students 15; others 35.'
  forecast_problems: {}
