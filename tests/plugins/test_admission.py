"""Admission policies in `run`, `replay` and the authoring commands."""

import pandas as pd
import pytest

import edgesim
from edgesim import ErrorCode, Request
from edgesim.kernel.policies.table import KERNEL_POLICIES
from tests.support.helpers import (
    SMALL_ZIPF_SCENARIO,
    create_requests,
    create_trace_scenario,
    expect_input_error,
    get_metrics,
    invoke_cli,
    run_trace,
)

SECOND_REQUEST = {"use": "lru", "admission": "nth-request"}


def create_admission(admit, observe=None):
    members = {"admit": lambda _, request: admit(request)}
    members |= {"observe": lambda _, request: observe(request)} if observe else {}
    return type("FunctionAdmission", (edgesim.AdmissionPolicy,), members)


def record_calls():
    """Return a policy entry that admits everything, and the lists of its calls."""
    observed, decided = [], []
    admission = create_admission(lambda request: not decided.append(request), observed.append)
    return {"use": "lru", "admission": admission}, observed, decided


def test_nth_request_keeps_items_that_are_requested_once_out_of_the_cache():
    # LRU never hits. With n = 2, the second a is admitted, and the third and fourth hit.
    trace = create_requests("abacadae")
    results = run_trace(trace, ["lru", SECOND_REQUEST], "1 item")
    assert results.policy.tolist() == ["lru", "lru (admission=nth-request)"]
    assert results.hit_ratio.tolist() == [0, 2 / 8]
    assert edgesim.replay(trace, ["lru", SECOND_REQUEST], "1 item").hits.tolist() == [0, 2]


@pytest.mark.parametrize("is_admitted", [True, False])
def test_constant_decisions_equal_the_plain_policy_or_no_cache(is_admitted):
    scenario = SMALL_ZIPF_SCENARIO | {"replications": 1, "duration": "4 min"}
    names, admission = list(KERNEL_POLICIES), create_admission(lambda _: is_admitted)
    filtered = [{"use": name, "admission": admission} for name in names]
    plain = [{"use": name if is_admitted else "none", "name": name} for name in names]
    actual, expected = (
        get_metrics(edgesim.run(scenario | {"policies": policies})).drop(columns="bound")
        for policies in (filtered, plain)
    )
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize("operation", [run_trace, edgesim.replay])
def test_policy_receives_every_read_and_decides_on_misses(operation):
    trace = create_requests("zyz", user=list("qpp"), cell=0, size=[10, 20, 10])
    policy, observed, decided = record_calls()
    operation(trace, [policy], "5 items")
    assert observed == [
        Request(0, 10, 0, user=0, cell=0, is_hit=False, is_write=False),
        Request(1, 20, 1, user=1, cell=0, is_hit=False, is_write=False),
        Request(0, 10, 2, user=1, cell=0, is_hit=True, is_write=False),
    ]
    assert decided == observed[:2]


def test_core_policy_receives_the_cell_and_the_user():
    policy, observed, _ = record_calls()
    trace = create_requests("aab", user=list("pqq"), cell=[0, 1, 1])
    run_trace(trace, ["none"], network={"core": {"cache": "5 items", "policy": policy}})
    actual = [(request.item, request.user, request.cell, request.is_hit) for request in observed]
    assert actual == [(0, 0, 0, False), (0, 1, 1, True), (1, 1, 1, False)]


@pytest.mark.parametrize("operation", [run_trace, edgesim.replay])
def test_rejected_range_fetches_only_its_bytes(operation):
    # The first request is forwarded, the second fetches the object, and the third hits.
    trace = create_requests("aaa", size=100, object_size=1000, range="bytes=0-99")
    results = operation(trace, [SECOND_REQUEST], "5 items")
    assert (results.hit_ratio.item(), results.backhaul_bytes.item()) == (1 / 3, 100 + 1000)


@pytest.mark.parametrize("operation", [run_trace, edgesim.replay])
def test_writes_are_decided_but_not_observed(operation):
    trace = create_requests("aabb", operation=["set", "get", "set", "get"], size=10)
    observed = []
    admission = create_admission(lambda request: request.is_write and request.item, observed.append)
    operation(trace, [{"use": "lru", "admission": admission}], "5 items")
    assert [(request.item, request.is_hit) for request in observed] == [(0, False), (1, True)]


@pytest.mark.parametrize("operation", [run_trace, edgesim.replay])
@pytest.mark.parametrize(
    ("admission", "expected"),
    [
        (create_admission(lambda _: 1 / 0), "FunctionAdmission.admit raised ZeroDivisionError"),
        (create_admission(bool, lambda _: {}[0]), "FunctionAdmission.observe raised KeyError"),
        (create_admission(lambda _: None), "FunctionAdmission.admit returned None"),
    ],
)
def test_failure_affects_only_its_policy(operation, admission, expected):
    policies = [{"use": "lru", "admission": admission}, "lru"]
    with pytest.warns(UserWarning, match=expected):
        results = operation(create_requests("aa"), policies, "5 items")
    assert results.hit_ratio.isna().tolist() == [True, False]


def test_recorded_value_has_the_time_of_its_request():
    class RecordingAdmission(edgesim.AdmissionPolicy):
        def admit(self, request):
            self.record("size", request.size)
            return True

    trace = create_requests("ab", time=[0, 7], size=[10, 20])
    records = run_trace(trace, [{"use": "lru", "admission": RecordingAdmission}]).records
    actual = records[["plugin", "time", "value"]].to_numpy().tolist()
    assert actual == [["admission", 0, 10], ["admission", 7, 20]]


def test_settings_sweep_and_the_saved_scenario_repeats_the_results(tmp_path):
    scenario = create_trace_scenario(tmp_path / "trace.csv", [SECOND_REQUEST])
    create_requests("aaaa").to_csv(tmp_path / "trace.csv", index=False)
    results = edgesim.run(scenario | {"sweep": {"policies.lru.admission.n": [1, 2, 3]}})
    for rows in (results, edgesim.run(results.scenario)):
        assert rows.hit_ratio.tolist() == [3 / 4, 2 / 4, 1 / 4]


@pytest.mark.parametrize(
    ("policy", "code"),
    [
        ("nth-request", ErrorCode.INVALID_VALUE),
        ({"use": "lru", "admission": "lfu"}, ErrorCode.INVALID_VALUE),
        ({"use": "lru", "admission": {"use": "nth-request", "n": 0}}, ErrorCode.INVALID_VALUE),
        ({"use": "lru", "admission": {"use": "nth-request", "m": 2}}, ErrorCode.UNKNOWN_KEY),
        ({"use": "pfoo", "admission": "nth-request"}, ErrorCode.CONFLICTING_SETTINGS),
    ],
)
def test_invalid_entry_is_rejected(policy, code):
    with expect_input_error(code):
        edgesim.replay(create_requests("aa"), [policy])


def test_template_passes_the_checks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert invoke_cli("new", "admission").exit_code == 0
    assert edgesim.check("my_admission.py:MyAdmission").passed.all()
    assert "nth-request" in invoke_cli("list").output
