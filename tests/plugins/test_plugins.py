"""User-defined plug-ins: loading, conformance and failures."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import edgesim
from edgesim.cli.templates.eviction import MyEviction
from edgesim.common.errors import ErrorCode
from edgesim.plugins.registry import BUILT_IN_POLICIES
from tests.support.helpers import (
    SMALL_ZIPF_SCENARIO,
    collect_periods,
    create_requests,
    create_trace_scenario,
    expect_input_error,
    get_metrics,
    invoke_cli,
    run_trace,
    write_file,
)

LAST_PERIOD_SOURCE = """
import edgesim

class LastPeriod(edgesim.Predictor):
    def observe(self, period):
        self.counts = period.counts

    def predict(self):
        return self.counts
"""


def run_policy(policy, **options):
    return edgesim.run(SMALL_ZIPF_SCENARIO | {"policies": [policy]}, **options)


def get_failure_message(policy):
    with pytest.warns(UserWarning, match="failed"):
        results = edgesim.run(SMALL_ZIPF_SCENARIO | {"policies": [policy, "lru"]})
    assert results.status.tolist() == ["failed", "failed", "ok", "ok"]
    assert results.hit_ratio.isna().tolist() == [True, True, False, False]
    return results.message[0]


@pytest.mark.parametrize("use", ["predictors.py:LastPeriod", "own_module:LastPeriod"])
@pytest.mark.parametrize("jobs", [1, 2])
def test_predictor_from_a_user_file_matches_the_built_in(use, jobs):
    write_file("predictors.py", LAST_PERIOD_SOURCE)
    write_file("own_module.py", LAST_PERIOD_SOURCE)
    built_in = run_policy({"use": "last", "pooling": "cell", "name": "LastPeriod"})
    assert get_metrics(run_policy(use, jobs=jobs)).equals(get_metrics(built_in))


def test_trace_results_do_not_depend_on_jobs():
    rng = np.random.default_rng(0)
    trace = create_requests(rng.zipf(1.3, 300_000) % 999, user=rng.integers(50, size=300_000))
    scenario = create_trace_scenario(trace, ["lru", "ewma", MyEviction], "50 items")
    assert get_metrics(edgesim.run(scenario, jobs=2)).equals(get_metrics(edgesim.run(scenario)))


def test_entry_point_is_resolved_and_listed(monkeypatch, tmp_path):
    write_file("site/offered.py", LAST_PERIOD_SOURCE)
    write_file(
        "site/offer-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: offer\nVersion: 1\n"
    )
    write_file(
        "site/offer-1.dist-info/entry_points.txt", "[edgesim.plugins]\nmine = offered:LastPeriod\n"
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert run_policy("mine").status.eq("ok").all()
    assert "mine" in invoke_cli("list").output
    assert "offered:LastPeriod" in invoke_cli("list", "mine").output


def test_every_run_has_a_new_instance():
    body = "        assert self.seen == list(range(period.index))\n        self.seen.append(period.index)\n"
    source = LAST_PERIOD_SOURCE.replace(
        "    def observe(self, period):\n", "    seen = []\n    def observe(self, period):\n" + body
    )
    write_file("stateful.py", source)
    assert run_policy("stateful.py:LastPeriod").status.eq("ok").all()

    namespace = {}
    exec(source, namespace)  # noqa: S102
    instance = namespace["LastPeriod"]()
    instance.seen = []
    assert run_policy(instance).status.eq("ok").all()
    assert instance.seen == []


class StubPredictor(edgesim.Predictor):
    def __init__(self, return_value):
        self.return_value = return_value

    def observe(self, period):
        self.period = period

    def predict(self):
        return self.return_value(self.period) if self.period.index == 2 else self.period.totals


@pytest.mark.parametrize(
    ("return_value", "expected_text"),
    [
        (lambda period: period.totals * np.nan, "NaN"),
        (lambda period: period.counts * np.nan, "NaN"),
        (lambda period: period.totals + np.inf, "inf"),
        (lambda period: period.totals - 1, "negative"),
        (lambda period: period.totals[:-1], "(299,)"),
        (lambda period: period.counts.T, "(300, 3)"),
        (lambda _: 1.0, "()"),
        (lambda _: None, "None"),
        (lambda _: {1: 2}, "array"),
        (lambda period: pd.Series(period.totals).sort_values(), "label"),
        (lambda _: 1 / 0, "ZeroDivisionError: division by zero (test_plugins.py, line"),
        (lambda _: exit(), "SystemExit"),
    ],
)
def test_invalid_prediction_is_reported_with_its_period(return_value, expected_text):
    message = get_failure_message({"use": StubPredictor, "return_value": return_value})
    assert message.startswith("StubPredictor.predict ")
    assert "period 3" in message
    assert expected_text in message


@pytest.mark.parametrize(
    "return_value",
    [
        lambda period: period.totals.tolist(),
        lambda period: period.totals.astype(np.int16)[None],
        lambda period: pd.Series(period.totals),
        lambda period: sparse.coo_array(period.totals),
        lambda period: sparse.csr_matrix(period.counts).sum(axis=0),
        lambda period: np.asfortranarray(np.tile(period.totals, (3, 1))),
    ],
)
def test_prediction_can_be_any_array_type(return_value):
    results = run_policy({"use": StubPredictor, "return_value": return_value})
    assert results.periods.hits.equals(run_policy("last").periods.hits)


class StubPlacement(edgesim.Placement):
    def __init__(self, return_value):
        self.return_value = return_value

    def plan(self, _outlook):
        return self.return_value


@pytest.mark.parametrize(
    ("return_value", "expected_text"),
    [
        ([1], "edgesim.Plan"),
        (edgesim.Plan([300]), "catalogue"),
        (edgesim.Plan([-1]), "catalogue"),
        (edgesim.Plan([1, 1]), "twice|duplicate"),
        (edgesim.Plan([0.5]), "item (numbers|indices)|integer"),
        (edgesim.Plan(range(21)), "cache holds|capacity"),
        (edgesim.Plan([], True, np.nan), "newcomer_requests"),
    ],
)
def test_invalid_plan_is_reported(return_value, expected_text):
    message = get_failure_message(
        {"use": "last", "placement": {"use": StubPlacement, "return_value": return_value}}
    )
    assert message.startswith("StubPlacement.plan ")
    assert re.search(expected_text, message)


def test_outlook_describes_the_cell():
    observations = []

    class OutlookRecorder(edgesim.Placement):
        needs_shadow_lru = True

        def plan(self, outlook):
            arrays = outlook.best, outlook.cached, outlook.expected([0, 1]), outlook.holds([0, 1])
            observations.append([*(array.tolist() for array in arrays), outlook.usage.lru_bytes])
            return edgesim.Plan([])

    trace = create_requests("AABA", time=[0, 1, 2, 10], size=[5, 5, 7, 5])
    run_trace(trace, [{"use": "last", "placement": OutlookRecorder}], "1 item", period="10 s")
    assert observations == [[[0], [1], [2, 1], [False, True], 12]]


@pytest.mark.parametrize(
    ("method", "body", "expected_text"),
    [
        ("evict", lambda _: 10**6, "1000000"),
        ("evict", lambda _: None, "None"),
        ("hit", lambda _, item: {}[item], "KeyError"),
        ("start", lambda _: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_eviction_policy_error_is_reported(method, body, expected_text):
    message = get_failure_message(type("Broken", (MyEviction,), {method: body}))
    assert f"Broken.{method}" in message
    assert expected_text in message
    assert "period 0" in message


def test_eviction_policy_can_reject_items_by_time_and_size():
    class DelayedAdmission(MyEviction):
        def admit(self, _item, size):
            return self.now >= 2 and size == 10**6

    assert run_trace(create_requests("AAAAA"), [DelayedAdmission]).hit_ratio.item() == 0.4


def test_keyboard_interrupt_propagates_through_the_kernel():
    class Interrupted(MyEviction):
        def evict(self):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_policy(Interrupted)


@pytest.mark.parametrize(
    ("source", "code", "mentions"),
    [
        ("class A(:", ErrorCode.INVALID_PLUGIN, "SyntaxError"),
        ("import absent_library", ErrorCode.INVALID_PLUGIN, ["absent_library", "mine.py, line 1"]),
        ("class B: pass", ErrorCode.UNKNOWN_NAME, "'A'"),
        ("class A: pass", ErrorCode.INVALID_PLUGIN, "edgesim.Predictor"),
        (
            "import edgesim\nclass A(edgesim.Predictor): pass",
            ErrorCode.INVALID_PLUGIN,
            ["observe", "predict"],
        ),
    ],
)
def test_unloadable_plugin_is_an_input_error(source, code, mentions):
    write_file("mine.py", source)
    with expect_input_error(code, mentions=mentions):
        run_policy("mine.py:A")


@pytest.mark.usefixtures("short_autoencoder_training", "single_thread")
@pytest.mark.parametrize(
    "name", [name for name in BUILT_IN_POLICIES if name not in ("ideal", "pfoo")]
)
def test_every_built_in_conforms(name):
    assert edgesim.check(name).passed.all()


def test_check_detects_a_fixed_width_and_unseeded_randomness():
    fixed_width_source = LAST_PERIOD_SOURCE.replace(
        "= period.counts", "= getattr(self, 'counts', period.counts)"
    )
    write_file("fixed.py", fixed_width_source)
    result = invoke_cli("check", "fixed.py:LastPeriod")
    assert result.exit_code == 1
    assert "edgesim.widen" in result.output
    noise = "__import__('numpy').random.default_rng().random(self.counts.shape)"
    write_file("noisy.py", LAST_PERIOD_SOURCE.replace("return self.counts", f"return {noise}"))
    assert "FAILED  a rerun repeats" in invoke_cli("check", "noisy.py:LastPeriod").output
    assert invoke_cli("check", "absent.py:A").exit_code == 2


def test_period_has_requests_counts_and_user_locations():
    trace = create_requests(
        "ABAZ", time=[5, 6, 7.5, 20], user=["x", "y", "x", "z"], cell=[1, 0, 0, 0]
    )
    (period,) = collect_periods(create_trace_scenario(trace, period="10 s"))
    assert period.requests.to_dict("list") == {
        "time": [0, 1, 2.5],
        "user": [0, 1, 0],
        "cell": [1, 0, 0],
        "item": [0, 1, 0],
    }
    assert period.counts.toarray().tolist() == [[1, 1], [1, 0]]
    assert period.locations.to_dict() == {0: 0, 1: 0}
    assert (period.catalogue.ids.tolist(), period.users.ids.tolist()) == (["A", "B"], ["x", "y"])
    assert edgesim.widen(period.counts, 3).toarray().tolist() == [[1, 1, 0], [1, 0, 0]]
