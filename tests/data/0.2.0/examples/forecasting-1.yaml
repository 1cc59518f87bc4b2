duration: 3 d
warmup: 1 d
replications: 2
network: {cells: 3, cache: 100 MB}
workload: {kind: shot-noise, items: 5000, rate: 0.1/s, opens: {2: 1 d}}
forecasters: [last, auto]
forecast: {interval: 1 h}
policies:
  - ewma
  - {use: ewma, forecaster: auto}
