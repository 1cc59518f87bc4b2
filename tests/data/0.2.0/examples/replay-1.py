import numpy as np
import pandas as pd

import edgesim

shares = edgesim.zipf_popularity(10_000, 0.8)
trace = pd.DataFrame({"item": np.random.default_rng(1).choice(10_000, 500_000, p=shares)})
runs = edgesim.replay(trace, policies=["lru", "s3fifo"], capacities=["1000 items"], warmup=50_000)

assert abs(runs.hit_ratio[0] - edgesim.che_hit_ratio(shares, 1000)) < 0.005
assert runs.hit_ratio.max() < edgesim.static_hit_ratio(shares, 1000)
print(runs.statistics)
runs.save_curve("curve.png")
