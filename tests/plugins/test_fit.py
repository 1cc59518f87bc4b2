"""`Predictor.fit`, and the spans that it and the warm-up cover."""

import datetime

import pandas as pd
import pytest

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.common.errors import ErrorCode
from tests.support.helpers import create_requests, expect_input_error, find_diagnostics, run_trace

TRACE = create_requests("AABACDAA", time=[0, 5, 12, 25, 31, 38, 41, 55], device="tv")
DATED_TRACE = create_requests("ABAB", time=pd.date_range("2024-03-01 18:00", periods=4, freq="6h"))


def create_recorder(calls, skips_empty_periods=False):
    class Recorder(edgesim.Predictor):
        def fit(self, history):
            calls.append(("fit", history))

        def observe(self, period):
            calls.append(("observe", period.index))
            self.totals = period.totals

        def predict(self):
            calls.append(("predict", None))
            return self.totals

    Recorder.skips_empty_periods = skips_empty_periods
    return Recorder


@pytest.mark.parametrize("keys", [{"warmup": "35 s"}, {"warmup": "50 s", "training": "30 s"}])
def test_fit_receives_the_training_span_before_any_other_call(keys):
    calls = []
    run_trace(TRACE, [create_recorder(calls)], period="10 s", **keys)
    (name, history), *later_calls = calls
    assert (name, history.start, history.end, len(history)) == ("fit", 0, 30, 4)
    assert history.catalogue.ids.tolist() == ["A", "B"]
    assert history.totals.tolist() == [3, 1]
    assert history.requests[["time", "device"]].to_numpy().tolist()[-1] == [25, "tv"]
    assert [len(period.catalogue) for period in history.periods] == [1, 2, 2]
    observed = [("observe", index) for index in range(5)]
    predicted = ("predict", None)
    assert later_calls == [*observed[:3], predicted, observed[3], predicted, observed[4], predicted]


def test_skipping_empty_periods_does_not_postpone_fit():
    calls = []
    trace = create_requests("AAA", time=[0, 95, 200])
    run_trace(trace, [create_recorder(calls, True)], period="10 s", warmup="60 s")
    assert (calls[0][1].end, len(calls[0][1])) == (60, 1)


def test_fit_without_a_warmup_receives_the_first_period_and_is_reported():
    calls = []
    results = run_trace(TRACE, [create_recorder(calls)], period="10 s")
    assert calls[0][1].end == 10
    assert find_diagnostics(results, DiagnosticCode.FIT_AFTER_WARMUP)


def test_method_named_fit_with_other_parameters_is_not_the_hook():
    class SelfFitting(edgesim.Predictor):
        def fit(self, totals):
            self.totals = totals + 1

        def observe(self, period):
            self.fit(period.totals)

        def predict(self):
            return self.totals

    results = run_trace(TRACE, [SelfFitting], period="10 s", warmup="30 s")
    assert results.status.item() == "ok"
    assert find_diagnostics(results, DiagnosticCode.FIT_NOT_CALLED)


@pytest.mark.parametrize(
    "date", ["2024-03-02 06:00", "2024-03-02T07:00:00+01:00", datetime.datetime(2024, 3, 2, 6)]
)
def test_warmup_ends_at_a_date(date):
    for results in (
        run_trace(DATED_TRACE, warmup=date),
        edgesim.replay(DATED_TRACE, "lru", "2 items", warmup=date),
    ):
        assert results[["requests", "hit_ratio"]].to_numpy().tolist() == [[2, 1]]


def test_saved_sweep_keeps_a_dated_warmup():
    DATED_TRACE.to_csv("trace.csv", index=False)
    keys = {"warmup": datetime.date(2024, 3, 2), "sweep": {"workload.from": ["0 h", "6 h"]}}
    results = run_trace("trace.csv", **keys)
    results.save("out")
    assert edgesim.run("out/scenario.yaml").requests.tolist() == results.requests.tolist() == [3, 3]


@pytest.mark.parametrize(
    ("trace", "keys"),
    [
        (TRACE, {"warmup": "2024-03-02"}),
        (DATED_TRACE, {"warmup": "2024-02-02"}),
        (DATED_TRACE, {"warmup": "2024-04-02"}),
        (DATED_TRACE, {"training": "2024-03-02", "warmup": "1 h"}),
    ],
)
def test_span_outside_the_trace_or_the_warmup_is_rejected(trace, keys):
    with expect_input_error(ErrorCode.CONFLICTING_SETTINGS, key=next(iter(keys))):
        run_trace(trace, **keys)
