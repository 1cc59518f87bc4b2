duration: 20 min
replications: 1
network:
  cells: 7
  cache: 50 MB
  backhaul: {rate: 1 Gbit/s, background: 30%}
  neighbours: {rate: 200 Mbit/s}
  cell_groups:
    rural: {cells: [5, 6], cache: 200 MB, backhaul: {rate: 50 Mbit/s, delay: 15 ms}}
  core:
    topology: {generator: tree, nodes: 7}   # or topology: Geant2012.graphml
    cache: 100 MB                           # at every node
    caches: {0: 1 GB}                       # but for these
workload: {items: 2000, rate: 5/s}
policies: [lru, {use: ewma, placement: joint}]
period: 5 min
