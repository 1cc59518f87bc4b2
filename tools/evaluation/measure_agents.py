"""Measure the Gymnasium environment: learning, step rate and the cost of a period."""

import re
import time
from pathlib import Path
from typing import Any

import numpy as np

import edgesim
from tools.evaluation.harness import (
    MOVIELENS_100K,
    compare_policies,
    format_mean,
    format_settings,
    print_table,
    run_sections,
    tune_ewma,
)

GUIDE_PATH = Path(__file__).parents[2] / "docs/guides/agents.md"
SMALL_SCENARIO = {
    "duration": "1000 min",
    "period": "1 min",
    "network": {"cells": 3, "cache": "20 items"},
    "workload": {"kind": "zipf", "items": 300, "rate": "1/s"},
}
LARGE_SCENARIO = {
    "duration": "50 min",
    "period": "1 min",
    "network": {"cells": 7, "cache": "1000 items"},
    "workload": {"kind": "zipf", "items": 1_000_000, "rate": "50/s"},
}
TENFOLD_OVERRIDES = {
    "workload.items": 10_000_000,
    "workload.rate": "500/s",
    "network.cells": 70,
    "duration": "10 min",
}


def measure_learning() -> None:
    """Compare the guide's example agent with baselines that are tuned on the scored requests."""
    namespace: dict[str, Any] = {"__name__": "example"}
    code_blocks = re.findall(r"```python\n(.*?)```", GUIDE_PATH.read_text("utf-8"), re.S)
    start_s = time.process_time()
    exec(next(block for block in code_blocks if "Linear" in block), namespace)  # noqa: S102
    scenario, agent_class, weights = (namespace[name] for name in ("scenario", "Linear", "weights"))
    print(f"{time.process_time() - start_s:.1f} s; weights {np.exp(weights).round(2)}\n")
    policies = {
        "lru": "lru",
        "Linear, untrained": agent_class(np.zeros(len(weights))),
        "Linear, trained": agent_class(weights),
        "ewma": "ewma",
    }
    for placement in ("top", "thrifty"):
        tuned = tune_ewma(scenario, placement=placement)
        policies[f"ewma, {placement}, tuned ({format_settings(tuned)})"] = tuned
    results = compare_policies(scenario, policies)
    rewards = {
        name: (runs["hit_ratio"] + 1 - runs["backhaul_load"]).to_numpy()
        for name, runs in results.items()
    }
    rows = [
        (
            name,
            *(f"{runs[column].mean():.3f}" for column in ("hit_ratio", "backhaul_load")),
            format_mean(rewards[name] - rewards["lru"], "+.3f"),
        )
        for name, runs in results.items()
    ]
    print_table(("Policy", "Hit ratio", "Backhaul load", "Reward per request minus lru's"), *rows)


def _measure_step_rate(scenario: Any, **options: Any) -> tuple[str, ...]:
    """Return the observation's shape, the requests per step and the steps per CPU second.

    The rate is the median of three episodes, including their resets.
    """
    env, rates = edgesim.make_env(scenario, **options), []
    for replication in range(3):
        start_s, step_count = time.process_time(), 0
        observation, info = env.reset(options={"replication": replication})
        measured_step_count = info["measuring"]
        while "status" not in info:
            observation, *_, info = env.step(observation["recent"])
            step_count += 1
            measured_step_count += info["measuring"]
        rates.append(step_count / (time.process_time() - start_s))
    requests_per_step = info["figures"]["requests"] / measured_step_count
    shape = f"{env.context.cells} × {env.columns:,}"
    return shape, f"{requests_per_step:,.0f}", f"{np.median(rates):,.0f}"


def measure_speed() -> None:
    print_table(
        ("Scenario", "Cells × columns", "Requests per step", "Steps per second"),
        ("zipf, 300 items", *_measure_step_rate(SMALL_SCENARIO)),
        ("zipf, 300 items, thrifty", *_measure_step_rate(SMALL_SCENARIO, placement="thrifty")),
        ("shot-noise", *_measure_step_rate("shot-noise")),
        ("MovieLens 100K", *_measure_step_rate(MOVIELENS_100K)),
        ("zipf, 1,000,000 items", *_measure_step_rate(LARGE_SCENARIO)),
        ("zipf, 10,000,000 items", *_measure_step_rate(LARGE_SCENARIO, set=TENFOLD_OVERRIDES)),
    )


class _PersistencePredictor(edgesim.Predictor):
    """Predicts the last period's counts, at negligible cost."""

    def observe(self, period: edgesim.Period) -> None:
        self.totals = period.totals

    def predict(self) -> Any:
        return self.totals


def measure_planning() -> None:
    """Measure the CPU time per period of a run outside the environment."""
    period_count, rows = 10_000, []
    for placement in ("top", "thrifty"):
        policy = {"use": _PersistencePredictor, "placement": placement}
        scenario = SMALL_SCENARIO | {"replications": 1, "policies": [policy]}
        edgesim.run(scenario, set={"duration": "10 min"})  # Loads the compiled kernels.
        start_s = time.process_time()
        edgesim.run(scenario, set={"duration": f"{period_count} min"})
        rows.append((placement, f"{(time.process_time() - start_s) / period_count * 1e6:.0f}"))
    print_table(("Placement", "Microseconds per period"), *rows)


if __name__ == "__main__":
    run_sections(__doc__, learning=measure_learning, speed=measure_speed, planning=measure_planning)
