"""Use it with `policies: [lru, THIS_FILE:MyAgent]`, or run this file to play an episode."""

from typing import Any

import edgesim


class MyAgent(edgesim.Agent):
    def __init__(self, loyalty: float = 1.0) -> None:
        # In a scenario: {use: THIS_FILE:MyAgent, loyalty: 2}
        self.loyalty = loyalty

    def act(self, observation: dict[str, Any]) -> Any:
        # A score for each cell and column. Each cell caches its highest-scoring items.
        return observation["recent"] * (1 + self.loyalty * observation["cached"])


if __name__ == "__main__":
    env, agent = edgesim.make_env("shot-noise"), MyAgent()
    observation, info = env.reset(seed=0)
    while "status" not in info:
        observation, reward, terminated, truncated, info = env.step(agent.act(observation))
    print(info.get("figures") or info["message"])
