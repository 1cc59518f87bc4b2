"""Measure federated prediction. MovieLens latest-small is read from EDGESIM_DATA.

The section `tradeoffs` writes docs/evaluation/federated.png.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import edgesim
from edgesim.predictors.federated import FederatedPopularity
from edgesim.results.summary import compute_half_width
from tools.benchmarks.timing import measure_scenario
from tools.evaluation.harness import (
    compare_policies,
    format_gain,
    format_hits_and_load,
    format_settings,
    print_table,
    run_sections,
    tune_ewma,
)

FIGURE_PATH = Path(__file__).parents[2] / "docs/evaluation/federated.png"
SEED_COUNT = 3
PREFERENCE_SCENARIO = {
    "duration": "4 d",
    "warmup": "2 d",
    "period": "2 h",
    "network": {"cells": 4, "cache": "2%"},
    "workload": {"kind": "preference", "rate": "0.2/s"},
}
ZIPF_SCENARIO = {
    "duration": "12 h",
    "warmup": "4 h",
    "period": "30 min",
    "network": {"cells": 3, "cache": "2%"},
    "workload": {"kind": "zipf", "items": 10_000, "users": 2000, "rate": "1/s"},
}
SWEPT_SETTINGS = {
    "participation": (0.02, 0.05, 0.1, 0.3, 1.0),
    "noise": (0.15, 0.5, 1.5, 5.0, 15.0),
}


def _compute_distances(
    scenario: dict[str, Any], true_popularity: Any, **settings: Any
) -> list[float]:
    """Return the server's total variation distance from `true_popularity` after each round."""
    distances = []

    class InstrumentedPopularity(FederatedPopularity):
        def server(self, cell: int) -> edgesim.Server:
            server: Any = super().server(cell)
            predict = server.predict

            def record_and_predict() -> Any:
                estimate = np.sort(server.broadcast()["popularity"])
                distances.append(np.abs(estimate - np.sort(true_popularity)).sum() / 2)
                return predict()

            server.predict = record_and_predict
            return server  # type: ignore[no-any-return]

    policy = {"use": InstrumentedPopularity, **settings}
    edgesim.run(scenario | {"replications": 1, "policies": [policy]})
    return distances


def measure_convergence() -> None:
    # Every period repeats the same requests, so each device's preference estimate is exact.
    counts = np.random.default_rng(0).poisson(20 / np.arange(1, 51), (10, 50))
    users, items = (np.repeat(axis.ravel(), counts.ravel()) for axis in np.indices(counts.shape))
    period_requests = pd.DataFrame({"user": users, "item": items})
    trace = pd.concat([period_requests.assign(time=3600 * index) for index in range(82)])
    periodic = {"network": {"cells": 1}, "workload": {"path": trace, "size": "1 kB"}}
    true_popularity = np.trim_zeros(np.sort(counts.sum(axis=0) / counts.sum()))
    exact = _compute_distances(periodic, true_popularity, mixing=0.3, local_epochs=0)
    workload = {"kind": "preference", "items": 200, "users": 100, "drift": 0}
    stationary = {"duration": "82 h", "network": {"cells": 1}, "workload": workload}
    sampled = _compute_distances(stationary, edgesim.zipf_popularity(200, 0.8))
    indices = np.array([1, 2, 5, 20, 80]) - 1
    rows = {
        "Exact preferences, `mixing: 0.3`": np.take(exact, indices),
        "The first × 0.7 each round": exact[0] * 0.7**indices,
        "`preference`, no drift, default settings": np.take(sampled, indices),
    }
    print_table(
        ["Distance from the true popularity after round", *(indices + 1)],
        *([label, *(f"{value:.5f}" for value in values)] for label, values in rows.items()),
    )


def _format_optional_interval_gain(samples: Any, baseline: Any) -> str:
    """Return the relative gain, with its confidence interval if there are several seeds."""
    if len(samples) > 1:
        return format_gain(samples, baseline)
    return f"{samples[0] / baseline[0] - 1:+.1%}"


def compare_with_centralized() -> None:
    """Compare `federated` with `centralized`, with its untrained model and with a tuned `ewma`."""
    cases: dict[str, tuple[Any, dict[str, Any]]] = {
        "`shot-noise`, 1 h": ("shot-noise", {"workload.size": "1 MB"}),
        "`shot-noise`, 6 h": ("shot-noise", {"workload.size": "1 MB", "period": "6 h"}),
        "`preference`, 2 h": (PREFERENCE_SCENARIO, {}),
        "`zipf`, 30 min": (ZIPF_SCENARIO, {}),
        "`movielens`, 7 d": ("movielens", {"replications": 1}),
    }
    policies = {"untrained": {"use": "federated", "local_epochs": 0}}
    policies |= {name: {"use": name} for name in ("centralized", "federated")}
    pairs = [("centralized", "ewma"), ("federated", "centralized"), ("federated", "untrained")]
    value_rows, gain_rows = [], []
    for label, (scenario, case_overrides) in cases.items():
        overrides = {"replications": SEED_COUNT} | case_overrides
        ewma = tune_ewma(scenario, overrides)
        results = compare_policies(scenario, {"ewma": ewma, **policies}, overrides)
        hit_ratios = {name: runs["hit_ratio"].to_numpy() for name, runs in results.items()}
        cells = [format_hits_and_load(runs) for runs in results.values()]
        cells[0] += f" ({format_settings(ewma) or 'default settings'})"
        traffic = results["federated"][["learning_bytes", "backhaul_bytes"]].sum()
        value_rows.append([label, *cells, f"{traffic.iloc[0] / traffic.iloc[1]:.3%}"])
        gains = (
            _format_optional_interval_gain(hit_ratios[name], hit_ratios[baseline])
            for name, baseline in pairs
        )
        gain_rows.append([label, *gains])
    titles = ["Best `ewma`", "Untrained", "`centralized`", "`federated`", "`learning_bytes`"]
    print_table(["Workload, period", *titles], *value_rows)
    titles = ["`centralized` over `ewma`", "`federated` over `centralized`"]
    print_table(["Workload, period", *titles, "Trained over untrained"], *gain_rows)


def measure_speed() -> None:
    workload = {"kind": "preference", "users": 10_000, "items": 10_000, "rate": "55/s"}
    workload |= {"activity_spread": 0, "size": "10 kB"}
    scenario = {"replications": 1, "network": {"cells": 1}, "workload": workload}
    (short_s, _), (long_s, peak_mb) = (
        measure_scenario(scenario | {"duration": f"{hour_count} h", "policies": ["federated"]})
        for hour_count in (3, 6)
    )
    print_table(
        ["10,000 clients, 10,000 items, 20 requests each", "Peak MB"],
        [f"{(long_s - short_s) / 3:.2f} s per round", f"{peak_mb:,.0f}"],
    )


def _plot_trade_offs(results: dict[str, pd.DataFrame]) -> None:
    figure = Figure((9, 5), layout="constrained")
    columns = figure.subplots(2, 2, sharex="col", sharey="row", height_ratios=(3, 2)).T
    for column, setting, x_metric, x_scale, x_title in [
        (columns[0], "participation", "upload_bytes", 1e6, "Uploaded (MB), by participation"),
        (columns[1], "noise", "epsilon", 1, "ε of the most active user, by noise"),
    ]:
        by_value = {value: results[f"{setting}: {value}"] for value in SWEPT_SETTINGS[setting]}
        x_values = [runs[x_metric].mean() / x_scale for runs in by_value.values()]
        for axes, metric in zip(column, ("hit_ratio", "backhaul_load"), strict=True):
            means = [runs[metric].mean() for runs in by_value.values()]
            margins = [compute_half_width(runs[metric].to_numpy()) for runs in by_value.values()]
            axes.errorbar(x_values, means, margins, marker="o", label="federated")
            axes.axhline(results["lru"][metric].mean(), color="grey", linestyle="--", label="lru")
            axes.set(xscale="log", ylabel=metric.replace("_", " ").capitalize())
            axes.margins(0.15, 0.15)
            axes.tick_params(axis="x", which="minor", labelbottom=False)
            axes.label_outer()
        for x, (value, runs) in zip(x_values, by_value.items(), strict=True):
            point = x, runs["hit_ratio"].mean()
            column[0].annotate(str(value), point, (6, -13), textcoords="offset points")
        column[1].set_xlabel(x_title)
    columns[0][0].legend(loc="center right")
    figure.savefig(FIGURE_PATH, dpi=100)


def measure_trade_offs() -> None:
    policies: dict[str, Any] = {"lru": "lru"} | {
        f"{setting}: {value}": {"use": "federated", setting: value}
        for setting, values in SWEPT_SETTINGS.items()
        for value in values
    }
    results = compare_policies("privacy", policies, {"replications": SEED_COUNT})
    rows = [
        [
            f"`{name}`",
            format_hits_and_load(runs),
            f"{runs['upload_bytes'].mean() / 1e6:,.0f}",
            f"{runs['epsilon'].mean():,.0f}".replace("nan", ""),
        ]
        for name, runs in results.items()
    ]
    print_table(["Setting", "Hit ratio at backhaul load", "Uploaded, MB", "ε"], *rows)
    _plot_trade_offs(results)


if __name__ == "__main__":
    run_sections(
        __doc__,
        convergence=measure_convergence,
        twins=compare_with_centralized,
        speed=measure_speed,
        tradeoffs=measure_trade_offs,
    )
