import numpy as np

import edgesim

scenario = {
    "duration": "3 d",
    "warmup": "12 h",
    "replications": 5,
    "network": {"cells": 3, "cache": "20 items"},
    "workload": {"kind": "shot-noise", "items": 500, "users": 300, "rate": "0.05/s"},
}


class Linear(edgesim.Agent):
    def __init__(self, weights):
        self.weights = weights

    def act(self, observation):
        own = [observation["demand"], observation["recent"]]
        signals = [*own, *(signal.mean(axis=0) for signal in own)]
        *weights, loyalty = np.exp(self.weights)
        wanted = sum(w * signal for w, signal in zip(weights, signals))
        return wanted * loyalty ** observation["cached"]


def earned(agent, seed):
    observation, info = env.reset(seed=seed)
    total = 0
    while "status" not in info:
        observation, reward, _, _, info = env.step(agent.act(observation))
        total += reward
    return total


env = edgesim.make_env(scenario, columns=500)
rng, weights = np.random.default_rng(0), np.zeros(5)
for seed in range(100, 130):  # Not 0 to 4, which are scored below.
    nudge = rng.normal(0, 0.4, 5)
    weights = max(weights + nudge, weights - nudge, key=lambda w: earned(Linear(w), seed))

runs = edgesim.run(scenario, set={"policies": ["lru", "ewma", Linear(weights)]})
