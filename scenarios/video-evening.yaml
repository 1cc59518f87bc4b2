version: 1
title: Which caching policy keeps video playing best through the evening peak?
replications: 2
duration: 5 h
period: 30 min
warm_start: true
network:
  cells: 7
  cache: 50 GB
  radio: {rate: 1 Gbit/s}
  backhaul: {rate: 200 Mbit/s}   # less than a cell's demand in the busy hour
workload:
  kind: zipf
  items: 20000
  busy_hour_rate: 2 Gbit/s       # all cells, if every viewer had the highest quality
  daily_profile: evening
  start_time: "18:00"
video:
  ladder: [400 kbit/s, 1 Mbit/s, 2.5 Mbit/s, 5 Mbit/s]
  duration: 8 min
  watch_time: {mean: 40%}
policies:
  - none
  - lru
  - s3fifo
  - {use: lru, prefetch_segments: 1, name: lru+prefetch}
  - {use: ewma, placement: thrifty}
