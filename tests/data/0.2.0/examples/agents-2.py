import gymnasium

small = {"duration": "1 h", "period": "5 min", "workload": {"items": 300, "rate": "1/s"}}
envs = gymnasium.make_vec("edgesim.agents.env:EdgeCache-v0", 2, scenario=small)
observations, infos = envs.reset(seed=100)
observations, rewards, *_ = envs.step(observations["recent"])
