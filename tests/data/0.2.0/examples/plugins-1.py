import edgesim


class LastPeriod(edgesim.Predictor):
    def observe(self, period):
        self.counts = period.counts

    def predict(self):
        return self.counts


runs = edgesim.run({"duration": "3 h", "replications": 1, "policies": ["lru", LastPeriod]})
assert (runs.status == "ok").all()
