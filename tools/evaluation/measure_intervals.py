"""Measure how often the 95% intervals on traces cover the true value.

The traces of a row are independent replications of one synthetic workload, and the true value is
estimated by their mean. The section `movielens` reads its data set from EDGESIM_DATA.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import edgesim
from edgesim.config.loader import load_scenario
from edgesim.experiment.preparation import prepare_experiment
from edgesim.kernel.requests import Requests
from edgesim.results.confidence import compute_pseudo_values, compute_t_half_widths
from tools.evaluation.harness import print_table, run_sections

TRACE_COUNT = 40
SEED = 202
EXPERIMENT_COUNT = 40
POLICIES = ["lru", "lfu", "s3fifo", "ewma"]
METRICS = ["hit_ratio", "backhaul_load"]
INSTANT_LINKS = {link: {"rate": "unlimited", "delay": 0} for link in ("radio", "backhaul", "core")}
# The label, duration, warm-up and workload of each row.
CASES: list[tuple[str, str, str, dict[str, Any]]] = [
    ("`shot-noise`", "6 h", "1 h", {}),
    ("`shot-noise`", "1 d", "4 h", {}),
    ("`shot-noise`, 1,500 items", "3 h", "30 min", {"items": 1500, "rate": "1/s"}),
    ("`shot-noise`, 1,500 items", "10 h", "1 h", {"items": 1500}),
    ("`shot-noise`, 1,500 items", "36 h", "4 h", {"items": 1500}),
    ("`shot-noise`, 4,000 items", "6 d", "12 h", {"items": 4000, "rate": "0.05/s"}),
    ("The same, lifetime 1 h", "3 d", "6 h", {"items": 4000, "rate": "0.1/s", "lifetime": "1 h"}),
    ("The same, lifetime 2 d", "2 d", "6 h", {"items": 4000, "rate": "0.1/s", "lifetime": "2 d"}),
    ("The same, lifetime 30 d", "1 d", "3 h", {"items": 4000, "lifetime": "30 d"}),
    ("`preference`", "3 d", "12 h", {"kind": "preference", "items": 3000, "rate": "0.1/s"}),
    ("`zipf`", "12 h", "2 h", {"kind": "zipf", "items": 3000, "rate": "0.5/s"}),
]


def generate_traces(duration: str, workload: dict[str, Any]) -> Iterator[pd.DataFrame]:
    scenario = {
        "seed": SEED,
        "duration": duration,
        "network": {"cells": 2},
        "workload": {"kind": "shot-noise", "users": 200} | workload,
    }
    source = prepare_experiment(*load_scenario(scenario)).workload
    for replication in range(TRACE_COUNT):
        stream = source.create_stream(replication)
        times_ns, cells, items, _ = Requests.concatenate(stream.iterate_chunks())
        sizes = stream.content.sizes[items]
        yield pd.DataFrame({"time": times_ns / 1e9, "cell": cells, "item": items, "size": sizes})


def build_scenario(trace: pd.DataFrame, warmup: str, policies: list[Any]) -> dict[str, Any]:
    return {
        "warmup": warmup,
        "period": "30 min",
        "network": INSTANT_LINKS | {"cache": "25 items"},
        "workload": {"kind": "trace", "path": trace},
        "policies": policies,
    }


def collect_estimates(trace: pd.DataFrame, warmup: str) -> Iterator[dict[str, Any]]:
    """Yield each policy's and pair's interval, and its half-width if blocks were independent."""
    results = edgesim.run(build_scenario(trace, warmup, POLICIES))
    pseudo_values = {
        policy: compute_pseudo_values(
            {str(name): rows[name].to_numpy() for name in rows.columns[3:]}
        )
        for policy, rows in results.blocks.groupby("policy")
    }
    for index, baseline in enumerate(POLICIES):
        summary = results.compute_summary(baseline).set_index(["policy", "metric"])
        for policy in POLICIES[index:]:
            is_paired = policy != baseline
            prefix = "difference_" * is_paired
            for metric in METRICS:
                row: Any = summary.loc[policy, metric]
                samples = (
                    pseudo_values[policy][metric] - is_paired * pseudo_values[baseline][metric]
                )
                yield {
                    "is_paired": is_paired,
                    "series": f"{policy} {baseline} {metric}",
                    "estimate": row["difference" if is_paired else "mean"],
                    "low": row[f"{prefix}low"],
                    "high": row[f"{prefix}high"],
                    "independent_margin": float(compute_t_half_widths(samples)),
                    "block_count": row["samples"],
                }


def evaluate_case(duration: str, warmup: str, workload: dict[str, Any]) -> list[object]:
    traces = generate_traces(duration, workload)
    rows = pd.DataFrame(row for trace in traces for row in collect_estimates(trace, warmup))
    estimates = rows.groupby("series")["estimate"]
    true_value = estimates.transform("mean")
    rows["covered"] = (rows["low"] <= true_value) & (true_value <= rows["high"])
    rows["independent"] = (rows["estimate"] - true_value).abs() <= rows["independent_margin"]
    rows["width"] = (rows["high"] - rows["low"]) / (2 * 1.96 * estimates.transform("std"))
    paired, unpaired = rows[rows["is_paired"]], rows[~rows["is_paired"]]

    def format_coverage(subset: pd.DataFrame, column: str) -> str:
        return f"{subset[column].mean():.0%} ({subset.groupby('series')[column].mean().min():.0%})"

    return [
        rows["block_count"].mode()[0],
        format_coverage(paired, "covered"),
        format_coverage(paired, "independent"),
        f"{paired['width'].median():.1f}",
        format_coverage(unpaired, "covered"),
    ]


def measure_coverage() -> None:
    rows = [
        [label, duration, *evaluate_case(duration, warmup, workload)]
        for label, duration, warmup, workload in CASES
    ]
    print_table(["Workload", "Length", "Blocks", "Differences", "Plain t", "Width", "Means"], *rows)


class NoisyCounts(edgesim.Predictor):
    """Weights each item's count by a random factor that is constant over the run."""

    def start(self) -> None:
        self.factors, self.counts = np.zeros(0), np.zeros(0)

    def observe(self, period: edgesim.Period) -> None:
        new_count = len(period.totals) - len(self.counts)
        self.factors = np.append(self.factors, self.context.rng.lognormal(0, 2, new_count))
        self.counts = np.pad(self.counts, (0, new_count)) + period.totals

    def predict(self) -> Any:
        return self.counts * self.factors


def measure_false_positives() -> None:
    """Count significant differences between two copies of one randomised policy."""
    trace = next(generate_traces("12 h", {"kind": "zipf", "items": 3000, "rate": "0.5/s"}))
    rows = []
    for policy, replication_count in [(NoisyCounts, 5), (NoisyCounts, 2), ("random", 1)]:
        scenario = build_scenario(trace, "2 h", [{"use": policy, "name": name} for name in "ab"])
        scenario |= {
            "replications": replication_count,
            "sweep": {"seed": list(range(EXPERIMENT_COUNT))},
        }
        summary = edgesim.run(scenario).summary.query("metric == 'hit_ratio' and policy == 'b'")
        significant_count = (
            (summary["difference_low"] > 0) | (summary["difference_high"] < 0)
        ).sum()
        rows.append([getattr(policy, "__name__", policy), replication_count, significant_count])
    print_table(["Policy", "Replications", f"Significant of {EXPERIMENT_COUNT}"], *rows)


def measure_movielens() -> None:
    results = edgesim.run("movielens", set={"policies": POLICIES, "replications": 1})
    columns = ["policy", "mean", "low", "high", "difference", "difference_low", "difference_high"]
    rows = results.summary.query("metric == 'hit_ratio'")[columns].round(3)
    print_table(columns, *rows.to_numpy())


if __name__ == "__main__":
    run_sections(
        __doc__,
        coverage=measure_coverage,
        seeds=measure_false_positives,
        movielens=measure_movielens,
    )
