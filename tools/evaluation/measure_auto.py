"""Compare the predictor `auto` with the other policies. Traces are read from EDGESIM_DATA."""

import time
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import pandas as pd

import edgesim
from edgesim.plugins.registry import BUILT_IN_POLICIES
from tools.benchmarks.timing import measure_scenario
from tools.evaluation.harness import (
    HALF_LIVES,
    MOVIELENS_100K,
    format_gain,
    format_hits_and_load,
    format_settings,
    print_table,
    run_sections,
)

type Settings = dict[str, Any]

_EVICTION_POLICIES = [
    name
    for name, listing in BUILT_IN_POLICIES.items()
    if listing.kind == "eviction" and name != "none"
]
_MOVIELENS_BY_MINUTE: Settings = MOVIELENS_100K | {"period": "1 min"}
_SHOT_NOISE: Settings = {
    "warmup": "2 d",
    "network": {"cells": 7, "cache": "0.25%"},
    "workload": {"kind": "shot-noise"},
}
_PREFERENCE: Settings = {"warmup": "1 d", "workload": {"kind": "preference"}}
_AUTO_AT_LRU_LOAD: Settings = {"use": "auto", "budget": "lru"}
_SEED_COUNT = 3

_format_result = partial(format_hits_and_load, load_decimals=3)


def _build_single_cell_scenario(workload: Settings, period: str = "1 min") -> Settings:
    return {"period": period, "network": {"cells": 1, "cache": "10%"}, "workload": workload}


def _build_trace_scenario(file_name: str, period: str = "1 min") -> Settings:
    return _build_single_cell_scenario({"kind": "trace", "path": f"traces/{file_name}"}, period)


def _build_thrifty_policy(name: str) -> Settings:
    return {"use": name, "placement": "thrifty"}


def _run_policy(scenario: Settings | str, policy: Any, seed_count: int = 1) -> pd.DataFrame:
    """Return one row per seed, with the mean CPU time of a run in the column `seconds`."""
    start_s = time.process_time()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Skipped trace rows.
        runs = edgesim.run(scenario, set={"policies": [policy], "replications": seed_count}).runs
    return runs.assign(seconds=(time.process_time() - start_s) / seed_count)


def _compare_with_eviction(scenarios: Mapping[str, Settings]) -> None:
    """Compare `auto` with the best eviction policy whose backhaul load is at most LRU's."""
    rows = []
    for label, scenario in scenarios.items():
        reactive = {name: _run_policy(scenario, name) for name in _EVICTION_POLICIES}
        max_load = reactive["lru"]["backhaul_load"].item()
        eligible = [name for name in reactive if reactive[name]["backhaul_load"].item() <= max_load]
        best = max(eligible, key=lambda name: reactive[name]["hit_ratio"].item())
        ewma = _run_policy(scenario, _build_thrifty_policy("ewma"))
        auto = _run_policy(scenario, _AUTO_AT_LRU_LOAD)
        gain = auto["hit_ratio"].item() / reactive[best]["hit_ratio"].item() - 1
        rows.append(
            [
                label,
                _format_result(reactive["lru"]),
                f"`{best}` {_format_result(reactive[best])}",
                _format_result(ewma),
                _format_result(auto),
                f"{gain:+.1%}",
                f"{auto['seconds'].item():.0f}",
            ]
        )
    header = ["", "`lru`", "Best reactive", "`ewma`, `thrifty`", "`auto`", "Gain", "CPU s"]
    print_table(header, *rows)


def measure_movielens() -> None:
    _compare_with_eviction({"MovieLens 100K": _MOVIELENS_BY_MINUTE})
    runs = _run_policy(_MOVIELENS_BY_MINUTE, {"use": "auto", "budget": 1.8})
    print(f"With budget 1.8: {_format_result(runs)}, in {runs['seconds'].item():.0f} s\n")


def measure_single_cell() -> None:
    _compare_with_eviction(
        {
            # A seventh of the default request rate, which one cell's radio can carry.
            "`zipf`": _build_single_cell_scenario({"kind": "zipf", "rate": "7/s"}),
            "NASA": _build_trace_scenario("nasa_http.tsv"),
            "UMass": _build_trace_scenario("umass_youtube.dat"),
        }
    )


def measure_held_out() -> None:
    """Measure on workloads that were not used to choose any setting of `auto`."""
    movielens = {"warmup": "1460 d", "network": {"cells": 7, "cache": "200 items"}}
    movielens["workload"] = {"kind": "movielens", "path": "movielens-small"}
    block_trace = "cloudPhysicsIO.oracleGeneral.bin"
    zipf = {"kind": "zipf", "items": 20_000, "exponent": 1.0, "rate": "2/s", "size_spread": 1.5}
    _compare_with_eviction(
        {
            "latest-small, 1 min": movielens | {"period": "1 min"},
            "latest-small, 7 d": movielens | {"period": "7 d"},
            "cloudPhysics, 1 min": _build_trace_scenario(block_trace),
            "cloudPhysics, 1 h": _build_trace_scenario(block_trace, "1 h"),
            "`preference`": _PREFERENCE,
            "`zipf`, unequal sizes, 30 cells": {"network": {"cells": 30}, "workload": zipf},
        }
    )


def measure_shot_noise() -> None:
    """Compare `auto` with each predictor at LRU's load, and at that predictor's load with `top`."""
    run_policy = partial(_run_policy, _SHOT_NOISE, seed_count=_SEED_COUNT)

    def select_best(candidates: list[Settings]) -> Settings:
        return max(candidates, key=lambda policy: run_policy(policy)["hit_ratio"].mean())

    def tune_ewma(placement: str) -> Settings:
        default = {"use": "ewma", "placement": placement}
        best = select_best([default, *(default | {"half_life": value} for value in HALF_LIVES[:6])])
        return select_best([best, *(best | {"pooling": value} for value in (0.85, 0.6, 0))])

    auto, rows = run_policy(_AUTO_AT_LRU_LOAD), []
    reactive = {name: run_policy(name) for name in _EVICTION_POLICIES}
    best = max(reactive, key=lambda name: reactive[name]["hit_ratio"].mean())
    results = {"auto": auto, "lru": reactive["lru"], best: reactive[best]}
    print(*(f"{name} {_format_result(runs)}" for name, runs in results.items()), sep="; ")
    print(f"auto over {best}: {format_gain(auto['hit_ratio'], reactive[best]['hit_ratio'])}")
    print(f"auto with top: {_format_result(run_policy({'use': 'auto', 'placement': 'top'}))}\n")
    for name in ("ewma", "cf", "deepcachnet", "ctr"):
        policies = [_build_thrifty_policy(name), {"use": name}]
        if name == "ewma":
            policies = [tune_ewma("thrifty"), tune_ewma("top")]
            print("ewma:", *map(format_settings, policies), sep="\n  ")
        thrifty, top = map(run_policy, policies)
        budget = round(float(top["backhaul_load"].min()), 2)
        row = [f"`{name}`"]
        for runs in (thrifty, top):
            row += [_format_result(runs), format_gain(auto["hit_ratio"], runs["hit_ratio"])]
        rows.append([*row, _format_result(run_policy({"use": "auto", "budget": budget}))])
    header = ["", "With `thrifty`", "Gain of `auto`", "With `top`", "Gain of `auto`"]
    print_table([*header, "`auto` at that load"], *rows)


def measure_cost() -> None:
    zipf = {"workload": {"kind": "zipf"}}
    many_cells = {"duration": "6 h", "network": {"cells": 100, "cache": "500 items"}}
    scenarios = {
        "`shot-noise`": _SHOT_NOISE,
        "`zipf`'s defaults: 4.3 million requests": zipf,
        "Ten times as long": zipf | {"duration": "10 d"},
        "100 cells of 500 items, 6 h": zipf | many_cells,
        "1,000 cells and a million items": {
            "duration": "6 h",
            "network": {"cells": 1000, "cache": "500 items"},
            "workload": {"kind": "zipf", "items": 10**6, "rate": "500/s"},
        },
    }
    rows = []
    for label, scenario in scenarios.items():
        elapsed_s, peak_mb = measure_scenario(scenario | {"policies": ["auto"], "replications": 1})
        rows.append([label, f"{elapsed_s:.0f}", f"{peak_mb:,.0f}"])
    print_table(["One run of `auto`", "Seconds", "MB"], *rows)


def measure_every_policy() -> None:
    """Run each built-in policy for one replication of the scenario `shot-noise`."""
    kinds, results = ("eviction", "predictor", "bound"), []
    for name in (name for name, listing in BUILT_IN_POLICIES.items() if listing.kind in kinds):
        short_run = {"policies": [name], "replications": 1, "duration": "3 h", "warmup": "1 h"}
        edgesim.run("shot-noise", set=short_run)
        runs = _run_policy("shot-noise", name)
        is_bound = BUILT_IN_POLICIES[name].kind == "bound"
        results.append((is_bound, runs["hit_ratio"].item(), runs["backhaul_load"].item(), name))
    results.sort(key=lambda result: (result[0], -result[1]))
    rows = [
        [f"`{name}`" + ", uses future knowledge" * is_bound, f"{hit_ratio:.3f}", f"{load:.2f}"]
        for is_bound, hit_ratio, load, name in results
    ]
    print_table(["Policy", "Hit ratio", "Backhaul load"], *rows)


if __name__ == "__main__":
    run_sections(
        __doc__,
        movielens=measure_movielens,
        shot_noise=measure_shot_noise,
        one_cell=measure_single_cell,
        held_out=measure_held_out,
        cost=measure_cost,
        every_policy=measure_every_policy,
    )
