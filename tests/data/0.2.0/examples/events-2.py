import edgesim


def storms(network: edgesim.Network):
    while True:
        yield network.wait(network.rng.exponential(600))
        failure = network.rng.choice(network.stations).backhaul.fail()
        yield network.wait("1 min")
        failure.undo()


runs = edgesim.run(
    {"duration": "1 h", "workload": {"rate": "2/s"}, "policies": ["lru"], "processes": [storms]}
)
print(runs[["hit_ratio", "backhaul_load", "failed_ratio"]])
