# DMTP (Zhang and others, 2021): the error of hourly load forecasts, with the baselines of the paper.
#   edgesim run paper-dmtp --out results
#   edgesim report results --metric nrmse_mean
version: 1
title: Does DMTP forecast a cell's hourly load better than ARIMA, regression, SVR and LSTMs?
replications: 3
duration: 12 d
warmup: 7 d       # dmtp's meta-features need a full week
period: 6 h
network: {cells: 6, cache: 1%}
workload: {kind: shot-noise, items: 20000, rate: 0.5/s, lifetime: 1 d, size: 100 MB}
policies: [lru]   # the load does not depend on the policy
forecast: {interval: 1 h}
forecasters:
  - arima
  - linear
  - svr
  - {use: lstm, window: 12, name: lstm-12}
  - {use: lstm, window: 24, name: lstm-24}
  - {use: dmtp, name: dmtp, pooled_steps: 1000, search_steps: 50}
