duration: 20 min
replications: 1
network:
  cells: 7                 # or sites: masts.csv
  radio: {model: umi}
movement: {model: waypoint, speed: [3 km/h, 50 km/h]}
workload: {items: 1000, users: 500, rate: 5/s}
policies: [lru]
