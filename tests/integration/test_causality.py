"""No predictor can access the future. The cases come from the plug-in registry."""

import functools
import gc
import importlib
import inspect
import types

import numpy as np
import pandas as pd
import pytest

import edgesim
from edgesim.plugins.registry import BUILT_IN_POLICIES
from tests.support.helpers import (
    REPOSITORY_ROOT,
    SMALL_ZIPF_SCENARIO,
    RecordedLog,
    collect_periods,
    create_requests,
    create_simulation,
    create_trace_scenario,
)

PREDICTORS = [name for name, entry in BUILT_IN_POLICIES.items() if entry.kind == "predictor"]
PLACEMENTS = [name for name, entry in BUILT_IN_POLICIES.items() if entry.kind == "placement"]
SPLIT_S = 600

pytestmark = pytest.mark.usefixtures("short_autoencoder_training")


@functools.cache
def build_scenario(future_seed):
    """Return a scenario whose requests and items depend on `future_seed` only from SPLIT_S on."""
    parts, item_rows = [], []
    for start_s, seed, prefix in [(0, 0, "old"), (SPLIT_S, future_seed, f"new{future_seed}")]:
        rng = np.random.default_rng(seed)
        request_count = rng.integers(600, 1200)
        indices = rng.zipf(1.2, request_count) % 80
        items = [f"{rng.choice(['old', prefix])}{index}" for index in indices]
        times = start_s + np.sort(np.append(0, rng.random(request_count - 1))) * SPLIT_S
        users = [
            f"{rng.choice(['old', prefix])}{user}" for user in rng.integers(20, size=request_count)
        ]
        sizes = 1000 * (1 + indices % 3)
        parts.append(create_requests(items, time=times, user=users, size=sizes))
        item_rows += [
            {
                "item": f"{prefix}{index}",
                "size": 1000 * (1 + index % 3),
                "release": start_s + 1 + 7 * index,
            }
            for index in range(80)
        ]
        item_rows += [{"item": "old1", "as_of": start_s + 100, "views": int(request_count)}]
    items = pd.DataFrame(item_rows).sample(frac=1, random_state=future_seed)
    items["genre"] = items["item"].str[:-1]
    trace = pd.concat(parts, ignore_index=True)
    users = pd.DataFrame({"user": trace.user.unique()}).assign(
        age=lambda table: table.user.str.len()
    )
    network = {"cells": 3, "backhaul": {"rate": "100 kbit/s", "delay": "5 ms"}}
    workload = {"items": items, "users": users}
    return create_trace_scenario(
        trace, cache="20 kB", workload=workload, network=network, period="50 s"
    )


def compute_periods_before_split(policy):
    """Return the period tables before SPLIT_S, under two different futures."""
    tables = [edgesim.run(build_scenario(seed) | {"policies": [policy]}).periods for seed in (1, 2)]
    past = [table[table.period < SPLIT_S // 50] for table in tables]
    assert not tables[0].equals(tables[1])
    return past


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("name", PREDICTORS)
def test_results_do_not_depend_on_later_requests(name, placement):
    first, second = compute_periods_before_split({"use": name, "placement": placement})
    pd.testing.assert_frame_equal(first, second)
    assert first.hits.sum() > 0


def test_every_predictor_in_the_package_is_registered():
    for path in (REPOSITORY_ROOT / "predictors").glob("[a-z]*.py"):
        module = importlib.import_module(f"edgesim.predictors.{path.stem}")
        for name, value in vars(module).items():
            if (
                isinstance(value, type)
                and issubclass(value, edgesim.Predictor | edgesim.Federated)
                and not inspect.isabstract(value)
            ):
                target = f"{value.__module__}:{name}"
                assert target in [BUILT_IN_POLICIES[predictor].target for predictor in PREDICTORS]


def test_only_the_oracle_reacts_to_later_requests_of_the_same_period():
    def compute_early_outcomes(late_item, policy):
        trace = create_requests(["A", "B", "B", *[late_item] * 3], time=[0, 11, 12, 15, 16, 17])
        items = pd.DataFrame({"item": list("ABC"), "genre": "news"})
        config = create_trace_scenario(
            trace.assign(user=0),
            [policy],
            "1 item",
            {"items": items},
            period="10 s",
            duration="20 s",
        )
        simulation = create_simulation(config, log := RecordedLog())
        simulation.run()
        return log.requests["outcome"][:3].tolist()

    assert compute_early_outcomes("B", "oracle") != compute_early_outcomes("C", "oracle")
    for name in PREDICTORS:
        assert compute_early_outcomes("B", name) == compute_early_outcomes("C", name)


def test_calls_for_each_request_do_not_depend_on_the_future():
    def collect_calls(future_seed):
        calls = []

        class Recorder(edgesim.RequestPredictor):
            def observe_request(self, request):
                calls.append((request.time, request))

            def score_items(self, cell, items, time):
                assert items.base is None
                assert time >= calls[-1][0]
                calls.append((time, cell, items.tolist()))
                return items % 5

            def get_compiled_scorer(self, item_count, user_count):
                calls.append((calls[-1][0] if calls else 0, item_count, user_count))

        runs = edgesim.run(build_scenario(future_seed) | {"policies": [Recorder]})
        assert runs.status.item() == "ok"
        return calls

    first, second = collect_calls(1), collect_calls(2)
    past_count = next(index for index, call in enumerate(first) if call[0] >= SPLIT_S)
    assert past_count > 1000
    assert first[:past_count] == second[:past_count]
    assert first != second


def test_observed_periods_do_not_depend_on_the_future():
    for period, other in zip(
        *(collect_periods(build_scenario(seed))[: SPLIT_S // 50] for seed in (1, 2)), strict=True
    ):
        pd.testing.assert_frame_equal(period.requests, other.requests)
        assert period.requests.time.between(period.start, period.end, "left").all()
        assert period.catalogue.sizes.tolist() == other.catalogue.sizes.tolist()
        for roster, other_roster in [
            (period.catalogue, other.catalogue),
            (period.users, other.users),
        ]:
            assert roster.ids.tolist() == other_roster.ids.tolist()
            assert roster.known_since.tolist() == other_roster.known_since.tolist()
            pd.testing.assert_frame_equal(roster.features, other_roster.features)


def test_objects_reachable_from_a_period_contain_no_future_data():
    period = collect_periods(build_scenario(1) | {"duration": f"{SPLIT_S - 50} s"})[-1]
    visited_ids, pending = set(), [period]
    while pending:
        value = pending.pop()
        if id(value) in visited_ids or isinstance(value, type | types.ModuleType):
            continue
        visited_ids.add(id(value))
        assert not (isinstance(value, str) and value.startswith("new1"))
        assert not type(value).__module__.startswith(("edgesim.model", "edgesim.workloads"))
        if isinstance(value, np.ndarray):
            pending += [value.base, *(value.ravel() if value.dtype == object else [])]
        pending += gc.get_referents(value)
    assert all(column.base is None for column in period._requests)


def test_item_indices_are_uncorrelated_with_popularity():
    totals = sum(period.totals for period in collect_periods(SMALL_ZIPF_SCENARIO))
    assert abs(pd.Series(totals).corr(pd.Series(range(len(totals))), "spearman")) < 0.2


def test_item_indices_are_uncorrelated_with_the_order_of_the_items_table():
    items = pd.DataFrame({"item": range(200), "release": 0})
    periods = collect_periods(
        create_trace_scenario(create_requests([0, 1, 2]), workload={"items": items}, period="1 s")
    )
    ids = periods[0].catalogue.ids
    assert len(ids) == 200
    assert abs(np.corrcoef(ids.astype(int), range(200))[0, 1]) < 0.2
