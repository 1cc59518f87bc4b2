import numpy as np

import edgesim


class Phones(edgesim.Clients):
    def update(self, cohort, broadcast):
        return {"counts": cohort.counts}  # A row per device.


class LastSum(edgesim.Server):
    def aggregate(self, index, sizes, own, everyone):
        self.expected = own.arrays["counts"].clip(0) if own else np.zeros(len(sizes))

    def predict(self):
        return self.expected


class Counting(edgesim.Federated):
    def clients(self):
        return Phones()

    def server(self, cell):
        return LastSum()


policies = ["lru", {"use": Counting, "participation": 0.5}]
runs = edgesim.run({"duration": "4 h", "workload": "preference", "policies": policies})
assert (runs.status == "ok").all()
