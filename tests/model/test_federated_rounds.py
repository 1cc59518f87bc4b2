"""The federated protocol: the servers' inputs, the traffic and the deadlines."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.stats import norm

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.common.errors import ErrorCode
from edgesim.model.federated.aggregation import Uploads
from edgesim.predictors.federated import FederatedPopularity
from edgesim.predictors.federation.devices import FederatedClients
from tests.support.helpers import (
    INSTANT_LINKS,
    RecordedLog,
    assert_cli_error,
    create_requests,
    create_simulation,
    create_trace_scenario,
    expect_input_error,
    find_diagnostics,
    invoke_cli,
    run_trace,
    write_file,
)


def create_counting_policy(calls, nan_user=None, **protocol):
    """Return a policy whose devices upload their counts, and whose servers log to `calls`."""

    class CountingClients(edgesim.Clients):
        def update(self, cohort, broadcast):
            counts = cohort.counts.toarray() + 0 * broadcast["payload"].sum()
            counts[cohort.users == nan_user] = np.nan
            return {"counts": counts}

    class RecordingServer(edgesim.Server):
        def __init__(self, cell):
            self.cell = cell

        def broadcast(self):
            return {"payload": np.zeros(50)}

        def aggregate(self, index, sizes, own, everyone):
            calls.append({"index": index, "cell": self.cell, "own": own, "everyone": everyone})
            self.expected = own.arrays["counts"].clip(0) if own else np.zeros(len(sizes))

        def predict(self):
            return self.expected

    class CountingProtocol(edgesim.Federated):
        def clients(self):
            return CountingClients()

        def server(self, cell):
            return RecordingServer(cell)

    return {"use": CountingProtocol, **protocol}


def build_trace(*periods):
    """Return 100 s periods of (user, item, cell) requests, and a request that ends the last."""
    rows = [
        (100 * index + second, *row)
        for index, period in enumerate(periods)
        for second, row in enumerate(period)
    ]
    rows.append((100 * len(periods) + 50, "late", "A", 0))
    return pd.DataFrame(rows, columns=["time", "user", "item", "cell"])


def extract_cell_sums(calls):
    return [
        (call["own"].members, call["own"].arrays["counts"].tolist()) if call["own"] else None
        for call in calls
    ]


def test_cohort_below_the_minimum_is_deferred_to_a_later_round():
    calls = []
    trace = build_trace([(1, "A", 0)], [], [(1, "A", 0), (2, "B", 0)], [(3, "B", 0)], [(1, "B", 0)])
    run_trace(trace, [create_counting_policy(calls)], period="100 s")
    assert extract_cell_sums(calls) == [None, None, None, (3, [2, 2]), None]


def test_server_receives_no_record_and_no_single_users_vector():
    """Each user requests one distinct item, which identifies the users in a vector."""
    rng, received = np.random.default_rng(0), []
    users = rng.zipf(1.5, 900) % 25
    trace = create_requests(users, user=users, cell=users % 4, time=np.sort(rng.random(900)) * 6000)

    class ServerProxy:
        def __init__(self, server):
            self.server = server

        def __getattr__(self, name):
            def record_call(*arguments):
                received.extend(arguments)
                return getattr(self.server, name)(*arguments)

            return record_call

    class InstrumentedProtocol(FederatedPopularity):
        def server(self, cell):
            return ServerProxy(super().server(cell))

    run_trace(trace, [{"use": InstrumentedProtocol, "dropout": 0.3}], period="60 s")
    sums = [argument for argument in received if isinstance(argument, edgesim.Sums)]
    for argument in received:
        is_sizes = isinstance(argument, np.ndarray) and (argument == 10**6).all()
        assert is_sizes or isinstance(argument, int | edgesim.Sums | None)
    assert len(sums) > 100
    for part in sums:
        assert set(part.arrays) == {"preference", "model"}
        assert all(values.ndim == 1 for values in part.arrays.values())
        assert np.count_nonzero(part.arrays["preference"]) >= 3


def test_table_with_one_nonzero_row_is_zeroed():
    uploads = Uploads({"filled": np.eye(3), "single": np.eye(3, 1)}, 3)
    sums = uploads.aggregate_rows(np.arange(3), FederatedPopularity(), np.random.default_rng(0))
    assert (sums.arrays["filled"].tolist(), sums.arrays["single"].tolist()) == ([1, 1, 1], [0])


def test_round_timing_matches_a_hand_calculation():
    """At 100 B/s: 2 s for the broadcast of 200 B, then 0.08 s for each upload of 8 B."""
    trace = build_trace([(1, "A", 0), (2, "B", 0), (3, "B", 0), (4, "B", 0)]).assign(size=0)
    radio = {"radio": {"rate": "100 B/s"}}
    for deadline, member_count, upload_bytes in [
        ("2.33 s", 4, 32),
        ("2.32 s", 3, 32),
        ("2.2 s", 0, 24),
        ("1.9 s", 0, 0),
    ]:
        calls = []
        runs = run_trace(
            trace, [create_counting_policy(calls, deadline=deadline)], network=radio, period="100 s"
        )
        assert (calls[0]["own"].members if calls[0]["own"] else 0) == member_count
        assert (runs.broadcast_bytes.item(), runs.upload_bytes.item()) == (200, upload_bytes)
        missed = find_diagnostics(runs, DiagnosticCode.FEDERATED_DEADLINE_MISSED)
        assert bool(missed) == (member_count < 4)


def test_messages_share_the_radio_with_downloads():
    config = create_trace_scenario(
        create_requests("AB", time=[0, 1], size=1000),
        network={"radio": {"rate": "1000 B/s", "delay": "10 ms"}},
    )
    simulation, end_times_ns = create_simulation(config, log := RecordedLog()), []

    def send_broadcast():
        yield simulation.network.stations[0].broadcast(2000)
        end_times_ns.append(simulation.env.now)

    simulation.env.process(send_broadcast())
    simulation.run()
    # A has 500 B left at 1 s and ends at 2.5 s; B then has 500 B left and ends at 3.5 s.
    assert log.finish_times_ns.tolist() == [2_520_000_000, 3_520_000_000]
    assert end_times_ns == [4_010_000_000]


def test_core_sums_all_cells_and_its_bytes_are_counted():
    trace = build_trace(
        [
            *((user, "A", 0) for user in range(3)),
            *((user, "B", 1) for user in range(3, 7)),
            (7, "B", 2),
        ]
    )
    calls = []
    runs = run_trace(trace, [create_counting_policy(calls)], period="100 s")
    assert extract_cell_sums(calls) == [(3, [3, 0]), (4, [0, 4]), None]
    assert [call["everyone"].arrays["counts"].tolist() for call in calls] == [[3, 4]] * 3
    assert runs.learning_bytes.item() == (2 + 3) * 8
    without_core = run_trace(trace, [create_counting_policy([], core=False)], period="100 s")
    assert without_core.learning_bytes.item() == 0


def test_cell_with_few_requests_learns_from_other_cells():
    cohort_requests = [(user, "A", 0) for user in range(5)]
    trace = build_trace([*cohort_requests, (9, "B", 1)], [*cohort_requests, (9, "A", 1)])
    for core, hits in [(True, 1), (False, 0)]:
        runs = run_trace(trace, [{"use": "federated", "core": core}], "1 item", period="100 s")
        assert runs.periods.query("cell == 1").hits.sum() == hits


def test_centralized_is_charged_per_record():
    trace = build_trace([(1, "A", 0), (1, "B", 0), (2, "B", 1)])
    run = run_trace(trace, ["centralized"], period="100 s").iloc[0]
    assert (run.upload_bytes, run.broadcast_bytes) == (3 * 16, 0)
    # Each cell receives two counts, and the model's only non-zero column as index and value.
    assert run.learning_bytes == 3 * 16 + 2 * (8 + 8)


@pytest.mark.parametrize(
    ("setting", "share"), [({"participation": 0.3}, 0.3), ({"dropout": 0.4}, 0.6)]
)
def test_absent_devices_upload_their_records_later(setting, share):
    calls = []
    trace = create_requests("A" * 2001, user=range(2001), time=[0] * 2000 + [9999])
    run_trace(
        trace,
        [create_counting_policy(calls, min_cohort=1, **setting)],
        network={"cells": 1},
        period="100 s",
    )
    member_counts = [call["own"].members for call in calls if call["own"]]
    assert member_counts[0] == pytest.approx(2000 * share, rel=0.1)
    assert sum(member_counts) == 2000


def test_upload_with_nan_is_dropped_and_does_not_count_towards_the_cohort():
    calls = []
    trace = build_trace([(user, "A", 0) for user in range(3)], [(3, "A", 0)])
    runs = run_trace(trace, [create_counting_policy(calls, nan_user=1)], period="100 s")
    assert extract_cell_sums(calls) == [None, (3, [3])]
    assert find_diagnostics(runs, DiagnosticCode.FEDERATED_UPLOADS_DROPPED)


def record_broadcasts(trace, clients_class=FederatedClients, **settings):
    broadcasts = []

    class InstrumentedProtocol(FederatedPopularity):
        _clients_class = clients_class

        def server(self, cell):
            server = super().server(cell)
            predict = server.predict

            def record_and_predict():
                fields = server.broadcast().items()
                broadcasts.append({name: np.array(value) for name, value in fields})
                return predict()

            server.predict = record_and_predict
            return server

    run_trace(
        trace, [{"use": InstrumentedProtocol, **settings}], network={"cells": 1}, period="100 s"
    )
    return broadcasts


def test_empty_undersized_and_corrupt_rounds_keep_the_model_finite():
    class CorruptClients(FederatedClients):
        def update(self, cohort, broadcast):
            uploads = super().update(cohort, broadcast)
            uploads["model"][0] = np.nan
            return uploads

    full_round = [(user, "AB"[user % 2], 0) for user in range(6)]
    trace = build_trace(full_round, [], [(1, "A", 0)], full_round, full_round)
    first, empty, undersized, _, last = record_broadcasts(trace, CorruptClients)
    for unchanged in (empty, undersized):
        np.testing.assert_array_equal(unchanged["model"], first["model"])
        np.testing.assert_allclose(unchanged["popularity"], first["popularity"])
    assert np.isfinite(last["model"]).all()
    assert not np.array_equal(last["model"], first["model"])
    assert last["popularity"][:2].sum() == pytest.approx(1)


def test_error_decays_by_one_minus_the_mixing_with_exact_preferences():
    period = [(0, "A", 0)] * 5 + [(0, "B", 0), (1, "B", 0), (2, "C", 0)]
    broadcasts = record_broadcasts(build_trace(*[period] * 8), mixing=0.3, local_epochs=0)
    true_popularity = np.array([5, 2, 1]) / 8
    for round_count, broadcast in enumerate(broadcasts, 1):
        expected = true_popularity + 0.7**round_count * (1 / 3 - true_popularity)
        np.testing.assert_allclose(broadcast["popularity"][:3], expected)


def test_clipping_bounds_each_user_and_noise_has_the_configured_deviation():
    skewed_period = [(0, "A", 0)] * 30 + [(0, "B", 0)] * 40 + [(1, "A", 0), (2, "B", 0)]
    calls = []
    run_trace(build_trace(skewed_period), [create_counting_policy(calls, clip=5)], period="100 s")
    assert extract_cell_sums(calls) == [(3, pytest.approx([3 + 1, 4 + 1]))]
    items = pd.DataFrame({"item": range(4000), "release": 0})
    run_trace(
        build_trace(skewed_period),
        [create_counting_policy(calls, clip=5, noise=2)],
        workload={"items": items},
        period="100 s",
    )
    assert calls[-1]["own"].arrays["counts"].std() == pytest.approx(2 * 5, rel=0.05)


def test_epsilon_is_a_tight_upper_bound_on_the_exact_gaussian_mechanism():
    trace = build_trace(*[[(user, "A", 0) for user in range(3)]] * 9)
    runs = run_trace(
        trace,
        [create_counting_policy([], noise=2) | {"name": "noisy"}, create_counting_policy([])],
        period="100 s",
    )
    mu = math.sqrt(9) / 2  # Balle and Wang's formula, for nine rounds composed.
    exact = brentq(
        lambda epsilon: (
            norm.cdf(mu / 2 - epsilon / mu)
            - math.exp(epsilon) * norm.cdf(-mu / 2 - epsilon / mu)
            - 1e-5
        ),
        0,
        50,
    )
    assert exact < runs.epsilon[0] < 1.12 * exact
    assert math.isnan(runs.epsilon[1])


def test_federated_hit_ratio_is_near_centralized_and_ewma():
    workload = {"kind": "preference", "items": 500, "users": 200, "rate": "0.1/s"}
    config = {"duration": "2 d", "warmup": "1 d", "replications": 1, "workload": workload}
    policies = ["ewma", "centralized", "federated"]
    ewma, centralized, federated = edgesim.run(
        config | {"network": INSTANT_LINKS | {"cells": 2}, "policies": policies}
    ).hit_ratio
    assert centralized > 0.97 * ewma
    assert federated == pytest.approx(centralized, rel=0.02)


def test_round_may_end_after_the_trace():
    trace = create_requests("AAAA", user=[0, 1, 2, 0], time=[0, 1, 2, 100], size=1)
    runs = run_trace(
        trace, ["federated"], network={"cells": 1, "radio": {"rate": "9 kB/s"}}, period="100 s"
    )
    assert runs.upload_bytes.item() > 0


@pytest.mark.parametrize(
    ("settings", "code", "mentions"),
    [
        ({}, ErrorCode.UNMET_REQUIREMENT, "user"),
        ({"participation": 2}, ErrorCode.INVALID_VALUE, ["participation", "2"]),
        ({"partcipation": 1}, ErrorCode.UNKNOWN_KEY, "participation"),
        ({"mixing": "fast"}, ErrorCode.INVALID_VALUE, ["mixing", "fast"]),
    ],
)
def test_invalid_input_is_rejected(settings, code, mentions):
    with expect_input_error(code, mentions=mentions):
        run_trace(create_requests("ABC"), [{"use": "federated", **settings}])


@pytest.mark.parametrize("is_trace", [False, True])
def test_size_limit_with_noise_is_checked_before_any_run(is_trace):
    policy, workload = {"use": "federated", "noise": 1}, {"kind": "zipf", "items": 20_001}
    if is_trace:
        create_requests(range(20_001), user=range(20_001)).to_csv("requests.csv", index=False)
        workload = {"kind": "trace", "path": "requests.csv"}
    config = {"network": {"cells": 1000}, "workload": workload, "policies": ["lru", policy]}
    result = invoke_cli("run", write_file("large.yaml", json.dumps(config)), "--out", "results")
    assert_cli_error(result, ErrorCode.LIMIT_EXCEEDED, ["1,000", "20,001"])
    assert not list(Path().glob("results/**/*.*"))


def test_deadline_over_a_third_of_the_period_is_rejected():
    with expect_input_error(ErrorCode.CONFLICTING_SETTINGS, mentions=["deadline", "34 s"]):
        run_trace(
            build_trace([(1, "A", 0)]),
            [create_counting_policy([], deadline="34 s")],
            period="100 s",
        )


@pytest.mark.parametrize(("deadline", "member_count"), [("1.0035 s", 953), ("3 s", 2000)])
def test_batched_uploads_stop_where_single_uploads_would(deadline, member_count):
    """The broadcast of 200 B takes 50 ms, and each upload of 4 B 1 ms."""
    calls = []
    trace = create_requests("A" * 2001, user=range(2001), time=[0] * 2000 + [150], size=0)
    network = {"cells": 1, "radio": {"rate": "4000 B/s", "delay": 0}}
    policy = create_counting_policy(calls, deadline=deadline)
    run_trace(trace, [policy], network=network, period="100 s")
    assert calls[0]["own"].members == member_count
