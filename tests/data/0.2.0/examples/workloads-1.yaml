duration: 20 min
replications: 1
workload: {items: 1000, users: 500, rate: 5/s}
groups:
  students: {share: 30%, activity: 3, tastes: own, movement: waypoint}
  residents: {}
policies: [lru]
