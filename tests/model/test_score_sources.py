"""The selection of a score source, and the order in which it calls its predictor."""

import edgesim
from edgesim.model.prefetch.score_sources import SCORE_SOURCES
from edgesim.plugins.api.base import PredictorBase
from tests.support.helpers import create_requests, run_trace


def test_every_predictor_base_class_has_a_score_source():
    assert SCORE_SOURCES.keys() == {*PredictorBase.__subclasses__(), edgesim.RequestPredictor}


def test_predictor_observes_every_period_but_the_last():
    calls = []

    class Recorder(edgesim.Predictor):
        def observe(self, period):
            calls.append((period.index, len(period)))
            self.totals = period.totals

        def predict(self):
            calls.append("predict")
            return self.totals

    run_trace(create_requests("ABABA"), [Recorder], period="2 s")
    assert calls == [(0, 2), "predict", (1, 2), "predict"]


def test_oracle_foresees_every_period():
    calls = []

    class Recorder(edgesim.Oracle):
        def foresee(self, period):
            calls.append((period.index, len(period)))
            return period.totals

    results = run_trace(create_requests("ABABA"), [Recorder], period="2 s")
    assert calls == [(0, 2), (1, 2), (2, 1)]
    assert results.popularity_error.item() == 0
