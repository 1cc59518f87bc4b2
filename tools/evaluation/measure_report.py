"""Measure the cost of rendering reports, and the false positive rate of the recovery analysis."""

import time
from typing import Any

import pandas as pd

import edgesim
from edgesim import report
from edgesim.report.html.page import render_run_page
from tools.evaluation.harness import print_table, run_sections

_ZIPF = {"replications": 2, "policies": ["lru", "lfu"], "workload": {"items": 3000, "rate": "1/s"}}
_SCENARIOS: dict[str, Any] = {
    "The scenario `shot-noise`": "shot-noise",
    "A sweep of 200 points": _ZIPF
    | {
        "duration": "1 h",
        "sweep": {"network.cache": [f"{n}%" for n in range(1, 21)], "seed": list(range(10))},
    },
    "100,000 periods": _ZIPF | {"duration": "100000 s", "period": "1 s"},
    "5,000 sites, 500 periods, 2 events": _ZIPF
    | {
        "duration": "500 min",
        "period": "1 min",
        "network": {"cells": 5000, "sites": "hexagonal"},
        "workload": {"items": 100, "rate": "30/s"},
        "events": [
            {"kind": "outage", "at": "3 h", "for": "30 min", "cell": list(range(200))},
            {"kind": "wipe", "at": "6 h"},
        ],
    },
}


def measure_cost() -> None:
    rows = []
    render_run_page(
        edgesim.run(_ZIPF | {"duration": "1 min"})
    )  # Excludes imports from the timings.
    for name, scenario in _SCENARIOS.items():
        results = edgesim.run(scenario)
        row_count = len(results.periods)  # Builds the table, as saving would.
        start_s = time.process_time()
        size_bytes = len(render_run_page(results).encode())
        elapsed_s = time.process_time() - start_s
        rows.append([name, f"{row_count:,}", f"{elapsed_s:.1f} s", f"{size_bytes / 1000:.0f} kB"])
    print_table(["Scenario", "Rows of `periods`", "CPU time", "Size"], *rows)


def measure_false_positives() -> None:
    """Measure how often a disturbance is detected for an event that was not simulated."""
    results, tables = edgesim.run("shot-noise"), []
    for hour in range(30, 160, 7):
        for cell in (None, ["0"]):
            placebo_event = {"kind": "surge", "at": f"{hour} h", "for": "3 h", "cell": cell}
            results.scenario["events"] = [placebo_event]
            tables.append(report.recovery(results))
    rows = pd.concat(tables)
    rates = rows["status"].ne("never dropped").groupby(rows["metric"]).mean()
    print_table(
        ["Metric", "False positive rate"], *([name, f"{rate:.1%}"] for name, rate in rates.items())
    )


if __name__ == "__main__":
    run_sections(__doc__, cost=measure_cost, false_alarms=measure_false_positives)
