# The network and the prices are examples. Replace them with your own, and remove example_prices.
version: 1
title: Caches at the cells, at eight aggregation sites or in the core?
replications: 3
warm_start: true
warmup: 15 min
duration: 1455 min  # One whole day is measured, since transit is billed at its 95th percentile.
period: 15 min
network:
  cells: 125
  cache: 0
  radio: {rate: 400 Mbit/s}
  backhaul: {rate: 150 Mbit/s}
  core:
    rate: 10 Gbit/s
    aggregation_cache: 0
    # Node 0 is the core site, and nodes 1 to 8 are the aggregation sites.
    topology: {generator: star, nodes: 9, rate: 1 Gbit/s}
workload:
  kind: zipf
  items: 200000
  exponent: 0.9
  busy_hour_rate: 4 Gbit/s
  daily_profile: evening
  cell_spread: 0.45
  uncacheable: 20%
video:
  ladder: [1 Mbit/s, 3 Mbit/s, 8 Mbit/s]
  segment: 10 s
  buffer: 30 s
  duration: 10 min
  watch_time: {mean: 4 min}
policies: [lru]
designs:
  Cells: {network.cache: 250 GB}
  Aggregation: {network.core.aggregation_cache: 2 TB}
  Core: {network.core.cache: 8 TB}
  Large core: {network.core.cache: 24 TB}
costs:
  example_prices: true
  currency: EUR
  years: 3
  growth: 30%
  discount_rate: 8%
  transit_per_mbps_month: 1
  storage_per_tb: {cell: 1000, core: 2000}
  site: {cell: 1200, aggregation: 6000, core: 12000}
  site_per_month: {cell: 10, aggregation: 100, core: 250}
  upgrades:
    backhaul: [{rate: 1 Gbit/s, price: 4000}]
    core: [{rate: 10 Gbit/s, price: 8000}]
    origin: [{rate: 100 Gbit/s, price: 25000}]
  energy: {per_kwh: 0.2, site_watts: {cell: 25, aggregation: 150, core: 400}, watts_per_tb: 2}
