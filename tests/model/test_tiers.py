"""Runs with several tiers, per-cell settings, background load, neighbours and user groups."""

import pytest

import edgesim
from tests.support.helpers import (
    INSTANT_LINKS,
    SMALL_ZIPF_SCENARIO,
    create_requests,
    create_simulation,
    run_trace,
)
from tests.support.runs import run_with_request_log


def test_latency_depends_on_serving_tier():
    # Cells 0 and 1 share a leaf, and cell 2 has the other. Each link takes 1 s, and 10 ms each way.
    tree = {"generator": "tree", "nodes": 3, "rate": "8 Mbit/s", "delay": "10 ms"}
    core = {"rate": "8 Mbit/s", "delay": "10 ms", "cache": "1 item", "topology": tree}
    trace = create_requests("aaaa", time=[0, 10, 20, 30], cell=[0, 1, 2, 2])
    request_log, _ = run_with_request_log(trace, [], {"core": core})
    assert [finish_s for _, finish_s in request_log] == pytest.approx([2.04, 10, 21.02, 30])


def test_copy_rule_down_moves_item_one_tier_per_request():
    core = INSTANT_LINKS["core"] | {
        "cache": "1 item",
        "topology": {"generator": "line", "nodes": 3},
    }
    for request_count in range(1, 5):
        _, run = run_with_request_log(
            create_requests("a" * request_count), [], {"core": core, "copies": "down"}
        )
        cell, *nodes = map(len, run.engine.list_contents())
        assert [*nodes, cell] == [1] * request_count + [0] * (4 - request_count)


def test_later_cell_group_overrides_earlier():
    groups = {
        "rural": {"cells": [1, 2], "cache": 0, "backhaul": {"rate": "8 Mbit/s"}},
        "far": {"cells": 2, "backhaul": {"delay": "1 s"}, "radio": {"rate": "16 Mbit/s"}},
    }
    trace = create_requests("aaaaaa", time=[0, 0, 0, 10, 10, 10], cell=[0, 1, 2] * 2)
    request_log, _ = run_with_request_log(trace, [], {"cell_groups": groups})
    assert request_log == [("M", 0), ("M", 1), ("M", 3.5), ("H", 10), ("M", 11), ("M", 13.5)]


def test_plan_fills_each_cell_to_its_capacity():
    groups = {"big": {"cells": 0, "cache": "50 items"}, "bare": {"cells": 1, "cache": 0}}
    config = SMALL_ZIPF_SCENARIO | {"policies": ["ewma"]}
    run = create_simulation(config | {"network": config["network"] | {"cell_groups": groups}})
    run.run()
    assert [len(items) for items in run.engine.list_contents()] == [50, 0, 20, 0]


@pytest.mark.parametrize("background", ["30%", "24 Mbit/s"])
def test_background_load_matches_processor_sharing_delay(background):
    # M/G/1-PS with a load of 0.4 and a background load of 0.3: 0.1 s / (1 - 0.7).
    network = INSTANT_LINKS | {"cells": 1, "cache": 0}
    network["backhaul"] = {"rate": "80 Mbit/s", "delay": 0, "background": background}
    config = {"replications": 1, "workload": {"items": 10, "rate": "4/s"}, "policies": ["lru"]}
    run = edgesim.run(config | {"network": network})
    assert run.latency_mean_s.item() == pytest.approx(0.1 / 0.3, rel=0.03)
    assert run.backhaul_load.item() == 1


def test_neighbour_hit_bypasses_backhaul():
    network = {
        "backhaul": {"rate": "8 Mbit/s"},
        "neighbours": {"rate": "80 Mbit/s", "delay": "1 ms"},
    }
    trace = create_requests("aaa", time=[0, 5, 6], cell=[0, 1, 1])
    run = run_trace(trace, network=network).iloc[0]
    assert (run.hit_ratio, run.neighbour_hit_ratio, run.backhaul_load) == (1 / 3, 1 / 3, 1 / 3)
    assert run.neighbour_bytes == 1e6
    assert run_with_request_log(trace, [], network)[0][1] == ("M", 5.102)


def test_group_totals_sum_to_run_and_split_prefetches_by_bytes():
    groups = {"few": {"share": 0.2}, "many": {"share": 0.8}}
    run = edgesim.run(
        SMALL_ZIPF_SCENARIO | {"replications": 1, "policies": ["ewma"], "groups": groups}
    )
    for column in ("requests", "backhaul_bytes", "prefetch_bytes", "origin_bytes"):
        assert run.groups[column].sum() == pytest.approx(run[column].item(), abs=1)
    shares = run.groups.prefetch_bytes / run.prefetch_bytes.item()
    assert shares.tolist() == pytest.approx([0.2, 0.8], abs=0.03)
    hits = (run.groups.hit_ratio * run.groups.requests).sum()
    assert hits == pytest.approx(run.hit_ratio.item() * run.requests.item())
