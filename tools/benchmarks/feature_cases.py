"""The jobs that `features.py` times. Each factory writes its inputs to the working directory.

The work is proportional to a factory's `size`, and the names of the cases describe a size of 10.
"""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import edgesim
from edgesim import report
from tools.benchmarks import trace_formats

type ScenarioKeys = dict[str, Any]
type JobFactory = Callable[[int], BenchmarkJob]

SCENARIO_FILE = "scenario.yaml"
TEMPLATES = "edgesim.cli.templates"  # The plug-ins that `edgesim new` writes.
COSTS = {"years": 5, "growth": 0.25, "transit_per_mbps_month": 3, "storage_per_tb": 900_000}
RULES: list[dict[str, Any]] = [
    {"match": "/media/hls/1*", "ttl": "1 min", "revalidate": True},
    {"match": "/media/hls/2*", "cacheable": False},
    {"match": "/media/hls/3*", "slice": "64 KiB"},
]


class BenchmarkJob(NamedTuple):
    """One operation, as command-line arguments and as a Python call."""

    arguments: list[str]
    call: Callable[[], object]


def write_scenario(size: int, changes: ScenarioKeys, request_count: int = 20_000) -> str:
    """Write `size` hours of `zipf` with `request_count` in each, and the dotted `changes`."""
    keys: ScenarioKeys = {
        "replications": 1,
        "seed": 7,
        "duration": f"{size} h",
        "network": {"cells": 12, "cache": "700 MB"},
        "workload": {"items": 60_000, "exponent": 0.9, "rate": f"{request_count}/h"},
        "policies": ["s3fifo"],
    }
    for key, value in changes.items():
        section, _, name = key.rpartition(".")
        (keys[section] if section else keys)[name] = value
    Path(SCENARIO_FILE).write_text(json.dumps(keys))
    return SCENARIO_FILE


def create_run_job(size: int, changes: ScenarioKeys, request_count: int = 20_000) -> BenchmarkJob:
    path = write_scenario(size, changes, request_count)
    return BenchmarkJob(["run", path, "--jobs", "1"], partial(edgesim.run, path))


def create_run_factory(changes: ScenarioKeys, request_count: int = 20_000) -> JobFactory:
    return partial(create_run_job, changes=changes, request_count=request_count)


def create_shot_noise_job(size: int, policy: str) -> BenchmarkJob:
    workload = {"kind": "shot-noise", "items": 100 * size, "users": 1500, "rate": "500/h"}
    changes = {"workload": workload | {"lifetime": "2 h"}, "network.cache": "20 MB"}
    return create_run_job(size, changes | {"policies": [policy]})


def create_events_job(size: int) -> BenchmarkJob:
    core = {"topology": {"generator": "random", "nodes": 30}, "cache": "2 GB"}
    kinds: list[ScenarioKeys] = [{"kind": "outage", "cell": 3}, {"kind": "link", "between": [0, 1]}]
    events = [kinds[hour % 2] | {"at": f"{hour} h", "for": "10 min"} for hour in range(size)]
    changes = {"network.core": core, "network.neighbours": True, "events": events}
    return create_run_job(size, changes)


def create_request_log_job(size: int) -> BenchmarkJob:
    path = write_scenario(size, {"request_log": True}, 5000)
    call = partial(edgesim.run, path, out="python")
    return BenchmarkJob(["run", path, "--jobs", "1", "--out", "command"], call)


def create_warm_start_job(size: int) -> BenchmarkJob:
    changes = {"workload.items": 60_000 * size, "network.cache": f"{3 * size} GB"}
    return create_run_job(1, changes | {"warm_start": True, "policies": ["lru"]})


def create_bandwidth_trace_job(size: int) -> BenchmarkJob:
    rates = np.random.default_rng(7).uniform(20, 200, 3600 * size).round(1)
    pd.DataFrame({"duration_s": 1, "rate_Mbps": rates}).to_csv("link.csv", index=False)
    return create_run_job(size, {"network.backhaul": {"trace": "link.csv"}})


def create_video_factory(
    video: ScenarioKeys, policy: Any = "s3fifo", segment_count: int = 21_000
) -> JobFactory:
    """Return a factory of runs with `segment_count` requests an hour, in playbacks of 30."""
    changes = {"video": video | {"duration": "2 min"}, "workload.items": 2000, "policies": [policy]}
    return create_run_factory(changes, segment_count // 30)


def write_trace(size: int) -> str:
    rng, request_count = np.random.default_rng(7), 20_000 * size
    columns = {
        "time": pd.Timestamp("2026-03-02") + pd.to_timedelta(np.arange(request_count) // 6, "s"),
        "user": rng.integers(30_000, size=request_count),
        "item": "/video/"
        + pd.Series((80_000 * rng.random(request_count) ** 4).astype(int)).astype(str),
    }
    pd.DataFrame(columns).to_csv("requests.csv", index=False)
    return "requests.csv"


def create_trace_job(size: int, trace_scale: int = 1) -> BenchmarkJob:
    workload = {"kind": "trace", "path": write_trace(size), "scale": trace_scale}
    return create_run_job(size, {"workload": workload, "duration": None})


def create_replay_job(size: int) -> BenchmarkJob:
    policies, capacities = ["lru", "arc", "wtinylfu"], ["1%", "10%"]
    options = [f"--policy={name}" for name in policies] + [f"--capacity={c}" for c in capacities]
    call = partial(edgesim.replay, path := write_trace(size), policies, capacities)
    return BenchmarkJob(["replay", path, *options], call)


def write_log(size: int, template_name: str) -> str:
    columns = trace_formats.generate_columns(10_000 * size)
    trace_formats.write_trace(Path("access.log"), trace_formats.TEMPLATES[template_name], columns)
    return "access.log"


def create_log_replay_job(size: int, template_name: str, *, has_rules: bool) -> BenchmarkJob:
    path, rules = write_log(size, template_name), RULES if has_rules else []
    Path("rules.yaml").write_text(json.dumps(rules))
    arguments = ["replay", path, "--policy=lru", "--capacity=5%", "--rules=rules.yaml"]
    return BenchmarkJob(arguments, partial(edgesim.replay, path, "lru", "5%", rules=rules))


def create_log_run_job(size: int) -> BenchmarkJob:
    workload = {"kind": "trace", "path": write_log(size, "jsonl"), "rules": RULES}
    return create_run_job(size, {"workload": workload, "duration": None})


def create_sweep_job(size: int) -> BenchmarkJob:
    sizes = [f"{100 + 7 * step} MB" for step in range(size)]
    return create_run_job(1, {"sweep": {"network.cache": sizes}})


def create_designs_job(size: int) -> BenchmarkJob:
    designs = {f"core {n}": {"network.core.cache": f"{n + 1} GB"} for n in range(size)}
    upgrades = {"backhaul": [{"rate": "10 Gbit/s", "price": 800}]}
    path = write_scenario(1, {"designs": designs, "costs": COSTS | {"upgrades": upgrades}})
    call = partial(edgesim.run, path, out="python")
    return BenchmarkJob(["run", path, "--jobs", "1", "--out", "command"], call)


def create_plan_job(size: int) -> BenchmarkJob:
    path, target = write_scenario(size, {}, 5000), "hit_ratio>=0.2"
    call = partial(edgesim.plan, path, "network.cache", [target])
    return BenchmarkJob(["plan", path, "--target", target, "--jobs", "1"], call)


def create_cost_plan_job(size: int) -> BenchmarkJob:
    path = write_scenario(size, {"costs": COSTS}, 2000)
    call = partial(edgesim.plan, path, minimise="cost")
    return BenchmarkJob(["plan", path, "--minimise", "cost", "--jobs", "1"], call)


def create_tune_job(size: int) -> BenchmarkJob:
    path = write_scenario(2, {"policies": ["ewma"], "period": "30 min"}, 10_000)
    key, values = "policies.ewma.half_life", "10 min..7 d log"
    arguments = ["tune", path, f"--vary={key}={values}", f"--trials={size}", "--jobs=1"]
    return BenchmarkJob(arguments, partial(edgesim.tune, path, {key: values}, trials=size))


def create_benchmark_job(size: int) -> BenchmarkJob:
    grid = {"memory": np.linspace(0.5, 0.99, size).tolist()}
    policy = {"use": f"{TEMPLATES}.predictor:MyPredictor", "tune": grid}
    call = partial(edgesim.benchmark, policy, datasets="zipf", jobs=1)
    return BenchmarkJob(["benchmark", json.dumps(policy), "--dataset=zipf", "--jobs=1"], call)


def create_report_job(size: int) -> BenchmarkJob:
    changes = {"period": "1 min", "policies": ["lru", "lfu", "arc"], "replications": 2}
    edgesim.run(write_scenario(size, changes, 3000), out="results")

    def export_results() -> None:
        (results := edgesim.load("results")).save("copy")
        report.plot_metric(results, "hit_ratio").savefig("hit_ratio.pdf")
        report.format_table(results, table_format="latex")

    arguments = ["report", "results", "--metric=hit_ratio", "--table=latex"]
    return BenchmarkJob(arguments, export_results)


def write_loads(cell_count: int, week_count: int) -> str:
    rng, hours = np.random.default_rng(7), np.arange(week_count * 168)
    levels = 2 + np.sin(2 * np.pi * (hours[:, None] / 24 + rng.random(cell_count) / 4))
    times = pd.date_range("2026-03-02", periods=len(hours), freq="h", name="time")
    loads = pd.DataFrame(levels * rng.lognormal(5, 0.1, levels.shape), times)
    loads.add_prefix("c").round(1).to_csv("loads.csv")
    return "loads.csv"


def create_forecast_factory(model: str, week_count: int = 3, **options: Any) -> JobFactory:
    def create_job(size: int) -> BenchmarkJob:
        path = write_loads(5 * size, week_count)
        arguments = [f"--{name}={value}" for name, value in {"model": model, **options}.items()]
        call = partial(edgesim.forecast, path, [model], **options)
        return BenchmarkJob(["forecast", path, *arguments], call)

    return create_job


CASES: dict[str, JobFactory] = {
    "`s3fifo`, 200,000 `zipf` requests": create_run_factory({}),
    "`ewma`, the same": create_run_factory({"policies": ["ewma"]}),
    "`ewma` with three `metrics`, the same": create_run_factory(
        {"policies": ["ewma"], "metrics": ["mse", "recall@100", "ndcg@10"]}
    ),
    "`ewma` under `joint`, the same": create_run_factory(
        {"policies": [{"use": "ewma", "placement": "joint"}], "network.neighbours": True}
    ),
    "`uma` and `waypoint`, the same": create_run_factory(
        {"network.radio": {"model": "uma"}, "movement": "waypoint"}
    ),
    "30 core nodes, neighbours and 10 events, the same": create_events_job,
    "A bandwidth trace of 36,000 steps, the same": create_bandwidth_trace_job,
    "`daily_profile`, `cell_spread` and `uncacheable`, the same": create_run_factory(
        {
            "workload.daily_profile": "office",
            "workload.start_time": "8:00",
            "workload.cell_spread": 0.5,
            "workload.uncacheable": 0.2,
        }
    ),
    "A workload plug-in, the same": create_run_factory(
        {"workload": {"kind": f"{TEMPLATES}.workload:MyWorkload", "rate": "20000/h"}}
    ),
    "`warm_start`, 30,000 items in each cell": create_warm_start_job,
    "`request_log` with `--out`, 50,000 requests": create_request_log_job,
    "Admission by `nth-request`, 50,000 requests": create_run_factory(
        {"policies": [{"use": "lru", "admission": "nth-request"}]}, 5000
    ),
    "A request predictor in Python, 5,000 requests": create_run_factory(
        {"policies": [f"{TEMPLATES}.request_predictor:MyRequestPredictor"]}, 500
    ),
    **{
        f"`{name}`, 5,000 `shot-noise` requests": partial(create_shot_noise_job, policy=name)
        for name in ("auto", "deepcachnet", "ctr", "federated")
    },
    "Video on demand, 210,000 segments": create_video_factory({}),
    "Live video under `bola`, the same": create_video_factory({"live": True, "abr": "bola"}),
    "Video with `ewma` and `prefetch_segments`, the same": create_video_factory(
        {"prefetch_segments": 2}, "ewma"
    ),
    "A bitrate rule in Python, 15,000 segments": create_video_factory(
        {"abr": f"{TEMPLATES}.abr:MyAbr"}, segment_count=1500
    ),
    "`run`, a CSV trace of 200,000 requests": create_trace_job,
    "That trace with `scale: 2`": partial(create_trace_job, trace_scale=2),
    "`replay` of that trace, 6 caches": create_replay_job,
    "`replay`, 100,000 CloudFront rows": partial(
        create_log_replay_job, template_name="cloudfront", has_rules=False
    ),
    "`replay` with three rules, 100,000 nginx rows with a cache status": partial(
        create_log_replay_job, template_name="combined-cache", has_rules=True
    ),
    "`run` with those rules, 100,000 JSON lines": create_log_run_job,
    "`sweep`, 10 points of 20,000 requests": create_sweep_job,
    "10 `designs` with `costs` and `--out`": create_designs_job,
    "`plan`, 50,000 requests": create_plan_job,
    "`plan --minimise cost`, two tiers, 20,000 requests": create_cost_plan_job,
    "`tune`, 10 trials of 20,000 requests": create_tune_job,
    "`benchmark` on `zipf`, 10 settings, stored baselines": create_benchmark_job,
    "`report` with a figure and a table, 43,000 rows of periods": create_report_job,
    "`forecast`, `auto`, 50 cells × 3 weeks": create_forecast_factory("auto"),
    "The same with `--horizon 24h`": create_forecast_factory("auto", horizon="24h"),
    "`linear` with `--horizon 7d` and `--capacity`, 50 cells × 6 weeks": create_forecast_factory(
        "linear", 6, horizon="7d", capacity=900
    ),
}
