version: 1
title: Can a load forecast move prefetching out of the evening peak without losing hits?
objective: backhaul_peak_bps
replications: 2
duration: 7 d
warmup: 3 d       # auto needs two days of history for its first fit
period: 1 h
network:
  cells: 7
  cache: 200 GB
  radio: {rate: 1 Gbit/s}
  backhaul: {rate: 300 Mbit/s}
# 1.6 Gbit/s in all, on average.
workload: {kind: shot-noise, items: 42000, rate: 2/s, lifetime: 2 d, size: 100 MB}
forecast: {interval: 1 h}
forecasters: [last, seasonal, auto]
policies:
  - ewma
  - {use: ewma, forecaster: auto, name: ewma+auto}
  - {use: ewma, forecaster: last, name: ewma+last}
  - {use: ewma, placement: thrifty, name: thrifty}
