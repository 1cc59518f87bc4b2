import edgesim
from edgesim.predictors.ewma import Ewma

small = {"duration": "1 h", "period": "5 min", "workload": {"items": 300, "rate": "1/s"}}
ewma = Ewma()
env = edgesim.make_env(small, skips_empty_periods=ewma.skips_empty_periods)
_, info = env.reset(seed=0)
ewma.context = env.context
ewma.start()
while "status" not in info:
    ewma.observe(env.period)
    *_, info = env.step(ewma.predict())

own = edgesim.run(small, set={"policies": ["ewma"], "replications": 1})
assert info["figures"]["hit_ratio"] == own.hit_ratio.item()
