"""The independence, reproducibility, status and diagnostics of runs."""

import pandas as pd
import pytest

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.kernel import engine
from tests.support.helpers import SMALL_ZIPF_SCENARIO, find_diagnostics, get_metrics


class RandomEviction(edgesim.EvictionPolicy):
    def start(self):
        self.items = []

    def evict(self):
        return self.items.pop(self.context.rng.integers(len(self.items)))

    def insert(self, item, _size):
        self.items.append(item)


def test_policies_share_requests_and_are_independent():
    single_results = edgesim.run(SMALL_ZIPF_SCENARIO | {"policies": [RandomEviction]})
    combined_results = edgesim.run(
        SMALL_ZIPF_SCENARIO | {"policies": ["ewma", "lru", RandomEviction]}
    )
    pd.testing.assert_frame_equal(
        get_metrics(combined_results)[4:].reset_index(drop=True), get_metrics(single_results)
    )
    assert (
        combined_results.periods.groupby(["replication", "period", "cell"]).requests.nunique() == 1
    ).all()


def test_replications_differ_and_are_reproducible():
    keys = SMALL_ZIPF_SCENARIO | {"replications": 3, "policies": ["lru"]}
    first = edgesim.run(keys)
    assert first.hit_ratio.nunique() == 3
    assert get_metrics(first).equals(get_metrics(edgesim.run(keys)))
    assert not get_metrics(first).equals(get_metrics(edgesim.run(keys | {"seed": 2})))


def test_period_does_not_affect_reactive_policy():
    runs = [
        edgesim.run(SMALL_ZIPF_SCENARIO | {"period": period, "policies": ["lfu"]})
        for period in ("7 s", "1 h")
    ]
    assert get_metrics(runs[0]).equals(get_metrics(runs[1]))


def test_period_rows_sum_to_run_totals():
    results = edgesim.run(SMALL_ZIPF_SCENARIO | {"warmup": "4 min"})
    columns = ["requests", "backhaul_bytes", "prefetch_bytes"]
    sums = results.periods.query("not warmup").groupby(["policy", "replication"], sort=False).sum()
    assert (sums[columns].to_numpy() == results[columns].to_numpy()).all()
    assert (sums.hits / sums.requests).tolist() == results.hit_ratio.tolist()
    assert results.periods.period.unique().tolist() == list(range(10))


@pytest.mark.parametrize("link", ["radio", "backhaul", "core"])
def test_overloaded_link_stops_run(link):
    keys = {"replications": 1, "duration": "300 d", "network": {link: {"rate": "10 Mbit/s"}}}
    with pytest.warns(UserWarning, match=f"overloaded.*network.{link}.rate"):
        results = edgesim.run(keys | {"policies": ["lru"]})
    assert results.status.item() == "overloaded"
    assert results["partial"].item()
    assert results.overloaded_link.item().startswith({"core": "origin"}.get(link, link))
    assert results.summary["mean"].isna().all()


def test_overload_does_not_affect_other_runs():
    keys = SMALL_ZIPF_SCENARIO | {"duration": "2 h", "policies": ["none", "lru"]}
    network = {"cells": 1, "cache": "100%", "backhaul": {"rate": "12 Mbit/s"}}
    with pytest.warns(UserWarning, match="none.*overloaded"):
        results = edgesim.run(keys | {"network": network})
    assert results.status.tolist() == ["overloaded"] * 2 + ["ok"] * 2
    assert results.summary.set_index(["policy", "metric"])["mean"]["lru", "hit_ratio"] > 0.9


def test_unfinished_request_limit_stops_run(monkeypatch):
    monkeypatch.setattr(engine, "MAX_UNFINISHED_JOBS", 10_000)
    network = {"cache": "1 item", "backhaul": {"rate": "100 bit/s"}}
    keys = {"replications": 1, "network": network, "workload": {"items": 1}, "policies": ["lru"]}
    with pytest.warns(UserWarning, match="overloaded"):
        assert edgesim.run(keys).status.item() == "overloaded"


def test_cold_start_of_a_trace_does_not_suggest_a_warm_start():
    trace = pd.DataFrame({"time": range(5), "item": range(5)})
    keys = {"workload": {"path": trace}, "network": {"cache": "9 items"}, "policies": ["lru"]}
    [diagnostic] = find_diagnostics(edgesim.run(keys), DiagnosticCode.COLD_START)
    assert "warm_start" not in diagnostic.message


def test_saturated_link_yields_diagnostic():
    keys = SMALL_ZIPF_SCENARIO | {"policies": ["none"], "network": {"core": {"rate": "22 Mbit/s"}}}
    [diagnostic] = find_diagnostics(edgesim.run(keys), DiagnosticCode.LINK_SATURATED)
    assert "core" in diagnostic.message


def test_link_that_adapting_players_saturate_yields_no_diagnostic():
    network = {"cells": 1, "backhaul": {"rate": "5 Mbit/s"}}
    keys = {"duration": "10 min", "replications": 1, "network": network, "policies": ["none"]}
    runs = edgesim.run(keys | {"workload": {"rate": "0.2/s"}, "video": {"duration": "1 min"}})
    assert runs.links["utilisation"].max() > 0.95
    assert not find_diagnostics(runs, DiagnosticCode.LINK_SATURATED)
