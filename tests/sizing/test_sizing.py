"""The search for minimum cache sizes and link rates."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import edgesim
from edgesim.common.diagnostics import DiagnosticCode
from edgesim.sizing.ranges import SearchRange
from edgesim.sizing.search import MinimumSearch
from edgesim.sizing.targets import parse_targets
from edgesim.sizing.trials import SizingTrial
from tests.support.helpers import (
    INSTANT_LINKS,
    SMALL_ZIPF_SCENARIO,
    create_requests,
    create_trace_scenario,
    expect_input_error,
    find_diagnostics,
    invoke_cli,
    write_file,
)


def run_search(targets, margin=math.nan, **curves):
    search = MinimumSearch(SearchRange("items", 0, 100_000, 1, 1), parse_targets(targets))
    while values := search.propose_values():
        for value in values:
            means = {name: curve(value) for name, curve in curves.items()}
            search.trials[value] = SizingTrial("ok", "", means, dict.fromkeys(curves, margin))
    assert len(search.trials) < 50
    return search.compute_result()


def compute_hit_ratio(size):
    return size / (size + 1000)


def test_search_finds_crossing_and_confidence_limits():
    result = run_search("hit_ratio>=50%", 0.02, hit_ratio=compute_hit_ratio)
    assert result[:3] == pytest.approx((1000, 48_000 / 52, 52_000 / 48), rel=0.004)
    assert math.isnan(result.fails_again)


def test_search_finds_narrow_feasible_interval():
    targets = ["hit_ratio>=0.5", "backhaul_load<=1.03"]
    result = run_search(
        targets, hit_ratio=compute_hit_ratio, backhaul_load=lambda size: size / 1000
    )
    assert result.least == pytest.approx(1000, abs=3)
    assert 1030 < result.fails_again < 3000


def test_search_finds_local_minimum_between_scan_values():
    def compute_load(size):
        return min(0.5 + abs(math.log((size + 1) / 1100)), 1.5)

    result = run_search("backhaul_load<=0.6", backhaul_load=compute_load)
    assert result.least == pytest.approx(1100 / math.exp(0.1), rel=0.004)


def test_lru_size_matches_che_approximation():
    popularity = edgesim.zipf_popularity(10_000, 0.8)
    size = optimize.brentq(lambda c: edgesim.che_hit_ratio(popularity, c) - 0.4, 1, 9999)
    keys = {
        "replications": 2,
        "duration": "2 h",
        "warmup": "5 min",
        "network": INSTANT_LINKS | {"cells": 1, "cache": "1 item"},
        "workload": {"items": 10_000, "rate": "20/s"},
        "policies": ["lru"],
    }
    row = edgesim.plan(keys, "network.cache", ["hit_ratio>=0.4"]).iloc[0]
    assert row.least == pytest.approx(size, rel=0.02)
    assert row.low < row.least < row.high
    assert edgesim.run(keys, set={"network.cache": row.answer}).hit_ratio.mean() == row.hit_ratio


def test_link_rate_matches_processor_sharing_formula():
    # With 5 requests/s of 8 Mbit, processor sharing at r Mbit/s gives a mean of 8 / (r - 40) s.
    keys = SMALL_ZIPF_SCENARIO | {"duration": "3 h", "period": "1 h", "policies": ["none"]}
    keys |= {"network": INSTANT_LINKS | {"cells": 1}, "workload": {"items": 10**5, "rate": "5/s"}}
    keys["workload"]["exponent"] = 0
    plan = edgesim.plan(keys, "network.backhaul.rate", "latency_mean_s<=200 ms")
    assert plan.least.item() == pytest.approx(80e6, rel=0.02)
    unmet = edgesim.plan(
        keys, "network.backhaul.rate", "hit_ratio>=0", between=["1 Mbps", "9 Mbps"]
    )
    assert unmet.status.item() == "unmet"
    assert unmet.trials.status.eq("overloaded").all()
    assert "network.backhaul.rate" in unmet.message.item()


def create_cyclic_scenario():
    """Cell a cycles through 3 items at 0.5 requests/s, and cell b through 11 at 1 request/s."""
    quiet = create_requests([f"a{n % 3}" for n in range(150)], time=np.arange(150) * 2, cell="a")
    busy = create_requests([f"b{n % 11}" for n in range(300)], cell="b")
    return create_trace_scenario(pd.concat([quiet, busy]), warmup="30 s")


def test_caches_are_sized_per_cell():
    plan = edgesim.plan(create_cyclic_scenario(), targets="hit_ratio>=0.99", by="cell")
    assert plan[["cell", "answer"]].to_numpy().tolist() == [["a", "3 items"], ["b", "11 items"]]
    assert plan.together[["total", "hit_ratio"]].to_numpy().tolist() == [[14, 1]]
    # If the caches hold every item, the backhaul is idle after the warm-up.
    assert edgesim.plan(
        create_cyclic_scenario(), targets="backhaul_peak_bps<=1 kbit/s", by="cell"
    ).least.tolist() == [3, 11]


def test_backhaul_is_sized_per_cell():
    # An item of 8 Mbit takes 0.5 s at 16 Mbit/s, and one of 2 Mbit at 4 Mbit/s.
    keys = create_cyclic_scenario() | {"policies": ["none"]}
    trace = keys["workload"]["path"]
    trace["size"] = np.where(trace.cell == "a", 10**6, 250_000)
    plan = edgesim.plan(keys, "network.backhaul.rate", "latency_mean_s<=0.5", by="cell")
    assert plan.least.tolist() == pytest.approx([16e6, 4e6], rel=0.004)


def test_sized_scenario_applies_per_cell_values():
    keys = create_cyclic_scenario() | {"policies": ["belady", "none", "lru"]}
    keys["workload"]["path"].to_csv("t.csv", index=False)
    keys["workload"]["path"] = "t.csv"
    keys["network"]["cell_groups"] = {"fixed-size": {"cells": ["b"], "cache": "1 item"}}
    plan = edgesim.plan(keys, targets="hit_ratio>=0.99", by="cell", out="out")
    assert "lru" in plan.sized_description
    assert edgesim.run("out/sized.yaml").hit_ratio.tolist() == [1, 0, 1]
    assert plan.together.unmet.tolist() == [0, 2, 0]
    network_plan = edgesim.plan(keys, targets="hit_ratio>=0.1", set={"policies": ["lru"]})
    [diagnostic] = find_diagnostics(network_plan, DiagnosticCode.CELL_GROUPS_NOT_SIZED)
    assert "fixed-size" in diagnostic.message


def test_target_met_only_through_failures_is_unmet():
    # Half of the requests fail, which halves the load even without a cache.
    keys = create_trace_scenario(
        str(write_file("t.csv", create_requests(range(100)).to_csv(index=False))), ["none"]
    )
    keys["events"] = [{"kind": "backhaul", "at": "49.5 s"}]
    extra_targets = ["--target", "backhaul_peak_bps<=1 Gbit/s", "--target", "delayed_hit_ratio<=1"]
    result = invoke_cli(
        "plan",
        write_file("s.json", json.dumps(keys)),
        "--target",
        "backhaul_load<=0.6",
        *extra_targets,
    )
    assert ("Failed" in result.stdout, "…" in result.stdout) == (True, False)
    assert (result.stdout.count("0.5000"), result.stdout.count("1.0000")) == (2, 1)
    assert "backhaul_load<=0.6" in result.stdout


def fail_origin_link(network):
    yield network.at("200 s")
    network.core.link().fail()


@pytest.mark.parametrize(
    "failure", [{"events": [{"kind": "link", "at": "200 s"}]}, {"processes": [fail_origin_link]}]
)
@pytest.mark.parametrize(
    "target", ["backhaul_load<=0.55", "origin_load<=0.55", "backhaul_bytes<=220 MB"]
)
def test_failed_requests_do_not_reduce_required_size(failure, target):
    # LRU hits a cycle of four items only once it holds all four. Half of the requests come after
    # the failure, so without a cache the load is 0.5.
    plan = edgesim.plan(
        create_trace_scenario(create_requests("ABCD" * 100), **failure), targets=target
    )
    assert plan[["status", "answer"]].values.tolist() == [["met", "4 items"]]
    assert plan.trials.failed_ratio[0] == 0.5


def test_core_cache_is_sized_by_network_hit_ratio():
    keys = create_trace_scenario(create_requests("ABCD" * 100), cache=0)
    plan = edgesim.plan(keys, "network.core.cache", "network_hit_ratio>=0.4")
    assert plan[["least", "network_hit_ratio", "origin_load"]].values.tolist() == [
        [4e6, 0.99, 0.01]
    ]
    unmet = edgesim.plan(keys, "network.core.cache", "hit_ratio>=0.4")
    assert unmet.status.item() == "unmet"
    assert "network_hit_ratio" in unmet.message.item()


def test_overload_is_attributed_to_its_cell():
    # The offered load is 80 Mbit/s in the busy cell, and 0.8 Mbit/s in the quiet one.
    times = np.append(np.arange(12_000) / 10, np.arange(120) * 10)
    trace = create_requests(range(len(times)), time=times, cell=["busy"] * 12_000 + ["quiet"] * 120)
    keys = create_trace_scenario(trace, ["none"], network={"max_backlog": "10 s"})
    plan = edgesim.plan(keys, "network.backhaul.rate", "latency_mean_s<=1000", by="cell")
    assert plan.status.eq("met").all()
    assert "overloaded" in set(plan.trials.status)
    assert 20e6 < plan.least[0] < 80e6
    assert plan.least[1] < 0.8e6


def test_plan_command_reports_met_and_unmet_points():
    keys = SMALL_ZIPF_SCENARIO | {"duration": "6 min", "policies": ["lru", "none"]}
    keys["sweep"] = {"network.cache": ["5 items", "9 items"], "workload.scale": [1, 3]}
    command = [
        "plan",
        write_file("s.json", json.dumps(keys)),
        "--target",
        "hit_ratio>=0.5",
        "--out",
        "out",
    ]
    result = invoke_cli(*command)
    plan = pd.read_csv("out/plan.csv")
    assert (result.exit_code, plan.status.tolist()) == (0, ["met", "unmet"] * 2)
    assert plan.least[2] < plan.least[0]  # Higher demand shortens the cold start.
    table_row = next(command for command in result.stdout.splitlines() if plan.answer[0] in command)
    assert f"{plan.hit_ratio[0]:.4f}" in table_row
    assert f"{plan.backhaul_load[0]:.4f}" in table_row
    assert all(part in plan.message[1] for part in ("0 items", "300 items", "hit_ratio>=0.5"))
    assert plan.message[1] in " ".join(result.stdout.split())
    run_count = 2 * len(pd.read_csv("out/trials.csv"))
    assert f"{run_count} of {run_count}" in invoke_cli(*command).stdout


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("backhaul_peak_bps <= 200 Mbit/s", 2e8),
        ("latency_p95_s<=150 ms", 0.15),
        ("backhaul_bytes<2 GB", 2e9),
        ("Hit_Ratio≥50%", 0.5),
        ("latency_mean_s<=1e-1", 0.1),
    ],
)
def test_target_limit_accepts_units(text, limit):
    assert parse_targets(text)[0].limit == pytest.approx(limit)


@pytest.mark.parametrize(
    ("arguments", "code", "key", "mentions"),
    [
        ({"targets": []}, "missing_value", "targets", "--target"),
        ({"targets": "hit_ratio"}, "syntax_error", "targets", ">="),
        ({"targets": "hit_rate>=0.5"}, "unknown_name", "targets", "'hit_ratio'"),
        ({"targets": "hit_ratio>=50"}, "invalid_value", "targets", ["50%", "0.5"]),
        ({"targets": "backhaul_peak_bps<=5MB"}, "invalid_unit", "targets", "5MB"),
        ({"vary": "seed"}, "invalid_value", "vary", "seed"),
        ({"vary": "workload.rate"}, "invalid_value", "vary", "workload.rate"),
        ({"vary": "network.cashe"}, "unknown_key", "vary", "'cache'"),
        ({"vary": "network.core.cache", "by": "cell"}, "conflicting_settings", "by", "core.cache"),
        ({"targets": "latency_p95_s<=1", "by": "cell"}, "conflicting_settings", "by", "p95"),
        ({"between": ["2GB", "1GB"]}, "invalid_value", "between", ["2GB", "1GB"]),
    ],
)
def test_invalid_plan_arguments_are_rejected(arguments, code, key, mentions):
    with expect_input_error(code, key=key, mentions=mentions) as caught:
        edgesim.plan(
            SMALL_ZIPF_SCENARIO | {"network": {}}, **{"targets": "hit_ratio>=0.5"} | arguments
        )
    assert "\n" not in str(caught.value)


def test_plan_command_without_target_exits_with_status_2():
    result = invoke_cli("plan", write_file("s.json", json.dumps(SMALL_ZIPF_SCENARIO)))
    assert (result.exit_code, len(result.output.splitlines())) == (2, 1)
    assert "--target" in result.stderr
